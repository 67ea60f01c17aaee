//! A workspace that is open: it keeps the guards and the history in step with the files, around each thing that runs.

use super::activity::{Activity, Actor, Processes};
use super::changes::Scan;
use super::config::{Progress, WorkspaceConfig};
use super::guards::protected::Origin;
use super::history::diff::Summary;
use super::history::journal::Header;
use super::history::undo::UndoReport;
use super::history::{Cause, Listing};
use super::recorder::{BegunUndo, Recorder};
use super::rules::WorkspaceRules;
use super::session_sandbox::{Services, SessionSandbox, Started};
use super::tools::access::{WorkspaceFiles, WorkspacePath};
use super::tools::host_tool;
use super::tracker::{GuardTracker, NewPaths, scan_changes};
use super::view::{self, Location, View};
use crate::policy::config::Workload;
use crate::protocol::control::{Env, HostToolCall, Selection, Undo};
use crate::protocol::denial::Denial;
use crate::protocol::error::Context;
use crate::protocol::guard::Guard;
use crate::protocol::ids::CallId;
use crate::protocol::{Code, Error, Result};
use crate::sandbox::{Failure, path_fingerprint};
use crate::services::budget::StartBudget;
use crate::sys::{self, best_effort, dir};
use std::collections::HashSet;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

/// Past this many paths, a scan's time and memory are worth some care.
const LARGE_SCAN: usize = 10_000;

/// Where a command starts.
pub enum StartFolder {
    /// The real path of the folder that the caller is in.
    Callers(PathBuf),
    /// The `cwd` of the `exec` tool, which has to be a folder in the workspace.
    Named(String),
    Root,
}

pub struct FailedCommand {
    /// On the host, or as the command saw it.
    pub folder: PathBuf,
    pub argv: Vec<String>,
    /// The end of its error output.
    pub stderr: String,
}

/// What has happened in the workspace that the session should hear of.
#[derive(Default)]
pub struct Findings {
    pub notices: Vec<String>,
    /// One for each path that was moved aside.
    pub denials: Vec<Denial>,
    /// Why the sandbox may no longer be guarded, and must be ended.
    pub fault: Option<Error>,
}

struct AttachedSandbox {
    sandbox: SessionSandbox,
    view: View,
    /// Fingerprints of the PATHs whose programs it shows.
    search_paths: HashSet<u64>,
}

pub struct Workspace {
    rules: WorkspaceRules,
    tracker: GuardTracker,
    recorder: Recorder,
    activity: Activity,
    sandbox: Option<AttachedSandbox>,
    /// The scan made at opening, while history has yet to be compared with it.
    unrecorded: Option<Scan>,
    fault: Option<Error>,
}

impl Workspace {
    /// Finds every path to guard. Only `start_sandbox` may come between this and `finish_opening`.
    pub fn open(config: WorkspaceConfig, other_workspaces: Vec<PathBuf>, progress: Progress) -> Result<Self> {
        let state = config.state_folder();
        dir::make_private(&state).doing("make the workspace's state folder")?;
        let rules = WorkspaceRules::resolve(config, other_workspaces)?;
        let mut workspace = Self {
            tracker: GuardTracker::open(&rules)?,
            recorder: Recorder::new(progress),
            activity: Activity::load(&state),
            sandbox: None,
            unrecorded: None,
            fault: None,
            rules,
        };
        if workspace.activity.origin() == Origin::Host && Recorder::is_complete(workspace.config()) {
            // Only the user's own edits can be missing from history. Finding them takes every file's metadata, which
            // a sandbox need not wait for.
            let scan = workspace.first_scan();
            workspace.tracker.review(&scan, Origin::Host)?;
            workspace.unrecorded = Some(scan);
        } else {
            workspace.examine_whole_tree()?;
            workspace.activity.remove_file(&state)?;
        }
        Ok(workspace)
    }

    /// Records the edits that the user made while the workspace was closed.
    pub fn finish_opening(&mut self) -> Result<()> {
        let Some(scan) = self.unrecorded.take() else { return Ok(()) };
        self.recorder.load(&self.rules);
        // New ignore rules call for a scan of the whole tree, which this already is.
        self.recorder.follow_ignores(&self.tracker.tree, &scan, Origin::Host);
        self.recorder.record(&mut self.tracker.tree, &self.tracker.secrets, &scan, &Cause::Outside)
    }

    /// Takes the first checkpoint, or clears up after a crash or a move.
    fn examine_whole_tree(&mut self) -> Result<()> {
        self.recorder.load(&self.rules);
        let was_undoing = self.recorder.resume_undo(&self.tracker.tree);
        let mut scan = self.first_scan();
        if self.activity.origin() == Origin::MaybeInside && !scan.unscannable.is_empty() {
            self.tracker.review_closed_folders(scan)?;
            scan = self.tracker.tree.scan();
        }
        self.examine(scan)?;
        if was_undoing { self.recorder.finish_undo() } else { Ok(()) }
    }

    /// Scans the whole tree, and removes the temporary files of writes that a crash cut short.
    fn first_scan(&mut self) -> Scan {
        let scan = self.tracker.tree.scan();
        for entry in scan.found.iter().filter(|entry| is_staging_file(&entry.path)) {
            let removed = dir::split(&entry.path).and_then(|(parent, name)| {
                dir::remove_tree(&self.tracker.tree.root.dir(parent)?.proc_path().join(name))
            });
            best_effort(removed, "it is only litter");
        }
        scan
    }

    pub fn config(&self) -> &WorkspaceConfig {
        &self.rules.config
    }

    /// Descriptors that become readable when a file changes. `None` when the kernel has no more watches to give.
    pub fn inotify(&self) -> Option<Vec<Arc<OwnedFd>>> {
        self.tracker.inotify()
    }

    pub fn take_findings(&mut self) -> Findings {
        Findings {
            notices: self.recorder.take_notices(),
            denials: self.tracker.take_denials(),
            fault: self.fault.take(),
        }
    }

    pub fn start_sandbox(&mut self, deadline: Instant) -> Result<(Started, Services)> {
        // AgentOS runs from the start, and may be loaded from the workspace itself.
        let runs_at_once = self.config().settings.config.workload == Workload::Agentos;
        if runs_at_once || self.unrecorded.as_ref().is_some_and(|scan| scan.found.len() <= LARGE_SCAN) {
            self.finish_opening()?;
        }
        self.activity.persist(&self.rules.config.state_folder())?;
        if runs_at_once {
            self.activity.begin_process()?;
        }
        let config = self.config();
        let budget = StartBudget { deadline, report: &**self.recorder.progress() };
        let guards = self.tracker.guards().cloned().collect();
        let (sandbox, started, services) =
            SessionSandbox::start(self.rules.sandbox_inputs(&config.env), guards, budget)?;
        let search_paths = [path_fingerprint(&config.env)].into();
        self.sandbox = Some(AttachedSandbox { sandbox, view: View::new(&config.path), search_paths });
        Ok((started, services))
    }

    /// Marks the point in history that `realm diff` goes back to.
    pub fn mark_session_start(&mut self) {
        self.recorder.mark_session_start();
    }

    /// Returns once every process in the sandbox has gone, and their last changes have been examined.
    pub fn stop_sandbox(&mut self) -> Result<()> {
        let stopped = self.kill_sandbox();
        self.finish_opening()?;
        self.sync()?;
        self.activity.remove_file(&self.rules.config.state_folder())?;
        stopped
    }

    /// Ends the sandbox and examines nothing. The activity record stays on disk for the next opening, as after a crash.
    pub fn kill_sandbox(&mut self) -> Result<()> {
        let stopped = self.sandbox.take().map_or(Ok(()), |attached| attached.sandbox.stop());
        self.activity.end_all();
        stopped
    }

    /// Saves what speeds up the next opening.
    pub fn save(&mut self) -> Result<()> {
        self.recorder.save()
    }

    /// Brings the guards and the history up to date with whatever has changed, at the cost of that change.
    pub fn sync(&mut self) -> Result<()> {
        // A command could open a closed folder, so with a sandbox even one that the user has closed is looked into.
        let opens_closed = self.sandbox.is_some() || self.activity.origin() == Origin::MaybeInside;
        let scan = scan_changes(&mut self.tracker.tree, opens_closed);
        let (is_large, opened) = (scan.found.len() > LARGE_SCAN, scan.opened.clone());
        let examined = self.examine(scan);
        self.tracker.tree.restore_modes(&opened);
        if examined.is_err() {
            // The scan has used up the list of changes. The next one must not find none and call that examined.
            self.tracker.mark_all_changed();
        }
        if is_large {
            sys::release_free_memory();
        }
        self.or_fault(examined)
    }

    /// Also finds what raises no event: a write through a hard link or a memory map.
    fn sync_all(&mut self) -> Result<()> {
        self.tracker.tree.mark_all_changed();
        self.sync()
    }

    fn examine(&mut self, mut scan: Scan) -> Result<()> {
        let origin = self.activity.origin();
        let is_whole_tree = scan.scopes.contains_key(Path::new(""));
        if self.recorder.follow_ignores(&self.tracker.tree, &scan, origin) && !is_whole_tree {
            self.tracker.tree.mark_all_changed();
            scan = self.tracker.tree.scan();
        }
        let guards = self.tracker.review(&scan, origin)?;
        self.place(&guards)?;
        self.recorder.record(&mut self.tracker.tree, &self.tracker.secrets, &scan, &self.activity.cause())?;
        self.activity.examined();
        Ok(())
    }

    fn place(&mut self, guards: &[Guard]) -> Result<()> {
        let Some(AttachedSandbox { sandbox, view, .. }) = &mut self.sandbox else { return Ok(()) };
        sandbox.place(guards.iter().map(|guard| view.guard_inside(guard)).collect())
    }

    /// Passes on the outcome of a step without which the sandbox is not guarded.
    fn or_fault(&mut self, outcome: Result<()>) -> Result<()> {
        outcome.inspect_err(|error| self.fault = Some(error.clone()))
    }

    /// For use while something runs: mounts over each guarded file again after the host has replaced it.
    pub fn restore_guards(&mut self) -> Result<()> {
        let new_paths = match self.activity.has_running_call() {
            true => NewPaths::LeaveUntilCallEnds,
            false => NewPaths::ReviewNow(self.activity.origin()),
        };
        let restored = self.tracker.detached_guards(new_paths).and_then(|guards| self.place(&guards));
        self.or_fault(restored)
    }

    /// Makes the sandbox ready for a command, and enters the command in the activity record. Returns the folder that it
    /// is to start in, as it will see it. `end_command` must follow, even if it never starts.
    pub fn begin_command(&mut self, id: CallId, actor: Actor, folder: StartFolder, env: &Env) -> Result<PathBuf> {
        let root = &self.rules.config.path;
        let folder = match folder {
            StartFolder::Callers(folder) => folder,
            StartFolder::Root => root.clone(),
            StartFolder::Named(name) => {
                let folder = root.join(WorkspacePath::new(root, &name)?.path());
                if !folder.is_dir() {
                    return Err(Code::NotFound.with(format_args!("`cwd`: {name} is not a folder")));
                }
                folder
            }
        };
        self.sync()?;
        let AttachedSandbox { sandbox, view, search_paths } = self.sandbox.as_mut().ok_or(Code::SandboxLost)?;
        let folder = view.inside(&folder);
        // After a move, PATH could lead to the workspace's new path, and show its files there with no guards.
        if !view.is_moved() && search_paths.insert(path_fingerprint(env)) {
            let shown = sandbox.follow_search_path(self.rules.sandbox_inputs(env));
            self.or_fault(shown)?;
        }
        self.activity.begin(id, actor)?;
        Ok(folder)
    }

    /// Examines what a command has changed. `left` is what the runner said when it ended, or `None` if it never started.
    pub fn end_command(&mut self, id: CallId, left: Option<Processes>) -> Result<()> {
        if let Some(left) = left {
            self.activity.set_processes(left);
        }
        self.activity.end(id);
        self.sync()
    }

    /// Examines what was changed until the last process in the sandbox ended.
    pub fn end_processes(&mut self) -> Result<()> {
        self.activity.set_processes(Processes::None);
        self.sync()
    }

    /// The rules that a failed command seems to have run into.
    pub fn explain(&self, command: &FailedCommand) -> Vec<Denial> {
        let Some(AttachedSandbox { sandbox, view, .. }) = &self.sandbox else { return Vec::new() };
        let guards: Vec<Guard> = self.tracker.guards().map(|guard| view.guard_inside(guard)).collect();
        let folder = view.inside(&command.folder);
        let failure = Failure { folder: &folder, argv: &command.argv, stderr: &command.stderr };
        let mut denials = sandbox.explain(&failure, &guards);
        for denial in denials.iter_mut().filter(|_| view.is_moved()) {
            if denial.path.as_ref().is_some_and(|path| Path::new(path).starts_with(&view.on_host)) {
                denial.fix = view::moved_notice(&view.shown_at);
            }
        }
        denials
    }

    /// Runs a tool that only reads.
    pub fn read_files<T>(&mut self, tool: impl FnOnce(&WorkspaceFiles<'_>) -> Result<T>) -> Result<T> {
        self.sync()?;
        tool(&self.tracker.files(&self.rules.paths))
    }

    /// Runs a tool that writes, and records its changes under `label`.
    pub fn change_files<T>(
        &mut self,
        id: CallId,
        label: String,
        tool: impl FnOnce(&WorkspaceFiles<'_>) -> Result<T>,
    ) -> Result<T> {
        self.sync()?;
        self.activity.begin(id, Actor::Call(label))?;
        let outcome = tool(&self.tracker.files(&self.rules.paths));
        self.activity.end(id);
        self.sync()?;
        outcome
    }

    /// Applies the file tools' rules to an agent host's own tool, whose paths are relative to `folder`.
    pub fn check_host_tool(&mut self, call: &HostToolCall, folder: &Path) -> Result<()> {
        self.sync()?;
        let files = self.tracker.files(&self.rules.paths);
        for written in host_tool::check(&files, call, folder, &self.rules.config.dirs)? {
            let label = format!("{} {}", call.tool, written.path().display());
            self.recorder.expect_write(&self.tracker.tree, written.path(), &label);
        }
        Ok(())
    }

    pub fn list_history(&mut self) -> Result<Listing> {
        self.sync()?;
        let history = self.recorder.history()?;
        Ok(Listing { entries: history.entries().into(), bytes: history.bytes(), left_out: history.left_out() })
    }

    pub fn checkpoint(&mut self, name: Option<String>) -> Result<Header> {
        self.sync_all()?;
        self.recorder.history_mut()?.checkpoint(name)
    }

    /// Writes a patch to `out`.
    pub fn diff(&mut self, selection: &Selection, out: &mut impl Write) -> Result<Summary> {
        self.sync()?;
        self.recorder.history()?.diff(selection, &self.tracker.tree.path, &self.tracker.secrets, out)
    }

    pub fn undo(&mut self, undo: &Undo) -> Result<UndoReport> {
        self.sync_all()?;
        match self.recorder.begin_undo(undo, &self.tracker.tree)? {
            BegunUndo::NothingChanged(report) => Ok(report),
            BegunUndo::FilesChanged(outcome) => {
                self.sync()?;
                self.recorder.finish_undo()?;
                outcome
            }
        }
    }

    pub fn locate(&self) -> Location {
        view::locate(&self.tracker.tree.root, &self.config().path)
    }

    /// Goes on at `path`, where the user has moved the workspace. The sandbox keeps running, and showing it at the old
    /// path. `move_state` is to give the workspace's state folder to the new path.
    ///
    /// After an error, only `kill_sandbox` may follow.
    pub fn follow_move(
        &mut self,
        path: PathBuf,
        other_workspaces: Vec<PathBuf>,
        move_state: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let rules = WorkspaceRules::resolve(WorkspaceConfig { path, ..self.config().clone() }, other_workspaces)?;
        self.check_guards_survive(&rules)?;
        self.save()?;
        move_state()?;
        self.tracker = GuardTracker::open(&rules)?;
        self.tracker.note_policy_unchanged();
        if let Some(attached) = &mut self.sandbox {
            attached.view.on_host = rules.config.path.clone();
        }
        (self.rules, self.unrecorded) = (rules, None);
        self.examine_whole_tree()
    }

    /// Fails if the sandbox would be less guarded under `moved`, the rules for the workspace's new path.
    fn check_guards_survive(&self, moved: &WorkspaceRules) -> Result<()> {
        let refuse = |why: String, fix: &str| Err(Code::WorkspaceInvalid.with(why).fix(fix));
        // The sandbox can write the repository that it started with, so that one has to stay watched.
        if moved.repository != self.rules.repository {
            let why = "its repository no longer points back to it";
            return refuse(why.into(), "run `git worktree repair` in it, then `realm up`");
        }
        let (old, new) = (&self.config().path, &moved.config.path);
        let mut denied = moved.paths.deny_read.entries.iter().chain(&moved.paths.deny_write.entries);
        if let Some(entry) = denied.find(|entry| entry.base.starts_with(old) && !entry.base.starts_with(new)) {
            let why = format!("the policy denies {} by its old path", entry.written.display());
            return refuse(why, "make that entry relative to the workspace, then run `realm up`");
        }
        // In a folder that the sandbox shows, the rename shows too, and no guard is placed under the new name.
        let Some(AttachedSandbox { sandbox, view, .. }) = &self.sandbox else { return Ok(()) };
        if sandbox.shows(new) || view.shown_at.parent().is_some_and(|parent| sandbox.shows(parent)) {
            return refuse("the sandbox shows the folder that it left or went to".into(), "run `realm up`");
        }
        Ok(())
    }
}

fn is_staging_file(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    let random = name.and_then(|name| name.strip_prefix(dir::STAGING_PREFIX));
    random.is_some_and(|random| random.len() == 16 && random.bytes().all(|c| c.is_ascii_hexdigit()))
}
