//! The first process inside the sandbox. It locks itself down, then starts, signals and reaps commands, and hands
//! their connections to the daemon. When its channel closes it exits, and the kernel ends every process with it.

mod commands;
mod entry;
mod filter;
mod hook;
mod job;
mod lockdown;
mod moving;
mod network;
mod oom_score;
mod resolver;
mod shared_folders;
mod tracing;

pub use commands::command_of;

use crate::protocol::control::Env;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::{Hello, Probes, Setup};
use crate::protocol::{Code, Error, Result};
use crate::sandbox::spec::CANNOT_SHARE;
use crate::services::agentos;
use crate::sys::channel::{Channel, ChannelError};
use crate::sys::signal::Signals;
use crate::sys::{self, wait};
use commands::ProcessTable;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;
use shared_folders::SharedFolders;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::time::Instant;

/// Runs whichever of the sandbox's own processes `arguments` names, and returns its exit status.
pub fn run(arguments: &[OsString], env: &Env) -> u8 {
    let outcome = match arguments.first().map(|role| role.to_str()) {
        None if rustix::process::getpid().is_init() => {
            let tied = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
            tied.doing("tie to the monitor").and_then(|()| run_commands(env))
        }
        // OpenShell's own process is the first, so orphans come here only when asked for.
        Some(Some("guest")) => {
            let adopting = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
            adopting.doing("adopt orphans").and_then(|()| run_commands(env))
        }
        Some(Some("inherit")) => entry::inherit(),
        Some(Some("connect")) => entry::connect(env),
        Some(Some("keep-alive")) => entry::keep_alive(env),
        Some(Some("agentos")) => agentos::supervisor::run(&arguments[1..]),
        Some(Some("job")) if arguments.len() > 1 => {
            return job::run(&arguments[1], &arguments[2..]).unwrap_or_else(report_error);
        }
        Some(Some("agent-hook")) => return hook::run(env),
        Some(Some("in-vm")) => return agentos::relay::run(&arguments[1..], env).unwrap_or_else(report_error),
        _ => Err(Code::SandboxStartFailed.with("the runner runs only as the first process of a sandbox")),
    };
    outcome.map_or_else(report_error, |()| 0)
}

fn report_error(error: Error) -> u8 {
    sys::best_effort(
        wait::write_all(std::io::stderr(), format!("realm: {error}\n").as_bytes()),
        "nobody may be reading",
    );
    125
}

fn run_commands(env: &Env) -> Result<()> {
    sys::process::close_inherited();
    sys::signal::reset_inherited();
    // The monitor has yet to finish the mounts, so there may be no /dev/null to put in place of standard input.
    let mut channel = Channel::new(rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), 3).doing("take the channel")?);
    let (network, theirs) = Channel::pair().doing("make the network channel")?;
    let deadline = || Instant::now() + INTERNAL_STEP;
    channel.send_by(&Hello::Ok(()), vec![theirs], deadline()).doing("greet the monitor")?;
    // The set-up comes only once the sandbox has all of its mounts and its cgroup.
    let (setup, mut fds) = channel.receive_by::<Setup>(None).doing("read the set-up")?;

    let prepared = prepare(&setup, network, fds.pop(), env);
    let report = prepared.as_ref().map(|prepared| &prepared.probes);
    channel.send_by(&report, vec![], deadline()).doing("report the probes")?;
    let Prepared { exits, commands, .. } = prepared?;
    match serve(channel, &exits, commands) {
        Err(ChannelError::Closed) => Ok(()),
        other => other.doing("serve the channel"),
    }
}

/// A runner that is locked down, and ready for commands.
struct Prepared {
    probes: Probes,
    /// Becomes readable when a child exits.
    exits: Signals,
    commands: ProcessTable,
}

fn prepare(setup: &Setup, network: Channel, monitor: Option<OwnedFd>, env: &Env) -> Result<Prepared> {
    let exits = Signals::catch(&[libc::SIGCHLD]).doing("watch for exits")?;
    sys::raise_descriptor_limit().doing("raise the descriptor limit")?;
    let commands = ProcessTable::new(setup.limits).doing("prepare for commands")?;
    lockdown::apply(setup)?;
    // A thread inherits the restrictions of the one that starts it, so the network thread comes after them.
    let shared = SharedFolders::open(&setup.shared, monitor).doing("open the shared folders")?;
    let listening = network::start(network, shared).doing("start the network listeners")?;
    // The only child that can have exited is the one with which tracing was tried.
    exits.take();
    if let Some(why) = listening.interception.why_not().filter(|_| !setup.shared.is_empty()) {
        let error = Code::SandboxStartFailed.with(format_args!("a rename cannot be paused here: {why}"));
        return Err(error.caused_by(CANNOT_SHARE));
    }
    let probes = Probes {
        canary_refused: lockdown::canary_is_refused(setup),
        filtered_call_refused: filter::is_refusing(),
        dumpable: rustix::process::dumpable_behavior() != Ok(rustix::process::DumpableBehavior::NotDumpable),
        // bubblewrap always sets PWD.
        variables: env.0.iter().filter(|(name, _)| name.0 != "PWD").count(),
        interception: listening.interception,
        proxy_port: listening.proxy_port,
    };
    Ok(Prepared { probes, exits, commands })
}

fn serve(mut channel: Channel, exits: &Signals, mut commands: ProcessTable) -> std::result::Result<(), ChannelError> {
    loop {
        let mut fds = [PollFd::new(&channel, channel.interest()), PollFd::new(exits, PollFlags::IN)];
        wait::any(&mut fds, None)?;
        let [has_frame, has_exit] = fds.map(|fd| !fd.revents().is_empty());
        if has_exit {
            exits.take();
            commands.reap(&mut channel)?;
        }
        while has_frame && let Some((frame, fds)) = channel.receive()? {
            commands.handle(frame, fds, &mut channel)?;
        }
        channel.flush()?;
    }
}
