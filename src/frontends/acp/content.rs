//! Text in the forms that an editor displays.

use crate::protocol::denial::Denial;
use serde_json::{Value, json};

pub fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

pub fn tool_call_content(text: &str) -> Value {
    json!({"type": "content", "content": text_block(text)})
}

/// A line for each denial, to be appended to a command's output.
pub fn denial_lines(denials: &[Denial]) -> String {
    denials.iter().map(|denial| format!("\nrealm: {denial}")).collect()
}

/// Cuts the start off `text` until it has at most `limit` bytes. Returns whether anything was cut.
pub fn keep_end(text: &mut String, limit: usize) -> bool {
    let excess = text.ceil_char_boundary(text.len().saturating_sub(limit));
    text.drain(..excess);
    excess > 0
}
