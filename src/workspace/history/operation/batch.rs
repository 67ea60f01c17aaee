//! Carrying out some steps of one phase, and putting the result on the disk.

use super::folders::Folders;
use super::step::{Action, Kept, OFF_LIMITS, Step, is_passing, or_kept};
use super::swap::{Swap, keep_beside};
use crate::sys::best_effort;
use crate::sys::dir::{self, Dir};
use crate::sys::file::sync_each;
use crate::sys::rename::{rename_to_new, rename_to_unused};
use crate::workspace::history::cause::GroupId;
use crate::workspace::history::faults;
use crate::workspace::history::store::Store;
use crate::workspace::metadata::{FileId, Metadata};
use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A program that had found a file just before its swap may not have opened it yet. It gets this long to do so, after
/// which the swap can see that it has.
const OPENING_TIME: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 20 });

const OPENED_TO_MOVE: &str = "a folder must be writable to change parents, and a file need not be";

/// How much of its steps an operation still carries out.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Finish,
    /// Only what leaves nothing under a temporary name.
    Abandon,
}

pub struct Batch<'a> {
    pub root: &'a Dir,
    pub store: &'a Store,
    /// A command may have started since the steps were planned.
    pub is_off_limits: &'a dyn Fn(&Path) -> bool,
    /// Called with the number of each step whose file is being made ready.
    pub progress: &'a dyn Fn(u64),
    pub operation: GroupId,
    pub is_forced: bool,
    pub effort: Effort,
    /// True if an earlier run may have been cut short within these steps.
    pub is_resumed: bool,
    pub first_number: u64,
    pub steps: &'a [Step],
}

impl Batch<'_> {
    /// After an error, running it again does the rest.
    pub fn run(&self, kept: &mut Vec<Kept>) -> io::Result<()> {
        let mut folders = Folders::new(self.root);
        self.swap_files(&mut folders, kept)?;
        for Step { path, action } in self.steps {
            let outcome = match (action, self.effort) {
                (Action::Land { holder, origin }, _) => land(&mut folders, holder, path, origin, kept),
                (Action::Swap { .. }, _) | (_, Effort::Abandon) => continue,
                (Action::RemoveFolder, _) => remove_folder(&mut folders, path, kept),
                (Action::Lift { id, holder }, _) => lift(&mut folders, path, *id, holder, kept),
                (Action::MakeFolder, _) => faults::point().and_then(|()| folders.make(path)).map(drop),
                (Action::SetMode(mode), _) => faults::point().and_then(|()| folders.set_mode(path, *mode)),
            };
            or_kept(outcome, path, kept)?;
        }
        self.sync(self.touched_folders().into_iter())
    }

    fn swap_files(&self, folders: &mut Folders<'_>, kept: &mut Vec<Kept>) -> io::Result<()> {
        let (operation, is_forced) = (self.operation, self.is_forced);
        let mut swaps = Vec::new();
        for (Step { path, action }, number) in self.steps.iter().zip(self.first_number..) {
            if let Action::Swap { expected, wanted } = *action {
                swaps.push(Swap { path, expected, wanted, operation, number, is_forced });
            }
        }
        if self.is_resumed {
            settle(&swaps, folders, kept)?;
        }
        if swaps.is_empty() || self.effort == Effort::Abandon {
            return Ok(());
        }
        // When the disk fills, the files that did fit are still swapped, which frees the room of those they displace.
        let mut due = Vec::new();
        let prepared = swaps.iter().try_for_each(|swap| {
            (self.progress)(swap.number);
            if (self.is_off_limits)(swap.path) {
                kept.push(Kept::new(swap.path, OFF_LIMITS));
                return Ok(());
            }
            let occupant = swap.prepare(folders, self.store, kept);
            due.extend(or_kept(occupant, swap.path, kept)?.flatten().map(|occupant| (swap, occupant)));
            Ok(())
        });
        let staged = due.iter().filter(|(swap, _)| swap.wanted.is_some());
        let staged: Vec<PathBuf> = staged.map(|(swap, _)| swap.path.with_file_name(swap.staged_name())).collect();
        let exchanged = self.sync(staged.iter().map(PathBuf::as_path)).and_then(|()| {
            due.iter().try_for_each(|(swap, occupant)| {
                let exchanged = swap.exchange(folders, *occupant, kept);
                or_kept(exchanged, swap.path, kept).map(drop)
            })
        });
        if due.iter().any(|(swap, _)| swap.expected.is_some()) {
            std::thread::sleep(OPENING_TIME);
        }
        let settled = settle(&swaps, folders, kept);
        prepared.and(exchanged).and(settled)
    }

    fn touched_folders(&self) -> BTreeSet<&Path> {
        let paths = self.steps.iter().flat_map(|step| match &step.action {
            Action::Lift { holder, .. } | Action::Land { holder, .. } => [step.path.parent(), holder.parent()],
            Action::SetMode(_) => [Some(&*step.path), None],
            _ => [step.path.parent(), None],
        });
        paths.flatten().collect()
    }

    fn sync<'p>(&self, paths: impl ExactSizeIterator<Item = &'p Path>) -> io::Result<()> {
        faults::point()?;
        sync_each(paths.map(|path| self.root.open_at(path, OFlags::RDONLY | OFlags::NONBLOCK).map(File::from)))
    }
}

/// It goes on after an error, so that as little as possible stays under a temporary name.
fn settle(swaps: &[Swap<'_>], folders: &mut Folders<'_>, kept: &mut Vec<Kept>) -> io::Result<()> {
    let mut outcome = Ok(());
    for swap in swaps {
        let settled = swap.settle(folders, kept);
        outcome = outcome.and(or_kept(settled, swap.path, kept).map(drop));
    }
    outcome
}

fn remove_folder(folders: &mut Folders<'_>, path: &Path, kept: &mut Vec<Kept>) -> io::Result<()> {
    faults::point()?;
    let removed =
        folders.parent_of(path).and_then(|(parent, name)| Ok(rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?));
    match removed.as_ref().err().and_then(Errno::from_io_error) {
        Some(Errno::NOENT) => {}
        Some(Errno::NOTEMPTY | Errno::EXIST) => kept.push(Kept::new(&path.join(""), "it still holds other files")),
        _ => return removed,
    }
    Ok(())
}

fn lift(folders: &mut Folders<'_>, path: &Path, id: FileId, holder: &Path, kept: &mut Vec<Kept>) -> io::Result<()> {
    faults::point()?;
    let (holding_folder, holding) = folders.parent_of(holder)?;
    if exists(&holding_folder, holding)? {
        return Ok(());
    }
    let (parent, name) = folders.parent_of(path)?;
    if Metadata::at(&parent, name)?.id != id {
        kept.push(Kept::new(path, "it was changed meanwhile"));
        return Ok(());
    }
    best_effort(folders.open(path), OPENED_TO_MOVE);
    faults::point()?;
    rename_to_unused(&parent, name, &holding_folder, holding)
}

/// Whatever happens, what was lifted ends up under a name that the user can see.
fn land(folders: &mut Folders<'_>, holder: &Path, path: &Path, origin: &Path, kept: &mut Vec<Kept>) -> io::Result<()> {
    faults::point()?;
    let (holding_folder, holding) = folders.parent_of(holder)?;
    if !exists(&holding_folder, holding)? {
        return Ok(());
    }
    let refusal = match rename(folders, holder, path) {
        Err(error) if !is_passing(&error) => crate::protocol::error::plain(&error),
        other => return other,
    };
    let place = match rename(folders, holder, origin) {
        Err(error) if !is_passing(&error) => {
            keep_beside(&holding_folder, holding, &holding_folder, &holder.with_file_name(dir::split(origin)?.1))?
        }
        other => other.map(|()| origin.into())?,
    };
    kept.push(Kept::new(path, format_args!("{refusal}, so what was to move here is at {}", place.display())));
    Ok(())
}

fn rename(folders: &mut Folders<'_>, from: &Path, to: &Path) -> io::Result<()> {
    best_effort(folders.open(from), OPENED_TO_MOVE);
    let ((parent, name), (to_parent, to_name)) = (folders.parent_of(from)?, dir::split(to)?);
    faults::point()?;
    rename_to_new(&parent, name, &folders.make(to_parent)?, to_name)
}

fn exists(folder: &Dir, name: &Path) -> io::Result<bool> {
    match folder.stat(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        found => found.map(|_| true),
    }
}
