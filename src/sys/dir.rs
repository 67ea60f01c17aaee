//! File access below a directory descriptor, where no symlink or rename can lead elsewhere.

use super::best_effort;
#[cfg(target_os = "macos")]
use super::darwin::open_beneath;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps};
use rustix::io::Errno;
use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Starts the name of a file that is about to be renamed into place.
pub const STAGING_PREFIX: &str = ".realm-tmp-";

/// Opens a path only to name it later. macOS has nothing lighter than reading.
#[cfg(target_os = "linux")]
const HANDLE: OFlags = OFlags::PATH;
#[cfg(target_os = "macos")]
const HANDLE: OFlags = OFlags::RDONLY;

/// An open directory. Paths given to it are relative, and may neither leave it nor cross a symlink.
#[derive(Debug)]
pub struct Dir(OwnedFd);

/// Whether a replaced file must survive a power cut as well as a crash.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    Synced,
    Cached,
}

impl Dir {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, HANDLE | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub fn open_at(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        open_beneath(&self.0, path, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW)
    }

    pub fn dir(&self, path: &Path) -> io::Result<Self> {
        self.open_at(path, HANDLE | OFlags::DIRECTORY).map(Self)
    }

    /// Opens a regular file to read. A FIFO or device in its place is refused without blocking.
    pub fn file(&self, path: &Path) -> io::Result<(File, Stat)> {
        let fd = self.open_at(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let stat = rustix::fs::fstat(&fd)?;
        match kind(&stat) {
            FileType::RegularFile => Ok((fd.into(), stat)),
            FileType::Directory => Err(Errno::ISDIR.into()),
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")),
        }
    }

    /// At most the first `limit` bytes of a regular file.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let (file, stat) = self.file(path)?;
        let mut bytes = Vec::with_capacity(limit.min(stat.st_size as u64) as usize);
        file.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Describes `path` itself, even when it is a symlink.
    pub fn stat(&self, path: &Path) -> io::Result<Stat> {
        match split(path) {
            // macOS cannot open a symlink or a closed file just to look at it.
            Ok((parent, name)) if cfg!(target_os = "macos") => {
                Ok(rustix::fs::statat(self.dir(parent)?, name, AtFlags::SYMLINK_NOFOLLOW)?)
            }
            _ => Ok(rustix::fs::fstat(self.open_at(path, HANDLE)?)?),
        }
    }

    pub fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        #[cfg(target_os = "macos")]
        let target = rustix::fs::readlinkat(self.dir(split(path)?.0)?, split(path)?.1, Vec::new())?;
        #[cfg(target_os = "linux")]
        let target = rustix::fs::readlinkat(self.open_at(path, OFlags::PATH)?, "", Vec::new())?;
        Ok(OsStr::from_bytes(target.as_bytes()).into())
    }

    #[cfg(target_os = "linux")]
    pub fn set_folder_mode(&self, path: &Path, mode: u32) -> io::Result<()> {
        Ok(rustix::fs::chmod(self.dir(path)?.proc_path(), Mode::from_raw_mode(mode))?)
    }

    /// The name, type and inode number of everything in this directory, in no order.
    pub fn entries(&self) -> io::Result<Vec<(OsString, FileType, u64)>> {
        let fd = self.open_at(Path::new("."), OFlags::RDONLY | OFlags::DIRECTORY)?;
        #[cfg(target_os = "linux")]
        let mut buffer = Vec::with_capacity(32 << 10);
        #[cfg(target_os = "linux")]
        let mut reader = rustix::fs::RawDir::new(&fd, buffer.spare_capacity_mut());
        #[cfg(target_os = "macos")]
        let mut reader = rustix::fs::Dir::new(fd)?;
        let mut entries = Vec::new();
        while let Some(entry) = reader.next().transpose()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            let kind = match entry.file_type() {
                FileType::Unknown => self.stat(name.as_ref()).map_or(FileType::Unknown, |stat| kind(&stat)),
                known => known,
            };
            entries.push((name.to_owned(), kind, entry.ino()));
        }
        Ok(entries)
    }

    /// Opens the directory at `path`, first making whatever part of it is missing.
    pub fn make_dirs(&self, path: &Path) -> io::Result<Self> {
        match self.dir(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let (parent, name) = split(path)?;
                let parent = self.make_dirs(parent)?;
                match rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o777)) {
                    Ok(()) | Err(Errno::EXIST) => parent.dir(name),
                    Err(errno) => Err(errno.into()),
                }
            }
            other => other,
        }
    }

    /// Puts a new file at `name` in one step, so that a reader or a crash finds the old content or the new.
    pub fn replace(
        &self,
        name: &Path,
        durability: Durability,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let staging = staging_name()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(self, &staging, flags, Mode::from_raw_mode(0o666))?);
        let outcome = fill(&mut file)
            .and_then(|()| if durability == Durability::Synced { file.sync_all() } else { Ok(()) })
            .and_then(|()| Ok(rustix::fs::renameat(self, &staging, self, name)?));
        if outcome.is_err() {
            best_effort(rustix::fs::unlinkat(self, &staging, AtFlags::empty()), "the first error is the one to report");
        } else if durability == Durability::Synced {
            let synced = self.open_at(Path::new("."), OFlags::RDONLY).and_then(|dir| File::from(dir).sync_all());
            best_effort(synced, "the file is in place, and some filesystems cannot sync a folder");
        }
        outcome
    }

    /// A path through which calls that take no descriptor reach this very directory.
    pub fn proc_path(&self) -> PathBuf {
        proc_path(self)
    }
}

#[cfg(target_os = "linux")]
fn open_beneath(folder: &OwnedFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let resolve = rustix::fs::ResolveFlags::BENEATH | rustix::fs::ResolveFlags::NO_SYMLINKS;
    let mut outcome = Err(Errno::AGAIN);
    // The kernel answers EAGAIN when a rename anywhere raced with the lookup.
    for _ in 0..64 {
        outcome = rustix::fs::openat2(folder, path, flags, Mode::empty(), resolve);
        if !matches!(outcome, Err(Errno::AGAIN)) {
            break;
        }
    }
    Ok(outcome?)
}

impl From<OwnedFd> for Dir {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn proc_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// The times to give a copy.
pub fn times(stat: &Stat) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: stat.st_atime, tv_nsec: stat.st_atime_nsec as _ },
        last_modification: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ },
    }
}

/// The device and the inode of what `path` leads to.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}

pub fn is_folder(fd: impl AsFd) -> io::Result<bool> {
    Ok(kind(&rustix::fs::fstat(fd)?) == FileType::Directory)
}

/// A random name that starts with `STAGING_PREFIX`.
pub fn staging_name() -> io::Result<String> {
    Ok(format!("{STAGING_PREFIX}{:016x}", u64::from_le_bytes(super::random()?)))
}

/// A path's parent and last component.
pub fn split(path: &Path) -> io::Result<(&Path, &Path)> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Ok((parent, name.as_ref())),
        _ => Err(Errno::ISDIR.into()),
    }
}

/// An absolute path, as seen from a descriptor of the root folder.
pub fn unrooted(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// Returns once all that has been written to the filesystem of `folder` is on its disk.
pub fn sync_filesystem(folder: &Path) -> io::Result<()> {
    let folder = File::open(folder)?;
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::syncfs(folder)?);
    // This flushes the whole disk.
    #[cfg(target_os = "macos")]
    folder.sync_all()
}

/// Makes a folder, and any missing parents, that only the user can enter.
pub fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file that only the user may read.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (parent, name) = split(path)?;
    Dir::open(parent)?.replace(name, Durability::Cached, |file| {
        file.set_permissions(PermissionsExt::from_mode(0o600))?;
        file.write_all(bytes)
    })
}

/// Removes a file or a whole tree, read-only folders included. A missing path is fine.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    fn unlock(path: &Path) -> io::Result<()> {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o700))?;
        std::fs::read_dir(path)?.try_for_each(|entry| {
            let entry = entry?;
            if entry.file_type()?.is_dir() { unlock(&entry.path()) } else { Ok(()) }
        })
    }
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => std::fs::remove_dir_all(path).or_else(|_| {
            unlock(path)?;
            std::fs::remove_dir_all(path)
        }),
        _ => std::fs::remove_file(path),
    }
}

/// At most the first `limit` bytes of a regular file.
pub fn read_head(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let (parent, name) = split(path).ok()?;
    Dir::open(parent).ok()?.read(name, limit).ok()
}
