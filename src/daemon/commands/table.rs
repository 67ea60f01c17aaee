//! The table of one sandbox's commands, and the channel to the runner that runs them.

use super::capture::Reading;
use super::command::Command;
use crate::daemon::calls::Calls;
use crate::daemon::reactor::{EventSource, Poller, WatchedChannel};
use crate::protocol::control::Stream;
use crate::protocol::control::ToClient;
use crate::protocol::denial::{Denial, Rule};
use crate::protocol::error::Context;
use crate::protocol::ids::CallId;
use crate::protocol::runner::{FromRunner, Spawn, ToRunner};
use crate::protocol::{Code, Result};
use crate::sys::best_effort;
use crate::sys::channel::{Channel, ChannelError, Received};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::Instant;

pub struct Commands {
    table: BTreeMap<CallId, Command>,
    runner: WatchedChannel,
    poller: Poller,
}

impl Commands {
    /// The loop reports the runner's frames as `source`.
    pub fn new(runner: Channel, source: EventSource, poller: Poller) -> Result<Self> {
        let runner = WatchedChannel::new(runner, source, poller.clone()).doing("watch the runner")?;
        Ok(Self { table: BTreeMap::new(), runner, poller })
    }

    pub fn get(&self, id: CallId) -> Option<&Command> {
        self.table.get(&id)
    }

    pub fn get_mut(&mut self, id: CallId) -> Option<&mut Command> {
        self.table.get_mut(&id)
    }

    pub fn remove(&mut self, id: CallId) -> Option<Command> {
        self.table.remove(&id)
    }

    pub fn ids(&self) -> Vec<CallId> {
        self.table.keys().copied().collect()
    }

    pub fn is_running(&self, id: CallId) -> bool {
        self.get(id).is_some_and(Command::is_running)
    }

    pub fn is_any_running(&self) -> bool {
        self.table.values().any(Command::is_running)
    }

    /// Has the runner start `command`, with `fds` as its standard streams.
    pub fn spawn(&mut self, id: CallId, command: Command, spawn: Spawn, fds: Vec<OwnedFd>) -> Result<()> {
        self.runner.send(&ToRunner::Spawn(spawn), fds).or_code(Code::SandboxLost, "reach the runner")?;
        self.table.insert(id, command);
        Ok(())
    }

    /// The runner's next frame, if one has arrived. An error means that the sandbox is lost.
    pub fn receive(&mut self) -> Result<Option<Received<FromRunner>>> {
        self.runner.receive().map_err(|fault| match fault {
            ChannelError::Closed => Code::SandboxLost.with("the runner has gone"),
            _ => Code::SandboxLost.with("the runner broke the protocol"),
        })
    }

    pub fn read_output(&mut self, id: CallId, stream: Stream, calls: &mut Calls) {
        let Some(command) = self.table.get_mut(&id) else { return };
        let (text, reading) = command.read(stream);
        if !text.is_empty() {
            calls.send(id, |id| ToClient::Output { id, stream, text }, Vec::new());
        }
        if reading == Reading::Unfinished {
            self.poller.report_again(EventSource::Output(id, stream));
        }
    }

    /// Adds a refused connection to the denials of the command that made it, or of every running one if that is not
    /// known. Returns whether it belongs in the audit log: not if they have all had it before, or if it may be no refusal.
    pub fn add_refusal(&mut self, made_by: Option<CallId>, denial: &Denial) -> bool {
        let concerned = self.table.iter_mut().filter(|(id, _)| made_by.is_none_or(|maker| maker == **id));
        let running: Vec<&mut Command> =
            concerned.map(|(_, command)| command).filter(|command| command.is_running()).collect();
        let is_repeat = !running.is_empty() && running.iter().all(|command| command.has_denial(denial));
        for command in running {
            command.add_refusal(denial);
        }
        !is_repeat && denial.rule != Rule::NonDumpable
    }

    /// Takes the denials so far of the running commands whose caller also made the call `asker`, as a shell does at a prompt.
    pub fn take_denials_for(&mut self, asker: CallId, calls: &Calls) -> Vec<Denial> {
        let caller_of = |id| calls.get(id).map(|call| call.client.id);
        let Some(caller) = caller_of(asker) else { return Vec::new() };
        let own = self.table.iter_mut().filter(|(id, command)| command.is_running() && caller_of(**id) == Some(caller));
        own.flat_map(|(_, command)| command.take_denials()).collect()
    }

    pub fn signal(&mut self, id: CallId, signal: i32) {
        self.send(&ToRunner::Signal { id, signal });
    }

    /// Kills a command and everything that it started. Its call will fail with `why`.
    pub fn interrupt(&mut self, id: CallId, why: Code) {
        if let Some(command) =
            self.table.get_mut(&id).filter(|command| command.is_running() && !command.is_interrupted())
        {
            command.interrupt(why);
            self.send(&ToRunner::Kill { id });
        }
    }

    fn send(&mut self, frame: &ToRunner) {
        best_effort(self.runner.send(frame, Vec::new()), "a lost runner is noticed when it is read");
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.table.values().filter_map(Command::deadline).min()
    }

    /// Kills the commands whose time is up. An error means that the runner has not reported the end of a killed one.
    pub fn expire(&mut self, now: Instant) -> Result<()> {
        let overdue = self.table.iter().filter(|(_, command)| command.deadline().is_some_and(|at| at <= now));
        for (id, is_interrupted) in overdue.map(|(&id, command)| (id, command.is_interrupted())).collect::<Vec<_>>() {
            if is_interrupted {
                return Err(Code::SandboxLost.with("a command could not be killed"));
            }
            self.interrupt(id, Code::ToolTimeout);
        }
        Ok(())
    }
}
