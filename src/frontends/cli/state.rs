//! `realm state`.

use super::lifecycle;
use crate::daemon::record::SessionRecord;
use crate::frontends::args::StateArgs;
use crate::frontends::{Invocation, print};
use crate::policy::dirs::Dirs;
use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::protocol::text::{printable, size};
use crate::sys::dir;
use serde::Serialize;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Serialize)]
struct StateUsage {
    folder: PathBuf,
    bytes: u64,
    workspaces: Vec<WorkspaceUsage>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WorkspaceUsage {
    workspace: PathBuf,
    /// Where Realm stores this workspace's state.
    folder: PathBuf,
    bytes: u64,
    history_bytes: u64,
    /// The workspace itself still exists.
    exists: bool,
}

pub fn run(invocation: &Invocation, args: &StateArgs) -> Result<()> {
    let dirs = &invocation.dirs;
    if args.purge {
        lifecycle::end_all_sessions(invocation)?;
        remove(&dirs.runtime)?;
        remove(&dirs.state)?;
    } else if args.forget {
        let workspace = lifecycle::end_session(invocation)?.workspace;
        remove(&dirs.of_workspace(&workspace))?;
    } else if args.prune {
        prune(invocation)?;
    }
    let usage = measure(dirs);
    if invocation.json {
        print::json(usage);
    } else {
        print_usage(&usage);
    }
    Ok(())
}

/// Removes the state of each workspace whose folder has gone, unless it was only renamed or a session still runs in it.
fn prune(invocation: &Invocation) -> Result<()> {
    let statuses = lifecycle::all_statuses(invocation)?;
    for record in SessionRecord::all(&invocation.dirs) {
        let workspace = &record.workspace;
        let is_live = statuses.iter().any(|status| status.workspace == *workspace && status.state.is_live());
        if !workspace.exists() && !is_live && record.renamed_to().is_none() {
            remove(&invocation.dirs.of_workspace(workspace))?;
            print::notice(format_args!("removed the state of {}", workspace.display()));
        }
    }
    Ok(())
}

fn remove(path: &Path) -> Result<()> {
    dir::remove_tree(path).doing(format_args!("remove {}", path.display()))
}

fn measure(dirs: &Dirs) -> StateUsage {
    let measure_workspace = |SessionRecord { workspace, .. }| {
        let folder = dirs.of_workspace(&workspace);
        let (bytes, history_bytes) = (disk_usage(&folder), disk_usage(&folder.join("history")));
        WorkspaceUsage { exists: workspace.exists(), workspace, folder, bytes, history_bytes }
    };
    let workspaces = SessionRecord::all(dirs).into_iter().map(measure_workspace).collect();
    StateUsage { folder: dirs.state.clone(), bytes: disk_usage(&dirs.state), workspaces }
}

/// The bytes that a tree takes on disk. What cannot be read counts as nothing.
fn disk_usage(root: &Path) -> u64 {
    let mut unvisited = vec![root.to_owned()];
    let mut total = 0;
    while let Some(path) = unvisited.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        total += metadata.blocks() * 512;
        if metadata.is_dir()
            && let Ok(entries) = std::fs::read_dir(path)
        {
            unvisited.extend(entries.flatten().map(|entry| entry.path()));
        }
    }
    total
}

fn print_usage(usage: &StateUsage) {
    for WorkspaceUsage { workspace, bytes, history_bytes, exists, .. } in &usage.workspaces {
        let name = printable(&workspace.to_string_lossy());
        let gone = if *exists { "" } else { "; the folder has gone" };
        print::line(format_args!("{:>10}  {name} (history {}{gone})", size(*bytes), size(*history_bytes)));
    }
    print::line(format_args!("{:>10}  in all, in {}", size(usage.bytes), usage.folder.display()));
}
