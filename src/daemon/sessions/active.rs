//! A verified sandbox, as the loop holds it. A command goes through the methods below from top to bottom.

use super::tasks::Task;
use super::watch::{ChangeWatch, Watching};
use super::worker::Worker;
use crate::daemon::auditor::SessionAudit;
use crate::daemon::calls::Calls;
use crate::daemon::calls::operation::{Approval, CommandRequest, Output, label_of, words};
use crate::daemon::calls::stage::Stage;
use crate::daemon::commands::{Agents, Command, Commands, Drains, Jobs};
use crate::daemon::ids::SessionKey;
use crate::daemon::reactor::{EventSource, Poller};
use crate::egress::Egress;
use crate::egress::broker::Broker;
use crate::policy::Policy;
use crate::protocol::agent::{AgentEvent, AgentFeedback, AgentId};
use crate::protocol::control::Stream;
use crate::protocol::control::ToClient;
use crate::protocol::denial::Denial;
use crate::protocol::error::Context;
use crate::protocol::ids::CallId;
use crate::protocol::results::{Answered, ExecResult};
use crate::protocol::runner::{ExitStatus, FromRunner, Spawn, Stdio};
use crate::protocol::state::Backend;
use crate::protocol::status::{HistoryCoverage, Protection, Status};
use crate::protocol::text::name_some;
use crate::protocol::{Code, Error, Result, tools};
use crate::sandbox::explain::WithheldVariables;
use crate::services::audit;
use crate::workspace::Started;
use crate::workspace::activity::{Actor, Processes};
use crate::workspace::changes::Unwatched;
use crate::workspace::commands::StartFolder;
use crate::workspace::session_sandbox::CommandTemplate;
use rustix::process::Pid;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

const FRAMES_PER_ROUND: usize = 256;

/// What was read back about the sandbox as it started.
struct Verified {
    backend: Backend,
    runner_pid: i32,
    protections: Vec<Protection>,
    warnings: Vec<String>,
    placeholders: Vec<PathBuf>,
}

pub struct ActiveSandbox {
    session: SessionKey,
    verified: Verified,
    template: CommandTemplate,
    commands: Commands,
    jobs: Jobs,
    agents: Agents,
    pub egress: Egress,
    pub broker: Arc<Broker>,
    watch: ChangeWatch,
    pub coverage: Option<HistoryCoverage>,
    /// What the runner last said was alive.
    processes: Processes,
    poller: Poller,
}

impl ActiveSandbox {
    pub fn new(session: SessionKey, started: Started, watching: Watching, poller: Poller) -> Result<Self> {
        let Started { runner, egress, broker, pid, backend, commands: template, protections, warnings, placeholders } =
            started;
        poller.watch(EventSource::Egress(session), &egress, mio::Interest::READABLE).doing("watch the egress")?;
        Ok(Self {
            session,
            verified: Verified { backend, runner_pid: pid, protections, warnings, placeholders },
            template,
            commands: Commands::new(runner, EventSource::Runner(session), poller.clone())?,
            jobs: Jobs::default(),
            agents: Agents::default(),
            egress,
            broker,
            watch: ChangeWatch::new(watching, EventSource::Inotify(session), poller.clone()),
            coverage: None,
            processes: Processes::None,
            poller,
        })
    }

    /// Puts a placeholder wherever the caller's shell has put a secret's value into the arguments, before those are logged.
    pub fn take_out_secrets(&self, id: CallId, request: &mut CommandRequest, calls: &mut Calls) {
        let Some(env) = calls.get(id).map(|call| call.client.env.clone()) else { return };
        self.broker.note_caller(&env);
        if self.broker.replace_values(request.argv.iter_mut()) && request.agent.is_none() {
            request.label = label_of(&request.argv, &request.env, &env);
            calls.set_subject(id, request.label.clone());
        }
    }

    /// Has the worker guard whatever the host has changed, and enter the command in the activity record.
    pub fn prepare(&mut self, id: CallId, mut request: CommandRequest, worker: &mut Worker, calls: &mut Calls) {
        let Some(call) = calls.get(id) else { return };
        // The worker prepares what its secrets need.
        if let Some(agent) = &mut request.agent {
            self.broker.note_caller(&call.client.env);
            self.egress.add_agent(id, std::mem::take(&mut agent.access));
        }
        let actor = match request.output {
            _ if request.agent.is_some() => Actor::Agent(request.label.clone()),
            Output::Captured { is_job: true, .. } => Actor::Job(request.label.clone()),
            _ if request.is_shell => Actor::Shell(request.label.clone()),
            _ => Actor::Call(request.label.clone()),
        };
        let folder = request.folder.take().unwrap_or_else(|| StartFolder::Callers(call.folder.clone()));
        worker.submit(Task::BeginCommand {
            id,
            actor,
            folder,
            env: call.client.env.clone(),
            line: words(&request.argv).join(" "),
        });
        calls.set_stage(id, Stage::Preparing(request));
    }

    /// Starts a command that the worker has prepared for.
    pub fn spawn(&mut self, id: CallId, folder: PathBuf, worker: &mut Worker, calls: &mut Calls) {
        if let Err(error) = self.try_to_spawn(id, folder, calls) {
            self.give_up(id, error, calls);
            worker.submit(Task::EndCommand { id, left: None, failure: None });
        }
    }

    /// For a command that cannot be started.
    pub fn give_up(&mut self, id: CallId, error: Error, calls: &mut Calls) {
        self.egress.remove_agent(id);
        calls.fail(id, error);
    }

    fn try_to_spawn(&mut self, id: CallId, folder: PathBuf, calls: &mut Calls) -> Result<()> {
        let client = calls.get(id).ok_or(Code::Cancelled)?.client.clone();
        let Some(Stage::Preparing(request)) = calls.take_stage(id) else { return Err(Code::Cancelled.into()) };

        let mut command = Command::new(request.label, words(&request.argv), folder.clone(), request.timeout);
        let is_job = matches!(request.output, Output::Captured { is_job: true, .. });
        if is_job {
            self.jobs.make_room(&mut self.commands)?;
        }
        let is_relayed = matches!(request.output, Output::Callers(..));
        let (stdio, fds) = match request.output {
            Output::Callers(stdio, fds) => (stdio, fds),
            Output::Captured { stdin, is_streamed, .. } => {
                let fds = command.capture(id, stdin, &self.poller)?;
                if is_streamed {
                    command.stream_output();
                }
                (Stdio::Pipes, fds)
            }
        };
        let mut env = self.template.environment(&client.env);
        self.broker.add_variables(id, &mut env);
        env.insert("PWD".into(), (&folder).into());
        env.extend(request.env.into_iter().map(|(name, value)| (name.into(), value.into())));
        command.withheld = WithheldVariables::new(&client.env, &env);
        let withheld = command.withheld.0.clone();
        let mut spawn = Spawn {
            id,
            argv: self.template.argv(request.argv, stdio),
            env: env.into_iter().collect(),
            folder: folder.into(),
            umask: client.caller.umask,
            open_files: client.caller.open_files,
            stdio,
        };
        // A source may have been read only now.
        self.broker.replace_values(spawn.argv.iter_mut().chain(spawn.env.iter_mut().map(|(_, value)| value)));
        self.commands.spawn(id, command, spawn, fds)?;
        if let Some(agent) = request.agent {
            self.agents.add(id, agent.id);
        }
        self.watch.arm();
        if is_relayed {
            calls.send(id, |id| ToClient::Started { id, withheld }, Vec::new());
        }

        match is_job {
            true => calls.finish(id, Ok(ExecResult::InBackground { job_id: self.jobs.add(id) })),
            false => calls.set_stage(id, Stage::Running),
        }
        Ok(())
    }

    pub fn has_command(&self, id: CallId) -> bool {
        self.commands.get(id).is_some()
    }

    pub fn take_denials_for(&mut self, asker: CallId, calls: &Calls) -> Vec<Denial> {
        self.commands.take_denials_for(asker, calls)
    }

    pub fn read_output(&mut self, id: CallId, stream: Stream, calls: &mut Calls) {
        self.commands.read_output(id, stream, calls);
        self.jobs.answer_waiters(id, &mut self.commands, calls);
    }

    pub fn signal(&mut self, id: CallId, signal: i32) {
        self.commands.signal(id, signal);
    }

    pub fn cancel(&mut self, id: CallId) {
        self.commands.interrupt(id, Code::Cancelled);
    }

    pub fn answer(&mut self, approval: Approval) -> Result<Answered> {
        self.note_egress_change();
        match approval {
            Approval::Deny(rules) => {
                Ok(Answered { connections: rules.into_iter().map(|rule| self.egress.deny(rule)).sum() })
            }
            Approval::AllowOnce(rules) => match rules.iter().map(|rule| self.egress.allow_once(rule)).sum() {
                0 => Err(Code::NotFound
                    .with("no connection to that host is waiting")
                    .fix("`realm pending` lists those that are")),
                connections => Ok(Answered { connections }),
            },
        }
    }

    /// Has the decisions reported that a change of the rules has led to.
    pub fn note_egress_change(&self) {
        self.poller.report_again(EventSource::Egress(self.session));
    }

    /// Serves the sandbox's connections.
    pub fn poll_egress(&mut self, audit: &SessionAudit, calls: &mut Calls) {
        self.egress.poll();
        self.report_decisions(audit);
        for destination in self.egress.take_new_questions() {
            for agent in self.agents.commands() {
                calls.send(agent, |_| ToClient::Waiting { destination: destination.clone() }, Vec::new());
            }
        }
    }

    /// Has the worker follow an event of an agent's hooks. `answer_agent` then answers the call `id`.
    pub fn follow_agent(&mut self, id: CallId, agent: AgentId, event: AgentEvent, worker: &mut Worker) -> Result<()> {
        let agent = self.agents.command_of(agent).ok_or(Code::NotFound.with("that agent has ended"))?;
        let failure = match (&event, self.commands.get(agent)) {
            (AgentEvent::ToolEnd(tool, output), Some(command)) => {
                command.missed_variables(output).iter().for_each(|denial| self.agents.add_denial(Some(agent), denial));
                Some(command.tool_call(&tool.text, output))
            }
            _ => None,
        };
        self.egress.follow_agent(agent, &event);
        worker.submit(Task::FollowAgent { id, agent, event, failure });
        Ok(())
    }

    /// Answers an event of `agent` with what it has been denied since the last, of which the worker has `inferred` some.
    pub fn answer_agent(
        &mut self,
        id: CallId,
        agent: CallId,
        inferred: Vec<Denial>,
        audit: &SessionAudit,
        calls: &mut Calls,
    ) {
        self.report_decisions(audit);
        audit.write_denials(Some(agent), &inferred);
        for denial in inferred.into_iter().chain(calls.take_unreported_denials(agent, self.session)) {
            self.agents.add_denial(Some(agent), &denial);
            self.commands.add_refusal(Some(agent), &denial);
        }
        let waiting = self.egress.pending().into_iter().map(|pending| pending.host).collect();
        calls.finish(id, Ok(AgentFeedback { denials: self.agents.take_untold(agent), waiting }));
    }

    pub fn runner_pid(&self) -> Option<Pid> {
        Pid::from_raw(self.verified.runner_pid)
    }

    fn report_decisions(&mut self, audit: &SessionAudit) {
        for decision in self.egress.take_decisions() {
            let call = decision.command;
            match decision.refusal {
                None => {
                    let (event, subject) = (audit::Event::Egress, decision.destination);
                    audit.write(audit::Record {
                        event,
                        call: call.map(|id| id.0),
                        subject,
                        ..audit::Record::default()
                    });
                }
                Some(denial) if self.egress.is_ignored(call, &denial) => audit.write_denials(call, &[denial]),
                Some(denial) => {
                    self.agents.add_denial(call, &denial);
                    if self.commands.add_refusal(call, &denial) {
                        audit.write_denials(call, &[denial]);
                    }
                }
            }
        }
    }

    /// An error means that the sandbox is lost.
    pub fn read_runner(
        &mut self,
        worker: &mut Worker,
        audit: &SessionAudit,
        calls: &mut Calls,
        drains: &mut Drains,
    ) -> Result<()> {
        for _ in 0..FRAMES_PER_ROUND {
            let Some((frame, fds)) = self.commands.receive()? else { return Ok(()) };
            // The runner is believed only about commands that it was given and that have not ended.
            match frame {
                FromRunner::Terminal { id } if self.commands.is_running(id) => {
                    calls.send(id, |id| ToClient::Terminal { id }, fds);
                }
                FromRunner::Stopped { id } if self.commands.is_running(id) => {
                    calls.send(id, |id| ToClient::Stopped { id }, Vec::new());
                }
                FromRunner::Ended { id, ending, lingering } if self.commands.is_running(id) => {
                    self.processes = if lingering { Processes::Some } else { Processes::None };
                    // Its end may follow from a refusal that has not been reported yet.
                    self.egress.note_ended(id);
                    self.report_decisions(audit);
                    if self.agents.remove(id) {
                        self.egress.remove_agent(id);
                    }
                    self.end(id, ending, worker, calls, drains);
                }
                FromRunner::Empty => {
                    self.processes = Processes::None;
                    worker.submit(Task::EndProcesses);
                }
                FromRunner::Terminal { .. } | FromRunner::Stopped { .. } | FromRunner::Ended { .. } => {}
            }
        }
        self.poller.report_again(EventSource::Runner(self.session));
        Ok(())
    }

    /// Takes a command's last output, and has the worker examine what it changed.
    fn end(&mut self, id: CallId, status: ExitStatus, worker: &mut Worker, calls: &mut Calls, drains: &mut Drains) {
        self.read_output(id, Stream::Stdout, calls);
        self.read_output(id, Stream::Stderr, calls);
        let Some(command) = self.commands.get_mut(id) else { return };
        command.end(status).into_iter().for_each(|pipe| drains.add(pipe));
        worker.submit(Task::EndCommand { id, left: Some(self.processes), failure: command.failure() });
        calls.set_stage(id, Stage::Working);
    }

    /// Answers a command's call, once the worker has examined its changes and inferred `denials` from its failure.
    pub fn conclude(&mut self, id: CallId, denials: Vec<Denial>, audit: &SessionAudit, calls: &mut Calls) {
        let Some(command) = self.commands.get_mut(id) else { return };
        audit.write_denials(Some(id), &denials);
        command.add_denials(denials);
        command.add_denials(calls.take_unreported_denials(id, self.session));
        if self.jobs.contains(id) {
            // A job's call was answered at its start, so its end gets a record of its own.
            audit.write(audit::Record {
                event: audit::Event::Result,
                call: Some(id.0),
                tool: Some("exec".into()),
                subject: command.label.clone(),
                exit_code: command.exit_code().map(Into::into),
                ..audit::Record::default()
            });
            self.jobs.mark_exited(id);
            self.jobs.answer_waiters(id, &mut self.commands, calls);
        } else if let Some(command) = self.commands.remove(id) {
            calls.finish(id, command.into_answer());
        }
    }

    pub fn call_job_tool(&mut self, call: CallId, input: &tools::Job, calls: &mut Calls) {
        self.jobs.call(call, input, &mut self.commands, calls);
    }

    pub fn stop_waiting_for_job(&mut self, call: CallId, calls: &mut Calls) {
        self.jobs.answer_now(call, &mut self.commands, calls);
    }

    pub fn is_busy(&self) -> bool {
        self.processes == Processes::Some || self.commands.is_any_running()
    }

    /// A file in the workspace has changed.
    pub fn note_change(&mut self) {
        if self.is_busy() { self.watch.debounce() } else { self.watch.disarm() }
    }

    pub fn look_done(&mut self) {
        self.watch.look_done();
        if self.is_busy() {
            self.watch.arm();
        }
    }

    /// Returns a notice if the workspace has only now stopped being watched.
    pub fn update_watch(&mut self, watching: Watching) -> Option<String> {
        let was_watched = self.watch.unwatched().is_none();
        self.watch.update(watching);
        self.watch.unwatched().filter(|_| was_watched).map(Unwatched::warning)
    }

    /// Tells the caller of each command that may be meant. Returns false if no caller is waiting for one.
    pub fn warn(&mut self, text: &str, calls: &mut Calls) -> bool {
        let mut is_told = false;
        for id in self.commands.ids() {
            if let Some(command) = self.commands.get_mut(id).filter(|_| !self.jobs.has_exited(id)) {
                command.add_warning(text);
            }
            is_told |= calls.get(id).is_some();
            calls.send(id, |_| ToClient::Warning { text: text.into() }, Vec::new());
        }
        is_told
    }

    pub fn deadline(&self) -> Option<Instant> {
        [self.commands.deadline(), self.watch.deadline(), self.egress.deadline()].into_iter().flatten().min()
    }

    /// Does whatever is due. An error means that the sandbox is lost.
    pub fn expire(&mut self, now: Instant, worker: &mut Worker, audit: &SessionAudit, calls: &mut Calls) -> Result<()> {
        if self.watch.take_due(now) {
            worker.submit(Task::Look);
        }
        if self.egress.deadline().is_some_and(|at| at <= now) {
            self.poll_egress(audit, calls);
        }
        self.commands.expire(now)
    }

    pub fn set_policy(&mut self, policy: &Policy, placeholders: Vec<PathBuf>) {
        self.template.set_policy(policy.env.clone());
        self.verified.placeholders = placeholders;
    }

    pub fn placeholders(&self) -> &[PathBuf] {
        &self.verified.placeholders
    }

    pub fn warnings(&self) -> Vec<String> {
        self.verified.warnings.iter().cloned().chain(self.watch.unwatched().map(Unwatched::warning)).collect()
    }

    /// Adds to `status` what only a sandbox has.
    pub fn describe(&self, status: Status) -> Status {
        let pending = self.egress.pending();
        let waiting = name_some(pending.iter().map(|pending| pending.host.clone()));
        Status {
            pending,
            backend: self.verified.backend,
            runner_pid: Some(self.verified.runner_pid),
            protections: self.verified.protections.clone(),
            ports: self.egress.published(),
            warnings: self
                .warnings()
                .into_iter()
                .chain(self.coverage.iter().flat_map(HistoryCoverage::left_out_warning))
                .chain(waiting.map(|hosts| format!("waiting for an answer: {hosts}; see `realm pending`")))
                .collect(),
            history: self.coverage.clone(),
            ..status
        }
    }

    /// Lets go of the sandbox, which ends when the runner's channel closes. Each call that waits on it fails with `error`.
    pub fn close(self, error: &Error, calls: &mut Calls) {
        for id in self.jobs.waiters().chain(self.commands.ids()) {
            calls.fail(id, error.clone());
        }
    }
}
