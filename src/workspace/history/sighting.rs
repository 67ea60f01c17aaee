//! Looking at many paths at once: has each changed, and if it is a small file, what does it hold now?

use super::archive::Archive;
use super::coverage::Coverage;
use super::index::IndexEntry;
use super::node::{Gap, Node, Shape};
use super::store::{Content, LARGEST_CHUNK, Object, hash_chunk};
use crate::protocol::guard::PLACEHOLDER_MODE;
use crate::sys::dir::{self, Dir};
use crate::sys::parallel;
use crate::workspace::changes::{ScanEntry, is_refusal};
use crate::workspace::guards::secrets::Secrets;
use crate::workspace::metadata::Metadata;
use rustix::fs::{FileType, OFlags};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// How many paths are looked at together. Their contents are in memory at once.
pub const BATCH: usize = 1024;

/// New files that have been stored and not recorded yet.
pub type ReadFiles = HashMap<OsString, IndexEntry>;

pub enum Sighting {
    /// It is as the index has it, or cannot be looked at.
    Unchanged,
    /// Nothing that history records is there.
    Absent,
    /// `object` is its content, if the store lacks that.
    Read { node: Node, metadata: Metadata, object: Option<Object> },
    /// It was read ahead, and has not changed since.
    ReadAhead(Node, Metadata),
    /// A file of more than one chunk, which has not been read.
    Large(Metadata),
}

#[derive(Clone, Copy)]
pub struct Looker<'a> {
    pub root: &'a Dir,
    pub archive: &'a Archive,
    pub secrets: &'a Secrets,
    pub read: &'a ReadFiles,
}

impl Looker<'_> {
    /// One sighting for each of `entries`, made on several threads when there are many.
    pub fn look_at_all(self, entries: &[(&ScanEntry, Coverage)]) -> Vec<Sighting> {
        parallel::share_out(entries, |part| self.look_at_each(part))
    }

    /// Neighbours in a scan mostly share a folder, so the last folder is kept open.
    pub fn look_at_each(self, entries: &[(&ScanEntry, Coverage)]) -> Vec<Sighting> {
        let mut last: Option<(&OsStr, Dir)> = None;
        let mut sightings = Vec::with_capacity(entries.len());
        for &(entry, coverage) in entries {
            let sighting = dir::split(&entry.path).and_then(|(parent, name)| {
                let folder = match last.take() {
                    Some((path, folder)) if path == parent.as_os_str() => folder,
                    _ => self.root.dir(parent)?,
                };
                let sighting = self.look(&folder, name, entry, coverage);
                last = Some((parent.as_os_str(), folder));
                sighting
            });
            sightings.push(sighting.unwrap_or_else(|error| match is_refusal(&error) {
                true => Sighting::Unchanged,
                false => Sighting::Absent,
            }));
        }
        sightings
    }

    fn look(self, folder: &Dir, name: &Path, entry: &ScanEntry, coverage: Coverage) -> io::Result<Sighting> {
        let (indexed, is_skipped) = (self.archive.index.get(&entry.path), coverage == Coverage::Skipped);
        if indexed.is_none() && entry.kind == FileType::RegularFile && !is_skipped {
            let read = self.read.get(entry.path.as_os_str()).filter(|read| self.archive.store.has(&read.node.hash));
            if let Some(&IndexEntry { node, stamp }) = read.filter(|_| self.secrets.hides(&entry.path).is_none())
                && let Some(metadata) = Metadata::at(folder, name).ok().filter(|now| now.stamp() == stamp)
            {
                return Ok(Sighting::ReadAhead(node, metadata));
            }
            return self.look_in_file(folder, name, &entry.path);
        }
        let metadata = Metadata::at(folder, name)?;
        let is_unchanged = indexed.is_some_and(|indexed| {
            let was_skipped = indexed.node.is_skipped() && indexed.node.gap() != Some(Gap::Secret);
            indexed.stamp == metadata.stamp() && was_skipped == is_skipped
        });
        let unread = |node| Sighting::Read { node, metadata, object: None };
        Ok(match metadata.kind {
            _ if is_unchanged && !entry.named => Sighting::Unchanged,
            FileType::Directory if u32::from(metadata.mode) == PLACEHOLDER_MODE => Sighting::Absent,
            FileType::Directory if is_skipped => unread(Node::folder(Shape::SkippedFolder, &metadata)),
            FileType::Directory => unread(Node::folder(Shape::Folder, &metadata)),
            FileType::RegularFile | FileType::Symlink if is_skipped => unread(Node::unstored(Gap::Skipped, &metadata)),
            FileType::Symlink => self.read(Shape::Link, metadata, folder.read_link(name)?.as_os_str().as_bytes()),
            FileType::RegularFile => self.look_in_file(folder, name, &entry.path)?,
            _ => Sighting::Absent,
        })
    }

    fn look_in_file(self, folder: &Dir, name: &Path, path: &Path) -> io::Result<Sighting> {
        let left_out = |gap, metadata| Sighting::Read { node: Node::unstored(gap, &metadata), metadata, object: None };
        let file = match folder.open_at(name, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY) {
            Ok(file) => File::from(file),
            Err(error) if is_refusal(&error) => {
                let gap = if self.secrets.hides(path).is_some() { Gap::Secret } else { Gap::Unreadable };
                return Ok(left_out(gap, Metadata::at(folder, name)?));
            }
            Err(error) => return Err(error),
        };
        let metadata = Metadata::of(&file)?;
        Ok(if metadata.kind != FileType::RegularFile {
            // It was replaced after the scan, so the next scan names it.
            Sighting::Unchanged
        } else if is_hidden(self.secrets, path, &file, &metadata) {
            left_out(Gap::Secret, metadata)
        } else if metadata.size > self.archive.largest_file() {
            left_out(Gap::TooLarge, metadata)
        } else if metadata.size > LARGEST_CHUNK as u64 {
            Sighting::Large(metadata)
        } else {
            let mut content = Vec::with_capacity(metadata.size as usize);
            match file.take(metadata.size).read_to_end(&mut content) {
                Ok(_) => self.read(Shape::File, metadata, &content),
                Err(_) => left_out(Gap::Unreadable, metadata),
            }
        })
    }

    fn read(self, shape: Shape, metadata: Metadata, bytes: &[u8]) -> Sighting {
        let hash = hash_chunk(bytes);
        let object = (!self.archive.store.has(&hash)).then(|| Object::chunk(hash, bytes));
        Sighting::Read {
            node: Node::stored(shape, &metadata, Content { hash, size: bytes.len() as u64 }),
            metadata,
            object,
        }
    }
}

/// Whether the open file at `path` is a secret, under this name or an earlier one.
pub fn is_hidden(secrets: &Secrets, path: &Path, file: &File, metadata: &Metadata) -> bool {
    secrets.hides(path).is_some() || secrets.hides_inode(metadata.inode, file).is_some()
}
