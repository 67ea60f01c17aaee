//! `realm forks` and `realm drop`.

use crate::frontends::Invocation;
use crate::frontends::forks::Forks;
use crate::frontends::print::{self, BOLD, Paint};
use crate::protocol::Result;
use crate::protocol::fork::{ForkName, ForkSummary};
use crate::protocol::text::{count, name_some, printable, shorten, size};
use crate::workspace::fork::Fork;
use serde::Serialize;

const COMMAND_CHARS: usize = 40;

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Report {
    Forks(Vec<ForkSummary>),
    Dropped(ForkName),
}

pub fn list(invocation: &Invocation) -> Result<()> {
    let mut forks = Forks::connect(invocation)?.showing_progress();
    let all = Fork::all_of(&invocation.dirs, &invocation.forked_workspace()?);
    let summaries: Vec<ForkSummary> = all.iter().map(|fork| forks.summary(fork)).collect();
    forks.notices.iter().for_each(print::notice);
    if invocation.json {
        print::json(Report::Forks(summaries));
    } else if summaries.is_empty() {
        print::line("there are no forks; `realm fork NAME` makes one");
    } else {
        summaries.iter().for_each(|summary| print_summary(summary, Paint::new(invocation.env())));
    }
    Ok(())
}

fn print_summary(summary: &ForkSummary, paint: Paint) {
    let ForkSummary { name, path, created, bytes, changes, commits, state, running, held, error } = summary;
    let changed = if error.is_some() { "changes unknown".into() } else { count(changes.len(), "unapplied change") };
    let realm = if state.is_live() { "up" } else { "down" };
    print::line(format_args!("{}  {} old, {}, {changed}, {realm}", paint.with(BOLD, name), age(created), size(*bytes)));
    let lines = [
        ("changes", name_some(changes.iter().cloned())),
        ("commits", name_some(commits.iter().cloned())),
        ("held", name_some(held.iter().cloned())),
        ("running", name_some(running.iter().map(|command| shorten(command, COMMAND_CHARS).into()))),
        ("error", error.as_ref().map(|error| format!("{} [{}]", error.summary(), error.code))),
        ("folder", Some(path.display().to_string())),
    ];
    for (heading, text) in lines {
        if let Some(text) = text {
            print::line(format_args!("  {heading:8} {}", printable(&text)));
        }
    }
}

/// In its largest whole unit.
fn age(created: &str) -> String {
    let elapsed = humantime::parse_rfc3339(created).ok().and_then(|time| time.elapsed().ok());
    let seconds = elapsed.unwrap_or_default().as_secs();
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, "second"));
    count((seconds / length) as usize, unit)
}

pub fn drop(invocation: &Invocation, name: String, force: bool) -> Result<()> {
    let mut forks = Forks::connect(invocation)?.showing_progress();
    let fork = invocation.fork_named(name)?;
    let dropped = if force { forks.drop_by_force(&fork) } else { forks.drop_if_applied(&fork) };
    forks.notices.iter().for_each(print::notice);
    dropped?;
    if invocation.json {
        print::json(Report::Dropped(fork.name));
    } else {
        print::line(format_args!("dropped the fork {}", fork.name));
    }
    Ok(())
}
