//! Putting an edited policy in force in a workspace, and in its sandbox as far as that can take it.

use super::workspace::Workspace;
use crate::policy::Settings;
use crate::protocol::Result;
use crate::protocol::guard::Guard;
use crate::protocol::text::{name_some, printable};
use crate::sandbox::{Deferred, Wanted};
use crate::workspace::history::History;
use crate::workspace::layers;
use crate::workspace::rules::WorkspaceRules;
use std::path::PathBuf;
use std::sync::Arc;

/// New rules that the tracker has already taken, and the sandbox has yet to.
struct RuleChange {
    rules: WorkspaceRules,
    wanted: Option<Wanted>,
    /// The tracker's guards under the last rules.
    before: Vec<Guard>,
}

/// Puts in force what the policy's files now ask for, as far as a running sandbox can take it.
pub fn follow_policy(workspace: &mut Workspace, other_workspaces: impl FnOnce() -> Vec<PathBuf>) -> Result<()> {
    if workspace.policy.has_changed() {
        // A command's edit of the project's file is held first.
        workspace.refresh()?;
        let taken = take_new_policy(workspace, &other_workspaces());
        workspace.or_fault(taken)?;
    }
    workspace.follow_sockets()?;
    if workspace.activity.is_alive() { follow_tools(workspace) } else { Ok(()) }
}

/// Does for a shell that stays open what is done before each command: it follows the user's settings and installs.
fn follow_tools(workspace: &mut Workspace) -> Result<()> {
    let Some(attached) = &mut workspace.sandbox else { return Ok(()) };
    let shown = attached.follow_search_path(&workspace.rules, &workspace.rules.config.env);
    let of_settings = attached.sandbox.refresh_settings();
    let of_links = workspace.tracker.replace_settled_cache_links(workspace.recorder.progress());
    of_settings.into_iter().chain(of_links).for_each(|notice| workspace.recorder.add_warning(notice));
    workspace.or_fault(shown)
}

/// Settings that this workspace cannot have are no error: the last ones stay in force.
pub(super) fn take_new_policy(workspace: &mut Workspace, other_workspaces: &[PathBuf]) -> Result<()> {
    for candidate in workspace.policy.read(&workspace.rules.config) {
        let mut deferred = Vec::new();
        let prepared = candidate.and_then(|mut settings| {
            if workspace.sandbox.is_some() {
                deferred = layers::keep_fixed(&mut settings.policy, &workspace.config().settings.policy);
            }
            prepare_rules(workspace, settings, other_workspaces)
        });
        match prepared {
            Ok(change) => {
                deferred.extend(change.map(|change| change_rules(workspace, change)).transpose()?.unwrap_or_default());
                workspace.policy.adopt(workspace.config().settings.clone(), deferred);
                return Ok(());
            }
            Err(error) => workspace.policy.reject(error),
        }
    }
    Ok(())
}

/// Does all that can fail on account of `settings` themselves. `None` if the present rules will do.
fn prepare_rules(
    workspace: &mut Workspace,
    settings: Settings,
    other_workspaces: &[PathBuf],
) -> Result<Option<RuleChange>> {
    if workspace.sandbox.is_none() && settings.policy == workspace.config().settings.policy {
        workspace.rules.config.settings = Arc::new(settings);
        return Ok(None);
    }
    workspace.finish_opening()?;
    let mut rules = workspace.rules.with_settings(settings, other_workspaces.into())?;
    workspace
        .tracker
        .shared
        .check_rules(&rules)
        .or_else(|_| workspace.sync().and(workspace.tracker.shared.check_rules(&rules)))?;
    let wanted = workspace
        .sandbox
        .as_mut()
        .map(|attached| attached.wanted_by(&mut rules, &workspace.rules))
        .transpose()?
        .flatten();
    let (before, origin) = (workspace.tracker.guards().collect(), workspace.activity.origin());
    let prepared = workspace.tracker.follow_rules(&rules, origin).and_then(|()| {
        workspace
            .sandbox
            .as_mut()
            .zip(wanted.as_ref())
            .map_or(Ok(()), |(attached, wanted)| attached.sandbox.reserve(wanted))
    });
    if prepared.is_err() {
        let restored = workspace.tracker.follow_rules(&workspace.rules, origin);
        workspace.or_fault(restored).and_then(|()| workspace.sync_all())?;
    }
    prepared.map(|()| Some(RuleChange { rules, wanted, before }))
}

/// Returns what has to wait for a new sandbox.
fn change_rules(workspace: &mut Workspace, RuleChange { rules, wanted, before }: RuleChange) -> Result<Vec<Deferred>> {
    let last = std::mem::replace(&mut workspace.rules, rules).config.settings;
    let tracked = [before, workspace.tracker.guards().collect()];
    let followed = workspace.sandbox.as_mut().map(|attached| attached.follow(wanted, &workspace.rules, tracked));
    let followed = followed.transpose()?.unwrap_or_default();
    let closed = name_some(followed.closed.iter().map(|path| printable(&path.to_string_lossy())));
    if let Some(paths) = closed.filter(|_| workspace.activity.is_alive()) {
        workspace.recorder.add_notice(format!(
            "a process that is already running keeps what it has open, or is working in, at {paths}; `realm ps` lists them"
        ));
    }
    if last.policy.history != workspace.config().settings.policy.history {
        workspace.recorder.history().map_or(Ok(()), History::close)?;
        workspace.recorder.load(&workspace.rules, &workspace.tracker.tree.root);
    }
    workspace.tracker.mark_all_changed();
    workspace.sync().map(|()| followed.deferred)
}
