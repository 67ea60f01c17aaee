//! A history's index, entries and stored contents, kept in step and within `history.maxBytes`.

use super::cause::{Cause, Kind};
use super::faults;
use super::index::{Index, IndexEntry};
use super::journal::{Header, Journal};
use super::node::Change;
use super::store::{Hash, Store};
use crate::protocol::error::Context;
use crate::protocol::text::count;
use crate::protocol::{Code, Result};
use crate::sys::dir::{self, Durability};
use crate::sys::{best_effort, file};
use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub const INDEX_FILE: &str = "index";
pub const ENTRIES_FOLDER: &str = "entries";
pub const PACKS_FOLDER: &str = "packs";
pub const IGNORES_FILE: &str = "ignores.json";
/// An empty file. Whatever is older than it is on the disk itself, and not just in the kernel's cache.
const SYNCED_FILE: &str = "synced";
const READING: &str = "read the history store";
const MAX_ENTRIES: usize = 10_000;
const LARGEST_FILE: u64 = 1 << 30;
/// Entries are dropped when history passes the first percentage of its limit, until it is under the second.
const FULL: u64 = 95;
const TRIMMED: u64 = 85;

pub struct Archive {
    folder: PathBuf,
    pub index: Index,
    pub journal: Journal,
    pub store: Store,
    max_bytes: u64,
    /// What history took after the last trim. It may have been unable to get below the limit.
    trimmed_bytes: u64,
    pub notices: Vec<String>,
}

pub fn open_store(folder: &Path, max_bytes: u64, notices: &mut Vec<String>) -> Result<Store> {
    // Room is won back a pack at a time, so a small history has small packs.
    Store::open(folder.join(PACKS_FOLDER), (max_bytes / 16).min(32 << 20), notices)
}

impl Archive {
    pub fn open(folder: &Path, max_bytes: u64) -> Result<Self> {
        let mut notices = Vec::new();
        let mut index = match Index::load(&folder.join(INDEX_FILE)) {
            Err(error) if error.code == Code::HistoryDamaged => {
                notices.push(format!("{} [{}]; it is made again from the present files", error.summary(), error.code));
                Index::default()
            }
            loaded => loaded?,
        };
        let mut journal = Journal::open(folder.join(ENTRIES_FOLDER))?;
        let store = open_store(folder, max_bytes, &mut notices)?;
        // The index is saved only now and then, so the entries written since are replayed into it.
        let saved_at = index.saved_at();
        if !index.is_complete() {
            index = Index::default();
        }
        for header in journal.headers().iter().filter(|header| header.sequence > saved_at.sequence) {
            if index.is_complete() {
                let replay =
                    |change: Change| index.set(&change.path, change.after.map(|node| IndexEntry { node, stamp: 0 }));
                best_effort(journal.read(header, replay), "the next scan finds what a damaged entry held");
            }
        }
        journal.resume_from(saved_at);
        index.distrust(|node| node.object().is_some_and(|hash| !store.has(&hash)));
        Ok(Self { folder: folder.into(), index, journal, store, max_bytes, trimmed_bytes: 0, notices })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn bytes(&self) -> u64 {
        self.store.bytes() + self.journal.bytes() + self.index.bytes()
    }

    /// That percentage of `history.maxBytes`.
    pub fn share(&self, percent: u64) -> u64 {
        (u128::from(self.max_bytes) * u128::from(percent) / 100).try_into().unwrap_or(u64::MAX)
    }

    /// The size above which a file's content is never stored.
    pub fn largest_file(&self) -> u64 {
        LARGEST_FILE.min(self.max_bytes / 4)
    }

    /// Adds an entry with no changes.
    pub fn mark(&mut self, cause: &Cause) -> Result<Header> {
        let header = self.journal.append(cause, std::iter::empty());
        self.journal.write().map(|()| header)
    }

    pub fn save_index(&mut self) -> Result<()> {
        self.index.save(&self.folder.join(INDEX_FILE), self.journal.position(), Durability::Cached)
    }

    /// Saves everything that is only in memory, or that speeds up the next opening.
    pub fn save(&mut self) -> Result<()> {
        self.journal.write()?;
        self.save_index()?;
        self.store.save_indexes().doing("save the history store's index")
    }

    /// Returns once what the index says, every entry and every stored copy would survive a power cut.
    pub fn sync(&mut self) -> Result<()> {
        self.journal.write()?;
        self.sync_files().doing("put history on the disk")?;
        // Writing the index costs as much as the tree is large, and opening replays the entries into it.
        if self.index.is_ahead_of_entries() { self.sync_index() } else { Ok(()) }
    }

    /// The entries must be on the disk first. An index that had more than they do would hide their loss from the next scan.
    fn sync_index(&mut self) -> Result<()> {
        self.index.save(&self.folder.join(INDEX_FILE), self.journal.position(), Durability::Synced)
    }

    fn sync_files(&self) -> io::Result<()> {
        let marker = self.folder.join(SYNCED_FILE);
        let modified = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
        // A marker from the future means that the clock has been set back.
        let synced_at = modified(&marker).filter(|time| *time <= SystemTime::now());
        let mut paths = Vec::new();
        for folder in [ENTRIES_FOLDER, PACKS_FOLDER, ""].map(|name| self.folder.join(name)) {
            paths.extend(folder.read_dir()?.flatten().map(|entry| entry.path()).chain([folder]));
        }
        paths.retain(|path| modified(path) >= synced_at);
        faults::point()?;
        file::sync_each(paths.iter().map(File::open))?;
        // File times are coarse, so what is written next could otherwise look older than the marker.
        File::create(marker)?.set_modified(SystemTime::now() - Duration::from_secs(2))
    }

    /// The objects that hold the present files, and the room that they and the index take. No eviction frees it.
    pub fn present_objects(&self) -> io::Result<(HashSet<Hash>, u64)> {
        let (mut reached, none) = (HashSet::new(), HashSet::new());
        let objects = self.index.nodes().filter_map(|(_, node)| node.object());
        let bytes = objects.map(|hash| self.store.reach(&hash, &none, &mut reached)).sum::<io::Result<u64>>()?;
        Ok((reached, bytes + self.index.bytes()))
    }

    /// The objects of an entry that are not `known`, and the room that they and the entry take.
    fn entry_objects(&self, header: &Header, known: &HashSet<Hash>) -> Result<(HashSet<Hash>, u64)> {
        let (mut reached, mut objects) = (HashSet::new(), Vec::new());
        match self.journal.read(header, |change| objects.extend(change.nodes().filter_map(|node| node.object()))) {
            // A damaged entry can restore nothing anyway.
            Err(error) if error.code == Code::HistoryDamaged => {}
            read => read?,
        }
        let bytes = objects.iter().map(|hash| self.store.reach(hash, known, &mut reached)).sum::<io::Result<u64>>();
        Ok((reached, bytes.doing(READING)? + header.bytes))
    }

    /// Drops the oldest entries if history is full, and says so. The objects in `in_use` stay.
    pub fn trim(&mut self, in_use: &[Hash]) -> Result<()> {
        let is_full = self.bytes() > self.share(FULL).max(self.trimmed_bytes.saturating_add(self.share(100 - FULL)));
        if !is_full && self.journal.headers().len() <= MAX_ENTRIES {
            return Ok(());
        }
        // A dropped entry can no longer be replayed into the index.
        self.sync().and_then(|()| self.sync_index())?;
        let (mut used, mut total) = self.present_objects().doing(READING)?;
        used.extend(in_use);
        let newest_first = || self.journal.headers().iter().rev().take(MAX_ENTRIES * 9 / 10);
        // What a plain undo would take back stays, unless history would then take over twice its limit.
        let last_work =
            newest_first().position(|header| header.listed && matches!(header.kind, Kind::Call | Kind::Undo));
        let mut kept = 0;
        for header in newest_first() {
            let (own, bytes) = self.entry_objects(header, &used)?;
            total += bytes;
            let is_needed = last_work.is_some_and(|last| kept <= last) && (kept == 0 || total <= self.share(200));
            if total > self.share(TRIMMED) && !is_needed {
                break;
            }
            used.extend(own);
            kept += 1;
        }
        let dropped = self.journal.keep_newest(kept)?;
        self.notices.extend(eviction_notice(&dropped));
        let target = self.share(TRIMMED).saturating_sub(self.journal.bytes() + self.index.bytes());
        let collected = self.store.keep_only(&used, target).doing("trim the history store");
        self.trimmed_bytes = Some(self.bytes()).filter(|bytes| *bytes > self.share(FULL)).unwrap_or(0);
        collected
    }
}

fn eviction_notice(dropped: &[Header]) -> Option<String> {
    let (first, last) = (dropped.first()?.id, dropped.last()?.id);
    let entries = if first == last { format!("entry {last} was") } else { format!("entries {first} to {last} were") };
    let checkpoints = match dropped.iter().filter(|header| header.kind == Kind::Checkpoint).count() {
        0 => String::new(),
        number => format!(", with {}", count(number, "checkpoint")),
    };
    Some(format!("history is full, so {entries} dropped{checkpoints}; history.maxBytes sets its size"))
}

/// Makes the folder of a history, and removes the temporary files of writes that a crash cut short.
pub fn prepare_folder(folder: &Path) -> Result<()> {
    dir::make_private(folder).doing("make the history folder")?;
    for folder in [folder, &folder.join(ENTRIES_FOLDER), &folder.join(PACKS_FOLDER)] {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(dir::STAGING_PREFIX.as_bytes()) {
                best_effort(std::fs::remove_file(entry.path()), "it is only litter");
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::history::{Node, Shape};

    #[test]
    fn what_was_synced_is_there_after_a_crash_whether_or_not_an_entry_has_it() {
        let folder = tempfile::tempdir().unwrap();
        let (open, node) =
            (|| Archive::open(folder.path(), 1 << 30).unwrap(), Node::without_identity(Shape::Folder, 0o755));
        let (saved, entry) =
            (|| std::fs::read(folder.path().join(INDEX_FILE)).unwrap(), Some(IndexEntry { node, stamp: 1 }));
        let mut archive = open();
        archive.index.complete();
        archive.sync().unwrap();
        let first = saved();

        let change = Change { path: "recorded".into(), before: None, after: Some(node) };
        archive.journal.append(&Cause::outside(), [&change].into_iter());
        archive.index.set_as_recorded("recorded", entry);
        archive.sync().unwrap();
        assert!(saved() == first && open().index.node("recorded".as_ref()) == Some(node));

        archive.index.set("unrecorded", entry);
        archive.sync().unwrap();
        assert!(open().index.node("unrecorded".as_ref()) == Some(node));
    }
}
