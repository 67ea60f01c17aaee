//! What is done in the workspace before and after a command, and at each of an agent's events.

use super::workspace::Workspace;
use crate::policy::resolve::real;
use crate::protocol::agent::{AgentEvent, AgentTool, ToolWrites};
use crate::protocol::control::Env;
use crate::protocol::denial::Denial;
use crate::protocol::ids::CallId;
use crate::protocol::{Code, Result};
use crate::workspace::activity::{Actor, Processes};
use crate::workspace::attached::AttachedSandbox;
use crate::workspace::explain::FailedCommand;
use crate::workspace::fixes;
use crate::workspace::guards::protected::Origin;
use crate::workspace::tools::access::WorkspacePath;
use std::path::PathBuf;

/// How many files are written back before a command starts. The rest wait for the looks.
const CLEANED_BEFORE_COMMAND: usize = 8;

/// Where a command starts.
pub enum StartFolder {
    /// The real path of the folder that the caller is in.
    Callers(PathBuf),
    /// The `cwd` of the `exec` tool, which has to be a folder in the workspace.
    Named(String),
    Root,
}

/// Makes the sandbox ready for a command, and enters the command in the activity record. Returns the folder that it
/// is to start in, as it will see it. `end_command` must follow, even if it never starts.
pub fn begin_command(
    workspace: &mut Workspace,
    id: CallId,
    actor: Actor,
    folder: StartFolder,
    env: &Env,
) -> Result<PathBuf> {
    let root = &workspace.rules.config.path;
    let folder = match folder {
        StartFolder::Callers(folder) => folder,
        StartFolder::Root => root.clone(),
        StartFolder::Named(name) => {
            let within = WorkspacePath::new(&workspace.rules.paths.view, &name)?;
            let folder = root.join(within.path());
            if !folder.is_dir() && !workspace.tracker.shared.holds(within.path()) {
                return Err(Code::NotFound.with(format_args!("`cwd`: {name} is not a folder")));
            }
            folder
        }
    };
    workspace.refresh()?;
    replace_cache_links(workspace)?;
    workspace.follow_sockets()?;
    let attached = workspace.sandbox.as_mut().ok_or(Code::SandboxLost)?;
    attached.sandbox.begin_command(id, &workspace.rules.config.path);
    let (folder, shown) = (attached.view.inside(&folder), attached.follow_search_path(&workspace.rules, env));
    workspace.or_fault(shown)?;
    prepare_secrets(workspace)?;
    workspace.recorder.clean_dirty_files(&workspace.tracker.tree.root, CLEANED_BEFORE_COMMAND);
    if workspace.activity.origin() == Origin::Host {
        workspace.recorder.timeline.restart(workspace.sandbox.as_ref().and_then(|attached| attached.sandbox.usage()));
    }
    workspace.tracker.watcher.forget_sleep();
    workspace.activity.begin(id, actor)?;
    Ok(folder)
}

/// For just after an examination, and before something runs.
fn replace_cache_links(workspace: &mut Workspace) -> Result<()> {
    let Some(notice) = workspace.tracker.replace_cache_links(workspace.recorder.progress()) else { return Ok(()) };
    workspace.recorder.add_notice(notice);
    workspace.sync()
}

/// Makes ready what commands need in order to use secrets.
pub fn prepare_secrets(workspace: &mut Workspace) -> Result<()> {
    let Some(attached) = &mut workspace.sandbox else { return Ok(()) };
    let notices = attached.sandbox.prepare_secrets();
    let prepared = notices.map(|notices| notices.into_iter().for_each(|notice| workspace.recorder.add_notice(notice)));
    workspace.or_fault(prepared)
}

/// Examines what a command has changed. `left` is what the runner said when it ended, or `None` if it never started.
pub fn end_command(workspace: &mut Workspace, id: CallId, left: Option<Processes>) -> Result<()> {
    if let Some(left) = left {
        workspace.activity.set_processes(left);
    }
    workspace.activity.end(id);
    workspace.recorder.timeline.set_waiting(id, false);
    let unsigned = workspace.sandbox.iter_mut().flat_map(|attached| attached.sandbox.end_command(id));
    unsigned.for_each(|notice| workspace.recorder.add_notice(notice));
    workspace.sync_and_trim()
}

/// Records what has changed up to an event of the agent `id`, under the name that it had so far, and then follows the event.
pub fn follow_agent(workspace: &mut Workspace, id: CallId, mut event: AgentEvent) -> Result<()> {
    let mut synced = workspace.sync_and_trim();
    if let AgentEvent::ToolStart(AgentTool { writes, text, .. }) = &mut event {
        synced = synced.and_then(|()| replace_cache_links(workspace));
        // It only shows that commands have this text, as an example file that they write would.
        workspace.note_command_line(text);
        workspace.recorder.clean_dirty_files(&workspace.tracker.tree.root, CLEANED_BEFORE_COMMAND);
        if let (ToolWrites::File(path), Some(AttachedSandbox { view, .. })) = (&*writes, &workspace.sandbox) {
            // A symlink leads the write to another file.
            let within = path.strip_prefix(&view.shown_at).map(|within| real(&view.on_host.join(within)));
            let within = within.ok().and_then(|full| Some(full.strip_prefix(&view.on_host).ok()?.to_owned()));
            *writes = within.map_or(ToolWrites::Anything, ToolWrites::File);
        }
    }
    workspace.activity.follow_agent(id, event);
    workspace.recorder.timeline.set_waiting(id, workspace.activity.waits_for_shell(id));
    synced
}

/// Examines what was changed until the last process in the sandbox ended.
pub fn end_processes(workspace: &mut Workspace) -> Result<()> {
    workspace.activity.set_processes(Processes::None);
    workspace.sync_and_trim()
}

/// The rules that a failed command seems to have run into.
pub fn explain(workspace: &Workspace, command: &FailedCommand) -> Vec<Denial> {
    let denials = workspace
        .sandbox
        .as_ref()
        .map(|attached| crate::workspace::explain::denials(command, attached, &workspace.tracker, &workspace.rules));
    denials.unwrap_or_default()
}

pub fn take_observed(workspace: &mut Workspace) -> Vec<Denial> {
    let denials = workspace.sandbox.iter_mut().flat_map(|attached| attached.sandbox.take_observed());
    denials.map(|denial| fixes::checked(denial, &workspace.rules)).collect()
}
