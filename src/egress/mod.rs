//! Every connection into and out of a sandbox. Each is decided, dialled and relayed here, outside the sandbox.
//!
//! `Egress` has a poller of its own, whose descriptor its owner waits on.

mod link;
mod lookup;
mod ports;
pub mod proxy;
mod pump;
pub mod upstream;

use crate::policy::hosts::{Host, HostRules};
use crate::protocol::denial::Denial;
use crate::protocol::limits::CONNECTIONS_PER_SESSION;
use crate::protocol::runner::{FromNetwork, ToNetwork};
use crate::sys::best_effort;
use crate::sys::channel::Channel;
use link::{Client, Link};
use lookup::Lookups;
use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use upstream::Upstream;

const CHANNEL: Token = Token(0);
const LOOKUPS: Token = Token(1);
const BOTH: Interest = Interest::READABLE.add(Interest::WRITABLE);
const FRAMES_PER_TURN: usize = 256;

/// A decision, for the audit log and the command's `denials`.
pub struct Decision {
    pub command: Option<u64>,
    pub destination: String,
    pub refusal: Option<Denial>,
}

/// What every link needs.
struct Shared {
    poll: Poll,
    channel: Channel,
    rules: HostRules,
    upstream: Upstream,
    lookups: Lookups,
    pipes: pump::Pipes,
    decisions: Vec<Decision>,
}

impl Shared {
    fn tell(&mut self, frame: &ToNetwork) {
        best_effort(self.channel.send(frame, vec![]), "the loss of the runner is noticed on its main channel");
    }

    fn watch(&self, stream: &mut TcpStream, id: u64) -> io::Result<()> {
        stream.set_nodelay(true)?;
        self.poll.registry().register(stream, Token(id as usize), BOTH)
    }
}

pub struct Egress {
    shared: Shared,
    events: Events,
    links: HashMap<u64, Link>,
    /// The link for each request of the runner's that awaits its stream.
    awaited: HashMap<u64, u64>,
    ports: HashMap<u64, ports::Published>,
    /// Work that was cut short to be fair to other workspaces.
    unfinished: Vec<Token>,
    /// A time in the past, at which such work is due. The present would always be later than the caller's clock.
    began: Instant,
    /// No link's deadline is earlier.
    earliest: Option<Instant>,
    last_id: u64,
}

impl Egress {
    pub fn new(channel: Channel, rules: HostRules, upstream: Upstream) -> io::Result<Self> {
        let poll = Poll::new()?;
        poll.registry().register(&mut SourceFd(&channel.as_fd().as_raw_fd()), CHANNEL, BOTH)?;
        let lookups = Lookups::new(mio::Waker::new(poll.registry(), LOOKUPS)?);
        let shared =
            Shared { poll, channel, rules, upstream, lookups, pipes: Default::default(), decisions: Vec::new() };
        let (links, awaited, ports, unfinished) = Default::default();
        // Link ids stay clear of the runner's own request ids, since `Stream` frames carry either.
        Ok(Self {
            shared,
            events: Events::with_capacity(128),
            links,
            awaited,
            ports,
            unfinished,
            began: Instant::now(),
            earliest: None,
            last_id: 1 << 48,
        })
    }

    /// When `poll` must next be called even if the descriptor stays quiet.
    pub fn deadline(&self) -> Option<Instant> {
        if self.unfinished.is_empty() { self.earliest } else { Some(self.began) }
    }

    /// Replaces the rules, and closes the connections that they no longer allow.
    pub fn set_rules(&mut self, rules: HostRules) {
        let doomed: Vec<u64> =
            self.links.iter().filter(|(_, link)| !link.is_allowed_by(&rules)).map(|(&id, _)| id).collect();
        self.shared.rules = rules;
        doomed
            .into_iter()
            .for_each(|id| self.drive(id, |link, shared| link.fail(shared, libc::EACCES, "no longer allowed")));
    }

    /// Does a bounded amount of whatever is ready, without blocking.
    pub fn poll(&mut self) -> Vec<Decision> {
        best_effort(self.shared.poll.poll(&mut self.events, Some(Duration::ZERO)), "an interrupted poll finds nothing");
        let mut ready = std::mem::take(&mut self.unfinished);
        ready.extend(self.events.iter().map(|event| event.token()));
        if self.events.iter().count() == self.events.capacity() {
            self.unfinished.push(LOOKUPS);
        }
        ready.sort();
        ready.dedup();
        for token in ready {
            match token {
                CHANNEL => self.hear_runner(),
                LOOKUPS => {
                    for (id, addresses) in self.shared.lookups.finished() {
                        self.drive(id, |link, shared| link.resolved(shared, addresses));
                    }
                }
                Token(id) if self.ports.contains_key(&(id as u64)) => self.accept(id as u64),
                Token(id) => self.drive(id as u64, |_, _| {}),
            }
        }
        let now = Instant::now();
        if self.links.is_empty() {
            (self.earliest, self.shared.pipes) = Default::default();
        } else if self.earliest.is_some_and(|at| at <= now) {
            let late: Vec<u64> = self
                .links
                .iter()
                .filter(|(_, link)| link.deadline.is_some_and(|at| at <= now))
                .map(|(&id, _)| id)
                .collect();
            late.into_iter()
                .for_each(|id| self.drive(id, |link, shared| link.fail(shared, libc::ETIMEDOUT, "timed out")));
            self.earliest = self.links.values().filter_map(|link| link.deadline).min();
        }
        std::mem::take(&mut self.shared.decisions)
    }

    fn hear_runner(&mut self) {
        best_effort(self.shared.channel.flush(), "the loss of the runner is noticed on its main channel");
        for _ in 0..FRAMES_PER_TURN {
            let Ok(Some((frame, mut fds))) = self.shared.channel.receive() else { return };
            let stream = fds.pop().and_then(tcp_stream);
            match frame {
                FromNetwork::Ask { id: ask, command, host, port, patient } => match Host::parse(&host) {
                    Ok(host) if self.has_room() => {
                        let id = self.add(Client::Direct { ask, patient, answered: false }, command);
                        self.awaited.insert(ask, id);
                        self.drive(id, |link, shared| link.request(shared, host, port));
                    }
                    parsed => {
                        let errno = Some(if parsed.is_ok() { libc::EMFILE } else { libc::EHOSTUNREACH });
                        self.shared.tell(&ToNetwork::Verdict { id: ask, errno });
                    }
                },
                FromNetwork::Stream { id } => {
                    let id = self.awaited.remove(&id).unwrap_or(id);
                    self.drive(id, |link, shared| link.take_inner(shared, stream));
                }
                FromNetwork::Proxy { command } if self.has_room() => {
                    let id = self.add(Client::Proxy(proxy::Protocol::Unknown), command);
                    self.drive(id, |link, shared| link.take_inner(shared, stream));
                }
                FromNetwork::Proxy { .. } => {}
            }
        }
        self.unfinished.push(CHANNEL);
    }

    fn has_room(&self) -> bool {
        self.links.len() < CONNECTIONS_PER_SESSION
    }

    fn add(&mut self, client: Client, command: Option<u64>) -> u64 {
        self.last_id += 1;
        self.links.insert(self.last_id, Link::new(self.last_id, client, command));
        self.last_id
    }

    /// Applies `change` to a link, lets it do what it then can, and forgets it if it has ended.
    fn drive(&mut self, id: u64, change: impl FnOnce(&mut Link, &mut Shared)) {
        let Some(link) = self.links.get_mut(&id) else { return };
        change(link, &mut self.shared);
        if link.advance(&mut self.shared) {
            self.unfinished.push(Token(id as usize));
        }
        if !link.is_closed() {
            self.earliest = [self.earliest, link.deadline].into_iter().flatten().min();
        } else if let Some(Client::Direct { ask, .. }) = self.links.remove(&id).map(|link| link.client) {
            self.awaited.remove(&ask);
        }
    }
}

impl AsFd for Egress {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.poll.registry().as_fd()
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
        let mut egress = Egress::new(Channel::new(ours), HostRules::default(), Upstream::default()).unwrap();
        for id in 0..=FRAMES_PER_TURN as u64 {
            runner.queue(&FromNetwork::Stream { id }, vec![]).unwrap();
        }
        runner.flush().unwrap();
        egress.poll();
        let now = Instant::now();
        assert!(egress.deadline().unwrap() <= now);
        egress.poll();
        assert_eq!(egress.deadline(), None);
    }
}
