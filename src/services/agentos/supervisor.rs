//! Starts the Node.js process that hosts the AgentOS VM, checks its health, and starts it again with back-off.

use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::protocol::limits::{AGENTOS_CRASHES, AGENTOS_SILENCE, AGENTOS_STEADY, INTERNAL_STEP};
use crate::protocol::runner::VmHealth;
use crate::sys::channel::Channel;
use crate::sys::{self, subprocess, wait};
use rustix::event::{PollFd, PollFlags};
use std::ffi::OsString;
use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Where the host process listens for commands. Nothing in the VM can see it.
pub const SOCKET: &str = "/dev/shm/.realm-agentos";

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const STDERR_TAIL_BYTES: usize = 1500;
/// What the host process prints in place of a heartbeat when it cannot find AgentOS.
const NO_PACKAGE: u8 = b'?';

enum HostExit {
    /// The daemon hung up, and the host process then shut down.
    Stopped,
    NoPackage,
    Crashed,
}

/// One run of `host.mjs`. It prints a byte after each health check that the VM passes, and stops when its input closes.
struct HostProcess {
    child: Child,
    stderr_tail: Vec<u8>,
    healthy_since: Option<Instant>,
}

/// Runs until the daemon, on standard input, hangs up. The host process looks for AgentOS in `installations`.
pub fn run(installations: &[OsString]) -> Result<()> {
    let mut daemon = Channel::new(sys::process::take_stdin().doing("take the channel")?);
    let mut crashes = 0;
    loop {
        let Ok(mut host) = HostProcess::start(installations) else { return report(&mut daemon, &VmHealth::NoNode) };
        let exit = host.watch(&mut daemon);
        subprocess::end(&mut host.child);
        match exit.doing("watch AgentOS")? {
            HostExit::Stopped => return Ok(()),
            HostExit::NoPackage => return report(&mut daemon, &VmHealth::NoPackage),
            HostExit::Crashed => {}
        }

        let was_steady = host.healthy_since.is_some_and(|since| since.elapsed() > AGENTOS_STEADY);
        crashes = if was_steady { 1 } else { crashes + 1 };
        let is_final = crashes == AGENTOS_CRASHES;
        let stderr_tail = String::from_utf8_lossy(&host.stderr_tail).into();
        report(&mut daemon, &VmHealth::Crashed { stderr_tail, is_final })?;

        // The pause doubles with each crash, and ends early if the daemon hangs up.
        let restart_at = Instant::now() + FIRST_PAUSE * (1 << (crashes - 1));
        if is_final || wait::ready(&daemon, PollFlags::IN, Some(restart_at)).is_ok() {
            return Ok(());
        }
    }
}

fn report(daemon: &mut Channel, health: &VmHealth) -> Result<()> {
    daemon.send_by(health, vec![], Instant::now() + INTERNAL_STEP).doing("report to the daemon")
}

impl HostProcess {
    fn start(installations: &[OsString]) -> io::Result<Self> {
        let mut node = Command::new("node");
        node.args(["--input-type=module", "--eval", include_str!("host.mjs"), "--", SOCKET]).args(installations);
        node.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(Self { child: subprocess::start(&mut node)?, stderr_tail: Vec::new(), healthy_since: None })
    }

    /// Follows the heartbeat until the process exits or falls silent. The first beat is reported to the daemon.
    fn watch(&mut self, daemon: &mut Channel) -> io::Result<HostExit> {
        let mut heartbeat = self.child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut stderr = self.child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
        // The VM takes longer to boot than to answer.
        let mut next_beat_by = Instant::now() + 4 * AGENTOS_SILENCE;
        let mut buffer = [0; 4096];
        loop {
            let is_stopping = self.child.stdin.is_none();
            let mut fds = vec![PollFd::new(&stderr, PollFlags::IN), PollFd::new(&heartbeat, PollFlags::IN)];
            if !is_stopping {
                fds.push(PollFd::new(daemon, PollFlags::IN));
            }
            // The daemon has its own deadline for a stop.
            let deadline = (!is_stopping).then_some(next_beat_by);
            if !wait::any(&mut fds, deadline)? || deadline.is_some_and(|deadline| Instant::now() > deadline) {
                self.stderr_tail.extend(b" (it stopped answering)");
                return Ok(HostExit::Crashed);
            }
            let [has_stderr, has_beat, daemon_hung_up] =
                [0, 1, 2].map(|index| fds.get(index).is_some_and(|fd| !fd.revents().is_empty()));

            if has_stderr {
                let size = stderr.read(&mut buffer)?;
                self.stderr_tail.extend(&buffer[..size]);
                self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_TAIL_BYTES));
            }
            if daemon_hung_up {
                self.child.stdin = None;
            }
            if !has_beat {
                continue;
            }
            if heartbeat.read(&mut buffer)? == 0 {
                return Ok(if is_stopping { HostExit::Stopped } else { HostExit::Crashed });
            }
            if buffer[0] == NO_PACKAGE {
                return Ok(HostExit::NoPackage);
            }
            if self.healthy_since.is_none() {
                report(daemon, &VmHealth::Healthy).map_err(io::Error::other)?;
                self.healthy_since = Some(Instant::now());
            }
            next_beat_by = Instant::now() + AGENTOS_SILENCE;
        }
    }
}
