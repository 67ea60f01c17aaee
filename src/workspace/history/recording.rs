//! Putting a workspace's changes into its history.

use super::adoption;
use super::archive::Archive;
use super::backlog::Backlog;
use super::capture::{Capture, Captured, Found, Source};
use super::cause::Cause;
use super::coverage::{Coverage, CoverageMatcher, Overrides};
use super::gaps::{self, Losses};
use super::ignores::Ignores;
use super::index::IndexEntry;
use super::read_ahead::ReadAhead;
use super::store::Hash;
use crate::protocol::Result;
use crate::sys::dir::Dir;
use crate::workspace::changes::{ChangedPaths, Scan, WatchedTree};
use crate::workspace::guards::protected::Origin;
use crate::workspace::guards::secrets::Secrets;
use rustix::fs::FileType;
use std::path::{Path, PathBuf};

const SHRINK_EVERY: usize = 1 << 15;

pub struct RecordingState {
    ignores: Ignores,
    overrides: Overrides,
    backlog: Backlog,
    losses: Losses,
    read_ahead: ReadAhead,
}

impl RecordingState {
    pub fn new(archive: &Archive, ignores: Ignores, overrides: Overrides) -> Self {
        Self {
            ignores,
            overrides,
            backlog: Backlog::resume(archive),
            losses: Losses::default(),
            read_ahead: ReadAhead::default(),
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn chunks_in_use(&self) -> &[Hash] {
        self.backlog.chunks_in_use()
    }
}

pub struct Recording<'a> {
    archive: &'a mut Archive,
    state: &'a mut RecordingState,
}

impl<'a> Recording<'a> {
    pub(super) fn new(archive: &'a mut Archive, state: &'a mut RecordingState) -> Self {
        Self { archive, state }
    }

    /// Covers `files` from the next scan on, whatever the ignore files say. Returns false if that is no change.
    pub fn cover(self, files: &[PathBuf]) -> bool {
        self.state.ignores.add_tracked(files)
    }

    /// See `adoption::follow`.
    pub fn follow_ignores(
        self,
        tree: &WatchedTree,
        scan: &Scan,
        origin: Origin,
        is_realms: &dyn Fn(&Path) -> bool,
    ) -> Result<bool> {
        adoption::follow(&mut self.state.ignores, &self.archive.index, tree, scan, origin, is_realms)
    }

    /// Those of `paths` that history looks at, which leaves out a build's output.
    pub fn without_unseen(self, paths: &ChangedPaths) -> ChangedPaths {
        let mut coverage = CoverageMatcher::new(&self.state.ignores, &self.state.overrides);
        // A folder that is not looked at may hold a path that `history.keep` names.
        let may_hold_kept = !self.state.overrides.keep.is_empty();
        let mut is_seen = |path: &Path, is_deep| {
            (is_deep && may_hold_kept) || coverage.of(path, FileType::Directory) != Coverage::Unseen
        };
        paths
            .iter()
            .filter(|(path, is_deep)| is_seen(path, **is_deep))
            .map(|(path, is_deep)| (path.clone(), *is_deep))
            .collect()
    }

    /// Tells whether a folder can be made again, so that history looks at nothing in it but what `history.keep` names.
    pub fn skipped_whole(self) -> impl FnMut(&Path) -> bool {
        let mut coverage = CoverageMatcher::new(&self.state.ignores, &self.state.overrides);
        move |folder| coverage.is_skipped_whole(folder)
    }

    /// The folders that the last `read_ahead` could not finish.
    pub fn take_unsettled(self) -> ChangedPaths {
        std::mem::take(&mut self.state.read_ahead.unsettled)
    }

    /// See `ReadAhead::run`.
    pub fn read_ahead(self, tree: &WatchedTree, secrets: &Secrets, scan: &Scan) {
        let mut coverage = CoverageMatcher::new(&self.state.ignores, &self.state.overrides);
        self.state.read_ahead.run(self.archive, tree, secrets, scan, &mut coverage);
    }

    /// Stores what `scan` shows to have changed. `record` must be given the result. It fails only if abandoned.
    pub fn capture(self, source: &Source<'_>, scan: &Scan) -> Result<Vec<Found>> {
        let RecordingState { ignores, overrides, backlog, read_ahead, .. } = self.state;
        let mut coverage = CoverageMatcher::new(ignores, overrides);
        let Captured { found, left_out } =
            Capture::new(self.archive, backlog, source, std::mem::take(read_ahead).read).run(scan, &mut coverage)?;
        self.archive.notices.extend(gaps::left_out_notice(&left_out));
        if !self.archive.index.is_complete() {
            self.archive.index.complete();
            let saved = self.archive.save();
            self.archive.notices.extend(saved.err().map(|error| error.summary()));
        }
        Ok(found)
    }

    /// Appends an entry for each cause, given with the place of each change. Returns a warning if the sandbox has
    /// destroyed something that history does not hold.
    pub fn record(self, root: &Dir, mut found: Vec<Found>, causes: &[Cause], cause_of: &[usize]) -> Option<String> {
        let warning = self.state.losses.warning(root, &found, |place| causes.get(*cause_of.get(place)?));
        let mut in_order: Vec<(usize, &Cause)> = causes.iter().enumerate().collect();
        in_order.sort_by_key(|(_, cause)| *cause);
        let had_failed = self.archive.journal.has_unwritten();
        for (place, cause) in in_order {
            let own = found.iter().zip(cause_of).filter(|(found, own)| found.is_recorded && **own == place);
            if own.clone().next().is_some() {
                self.archive.journal.append(cause, own.map(|(found, _)| &found.change));
            }
        }
        // The list shrinks as the index grows. Each can be a third of the daemon's memory.
        found.reverse();
        while let Some(Found { change, stamp, is_recorded, .. }) = found.pop() {
            let entry = change.after.map(|node| IndexEntry { node, stamp });
            if is_recorded {
                self.archive.index.set_as_recorded(change.path, entry);
            } else {
                self.archive.index.set(change.path, entry);
            }
            if found.len().is_multiple_of(SHRINK_EVERY) {
                found.shrink_to_fit();
            }
        }
        if let Some(error) = self.archive.journal.write().err().filter(|_| !had_failed) {
            self.archive.notices.push(format!("{}; new entries wait in memory until there is room", error.summary()));
        }
        warning
    }

    /// Stores a slice of the large files that no caller was kept waiting for.
    pub fn store_backlog(self, tree: &WatchedTree, secrets: &Secrets) -> Result<()> {
        let left_out = self.state.backlog.store_slice(self.archive, tree, secrets);
        self.archive.notices.extend(gaps::left_out_notice(&left_out));
        if self.state.has_backlog() { Ok(()) } else { self.archive.save() }
    }
}
