//! Making a `Plan`'s mounts. Sources are opened in the host's view, and attached in the sandbox's.
//!
//! Every path is opened without following symlinks, and used by descriptor from then on.

use super::plan::{Access, Kind, Mount};
use super::stage::Stage;
use crate::protocol::error::Context;
use crate::protocol::{Code, Result};
use crate::sys::dir::{self, Dir, Durability, proc_path, unrooted};
use crate::sys::mount::{self, INERT, READ_ONLY, Reach};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

/// A mount of the plan, with its detached source where it has one.
pub struct Prepared<'a> {
    mount: &'a Mount,
    pub source: Option<OwnedFd>,
}

pub fn prepare<'a>(mounts: impl IntoIterator<Item = &'a Mount>) -> Result<Vec<Prepared<'a>>> {
    let host = Dir::open(Path::new("/")).doing("open the root folder")?;
    let prepare = |mount: &'a Mount| {
        let source =
            source(&host, mount).or_code(Code::SandboxStartFailed, format_args!("mount {}", mount.target.display()))?;
        Ok(Prepared { mount, source })
    };
    mounts.into_iter().map(prepare).collect()
}

fn source(host: &Dir, mount: &Mount) -> io::Result<Option<OwnedFd>> {
    let bind = |path: &Path, attributes| -> io::Result<OwnedFd> {
        let source = host.open_at(unrooted(path), OFlags::PATH)?;
        if dir::kind(&rustix::fs::fstat(&source)?) == FileType::Symlink {
            return Err(Errno::LOOP.into());
        }
        let bound = mount::bind(source)?;
        mount::restrict(&bound, attributes, Reach::Tree)?;
        Ok(bound)
    };
    let attributes = |access| if access == Access::ReadOnly { INERT | READ_ONLY } else { INERT };
    let no_programs = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    Ok(Some(match &mount.kind {
        Kind::Host(access) => bind(&mount.target, attributes(*access))?,
        Kind::Private { source, access } => bind(source, attributes(*access))?,
        // Read-only stops root from changing the host's node, and does not stop writes to the device.
        Kind::Device => bind(&mount.target, no_programs | READ_ONLY)?,
        // Some filesystems cannot hold a layer. The verifier then reports the cache as read-only.
        Kind::Layered { layer } => {
            overlay(host, &mount.target, layer).or_else(|_| bind(&mount.target, INERT | READ_ONLY))?
        }
        Kind::Memory { mib, access } => memory(*mib, if *access == Access::Writable { "1777" } else { "755" })?,
        Kind::Proc => mount::create("proc", &[], INERT | no_programs)?,
        Kind::Terminals => {
            mount::create("devpts", &[("ptmxmode", "666"), ("mode", "620"), ("max", "256")], no_programs)?
        }
        Kind::Image | Kind::Link { .. } | Kind::File { .. } | Kind::Seed { .. } => return Ok(None),
    }))
}

pub fn memory(mib: u64, mode: &str) -> io::Result<OwnedFd> {
    mount::create("tmpfs", &[("size", &format!("{mib}m")), ("nr_inodes", "1m"), ("mode", mode)], INERT)
}

fn overlay(host: &Dir, lower: &Path, layer: &Path) -> io::Result<OwnedFd> {
    // A volatile overlay is not synced when it is unmounted, and refuses a work folder that has been used before.
    dir::remove_tree(&layer.join("work"))?;
    let layer = host.make_dirs(unrooted(layer))?;
    let folders = [host.dir(unrooted(lower))?, layer.make_dirs("upper".as_ref())?, layer.make_dirs("work".as_ref())?];
    // Overlay options cannot hold every character that a path can.
    let [lower, upper, work] = folders.each_ref().map(|folder| proc_path(folder).to_string_lossy().into_owned());
    let options =
        [("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work), ("userxattr", ""), ("volatile", "")];
    mount::create("overlay", &options, INERT)
}

/// Attaches prepared mounts below `root`, parents first.
pub fn attach(root: &Dir, prepared: Vec<Prepared<'_>>) -> Result<()> {
    let (mut skeletons, mut stage) = (Vec::new(), Stage::default());
    for Prepared { mount, source } in prepared {
        let outcome = attach_one(root, &mut stage, mount, source.as_ref());
        outcome.or_code(Code::SandboxStartFailed, format_args!("attach {}", mount.target.display()))?;
        skeletons.extend(source.filter(|_| matches!(mount.kind, Kind::Memory { access: Access::ReadOnly, .. })));
    }
    let seal = |skeleton| mount::restrict(skeleton, READ_ONLY, Reach::Top);
    skeletons.into_iter().try_for_each(seal).or_code(Code::SandboxStartFailed, "make the skeleton read-only")
}

fn attach_one(root: &Dir, stage: &mut Stage, mount: &Mount, source: Option<&OwnedFd>) -> io::Result<()> {
    let target = unrooted(&mount.target);
    match (&mount.kind, source) {
        (_, Some(source)) if mount.make_target => mount::attach(source, make_point(root, target, is_folder(source)?)?),
        (_, Some(source)) => mount::attach(source, root.open_at(target, OFlags::PATH)?),
        (Kind::File { content }, _) if mount.make_target => {
            mount::attach(stage.file(root, 0o444, content)?, make_point(root, target, false)?)
        }
        (Kind::File { content }, _) => match root.open_at(target, OFlags::PATH) {
            Ok(target) => mount::attach(stage.file(root, 0o444, content)?, target),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        },
        (Kind::Link { to }, _) => put(root, target, |parent, name| rustix::fs::symlinkat(to, parent, name)),
        (Kind::Seed { content }, _) => {
            let (parent, name) = cleared(root, target)?;
            parent.replace(name, Durability::Cached, |file| file.write_all(content.as_bytes()))
        }
        _ => Ok(()),
    }
}

pub fn is_folder(fd: impl AsFd) -> io::Result<bool> {
    Ok(dir::kind(&rustix::fs::fstat(fd)?) == FileType::Directory)
}

/// Opens the folder or file at `target`, making it if something else or nothing is there.
pub fn make_point(root: &Dir, target: &Path, folder: bool) -> io::Result<OwnedFd> {
    if let Ok(existing) = root.open_at(target, OFlags::PATH) {
        let kind = dir::kind(&rustix::fs::fstat(&existing)?);
        if kind != FileType::Symlink && (kind == FileType::Directory) == folder {
            return Ok(existing);
        }
    }
    put(root, target, |parent, name| match folder {
        true => rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o755)),
        false => rustix::fs::mknodat(parent, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0),
    })?;
    root.open_at(target, OFlags::PATH)
}

/// Has `make` create `target`, and clears the way for it if that fails.
fn put(root: &Dir, target: &Path, make: impl Fn(&Dir, &Path) -> rustix::io::Result<()>) -> io::Result<()> {
    let (parent, name) = dir::split(target)?;
    if !root.dir(parent).is_ok_and(|parent| make(&parent, name).is_ok()) {
        make(&cleared(root, target)?.0, name)?;
    }
    Ok(())
}

/// A writable descriptor of the parent of `target`, with nothing at that name.
fn cleared<'a>(root: &Dir, target: &'a Path) -> io::Result<(Dir, &'a Path)> {
    let (parent, name) = dir::split(target)?;
    let parent = writable(make_point(root, parent, true)?)?;
    match rustix::fs::unlinkat(&parent, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => {}
        Err(Errno::ISDIR) if rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR).is_ok() => {}
        // An agent may have filled it, so it is set aside and not removed.
        Err(Errno::ISDIR) => rustix::fs::renameat(&parent, name, &parent, dir::staging_name()?)?,
        Err(errno) => return Err(errno.into()),
    }
    Ok((parent, name))
}

pub fn is_read_only(fd: impl AsFd) -> io::Result<bool> {
    Ok(rustix::fs::fstatvfs(fd)?.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
}

/// A folder of the sandbox's own, writable even after its mount has become read-only.
pub fn writable(folder: OwnedFd) -> io::Result<Dir> {
    Ok(if is_read_only(&folder)? { mount::writable_view(folder)? } else { folder }.into())
}
