//! What changed in a workspace, and taking it back.
//!
//! The index holds the last known state of every path. Each sync compares the paths that may have changed with it,
//! stores new contents by hash, and appends an entry that says what each path was and became.

mod archive;
mod capture;
mod cause;
pub mod diff;
mod ignores;
mod index;
pub mod journal;
mod metadata;
mod node;
mod patch;
mod restore;
mod select;
mod store;
pub mod undo;

pub use capture::Source;
pub use cause::{Cause, Claims};
pub use ignores::GitFacts;

use crate::protocol::control::{Selection, Undo};
use crate::protocol::error::Context;
use crate::protocol::text::shorten;
use crate::protocol::{Code, Result};
use crate::services::state_file;
use crate::sys::dir;
use crate::workspace::changes::{Scan, WatchedTree};
use crate::workspace::guards::protected::Origin;
use crate::workspace::guards::secrets::Secrets;
use archive::Archive;
use ignores::Ignores;
use journal::{Header, Kind};
use node::Shape;
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use undo::UndoJob;

/// This file exists while an undo is under way.
const UNDO_FILE: &str = "undoing.json";
const IGNORE_FILE_BYTES: u64 = 256 << 10;

/// The answer to `realm history`.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub entries: Vec<Header>,
    pub bytes: u64,
    /// The paths whose content is not stored.
    pub left_out: Vec<String>,
}

pub struct History {
    archive: Archive,
    ignores: Ignores,
    undo_file: PathBuf,
}

impl History {
    pub fn open(folder: &Path, max_bytes: u64, git: GitFacts) -> Result<Self> {
        Ok(Self {
            archive: Archive::open(folder, max_bytes)?,
            ignores: Ignores::open(folder.join("ignores.json"), git)?,
            undo_file: folder.join(UNDO_FILE),
        })
    }

    /// Whether `folder` holds a first checkpoint, and no undo that was cut short.
    pub fn is_complete(folder: &Path) -> bool {
        Archive::has_index(folder) && !folder.join(UNDO_FILE).exists()
    }

    /// Saves the index, which would be slow to work out again from the entries.
    pub fn save(&mut self) -> Result<()> {
        self.archive.save_index()
    }

    /// Saves everything that speeds up the next start.
    pub fn close(&mut self) -> Result<()> {
        self.archive.save_all()
    }

    /// What the user should be told, such as that a file was left out.
    pub fn take_notices(&mut self) -> Vec<String> {
        self.archive.take_notices()
    }

    pub fn entries(&self) -> &[Header] {
        self.archive.journal().headers()
    }

    pub fn bytes(&self) -> u64 {
        self.archive.bytes()
    }

    /// The paths whose content is not stored.
    pub fn left_out(&self) -> Vec<String> {
        let unstored = self.archive.index().nodes().filter(|(_, node)| node.shape == Shape::Unstored);
        unstored.map(|(path, _)| path.to_string_lossy().into()).collect()
    }

    /// Marks the point that `start` names.
    pub fn mark_start(&mut self) -> Result<()> {
        if self.entries().last().is_none_or(|last| last.kind != Kind::Start) {
            self.archive.append(Kind::Start, "session start", &[])?;
        }
        Ok(())
    }

    pub fn checkpoint(&mut self, name: Option<String>) -> Result<Header> {
        let name = name.unwrap_or_else(|| format!("checkpoint-{}", self.archive.journal().position().id + 1));
        let invalid = |fault| Err(Code::SchemaInvalid.with(format_args!("`{}` {fault}", shorten(&name, 80))));
        if self.entries().iter().any(|entry| entry.kind == Kind::Checkpoint && entry.label == name) {
            return invalid("is taken");
        }
        if name == "start" || name.len() > 200 || name.bytes().all(|c| c.is_ascii_digit()) {
            return invalid("cannot be a name: it is `start`, a number, empty or over 200 bytes");
        }
        self.archive.append(Kind::Checkpoint, &name, &[])
    }

    /// Adopts the user's edits to the ignore files in `scan`. Returns true if the whole tree must be scanned again,
    /// because the user has changed which paths are ignored.
    pub fn follow_ignores(&mut self, tree: &WatchedTree, scan: &Scan, origin: Origin, claims: &Claims) -> Result<bool> {
        let is_first_scan = !self.archive.index().is_complete();
        let is_from_host = origin == Origin::Host || is_first_scan;
        // An agent host's own write tool runs on the host, but what it writes is the agent's.
        let is_agents = |path: &Path| !is_first_scan && matches!(claims.get(path), Some(Cause::Call(_)));
        let paths = scan.found.iter().map(|found| &found.path).chain(scan.scopes.keys());
        // Outer files come first, since they decide whether the inner ones lie in an ignored folder.
        let files: BTreeSet<(usize, &Path)> = paths
            .filter(|path| Ignores::is_ignore_file(path))
            .filter(|path| (is_from_host && !is_agents(path)) || self.is_in_new_repository(tree, path))
            .map(|path| (path.iter().count(), path.as_path()))
            .collect();

        let mut has_changed = false;
        for (_, path) in files {
            let content = tree.root.read(path, IGNORE_FILE_BYTES).ok();
            // The recorded version may be an agent's. It becomes the user's when the user saves it, even unchanged.
            let was_saved = scan.scopes.contains_key(path) || !self.is_as_recorded(path, content.as_deref());
            if was_saved && !self.ignores.is_in_ignored_folder(path) {
                has_changed |= self.ignores.trust(path, content.map(|bytes| String::from_utf8_lossy(&bytes).into()));
            }
        }
        if has_changed {
            self.ignores.save()?;
        }
        Ok(has_changed && is_from_host)
    }

    /// The ignore files of a fresh clone can hide nothing that history holds, and its build output should be left out.
    fn is_in_new_repository(&self, tree: &WatchedTree, path: &Path) -> bool {
        path.ancestors().skip(1).any(|folder| {
            self.archive.index().below(folder).next().is_none() && tree.root.stat(&folder.join(".git/HEAD")).is_ok()
        })
    }

    fn is_as_recorded(&self, path: &Path, content: Option<&[u8]>) -> bool {
        let recorded = self.archive.index().node(path);
        content.zip(recorded).is_some_and(|(content, node)| Sha256::digest(content)[..] == node.hash)
    }

    /// Records what `scan` shows to have changed, as the work of `cause`. A path in `claims` goes to its own cause.
    pub fn record(&mut self, source: &Source<'_>, scan: &Scan, cause: &Cause, claims: &Claims) -> Result<()> {
        let changes = capture::changes(&mut self.archive, &self.ignores, source, scan)?;
        if !self.archive.index().is_complete() {
            return self.archive.complete_index();
        }
        for (cause, changes) in cause::group(changes, cause, claims) {
            self.archive.append(cause.kind(), cause.label(), &changes)?;
        }
        Ok(())
    }

    /// Writes a diff that `git apply` accepts.
    pub fn diff(
        &self,
        selection: &Selection,
        workspace: &Path,
        secrets: &Secrets,
        out: &mut impl Write,
    ) -> Result<diff::Summary> {
        diff::write(&self.archive, selection, workspace, secrets, out)
    }

    /// Works out an undo and checks that all of it can be done. It changes nothing.
    pub fn plan_undo(&self, undo: &Undo, tree: &WatchedTree) -> Result<(UndoJob, undo::UndoReport)> {
        undo::plan(&self.archive, undo, tree)
    }

    /// An undo that a crash cut short.
    pub fn unfinished_undo(&self) -> Result<Option<UndoJob>> {
        state_file::load_or_rebuild(&self.undo_file)
    }

    /// Does whatever of `job` is not yet done, and returns notes on what it had to leave.
    pub fn carry_out(&self, job: &UndoJob, tree: &WatchedTree) -> Result<Vec<String>> {
        state_file::save(&self.undo_file, job)?;
        restore::apply(job.changes(), &tree.root, self.archive.store())
    }

    /// Call it once the job's changes have been recorded.
    pub fn finish_undo(&self) -> Result<()> {
        dir::remove_tree(&self.undo_file).doing("finish the undo")
    }
}
