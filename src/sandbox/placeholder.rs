//! Keeping a path that does not exist from being created.
//!
//! A mount needs something to sit on, so an empty folder, which git does not show, stands there while the sandbox
//! lives. Its sticky bit marks it as Realm's, and each sandbox that relies on it holds a shared lock on it. The last
//! one out removes it, and after a crash the next one does.

use crate::sys::best_effort;
use crate::sys::dir::{self, Dir, unrooted};
use landlock::{AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError};
use rustix::fs::{AtFlags, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

const LEAF: u32 = crate::protocol::guard::PLACEHOLDER_MODE;
const PARENT: u32 = 0o1755;
const ATTEMPTS: usize = 8;

pub fn is_placeholder(path: &Path) -> bool {
    rustix::fs::lstat(path).is_ok_and(|found| found.st_mode == libc::S_IFDIR | LEAF)
}

/// Locks on placeholders, by the folder that they are in. Dropping it removes those that no other sandbox holds,
/// and should be the last thing that its process does.
#[derive(Default)]
pub struct Held {
    places: BTreeMap<PathBuf, (Dir, Vec<(PathBuf, OwnedFd)>)>,
    late_freeing: Option<RulesetCreated>,
}

impl Held {
    pub fn hold(&mut self, path: &Path) -> io::Result<()> {
        let (place, name) = dir::split(path)?;
        // Another sandbox may remove the folder, or its parent, between its being opened and locked.
        for _ in 0..ATTEMPTS {
            let opened =
                self.places.remove(place).map_or_else(|| make_parent(place).map(|parent| (parent, Vec::new())), Ok);
            let locked = opened.and_then(|(parent, mut locks)| {
                let lock = lock(&parent, name);
                let outcome = lock.map(|lock| locks.push((name.into(), lock)));
                self.places.extend((!locks.is_empty()).then(|| (place.into(), (parent, locks))));
                outcome
            });
            match locked {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::WouldBlock) => {}
                other => return other,
            }
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        Err(Errno::BUSY.into())
    }

    /// Makes the removal that follows quicker. It changes nothing yet, so the sandbox may still be running.
    pub fn prepare_removal(&mut self) {
        let folders = self
            .places
            .values()
            .flat_map(|(parent, locks)| locks.iter().map(|(_, lock)| lock.as_fd()).chain([parent.as_fd()]));
        if !self.places.is_empty() {
            self.late_freeing = free_after_exit(folders).ok();
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        best_effort(self.late_freeing.take().map(RulesetCreated::restrict_self).transpose(), "removal is then slower");
        for (place, (parent, locks)) in std::mem::take(&mut self.places).into_iter().rev() {
            for (name, lock) in locks {
                best_effort(remove(&parent, &name, lock), "another sandbox holds it, or it is no longer Realm's");
            }
            sweep(&place);
        }
    }
}

/// Freeing a removed folder's block can wait on the disk, and falls to whoever lets go of it last. A Landlock rule holds
/// on to its folder, without keeping the filesystem busy, until the kernel drops the rule some time after this process
/// has gone. The price is that this process can no longer make block devices, mount anything or gain privileges.
fn free_after_exit<'a>(folders: impl Iterator<Item = BorrowedFd<'a>>) -> Result<RulesetCreated, RulesetError> {
    let rules = folders.map(|folder| Ok::<_, RulesetError>(PathBeneath::new(folder, AccessFs::MakeBlock)));
    Ruleset::default().handle_access(AccessFs::MakeBlock)?.create()?.add_rules(rules)
}

fn make(parent: &Dir, name: &Path, mode: u32) -> io::Result<()> {
    match rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(mode)) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

fn make_parent(path: &Path) -> io::Result<Dir> {
    match Dir::open(Path::new("/"))?.dir(unrooted(path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let (above, name) = dir::split(path)?;
            let above = make_parent(above)?;
            make(&above, name, PARENT).and_then(|()| above.dir(name))
        }
        other => other,
    }
}

fn lock(parent: &Dir, name: &Path) -> io::Result<OwnedFd> {
    let folder = make(parent, name, LEAF).and_then(|()| parent.open_at(name, OFlags::RDONLY | OFlags::NONBLOCK))?;
    if rustix::fs::flock(&folder, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK) {
        return Err(ErrorKind::WouldBlock.into());
    }
    if rustix::fs::fstat(&folder)?.st_nlink > 0 { Ok(folder) } else { Err(ErrorKind::NotFound.into()) }
}

/// `folder` is what was opened at `name`. Asking for the exclusive lock gives up a shared one, even when refused.
fn remove(parent: &Dir, name: &Path, folder: OwnedFd) -> io::Result<()> {
    let (held, there) = (rustix::fs::fstat(&folder)?, rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?);
    if held.st_ino != there.st_ino || ![LEAF, PARENT].contains(&(there.st_mode & 0o1777)) {
        return Err(Errno::EXIST.into());
    }
    rustix::fs::flock(&folder, FlockOperation::NonBlockingLockExclusive)?;
    Ok(rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

/// Removes the placeholder at `path`, and the empty folders that were made for it, unless a sandbox holds it.
pub fn sweep(path: &Path) {
    let clear = |path: &Path| {
        let (parent, name) = dir::split(unrooted(path))?;
        let parent = Dir::open(Path::new("/"))?.dir(parent)?;
        remove(&parent, name, parent.open_at(name, OFlags::RDONLY | OFlags::DIRECTORY)?)
    };
    best_effort(path.ancestors().try_for_each(clear), "it stops at the first folder that is in use or not Realm's");
}
