//! `history`, `checkpoint`, `diff`, `show`, `undo` and `revert`, on an open workspace.

use super::history::diff::Summary;
use super::history::journal::Header;
use super::history::report::{self, ReportLine, UndoAnswer};
use super::history::{Effort, Listing};
use super::open::Workspace;
use crate::protocol::control::{Reach, Selection, Undo};
use crate::protocol::text::count;
use crate::protocol::{Code, Error, Result};
use std::io::Write;

pub fn list(workspace: &mut Workspace, selection: &Selection) -> Result<Listing> {
    workspace.refresh()?;
    let (history, target) = workspace.history()?;
    history.list(selection, &target.tree.path)
}

pub fn checkpoint(workspace: &mut Workspace, name: Option<String>) -> Result<Header> {
    workspace.sync_all()?;
    workspace.refresh()?;
    workspace.history()?.0.checkpoint(name)
}

/// Writes a patch to `out`.
pub fn diff(workspace: &mut Workspace, selection: &Selection, out: &mut impl Write) -> Result<Summary> {
    workspace.refresh()?;
    let (history, target) = workspace.history()?;
    history.differ(&target.tree.path, target.secrets).diff(selection, out)
}

/// Writes one entry's patch to `out`.
pub fn show(workspace: &mut Workspace, selection: &Selection, out: &mut impl Write) -> Result<Summary> {
    workspace.refresh()?;
    let (history, target) = workspace.history()?;
    history.differ(&target.tree.path, target.secrets).show(selection, out)
}

/// Writes its report to `out`.
pub fn undo(workspace: &mut Workspace, undo: &Undo, out: &mut impl Write) -> Result<UndoAnswer> {
    workspace.sync_unreported()?;
    // An undo would remove it as an empty folder, and its files with it.
    if let Some(why) = workspace.tracker().shared.renamed() {
        return Err(Code::TooBusy.with(why).fix("end what runs in it, or run `realm restart`"));
    }
    let undoing = workspace.history()?.0.undoing();
    let receipt = Some(undoing.receipt_file()).filter(|_| !undo.dry_run);
    let is_plain = undo.selection.point.is_none() && undo.reach == Reach::AllAfter;

    if let Some(label) = undoing.unfinished() {
        let note = match run(workspace, Effort::Finish, out) {
            Err(error) if error.code == Code::UndoUnfinished && undo.force && !undo.dry_run => {
                run(workspace, Effort::Abandon, out)?;
                report::write(
                    out,
                    [ReportLine::Note(format!("gave up the rest of {label}; `realm show` has what it did"))],
                )?;
                return Ok(UndoAnswer { receipt, was_retry: true });
            }
            finished => finished.map(|()| format!("finished {label}, which was cut short"))?,
        };
        report::write(out, [ReportLine::Note(note)])?;
    }
    // Its caller cannot know whether the last undo happened, and means to have it done, not reversed.
    if let Some(label) = workspace.history()?.0.undoing().unreported().filter(|_| is_plain) {
        let note = format!("{label} is complete; `realm show` has what it did, and one more `realm undo` reverses it");
        report::write(out, [ReportLine::Note(note)])?;
        return Ok(UndoAnswer { receipt, was_retry: true });
    }

    let (history, target) = workspace.history()?;
    history.undoing().begin(undo, target, out)?;
    if history.undoing().unfinished().is_some() {
        crate::sys::release_free_memory();
        run(workspace, Effort::Finish, out)?;
    }
    Ok(UndoAnswer { receipt, was_retry: false })
}

/// Runs the operation that has begun. An error says how far it got.
fn run(workspace: &mut Workspace, effort: Effort, out: &mut impl Write) -> Result<()> {
    let mut kept = Vec::new();
    let outcome = workspace.run_operation(effort, &mut kept);
    report::write(out, kept.into_iter().map(ReportLine::Kept))?;
    let Err(error) = outcome else { return Ok(()) };
    let progress = match workspace.history()?.0.undoing().files_changed() {
        0 => "no file has been changed yet".into(),
        files => format!("it has changed {} so far, which `realm history` shows", count(files, "file")),
    };
    Err(Error { detail: Some(format!("{}; {progress}", error.detail.as_deref().unwrap_or_default())), ..error })
}
