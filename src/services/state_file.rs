//! Small, versioned JSON files in Realm's state.

use crate::protocol::error::Context;
use crate::protocol::{Code, Error, Result, stored};
use crate::sys::dir;
use serde::{Serialize, de::DeserializeOwned};
use std::path::Path;

pub fn load<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    match std::fs::read(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        read => stored::decode(&read.or_code(Code::StateUnreadable, file.display())?, file).map(Some),
    }
}

/// For a file that Realm can rebuild: a damaged one counts as absent, but one from a newer Realm is still an error.
pub fn load_or_rebuild<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    load(file).or_else(|error| if error.cause_code == Some(Code::VersionMismatch) { Err(error) } else { Ok(None) })
}

/// For a file whose loss the user should hear of: a damaged one counts as empty, and its error comes second.
pub fn load_or_default<T: DeserializeOwned + Default>(file: &Path) -> Result<(T, Option<Error>)> {
    match load(file) {
        Err(error) if error.cause_code != Some(Code::VersionMismatch) => Ok((T::default(), Some(error))),
        loaded => Ok((loaded?.unwrap_or_default(), None)),
    }
}

/// A file that already says the same is left alone, since replacing one makes ext4 start writing it to the disk.
pub fn save(file: &Path, value: impl Serialize) -> Result<()> {
    let bytes = stored::encode(value);
    if dir::read_head(file, bytes.len() as u64 + 1).is_some_and(|saved| saved == bytes) {
        return Ok(());
    }
    let made = file.parent().map_or(Ok(()), dir::make_private);
    made.and_then(|()| dir::write_private(file, &bytes)).doing(format_args!("write {}", file.display()))
}
