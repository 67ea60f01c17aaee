//! One version of a guarded file, and the store that keeps the bytes of such versions.

use crate::protocol::text::sha256;
use crate::sys::best_effort;
use crate::sys::dir::{self, Dir, Durability, unrooted};
use crate::sys::file::{hides_memory_maps, is_open_for_writing};
use crate::workspace::changes::is_refusal;
use crate::workspace::metadata::Metadata;
use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A larger file is neither read nor copied.
pub const LARGEST_KEPT: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Link,
    /// A pipe, a socket, or a file that is too large or cannot be read. Its hash is that of its metadata.
    Unread,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub kind: Kind,
    pub mode: u16,
    pub sha256: String,
}

impl Version {
    pub fn file_type(&self) -> FileType {
        if self.kind == Kind::Link { FileType::Symlink } else { FileType::RegularFile }
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        (self.kind, &self.sha256) == (other.kind, &other.sha256)
    }
}

/// Of the mode, only the bit that lets the owner run the file counts.
impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.has_content_of(other) && self.mode & 0o100 == other.mode & 0o100
    }
}

/// A version with its bytes. A symlink's are the path that it names.
#[derive(Clone)]
pub struct Content {
    pub version: Version,
    pub bytes: Vec<u8>,
}

impl Content {
    pub fn new(kind: Kind, mode: u16, bytes: Vec<u8>) -> Self {
        Self { version: Version { kind, mode, sha256: sha256(&bytes) }, bytes }
    }

    /// The bytes, if it is a regular file that was read.
    pub fn text(&self) -> Option<&[u8]> {
        (self.version.kind == Kind::File).then_some(&self.bytes)
    }
}

pub fn version_of(content: Option<&Content>) -> Option<&Version> {
    content.map(|content| &content.version)
}

/// What is at a path now.
pub struct OnDisk {
    pub content: Content,
    pub metadata: Metadata,
    /// See `reliable_stamp`.
    pub stamp: u64,
    pub is_open_for_writing: bool,
}

/// Describes the file at the absolute `path`. It is `None` where there is nothing, or a folder.
pub fn metadata(root: &Dir, path: &Path) -> io::Result<Option<Metadata>> {
    match root.open_at(unrooted(path), OFlags::PATH).and_then(Metadata::of) {
        Ok(metadata) => Ok((metadata.kind != FileType::Directory).then_some(metadata)),
        Err(error) if is_refusal(&error) => Err(error),
        Err(_) => Ok(None),
    }
}

/// A stamp that changes with any later change to the file that `found` describes, or zero if there is no such thing. Take it
/// before the file is read.
pub fn reliable_stamp(root: &Dir, path: &Path, found: &Metadata) -> u64 {
    match root.file(unrooted(path)) {
        Ok((file, _)) => stamp_of_open_file(&file, is_open_for_writing(&file), found),
        Err(_) => found.settled_stamp(SystemTime::now()),
    }
}

/// Only the first store to a page of a memory map sets the file's times, and a map keeps the file open for writing.
fn stamp_of_open_file(file: &File, is_open_for_writing: bool, found: &Metadata) -> u64 {
    if is_open_for_writing || hides_memory_maps(file) { 0 } else { found.settled_stamp(SystemTime::now()) }
}

/// When the nearest folder that exists above the absolute `path` last changed.
pub fn folder_changed(root: &Dir, path: &Path) -> Option<i64> {
    let of = |folder| root.open_at(unrooted(folder), OFlags::PATH).and_then(Metadata::of).ok();
    path.ancestors().skip(1).find_map(of).map(|folder| folder.changed)
}

/// Reads the file at the absolute `path`, through no symlink.
pub fn read(root: &Dir, path: &Path) -> io::Result<Option<OnDisk>> {
    let Some(metadata) = metadata(root, path)? else { return Ok(None) };
    let mut stamp = metadata.settled_stamp(SystemTime::now());
    let mut read_file = || {
        let (file, _) = root.file(unrooted(path))?;
        let (is_open, mut bytes) = (is_open_for_writing(&file), Vec::new());
        stamp = stamp_of_open_file(&file, is_open, &metadata);
        file.take(LARGEST_KEPT + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > LARGEST_KEPT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        io::Result::Ok((Content::new(Kind::File, metadata.mode, bytes), is_open))
    };
    let read_link = || {
        let bytes = root.read_link(unrooted(path))?.into_os_string().into_vec();
        io::Result::Ok((Content::new(Kind::Link, 0o777, bytes), false))
    };
    let outcome = match metadata.kind {
        FileType::RegularFile if metadata.size <= LARGEST_KEPT => read_file().ok(),
        FileType::Symlink => read_link().ok(),
        _ => None,
    };
    let (content, is_open_for_writing) = outcome.unwrap_or_else(|| {
        let version = Version { kind: Kind::Unread, mode: 0, sha256: sha256(&metadata.stamp().to_le_bytes()) };
        (Content { version, bytes: Vec::new() }, false)
    });
    Ok(Some(OnDisk { content, metadata, stamp, is_open_for_writing }))
}

/// The bytes of versions, each in a file named by its SHA-256.
pub struct VersionStore {
    folder: PathBuf,
    /// What could not be written, as on a full disk.
    in_memory: HashMap<String, Vec<u8>>,
}

impl VersionStore {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, in_memory: HashMap::new() }
    }

    /// Returns true if the bytes are on the disk.
    pub fn add(&mut self, content: &Content, durability: Durability) -> bool {
        if content.version.kind == Kind::Unread {
            return false;
        }
        let name = &content.version.sha256;
        let write = || {
            dir::make_private(&self.folder)?;
            Dir::open(&self.folder)?.replace(name.as_ref(), durability, |file| file.write_all(&content.bytes))
        };
        let is_stored = (durability == Durability::Cached && self.folder.join(name).exists()) || write().is_ok();
        if !is_stored {
            self.in_memory.insert(name.clone(), content.bytes.clone());
        }
        is_stored
    }

    /// `None` if the store has no whole copy.
    pub fn get(&self, version: &Version) -> Option<Content> {
        let on_disk = || dir::read_head(&self.folder.join(&version.sha256), LARGEST_KEPT);
        let bytes = self.in_memory.get(&version.sha256).cloned().or_else(on_disk)?;
        Some(Content::new(version.kind, version.mode, bytes)).filter(|content| content.version == *version)
    }

    pub fn keep_only(&mut self, used: &HashSet<&str>) {
        self.in_memory.retain(|name, _| used.contains(name.as_str()));
        for entry in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if !entry.file_name().to_str().is_some_and(|name| used.contains(name)) {
                best_effort(std::fs::remove_file(entry.path()), "it only takes room");
            }
        }
    }
}
