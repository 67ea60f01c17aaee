//! Deciding what an undo or a revert should make of each path. It changes nothing.

use super::archive::Archive;
use super::cause::{GroupId, Kind};
use super::journal::Header;
use super::merge;
use super::node::{Change, Node, is_same};
use super::operation::is_held;
use super::reference::References;
use super::select::{self, Choice, FileTally, NetChange};
use crate::protocol::control::{Reach, Selection, Undo};
use crate::protocol::text::name_some;
use crate::protocol::{Code, Error, Result};
use crate::workspace::changes::WatchedTree;
use crate::workspace::metadata::FileId;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Reversal {
    /// The label of its own entry.
    pub label: String,
    /// From what each path is to what it should become, in the order of the paths.
    pub changes: Vec<Change>,
    /// The contents that merges have made, which the store does not hold yet.
    pub merged: Vec<Vec<u8>>,
    pub notes: Vec<String>,
    /// The earlier operations that it takes back, with their labels.
    pub operations: HashMap<GroupId, String>,
}

/// The entries that an undo looks at.
struct Scope<'a> {
    entries: &'a [Header],
    /// If present, only this entry and the others of its group are taken back.
    only: Option<&'a Header>,
    label: String,
}

/// The changed files that the user is told about, by reason.
#[derive(Default)]
struct Remarks {
    git: FileTally,
    background: FileTally,
    outside: FileTally,
    uncertain: FileTally,
    /// The repositories in which something other than git's index has changed, and is not being taken back.
    used_repositories: HashSet<PathBuf>,
}

pub fn decide(archive: &Archive, undo: &Undo, tree: &WatchedTree) -> Result<Reversal> {
    let mut references = References::new(&archive.journal, undo.selection.zone.as_deref());
    let scope = find_scope(archive, undo, &mut references, &tree.path)?;
    let (mut remarks, mut operations) = (Remarks::default(), HashMap::new());
    let mut nets = select::net_changes(&archive.journal, scope.entries, |entry, change| {
        let choice = choose(undo, &scope, entry, change, &tree.path, &mut remarks);
        if let (Choice::Take, Kind::Undo, Some(operation)) = (&choice, entry.kind, entry.group) {
            operations.entry(operation).or_insert_with(|| entry.label.clone());
        }
        choice
    })?;
    let mut reversal =
        Reversal { label: scope.label.clone(), notes: references.notes, operations, ..Reversal::default() };
    reversal.notes.extend(remarks.notes(point_to_repeat(undo, &scope)));
    if undo.selection.git {
        keep_repositories_whole(&mut nets, archive, &remarks.used_repositories, &mut reversal.notes);
    }
    carry_edits_across_renames(&mut nets, archive);

    let mut conflicts = Vec::new();
    for net in &mut nets {
        let now = archive.index.node(&net.change.path);
        match want(net, now, undo, archive, tree, &mut reversal)? {
            Want::Nothing => net.is_chosen = false,
            Want::Conflict => conflicts.push(net.change.name()),
            Want::State(wanted) => (net.change.before, net.change.after) = (now, wanted),
        }
    }
    if !conflicts.is_empty() {
        return Err(conflict_error(conflicts, undo.reach, &reversal.label));
    }
    reversal.changes = nets.into_iter().filter(|net| net.is_chosen).map(|net| net.change).collect();
    if undo.reach == Reach::AllAfter
        && scope.only.is_some_and(|last| last.kind == Kind::Undo && last.label.starts_with("undo "))
    {
        reversal.notes.push(
            "the last entry was an undo, so this redoes; to go further back, name a point from `realm history`".into(),
        );
    }
    if let Some(names) = remarks.uncertain.names().filter(|_| !reversal.changes.is_empty()) {
        let outcome = if undo.dry_run {
            "would go too"
        } else {
            "went too; `realm undo -- PATH` brings one back, and `realm undo` all"
        };
        reversal.notes.push(format!("if you saved {names} while that command ran, your edit {outcome}"));
    }
    Ok(reversal)
}

fn find_scope<'a>(
    archive: &'a Archive,
    Undo { selection, reach, .. }: &Undo,
    references: &mut References<'a>,
    workspace: &Path,
) -> Result<Scope<'a>> {
    let (journal, entries) = (&archive.journal, archive.journal.headers());
    if *reach == Reach::OneEntry {
        let entry = references.entry(selection.point.as_deref().unwrap_or_default())?;
        let label = format!("revert entry {}", entry.id);
        // The entries of an undo that was cut short make sense only together.
        let entries =
            if entry.kind == Kind::Undo { from_start_of_group(entries, entry) } else { std::slice::from_ref(entry) };
        return Ok(Scope { entries, only: Some(entry), label });
    }
    if let Some(point) = &selection.point {
        return Ok(Scope { entries: references.after(point)?, only: None, label: format!("undo to {point}") });
    }
    let is_taken =
        |change: &Change| (selection.git || !change.is_git()) && select::takes_path(selection, change, workspace);
    for last in entries.iter().rev() {
        let may_be_last = (last.listed || last.kind == Kind::Outside) && select::takes_kind(selection, last.kind);
        if may_be_last && select::has_change(journal, last, is_taken)? {
            let entries = from_start_of_group(entries, last);
            if let Some(first) = entries.first().filter(|first| first.listed).and_then(|first| first.continues) {
                references.notes.push(format!(
                    "that work began at entry {first}, which has been dropped; this takes back the rest"
                ));
            }
            let label = match entries.first().map(|first| first.id) {
                _ if !last.listed => "undo edits made outside the realm".into(),
                Some(first) if first != last.id => format!("undo entries {first} to {}", last.id),
                _ => format!("undo entry {}", last.id),
            };
            return Ok(Scope { entries, only: Some(last), label });
        }
    }
    Ok(Scope { entries, only: None, label: String::new() })
}

/// The point to name when the command is repeated with another flag, since a second plain undo would redo.
fn point_to_repeat(undo: &Undo, scope: &Scope<'_>) -> Option<u64> {
    let is_plain = undo.reach == Reach::AllAfter && undo.selection.point.is_none() && !undo.dry_run;
    scope.entries.first().filter(|_| is_plain && scope.only.is_some()).map(Header::point_before)
}

fn from_start_of_group<'a>(entries: &'a [Header], member: &Header) -> &'a [Header] {
    let first = entries.iter().position(|entry| is_in_group_of(entry, member));
    first.and_then(|first| entries.get(first..)).unwrap_or_default()
}

fn is_in_group_of(entry: &Header, other: &Header) -> bool {
    entry.sequence == other.sequence
        || (entry.group.is_some() && (entry.group, entry.kind) == (other.group, other.kind))
}

fn choose(
    undo: &Undo,
    scope: &Scope<'_>,
    entry: &Header,
    change: &Change,
    workspace: &Path,
    remarks: &mut Remarks,
) -> Choice {
    let selection: &Selection = &undo.selection;
    if !select::takes_path(selection, change, workspace) {
        return Choice::Leave;
    }
    let is_entry_taken = match scope.only {
        Some(only) => is_in_group_of(entry, only),
        None => select::takes_kind(selection, entry.kind),
    };
    match (is_entry_taken, change.git_folder()) {
        (true, Some(_)) if !selection.git => remarks.git.add(change),
        (true, _) => {
            if entry.uncertain {
                remarks.uncertain.add(change);
            }
            return Choice::Take;
        }
        (false, Some(_)) if change.is_git_index() => {}
        (false, Some(repository)) => drop(remarks.used_repositories.insert(repository.into())),
        (false, None) if entry.kind == Kind::Background => remarks.background.add(change),
        (false, None) if entry.kind == Kind::Outside => remarks.outside.add(change),
        (false, None) => {}
    }
    Choice::Leave
}

impl Remarks {
    fn notes(&self, point: Option<u64>) -> impl Iterator<Item = String> + use<> {
        let [git, background] = ["--git", "--background"].map(|flag| match point {
            Some(point) => format!("the same command with `{point} {flag}` takes them"),
            None => format!("{flag} takes them"),
        });
        let either = "either you or a background process changed";
        let outside = self.outside.number().zip(self.outside.names());
        [
            self.git.number().map(|number| format!("left out: {number} inside .git ({git})")),
            self.background.names().map(|names| format!("left out, since {either} them: {names} ({background})")),
            outside.map(|(number, names)| format!("left out: {number} edited outside the realm: {names}")),
        ]
        .into_iter()
        .flatten()
    }
}

/// A later commit may need any object, so objects go only when their whole repository does. And git's index stays as it
/// is in a repository that has been used since, or the next commit would take back the last.
fn keep_repositories_whole(
    nets: &mut Vec<NetChange>,
    archive: &Archive,
    used: &HashSet<PathBuf>,
    notes: &mut Vec<String>,
) {
    let is_made = |change: &&Change| change.before.is_none() && change.git_folder() == Some(&change.path);
    let made = nets.iter().map(|net| &net.change).filter(is_made).map(|change| change.path.clone());
    let removed: HashSet<PathBuf> = made.filter(|repository| !used.contains(repository)).collect();
    nets.retain(|NetChange { change, .. }| {
        let Some(repository) = change.git_folder().filter(|repository| !removed.contains(*repository)) else {
            return true;
        };
        if change.is_git_index() && used.contains(repository) && archive.index.node(&change.path).is_some() {
            notes.push(format!("kept: {}, since the repository has been used since", change.name()));
            return false;
        }
        let within = change.path.strip_prefix(repository).unwrap_or(&change.path);
        change.before.is_some() || !within.iter().any(|part| part == "objects")
    });
}

/// Where a file was renamed and has been edited since, the edited file goes back under the old name.
fn carry_edits_across_renames(nets: &mut [NetChange], archive: &Archive) {
    let edited = |NetChange { change, .. }: &NetChange| {
        let now =
            archive.index.node(&change.path).filter(|now| !now.is_folder() && !is_same(Some(*now), change.after))?;
        Some((change.arrived()?, (change.after?, now)))
    };
    let mut edits: HashMap<FileId, (Node, Node)> = nets.iter().filter_map(edited).collect();
    let mut carried = HashMap::new();
    for NetChange { change, .. } in nets.iter_mut() {
        let Some((id, (renamed, now))) = change.departed().and_then(|id| edits.remove_entry(&id)) else { continue };
        if is_same(change.before, Some(renamed)) {
            change.before = Some(now);
            carried.insert(id, now);
        }
    }
    for NetChange { change, .. } in nets {
        if let Some(now) = change.arrived().and_then(|id| carried.remove(&id)) {
            change.after = Some(now);
        }
    }
}

enum Want {
    Nothing,
    Conflict,
    State(Option<Node>),
}

/// What to make of a path that is `now`.
fn want(
    net: &NetChange,
    now: Option<Node>,
    undo: &Undo,
    archive: &Archive,
    tree: &WatchedTree,
    reversal: &mut Reversal,
) -> Result<Want> {
    let Change { path, before, after } = &net.change;
    let is_same_file =
        |one: Option<Node>| is_same(one, *before) && one.map(|node| node.id) == before.map(|node| node.id);
    if is_same_file(now) || (is_same_file(*after) && !net.is_interleaved) {
        return Ok(Want::Nothing);
    }
    // A point in the middle of an undo has its temporary names, which are not worth returning to.
    if before.is_some() && is_held(path) {
        return Ok(Want::Nothing);
    }
    // The index knows nothing of a file in a skipped folder that stands in the way.
    let is_occupied = now.is_none() && tree.root.stat(path).is_ok();
    let was_changed_since = !is_same(now, *before) && (!is_same(now, *after) || net.is_interleaved);
    let is_folder = [now, *before].iter().flatten().all(Node::is_folder);
    if undo.force || is_folder || net.change.is_git_index() || !(is_occupied || was_changed_since) {
        return Ok(Want::State(*before));
    }
    if undo.reach == Reach::OneEntry
        && let Some(merged) = merge::without_change(&archive.store, &net.change, now)?
    {
        reversal.merged.extend(merged.content);
        return Ok(Want::State(Some(merged.node)));
    }
    Ok(Want::Conflict)
}

/// `label` says what was to be taken back.
pub fn conflict_error(paths: Vec<String>, reach: Reach, label: &str) -> Error {
    let code = if reach == Reach::OneEntry { Code::RevertConflict } else { Code::UndoConflict };
    let names = name_some(paths.into_iter()).unwrap_or_default();
    let error = code.with(format_args!("{names}; tried to {label}, and nothing was changed"));
    error.fix("name the other paths after `--`, or use --force; your version stays in history, or in the tree")
}
