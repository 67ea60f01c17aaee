//! JSON-RPC 2.0, one message a line, as MCP and ACP speak it on standard input and output.

use super::gateway::GRACE;
use super::print;
use crate::protocol::Error;
use crate::protocol::limits::MESSAGE_BYTES;
use rustix::io::Errno;
use serde_json::{Value, json};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;

pub enum Message {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    /// The whole message.
    Response(Value),
    /// The error to send back.
    Invalid(Value),
}

impl Message {
    fn parse(line: &[u8]) -> Self {
        let mut value: Value = match serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)) {
            Ok(value) => value,
            Err(error) => return Self::Invalid(failure(&Value::Null, PARSE_ERROR, format!("not JSON: {error}"))),
        };
        let id = value.get("id").filter(|id| id.is_string() || id.is_number()).cloned();
        let invalid = |fault: &str| Self::Invalid(failure(id.as_ref().unwrap_or(&Value::Null), INVALID_REQUEST, fault));
        if value["jsonrpc"] != "2.0" {
            return invalid("a message is one object with \"jsonrpc\": \"2.0\"");
        }
        match (value["method"].as_str().map(String::from), &id) {
            (None, _) if value.get("result").or(value.get("error")).is_some() => Self::Response(value),
            (None, _) => invalid("a request needs a `method`"),
            (Some(_), None) if value.get("id").is_some() => invalid("an `id` is a string or a number"),
            (Some(method), None) => Self::Notification { method, params: value["params"].take() },
            (Some(method), Some(id)) => Self::Request { id: id.clone(), method, params: value["params"].take() },
        }
    }

    /// The message as it would be sent.
    pub fn into_value(self) -> Value {
        let (mut value, params) = match self {
            Self::Request { id, method, params } => (json!({"jsonrpc": "2.0", "id": id, "method": method}), params),
            Self::Notification { method, params } => (json!({"jsonrpc": "2.0", "method": method}), params),
            Self::Response(value) | Self::Invalid(value) => return value,
        };
        if !params.is_null() {
            value["params"] = params;
        }
        value
    }
}

/// Splits bytes into messages, in bounded memory.
#[derive(Default)]
pub struct Reader {
    line: Vec<u8>,
    is_too_long: bool,
}

impl Reader {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Message> {
        let mut messages = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.is_too_long |= self.line.len() + piece.len() > MESSAGE_BYTES;
            if self.is_too_long {
                self.line = Vec::new()
            } else {
                self.line.extend(piece)
            }
            if !piece.ends_with(b"\n") {
                break;
            }
            let line = std::mem::take(&mut self.line);
            if std::mem::take(&mut self.is_too_long) {
                let fault = format!("the message is over the limit of {MESSAGE_BYTES} bytes");
                messages.push(Message::Invalid(failure(&Value::Null, INVALID_REQUEST, fault)));
            } else if !line.trim_ascii().is_empty() {
                messages.push(Message::parse(&line));
            }
        }
        messages
    }

    /// Reads once from a source that is ready. The flag is false at its end.
    pub fn read(&mut self, source: impl AsFd) -> (Vec<Message>, bool) {
        let mut buffer = [std::mem::MaybeUninit::uninit(); 64 << 10];
        match rustix::io::read(source, &mut buffer) {
            Ok((bytes, _)) if !bytes.is_empty() => (self.feed(bytes), true),
            Err(Errno::AGAIN | Errno::INTR) => (Vec::new(), true),
            _ => (self.feed(b"\n"), false),
        }
    }
}

pub fn success(id: &Value, result: Value) -> Value {
    let mut message = json!({"jsonrpc": "2.0", "id": id});
    message["result"] = result;
    message
}

pub fn failure(id: &Value, code: i64, message: impl Into<String>) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message.into()}})
}

/// A protocol error that carries one of Realm's own.
pub fn typed_failure(id: &Value, code: i64, error: &Error) -> Value {
    let mut message = failure(id, code, error.to_string());
    message["error"]["data"] = error.envelope();
    message
}

pub fn unknown_method(id: &Value, method: &str) -> Value {
    failure(id, METHOD_NOT_FOUND, format!("unknown method {}", crate::protocol::text::shorten(method, 80)))
}

pub fn notification(method: &str, params: Value) -> Value {
    Message::Notification { method: method.into(), params }.into_value()
}

/// Standard output, which carries nothing but these messages.
#[derive(Default)]
pub struct Writer {
    pub is_closed: bool,
}

impl Writer {
    pub fn send(&mut self, message: &Value) {
        let mut line = serde_json::to_vec(message).unwrap_or_default();
        line.push(b'\n');
        self.is_closed |= !print::bytes(&line);
    }
}

/// A server's standard input. Calls that are under way when it closes get a little longer.
#[derive(Default)]
pub struct Input {
    reader: Reader,
    pub closing: Option<Instant>,
}

impl Input {
    pub fn is_over(&self, is_idle: bool) -> bool {
        self.closing.is_some_and(|at| is_idle || Instant::now() >= at)
    }

    /// What to wait on, while there is more to come.
    pub fn source(&self) -> Option<BorrowedFd<'static>> {
        self.closing.is_none().then(rustix::stdio::stdin)
    }

    pub fn read(&mut self) -> Vec<Message> {
        let (messages, is_open) = self.reader.read(std::io::stdin());
        self.closing = (!is_open).then(|| Instant::now() + GRACE);
        messages
    }
}
