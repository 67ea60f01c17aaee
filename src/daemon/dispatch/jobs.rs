//! Background commands, and the `job` tool.

use super::command::Command;
use super::{Dispatcher, Expiry, due};
use crate::protocol::limits::{REMEMBERED_JOBS, RUNNING_JOBS};
use crate::protocol::tools::{self, JobAction};
use crate::protocol::{Code, Result};
use crate::services::audit;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

pub struct Job {
    pub name: String,
    /// Calls that wait, each for the end or else for any output.
    waiters: Vec<(u64, JobAction)>,
    /// It has ended, and its changes and denials are recorded.
    is_done: bool,
}

fn summary(command: &Command) -> Value {
    let (name, is_done) = command.job.as_ref().map_or(("", false), |job| (&job.name, job.is_done));
    let exit_code = command.ending.filter(|_| is_done).map(|ending| ending.exit_code());
    json!({"id": name, "command": command.label, "status": if is_done { "exited" } else { "running" }, "exitCode": exit_code})
}

impl Dispatcher {
    fn jobs_of(&self, session: u64) -> Vec<u64> {
        due(&self.commands, |command| command.session == session && command.job.is_some())
    }

    pub(super) fn new_job(&mut self, session: u64) -> Result<Job> {
        let is_done = |id: &u64| self.commands[id].job.as_ref().is_some_and(|job| job.is_done);
        let (done, running): (Vec<u64>, Vec<u64>) = self.jobs_of(session).into_iter().partition(is_done);
        if running.len() >= RUNNING_JOBS {
            return Err(Code::TooBusy
                .with(format_args!("{RUNNING_JOBS} jobs are running"))
                .fix("stop one with the `job` tool"));
        }
        for oldest in &done[..(done.len() + running.len() + 1).saturating_sub(REMEMBERED_JOBS)] {
            self.commands.remove(oldest);
        }
        Ok(Job { name: format!("job-{}", self.next_id()), waiters: Vec::new(), is_done: false })
    }

    pub(super) fn job(&mut self, call: u64, session: u64, input: &tools::Job) -> Result<()> {
        let jobs = self.jobs_of(session);
        if input.action == JobAction::List {
            self.finish(
                call,
                Ok(json!({"jobs": jobs.iter().map(|id| summary(&self.commands[id])).collect::<Vec<_>>()})),
            );
            return Ok(());
        }
        let name = input.id.as_deref().unwrap_or_default();
        let is_named = |id: &u64| self.commands[id].job.as_ref().is_some_and(|job| job.name == name);
        let id = jobs
            .into_iter()
            .find(is_named)
            .ok_or_else(|| Code::NotFound.with(format_args!("there is no job {name}")))?;
        if let Some(job) = self.commands.get_mut(&id).and_then(|command| command.job.as_mut()) {
            job.waiters.push((call, input.action));
        }
        if input.action == JobAction::Stop {
            self.interrupt(id, Code::Cancelled);
        } else {
            let patience = Instant::now() + Duration::from_millis(input.wait_ms.unwrap_or(0));
            self.calls.entry(call).and_modify(|call| call.deadline = Some((patience, Expiry::JobAsItIs)));
        }
        self.answer_job_waiters(id);
        Ok(())
    }

    pub(super) fn job_ended(&mut self, id: u64, mut command: Command) {
        command.job.iter_mut().for_each(|job| job.is_done = true);
        if let Some(record) = self
            .sessions
            .get(&command.session)
            .map(|session| session.record(audit::Event::Result, command.label.clone()))
        {
            let exit_code = command.ending.map(|ending| ending.exit_code().into());
            self.audit_after(audit::Record { call: Some(id), tool: Some("exec".into()), exit_code, ..record });
        }
        self.commands.insert(id, command);
        self.answer_job_waiters(id);
    }

    pub(super) fn answer_job_waiters(&mut self, id: u64) {
        let Some(Command { job: Some(job), captures, .. }) = self.commands.get(&id) else { return };
        let has_output = captures.iter().flatten().any(|capture| !capture.is_empty());
        let ready =
            job.waiters.iter().filter(|(_, action)| job.is_done || (has_output && *action == JobAction::Output));
        for call in ready.map(|&(call, _)| call).collect::<Vec<_>>() {
            self.stop_waiting_for_job(call);
        }
    }

    /// The calls that wait for a job.
    pub(super) fn waiting_for(command: &Command) -> impl Iterator<Item = u64> {
        command.job.iter().flat_map(|job| &job.waiters).map(|&(call, _)| call)
    }

    /// Answers a waiting call with whatever its job has to show.
    pub(super) fn stop_waiting_for_job(&mut self, call: u64) {
        let Some(command) =
            self.commands.values_mut().find(|command| Self::waiting_for(command).any(|waiting| waiting == call))
        else {
            return self.finish(call, Err(Code::NotFound.with("the job has gone")));
        };
        command.job.iter_mut().for_each(|job| job.waiters.retain(|&(waiting, _)| waiting != call));
        // Output that a cancelled call would have taken stays for the next one.
        if self.calls.contains_key(&call) {
            let (mut result, summary) = (command.take_output(), summary(command));
            summary.as_object().into_iter().flatten().for_each(|(key, value)| result[key] = value.clone());
            self.finish(call, Ok(result));
        }
    }
}
