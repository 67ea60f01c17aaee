//! Which changes a diff or an undo is about.

use super::History;
use super::index::Node;
use super::journal::{Change, Header, Kind};
use crate::protocol::control::Selection;
use crate::protocol::text::{OsText, count, shorten};
use crate::protocol::{Code, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// What the selected entries did to one path.
pub struct Trail {
    /// What it was at the point.
    pub at_point: Option<Node>,
    /// What it was before the first selected change, which includes the user's edits until then.
    pub before: Option<Node>,
    /// What the last selected change left.
    pub after: Option<Node>,
    /// Something else changed it between two selected changes.
    pub is_interleaved: bool,
}

pub struct Trails {
    pub by_path: BTreeMap<OsText, Trail>,
    /// What was passed over, for the user.
    pub notes: Vec<String>,
}

impl Selection {
    fn takes_entry(&self, kind: Kind) -> bool {
        match kind {
            Kind::Background => self.background,
            Kind::Outside => self.outside,
            _ => true,
        }
    }

    fn takes_path(&self, change: &Change, workspace: &Path) -> bool {
        let path = workspace.join(change.path.path());
        self.paths.is_empty() || self.paths.iter().any(|chosen| path.starts_with(chosen.path()))
    }
}

impl History {
    /// The entries after the point that `name` stands for.
    pub(super) fn after(&self, name: &str, notes: &mut Vec<String>) -> Result<&[Header]> {
        let entries = self.entries();
        let found = match name.parse::<u64>() {
            Ok(id) => entries.iter().position(|entry| entry.listed && entry.id == id),
            Err(_) if name == "start" => entries.iter().rposition(|entry| entry.kind == Kind::Start),
            Err(_) => entries.iter().position(|entry| entry.kind == Kind::Checkpoint && entry.label == name),
        };
        let oldest = entries.first().map(|first| (first.id - u64::from(first.listed)).to_string());
        match found {
            Some(place) => Ok(&entries[place + 1..]),
            None if name == "start" || oldest.as_deref() == Some(name) => {
                let is_cut = name == "start" && entries.first().is_some_and(|first| first.sequence > 1);
                notes.extend(is_cut.then(|| {
                    "the session's start has been dropped from history; this goes back as far as it can".into()
                }));
                Ok(entries)
            }
            None => Err(Code::NotFound
                .with(format_args!("history has no `{}`", shorten(name, 80)))
                .fix("see `realm history`")),
        }
    }

    /// The entries from the last one that `selection` takes something of.
    pub(super) fn since_last(&self, selection: &Selection, workspace: &Path) -> Result<&[Header]> {
        for (place, entry) in self
            .entries()
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, entry)| entry.listed && selection.takes_entry(entry.kind))
        {
            let is_taken =
                |change: &Change| (selection.git || !change.is_git()) && selection.takes_path(change, workspace);
            if self.journal.changes(entry)?.iter().any(is_taken) {
                return Ok(&self.entries()[place..]);
            }
        }
        Ok(self.entries())
    }

    pub(super) fn trails(&self, entries: &[Header], selection: &Selection, workspace: &Path) -> Result<Trails> {
        let (mut by_path, mut at_point) = (BTreeMap::<OsText, Trail>::new(), BTreeMap::new());
        let (mut git, mut background, mut outside) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for entry in entries {
            for change in
                self.journal.changes(entry)?.into_iter().filter(|change| selection.takes_path(change, workspace))
            {
                let at_point = *at_point.entry(change.path.clone()).or_insert(change.before);
                let passed_over = match (selection.takes_entry(entry.kind), change.is_git()) {
                    (false, true) => continue,
                    (false, _) if entry.kind == Kind::Background => &mut background,
                    (false, _) => &mut outside,
                    (true, true) if !selection.git => &mut git,
                    (true, _) => {
                        let Change { before, after, .. } = change;
                        let trail = by_path.entry(change.path).or_insert(Trail {
                            at_point,
                            before,
                            after: before,
                            is_interleaved: false,
                        });
                        trail.is_interleaved |= trail.after != before;
                        trail.after = after;
                        continue;
                    }
                };
                if !change.is_folder() && !change.is_git_index() {
                    passed_over.insert(change.path);
                }
            }
        }
        let note = |paths: BTreeSet<OsText>, what: &str| {
            (!paths.is_empty()).then(|| format!("left out: {} {what}", count(paths.len(), "path")))
        };
        let notes = [
            note(git, "inside .git (--git takes them)"),
            note(background, "changed between calls while a background process ran (--background takes them)"),
            note(outside, "edited outside the realm"),
        ];
        Ok(Trails { by_path, notes: notes.into_iter().flatten().collect() })
    }
}
