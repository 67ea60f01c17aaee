//! Keeps git inside away from hidden files and their stand-ins, and changes nothing for git on the host.
//!
//! Commands find more lines in `info/exclude`, so that git passes over such a file if it is untracked, and in
//! `info/attributes`, so that git reads a stand-in through the filter of `git_settings/stand_ins.rs`.

use super::changes::ChangedPaths;
use super::git::Git;
use super::git_settings::stand_ins::FILTER;
use super::guards::secrets::{Secrets, nearest_work_tree};
use super::held::Repository;
use super::metadata::stamp_of;
use super::untold::Untold;
use crate::policy::classify::is_dotenv;
use crate::policy::resolve::is_inside_any;
use crate::protocol::denial::Rule;
use crate::protocol::error::{Context, plain};
use crate::protocol::guard::{Action, Guard};
use crate::protocol::limits::{COVERED_REPOSITORIES, FILESYSTEM_ANSWER, STAND_IN_SOURCE_BYTES};
use crate::protocol::{Code, Result};
use crate::sys::dir::{self, Dir, unrooted};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

/// An event about a file of one of these names can change what git makes of a hidden file.
const WATCHED_NAMES: [&str; 5] = [".git", ".gitignore", "info", "exclude", "attributes"];

/// How `git ls-files -v` marks a file.
const TRACKED: u8 = b'H';
const UNTRACKED: u8 = b'?';

/// Every path here is absolute.
pub struct GitInfoOverrides {
    root: Dir,
    git: Git,
    scratch: PathBuf,
    workspace: PathBuf,
    /// The workspace, and the repository outside it of a linked worktree or a submodule.
    trees: Vec<PathBuf>,
    guards: BTreeMap<PathBuf, Guard>,
    /// Each index that lists a file with a stand-in, and its stamp when that file's cached size was last cleared.
    indexes: BTreeMap<PathBuf, u64>,
    /// The files for which an index has the stand-in's size, each with its work tree.
    with_stand_in_size: BTreeMap<PathBuf, PathBuf>,
    /// The work trees that could not be covered.
    failures: Untold,
}

impl GitInfoOverrides {
    pub fn new(git: Git, scratch: PathBuf, workspace: &Path, repository: Option<&Path>) -> Result<Self> {
        Ok(Self {
            root: Dir::open(Path::new("/")).or_code(Code::IoFailed, "open the root folder")?,
            git,
            scratch,
            workspace: workspace.into(),
            trees: [workspace].into_iter().chain(repository).map(Into::into).collect(),
            guards: BTreeMap::new(),
            indexes: BTreeMap::new(),
            with_stand_in_size: BTreeMap::new(),
            failures: Untold::default(),
        })
    }

    pub fn guards(&self) -> impl Iterator<Item = &Guard> {
        self.guards.values()
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        self.failures
            .take(|names, why| format!("git inside may fail over a hidden file, or add its stand-in: {names}: {why}"))
    }

    /// Whether `changed`, or a change to an index, calls for a `review` although the same files are hidden.
    pub fn is_due(&self, changed: &ChangedPaths) -> bool {
        let is_watched =
            |path: &PathBuf| path.file_name().is_none_or(|name| WATCHED_NAMES.iter().any(|it| name == *it));
        changed.keys().any(is_watched) || self.indexes.iter().any(|(index, stamp)| stamp_of(index) != *stamp)
    }

    /// Returns the guards to place.
    pub fn review(&mut self, secrets: &Secrets) -> Vec<Guard> {
        let mut by_work_tree: BTreeMap<&Path, Vec<&Guard>> = BTreeMap::new();
        for guard in secrets.guards().filter(|guard| guard.rule == Rule::Credential) {
            let top = nearest_work_tree(&self.root, guard.path.path()).filter(|top| top.starts_with(&self.workspace));
            if let Some(top) = top {
                by_work_tree.entry(top).or_default().push(guard);
            }
        }
        self.indexes.clear();
        let start = Instant::now();
        let mut lines: BTreeMap<PathBuf, String> = BTreeMap::new();
        for (place, (top, hidden)) in by_work_tree.into_iter().enumerate() {
            match place {
                COVERED_REPOSITORIES.. => self.failures.add(top, "there are too many repositories"),
                _ if start.elapsed() > FILESYSTEM_ANSWER => self.failures.add(top, "git took too long"),
                _ => self.add_lines(top, &hidden, &mut lines),
            }
        }

        let before = std::mem::take(&mut self.guards);
        let is_hidden = |file: &Path| file.strip_prefix(&self.workspace).is_ok_and(|it| secrets.hides(it).is_some());
        lines.retain(|file, lines| !lines.is_empty() && !is_hidden(file));
        let is_dropped = |(file, _): &(PathBuf, Guard)| !lines.contains_key(file) && !is_hidden(file);
        let dropped = before.into_iter().filter(is_dropped);
        let mut guards: Vec<Guard> = dropped.map(|(_, guard)| Guard { action: Action::Reveal, ..guard }).collect();
        for (file, lines) in lines {
            match self.read_or_create(&file) {
                Ok(users) => {
                    let action = Action::StandIn { text: format!("{users}\n{lines}"), is_executable: false };
                    self.guards.insert(file.clone(), Guard::new(&file, action, Rule::Credential));
                }
                Err(error) => self.failures.add(&file, &plain(&error)),
            }
        }
        guards.extend(self.guards.values().cloned());
        guards
    }

    /// Takes the stand-ins' sizes out of the indexes, or git on the host would take the files for changed whatever they
    /// hold. Call it between commands.
    pub fn forget_sizes(&mut self) {
        self.with_stand_in_size.retain(|path, top| {
            let repository = Repository::at(&self.git, &self.scratch, top);
            let is_shown = is_shown(&self.root, &self.trees, &repository);
            let entry = is_shown.then(|| IndexEntry::read(&repository, path)).flatten();
            entry.is_some_and(|entry| entry.size != 0 && !entry.forget_size(&repository))
        });
    }

    /// Adds to `lines`, by file, those that the `hidden` files of the work tree at `top` need.
    fn add_lines(&mut self, top: &Path, hidden: &[&Guard], lines: &mut BTreeMap<PathBuf, String>) {
        let repository = Repository::at(&self.git, &self.scratch, top);
        if !is_shown(&self.root, &self.trees, &repository) {
            return;
        }
        let (marks, info) = (marks(&repository, hidden), repository.common_folder.join("info"));
        let (mut is_tracked, mut is_index_right) = (false, true);
        for guard in hidden {
            let path = guard.path.path().strip_prefix(top).unwrap_or(guard.path.path());
            let mark = marks.as_ref().map_or(Some(UNTRACKED), |marks| marks.get(path).copied());
            if mark == Some(UNTRACKED) {
                *lines.entry(info.join("exclude")).or_default() += &format!("{}\n", pattern(path));
            }
            let Action::StandIn { text, .. } = &guard.action else { continue };
            // The private home's attributes are enough for the usual case, an ignored `.env`.
            if mark.is_some() || !is_dotenv(path) {
                // The second line follows the file when a command renames its folder.
                let (path, name) = (pattern(path), pattern(path.file_name().unwrap_or_default().as_ref()));
                let line =
                    format!("{path} filter={FILTER} -text -ident !working-tree-encoding\n**{name} filter={FILTER}\n");
                *lines.entry(info.join("attributes")).or_default() += &line;
            }
            if mark == Some(TRACKED) {
                is_tracked = true;
                match IndexEntry::read(&repository, guard.path.path()) {
                    Some(IndexEntry { size: 0, .. }) => {}
                    // A git that is at work inside relies on it.
                    Some(entry) if entry.size == text.len() => {
                        _ = self.with_stand_in_size.insert(entry.path, top.into())
                    }
                    entry => is_index_right &= entry.is_some_and(|entry| entry.forget_size(&repository)),
                }
            }
        }
        if is_tracked {
            // While another git holds the index's lock, the size cannot be cleared, and that is tried again.
            let index = repository.git_folder.join("index");
            let is_locked = !is_index_right && repository.git_folder.join("index.lock").exists();
            self.indexes.insert(index.clone(), if is_locked { 0 } else { stamp_of(&index) });
        }
    }

    /// The host's text of `file`. A missing file is made, empty, so that there is something to mount over.
    fn read_or_create(&self, file: &Path) -> io::Result<String> {
        let (parent, name) = dir::split(unrooted(file))?;
        let folder = self.root.make_dirs(parent)?;
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        match rustix::fs::openat(&folder, name, flags, Mode::from_raw_mode(0o666)) {
            Ok(_) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        let content = folder.read(name, STAND_IN_SOURCE_BYTES + 1)?;
        if content.len() as u64 > STAND_IN_SOURCE_BYTES {
            return Err(Errno::FBIG.into());
        }
        Ok(String::from_utf8_lossy(&content).into())
    }
}

/// Git's mark for each of `hidden` that no `.gitignore` hides from it, by its path in the work tree.
fn marks(repository: &Repository<'_>, hidden: &[&Guard]) -> Option<HashMap<PathBuf, u8>> {
    let words = ["ls-files", "-v", "-z", "--cached", "--others", "--exclude-standard", "--"].map(OsStr::new);
    let arguments: Vec<&OsStr> = words.into_iter().chain(hidden.iter().map(|guard| &*guard.path.0)).collect();
    let parse = |row: &[u8]| Some((OsStr::from_bytes(row.get(2..)?).into(), *row.first()?));
    Some(repository.run(&arguments, b"")?.split(|&byte| byte == 0).filter_map(parse).collect())
}

/// Whether `repository` is one, and lies within `trees`. A command can write a `.git` file that leads anywhere on the host.
fn is_shown(root: &Dir, trees: &[PathBuf], repository: &Repository<'_>) -> bool {
    let (head, objects) = (repository.git_folder.join("HEAD"), repository.common_folder.join("objects"));
    is_inside_any(&repository.common_folder, trees)
        && root.file(unrooted(&head)).is_ok()
        && root.dir(unrooted(&objects)).is_ok()
}

struct IndexEntry {
    path: PathBuf,
    mode: String,
    object: String,
    /// That of the file in the work tree, when git last found it unchanged.
    size: usize,
}

impl IndexEntry {
    /// `None` unless git tracks `path` in the plain way, with no conflict and no flag.
    fn read(repository: &Repository<'_>, path: &Path) -> Option<Self> {
        let words = ["ls-files", "-v", "--stage", "--debug", "--"].map(OsStr::new);
        let listed = repository.run(&[&words[..], &[path.as_os_str()]].concat(), b"")?;
        let listed = String::from_utf8_lossy(&listed);
        let ["H", mode, object, "0", .., "size:", size, "flags:", _] =
            listed.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Self { path: path.into(), mode: mode.into(), object: object.into(), size: size.parse().ok()? })
    }

    /// Git takes a file for changed, and does not read it, if the index has another size for it. Staging the same object
    /// anew drops that size, and git on each side then goes by the content. Returns false if git could not.
    fn forget_size(&self, repository: &Repository<'_>) -> bool {
        repository.stage(&self.path, &self.mode, &self.object).is_some()
    }
}

/// A pattern for `path` that means the same in both files. A byte that either treats specially becomes a wildcard.
fn pattern(path: &Path) -> String {
    let plain = |&byte: &u8| if byte.is_ascii_graphic() && !b"*[\\\"".contains(&byte) { char::from(byte) } else { '?' };
    ['/'].into_iter().chain(path.as_os_str().as_bytes().iter().map(plain)).collect()
}
