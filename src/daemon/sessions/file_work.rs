//! Running the file tools and the history commands on an open workspace.

use crate::daemon::calls::operation::FileWork;
use crate::protocol::control::{HistoryRequest, Selection};
use crate::protocol::error::Context;
use crate::protocol::fork::ForkRequest;
use crate::protocol::ids::CallId;
use crate::protocol::results::{EditResult, WriteResult};
use crate::protocol::{Code, Result, to_json};
use crate::workspace::history::diff::Summary;
use crate::workspace::tool_calls;
use crate::workspace::tools::diff::CappedPatch;
use crate::workspace::tools::{listing, reading, writing};
use crate::workspace::{Workspace, forks, held_commands, history_commands, watch_commands};
use serde_json::Value;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Weak;

const WRITING: &str = "write the answer";

pub struct FileCall {
    pub id: CallId,
    pub work: FileWork,
    /// The caller's folder and umask.
    pub folder: PathBuf,
    pub umask: u32,
    /// For a write that goes ahead although the realm is not active.
    pub warning: Option<String>,
    pub unanswered: Weak<()>,
}

pub fn run(workspace: &mut Workspace, call: FileCall) -> Result<Value> {
    let FileCall { id, work, folder, umask, warning, unanswered } = call;
    // The caller has been told that it timed out. A write or an undo must not begin long afterwards.
    if unanswered.upgrade().is_none() {
        return Err(Code::Cancelled.into());
    }
    Ok(match work {
        FileWork::Read(input) => to_json(tool_calls::read_files(workspace, |files| reading::read(files, &input))?),
        FileWork::List(input) => to_json(tool_calls::read_files(workspace, |files| listing::list(files, &input))?),
        FileWork::Glob(input) => to_json(tool_calls::read_files(workspace, |files| listing::glob(files, &input))?),
        FileWork::Write(input, label) => {
            let result = tool_calls::change_files(workspace, id, label, &input.path, |files| {
                writing::write(files, &input, umask)
            })?;
            to_json(WriteResult { warning, ..result })
        }
        FileWork::Edit(input, label) => {
            let result =
                tool_calls::change_files(workspace, id, label, &input.path, |files| writing::edit(files, &input))?;
            to_json(EditResult { warning, ..result })
        }
        FileWork::Diff(input) => {
            let selection = Selection { point: input.r#ref, background: true, ..Selection::default() };
            let mut patch = CappedPatch::default();
            let summary = history_commands::diff(workspace, &selection, &mut patch)?;
            to_json(patch.into_result(summary))
        }
        FileWork::Branch(request, pack) => {
            to_json(forks::branch::update(workspace, id, &request, pack.ok_or(Code::SchemaInvalid)?.into())?)
        }
        FileWork::HostTool(call, verdict) => {
            tool_calls::check_host_tool(workspace, &call, &folder)?;
            to_json(verdict)
        }
        FileWork::History(request, file) => run_history(workspace, request, file)?,
        FileWork::Watch(request, _, file) => watch_commands::run(workspace, request, file.map(File::from))?,
        FileWork::Fork(request, file) => run_fork(workspace, request, file, &unanswered)?,
        FileWork::Held(request, file) => answer_in_file(writer_of(file)?, held_commands::run(workspace, &request)?)?,
    })
}

fn run_history(workspace: &mut Workspace, request: HistoryRequest, file: Option<OwnedFd>) -> Result<Value> {
    let mut out;
    let answer = match request {
        HistoryRequest::Checkpoint { name } => return history_commands::checkpoint(workspace, name).map(to_json),
        HistoryRequest::List(selection) => {
            return answer_in_file(writer_of(file)?, history_commands::list(workspace, &selection)?);
        }
        HistoryRequest::Undo(undo) => {
            out = writer_of(file)?;
            to_json(history_commands::undo(workspace, &undo, &mut out)?)
        }
        HistoryRequest::Diff(selection) => {
            out = writer_of(file)?;
            summary_after_patch(history_commands::diff(workspace, &selection, &mut out)?, &mut out)?
        }
        HistoryRequest::Show(selection) => {
            out = writer_of(file)?;
            summary_after_patch(history_commands::show(workspace, &selection, &mut out)?, &mut out)?
        }
    };
    out.flush().doing(WRITING).map(|()| answer)
}

fn run_fork(
    workspace: &mut Workspace,
    request: ForkRequest,
    file: Option<OwnedFd>,
    caller: &Weak<()>,
) -> Result<Value> {
    let out = writer_of(file);
    match request {
        ForkRequest::Make(name, if_taken, sharing) => {
            forks::make::make(workspace, name, if_taken, sharing, caller).map(to_json)
        }
        ForkRequest::SaveTree => forks::changes::save_tree(workspace).map(to_json),
        // Opening the workspace has examined it.
        ForkRequest::Examine | ForkRequest::AnnounceDrop(_) => Ok(Value::Null),
        ForkRequest::Unapplied => answer_in_file(out?, forks::changes::unapplied(workspace)?),
        ForkRequest::DropIfApplied => answer_in_file(out?, forks::changes::drop_if_applied(workspace)?),
        ForkRequest::Apply(apply) => answer_in_file(out?, forks::apply::apply(workspace, &apply)?),
        ForkRequest::MarkConflicts(paths) => answer_in_file(out?, forks::markers::write(workspace, &paths)?),
        ForkRequest::Diff(paths) => {
            let mut out = out?;
            let answer = summary_after_patch(forks::changes::diff(workspace, &paths, &mut out)?, &mut out)?;
            out.flush().doing(WRITING).map(|()| answer)
        }
    }
}

/// For the file that the caller has sent along, to take an answer that could be too long for a frame.
fn writer_of(file: Option<OwnedFd>) -> Result<BufWriter<File>> {
    Ok(BufWriter::new(file.ok_or(Code::SchemaInvalid)?.into()))
}

fn answer_in_file(mut out: BufWriter<File>, answer: impl serde::Serialize) -> Result<Value> {
    serde_json::to_writer(&mut out, &answer).doing(WRITING)?;
    out.flush().doing(WRITING).map(to_json)
}

/// A summary can be longer than a frame too, so it follows the patch in the file. The answer is the patch's length.
fn summary_after_patch(summary: Summary, out: &mut BufWriter<File>) -> Result<Value> {
    let patch_length = out.stream_position().doing(WRITING)?;
    serde_json::to_writer(out, &summary).doing(WRITING).map(|()| to_json(patch_length))
}
