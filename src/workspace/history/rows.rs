//! The file format of the index, the entries, the pack indexes and an operation's plan: a header, then any number of
//! rows, which are read and written without holding them all in memory.
//!
//! A file is `RLMI`, the format version as a `u32`, then blocks. A block is a `u32` length, a CRC-32 and that many bytes
//! of LZ4. The first holds the header as JSON, the others hold rows in postcard's encoding, and an empty one ends the file.

use crate::protocol::error::Context;
use crate::protocol::{Code, Error, Result, stored};
use crate::sys::dir::{self, Dir, Durability};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::marker::PhantomData;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub const MAGIC: &[u8; 4] = b"RLMI";
/// The version of the history store. Raising it needs a tested migration from the version before.
pub const FORMAT: u32 = 2;
/// A block ends with the row that takes it past this size.
const BLOCK_BYTES: usize = 64 << 10;
const LARGEST_BLOCK: u32 = 1 << 20;

/// Replaces `file` in one step. Returns its size.
pub fn write<Row: Serialize>(
    file: &Path,
    durability: Durability,
    header: &impl Serialize,
    rows: impl IntoIterator<Item = Row>,
) -> io::Result<u64> {
    let (folder, name) = dir::split(file)?;
    let mut size = 0;
    super::faults::point()?;
    Dir::open(folder)?.replace(name, durability, |file| {
        file.set_permissions(PermissionsExt::from_mode(0o600))?;
        let mut out = BufWriter::new(&*file);
        out.write_all(&[*MAGIC, FORMAT.to_le_bytes()].concat())?;
        write_block(&mut out, &serde_json::to_vec(header)?)?;
        let mut block = Vec::new();
        for row in rows {
            block = postcard::to_extend(&row, block).map_err(io::Error::other)?;
            if block.len() >= BLOCK_BYTES {
                write_block(&mut out, &block)?;
                block.clear();
            }
        }
        if !block.is_empty() {
            write_block(&mut out, &block)?;
        }
        write_block(&mut out, &[])?;
        out.flush()?;
        size = file.metadata()?.len();
        Ok(())
    })?;
    Ok(size)
}

fn write_block(out: &mut impl Write, block: &[u8]) -> io::Result<()> {
    let packed = lz4_flex::compress_prepend_size(block);
    out.write_all(&[(packed.len() as u32).to_le_bytes(), crc32fast::hash(&packed).to_le_bytes()].concat())?;
    out.write_all(&packed)
}

/// The format version that `file` states, if it can be read and is one of history's.
pub fn version_of(file: &Path) -> Option<u32> {
    read_version(&mut File::open(file).ok()?)
}

fn read_version(input: &mut impl Read) -> Option<u32> {
    let (magic, version) = (read_u32(input)?, read_u32(input)?);
    (magic.to_le_bytes() == *MAGIC).then_some(version)
}

fn read_u32(input: &mut impl Read) -> Option<u32> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes).ok().map(|()| u32::from_le_bytes(bytes))
}

/// The rows of a file. Damage ends them with one error.
pub struct Rows<Row> {
    file: PathBuf,
    /// `None` after the last block, or after an error.
    input: Option<BufReader<File>>,
    block: Vec<u8>,
    taken: usize,
    row: PhantomData<Row>,
}

/// A file that is missing or altered is `HISTORY_DAMAGED`, and one from a newer Realm `STATE_UNREADABLE`.
pub fn open<Header: DeserializeOwned, Row>(file: &Path) -> Result<(Header, Rows<Row>)> {
    let mut input = match File::open(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(damaged(file)),
        opened => BufReader::new(opened.doing(file.display())?),
    };
    match read_version(&mut input) {
        Some(FORMAT) => {}
        Some(newer) if newer > FORMAT => return Err(stored::newer_version(newer, file)),
        _ => return Err(damaged(file)),
    }
    let header = read_block(&mut input).and_then(|block| serde_json::from_slice(&block).ok());
    let rows = Rows { file: file.into(), input: Some(input), block: Vec::new(), taken: 0, row: PhantomData };
    Ok((header.ok_or_else(|| damaged(file))?, rows))
}

pub(crate) fn read_block(input: &mut impl Read) -> Option<Vec<u8>> {
    let (length, sum) = (read_u32(input).filter(|length| *length <= LARGEST_BLOCK)?, read_u32(input)?);
    let mut packed = vec![0; length as usize];
    input.read_exact(&mut packed).ok().filter(|()| crc32fast::hash(&packed) == sum)?;
    lz4_flex::decompress_size_prepended(&packed).ok()
}

fn damaged(file: &Path) -> Error {
    Code::HistoryDamaged.with(file.display())
}

impl<Row: DeserializeOwned> Iterator for Rows<Row> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        let mut input = self.input.take()?;
        if self.taken == self.block.len() {
            match read_block(&mut input) {
                None => return Some(Err(damaged(&self.file))),
                Some(block) if block.is_empty() => return None,
                Some(block) => (self.block, self.taken) = (block, 0),
            }
        }
        let Ok((row, rest)) = postcard::take_from_bytes(self.block.get(self.taken..)?) else {
            return Some(Err(damaged(&self.file)));
        };
        (self.taken, self.input) = (self.block.len() - rest.len(), Some(input));
        Some(Ok(row))
    }
}

/// For `#[serde(with)]` on a path in a row, which need not be UTF-8.
pub mod path_bytes {
    use serde::{Deserialize, Deserializer, Serializer};
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| OsStr::from_bytes(bytes).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_and_every_changed_byte_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("rows");
        let read = || open::<String, u64>(&file).and_then(|(_, rows)| rows.collect::<Result<Vec<_>>>());
        write(&file, Durability::Cached, &"header", 0..50u64).unwrap();
        assert_eq!(read().unwrap(), (0..50).collect::<Vec<_>>());
        let whole = std::fs::read(&file).unwrap();
        for place in 0..whole.len() {
            let mut changed = whole.clone();
            changed[place] ^= 2;
            for bytes in [&whole[..place], &changed] {
                std::fs::write(&file, bytes).unwrap();
                assert!(read().is_err(), "{place}");
            }
        }
    }
}
