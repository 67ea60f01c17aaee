//! `realm run` under Seatbelt. The command is this process's child, and has the same terminal, input and output.

use super::egress_thread::EgressThread;
use super::job::Job;
use crate::egress::Entrance;
use crate::protocol::Result;
use crate::protocol::denial::Rule;
use crate::protocol::error::Context;
use crate::protocol::ids::CallId;
use crate::protocol::runner::{self, ExitStatus, Spawn};
use crate::sandbox::environment;
use crate::sandbox::explain::output::TAIL_BYTES;
use crate::sandbox::macos::explain::Explainer;
use crate::sandbox::macos::launch::{Sandbox, launch};
use crate::sandbox::macos::system_log::SystemLog;
use crate::sys::{best_effort, subprocess, thread, wait};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

/// How much more is passed on once the command has exited. A process that it left behind could write for ever.
const LAST_BYTES: usize = 1 << 20;

/// Returns the command's exit status.
pub fn run(job: &Job<'_>) -> Result<u8> {
    let protection = job.find_protection()?;
    let mut protected = protection.paths;
    protected.extend(
        protection.missing_git_files.into_iter().flat_map(|files| files.paths).map(|path| (path, Rule::GitConfig)),
    );
    let spec = job.spec(&protected);

    let has_terminal = io::stderr().is_terminal();
    let (mut sandbox, proxy) = launch(&spec, if has_terminal { Stdio::inherit() } else { Stdio::piped() })?;
    let log = has_terminal.then(|| SystemLog::follow(&sandbox, spec.user)).flatten();
    let egress = EgressThread::start(Entrance::Proxy(proxy), &job.settings, job.here.env())?;
    forward_signals(&sandbox.process).doing("forward signals")?;
    sandbox.execute(&command(job, &sandbox))?;
    let errors = pass_on_errors(&mut sandbox.process).doing("pass on the command's errors")?;
    let status = sandbox.process.wait().doing("wait for the command")?;
    let exit_code = match status.signal() {
        Some(signal) => ExitStatus::Signalled(signal as u8).exit_code(),
        None => status.code().unwrap_or_default() as u8,
    };

    let explainer = Explainer { sandbox: &sandbox, base: &job.rules.workspace, folder: &job.folder };
    let refusals = log.filter(|_| exit_code != 0).map(SystemLog::finish).unwrap_or_default();
    job.print_denials(
        &[egress.take_denials(), explainer.observe(&refusals), explainer.infer(&errors, exit_code)].concat(),
    );
    Ok(exit_code)
}

fn command(job: &Job<'_>, sandbox: &Sandbox) -> Spawn {
    let caller = &job.here.caller;
    let mut env =
        environment::for_run(&caller.env, &job.settings.hidden_variables, &job.folder, sandbox.proxy_port(), None);
    env.insert("TMPDIR".into(), sandbox.temporary().into());
    // zsh keeps its here-documents there.
    env.insert("TMPPREFIX".into(), sandbox.temporary().join("zsh").as_path().into());
    Spawn {
        id: CallId(1),
        argv: job.argv.iter().map(Into::into).collect(),
        env: env.into_iter().collect(),
        folder: job.folder.as_path().into(),
        umask: caller.umask,
        open_files: caller.open_files,
        stdio: runner::Stdio::Pipes,
    }
}

fn forward_signals(child: &Child) -> io::Result<()> {
    let (mut signals, pid, exit) =
        (Signals::new([SIGINT, SIGQUIT, SIGTERM, SIGHUP])?, Pid::from_child(child), subprocess::exit_of(child)?);
    let forward = move || {
        for number in signals.forever() {
            // A key has already signalled the command, if this group has the terminal.
            let has_keyboard = std::fs::File::open("/dev/tty")
                .is_ok_and(|tty| rustix::termios::tcgetpgrp(tty) == Ok(rustix::process::getpgrp()));
            let is_known = has_keyboard && [SIGINT, SIGQUIT].contains(&number);
            if let Some(signal) = Signal::from_named_raw(number).filter(|_| !is_known && !wait::is_readable(&exit)) {
                best_effort(rustix::process::kill_process(pid, signal), "it may just have ended");
            }
        }
    };
    thread::start("signals", forward).map(drop)
}

/// Copies a piped standard error to this process's until the child exits, and returns the end of it.
fn pass_on_errors(child: &mut Child) -> io::Result<String> {
    let Some(pipe) = child.stderr.take() else { return Ok(String::new()) };
    let (exit, mut tail, mut buffer, mut left) = (subprocess::exit_of(child)?, Vec::new(), [0; 16 << 10], LAST_BYTES);
    while left > 0 {
        wait::any(&mut [PollFd::new(&pipe, PollFlags::IN), PollFd::new(&exit, PollFlags::IN)], None)?;
        let has_exited = wait::is_readable(&exit);
        let size = if wait::is_readable(&pipe) {
            rustix::io::retry_on_intr(|| rustix::io::read(&pipe, &mut buffer))?
        } else {
            0
        };
        // With no reader left, closing the pipe tells the command so.
        if size == 0 || wait::write_all(io::stderr(), &buffer[..size]).is_err() {
            break;
        }
        tail.extend(&buffer[..size]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        left = if has_exited { left.saturating_sub(size) } else { left };
    }
    Ok(String::from_utf8_lossy(&tail).into())
}
