//! What history knows of one path at one time.

use super::store::{self, Hash, footprint};
use crate::protocol::text::hex;
use crate::sys::dir::{self, Dir};
use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    File,
    Link,
    Folder,
    /// A file whose content is not kept. Its hash stands for its size and time, so that a change still shows.
    Unstored,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub shape: Shape,
    pub mode: u32,
    pub size: u64,
    #[serde(serialize_with = "to_hex", deserialize_with = "from_hex")]
    pub hash: Hash,
}

fn to_hex<S: Serializer>(hash: &Hash, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&hex(hash))
}

fn from_hex<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Hash, D::Error> {
    let text = String::deserialize(deserializer)?;
    let bytes = text.as_bytes().chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
    bytes
        .collect::<Option<Vec<u8>>>()
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or_else(|| serde::de::Error::custom("not a hash"))
}

impl Node {
    /// A file whose content history does not keep.
    pub fn unstored(stat: &Stat) -> Self {
        let hash = Sha256::digest(format!("{} {} {}", stat.st_size, stat.st_mtime, stat.st_mtime_nsec)).into();
        Self::new(Shape::Unstored, stat, (hash, stat.st_size as u64))
    }

    pub fn new(shape: Shape, stat: &Stat, (hash, size): (Hash, u64)) -> Self {
        Self { shape, mode: stat.st_mode & 0o7777, size, hash }
    }

    /// The object that holds its content, and that object's footprint.
    pub fn object(&self) -> Option<(Hash, u64)> {
        matches!(self.shape, Shape::File | Shape::Link).then(|| (self.hash, footprint(self.size)))
    }
}

/// Describes what is at `path` without storing it. A file is read only if `expected` is a stored file.
pub fn describe(root: &Dir, path: &Path, expected: Option<Node>) -> Option<Node> {
    let stat = root.stat(path).ok()?;
    let (shape, content) = match dir::kind(&stat) {
        FileType::Directory => (Shape::Folder, Default::default()),
        FileType::Symlink => (Shape::Link, store::digest(&mut root.read_link(path).ok()?.as_os_str().as_bytes()).ok()?),
        _ if expected.is_none_or(|node| node.shape != Shape::File) => return Some(Node::unstored(&stat)),
        _ => (Shape::File, root.file(path).and_then(|(mut file, _)| store::digest(&mut file)).unwrap_or_default()),
    };
    Some(Node::new(shape, &stat, content))
}
