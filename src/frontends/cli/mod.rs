//! The command line: parses the arguments, runs the chosen command, and turns an error into text and an exit status.

mod call;
mod diff;
mod exec;
mod history;
mod lifecycle;
mod log;
mod network;
mod policy;
mod setup;
mod state;

use super::args::{Cli, Command, HookHost};
use super::invocation::Invocation;
use super::{acp, doctor, hooks, install, mcp, print, run};
use crate::protocol::control::Env;
use crate::protocol::{Code, Error, Result};
use clap::Parser;
use std::ffi::OsString;
use std::time::Duration;

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;
/// `exec`, `shell` and `run` exit with their command's status. For failures of their own they use these two, as
/// `timeout` does.
const TIMED_OUT: u8 = 124;
const REALM_FAILED: u8 = 125;

/// Returns the exit status.
pub fn run(arguments: Vec<OsString>, env: Env) -> u8 {
    let Cli { global, command } = Cli::parse_from(arguments);
    let relays_command = matches!(command, Command::Exec(_) | Command::Shell | Command::Run(_));
    let error_format = match command {
        Command::Call { .. } => ErrorFormat::JsonOnStdout,
        _ if !global.json => ErrorFormat::Text,
        // Standard output belongs to the sandboxed command, or to the protocol.
        Command::Exec(_) | Command::Shell | Command::Run(_) | Command::Mcp | Command::Acp { .. } => {
            ErrorFormat::JsonOnStderr
        }
        _ => ErrorFormat::JsonOnStdout,
    };

    let invocation = Invocation::new(surface(&command), env, global);
    dispatch(command, invocation).unwrap_or_else(|error| {
        error_format.print(&error);
        match error.code {
            Code::ToolTimeout if relays_command => TIMED_OUT,
            _ if relays_command => REALM_FAILED,
            _ => FAILURE,
        }
    })
}

/// The name under which the audit log records this command's calls.
fn surface(command: &Command) -> &'static str {
    match command {
        Command::Mcp => "mcp",
        Command::Acp { .. } => "acp",
        Command::OmpHook | Command::Hook { .. } => "hook",
        _ => "cli",
    }
}

/// Returns the exit status. `invocation` is an error when, for example, HOME is not set. Most commands then fail, but a
/// hook must still print a verdict, and `link`, `completions` and `man` do not need it.
fn dispatch(command: Command, invocation: Result<Invocation>) -> Result<u8> {
    match command {
        // These choose their own exit status.
        Command::Exec(args) => return exec::exec(&invocation?, args),
        Command::Shell => return exec::shell(&invocation?),
        Command::Run(args) => return run::run(&invocation?, &args),
        Command::Status { all: false } => return lifecycle::status(&invocation?),
        Command::Status { all: true } => return lifecycle::status_all(&invocation?),
        Command::Doctor => return Ok(doctor::run(&invocation?)),
        Command::Acp { agent } => return acp::run(&invocation?, &agent),
        Command::OmpHook | Command::Hook { host: HookHost::Omp } => return Ok(hooks::omp::run(invocation)),
        Command::Hook { host: HookHost::ClaudeCode } => return Ok(hooks::claude_code::run(invocation)),

        Command::Up | Command::Retry => lifecycle::up(&invocation?)?,
        Command::Down { all: false } => lifecycle::down(&invocation?)?,
        Command::Down { all: true } => lifecycle::down_all(&invocation?)?,
        Command::Restart => lifecycle::restart(&invocation?)?,
        Command::Allow(args) => network::allow(&invocation?, args)?,
        Command::Port(args) => network::port(&invocation?, &args)?,
        Command::History(args) => history::list(&invocation?, &args)?,
        Command::Checkpoint { name } => history::checkpoint(&invocation?, name)?,
        Command::Diff(args) => diff::diff(&invocation?, args)?,
        Command::Undo(args) => history::undo(&invocation?, args)?,
        Command::Log(args) => log::show(&invocation?, &args)?,
        Command::Call { tool, input } => call::call(&invocation?, &tool, input)?,
        Command::Policy(command) => policy::run(&invocation?, command)?,
        Command::Wrap(args) => run::wrap(&invocation?, args)?,
        Command::Install(args) => install::install(&invocation?, &args)?,
        Command::Uninstall(args) => install::uninstall(&invocation?, &args)?,
        Command::Mcp => mcp::run(&invocation?)?,
        Command::State(args) => state::run(&invocation?, &args)?,
        Command::Link => setup::link()?,
        Command::Completions { shell } => setup::completions(shell),
        Command::Man { into } => setup::man(&into)?,
        Command::Daemon { idle_seconds } => {
            crate::daemon::run(invocation?.dirs, Duration::from_secs(idle_seconds.into()))?;
        }
    }
    Ok(SUCCESS)
}

enum ErrorFormat {
    Text,
    JsonOnStdout,
    JsonOnStderr,
}

impl ErrorFormat {
    fn print(self, error: &Error) {
        match self {
            Self::Text => print::error_text(format_args!("realm: {error}\n")),
            Self::JsonOnStdout => print::json(error.envelope()),
            Self::JsonOnStderr => print::error_text(format_args!("{}\n", error.envelope())),
        }
    }
}
