//! The Agent Client Protocol. Realm is either an agent with no model, or a proxy between an editor and a real agent.

mod agent;
mod content;
mod proxy;
pub(crate) mod slash;
mod terminal;

use super::Invocation;
use crate::protocol::Result;
use std::ffi::OsString;

/// `agent_command` is the real agent's command line, or empty. Returns the exit status.
pub fn run(invocation: &Invocation, agent_command: &[OsString]) -> Result<u8> {
    match agent_command.split_first() {
        Some((program, arguments)) => proxy::run(invocation, program, arguments),
        None => agent::run(invocation).map(|()| 0),
    }
}
