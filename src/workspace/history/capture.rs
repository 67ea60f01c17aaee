//! Comparing a scan of the tree with the index, and storing the contents that are new.

use super::archive::Archive;
use super::ignores::Ignores;
use super::index::IndexEntry;
use super::journal::Change;
use super::metadata::{settled_stamp, stamp, stat_all};
use super::node::{Node, Shape};
use super::store::{self, Hash, footprint};
use crate::protocol::error::Context;
use crate::protocol::guard::PLACEHOLDER_MODE;
use crate::protocol::text::{count, size};
use crate::protocol::{Code, Result};
use crate::sys::dir::{self, STAGING_PREFIX};
use crate::workspace::changes::{Scan, ScanEntry, WatchedTree};
use crate::workspace::guards::secrets::Secrets;
use rustix::fs::{FileType, Stat};
use sha2::{Digest, Sha256};
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

/// Files up to this size are read into memory, and larger ones copied.
const SMALL_FILE: u64 = 256 << 10;
const PATHS_PER_REPORT: usize = 256;

/// The workspace that history records.
pub struct Source<'a> {
    pub tree: &'a WatchedTree,
    pub secrets: &'a Secrets,
    /// Called with how many paths are done of how many. Returning false abandons the work.
    pub progress: &'a dyn Fn(usize, usize) -> bool,
}

/// The hash and length of content that the store holds, or `None` if it was left out.
type StoredContent = Option<(Hash, u64)>;

/// What differs between `scan` and the index. Until the index is complete, what is found goes straight into it.
pub fn changes(archive: &mut Archive, ignores: &Ignores, source: &Source<'_>, scan: &Scan) -> Result<Vec<Change>> {
    let mut matcher = ignores.matcher();
    let is_tracked = |found: &&ScanEntry| {
        matches!(found.kind, FileType::RegularFile | FileType::Symlink | FileType::Directory)
            && !found.path.file_name().is_some_and(|name| name.as_bytes().starts_with(STAGING_PREFIX.as_bytes()))
            && !matcher.is_ignored(&found.path, found.kind)
    };
    let tracked: Vec<&ScanEntry> = scan.found.iter().filter(is_tracked).collect();
    let mut comparison =
        Comparison { archive, source, changes: Vec::new(), left_out: Vec::new(), is_store_full: false };
    let present = comparison.compare_found(scan, &tracked)?;
    comparison.find_removed(scan, present, ignores);
    comparison.report_left_out();
    Ok(comparison.changes)
}

/// The comparison of one scan with the index, while it is under way.
struct Comparison<'a> {
    archive: &'a mut Archive,
    source: &'a Source<'a>,
    changes: Vec<Change>,
    /// The files whose content was not stored, each with its size.
    left_out: Vec<String>,
    /// True once dropping entries can free no more room.
    is_store_full: bool,
}

impl Comparison<'_> {
    /// Notes what was added or modified. Returns the paths of `tracked` that still exist.
    fn compare_found<'s>(&mut self, scan: &Scan, tracked: &[&'s ScanEntry]) -> Result<HashSet<&'s OsStr>> {
        let now = SystemTime::now();
        let real_modes: HashMap<&Path, u32> = scan.opened.iter().map(|(path, mode)| (&**path, *mode)).collect();
        let mut present = HashSet::with_capacity(tracked.len());
        for (done, (found, stat)) in tracked.iter().zip(stat_all(&self.source.tree.root, tracked)).enumerate() {
            if (done + 1) % PATHS_PER_REPORT == 0 && !(self.source.progress)(done, tracked.len()) {
                return Err(Code::Cancelled.into());
            }
            if stat.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied) {
                continue;
            }
            present.insert(found.path.as_os_str());
            let Ok(mut stat) = stat else { continue };
            let indexed = self.archive.index().get(&found.path);
            if !found.named && indexed.is_some_and(|indexed| indexed.stamp == stamp(&stat)) {
                continue;
            }
            if let Some(mode) = real_modes.get(&*found.path) {
                stat.st_mode = stat.st_mode & !0o7777 | mode;
            }
            let (before, stamp) = (indexed.map(|indexed| indexed.node), settled_stamp(&stat, now));
            let after =
                self.node_at(&found.path, &stat, before).doing(format_args!("record {}", found.path.display()))?;
            if after == before || !self.archive.index().is_complete() {
                self.archive.set_unrecorded(&found.path, after.map(|node| IndexEntry { node, stamp }));
            } else {
                self.changes.push(Change { path: (&found.path).into(), before, after, stamp });
            }
        }
        Ok(present)
    }

    /// Notes as deleted what the index has within the scan's scopes and the scan did not find. A path that is now
    /// ignored only leaves the index.
    fn find_removed(&mut self, scan: &Scan, present: HashSet<&OsStr>, ignores: &Ignores) {
        let unscannable: HashSet<&Path> = scan.unscannable.iter().map(|folder| &**folder).collect();
        let (index, mut matcher) = (self.archive.index(), ignores.matcher());
        let (mut seen, mut ignored) = (present, Vec::new());
        for (scope, &is_deep) in &scan.scopes {
            let own = index.node(scope).map(|node| (&**scope, node));
            for (path, node) in own.into_iter().chain(index.below(scope).take_while(|_| is_deep)) {
                if !seen.insert(path.as_os_str()) || path.ancestors().any(|part| unscannable.contains(part)) {
                    continue;
                }
                let kind = if node.shape == Shape::Folder { FileType::Directory } else { FileType::RegularFile };
                if matcher.is_ignored(path, kind) {
                    ignored.push(path.to_owned());
                } else {
                    self.changes.push(Change { path: path.into(), before: Some(node), after: None, stamp: 0 });
                }
            }
        }
        for path in ignored {
            self.archive.set_unrecorded(&path, None);
        }
    }

    fn report_left_out(&mut self) {
        let Some((first, others)) = self.left_out.split_first() else { return };
        let others =
            if others.is_empty() { String::new() } else { format!(" and {}", count(others.len(), "other file")) };
        self.archive.add_notice(format!(
            "history does not hold {first}{others}; raise history.maxBytes, and see `realm history --left-out`"
        ));
    }

    /// What is at `path` now, with its content stored. An error is the store's, never the workspace's.
    fn node_at(&mut self, path: &Path, stat: &Stat, before: Option<Node>) -> io::Result<Option<Node>> {
        let (root, length) = (&self.source.tree.root, stat.st_size as u64);
        let is_too_large = length > self.archive.largest_file();
        let (shape, stored) = match dir::kind(stat) {
            FileType::Directory => {
                let node = Node::new(Shape::Folder, stat, Default::default());
                return Ok((node.mode != PLACEHOLDER_MODE).then_some(node));
            }
            FileType::Symlink => match root.read_link(path) {
                Ok(target) if !is_too_large => (Shape::Link, self.store_bytes(target.as_os_str().as_bytes())?),
                _ => (Shape::Link, None),
            },
            _ => match root.file(path) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(Some(Node::unstored(stat))),
                Err(_) => return Ok(None),
                // Of a hidden file, history keeps only that it no longer holds what it held before it was hidden.
                Ok((file, opened)) if self.is_hidden(path, &file, &opened) => {
                    return Ok(before.map(|_| Node::unstored(stat)));
                }
                Ok(_) if is_too_large => (Shape::File, None),
                Ok((file, _)) if length > SMALL_FILE => (Shape::File, self.store_large_file(file, length, before)?),
                Ok((file, _)) => (Shape::File, self.store_small_file(file, length)?),
            },
        };
        let Some(content) = stored else {
            self.left_out.push(format!("{} ({})", path.display(), size(length)));
            return Ok(Some(Node::unstored(stat)));
        };
        Ok(Some(Node::new(shape, stat, content)))
    }

    fn is_hidden(&self, path: &Path, file: &File, stat: &Stat) -> bool {
        let secrets = self.source.secrets;
        secrets.hides(path).is_some() || secrets.hides_inode(stat.st_ino, file).is_some()
    }

    fn store_small_file(&mut self, file: File, length: u64) -> io::Result<StoredContent> {
        // One spare byte lets the read that finds the end go ahead without growing the buffer.
        let mut content = Vec::with_capacity(length as usize + 1);
        match file.take(SMALL_FILE).read_to_end(&mut content) {
            Ok(_) => self.store_bytes(&content),
            Err(_) => Ok(None),
        }
    }

    fn store_bytes(&mut self, content: &[u8]) -> io::Result<StoredContent> {
        let (hash, size) = (Sha256::digest(content).into(), content.len() as u64);
        if !self.archive.store().has(&hash, size) {
            if !self.find_room(size)? {
                return Ok(None);
            }
            self.archive.put(&hash, content)?;
        }
        Ok(Some((hash, size)))
    }

    /// Storing a file hashes the copy. So it is hashed beforehand only where that may save the copy, or save dropping
    /// entries to make room for it.
    fn store_large_file(&mut self, mut file: File, length: u64, before: Option<Node>) -> io::Result<StoredContent> {
        let may_be_unchanged = before.is_some_and(|before| before.size == length);
        if may_be_unchanged || !self.archive.has_room_for(length) {
            let Ok((hash, size)) = store::digest(&mut file) else { return Ok(None) };
            if self.archive.store().has(&hash, size) {
                return Ok(Some((hash, size)));
            }
            file.rewind()?;
        }
        if self.find_room(length)? { self.archive.put_file(&mut file, length).map(Some) } else { Ok(None) }
    }

    /// Whether `size` bytes fit in the store, after dropping old entries if need be.
    fn find_room(&mut self, size: u64) -> io::Result<bool> {
        if !self.archive.has_room_for(size) && !self.is_store_full {
            self.archive.make_room(footprint(size), &self.changes).map_err(io::Error::other)?;
            self.is_store_full = self.archive.journal().headers().is_empty() || !self.archive.has_room_for(size);
        }
        Ok(self.archive.has_room_for(size))
    }
}
