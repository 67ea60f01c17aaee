//! Deciding what an undo would do.

use super::archive::Archive;
use super::cause::{Cause, Claims};
use super::journal::Change;
use super::node::{Node, Shape};
use super::select;
use crate::protocol::control::Undo;
use crate::protocol::results::Verb;
use crate::protocol::text::count;
use crate::protocol::{Code, Error, Result};
use crate::sys::dir;
use crate::workspace::changes::WatchedTree;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const NAMED_CONFLICTS: usize = 10;

/// An undo that is under way. It is on disk from before the first file changes until its entry is written.
#[derive(Serialize, Deserialize)]
pub struct UndoJob {
    label: String,
    changes: Vec<Change>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct UndoReport {
    /// What happens to each path: `added` is brought back, `deleted` is removed.
    pub changes: Vec<(Verb, String)>,
    pub notes: Vec<String>,
}

impl UndoJob {
    pub(super) fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub fn claims(&self) -> Claims {
        self.changes.iter().map(|change| (change.path.path().into(), Cause::Undo(self.label.clone()))).collect()
    }
}

fn is_folder(node: Option<Node>) -> bool {
    node.is_some_and(|node| node.shape == Shape::Folder)
}

/// Works out an undo and checks that all of it can be done. It changes nothing.
pub(super) fn plan(archive: &Archive, undo: &Undo, tree: &WatchedTree) -> Result<(UndoJob, UndoReport)> {
    let (journal, mut report) = (archive.journal(), UndoReport::default());
    let (entries, label) = match &undo.selection.point {
        Some(point) => (select::entries_after(journal, point, &mut report.notes)?, format!("undo to {point}")),
        None => {
            let entries = select::entries_from_last_match(journal, &undo.selection, &tree.path)?;
            (entries, format!("undo entry {}", entries.first().map_or(0, |entry| entry.id)))
        }
    };
    let selected = select::net_changes(journal, entries, &undo.selection, &tree.path)?;
    report.notes.extend(selected.notes);

    let (mut changes, mut conflicts) = (Vec::new(), Vec::new());
    for (path, net) in selected.by_path {
        let now = archive.index().node(path.path());
        if now == net.before || (net.before == net.after && !net.is_interleaved) {
            continue;
        }
        if net.before.is_some_and(|node| node.shape == Shape::Unstored) {
            report.notes.push(format!("not restored: history does not hold the old {}", path.lossy()));
            continue;
        }
        let change = Change { path, before: now, after: net.before, stamp: 0 };
        let was_changed_by_others = now != net.after || net.is_interleaved;
        // The index knows nothing of an ignored or hidden file that stands in the way.
        let is_occupied = now.is_none() && tree.root.stat(change.path.path()).is_ok();
        let is_conflict = is_occupied || (was_changed_by_others && !undo.force);
        if is_conflict && !change.is_folder() && !change.is_git_index() {
            conflicts.push(change.path.lossy().into_owned());
        }
        changes.push(change);
    }
    conflicts.extend(obstacles(&changes, tree));
    if !conflicts.is_empty() {
        return Err(conflict_error(conflicts));
    }

    for change in &changes {
        // A damaged copy must stop the undo before it has changed anything.
        if let Some((hash, _)) = change.after.and_then(|node| node.object()) {
            archive.store().get(&hash, change.path.path())?;
        }
        let suffix = if change.is_folder() { "/" } else { "" };
        report.changes.push((change.verb(), format!("{}{suffix}", change.path.lossy())));
    }
    Ok((UndoJob { label, changes }, report))
}

fn conflict_error(mut paths: Vec<String>) -> Error {
    let more = paths.len().saturating_sub(NAMED_CONFLICTS);
    let more = if more > 0 { format!(" and {}", count(more, "other")) } else { String::new() };
    paths.truncate(NAMED_CONFLICTS);
    let error = Code::UndoConflict.with(format_args!("{}{more}; nothing was changed", paths.join(", ")));
    error.fix("name the other paths after `--`, or use --force; history keeps your version too")
}

/// Paths that are not part of the undo and would stop it half-way: a file where a parent folder is needed, or anything
/// in a folder that is to become a file.
fn obstacles(changes: &[Change], tree: &WatchedTree) -> Vec<String> {
    let planned: HashSet<&Path> = changes.iter().map(|change| change.path.path()).collect();
    let is_no_folder =
        |path: &&Path| tree.root.stat(path).is_ok_and(|stat| dir::kind(&stat) != rustix::fs::FileType::Directory);
    let mut obstacles = Vec::new();
    for change in changes.iter().filter(|change| change.after.is_some()) {
        let path = change.path.path();
        let mut unplanned_parents = path.ancestors().skip(1).filter(|parent| !planned.contains(parent));
        obstacles.extend(unplanned_parents.find(is_no_folder).map(Path::to_owned));
        let becomes_file = is_folder(change.before) && !is_folder(change.after);
        let mut folders: Vec<PathBuf> = if becomes_file { vec![path.into()] } else { Vec::new() };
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
