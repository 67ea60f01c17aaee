//! The work between calls, while something stays alive inside.

use super::workspace::{LARGE_SCAN, Workspace};
use crate::protocol::Result;
use crate::protocol::denial::Denial;
use crate::sandbox::Sleep;
use crate::sys;
use crate::workspace::guards::protected::Origin;
use crate::workspace::held::Circumstances;
use crate::workspace::history::History;
use crate::workspace::snapshots::{Moment, NextLook};
use crate::workspace::tracker::{Events, GuardTracker, NewPaths};
use std::time::Instant;

/// A file that has been written back takes longer to delete, so a switch would be slowed by all of them at once.
const CLEANED_PER_LOOK: usize = 16;

/// When `look` is next due. With nothing alive and nothing left to store, it never is.
pub fn next_look(workspace: &Workspace) -> NextLook {
    let mut next = workspace.snapshots.next_look(workspace.tracker.inotify().is_ok());
    if !workspace.activity.is_alive() {
        next.at = None;
    } else if workspace.tracker.inotify().is_ok() {
        next.at = next.at.into_iter().chain(workspace.tracker.watcher.due()).min();
    }
    if workspace.recorder.has_backlog() {
        next.at = Some(Instant::now());
    }
    next
}

/// The work between calls: keeps the guards and the history up with whatever is alive, and stores large files.
pub fn look(workspace: &mut Workspace) -> Result<()> {
    let is_watched = workspace.tracker.inotify().is_ok();
    // The backlog asks for one look after another, which is too often to walk the whole tree.
    let is_due = is_watched || workspace.snapshots.next_look(false).at.is_some_and(|at| at <= Instant::now());
    if workspace.activity.is_alive() && is_due {
        let sleep = workspace.sleep();
        let changed = workspace.observe();
        if is_watched && !changed.is_empty() {
            workspace.activity.save_cause();
        }
        workspace
            .snapshots
            .note_look(is_watched.then_some(!changed.is_empty()), workspace.recorder.timeline.touch_times());
        let events = workspace.tracker.events(changed);
        let guarded = restore_guards(workspace, &events).and_then(|()| hold_midway(workspace, &events, sleep));
        workspace.or_fault(guarded)?;
        match workspace.snapshots.due() {
            Some(moment) => take_snapshot(workspace, moment)?,
            None if !is_watched => workspace.snapshots.rest(),
            None => workspace.recorder.read_ahead(&mut workspace.tracker, &events.workspace),
        }
        workspace.recorder.clean_dirty_files(&workspace.tracker.tree.root, CLEANED_PER_LOOK);
    }
    if workspace.recorder.has_backlog() {
        let GuardTracker { tree, secrets, .. } = &workspace.tracker;
        workspace
            .recorder
            .if_recording(|history| history.recording().store_backlog(tree, secrets).and_then(|()| history.trim()));
    }
    Ok(())
}

/// Mounts over each guarded file again after the host has replaced it.
fn restore_guards(workspace: &mut Workspace, events: &Events) -> Result<()> {
    let new_paths = match workspace.activity.has_running_call() {
        true if workspace.activity.has_running_agent() => NewPaths::ReviewBesideAgent,
        true => NewPaths::LeaveUntilCallEnds,
        false => NewPaths::ReviewNow(workspace.activity.origin()),
    };
    workspace.tracker.detached_guards(events, new_paths).and_then(|guards| workspace.place_then_follow_in_git(&guards))
}

fn hold_midway(workspace: &mut Workspace, events: &Events, sleep: Option<Sleep>) -> Result<()> {
    let circumstances =
        Circumstances { origin: workspace.activity.origin(), is_midway: true, follows_undo: false, sleep };
    let guards = workspace.tracker.review_midway(events, circumstances)?;
    if workspace.activity.has_lasting_call() {
        let outcome = &mut workspace.tracker.watcher.holder.outcome;
        let warnings = outcome.denials.iter().map(Denial::as_warning).chain(outcome.notices.drain(..));
        warnings.for_each(|warning| workspace.recorder.add_warning(warning));
    }
    workspace.place(&guards)
}

/// Records the paths that have been touched. It is no examination: the guards and the activity record stay as they are.
fn take_snapshot(workspace: &mut Workspace, moment: Moment) -> Result<()> {
    let scan = workspace.tracker.scan_reviewed(workspace.recorder.timeline.touched());
    let is_large = scan.found.len() > LARGE_SCAN;
    workspace.recorder.follow_ignores(&workspace.tracker.tree, &scan, Origin::MaybeInside);
    let recorded = workspace.recorder.record(&mut workspace.tracker, &mut workspace.activity, scan)?;
    workspace.activity.end_bursts(if moment == Moment::Busy { &recorded.groups } else { &recorded.still_writing });
    workspace.activity.save_cause();
    workspace.recorder.if_recording(History::trim);
    if is_large {
        sys::release_free_memory();
    }
    workspace.snapshots.rest();
    Ok(())
}
