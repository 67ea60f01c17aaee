//! A real workspace with no sandbox, on which a test plays the commands, the user and the failures.

use crate::policy::Settings;
use crate::policy::dirs::Dirs;
use crate::protocol::Result;
use crate::protocol::control::Undo;
use crate::protocol::ids::CallId;
use crate::sys::file::is_open_for_writing;
use crate::workspace::history::faults::injected::{HOOK, Hook};
use crate::workspace::history::report::ReportLine;
use crate::workspace::tool_calls;
use crate::workspace::tools::access::WorkspaceFiles;
use crate::workspace::{Workspace, WorkspaceConfig, history_commands};
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A file over a quarter of this is never stored.
pub const MAX_BYTES: u64 = 400_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    /// This one call fails with EIO.
    Io,
    /// This and every later call fail with ENOSPC.
    DiskFull,
}

struct Killed;

impl Fault {
    pub const ALL: [Self; 3] = [Self::Kill, Self::Io, Self::DiskFull];

    /// What happens at the point numbered `now`, if the fault strikes at `at`.
    pub fn strike(self, now: usize, at: usize) -> io::Result<()> {
        match self {
            // Unlike a panic, this prints nothing.
            Self::Kill if now == at => resume_unwind(Box::new(Killed)),
            Self::Io if now == at => Err(io::Error::from_raw_os_error(libc::EIO)),
            Self::DiskFull if now >= at => Err(io::Error::from_raw_os_error(libc::ENOSPC)),
            _ => Ok(()),
        }
    }
}

/// Each path's mode, and its content unless it is a folder. A symlink's content is its target.
pub type Tree = BTreeMap<PathBuf, (u32, Option<Vec<u8>>)>;

pub fn read_tree(root: &Path) -> Tree {
    let walk = ignore::WalkBuilder::new(root).standard_filters(false).build().flatten().skip(1);
    let describe = |entry: ignore::DirEntry| {
        let (path, metadata) = (entry.path(), entry.metadata().unwrap());
        let link = || path.read_link().ok().map(|target| target.into_os_string().into_encoded_bytes());
        let content = link().or_else(|| std::fs::read(path).ok());
        (path.strip_prefix(root).unwrap().into(), (metadata.permissions().mode(), content))
    };
    walk.map(describe).collect()
}

/// A program that another test is starting holds this process's descriptors for a moment, and undo spares an open file.
fn wait_until_closed(root: &Path) {
    let deadline = Instant::now() + Duration::from_secs(1);
    for entry in ignore::WalkBuilder::new(root).standard_filters(false).build().flatten() {
        let file = entry.file_type().filter(|kind| kind.is_file()).and_then(|_| File::open(entry.path()).ok());
        while file.as_ref().is_some_and(is_open_for_writing) && Instant::now() < deadline {
            std::thread::yield_now();
        }
    }
}

pub struct Rig {
    pub root: PathBuf,
    config: WorkspaceConfig,
    workspace: Option<Workspace>,
    /// What the user has been told.
    pub told: Vec<String>,
    _folder: tempfile::TempDir,
}

impl Rig {
    pub fn new() -> Self {
        // Syncing costs nothing in memory.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let [root, home] = ["work", "home"].map(|name| folder.path().canonicalize().unwrap().join(name));
        [&root, &home].into_iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
        let dirs = Dirs { config: home.join("config"), state: home.join("state"), runtime: home.join("state"), home };
        let policy = serde_json::json!({"history": {"maxBytes": MAX_BYTES}});
        std::fs::create_dir(&dirs.config).unwrap();
        std::fs::write(dirs.config.join("policy.json"), policy.to_string()).unwrap();
        let settings = Settings::load(&dirs, None).unwrap();
        let config =
            WorkspaceConfig { path: root.clone(), fork: None, dirs, settings: Arc::new(settings), env: Arc::default() };
        Self { root, config, workspace: None, told: Vec::new(), _folder: folder }
    }

    pub fn state_folder(&self) -> PathBuf {
        self.config.state_folder()
    }

    /// Does `work` on the workspace, opening it if need be. `None` if `hook` has killed it.
    pub fn with<T>(&mut self, hook: Option<Hook>, work: impl FnOnce(&mut Workspace) -> Result<T>) -> Option<Result<T>> {
        HOOK.set(hook);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            if self.workspace.is_none() {
                let opened = Workspace::open(self.config.clone(), Vec::new(), Arc::new(|_| true))?;
                self.workspace.insert(opened).finish_opening()?;
            }
            work(self.workspace.as_mut().unwrap())
        }));
        HOOK.set(None);
        if let Some(findings) = self.workspace.as_mut().map(Workspace::take_findings) {
            self.told.extend(findings.notices.into_iter().chain(findings.warnings));
        }
        match outcome {
            Ok(outcome) => Some(outcome),
            Err(payload) if payload.is::<Killed>() => self.workspace.take().and(None),
            Err(panic) => resume_unwind(panic),
        }
    }

    /// Records `change` as a call's.
    pub fn command(&mut self, change: impl FnOnce(&Path)) {
        let tool = |files: &WorkspaceFiles<'_>| {
            change(&files.tree.path);
            wait_until_closed(&files.tree.path);
            Ok(())
        };
        self.with(None, |workspace| tool_calls::change_files(workspace, CallId(1), "command".into(), ".", tool))
            .unwrap()
            .unwrap();
    }

    /// Returns how many paths it kept. As the real client does, it removes the receipt only after a whole answer.
    pub fn undo(&mut self, undo: &Undo, hook: Option<Hook>) -> Option<Result<usize>> {
        self.with(hook, |workspace| {
            let mut report = Vec::new();
            if let Some(receipt) = history_commands::undo(workspace, undo, &mut report)?.receipt {
                crate::sys::dir::remove_tree(&receipt).unwrap();
            }
            let lines = serde_json::Deserializer::from_slice(&report).into_iter::<ReportLine>();
            Ok(lines.filter(|line| matches!(line, Ok(ReportLine::Kept(_)))).count())
        })
    }

    /// Ends the session. Unless `is_clean`, as a killed daemon would.
    pub fn close(&mut self, is_clean: bool) {
        if let Some(mut workspace) = self.workspace.take().filter(|_| is_clean) {
            workspace.save().unwrap();
        }
    }
}
