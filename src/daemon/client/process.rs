//! The daemon as a process: starting one, and ending one that may no longer be answering.

use crate::daemon::socket;
use crate::policy::dirs::Dirs;
use crate::protocol::control::Env;
use crate::protocol::error::Context;
use crate::protocol::limits::DAEMON_EXIT;
use crate::protocol::{Code, Error, Result};
use crate::sandbox::paths::THIS_PROGRAM;
use crate::sys::{best_effort, wait};
use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// A log that has grown past this is rotated when a daemon starts.
const LOG_BYTES: u64 = 1 << 20;
/// The only variables that the daemon inherits. Each client sends its own environment when it connects.
const INHERITED_VARIABLES: [&str; 3] = ["HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"];

/// Starts a daemon. Returns once it is listening, or has exited because another daemon took the lock first.
pub fn spawn(dirs: &Dirs, env: &Env, deadline: Instant) -> Result<()> {
    socket::claim_folder(&dirs.state)?;
    socket::claim_folder(&dirs.runtime)?;
    // After an upgrade has replaced the binary, its old path is gone but /proc still leads to it.
    let program = std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| THIS_PROGRAM.into());
    let mut child = Command::new(program)
        .arg0("realm")
        .arg("daemon")
        .env_clear()
        .envs(INHERITED_VARIABLES.iter().filter_map(|name| Some((name, env.get(name)?))))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(open_log(dirs)?)
        .spawn()
        .doing("start the daemon")?;

    // The daemon closes its standard output once it is listening.
    if let Some(stdout) = child.stdout.take() {
        wait::ready(stdout, PollFlags::IN, Some(deadline)).map_err(|_| start_timeout(dirs))?;
    }
    let has_lock = socket::holder(dirs).is_some_and(|(pid, _)| pid == Pid::from_child(&child));
    if has_lock || child.wait().doing("start the daemon")?.success() {
        Ok(())
    } else {
        Err(start_timeout(dirs).caused_by(Code::IoFailed))
    }
}

fn open_log(dirs: &Dirs) -> Result<File> {
    let path = dirs.daemon_log();
    if path.metadata().is_ok_and(|found| found.len() > LOG_BYTES) {
        best_effort(std::fs::rename(&path, path.with_extension("log.1")), "another client may have rotated it");
    }
    File::options().append(true).create(true).mode(0o600).open(&path).doing(path.display())
}

pub fn start_timeout(dirs: &Dirs) -> Error {
    Code::DaemonStartTimeout.with(format_args!("see {}", dirs.daemon_log().display()))
}

/// A running daemon, held by a pidfd so that no signal can reach a later process with the same id.
pub struct DaemonProcess {
    pidfd: OwnedFd,
}

impl DaemonProcess {
    pub fn open(pid: Pid) -> Result<Self> {
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty());
        Ok(Self { pidfd: pidfd.or_code(Code::DaemonUnreachable, "find the daemon")? })
    }

    /// The daemon that holds the lock. This finds one that does not accept connections.
    pub fn holding_lock(dirs: &Dirs) -> Option<Self> {
        let (pid, _) = socket::holder(dirs)?;
        let process = Self::open(pid).ok()?;
        // The holder could have exited, and its id been reused, before the pidfd was opened.
        socket::holder(dirs).is_some_and(|(holder, _)| holder == pid).then_some(process)
    }

    /// Asks the daemon to exit with SIGTERM, which every version understands, and kills it after `grace`.
    pub fn stop(&self, grace: Duration) -> Result<()> {
        self.signal(Signal::TERM);
        // A process that SIGSTOP has frozen runs no handler until it is continued.
        self.signal(Signal::CONT);
        if self.wait_for_exit(grace).is_ok() {
            return Ok(());
        }
        self.signal(Signal::KILL);
        self.wait_for_exit(DAEMON_EXIT).or_code(Code::CleanupFailed, "wait for the daemon to exit")
    }

    fn signal(&self, signal: Signal) {
        best_effort(rustix::process::pidfd_send_signal(&self.pidfd, signal), "the daemon may have exited already");
    }

    fn wait_for_exit(&self, timeout: Duration) -> std::io::Result<()> {
        wait::ready(&self.pidfd, PollFlags::IN, Some(Instant::now() + timeout))
    }
}
