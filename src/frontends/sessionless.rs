//! The command line on macOS, where only the commands that need no session work.

use super::args::{Cli, CliCommand};
use super::failure::OnFailure;
use super::invocation::Invocation;
use super::{doctor, help, run, setup};
use crate::protocol::Result;
use crate::protocol::control::Env;
use crate::sandbox::spec::no_sessions;
use std::ffi::OsString;

/// With any other status, an agent host would take a hook's failure for consent.
const HOOK_REFUSES: u8 = 2;

/// Returns the exit status.
pub fn run(arguments: Vec<OsString>, env: Env) -> u8 {
    let Cli { global, command } = help::parse(arguments);
    let on_failure = OnFailure::of(&command, &global);
    let is_hook = matches!(command, CliCommand::Hook { .. } | CliCommand::OmpHook);
    let invocation = if global.fork.is_some() { Err(no_sessions()) } else { Invocation::new("cli", env, global) };
    dispatch(command, invocation).unwrap_or_else(|error| {
        let status = on_failure.report(&error);
        if is_hook { HOOK_REFUSES } else { status }
    })
}

fn dispatch(command: CliCommand, invocation: Result<Invocation>) -> Result<u8> {
    match command {
        CliCommand::Run(args) => return run::run(&invocation?, &args),
        CliCommand::Doctor(args) => return Ok(doctor::seatbelt::run(&invocation?, &args)),
        CliCommand::Wrap(args) => run::wrap(&invocation?, args)?,
        CliCommand::Link => setup::link()?,
        CliCommand::Completions { shell } => setup::completions(shell),
        CliCommand::Man { into } => setup::man(&into)?,
        _ => return Err(no_sessions()),
    }
    Ok(0)
}
