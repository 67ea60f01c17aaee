//! The processes that a backend starts, each held so that dropping it ends it.

use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::Hello;
use crate::protocol::{Code, Error, Result};
use crate::sys::channel::Channel;
use crate::sys::{self, best_effort, wait};
use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal};
use std::os::fd::OwnedFd;
use std::time::Instant;

const FAILED: Code = Code::SandboxStartFailed;

/// A runner that has greeted.
pub struct GreetedRunner {
    pub pid: Pid,
    pub network: OwnedFd,
    pub process: KillOnDrop,
}

/// Waits for the runner's first frame. `if_silent` is the error for a runner that never sends it.
pub fn await_runner(channel: &mut Channel, if_silent: Error) -> Result<GreetedRunner> {
    let (hello, mut fds) = channel.receive_by::<Hello>(Some(Instant::now() + INTERNAL_STEP)).map_err(|_| if_silent)?;
    hello?;
    let network = fds.pop().ok_or(FAILED)?;
    // The runner made this socket, so the kernel can say which process it is, however deep the backend put it.
    let pid = rustix::net::sockopt::socket_peercred(&network).or_code(FAILED, "find the runner")?.pid;
    let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty()).or_code(FAILED, "hold the runner")?;
    Ok(GreetedRunner { pid, network, process: KillOnDrop(pidfd) })
}

/// A pidfd. Dropping it kills the process and waits for its exit. The first process of a PID namespace exits only
/// after the kernel has ended all the others.
pub struct KillOnDrop(pub OwnedFd);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        best_effort(rustix::process::pidfd_send_signal(&self.0, Signal::KILL), "it may have ended already");
        let exited = wait::ready(&self.0, PollFlags::IN, Some(Instant::now() + INTERNAL_STEP));
        best_effort(exited, "the rest of the clean-up must still be done");
    }
}

/// A child of the monitor. Dropping it reaps it, and first kills it unless `ends_with_runner` was called.
pub struct ChildProcess {
    pid: Pid,
    must_be_killed: bool,
}

impl ChildProcess {
    pub fn new(pid: Pid) -> Self {
        Self { pid, must_be_killed: true }
    }

    /// For the runner's parent, which must be left to reap the runner and then exits by itself.
    pub fn ends_with_runner(&mut self) {
        self.must_be_killed = false;
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        if self.must_be_killed {
            best_effort(rustix::process::kill_process(self.pid, Signal::KILL), "it may have ended already");
        }
        best_effort(sys::process::wait_for(self.pid), "there is nobody left to tell");
    }
}
