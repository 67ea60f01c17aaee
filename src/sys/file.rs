//! Putting files on the disk, and asking who has one open.

use super::check;
use rustix::io::Errno;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// For more files than this, syncing their whole filesystem once is faster.
const SYNCED_ONE_BY_ONE: usize = 64;
const F_SETSIG: i32 = 10;

/// Returns once `files` would survive a power cut. One that cannot be opened or synced at all is passed over.
pub fn sync_each(files: impl ExactSizeIterator<Item = io::Result<File>>) -> io::Result<()> {
    let (is_few, mut synced_devices) = (files.len() <= SYNCED_ONE_BY_ONE, Vec::new());
    for file in files.flatten() {
        let device = rustix::fs::fstat(&file)?.st_dev;
        let synced = if is_few {
            rustix::fs::fsync(&file)
        } else if synced_devices.contains(&device) {
            continue;
        } else {
            synced_devices.push(device);
            rustix::fs::syncfs(&file)
        };
        match synced {
            // Some filesystems cannot sync a folder.
            Ok(()) | Err(Errno::INVAL | Errno::NOTSUP | Errno::BADF) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

/// Has the kernel start to write the file's changed pages to the disk. It does not wait for that.
pub fn start_writeback(file: &File) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) }).map(drop)
}

/// Whether any process has the file open for writing, which the kernel shows by refusing a read lease. `file` must be
/// open only for reading. False where there are no leases, or the file is another user's.
pub fn is_open_for_writing(file: &File) -> bool {
    let fd = file.as_raw_fd();
    // SAFETY: these requests take no pointers. An open that meets the lease signals this process, so that signal is
    // first changed from SIGIO, which would end it, to one that is ignored.
    let leased = unsafe {
        check(libc::fcntl(fd, F_SETSIG, libc::SIGURG))
            .and_then(|_| check(libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK)))
            .and_then(|_| check(libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK)))
    };
    // A network filesystem refuses a lease for reasons of its own.
    leased.is_err_and(|error| error.raw_os_error() == Some(libc::EAGAIN)) && remote_filesystem(file).is_none()
}

/// Whether a memory map of the file can go unnoticed. On tmpfs a store to one need not set the file's times, and on overlayfs
/// one does not count as having the file open.
pub fn hides_memory_maps(file: &File) -> bool {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    const OVERLAYFS: u32 = 0x794c_7630;
    rustix::fs::fstatfs(file).is_ok_and(|found| [TMPFS, RAMFS, OVERLAYFS].contains(&(found.f_type as u32)))
}

/// The name of the filesystem of `file`, if its files can change without this kernel's knowledge, so that inotify does
/// not report it.
pub fn remote_filesystem(file: impl AsFd) -> Option<&'static str> {
    Some(match rustix::fs::fstatfs(&file).ok()?.f_type as u32 {
        0x6573_5546 => "FUSE",
        0x6969 => "NFS",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
        0x00c3_6400 => "Ceph",
        0x5346_414f | 0x6b41_4653 => "AFS",
        0x786f_4256 => "a VirtualBox shared folder",
        0x0bd0_0bd0 => "Lustre",
        0x0116_1970 => "GFS2",
        0x7461_636f => "OCFS2",
        _ if is_on_9p(file) => "9p",
        _ => return None,
    })
}

/// 9p answers `statfs` with the type of its server's filesystem, so only the mount table names it.
fn is_on_9p(file: impl AsFd) -> bool {
    // A filesystem on a disk has a major number.
    let device = rustix::fs::fstat(file).map(|stat| stat.st_dev).ok().filter(|&device| rustix::fs::major(device) == 0);
    device.is_some_and(|device| {
        let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
        lists_as_9p(&String::from_utf8_lossy(&table), rustix::fs::minor(device))
    })
}

fn lists_as_9p(mount_table: &str, minor: u32) -> bool {
    let device = format!("0:{minor}");
    mount_table.lines().any(|line| line.split(' ').nth(2) == Some(&device) && line.contains(" - 9p "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_device_that_is_mounted_as_9p_is_taken_for_it() {
        let table =
            "31 1 0:38 / /share rw shared:9 - 9p share rw,trans=virtio\n32 1 0:3 / /a\\040-\\0409p rw - tmpfs 9p rw\n";
        assert_eq!([38, 3, 8].map(|minor| lists_as_9p(table, minor)), [true, false, false]);
    }
}
