//! Finding the files that have changed with no event, as one does that is written through a memory map or a hard link.
//!
//! Events report each name that is made or removed, so this reads no folder. It compares each file with its stamp in the index.

use super::index::{Index, IndexEntry};
use crate::sys::dir::Dir;
use crate::sys::parallel;
use crate::workspace::changes::{MAX_CHANGED, split_clean};
use crate::workspace::metadata::Metadata;
use std::path::{Path, PathBuf};

/// Past `MAX_CHANGED` on one thread, the rest are left out.
pub fn changed_files(index: &Index, root: &Dir) -> Vec<PathBuf> {
    let files = index.entries().filter(|(_, entry)| !entry.node.is_folder());
    let stamps = Vec::from_iter(files.map(|(path, IndexEntry { stamp, .. })| (path, stamp)));
    parallel::share_out(&stamps, |stamps| changed_among(stamps, root))
}

fn changed_among(stamps: &[(&Path, u64)], root: &Dir) -> Vec<PathBuf> {
    let folder_of = |path| split_clean(path).0.as_os_str();
    let of_folders = stamps.chunk_by(|(one, _), (other, _)| folder_of(one) == folder_of(other));
    let changed = of_folders.flat_map(|files| {
        let folder = files.first().and_then(|(path, _)| root.dir(split_clean(path).0).ok());
        files.iter().filter(move |(path, stamp)| {
            let found = folder.as_ref().and_then(|folder| Metadata::at(folder, split_clean(path).1.as_ref()).ok());
            found.is_none_or(|found| found.stamp() != *stamp)
        })
    });
    changed.take(MAX_CHANGED + 1).map(|(path, _)| path.into()).collect()
}
