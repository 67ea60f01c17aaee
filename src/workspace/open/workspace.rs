//! An open workspace's state and sandbox, and the examination that keeps its guards and history in step with its files.

use crate::policy::config::Workload;
use crate::policy::secrets::SourceFile;
use crate::protocol::denial::Denial;
use crate::protocol::guard::Guard;
use crate::protocol::status::HistoryCoverage;
use crate::protocol::text::name_some;
use crate::protocol::{Error, Result};
use crate::sandbox::Sleep;
use crate::sandbox::spec::CANNOT_SHARE;
use crate::services::budget::StartBudget;
use crate::sys;
use crate::workspace::activity::{Activity, Processes};
use crate::workspace::attached::AttachedSandbox;
use crate::workspace::changes::{ChangedPaths, Scan, Unwatched};
use crate::workspace::config::WorkspaceConfig;
use crate::workspace::fork_files::durability;
use crate::workspace::guards::protected::Origin;
use crate::workspace::held::{Circumstances, Holder, listing};
use crate::workspace::history::{Effort, History, Kept, Target, unreported};
use crate::workspace::layers::{LivePolicy, PolicyState};
use crate::workspace::recorder::Recorder;
use crate::workspace::rules::WorkspaceRules;
use crate::workspace::session_sandbox::{Services, SessionSandbox, Started};
use crate::workspace::snapshots::Snapshots;
use crate::workspace::tracker::{GuardTracker, scan_changes};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

/// Past this many paths, a scan's time and memory are worth some care.
pub(super) const LARGE_SCAN: usize = 10_000;

/// What has happened in the workspace that the session should hear of.
#[derive(Default)]
pub struct Findings {
    pub notices: Vec<String>,
    /// What the user should hear at once, such as that the sandbox has destroyed what history did not hold.
    pub warnings: Vec<String>,
    /// What history does not cover, if that has changed.
    pub coverage: Option<HistoryCoverage>,
    /// One for each path that was held or moved aside.
    pub denials: Vec<Denial>,
    /// Every path that is held. It is absent unless the workspace is open.
    pub held: Option<Vec<String>>,
    /// The policy, if it has been read again, and the placeholders that the sandbox now has.
    pub policy: Option<(PolicyState, Vec<PathBuf>)>,
    /// Why the sandbox may no longer be guarded, and must be ended.
    pub fault: Option<Error>,
}

pub struct Workspace {
    pub(super) rules: WorkspaceRules,
    pub(super) policy: LivePolicy,
    pub(super) tracker: GuardTracker,
    pub(super) recorder: Recorder,
    pub(super) activity: Activity,
    pub(super) snapshots: Snapshots,
    pub(super) sandbox: Option<AttachedSandbox>,
    /// The scan made at opening, while history has yet to be compared with it.
    pub(super) unrecorded: Option<Scan>,
    pub(super) fault: Option<Error>,
}

impl Workspace {
    /// Records the edits that the user made while the workspace was closed.
    pub fn finish_opening(&mut self) -> Result<()> {
        let Some(scan) = self.unrecorded.take() else { return Ok(()) };
        self.recorder.load(&self.rules, &self.tracker.tree.root);
        // New ignore rules call for a scan of the whole tree, which this already is.
        self.recorder.follow_ignores(&self.tracker.tree, &scan, Origin::Host);
        self.recorder.record(&mut self.tracker, &mut self.activity, scan).map(drop)
    }

    /// Takes the first checkpoint, or clears up after a crash or a move.
    pub(super) fn examine_whole_tree(&mut self) -> Result<()> {
        self.recorder.load(&self.rules, &self.tracker.tree.root);
        // The rest of an undo comes before the scan, which would otherwise record its temporary files.
        let mut kept = Vec::new();
        let resumed = self.unfinished_operation().map(|label| (label, self.change_tree(Effort::Finish, &mut kept)));
        let mut scan = self.tracker.first_scan();
        if self.may_be_planted() && !scan.unscannable.is_empty() {
            self.tracker.review_closed_folders(scan)?;
            scan = self.tracker.tree.scan();
        }
        self.examine(scan, None)?;
        if let Some((label, outcome)) = resumed {
            let outcome = outcome.and_then(|()| self.end_operation());
            self.report_resumed(&label, outcome, kept);
        }
        Ok(())
    }

    pub fn config(&self) -> &WorkspaceConfig {
        &self.rules.config
    }

    /// Shows the host's sockets that the policy opens, which their servers make anew at each start.
    pub(super) fn follow_sockets(&mut self) -> Result<()> {
        let Some(attached) = &mut self.sandbox else { return Ok(()) };
        let followed = attached.sandbox.follow_sockets(&self.rules.paths);
        self.or_fault(followed)
    }

    /// Replaces the files that secrets are read from, and guards those in the workspace before it returns.
    pub fn set_secret_sources(&mut self, sources: Vec<SourceFile>) -> Result<()> {
        if sources == self.rules.secret_sources {
            return Ok(());
        }
        self.tracker.secrets.set_sources(&sources);
        self.rules.secret_sources = sources;
        self.sync_all()
    }

    /// Notes the text of a command that is about to run. What it writes from that text is no secret of the user's.
    pub fn note_command_line(&mut self, line: &str) {
        self.tracker.secrets.note_command_line(line);
    }

    /// Descriptors that become readable when a file changes.
    pub fn inotify(&self) -> std::result::Result<Vec<Arc<OwnedFd>>, Unwatched> {
        self.tracker.inotify()
    }

    pub fn take_findings(&mut self) -> Findings {
        Findings {
            notices: self.tracker.take_notices().chain(self.recorder.take_notices()).collect(),
            warnings: self.recorder.take_warnings(),
            coverage: self.recorder.take_coverage(),
            denials: self.tracker.take_denials(),
            held: Some(listing::held_paths(&self.tracker.watcher.holder)),
            policy: self.policy.take_state().map(|state| {
                (state, self.sandbox.iter().flat_map(|attached| attached.sandbox.placeholders()).cloned().collect())
            }),
            fault: self.fault.take(),
        }
    }

    pub fn start_sandbox(&mut self, deadline: Instant) -> Result<(Started, Services)> {
        match self.start_as_shared(deadline) {
            Err(error) if error.cause_code == Some(CANNOT_SHARE) && self.tracker.shared.make_all_due() => {
                self.sync()?;
                self.start_as_shared(deadline)
            }
            started => started,
        }
    }

    fn start_as_shared(&mut self, deadline: Instant) -> Result<(Started, Services)> {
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
        let guards = self.tracker.guards().collect();
        let (sandbox, started, services) = SessionSandbox::start(
            self.rules.sandbox_inputs(&config.env),
            guards,
            self.tracker.shared.mounts(),
            budget,
        )?;
        self.sandbox = Some(AttachedSandbox::new(sandbox, config));
        Ok((started, services))
    }

    /// Marks the point in history that `realm diff` goes back to.
    pub fn mark_session_start(&mut self) {
        self.recorder.if_recording(History::mark_start);
    }

    /// Returns once every process in the sandbox has gone, and their last changes have been examined.
    pub fn stop_sandbox(&mut self) -> Result<()> {
        self.observe();
        let stopped = self.kill_sandbox();
        self.finish_opening()?;
        self.sync_and_trim()?;
        self.activity.remove_file(&self.rules.config.state_folder())?;
        // The daemon may be about to exit, with the thread that would do this.
        stopped.and(self.config().fork.as_ref().map_or(Ok(()), |fork| durability::sync_fork(fork)))
    }

    /// Ends the sandbox and examines nothing. The activity record stays on disk for the next opening, as after a crash.
    pub fn kill_sandbox(&mut self) -> Result<()> {
        let stopped = self.sandbox.take().map_or(Ok(()), |attached| attached.sandbox.stop());
        self.activity.end_all();
        stopped
    }

    /// Saves what speeds up the next opening.
    pub fn save(&mut self) -> Result<()> {
        self.recorder.history().map_or(Ok(()), History::close).and(self.holder().close())
    }

    /// Brings the guards and the history up to date with whatever has changed, at the cost of that change.
    pub(super) fn sync(&mut self) -> Result<()> {
        let followed = self.follow_shared();
        self.or_fault(followed)?;
        if self.tracker.shared.has_due() && !self.activity.is_alive() {
            let made = self.make_shared_plain();
            let made = made.or_else(|error| {
                // A folder can stay shared, unless a rule bears on it.
                self.tracker.shared.check_rules(&self.rules).map_err(|_| error.clone())?;
                self.recorder.add_warning(format!("a folder stays shared: {}", error.summary()));
                Ok(())
            });
            self.or_fault(made)?;
        }
        self.examine_changes()
    }

    /// Finds out which of a fork's shared folders are to be made plain. It fails if one has to be and cannot.
    pub(super) fn follow_shared(&mut self) -> Result<()> {
        let (warning, rules) = (self.tracker.shared.follow()?, self.tracker.shared.check_rules(&self.rules));
        if !self.activity.is_alive() {
            return Ok(());
        }
        warning.into_iter().for_each(|warning| self.recorder.add_warning(warning));
        rules
    }

    /// Commands have written in those folders out of sight, so what appears must not pass as the user's.
    fn make_shared_plain(&mut self) -> Result<()> {
        self.finish_opening()?;
        if self.activity.origin() == Origin::Host {
            self.examine_changes()?;
        }
        if self.sandbox.is_none() && self.activity.origin() == Origin::Host {
            self.activity.persist(&self.rules.config.state_folder())?;
        }
        // The rule is newer than whatever it names in such a folder, so that is not to be moved aside.
        if self.tracker.shared.check_rules(&self.rules).is_err() && self.tracker.shared.renamed().is_none() {
            self.tracker.protected.set_rules(self.rules.paths.clone());
            self.tracker.mark_all_changed();
        }
        self.tracker.watcher.forget_sleep();
        self.activity.begin_process()?;
        // A start that has run out of time leaves this to finish, so that the next one succeeds.
        let report = |text: std::fmt::Arguments<'_>| {
            self.recorder.progress()(text);
            true
        };
        let made = self.tracker.shared.make_due_plain(&self.tracker.tree.root, &report);
        self.activity.set_processes(Processes::None);
        made
    }

    fn examine_changes(&mut self) -> Result<()> {
        let sleep = self.sleep();
        // A brief call gets every change, so there is nothing to learn, unless something else stays alive.
        if !self.activity.brief_call_takes_all() || self.activity.is_alive() {
            self.observe();
        }
        // A command could open a closed folder, so with a sandbox even one that the user has closed is looked into.
        let opens_closed = self.sandbox.is_some() || self.may_be_planted();
        let scan = scan_changes(&mut self.tracker.tree, opens_closed);
        let (is_large, opened) = (scan.found.len() > LARGE_SCAN, scan.opened.clone());
        let examined = self.examine(scan, sleep);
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

    /// A reading of the processes inside, if there are some and all are asleep.
    pub(super) fn sleep(&self) -> Option<Sleep> {
        self.sandbox.as_ref().filter(|_| self.activity.is_alive())?.sandbox.sleep()
    }

    pub(in crate::workspace) fn has_sandbox(&self) -> bool {
        self.sandbox.is_some()
    }

    pub(in crate::workspace) fn holder(&mut self) -> &mut Holder {
        &mut self.tracker.watcher.holder
    }

    pub(in crate::workspace) fn rules(&self) -> &WorkspaceRules {
        &self.rules
    }

    pub(in crate::workspace) fn tracker(&self) -> &GuardTracker {
        &self.tracker
    }

    /// Who may have changed the workspace since it was last examined.
    pub(in crate::workspace) fn origin(&self) -> Origin {
        self.activity.origin()
    }

    pub(in crate::workspace) fn recorder(&mut self) -> &mut Recorder {
        &mut self.recorder
    }

    /// Whether something of an agent's may have appeared since the last examination.
    fn may_be_planted(&self) -> bool {
        self.activity.origin() == Origin::MaybeInside || self.recorder.has_undo_run()
    }

    /// For after something has run. A request that only reads history never drops any of it.
    pub(super) fn sync_and_trim(&mut self) -> Result<()> {
        self.sync()?;
        self.recorder.if_recording(History::trim);
        Ok(())
    }

    /// What every call begins with: a `sync`, and the rest of an undo that a full disk or the like has stopped.
    pub(in crate::workspace) fn refresh(&mut self) -> Result<()> {
        self.sync()?;
        if let Some(label) = self.unfinished_operation() {
            let mut kept = Vec::new();
            let outcome = self.run_operation(Effort::Finish, &mut kept);
            self.report_resumed(&label, outcome, kept);
        }
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// Notes which paths have been touched and what the sandbox has done, if anything in it could have touched them.
    pub(super) fn observe(&mut self) -> ChangedPaths {
        if self.activity.origin() == Origin::Host {
            return ChangedPaths::new();
        }
        let usage = || self.sandbox.as_ref()?.sandbox.usage();
        self.recorder.observe(&mut self.tracker.tree, usage)
    }

    /// Also finds what raises no event: a write to a file of history's through a hard link or a memory map.
    pub(in crate::workspace) fn sync_unreported(&mut self) -> Result<()> {
        if let Ok(history) = self.recorder.history()
            && self.tracker.tree.is_watched()
        {
            self.tracker.tree.mark_changed(unreported::changed_files(history.index(), &self.tracker.tree.root));
        }
        self.sync()
    }

    pub(in crate::workspace) fn sync_all(&mut self) -> Result<()> {
        self.tracker.tree.mark_all_changed();
        self.sync()
    }

    fn examine(&mut self, mut scan: Scan, sleep: Option<Sleep>) -> Result<()> {
        let origin = self.activity.origin();
        let is_whole_tree = scan.scopes.contains_key(Path::new(""));
        if self.recorder.follow_ignores(&self.tracker.tree, &scan, origin) && !is_whole_tree {
            self.tracker.tree.mark_all_changed();
            scan = self.tracker.tree.scan();
        }
        // An agent may have written what an undo brings back, at a time or under a name when the host did not run it.
        let GuardTracker { tree, protected, .. } = &mut self.tracker;
        protected.brought_back = self.recorder.placed_by_undo(|| protected.unreviewed(tree, &scan));
        let (is_midway, follows_undo) = (false, self.recorder.has_undo_run());
        let guards = self.tracker.review(&scan, Circumstances { origin, is_midway, follows_undo, sleep })?;
        self.place_then_follow_in_git(&guards)?;
        self.policy.note_examination(&self.rules.config, &self.tracker.watcher.holder)?;
        self.tracker.forget_stand_in_sizes();
        if std::mem::take(&mut self.holder().outcome.has_swapped) {
            scan = self.tracker.scan_reviewed(scan.scopes);
        }
        self.recorder.record(&mut self.tracker, &mut self.activity, scan)?;
        self.activity.end_bursts(&[]);
        self.activity.examined();
        self.snapshots.note_sync();
        Ok(())
    }

    pub(super) fn place_then_follow_in_git(&mut self, guards: &[Guard]) -> Result<()> {
        self.place(guards)?;
        let for_git = self.tracker.review_git_info();
        if for_git.is_empty() { Ok(()) } else { self.place(&for_git) }
    }

    pub(super) fn place(&mut self, guards: &[Guard]) -> Result<()> {
        let Some(AttachedSandbox { sandbox, view, .. }) = &mut self.sandbox else { return Ok(()) };
        sandbox.place(guards.iter().map(|guard| view.guard_inside(guard)).collect())?;
        sandbox.follow_worktrees(&self.rules.repository.clone().unwrap_or_else(|| self.rules.config.path.join(".git")))
    }

    /// Passes on the outcome of a step without which the sandbox is not guarded.
    pub(super) fn or_fault(&mut self, outcome: Result<()>) -> Result<()> {
        outcome.inspect_err(|error| self.fault = Some(error.clone()))
    }

    /// The history, and the workspace as its commands need it. The error says why there is no history.
    pub(in crate::workspace) fn history(&mut self) -> Result<(&mut History, Target<'_>)> {
        let GuardTracker { tree, secrets, protected, watcher, .. } = &self.tracker;
        Ok((
            self.recorder.history()?,
            Target { tree, secrets, protected, holder: &watcher.holder, origin: self.activity.origin() },
        ))
    }

    fn unfinished_operation(&mut self) -> Option<String> {
        self.recorder.history().ok()?.undoing().unfinished()
    }

    /// Runs the operation that has begun, records what it has done, and ends it if that was all.
    pub(in crate::workspace) fn run_operation(&mut self, effort: Effort, kept: &mut Vec<Kept>) -> Result<()> {
        let outcome = self.change_tree(effort, kept);
        self.sync()?;
        outcome.and_then(|()| self.end_operation())
    }

    fn change_tree(&mut self, effort: Effort, kept: &mut Vec<Kept>) -> Result<()> {
        let progress = self.recorder.progress().clone();
        let report = |done| _ = progress(format_args!("changing files: {done} so far"));
        let (history, target) = self.history()?;
        let outcome = history.undoing().run(target, effort, &report, kept);
        self.recorder.expect_operation();
        outcome
    }

    fn end_operation(&mut self) -> Result<()> {
        self.recorder.history()?.undoing().end()?;
        self.recorder.if_recording(History::trim);
        Ok(())
    }

    fn report_resumed(&mut self, label: &str, outcome: Result<()>, kept: Vec<Kept>) {
        self.recorder.add_notice(match outcome {
            Ok(()) => format!("finished an undo that was cut short ({label})"),
            Err(error) => format!("{} [{}]; each command tries again", error.summary(), error.code),
        });
        if let Some(names) = name_some(kept.iter().map(Kept::to_string)) {
            self.recorder.add_notice(names);
        }
    }
}
