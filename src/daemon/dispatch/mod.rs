//! The one path that every call takes: validate, policy, gate, audit, run, audit.
//!
//! All of it runs on the daemon's loop and never blocks. Work that can goes to the session's worker, with a
//! continuation that the loop runs when it is done.

mod admit;
mod capture;
mod command;
mod health;
mod jobs;
mod lifecycle;
mod network;
mod outcome;
mod session;
pub mod token;
mod tools;
mod watch;

use crate::policy::dirs::Dirs;
use crate::protocol::control::{Caller, Env, ToClient};
use crate::protocol::{Code, Result};
use crate::services::audit::{self, Audit, Event};
use crate::services::log;
use crate::sys::best_effort;
use command::Command;
use serde_json::Value;
use session::Session;
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Instant;
use token::Source;

/// A connected surface.
pub struct Client {
    pub id: u64,
    caller: Caller,
    env: Arc<Env>,
    /// The daemon's own, but for where this caller keeps its settings.
    dirs: Dirs,
}

/// A request that has not been answered.
struct Call {
    client: Rc<Client>,
    request: u64,
    folder: PathBuf,
    session: Option<u64>,
    /// The start of its audit records, if it has any.
    record: Option<audit::Record>,
    deadline: Option<(Instant, Expiry)>,
    /// It is waiting for something, and nothing of it has begun.
    is_queued: bool,
}

/// How a call is answered when its deadline passes.
#[derive(Clone, Copy)]
enum Expiry {
    NotActive,
    TimedOut,
    JobAsItIs,
    StatusAsItIs,
}

type Continuation = Box<dyn FnOnce(&mut Dispatcher) + Send>;

/// How another thread has the loop run something.
#[derive(Clone)]
struct Mailbox {
    sender: mpsc::Sender<Continuation>,
    waker: Arc<mio::Waker>,
}

impl Mailbox {
    fn post(&self, then: impl FnOnce(&mut Dispatcher) + Send + 'static) {
        best_effort(self.sender.send(Box::new(then)).map(|()| self.waker.wake()), "the daemon is exiting");
    }
}

pub struct Dispatcher {
    dirs: Dirs,
    registry: mio::Registry,
    mailbox: Mailbox,
    posted: mpsc::Receiver<Continuation>,
    audit: Audit,
    sessions: BTreeMap<u64, Session>,
    calls: BTreeMap<u64, Call>,
    /// By the id of the call that started each.
    commands: BTreeMap<u64, Command>,
    discards: BTreeMap<u64, OwnedFd>,
    /// Frames for the daemon to send, each with its client's id.
    pub outbox: Vec<(u64, ToClient, Vec<OwnedFd>)>,
    /// Sources that have more to read than one turn took.
    pub unfinished: Vec<Source>,
    /// The `down --all` calls to answer last, once the daemon has been told to exit.
    closing: Option<Vec<u64>>,
    last_id: u64,
}

impl Dispatcher {
    pub fn new(dirs: Dirs, registry: mio::Registry) -> std::io::Result<Self> {
        let (sender, posted) = mpsc::channel();
        let mailbox = Mailbox { sender, waker: Arc::new(mio::Waker::new(&registry, Source::Mailbox.token())?) };
        let (sessions, calls, commands, discards, outbox, unfinished) = Default::default();
        let audit = Audit::new(dirs.audit_log());
        Ok(Self {
            dirs,
            registry,
            mailbox,
            posted,
            audit,
            sessions,
            calls,
            commands,
            discards,
            outbox,
            unfinished,
            closing: None,
            last_id: 0,
        })
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn client(&self, id: u64, mut caller: Caller) -> Result<Rc<Client>> {
        let env = Arc::new(std::mem::take(&mut caller.env));
        let Dirs { home, config, .. } = Dirs::from_env(&env)?;
        Ok(Rc::new(Client { id, caller, env, dirs: Dirs { home, config, ..self.dirs.clone() } }))
    }

    pub fn is_idle(&self) -> bool {
        self.sessions.is_empty() && self.calls.is_empty()
    }

    pub fn has_closed(&self) -> bool {
        self.closing.is_some() && self.sessions.is_empty()
    }

    pub fn ready(&mut self, source: Source) {
        match source {
            Source::Mailbox => {
                while let Ok(then) = self.posted.try_recv() {
                    then(self);
                }
            }
            Source::Runner(session) => self.hear_runner(session),
            Source::Egress(session) => self.turn_egress(session),
            Source::Alarm(session) => self.hear_alarm(session),
            Source::Stdout(command) => self.read_output(command, 0),
            Source::Stderr(command) => self.read_output(command, 1),
            Source::Discard(pipe) => self.drain_discard(pipe),
            Source::Listener | Source::Signals | Source::Client(_) => {}
        }
    }

    /// When `expire` next has something to do. With nothing running that is never.
    pub fn deadline(&self) -> Option<Instant> {
        let calls = self.calls.values().filter_map(|call| call.deadline.map(|(at, _)| at));
        let commands = self.commands.values().filter_map(|command| command.deadline);
        calls.chain(commands).chain(self.sessions.values().filter_map(Session::deadline)).min()
    }

    pub fn expire(&mut self, now: Instant) {
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        for id in due(&self.commands, |command| is_due(command.deadline)) {
            self.interrupt(id, Code::ToolTimeout);
        }
        for id in due(&self.calls, |call| is_due(call.deadline.map(|(at, _)| at))) {
            self.give_up(id);
        }
        for id in due(&self.sessions, |session| is_due(session.deadline())) {
            self.expire_session(id, now);
        }
    }

    /// Forgets the sessions that have ended. Call it after each round of events.
    pub fn tidy(&mut self) {
        for id in due(&self.sessions, |session| session.live.as_ref().is_some_and(|live| live.watch.is_marked_busy())) {
            self.unmark_if_quiet(id);
        }
        let calls = &self.calls;
        self.sessions.retain(|&id, session| !session.is_spent() || calls.values().any(|call| call.session == Some(id)));
        if let Some(callers) = self.closing.as_mut().filter(|_| self.sessions.is_empty()).map(std::mem::take) {
            let outcome = crate::daemon::record::clear_failed(&self.dirs, |_| true);
            callers.into_iter().for_each(|call| self.finish(call, outcome.clone().map(|()| Value::Null)));
        }
    }

    /// The client's calls: all of them, or the one that it numbered `request`.
    fn calls_of(&self, client: u64, request: Option<u64>) -> Vec<u64> {
        due(&self.calls, |call| call.client.id == client && request.is_none_or(|request| call.request == request))
    }

    /// Ends a call that its client no longer wants. Work on files that has begun is left to finish.
    pub fn cancel(&mut self, client: u64, request: Option<u64>) {
        for id in self.calls_of(client, request) {
            if self.commands.contains_key(&id) {
                self.interrupt(id, Code::Cancelled);
            } else if self.calls[&id].is_queued {
                self.finish(id, Err(Code::Cancelled.into()));
            }
        }
    }

    fn tell(&mut self, call: u64, frame: impl FnOnce(u64) -> ToClient, fds: Vec<OwnedFd>) {
        if let Some(call) = self.calls.get(&call) {
            self.outbox.push((call.client.id, frame(call.request), fds));
        }
    }

    fn notify(&mut self, call: u64, text: String) {
        self.tell(call, |_| ToClient::Notice { text }, vec![]);
    }

    /// Writes the record that lets a call run.
    fn audit_start(&mut self, id: u64) -> Result<()> {
        let Some(call) = self.calls.get_mut(&id) else { return Err(Code::Cancelled.into()) };
        let session_id = call.session.and_then(|session| self.sessions.get(&session)?.session_id.clone());
        call.record.as_mut().map_or(Ok(()), |record| {
            record.session_id = session_id;
            self.audit.write(record.clone())
        })
    }

    /// Writes a record whose loss must not stop anything, since what it tells of has already happened.
    fn audit_after(&mut self, record: audit::Record) {
        if let Err(error) = self.audit.write(record) {
            log::error(&error);
        }
    }

    /// Answers a call, once.
    fn finish(&mut self, id: u64, outcome: Result<Value>) {
        let session = self.calls.get(&id).and_then(|call| self.sessions.get_mut(&call.session?));
        for text in session.map(Session::take_news).unwrap_or_default() {
            self.notify(id, text);
        }
        let Some(call) = self.calls.remove(&id) else { return };
        if let Some(record) = call.record {
            let exit_code = outcome.as_ref().ok().and_then(|result| result.get("exitCode").cloned());
            self.audit_after(audit::Record {
                event: Event::Result,
                exit_code,
                code: outcome.as_ref().err().map(|error| error.code),
                ..record
            });
        }
        self.outbox.push((call.client.id, ToClient::Done { id: call.request, outcome }, vec![]));
    }

    /// Answers a call with the error of a step that failed.
    fn attempt(&mut self, call: u64, step: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = step(self) {
            self.finish(call, Err(error));
        }
    }
}

fn due<T>(map: &BTreeMap<u64, T>, is_due: impl Fn(&T) -> bool) -> Vec<u64> {
    map.iter().filter(|(_, value)| is_due(value)).map(|(&id, _)| id).collect()
}
