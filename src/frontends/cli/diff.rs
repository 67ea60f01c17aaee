//! `realm diff`.

use super::history::absolute_paths;
use crate::frontends::args::DiffArgs;
use crate::frontends::print::{self, BOLD, CYAN, GREEN, Paint, RED};
use crate::frontends::{Invocation, request};
use crate::protocol::Result;
use crate::protocol::control::{Env, HistoryRequest, Request, Selection};
use crate::protocol::error::Context;
use crate::protocol::results::ChangedFile;
use crate::protocol::text::{count, printable};
use crate::sys::{best_effort, subprocess};
use crate::workspace::history::diff::Summary;
use serde::Serialize;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// It is not looked up on PATH, which may lead into the workspace, where an agent could have put a `less`.
const DEFAULT_PAGER: &str = "/usr/bin/less";

#[derive(Serialize)]
struct DiffJson {
    #[serde(flatten)]
    summary: Summary,
    paths: Vec<String>,
    diff: String,
}

pub fn diff(invocation: &Invocation, args: DiffArgs) -> Result<()> {
    let paths = absolute_paths(invocation, &args.paths);
    let selection = Selection { point: args.point, paths, git: false, background: true, outside: args.all };
    // A patch can be larger than a frame, so the daemon writes it into a file that this process makes.
    let mut patch = subprocess::memory_file(b"").doing("make room for the diff")?;
    let fds = vec![patch.try_clone().doing("make room for the diff")?.into()];
    let request = Request::History(HistoryRequest::Diff(selection));
    let summary: Summary = request::ask_with_fds(&mut invocation.connect()?, &invocation.folder, request, fds)?;
    patch.rewind().doing("read the diff")?;

    if invocation.json {
        let mut bytes = Vec::new();
        patch.read_to_end(&mut bytes).doing("read the diff")?;
        let paths = summary.changes.iter().map(|file| file.path.clone()).collect();
        print::json(DiffJson { summary, paths, diff: String::from_utf8_lossy(&bytes).into() });
        return Ok(());
    }
    if args.stat {
        print_stat(&summary.changes, Paint::new(invocation.env()));
    } else if io::stdout().is_terminal() && !summary.changes.is_empty() {
        show_on_terminal(invocation.env(), patch);
    } else {
        best_effort(io::copy(&mut patch, &mut io::stdout()), "the reader may have gone");
    }
    summary.notes.iter().for_each(print::notice);
    Ok(())
}

fn print_stat(changes: &[ChangedFile], paint: Paint) {
    let Some(longest_path) = changes.iter().map(|file| file.path.chars().count()).max() else { return };
    let width = longest_path.min(60);
    let (mut insertions, mut deletions) = (0, 0);
    for file in changes {
        let lines = match (file.added, file.removed) {
            (Some(added), Some(removed)) => {
                insertions += added;
                deletions += removed;
                format!("{} {}", paint.with(GREEN, format!("+{added}")), paint.with(RED, format!("-{removed}")))
            }
            _ => "binary".into(),
        };
        print::line(format_args!(" {:width$} | {lines}", printable(&file.path)));
    }
    print::line(format_args!(
        " {} changed, {}(+), {}(-)",
        count(changes.len(), "file"),
        count(insertions, "insertion"),
        count(deletions, "deletion")
    ));
}

fn show_on_terminal(env: &Env, patch: File) {
    let paint = Paint::new(env);
    let Some(mut pager) = start_pager(env) else {
        return best_effort(write_coloured(patch, paint, io::stdout()), "the terminal may have closed");
    };
    if let Some(input) = pager.stdin.take() {
        best_effort(write_coloured(patch, paint, BufWriter::new(input)), "the user may have left the pager");
    }
    best_effort(pager.wait(), "the pager's status is not the diff's");
}

fn start_pager(env: &Env) -> Option<Child> {
    let pager = env.text("PAGER").or_else(|| Path::new(DEFAULT_PAGER).exists().then_some(DEFAULT_PAGER))?;
    let less_options = env.get("LESS").unwrap_or("FRX".as_ref());
    Command::new("/bin/sh").args(["-c", pager]).env("LESS", less_options).stdin(Stdio::piped()).spawn().ok()
}

/// An agent wrote the patch's text, so every control character but a tab is escaped before it reaches a terminal.
fn write_coloured(patch: File, paint: Paint, mut out: impl Write) -> io::Result<()> {
    let mut in_hunks = false;
    for line in BufReader::new(patch).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).split('\t').map(printable).collect::<Vec<_>>().join("\t");
        in_hunks = line.starts_with("@@") || (in_hunks && !line.starts_with("diff --git"));
        let coloured = match line.as_bytes().first() {
            _ if !in_hunks => paint.with(BOLD, line),
            Some(b'+') => paint.with(GREEN, line),
            Some(b'-') => paint.with(RED, line),
            Some(b'@') => paint.with(CYAN, line),
            _ => line,
        };
        writeln!(out, "{coloured}")?;
    }
    Ok(())
}
