//! A surface's connection to the daemon.

use super::socket;
use crate::policy::dirs::Dirs;
use crate::protocol::control::{Caller, Greeting, PROTOCOL_VERSION, Request, ToClient, ToDaemon};
use crate::protocol::error::Context;
use crate::protocol::limits::{DAEMON_START, INTERNAL_STEP};
use crate::protocol::{Code, Error, Result};
use crate::sys::channel::{Channel, ChannelError, Received};
use crate::sys::{best_effort, wait};
use rustix::event::PollFlags;
use rustix::process::{PidfdFlags, Signal};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const RETRY: Duration = Duration::from_millis(2);
const LOG_BYTES: u64 = 1 << 20;
/// All that the daemon needs of its starter's environment. Each caller sends its own.
const INHERITED: [&str; 3] = ["HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"];

pub struct Client {
    pub channel: Channel,
    last_id: u64,
}

impl Client {
    /// Connects to the daemon if one is running.
    pub fn find(dirs: &Dirs, caller: &Caller) -> Result<Option<Self>> {
        let deadline = Instant::now() + DAEMON_START;
        loop {
            if let Some(stream) = socket::connect(&dirs.socket()) {
                return Self::greet(stream, caller).map(Some);
            }
            let Some((daemon, socket)) = socket::holder(dirs) else { return Ok(None) };
            if let Some(stream) = socket::connect(&socket) {
                return Self::greet(stream, caller).map(Some);
            } else if Instant::now() > deadline {
                return Err(start_timeout(dirs));
            }
            // It is starting or exiting, or else its socket was removed, and this has it make another.
            best_effort(rustix::process::kill_process(daemon, Signal::HUP), "it may just have exited");
            std::thread::sleep(RETRY);
        }
    }

    /// Connects, starting the daemon if none is running. Of several that start together, one gets the lock.
    pub fn start(dirs: &Dirs, caller: &Caller) -> Result<Self> {
        let deadline = Instant::now() + DAEMON_START;
        loop {
            if let Some(client) = Self::find(dirs, caller)? {
                return Ok(client);
            } else if Instant::now() > deadline {
                return Err(start_timeout(dirs));
            }
            spawn_daemon(dirs, caller, deadline)?;
        }
    }

    fn greet(stream: UnixStream, caller: &Caller) -> Result<Self> {
        let mut channel = Channel::new(stream);
        let greeted = channel.queue(&Greeting { version: PROTOCOL_VERSION.into() }, vec![]);
        greeted.and_then(|()| channel.queue(&ToDaemon::Caller(caller.clone()), vec![])).map_err(lost)?;
        Ok(Self { channel, last_id: 0 })
    }

    pub fn send(&mut self, frame: &ToDaemon, fds: Vec<OwnedFd>) -> Result<()> {
        match self.channel.send(frame, fds) {
            // A daemon that hung up may have said why, and reading finds that.
            Err(ChannelError::Closed) => Ok(()),
            sent => sent.map_err(lost),
        }
    }

    /// Sends a request, and returns the id that its frames will carry.
    pub fn request(&mut self, folder: &Path, request: Request, fds: Vec<OwnedFd>) -> Result<u64> {
        self.last_id += 1;
        self.send(&ToDaemon::Request { id: self.last_id, folder: folder.into(), request }, fds).map(|()| self.last_id)
    }

    /// The next frame, if one has arrived.
    pub fn receive(&mut self) -> Result<Option<Received<ToClient>>> {
        best_effort(self.channel.flush(), "a broken connection shows when it is read");
        match self.channel.receive().map_err(lost)? {
            Some((ToClient::Mismatch(Greeting { version }), _)) => {
                let error =
                    Code::VersionMismatch.with(format_args!("this is {PROTOCOL_VERSION}, and the daemon is {version}"));
                Err(error.fix("run `realm down --all`, which ends the old daemon and its sandboxes; the next command starts this one"))
            }
            Some((ToClient::Done { id: 0, outcome: Err(error) }, _)) => Err(error),
            received => Ok(received),
        }
    }

    /// Waits for the next frame.
    pub fn receive_by(&mut self, deadline: Instant) -> Result<Received<ToClient>> {
        loop {
            if let Some(received) = self.receive()? {
                return Ok(received);
            }
            wait::ready(&self.channel, self.channel.interest(), Some(deadline))
                .or_code(Code::DaemonUnreachable, "wait for its answer")?;
        }
    }

    /// A descriptor that becomes readable when the daemon has exited.
    pub fn daemon(&self) -> Result<OwnedFd> {
        let pid = socket::same_user(&self.channel).ok_or(Code::DaemonUnreachable)?;
        rustix::process::pidfd_open(pid, PidfdFlags::empty()).or_code(Code::DaemonUnreachable, "find the daemon")
    }
}

/// Waits for a daemon to exit, after asking it to with a signal, which every version understands.
pub fn stop(daemon: &OwnedFd) -> Result<()> {
    best_effort(rustix::process::pidfd_send_signal(daemon, Signal::TERM), "it may have exited already");
    wait::ready(daemon, PollFlags::IN, Some(Instant::now() + 3 * INTERNAL_STEP))
        .or_code(Code::CleanupFailed, "wait for the daemon to exit")
}

fn lost(fault: ChannelError) -> Error {
    match fault {
        ChannelError::TooLarge { .. } => Code::LimitExceeded.with(fault),
        _ => Code::DaemonUnreachable.with(fault).fix("run `realm up`"),
    }
}

fn start_timeout(dirs: &Dirs) -> Error {
    Code::DaemonStartTimeout.with(format_args!("see {}", dirs.daemon_log().display()))
}

/// Returns when the new daemon is listening, or has left the job to another.
fn spawn_daemon(dirs: &Dirs, caller: &Caller, deadline: Instant) -> Result<()> {
    socket::claim_folder(&dirs.state)?;
    socket::claim_folder(&dirs.runtime)?;
    let path = dirs.daemon_log();
    if path.metadata().is_ok_and(|found| found.len() > LOG_BYTES) {
        best_effort(std::fs::rename(&path, path.with_extension("log.1")), "another client may have done it");
    }
    let log = std::fs::File::options().append(true).create(true).mode(0o600).open(&path).doing(path.display())?;
    let program = std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into());
    let mut command = Command::new(program);
    command
        .arg0("realm")
        .arg("daemon")
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, caller.env.get(name)?))));
    let mut child = command
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(log)
        .spawn()
        .doing("start the daemon")?;
    child
        .stdout
        .take()
        .map_or(Ok(()), |out| wait::ready(out, PollFlags::IN, Some(deadline)))
        .map_err(|_| start_timeout(dirs))?;
    if socket::holder(dirs).is_none_or(|(pid, _)| pid != rustix::process::Pid::from_child(&child))
        && !child.wait().doing("start the daemon")?.success()
    {
        return Err(start_timeout(dirs).caused_by(Code::IoFailed));
    }
    Ok(())
}
