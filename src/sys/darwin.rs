//! What macOS has in place of the Linux calls that the portable code needs.

use super::check;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::path::{Component, Path};

/// Opens `path` below `folder`, through no symlink.
pub fn open_beneath(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(Errno::XDEV.into());
    }
    // The kernel refuses the two flags together.
    let flags = (flags - OFlags::NOFOLLOW) | OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY.cast_unsigned());
    Ok(rustix::fs::openat(folder, path, flags, Mode::empty())?)
}

/// A file with no name.
pub fn unnamed_file() -> io::Result<File> {
    let mut path = *b"/tmp/realm-XXXXXXXX\0";
    // SAFETY: the template ends with a NUL, and the descriptor is a new one that nothing else owns.
    let file = unsafe { File::from_raw_fd(check(libc::mkstemp(path.as_mut_ptr().cast()))?) };
    // SAFETY: `mkstemp` has left the file's name there.
    check(unsafe { libc::unlink(path.as_ptr().cast()) })?;
    close_on_exec(&file).map(|()| file)
}

pub fn close_on_exec(fd: impl AsFd) -> io::Result<()> {
    Ok(rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::CLOEXEC)?)
}

/// A descriptor that is readable once the child `pid` has exited.
pub fn exit_of(pid: Pid) -> io::Result<OwnedFd> {
    let (exit, running) = io::pipe()?;
    super::thread::start("exit", move || {
        let wait =
            || rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
        // This kernel also answers for a child that has only been stopped.
        while wait().is_ok_and(|status| status.is_none_or(|it| !(it.exited() || it.killed() || it.dumped()))) {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        drop(running);
    })?;
    Ok(exit.into())
}
