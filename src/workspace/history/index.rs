//! The last known state of each path.
//!
//! On disk: `RLMI`, a `u32` version, the journal's position as two `u64`, the rows, then a SHA-256 of all that. A row is
//! a shape byte, a `u32` mode, a `u64` size, a hash, a `u64` stamp, a `u16` length and the path. All is little-endian.

use super::journal::{Change, Position};
use super::node::{Node, Shape};
use super::store::footprint;
use crate::protocol::error::Context;
use crate::protocol::{Code, Result, stored};
use crate::sys::dir;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const MAGIC: &[u8; 4] = b"RLMI";
const ROW_BYTES: u64 = 55;

#[derive(Clone, Copy)]
pub struct IndexEntry {
    pub node: Node,
    /// A hash of the file's metadata when it was read. Zero means that it must be read again.
    pub stamp: u64,
}

#[derive(Default)]
pub struct Index {
    rows: BTreeMap<OsString, IndexEntry>,
    /// The last journal entry that the saved index includes.
    saved_at: Position,
    /// Whether the first checkpoint has been taken.
    is_complete: bool,
    path_bytes: u64,
    is_changed: bool,
}

impl Index {
    pub fn load(file: &Path) -> Result<Self> {
        let bytes = match std::fs::read(file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.doing(file.display())?,
        };
        if let Some(version) = bytes.strip_prefix(MAGIC).and_then(|rest| rest.first_chunk()) {
            stored::check_version(u32::from_le_bytes(*version), file)?;
        }
        let body = bytes.split_last_chunk::<32>().filter(|(body, sum)| Sha256::digest(body)[..] == sum[..]);
        body.and_then(|(body, _)| Self::decode(body.get(8..)?)).ok_or_else(|| Code::HistoryDamaged.with("its index"))
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let saved_at =
            Position { sequence: u64::from_le_bytes(take(&mut bytes)?), id: u64::from_le_bytes(take(&mut bytes)?) };
        let mut rows: Vec<(OsString, IndexEntry)> = Vec::new();
        while let Some([shape]) = take(&mut bytes) {
            let shape = *[Shape::File, Shape::Link, Shape::Folder, Shape::Unstored].get(usize::from(shape))?;
            let (mode, size) = (u32::from_le_bytes(take(&mut bytes)?), u64::from_le_bytes(take(&mut bytes)?));
            let entry = IndexEntry {
                node: Node { shape, mode, size, hash: take(&mut bytes)? },
                stamp: u64::from_le_bytes(take(&mut bytes)?),
            };
            let length = u16::from_le_bytes(take(&mut bytes)?);
            rows.push((OsStr::from_bytes(bytes.split_off(..usize::from(length))?).into(), entry));
        }
        let path_bytes = rows.iter().map(|(path, _)| path.len() as u64).sum();
        Some(Self { rows: rows.into_iter().collect(), saved_at, is_complete: true, path_bytes, is_changed: false })
    }

    pub fn save(&mut self, file: &Path, position: Position) -> Result<()> {
        if !self.is_complete || !self.is_changed {
            return Ok(());
        }
        let mut bytes =
            [&MAGIC[..], &stored::FORMAT.to_le_bytes(), &position.sequence.to_le_bytes(), &position.id.to_le_bytes()]
                .concat();
        for (path, IndexEntry { node, stamp }) in &self.rows {
            bytes.push(node.shape as u8);
            let length = (path.len() as u16).to_le_bytes();
            for field in [
                &node.mode.to_le_bytes()[..],
                &node.size.to_le_bytes(),
                &node.hash,
                &stamp.to_le_bytes(),
                &length,
                path.as_bytes(),
            ] {
                bytes.extend_from_slice(field);
            }
        }
        bytes.extend(Sha256::digest(&bytes));
        dir::write_private(file, &bytes).doing("save the history index")?;
        (self.saved_at, self.is_changed) = (position, false);
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        footprint(self.rows.len() as u64 * ROW_BYTES + self.path_bytes)
    }

    pub fn saved_at(&self) -> Position {
        self.saved_at
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn node(&self, path: &Path) -> Option<Node> {
        self.get(path).map(|entry| entry.node)
    }

    pub fn get(&self, path: &Path) -> Option<IndexEntry> {
        self.rows.get(path.as_os_str()).copied()
    }

    pub fn set(&mut self, path: &Path, entry: Option<IndexEntry>) {
        let length = path.as_os_str().len() as u64;
        let old = match entry {
            Some(entry) => self.rows.insert(path.into(), entry),
            None => self.rows.remove(path.as_os_str()),
        };
        self.path_bytes = self.path_bytes + entry.map_or(0, |_| length) - old.map_or(0, |_| length);
        self.is_changed = true;
    }

    pub fn complete(&mut self) {
        (self.is_complete, self.is_changed) = (true, true);
    }

    pub fn apply(&mut self, changes: &[Change]) {
        for change in changes {
            self.set(change.path.path(), change.after.map(|node| IndexEntry { node, stamp: change.stamp }));
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Path, Node)> {
        self.rows.iter().map(|(path, entry)| (path.as_ref(), entry.node))
    }

    /// Everything below `folder`.
    pub fn below(&self, folder: &Path) -> impl Iterator<Item = (&Path, Node)> {
        let prefix = folder.join("").into_os_string();
        let rows = self.rows.range::<OsStr, _>((Bound::Included(&*prefix), Bound::Unbounded));
        rows.take_while(move |(path, _)| path.as_bytes().starts_with(prefix.as_bytes()))
            .map(|(path, entry)| (path.as_ref(), entry.node))
    }
}
