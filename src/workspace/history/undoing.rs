//! An undo or a revert, from the request to the end of its operation.

use super::archive::Archive;
use super::capture::Found;
use super::cause::{GroupId, Kind};
use super::keeper::{Keeper, Target};
use super::node::{Change, Node, Shape, is_same};
use super::operation::plan::Plan;
use super::operation::{Claims, Description, Effort, Kept, Operation};
use super::report::{self, ReportLine};
use super::store::{Hash, Store};
use super::taken_back::{APPLY_LABEL, TakenBack, UndoRecord};
use super::undo::{self, Reversal};
use crate::protocol::Result;
use crate::protocol::control::Undo;
use crate::protocol::error::Context;
use crate::protocol::text::OsText;
use crate::services::state_file;
use crate::workspace::metadata::since_epoch;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};

/// It names the last operation until the user has been shown that operation's report.
const RECEIPT_FILE: &str = "unreported.json";

#[derive(Serialize, Deserialize)]
struct Receipt {
    operation: GroupId,
}

/// A file that is to be put in place.
pub struct Replacement<'a> {
    pub shape: Shape,
    pub mode: u16,
    pub bytes: &'a [u8],
}

/// Files and folders from another tree that are to be put in place.
pub struct Placement<'a> {
    pub id: GroupId,
    pub label: String,
    /// What each path is to become.
    pub wanted: Vec<(PathBuf, Option<Node>)>,
    /// These two have the contents that this history lacks.
    pub stores: &'a [&'a Store],
    pub contents: &'a HashMap<Hash, Vec<u8>>,
    pub is_dry_run: bool,
}

pub enum Placing {
    /// With the paths that will not become as wanted.
    Planned(Vec<Kept>),
    /// With the paths that stand in the way. Nothing has begun.
    Blocked(Vec<String>),
}

pub struct Undoing<'a> {
    archive: &'a mut Archive,
    operation: &'a mut Option<Operation>,
}

impl<'a> Undoing<'a> {
    pub(super) fn new(archive: &'a mut Archive, operation: &'a mut Option<Operation>) -> Self {
        Self { archive, operation }
    }

    /// The label of the operation that has begun and has not ended.
    pub fn unfinished(&self) -> Option<String> {
        self.operation.as_ref().map(|operation| operation.label().into())
    }

    /// How many files the unfinished operation has changed so far.
    pub fn files_changed(&self) -> usize {
        let group = self.operation.as_ref().map(Operation::id);
        let own = self.archive.journal.headers().iter().filter(|entry| entry.group.is_some() && entry.group == group);
        own.map(|entry| entry.added + entry.modified + entry.deleted + entry.git).sum()
    }

    pub fn receipt_file(&self) -> PathBuf {
        self.archive.folder().join(RECEIPT_FILE)
    }

    /// The label of the newest entry, if that is an undo whose caller never saw it end.
    pub fn unreported(&self) -> Option<String> {
        let Receipt { operation } = state_file::load(&self.receipt_file()).ok()??;
        let newest = self
            .archive
            .journal
            .headers()
            .iter()
            .rfind(|entry| entry.listed && matches!(entry.kind, Kind::Call | Kind::Undo))?;
        (newest.group == Some(operation)).then(|| newest.label.clone())
    }

    /// Works out an undo, checks that it can be done, and reports what it will do. Unless it is a dry run or there is
    /// nothing to do, it then begins the operation. The workspace is not changed yet.
    pub fn begin(self, undo: &Undo, target: Target<'_>, out: &mut impl Write) -> Result<()> {
        let Reversal { label, changes, merged, notes, operations } = undo::decide(self.archive, undo, target.tree)?;
        for content in merged.iter().filter(|_| !undo.dry_run) {
            self.archive.store.add_all(&content[..]).doing("store a merged file")?;
        }
        let id = GroupId::fresh();
        let planned = Plan::new(changes, id, &mut Keeper::new(self.archive, target, undo.dry_run));
        let mut plan = planned.map_err(|obstacles| undo::conflict_error(obstacles, undo.reach, &label))?;
        // A damaged copy must stop the undo before it has changed anything.
        for (path, node) in plan.wanted_files() {
            if merged.is_empty() || self.archive.store.has(&node.hash) || !undo.dry_run {
                self.archive.store.check(&node.hash, path)?;
            }
        }
        let kept = std::mem::take(&mut plan.kept).into_iter().map(ReportLine::Kept);
        report::write(out, report::of_plan(&plan).chain(kept).chain(notes.into_iter().map(ReportLine::Note)))?;
        if undo.dry_run {
            return Ok(());
        }
        let within = |path: &OsText| Some(path.path().strip_prefix(&target.tree.path).ok()?.into());
        // A path above the workspace stands for all of it.
        let is_whole = undo.selection.paths.iter().any(|path| target.tree.path.starts_with(path.path()));
        let paths = undo.selection.paths.iter().filter(|_| !is_whole).filter_map(within).collect();
        self.note_undone_applies(
            UndoRecord { id, operations: Vec::new(), paths, has_ended: plan.is_empty() },
            operations,
        )?;
        if plan.is_empty() {
            return Ok(());
        }
        state_file::save(&self.receipt_file(), Receipt { operation: id })?;
        self.archive.sync()?;
        let description = Description { id, label, is_forced: undo.force };
        *self.operation = Some(Operation::begin(self.archive.folder(), description, &plan)?);
        Ok(())
    }

    fn note_undone_applies(&self, undo: UndoRecord, operations: HashMap<GroupId, String>) -> Result<()> {
        // A damaged file must not stop an undo. It stays, and `apply` and `drop` report it.
        let Ok(taken_back) = TakenBack::load(self.archive.folder()) else { return Ok(()) };
        let followed =
            operations.into_iter().filter(|(id, label)| label.starts_with(APPLY_LABEL) || taken_back.has_undo(*id));
        let undo = UndoRecord { operations: followed.map(|(id, _)| id).collect(), ..undo };
        if undo.operations.is_empty() { Ok(()) } else { taken_back.add(self.archive.folder(), undo) }
    }

    /// Checks that `placement` can be done and, unless it is a dry run or there is nothing to do, begins its operation.
    pub fn begin_placing(self, placement: Placement<'_>, target: Target<'_>) -> Result<Placing> {
        let Placement { id, label, wanted, stores, contents, is_dry_run } = placement;
        let change = |(path, after): (PathBuf, _)| Change { before: self.archive.index.node(&path), path, after };
        let mut changes: Vec<Change> = wanted.into_iter().map(change).collect();
        changes.sort_by(|one, other| one.path.as_os_str().cmp(other.path.as_os_str()));
        let mut plan = match Plan::new(changes, id, &mut Keeper::new(self.archive, target, is_dry_run)) {
            Ok(plan) => plan,
            Err(obstacles) => return Ok(Placing::Blocked(obstacles)),
        };
        if !is_dry_run && !plan.is_empty() {
            let store = &mut self.archive.store;
            for (path, Node { hash, .. }) in plan.wanted_files() {
                store.forget_damaged(&hash);
                if let Some(content) = contents.get(&hash) {
                    store.add_all(&content[..]).doing("store a merged file")?;
                } else if let Some(source) = stores.iter().find(|source| source.has(&hash)) {
                    store.add_from(source, &hash, path)?;
                }
                store.check(&hash, path)?;
            }
            self.archive.sync()?;
            let description = Description { id, label, is_forced: false };
            *self.operation = Some(Operation::begin(self.archive.folder(), description, &plan)?);
        }
        Ok(Placing::Planned(std::mem::take(&mut plan.kept)))
    }

    /// Begins an operation that gives each path its replacement, or with `None` removes it. It begins none if something
    /// stands in the way.
    pub fn begin_replacing(
        self,
        label: &str,
        wanted: Vec<(&Path, Option<Replacement<'_>>)>,
        target: Target<'_>,
    ) -> Result<()> {
        let mut changes = Vec::new();
        for (path, replacement) in wanted {
            let store = |Replacement { shape, mode, bytes }| {
                let content = self.archive.store.add_all(bytes).doing("store the new version")?;
                let modified = since_epoch(std::time::SystemTime::now());
                Result::Ok(Node {
                    size: content.size,
                    hash: content.hash,
                    modified,
                    ..Node::without_identity(shape, mode)
                })
            };
            let after = replacement.map(store).transpose()?;
            changes.push(Change { path: path.into(), before: self.archive.index.node(path), after });
        }
        changes.retain(|change| !change.before.is_some_and(|before| before.is_folder()));
        changes.sort_by(|one, other| one.path.as_os_str().cmp(other.path.as_os_str()));
        let id = GroupId::fresh();
        let plan = Plan::new(changes, id, &mut Keeper::new(self.archive, target, false));
        if let Some(plan) = plan.ok().filter(|plan| !plan.is_empty()) {
            self.archive.sync()?;
            let description = Description { id, label: label.into(), is_forced: false };
            *self.operation = Some(Operation::begin(self.archive.folder(), description, &plan)?);
        }
        Ok(())
    }

    /// Does whatever of the unfinished operation is not done yet. After an error, some files may have changed.
    pub fn run(self, target: Target<'_>, effort: Effort, progress: &dyn Fn(u64), kept: &mut Vec<Kept>) -> Result<()> {
        self.operation.as_mut().map_or(Ok(()), |operation| {
            operation.run(
                &target.tree.root,
                &self.archive.store,
                &|path| target.is_off_limits(path),
                progress,
                effort,
                kept,
            )
        })
    }

    /// Where a path was changed again after the operation had swapped it, makes two changes of the one that was found.
    /// What was displaced is then in the operation's own entry, from which it can be brought back.
    pub fn separate_later_changes(&self, claims: &Claims, found: &mut Vec<Found>) {
        let overtaken = |found: &&Found| claims.has_swap(&found.change.path) && !claims.covers(&found.change);
        let paths: HashSet<&Path> = found.iter().filter(overtaken).map(|found| &*found.change.path).collect();
        let Some(operation) = self.operation.as_ref().filter(|_| !paths.is_empty()) else { return };
        for swap in operation.swaps_at(&paths) {
            let place = found.partition_point(|found| found.change.path.as_os_str() < swap.path.as_os_str());
            if let Some(later) = found.get_mut(place).filter(|later| is_same(later.change.before, swap.before)) {
                (later.change.before, later.is_recorded) = (swap.after, true);
                found.insert(place, Found { change: swap, stamp: 0, is_new_content: false, is_recorded: true });
            }
        }
    }

    /// Those of `paths` at which the operation may have put something.
    pub fn placed_among(&self, claims: &Claims, paths: Vec<PathBuf>) -> HashSet<PathBuf> {
        let Some(operation) = self.operation.as_ref().filter(|_| !paths.is_empty()) else { return HashSet::new() };
        let written = operation.swaps_at(&paths.iter().map(PathBuf::as_path).collect());
        let built = paths.into_iter().filter(|path| claims.may_have_built(path));
        written.into_iter().map(|swap| swap.path).chain(built).collect()
    }

    pub fn claims(&self) -> Option<Claims> {
        self.operation.as_ref()?.claims().ok()
    }

    /// Call it once a run has succeeded and its changes have been recorded.
    pub fn end(self) -> Result<()> {
        self.archive.sync()?;
        if let (Some(operation), Ok(taken_back)) = (&*self.operation, TakenBack::load(self.archive.folder())) {
            taken_back.end(self.archive.folder(), operation.id())?;
        }
        self.operation.as_ref().map_or(Ok(()), Operation::end)?;
        *self.operation = None;
        Ok(())
    }
}
