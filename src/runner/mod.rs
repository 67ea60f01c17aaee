//! The first process inside the sandbox. It locks itself down, then starts, signals and reaps commands, and hands
//! their connections to the daemon. When its channel closes it exits, and the kernel ends every process with it.

mod commands;
mod filter;
mod lockdown;
mod network;
mod resolver;

use crate::contract::control::Env;
use crate::contract::error::Context;
use crate::contract::limits::INTERNAL_STEP;
use crate::contract::runner::{Hello, Probes, Setup};
use crate::contract::{Code, Result};
use crate::sys::channel::{Channel, ChannelError};
use crate::sys::signal::Signals;
use crate::sys::{self, wait};
use commands::Commands;
use rustix::event::{PollFd, PollFlags};
use std::time::Instant;

pub fn run(env: &Env) -> Result<()> {
    sys::process::close_inherited();
    if !rustix::process::getpid().is_init() {
        return Err(Code::SandboxStartFailed.with("the runner runs only as the first process of a sandbox"));
    }
    sys::signal::reset_inherited();
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL)).doing("tie to the keeper")?;
    // The keeper has yet to finish the mounts, so there may be no /dev/null to put in place of standard input.
    let mut channel = Channel::new(rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), 3).doing("take the channel")?);
    let (network, theirs) = Channel::pair().doing("make the network channel")?;
    let deadline = || Instant::now() + INTERNAL_STEP;
    channel.send_by(&Hello::Ok(()), vec![theirs], deadline()).doing("greet the keeper")?;
    let (setup, _) = channel.receive_by::<Setup>(None).doing("read the set-up")?;

    let started = start(&setup, network, env);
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
    lockdown::apply(setup)?;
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
