//! Opening a workspace: finding what to guard, and clearing up after a crash.

use super::policy_changes::take_new_policy;
use super::workspace::Workspace;
use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::sys::dir;
use crate::workspace::activity::Activity;
use crate::workspace::config::{Progress, WorkspaceConfig};
use crate::workspace::guards::protected::Origin;
use crate::workspace::held::Circumstances;
use crate::workspace::layers::LivePolicy;
use crate::workspace::recorder::Recorder;
use crate::workspace::rules::WorkspaceRules;
use crate::workspace::snapshots::Snapshots;
use crate::workspace::tracker::GuardTracker;
use std::path::PathBuf;

impl Workspace {
    /// Finds every path to guard. Only `start_sandbox` may come between this and `finish_opening`.
    pub fn open(config: WorkspaceConfig, other_workspaces: Vec<PathBuf>, progress: Progress) -> Result<Self> {
        let state = config.state_folder();
        dir::make_private(&state).doing("make the workspace's state folder")?;
        let rules = WorkspaceRules::resolve(config, other_workspaces.clone())?;
        let mut workspace = Self {
            policy: LivePolicy::new(&rules.config),
            tracker: GuardTracker::open(&rules)?,
            recorder: Recorder::new(progress),
            activity: Activity::load(&state),
            snapshots: Snapshots::new(),
            sandbox: None,
            unrecorded: None,
            fault: None,
            rules,
        };
        if workspace.activity.origin() == Origin::Host && Recorder::is_complete(workspace.config()) {
            // Only the user's own edits can be missing from history. Finding them takes every file's metadata, which
            // a sandbox need not wait for.
            let scan = workspace.tracker.first_scan();
            workspace.tracker.review(&scan, Circumstances::at_rest(Origin::Host))?;
            workspace.policy.note_examination(&workspace.rules.config, &workspace.tracker.watcher.holder)?;
            workspace.tracker.review_git_info();
            workspace.unrecorded = Some(scan);
        } else {
            workspace.examine_whole_tree()?;
            workspace.activity.remove_file(&state)?;
        }
        // The examination may have held a change to the project's policy.
        take_new_policy(&mut workspace, &other_workspaces)?;
        workspace.follow_shared()?;
        if workspace.tracker.shared.has_due() {
            workspace.sync()?;
        }
        Ok(workspace)
    }
}
