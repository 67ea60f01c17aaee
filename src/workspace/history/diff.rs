//! The changes since a point.

use super::History;
use super::index::{Node, Shape};
use super::journal::Change;
use super::patch::{self, Side};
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

impl History {
    /// Writes a diff that `git apply` accepts.
    pub fn diff(
        &self,
        selection: &Selection,
        workspace: &Path,
        secrets: &Secrets,
        out: &mut impl Write,
    ) -> Result<Summary> {
        let mut summary = Summary { changes: Vec::new(), notes: Vec::new() };
        let entries = self.after(selection.point.as_deref().unwrap_or("start"), &mut summary.notes)?;
        let trails = self.trails(entries, selection, workspace)?;
        summary.notes.extend(trails.notes.into_iter().filter(|note| !note.contains(".git")));
        for (name, trail) in trails.by_path {
            let path = name.path();
            let is_file = |node: &Node| node.shape != Shape::Folder;
            let (before, after) =
                (trail.at_point.filter(is_file), self.index.get(path).map(|known| known.node).filter(is_file));
            if before == after || secrets.hides(path).is_some() {
                continue;
            }
            let side = |node: Option<Node>| {
                node.map(|node| self.store.read(&node.hash, path).map(|content| Side { node, content })).transpose()
            };
            let lines = if [before, after]
                .iter()
                .flatten()
                .any(|node| node.shape == Shape::Unstored || node.size > LARGEST_SHOWN)
            {
                summary.notes.push(format!("not shown: {} is too large, or history does not hold it", path.display()));
                None
            } else {
                patch::write(out, path, side(before)?.as_ref(), side(after)?.as_ref()).doing("write the diff")?
            };
            let (path, change) = (name.lossy().into(), Change { path: name, before, after, stamp: 0 }.verb());
            summary.changes.push(ChangedFile {
                path,
                change,
                added: lines.map(|lines| lines.0),
                removed: lines.map(|lines| lines.1),
            });
        }
        Ok(summary)
    }
}
