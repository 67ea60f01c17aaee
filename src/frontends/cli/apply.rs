//! `realm apply`.

use super::{branch, diff, history};
use crate::frontends::args::ApplyArgs;
use crate::frontends::forks::Forks;
use crate::frontends::{Invocation, print};
use crate::protocol::fork::{AppliedChange, Apply, ApplyReport, ForkName, PathNote, Side};
use crate::protocol::results::Verb;
use crate::protocol::text::{OsText, count, name_some, printable};
use crate::protocol::{Code, Error, Result};
use crate::workspace::fork::Fork;
use serde::Serialize;
use std::path::PathBuf;

/// How many changes are named. A dry run and `--json` name them all.
const SHOWN: usize = 50;
const CONFLICT: u8 = 1;

#[derive(Serialize)]
struct ReportJson {
    #[serde(flatten)]
    report: ApplyReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

pub fn run(invocation: &Invocation, args: ApplyArgs) -> Result<u8> {
    let fork = invocation.fork_named(args.name.clone())?;
    if let Some(branch) = args.branch {
        return branch::apply(invocation, &fork, branch).map(|()| 0);
    }
    let mut forks = Forks::connect(invocation)?.showing_progress();
    let paths = relative_paths(invocation, &fork, &args.paths)?;
    let is_nowhere = |path: &&OsText| {
        [fork.tree(), fork.workspace.clone()].iter().all(|top| top.join(path.path()).symlink_metadata().is_err())
    };
    if let Some(names) = name_some(paths.iter().filter(is_nowhere).map(|path| path.lossy().into())) {
        print::notice(format_args!("neither the fork nor the workspace has {names}"));
    }
    if args.diff {
        let (patch, summary) = forks.diff(&fork, paths)?;
        return diff::print_whole(invocation, &patch, summary).map(|()| 0);
    }
    let favoured = args.ours.then_some(Side::Workspace).or(args.theirs.then_some(Side::Fork));
    let apply = Apply { name: fork.name.clone(), paths: paths.clone(), dry_run: args.dry_run, favoured };
    let outcome = forks.apply(&fork, apply).and_then(|mut report| {
        if args.markers && !report.conflicts.is_empty() {
            report.marked = forks.mark_conflicts(&fork, paths)?;
        }
        Ok(report)
    });
    forks.notices.iter().for_each(print::notice);
    let report = outcome?;
    let error = conflict_error(&fork.name, &report, &args);
    if invocation.json {
        let status = if error.is_some() { CONFLICT } else { 0 };
        print::json(ReportJson { report, error });
        return Ok(status);
    }
    print_report(&fork, &report);
    error.map_or(Ok(0), Err)
}

/// The user may be in the workspace or in the fork's folder.
fn relative_paths(invocation: &Invocation, fork: &Fork, given: &[PathBuf]) -> Result<Vec<OsText>> {
    let relative = |path: OsText| {
        let within = path.path().strip_prefix(fork.tree()).or_else(|_| path.path().strip_prefix(&fork.workspace));
        within.map(OsText::from).map_err(|_| Code::PathEscape.with(path.lossy()))
    };
    history::select(invocation, None, given)?.paths.into_iter().map(relative).collect()
}

fn conflict_error(name: &ForkName, report: &ApplyReport, args: &ApplyArgs) -> Option<Error> {
    let paths = name_some(report.conflicts.iter().map(|conflict| conflict.path.clone()))?;
    let error = Code::ApplyConflict.with(format_args!("{paths}; nothing in the workspace was changed"));
    Some(error.fix(if report.marked.is_empty() && (args.markers || args.ours || args.theirs) {
        format!("settle these in the fork as their lines say, or name the other paths after `realm apply {name} --`")
    } else if report.marked.is_empty() {
        format!(
            "`realm apply {name} --markers` writes the conflicts into the fork, to be settled there; --ours keeps the \
             workspace's side and --theirs takes the fork's; or name the other paths after `--`"
        )
    } else {
        format!("settle the marked files in the fork, yourself or with its agent, then run `realm apply {name}` again")
    }))
}

fn print_report(fork: &Fork, report: &ApplyReport) {
    let shown = if report.dry_run { usize::MAX } else { SHOWN };
    for change in report.changes.iter().take(shown) {
        print::line(printable(&describe(change, report.dry_run)));
    }
    if report.changes.len() > shown {
        print::line(format_args!("and {}", count(report.changes.len() - shown, "other path")));
    }
    let held = if report.dry_run { "would hold" } else { "held" };
    for (heading, notes) in [(held, &report.held), ("not applied", &report.left), ("conflict", &report.conflicts)] {
        for PathNote { path, why } in notes.iter().take(shown) {
            print::line(printable(&format!("{heading}: {path}: {why}")));
        }
        if notes.len() > shown {
            print::line(format_args!("{heading}: {}", count(notes.len() - shown, "other path")));
        }
    }
    for path in &report.marked {
        print::line(printable(&format!("marked in the fork: {path}")));
    }
    if report.changes.is_empty() && [&report.held, &report.left, &report.conflicts].iter().all(|notes| notes.is_empty())
    {
        print::line("nothing to apply");
    }
    if !report.held.is_empty() && !report.dry_run {
        print::notice("`realm held` shows what is held, and `realm accept PATH` gives it to the host");
    }
    if !report.left.is_empty() {
        print::notice(format_args!(
            "what was not applied is still in {}; a file that you copy from there with `cp -p` counts as applied",
            fork.tree().display()
        ));
    }
    if let Some(paths) = name_some(report.held_in_fork.iter().cloned()) {
        print::notice(format_args!(
            "held in the fork, and so not applied: {paths}; `realm --fork {} held` shows why",
            fork.name
        ));
    }
}

fn describe(AppliedChange { path, change, from, merged }: &AppliedChange, is_dry_run: bool) -> String {
    let (done, planned) = match change {
        _ if from.is_some() => ("renamed", "would rename"),
        _ if *merged => ("merged", "would merge"),
        Verb::Added => ("added", "would add"),
        Verb::Modified => ("modified", "would modify"),
        Verb::Deleted => ("deleted", "would delete"),
    };
    let from = from.as_ref().map(|from| format!("{from} to ")).unwrap_or_default();
    format!("{} {from}{path}", if is_dry_run { planned } else { done })
}
