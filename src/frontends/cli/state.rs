//! `realm state`.

use super::lifecycle;
use crate::daemon::record::Record;
use crate::frontends::args;
use crate::frontends::{Invocation, print};
use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::protocol::text::{printable, size};
use crate::sys::dir;
use serde_json::json;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

fn usage(path: &Path) -> u64 {
    let (mut waiting, mut total) = (vec![path.to_owned()], 0);
    while let Some(path) = waiting.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        total += found.blocks() * 512;
        if found.is_dir() {
            waiting.extend(std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    total
}

pub fn run(here: &Invocation, options: &args::StateArgs) -> Result<()> {
    let dirs = &here.dirs;
    let remove = |path: &Path| dir::remove_tree(path).doing(format_args!("remove {}", path.display()));
    if options.purge {
        lifecycle::down_all(here)?;
        [&dirs.runtime, &dirs.state].into_iter().try_for_each(|folder| remove(folder))?;
    } else if options.forget {
        remove(&dirs.of_workspace(&lifecycle::end_session(here)?.workspace))?;
    } else if options.prune {
        let live = lifecycle::every_status(here)?;
        let is_live =
            |workspace: &Path| live.iter().any(|status| status.workspace == workspace && status.state.is_live());
        let gone =
            Record::all(dirs).into_iter().filter(|record| !record.workspace.exists() && !is_live(&record.workspace));
        gone.into_iter().try_for_each(|record| remove(&dirs.of_workspace(&record.workspace)))?;
    }
    let mut workspaces = Vec::new();
    for Record { workspace, .. } in Record::all(dirs) {
        let folder = dirs.of_workspace(&workspace);
        let (bytes, history, exists) = (usage(&folder), usage(&folder.join("history")), workspace.exists());
        if !here.json {
            let gone = if exists { "" } else { "; the folder has gone" };
            print::line(format_args!(
                "{:>10}  {} (history {}{gone})",
                size(bytes),
                printable(&workspace.to_string_lossy()),
                size(history)
            ));
        }
        workspaces.push(json!({"workspace": workspace, "folder": folder, "bytes": bytes, "historyBytes": history, "exists": exists}));
    }
    match (here.json, usage(&dirs.state)) {
        (true, bytes) => print::json(json!({"folder": dirs.state, "bytes": bytes, "workspaces": workspaces})),
        (false, bytes) => print::line(format_args!("{:>10}  in all, in {}", size(bytes), dirs.state.display())),
    };
    Ok(())
}
