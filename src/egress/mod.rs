//! Every connection into and out of a sandbox. Each is checked, dialled and relayed here, outside the sandbox.
//!
//! `Egress` has a poller of its own, whose descriptor its owner waits on.

mod approvals;
pub mod broker;
mod connection;
pub mod host_folders;
mod ids;
pub(crate) mod inspect;
mod lookup;
mod notification;
mod ports;
pub mod proxy;
mod pump;
mod reports;
mod resources;
mod rules;
pub mod secrets;
pub(crate) mod ssh;
mod tls;
pub mod upstream;

pub use resources::Decision;

use crate::policy::egress::{AgentAccess, HostRules};
use crate::policy::hosts::{AllowRule, DenyRule, Host};
use crate::protocol::Result;
use crate::protocol::agent::AgentEvent;
use crate::protocol::denial::Denial;
use crate::protocol::ids::{AskId, CallId, ConnectionId};
use crate::protocol::limits::CONNECTIONS_PER_SESSION;
use crate::protocol::runner::{FromNetwork, ToNetwork};
use crate::protocol::status::{PendingHost, PublishedPort};
use crate::protocol::text::shorten;
use crate::sys::best_effort;
use crate::sys::channel::Channel;
use broker::{Broker, BrokerSetup};
use connection::{Initiator, Resume, TcpConnection};
use ids::{Ids, PortId};
use lookup::Lookups;
use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Events, Poll, Token};
use ports::Ports;
use pump::Pipes;
use reports::{Report, Reporter};
use resources::{READ_AND_WRITE, Resources};
use rules::SessionRules;
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use upstream::Upstream;

/// The runner's channel, or the proxy's listener.
const ENTRANCE: Token = Token(0);
/// A lookup has finished, or another thread has sent a report.
const THREADS: Token = Token(1);
const EVENTS_PER_POLL: usize = 128;
/// As much as the kernel keeps.
const PROGRAM_NAME_CHARS: usize = 15;
const FRAMES_PER_POLL: usize = 256;
const ACCEPTS_PER_POLL: usize = 64;

/// How the commands' connections arrive.
pub enum Entrance {
    /// The runner passes them on from the sandbox's own network.
    Runner(Channel),
    /// The commands share the host's network, and may connect only to this.
    Proxy(std::net::TcpListener),
}

pub struct Egress {
    proxy: Option<std::net::TcpListener>,
    resources: Resources,
    events: Events,
    ids: Ids,
    connections: HashMap<ConnectionId, TcpConnection>,
    /// The connection for each paused `connect` whose socket the runner has yet to send.
    awaiting_socket: HashMap<AskId, ConnectionId>,
    ports: Ports,
    reporter: Reporter,
    reports: Receiver<Report>,
    /// The sources that had more work than one `poll` may do. No new event will announce it.
    unfinished: Vec<Token>,
    /// The deadline of unfinished work. It must be in the past: `Instant::now()` would be later than the caller's clock.
    created: Instant,
    /// No connection's deadline is earlier than this.
    earliest_deadline: Option<Instant>,
}

impl Egress {
    pub fn new(entrance: Entrance, common: HostRules, upstream: Upstream) -> io::Result<Self> {
        let poller = Poll::new()?;
        let (fd, interest, runner, proxy) = match entrance {
            Entrance::Runner(runner) => (runner.as_fd().as_raw_fd(), READ_AND_WRITE, Some(runner), None),
            Entrance::Proxy(proxy) => {
                proxy.set_nonblocking(true)?;
                (proxy.as_raw_fd(), mio::Interest::READABLE, None, Some(proxy))
            }
        };
        poller.registry().register(&mut SourceFd(&fd), ENTRANCE, interest)?;
        let waker = Arc::new(mio::Waker::new(poller.registry(), THREADS)?);
        let (lookups, (reporter, reports)) = (Lookups::new(waker.clone()), Reporter::new(waker));
        let (approvals, broker, pipes, decisions) = Default::default();
        let mut rules = SessionRules::default();
        rules.set_common(common);
        Ok(Self {
            proxy,
            resources: Resources { poller, runner, rules, approvals, broker, upstream, lookups, pipes, decisions },
            events: Events::with_capacity(EVENTS_PER_POLL),
            ids: Ids::after(THREADS),
            connections: HashMap::new(),
            awaiting_socket: HashMap::new(),
            ports: Ports::default(),
            reporter,
            reports,
            unfinished: Vec::new(),
            created: Instant::now(),
            earliest_deadline: None,
        })
    }

    /// When `poll` must next be called even if the descriptor stays quiet.
    pub fn deadline(&self) -> Option<Instant> {
        if self.unfinished.is_empty() { self.earliest_deadline } else { Some(self.created) }
    }

    /// Call it before any rules are set that have a secret, `methods` or `paths`.
    pub fn start_broker(&mut self, setup: BrokerSetup) -> Arc<Broker> {
        self.resources.broker.insert(Broker::new(setup, self.reporter.clone()).into()).clone()
    }

    /// Replaces the rules. It closes the connections that they no longer allow, and lets those go on that they now do.
    pub fn set_rules(&mut self, rules: HostRules) {
        self.resources.rules.set_common(rules);
        self.apply_rules();
    }

    /// Gives the processes of `command` more than the others have, until `remove_agent`.
    pub fn add_agent(&mut self, command: CallId, access: AgentAccess) {
        self.resources.rules.add_agent(command, access);
        self.apply_rules();
    }

    pub fn remove_agent(&mut self, command: CallId) {
        if self.resources.rules.remove_agent(command) {
            self.apply_rules();
        }
    }

    pub fn follow_agent(&mut self, command: CallId, event: &AgentEvent) {
        self.resources.rules.follow_agent(command, event);
    }

    /// Whether only the audit log is to hear of this refusal.
    pub fn is_ignored(&self, command: Option<CallId>, denial: &Denial) -> bool {
        self.resources.rules.is_ignored(command, denial)
    }

    fn apply_rules(&mut self) {
        if let Some(broker) = &self.resources.broker {
            broker.set_rules(&self.resources.rules);
        }
        self.follow_rules();
    }

    /// The destinations that have begun to wait for the user's answer since the last call.
    pub fn take_new_questions(&mut self) -> Vec<String> {
        self.resources.approvals.take_new()
    }

    fn follow_rules(&mut self) {
        for id in self.connections_where(|_| true) {
            self.update(id, TcpConnection::follow_rules);
        }
    }

    pub fn pending(&self) -> Vec<PendingHost> {
        self.resources.approvals.pending()
    }

    /// Reports what `command`, which has ended, was still waiting for.
    pub fn note_ended(&mut self, command: CallId) {
        for connection in self.connections.values().filter(|connection| connection.awaited_destination().is_some()) {
            if let Some(denial) = connection.unanswered_of(&self.resources, command) {
                let (command, destination) = (Some(command), denial.subject());
                self.resources.decisions.push(Decision { command, destination, refusal: Some(denial) });
            }
        }
    }

    /// Lets the connections go on that are waiting for what `rule` names. Returns how many there were.
    pub fn allow_once(&mut self, rule: &AllowRule) -> usize {
        let is_named = |(host, port): &(Host, u16)| rule.matches(host, *port);
        let waiting = self.connections_where(|connection| connection.awaited_destination().is_some_and(is_named));
        for id in &waiting {
            self.update(*id, |connection, resources| connection.approve_once(resources, rule.clone()));
        }
        waiting.len()
    }

    /// Refuses what `rule` names from now on, unless a rule allows it. Returns how many connections were waiting for it.
    pub fn deny(&mut self, rule: DenyRule) -> usize {
        let is_named = |(host, port): &(Host, u16)| rule.matches(host, *port);
        let waiting = self.connections_where(|connection| connection.awaited_destination().is_some_and(is_named));
        self.resources.approvals.deny(rule);
        self.follow_rules();
        waiting.len()
    }

    pub fn published(&self) -> Vec<PublishedPort> {
        self.ports.list()
    }

    /// Publishes the sandbox's `port` on the host's loopback. A host port of 0 means any free one.
    pub fn publish(&mut self, port: u16, host_port: u16) -> Result<PublishedPort> {
        self.ports.publish(self.ids.next_port(), PublishedPort { port, host_port }, self.resources.poller.registry())
    }

    /// Stops listening, and closes the port's connections.
    pub fn unpublish(&mut self, port: u16) {
        self.ports.unpublish(port);
        self.connections.retain(|_, connection| connection.published_port() != Some(port));
    }

    /// Blocks until `poll` has work, for an owner that waits for nothing else.
    pub fn wait(&mut self) {
        let timeout = self.deadline().map(|at| at.saturating_duration_since(Instant::now()));
        best_effort(self.resources.poller.poll(&mut self.events, timeout), "an interrupted poll finds nothing");
        self.unfinished.extend(self.events.iter().map(|event| event.token()));
    }

    /// Does a bounded amount of whatever is ready, without blocking.
    pub fn poll(&mut self) {
        for token in self.ready_tokens() {
            match token {
                ENTRANCE if self.proxy.is_some() => self.accept_at_proxy(),
                ENTRANCE => self.read_runner(),
                THREADS => {
                    self.read_reports();
                    for (id, addresses) in self.resources.lookups.finished() {
                        self.update(id, |connection, resources| connection.resolved(resources, addresses));
                    }
                }
                Token(id) if self.ports.contains(PortId(id as u64)) => self.accept(PortId(id as u64)),
                Token(id) => self.advance(ConnectionId(id as u64)),
            }
        }
        if self.connections.is_empty() {
            // An idle sandbox holds no pipes and causes no wake-ups.
            self.resources.pipes = Pipes::default();
            self.earliest_deadline = None;
        } else {
            self.time_out_late_connections();
        }
    }

    /// The decisions made since the last call.
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        self.read_reports();
        std::mem::take(&mut self.resources.decisions)
    }

    fn read_reports(&mut self) {
        for report in self.reports.try_iter() {
            match report {
                Report::Closed(id) => drop(self.connections.remove(&id)),
                Report::Refused(command, denial) => {
                    let decision = Decision { command, destination: denial.subject(), refusal: Some(denial) };
                    self.resources.decisions.push(decision);
                }
            }
        }
    }

    fn ready_tokens(&mut self) -> Vec<Token> {
        let polled = self.resources.poller.poll(&mut self.events, Some(Duration::ZERO));
        best_effort(polled, "an interrupted poll finds nothing");
        let mut ready = std::mem::take(&mut self.unfinished);
        ready.extend(self.events.iter().map(|event| event.token()));
        // More events may be waiting. Any unfinished token brings the next poll forward, and this one costs least.
        if self.events.iter().count() == self.events.capacity() {
            self.unfinished.push(THREADS);
        }
        ready.sort();
        ready.dedup();
        ready
    }

    fn time_out_late_connections(&mut self) {
        let now = Instant::now();
        if self.earliest_deadline.is_none_or(|at| at > now) {
            return;
        }
        for id in self.connections_where(|connection| connection.deadline().is_some_and(|at| at <= now)) {
            self.update(id, TcpConnection::time_out);
        }
        self.earliest_deadline = self.connections.values().filter_map(TcpConnection::deadline).min();
    }

    fn read_runner(&mut self) {
        let flushed = self.resources.runner.as_mut().map_or(Ok(()), Channel::flush);
        best_effort(flushed, "the loss of the runner is noticed on its main channel");
        for _ in 0..FRAMES_PER_POLL {
            let Some(Ok(Some((frame, mut fds)))) = self.resources.runner.as_mut().map(Channel::receive) else { return };
            self.handle_frame(frame, fds.pop().and_then(tcp_stream));
        }
        self.unfinished.push(ENTRANCE);
    }

    fn accept_at_proxy(&mut self) {
        for _ in 0..ACCEPTS_PER_POLL {
            match self.proxy.as_ref().map(std::net::TcpListener::accept) {
                Some(Ok((socket, _))) => {
                    self.handle_frame(FromNetwork::Proxy { command: None }, tcp_stream(socket.into()))
                }
                Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                _ => return,
            }
        }
        self.unfinished.push(ENTRANCE);
    }

    fn handle_frame(&mut self, frame: FromNetwork, socket: Option<TcpStream>) {
        match frame {
            FromNetwork::Ask { id: ask, command, host, port, waits_for_server } => match Host::parse(&host) {
                Ok(host) if self.has_room() => {
                    let resume = if waits_for_server { Resume::WhenConnected } else { Resume::WhenAllowed };
                    let id = self.add(Initiator::Connect { ask, resume, is_answered: false }, command);
                    self.awaiting_socket.insert(ask, id);
                    self.update(id, |connection, resources| connection.request(resources, host, port));
                }
                parsed => {
                    let errno = Some(if parsed.is_ok() { libc::EMFILE } else { libc::EHOSTUNREACH });
                    self.resources.send_to_runner(&ToNetwork::Verdict { id: ask, errno });
                }
            },
            FromNetwork::Connected { id: ask } => {
                if let Some(id) = self.awaiting_socket.remove(&ask) {
                    self.update(id, |connection, resources| connection.attach_inner(resources, socket));
                }
            }
            FromNetwork::Dialled { id } => {
                self.update(id, |connection, resources| connection.attach_dialled(resources, socket))
            }
            FromNetwork::Proxy { command } if self.has_room() => {
                let id = self.add(Initiator::Proxy(proxy::Protocol::Unknown), command);
                self.update(id, |connection, resources| connection.attach_inner(resources, socket));
            }
            FromNetwork::Proxy { .. } => {}
            FromNetwork::NonDumpable { command, program } => {
                let denial = Denial::of_non_dumpable(&shorten(&program, PROGRAM_NAME_CHARS));
                self.resources.decisions.push(Decision { command, destination: String::new(), refusal: Some(denial) });
            }
        }
    }

    fn accept(&mut self, listener: PortId) {
        for _ in 0..ACCEPTS_PER_POLL {
            let Some((socket, port)) = self.ports.accept(listener) else { return };
            if self.has_room() {
                let id = self.add(Initiator::Inbound { port }, None);
                self.resources.send_to_runner(&ToNetwork::Dial { id, address: None, port });
                self.update(id, |connection, resources| connection.attach_inbound(resources, socket));
            }
        }
        self.unfinished.push(listener.token());
    }

    fn has_room(&self) -> bool {
        self.connections.len() < CONNECTIONS_PER_SESSION
    }

    fn add(&mut self, initiator: Initiator, command: Option<CallId>) -> ConnectionId {
        let id = self.ids.next_connection();
        self.connections.insert(id, TcpConnection::new(id, initiator, command));
        id
    }

    fn connections_where(&self, matches: impl Fn(&TcpConnection) -> bool) -> Vec<ConnectionId> {
        self.connections.iter().filter(|(_, connection)| matches(connection)).map(|(id, _)| *id).collect()
    }

    /// Applies `change` to a connection, if it still exists, and then advances it.
    fn update(&mut self, id: ConnectionId, change: impl FnOnce(&mut TcpConnection, &mut Resources)) {
        if let Some(connection) = self.connections.get_mut(&id) {
            change(connection, &mut self.resources);
            self.advance(id);
        }
    }

    /// Lets a connection do what it can now, and removes it if it has closed.
    fn advance(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if connection.advance(&mut self.resources) {
            self.unfinished.push(id.token());
        }
        if !connection.is_closed() {
            self.earliest_deadline = [self.earliest_deadline, connection.deadline()].into_iter().flatten().min();
            return;
        }
        self.resources.approvals.stop_waiting(id);
        if let Some(ask) = self.connections.remove(&id).and_then(|closed| closed.ask()) {
            self.awaiting_socket.remove(&ask);
        }
    }
}

impl AsFd for Egress {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.resources.poller.registry().as_fd()
    }
}

/// The runner is not trusted to have sent a TCP socket.
fn tcp_stream(fd: OwnedFd) -> Option<TcpStream> {
    let stream = std::net::TcpStream::from(fd);
    stream.local_addr().and_then(|_| stream.set_nonblocking(true)).ok()?;
    Some(TcpStream::from_std(stream))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_was_cut_short_is_due_with_no_further_event() {
        let (mut runner, ours) = Channel::pair().unwrap();
        let mut egress =
            Egress::new(Entrance::Runner(Channel::new(ours)), HostRules::default(), Upstream::default()).unwrap();
        for id in 0..=FRAMES_PER_POLL as u64 {
            runner.queue(&FromNetwork::Connected { id: AskId(id) }, vec![]).unwrap();
        }
        runner.flush().unwrap();
        egress.poll();
        let now = Instant::now();
        assert!(egress.deadline().unwrap() <= now);
        egress.poll();
        assert_eq!(egress.deadline(), None);
    }
}
