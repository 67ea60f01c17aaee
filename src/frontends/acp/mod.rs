//! ACP: an agent with no model, or a go-between that serves a real agent's files and terminals from the realm.

mod agent;
mod between;
mod slash;
mod terminal;

use super::Invocation;
use crate::protocol::Result;
use serde_json::{Value, json};
use std::ffi::OsString;

/// Returns the exit status.
pub fn run(here: &Invocation, agent: &[OsString]) -> Result<u8> {
    if agent.is_empty() { agent::run(here).map(|()| 0) } else { between::run(here, agent) }
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Text as the content of a tool call.
fn content(words: &str) -> Value {
    json!({"type": "content", "content": text(words)})
}
