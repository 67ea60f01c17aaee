//! One connection, from the client's request to its close.

use super::inspect::{Handover, Inspector, Target};
use super::ports;
use super::proxy::{self, MAX_HEAD_BYTES, Protocol, Step};
use super::pump::{Flow, Transfer};
use super::resources::{Decision, Resources};
use super::upstream::{Proxy, Scheme};
use crate::policy::egress::{EgressDefault, HostRules, Inspection, Route};
use crate::policy::hosts::{AllowRule, Host, join_port};
use crate::protocol::denial::{Denial, Rule};
use crate::protocol::ids::{AskId, CallId, ConnectionId};
use crate::protocol::limits::CONNECT;
use crate::protocol::runner::ToNetwork;
use crate::sandbox::paths::HOSTNAME;
use crate::sys::{self, best_effort};
use mio::net::TcpStream;
use rustix::io::Errno;
use rustix::net::sockopt::set_socket_linger;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

/// How long a connection that one side has finished with may stay silent.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(300);
/// How long to wait for one address of several before trying the next.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ADDRESSES: usize = 4;
const NOT_ANSWERED_YET: &str = "was still waiting for the user to allow it";

/// Who opened a connection.
pub enum Initiator {
    /// A command, whose `connect` call the runner has paused until it gets a verdict.
    Connect { ask: AskId, resume: Resume, is_answered: bool },
    /// A command that speaks to Realm's proxy.
    Proxy(Protocol),
    /// A program on the host, at the published `port` of the sandbox.
    Inbound { port: u16 },
}

/// When a paused `connect` call may return success.
#[derive(Clone, Copy)]
pub enum Resume {
    /// As soon as the rules allow it, because a non-blocking caller must not wait for the network.
    WhenAllowed,
    /// Once the destination has answered, so that the caller gets the real error if it does not.
    WhenConnected,
}

#[derive(PartialEq)]
enum TcpPhase {
    /// Waiting for the client to name its destination.
    Requesting,
    /// Waiting for the runner to try a server in the sandbox, which takes precedence over the host's.
    DiallingInside,
    /// Waiting for the user to allow or deny it.
    AwaitingApproval,
    Resolving {
        /// Whether the name may resolve to a private address.
        private: bool,
    },
    /// The addresses still to try, last first.
    Dialling(Vec<SocketAddr>),
    /// Waiting for the upstream proxy to open its tunnel.
    Tunnelling,
    Open,
    /// An inspector has the sockets.
    Inspected,
    Closed,
}

pub struct TcpConnection {
    id: ConnectionId,
    initiator: Initiator,
    command: Option<CallId>,
    phase: TcpPhase,
    destination: Option<(Host, u16)>,
    route: Option<Route>,
    /// The rule by which the user has allowed this one connection.
    approval: Option<AllowRule>,
    inspection: Option<Inspection>,
    inspector: Option<Inspector>,
    /// The user's own proxy, if the connection goes through it.
    upstream: Option<Proxy>,
    /// The socket whose peer is in the sandbox.
    inner: Option<TcpStream>,
    /// The socket whose peer is outside it.
    outer: Option<TcpStream>,
    outward: Flow,
    inward: Flow,
    /// Bytes read while waiting for a whole request or reply.
    received: Vec<u8>,
    /// What the client sent after its request.
    early_data: Vec<u8>,
    deadline: Option<Instant>,
}

impl TcpConnection {
    pub fn new(id: ConnectionId, initiator: Initiator, command: Option<CallId>) -> Self {
        Self {
            id,
            initiator,
            command,
            phase: TcpPhase::Requesting,
            destination: None,
            route: None,
            approval: None,
            inspection: None,
            inspector: None,
            upstream: None,
            inner: None,
            outer: None,
            outward: Flow::default(),
            inward: Flow::default(),
            received: Vec::new(),
            early_data: Vec::new(),
            deadline: Some(Instant::now() + CONNECT),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The paused `connect` that this connection is for.
    pub fn ask(&self) -> Option<AskId> {
        if let Initiator::Connect { ask, .. } = self.initiator { Some(ask) } else { None }
    }

    /// The sandbox's port, for a connection that came in from the host.
    pub fn published_port(&self) -> Option<u16> {
        if let Initiator::Inbound { port } = self.initiator { Some(port) } else { None }
    }

    pub fn is_closed(&self) -> bool {
        self.phase == TcpPhase::Closed
    }

    /// Where it goes, if it waits for the user's answer.
    pub fn awaited_destination(&self) -> Option<&(Host, u16)> {
        self.destination.as_ref().filter(|_| self.phase == TcpPhase::AwaitingApproval)
    }

    fn decide(&self, resources: &Resources, host: &Host, port: u16) -> Result<Route, Denial> {
        match (resources.approvals.denial_for(resources.rules.of(self.command), host, port), &self.approval) {
            (Some(denial), _) => Err(denial),
            (None, Some(rule)) => {
                HostRules { allow: vec![rule.clone()], ..resources.rules.of(self.command).clone() }.decide(host, port)
            }
            (None, None) => resources.rules.of(self.command).decide(host, port),
        }
    }

    /// Goes on, waits on or closes, after the rules or the user's answers have changed.
    pub fn follow_rules(&mut self, resources: &mut Resources) {
        let Some((host, port)) = self.destination.clone() else { return };
        if self.phase == TcpPhase::DiallingInside {
            return;
        }
        let decision = self.decide(resources, &host, port);
        if self.phase != TcpPhase::AwaitingApproval {
            if decision.ok() != self.route
                || resources.rules.of(self.command).inspection(&host, port) != self.inspection
            {
                self.fail(resources, libc::EACCES, "no longer allowed");
            }
        } else if !decision.is_err_and(|denial| denial.rule == Rule::EgressAllow) {
            resources.approvals.stop_waiting(self.id);
            self.request(resources, host, port);
        }
    }

    pub fn approve_once(&mut self, resources: &mut Resources, rule: AllowRule) {
        self.approval = Some(rule);
        self.follow_rules(resources);
    }

    /// The denial for a connection that still waits for the user's answer, with `reason` for its end.
    fn unanswered(&self, resources: &Resources, reason: String) -> Option<Denial> {
        let (host, port) = self.awaited_destination()?;
        self.decide(resources, host, *port).err().map(|denial| Denial { reason, ..denial })
    }

    /// The denial, if `command` has made it and it still waits for the user's answer.
    pub fn unanswered_of(&self, resources: &Resources, command: CallId) -> Option<Denial> {
        self.unanswered(resources, NOT_ANSWERED_YET.into()).filter(|_| self.command == Some(command))
    }

    pub fn time_out(&mut self, resources: &mut Resources) {
        let waited = humantime::format_duration(resources.rules.of(self.command).approval_timeout);
        match self.unanswered(resources, format!("was not allowed by the user within {waited}")) {
            Some(denial) => self.refuse(resources, denial),
            None => self.fail(resources, libc::ETIMEDOUT, "timed out"),
        }
    }

    /// Takes the sandbox's end from the runner, which sends none if it could not make one.
    pub fn attach_inner(&mut self, resources: &mut Resources, stream: Option<TcpStream>) {
        if let Some(mut stream) = stream
            && self.inner.is_none()
            && resources.register(&mut stream, self.id).is_ok()
        {
            self.inner = Some(stream);
        } else {
            self.fail(resources, libc::ECONNREFUSED, "nothing is listening");
        }
    }

    fn dial_inside(&mut self, resources: &mut Resources, host: Host, port: u16) {
        let address = if let Host::Address(address) = host { Some(address) } else { None };
        resources.send_to_runner(&ToNetwork::Dial { id: self.id, address, port });
        (self.phase, self.destination) = (TcpPhase::DiallingInside, Some((host, port)));
        self.deadline = Some(Instant::now() + CONNECT);
    }

    /// Takes the runner's connection to a server in the sandbox. It sends none if nothing listens there.
    pub fn attach_dialled(&mut self, resources: &mut Resources, stream: Option<TcpStream>) {
        let Some((host, port)) = self.destination.take_if(|_| self.phase == TcpPhase::DiallingInside) else {
            return self.attach_inner(resources, stream);
        };
        match stream {
            // Both ends are in the sandbox, so it keeps no destination for the rules to judge.
            Some(mut stream) => match resources.register(&mut stream, self.id) {
                Ok(()) => {
                    self.outer = Some(stream);
                    self.open(resources, None);
                }
                Err(error) => self.fail_with(resources, &error),
            },
            // A client that polls for its own server to come up has been denied nothing.
            None if self.decide(resources, &host, port).is_err() && !may_mean_the_host(&host, port) => {
                self.fail(resources, libc::ECONNREFUSED, "nothing in the sandbox listens there");
            }
            None => self.request(resources, host, port),
        }
    }

    /// Takes the host's end of a connection that a published port has accepted.
    pub fn attach_inbound(&mut self, resources: &mut Resources, mut stream: TcpStream) {
        self.phase = if resources.register(&mut stream, self.id).is_ok() { TcpPhase::Open } else { TcpPhase::Closed };
        self.outer = Some(stream);
    }

    /// Lets a paused `connect` return, with `errno` or with success. Only the first verdict counts.
    fn send_verdict(&mut self, resources: &mut Resources, errno: Option<i32>) {
        if let Initiator::Connect { ask, is_answered: is_answered @ false, .. } = &mut self.initiator {
            *is_answered = true;
            resources.send_to_runner(&ToNetwork::Verdict { id: *ask, errno });
        }
    }

    /// Tries the destination's next address, if one is left. Otherwise it reports the failure to the client, in the
    /// client's own protocol, and closes.
    pub fn fail(&mut self, resources: &mut Resources, errno: i32, text: &str) {
        if matches!(&self.phase, TcpPhase::Dialling(rest) if errno != libc::EACCES && !rest.is_empty()) {
            return self.dial_next(resources);
        }
        self.send_verdict(resources, Some(errno));
        resources.lookups.cancel(self.id);
        match (&self.initiator, &self.inner) {
            (Initiator::Proxy(protocol), Some(inner)) if self.phase != TcpPhase::Open => {
                self.inward.head = protocol.failure(errno, text);
                best_effort(self.inward.send_head(inner), "the client may have gone");
                // Closing with input unread would reset the connection before the client reads the reason.
                best_effort(read_available(inner, &mut Vec::new()), "the client may have gone");
            }
            // Closing with no linger sends a reset, so that a broken stream is not taken for a complete one.
            _ => {
                for stream in [&self.inner, &self.outer].into_iter().flatten() {
                    best_effort(set_socket_linger(stream, Some(Duration::ZERO)), "it closes anyway");
                }
            }
        }
        self.phase = TcpPhase::Closed;
    }

    fn record_decision(&self, resources: &mut Resources, refusal: Option<Denial>) {
        let destination = self.destination.as_ref().map(|(host, port)| join_port(host, *port)).unwrap_or_default();
        resources.decisions.push(Decision { command: self.command, destination, refusal });
    }

    fn refuse(&mut self, resources: &mut Resources, denial: Denial) {
        let text = denial.to_string();
        self.record_decision(resources, Some(denial));
        self.fail(resources, libc::EACCES, &text);
    }

    /// Checks the destination against the rules, and starts to look it up or dial it.
    pub fn request(&mut self, resources: &mut Resources, host: Host, port: u16) {
        self.destination = Some((host.clone(), port));
        self.deadline = Some(Instant::now() + CONNECT);
        let route = match self.decide(resources, &host, port) {
            Ok(route) => route,
            Err(denial) => return self.ask_or_refuse(resources, (&host, port), denial),
        };
        (self.route, self.inspection) = (Some(route.clone()), resources.rules.of(self.command).inspection(&host, port));
        if !route.is_loopback() {
            let is_plain = matches!(self.initiator, Initiator::Proxy(Protocol::Http(_)))
                || (port == 80 && resources.upstream.http.is_some());
            match resources.upstream.choose(&host, port, if is_plain { Scheme::Http } else { Scheme::Https }) {
                Ok(proxy) => self.upstream = proxy,
                Err(_) => {
                    return self.fail(resources, libc::ENETUNREACH, "the upstream proxy is not an http:// address");
                }
            }
            if matches!(self.initiator, Initiator::Connect { resume: Resume::WhenAllowed, .. }) {
                self.send_verdict(resources, None);
            }
        }
        match (self.upstream.clone(), route) {
            (Some(proxy), _) => {
                self.phase = TcpPhase::Resolving { private: true };
                resources.lookups.start(self.id, proxy.host.to_string(), proxy.port);
            }
            (None, Route::Resolve { private }) => {
                self.phase = TcpPhase::Resolving { private };
                resources.lookups.start(self.id, host.to_string(), port);
            }
            (None, Route::Direct(addresses)) => {
                self.dial(resources, addresses.into_iter().map(|address| (address, port).into()).collect())
            }
        }
    }

    /// For a destination that the rules do not allow. No name is looked up while the user is asked.
    fn ask_or_refuse(&mut self, resources: &mut Resources, (host, port): (&Host, u16), mut denial: Denial) {
        // Test suites poll local ports for their own servers, and expect a plain refusal.
        let is_probe = host.is_localhost() && matches!(self.initiator, Initiator::Connect { .. });
        let places: [SocketAddr; 2] = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
        if is_probe && places.into_iter().all(|place| sys::net::is_listening(place) == Some(false)) {
            return self.fail(resources, libc::ECONNREFUSED, "refused");
        }
        let asks = resources.rules.of(self.command).default == EgressDefault::Ask;
        if asks && denial.rule == Rule::EgressAllow && !resources.rules.is_ignored(self.command, &denial) {
            let timeout = resources.rules.of(self.command).approval_timeout;
            match resources.approvals.ask(self.id, (host, port), timeout, resources.broker.as_ref()) {
                Err(why) => denial.reason += &format!(", and {why}"),
                Ok(()) => {
                    (self.phase, self.deadline) = (TcpPhase::AwaitingApproval, Some(Instant::now() + timeout));
                    if matches!(self.initiator, Initiator::Connect { resume: Resume::WhenAllowed, .. }) {
                        self.send_verdict(resources, None);
                    }
                    return;
                }
            }
        }
        if !is_probe {
            return self.refuse(resources, denial);
        }
        self.record_decision(resources, Some(denial));
        self.fail(resources, libc::ECONNREFUSED, "refused");
    }

    /// Dials those of `addresses` that the rules allow. The name is never looked up again, so a second answer cannot
    /// change where the connection goes.
    pub fn resolved(&mut self, resources: &mut Resources, addresses: Vec<SocketAddr>) {
        let (&TcpPhase::Resolving { private }, Some((host, port))) = (&self.phase, &self.destination) else { return };
        let check = |address: &SocketAddr| match self.upstream {
            Some(_) => Ok(()),
            None => resources.rules.of(self.command).check_address(host, *port, address.ip(), private),
        };
        let passed: Vec<SocketAddr> = addresses.iter().copied().filter(|address| check(address).is_ok()).collect();
        match addresses.first().map(check) {
            Some(Err(denial)) if passed.is_empty() => self.refuse(resources, denial),
            _ => self.dial(resources, passed),
        }
    }

    fn dial(&mut self, resources: &mut Resources, mut addresses: Vec<SocketAddr>) {
        self.record_decision(resources, None);
        addresses.truncate(MAX_ADDRESSES);
        addresses.reverse();
        self.phase = TcpPhase::Dialling(addresses);
        self.dial_next(resources);
    }

    fn dial_next(&mut self, resources: &mut Resources) {
        let TcpPhase::Dialling(rest) = &mut self.phase else { return };
        let Some(address) = rest.pop() else {
            return self.fail(resources, libc::EHOSTUNREACH, "the name does not resolve");
        };
        self.deadline = Some(Instant::now() + if rest.is_empty() { CONNECT } else { ADDRESS_TIMEOUT });
        match TcpStream::connect(address)
            .and_then(|mut stream| resources.register(&mut stream, self.id).map(|()| stream))
        {
            Ok(stream) => self.outer = Some(stream),
            Err(error) => self.fail_with(resources, &error),
        }
    }

    /// EACCES is kept for Realm's own refusals, so one from the host's network is reported as an abort.
    fn fail_with(&mut self, resources: &mut Resources, error: &io::Error) {
        let errno = error.raw_os_error().filter(|&errno| errno != libc::EACCES).unwrap_or(libc::ECONNABORTED);
        self.fail(resources, errno, &format!("the connection failed: {error}"));
    }

    /// Does what can be done now. Returns whether there is more that no event will announce.
    pub fn advance(&mut self, resources: &mut Resources) -> bool {
        let outcome = self
            .read_request(resources)
            .map(|()| self.check_client_still_waits(resources))
            .and_then(|()| self.check_dial(resources))
            .and_then(|()| self.check_tunnel(resources))
            .and_then(|()| self.start_inspector(resources));
        outcome.and_then(|()| self.relay(resources)).unwrap_or_else(|error| {
            self.fail_with(resources, &error);
            !self.is_closed()
        })
    }

    fn read_request(&mut self, resources: &mut Resources) -> io::Result<()> {
        while let (TcpPhase::Requesting, Initiator::Proxy(protocol), Some(inner)) =
            (&self.phase, &mut self.initiator, &self.inner)
        {
            let is_open = read_available(inner, &mut self.received)?;
            match protocol.parse(&self.received) {
                Ok(Step::Incomplete) if is_open => break,
                Ok(Step::Incomplete) => return Err(Errno::CONNABORTED.into()),
                Ok(Step::Greeted { used, reply }) => {
                    *protocol = Protocol::Socks;
                    self.received.drain(..used);
                    self.inward.head.extend(reply);
                    self.inward.send_head(inner)?;
                }
                Ok(Step::Request { used, protocol: chosen, host, port }) => {
                    *protocol = chosen;
                    self.early_data = std::mem::take(&mut self.received).split_off(used);
                    match resources.runner.is_some() && is_sandboxs_own(&host) {
                        true => self.dial_inside(resources, host, port),
                        false => self.request(resources, host, port),
                    }
                }
                Err(fault) => self.fail(resources, libc::EINVAL, &fault),
            }
        }
        Ok(())
    }

    fn check_client_still_waits(&mut self, resources: &mut Resources) {
        let inner = self.inner.as_ref().filter(|_| self.phase == TcpPhase::AwaitingApproval);
        let has_left = inner.is_some_and(|inner| matches!(inner.peek(&mut [0]), Ok(0))) && self.early_data.is_empty();
        if has_left && let Some(denial) = self.unanswered(resources, NOT_ANSWERED_YET.into()) {
            self.refuse(resources, denial);
        }
    }

    fn check_dial(&mut self, resources: &mut Resources) -> io::Result<()> {
        let (TcpPhase::Dialling(_), Some(outer), Some((host, port))) = (&self.phase, &self.outer, &self.destination)
        else {
            return Ok(());
        };
        if let Some(error) = outer.take_error()? {
            return Err(error);
        } else if outer.peer_addr().is_err() {
            return Ok(());
        }
        let pinned = if let Some(Route::Direct(addresses)) = &self.route { addresses.first() } else { None };
        match (&self.upstream, &self.initiator) {
            (None, _) => self.open(resources, None),
            // Anything after this one request could name another host to the upstream, so nothing more is passed on.
            (Some(proxy), Initiator::Proxy(Protocol::Http(request)))
                if request.forwardable_body.is_some() && pinned.is_none() && self.inspection.is_none() =>
            {
                let body = request.forwardable_body.unwrap_or_default();
                self.early_data.truncate(body.try_into().unwrap_or(usize::MAX));
                self.outward.byte_limit = Some(body - self.early_data.len() as u64);
                self.open(resources, Some(&proxy.authorization.clone()));
            }
            (Some(proxy), _) => {
                let target = pinned.map_or_else(|| join_port(host, *port), |address| join_port(address, *port));
                self.outward.head =
                    format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", proxy.authorization).into();
                (self.phase, self.deadline) = (TcpPhase::Tunnelling, Some(Instant::now() + CONNECT));
            }
        }
        Ok(())
    }

    fn check_tunnel(&mut self, resources: &mut Resources) -> io::Result<()> {
        let (TcpPhase::Tunnelling, Some(outer)) = (&self.phase, &self.outer) else { return Ok(()) };
        self.outward.send_head(outer)?;
        let is_open = read_available(outer, &mut self.received)?;
        match proxy::tunnel_status(&self.received) {
            Ok(None) if is_open => {}
            Ok(Some((used, 200..300))) => {
                self.open(resources, None);
                self.inward.head.extend(&std::mem::take(&mut self.received)[used..]);
            }
            // The upstream's own words stay out of the sandbox, in case they repeat its credentials.
            Ok(Some((_, status))) => {
                self.fail(resources, libc::ECONNREFUSED, &format!("the upstream proxy answered {status}"))
            }
            _ => self.fail(resources, libc::ECONNREFUSED, "the upstream proxy did not open a tunnel"),
        }
        Ok(())
    }

    /// Starts relaying. `upstream` is the authorization line for a plain HTTP request that goes to the user's proxy.
    fn open(&mut self, resources: &mut Resources, upstream: Option<&str>) {
        self.phase = TcpPhase::Open;
        self.send_verdict(resources, None);
        if let Initiator::Proxy(protocol) = &self.initiator {
            self.inward.head.extend(protocol.success());
            if let Protocol::Http(request) = protocol {
                self.outward.head = request.head(upstream);
            }
        }
        self.outward.head.extend(std::mem::take(&mut self.early_data));
    }

    fn start_inspector(&mut self, resources: &mut Resources) -> io::Result<()> {
        let (TcpPhase::Open, Some(inspection), Some((host, port))) = (&self.phase, &self.inspection, &self.destination)
        else {
            return Ok(());
        };
        let Some(mut client) = self.inner.take() else { return Ok(()) };
        let mut server = self.outer.take().ok_or(Errno::NOTCONN)?;
        [&mut client, &mut server].into_iter().try_for_each(|socket| resources.poller.registry().deregister(socket))?;
        let loopback = server.peer_addr().ok().filter(|_| self.route.as_ref().is_some_and(Route::is_loopback));
        let loopback = loopback.filter(|address| !ports::is_published(address.port())).map(|address| address.ip());
        let handover = Handover {
            id: self.id,
            command: self.command,
            client: client.into(),
            server: server.into(),
            from_client: std::mem::take(&mut self.outward.head),
            to_client: std::mem::take(&mut self.inward.head),
            target: Target { host: host.clone(), port: *port, inspection: inspection.clone(), loopback },
        };
        self.inspector = Some(Inspector::start(handover, resources.broker.clone().ok_or(Errno::NOTSUP)?)?);
        (self.phase, self.deadline) = (TcpPhase::Inspected, None);
        Ok(())
    }

    fn relay(&mut self, resources: &mut Resources) -> io::Result<bool> {
        let (TcpPhase::Open, Some(inner), Some(outer)) = (&self.phase, &self.inner, &self.outer) else {
            return Ok(false);
        };
        // A peer that has closed may have sent its reply first, so a failed send ends only that direction.
        let mut pump = |flow: &mut Flow, from, to| match flow.pump(from, to, &mut resources.pipes) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                flow.has_ended = true;
                Ok(Transfer::Moved)
            }
            other => other,
        };
        let progress = [pump(&mut self.inward, outer, inner)?, pump(&mut self.outward, inner, outer)?];
        let is_sent = self.outward.has_ended || self.outward.byte_limit.is_some();
        if self.inward.has_ended && is_sent {
            self.phase = TcpPhase::Closed;
        } else if !self.inward.has_ended && !self.outward.has_ended {
            self.deadline = None;
        } else if progress != [Transfer::Waiting; 2] || self.deadline.is_none_or(|at| at < Instant::now() + CONNECT) {
            self.deadline = Some(Instant::now() + HALF_CLOSED_TIMEOUT);
        }
        Ok(progress.contains(&Transfer::Unfinished))
    }
}

/// Reads what has arrived, up to the size limit of a request's head. Returns whether the peer may still send more.
fn read_available(stream: &TcpStream, received: &mut Vec<u8>) -> io::Result<bool> {
    let mut buffer = [0; 4096];
    while received.len() < MAX_HEAD_BYTES {
        match rustix::io::read(stream, &mut buffer) {
            Ok(0) => return Ok(false),
            Ok(size) => received.extend(&buffer[..size]),
            Err(Errno::AGAIN) => break,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(true)
}

/// Whether a client that dialled `host` itself, and not through the proxy, would stay in the sandbox.
fn is_sandboxs_own(host: &Host) -> bool {
    match host {
        Host::Address(address) => address.is_loopback() || address.is_unspecified(),
        Host::Name(name) => name == HOSTNAME || name.rsplit('.').next() == Some("localhost"),
    }
}

/// Whether a client that has found no server at the sandbox's own `host` may have been looking for one of the host's.
fn may_mean_the_host(host: &Host, port: u16) -> bool {
    match host {
        _ if host.is_localhost() => true,
        Host::Address(address) => sys::net::is_listening((*address, port).into()) != Some(false),
        Host::Name(name) => {
            name != HOSTNAME && sys::net::is_listening((Ipv4Addr::LOCALHOST, port).into()) != Some(false)
        }
    }
}
