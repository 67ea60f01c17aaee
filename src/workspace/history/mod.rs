//! What changed in a workspace, and taking it back.
//!
//! The index holds the last known state of every path. Each sync compares the paths that may have changed with it,
//! stores new contents by hash, and appends an entry that says what each path was and became.

mod capture;
pub mod diff;
mod ignores;
mod index;
pub mod journal;
mod patch;
mod restore;
mod select;
mod store;
pub mod undo;

use crate::protocol::error::Context;
use crate::protocol::{Code, Result};
use crate::sys::dir;
pub use capture::{Cause, Claims, Source};
pub use ignores::GitFacts;
use ignores::Ignores;
use index::Index;
use journal::{Change, Header, Journal, Kind};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use store::Store;

const MAX_ENTRIES: usize = 10_000;

/// The answer to `realm history`.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub entries: Vec<Header>,
    pub bytes: u64,
    /// The paths whose content is not stored.
    pub left_out: Vec<String>,
}

pub struct History {
    folder: PathBuf,
    index: Index,
    journal: Journal,
    store: Store,
    ignores: Ignores,
    max_bytes: u64,
    /// Things that the user should be told, such as a file that was left out.
    notices: Vec<String>,
}

impl History {
    pub fn open(folder: &Path, max_bytes: u64, git: GitFacts) -> Result<Self> {
        dir::make_private(folder).doing("make the history folder")?;
        let mut journal = Journal::open(folder.join("entries"))?;
        let mut notices = Vec::new();
        let mut index = Index::load(&folder.join("index")).or_else(|error| {
            notices.push(format!("{}; history starts again from the present files", error.summary()));
            if error.code == Code::HistoryDamaged { Ok(Index::default()) } else { Err(error) }
        })?;
        // The index is saved only now and then. The entries since say the rest.
        for header in journal
            .headers()
            .iter()
            .filter(|header| index.exists && header.sequence > index.position.0)
            .collect::<Vec<_>>()
        {
            index.apply(&journal.changes(header).unwrap_or_default());
        }
        journal.resume_from(index.position);
        let (store, ignores) = (Store::open(folder)?, Ignores::open(folder.join("ignores.json"), git)?);
        Ok(Self { folder: folder.into(), index, journal, store, ignores, max_bytes, notices })
    }

    /// Whether `folder` holds a first checkpoint, and no undo that was cut short.
    pub fn is_at_rest(folder: &Path) -> bool {
        folder.join("index").exists() && !folder.join(undo::JOB_FILE).exists()
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    pub fn entries(&self) -> &[Header] {
        self.journal.headers()
    }

    pub fn bytes(&self) -> u64 {
        self.store.bytes() + self.journal.bytes() + self.index.bytes()
    }

    /// The paths whose content is not stored.
    pub fn left_out(&self) -> Vec<String> {
        let unstored = self.index.nodes().filter(|(_, node)| node.shape == index::Shape::Unstored);
        unstored.map(|(path, _)| path.to_string_lossy().into()).collect()
    }

    pub fn mark_start(&mut self) -> Result<()> {
        if self.entries().last().is_none_or(|last| last.kind != Kind::Start) {
            self.append(Kind::Start, "session start", &[])?;
        }
        Ok(())
    }

    pub fn checkpoint(&mut self, name: Option<String>) -> Result<Header> {
        let name = name.unwrap_or_else(|| format!("checkpoint-{}", self.journal.position().1 + 1));
        let is_taken = self.entries().iter().any(|entry| entry.kind == Kind::Checkpoint && entry.label == name);
        if is_taken || name == "start" || name.len() > 200 || name.bytes().all(|c| c.is_ascii_digit()) {
            let fault = if is_taken {
                "is taken"
            } else {
                "cannot be a name: it is `start`, a number, empty or over 200 bytes"
            };
            return Err(
                Code::SchemaInvalid.with(format_args!("`{}` {fault}", crate::protocol::text::shorten(&name, 80)))
            );
        }
        self.append(Kind::Checkpoint, &name, &[])
    }

    fn append(&mut self, kind: Kind, label: &str, changes: &[Change]) -> Result<Header> {
        let header = self.journal.append(kind, label, changes)?;
        self.index.apply(changes);
        if self.entries().len() > MAX_ENTRIES || self.bytes() > self.max_bytes {
            self.make_room(0, &[])?;
        }
        Ok(header)
    }

    /// Saves what would be slow to work out again at the next start.
    pub fn save(&mut self) -> Result<()> {
        self.index.save(&self.folder.join("index"), self.journal.position())
    }

    /// Drops the oldest entries until `needed` more bytes fit with a tenth to spare, and removes the contents that only
    /// they used. `pending` are changes that no entry holds yet.
    fn make_room(&mut self, needed: u64, pending: &[Change]) -> Result<()> {
        self.save()?;
        let mut used: HashMap<store::Hash, u64> = self.index.nodes().filter_map(|(_, node)| node.object()).collect();
        used.extend(pending.iter().flat_map(Change::objects));
        let mut total = used.values().sum::<u64>() + self.index.bytes() + needed;
        let mut kept = 0;
        for header in self.entries().iter().rev().take(MAX_ENTRIES * 9 / 10) {
            let changes = self.journal.changes(header).unwrap_or_default();
            let own: HashMap<_, _> =
                changes.iter().flat_map(Change::objects).filter(|(hash, _)| !used.contains_key(hash)).collect();
            total += header.bytes + own.values().sum::<u64>();
            if total > if kept == 0 { self.max_bytes } else { self.max_bytes / 10 * 9 } {
                break;
            }
            used.extend(own);
            kept += 1;
        }
        if let Some(id) = self.journal.keep_newest(kept)? {
            self.notices
                .push(format!("history is full, so entries up to {id} were dropped; history.maxBytes sets its size"));
        }
        self.store.keep_only(&used)
    }
}
