//! The tools, and the other requests that work on the workspace's files.

use super::{Dispatcher, Expiry};
use crate::daemon::gate::{self, Act};
use crate::protocol::control::{self, HostToolCall, HostToolVerdict, ToolCall};
use crate::protocol::limits::FILE_WORK;
use crate::protocol::state::State;
use crate::protocol::status::Status;
use crate::protocol::text::shorten;
use crate::protocol::tools::{Input, Tool};
use crate::protocol::{Code, Result, to_json};
use crate::services::audit::redact;
use crate::workspace::history::Cause;
use crate::workspace::site::Site;
use crate::workspace::tools::{listing, reading, writing};
use serde_json::Value;
use std::os::fd::OwnedFd;
use std::time::Instant;

/// What a call is about, with nothing secret in it.
fn subject(input: &Input) -> String {
    let text = match input {
        Input::Exec(exec) => {
            let known: Vec<&str> = exec.env.values().map(String::as_str).collect();
            return redact::command(&super::command::argv_of(exec), &known);
        }
        Input::Job(job) => &format!("{:?} {}", job.action, job.id.as_deref().unwrap_or_default()).to_lowercase(),
        Input::Read(read) => &read.path,
        Input::Write(write) => &write.path,
        Input::Edit(edit) => &edit.path,
        Input::List(list) => list.path.as_deref().unwrap_or("."),
        Input::Glob(glob) => &glob.pattern,
        Input::Diff(diff) => diff.r#ref.as_deref().unwrap_or("start"),
        Input::Status(_) | Input::Retry(_) => "",
    };
    shorten(text, 400).into()
}

impl Dispatcher {
    pub(super) fn call_tool(&mut self, call: u64, tool: ToolCall) -> Result<()> {
        let known = Tool::named(&tool.name)?;
        let input = known.parse(&tool.input).inspect_err(|_| self.describe(call, known.name, String::new()))?;
        let act = match input {
            Input::Status(_) => {
                let status = self.status(call);
                // A surface that has only just called `up` wants to hear how that went.
                match self.find_session(call).filter(|_| tool.attach && status.state == State::Connecting) {
                    Some(id) => self.queue(call, id, Expiry::StatusAsItIs, move |this| this.answer_status(call, id)),
                    None => self.finish(call, Ok(to_json(status))),
                }
                return Ok(());
            }
            Input::Retry(_) => return self.up(call),
            Input::Exec(_) => Act::Command,
            Input::Write(_) | Input::Edit(_) => Act::Write,
            _ => Act::Read,
        };
        let subject = subject(&input);
        self.describe(call, known.name, subject.clone());
        let id = self.session_under_policy(call)?;
        if matches!(&input, Input::Exec(exec) if exec.shell) && !self.sessions[&id].order.settings.policy.shell_enabled
        {
            let fix = r#"pass `argv`, or have the user add to policy.json: "shellEnabled": true"#;
            return Err(Code::ShellNotAllowed.with("`script` needs `shellEnabled`").fix(fix));
        }
        let run = move |this: &mut Self, warning: Option<String>| match input {
            Input::Exec(exec) => this.exec(call, id, exec, subject, tool.stream),
            Input::Job(job) => this.job(call, id, &job),
            input => {
                let (umask, label) = (this.calls[&call].client.caller.umask, format!("{} {subject}", known.name));
                this.on_files(call, id, move |site, cause| {
                    site.sync(&cause)?;
                    let mut result = file_tool(site, input, umask);
                    if act == Act::Write {
                        site.sync(&Cause::Call(label))?;
                    }
                    if let (Ok(result), Some(warning)) = (&mut result, warning) {
                        result["warning"] = warning.into();
                    }
                    result
                });
                Ok(())
            }
        };
        match tool.attach {
            true => self.attach(call, id, move |this| this.gated(call, id, act, run)),
            false => self.gated(call, id, act, run),
        }
        Ok(())
    }

    /// A session that has ended may still be here, with settings that no longer apply, so its record speaks for it.
    fn status(&mut self, call: u64) -> Status {
        let has_ended = |state| matches!(state, State::Unbound | State::Error);
        let Some(id) = self.find_session(call).filter(|id| !has_ended(self.sessions[id].machine.state)) else {
            return self.dormant_status(call);
        };
        let mut status = self.sessions[&id].status();
        status.warnings.extend(self.compare_settings(call, id).unwrap_or_else(|error| Some(error.summary())));
        status
    }

    /// Answers a call with `job`, which is told whose the changes not yet recorded are.
    fn on_files(&mut self, call: u64, id: u64, job: impl FnOnce(&mut Site, Cause) -> Result<Value> + Send + 'static) {
        self.calls.entry(call).and_modify(|call| {
            (call.is_queued, call.deadline) = (false, Some((Instant::now() + FILE_WORK, Expiry::TimedOut)))
        });
        let (cause, is_dormant) = (self.take_cause(id), !self.sessions[&id].machine.state.is_live());
        let job = move |desk: &mut crate::daemon::worker::Desk, order: &_| {
            let outcome = job(desk.site(order)?, cause);
            desk.site.iter_mut().filter(|_| is_dormant).try_for_each(Site::save_history).and(outcome)
        };
        self.work(id, job, move |this, outcome| this.finish(call, outcome));
    }

    pub(super) fn history(&mut self, call: u64, request: control::History, file: Option<OwnedFd>) -> Result<()> {
        match &request {
            control::History::Undo(undo) if !undo.dry_run => {
                self.describe(call, "undo", undo.selection.point.clone().unwrap_or_default())
            }
            _ => {}
        }
        let id = self.session(call)?;
        self.audit_start(call)?;
        self.on_files(call, id, move |site, cause| site.answer_history(request, &cause, file));
        Ok(())
    }

    /// Judges a call of an agent host's own tool.
    pub(super) fn vet(&mut self, call: u64, vet: HostToolCall) -> Result<()> {
        let is_change = vet.uncontained || !vet.writes.is_empty();
        self.describe(
            call,
            &shorten(&vet.tool, 80),
            shorten(&[&vet.writes[..], &vet.reads].concat().join(" "), 400).into(),
        );
        let session = self.find_session(call).filter(|id| self.sessions[id].machine.state == State::Active);
        let Some(id) = session else {
            let status = self.status(call);
            self.audit_start(call)?;
            self.finish(call, gate::judge_while_inactive(&vet, &status).map(to_json));
            return Ok(());
        };
        self.compare_settings(call, id)?;
        let warning = gate::judge_uncontained(&vet, self.sessions[&id].order.settings.policy.mode)?;
        if is_change {
            self.audit_start(call)?;
        }
        let passed = to_json(HostToolVerdict { label: State::Active.label().into(), warning });
        if vet.writes.is_empty() && vet.reads.is_empty() {
            self.finish(call, Ok(passed));
            return Ok(());
        }
        let folder = self.calls[&call].folder.clone();
        self.on_files(call, id, move |site, cause| {
            site.sync(&cause).and_then(|()| site.vet(&vet, &folder)).map(|()| passed)
        });
        Ok(())
    }
}

fn file_tool(site: &mut Site, input: Input, umask: u32) -> Result<Value> {
    match input {
        Input::Read(read) => reading::read(&site.access(), &read),
        Input::Write(write) => writing::write(&site.access(), &write, umask),
        Input::Edit(edit) => writing::edit(&site.access(), &edit),
        Input::List(list) => listing::list(&site.access(), &list),
        Input::Glob(glob) => listing::glob(&site.access(), &glob),
        Input::Diff(diff) => site.diff_tool(diff.r#ref),
        Input::Exec(_) | Input::Job(_) | Input::Status(_) | Input::Retry(_) => {
            Err(Code::SchemaInvalid.with("not a file tool"))
        }
    }
}
