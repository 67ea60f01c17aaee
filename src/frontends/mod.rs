//! The ways in: the command line, MCP, ACP and agent hosts' hooks. They parse, call and print, and never decide.

pub(crate) mod acp;
mod agent;
pub mod args;
pub mod cli;
mod daemon_command;
mod doctor;
mod failure;
mod forks;
mod help;
pub mod hooks;
mod install;
mod invocation;
mod mcp;
mod multiplexer;
mod poll;
mod print;
pub(crate) mod relay;
mod request;
pub mod rpc;
mod run;
pub mod sessionless;
mod setup;
mod stdin;
pub(crate) mod watch;

use invocation::{Invocation, own_path};
