//! The entries. Each is a file of its own, so that damage to one costs no other: a header, then its changes by path.

use super::cause::{Cause, GroupId, Kind};
use super::node::Change;
use super::rows;
use crate::protocol::error::Context;
use crate::protocol::results::Verb;
use crate::protocol::text::timestamp;
use crate::protocol::{Code, Error, Result};
use crate::sys::dir::{self, Durability};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const DISK_BLOCK: u64 = 4096;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    /// Counts every entry.
    pub sequence: u64,
    /// The number that the user sees. An entry that is not `listed` repeats the one before it.
    pub id: u64,
    pub listed: bool,
    pub time: String,
    pub kind: Kind,
    /// The command, or the checkpoint's name.
    pub label: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupId>,
    /// The id of the first entry of its group, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<u64>,
    /// True if either the sandbox or the user could have made its changes.
    #[serde(default)]
    pub uncertain: bool,
    pub added: usize,
    pub modified: usize,
    pub deleted: usize,
    pub folders: usize,
    /// Changes inside `.git`, which the other counts leave out.
    pub git: usize,
    #[serde(skip)]
    pub bytes: u64,
}

impl Header {
    /// The number of the last listed entry before it, by which the user names the moment before it.
    pub fn point_before(&self) -> u64 {
        self.id - u64::from(self.listed)
    }

    /// Stands for an entry whose header cannot be read, so that an undo across it stops and does not skip it.
    pub fn damaged(position: Position, listed: bool) -> Self {
        let Position { sequence, id } = position;
        Self { sequence, id, listed, label: "(damaged)".into(), modified: 1, ..Self::default() }
    }

    pub fn position(&self) -> Position {
        Position { sequence: self.sequence, id: self.id }
    }

    fn count(&mut self, change: &Change) {
        *match change.verb() {
            _ if change.is_git() => &mut self.git,
            _ if change.is_folder() => &mut self.folders,
            Verb::Added => &mut self.added,
            Verb::Modified => &mut self.modified,
            Verb::Deleted => &mut self.deleted,
        } += 1;
    }
}

/// The last sequence number and id that were used.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub sequence: u64,
    pub id: u64,
}

impl Position {
    /// An entry's file is named by its position, which therefore outlasts any damage to it.
    pub fn file_name(self) -> String {
        format!("{:010}-{}.entry", self.sequence, self.id)
    }

    fn of_file_name(name: &str) -> Option<Self> {
        let (sequence, id) = name.strip_suffix(".entry")?.split_once('-')?;
        Some(Self { sequence: sequence.parse().ok()?, id: id.parse().ok()? })
    }
}

pub struct Journal {
    folder: PathBuf,
    headers: Vec<Header>,
    /// The changes of entries that the disk has not taken yet, by sequence number.
    unwritten: BTreeMap<u64, Vec<Change>>,
    position: Position,
    bytes: u64,
}

impl Journal {
    pub fn open(folder: PathBuf) -> Result<Self> {
        let names = dir::make_private(&folder).and_then(|()| folder.read_dir()).doing("list the history")?;
        let mut positions: Vec<Position> =
            names.flatten().filter_map(|entry| Position::of_file_name(entry.file_name().to_str()?)).collect();
        positions.sort_unstable();
        let (headers, unwritten, position) = Default::default();
        let mut journal = Self { folder, headers, unwritten, position, bytes: 0 };
        for position in positions {
            let file = journal.folder.join(position.file_name());
            let header = match rows::open::<Header, Change>(&file) {
                Err(error) if error.code != Code::HistoryDamaged => return Err(error),
                Ok((header, _)) if header.position() == position => header,
                _ => Header::damaged(position, position.id > journal.position.id),
            };
            let bytes = file.metadata().map_or(0, |found| found.len()).next_multiple_of(DISK_BLOCK);
            (journal.position, journal.bytes) = (position, journal.bytes + bytes);
            journal.headers.push(Header { bytes, ..header });
        }
        Ok(journal)
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Keeps the numbers up to `position` from being used again, even if their entries have been dropped.
    pub fn resume_from(&mut self, position: Position) {
        self.position = self.position.max(position);
    }

    pub fn headers(&self) -> &[Header] {
        &self.headers
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Passes each change of an entry to `take`, in the order of their paths.
    pub fn read(&self, header: &Header, mut take: impl FnMut(Change)) -> Result<()> {
        if let Some(changes) = self.unwritten.get(&header.sequence) {
            changes.iter().cloned().for_each(take);
            return Ok(());
        }
        let file = self.folder.join(header.position().file_name());
        let read = rows::open::<Header, Change>(&file)
            .and_then(|(_, mut changes)| changes.try_for_each(|change| change.map(&mut take)));
        read.map_err(|error| if error.code == Code::HistoryDamaged { damaged(header) } else { error })
    }

    /// Adds an entry. `changes` are in the order of their paths. If the disk does not take it, `write` tries again.
    pub fn append<'a>(&mut self, cause: &Cause, changes: impl Iterator<Item = &'a Change> + Clone) -> Header {
        let Cause { kind, group, uncertain, .. } = *cause;
        let listed =
            kind == Kind::Checkpoint || (kind != Kind::Outside && changes.clone().any(|change| !change.is_git_index()));
        let (sequence, id) = (self.position.sequence + 1, self.position.id + u64::from(listed));
        let (time, label) = (timestamp(std::time::SystemTime::now()), cause.label.to_string());
        let mut header = Header { sequence, id, listed, time, kind, label, group, uncertain, ..Header::default() };
        let earlier = group.and_then(|_| self.headers.iter().rfind(|earlier| earlier.listed && earlier.group == group));
        header.continues = earlier.map(|earlier| earlier.continues.unwrap_or(earlier.id));
        changes.clone().for_each(|change| header.count(change));
        self.position = header.position();
        // Entries reach the disk in their order.
        match self.unwritten.is_empty().then(|| write_entry(&self.folder, &header, changes.clone())) {
            Some(Ok(bytes)) => (header.bytes, self.bytes) = (bytes, self.bytes + bytes),
            Some(Err(_)) | None => drop(self.unwritten.insert(sequence, changes.cloned().collect())),
        }
        self.headers.push(header.clone());
        header
    }

    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    /// Writes the entries that are only in memory. On a full disk they stay there, and a later call tries again.
    pub fn write(&mut self) -> Result<()> {
        while let Some(oldest) = self.unwritten.first_entry() {
            if let Some(header) = self.headers.iter_mut().rfind(|header| header.sequence == *oldest.key()) {
                header.bytes = write_entry(&self.folder, header, oldest.get().iter())?;
                self.bytes += header.bytes;
            }
            oldest.remove();
        }
        Ok(())
    }

    /// Drops all but the newest `count` entries. Returns those of the dropped ones that were listed.
    pub fn keep_newest(&mut self, count: usize) -> Result<Vec<Header>> {
        let mut dropped: Vec<Header> = self.headers.drain(..self.headers.len().saturating_sub(count)).collect();
        self.bytes -= dropped.iter().map(|header| header.bytes).sum::<u64>();
        for header in &dropped {
            dir::remove_tree(&self.folder.join(header.position().file_name())).doing("drop a history entry")?;
        }
        dropped.retain(|header| header.listed);
        Ok(dropped)
    }
}

/// Returns the room that it takes.
fn write_entry<'a>(folder: &Path, header: &Header, changes: impl Iterator<Item = &'a Change>) -> Result<u64> {
    let size = rows::write(&folder.join(header.position().file_name()), Durability::Cached, header, changes);
    size.map(|size| size.next_multiple_of(DISK_BLOCK)).doing("write a history entry")
}

fn damaged(header: &Header) -> Error {
    let entry = if header.listed { "entry" } else { "the record of edits after entry" };
    let error = Code::HistoryDamaged.with(format_args!("{entry} {} ({})", header.id, header.position().file_name()));
    error.fix("use a later point, or `realm show` and `realm revert` on the other entries")
}
