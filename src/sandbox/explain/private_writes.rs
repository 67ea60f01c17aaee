//! Finds writes that went to a folder of the sandbox's own, at a path that looks like one of the user's.
//!
//! Such a write succeeds, so no error shows it. It is found by listing the private home, and the folders that stand in for
//! those above the workspace. Only folders that the host has too are entered, so what tools keep there costs nothing.

use crate::protocol::denial::{Denial, Evidence, Rule, grant_fix};
use crate::protocol::grant::GrantKind;
use crate::protocol::limits::DENIALS_PER_CALL;
use crate::sandbox::linux::plan::{MountKind, Plan};
use crate::sys::dir::{Dir, kind, unrooted};
use rustix::fs::FileType;
use rustix::process::Pid;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

const MAX_ENTRIES: usize = 1_000;
const MAX_DEPTH: usize = 8;
/// Folders of the home that tools fill by themselves, as they do those whose names start with a dot.
const TOOL_FOLDERS: [&str; 7] = ["go", "node_modules", "snap", "sdk", "nltk_data", "perl5", "R"];
/// The dot files that people and installers edit, in the hope of changing the user's own set-up.
const SETTINGS_FILES: [&str; 9] =
    [".bashrc", ".bash_profile", ".bash_aliases", ".profile", ".zshrc", ".zshenv", ".zprofile", ".gitconfig", ".npmrc"];

/// It differs after any write: the inode, the size, and the time of the last change.
type Version = (u64, i64, i64, i64);

pub struct PrivateWrites {
    runner: Pid,
    /// What the last look found, by its path inside.
    seen: HashMap<PathBuf, Version>,
    /// Each path is reported once.
    reported: HashSet<PathBuf>,
}

impl PrivateWrites {
    /// Call it before any command has run.
    pub fn new(plan: &Plan, runner: Pid) -> Self {
        let mut writes = Self { runner, seen: HashMap::new(), reported: HashSet::new() };
        writes.pass_over_present(plan);
        writes
    }

    /// For after Realm itself has put files or symlinks there.
    pub fn pass_over_present(&mut self, plan: &Plan) {
        self.seen = Search::run(plan, self.runner).into_iter().map(|entry| (entry.path, entry.version)).collect();
    }

    /// The writes since the last call, with one denial for each folder.
    pub fn take(&mut self, plan: &Plan) -> Vec<Denial> {
        let found = Search::run(plan, self.runner);
        let mut denials: Vec<Denial> = Vec::new();
        for entry in found.iter().filter(|entry| self.seen.get(&entry.path) != Some(&entry.version)) {
            if self.reported.len() >= MAX_ENTRIES || self.reported.contains(&entry.path) || entry.is_as_planned(plan) {
                continue;
            }
            self.reported.insert(entry.path.clone());
            let denial = denial(plan, &entry.path);
            if denials.len() < DENIALS_PER_CALL && denials.iter().all(|other| other.fix != denial.fix) {
                denials.push(denial);
            }
        }
        self.seen = found.into_iter().map(|entry| (entry.path, entry.version)).collect();
        denials
    }
}

fn denial(plan: &Plan, path: &Path) -> Denial {
    let folder = path.parent().unwrap_or(path);
    let fix = if folder == plan.home && is_settings_file(path) {
        "to change the user's own, do it on the host".into()
    } else if folder != plan.home && !plan.workspace.starts_with(folder) {
        grant_fix(GrantKind::Write, folder.as_os_str())
    } else if path.is_file() {
        grant_fix(GrantKind::Write, path.as_os_str())
    } else {
        "to give it to the user, write it in the workspace".into()
    };
    Denial { fix, ..Denial::of_path(Rule::PrivateWrite, path, &plan.workspace, Evidence::Observed) }
}

fn is_settings_file(path: &Path) -> bool {
    SETTINGS_FILES.iter().any(|name| path.ends_with(name))
}

struct Entry {
    /// As commands see it.
    path: PathBuf,
    version: Version,
}

impl Entry {
    /// Whether it is a file that Realm writes, and still says the same.
    fn is_as_planned(&self, plan: &Plan) -> bool {
        let (MountKind::Private { source, .. }, MountKind::HomeFile { text }, Ok(within)) =
            (home_kind(plan), &plan.enclosing(&self.path).kind, self.path.strip_prefix(&plan.home))
        else {
            return false;
        };
        let content = Dir::open(source).and_then(|home| home.read(within, text.len() as u64 + 1));
        content.is_ok_and(|content| content == text.as_bytes())
    }
}

fn home_kind(plan: &Plan) -> &MountKind {
    &plan.enclosing(&plan.home).kind
}

struct Search<'a> {
    plan: &'a Plan,
    found: Vec<Entry>,
    entries_left: usize,
}

impl<'a> Search<'a> {
    /// A folder that cannot be read is passed over, since all of this is only a hint.
    fn run(plan: &'a Plan, runner: Pid) -> Vec<Entry> {
        let mut search = Self { plan, found: Vec::new(), entries_left: MAX_ENTRIES };
        if let MountKind::Private { source, .. } = home_kind(plan)
            && let Ok(home) = Dir::open(source)
        {
            search.list(&home, &plan.home, 0);
        }
        if let Some(top) = top_stand_in(plan)
            && let Ok(root) = Dir::open(format!("/proc/{runner}/root").as_ref())
            && let Ok(folder) = root.dir(unrooted(top))
        {
            search.list(&folder, top, 0);
        }
        search.found
    }

    fn list(&mut self, folder: &Dir, shown_at: &Path, depth: usize) {
        let Ok(entries) = std::fs::read_dir(folder.proc_path()) else { return };
        for name in entries.map_while(Result::ok).map(|entry| entry.file_name()) {
            let Some(left) = self.entries_left.checked_sub(1) else { return };
            self.entries_left = left;
            let (path, is_at_top_of_home) = (shown_at.join(&name), shown_at == self.plan.home);
            let is_a_tools = name.as_encoded_bytes().starts_with(b".") || TOOL_FOLDERS.iter().any(|tool| name == *tool);
            if (is_at_top_of_home && is_a_tools && !is_settings_file(&path)) || self.is_mounted_over(&path) {
                continue;
            }
            let Ok(stat) = folder.stat(name.as_ref()) else { continue };
            let is_folder = kind(&stat) == FileType::Directory;
            if is_folder && path.is_dir() {
                if let Some(inner) = folder.dir(name.as_ref()).ok().filter(|_| depth < MAX_DEPTH) {
                    self.list(&inner, &path, depth + 1);
                }
            } else if is_folder && is_at_top_of_home {
                // A new folder there resembles nothing of the user's. But git lists a worktree as if it were on the host.
                let link = folder.stat(&Path::new(&name).join(".git"));
                if link.is_ok_and(|link| kind(&link) == FileType::RegularFile) {
                    self.found.push(Entry { path, version: (stat.st_ino, 0, 0, 0) });
                }
            } else if !(is_folder && self.plan.has_mount_within(&path)) {
                let version = (stat.st_ino, stat.st_size, stat.st_ctime, stat.st_ctime_nsec as i64);
                self.found.push(Entry { path, version });
            }
        }
    }

    fn is_mounted_over(&self, path: &Path) -> bool {
        self.plan.mounts.iter().any(|mount| mount.target == path && !matches!(mount.kind, MountKind::HomeFile { .. }))
    }
}

/// The highest folder above the workspace that was made in a writable tmpfs, such as `/tmp/a` for `/tmp/a/b/workspace`.
fn top_stand_in(plan: &Plan) -> Option<&Path> {
    let is_stand_in = |folder: &&Path| {
        let around = plan.enclosing(folder);
        matches!(around.kind, MountKind::Tmpfs { .. }) && around.kind.is_writable() && around.target != **folder
    };
    plan.workspace.ancestors().skip(1).filter(is_stand_in).last()
}
