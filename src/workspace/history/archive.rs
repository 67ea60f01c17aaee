//! A history's index, entries and stored contents, kept in step and within `history.maxBytes`.

use super::index::{Index, IndexEntry};
use super::journal::{Change, Header, Journal, Kind};
use super::store::{Hash, Store, footprint};
use crate::protocol::error::Context;
use crate::protocol::{Code, Result};
use crate::sys::dir;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

const MAX_ENTRIES: usize = 10_000;
const LARGEST_FILE: u64 = 1 << 30;
const INDEX_FILE: &str = "index";

pub struct Archive {
    index_file: PathBuf,
    index: Index,
    journal: Journal,
    store: Store,
    max_bytes: u64,
    notices: Vec<String>,
}

impl Archive {
    pub fn open(folder: &Path, max_bytes: u64) -> Result<Self> {
        dir::make_private(folder).doing("make the history folder")?;
        let mut journal = Journal::open(folder.join("entries"))?;
        let (index_file, mut notices) = (folder.join(INDEX_FILE), Vec::new());
        let mut index = match Index::load(&index_file) {
            Err(error) if error.code == Code::HistoryDamaged => {
                notices.push(format!("{}; history starts again from the present files", error.summary()));
                Index::default()
            }
            loaded => loaded?,
        };
        // The index is saved only now and then, so the entries written since are replayed into it.
        let saved_at = index.saved_at();
        if index.is_complete() {
            for header in journal.headers().iter().filter(|header| header.sequence > saved_at.sequence) {
                index.apply(&journal.changes(header).unwrap_or_default());
            }
        }
        journal.resume_from(saved_at);
        Ok(Self { index_file, index, journal, store: Store::open(folder)?, max_bytes, notices })
    }

    pub fn has_index(folder: &Path) -> bool {
        folder.join(INDEX_FILE).exists()
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn bytes(&self) -> u64 {
        self.store.bytes() + self.journal.bytes() + self.index.bytes()
    }

    pub fn add_notice(&mut self, notice: String) {
        self.notices.push(notice);
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Changes the index with no entry: for the first checkpoint, a new stamp, or a path that is now ignored.
    pub fn set_unrecorded(&mut self, path: &Path, entry: Option<IndexEntry>) {
        self.index.set(path, entry);
    }

    /// Ends the first checkpoint. From now on every change is an entry.
    pub fn complete_index(&mut self) -> Result<()> {
        self.index.complete();
        self.save_all()
    }

    pub fn append(&mut self, kind: Kind, label: &str, changes: &[Change]) -> Result<Header> {
        let header = self.journal.append(kind, label, changes)?;
        self.index.apply(changes);
        if self.journal.headers().len() > MAX_ENTRIES || self.bytes() > self.max_bytes {
            self.make_room(0, &[])?;
        }
        Ok(header)
    }

    pub fn save_index(&mut self) -> Result<()> {
        self.index.save(&self.index_file, self.journal.position())
    }

    pub fn save_all(&mut self) -> Result<()> {
        self.save_index()?;
        self.store.save_usage()
    }

    /// The size above which a file's content is never stored.
    pub fn largest_file(&self) -> u64 {
        LARGEST_FILE.min(self.max_bytes / 4)
    }

    /// Whether content of `size` bytes fits, with a twentieth of the limit left for the entry itself.
    pub fn has_room_for(&self, size: u64) -> bool {
        self.bytes() + footprint(size) <= self.max_bytes / 20 * 19
    }

    pub fn put(&mut self, hash: &Hash, content: &[u8]) -> io::Result<()> {
        self.store.put(hash, content)
    }

    pub fn put_file(&mut self, file: &mut File, size: u64) -> io::Result<(Hash, u64)> {
        self.store.put_file(file, size)
    }

    /// Drops the oldest entries until `needed` more bytes fit with a tenth to spare, and removes the contents that only
    /// they used. `pending` are changes that no entry holds yet.
    pub fn make_room(&mut self, needed: u64, pending: &[Change]) -> Result<()> {
        // A dropped entry can no longer be replayed into the index.
        self.save_index()?;
        let mut used: HashMap<Hash, u64> = self.index.nodes().filter_map(|(_, node)| node.object()).collect();
        used.extend(pending.iter().flat_map(Change::objects));
        let mut total = used.values().sum::<u64>() + self.index.bytes() + needed;
        let mut kept = 0;
        for header in self.journal.headers().iter().rev().take(MAX_ENTRIES * 9 / 10) {
            let changes = self.journal.changes(header).unwrap_or_default();
            let own: HashMap<_, _> =
                changes.iter().flat_map(Change::objects).filter(|(hash, _)| !used.contains_key(hash)).collect();
            total += header.bytes + own.values().sum::<u64>();
            // The newest entry may use the spare tenth too.
            let limit = if kept == 0 { self.max_bytes } else { self.max_bytes / 10 * 9 };
            if total > limit {
                break;
            }
            used.extend(own);
            kept += 1;
        }
        if let Some(id) = self.journal.keep_newest(kept)? {
            self.add_notice(format!(
                "history is full, so entries up to {id} were dropped; history.maxBytes sets its size"
            ));
        }
        self.store.keep_only(&used)
    }
}
