//! Placing guards in a sandbox's mount table. Placing one twice changes nothing, except for a pin.

use super::mounts::{self, is_folder, is_read_only};
use super::stage::Stage;
use crate::protocol::error::Context;
use crate::protocol::guard::{Action, Guard};
use crate::protocol::{Code, Result};
use crate::sys::dir::{self, Dir, unrooted};
use crate::sys::mount::{self, READ_ONLY, Reach};
use rustix::fs::OFlags;
use rustix::mount::UnmountFlags;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

pub fn place(root: &Dir, stage: &mut Stage, guards: &[Guard]) -> Result<()> {
    let mut placer = Placer { root, stage, blank: None };
    guards.iter().try_for_each(|guard| {
        placer.place(guard).or_code(Code::SandboxStartFailed, format_args!("guard {}", guard.path.path().display()))
    })
}

/// Whether `fd` is what `Hide` puts over a path.
pub fn is_mask(fd: impl AsFd) -> io::Result<bool> {
    let is_unreadable = rustix::fs::fstat(&fd)?.st_mode & 0o666 == 0;
    Ok(is_unreadable && is_sealed(&fd)? && rustix::fs::fstatfs(&fd)?.f_type == libc::TMPFS_MAGIC as rustix::fs::FsWord)
}

pub fn is_sealed(fd: impl AsFd) -> io::Result<bool> {
    Ok(mount::is_mount_point(&fd)? && is_read_only(&fd)?)
}

/// Opens what a guard is about. It is `None` when the path has gone, or now leads through something else.
pub fn target(root: &Dir, guard: &Guard) -> io::Result<Option<OwnedFd>> {
    match root.open_at(unrooted(guard.path.path()), OFlags::PATH) {
        Err(error)
            if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP | libc::EACCES)) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

struct Placer<'a> {
    root: &'a Dir,
    stage: &'a mut Stage,
    /// An unreadable file, once one has been attached and so can be bound again.
    blank: Option<OwnedFd>,
}

impl Placer<'_> {
    fn place(&mut self, guard: &Guard) -> io::Result<()> {
        let Some(target) = target(self.root, guard)? else { return Ok(()) };
        let outcome = match &guard.action {
            Action::Hide { .. } if is_mask(&target)? => Ok(()),
            Action::Hide { keep } if is_folder(&target)? => self.hide_folder(guard.path.path(), &target, keep),
            Action::Hide { .. } => self.hide_file(&target),
            Action::Seal if is_sealed(&target)? => Ok(()),
            Action::Seal => mount::attach(read_only_bind(&target)?, &target),
            Action::Pin => self.pin(&target),
            Action::Reveal if is_mask(&target)? => self.reveal(guard.path.path()),
            Action::Reveal => Ok(()),
        };
        // A path that is removed at this very moment needs no guard.
        outcome.or_else(|error| if rustix::fs::fstat(&target)?.st_nlink == 0 { Ok(()) } else { Err(error) })
    }

    fn hide_file(&mut self, target: &OwnedFd) -> io::Result<()> {
        let blank = self.blank.as_ref().and_then(|blank| mount::bind(blank).ok());
        let blank = blank.map_or_else(|| self.stage.file(self.root, 0, ""), Ok)?;
        mount::attach(&blank, target)?;
        self.blank = Some(blank);
        Ok(())
    }

    fn hide_folder(&self, path: &Path, target: &OwnedFd, keep: &[PathBuf]) -> io::Result<()> {
        let cover = Dir::from(mounts::memory(1, if keep.is_empty() { "0" } else { "111" })?);
        let mut kept = Vec::new();
        for inner in keep {
            if let (Ok(source), Ok(rest)) = (self.root.open_at(unrooted(inner), OFlags::PATH), inner.strip_prefix(path))
            {
                kept.push((mounts::make_point(&cover, rest, is_folder(&source)?)?, mount::bind(source)?));
            }
        }
        mount::restrict(&cover, READ_ONLY, Reach::Top)?;
        mount::attach(&cover, target)?;
        kept.into_iter().try_for_each(|(point, source)| mount::attach(source, point))
    }

    /// The kernel refuses to rename or remove a folder that is a mount point anywhere in the namespace. Mounting on
    /// the folder where it stands would make each rename into or out of it fail with EXDEV, so it is bound to a place
    /// that nobody can enter, and mounted on there.
    fn pin(&mut self, target: &OwnedFd) -> io::Result<()> {
        let bound = read_only_bind(target)?;
        let slot = self.stage.closed_slot(self.root)?;
        let cap = read_only_bind(&slot)?;
        mount::attach(&bound, slot)?;
        mount::attach(cap, bound)
    }

    fn reveal(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = dir::split(unrooted(path))?;
        rustix::process::fchdir(self.root.dir(parent)?)?;
        Ok(rustix::mount::unmount(name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?)
    }
}

fn read_only_bind(source: impl AsFd) -> io::Result<OwnedFd> {
    let bound = mount::bind(source)?;
    mount::restrict(&bound, READ_ONLY, Reach::Tree)?;
    Ok(bound)
}
