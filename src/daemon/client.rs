//! A frontend's connection to the daemon.
//!
//! A request may rightly take hours, so the client sets no time limit on it; the daemon does. The client only checks
//! that the daemon is alive: while a request is unanswered it pings after each silence, and gives up when several
//! pings in a row get no reply. With no request unanswered it sends nothing, so an idle daemon is never woken.

mod process;

pub use process::DaemonProcess;

use super::socket;
use crate::policy::dirs::Dirs;
use crate::protocol::control::{Caller, Greeting, PROTOCOL_VERSION, Request, ToClient, ToDaemon};
use crate::protocol::error::Context;
use crate::protocol::ids::RequestId;
use crate::protocol::limits::{DAEMON_START, PING_INTERVAL, UNANSWERED_PINGS};
use crate::protocol::{Code, Error, Result};
use crate::sys::channel::{Channel, ChannelError, Received};
use crate::sys::{best_effort, wait};
use rustix::event::PollFd;
use rustix::process::Signal;
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

const CONNECT_RETRY: Duration = Duration::from_millis(2);

pub struct Client {
    channel: Channel,
    last_id: RequestId,
    /// The ids of the requests that the daemon has not answered yet.
    unanswered: BTreeSet<RequestId>,
    heartbeat: Heartbeat,
    /// When `wait_for_frame` gives up even on a daemon that replies to pings.
    deadline: Option<Instant>,
}

/// Counts pings, not seconds: a client that was suspended, or blocked writing its output, has sent none meanwhile,
/// and so does not blame the daemon for the time that has passed.
struct Heartbeat {
    next_ping: Instant,
    unanswered_pings: u32,
}

impl Heartbeat {
    fn starting_now() -> Self {
        Self { next_ping: Instant::now() + PING_INTERVAL, unanswered_pings: 0 }
    }
}

impl Client {
    /// Connects to the daemon, starting one if none is running. Of several started at once, one gets the lock.
    pub fn start(dirs: &Dirs, caller: &Caller) -> Result<Self> {
        let deadline = Instant::now() + DAEMON_START;
        loop {
            if let Some(client) = Self::find(dirs, caller)? {
                return Ok(client);
            }
            if Instant::now() > deadline {
                return Err(process::start_timeout(dirs));
            }
            process::spawn(dirs, &caller.env, deadline)?;
        }
    }

    /// Connects to the daemon if one is running.
    pub fn find(dirs: &Dirs, caller: &Caller) -> Result<Option<Self>> {
        let deadline = Instant::now() + DAEMON_START;
        loop {
            if let Some(client) = Self::connect(&dirs.socket(), caller)? {
                return Ok(Some(client));
            }
            // A daemon that was started with another XDG_RUNTIME_DIR listens elsewhere. Its lock file says where.
            let Some((daemon, its_socket)) = socket::holder(dirs) else { return Ok(None) };
            if let Some(client) = Self::connect(&its_socket, caller)? {
                return Ok(Some(client));
            }
            if Instant::now() > deadline {
                return Err(process::start_timeout(dirs));
            }
            // The daemon is starting, is exiting, or has had its socket removed. SIGHUP makes it bind a new one.
            best_effort(rustix::process::kill_process(daemon, Signal::HUP), "the daemon may just have exited");
            std::thread::sleep(CONNECT_RETRY);
        }
    }

    /// Returns `None` if nothing of this user's listens on `socket`.
    fn connect(socket: &Path, caller: &Caller) -> Result<Option<Self>> {
        let mut channel = match socket::connect(socket) {
            Ok(stream) => Channel::new(stream),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(frozen("accepting connections")),
            Err(_) => return Ok(None),
        };
        // These two frames leave with the first request.
        channel.queue(&Greeting { version: PROTOCOL_VERSION.into() }, vec![]).map_err(channel_error)?;
        channel.queue(&ToDaemon::Caller(caller.clone()), vec![]).map_err(channel_error)?;
        let heartbeat = Heartbeat::starting_now();
        Ok(Some(Self { channel, last_id: RequestId::NONE, unanswered: BTreeSet::new(), heartbeat, deadline: None }))
    }

    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.deadline = deadline;
    }

    /// Sends a request about the workspace around `folder`. Returns the id that the frames of its answer will carry.
    pub fn request(&mut self, folder: &Path, request: Request, fds: Vec<OwnedFd>) -> Result<RequestId> {
        self.last_id.0 += 1;
        let id = self.last_id;
        self.send(&ToDaemon::Request { id, folder: folder.into(), request }, fds)?;
        if self.unanswered.is_empty() {
            self.heartbeat = Heartbeat::starting_now();
        }
        self.unanswered.insert(id);
        Ok(id)
    }

    pub fn send(&mut self, frame: &ToDaemon, fds: Vec<OwnedFd>) -> Result<()> {
        match self.channel.send(frame, fds) {
            // A daemon that hung up may have sent its reason first. The next `receive` reports that, or the hang-up.
            Err(ChannelError::Closed) => Ok(()),
            sent => sent.map_err(channel_error),
        }
    }

    /// Blocks until the next frame arrives.
    pub fn wait_for_frame(&mut self) -> Result<Received<ToClient>> {
        loop {
            if let Some(received) = self.wait_for_frame_until(None)? {
                return Ok(received);
            }
        }
    }

    /// As `wait_for_frame`, but gives `None` at the time `until`.
    pub fn wait_for_frame_until(&mut self, until: Option<Instant>) -> Result<Option<Received<ToClient>>> {
        loop {
            let received = self.receive()?;
            if received.is_some() || until.is_some_and(|until| Instant::now() >= until) {
                return Ok(received);
            }
            if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(Code::DaemonUnreachable.with("wait for its answer: timed out"));
            }
            let wake_at = [self.next_ping(), self.deadline, until].into_iter().flatten().min();
            wait::any(&mut [PollFd::new(&self.channel, self.channel.interest())], wake_at)
                .or_code(Code::DaemonUnreachable, "wait for its answer")?;
        }
    }

    /// For a caller with its own poll loop. It must call `receive` when this channel is ready, and at `next_ping`.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    pub fn next_ping(&self) -> Option<Instant> {
        (!self.unanswered.is_empty()).then_some(self.heartbeat.next_ping)
    }

    /// The next frame, if one has arrived. If none has, this sends the ping that is due. It never blocks.
    pub fn receive(&mut self) -> Result<Option<Received<ToClient>>> {
        best_effort(self.channel.flush(), "a broken connection shows when it is read");
        while let Some((frame, fds)) = self.channel.receive().map_err(channel_error)? {
            self.heartbeat = Heartbeat::starting_now();
            match frame {
                ToClient::Pong => continue,
                ToClient::Mismatch(Greeting { version }) => return Err(version_mismatch(&version)),
                // No request has id 0. The daemon uses it to refuse the whole connection.
                ToClient::Done { id: RequestId::NONE, outcome: Err(error) } => return Err(error),
                ToClient::Done { id, .. } => drop(self.unanswered.remove(&id)),
                _ => {}
            }
            return Ok(Some((frame, fds)));
        }
        self.ping_if_due()?;
        Ok(None)
    }

    fn ping_if_due(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.next_ping().is_none_or(|due| now < due) {
            return Ok(());
        }
        if self.heartbeat.unanswered_pings >= UNANSWERED_PINGS {
            return Err(frozen("answering"));
        }
        self.heartbeat.unanswered_pings += 1;
        self.heartbeat.next_ping = now + PING_INTERVAL;
        best_effort(self.channel.send(&ToDaemon::Ping, vec![]), "a ping that cannot be sent goes unanswered");
        Ok(())
    }

    /// The process at the other end of the connection.
    pub fn daemon_process(&self) -> Result<DaemonProcess> {
        DaemonProcess::open(socket::same_user(&self.channel).ok_or(Code::DaemonUnreachable)?)
    }
}

/// Whether `error` says that the daemon is gone or stuck, so that asking it anything else would only mean another wait.
pub fn is_unreachable(error: &Error) -> bool {
    matches!(error.code, Code::DaemonUnreachable | Code::DaemonStartTimeout)
}

fn frozen(activity: &str) -> Error {
    Code::DaemonUnreachable
        .with(format_args!("the daemon has stopped {activity}; it may be suspended or stuck"))
        .fix("run `realm down --all`, which ends it and its sandboxes")
}

fn version_mismatch(daemon_version: &str) -> Error {
    Code::VersionMismatch
        .with(format_args!("this is {PROTOCOL_VERSION}, and the daemon is {daemon_version}"))
        .fix("run `realm down --all`, which ends the old daemon and its sandboxes; the next command starts this one")
}

fn channel_error(error: ChannelError) -> Error {
    match error {
        ChannelError::TooLarge { .. } => Code::LimitExceeded.with(error),
        _ => Code::DaemonUnreachable.with(error).fix("run `realm up`"),
    }
}
