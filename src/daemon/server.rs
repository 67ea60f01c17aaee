//! The daemon's start, its event loop and its exit.

use super::auditor::Auditor;
use super::connections::Connections;
use super::dispatcher::Dispatcher;
use super::reactor::{EventSource, Poller, Waker};
use super::{record, socket};
use crate::policy::dirs::Dirs;
use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::services::log;
use crate::sys::{self, best_effort};
use mio::{Events, Interest, Poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

struct Server {
    dirs: Dirs,
    poll: Poll,
    poller: Poller,
    listener: UnixListener,
    signals: SignalDelivery<UnixStream, SignalOnly>,
    connections: Connections,
    dispatcher: Dispatcher,
    auditor: Auditor,
    /// When the daemon last had something to do.
    last_needed: Instant,
}

/// Serves until told to stop, or until there has been no session for `idle`. If a daemon is running, it returns at once.
pub fn run(dirs: Dirs, idle: Duration) -> Result<()> {
    sys::process::close_inherited();
    sys::signal::reset_inherited();
    rustix::process::chdir("/").doing("leave the caller's folder")?;
    best_effort(rustix::process::setsid(), "it fails only when run by hand from a shell");
    best_effort(sys::raise_descriptor_limit(), "the present limit serves, up to a point");

    // The signals are caught before the lock is taken, since a client may signal whoever holds it.
    let (read, write) = UnixStream::pair().doing("catch signals")?;
    let signals =
        SignalDelivery::with_pipe(read, write, SignalOnly, [SIGTERM, SIGINT, SIGHUP]).doing("catch signals")?;
    let Some(_lock) = socket::lock(&dirs)? else { return Ok(()) };
    record::reap(&dirs).unwrap_or_else(|error| log::error(&error));

    let poll = Poll::new().doing("start the event loop")?;
    let poller = Poller::new(poll.registry().try_clone().doing("start the event loop")?);
    let waker = Waker::new(poll.registry()).doing("start the event loop")?;
    poller.watch(EventSource::Signals, signals.get_read(), Interest::READABLE).doing("watch for signals")?;
    let listener = listen(&dirs, &poller)?;
    let auditor = Auditor::start(dirs.audit_log())?;
    let dispatcher = Dispatcher::new(dirs.clone(), &auditor, &poller, &waker);
    let connections = Connections::new(poller.clone());

    // The client that started this daemon waits for its standard output to close.
    best_effort(rustix::stdio::dup2_stdout(std::io::stderr()), "the client then finds the socket by trying again");
    let last_needed = Instant::now();
    let mut server = Server { dirs, poll, poller, listener, signals, connections, dispatcher, auditor, last_needed };
    let served = server.serve(idle);
    server.auditor.flush();
    served
}

fn listen(dirs: &Dirs, poller: &Poller) -> Result<UnixListener> {
    let listener = socket::listen(dirs)?;
    poller.watch(EventSource::Listener, &listener, Interest::READABLE).doing("watch the socket")?;
    Ok(listener)
}

impl Server {
    fn serve(&mut self, idle: Duration) -> Result<()> {
        let mut events = Events::with_capacity(256);
        while !self.dispatcher.has_closed() {
            let was_idle = self.dispatcher.is_idle();
            let deadline =
                self.dispatcher.deadline().into_iter().chain(was_idle.then(|| self.last_needed + idle)).min();
            for source in self.wait(&mut events, deadline)? {
                self.ready(source);
            }
            let now = Instant::now();
            for outgoing in self.dispatcher.end_round(now) {
                self.connections.send(outgoing, &mut self.dispatcher);
            }
            if !was_idle || !self.dispatcher.is_idle() {
                self.last_needed = now;
            } else if now >= self.last_needed + idle && self.stop_listening() {
                return Ok(());
            }
        }
        self.remove_socket();
        Ok(())
    }

    /// Returns the sources that have something to read.
    fn wait(&mut self, events: &mut Events, deadline: Option<Instant>) -> Result<Vec<EventSource>> {
        let unfinished = self.poller.take_unfinished();
        let timeout = match unfinished.is_empty() {
            true => deadline.map(|at| at.saturating_duration_since(Instant::now())),
            false => Some(Duration::ZERO),
        };
        match self.poll.poll(events, timeout) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            polled => polled.doing("wait for events")?,
        }
        Ok(unfinished.into_iter().chain(events.iter().map(|event| EventSource::of(event.token()))).collect())
    }

    fn ready(&mut self, source: EventSource) {
        match source {
            EventSource::Listener => drop(self.accept()),
            EventSource::Client(id) => self.connections.read(id, &mut self.dispatcher),
            EventSource::Signals => {
                for signal in self.signals.pending() {
                    // A client sends SIGHUP when it finds the lock held and the socket gone.
                    match signal {
                        SIGHUP if self.dirs.socket().exists() => {}
                        SIGHUP => self.listen_again(),
                        _ => self.dispatcher.close(),
                    }
                }
            }
            other => self.dispatcher.ready(other),
        }
    }

    /// Returns whether a client has connected.
    fn accept(&mut self) -> bool {
        let mut has_client = false;
        while let Ok((stream, _)) = self.listener.accept() {
            has_client |= self.connections.add(stream, &mut self.dispatcher);
        }
        if has_client {
            self.last_needed = Instant::now();
        }
        has_client
    }

    /// For an idle daemon's exit. Returns false, and listens again, if a client connected before the socket had gone.
    fn stop_listening(&mut self) -> bool {
        self.remove_socket();
        let has_client = self.accept();
        if has_client {
            self.listen_again();
        }
        !has_client
    }

    fn remove_socket(&self) {
        best_effort(std::fs::remove_file(self.dirs.socket()), "it may have been removed already");
    }

    fn listen_again(&mut self) {
        self.accept();
        match listen(&self.dirs, &self.poller) {
            Ok(listener) => self.listener = listener,
            Err(error) => self.auditor.log_error(&error),
        }
    }
}
