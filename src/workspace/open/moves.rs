//! Following a workspace that the user has renamed or moved.

use super::workspace::Workspace;
use crate::protocol::Result;
use crate::workspace::config::WorkspaceConfig;
use crate::workspace::rules::WorkspaceRules;
use crate::workspace::tracker::GuardTracker;
use crate::workspace::view::{self, Location};
use std::path::PathBuf;

pub fn locate(workspace: &Workspace) -> Location {
    view::locate(&workspace.tracker.tree.root, &workspace.config().path)
}

/// Goes on at `path`, where the user has moved the workspace. The sandbox keeps running, and showing it at the old
/// path. `move_state` is to give the workspace's state folder to the new path.
///
/// After an error, only `kill_sandbox` may follow.
pub fn follow_move(
    workspace: &mut Workspace,
    path: PathBuf,
    other_workspaces: Vec<PathBuf>,
    move_state: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut rules = WorkspaceRules::resolve(WorkspaceConfig { path, ..workspace.config().clone() }, other_workspaces)?;
    rules.keep_sources_of(&workspace.rules);
    workspace.rules.check_move(&rules)?;
    workspace.sandbox.iter().try_for_each(|attached| attached.check_move(&rules.config.path))?;
    workspace.save()?;
    move_state()?;
    workspace.tracker = GuardTracker::open(&rules)?;
    workspace.tracker.note_policy_unchanged();
    if let Some(attached) = &mut workspace.sandbox {
        attached.view.on_host = rules.config.path.clone();
        attached.is_moved = attached.view.is_elsewhere();
    }
    workspace.policy.follow_move(&rules.config);
    (workspace.rules, workspace.unrecorded) = (rules, None);
    workspace.examine_whole_tree()
}
