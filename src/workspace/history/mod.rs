//! What changed in a workspace, and taking it back.
//!
//! The index holds the last known state of every path. Each examination compares the paths that may have changed with
//! it, stores new contents by hash, and appends entries that say what each path was and became. `operation` is the only
//! code here that changes the workspace.

mod adoption;
mod archive;
mod backlog;
mod capture;
mod cause;
pub mod coverage;
pub mod diff;
pub mod faults;
mod gaps;
mod ignores;
mod index;
pub mod journal;
mod keeper;
mod merge;
pub(crate) mod migrate;
mod node;
mod operation;
pub mod patch;
pub mod preview;
mod read_ahead;
mod recording;
pub(crate) mod reference;
pub mod report;
mod room;
pub mod rows;
mod select;
mod sharing;
mod sighting;
pub(crate) mod store;
mod taken_back;
mod undo;
mod undoing;
pub mod unreported;

pub use backlog::is_still;
pub use capture::{Found, Source};
pub use cause::{Cause, GroupId, Kind};
pub use ignores::GitFacts;
pub use index::{Index, IndexEntry};
pub use keeper::Target;
pub use merge::{LARGEST_MERGED, is_quick_to_merge};
pub use node::{Change, Gap, Node, Shape};
pub use operation::{Claims, Effort, Kept, is_held as is_holding_name};
pub use recording::Recording;
pub use reference::time_zone;
pub use sharing::SavedTree;
pub use store::{Hash, Store, digest};
pub use taken_back::{APPLY_LABEL, TakenBack};
pub use undoing::{Placement, Placing, Replacement, Undoing};

use crate::protocol::control::Selection;
use crate::protocol::status::HistoryCoverage;
use crate::protocol::text::shorten;
use crate::protocol::{Code, Result};
use crate::sys::dir::Dir;
use crate::workspace::guards::secrets::Secrets;
use archive::{Archive, IGNORES_FILE, INDEX_FILE};
use coverage::Overrides;
use diff::Differ;
use ignores::Ignores;
use journal::Header;
use operation::Operation;
use recording::RecordingState;
use reference::References;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const COVERAGE_LASTS: Duration = Duration::from_secs(1);

/// The folder of the history in a workspace's state folder.
pub fn folder_in(state: &Path) -> PathBuf {
    state.join("history")
}

/// The answer to `realm history`.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub entries: Vec<Header>,
    pub bytes: u64,
    /// The files whose content is not stored.
    pub left_out: Vec<String>,
    /// The folders that are skipped.
    pub skipped: Vec<String>,
}

pub struct HistorySettings {
    pub max_bytes: u64,
    pub git: GitFacts,
    pub overrides: Overrides,
}

pub struct History {
    archive: Archive,
    recording: RecordingState,
    /// The operation that has begun and has not ended.
    operation: Option<Operation>,
    /// The index's `gaps_version` and the time, when `take_coverage` last gave one.
    coverage_given: Option<(u64, Instant)>,
}

impl History {
    /// `root` is the workspace. `progress` is called with the number of files that a migration has converted.
    pub fn open(folder: &Path, settings: HistorySettings, root: &Dir, progress: &dyn Fn(usize)) -> Result<Self> {
        archive::prepare_folder(folder)?;
        if migrate::is_needed(folder) {
            migrate::run(folder, settings.max_bytes, root, progress)?;
        }
        let mut archive = Archive::open(folder, settings.max_bytes)?;
        let ignores = Ignores::open(folder.join(IGNORES_FILE), settings.git)?;
        if let Some(error) = &ignores.damage {
            archive.notices.push(format!(
                "{} [{}]; the ignore files count as they are now",
                error.summary(),
                error.code
            ));
        }
        let operation = match Operation::load(folder) {
            Err(error) if error.code == Code::HistoryDamaged => {
                archive.notices.push(format!("an undo cannot be finished: {} [{}]", error.summary(), error.code));
                None
            }
            loaded => loaded?,
        };
        let recording = RecordingState::new(&archive, ignores, settings.overrides);
        Ok(Self { archive, recording, operation, coverage_given: None })
    }

    /// Whether `folder` holds a first checkpoint in the present format, and no undo that was cut short.
    pub fn is_complete(folder: &Path) -> bool {
        Index::is_complete_in(&folder.join(INDEX_FILE)) && !Operation::is_unfinished_in(folder)
    }

    pub fn recording(&mut self) -> Recording<'_> {
        Recording::new(&mut self.archive, &mut self.recording)
    }

    pub fn undoing(&mut self) -> Undoing<'_> {
        Undoing::new(&mut self.archive, &mut self.operation)
    }

    pub fn differ<'a>(&'a self, workspace: &'a Path, secrets: &'a Secrets) -> Differ<'a> {
        Differ { archive: &self.archive, workspace, secrets }
    }

    /// The last known state of each path.
    pub fn index(&self) -> &Index {
        &self.archive.index
    }

    pub fn store(&self) -> &Store {
        &self.archive.store
    }

    /// See `sharing::share`.
    pub fn share(&mut self, copy: &Dir, folders: &[&Path]) -> Result<()> {
        sharing::share(&mut self.archive, copy, folders)
    }

    /// Drops the oldest entries if history is full. It waits while an operation may still need any stored copy.
    pub fn trim(&mut self) -> Result<()> {
        if self.operation.is_some() { Ok(()) } else { self.archive.trim(self.recording.chunks_in_use()) }
    }

    /// Saves everything that speeds up the next start.
    pub fn close(&mut self) -> Result<()> {
        self.archive.save()
    }

    /// What the user should be told, such as that a file was left out.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.archive.notices)
    }

    /// What history does not cover, if that has changed since the last call.
    pub fn take_coverage(&mut self) -> Option<HistoryCoverage> {
        let version = self.archive.index.gaps_version();
        // Working it out goes through every path, and the backlog changes it many times a second.
        let is_current = |&(known, since): &(u64, Instant)| {
            known == version || (self.has_backlog() && since.elapsed() < COVERAGE_LASTS)
        };
        if self.coverage_given.as_ref().is_some_and(is_current) {
            return None;
        }
        self.coverage_given = Some((version, Instant::now()));
        Some(gaps::summarise(&self.archive.index))
    }

    /// The entries since the selection's point that have changed one of its paths.
    pub fn list(&mut self, selection: &Selection, workspace: &Path) -> Result<Listing> {
        let Archive { journal, index, .. } = &self.archive;
        let mut references = References::new(journal, selection.zone.as_deref());
        let recent = selection.point.as_deref().map_or(Ok(journal.headers()), |point| references.since(point))?;
        let mut notices = Vec::new();
        let mut is_wanted = |entry: &&Header| {
            let has_path =
                || select::has_change(journal, entry, |change| select::takes_path(selection, change, workspace));
            selection.paths.is_empty() || has_path().map_err(|error| notices.push(error.summary())).unwrap_or(true)
        };
        let listing = Listing {
            entries: recent.iter().filter(&mut is_wanted).cloned().collect(),
            bytes: self.archive.bytes(),
            left_out: index.gaps().map(|(path, ..)| path.display().to_string()).collect(),
            skipped: gaps::skipped_folders(index).map(|path| format!("{}/", path.display())).collect(),
        };
        self.archive.notices.extend(notices);
        Ok(listing)
    }

    pub fn has_backlog(&self) -> bool {
        self.recording.has_backlog()
    }

    /// The paths whose time is later than `time`, in nanoseconds since the epoch.
    pub fn modified_since(&self, time: i64) -> impl Iterator<Item = (&Path, Node)> {
        self.archive.index.nodes().filter(move |(path, node)| node.modified > time && !path.starts_with(".git"))
    }

    /// The sound content that each listed entry has displaced, with the entry's id and the path.
    #[cfg(test)]
    pub fn earlier_versions(&self) -> Vec<(u64, PathBuf, Vec<u8>)> {
        let (Archive { journal, store, .. }, mut versions) = (&self.archive, Vec::new());
        for entry in journal.headers().iter().filter(|entry| entry.listed) {
            let add = |Change { path, before, .. }| {
                let content = before
                    .filter(|_| !operation::is_held(&path))
                    .and_then(|node| store.read(&node.object()?, &path).ok());
                versions.extend(content.map(|content| (entry.id, path, content)));
            };
            journal.read(entry, add).unwrap();
        }
        versions
    }

    /// Marks the point that `start` names.
    pub fn mark_start(&mut self) -> Result<()> {
        if self.archive.journal.headers().last().is_none_or(|last| last.kind != Kind::Start) {
            self.archive.mark(&Cause::new(Kind::Start, "session start"))?;
        }
        Ok(())
    }

    pub fn checkpoint(&mut self, name: Option<String>) -> Result<Header> {
        let journal = &self.archive.journal;
        let name = name.unwrap_or_else(|| format!("checkpoint-{}", journal.position().id + 1));
        let invalid = |fault| Err(Code::SchemaInvalid.with(format_args!("`{}` {fault}", shorten(&name, 80))));
        if journal.headers().iter().any(|entry| entry.kind == Kind::Checkpoint && entry.label == name) {
            return invalid("is taken");
        }
        if name == "start" || name.len() > 200 || name.bytes().all(|c| c.is_ascii_digit()) {
            return invalid("cannot be a name: it is `start`, a number, empty or over 200 bytes");
        }
        self.archive.mark(&Cause::new(Kind::Checkpoint, &name))
    }
}
