//! Carrying commands' TCP connections to the daemon, whether or not they use the proxy variables.
//!
//! Each `connect` is paused. One that leads out of the sandbox is put to the daemon; if allowed, the command's own
//! socket is connected to a listener here, and the accepted end goes to the daemon. The boundary does not rest on this: a
//! command that tricks it is left with a network namespace that has only loopback.

use super::commands::command_of;
use super::resolver::Resolver;
use super::shared_folders::{self, SharedFolders};
use super::tracing;
use crate::protocol::ids::AskId;
use crate::protocol::runner::{FromNetwork, Interception, RESOLVER, ToNetwork};
use crate::sys::channel::{Channel, ChannelError};
use crate::sys::seccomp::{NotifyListener, NotifyResponse, Paused, PausedCall};
use crate::sys::{self, best_effort, thread, wait};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{SocketType, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

const DNS_PORT: u16 = 53;
const BACKLOG: i32 = 4096;
const DIAL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Listening {
    pub proxy_port: u16,
    pub interception: Interception,
}

/// Starts the network thread. A process has only one listener for paused calls, so this thread serves `shared` too.
pub fn start(channel: Channel, shared: Option<SharedFolders>) -> io::Result<Listening> {
    let relay = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    rustix::net::listen(&relay, BACKLOG)?;
    relay.set_nonblocking(true)?;
    let dns_socket = match UdpSocket::bind((RESOLVER, DNS_PORT)) {
        // Under OpenShell, whose process is the first and answers lookups itself, this socket is never asked.
        Err(_) if !rustix::process::getpid().is_init() => UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?,
        bound => bound?,
    };
    dns_socket.set_nonblocking(true)?;
    let relay_address = relay.local_addr()?;
    let mut paused = vec![Paused::Always(libc::SYS_connect)];
    paused.extend(shared.iter().flat_map(|_| shared_folders::CALLS));
    let (hand_over, handed) = std::sync::mpsc::channel();
    // The thread starts before the filter goes on, so that its own `connect` calls are not paused.
    thread::start("network", move || {
        let (resolver, waiting, expected) = Default::default();
        let notifications = handed.recv().ok().flatten();
        let mut network = NetworkThread {
            channel,
            relay,
            relay_address,
            dns_socket,
            resolver,
            waiting,
            expected,
            last_id: AskId::default(),
            last_non_dumpable: None,
            shared,
        };
        best_effort(network.serve(notifications.as_ref()), "it ends only when the daemon has gone");
    })?;
    // The probe comes after the thread, which must have the id 2.
    let (notifications, interception) = match tracing::works()?.then(|| NotifyListener::install(&paused)) {
        Some(Ok(listener)) => (Some(listener), Interception::Works),
        Some(Err(_)) => (None, Interception::ListenerTaken),
        None => (None, Interception::TracingRefused),
    };
    hand_over.send(notifications).map_err(|_| io::Error::other("the network thread ended"))?;
    Ok(Listening { proxy_port: relay_address.port(), interception })
}

struct NetworkThread {
    channel: Channel,
    relay: TcpListener,
    relay_address: SocketAddr,
    dns_socket: UdpSocket,
    resolver: Resolver,
    /// Calls that wait for the daemon's verdict, with the socket that each is about.
    waiting: HashMap<AskId, (PausedCall, OwnedFd)>,
    /// What to tell the daemon about the connection that will arrive from each local port.
    expected: HashMap<u16, FromNetwork>,
    last_id: AskId,
    last_non_dumpable: Option<Pid>,
    shared: Option<SharedFolders>,
}

impl NetworkThread {
    fn serve(&mut self, notifications: Option<&NotifyListener>) -> Result<(), ChannelError> {
        loop {
            let mut fds = vec![PollFd::new(&self.channel, self.channel.interest())];
            let others =
                [self.relay.as_fd(), self.dns_socket.as_fd()].into_iter().chain(notifications.map(AsFd::as_fd));
            fds.extend(others.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            wait::any(&mut fds, None)?;
            let [has_frame, has_connection, has_query, has_call] =
                [0, 1, 2, 3].map(|i| fds.get(i).is_some_and(|fd| !fd.revents().is_empty()));
            while has_frame && let Some((frame, _)) = self.channel.receive()? {
                self.handle(frame, notifications);
            }
            if has_connection {
                self.accept();
            }
            if has_query {
                self.resolve();
            }
            if has_call
                && let Some(notifications) = notifications
                && let Ok(call) = notifications.take()
                && let Some(answer) = self.intercept(call)
            {
                best_effort(notifications.answer(call, answer), "the caller may have been killed");
            }
            self.channel.flush()?;
        }
    }

    fn send(&mut self, frame: &FromNetwork, stream: Option<TcpStream>) {
        let sent = self.channel.send(frame, stream.into_iter().map(OwnedFd::from).collect());
        best_effort(sent, "a broken channel ends the loop at its next flush");
    }

    fn handle(&mut self, frame: ToNetwork, notifications: Option<&NotifyListener>) {
        match frame {
            ToNetwork::Verdict { id, errno } => {
                let Some(((call, socket), notifications)) = self.waiting.remove(&id).zip(notifications) else { return };
                let outcome = match errno {
                    Some(errno) => Err(Errno::from_raw_os_error(errno)),
                    None => self.redirect(&socket, FromNetwork::Connected { id }),
                };
                drop(socket);
                best_effort(
                    notifications.answer(call, NotifyResponse::Return(outcome)),
                    "the caller may have been killed",
                );
                if errno.is_none() && !matches!(outcome, Ok(()) | Err(Errno::INPROGRESS)) {
                    self.send(&FromNetwork::Connected { id }, None);
                }
            }
            ToNetwork::Dial { id, address, port } => {
                let dial = |address: IpAddr| TcpStream::connect_timeout(&(address, port).into(), DIAL_TIMEOUT).ok();
                let stream = match address {
                    // The proxy would not know which command such a connection is from.
                    _ if port == self.relay_address.port() => None,
                    Some(address) => dial(address),
                    None => dial(Ipv4Addr::LOCALHOST.into()).or_else(|| dial(Ipv6Addr::LOCALHOST.into())),
                };
                self.send(&FromNetwork::Dialled { id }, stream);
            }
        }
    }

    fn accept(&mut self) {
        while let Ok((stream, peer)) = self.relay.accept() {
            let frame = self.expected.remove(&peer.port()).unwrap_or(FromNetwork::Proxy { command: None });
            self.send(&frame, Some(stream));
        }
    }

    fn resolve(&mut self) {
        let mut query = [0; 1500];
        if let Ok((size, peer)) = self.dns_socket.recv_from(&mut query)
            && let Some(reply) = self.resolver.answer(&query[..size])
        {
            best_effort(self.dns_socket.send_to(&reply, peer), "the client asks again");
        }
    }

    /// `None` leaves the call paused until the daemon's verdict.
    fn intercept(&mut self, call: PausedCall) -> Option<NotifyResponse> {
        if let Some(shared) = self.shared.as_mut().filter(|_| call.number != libc::SYS_connect) {
            return Some(shared.intercept(&call));
        }
        let memory = File::open(format!("/proc/{}/mem", call.thread));
        if memory.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            self.report_non_dumpable(call.thread);
        }
        let Some(destination) = memory.ok().and_then(|memory| destination(&call, &memory)) else {
            return Some(NotifyResponse::Proceed);
        };
        let (address, port) = (destination.ip().to_canonical(), destination.port());
        let is_proxy = SocketAddr::new(address, port) == self.relay_address;
        let is_local = address.is_loopback() || address.is_unspecified();
        let is_localhost = address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST;
        if is_local && !is_proxy && port != DNS_PORT && (!is_localhost || has_server(port)) {
            return Some(NotifyResponse::Proceed);
        }
        let Ok(socket) = socket(&call) else { return Some(NotifyResponse::Proceed) };
        if sockopt::socket_type(&socket) != Ok(SocketType::STREAM) {
            // The host may replace its resolv.conf, which uncovers the host's name servers in here. So a query
            // for any name server is sent to the sandbox's own.
            let is_query = port == DNS_PORT && destination.is_ipv4();
            let resolver = SocketAddr::from((RESOLVER, DNS_PORT));
            return Some(if is_query {
                NotifyResponse::Return(rustix::net::connect(&socket, &resolver))
            } else {
                NotifyResponse::Proceed
            });
        }
        // Clients call `connect` again to learn how the first call went.
        if port == 0 || rustix::net::getpeername(&socket).is_ok() {
            return Some(NotifyResponse::Proceed);
        }
        let command = command_of(call.thread);
        if is_proxy {
            return Some(NotifyResponse::Return(self.redirect(&socket, FromNetwork::Proxy { command })));
        }
        let host = match self.resolver.name_of(address) {
            _ if is_localhost => "localhost".into(),
            Some(name) => name.into(),
            None => address.to_string(),
        };
        let blocks = rustix::fs::fcntl_getfl(&socket).is_ok_and(|flags| !flags.contains(rustix::fs::OFlags::NONBLOCK));
        self.last_id.0 += 1;
        let id = self.last_id;
        self.waiting.insert(id, (call, socket));
        self.send(&FromNetwork::Ask { id, command, host, port, waits_for_server: blocks || is_local }, None);
        None
    }

    /// Reading its memory would take a capability, which nothing inside has.
    fn report_non_dumpable(&mut self, thread: Pid) {
        if self.last_non_dumpable.replace(thread) != Some(thread) {
            let program = sys::process::read_proc(thread, "comm").unwrap_or_default().trim_end().into();
            self.send(&FromNetwork::NonDumpable { command: command_of(thread), program }, None);
        }
    }

    /// Connects a command's socket to the relay listener.
    fn redirect(&mut self, socket: &OwnedFd, frame: FromNetwork) -> Result<(), Errno> {
        let local = || SocketAddr::try_from(rustix::net::getsockname(socket)?);
        let mut relay = self.relay_address;
        if local()?.is_ipv6() {
            relay.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
        }
        let outcome = rustix::net::connect(socket, &relay);
        if matches!(outcome, Ok(()) | Err(Errno::INPROGRESS)) {
            self.expected.insert(local()?.port(), frame);
            self.accept();
        }
        outcome
    }
}

/// A server inside the sandbox takes precedence over the host's on the same port.
fn has_server(port: u16) -> bool {
    [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]
        .into_iter()
        .any(|address| sys::net::is_listening((address, port).into()) == Some(true))
}

/// The address that the caller passed to `connect`, read from its memory.
fn destination(call: &PausedCall, memory: &File) -> Option<SocketAddr> {
    let mut raw = [0; size_of::<libc::sockaddr_in6>()];
    let length = (call.arguments[2] as u32 as usize).min(raw.len());
    memory.read_exact_at(&mut raw[..length], call.arguments[1]).ok()?;
    sys::net::parse_address(&raw[..length])
}

/// A copy of the descriptor that the caller is connecting.
fn socket(call: &PausedCall) -> io::Result<OwnedFd> {
    let process = rustix::process::pidfd_open(call.thread, PidfdFlags::empty()).or_else(|errno| {
        // A pidfd can be had only for a process's first thread.
        let status = sys::process::read_proc(call.thread, "status").unwrap_or_default();
        let leader = sys::process::proc_field(&status, "Tgid:").parse().ok().and_then(Pid::from_raw);
        rustix::process::pidfd_open(leader.ok_or(errno)?, PidfdFlags::empty())
    })?;
    Ok(rustix::process::pidfd_getfd(process, call.arguments[0] as i32, PidfdGetfdFlags::empty())?)
}
