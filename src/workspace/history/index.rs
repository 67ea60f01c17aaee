//! The last known state of each path.

use super::journal::Position;
use super::node::{Gap, Node};
use super::rows::{self, path_bytes};
use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::sys::dir::Durability;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// About what a row takes in the file.
const ROW_BYTES: u64 = 64;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct IndexEntry {
    pub node: Node,
    /// A hash of the file's metadata when it was read. Zero means that it must be read again.
    #[serde(with = "postcard::fixint::le")]
    pub stamp: u64,
}

#[derive(Serialize, Deserialize)]
struct Row {
    #[serde(with = "path_bytes")]
    path: PathBuf,
    entry: IndexEntry,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct IndexHeader {
    /// The last journal entry that the saved index includes.
    saved_at: Position,
    /// Whether the first checkpoint has been taken.
    is_complete: bool,
    /// True from a migration until the next scan. Format 1 left out all that git ignores.
    lacks_ignored_data: bool,
}

#[derive(Default)]
pub struct Index {
    header: IndexHeader,
    rows: BTreeMap<Box<OsStr>, IndexEntry>,
    is_changed: bool,
    /// True if it has a change that replaying the entries into the saved index would not bring back. Stamps do not count.
    is_ahead_of_entries: bool,
    /// Goes up whenever a path gains or loses its cover, so that a summary of those paths can be kept.
    gaps_version: u64,
}

impl Index {
    pub fn load(file: &Path) -> Result<Self> {
        if !file.exists() {
            return Ok(Self::default());
        }
        let (header, rows) = rows::open::<IndexHeader, Row>(file)?;
        let rows = rows.map(|row| row.map(|Row { path, entry }| (path.into_os_string().into(), entry)));
        Ok(Self { header, rows: rows.collect::<Result<_>>()?, ..Self::default() })
    }

    pub fn is_complete_in(file: &Path) -> bool {
        rows::open::<IndexHeader, Row>(file).is_ok_and(|(header, _)| header.is_complete)
    }

    /// Writes it if it has changed since it was last saved.
    pub fn save(&mut self, file: &Path, position: Position, durability: Durability) -> Result<()> {
        if self.is_changed {
            let header = IndexHeader { saved_at: position, ..self.header };
            let rows = self.entries().map(|(path, entry)| Row { path: path.into(), entry });
            rows::write(file, durability, &header, rows).doing("save the history index")?;
            (self.header, self.is_changed, self.is_ahead_of_entries) = (header, false, false);
        }
        Ok(())
    }

    pub fn is_ahead_of_entries(&self) -> bool {
        self.is_ahead_of_entries
    }

    pub fn bytes(&self) -> u64 {
        self.rows.len() as u64 * ROW_BYTES
    }

    pub fn saved_at(&self) -> Position {
        self.header.saved_at
    }

    pub fn is_complete(&self) -> bool {
        self.header.is_complete
    }

    /// An empty index, to be filled from one of format 1.
    pub fn for_migration() -> Self {
        Self {
            header: IndexHeader { lacks_ignored_data: true, ..IndexHeader::default() },
            is_changed: true,
            ..Self::default()
        }
    }

    /// It is true only once.
    pub fn take_lacks_ignored_data(&mut self) -> bool {
        self.is_changed |= self.header.lacks_ignored_data;
        self.is_ahead_of_entries |= self.header.lacks_ignored_data;
        std::mem::take(&mut self.header.lacks_ignored_data)
    }

    pub fn complete(&mut self) {
        (self.header.is_complete, self.is_changed, self.is_ahead_of_entries) = (true, true, true);
    }

    pub fn gaps_version(&self) -> u64 {
        self.gaps_version
    }

    pub fn node(&self, path: &Path) -> Option<Node> {
        self.get(path).map(|entry| entry.node)
    }

    pub fn get(&self, path: &Path) -> Option<IndexEntry> {
        self.rows.get(path.as_os_str()).copied()
    }

    pub fn set(&mut self, path: impl Into<PathBuf> + AsRef<OsStr>, entry: Option<IndexEntry>) {
        let old = self.set_as_recorded(path, entry);
        self.is_ahead_of_entries |= old.map(|old| old.node) != entry.map(|entry| entry.node);
    }

    /// For a change that an entry has too. Returns what was there.
    pub fn set_as_recorded(
        &mut self,
        path: impl Into<PathBuf> + AsRef<OsStr>,
        entry: Option<IndexEntry>,
    ) -> Option<IndexEntry> {
        let old = match entry {
            Some(entry) => self.rows.insert(path.into().into_os_string().into(), entry),
            None => self.rows.remove(path.as_ref()),
        };
        let gap = |entry: Option<IndexEntry>| {
            let node = entry?.node;
            (node.gap().is_some() || node.is_skipped()).then_some((node.shape, node.size))
        };
        self.gaps_version += u64::from(gap(old) != gap(entry));
        self.is_changed |= old != entry;
        old
    }

    /// Has each file read again whose stored copy `is_lost`, as a power cut can leave one.
    pub fn distrust(&mut self, is_lost: impl Fn(&Node) -> bool) {
        for entry in self.rows.values_mut().filter(|entry| is_lost(&entry.node)) {
            entry.stamp = 0;
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Path, IndexEntry)> {
        self.rows.iter().map(|(path, entry)| (Path::new(path), *entry))
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Path, Node)> {
        self.entries().map(|(path, entry)| (path, entry.node))
    }

    /// The files whose content history does not hold, secrets aside.
    pub fn gaps(&self) -> impl Iterator<Item = (&Path, Node, Gap)> {
        self.nodes().filter_map(|(path, node)| Some((path, node, node.gap().filter(|gap| *gap != Gap::Secret)?)))
    }

    /// Everything below `folder`.
    pub fn below(&self, folder: &Path) -> impl Iterator<Item = (&Path, Node)> + use<'_> {
        let prefix = folder.join("").into_os_string();
        let rows = self.rows.range::<OsStr, _>((Bound::Included(&*prefix), Bound::Unbounded));
        rows.take_while(move |(path, _)| path.as_bytes().starts_with(prefix.as_bytes()))
            .map(|(path, entry)| (Path::new(path), entry.node))
    }
}
