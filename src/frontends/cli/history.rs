//! `realm history`, `checkpoint` and `undo`.

use crate::frontends::args::{HistoryArgs, UndoArgs};
use crate::frontends::{Invocation, print};
use crate::policy::resolve;
use crate::protocol::Result;
use crate::protocol::control::{HistoryRequest, Request, Selection, Undo};
use crate::protocol::results::Verb;
use crate::protocol::text::{OsText, count, printable, shorten};
use crate::workspace::history::Listing;
use crate::workspace::history::journal::{Header, Kind};
use crate::workspace::history::undo::UndoReport;
use serde::Serialize;
use std::path::PathBuf;

/// How many paths `realm undo` names. A dry run names them all.
const SHOWN_CHANGES: usize = 50;

pub fn list(invocation: &Invocation, args: &HistoryArgs) -> Result<()> {
    let mut listing: Listing = invocation.ask(Request::History(HistoryRequest::List))?;
    listing.entries.retain(|entry| entry.listed || (args.all && matches!(entry.kind, Kind::Start | Kind::Outside)));
    if invocation.json {
        print::json(listing);
    } else if args.left_out {
        for path in &listing.left_out {
            print::line(printable(path));
        }
    } else {
        print_entries(&listing);
    }
    Ok(())
}

fn print_entries(listing: &Listing) {
    for entry in &listing.entries {
        print::line(describe(entry));
    }
    if listing.entries.is_empty() {
        print::notice("no call has changed this workspace yet");
    }
    if !listing.left_out.is_empty() {
        let files = count(listing.left_out.len(), "file");
        print::notice(format_args!("history does not hold {files}; --left-out lists them"));
    }
}

fn describe(entry: &Header) -> String {
    let id = if entry.listed { entry.id.to_string() } else { "-".into() };
    let time_to_the_second = entry.time.get(..19).unwrap_or_default();
    let prefix = match entry.kind {
        Kind::Checkpoint => "checkpoint ",
        Kind::Background => "between calls, during ",
        _ => "",
    };
    let label = printable(&shorten(&entry.label, 100));

    let numbers =
        [(entry.added, "added"), (entry.modified, "modified"), (entry.deleted, "deleted"), (entry.git, "in .git")];
    let mut counts: Vec<String> =
        numbers.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!("{number} {what}")).collect();
    if counts.is_empty() && entry.folders > 0 {
        counts.push(count(entry.folders, "folder"));
    }
    let counts = if counts.is_empty() { String::new() } else { format!("  ({})", counts.join(", ")) };
    format!("{id:>4}  {time_to_the_second}Z  {prefix}{label}{counts}")
}

pub fn checkpoint(invocation: &Invocation, name: Option<String>) -> Result<()> {
    let entry: Header = invocation.ask(Request::History(HistoryRequest::Checkpoint { name }))?;
    if invocation.json {
        print::json(entry);
    } else {
        print::line(format_args!("checkpoint {} is entry {}", printable(&entry.label), entry.id));
    }
    Ok(())
}

/// Makes the paths given on the command line absolute, as a `Selection` needs them.
pub fn absolute_paths(invocation: &Invocation, paths: &[PathBuf]) -> Vec<OsText> {
    let folder = resolve::real(&invocation.folder);
    paths.iter().map(|path| resolve::tidy(&folder.join(path)).into()).collect()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct UndoJson {
    dry_run: bool,
    changes: Vec<UndoneChange>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct UndoneChange {
    path: String,
    change: Verb,
}

pub fn undo(invocation: &Invocation, args: UndoArgs) -> Result<()> {
    let UndoArgs { point, dry_run, git, background, force, paths } = args;
    let selection = Selection { point, paths: absolute_paths(invocation, &paths), git, background, outside: false };
    let report: UndoReport =
        invocation.ask(Request::History(HistoryRequest::Undo(Undo { selection, dry_run, force })))?;
    if invocation.json {
        let changes = report.changes.into_iter().map(|(change, path)| UndoneChange { path, change }).collect();
        print::json(UndoJson { dry_run, changes, notes: report.notes });
        return Ok(());
    }
    let shown = if dry_run { usize::MAX } else { SHOWN_CHANGES };
    for (change, path) in report.changes.iter().take(shown) {
        let verb = match change {
            Verb::Deleted if dry_run => "would remove",
            Verb::Deleted => "removed",
            Verb::Added | Verb::Modified if dry_run => "would restore",
            Verb::Added | Verb::Modified => "restored",
        };
        print::line(format_args!("{verb} {}", printable(path)));
    }
    if report.changes.len() > shown {
        print::line(format_args!("and {}", count(report.changes.len() - shown, "other path")));
    } else if report.changes.is_empty() {
        print::line("nothing to undo");
    }
    report.notes.iter().for_each(print::notice);
    Ok(())
}
