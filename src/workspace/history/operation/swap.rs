//! Swapping one file. This is the only code that removes or replaces a file of the user's.
//!
//! The new content is written under a temporary name, and exchanged with the path in one system call. What was displaced
//! is then read, and is deleted only if the store holds those very bytes and nobody has it open for writing. Anything
//! else is a save that raced with the swap, and goes back.

use super::folders::{Folders, open_own_file};
use super::step::{Kept, holding_name, is_passing, names_beside};
use crate::sys::dir::{self, Dir, STAGING_PREFIX};
use crate::sys::file::is_open_for_writing;
use crate::sys::rename::{lacks_rename_flag, rename_to_new, rename_to_unused};
use crate::workspace::history::cause::GroupId;
use crate::workspace::history::faults;
use crate::workspace::history::node::{Node, Shape};
use crate::workspace::history::store::{Store, digest};
use crate::workspace::metadata::Metadata;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const CHANGED: &str = "it was changed meanwhile";
const OPEN: &str = "a program has it open for writing; end that, or use --force";

pub struct Swap<'a> {
    pub path: &'a Path,
    pub expected: Option<Node>,
    pub wanted: Option<Node>,
    pub operation: GroupId,
    /// The step's number in the operation.
    pub number: u64,
    /// Whether to swap a file that is open for writing. It is then kept beside its path.
    pub is_forced: bool,
}

/// What `prepare` found at the path.
#[derive(Clone, Copy, PartialEq)]
pub enum Occupant {
    None,
    Expected,
}

/// What is under a name, as far as a swap cares.
#[derive(Clone, Copy, PartialEq)]
enum Holding {
    Nothing,
    /// The store has these bytes.
    Copied(Node),
    /// It has them for now, but a program may be about to write more.
    Open,
    Unknown,
}

impl Swap<'_> {
    /// The name under which the new content is written. It never holds anything of the user's.
    pub fn staged_name(&self) -> PathBuf {
        format!("{STAGING_PREFIX}{:016x}", self.operation.0.rotate_left(32) ^ self.number).into()
    }

    /// The names under which something displaced can be. The second serves where there is no exchange.
    fn holding_names(&self) -> [PathBuf; 2] {
        ["a", "b"].map(|role| holding_name(self.operation, role, self.number))
    }

    /// Looks at the path, and writes the new content beside it. `None` if there is nothing to swap.
    pub fn prepare(
        &self,
        folders: &mut Folders<'_>,
        store: &Store,
        kept: &mut Vec<Kept>,
    ) -> io::Result<Option<Occupant>> {
        faults::point()?;
        let (parent, name) = dir::split(self.path)?;
        let folder = match if self.wanted.is_some() { folders.make(parent) } else { folders.open(parent) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let occupant = match self.glance(&folder, name)? {
            Holding::Nothing if self.wanted.is_none() => return Ok(None),
            Holding::Nothing => Occupant::None,
            Holding::Copied(found) if self.wanted == Some(found) => return Ok(None),
            Holding::Copied(_) => Occupant::Expected,
            Holding::Open if self.is_forced => Occupant::Expected,
            refused => {
                kept.push(Kept::new(self.path, if refused == Holding::Open { OPEN } else { CHANGED }));
                return Ok(None);
            }
        };
        if let Some(wanted) = &self.wanted {
            self.stage(&folder, wanted, store)?;
        }
        Ok(Some(occupant))
    }

    fn stage(&self, folder: &Dir, wanted: &Node, store: &Store) -> io::Result<()> {
        let damaged = |error: crate::protocol::Error| io::Error::other(error.summary());
        if wanted.shape == Shape::Link {
            let target = store.read(&wanted.hash, self.path).map_err(damaged)?;
            return Ok(rustix::fs::symlinkat(OsStr::from_bytes(&target), folder, self.staged_name())?);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(folder, self.staged_name(), flags, Mode::from_raw_mode(0o600))?);
        faults::point()?;
        store.copy_to(&wanted.hash, self.path, &mut file)?.map_err(damaged)?;
        match rustix::fs::fchmod(file, Mode::from_raw_mode(wanted.mode.into())) {
            // Some filesystems, such as FAT, have no modes to set.
            Ok(()) | Err(Errno::PERM | Errno::NOTSUP) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Puts the staged content at the path, and what was there under a holding name. `settle` must follow.
    pub fn exchange(&self, folders: &mut Folders<'_>, occupant: Occupant, kept: &mut Vec<Kept>) -> io::Result<()> {
        faults::point()?;
        let (folder, name) = folders.parent_of(self.path)?;
        let [holding, spare] = self.holding_names();
        let swapped = match (self.wanted, occupant) {
            (None, _) => rename_to_unused(&folder, name, &folder, &holding),
            (Some(_), Occupant::None) => rename_to_new(&folder, &self.staged_name(), &folder, name),
            (Some(_), Occupant::Expected) => rename_to_new(&folder, &self.staged_name(), &folder, &holding)
                .and_then(|()| exchange(&folder, &holding, name, &spare)),
        };
        match swapped {
            Err(error) if matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound) => {
                kept.push(Kept::new(self.path, CHANGED));
                Ok(())
            }
            other => other,
        }
    }

    /// Clears the temporary names, whatever state a swap that was cut short has left them in.
    pub fn settle(&self, folders: &mut Folders<'_>, kept: &mut Vec<Kept>) -> io::Result<()> {
        faults::point()?;
        let (folder, name) = match folders.parent_of(self.path) {
            Err(error) if !is_passing(&error) => return Ok(()),
            opened => opened?,
        };
        if self.wanted.is_some() {
            remove(&folder, &self.staged_name())?;
        }
        let [first, second] = self.holding_names();
        let (in_first, in_second) = (self.discard(&folder, &first)?, self.discard(&folder, &second)?);
        let (holding, spare, found) = match (in_first, in_second) {
            (Holding::Nothing, Holding::Nothing) => return Ok(()),
            (Holding::Nothing, found) => (&second, &first, found),
            (found, _) => (&first, &second, found),
        };
        if !(found == Holding::Open && self.is_forced) && self.put_back(&folder, holding, name, spare)? {
            kept.push(Kept::new(self.path, if found == Holding::Open { OPEN } else { CHANGED }));
        }
        for holding in [first, second] {
            if self.discard(&folder, &holding)? != Holding::Nothing {
                let beside = keep_beside(&folder, &holding, &folder, self.path)?;
                kept.push(Kept::new(&beside, format_args!("it is what was at {}", self.path.display())));
            }
        }
        Ok(())
    }

    /// The keeping step: deletes what is at `holding` only if the store has a copy. Returns what is still there.
    fn discard(&self, folder: &Dir, holding: &Path) -> io::Result<Holding> {
        let found = self.read(folder, holding)?;
        if matches!(found, Holding::Copied(_)) || (found != Holding::Nothing && faults::is_keeping_removed()) {
            faults::point()?;
            return remove(folder, holding).map(|()| Holding::Nothing);
        }
        Ok(found)
    }

    /// Returns false if the path has been saved yet again, and must not be displaced.
    fn put_back(&self, folder: &Dir, holding: &Path, name: &Path, spare: &Path) -> io::Result<bool> {
        let occupant = self.read(folder, name)?;
        faults::point()?;
        let restored = match occupant {
            Holding::Nothing => rename_to_new(folder, holding, folder, name),
            Holding::Copied(_) => exchange(folder, holding, name, spare),
            Holding::Open | Holding::Unknown => return Ok(false),
        };
        restored.map(|()| true).or_else(|error| if is_passing(&error) { Err(error) } else { Ok(false) })
    }

    /// As `read`, but it believes metadata that is as expected. That is enough to decide on a swap, and not on a deletion.
    fn glance(&self, folder: &Dir, name: &Path) -> io::Result<Holding> {
        let as_expected = |found: Metadata| {
            self.expected.filter(|node| (node.id, node.size, node.modified) == (found.id, found.size, found.modified))
        };
        match Metadata::at(folder, name).ok().and_then(as_expected) {
            Some(_) if folder.file(name).is_ok_and(|(file, _)| is_open_for_writing(&file)) => Ok(Holding::Open),
            Some(expected) => Ok(Holding::Copied(expected)),
            None => self.read(folder, name),
        }
    }

    fn read(&self, folder: &Dir, name: &Path) -> io::Result<Holding> {
        match self.identify(folder, name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Holding::Nothing),
            Err(error) if !is_passing(&error) => Ok(Holding::Unknown),
            other => other,
        }
    }

    fn identify(&self, folder: &Dir, name: &Path) -> io::Result<Holding> {
        let metadata = Metadata::at(folder, name)?;
        let known = || [self.wanted, self.expected].into_iter().flatten();
        let (shape, content, is_open) = match metadata.kind {
            FileType::Symlink => (Shape::Link, digest(folder.read_link(name)?.as_os_str().as_bytes())?, false),
            FileType::RegularFile if known().any(|node| node.size == metadata.size) => {
                let file = open_own_file(folder, name)?;
                // It is asked first: a writer that closes the file after this has written before the read.
                let is_open = is_open_for_writing(&file);
                (Shape::File, digest(&file)?, is_open)
            }
            _ => return Ok(Holding::Unknown),
        };
        Ok(match known().find(|node| (node.shape, node.hash) == (shape, content.hash)) {
            Some(_) if is_open => Holding::Open,
            Some(node) => Holding::Copied(Node { mode: metadata.mode, ..node }),
            None => Holding::Unknown,
        })
    }
}

/// Puts what is at `holding` at `name`. What was there is then at `holding`, or at `spare`.
fn exchange(folder: &Dir, holding: &Path, name: &Path, spare: &Path) -> io::Result<()> {
    faults::point()?;
    let exchanged = match faults::lacks_exchange() {
        true => Err(Errno::INVAL),
        false => rustix::fs::renameat_with(folder, holding, folder, name, RenameFlags::EXCHANGE),
    };
    match exchanged {
        Err(errno) if lacks_rename_flag(errno) => {
            rename_to_unused(folder, name, folder, spare)?;
            faults::point()?;
            rename_to_new(folder, holding, folder, name)
        }
        other => Ok(other?),
    }
}

fn remove(folder: &Dir, name: &Path) -> io::Result<()> {
    match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Renames what is at `holding` to a free name beside `path`, whose folder is `parent`. Returns that new path.
pub fn keep_beside(folder: &Dir, holding: &Path, parent: &Dir, path: &Path) -> io::Result<PathBuf> {
    for beside in names_beside(path) {
        faults::point()?;
        match rename_to_new(folder, holding, parent, dir::split(&beside)?.1) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            renamed => return renamed.map(|()| beside),
        }
    }
    Err(Errno::EXIST.into())
}
