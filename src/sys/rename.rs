//! Renaming without replacing anything.

use super::dir::Dir;
use rustix::fs::{AtFlags, RenameFlags};
use rustix::io::Errno;
use std::io;
use std::path::Path;

/// Whether `errno` from `renameat2` means that the filesystem does not have the flag, as NFS, 9p and most FUSE do not.
pub fn lacks_rename_flag(errno: Errno) -> bool {
    matches!(errno, Errno::INVAL | Errno::NOSYS | Errno::NOTSUP)
}

/// Renames something that nobody else uses, but fails with `EEXIST` where that would replace something.
pub fn rename_to_new(folder: &Dir, name: &Path, to_folder: &Dir, to_name: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(folder, name, to_folder, to_name, RenameFlags::NOREPLACE) {
        Err(errno) if lacks_rename_flag(errno) => {}
        renamed => return Ok(renamed?),
    }
    match rustix::fs::linkat(folder, name, to_folder, to_name, AtFlags::empty()) {
        Ok(()) => Ok(rustix::fs::unlinkat(folder, name, AtFlags::empty())?),
        // A folder cannot be linked, and some filesystems link nothing. Looking first is then all that can be done.
        Err(_) => rename_to_unused(folder, name, to_folder, to_name),
    }
}

/// Renames to a name that nobody else uses, and fails with `EEXIST` if it is taken. It takes whatever is at `name` in one
/// step, where a link and an unlink could delete a save that came between them.
pub fn rename_to_unused(folder: &Dir, name: &Path, to_folder: &Dir, to_name: &Path) -> io::Result<()> {
    match rustix::fs::statat(to_folder, to_name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(rustix::fs::renameat(folder, name, to_folder, to_name)?),
        Ok(_) => Err(Errno::EXIST.into()),
        Err(errno) => Err(errno.into()),
    }
}
