//! The command line: parses the arguments, runs the chosen command, and turns an error into text and an exit status.

mod apply;
mod branch;
mod call;
mod diff;
mod exec;
mod fork;
mod forks;
mod grant;
mod held;
mod history;
mod lifecycle;
mod log;
mod network;
mod policy;
mod processes;
mod secret;
mod shell;
mod state;
mod undo;

use super::args::{Cli, CliCommand, HookHost};
use super::failure::OnFailure;
use super::invocation::Invocation;
use super::{acp, agent, doctor, help, hooks, install, mcp, run, setup, watch};
use crate::agents::profile;
use crate::protocol::Result;
use crate::protocol::control::Env;
use crate::protocol::fork::Sharing;
use std::ffi::OsString;
use std::time::Duration;

const SUCCESS: u8 = 0;

/// Returns the exit status.
pub fn run(arguments: Vec<OsString>, env: Env) -> u8 {
    let Cli { global, command } = help::parse(with_agents_arguments_apart(arguments));
    let on_failure = OnFailure::of(&command, &global);
    let fork = global.fork.clone();
    let invocation =
        Invocation::new(surface(&command), env, global).and_then(|invocation| fork::choose(invocation, fork, &command));
    dispatch(command, invocation).unwrap_or_else(|error| on_failure.report(&error))
}

/// Puts `--` after a command such as `claude`, so that even `--help` and `--json` go to the agent.
fn with_agents_arguments_apart(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut place = 1;
    while let Some(option) = arguments.get(place).filter(|word| word.as_encoded_bytes().starts_with(b"-")) {
        place += if option == "-C" || option == "--policy" || option == "--fork" { 2 } else { 1 };
    }
    if arguments.get(place).and_then(|word| word.to_str()).is_some_and(profile::is_built_in) {
        arguments.insert(place + 1, "--".into());
    }
    arguments
}

/// The name under which the audit log records this command's calls.
fn surface(command: &CliCommand) -> &'static str {
    match command {
        CliCommand::Mcp => "mcp",
        CliCommand::Watch => crate::protocol::watch::SURFACE,
        CliCommand::Acp { .. } => "acp",
        CliCommand::OmpHook | CliCommand::Hook { .. } => "hook",
        _ => "cli",
    }
}

/// Returns the exit status. `invocation` is an error when, for example, HOME is not set. Most commands then fail, but a
/// hook must still print a verdict, and `link`, `completions` and `man` do not need it.
fn dispatch(command: CliCommand, invocation: Result<Invocation>) -> Result<u8> {
    match command {
        // These choose their own exit status.
        CliCommand::Claude(rest) => return agent::run(invocation?, "claude", rest.arguments),
        CliCommand::Codex(rest) => return agent::run(invocation?, "codex", rest.arguments),
        CliCommand::Gemini(rest) => return agent::run(invocation?, "gemini", rest.arguments),
        CliCommand::Opencode(rest) => return agent::run(invocation?, "opencode", rest.arguments),
        CliCommand::Omp(rest) => return agent::run(invocation?, "omp", rest.arguments),
        CliCommand::Agent { name: Some(name), arguments, .. } => return agent::run(invocation?, &name, arguments),
        CliCommand::Exec(args) => return exec::exec(&invocation?, args),
        CliCommand::Shell => return exec::shell(&invocation?),
        CliCommand::Run(args) => return run::run(&invocation?, &args),
        CliCommand::Status { all: false } => return lifecycle::status(&invocation?),
        CliCommand::Status { all: true } => return lifecycle::status_all(&invocation?),
        CliCommand::Apply(args) => return apply::run(&invocation?, args),
        CliCommand::Watch => return watch::run(invocation?),
        CliCommand::Doctor(args) => return doctor::run(&invocation?, &args),
        CliCommand::Acp { agent } => return acp::run(&invocation?, &agent),
        CliCommand::OmpHook | CliCommand::Hook { host: HookHost::Omp } => return Ok(hooks::omp::run(invocation)),
        CliCommand::Hook { host: HookHost::ClaudeCode } => return Ok(hooks::claude_code::run(invocation)),

        CliCommand::Up | CliCommand::Retry => lifecycle::up(&invocation?)?,
        CliCommand::Down { all: false } => lifecycle::down(&invocation?)?,
        CliCommand::Down { all: true } => lifecycle::down_all(&invocation?)?,
        CliCommand::Restart => lifecycle::restart(&invocation?)?,
        CliCommand::Agent { name: None, .. } => agent::list(&invocation?),
        CliCommand::Ps => processes::list(&invocation?)?,
        CliCommand::Kill { id } => processes::kill(&invocation?, id)?,
        CliCommand::Allow(args) => network::allow(&invocation?, args)?,
        CliCommand::Grant(args) => grant::grant(&invocation?, args)?,
        CliCommand::Trust { remove } => grant::trust(&invocation?, remove)?,
        CliCommand::Deny { hosts } => network::deny(&invocation?, hosts)?,
        CliCommand::Pending => network::pending(&invocation?)?,
        CliCommand::Secret(command) => secret::run(&invocation?, command)?,
        CliCommand::Port(args) => network::port(&invocation?, &args)?,
        CliCommand::History(args) => history::list(&invocation?, args)?,
        CliCommand::Checkpoint { name } => history::checkpoint(&invocation?, name)?,
        CliCommand::Diff(args) => diff::diff(&invocation?, args)?,
        CliCommand::Show(args) => diff::show(&invocation?, args)?,
        CliCommand::Undo(args) => undo::undo(&invocation?, args)?,
        CliCommand::Revert(args) => undo::revert(&invocation?, args)?,
        CliCommand::Held { paths } => held::list(&invocation?, &paths)?,
        CliCommand::Accept { paths } => held::accept(&invocation?, &paths)?,
        CliCommand::Reject { paths } => held::reject(&invocation?, &paths)?,
        CliCommand::Fork { name, copy } => {
            fork::make(&invocation?, name, if copy { Sharing::Nothing } else { Sharing::LargeFolders })?
        }
        CliCommand::Forks => forks::list(&invocation?)?,
        CliCommand::Drop { name, force } => forks::drop(&invocation?, name, force)?,
        CliCommand::Log(args) => log::show(&invocation?, &args)?,
        CliCommand::Call { tool, input } => call::call(&invocation?, &tool, input)?,
        CliCommand::Policy(command) => policy::run(&invocation?, command)?,
        CliCommand::Wrap(args) => run::wrap(&invocation?, args)?,
        CliCommand::Install(args) => install::install(&invocation?, &args)?,
        CliCommand::Uninstall(args) => install::uninstall(&invocation?, &args)?,
        CliCommand::Mcp => mcp::run(&invocation?)?,
        CliCommand::State(args) => state::run(&invocation?, &args)?,
        CliCommand::Link => setup::link()?,
        CliCommand::Completions { shell } => setup::completions(shell),
        CliCommand::Man { into } => setup::man(&into)?,
        CliCommand::Daemon { idle_seconds } => {
            crate::daemon::run(invocation?.dirs, Duration::from_secs(idle_seconds.into()))?;
        }
    }
    Ok(SUCCESS)
}
