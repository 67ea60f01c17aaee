//! Writing into a workspace's private home, which commands may be changing at the same time.
//!
//! No symlink in it is followed. A record outside it says what was written, so that an unchanged file costs no copy, and one
//! that was changed inside is moved aside and not lost.

use super::document::Node;
use crate::policy::dirs::private_home;
use crate::protocol::error::Context;
use crate::protocol::limits::STOP;
use crate::protocol::text::timestamp;
use crate::protocol::{Code, Result};
use crate::services::state_file;
use crate::sys::dir::{self, Dir, Durability};
use crate::sys::rename::rename_to_unused;
use crate::sys::wait;
use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// It changes whenever a file does: its inode, its size and the time of its last change.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp(u64, i64, i64, u64);

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        Self(stat.st_ino, stat.st_size, stat.st_ctime, stat.st_ctime_nsec as _)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Written {
    /// Of the user's file, if this is a plain copy of one.
    source: Option<Stamp>,
    copy: Stamp,
    /// For a settings file, what came from the host. It has no secrets.
    base: Option<Node>,
}

/// The content of `agents/NAME.json`, by each file's path in the home.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    files: BTreeMap<String, Written>,
    /// Of the secrets that the copies were searched for.
    secrets: String,
    /// What the user has been told of, such as files that were not copied.
    told: BTreeSet<String>,
}

/// What becomes of a file that is in the way, if it has been changed inside.
#[derive(Clone, Copy, PartialEq)]
pub enum IfChanged {
    MoveAside,
    /// The new content has taken over the changes, or they are of no use.
    Replace,
}

pub struct PrivateHome {
    home: Dir,
    record_file: PathBuf,
    before: Record,
    now: Record,
    aside_folder: PathBuf,
    moved_aside: Vec<String>,
    _lock: File,
}

impl PrivateHome {
    /// `state` is the workspace's state folder. `secrets` changes when there is another to take out of the copies.
    pub fn open(state: &Path, agent: &str, secrets: String) -> Result<Self> {
        let folder = state.join("agents");
        let lock = dir::make_private(&folder).and_then(|()| File::open(&folder)).doing("make the agents' folder")?;
        if !wait::for_lock(|| lock.try_lock(), STOP) {
            return Err(Code::LockConflict.with("another agent is still being set up in this workspace"));
        }
        let record_file = folder.join(format!("{agent}.json"));
        Ok(Self {
            home: Dir::open(&private_home(state)).doing("open the private home")?,
            before: state_file::load_or_rebuild(&record_file)?.unwrap_or_default(),
            now: Record { secrets, ..Record::default() },
            record_file,
            aside_folder: folder.join("replaced").join(timestamp(SystemTime::now())),
            moved_aside: Vec::new(),
            _lock: lock,
        })
    }

    pub fn read(&self, path: &str, limit: u64) -> Option<Vec<u8>> {
        self.home.read(path.as_ref(), limit).ok()
    }

    /// What came from the host the last time that the settings file at `path` was written.
    pub fn base(&self, path: &str) -> Option<&Node> {
        self.before.files.get(path)?.base.as_ref()
    }

    pub fn has_written(&self, path: &str) -> bool {
        self.now.files.contains_key(path)
    }

    fn is_as_written(&self, path: &str) -> bool {
        let stamp = self.home.stat(path.as_ref()).ok().map(|stat| Stamp::of(&stat));
        self.before.files.get(path).is_some_and(|written| Some(written.copy) == stamp)
    }

    /// Keeps the copy at `path`, if neither it nor its source has changed. Returns whether it has.
    pub fn keep_if_current(&mut self, path: &str, source: Stamp) -> bool {
        if self.before.secrets != self.now.secrets {
            return false;
        }
        let current =
            self.before.files.get(path).filter(|written| written.source == Some(source) && self.is_as_written(path));
        current.map(|written| self.now.files.insert(path.into(), written.clone())).is_some()
    }

    pub fn copy(&mut self, path: &str, content: &[u8], source: &Stat) -> Result<()> {
        let copy = self.write(path, content, source.st_mode & 0o777 | 0o600, IfChanged::MoveAside)?;
        self.now.files.insert(path.into(), Written { source: Some(Stamp::of(source)), copy, base: None });
        Ok(())
    }

    pub fn put(&mut self, path: &str, text: &str, base: Option<Node>, if_changed: IfChanged) -> Result<()> {
        let copy = self.write(path, text.as_bytes(), 0o600, if_changed)?;
        self.now.files.insert(path.into(), Written { source: None, copy, base });
        Ok(())
    }

    fn write(&mut self, path: &str, content: &[u8], mode: u32, if_changed: IfChanged) -> Result<Stamp> {
        let written = (|| {
            let (parent, name) = dir::split(path.as_ref())?;
            let folder = self.make_folder(parent)?;
            let present = folder.stat(name).ok();
            let has_mode = present.is_some_and(|stat| stat.st_mode & 0o777 == mode);
            let is_same = folder.read(name, content.len() as u64 + 1).is_ok_and(|bytes| bytes == content);
            let is_file = present.is_some_and(|stat| dir::kind(&stat) == FileType::RegularFile);
            let may_go = is_file && (is_same || if_changed == IfChanged::Replace || self.is_as_written(path));
            if present.is_some() && !may_go {
                self.move_aside(path.as_ref())?;
            }
            if !(is_same && has_mode) {
                folder.replace(name, Durability::Cached, |file| {
                    file.set_permissions(PermissionsExt::from_mode(mode))?;
                    file.write_all(content)
                })?;
            }
            folder.stat(name).map(|stat| Stamp::of(&stat))
        })();
        written.doing(format_args!("write ~/{path} in the private home"))
    }

    /// A symlink or a file on the way is moved aside.
    fn make_folder(&mut self, path: &Path) -> io::Result<Dir> {
        if let Ok(folder) = self.home.dir(path) {
            return Ok(folder);
        }
        let is_in_the_way =
            |part: &&Path| self.home.stat(part).is_ok_and(|stat| dir::kind(&stat) != FileType::Directory);
        if let Some(part) = path.ancestors().find(is_in_the_way) {
            self.move_aside(part)?;
        }
        self.home.make_dirs(path)
    }

    fn move_aside(&mut self, path: &Path) -> io::Result<()> {
        let (parent, name) = dir::split(path)?;
        dir::make_private(&self.aside_folder)?;
        let aside = Dir::open(&self.aside_folder)?.make_dirs(parent)?;
        rename_to_unused(&self.home.dir(parent)?, name, &aside, name)?;
        self.moved_aside.push(format!("~/{}", path.display()));
        Ok(())
    }

    /// Those of `things` that the user was not told of at the last start.
    pub fn untold(&mut self, things: impl IntoIterator<Item = String>) -> Vec<String> {
        let new = things.into_iter().filter(|thing| self.now.told.insert(thing.clone()));
        new.filter(|thing| !self.before.told.contains(thing)).collect()
    }

    /// Removes the copies of files that the user no longer has. Returns a notice if anything has been moved aside.
    pub fn finish(self) -> Result<Option<String>> {
        for path in self.before.files.keys().filter(|path| !self.has_written(path) && self.is_as_written(path)) {
            let removed = dir::split(path.as_ref())
                .and_then(|(parent, name)| std::fs::remove_file(self.home.dir(parent)?.proc_path().join(name)));
            removed.doing(format_args!("remove ~/{path} from the private home"))?;
        }
        if self.now != self.before {
            state_file::save(&self.record_file, &self.now)?;
        }
        let names = crate::protocol::text::name_some(self.moved_aside.into_iter());
        Ok(names.map(|names| {
            format!(
                "yours has replaced what was changed inside in {names}; that is now in {}",
                self.aside_folder.display()
            )
        }))
    }
}
