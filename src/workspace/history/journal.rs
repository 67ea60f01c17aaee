//! The entries. Each is a file of two JSON lines: a header, and its changes.

use super::node::{Node, Shape};
use super::store::{Hash, footprint};
use crate::protocol::error::Context;
use crate::protocol::results::Verb;
use crate::protocol::text::{OsText, timestamp};
use crate::protocol::{Code, Result, stored};
use crate::sys::dir;
use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Start,
    Checkpoint,
    #[default]
    Call,
    Undo,
    /// Between calls, while a process was alive in the sandbox: its work or the user's.
    Background,
    /// Between calls, with nothing alive in the sandbox: the user's work.
    Outside,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub path: OsText,
    pub before: Option<Node>,
    pub after: Option<Node>,
    /// The index's stamp for `after`.
    #[serde(skip)]
    pub stamp: u64,
}

impl Change {
    pub fn objects(&self) -> impl Iterator<Item = (Hash, u64)> + use<> {
        [self.before, self.after].into_iter().flatten().filter_map(|node| node.object())
    }

    pub fn verb(&self) -> Verb {
        match (self.before, self.after) {
            (None, _) => Verb::Added,
            (_, None) => Verb::Deleted,
            _ => Verb::Modified,
        }
    }

    pub fn is_git(&self) -> bool {
        self.path.path().iter().any(|part| part == ".git")
    }

    /// Git rewrites its index on a mere `git status`.
    pub fn is_git_index(&self) -> bool {
        self.is_git() && self.path.path().ends_with("index")
    }

    pub fn is_folder(&self) -> bool {
        [self.before, self.after].iter().flatten().all(|node| node.shape == Shape::Folder)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    /// Counts every entry, and names its file.
    pub sequence: u64,
    /// The number that the user sees. An entry that is not `listed` repeats the one before it.
    pub id: u64,
    pub listed: bool,
    pub time: String,
    pub kind: Kind,
    /// The command, or the checkpoint's name.
    pub label: String,
    pub added: usize,
    pub modified: usize,
    pub deleted: usize,
    pub folders: usize,
    /// Changes inside `.git`, which the other counts leave out.
    pub git: usize,
    #[serde(skip)]
    pub bytes: u64,
}

/// The last sequence number and id that were used.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub sequence: u64,
    pub id: u64,
}

pub struct Journal {
    folder: PathBuf,
    headers: Vec<Header>,
    position: Position,
    bytes: u64,
}

impl Journal {
    pub fn open(folder: PathBuf) -> Result<Self> {
        let names = dir::make_private(&folder).and_then(|()| std::fs::read_dir(&folder)).doing("list the history")?;
        let mut sequences: Vec<u64> = names
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.strip_suffix(".jsonl")?.parse().ok())
            .collect();
        sequences.sort_unstable();
        let mut journal = Self { folder, headers: Vec::new(), position: Position::default(), bytes: 0 };
        for sequence in sequences {
            let header = match read_header(&journal.file(sequence)) {
                Err(error) if error.cause_code == Some(Code::VersionMismatch) => return Err(error),
                // A damaged entry stays in the list, so that an undo across it stops and does not skip it.
                Err(_) => Header {
                    id: journal.position.id + 1,
                    listed: true,
                    label: "(damaged)".into(),
                    modified: 1,
                    ..Header::default()
                },
                Ok(header) => header,
            };
            journal.push(Header { sequence, ..header });
        }
        Ok(journal)
    }

    fn push(&mut self, header: Header) {
        self.position = Position { sequence: header.sequence, id: header.id };
        self.bytes += header.bytes;
        self.headers.push(header);
    }

    fn file(&self, sequence: u64) -> PathBuf {
        self.folder.join(format!("{sequence:010}.jsonl"))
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

    pub fn changes(&self, header: &Header) -> Result<Vec<Change>> {
        let bytes = std::fs::read(self.file(header.sequence)).unwrap_or_default();
        let line = bytes.split(|&byte| byte == b'\n').nth(1).unwrap_or_default();
        serde_json::from_slice(line).map_err(|_| Code::HistoryDamaged.with(format_args!("entry {}", header.id)))
    }

    pub fn append(&mut self, kind: Kind, label: &str, changes: &[Change]) -> Result<Header> {
        let listed =
            kind == Kind::Checkpoint || (kind != Kind::Outside && changes.iter().any(|change| !change.is_git_index()));
        let own = || changes.iter().filter(|change| !change.is_git());
        let files = |verb| own().filter(|change| !change.is_folder() && change.verb() == verb).count();
        let mut header = Header {
            sequence: self.position.sequence + 1,
            id: self.position.id + u64::from(listed),
            listed,
            time: timestamp(std::time::SystemTime::now()),
            kind,
            label: label.into(),
            added: files(Verb::Added),
            modified: files(Verb::Modified),
            deleted: files(Verb::Deleted),
            folders: own().filter(|change| change.is_folder()).count(),
            git: changes.len() - own().count(),
            bytes: 0,
        };
        let mut bytes = stored::encode(&header);
        serde_json::to_writer(&mut bytes, changes).doing("encode a history entry")?;
        dir::write_private(&self.file(header.sequence), &bytes).doing("write a history entry")?;
        header.bytes = footprint(bytes.len() as u64);
        self.push(header.clone());
        Ok(header)
    }

    /// Drops all but the newest `count` entries. Returns the id of the newest listed entry that was dropped.
    pub fn keep_newest(&mut self, count: usize) -> Result<Option<u64>> {
        let dropped: Vec<Header> = self.headers.drain(..self.headers.len() - count).collect();
        for header in &dropped {
            self.bytes -= header.bytes;
            dir::remove_tree(&self.file(header.sequence)).doing("drop a history entry")?;
        }
        Ok(dropped.iter().rfind(|header| header.listed).map(|header| header.id))
    }
}

fn read_header(file: &Path) -> Result<Header> {
    let mut line = Vec::new();
    let size = std::fs::File::open(file).and_then(|opened| {
        let size = opened.metadata()?.len();
        BufReader::new(opened).read_until(b'\n', &mut line).map(|_| size)
    });
    Ok(Header { bytes: footprint(size.doing(file.display())?), ..stored::decode(&line, file)? })
}
