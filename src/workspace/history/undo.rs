//! Deciding what an undo would do, and seeing it through even across a crash.

use super::History;
use super::capture::{Cause, Claims};
use super::index::{Node, Shape};
use super::journal::Change;
use super::restore;
use crate::protocol::control::Undo;
use crate::protocol::error::Context;
use crate::protocol::results::Verb;
use crate::protocol::text::count;
use crate::protocol::{Code, Result};
use crate::services::state_file;
use crate::sys::dir;
use crate::workspace::changes::WatchedTree;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// It exists while an undo is under way.
pub(super) const JOB_FILE: &str = "undoing.json";
const NAMED_CONFLICTS: usize = 10;

/// An undo that is under way. It is on disk from before the first file changes until its entry is written.
#[derive(Serialize, Deserialize)]
pub struct Job {
    label: String,
    changes: Vec<Change>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// What happens to each path: `added` is brought back, `deleted` is removed.
    pub changes: Vec<(Verb, String)>,
    pub notes: Vec<String>,
}

impl Job {
    pub fn claims(&self) -> Claims {
        self.changes.iter().map(|change| (change.path.path().into(), Cause::Undo(self.label.clone()))).collect()
    }
}

fn is_folder(node: Option<Node>) -> bool {
    node.is_some_and(|node| node.shape == Shape::Folder)
}

impl History {
    /// Works out an undo and checks that all of it can be done. It changes nothing.
    pub fn plan_undo(&self, undo: &Undo, tree: &WatchedTree) -> Result<(Job, Report)> {
        let mut report = Report::default();
        let (entries, label) = match &undo.selection.point {
            Some(point) => (self.after(point, &mut report.notes)?, format!("undo to {point}")),
            None => {
                let entries = self.since_last(&undo.selection, &tree.path)?;
                (entries, format!("undo entry {}", entries.first().map_or(0, |entry| entry.id)))
            }
        };
        let trails = self.trails(entries, &undo.selection, &tree.path)?;
        report.notes.extend(trails.notes);
        let (mut changes, mut conflicts) = (Vec::new(), Vec::new());
        for (path, trail) in trails.by_path {
            let now = self.index.get(path.path()).map(|known| known.node);
            let change = Change { path, before: now, after: trail.before, stamp: 0 };
            if now == trail.before || (trail.before == trail.after && !trail.is_interleaved) {
                continue;
            } else if trail.before.is_some_and(|node| node.shape == Shape::Unstored) {
                report.notes.push(format!("not restored: history does not hold the old {}", change.path.lossy()));
                continue;
            }
            let was_touched = now != trail.after || trail.is_interleaved;
            // The index knows nothing of an ignored or hidden file that stands in the way.
            let is_occupied = now.is_none() && tree.root.stat(change.path.path()).is_ok();
            if (was_touched || is_occupied)
                && !change.is_folder()
                && !change.is_git_index()
                && (is_occupied || !undo.force)
            {
                conflicts.push(change.path.lossy().into_owned());
            }
            changes.push(change);
        }
        conflicts.extend(obstacles(&changes, tree));
        if !conflicts.is_empty() {
            let more = conflicts.len().saturating_sub(NAMED_CONFLICTS);
            let more = if more > 0 { format!(" and {}", count(more, "other")) } else { String::new() };
            conflicts.truncate(NAMED_CONFLICTS);
            let error = Code::UndoConflict.with(format_args!("{}{more}; nothing was changed", conflicts.join(", ")));
            return Err(error.fix("name the other paths after `--`, or use --force; history keeps your version too"));
        }
        for change in &changes {
            change
                .after
                .and_then(|node| node.object())
                .map(|(hash, _)| self.store.get(&hash, change.path.path()))
                .transpose()?;
            let suffix = if change.is_folder() { "/" } else { "" };
            report.changes.push((change.verb(), format!("{}{suffix}", change.path.lossy())));
        }
        Ok((Job { label, changes }, report))
    }

    fn job_file(&self) -> PathBuf {
        self.folder.join(JOB_FILE)
    }

    /// An undo that a crash cut short.
    pub fn unfinished_undo(&self) -> Result<Option<Job>> {
        state_file::load_or_rebuild(&self.job_file())
    }

    /// Does whatever of `job` is not yet done, and returns notes on what it had to leave.
    pub fn carry_out(&self, job: &Job, tree: &WatchedTree) -> Result<Vec<String>> {
        state_file::save(&self.job_file(), job)?;
        restore::apply(&job.changes, &tree.root, &self.store)
    }

    /// Call it once the job's changes have been recorded.
    pub fn finish_undo(&self) -> Result<()> {
        dir::remove_tree(&self.job_file()).doing("finish the undo")
    }
}

/// Paths that are not part of the undo and would stop it half-way.
fn obstacles(changes: &[Change], tree: &WatchedTree) -> Vec<String> {
    let planned: HashSet<&Path> = changes.iter().map(|change| change.path.path()).collect();
    let mut obstacles = Vec::new();
    for change in changes.iter().filter(|change| change.after.is_some()) {
        let path = change.path.path();
        let is_no_folder = |parent: &&Path| {
            tree.root.stat(parent).is_ok_and(|stat| dir::kind(&stat) != rustix::fs::FileType::Directory)
        };
        obstacles.extend(
            path.ancestors().skip(1).filter(|parent| !planned.contains(parent)).find(is_no_folder).map(Path::to_owned),
        );
        let mut folders: Vec<PathBuf> =
            (is_folder(change.before) && !is_folder(change.after)).then(|| path.into()).into_iter().collect();
        while let Some(folder) = folders.pop() {
            for (name, ..) in tree.root.dir(&folder).and_then(|folder| folder.entries()).unwrap_or_default() {
                let inner = folder.join(name);
                if planned.contains(&*inner) { folders.push(inner) } else { obstacles.push(inner) }
            }
        }
    }
    obstacles.dedup();
    obstacles.iter().map(|path| path.display().to_string()).collect()
}
