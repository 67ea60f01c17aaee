//! Mounts held as descriptors: made and configured first, attached afterwards.

use super::check;
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

pub const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
/// No set-user-id programs and no device nodes.
pub const INERT: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// Whether a change applies to the mounts below one too.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Top,
    Tree,
}

/// A new, detached filesystem. An option with an empty value is a flag.
pub fn create(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        if value.is_empty() { fsconfig_set_flag(&context, key)? } else { fsconfig_set_string(&context, key, value)? }
    }
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// A detached bind mount of `source` and the mounts below it.
pub fn bind(source: impl AsFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(open_tree(source, "", flags | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE)?)
}

pub fn attach(mount: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, "", target, "", flags)?)
}

/// Adds attributes, and stops later mounts on the host from appearing here.
pub fn restrict(mount: impl AsFd, attributes: MountAttrFlags, reach: Reach) -> io::Result<()> {
    set_attributes(mount, attributes, MountAttrFlags::empty(), reach)
}

/// `folder` itself if its mount is writable, and otherwise a detached, writable mount of it. That works only on a mount
/// that this user namespace made read-only.
pub fn writable(folder: OwnedFd) -> io::Result<OwnedFd> {
    if !is_read_only(&folder)? {
        return Ok(folder);
    }
    let bound = bind(folder)?;
    set_attributes(&bound, MountAttrFlags::empty(), READ_ONLY, Reach::Top)?;
    Ok(bound)
}

pub fn is_read_only(fd: impl AsFd) -> io::Result<bool> {
    Ok(rustix::fs::fstatvfs(fd)?.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
}

/// The id of the mount that `fd` lies on, as `/proc/PID/mountinfo` lists it.
pub fn id(fd: impl AsFd) -> io::Result<u64> {
    Ok(rustix::fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}

pub fn is_mount_point(fd: impl AsFd) -> io::Result<bool> {
    let found = rustix::fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    Ok(found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

fn set_attributes(mount: impl AsFd, set: MountAttrFlags, clear: MountAttrFlags, reach: Reach) -> io::Result<()> {
    const PRIVATE: u64 = 1 << 18;
    // The fields of `struct mount_attr`: set, clear, propagation, user namespace.
    let attributes: [u64; 4] = [set.bits().into(), clear.bits().into(), PRIVATE, 0];
    let flags = libc::AT_EMPTY_PATH | if reach == Reach::Tree { libc::AT_RECURSIVE } else { 0 };
    let fd = mount.as_fd().as_raw_fd();
    // SAFETY: the path is NUL-terminated, and `attributes` has the size given and outlives the call.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, attributes.as_ptr(), size_of_val(&attributes))
    })
    .map(drop)
}
