//! The first program under a profile. It runs the self-test, and only then becomes the command, which keeps that profile.

use super::self_test::Probe;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::{ExitStatus, Spawn};
use crate::protocol::{Code, Result};
use crate::sys::channel::Channel;
use crate::sys::{best_effort, subprocess, wait};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

pub const ROLE: &str = "seatbelt-runner";

/// Its descriptor 3 is a channel. It gets the probes, answers with the first fault, and gets a `Spawn`. It returns only if
/// the command has not started.
pub fn run() -> u8 {
    // Whoever started it reports a failure to get this far.
    let Ok(spawn) = pass_self_test() else { return 125 };
    let mut words = spawn.argv.iter().map(|word| word.0.as_os_str());
    let program = words.next().unwrap_or_default();
    let mut command = Command::new(program);
    command.args(words).env_clear();
    command.envs(spawn.env.iter().map(|(name, value)| (&name.0, &value.0)));
    let open_files = Rlimit { current: spawn.open_files, ..getrlimit(Resource::Nofile) };
    best_effort(setrlimit(Resource::Nofile, open_files), "the command then has Realm's own limit");

    let errno = |error: std::io::Error| error.raw_os_error().unwrap_or(libc::EINVAL);
    let status = match std::env::set_current_dir(spawn.folder.path()) {
        Ok(()) => ExitStatus::NotExecuted(errno(command.exec())),
        Err(error) => ExitStatus::NoFolder(errno(error)),
    };
    let complaint = status.complaint(&program.to_string_lossy()).unwrap_or_default();
    best_effort(wait::write_all(std::io::stderr(), complaint.as_bytes()), "nobody may be reading");
    status.exit_code()
}

fn pass_self_test() -> Result<Spawn> {
    let mut channel = Channel::new(subprocess::take_third().doing("take the channel")?);
    let deadline = || Instant::now() + INTERNAL_STEP;
    let (probes, _) = channel.receive_by::<Vec<Probe>>(Some(deadline())).doing("read the probes")?;
    let fault = probes.iter().find_map(Probe::fault);
    channel.send_by(&fault, vec![], deadline()).doing("report the self-test")?;
    if fault.is_some() {
        return Err(Code::VerificationFailed.into());
    }
    Ok(channel.receive_by(Some(deadline())).doing("read the command")?.0)
}
