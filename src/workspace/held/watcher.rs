//! Feeds a holder while commands run: which events to scan now, and proof that the sandbox has slept.

use super::holder::Holder;
use super::review::{Examination, SETTLE};
use crate::protocol::Result;
use crate::protocol::guard::Guard;
use crate::sandbox::Sleep;
use crate::workspace::changes::{ChangedPaths, MAX_CHANGED, Scan, WatchedTree, everything};
use crate::workspace::guards::protected::Origin;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// An event that names no guarded file may still be about a folder that holds one. It is scanned this much later, so that
/// a short command pays nothing for it.
const SCAN_DELAY: Duration = Duration::from_millis(500);

/// What is known of who can have made the changes that are about to be examined.
pub struct Circumstances {
    pub origin: Origin,
    pub is_midway: bool,
    pub follows_undo: bool,
    /// Present if every process inside was asleep just before the events were read.
    pub sleep: Option<Sleep>,
}

impl Circumstances {
    /// For when no process is alive inside.
    pub fn at_rest(origin: Origin) -> Self {
        Self { origin, is_midway: false, follows_undo: false, sleep: None }
    }
}

/// The paths that commands find hidden or read-only.
pub struct MountedPaths<'a> {
    pub is_shielded: &'a dyn Fn(&Path) -> bool,
    pub is_hidden: &'a dyn Fn(&Path) -> bool,
}

pub struct Watcher {
    pub holder: Holder,
    /// By the top of each tree.
    unscanned: BTreeMap<PathBuf, Unscanned>,
    /// A moment at which every process inside was asleep, and up to which every change has been judged. If they have
    /// slept on since, a later change is the host's.
    baseline: Option<Sleep>,
    /// A closed folder has been met, which only a full examination looks into.
    has_unseen: bool,
}

impl Watcher {
    pub fn new(holder: Holder) -> Self {
        Self { holder, unscanned: BTreeMap::new(), baseline: None, has_unseen: false }
    }

    /// Takes note of a scan of all that has changed in the tree at `top`. Returns the guards to place again.
    pub fn note_scan(&mut self, top: &Path, scan: &Scan) -> Vec<Guard> {
        self.unscanned.remove(top);
        self.holder.note(top, scan);
        self.holder.guards_in(top, &scan.scopes)
    }

    /// Takes note of the events in `changed`. With `scans_all`, none of them waits.
    pub fn note_events(&mut self, tree: &mut WatchedTree, changed: &ChangedPaths, scans_all: bool) {
        let is_urgent = |path: &Path| self.holder.is_urgent(&tree.path.join(path));
        let unscanned = self.unscanned.entry(tree.path.clone()).or_default();
        let due = unscanned.exchange(changed, scans_all || !tree.is_watched(), is_urgent);
        if !due.is_empty() {
            let scan = tree.scan_paths(due);
            self.has_unseen |= !scan.unscannable.is_empty();
            self.holder.note(&tree.path, &scan);
        }
    }

    /// Judges what has been noted. Returns the guards that the sandbox now needs.
    pub fn examine(
        &mut self,
        circumstances: Circumstances,
        MountedPaths { is_shielded, is_hidden }: MountedPaths<'_>,
    ) -> Result<Vec<Guard>> {
        let Circumstances { origin, is_midway, follows_undo, sleep } = circumstances;
        let is_quiet = &|| origin == Origin::Host || self.baseline.as_ref().is_some_and(Sleep::has_lasted);
        let guards =
            self.holder.examine(&Examination { origin, is_midway, follows_undo, is_quiet, is_shielded, is_hidden });
        self.has_unseen &= is_midway;
        // The old baseline still holds if nothing has run, even while a file that the user is writing waits to be judged.
        if !self.baseline.as_ref().zip(sleep.as_ref()).is_some_and(|(old, new)| old.is_same_as(new)) {
            self.baseline = sleep.filter(|_| guards.is_ok() && self.due().is_none() && !self.has_unseen);
        }
        guards
    }

    /// Whether every process inside has slept since the last examination, so that what has changed is the host's.
    pub fn has_slept(&self) -> bool {
        self.baseline.as_ref().is_some_and(Sleep::has_lasted)
    }

    /// Call it before anything is set to work that the sandbox's processes would not show.
    pub fn forget_sleep(&mut self) {
        self.baseline = None;
    }

    /// When to look again, if something is still to be scanned or judged.
    pub fn due(&self) -> Option<Instant> {
        let settled = (!self.holder.is_settled()).then(|| Instant::now() + SETTLE / 2);
        self.unscanned.values().filter_map(Unscanned::due).chain(settled).min()
    }
}

/// The events of one tree that have not been scanned for guarded files yet.
#[derive(Default)]
struct Unscanned {
    paths: ChangedPaths,
    since: Option<Instant>,
}

impl Unscanned {
    /// Adds `changed`, and takes out what is to be scanned now: all of it if `takes_all` or if it is due.
    fn exchange(&mut self, changed: &ChangedPaths, takes_all: bool, is_urgent: impl Fn(&Path) -> bool) -> ChangedPaths {
        let mut urgent = ChangedPaths::new();
        for (path, &is_deep) in changed {
            let list = if is_urgent(path) { &mut urgent } else { &mut self.paths };
            *list.entry(path.clone()).or_default() |= is_deep;
        }
        if self.paths.len() > MAX_CHANGED {
            self.paths = everything();
        }
        if !self.paths.is_empty() && (takes_all || self.since.get_or_insert_with(Instant::now).elapsed() >= SCAN_DELAY)
        {
            for (path, is_deep) in std::mem::take(self).paths {
                *urgent.entry(path).or_default() |= is_deep;
            }
        }
        urgent
    }

    fn due(&self) -> Option<Instant> {
        self.since.map(|since| since + SCAN_DELAY)
    }
}
