//! Which paths history stores, and which it skips.
//!
//! A path is skipped only if git ignores it and its name is in the table of things that can be made again.
//! `history.keep` and `history.skip` override both.

use super::ignores::{IgnoreMatcher, Ignores};
use crate::policy::paths::Patterns;
use crate::sys::dir::STAGING_PREFIX;
use crate::workspace::changes::split_clean;
use rustix::fs::FileType;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// Names of package folders, build output and caches. `docs/history.md` lists them too.
pub const REBUILDABLE_NAMES: &[&str] = &[
    "node_modules",
    "bower_components",
    "jspm_packages",
    ".pnpm-store",
    "vendor",
    "Pods",
    ".venv",
    "venv",
    ".tox",
    ".nox",
    ".eggs",
    "__pypackages__",
    ".pixi",
    ".direnv",
    "deps",
    "elm-stuff",
    "target",
    "build",
    "_build",
    ".build",
    "dist",
    "dist-newstyle",
    "out",
    "obj",
    "DerivedData",
    "CMakeFiles",
    "zig-out",
    "_site",
    "storybook-static",
    "coverage",
    "htmlcov",
    ".next",
    ".nuxt",
    ".output",
    ".svelte-kit",
    ".astro",
    ".angular",
    ".docusaurus",
    ".stack-work",
    ".dart_tool",
    ".gradle",
    ".cache",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".parcel-cache",
    ".sass-cache",
    ".zig-cache",
    ".ccls-cache",
    ".eslintcache",
    ".turbo",
    ".vite",
    ".nyc_output",
    ".DS_Store",
];
pub const REBUILDABLE_PREFIXES: &[&str] = &["cmake-build-", "bazel-"];
pub const REBUILDABLE_SUFFIXES: &[&str] = &[".pyc", ".pyo", ".o", ".class", ".egg-info", ".tsbuildinfo"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    /// Git does not ignore it. It is stored first.
    Source,
    /// It is ignored, and stored all the same.
    Data,
    /// It is not stored, but history knows that it is there: `history.skip` names it, or it is a folder in the table.
    Skipped,
    /// History does not look at it: it lies in a folder in the table, is a file in the table, or is a temporary file.
    Unseen,
}

/// `history.keep` and `history.skip`.
#[derive(Clone, Default)]
pub struct Overrides {
    pub workspace: PathBuf,
    pub keep: Patterns,
    pub skip: Patterns,
}

impl Overrides {
    /// The nearer match wins, and a tie keeps.
    fn coverage(&self, path: &Path) -> Option<Coverage> {
        if self.keep.is_empty() && self.skip.is_empty() {
            return None;
        }
        let full = self.workspace.join(path);
        match (self.keep.nearest(&full), self.skip.nearest(&full)) {
            (None, None) => None,
            (Some(kept), skipped) if skipped.is_none_or(|skipped| kept <= skipped) => Some(Coverage::Data),
            _ => Some(Coverage::Skipped),
        }
    }
}

/// It caches what holds for each folder, so keep one for a whole scan.
pub struct CoverageMatcher<'a> {
    overrides: &'a Overrides,
    ignores: IgnoreMatcher<'a>,
    /// Whether each folder is one in the table, or lies in one.
    rebuildable: HashMap<OsString, bool>,
}

impl<'a> CoverageMatcher<'a> {
    pub fn new(ignores: &'a Ignores, overrides: &'a Overrides) -> Self {
        Self { overrides, ignores: ignores.matcher(), rebuildable: HashMap::new() }
    }

    pub fn of(&mut self, path: &Path, kind: FileType) -> Coverage {
        let (parent, name) = split_clean(path);
        if !matches!(kind, FileType::RegularFile | FileType::Symlink | FileType::Directory)
            || is_temporary(parent, name)
        {
            return Coverage::Unseen;
        }
        if let Some(coverage) = self.overrides.coverage(path) {
            return coverage;
        }
        let ignores_itself = kind == FileType::Directory && self.ignores.has_own_rules_without_exceptions(path);
        if !(self.ignores.is_ignored(path, kind) || ignores_itself && self.is_skipped_whole(path)) {
            Coverage::Source
        } else if self.is_rebuildable_folder(parent) {
            Coverage::Unseen
        } else if !is_in_table(name) {
            Coverage::Data
        } else if kind == FileType::Directory {
            Coverage::Skipped
        } else {
            Coverage::Unseen
        }
    }

    /// Whether `folder` is in the table, and git ignores all that is in it.
    pub fn is_skipped_whole(&mut self, folder: &Path) -> bool {
        folder.file_name().is_some_and(is_in_table)
            && self.is_rebuildable_folder(folder)
            && !self.ignores.has_tracked(folder)
    }

    fn is_rebuildable_folder(&mut self, folder: &Path) -> bool {
        let (Some(parent), Some(name)) = (folder.parent(), folder.file_name()) else { return false };
        if let Some(&known) = self.rebuildable.get(folder.as_os_str()) {
            return known;
        }
        // This is asked only on behalf of an ignored path, so `build/*` counts as well as `build/`.
        let is_rebuildable =
            self.is_rebuildable_folder(parent) || (is_in_table(name) && self.ignores.is_ignored_throughout(folder));
        self.rebuildable.insert(folder.into(), is_rebuildable);
        is_rebuildable
    }
}

pub fn is_in_table(name: &OsStr) -> bool {
    let Some(name) = name.to_str() else { return false };
    REBUILDABLE_NAMES.contains(&name)
        || REBUILDABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || REBUILDABLE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Realm's own temporary files, and the locks of git, Vim and Emacs. A lock that was brought back would stop its program.
fn is_temporary(parent: &Path, name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    matches!(name, [b'.', b'#', ..] | [b'.', .., b'.', b's', b'w', b'n'..=b'p' | b'x'])
        || name.starts_with(STAGING_PREFIX.as_bytes())
        || (name.ends_with(b".lock") && parent.iter().any(|part| part == ".git"))
}
