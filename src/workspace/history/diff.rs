//! What some entries changed, as a patch.

use super::archive::Archive;
use super::cause::Kind;
use super::journal::Header;
use super::node::{Change, Node, is_same};
use super::patch::{self, FileVersion};
use super::reference::References;
use super::select::{self, Choice};
use crate::protocol::Result;
use crate::protocol::control::Selection;
use crate::protocol::error::Context;
use crate::protocol::results::ChangedFile;
use crate::protocol::text::{count, name_some};
use crate::workspace::guards::secrets::Secrets;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashSet};
use std::io::Write;
use std::path::Path;

/// A larger file is named, and not shown.
pub const LARGEST_SHOWN: u64 = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    /// The entry that `show` is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<Header>,
    pub changes: Vec<ChangedFile>,
    pub notes: Vec<String>,
}

/// Writes patches that `git apply` accepts.
pub struct Differ<'a> {
    pub(super) archive: &'a Archive,
    pub(super) workspace: &'a Path,
    pub(super) secrets: &'a Secrets,
}

impl Differ<'_> {
    /// From the selection's point to the present, or across its range.
    pub fn diff(&self, selection: &Selection, out: &mut impl Write) -> Result<Summary> {
        let mut references = References::new(&self.archive.journal, selection.zone.as_deref());
        let entries = references.range(selection.point.as_deref().unwrap_or("start"))?;
        let mut summary = self.write(entries, selection, out)?;
        summary.notes.extend(references.notes);
        if summary.changes.is_empty() && selection.point.is_none() {
            summary.notes.extend(earlier_work(self.archive.journal.headers()));
        }
        Ok(summary)
    }

    /// Of the one entry that the selection's point names.
    pub fn show(&self, selection: &Selection, out: &mut impl Write) -> Result<Summary> {
        let references = References::new(&self.archive.journal, selection.zone.as_deref());
        let newest = self.archive.journal.position().id.to_string();
        let entry = references.entry(selection.point.as_deref().unwrap_or(&newest))?;
        Ok(Summary { entry: Some(entry.clone()), ..self.write(std::slice::from_ref(entry), selection, out)? })
    }

    fn write(&self, entries: &[Header], selection: &Selection, out: &mut impl Write) -> Result<Summary> {
        let (mut summary, mut users, mut not_shown) = (Summary::default(), BTreeSet::new(), Vec::new());
        let (mut doubtful, mut mixed) = (HashSet::new(), Vec::new());
        let nets = select::net_changes(&self.archive.journal, entries, |entry, change| {
            if change.is_git() || !select::takes_path(selection, change, self.workspace) {
                Choice::Leave
            } else if select::takes_kind(selection, entry.kind) {
                doubtful.extend((entry.kind == Kind::Background).then(|| change.path.clone()));
                Choice::Take
            } else {
                users.extend((!change.is_folder()).then(|| change.path.clone()));
                Choice::Follow
            }
        })?;
        for Change { path, before, after } in nets.into_iter().map(|net| net.change) {
            // The backlog may have stored the file since its entry was written.
            let after = self.archive.index.node(&path).filter(|now| is_same(Some(*now), after)).or(after);
            let [before, after] = [before, after].map(|node| node.filter(|node| !node.is_folder()));
            if is_same(before, after) || self.secrets.hides(&path).is_some() {
                continue;
            }
            if users.remove(&path) || doubtful.contains(&path) {
                mixed.push(path.display().to_string());
            }
            let read =
                |node: Node| self.archive.store.read(&node.hash, &path).map(|content| FileVersion { node, content });
            let can_show = |node: &Node| node.object().is_some() && node.size <= LARGEST_SHOWN;
            let lines = if [before, after].iter().flatten().all(can_show) {
                let (old, new) = (before.map(read).transpose()?, after.map(read).transpose()?);
                patch::write(out, &path, old.as_ref(), new.as_ref()).doing("write the diff")?
            } else {
                not_shown.push(path.display().to_string());
                None
            };
            let ((added, removed), change) = (lines.unzip(), Change { path, before, after });
            summary.changes.push(ChangedFile { path: change.name(), change: change.verb(), added, removed });
        }
        let not_shown = name_some(not_shown.into_iter());
        summary.notes.extend(not_shown.map(|names| format!("not shown, since too large or not in history: {names}")));
        summary.notes.extend(name_some(mixed.into_iter()).map(|names| format!("may include edits of yours: {names}")));
        let (number, names) =
            (count(users.len(), "path"), name_some(users.iter().map(|path| path.display().to_string())));
        summary.notes.extend(names.map(|names| format!("left out: {number} edited outside the realm: {names}")));
        Ok(summary)
    }
}

/// Says how to see the last earlier session that changed something.
fn earlier_work(entries: &[Header]) -> Option<String> {
    let this_session = entries.iter().rposition(|entry| entry.kind == Kind::Start)?;
    let earlier = entries.get(..this_session)?;
    let last = earlier.iter().rposition(|entry| entry.listed && entry.kind != Kind::Checkpoint)?;
    let start = earlier.get(..last)?.iter().rfind(|entry| entry.kind == Kind::Start).or(earlier.first())?;
    let point = start.point_before();
    Some(format!(
        "nothing has changed since this session's start; `realm diff {point}` shows the work before it, and `realm history` all of it"
    ))
}
