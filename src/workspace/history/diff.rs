//! The changes since a point.

use super::archive::Archive;
use super::journal::Change;
use super::node::{Node, Shape};
use super::patch::{self, FileVersion};
use super::select;
use crate::protocol::Result;
use crate::protocol::control::Selection;
use crate::protocol::error::Context;
use crate::protocol::results::ChangedFile;
use crate::workspace::guards::secrets::Secrets;
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::path::Path;

/// A larger file is named, and not shown.
const LARGEST_SHOWN: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub changes: Vec<ChangedFile>,
    pub notes: Vec<String>,
}

/// Writes a diff that `git apply` accepts, from the selection's point to the present.
pub(super) fn write(
    archive: &Archive,
    selection: &Selection,
    workspace: &Path,
    secrets: &Secrets,
    out: &mut impl Write,
) -> Result<Summary> {
    let mut summary = Summary { changes: Vec::new(), notes: Vec::new() };
    let point = selection.point.as_deref().unwrap_or("start");
    let entries = select::entries_after(archive.journal(), point, &mut summary.notes)?;
    let selected = select::net_changes(archive.journal(), entries, selection, workspace)?;
    summary.notes.extend(selected.notes.into_iter().filter(|note| !note.contains(".git")));
    for (name, net) in selected.by_path {
        let path = name.path();
        let is_file = |node: &Node| node.shape != Shape::Folder;
        let (before, after) = (net.at_point.filter(is_file), archive.index().node(path).filter(is_file));
        if before == after || secrets.hides(path).is_some() {
            continue;
        }
        let read = |node: Node| archive.store().read(&node.hash, path).map(|content| FileVersion { node, content });
        let can_show = |node: &Node| node.shape != Shape::Unstored && node.size <= LARGEST_SHOWN;
        let lines = if [before, after].iter().flatten().all(can_show) {
            let (old, new) = (before.map(read).transpose()?, after.map(read).transpose()?);
            patch::write(out, path, old.as_ref(), new.as_ref()).doing("write the diff")?
        } else {
            summary.notes.push(format!("not shown: {} is too large, or history does not hold it", path.display()));
            None
        };
        let (added, removed) = lines.unzip();
        let path = name.lossy().into();
        let change = Change { path: name, before, after, stamp: 0 }.verb();
        summary.changes.push(ChangedFile { path, change, added, removed });
    }
    Ok(summary)
}
