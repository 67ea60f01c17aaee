//! Running a file tool, or judging an agent host's own, on a workspace that has just been examined.

use super::workspace::Workspace;
use crate::protocol::Result;
use crate::protocol::control::HostToolCall;
use crate::protocol::ids::CallId;
use crate::workspace::activity::Actor;
use crate::workspace::host_writes::text_after;
use crate::workspace::tools::access::{WorkspaceFiles, WorkspacePath};
use crate::workspace::tools::host_tool;
use crate::workspace::tracker::GuardTracker;
use std::path::Path;

/// Runs a tool that only reads.
pub fn read_files<T>(workspace: &mut Workspace, tool: impl Fn(&WorkspaceFiles<'_>) -> Result<T>) -> Result<T> {
    workspace.refresh()?;
    reach_files(workspace, tool)
}

/// Runs a tool that writes to `path`, and records its changes under `label`. A change that is held is an error.
pub fn change_files<T>(
    workspace: &mut Workspace,
    id: CallId,
    label: String,
    path: &str,
    tool: impl FnOnce(&WorkspaceFiles<'_>) -> Result<T>,
) -> Result<T> {
    let within = WorkspacePath::new(&workspace.rules.paths.view, path)?;
    reach_files(workspace, |files| files.shared.check_reach(within.path()))?;
    let outcome = as_tool(workspace, id, label, |Workspace { tracker, rules, .. }| {
        tool(&tracker.files(&rules.paths)).inspect(|_| tracker.secrets.note_written(&tracker.tree, within.path()))
    })?;
    let path = workspace.rules.config.path.join(within.path());
    workspace.holder().take_denial_about(&path).map_or(Ok(outcome), |denial| Err(denial.into()))
}

/// Does `work` on an agent's behalf: what it changes is examined as an agent's, and recorded under `label`.
pub(in crate::workspace) fn as_tool<T>(
    workspace: &mut Workspace,
    id: CallId,
    label: String,
    work: impl FnOnce(&mut Workspace) -> Result<T>,
) -> Result<T> {
    workspace.refresh()?;
    workspace.tracker.watcher.forget_sleep();
    workspace.activity.begin(id, Actor::Tool(label))?;
    let outcome = work(workspace);
    workspace.activity.end(id);
    workspace.sync_and_trim().and(outcome)
}

/// Applies the file tools' rules to an agent host's own tool, whose paths are relative to `folder`.
pub fn check_host_tool(workspace: &mut Workspace, call: &HostToolCall, folder: &Path) -> Result<()> {
    workspace.refresh()?;
    let dirs = workspace.config().dirs.clone();
    for written in reach_files(workspace, |files| host_tool::check(files, call, folder, &dirs))? {
        let GuardTracker { tree, watcher, .. } = &mut workspace.tracker;
        let text = || text_after(tree, written.path(), call.expected.as_ref()?);
        watcher.holder.check_host_write(&tree.path.join(written.path()), text)?;
        let label = format!("{} {}", call.tool, written.path().display());
        workspace.recorder.host_writes.expect(&workspace.tracker.tree, written.path(), &label, call.expected.as_ref());
    }
    Ok(())
}

/// Runs `tool`. If it meets a shared folder while nothing is alive, that is made plain and it runs again.
fn reach_files<T>(workspace: &mut Workspace, tool: impl Fn(&WorkspaceFiles<'_>) -> Result<T>) -> Result<T> {
    let mut outcome = tool(&workspace.tracker.files(&workspace.rules.paths));
    if outcome.is_err() && workspace.tracker.shared.has_due() && !workspace.activity.is_alive() {
        workspace.sync()?;
        outcome = tool(&workspace.tracker.files(&workspace.rules.paths));
    }
    workspace.tracker.shared.take_notice().into_iter().for_each(|notice| workspace.recorder.add_notice(notice));
    outcome
}
