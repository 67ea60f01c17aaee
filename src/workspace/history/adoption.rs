//! Adopting the ignore files that the user has saved.

use super::coverage::is_in_table;
use super::ignores::Ignores;
use super::index::Index;
use super::store::digest;
use crate::protocol::Result;
use crate::workspace::changes::{Scan, WatchedTree, covers};
use crate::workspace::guards::protected::Origin;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

const IGNORE_FILE_BYTES: u64 = 256 << 10;

/// Adopts the user's edits to the ignore files in `scan`. `is_realms` picks the files that were written on the host, but
/// not by the user: by an undo, or by an agent host's own tool.
///
/// Returns true if the whole tree must be scanned again, because the user has changed which paths are ignored.
pub fn follow(
    ignores: &mut Ignores,
    index: &Index,
    tree: &WatchedTree,
    scan: &Scan,
    origin: Origin,
    is_realms: &dyn Fn(&Path) -> bool,
) -> Result<bool> {
    let takes_all = !index.is_complete() || ignores.damage.take().is_some();
    let is_users =
        |path: &Path| takes_all || (origin == Origin::Host && !is_realms(path) && !scan.unreported.contains(path));
    let paths = scan.found.iter().map(|found| &found.path).chain(scan.scopes.keys());
    // Outer files come first, since they decide whether the inner ones lie in an ignored folder.
    let files: BTreeSet<(usize, &Path)> = paths
        .filter(|path| Ignores::is_ignore_file(path))
        .filter(|path| is_users(path) || is_in_new_repository(index, tree, path) || is_in_new_cache(index, path))
        .map(|path| (path.iter().count(), path.as_path()))
        .collect();

    // A cache's rule goes with its file, whoever has removed that. It must not hide a later folder of the same name.
    let has_gone = |path: &&Path| is_in_cache(path) && covers(&scan.scopes, path) && tree.root.stat(path).is_err();
    let gone: Vec<PathBuf> = ignores.files().filter(has_gone).map(Path::to_owned).collect();
    let mut has_changed = false;
    for path in gone {
        has_changed |= ignores.trust(&path, None);
    }
    for (_, path) in files {
        let content = tree.root.read(path, IGNORE_FILE_BYTES).ok();
        // The recorded version may be an agent's. It becomes the user's when the user saves it, even unchanged.
        let was_saved = takes_all || scan.scopes.contains_key(path) || !is_as_recorded(index, path, content.as_deref());
        if was_saved && !ignores.is_in_ignored_folder(path) {
            has_changed |= ignores.trust(path, content.map(|bytes| String::from_utf8_lossy(&bytes).into()));
        }
    }
    if has_changed || (takes_all && index.is_complete()) {
        ignores.save()?;
    }
    Ok(has_changed && (takes_all || origin == Origin::Host))
}

/// The ignore files of a fresh clone can hide nothing that history holds, and its build output should be left out.
fn is_in_new_repository(index: &Index, tree: &WatchedTree, path: &Path) -> bool {
    let is_new =
        |folder: &Path| index.below(folder).next().is_none() && tree.root.stat(&folder.join(".git/HEAD")).is_ok();
    path.ancestors().skip(1).any(is_new)
}

/// Tools such as pytest, mypy and uv put an ignore file in the folder that they make, so projects often have no rule for it.
fn is_in_new_cache(index: &Index, path: &Path) -> bool {
    is_in_cache(path) && path.parent().is_some_and(|folder| index.below(folder).next().is_none())
}

/// Only a hidden folder counts, since a `build` or an `out` may be source.
fn is_in_cache(path: &Path) -> bool {
    let is_cache = |name: &OsStr| name.as_encoded_bytes().starts_with(b".") && is_in_table(name);
    path.parent().and_then(Path::file_name).is_some_and(is_cache)
}

fn is_as_recorded(index: &Index, path: &Path, content: Option<&[u8]>) -> bool {
    let present = content.and_then(|content| digest(content).ok());
    present.zip(index.node(path)).is_some_and(|(present, node)| present.hash == node.hash)
}
