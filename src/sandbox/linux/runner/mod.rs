//! The first process inside the sandbox. It locks itself down, then starts, signals and reaps commands, and hands
//! their connections to the daemon. When its channel closes it exits, and the kernel ends every process with it.

mod commands;
mod entry;
mod filter;
mod lockdown;
mod network;
mod resolver;

use crate::protocol::control::Env;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::{Hello, Probes, Setup};
use crate::protocol::{Code, Error, Result};
use crate::services::agentos;
use crate::sys::channel::{Channel, ChannelError};
use crate::sys::signal::Signals;
use crate::sys::{self, wait};
use commands::Commands;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;
use std::ffi::OsString;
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
        Some(Some("knock")) => entry::knock(env),
        Some(Some("hold")) => entry::hold(env),
        Some(Some("agentos")) => agentos::supervisor::run(&arguments[1..]),
        Some(Some("in-vm")) => return agentos::relay::run(&arguments[1..], env).unwrap_or_else(complain),
        _ => Err(Code::SandboxStartFailed.with("the runner runs only as the first process of a sandbox")),
    };
    outcome.map_or_else(complain, |()| 0)
}

fn complain(error: Error) -> u8 {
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
    let (setup, _) = channel.receive_by::<Setup>(None).doing("read the set-up")?;
    let begun = lockdown::begin(&setup);
    channel.receive_by::<()>(None).doing("wait for the monitor")?;

    let started = begun.and_then(|()| start(&setup, network, env));
    channel.send_by(&started.as_ref().map(|(probes, ..)| probes), vec![], deadline()).doing("report the probes")?;
    let (_, children, commands) = started?;
    match serve(channel, &children, commands) {
        Err(ChannelError::Closed) => Ok(()),
        other => other.doing("serve the channel"),
    }
}

fn start(setup: &Setup, network: Channel, env: &Env) -> Result<(Probes, Signals, Commands)> {
    let children = Signals::catch(&[libc::SIGCHLD]).doing("watch for exits")?;
    sys::process::raise_descriptor_limit().doing("raise the descriptor limit")?;
    let commands = Commands::new().doing("open /dev/null")?;
    lockdown::finish(setup)?;
    let (proxy_port, intercepts_connect) = network::start(network).doing("start the network listeners")?;
    let probes = Probes {
        canary_refused: lockdown::canary_is_refused(setup),
        filtered_call_refused: filter::is_refusing(),
        dumpable: rustix::process::dumpable_behavior() != Ok(rustix::process::DumpableBehavior::NotDumpable),
        // bubblewrap always sets PWD.
        variables: env.0.iter().filter(|(name, _)| name.0 != "PWD").count(),
        intercepts_connect,
        proxy_port,
    };
    Ok((probes, children, commands))
}

fn serve(mut channel: Channel, children: &Signals, mut commands: Commands) -> std::result::Result<(), ChannelError> {
    loop {
        let mut fds = [PollFd::new(&channel, channel.interest()), PollFd::new(children, PollFlags::IN)];
        wait::any(&mut fds, None)?;
        let [spoke, exited] = fds.map(|fd| !fd.revents().is_empty());
        if exited {
            children.take();
            commands.reap(&mut channel)?;
        }
        while let Some((frame, fds)) = if spoke { channel.receive()? } else { None } {
            commands.handle(frame, fds, &mut channel)?;
        }
        channel.flush()?;
    }
}
