//! What history leaves out: paths that git ignores, going by the ignore files as the user last wrote them.
//!
//! An edit made through the realm is recorded like any other, and changes nothing here.

use crate::protocol::Result;
use crate::protocol::text::OsText;
use crate::services::state_file;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const EXCLUDE: &str = ".git/info/exclude";

#[derive(Default)]
pub struct GitFacts {
    pub global_ignores: String,
    pub tracked_but_ignored: Vec<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Trusted {
    files: Vec<(OsText, String)>,
}

pub struct Ignores {
    file: PathBuf,
    texts: BTreeMap<OsText, String>,
    by_folder: HashMap<PathBuf, Gitignore>,
    /// The exclude file and the global one, which every `.gitignore` overrides.
    lowest: Gitignore,
    global: String,
    /// Tracked files, and the folders that lead to them.
    forced: HashSet<PathBuf>,
}

fn compile<'a>(lines: impl Iterator<Item = &'a str>) -> Gitignore {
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
        let trusted: Trusted = state_file::load_or_rebuild(&file)?.unwrap_or_default();
        let forced = git.tracked_but_ignored.iter().flat_map(|path| path.ancestors().map(Path::to_owned)).collect();
        let texts = trusted.files.into_iter().collect();
        let mut ignores = Self {
            file,
            texts,
            by_folder: HashMap::new(),
            lowest: Gitignore::empty(),
            global: git.global_ignores,
            forced,
        };
        ignores.compile();
        Ok(ignores)
    }

    fn compile(&mut self) {
        let exclude = self.texts.get(&EXCLUDE.into()).map_or("", String::as_str);
        self.lowest = compile(self.global.lines().chain(exclude.lines()));
        let own = self.texts.iter().filter(|(path, _)| path.0 != EXCLUDE);
        self.by_folder =
            own.filter_map(|(path, text)| Some((path.path().parent()?.into(), compile(text.lines())))).collect();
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
        match (text, path.parent().filter(|_| path != Path::new(EXCLUDE))) {
            (Some(text), Some(folder)) => {
                self.by_folder.insert(folder.into(), compile(text.lines()));
                self.texts.insert(path.into(), text);
            }
            (text, _) => {
                self.texts.remove(&path.into());
                self.texts.extend(text.map(|text| (path.into(), text)));
                self.compile();
            }
        }
        true
    }

    pub fn save(&self) -> Result<()> {
        state_file::save(&self.file, Trusted { files: self.texts.clone().into_iter().collect() })
    }

    pub fn judge(&self) -> Judge<'_> {
        Judge { ignores: self, folders: HashMap::new() }
    }
}

/// Answers for many paths, working each folder out once.
pub struct Judge<'a> {
    ignores: &'a Ignores,
    folders: HashMap<std::ffi::OsString, Folder<'a>>,
}

#[derive(Clone)]
enum Folder<'a> {
    Ignored,
    Git,
    /// The ignore files that apply in it, nearest first, each with the length of its folder's path.
    Open(std::rc::Rc<[(usize, &'a Gitignore)]>),
}

impl<'a> Judge<'a> {
    pub fn is_ignored(&mut self, path: &Path, is_folder: bool) -> bool {
        self.matches(path, is_folder) && !self.ignores.forced.contains(path)
    }

    fn matches(&mut self, path: &Path, is_folder: bool) -> bool {
        match self.folder(path.parent().unwrap_or(path)) {
            Folder::Ignored => true,
            Folder::Git => false,
            Folder::Open(rules) => {
                let from = |start: usize| Path::new(std::ffi::OsStr::from_bytes(&path.as_os_str().as_bytes()[start..]));
                let verdict = rules
                    .iter()
                    .map(|&(start, rules)| rules.matched(from(start), is_folder))
                    .find(|found| !found.is_none());
                verdict.is_some_and(|verdict| verdict.is_ignore()) && !path.ends_with(".git")
            }
        }
    }

    fn folder(&mut self, path: &Path) -> Folder<'a> {
        if let Some(known) = self.folders.get(path.as_os_str()) {
            return known.clone();
        }
        let above = path
            .parent()
            .map_or_else(|| Folder::Open([(0, &self.ignores.lowest)].into()), |parent| self.folder(parent));
        let folder = match above {
            Folder::Open(_) if path.ends_with(".git") => Folder::Git,
            Folder::Open(_) if path.parent().is_some() && self.matches(path, true) => Folder::Ignored,
            Folder::Open(rules) => {
                let own = self.ignores.by_folder.get(path).map(|own| (path.join("").as_os_str().len(), own));
                Folder::Open(own.into_iter().chain(rules.iter().copied()).collect())
            }
            other => other,
        };
        self.folders.insert(path.into(), folder.clone());
        folder
    }
}
