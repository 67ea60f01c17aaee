//! `realm history`, `checkpoint`, `diff` and `undo`.

use crate::frontends::args;
use crate::frontends::print::{self, BOLD, CYAN, GREEN, Paint, RED};
use crate::frontends::{Invocation, PATIENCE, ask, decode};
use crate::policy::resolve;
use crate::protocol::control::{self, History, Request, Selection};
use crate::protocol::error::Context;
use crate::protocol::results::Verb;
use crate::protocol::text::{OsText, count, printable, shorten};
use crate::protocol::{Result, to_json};
use crate::sys::{best_effort, subprocess};
use crate::workspace::history::diff::Summary;
use crate::workspace::history::journal::{Header, Kind};
use crate::workspace::history::undo::Report;
use serde_json::{Value, json};
use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

const SHOWN_CHANGES: usize = 50;

pub fn list(here: &Invocation, all: bool, left_out: bool) -> Result<()> {
    let history: Value = here.ask(Request::History(History::List))?;
    let unstored: Vec<String> = decode(history["leftOut"].clone())?;
    let mut entries: Vec<Header> = decode(history["entries"].clone())?;
    entries.retain(|entry| entry.listed || (all && matches!(entry.kind, Kind::Start | Kind::Outside)));
    if here.json {
        print::json(json!({"entries": entries, "bytes": history["bytes"], "leftOut": unstored}));
    } else if left_out {
        unstored.iter().all(|path| print::line(printable(path)));
    } else {
        entries.iter().all(|entry| print::line(describe(entry)));
        if entries.is_empty() {
            print::notice("no call has changed this workspace yet");
        }
        if !unstored.is_empty() {
            print::notice(format_args!(
                "history does not hold {}; --left-out lists them",
                count(unstored.len(), "file")
            ));
        }
    }
    Ok(())
}

fn describe(entry: &Header) -> String {
    let counts =
        [(entry.added, "added"), (entry.modified, "modified"), (entry.deleted, "deleted"), (entry.git, "in .git")];
    let mut parts: Vec<String> =
        counts.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!("{number} {what}")).collect();
    parts.extend((parts.is_empty() && entry.folders > 0).then(|| count(entry.folders, "folder")));
    let prefix = match entry.kind {
        Kind::Checkpoint => "checkpoint ",
        Kind::Background => "between calls, during ",
        _ => "",
    };
    let (id, time) =
        (if entry.listed { entry.id.to_string() } else { "-".into() }, entry.time.get(..19).unwrap_or_default());
    let counts = if parts.is_empty() { String::new() } else { format!("  ({})", parts.join(", ")) };
    format!("{id:>4}  {time}Z  {prefix}{}{counts}", printable(&shorten(&entry.label, 100)))
}

pub fn checkpoint(here: &Invocation, name: Option<String>) -> Result<()> {
    let entry: Header = here.ask(Request::History(History::Checkpoint { name }))?;
    if here.json {
        print::json(entry)
    } else {
        print::line(format_args!("checkpoint {} is entry {}", printable(&entry.label), entry.id))
    };
    Ok(())
}

fn absolute(here: &Invocation, paths: &[PathBuf]) -> Vec<OsText> {
    let folder = resolve::real(&here.folder);
    paths.iter().map(|path| resolve::tidy(&folder.join(path)).into()).collect()
}

pub fn diff(here: &Invocation, arguments: args::DiffArgs) -> Result<()> {
    let selection = Selection {
        point: arguments.point,
        paths: absolute(here, &arguments.paths),
        git: false,
        background: true,
        outside: arguments.all,
    };
    let mut patch = subprocess::memory_file(b"").doing("make room for the diff")?;
    let shared = patch.try_clone().doing("make room for the diff")?.into();
    let summary: Summary =
        ask(&mut here.connect()?, &here.folder, Request::History(History::Diff(selection)), vec![shared], PATIENCE)?;
    patch.rewind().doing("read the diff")?;
    if here.json {
        let (mut result, mut text) = (to_json(&summary), Vec::new());
        patch.read_to_end(&mut text).doing("read the diff")?;
        result["paths"] = summary.changes.iter().map(|changed| changed.path.clone()).collect();
        result["diff"] = String::from_utf8_lossy(&text).into();
        print::json(result);
        return Ok(());
    } else if arguments.stat {
        print_stat(&summary, Paint::new(here.env()));
    } else if std::io::stdout().is_terminal() && !summary.changes.is_empty() {
        page(here, patch);
    } else {
        best_effort(std::io::copy(&mut patch, &mut std::io::stdout()), "the reader may have gone");
    }
    summary.notes.iter().for_each(print::notice);
    Ok(())
}

fn print_stat(summary: &Summary, paint: Paint) {
    let width = summary.changes.iter().map(|changed| changed.path.chars().count()).max().unwrap_or(0).min(60);
    let (mut added, mut removed) = (0, 0);
    for changed in &summary.changes {
        let lines = changed.added.zip(changed.removed).map_or("binary".into(), |(plus, minus)| {
            (added, removed) = (added + plus, removed + minus);
            format!("{} {}", paint.with(GREEN, format_args!("+{plus}")), paint.with(RED, format_args!("-{minus}")))
        });
        print::line(format_args!(" {:width$} | {lines}", printable(&changed.path)));
    }
    if !summary.changes.is_empty() {
        print::line(format_args!(
            " {} changed, {}(+), {}(-)",
            count(summary.changes.len(), "file"),
            count(added, "insertion"),
            count(removed, "deletion")
        ));
    }
}

/// Shows a diff on a terminal. An agent wrote its text, so control characters are spelt out.
fn page(here: &Invocation, patch: File) {
    let paint = Paint::new(here.env());
    // PATH may lead into the workspace, where an agent could have put a `less`.
    let installed = || Some("/usr/bin/less").filter(|less| std::path::Path::new(less).exists());
    let mut pager = here.env().text("PAGER").or_else(installed).and_then(|pager| {
        let options = here.env().get("LESS").unwrap_or("FRX".as_ref());
        Command::new("/bin/sh").args(["-c", pager]).env("LESS", options).stdin(Stdio::piped()).spawn().ok()
    });
    let mut out: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
        Some(input) => Box::new(std::io::BufWriter::new(input)),
        None => Box::new(std::io::stdout()),
    };
    let mut in_hunks = false;
    let shown = BufReader::new(patch).split(b'\n').try_for_each(|line| {
        let line = String::from_utf8_lossy(&line?).split('\t').map(printable).collect::<Vec<_>>().join("\t");
        in_hunks = line.starts_with("@@") || (in_hunks && !line.starts_with("diff --git"));
        let colour = match line.as_bytes().first() {
            _ if !in_hunks => BOLD,
            Some(b'+') => GREEN,
            Some(b'-') => RED,
            Some(b'@') => CYAN,
            _ => return writeln!(out, "{line}"),
        };
        writeln!(out, "{}", paint.with(colour, line))
    });
    drop(out);
    best_effort(shown, "the user may have left the pager");
    best_effort(pager.map(|mut pager| pager.wait()).transpose(), "the pager's status is not the diff's");
}

pub fn undo(here: &Invocation, arguments: args::UndoArgs) -> Result<()> {
    let args::UndoArgs { point, dry_run, git, background, force, paths } = arguments;
    let selection = Selection { point, paths: absolute(here, &paths), git, background, outside: false };
    let report: Report = here.ask(Request::History(History::Undo(control::Undo { selection, dry_run, force })))?;
    if here.json {
        let changes: Vec<Value> =
            report.changes.iter().map(|(change, path)| json!({"path": path, "change": change})).collect();
        print::json(json!({"dryRun": dry_run, "changes": changes, "notes": report.notes}));
        return Ok(());
    }
    let shown = if dry_run { usize::MAX } else { SHOWN_CHANGES };
    for (verb, path) in report.changes.iter().take(shown) {
        let verb = [["restored", "would restore"], ["removed", "would remove"]][usize::from(*verb == Verb::Deleted)]
            [usize::from(dry_run)];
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
