//! How the runner gets its channel in a container, where standard input is the engine's.

use crate::protocol::control::Env;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::GuestHello;
use crate::protocol::{Code, Result};
use crate::sandbox::paths::{MONITOR_SOCKET, RUNNER};
use crate::sys::channel::Channel;
use crate::sys::{self, best_effort};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

const FAILED: Code = Code::SandboxStartFailed;

/// Podman passes the channel as the first descriptor after standard error.
pub fn inherit() -> Result<()> {
    sys::process::read_from_third().or_code(FAILED, "take the channel")?;
    start_afresh(&["runner"])
}

/// In OpenShell the monitor hands the channel over through its socket.
pub fn connect(env: &Env) -> Result<()> {
    let answer = connect_to_monitor(env)?.receive_by::<()>(Some(Instant::now() + INTERNAL_STEP));
    let channel = answer.or_code(FAILED, "hear from the monitor")?.1.pop().ok_or(FAILED)?;
    rustix::stdio::dup2_stdin(channel).or_code(FAILED, "take the channel")?;
    start_afresh(&["runner", "guest"])
}

/// The main process of an OpenShell sandbox. It lasts as long as the monitor does.
pub fn keep_alive(env: &Env) -> Result<()> {
    best_effort(connect_to_monitor(env)?.receive_by::<()>(None), "the monitor says nothing, and only hangs up");
    Ok(())
}

fn connect_to_monitor(env: &Env) -> Result<Channel> {
    let mut monitor = Channel::new(UnixStream::connect(MONITOR_SOCKET).or_code(FAILED, "reach the monitor")?);
    let hello = GuestHello { search_path: env.text("PATH").map(Into::into) };
    monitor.send_by(&hello, vec![], Instant::now() + INTERNAL_STEP).or_code(FAILED, "greet the monitor")?;
    Ok(monitor)
}

/// Executing leaves behind whatever the engine put in the environment.
fn start_afresh(arguments: &[&str]) -> Result<()> {
    Err(Command::new(RUNNER).arg0("realm").args(arguments).env_clear().exec()).or_code(FAILED, "start the runner")
}
