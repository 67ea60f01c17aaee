//! Which paths in the workspace are hidden.

use crate::policy::builtin::{Credential, SNIFF_BYTES};
use crate::policy::paths::PathRules;
use crate::policy::resolve;
use crate::protocol::Result;
use crate::protocol::denial::Rule;
use crate::protocol::guard::{Action, Guard};
use crate::protocol::text::OsText;
use crate::services::state_file;
use crate::sys::dir::proc_path;
use crate::workspace::changes::{self, ChangedPaths, Scan, ScanEntry, WatchedTree};
use crate::workspace::git::Git;
use rustix::fs::{AtFlags, FileType, OFlags, StatxFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file that has been hidden. It is judged by the path that it had then, so that no rename uncovers it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Identity {
    inode: u64,
    /// Tells it from a later file with the same inode number.
    born: (i64, u32),
    path: OsText,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    hidden: Vec<Identity>,
}

pub struct Secrets {
    rules: Arc<PathRules>,
    git: Git,
    file: PathBuf,
    identities: HashMap<u64, Identity>,
    /// By path, relative to the workspace.
    hidden: BTreeMap<PathBuf, Guard>,
    /// Credential paths that are not hidden, because git holds their content.
    committed: BTreeSet<PathBuf>,
    is_first: bool,
}

impl Secrets {
    pub fn open(rules: Arc<PathRules>, git: Git, file: PathBuf) -> Result<Self> {
        let memory: Memory = state_file::load_or_rebuild(&file)?.unwrap_or_default();
        let identities = memory.hidden.into_iter().map(|identity| (identity.inode, identity)).collect();
        Ok(Self { rules, git, file, identities, hidden: BTreeMap::new(), committed: BTreeSet::new(), is_first: true })
    }

    pub fn guards(&self) -> impl Iterator<Item = &Guard> + Clone {
        self.hidden.values()
    }

    /// The guards that a change to `scopes` may have knocked off.
    pub fn guards_in<'a>(&'a self, scopes: &'a ChangedPaths) -> impl Iterator<Item = Guard> + 'a {
        self.hidden.iter().filter(|(path, _)| changes::covers(scopes, path)).map(|(_, guard)| guard.clone())
    }

    /// The rule that hides `path` at present.
    pub fn hides(&self, path: &Path) -> Option<Rule> {
        if self.hidden.is_empty() {
            return None;
        }
        let guard = path.ancestors().find_map(|part| self.hidden.get(part))?;
        guard.bears_on(&self.rules.workspace.join(path)).then_some(guard.rule)
    }

    /// The rule that keeps a file tool from `path`, which need not exist.
    pub fn forbids(&self, path: &Path) -> Option<Rule> {
        let is_credential = self.credential(path) == Some(Credential::ByName) && !self.committed.contains(path);
        let full = self.rules.workspace.join(path);
        self.hides(path)
            .or(self.rules.denies_read(&full).then_some(Rule::DenyRead))
            .or((is_credential && !full.is_dir()).then_some(Rule::Credential))
    }

    /// The rule that hides an open file, whatever it is called by now.
    pub fn hides_inode(&self, inode: u64, file: impl std::os::fd::AsFd) -> Option<Rule> {
        let identity = self.identities.get(&inode).filter(|identity| birth(file) == Some(identity.born))?;
        let origin = identity.path.path();
        let is_denied = self.rules.denies_read(&self.rules.workspace.join(origin));
        if is_denied { Some(Rule::DenyRead) } else { self.credential(origin).map(|_| Rule::Credential) }
    }

    fn credential(&self, path: &Path) -> Option<Credential> {
        Credential::of(path).filter(|_| !self.rules.credential_allow.covers(&self.rules.workspace.join(path)))
    }

    /// Brings the set up to date and returns the guards to place. `host_sockets` hides sockets that have a listener.
    pub fn review(&mut self, tree: &WatchedTree, scan: &Scan, host_sockets: bool) -> Result<Vec<Guard>> {
        let is_first = std::mem::take(&mut self.is_first);
        let mut scopes = scan.scopes.clone();
        // A commit changes what counts as committed without touching the file.
        let has_new_commit = !is_first && changes::covers(&scopes, Path::new(".git/logs/HEAD"));
        let again = self.hidden.iter().filter(|(_, guard)| has_new_commit && guard.rule == Rule::Credential);
        let again: Vec<ScanEntry> = again.filter_map(|(path, _)| found_at(tree, path)).collect();
        scopes.extend(again.iter().map(|found| (found.path.clone(), false)));
        let was_hidden: BTreeMap<PathBuf, Guard> = self
            .hidden
            .extract_if(.., |path, guard| guard.rule != Rule::Unscannable && changes::covers(&scopes, path))
            .collect();
        self.committed.retain(|path| !changes::covers(&scopes, path));
        let known_before = self.identities.clone();

        let mut chosen = BTreeMap::new();
        let mut suspects = Vec::new();
        for found in scan.found.iter().chain(&again) {
            match self.judge(tree, found, host_sockets) {
                Some((Rule::Credential, path, origin)) => suspects.push((path, origin)),
                Some((rule, path, origin)) => drop(chosen.insert(path, (rule, origin))),
                None => {}
            }
        }
        for (path, origin) in self.drop_committed(tree, suspects) {
            chosen.insert(path, (Rule::Credential, origin));
        }
        if is_first {
            self.identities.clear();
            // An agent could have closed a folder in an earlier session, to open it after this search.
            chosen.extend(scan.unscannable.iter().map(|path| (path.clone(), (Rule::Unscannable, path.clone()))));
        }
        for (path, (_, origin)) in
            chosen.iter().filter(|(_, (rule, _))| matches!(rule, Rule::Credential | Rule::DenyRead))
        {
            self.remember(tree, path, origin);
        }
        // Other names of a file that has only now been hidden.
        for found in scan.found.iter().filter(|found| self.identities.contains_key(&found.inode)) {
            if let Some(rule) = self.remembered(tree, found).filter(|_| !self.committed.contains(&found.path)) {
                chosen.entry(found.path.clone()).or_insert((rule, found.path.clone()));
            }
        }
        if self.identities != known_before {
            state_file::save(&self.file, Memory { hidden: self.identities.values().cloned().collect() })?;
        }

        let shown = was_hidden.into_iter().filter(|(path, _)| !chosen.contains_key(path));
        let mut guards: Vec<Guard> = shown.map(|(_, guard)| Guard { action: Action::Reveal, ..guard }).collect();
        for (path, (rule, _)) in chosen {
            let full = tree.path.join(&path);
            let keep =
                self.rules.allow_read.literals().filter(|inner| rule == Rule::DenyRead && inner.starts_with(&full));
            let guard = Guard::new(&full, Action::Hide { keep: keep.map(Path::to_owned).collect() }, rule);
            guards.push(guard.clone());
            self.hidden.insert(path, guard);
        }
        Ok(guards)
    }

    /// The rule that would hide what `found` stands for, the path to hide, and the path that the rule matched.
    fn judge(&self, tree: &WatchedTree, found: &ScanEntry, host_sockets: bool) -> Option<(Rule, PathBuf, PathBuf)> {
        let is_denied = !self.rules.deny_read.is_empty() && {
            let full = tree.path.join(&found.path);
            self.rules.deny_read.names(&full) && self.rules.denies_read(&full)
        };
        let credential = self.credential(&found.path);
        if !is_denied
            && credential.is_none()
            && found.kind != FileType::Socket
            && !self.identities.contains_key(&found.inode)
        {
            return None;
        }
        // Hiding a link hides what it leads to. What lies outside the workspace is not this module's to hide.
        let path = match found.kind {
            FileType::Symlink => resolve::real(&tree.path.join(&found.path)).strip_prefix(&tree.path).ok()?.to_owned(),
            _ => found.path.clone(),
        };
        let holds =
            |kind: Credential| match tree.root.read(&path, if kind == Credential::ByName { 0 } else { SNIFF_BYTES }) {
                Ok(content) => kind.is_in(&content),
                Err(error) => !matches!(error.raw_os_error(), Some(libc::EISDIR | libc::ENOENT)),
            };
        if is_denied && !path.as_os_str().is_empty() {
            Some((Rule::DenyRead, path, found.path.clone()))
        } else if credential.is_some_and(holds) {
            Some((Rule::Credential, path, found.path.clone()))
        } else if let Some(rule) = self.remembered(tree, found) {
            Some((rule, path, self.identities.get(&found.inode)?.path.path().into()))
        } else {
            let is_served = found.kind == FileType::Socket && host_sockets && has_listener(tree, &path);
            is_served.then(|| (Rule::HostSocket, path.clone(), path))
        }
    }

    fn remembered(&self, tree: &WatchedTree, found: &ScanEntry) -> Option<Rule> {
        self.identities.get(&found.inode)?;
        self.hides_inode(found.inode, tree.root.open_at(&found.path, OFlags::PATH).ok()?)
    }

    fn remember(&mut self, tree: &WatchedTree, path: &Path, origin: &Path) {
        if let Ok(file) = tree.root.open_at(path, OFlags::PATH)
            && let (Ok(stat), Some(born)) = (rustix::fs::fstat(&file), birth(&file))
        {
            self.identities.insert(stat.st_ino, Identity { inode: stat.st_ino, born, path: origin.into() });
        }
    }

    /// Takes out the files whose present content is in HEAD of the nearest repository.
    fn drop_committed(&mut self, tree: &WatchedTree, suspects: Vec<(PathBuf, PathBuf)>) -> Vec<(PathBuf, PathBuf)> {
        let mut by_repository: BTreeMap<&Path, Vec<(&Path, Vec<u8>)>> = BTreeMap::new();
        for (path, _) in &suspects {
            let top = path.ancestors().skip(1).find(|folder| tree.root.stat(&folder.join(".git")).is_ok());
            let content = tree.root.read(path, SNIFF_BYTES).ok().filter(|content| (content.len() as u64) < SNIFF_BYTES);
            if let Some((top, content)) = top.zip(content) {
                by_repository.entry(top).or_default().push((path, content));
            }
        }
        for (top, files) in by_repository {
            let asked: Vec<_> =
                files.iter().map(|(path, content)| (path.strip_prefix(top).unwrap_or(path), &content[..])).collect();
            let answers = self.git.holds(&tree.path.join(top), &asked);
            for ((path, _), _) in files.iter().zip(answers).filter(|(_, is_held)| *is_held) {
                self.committed.insert(path.into());
                found_at(tree, path).and_then(|found| self.identities.remove(&found.inode));
            }
        }
        suspects.into_iter().filter(|(path, _)| !self.committed.contains(path)).collect()
    }
}

fn found_at(tree: &WatchedTree, path: &Path) -> Option<ScanEntry> {
    let stat = tree.root.stat(path).ok()?;
    Some(ScanEntry { path: path.into(), kind: crate::sys::dir::kind(&stat), inode: stat.st_ino, named: true })
}

/// When a file was made, or else when it was last written, which an agent cannot change for a hidden file.
fn birth(file: impl std::os::fd::AsFd) -> Option<(i64, u32)> {
    let found = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME | StatxFlags::MTIME).ok()?;
    let time = if found.stx_mask & StatxFlags::BTIME.bits() != 0 { found.stx_btime } else { found.stx_mtime };
    Some((time.tv_sec, time.tv_nsec))
}

/// A datagram socket is told whether anything holds the path, and the listener sees nothing.
fn has_listener(tree: &WatchedTree, path: &Path) -> bool {
    let probe = || {
        let target = tree.root.open_at(path, OFlags::PATH)?;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        std::io::Result::Ok(rustix::net::connect(socket, &SocketAddrUnix::new(proc_path(&target))?))
    };
    probe().is_ok_and(|outcome| outcome != Err(rustix::io::Errno::CONNREFUSED))
}
