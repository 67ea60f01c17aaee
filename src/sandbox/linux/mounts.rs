//! Makes a `Plan`'s mounts in two steps: sources are opened while the host's tree is in view, and then attached in the
//! sandbox's. Every path is opened without following symlinks, and used by descriptor from then on.

use super::plan::{Mount, MountKind};
use super::staging::Staging;
use crate::protocol::error::Context;
use crate::protocol::text::{hex, shorten};
use crate::protocol::{Code, Result};
use crate::sandbox::layout::Permission;
use crate::sandbox::spec::CANNOT_SHARE;
use crate::sys::dir::{self, Dir, Durability, is_folder, proc_path, unrooted};
use crate::sys::mount::{self, INERT, READ_ONLY, Reach};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

const FAILED: Code = Code::SandboxStartFailed;
const NO_PROGRAMS: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NOEXEC);

/// A mount of the plan that is ready to be attached.
pub struct DetachedMount<'a> {
    mount: &'a Mount,
    /// `None` for a kind that takes nothing from the host, such as a symlink.
    pub source: Option<OwnedFd>,
}

pub fn open_sources(mounts: &[Mount]) -> Result<Vec<DetachedMount<'_>>> {
    let host = Dir::open(Path::new("/")).doing("open the root folder")?;
    let mut detached = Vec::new();
    for mount in mounts {
        let source = open_source(&host, mount).or_code(FAILED, format_args!("mount {}", mount.target.display()));
        let is_shared = matches!(mount.kind, MountKind::Shared { .. });
        let source = source.map_err(|error| if is_shared { error.caused_by(CANNOT_SHARE) } else { error })?;
        detached.push(DetachedMount { mount, source });
    }
    Ok(detached)
}

fn open_source(host: &Dir, mount: &Mount) -> io::Result<Option<OwnedFd>> {
    let attributes = if mount.kind.is_writable() { INERT } else { INERT | READ_ONLY };
    let source = match &mount.kind {
        MountKind::Host(_) => bind(host, mount.host_path(), attributes)?,
        MountKind::Private { source, .. } => bind(host, source, attributes)?,
        // Read-only stops root from changing the host's node, and does not stop writes to the device.
        MountKind::Device => bind(host, &mount.target, NO_PROGRAMS | READ_ONLY)?,
        MountKind::Socket { source } => {
            let socket = bind(host, source, INERT | READ_ONLY)?;
            // A command may have put a folder in its place, whose guards this mount would not have.
            if dir::kind(&rustix::fs::fstat(&socket)?) != FileType::Socket {
                return Err(Errno::NOTSOCK.into());
            }
            socket
        }
        // Some filesystems cannot hold an overlay's layer. The verifier then reports the cache as read-only.
        MountKind::Overlay { layer } => {
            overlay(host, mount.host_path(), layer).or_else(|_| bind(host, mount.host_path(), INERT | READ_ONLY))?
        }
        MountKind::Shared { lower, layer } => {
            let overlay = overlay(host, lower, layer)?;
            // An overlay that cannot use its work folder is made read-only, with no error.
            if mount::is_read_only(&overlay)? {
                return Err(Errno::ROFS.into());
            }
            overlay
        }
        MountKind::Tmpfs { mib, permission: Permission::Writable } => tmpfs(*mib, "1777")?,
        MountKind::Tmpfs { mib, permission: Permission::ReadOnly } => tmpfs(*mib, "755")?,
        MountKind::Proc => mount::create("proc", &[], INERT | NO_PROGRAMS)?,
        MountKind::Terminals => {
            mount::create("devpts", &[("ptmxmode", "666"), ("mode", "620"), ("max", "256")], NO_PROGRAMS)?
        }
        MountKind::Image
        | MountKind::DataFolder
        | MountKind::Symlink { .. }
        | MountKind::File { .. }
        | MountKind::HomeFile { .. } => {
            return Ok(None);
        }
    };
    Ok(Some(source))
}

fn bind(host: &Dir, path: &Path, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let source = host.open_at(unrooted(path), OFlags::PATH)?;
    if dir::kind(&rustix::fs::fstat(&source)?) == FileType::Symlink {
        return Err(Errno::LOOP.into());
    }
    let bound = mount::bind(source)?;
    mount::restrict(&bound, attributes, Reach::Tree)?;
    Ok(bound)
}

/// A new, detached tmpfs whose top folder has the octal `mode`.
pub fn tmpfs(mib: u64, mode: &str) -> io::Result<OwnedFd> {
    // An empty file takes kernel memory too, so a small tmpfs gets few. The smallest hold the skeleton, which Realm fills.
    let files = if mib == 1 { 1 << 20 } else { mib * 256 };
    mount::create("tmpfs", &[("size", &format!("{mib}m")), ("nr_inodes", &files.to_string()), ("mode", mode)], INERT)
}

fn overlay(host: &Dir, lower: &Path, layer: &Path) -> io::Result<OwnedFd> {
    // A volatile overlay is not synced when it is unmounted, and refuses a work folder that has been used before.
    dir::remove_tree(&layer.join("work"))?;
    let layer = host.make_dirs(unrooted(layer))?;
    let folders = [host.dir(unrooted(lower))?, layer.make_dirs("upper".as_ref())?, layer.make_dirs("work".as_ref())?];
    // Overlay options cannot hold every character that a path can, so the folders are named by descriptor.
    let [lower, upper, work] = folders.each_ref().map(|folder| proc_path(folder).to_string_lossy().into_owned());
    let options =
        [("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work), ("userxattr", ""), ("volatile", "")];
    mount::create("overlay", &options, INERT)
}

/// Attaches mounts below the sandbox's `root`, in the order given.
pub fn attach(root: &Dir, mounts: Vec<DetachedMount<'_>>) -> Result<()> {
    attach_in(root, root, mounts)
}

/// As `attach`, with the folder `tree` standing for the root in each mount's target.
pub fn attach_in(root: &Dir, tree: &Dir, mounts: Vec<DetachedMount<'_>>) -> Result<()> {
    let mut staging = Staging::new(root);
    let mut to_seal = Vec::new();
    for DetachedMount { mount, source } in mounts {
        let outcome = match &source {
            Some(source) => attach_source(tree, mount, source),
            None => create_in_place(tree, mount, &mut staging),
        };
        outcome.or_code(FAILED, format_args!("attach {}", mount.target.display()))?;
        if mount.kind.is_read_only_tmpfs() {
            to_seal.extend(source);
        }
    }
    // These had to stay writable while mount points were being created in them.
    for tmpfs in to_seal {
        mount::restrict(tmpfs, READ_ONLY, Reach::Top).or_code(FAILED, "make the skeleton read-only")?;
    }
    Ok(())
}

fn attach_source(root: &Dir, mount: &Mount, source: &OwnedFd) -> io::Result<()> {
    let target = unrooted(&mount.target);
    if mount.make_target {
        mount::attach(source, make_mount_point(root, target, source)?)
    } else {
        mount::attach(source, root.open_at(target, OFlags::PATH)?)
    }
}

fn create_in_place(root: &Dir, mount: &Mount, staging: &mut Staging<'_>) -> io::Result<()> {
    let target = unrooted(&mount.target);
    match &mount.kind {
        MountKind::File { text } => match attach_source(root, mount, &staging.file(0o444, text)?) {
            // The host has no such file to be covered.
            Err(error) if !mount.make_target && error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        },
        MountKind::DataFolder => make_folder(root, target).map(drop),
        MountKind::Symlink { to } => create(root, target, |parent, name| rustix::fs::symlinkat(to, parent, name)),
        MountKind::HomeFile { text } => {
            let (parent, name) = clear(root, target)?;
            parent.replace(name, Durability::Cached, |file| file.write_all(text.as_bytes()))
        }
        _ => Ok(()),
    }
}

/// Opens a folder or a file at `target`, whichever `source` can be mounted on. It replaces anything else that is there.
pub fn make_mount_point(root: &Dir, target: &Path, source: &OwnedFd) -> io::Result<OwnedFd> {
    if is_folder(source)? { make_folder(root, target) } else { make_file(root, target) }
}

fn make_folder(root: &Dir, target: &Path) -> io::Result<OwnedFd> {
    let open = || root.open_at(target, OFlags::PATH | OFlags::DIRECTORY);
    if let Ok(existing) = open() {
        return Ok(existing);
    }
    create(root, target, |parent, name| rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o755)))?;
    open()
}

fn make_file(root: &Dir, target: &Path) -> io::Result<OwnedFd> {
    if let Ok(existing) = root.open_at(target, OFlags::PATH)
        && !matches!(dir::kind(&rustix::fs::fstat(&existing)?), FileType::Symlink | FileType::Directory)
    {
        return Ok(existing);
    }
    let mode = Mode::from_raw_mode(0o644);
    create(root, target, |parent, name| rustix::fs::mknodat(parent, name, FileType::RegularFile, mode, 0))?;
    root.open_at(target, OFlags::PATH)
}

/// Has `make` create `target`. If that fails, it clears the way and tries once more.
fn create(root: &Dir, target: &Path, make: impl Fn(&Dir, &Path) -> rustix::io::Result<()>) -> io::Result<()> {
    let (parent, name) = dir::split(target)?;
    if root.dir(parent).is_ok_and(|parent| make(&parent, name).is_ok()) {
        return Ok(());
    }
    let has_content =
        root.stat(target).is_ok_and(|found| dir::kind(&found) == FileType::RegularFile && found.st_size > 0);
    if has_content {
        move_aside(&mount::writable(root.open_at(parent, OFlags::PATH)?)?.into(), name)?;
    }
    let (parent, name) = clear(root, target)?;
    Ok(make(&parent, name)?)
}

/// Makes the parent of `target` if need be, and frees the name. Returns a writable descriptor of the parent, and the name.
fn clear<'a>(root: &Dir, target: &'a Path) -> io::Result<(Dir, &'a Path)> {
    let (parent, name) = dir::split(target)?;
    let parent = Dir::from(mount::writable(make_folder(root, parent)?)?);
    match rustix::fs::unlinkat(&parent, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => {}
        Err(Errno::ISDIR) if rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR).is_ok() => {}
        // An agent may have filled this folder, so it is renamed and not removed.
        Err(Errno::ISDIR) => move_aside(&parent, name)?,
        Err(errno) => return Err(errno.into()),
    }
    Ok((parent, name))
}

/// What a command has left in the way of a mount stays beside it, under a name by which it can be found.
fn move_aside(parent: &Dir, name: &Path) -> io::Result<()> {
    let aside = format!("{}.moved-{}", shorten(&name.to_string_lossy(), 50), hex(&crate::sys::random::<4>()?));
    Ok(rustix::fs::renameat(parent, name, parent, aside)?)
}
