//! The command line.

mod call;
mod exec;
mod history;
mod lifecycle;
mod log;
mod network;
mod policy;
mod setup;
mod state;

use super::args::{Cli, Command, HookHost};
use super::{Invocation, acp, doctor, hooks, install, mcp, print};
use crate::protocol::control::Env;
use crate::protocol::{Code, Result};
pub use call::read_json;
use clap::Parser;
use std::ffi::OsString;
use std::time::Duration;

const TIMED_OUT: u8 = 124;
const OWN_FAILURE: u8 = 125;

/// Returns the exit status.
pub fn run(arguments: Vec<OsString>, env: Env) -> u8 {
    let Cli { folder, policy, json, command } = Cli::parse_from(arguments);
    let runs_command = matches!(command, Command::Exec(_) | Command::Shell | Command::Run(_));
    let owns_stdout = runs_command || matches!(command, Command::Mcp | Command::Acp { .. });
    let answers_in_json = (json && !owns_stdout) || matches!(command, Command::Call { .. });
    let surface = match command {
        Command::Mcp => "mcp",
        Command::Acp { .. } => "acp",
        Command::OmpHook | Command::Hook { .. } => "hook",
        _ => "cli",
    };
    let error = match dispatch(Invocation::new(surface, env, folder, policy, json), command) {
        Ok(status) => return status,
        Err(error) => error,
    };
    if answers_in_json {
        print::json(error.envelope());
    } else if json {
        print::error_text(format_args!("{}\n", error.envelope()));
    } else {
        print::error_text(format_args!("realm: {error}\n"));
    }
    match error.code {
        Code::ToolTimeout if runs_command => TIMED_OUT,
        _ if runs_command => OWN_FAILURE,
        _ => 1,
    }
}

fn dispatch(invocation: Result<Invocation>, command: Command) -> Result<u8> {
    let here = || invocation.as_ref().map_err(Clone::clone);
    match command {
        Command::Exec(arguments) => return exec::exec(here()?, arguments),
        Command::Shell => return exec::shell(here()?),
        Command::Run(arguments) => return super::run::run(here()?, &arguments),
        Command::Status { all } => return lifecycle::status(here()?, all),
        Command::Doctor => return Ok(doctor::run(here()?)),
        Command::Up | Command::Retry => lifecycle::up(here()?),
        Command::Down { all } => lifecycle::down(here()?, all),
        Command::Restart => lifecycle::restart(here()?),
        Command::Allow(arguments) => network::allow(here()?, arguments),
        Command::Port { ports, remove } => network::port(here()?, ports, remove),
        Command::History { all, left_out } => history::list(here()?, all, left_out),
        Command::Checkpoint { name } => history::checkpoint(here()?, name),
        Command::Diff(arguments) => history::diff(here()?, arguments),
        Command::Undo(arguments) => history::undo(here()?, arguments),
        Command::Log(arguments) => log::show(here()?, &arguments),
        Command::Call { tool, input } => call::call(here()?, &tool, input),
        Command::Policy(command) => policy::run(here()?, command),
        Command::Wrap(arguments) => super::run::wrap(here()?, arguments),
        Command::Install(wiring) => install::install(here()?, &wiring),
        Command::Uninstall(wiring) => install::uninstall(here()?, &wiring),
        Command::Mcp => mcp::run(here()?),
        Command::Acp { agent } => return acp::run(here()?, &agent),
        Command::OmpHook | Command::Hook { host: HookHost::Omp } => return Ok(hooks::omp::run(invocation)),
        Command::Hook { host: HookHost::ClaudeCode } => return Ok(hooks::claude_code::run(invocation)),
        Command::State(arguments) => state::run(here()?, &arguments),
        Command::Link => setup::link(),
        Command::Completions { shell } => setup::completions(shell),
        Command::Man { into } => setup::man(&into),
        Command::Daemon { idle_seconds } => {
            crate::daemon::run(here()?.dirs.clone(), Duration::from_secs(idle_seconds.into()))
        }
    }
    .map(|()| 0)
}
