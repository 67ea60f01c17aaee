//! Which paths in the workspace are hidden, and which of those have a stand-in.

use super::credential_names::CredentialNames;
use super::hidden_files::HiddenFiles;
use super::own_files::OwnFiles;
use super::protected::Origin;
use super::stand_ins::StandIns;
use crate::policy::DotenvMode;
use crate::policy::classify::is_dotenv_example;
use crate::policy::credential::{Credential, SNIFF_BYTES};
use crate::policy::paths::PathRules;
use crate::policy::secrets::SourceFile;
use crate::policy::{dotenv, resolve};
use crate::protocol::Result;
use crate::protocol::denial::Rule;
use crate::protocol::guard::{Action, Guard};
use crate::protocol::limits::{COMPARED_BYTES, COMPARED_FILES, RECENT_TEXTS};
use crate::protocol::text::{name_some, printable};
use crate::sys::dir::{self, Dir, proc_path, unrooted};
use crate::workspace::changes::{self, ChangedPaths, Scan, ScanEntry, WatchedTree};
use crate::workspace::git::Git;
use rustix::fs::{FileType, OFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const HIDDEN_FILE: &str = "hidden.json";
const OWN_FILE: &str = "own.json";
/// It changes with each commit and each switch.
const HEAD_LOG: &str = ".git/logs/HEAD";

/// Why a path is to be hidden.
struct Reason {
    rule: Rule,
    /// The path that the rule matched. It is another one for a symlink's target, a hard link or a renamed file.
    matched: PathBuf,
}

/// The paths to hide, relative to the workspace.
type ToHide = BTreeMap<PathBuf, Reason>;

struct Hidden {
    guard: Guard,
    reason: Reason,
}

pub struct Secrets {
    rules: Arc<PathRules>,
    names: CredentialNames,
    git: Git,
    dotenv: DotenvMode,
    files: HiddenFiles,
    own: OwnFiles,
    stand_ins: StandIns,
    /// By path, relative to the workspace.
    hidden: BTreeMap<PathBuf, Hidden>,
    /// Credential paths that are not hidden, because git holds their content or they are the sandbox's own.
    readable: BTreeSet<PathBuf>,
    /// Those of them that have a credential's name only through a symlink, each with that symlink.
    readable_by_link: BTreeMap<PathBuf, PathBuf>,
    /// The last review has found that files outside its scan may have become secret.
    needs_whole_scan: bool,
    /// Files that were hidden although a command may have made them, until the user has been told.
    of_unknown_author: BTreeSet<PathBuf>,
    /// How many more files this review may compare with what commands know.
    comparisons_left: usize,
    is_first_review: bool,
}

impl Secrets {
    /// `state` is the workspace's state folder.
    pub fn open(rules: Arc<PathRules>, git: Git, dotenv: DotenvMode, state: &Path) -> Result<Self> {
        let files = HiddenFiles::open(state.join(HIDDEN_FILE))?;
        Ok(Self {
            names: CredentialNames::new(rules.clone(), files.linked_packages.clone()),
            rules,
            git,
            dotenv,
            files,
            own: OwnFiles::open(state.join(OWN_FILE))?,
            stand_ins: StandIns::default(),
            hidden: BTreeMap::new(),
            readable: BTreeSet::new(),
            readable_by_link: BTreeMap::new(),
            needs_whole_scan: false,
            of_unknown_author: BTreeSet::new(),
            comparisons_left: 0,
            is_first_review: true,
        })
    }

    /// It takes effect with the next `review` of the whole tree.
    pub fn set_rules(&mut self, rules: Arc<PathRules>, dotenv: DotenvMode) {
        self.names.set_rules(rules.clone());
        (self.rules, self.dotenv) = (rules, dotenv);
    }

    /// It takes effect with the next `review` of the whole tree.
    pub fn set_sources(&mut self, sources: &[SourceFile]) {
        self.names.set_sources(sources);
    }

    pub fn note_command_line(&mut self, line: &str) {
        self.own.note_command_line(line);
    }

    /// Call it just after a file tool has written `path`, so that a readable credential stays the sandbox's own.
    pub fn note_written(&mut self, tree: &WatchedTree, path: &Path) {
        if self.readable.contains(path)
            && let Ok(content) = tree.root.read(path, SNIFF_BYTES)
        {
            self.own.add(path, &content);
        }
    }

    pub fn guards(&self) -> impl Iterator<Item = &Guard> + Clone {
        self.hidden.values().map(|hidden| &hidden.guard)
    }

    /// The guards within `scopes`, for the files that are there now. They must be placed again, since replacing a file on
    /// the host detaches its mount, and editing it changes its stand-in.
    pub fn renew(&mut self, tree: &WatchedTree, scopes: &ChangedPaths) -> Result<Vec<Guard>> {
        let changed: Vec<_> = self.hidden.extract_if(.., |path, _| changes::covers(scopes, path)).collect();
        let mut guards = Vec::new();
        for (path, Hidden { reason, .. }) in changed {
            if self.names.credential(&reason.matched).is_none_or(|credential| may_hold(tree, &path, credential)) {
                self.remember(tree, &path, &reason);
            }
            guards.push(self.hide(tree, path, reason));
        }
        self.files.save()?;
        Ok(guards)
    }

    /// Those of `changed` that call for a `review`, and not just for `renew`: a credential's name that is not hidden, or
    /// the sign of a commit.
    pub fn undecided_among(&self, changed: &ChangedPaths) -> ChangedPaths {
        let is_undecided = |path: &&PathBuf| {
            (self.names.credential(path).is_some() && self.hides(path).is_none())
                || (!self.hidden.is_empty() && *path == Path::new(HEAD_LOG))
        };
        changed.keys().filter(is_undecided).map(|path| (path.clone(), false)).collect()
    }

    /// The rule that hides `path` at present.
    pub fn hides(&self, path: &Path) -> Option<Rule> {
        if self.hidden.is_empty() {
            return None;
        }
        let Hidden { guard, .. } = path.ancestors().find_map(|part| self.hidden.get(part))?;
        guard.bears_on(&self.rules.workspace.join(path)).then_some(guard.rule)
    }

    /// The rule that keeps a file tool from `path`, which need not exist.
    pub fn forbids(&self, path: &Path) -> Option<Rule> {
        let is_credential = self.names.credential(path) == Some(Credential::ByName) && !self.readable.contains(path);
        let full = self.rules.workspace.join(path);
        self.hides(path)
            .or(self.rules.denies_read(&full).then_some(Rule::DenyRead))
            .or((is_credential && !full.is_dir()).then_some(Rule::Credential))
    }

    /// The rule that hides an open file, whatever it is called by now.
    pub fn hides_inode(&self, inode: u64, file: impl AsFd) -> Option<Rule> {
        self.files.may_have(inode).then(|| self.earlier_reason(file)).flatten().map(|reason| reason.rule)
    }

    /// Brings the hidden set up to date with `scan`, and returns the guards to place. With `host_sockets`, a socket
    /// that has a listener is hidden too.
    pub fn review(
        &mut self,
        tree: &WatchedTree,
        scan: &Scan,
        origin: Origin,
        host_sockets: bool,
    ) -> Result<Vec<Guard>> {
        if self.names.follow_links_into_packages(scan) {
            (self.files.linked_packages, self.needs_whole_scan) = (self.names.linked_packages.clone(), true);
        }
        if origin == Origin::Host {
            self.own.forget_command_lines();
        }
        let mut rechecked = self.affected_by_commit(tree, &scan.scopes);
        let links = self.readable_by_link.extract_if(.., |target, _| changes::covers(&scan.scopes, target));
        rechecked.extend(links.filter_map(|(_, link)| entry_at(tree, &link)));
        let mut scopes = scan.scopes.clone();
        scopes.extend(rechecked.iter().map(|found| (found.path.clone(), false)));
        self.readable.retain(|path| !changes::covers(&scopes, path));

        let reason_to_hide = |found: &ScanEntry| match self.match_rules(tree, found) {
            None if host_sockets && !self.rules.allow_sockets.names(&tree.path.join(&found.path)) => {
                served_socket(tree, found)
            }
            matched => matched,
        };
        let (credentials, others): (Vec<_>, Vec<_>) = (scan.found.iter().chain(&rechecked))
            .filter_map(reason_to_hide)
            .partition(|(_, reason)| reason.rule == Rule::Credential);
        let mut to_hide: ToHide = others.into_iter().collect();
        let credentials = self.without_readable(tree, credentials, origin);
        to_hide.extend(credentials);

        if std::mem::take(&mut self.is_first_review) {
            // The whole tree was scanned, so every file that is still hidden is about to be added again.
            self.files.clear();
            self.of_unknown_author.clear();
            // An agent could have closed a folder in an earlier session, to open it after this search.
            let closed = |path: &PathBuf| (path.clone(), Reason { rule: Rule::Unscannable, matched: path.clone() });
            to_hide.extend(scan.unscannable.iter().map(closed));
        }
        to_hide.iter().for_each(|(path, reason)| self.remember(tree, path, reason));
        let has_other_names = |path: &PathBuf| {
            tree.root.stat(path).is_ok_and(|stat| stat.st_nlink > 1 && dir::kind(&stat) == FileType::RegularFile)
        };
        self.needs_whole_scan |= to_hide.keys().any(|path| !self.hidden.contains_key(path) && has_other_names(path));
        // A hard link may have come earlier in the scan than the name that makes its file a secret.
        for found in &scan.found {
            if let Some(reason) = self.hidden_before(tree, found).filter(|_| !self.readable.contains(&found.path)) {
                to_hide.entry(found.path.clone()).or_insert(reason);
            }
        }
        self.files.save()?;
        self.own.save()?;

        let is_revealed = |path: &PathBuf, hidden: &mut Hidden| {
            hidden.reason.rule != Rule::Unscannable && changes::covers(&scopes, path) && !to_hide.contains_key(path)
        };
        let mut guards = Vec::new();
        for (path, Hidden { guard, .. }) in self.hidden.extract_if(.., is_revealed) {
            self.stand_ins.remove(&path);
            guards.push(Guard { action: Action::Reveal, ..guard });
        }
        guards.extend(to_hide.into_iter().map(|(path, reason)| self.hide(tree, path, reason)));
        Ok(guards)
    }

    /// The inode numbers of the files that stay hidden under any name.
    pub fn hidden_inodes(&self) -> HashSet<u64> {
        self.files.inodes()
    }

    /// Has a copy of the workspace, whose state folder is `state`, hide what this one hides. `copied` has each file's path,
    /// and the inode number of its original.
    pub fn pass_on(
        &self,
        [root, copy]: [&Dir; 2],
        copied: impl Iterator<Item = (PathBuf, u64)>,
        state: &Path,
    ) -> Result<()> {
        let mut files = HiddenFiles::open(state.join(HIDDEN_FILE))?;
        for (path, inode) in copied {
            if let Some(matched) = self.files.matched_by(root, &path, inode) {
                files.add(copy, &path, matched);
            }
        }
        files.linked_packages.clone_from(&self.files.linked_packages);
        files.save().and_then(|()| self.own.save_copy(&state.join(OWN_FILE)))
    }

    pub fn take_need_for_whole_scan(&mut self) -> bool {
        std::mem::take(&mut self.needs_whole_scan)
    }

    /// The paths in `scan` that the next `review` may hide, and that are not hidden yet.
    pub fn unreviewed(&self, tree: &WatchedTree, scan: &Scan) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> =
            scan.found.iter().filter_map(|found| Some(self.match_rules(tree, found)?.0)).collect();
        let inodes: HashSet<u64> = paths.iter().filter_map(|path| Some(tree.root.stat(path).ok()?.st_ino)).collect();
        paths.extend(scan.found.iter().filter(|found| inodes.contains(&found.inode)).map(|found| found.path.clone()));
        paths.retain(|path| self.hides(path).is_none());
        paths
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        let mut notices = self.stand_ins.take_notices();
        if let Some(damage) = self.files.damage.take() {
            let effect = "a secret that was renamed in an earlier session is no longer hidden";
            notices.push(format!("{} [{}]; {effect}", damage.summary(), damage.code));
        }
        let of_unknown_author =
            std::mem::take(&mut self.of_unknown_author).into_iter().filter(|path| self.hidden.contains_key(path));
        let of_unknown_author = of_unknown_author.map(|path| path.display().to_string());
        notices.extend(name_some(of_unknown_author).map(|names| {
            printable(&format!(
                "Realm cannot tell whether a command or the user wrote {names}, so commands can no longer change it \
                 or read its secrets; to allow that, run on the host: realm grant credential PATH"
            ))
        }));
        notices
    }

    /// The hidden credentials, if `scopes` show a commit. It changes what git holds without touching those files.
    fn affected_by_commit(&self, tree: &WatchedTree, scopes: &ChangedPaths) -> Vec<ScanEntry> {
        if !changes::covers(scopes, Path::new(HEAD_LOG)) {
            return Vec::new();
        }
        let credentials = self.hidden.iter().filter(|(_, hidden)| hidden.reason.rule == Rule::Credential);
        credentials.filter_map(|(path, _)| entry_at(tree, path)).collect()
    }

    /// Has the file at `path` stay hidden under any other name.
    fn remember(&mut self, tree: &WatchedTree, path: &Path, reason: &Reason) {
        if matches!(reason.rule, Rule::Credential | Rule::DenyRead) {
            self.files.add(&tree.root, path, &reason.matched);
        }
    }

    fn hide(&mut self, tree: &WatchedTree, path: PathBuf, reason: Reason) -> Guard {
        let (full, rule) = (tree.path.join(&path), reason.rule);
        let wants_stand_in = self.dotenv == DotenvMode::StandIn
            && rule == Rule::Credential
            && self.names.is_dotenv(&reason.matched)
            && (self.names.is_dotenv(&path) || self.leads_to(&reason.matched, &path))
            && !self.rules.denies_read(&full);
        let stand_in = wants_stand_in.then(|| self.stand_ins.make(&tree.root, &path, &self.names.bound_keys()));
        let action = stand_in.flatten().unwrap_or_else(|| {
            let is_kept = |inner: &PathBuf| inner.starts_with(&full) && !self.rules.denies_read(inner);
            let opened = self.rules.allow_read.literals().filter(|_| rule == Rule::DenyRead);
            Action::Hide { keep: opened.map(|inner| self.rules.view.outside(inner)).filter(is_kept).collect() }
        });
        let guard = Guard::new(&full, action, rule);
        self.hidden.insert(path, Hidden { guard: guard.clone(), reason });
        guard
    }

    /// The path to hide on account of `found`, if `denyRead` or the classifier calls for one.
    fn match_rules(&self, tree: &WatchedTree, found: &ScanEntry) -> Option<(PathBuf, Reason)> {
        let is_denied = !self.rules.deny_read.is_empty() && {
            let full = tree.path.join(&found.path);
            self.rules.deny_read.names(&full) && self.rules.denies_read(&full)
        };
        let credential = self.names.credential(&found.path);
        if !is_denied && credential.is_none() {
            let reason = self.hidden_before(tree, found).or_else(|| self.hidden_in_place(tree, found))?;
            return Some((found.path.clone(), reason));
        }
        // Hiding a link hides what it leads to. What lies outside the workspace is not this module's to hide.
        let path = match found.kind {
            FileType::Symlink => self.target_of(&found.path)?,
            _ => found.path.clone(),
        };
        let reason = if is_denied && !path.as_os_str().is_empty() {
            Reason { rule: Rule::DenyRead, matched: found.path.clone() }
        } else if credential.is_some_and(|credential| may_hold(tree, &path, credential)) {
            let own_name = Reason { rule: Rule::Credential, matched: found.path.clone() };
            self.stricter_reason(tree, found, &path).unwrap_or(own_name)
        } else {
            self.hidden_before(tree, found)?
        };
        Some((path, reason))
    }

    /// Why the whole file at `target` is secret, if `found` gives it a dotenv file's name. Otherwise a link or a rename
    /// would get a stand-in made from any secret.
    fn stricter_reason(&self, tree: &WatchedTree, found: &ScanEntry, target: &Path) -> Option<Reason> {
        if !self.names.is_dotenv(&found.path) {
            return None;
        }
        let reason = match found.kind {
            FileType::Symlink => {
                let target = entry_at(tree, target).filter(|target| target.kind != FileType::Symlink)?;
                self.match_rules(tree, &target)?.1
            }
            _ => self.hidden_before(tree, found)?,
        };
        let is_stricter = reason.rule != Rule::Credential || !self.names.is_dotenv(&reason.matched);
        (is_stricter || self.names.is_source(&reason.matched)).then_some(reason)
    }

    /// What `link` leads a command to, if that is in the workspace.
    fn target_of(&self, link: &Path) -> Option<PathBuf> {
        let view = &self.rules.view;
        resolve::real_inside(view, &view.shown_at.join(link)).strip_prefix(&view.shown_at).ok().map(Path::to_owned)
    }

    fn leads_to(&self, link: &Path, target: &Path) -> bool {
        link != target && self.target_of(link).is_some_and(|found| found == target)
    }

    /// Why the file at `found` was hidden under this name or another, if that rule still holds.
    fn hidden_before(&self, tree: &WatchedTree, found: &ScanEntry) -> Option<Reason> {
        let file = self.files.may_have(found.inode).then(|| tree.root.open_at(&found.path, OFlags::PATH))?;
        self.earlier_reason(file.ok()?)
    }

    fn earlier_reason(&self, file: impl AsFd) -> Option<Reason> {
        let reason = |matched: &Path| Some(Reason { rule: self.names.rule(matched)?, matched: matched.into() });
        self.files.hidden_as(file).into_iter().find_map(reason)
    }

    /// Why the file that `found` has replaced was hidden, if the new one is secret too. It may be a symlink's target, or
    /// lie in a folder that a command has renamed, so that its own path does not tell.
    fn hidden_in_place(&self, tree: &WatchedTree, found: &ScanEntry) -> Option<Reason> {
        let Reason { rule, matched } = &self.hidden.get(&found.path)?.reason;
        let is_secret = found.kind == FileType::RegularFile
            && self.names.rule(matched) == Some(*rule)
            && (matched.file_name() == found.path.file_name() || self.leads_to(matched, &found.path))
            && self.names.credential(matched).is_none_or(|credential| may_hold(tree, &found.path, credential));
        is_secret.then(|| Reason { rule: *rule, matched: matched.clone() })
    }

    /// Takes out of `credentials`, and adds to `readable`, those that are in HEAD of the nearest repository or are the
    /// sandbox's own.
    fn without_readable(&mut self, tree: &WatchedTree, credentials: Vec<(PathBuf, Reason)>, origin: Origin) -> ToHide {
        let sources: HashSet<PathBuf> = (credentials.iter())
            .filter(|(path, reason)| self.names.is_source(path) || self.names.is_source(&reason.matched))
            .map(|(path, _)| path.clone())
            .collect();
        self.comparisons_left = COMPARED_FILES;
        let mut to_hide: ToHide = credentials.into_iter().collect();
        let mut by_work_tree: BTreeMap<Option<&Path>, Vec<&Path>> = BTreeMap::new();
        for path in to_hide.keys().filter(|path| !sources.contains(*path)) {
            by_work_tree.entry(nearest_work_tree(&tree.root, path)).or_default().push(path);
        }
        for (top, paths) in by_work_tree {
            let mut committed = top.map_or_else(Vec::new, |top| {
                let within: Vec<&Path> = paths.iter().map(|path| path.strip_prefix(top).unwrap_or(path)).collect();
                self.git.committed(&tree.path.join(top), &within)
            });
            committed.resize(paths.len(), None);
            for (path, committed) in paths.into_iter().zip(committed) {
                let other_name = to_hide.get(path).map(|reason| &reason.matched).filter(|matched| *matched != path);
                match other_name {
                    None => self.mark_if_readable(tree, path, committed.as_deref(), origin),
                    Some(name) => self.mark_if_committed(tree, path, name, committed.as_deref()),
                }
            }
        }
        self.readable.retain(|path| !sources.contains(path));
        to_hide.retain(|path, _| !self.readable.contains(path));
        to_hide
    }

    /// For a file that is a credential by another `name` than its own. A command could have linked that name to anything,
    /// so the file is never the sandbox's own.
    fn mark_if_committed(&mut self, tree: &WatchedTree, path: &Path, name: &Path, committed: Option<&[u8]>) {
        self.readable.remove(path);
        let content = tree.root.read(path, SNIFF_BYTES).ok().filter(|content| (content.len() as u64) < SNIFF_BYTES);
        if committed.is_some() && committed == content.as_deref() {
            self.files.remove(&tree.root, path);
            self.readable.insert(path.into());
            self.readable_by_link.insert(path.into(), name.into());
        }
    }

    /// Decides whether commands may read the credential at `path`, of which HEAD has the version `committed`.
    fn mark_if_readable(&mut self, tree: &WatchedTree, path: &Path, committed: Option<&[u8]>, origin: Origin) {
        self.readable.remove(path);
        let content = tree.root.read(path, SNIFF_BYTES).ok().filter(|content| (content.len() as u64) < SNIFF_BYTES);
        let Some(content) = content else { return };
        if committed != Some(&content) {
            let was_hidden = self.hidden.contains_key(path)
                || entry_at(tree, path).is_none_or(|found| self.hidden_before(tree, &found).is_some());
            let may_be_own = !was_hidden && origin == Origin::MaybeInside;
            let is_own =
                (!was_hidden && self.own.has(path, &content)) || (may_be_own && self.is_known(tree, path, &content));
            if !is_own {
                self.of_unknown_author.extend(may_be_own.then(|| path.to_owned()));
                return self.own.remove(path);
            }
            self.own.add(path, &content);
        }
        self.own.note_readable(&content);
        self.files.remove(&tree.root, path);
        self.readable.insert(path.into());
    }

    fn is_known(&mut self, tree: &WatchedTree, path: &Path, content: &[u8]) -> bool {
        let Some(left) = self.comparisons_left.checked_sub(1) else { return false };
        self.comparisons_left = left;
        self.own.is_known(path, content, &self.readable_texts(tree, path))
    }

    /// What a command could have made the file at `path` from: a stand-in, or an example in its folder or at the top.
    fn readable_texts(&self, tree: &WatchedTree, path: &Path) -> Vec<String> {
        let folders: BTreeSet<&Path> = path.parent().into_iter().chain([Path::new("")]).collect();
        let examples = folders.into_iter().flat_map(|folder| {
            let entries = tree.root.dir(folder).and_then(|folder| folder.entries()).unwrap_or_default();
            entries.into_iter().filter(|(name, ..)| is_dotenv_example(name)).map(|(name, ..)| folder.join(name))
        });
        let examples = examples.filter(|example| self.forbids(example).is_none()).take(RECENT_TEXTS);
        let examples =
            examples.filter_map(|example| dotenv::decode(&tree.root.read(&example, COMPARED_BYTES as u64).ok()?));
        let stand_ins = self.guards().filter_map(|guard| match &guard.action {
            Action::StandIn { text, .. } => Some(text.clone()),
            _ => None,
        });
        examples.chain(stand_ins.take(RECENT_TEXTS)).collect()
    }
}

/// The nearest folder above `path` that has a `.git`. `path` starts at `root`, and may be absolute.
pub fn nearest_work_tree<'a>(root: &Dir, path: &'a Path) -> Option<&'a Path> {
    path.ancestors().skip(1).find(|folder| root.stat(unrooted(&folder.join(".git"))).is_ok())
}

fn entry_at(tree: &WatchedTree, path: &Path) -> Option<ScanEntry> {
    let stat = tree.root.stat(path).ok()?;
    Some(ScanEntry { path: path.into(), kind: dir::kind(&stat), inode: stat.st_ino, named: true })
}

/// Whether the file at `path` holds `credential`. One that cannot be read is taken to.
fn may_hold(tree: &WatchedTree, path: &Path, credential: Credential) -> bool {
    match tree.root.read(path, if credential == Credential::ByName { 0 } else { SNIFF_BYTES }) {
        Ok(content) => credential.is_in(&content),
        Err(error) => !matches!(error.raw_os_error(), Some(libc::EISDIR | libc::ENOENT)),
    }
}

fn served_socket(tree: &WatchedTree, found: &ScanEntry) -> Option<(PathBuf, Reason)> {
    let is_served = found.kind == FileType::Socket && has_listener(tree, &found.path);
    is_served.then(|| (found.path.clone(), Reason { rule: Rule::HostSocket, matched: found.path.clone() }))
}

/// It connects a datagram socket: the error shows whether anything is bound to the path, and the listener sees nothing.
fn has_listener(tree: &WatchedTree, path: &Path) -> bool {
    let probe = || {
        let target = tree.root.open_at(path, OFlags::PATH)?;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        std::io::Result::Ok(rustix::net::connect(socket, &SocketAddrUnix::new(proc_path(&target))?))
    };
    probe().is_ok_and(|outcome| outcome != Err(rustix::io::Errno::CONNREFUSED))
}
