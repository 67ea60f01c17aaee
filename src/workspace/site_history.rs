//! Keeping a workspace's history, and answering the history commands.

use super::site::{HISTORY_FOLDER, Site};
use crate::policy::resolve::real;
use crate::protocol::control::{self, Selection};
use crate::protocol::error::Context;
use crate::protocol::limits::{LISTED_PATHS, READ_BYTES};
use crate::protocol::{Code, Result, to_json};
use crate::sys::dir::read_head;
use crate::workspace::changes::Scan;
use crate::workspace::git;
use crate::workspace::guards::protected::Origin;
use crate::workspace::history::diff::Summary;
use crate::workspace::history::{Cause, GitFacts, History, Source};
use serde_json::{Value, json};
use std::io::{BufWriter, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

const MAX_CLAIMS: usize = 1_000;

impl Site {
    pub(super) fn load_history(&mut self) {
        let settings = self.order.settings.policy.history;
        if !settings.enabled {
            return;
        }
        let global = real(&git::global_ignore_file(&self.git_settings, &self.order.env, &self.order.dirs.home));
        let has_repository = self.git_settings.iter().any(|setting| setting.scope == "local");
        let facts = GitFacts {
            global_ignores: String::from_utf8_lossy(&read_head(&global, 1 << 20).unwrap_or_default()).into(),
            tracked_but_ignored: if has_repository {
                self.git.tracked_but_ignored(&self.tree.path)
            } else {
                Vec::new()
            },
        };
        let folder = self.order.dirs.of_workspace(&self.order.workspace).join(HISTORY_FOLDER);
        self.history = History::open(&folder, settings.max_bytes, facts);
        self.notices.extend(
            self.history.as_ref().err().map(|error| format!("changes are not being recorded: {}", error.summary())),
        );
    }

    /// Finishes an undo that a crash cut short. Returns whether there was one.
    pub(super) fn resume_undo(&mut self) -> bool {
        let Some((history, job)) =
            self.history.as_ref().ok().and_then(|history| Some((history, history.unfinished_undo().ok()??)))
        else {
            return false;
        };
        self.claims = job.claims();
        self.notices.push("finished an undo that was cut short".into());
        self.notices.extend(history.carry_out(&job, &self.tree).unwrap_or_else(|error| vec![error.summary()]));
        true
    }

    pub(super) fn has_new_ignores(&mut self, scan: &Scan, cause: &Cause) -> bool {
        let Ok(history) = &mut self.history else { return false };
        let origin = if *cause == Cause::Outside { Origin::Host } else { Origin::MaybeInside };
        history.follow_ignores(&self.tree, scan, origin, &self.claims).unwrap_or(true)
    }

    /// A store that fails never stops the work. The user is told, and everything is looked at again next time.
    pub(super) fn record(&mut self, scan: &Scan, cause: &Cause) -> Result<()> {
        let Ok(history) = &mut self.history else { return Ok(()) };
        let progress = |done, total| (self.order.progress)(format_args!("recording history: {done} of {total} files"));
        let source = Source { tree: &self.tree, secrets: &self.secrets, progress: &progress };
        let outcome = history.record(&source, scan, cause, &self.claims);
        self.notices.extend(history.take_notices());
        let claimed: Vec<_> =
            self.claims.extract_if(|path, _| crate::workspace::changes::covers(&scan.scopes, path)).collect();
        match outcome {
            Err(error) if error.code == Code::Cancelled => return Err(error),
            Err(error) => {
                self.notices.push(format!("a change was not recorded in history: {}", error.summary()));
                self.claims.extend(claimed);
                self.tree.mark_all_changed();
            }
            Ok(()) => {}
        }
        Ok(())
    }

    /// Notes that an agent host's own tool is about to write `path`, so that the change counts as that call's.
    pub(super) fn expect_write(&mut self, path: &Path, label: String) {
        if self.claims.len() < MAX_CLAIMS {
            let missing = path.ancestors().skip(1).take_while(|parent| self.tree.root.stat(parent).is_err());
            let paths: Vec<_> = [path].into_iter().chain(missing).map(Path::to_owned).collect();
            self.claims.extend(paths.into_iter().map(|path| (path, Cause::Call(label.clone()))));
        }
    }

    /// Saves what speeds up the next opening of the workspace.
    pub fn save_history(&mut self) -> Result<()> {
        self.history.iter_mut().try_for_each(History::close)
    }

    fn history(&mut self) -> Result<&mut History> {
        self.history.as_mut().map_err(|error| error.clone())
    }

    fn diff(&self, selection: &Selection, out: &mut impl Write) -> Result<Summary> {
        self.history.as_ref().map_err(Clone::clone)?.diff(selection, &self.tree.path, &self.secrets, out)
    }

    pub fn diff_tool(&mut self, point: Option<String>) -> Result<Value> {
        let mut text = Capped(Vec::new());
        let mut summary = self.diff(&Selection { point, background: true, ..Selection::default() }, &mut text)?;
        let truncated = text.0.len() > READ_BYTES || summary.changes.len() > LISTED_PATHS;
        text.0.truncate(READ_BYTES);
        summary.changes.truncate(LISTED_PATHS);
        let paths: Vec<&String> = summary.changes.iter().map(|changed| &changed.path).collect();
        let diff = String::from_utf8_lossy(&text.0);
        Ok(
            json!({"paths": paths, "changes": summary.changes, "diff": diff, "truncated": truncated, "notes": summary.notes}),
        )
    }

    /// `cause` is whose any changes not yet recorded are.
    pub fn answer_history(&mut self, request: control::History, cause: &Cause, file: Option<OwnedFd>) -> Result<Value> {
        self.history()?;
        match request {
            control::History::List => {
                self.sync(cause)?;
                let history = self.history()?;
                Ok(json!({"entries": history.entries(), "bytes": history.bytes(), "leftOut": history.left_out()}))
            }
            control::History::Checkpoint { name } => {
                self.sync_all(cause)?;
                self.history()?.checkpoint(name).map(to_json)
            }
            control::History::Diff(selection) => {
                self.sync(cause)?;
                let mut out = BufWriter::new(std::fs::File::from(file.ok_or(Code::SchemaInvalid)?));
                let summary = self.diff(&selection, &mut out)?;
                out.flush().doing("write the diff").map(|()| to_json(summary))
            }
            control::History::Undo(undo) => {
                self.sync_all(cause)?;
                let history = self.history.as_ref().map_err(Clone::clone)?;
                let (job, mut report) = history.plan_undo(&undo, &self.tree)?;
                if !undo.dry_run && !report.changes.is_empty() {
                    let notes = history.carry_out(&job, &self.tree);
                    self.claims = job.claims();
                    self.sync(&Cause::Outside)?;
                    self.claims.clear();
                    self.history()?.finish_undo()?;
                    report.notes.extend(notes?);
                }
                Ok(to_json(report))
            }
        }
    }
}

/// Keeps a little more than a tool's result can hold, and drops the rest.
struct Capped(Vec<u8>);

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend(&bytes[..bytes.len().min(READ_BYTES + 1 - self.0.len())]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
