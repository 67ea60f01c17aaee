//! Putting paths back. Each file goes from old to new in one rename, no symlink is followed, and doing it twice is
//! the same as doing it once.

use super::journal::Change;
use super::node::{Node, Shape, describe};
use super::store::Store;
use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::sys::dir::{self, Dir, Durability};
use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// `changes` are sorted by path. Returns notes on what had to be left as it is.
pub fn apply(changes: &[Change], root: &Dir, store: &Store) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let shape = |node: Option<Node>| node.map(|node| node.shape);
    let failed = |path: &Path| format!("restore {}", path.display());

    // A folder that its owner cannot write is made writable for the work, and gets its mode back at the end.
    let mut modes: BTreeMap<&Path, u32> = BTreeMap::new();
    for change in changes {
        for folder in change.path.path().ancestors().collect::<Vec<_>>().into_iter().rev() {
            if let Some(Node { shape: Shape::Folder, mode, .. }) =
                describe(root, folder, None).filter(|node| node.mode & 0o700 != 0o700)
            {
                modes.insert(folder, mode);
                root.set_folder_mode(folder, mode | 0o700).doing(failed(folder))?;
            }
        }
    }

    // A path that is neither in its old state nor in its new one was changed by someone else, and is left alone.
    let mut due = Vec::new();
    for change in changes {
        let path = change.path.path();
        let now = describe(root, path, change.before.filter(|node| node.shape != Shape::Folder).or(change.after));
        let is_same = |node: Option<Node>| {
            now == node || (shape(now) == Some(Shape::Folder) && shape(node) == Some(Shape::Folder))
        };
        if now.is_none() || is_same(change.before) || is_same(change.after) || is_unreadable(now) {
            due.push((change, now));
        } else {
            notes.push(format!("not restored: {} changed meanwhile", path.display()));
        }
    }
    // Removals go first, and from the inside out, so that a folder is empty when its turn comes.
    for &(change, now) in due.iter().rev() {
        let (path, is_folder) = (change.path.path(), shape(now) == Some(Shape::Folder));
        if now.is_some() && (change.after.is_none() || is_folder != (shape(change.after) == Some(Shape::Folder))) {
            let (parent, name) = dir::split(path).doing(failed(path))?;
            let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            match rustix::fs::unlinkat(root.dir(parent).doing(failed(path))?, name, flags) {
                Err(Errno::NOTEMPTY) => notes.push(format!("kept: {}/ still holds other files", path.display())),
                removed => {
                    removed.doing(failed(path))?;
                    modes.remove(path);
                }
            }
        }
    }
    for (change, now) in due {
        let (path, Some(node)) = (change.path.path(), change.after) else { continue };
        match node.shape {
            Shape::Folder => {
                root.make_dirs(path).doing(failed(path))?;
                modes.insert(path, node.mode);
            }
            _ if now == Some(node) => {}
            Shape::Link => put_link(root, path, &store.read(&node.hash, path)?).doing(failed(path))?,
            _ => put_file(root, path, node.mode, store.get(&node.hash, path)?).doing(failed(path))?,
        }
    }
    modes.into_iter().rev().try_for_each(|(path, mode)| root.set_folder_mode(path, mode).doing(failed(path)))?;
    Ok(notes)
}

/// A file that could not be opened is described with no content.
fn is_unreadable(node: Option<Node>) -> bool {
    node.is_some_and(|node| node.shape == Shape::File && node.hash == [0; 32])
}

fn put_file(root: &Dir, path: &Path, mode: u32, mut content: std::fs::File) -> io::Result<()> {
    let (parent, name) = dir::split(path)?;
    root.make_dirs(parent)?.replace(name, Durability::Cached, |file| {
        io::copy(&mut content, file)?;
        Ok(rustix::fs::fchmod(file, Mode::from_raw_mode(mode))?)
    })
}

fn put_link(root: &Dir, path: &Path, target: &[u8]) -> io::Result<()> {
    let (parent, name) = dir::split(path)?;
    let (parent, staging) = (root.make_dirs(parent)?, dir::staging_name()?);
    rustix::fs::symlinkat(OsStr::from_bytes(target), &parent, &staging)?;
    Ok(rustix::fs::renameat(&parent, &staging, &parent, name)?)
}
