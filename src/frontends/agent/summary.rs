//! The lines after an agent has ended: what it has changed, what is held, what was refused and what is still running.

use crate::daemon::client::Client;
use crate::frontends::{Invocation, print, request};
use crate::protocol::Result;
use crate::protocol::control::{HistoryRequest, ProcessRequest, Request, Selection};
use crate::protocol::denial::Denial;
use crate::protocol::error::Context;
use crate::protocol::fork::ForkOf;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::results::ProcessList;
use crate::protocol::status::Status;
use crate::protocol::text::{count, name_some, name_some_of, shorten, timestamp};
use crate::sandbox::explain;
use crate::sys::best_effort;
use crate::workspace::history::diff::Summary;
use crate::workspace::history::{Kind, Listing, coverage};
use serde::de::DeserializeOwned;
use std::collections::HashSet;
use std::io::{BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

const NAMED: usize = 4;
const COMMAND_CHARS: usize = 40;

/// Those that `print` will not say again.
pub fn print_notices(notices: Vec<String>, denials: &[Denial]) {
    let mut said: Vec<String> = denials.iter().flat_map(|denial| [denial.to_string(), denial.as_warning()]).collect();
    for notice in notices {
        if !said.contains(&notice) {
            print::notice(&notice);
            said.push(notice);
        }
    }
}

/// It all goes to standard error. A part that cannot be had is left out, since it must not replace the agent's exit status.
pub fn print(invocation: &Invocation, client: &mut Client, agent: &str, started: SystemTime, denials: &[Denial]) {
    client.set_deadline(Some(Instant::now() + INTERNAL_STEP));
    let mut daemon = Daemon { client, folder: invocation.present_folder() };
    best_effort(print_changes(&mut daemon, agent, started), "history may be switched off");
    let status = daemon.ask::<Status>(request::tool("status", serde_json::json!({})));
    let has_status = status.is_ok();
    let (held, fork) = status.map(|status| (status.held, status.fork)).unwrap_or_default();
    if let Some(ForkOf { name, .. }) = fork {
        print::notice(format_args!(
            "its work is in the fork {name}; `realm apply {name}` brings it into the workspace"
        ));
    }
    if let Some(names) = name_some(held.iter().cloned()) {
        print::notice(format_args!("held for you to accept: {names}; see `realm held`"));
    }
    // A hold has been named by now, or the user has settled it.
    print_refusals(denials.iter().filter(|denial| !(has_status && denial.is_hold())), &held);
    best_effort(print_processes(&mut daemon), "`realm ps` says why");
}

struct Daemon<'a> {
    client: &'a mut Client,
    folder: PathBuf,
}

impl Daemon<'_> {
    fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        request::ask(self.client, &self.folder, request)
    }

    /// The daemon writes its answer into a file, after any patch.
    fn ask_history<T: DeserializeOwned>(&mut self, request: HistoryRequest) -> Result<T> {
        let (patch_length, mut file): (serde_json::Value, _) =
            request::ask_with_file(self.client, &self.folder, Request::History(request))?;
        file.seek(SeekFrom::Start(patch_length.as_u64().unwrap_or(0))).doing("read the answer")?;
        serde_json::from_reader(BufReader::new(file)).doing("read the answer")
    }
}

fn print_changes(daemon: &mut Daemon<'_>, agent: &str, started: SystemTime) -> Result<()> {
    let since = |point: String| Selection { point: Some(point), ..Selection::default() };
    let Listing { entries, .. } = daemon.ask_history(HistoryRequest::List(since(timestamp(started))))?;
    let has = |kind: Kind| entries.iter().any(|entry| entry.listed && entry.kind == kind);
    let Some(before) = entries.iter().find(|entry| entry.listed).map(|first| first.id.saturating_sub(1)) else {
        return Ok(());
    };
    let mut changed = |kind: Kind| -> Result<Vec<String>> {
        let request =
            HistoryRequest::Diff(Selection { background: kind == Kind::Background, ..since(before.to_string()) });
        let Summary { changes, .. } = if has(kind) { daemon.ask_history(request)? } else { Summary::default() };
        let mut paths: Vec<String> = changes.into_iter().map(|file| file.path).collect();
        // Only the first few are named.
        paths.sort_by_cached_key(|path| Path::new(path).iter().any(coverage::is_in_table));
        Ok(paths)
    };
    let (own, mut either) = (changed(Kind::Call)?, changed(Kind::Background)?);
    let of_calls: HashSet<&String> = own.iter().collect();
    either.retain(|path| !of_calls.contains(path));
    let describe = |paths: &[String]| {
        Some((count(paths.len(), "file"), name_some_of(paths.get(..NAMED).unwrap_or(paths), paths.len())?))
    };
    if let Some((number, names)) = describe(&own) {
        print::notice(format_args!("{agent} changed {number}: {names}; see `realm diff {before}`"));
        print::notice(format_args!(
            "`realm undo` takes back its last turn, and `realm undo {before}` all since it started"
        ));
    }
    if let Some((number, names)) = describe(&either) {
        print::notice(format_args!(
            "either you or {agent} changed {number}: {names}; `realm undo --background {before}` takes those too"
        ));
    }
    Ok(())
}

fn print_refusals<'a>(denials: impl Iterator<Item = &'a Denial>, held: &[String]) {
    let is_probe = |denial: &Denial| explain::is_harmless(denial, 0, "");
    let is_held = |denial: &Denial| denial.path.as_ref().is_some_and(|path| held.contains(path));
    let refused: Vec<&Denial> = denials.filter(|denial| !is_probe(denial) && !is_held(denial)).collect();
    refused.iter().take(NAMED).for_each(|denial| print::notice(format_args!("refused: {denial}")));
    if refused.len() > NAMED {
        print::notice(format_args!("`realm log --denied` has {} more", refused.len() - NAMED));
    }
}

fn print_processes(daemon: &mut Daemon<'_>) -> Result<()> {
    let ProcessList { processes } = daemon.ask(Request::Processes(ProcessRequest::List))?;
    let first: Vec<_> = processes.iter().filter(|process| process.parent.is_none()).collect();
    let named: Vec<String> = first
        .iter()
        .take(NAMED)
        .map(|process| format!("{} ({})", shorten(&process.command, COMMAND_CHARS), process.id))
        .collect();
    if let Some(names) = name_some_of(&named, first.len()) {
        print::notice(format_args!("still running: {names}; see `realm ps` and `realm kill`"));
    }
    Ok(())
}
