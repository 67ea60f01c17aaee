//! One connection, from the client's request to its close.

use super::proxy::{self, MAX_HEAD_BYTES, Protocol, Step};
use super::pump::{Flow, Progress};
use super::upstream::Proxy;
use super::{Decision, Shared};
use crate::policy::hosts::{Host, HostRules, Route, join_port};
use crate::protocol::denial::Denial;
use crate::protocol::limits::CONNECT;
use crate::protocol::runner::ToNetwork;
use crate::sys::{self, best_effort};
use mio::net::TcpStream;
use rustix::io::Errno;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

/// How long a connection that one side has finished with may stay silent.
const HALF_CLOSED: Duration = Duration::from_secs(300);
/// How long to wait for one address of several before trying the next.
const ONE_ADDRESS: Duration = Duration::from_secs(2);

pub enum Client {
    /// A command whose `connect` is paused until it is `answered`.
    Direct {
        ask: u64,
        patient: bool,
        answered: bool,
    },
    Proxy(Protocol),
    /// A program on the host, at a published port.
    Visitor {
        port: u16,
    },
}

#[derive(PartialEq)]
enum Phase {
    Requesting,
    Resolving {
        private: bool,
    },
    /// The addresses still to try, last first.
    Dialling(Vec<SocketAddr>),
    /// Waiting for the upstream proxy to open its tunnel.
    Tunnelling,
    Open,
    Closed,
}

pub struct Link {
    id: u64,
    pub client: Client,
    command: Option<u64>,
    phase: Phase,
    destination: Option<(Host, u16)>,
    route: Option<Route>,
    through: Option<Proxy>,
    /// The sandbox's end, and the host's.
    inner: Option<TcpStream>,
    outer: Option<TcpStream>,
    outward: Flow,
    inward: Flow,
    /// Bytes read while waiting for a whole request or reply.
    heard: Vec<u8>,
    /// What the client sent after its request.
    early: Vec<u8>,
    pub deadline: Option<Instant>,
}

impl Link {
    pub fn new(id: u64, client: Client, command: Option<u64>) -> Self {
        let (destination, route, through, inner, outer, outward, inward, heard, early) = Default::default();
        let (phase, deadline) = (Phase::Requesting, Some(Instant::now() + CONNECT));
        Self {
            id,
            client,
            command,
            phase,
            destination,
            route,
            through,
            inner,
            outer,
            outward,
            inward,
            heard,
            early,
            deadline,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    pub fn is_allowed_by(&self, rules: &HostRules) -> bool {
        self.destination.as_ref().is_none_or(|(host, port)| rules.decide(host, *port).ok() == self.route)
    }

    pub fn take_inner(&mut self, shared: &mut Shared, stream: Option<TcpStream>) {
        match stream
            .filter(|_| self.inner.is_none())
            .and_then(|mut stream| shared.watch(&mut stream, self.id).ok().map(|()| stream))
        {
            Some(stream) => self.inner = Some(stream),
            None => self.fail(shared, libc::ECONNREFUSED, "nothing is listening"),
        }
    }

    pub fn take_visitor(&mut self, shared: &mut Shared, mut stream: TcpStream) {
        self.phase = if shared.watch(&mut stream, self.id).is_ok() { Phase::Open } else { Phase::Closed };
        self.outer = Some(stream);
    }

    fn answer(&mut self, shared: &mut Shared, errno: Option<i32>) {
        if let Client::Direct { ask, answered: answered @ false, .. } = &mut self.client {
            *answered = true;
            shared.tell(&ToNetwork::Verdict { id: *ask, errno });
        }
    }

    /// Tells the client why, in its own protocol, and closes.
    pub fn fail(&mut self, shared: &mut Shared, errno: i32, text: &str) {
        if matches!(&self.phase, Phase::Dialling(rest) if errno != libc::EACCES && !rest.is_empty()) {
            return self.dial_next(shared);
        }
        self.answer(shared, Some(errno));
        shared.lookups.forget(self.id);
        match (&self.client, &self.inner) {
            (Client::Proxy(protocol), Some(inner)) if self.phase != Phase::Open => {
                self.inward.head = protocol.failure(errno, text);
                best_effort(self.inward.send_head(inner), "the client may have gone");
                // Closing with input unread would reset the connection before the client reads the reason.
                best_effort(listen(inner, &mut Vec::new()), "the client may have gone");
            }
            // A reset, so that a broken stream is not taken for a complete one.
            _ => [&self.inner, &self.outer].into_iter().flatten().for_each(|stream| {
                best_effort(rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO)), "it closes anyway");
            }),
        }
        self.phase = Phase::Closed;
    }

    fn decided(&self, shared: &mut Shared, refusal: Option<Denial>) {
        let destination = self.destination.as_ref().map(|(host, port)| join_port(host, *port)).unwrap_or_default();
        shared.decisions.push(Decision { command: self.command, destination, refusal });
    }

    fn refuse(&mut self, shared: &mut Shared, denial: Denial) {
        let text = denial.to_string();
        self.decided(shared, Some(denial));
        self.fail(shared, libc::EACCES, &text);
    }

    pub fn request(&mut self, shared: &mut Shared, host: Host, port: u16) {
        self.destination = Some((host.clone(), port));
        self.deadline = Some(Instant::now() + CONNECT);
        let route = match shared.rules.decide(&host, port) {
            Ok(route) => route,
            // Test suites poll local ports for their own servers, and expect a plain refusal.
            Err(denial) if host.is_localhost() && matches!(self.client, Client::Direct { .. }) => {
                let places: [SocketAddr; 2] = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
                if places.into_iter().any(|place| sys::net::is_listening(place) != Some(false)) {
                    self.decided(shared, Some(denial));
                }
                return self.fail(shared, libc::ECONNREFUSED, "refused");
            }
            Err(denial) => return self.refuse(shared, denial),
        };
        self.route = Some(route.clone());
        let is_local =
            matches!(&route, Route::Direct(addresses) if addresses.iter().all(|address| address.is_loopback()));
        if !is_local {
            let plain = matches!(self.client, Client::Proxy(Protocol::Http(_)))
                || (port == 80 && shared.upstream.http.is_some());
            match shared.upstream.choose(&host, port, plain) {
                Ok(proxy) => self.through = proxy,
                Err(_) => return self.fail(shared, libc::ENETUNREACH, "the upstream proxy is not an http:// address"),
            }
            if matches!(self.client, Client::Direct { patient: false, .. }) {
                self.answer(shared, None);
            }
        }
        match (self.through.clone(), route) {
            (Some(proxy), _) => {
                self.phase = Phase::Resolving { private: true };
                shared.lookups.ask(self.id, proxy.host.to_string(), proxy.port);
            }
            (None, Route::Resolve { private }) => {
                self.phase = Phase::Resolving { private };
                shared.lookups.ask(self.id, host.to_string(), port);
            }
            (None, Route::Direct(addresses)) => {
                self.dial(shared, addresses.into_iter().map(|address| (address, port).into()).collect())
            }
        }
    }

    /// The name is looked up once. Only addresses that pass the check are dialled.
    pub fn resolved(&mut self, shared: &mut Shared, addresses: Vec<SocketAddr>) {
        let (&Phase::Resolving { private }, Some((host, port))) = (&self.phase, &self.destination) else { return };
        let check = |address: &SocketAddr| match self.through {
            Some(_) => Ok(()),
            None => shared.rules.check_address(host, *port, address.ip(), private),
        };
        let passed: Vec<SocketAddr> = addresses.iter().copied().filter(|address| check(address).is_ok()).collect();
        match addresses.first().map(check) {
            Some(Err(denial)) if passed.is_empty() => self.refuse(shared, denial),
            _ => self.dial(shared, passed),
        }
    }

    fn dial(&mut self, shared: &mut Shared, mut addresses: Vec<SocketAddr>) {
        self.decided(shared, None);
        addresses.truncate(4);
        addresses.reverse();
        self.phase = Phase::Dialling(addresses);
        self.dial_next(shared);
    }

    fn dial_next(&mut self, shared: &mut Shared) {
        let Phase::Dialling(rest) = &mut self.phase else { return };
        let Some(address) = rest.pop() else {
            return self.fail(shared, libc::EHOSTUNREACH, "the name does not resolve");
        };
        self.deadline = Some(Instant::now() + if rest.is_empty() { CONNECT } else { ONE_ADDRESS });
        match TcpStream::connect(address).and_then(|mut stream| shared.watch(&mut stream, self.id).map(|()| stream)) {
            Ok(stream) => self.outer = Some(stream),
            Err(error) => self.fail_with(shared, &error),
        }
    }

    fn fail_with(&mut self, shared: &mut Shared, error: &io::Error) {
        let errno = error.raw_os_error().filter(|&errno| errno != libc::EACCES).unwrap_or(libc::ECONNABORTED);
        self.fail(shared, errno, &format!("the connection failed: {error}"));
    }

    /// Does what can be done now. Returns whether there is more that no event will announce.
    pub fn advance(&mut self, shared: &mut Shared) -> bool {
        let outcome =
            self.read_request(shared).and_then(|()| self.check_dial(shared)).and_then(|()| self.check_tunnel(shared));
        outcome.and_then(|()| self.relay(shared)).unwrap_or_else(|error| {
            self.fail_with(shared, &error);
            !self.is_closed()
        })
    }

    fn read_request(&mut self, shared: &mut Shared) -> io::Result<()> {
        while let (Phase::Requesting, Client::Proxy(protocol), Some(inner)) =
            (&self.phase, &mut self.client, &self.inner)
        {
            let is_open = listen(inner, &mut self.heard)?;
            match protocol.parse(&self.heard) {
                Ok(Step::Incomplete) if is_open => break,
                Ok(Step::Incomplete) => return Err(Errno::CONNABORTED.into()),
                Ok(Step::Greeted { used, reply }) => {
                    *protocol = Protocol::Socks;
                    self.heard.drain(..used);
                    self.inward.head.extend(reply);
                    self.inward.send_head(inner)?;
                }
                Ok(Step::Request { used, protocol: spoken, host, port }) => {
                    *protocol = spoken;
                    self.early = std::mem::take(&mut self.heard).split_off(used);
                    self.request(shared, host, port);
                }
                Err(fault) => self.fail(shared, libc::EINVAL, &fault),
            }
        }
        Ok(())
    }

    fn check_dial(&mut self, shared: &mut Shared) -> io::Result<()> {
        let (Phase::Dialling(_), Some(outer), Some((host, port))) = (&self.phase, &self.outer, &self.destination)
        else {
            return Ok(());
        };
        if let Some(error) = outer.take_error()? {
            return Err(error);
        } else if outer.peer_addr().is_err() {
            return Ok(());
        }
        let pinned = if let Some(Route::Direct(addresses)) = &self.route { addresses.first() } else { None };
        match (&self.through, &self.client) {
            (None, _) => self.open(shared, None),
            // Anything after this one request could name another host to the upstream, so nothing more is passed on.
            (Some(proxy), Client::Proxy(Protocol::Http(request)))
                if request.forwardable_body.is_some() && pinned.is_none() =>
            {
                let body = request.forwardable_body.unwrap_or_default();
                self.early.truncate(body.try_into().unwrap_or(usize::MAX));
                self.outward.allowance = Some(body - self.early.len() as u64);
                self.open(shared, Some(&proxy.authorization.clone()));
            }
            (Some(proxy), _) => {
                let target = pinned.map_or_else(|| join_port(host, *port), |address| join_port(address, *port));
                self.outward.head =
                    format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", proxy.authorization).into();
                (self.phase, self.deadline) = (Phase::Tunnelling, Some(Instant::now() + CONNECT));
            }
        }
        Ok(())
    }

    fn check_tunnel(&mut self, shared: &mut Shared) -> io::Result<()> {
        let (Phase::Tunnelling, Some(outer)) = (&self.phase, &self.outer) else { return Ok(()) };
        self.outward.send_head(outer)?;
        let is_open = listen(outer, &mut self.heard)?;
        match proxy::tunnel_status(&self.heard) {
            Ok(None) if is_open => {}
            Ok(Some((used, 200..300))) => {
                self.open(shared, None);
                self.inward.head.extend(&std::mem::take(&mut self.heard)[used..]);
            }
            // The upstream's own words stay out of the sandbox, in case they repeat its credentials.
            Ok(Some((_, status))) => {
                self.fail(shared, libc::ECONNREFUSED, &format!("the upstream proxy answered {status}"))
            }
            _ => self.fail(shared, libc::ECONNREFUSED, "the upstream proxy did not open a tunnel"),
        }
        Ok(())
    }

    fn open(&mut self, shared: &mut Shared, upstream: Option<&str>) {
        self.phase = Phase::Open;
        self.answer(shared, None);
        if let Client::Proxy(protocol) = &self.client {
            self.inward.head.extend(protocol.success());
            if let Protocol::Http(request) = protocol {
                self.outward.head = request.head(upstream);
            }
        }
        self.outward.head.extend(std::mem::take(&mut self.early));
    }

    fn relay(&mut self, shared: &mut Shared) -> io::Result<bool> {
        let (Phase::Open, Some(inner), Some(outer)) = (&self.phase, &self.inner, &self.outer) else { return Ok(false) };
        // A peer that has closed may have sent its reply first, so a failed send ends only that direction.
        let mut pump = |flow: &mut Flow, from, to| match flow.pump(from, to, &mut shared.pipes) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                flow.has_ended = true;
                Ok(Progress::Moved)
            }
            other => other,
        };
        let progress = [pump(&mut self.inward, outer, inner)?, pump(&mut self.outward, inner, outer)?];
        let is_sent = self.outward.has_ended || self.outward.allowance.is_some();
        if self.inward.has_ended && is_sent {
            self.phase = Phase::Closed;
        } else if !self.inward.has_ended && !self.outward.has_ended {
            self.deadline = None;
        } else if progress != [Progress::Waiting; 2] || self.deadline.is_none_or(|at| at < Instant::now() + CONNECT) {
            self.deadline = Some(Instant::now() + HALF_CLOSED);
        }
        Ok(progress.contains(&Progress::Unfinished))
    }
}

/// Reads what is waiting, up to the limit on a head. Returns whether the peer may still send more.
fn listen(stream: &TcpStream, heard: &mut Vec<u8>) -> io::Result<bool> {
    let mut buffer = [0; 4096];
    while heard.len() < MAX_HEAD_BYTES {
        match rustix::io::read(stream, &mut buffer) {
            Ok(0) => return Ok(false),
            Ok(size) => heard.extend(&buffer[..size]),
            Err(Errno::AGAIN) => break,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(true)
}
