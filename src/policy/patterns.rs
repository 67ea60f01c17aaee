//! The lists of paths and globs in a settings file.

use super::resolve::{self, tidy};
use super::view::View;
use crate::protocol::error::Context;
use crate::protocol::{Code, Result};
use globset::{Glob, GlobBuilder, GlobSet};
use std::borrow::Cow;
use std::path::{Path, PathBuf};

/// How many folder entries one glob outside the workspace may look at.
const EXPANSION_LIMIT: usize = 500_000;

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

/// `*` stays within a folder; `**` crosses folders.
pub fn glob(pattern: &str) -> std::result::Result<Glob, String> {
    GlobBuilder::new(pattern).literal_separator(true).build().map_err(|error| error.kind().to_string())
}

pub fn check_pattern(pattern: &str) -> std::result::Result<(), String> {
    if pattern.contains('\0') || pattern.trim() != pattern {
        Err(format!("{pattern:?} has a NUL, or a space at one end"))
    } else if pattern.starts_with('$') || (pattern.starts_with('~') && pattern != "~" && !pattern.starts_with("~/")) {
        Err(format!("{pattern}: only a leading `~/` is expanded"))
    } else if is_glob(pattern) {
        glob(pattern).map(drop).map_err(|fault| format!("{pattern}: {fault}"))
    } else {
        Ok(())
    }
}

/// Makes a path from a settings file absolute.
pub fn absolute(path: &str, base: &Path, home: &Path) -> PathBuf {
    tidy(&Path::new(path).strip_prefix("~").map_or_else(|_| base.join(path), |rest| home.join(rest)))
}

/// `pattern` as it reads from `base`, made to mean the same from anywhere.
pub fn anchored(pattern: &str, base: &Path) -> String {
    if pattern.starts_with(['/', '~']) {
        return pattern.into();
    }
    let depth = if is_glob(pattern) && !pattern.contains('/') { "**/" } else { "" };
    format!("{}/{depth}{pattern}", globset::escape(&base.to_string_lossy()))
}

/// What `text` can mean, each as the part before the first wildcard and the rest.
fn readings(text: &str) -> Vec<(String, Option<String>)> {
    let text = text.strip_suffix("/**").filter(|rest| !rest.is_empty()).unwrap_or(text);
    let parts: Vec<&str> = text.split('/').collect();
    // A folder may really be called `[id]`, so a pattern with no `*` or `?` also stands for itself.
    let whole = (!text.contains(['*', '?'])).then_some((text.to_owned(), None));
    let split = parts.iter().position(|part| is_glob(part)).map(|first| match first {
        0 if parts.len() == 1 => (String::new(), Some(format!("**/{text}"))),
        0 => (String::new(), Some(text.to_owned())),
        _ => (parts[..first].join("/") + "/", Some(parts[first..].join("/").trim_end_matches('/').to_owned())),
    });
    whole.into_iter().chain(split).collect()
}

/// One entry of a list: the part before the first wildcard, and the rest.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// As written, made absolute.
    pub written: PathBuf,
    /// With symlinks followed.
    pub base: PathBuf,
    pub wildcard: Option<String>,
}

/// A list of patterns. Each covers what it matches and everything below that.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    pub entries: Vec<Pattern>,
    globs: GlobSet,
    /// For a fork. The entries are then as commands see them, and a path to match may be that or the host's.
    view: Option<View>,
}

impl Patterns {
    /// An entry whose base is reached through a symlink inside `untrusted` is dropped.
    pub fn new(list: &[String], base: &Path, home: &Path, untrusted: &[PathBuf]) -> Result<Self> {
        Self::through(&View::new(base), list, home, untrusted)
    }

    /// As `new`, with relative entries starting where `view` is shown.
    pub fn through(view: &View, list: &[String], home: &Path, untrusted: &[PathBuf]) -> Result<Self> {
        Self::with_literals(view, list, &[], home, untrusted)
    }

    /// As `through`, with further paths in which no character is a wildcard.
    pub fn with_literals(
        view: &View,
        list: &[String],
        literals: &[String],
        home: &Path,
        untrusted: &[PathBuf],
    ) -> Result<Self> {
        let mut entries: Vec<Pattern> = Vec::new();
        let mut globs = GlobSet::builder();
        let literals = literals.iter().map(|text| (text, vec![(text.clone(), None)]));
        for (text, readings) in list.iter().map(|text| (text, readings(text))).chain(literals) {
            let first_new = entries.len();
            for (literal, wildcard) in readings {
                let written = absolute(&literal, &view.shown_at, home);
                let mut bases = Vec::from_iter(resolve::resolve_inside(view, &written, untrusted).map(|it| it.path));
                // A denial also holds for a fork's copy of what it leads to in the workspace.
                bases.extend((view.is_elsewhere() && untrusted.is_empty()).then(|| resolve::real(&written)));
                bases.dedup();
                entries.extend(bases.into_iter().map(|base| Pattern {
                    written: written.clone(),
                    base,
                    wildcard: wildcard.clone(),
                }));
            }
            for entry in entries.iter().skip(first_new) {
                if let Some(wildcard) = &entry.wildcard {
                    let prefix = globset::escape(entry.base.to_string_lossy().trim_end_matches('/'));
                    globs.add(glob(&format!("{prefix}/{wildcard}")).or_code(Code::SchemaInvalid, text)?);
                }
            }
        }
        let (globs, view) =
            (globs.build().or_code(Code::SchemaInvalid, "path patterns")?, view.is_elsewhere().then(|| view.clone()));
        Ok(Self { entries, globs, view })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether an entry matches `path` itself.
    pub fn names(&self, path: &Path) -> bool {
        !self.is_empty() && self.names_shown(&self.shown(path))
    }

    fn names_shown(&self, path: &Path) -> bool {
        self.literals().any(|literal| literal == path) || self.globs.is_match(path)
    }

    fn shown<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        self.view.as_ref().map_or(path.into(), |view| view.inside(path).into())
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.nearest(path).is_some()
    }

    /// How many folders up from `path` the nearest match is.
    pub fn nearest(&self, path: &Path) -> Option<usize> {
        if self.is_empty() {
            None
        } else {
            self.shown(path).ancestors().position(|ancestor| self.names_shown(ancestor))
        }
    }

    pub fn literals(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().filter(|entry| entry.wildcard.is_none()).map(|entry| entry.base.as_path())
    }

    /// Every existing path that an entry names, leaving out what lies in `skipped`.
    pub fn existing(&self, skipped: Option<&Path>) -> Result<Vec<PathBuf>> {
        let is_skipped = |path: &Path| skipped.is_some_and(|skipped| path.starts_with(skipped));
        let mut found = Vec::new();
        for entry in self.entries.iter().filter(|entry| !is_skipped(&entry.base)) {
            let Some(wildcard) = &entry.wildcard else {
                found.extend(entry.base.symlink_metadata().is_ok().then(|| entry.base.clone()));
                continue;
            };
            let depth = if wildcard.contains("**") { usize::MAX } else { wildcard.split('/').count() };
            let (mut folders, mut seen) = (vec![(entry.base.clone(), 1)], 0);
            while let Some((folder, level)) = folders.pop() {
                for item in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                    let path = item.path();
                    seen += 1;
                    if seen > EXPANSION_LIMIT {
                        let place = entry.base.join(wildcard);
                        let fault = format!("{} looks at more than {EXPANSION_LIMIT} paths", place.display());
                        return Err(Code::LimitExceeded.with(fault).fix("start the pattern from a deeper folder"));
                    } else if is_skipped(&path) || path == Path::new("/proc") {
                        continue;
                    } else if self.globs.is_match(&path) {
                        found.push(path);
                    } else if level < depth && item.file_type().is_ok_and(|kind| kind.is_dir()) {
                        folders.push((path, level + 1));
                    }
                }
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(list: &[&str]) -> Patterns {
        let list: Vec<String> = list.iter().map(|text| text.to_string()).collect();
        Patterns::new(&list, Path::new("/none/w[1]"), Path::new("/none/home"), &[]).unwrap()
    }

    #[test]
    fn patterns_are_relative_to_the_workspace_or_the_home_folder() {
        let list = patterns(&["*.secret", "a/*.txt", "~/data/**", "app/[id]", "../up"]);
        for path in ["w[1]/x/y.secret", "w[1]/a/b.txt", "home/data", "home/data/z", "w[1]/app/[id]/p", "up"] {
            assert!(list.covers(&Path::new("/none").join(path)), "{path}");
        }
        for path in ["w[1]/a/c/b.txt", "home/database", "w1/a/b.txt"] {
            assert!(!list.covers(&Path::new("/none").join(path)), "{path}");
        }
    }
}
