//! Putting a version of a guarded file in place, without losing what was there.

use super::version::{self, Content, Kind, Version};
use crate::protocol::text::hex;
use crate::sys::best_effort;
use crate::sys::dir::{self, Dir, unrooted};
use crate::sys::rename::{lacks_rename_flag, rename_to_unused};
use crate::workspace::guards::quarantine;
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Changes the files at absolute paths.
pub struct Swapper<'a> {
    pub root: &'a Dir,
    pub workspace: &'a Path,
    /// The workspace's state folder.
    pub state: &'a Path,
}

impl Swapper<'_> {
    /// Puts `wanted` at `path`, or with `None` nothing. What was there is deleted only if it is `stored`, a version of
    /// which there is a copy on the disk. Otherwise it is moved aside, and the result says where to.
    pub fn swap(&self, path: &Path, wanted: Option<&Content>, stored: Option<&Version>) -> io::Result<Option<PathBuf>> {
        let (folder, name) = dir::split(path)?;
        let parent = match wanted {
            Some(_) => self.root.make_dirs(unrooted(folder))?,
            None => self.root.dir(unrooted(folder))?,
        };
        quarantine::make_writable(&parent)?;
        let aside = aside_name()?;
        let displaced = match wanted {
            Some(wanted) => {
                create(&parent, &aside, wanted).and_then(|()| exchange(&parent, &aside, name)).inspect_err(|_| {
                    best_effort(rustix::fs::unlinkat(&parent, &aside, AtFlags::empty()), "it may never have been made")
                })?
            }
            None => take_out(&parent, name, aside)?,
        };
        let Some(displaced) = displaced else { return Ok(None) };
        let found = version::read(self.root, &folder.join(&displaced)).ok().flatten();
        if found.is_some_and(|found| Some(&found.content.version) == stored && !found.is_open_for_writing) {
            rustix::fs::unlinkat(&parent, &displaced, AtFlags::empty())?;
            return Ok(None);
        }
        let place = self.place_for(path);
        let is_moved = quarantine::move_to(&parent, &displaced, &place).is_ok();
        Ok(Some(if is_moved { place } else { folder.join(displaced) }))
    }

    /// Keeps `content`, which belongs at `path`, among the files that were moved aside. Returns its place there.
    pub fn put_aside(&self, path: &Path, content: &Content) -> io::Result<PathBuf> {
        let place = self.place_for(path);
        let (folder, name) = dir::split(&place)?;
        dir::make_private(folder)?;
        create(&Dir::open(folder)?, name, content).map(|()| place)
    }

    fn place_for(&self, path: &Path) -> PathBuf {
        quarantine::place_for(self.state, unrooted(path.strip_prefix(self.workspace).unwrap_or(path)))
    }

    /// Changes a git config under git's own lock, if it still is `expected`. The file keeps its inode, since replacing
    /// it would detach the private copy that is mounted over it inside.
    pub fn rewrite_config(&self, path: &Path, expected: &Version, wanted: &[u8]) -> io::Result<()> {
        let _lock = ConfigLock::take(self.root, path)?;
        if version::read(self.root, path)?.is_none_or(|found| found.content.version != *expected) {
            return Err(io::Error::other("it has just changed"));
        }
        let file = File::from(self.root.open_at(unrooted(path), OFlags::WRONLY | OFlags::NONBLOCK)?);
        // Where the disk is full, this fails before any byte has changed.
        match rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, wanted.len().max(1) as u64) {
            Ok(()) | Err(Errno::NOTSUP | Errno::NOSYS) => {}
            Err(errno) => return Err(errno.into()),
        }
        file.write_all_at(wanted, 0)?;
        file.set_len(wanted.len() as u64)
    }
}

/// The file by which git keeps two writers from one config. Dropping it removes the file.
pub struct ConfigLock {
    parent: Dir,
    name: PathBuf,
}

impl ConfigLock {
    pub fn take(root: &Dir, config: &Path) -> io::Result<Self> {
        let (folder, name) = dir::split(config)?;
        let (parent, name) = (root.dir(unrooted(folder))?, name.with_added_extension("lock"));
        rustix::fs::openat(&parent, &name, OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::RUSR)?;
        Ok(Self { parent, name })
    }
}

impl Drop for ConfigLock {
    fn drop(&mut self) {
        best_effort(rustix::fs::unlinkat(&self.parent, &self.name, AtFlags::empty()), "git says so if it is left");
    }
}

/// No program runs a file of this name, and nothing clears it away after a crash. In a git folder it passes for one of
/// git's own temporary files.
fn aside_name() -> io::Result<PathBuf> {
    Ok(format!("{}{}.lock", quarantine::ASIDE_PREFIX, hex(&crate::sys::random::<8>()?)).into())
}

pub fn create(parent: &Dir, name: &Path, content: &Content) -> io::Result<()> {
    if content.version.kind == Kind::Link {
        return Ok(rustix::fs::symlinkat(content.bytes.as_slice(), parent, name)?);
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(parent, name, flags, Mode::RUSR)?);
    file.write_all(&content.bytes)?;
    Ok(rustix::fs::fchmod(&file, Mode::from_raw_mode(u32::from(content.version.mode) & 0o777))?)
}

/// Returns `aside`, unless nothing was at `name`.
fn take_out(parent: &Dir, name: &Path, aside: PathBuf) -> io::Result<Option<PathBuf>> {
    match rename_to_unused(parent, name, parent, &aside) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        renamed => renamed.map(|()| Some(aside)),
    }
}

/// Puts `new` at `name`. Returns the name of what was there, if anything was.
fn exchange(parent: &Dir, new: &Path, name: &Path) -> io::Result<Option<PathBuf>> {
    match rustix::fs::renameat_with(parent, new, parent, name, RenameFlags::EXCHANGE) {
        Ok(()) => Ok(Some(new.into())),
        Err(errno) if errno == Errno::NOENT || lacks_rename_flag(errno) => {
            let displaced = take_out(parent, name, aside_name()?)?;
            crate::sys::rename::rename_to_new(parent, new, parent, name).map(|()| displaced)
        }
        Err(errno) => Err(errno.into()),
    }
}
