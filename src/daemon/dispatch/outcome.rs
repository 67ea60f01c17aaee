//! What comes back from a command: its output, its end, and why it failed.

use super::Dispatcher;
use super::capture::{self, Reading};
use super::command::{Command, words};
use super::token::{self, Source};
use crate::daemon::machine::Event;
use crate::protocol::control::ToClient;
use crate::protocol::denial::Denial;
use crate::protocol::runner::{ExitStatus, FromRunner};
use crate::protocol::text::OsText;
use crate::protocol::{Code, Error, Result, to_json};
use crate::sandbox::{Failure, TAIL_BYTES};
use crate::sys::channel::ChannelError;
use crate::workspace::history::Cause;
use std::os::fd::OwnedFd;

const FRAMES_PER_TURN: usize = 256;
const MAX_DISCARDS: usize = 1_024;

impl Dispatcher {
    pub(super) fn hear_runner(&mut self, id: u64) {
        for _ in 0..FRAMES_PER_TURN {
            let Some(live) = self.live(id) else { return };
            let runner = &mut live.sandbox.runner;
            match runner.flush().and_then(|()| runner.receive()) {
                Ok(None) => return,
                Ok(Some((FromRunner::Empty, _))) => {
                    live.watch.lingering = false;
                    self.sync(id, |cause| cause);
                }
                Ok(Some((FromRunner::Terminal { id: command }, fds))) if self.owns(id, command) => {
                    self.tell(command, |id| ToClient::Terminal { id }, fds);
                }
                Ok(Some((FromRunner::Ended { id: command, ending, lingering }, _))) if self.owns(id, command) => {
                    self.ended(id, command, ending, lingering);
                }
                Ok(Some(_)) => {}
                Err(ChannelError::Closed) => {
                    return self.apply(id, Event::Failed(Code::SandboxLost.with("the runner has gone")));
                }
                Err(_) => {
                    return self.apply(id, Event::Failed(Code::SandboxLost.with("the runner broke the protocol")));
                }
            }
        }
        self.unfinished.push(Source::Runner(id));
    }

    /// A runner may speak only of its own commands.
    pub(super) fn owns(&self, session: u64, command: u64) -> bool {
        self.commands.get(&command).is_some_and(|command| command.session == session && command.is_running())
    }

    pub(super) fn read_output(&mut self, id: u64, stream: usize) {
        let Some(Command { captures: Some(captures), streaming, .. }) = self.commands.get_mut(&id) else { return };
        let Some(pipe) = captures[stream].pipe.take() else { return };
        let reading = capture::read_pipe(&pipe, |piece| {
            captures[stream].push(piece);
            if let Some((room, unsent)) = streaming {
                unsent[stream].extend(&piece[..piece.len().min(*room)]);
                *room = room.saturating_sub(piece.len());
            }
        });
        captures[stream].pipe = (reading != Reading::Closed).then_some(pipe);
        if let Some(text) = streaming
            .as_mut()
            .map(|(_, unsent)| capture::take_text(&mut unsent[stream]))
            .filter(|text| !text.is_empty())
        {
            self.tell(id, |id| ToClient::Output { id, text }, vec![]);
        }
        if reading == Reading::Unfinished {
            self.unfinished.push([Source::Stdout(id), Source::Stderr(id)][stream]);
        }
        self.answer_job_waiters(id);
    }

    /// Reads a pipe to its end, so that a process that outlives its command is not killed for writing.
    pub fn discard(&mut self, pipe: OwnedFd) {
        let id = self.next_id();
        token::unwatch(&self.registry, &pipe);
        let is_ready = rustix::io::ioctl_fionbio(&pipe, true).is_ok() && self.discards.len() < MAX_DISCARDS;
        if is_ready && Source::Discard(id).watch(&self.registry, &pipe, mio::Interest::READABLE).is_ok() {
            self.discards.insert(id, pipe);
        }
    }

    pub(super) fn drain_discard(&mut self, id: u64) {
        match self.discards.get(&id).map(|pipe| capture::read_pipe(pipe, |_| {})) {
            Some(Reading::Closed) => drop(self.discards.remove(&id)),
            Some(Reading::Unfinished) => self.unfinished.push(Source::Discard(id)),
            _ => {}
        }
    }

    fn ended(&mut self, session: u64, id: u64, ending: ExitStatus, lingering: bool) {
        (0..2).for_each(|stream| self.read_output(id, stream));
        let Some(command) = self.commands.get_mut(&id) else { return };
        (command.ending, command.deadline) = (Some(ending), None);
        let pipes: Vec<OwnedFd> =
            command.captures.iter_mut().flatten().filter_map(|capture| capture.pipe.take()).collect();
        let mut failure = None;
        if let Some([_, stderr]) = command.captures.as_mut().filter(|_| ending.exit_code() != 0) {
            stderr.push(ending.complaint(&command.argv[0]).unwrap_or_default().as_bytes());
            failure = Some((command.folder.clone(), command.argv.clone(), stderr.tail(TAIL_BYTES)));
        }
        let cause = if command.job.is_some() { Cause::Background } else { Cause::Call }(command.label.clone());
        pipes.into_iter().for_each(|pipe| self.discard(pipe));
        self.live(session).into_iter().for_each(|live| live.watch.lingering = lingering);

        let is_settled = self.is_settled(session);
        let cause = match (self.take_cause(session), cause) {
            (Cause::Call(others), Cause::Call(own)) => Cause::Call(format!("{own} | {others}")),
            (Cause::Call(others), _) => Cause::Call(others),
            (_, own) => own,
        };
        if is_settled && failure.is_none() {
            return self.conclude(id, Vec::new());
        }
        let job = move |desk: &mut crate::daemon::worker::Desk, order: &_| {
            let site = desk.site(order)?;
            let explained = failure
                .map(|(folder, argv, stderr)| site.explain(&Failure { folder: &folder, argv: &argv, stderr: &stderr }));
            site.sync(&cause).map(|()| explained.unwrap_or_default())
        };
        self.work(session, job, move |this, denials| this.conclude(id, denials.unwrap_or_default()));
    }

    fn conclude(&mut self, id: u64, inferred: Vec<Denial>) {
        let Some(mut command) = self.commands.remove(&id) else { return };
        let Some(ending) = command.ending else { return };
        self.audit_denials(command.session, Some(id), &inferred);
        command.denials.extend(inferred);
        command
            .denials
            .extend(self.sessions.get_mut(&command.session).into_iter().flat_map(|session| session.denials.drain(..)));
        if command.job.is_some() {
            return self.job_ended(id, command);
        }
        let mut result = command.take_output();
        if let Some(code) = command.interruption {
            let error =
                Error { output: Some(Box::new(result)), ..code.with("the command and all that it started were ended") };
            return self.finish(id, Err(error));
        }
        result["exitCode"] = ending.exit_code().into();
        if command.captures.is_none() {
            result["ending"] = to_json(ending);
        }
        self.finish(id, Ok(result));
    }

    pub(super) fn explain(&mut self, call: u64, argv: Vec<OsText>, stderr: String) -> Result<()> {
        let (id, folder) = (self.find_session(call).ok_or(Code::RealmUnbound)?, self.calls[&call].folder.clone());
        let job = move |desk: &mut crate::daemon::worker::Desk, _: &_| {
            let failure = Failure { folder: &folder, argv: &words(&argv), stderr: &stderr };
            Ok(desk.site.as_ref().map(|site| site.explain(&failure)).unwrap_or_default())
        };
        self.work(id, job, move |this, denials| {
            this.audit_denials(id, None, denials.as_deref().unwrap_or_default());
            this.finish(call, denials.map(to_json));
        });
        Ok(())
    }
}
