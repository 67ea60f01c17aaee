//! Keeping a path that does not exist from being created.
//!
//! A mount needs something to sit on, so an empty folder, which git does not show, stands there while the sandbox
//! lives. Its sticky bit marks it as Realm's, and each sandbox that relies on it holds a shared lock on it. The last
//! one out removes it, and after a crash the next one does.

use crate::sys::best_effort;
use crate::sys::dir::{self, Dir, unrooted};
use rustix::fs::{AtFlags, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

const LEAF: u32 = crate::files::PLACEHOLDER_MODE;
const PARENT: u32 = 0o1755;
const ATTEMPTS: usize = 8;

pub fn is_placeholder(path: &Path) -> bool {
    rustix::fs::lstat(path).is_ok_and(|found| found.st_mode == libc::S_IFDIR | LEAF)
}

/// Locks on placeholders. Dropping it removes those that no other sandbox holds.
#[derive(Default)]
pub struct Held(Vec<(PathBuf, OwnedFd)>);

impl Held {
    pub fn hold(&mut self, path: &Path) -> io::Result<()> {
        let root = Dir::open(Path::new("/"))?;
        // Another sandbox may remove the folder between its being opened and locked.
        for _ in 0..ATTEMPTS {
            let opened = make(&root, unrooted(path), LEAF).and_then(|()| root.open_at(unrooted(path), OFlags::RDONLY));
            let folder = match opened {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other?,
            };
            let is_locked = rustix::fs::flock(&folder, FlockOperation::NonBlockingLockShared) != Err(Errno::WOULDBLOCK);
            if is_locked && rustix::fs::fstat(&folder)?.st_nlink > 0 {
                self.0.push((path.into(), folder));
                return Ok(());
            }
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        Err(Errno::BUSY.into())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        for (path, lock) in self.0.drain(..) {
            drop(lock);
            sweep(&path);
        }
    }
}

fn make(root: &Dir, path: &Path, mode: u32) -> io::Result<()> {
    let (parent, name) = dir::split(path)?;
    if root.dir(parent).is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        make(root, parent, PARENT)?;
    }
    match rustix::fs::mkdirat(root.dir(parent)?, name, Mode::from_raw_mode(mode)) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Removes the placeholder at `path`, and the empty folders that were made for it, unless a sandbox holds it.
pub fn sweep(path: &Path) {
    let remove = |path: &Path| -> io::Result<()> {
        let (parent, name) = dir::split(unrooted(path))?;
        let parent = Dir::open(Path::new("/"))?.dir(parent)?;
        let folder = parent.open_at(name, OFlags::RDONLY | OFlags::DIRECTORY)?;
        if ![LEAF, PARENT].contains(&(rustix::fs::fstat(&folder)?.st_mode & 0o1777)) {
            return Err(Errno::EXIST.into());
        }
        rustix::fs::flock(&folder, FlockOperation::NonBlockingLockExclusive)?;
        Ok(rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
    };
    best_effort(path.ancestors().try_for_each(remove), "it stops at the first folder that is in use or not Realm's");
}
