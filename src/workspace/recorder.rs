//! Feeding a workspace's changes to its history. A history that fails never stops the work; the user is told.

use super::changes::{Scan, WatchedTree, covers};
use super::config::{Progress, WorkspaceConfig};
use super::git;
use super::guards::protected::Origin;
use super::guards::secrets::Secrets;
use super::history::undo::UndoReport;
use super::history::{Cause, Claims, GitFacts, History, Source};
use super::rules::WorkspaceRules;
use crate::policy::resolve::real;
use crate::protocol::control::Undo;
use crate::protocol::{Code, Result};
use crate::sys::dir::read_head;
use std::path::{Path, PathBuf};

const MAX_CLAIMS: usize = 1_000;
const GLOBAL_IGNORE_BYTES: u64 = 1 << 20;

pub struct Recorder {
    /// The error says why there is no history.
    history: Result<History>,
    claims: Claims,
    progress: Progress,
    notices: Vec<String>,
}

fn history_folder(config: &WorkspaceConfig) -> PathBuf {
    config.state_folder().join("history")
}

impl Recorder {
    /// It records nothing until `load`.
    pub fn new(progress: Progress) -> Self {
        let history = Err(Code::HistoryDisabled.with("the policy sets history.enabled to false"));
        Self { history, claims: Claims::new(), progress, notices: Vec::new() }
    }

    /// Whether the workspace has its first checkpoint, and no undo that a crash cut short.
    pub fn is_complete(config: &WorkspaceConfig) -> bool {
        History::is_complete(&history_folder(config))
    }

    pub fn load(&mut self, rules: &WorkspaceRules) {
        let WorkspaceRules { config, git_settings, .. } = rules;
        let policy = config.settings.policy.history;
        if !policy.enabled {
            return;
        }
        let global_file = real(&git::global_ignore_file(git_settings, &config.env, &config.dirs.home));
        let global_ignores = read_head(&global_file, GLOBAL_IGNORE_BYTES).unwrap_or_default();
        let has_repository = git_settings.iter().any(|setting| setting.scope == "local");
        let facts = GitFacts {
            global_ignores: String::from_utf8_lossy(&global_ignores).into(),
            tracked_but_ignored: if has_repository { rules.git.tracked_but_ignored(&config.path) } else { Vec::new() },
        };
        self.history = History::open(&history_folder(config), policy.max_bytes, facts);
        if let Err(error) = &self.history {
            self.notices.push(format!("changes are not being recorded: {}", error.summary()));
        }
    }

    pub fn history(&self) -> Result<&History> {
        self.history.as_ref().map_err(Clone::clone)
    }

    pub fn history_mut(&mut self) -> Result<&mut History> {
        self.history.as_mut().map_err(|error| error.clone())
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Marks the point that `realm diff` goes back to.
    pub fn mark_session_start(&mut self) {
        if let Ok(history) = &mut self.history
            && let Err(error) = history.mark_start()
        {
            self.notices.push(error.summary());
        }
    }

    /// Adopts the user's edits to ignore files. Returns true if the rules changed, so that the whole tree must be scanned.
    pub fn follow_ignores(&mut self, tree: &WatchedTree, scan: &Scan, origin: Origin) -> bool {
        let Ok(history) = &mut self.history else { return false };
        history.follow_ignores(tree, scan, origin, &self.claims).unwrap_or(true)
    }

    /// Records what `scan` shows to have changed. It fails only when the progress callback abandons the work.
    pub fn record(&mut self, tree: &mut WatchedTree, secrets: &Secrets, scan: &Scan, cause: &Cause) -> Result<()> {
        let Ok(history) = &mut self.history else { return Ok(()) };
        let progress = |done, total| (self.progress)(format_args!("recording history: {done} of {total} files"));
        let outcome = history.record(&Source { tree, secrets, progress: &progress }, scan, cause, &self.claims);
        self.notices.extend(history.take_notices());
        let Err(error) = outcome else {
            self.claims.retain(|path, _| !covers(&scan.scopes, path));
            return Ok(());
        };
        // The next scan then finds again whatever was missed.
        tree.mark_all_changed();
        if error.code == Code::Cancelled {
            return Err(error);
        }
        self.notices.push(format!("a change was not recorded in history: {}", error.summary()));
        Ok(())
    }

    /// Notes that an agent host's own tool is about to write `path`, so that history gives the change that tool's `label`.
    pub fn expect_write(&mut self, tree: &WatchedTree, path: &Path, label: &str) {
        if self.claims.len() >= MAX_CLAIMS {
            return;
        }
        let missing_parents = path.ancestors().skip(1).take_while(|parent| tree.root.stat(parent).is_err());
        for path in [path].into_iter().chain(missing_parents) {
            self.claims.insert(path.into(), Cause::Call(label.into()));
        }
    }

    /// Works out an undo and, unless it is a dry run, changes the files. `finish_undo` follows once they are recorded.
    pub fn begin_undo(&mut self, undo: &Undo, tree: &WatchedTree) -> Result<BegunUndo> {
        let history = self.history()?;
        let (job, mut report) = history.plan_undo(undo, tree)?;
        if undo.dry_run || report.changes.is_empty() {
            return Ok(BegunUndo::NothingChanged(report));
        }
        let outcome = history.carry_out(&job, tree);
        self.claims = job.claims();
        Ok(BegunUndo::FilesChanged(outcome.map(|notes| {
            report.notes.extend(notes);
            report
        })))
    }

    /// Changes the rest of the files of an undo that a crash cut short. Returns whether there was one.
    pub fn resume_undo(&mut self, tree: &WatchedTree) -> bool {
        let Ok(history) = &self.history else { return false };
        let Ok(Some(job)) = history.unfinished_undo() else { return false };
        self.claims = job.claims();
        self.notices.push("finished an undo that was cut short".into());
        self.notices.extend(history.carry_out(&job, tree).unwrap_or_else(|error| vec![error.summary()]));
        true
    }

    pub fn finish_undo(&mut self) -> Result<()> {
        self.claims.clear();
        self.history()?.finish_undo()
    }

    /// Saves what speeds up the next opening of the workspace.
    pub fn save(&mut self) -> Result<()> {
        self.history.as_mut().map_or(Ok(()), History::close)
    }
}

pub enum BegunUndo {
    NothingChanged(UndoReport),
    /// After an error, some files may have changed all the same.
    FilesChanged(Result<UndoReport>),
}
