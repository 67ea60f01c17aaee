//! The event loop.

use super::socket;
use crate::daemon::dispatch::token::Source;
use crate::daemon::dispatch::{Client, Dispatcher};
use crate::daemon::record;
use crate::policy::dirs::Dirs;
use crate::protocol::control::{Greeting, PROTOCOL_VERSION, ToClient, ToDaemon};
use crate::protocol::error::Context;
use crate::protocol::limits::CLIENTS;
use crate::protocol::{Code, Error, Result};
use crate::services::log;
use crate::sys::channel::{Channel, ChannelError};
use crate::sys::{self, best_effort};
use mio::{Events, Interest, Poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use std::collections::HashMap;
use std::os::unix::net::{UnixListener, UnixStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

const FRAMES_PER_TURN: usize = 64;

enum Stage {
    New,
    Greeted,
    Known(Rc<Client>),
}

struct Connection {
    channel: Channel,
    stage: Stage,
}

struct Server {
    dirs: Dirs,
    poll: Poll,
    listener: UnixListener,
    signals: SignalDelivery<UnixStream, SignalOnly>,
    connections: HashMap<u64, Connection>,
    dispatcher: Dispatcher,
    /// When the daemon last had something to do.
    last_needed: Instant,
}

/// Serves until told to stop, or until there has been no session for `idle`. If a daemon is running, it returns at once.
pub fn run(dirs: Dirs, idle: Duration) -> Result<()> {
    sys::process::close_inherited();
    sys::signal::reset_inherited();
    best_effort(rustix::process::setsid(), "it fails only when run by hand from a shell");
    best_effort(sys::process::raise_descriptor_limit(), "the present limit serves, up to a point");
    // The signals are caught before the lock is taken, since a client may signal whoever holds it.
    let signals = UnixStream::pair()
        .and_then(|(read, write)| SignalDelivery::with_pipe(read, write, SignalOnly, [SIGTERM, SIGINT, SIGHUP]));
    let signals = signals.doing("catch signals")?;
    let Some(_lock) = socket::lock(&dirs)? else { return Ok(()) };
    record::reap(&dirs).unwrap_or_else(|error| log::error(&error));

    let (poll, listener) = (Poll::new().doing("start the event loop")?, socket::listen(&dirs)?);
    let dispatcher = Source::Listener
        .watch(poll.registry(), &listener, Interest::READABLE)
        .and_then(|()| Source::Signals.watch(poll.registry(), signals.get_read(), Interest::READABLE))
        .and_then(|()| Dispatcher::new(dirs.clone(), poll.registry().try_clone()?))
        .doing("start the event loop")?;
    // The client that started this daemon waits for its standard output to close.
    best_effort(rustix::stdio::dup2_stdout(std::io::stderr()), "the client then finds the socket by trying again");
    Server { dirs, poll, listener, signals, connections: HashMap::new(), dispatcher, last_needed: Instant::now() }
        .serve(idle)
}

impl Server {
    fn serve(&mut self, idle: Duration) -> Result<()> {
        let mut events = Events::with_capacity(256);
        while !self.dispatcher.has_closed() {
            let was_idle = self.dispatcher.is_idle();
            let deadline = if was_idle { Some(self.last_needed + idle) } else { self.dispatcher.deadline() };
            let mut ready = std::mem::take(&mut self.dispatcher.unfinished);
            let wait = if ready.is_empty() {
                deadline.map(|at| at.saturating_duration_since(Instant::now()))
            } else {
                Some(Duration::ZERO)
            };
            match self.poll.poll(&mut events, wait) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                polled => polled.doing("wait for events")?,
            }
            if !ready.is_empty() {
                ready.sort();
                ready.dedup();
            }
            ready.extend(events.iter().map(|event| Source::of(event.token())));
            ready.into_iter().for_each(|source| self.ready(source));
            let now = Instant::now();
            self.dispatcher.expire(now);
            self.deliver();
            self.dispatcher.tidy();
            self.deliver();
            if !was_idle || !self.dispatcher.is_idle() {
                self.last_needed = now;
            } else if now >= self.last_needed + idle && self.withdraw() {
                return Ok(());
            }
        }
        self.withdraw();
        Ok(())
    }

    /// Removes the socket. Returns false, and listens again, if a client got in first.
    fn withdraw(&mut self) -> bool {
        best_effort(std::fs::remove_file(self.dirs.socket()), "it may have been removed already");
        let before = self.last_needed;
        self.accept();
        let is_needed = self.last_needed != before && !self.dispatcher.has_closed();
        if is_needed {
            self.listen_again();
        }
        !is_needed
    }

    fn listen_again(&mut self) {
        self.accept();
        let listener = socket::listen(&self.dirs).and_then(|listener| {
            Source::Listener
                .watch(self.poll.registry(), &listener, Interest::READABLE)
                .doing("watch the socket")
                .map(|()| listener)
        });
        listener.map_or_else(|error| log::error(&error), |listener| self.listener = listener);
    }

    fn ready(&mut self, source: Source) {
        match source {
            Source::Listener => self.accept(),
            Source::Signals => {
                for signal in self.signals.pending() {
                    // A client sends SIGHUP when it finds the lock held and the socket gone.
                    match signal {
                        SIGHUP if self.dirs.socket().exists() => {}
                        SIGHUP => self.listen_again(),
                        _ => self.dispatcher.close(),
                    }
                }
            }
            Source::Client(id) => match self.hear(id) {
                Ok(()) => {}
                Err(ChannelError::Closed | ChannelError::Io(_)) => self.hang_up(id),
                Err(fault) => self.refuse(id, Code::SchemaInvalid.with(fault)),
            },
            other => self.dispatcher.ready(other),
        }
    }

    fn accept(&mut self) {
        while let Ok((stream, _)) = self.listener.accept() {
            let id = self.dispatcher.next_id();
            let interest = Interest::READABLE | Interest::WRITABLE;
            if socket::same_user(&stream).is_some()
                && Source::Client(id).watch(self.poll.registry(), &stream, interest).is_ok()
            {
                self.last_needed = Instant::now();
                self.connections.insert(id, Connection { channel: Channel::new(stream), stage: Stage::New });
                if self.connections.len() > CLIENTS {
                    self.refuse(id, Code::TooBusy.with(format_args!("{CLIENTS} clients are connected")));
                }
            }
        }
    }

    fn hear(&mut self, id: u64) -> std::result::Result<(), ChannelError> {
        for _ in 0..FRAMES_PER_TURN {
            let Some(Connection { channel, stage }) = self.connections.get_mut(&id) else { return Ok(()) };
            channel.flush()?;
            if let Stage::New = stage {
                let Some((greeting, _)) = channel.receive::<Greeting>()? else { return Ok(()) };
                if greeting.version != PROTOCOL_VERSION {
                    channel.send(&ToClient::Mismatch(Greeting { version: PROTOCOL_VERSION.into() }), vec![])?;
                    return Err(ChannelError::Closed);
                }
                *stage = Stage::Greeted;
            }
            let Some((frame, fds)) = channel.receive()? else { return Ok(()) };
            match (frame, &*stage) {
                (ToDaemon::Caller(caller), _) => match self.dispatcher.client(id, caller) {
                    Ok(client) => *stage = Stage::Known(client),
                    Err(error) => self.refuse(id, error),
                },
                (ToDaemon::Request { id: number, folder, request }, Stage::Known(client)) => {
                    self.dispatcher.request(client.clone(), number, &folder, request, fds);
                }
                (ToDaemon::Request { .. }, _) => {
                    return Err(ChannelError::Malformed("a request came before its caller".into()));
                }
                (ToDaemon::Signal { id: number, signal }, _) => self.dispatcher.signal(id, number, signal),
                (ToDaemon::Cancel { id: number }, _) => self.dispatcher.cancel(id, Some(number)),
                (ToDaemon::Ping, _) => channel.send(&ToClient::Pong, vec![])?,
                (ToDaemon::Discard, _) => fds.into_iter().for_each(|pipe| self.dispatcher.discard(pipe)),
            }
        }
        self.dispatcher.unfinished.push(Source::Client(id));
        Ok(())
    }

    fn refuse(&mut self, id: u64, error: Error) {
        if let Some(connection) = self.connections.get_mut(&id) {
            best_effort(
                connection.channel.send(&ToClient::Done { id: 0, outcome: Err(error) }, vec![]),
                "it is closed next",
            );
        }
        self.hang_up(id);
    }

    fn hang_up(&mut self, id: u64) {
        self.connections.remove(&id);
        self.dispatcher.cancel(id, None);
    }

    /// Sends what the dispatcher has to say. A client that has stopped reading is dropped once its backlog is full.
    fn deliver(&mut self) {
        while !self.dispatcher.outbox.is_empty() {
            for (id, frame, fds) in std::mem::take(&mut self.dispatcher.outbox) {
                let Some(connection) = self.connections.get_mut(&id) else { continue };
                let sent = match (connection.channel.send(&frame, fds), frame) {
                    (Err(fault @ ChannelError::TooLarge { .. }), ToClient::Done { id, .. }) => connection
                        .channel
                        .send(&ToClient::Done { id, outcome: Err(Code::LimitExceeded.with(fault)) }, vec![]),
                    (sent, _) => sent,
                };
                if sent.is_err() {
                    self.hang_up(id);
                }
            }
        }
    }
}
