//! Which changes a diff or an undo is about.

use super::journal::{Change, Header, Journal, Kind};
use super::node::Node;
use crate::protocol::control::Selection;
use crate::protocol::text::{OsText, count, shorten};
use crate::protocol::{Code, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// What the selected entries did to one path, taken together.
pub struct NetChange {
    /// What the path was at the selection's point.
    pub at_point: Option<Node>,
    /// What it was before the first selected change, which includes the user's edits until then.
    pub before: Option<Node>,
    /// What the last selected change left.
    pub after: Option<Node>,
    /// True if something else changed it between two selected changes.
    pub is_interleaved: bool,
}

pub struct NetChanges {
    pub by_path: BTreeMap<OsText, NetChange>,
    /// Tells the user what the selection left out.
    pub notes: Vec<String>,
}

fn takes_entry(selection: &Selection, kind: Kind) -> bool {
    match kind {
        Kind::Background => selection.background,
        Kind::Outside => selection.outside,
        _ => true,
    }
}

fn takes_path(selection: &Selection, change: &Change, workspace: &Path) -> bool {
    let path = workspace.join(change.path.path());
    selection.paths.is_empty() || selection.paths.iter().any(|chosen| path.starts_with(chosen.path()))
}

/// The entries after `point`, which is an entry's id, a checkpoint's name or `start`.
pub fn entries_after<'a>(journal: &'a Journal, point: &str, notes: &mut Vec<String>) -> Result<&'a [Header]> {
    let entries = journal.headers();
    let found = match point.parse::<u64>() {
        Ok(id) => entries.iter().position(|entry| entry.listed && entry.id == id),
        Err(_) if point == "start" => entries.iter().rposition(|entry| entry.kind == Kind::Start),
        Err(_) => entries.iter().position(|entry| entry.kind == Kind::Checkpoint && entry.label == point),
    };
    if let Some(place) = found {
        return Ok(&entries[place + 1..]);
    }
    if point == "start" {
        if entries.first().is_some_and(|first| first.sequence > 1) {
            notes.push("the session's start has been dropped from history; this goes back as far as it can".into());
        }
        return Ok(entries);
    }
    // The id before the oldest entry has no entry of its own, and still names a state that can be reached.
    if entries.first().is_some_and(|first| (first.id - u64::from(first.listed)).to_string() == point) {
        return Ok(entries);
    }
    Err(Code::NotFound.with(format_args!("history has no `{}`", shorten(point, 80))).fix("see `realm history`"))
}

/// The newest entry that has a change which `selection` takes, and all after it.
pub fn entries_from_last_match<'a>(
    journal: &'a Journal,
    selection: &Selection,
    workspace: &Path,
) -> Result<&'a [Header]> {
    let entries = journal.headers();
    let is_taken = |change: &Change| (selection.git || !change.is_git()) && takes_path(selection, change, workspace);
    for (place, entry) in entries.iter().enumerate().rev() {
        if entry.listed && takes_entry(selection, entry.kind) && journal.changes(entry)?.iter().any(is_taken) {
            return Ok(&entries[place..]);
        }
    }
    Ok(entries)
}

/// Sums up, path by path, the changes in `entries` that `selection` takes.
pub fn net_changes(
    journal: &Journal,
    entries: &[Header],
    selection: &Selection,
    workspace: &Path,
) -> Result<NetChanges> {
    let (mut by_path, mut at_point, mut left_out) = (BTreeMap::new(), BTreeMap::new(), LeftOut::default());
    for entry in entries {
        for change in journal.changes(entry)?.into_iter().filter(|change| takes_path(selection, change, workspace)) {
            let at_point = *at_point.entry(change.path.clone()).or_insert(change.before);
            if !takes_entry(selection, entry.kind) || (change.is_git() && !selection.git) {
                left_out.add(change, entry.kind, selection);
                continue;
            }
            let Change { path, before, after, .. } = change;
            let net =
                by_path.entry(path).or_insert(NetChange { at_point, before, after: before, is_interleaved: false });
            net.is_interleaved |= net.after != before;
            net.after = after;
        }
    }
    Ok(NetChanges { by_path, notes: left_out.notes() })
}

/// The changed files that a selection does not take, by reason.
#[derive(Default)]
struct LeftOut {
    git: BTreeSet<OsText>,
    background: BTreeSet<OsText>,
    outside: BTreeSet<OsText>,
}

impl LeftOut {
    fn add(&mut self, change: Change, kind: Kind, selection: &Selection) {
        if change.is_folder() || change.is_git_index() {
            return;
        }
        let paths = match (takes_entry(selection, kind), change.is_git()) {
            (true, _) => &mut self.git,
            // The user's own commits would otherwise fill the note.
            (false, true) => return,
            (false, false) if kind == Kind::Background => &mut self.background,
            (false, false) => &mut self.outside,
        };
        paths.insert(change.path);
    }

    fn notes(&self) -> Vec<String> {
        let reasons = [
            (&self.git, "inside .git (--git takes them)"),
            (&self.background, "changed between calls while a background process ran (--background takes them)"),
            (&self.outside, "edited outside the realm"),
        ];
        let found = reasons.into_iter().filter(|(paths, _)| !paths.is_empty());
        found.map(|(paths, reason)| format!("left out: {} {reason}", count(paths.len(), "path"))).collect()
    }
}
