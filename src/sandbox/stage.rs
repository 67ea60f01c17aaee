//! Realm's own folder in a sandbox, where things are made to be mounted elsewhere. Commands see it read-only.

use super::mounts;
use super::plan::STAGE;
use crate::sys::dir::{self, Dir, unrooted};
use crate::sys::mount::{self, INERT, READ_ONLY, Reach};
use rustix::fs::{AtFlags, Mode, OFlags};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

/// A writable view of the folder, opened when first needed. Dropping it waits on every processor.
#[derive(Default)]
pub struct Stage {
    view: Option<Dir>,
    pins: Option<Dir>,
}

impl Stage {
    /// A detached, read-only mount of a new file.
    pub fn file(&mut self, root: &Dir, mode: u32, content: &str) -> io::Result<OwnedFd> {
        let (folder, name) = (Path::new("files"), dir::staging_name()?);
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = rustix::fs::openat(self.view(root)?.make_dirs(folder)?, &name, flags, Mode::empty())?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        File::from(file).write_all(content.as_bytes())?;
        let bound = mount::bind(root.open_at(&path().join(folder).join(name), OFlags::PATH)?)?;
        mount::restrict(&bound, INERT | READ_ONLY, Reach::Top)?;
        Ok(bound)
    }

    /// A new folder to mount on, in a place that no command can enter.
    pub fn closed_slot(&mut self, root: &Dir) -> io::Result<Dir> {
        let (folder, name) = (Path::new("pins"), dir::staging_name()?);
        let pins = match self.pins.take() {
            Some(pins) => pins,
            None => {
                let pins = self.view(root)?.make_dirs(folder)?;
                rustix::fs::chmodat(&pins, ".", Mode::empty(), AtFlags::empty())?;
                pins
            }
        };
        rustix::fs::mkdirat(self.pins.insert(pins), &name, Mode::empty())?;
        root.dir(&path().join(folder).join(name))
    }

    fn view(&mut self, root: &Dir) -> io::Result<&Dir> {
        let view = self.view.take().map_or_else(|| mounts::writable(root.open_at(path(), OFlags::PATH)?), Ok)?;
        Ok(self.view.insert(view))
    }
}

fn path() -> &'static Path {
    unrooted(Path::new(STAGE))
}
