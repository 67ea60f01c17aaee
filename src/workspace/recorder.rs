//! Feeding a workspace's changes to its history. A history that fails never stops the work; the user is told.

use super::activity::Activity;
use super::attribution::Attribution;
use super::changes::{ChangedPaths, Scan, WatchedTree};
use super::config::{Progress, WorkspaceConfig};
use super::disk_writes::{DIRTY_FOR, DiskWrites};
use super::git;
use super::guards::protected::Origin;
use super::history::coverage::Overrides;
use super::history::{Claims, Found, GitFacts, GroupId, History, HistorySettings, Source};
use super::host_writes::HostWrites;
use super::metadata::since_epoch;
use super::rules::WorkspaceRules;
use super::timeline::Timeline;
use super::tracker::GuardTracker;
use crate::policy::paths::Patterns;
use crate::policy::resolve::real;
use crate::protocol::status::HistoryCoverage;
use crate::protocol::{Code, Result};
use crate::sandbox::Usage;
use crate::sys::dir::{Dir, read_head};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const GLOBAL_IGNORE_BYTES: u64 = 1 << 20;

pub struct Recorder {
    /// The error says why there is no history.
    history: Result<History>,
    pub timeline: Timeline,
    pub host_writes: HostWrites,
    disk_writes: DiskWrites,
    /// Whether `disk_writes` has been given the files that were written just before the workspace was opened.
    knows_recent_files: bool,
    /// Those of an undo that has run, until its changes have been recorded.
    claims: Option<Claims>,
    progress: Progress,
    notices: Vec<String>,
    /// What the user should hear at once.
    warnings: Vec<String>,
}

#[derive(Default)]
pub struct Recorded {
    /// The groups that got changes.
    pub groups: Vec<GroupId>,
    /// Those of them with a file that was changed in the very moment of the recording.
    pub still_writing: Vec<GroupId>,
}

fn history_folder(config: &WorkspaceConfig) -> PathBuf {
    super::history::folder_in(&config.state_folder())
}

impl Recorder {
    /// It records nothing until `load`.
    pub fn new(progress: Progress) -> Self {
        let (timeline, host_writes, disk_writes, notices, warnings) = Default::default();
        Self {
            history: Err(disabled()),
            timeline,
            host_writes,
            disk_writes,
            knows_recent_files: false,
            claims: None,
            progress,
            notices,
            warnings,
        }
    }

    /// Whether the workspace has its first checkpoint, and no undo that a crash cut short.
    pub fn is_complete(config: &WorkspaceConfig) -> bool {
        History::is_complete(&history_folder(config))
    }

    pub fn load(&mut self, rules: &WorkspaceRules, root: &Dir) {
        if !rules.config.settings.policy.history.enabled {
            self.history = Err(disabled());
            return;
        }
        let progress = |done| _ = (self.progress)(format_args!("converting history to its new format: {done} files"));
        self.history = history_settings(rules)
            .and_then(|settings| History::open(&history_folder(&rules.config), settings, root, &progress));
        if let Err(error) = &self.history {
            self.notices.push(format!("changes are not being recorded: {} [{}]", error.summary(), error.code));
        }
    }

    pub fn history(&mut self) -> Result<&mut History> {
        self.history.as_mut().map_err(|error| error.clone())
    }

    pub fn has_backlog(&self) -> bool {
        self.history.as_ref().is_ok_and(History::has_backlog)
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn add_notice(&mut self, notice: String) {
        self.notices.push(notice);
    }

    pub fn add_warning(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        let mut notices = self.history.as_mut().map(History::take_notices).unwrap_or_default();
        notices.append(&mut self.notices);
        notices
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// What history does not cover, if that has changed since the last call.
    pub fn take_coverage(&mut self) -> Option<HistoryCoverage> {
        self.history.as_mut().ok()?.take_coverage()
    }

    /// Does `work` if there is a history. Its failure is a notice.
    pub fn if_recording(&mut self, work: impl FnOnce(&mut History) -> Result<()>) {
        if let Ok(Err(error)) = self.history.as_mut().map(work) {
            self.notices.push(error.summary());
        }
    }

    /// Adopts the user's edits to ignore files. Returns true if the rules changed, so that the whole tree must be scanned.
    pub fn follow_ignores(&mut self, tree: &WatchedTree, scan: &Scan, origin: Origin) -> bool {
        let Ok(history) = &mut self.history else { return false };
        let is_realms = |path: &Path| self.claims.is_some() || self.host_writes.is_announced(path);
        history.recording().follow_ignores(tree, scan, origin, &is_realms).unwrap_or(true)
    }

    /// Ends a window of the timeline. Returns the paths that events have named since they were last read.
    pub fn observe(&mut self, tree: &mut WatchedTree, usage: impl FnOnce() -> Option<Usage>) -> ChangedPaths {
        let mut touched = tree.read_events();
        let Ok(history) = &mut self.history else { return touched };
        let reading = self.timeline.read(usage());
        let late = if tree.is_watched() { tree.read_events() } else { ChangedPaths::new() };
        let [seen, seen_late] = [&touched, &late].map(|paths| history.recording().without_unseen(paths));
        self.timeline.observe(&seen, reading, &seen_late);
        for (path, is_deep) in late {
            *touched.entry(path).or_default() |= is_deep;
        }
        touched
    }

    /// Reads the files in the folders that `changed` shows to be new, which also has those folders watched.
    pub fn read_ahead(&mut self, tracker: &mut GuardTracker, changed: &ChangedPaths) {
        let Ok(history) = &mut self.history else { return };
        let mut folders = history.recording().without_unseen(changed);
        folders.retain(|path, is_deep| *is_deep && !path.as_os_str().is_empty() && tracker.tree.root.dir(path).is_ok());
        folders.extend(history.recording().take_unsettled());
        if !folders.is_empty() {
            let scan = tracker.scan_reviewed(folders);
            history.recording().read_ahead(&tracker.tree, &tracker.secrets, &scan);
        }
    }

    /// Those of `paths` that an undo which has just run may have put in place.
    pub fn placed_by_undo(&mut self, paths: impl FnOnce() -> Vec<PathBuf>) -> HashSet<PathBuf> {
        let (Ok(history), Some(claims)) = (&mut self.history, &self.claims) else { return HashSet::new() };
        history.undoing().placed_among(claims, paths())
    }

    /// Starts to write back up to `most` of the files that were written last.
    pub fn clean_dirty_files(&mut self, root: &Dir, most: usize) {
        if let Ok(history) = &self.history
            && !std::mem::replace(&mut self.knows_recent_files, true)
        {
            self.disk_writes.add_dirty(history.modified_since(since_epoch(SystemTime::now()) - DIRTY_FOR));
        }
        self.disk_writes.clean(root, most);
    }

    /// Has the next recording give the unfinished operation its own changes.
    pub fn expect_operation(&mut self) {
        self.claims = self.history.as_mut().ok().and_then(|history| history.undoing().claims());
    }

    /// Whether an undo has run whose changes have not been recorded yet.
    pub fn has_undo_run(&self) -> bool {
        self.claims.is_some()
    }

    /// Records what `scan` shows to have changed. It fails only when the progress callback abandons the work.
    pub fn record(&mut self, tracker: &mut GuardTracker, activity: &mut Activity, scan: Scan) -> Result<Recorded> {
        let Ok(history) = &mut self.history else { return Ok(Recorded::default()) };
        let progress = |done, total| (self.progress)(format_args!("recording history: {done} of {total} files"));
        let source = Source { tree: &tracker.tree, secrets: &tracker.secrets, progress: &progress };
        let mut found = match history.recording().capture(&source, &scan) {
            Ok(found) => found,
            Err(error) => {
                // The next scan then finds again whatever was missed.
                tracker.tree.mark_all_changed();
                return Err(error);
            }
        };
        if let Some(claims) = &self.claims {
            history.undoing().separate_later_changes(claims, &mut found);
        }
        let Self { timeline, disk_writes, host_writes, .. } = self;
        if !found.is_empty() {
            activity.find_bystanders(|command| timeline.is_watcher_or_server(command));
        }
        let (tree, protected, claims) = (&tracker.tree, &tracker.protected, self.claims.take());
        let attribution =
            Attribution { tree, protected, activity, timeline, disk_writes, host_writes, claims: claims.as_ref() };
        let (causes, cause_of) = if found.is_empty() { Default::default() } else { attribution.of(&found) };

        timeline.forget_touches();
        host_writes.forget(&scan, found.iter().map(|found| &*found.change.path));
        drop((scan, claims));
        let changes = found.iter().map(|found| &found.change).filter(|change| !change.is_git());
        disk_writes.add_dirty(changes.filter_map(|change| Some((&*change.path, change.after?))));
        let is_fresh = |(found, _): &(&Found, &usize)| found.stamp == 0 && found.change.after.is_some();
        let mut still_writing: Vec<GroupId> =
            found.iter().zip(&cause_of).filter(is_fresh).filter_map(|(_, &place)| causes.get(place)?.group).collect();
        still_writing.dedup();
        self.warnings.extend(history.recording().record(&tracker.tree.root, found, &causes, &cause_of));
        let groups: Vec<GroupId> = causes.iter().filter_map(|cause| cause.group).collect();
        activity.note_changes(&groups);
        Ok(Recorded { groups, still_writing })
    }
}

fn disabled() -> crate::protocol::Error {
    Code::HistoryDisabled.with("the policy sets history.enabled to false")
}

fn history_settings(rules: &WorkspaceRules) -> Result<HistorySettings> {
    let WorkspaceRules { config, git_settings, .. } = rules;
    let policy = &config.settings.policy.history;
    let global_file = real(&git::global_ignore_file(git_settings, &config.env, &config.dirs.home));
    let global_ignores = read_head(&global_file, GLOBAL_IGNORE_BYTES).unwrap_or_default();
    let has_repository = git_settings.iter().any(|setting| setting.scope == "local");
    let git = GitFacts {
        global_ignores: String::from_utf8_lossy(&global_ignores).into(),
        tracked_but_ignored: if has_repository { rules.git.tracked_but_ignored(&config.path) } else { Vec::new() },
    };
    // A symlink that an agent has made must not lead `history.skip` to other files.
    let bind = |list| Patterns::through(&config.view(), list, &real(&config.dirs.home), &[config.project().into()]);
    let overrides = Overrides { workspace: config.path.clone(), keep: bind(&policy.keep)?, skip: bind(&policy.skip)? };
    Ok(HistorySettings { max_bytes: policy.max_bytes, git, overrides })
}
