//! Which paths git ignores, going by the ignore files as the user last wrote them.
//!
//! An edit made through the realm is recorded like any other, and changes nothing here.

use crate::protocol::text::OsText;
use crate::protocol::{Error, Result};
use crate::services::state_file;
use crate::workspace::changes::split_clean;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const EXCLUDE: &str = ".git/info/exclude";

/// What git on the host says about ignoring, besides the ignore files in the workspace.
#[derive(Default)]
pub struct GitFacts {
    pub global_ignores: String,
    pub tracked_but_ignored: Vec<PathBuf>,
}

/// The content of `ignores.json`.
#[derive(Default, Serialize, Deserialize)]
struct TrustedFiles {
    files: Vec<(OsText, String)>,
}

pub struct Ignores {
    file: PathBuf,
    /// The trusted text of each ignore file.
    texts: BTreeMap<OsText, String>,
    by_folder: HashMap<PathBuf, Gitignore>,
    /// The exclude file and the global one, which every `.gitignore` overrides.
    fallback: Gitignore,
    global: String,
    /// Files that git tracks although a rule matches them, and the folders that lead to them. They are never ignored.
    tracked: HashSet<PathBuf>,
    /// Why the trusted texts could not be read, until the present files have been adopted in their place.
    pub damage: Option<Error>,
}

fn compile<'a>(lines: impl Iterator<Item = &'a str>) -> Gitignore {
    #[cfg(test)]
    tests::COMPILED.set(tests::COMPILED.get() + 1);
    let mut builder = GitignoreBuilder::new(".");
    for line in lines {
        crate::sys::best_effort(
            builder.add_line(None, line.trim_start_matches('\u{feff}')),
            "git skips a bad line too",
        );
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

impl Ignores {
    pub fn open(file: PathBuf, git: GitFacts) -> Result<Self> {
        let (trusted, damage) = state_file::load_or_default::<TrustedFiles>(&file)?;
        let tracked = git.tracked_but_ignored.iter().flat_map(|path| path.ancestors().map(Path::to_owned)).collect();
        let mut ignores = Self {
            file,
            texts: BTreeMap::new(),
            by_folder: HashMap::new(),
            fallback: compile(git.global_ignores.lines()),
            global: git.global_ignores,
            tracked,
            damage,
        };
        for (path, text) in trusted.files {
            ignores.trust(path.path(), Some(text));
        }
        Ok(ignores)
    }

    /// Has `files` count as tracked until history is next opened. Returns false if they all did.
    pub fn add_tracked(&mut self, files: &[PathBuf]) -> bool {
        let before = self.tracked.len();
        self.tracked.extend(files.iter().flat_map(|path| path.ancestors().map(Path::to_owned)));
        self.tracked.len() > before
    }

    /// The ignore files whose texts are trusted.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.texts.keys().map(OsText::path)
    }

    pub fn is_ignore_file(path: &Path) -> bool {
        let bytes = path.as_os_str().as_bytes();
        bytes == b".gitignore" || bytes.ends_with(b"/.gitignore") || bytes == EXCLUDE.as_bytes()
    }

    /// Takes the user's version of an ignore file, or its removal. Returns whether anything changed.
    pub fn trust(&mut self, path: &Path, text: Option<String>) -> bool {
        if self.texts.get(&path.into()) == text.as_ref() {
            return false;
        }
        let folder = path.parent().unwrap_or(path);
        if path == Path::new(EXCLUDE) {
            self.fallback = compile(self.global.lines().chain(text.as_deref().unwrap_or_default().lines()));
        } else if let Some(text) = &text {
            self.by_folder.insert(folder.into(), compile(text.lines()));
        } else {
            self.by_folder.remove(folder);
        }
        match text {
            Some(text) => self.texts.insert(path.into(), text),
            None => self.texts.remove(&path.into()),
        };
        true
    }

    /// Git reads no ignore file in a folder that is itself ignored.
    pub fn is_in_ignored_folder(&self, path: &Path) -> bool {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        folder.is_some_and(|folder| self.matcher().is_ignored(folder, FileType::Directory))
    }

    pub fn save(&self) -> Result<()> {
        state_file::save(&self.file, TrustedFiles { files: self.texts.clone().into_iter().collect() })
    }

    pub fn matcher(&self) -> IgnoreMatcher<'_> {
        IgnoreMatcher { ignores: self, folders: HashMap::new() }
    }
}

/// Says which paths are ignored. It caches the rules that apply in each folder, so keep one for a whole scan.
pub struct IgnoreMatcher<'a> {
    ignores: &'a Ignores,
    folders: HashMap<std::ffi::OsString, FolderRules<'a>>,
}

#[derive(Clone)]
enum FolderRules<'a> {
    Ignored,
    /// A `.git` folder or one inside it, where nothing is ignored.
    Git,
    /// The ignore files that apply in it, nearest first, each with the length of its folder's path.
    Open(std::rc::Rc<[(usize, &'a Gitignore)]>),
}

impl<'a> IgnoreMatcher<'a> {
    pub fn is_ignored(&mut self, path: &Path, kind: FileType) -> bool {
        self.matches(path, kind) && !self.ignores.tracked.contains(path)
    }

    /// Whether git tracks a file in `folder` although a rule matches it.
    pub fn has_tracked(&self, folder: &Path) -> bool {
        self.ignores.tracked.contains(folder)
    }

    /// Whether `folder` has an ignore file, and no line of it starts with `!`.
    pub fn has_own_rules_without_exceptions(&self, folder: &Path) -> bool {
        self.ignores.by_folder.get(folder).is_some_and(|own| own.num_whitelists() == 0)
    }

    /// Whether git ignores what is made in `folder`, be it by a rule for the folder or by one such as `folder/*`.
    pub fn is_ignored_throughout(&mut self, folder: &Path) -> bool {
        self.matches(&folder.join("any name"), FileType::RegularFile)
    }

    fn matches(&mut self, path: &Path, kind: FileType) -> bool {
        match self.folder(split_clean(path).0) {
            FolderRules::Ignored => true,
            FolderRules::Git => false,
            FolderRules::Open(rules) => {
                let from = |start: usize| Path::new(std::ffi::OsStr::from_bytes(&path.as_os_str().as_bytes()[start..]));
                let verdict = rules
                    .iter()
                    .map(|&(start, rules)| rules.matched(from(start), kind == FileType::Directory))
                    .find(|found| !found.is_none());
                verdict.is_some_and(|verdict| verdict.is_ignore()) && !path.ends_with(".git")
            }
        }
    }

    fn folder(&mut self, path: &Path) -> FolderRules<'a> {
        if let Some(cached) = self.folders.get(path.as_os_str()) {
            return cached.clone();
        }
        let above = path
            .parent()
            .map_or_else(|| FolderRules::Open([(0, &self.ignores.fallback)].into()), |parent| self.folder(parent));
        let folder = match above {
            FolderRules::Open(_) if path.ends_with(".git") => FolderRules::Git,
            FolderRules::Open(_) if path.parent().is_some() && self.matches(path, FileType::Directory) => {
                FolderRules::Ignored
            }
            FolderRules::Open(rules) => {
                let own = self.ignores.by_folder.get(path).map(|own| (path.join("").as_os_str().len(), own));
                FolderRules::Open(own.into_iter().chain(rules.iter().copied()).collect())
            }
            other => other,
        };
        self.folders.insert(path.into(), folder.clone());
        folder
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    thread_local! {
        /// How many ignore files this thread has compiled.
        pub static COMPILED: Cell<usize> = const { Cell::new(0) };
    }

    #[test]
    fn removing_an_ignore_file_compiles_no_other() {
        let state = tempfile::tempdir().unwrap();
        let mut ignores = Ignores::open(state.path().join("ignores.json"), GitFacts::default()).unwrap();
        let files: Vec<PathBuf> = (0..50).map(|n| format!("{n}/.gitignore").into()).collect();
        for file in &files {
            ignores.trust(file, Some("out".into()));
        }
        COMPILED.set(0);
        for file in &files[1..] {
            assert!(ignores.trust(file, None));
        }
        assert_eq!(COMPILED.get(), 0);
        assert!(ignores.matcher().is_ignored(Path::new("0/out"), FileType::RegularFile));
        assert!(!ignores.matcher().is_ignored(Path::new("1/out"), FileType::RegularFile));
    }

    #[test]
    fn removing_the_exclude_file_keeps_the_global_rules() {
        let state = tempfile::tempdir().unwrap();
        let git = GitFacts { global_ignores: "global".into(), ..GitFacts::default() };
        let mut ignores = Ignores::open(state.path().join("ignores.json"), git).unwrap();
        let ignored = |ignores: &Ignores| {
            ["global", "local"].map(|name| ignores.matcher().is_ignored(name.as_ref(), FileType::RegularFile))
        };
        ignores.trust(EXCLUDE.as_ref(), Some("local".into()));
        assert_eq!(ignored(&ignores), [true, true]);
        ignores.trust(EXCLUDE.as_ref(), None);
        assert_eq!(ignored(&ignores), [true, false]);
    }
}
