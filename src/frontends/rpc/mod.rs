//! JSON-RPC 2.0, one message a line, as MCP and ACP speak it on standard input and output.

mod message;
mod stream;

pub use message::{
    INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, Message, Unparsed, failure, notification, success, to_line,
    typed_failure, unknown_method,
};
pub use stream::{MessageReader, ServerInput, ServerOutput};
