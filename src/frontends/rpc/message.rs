//! Parsing one message, and building the ones that Realm sends.

use crate::protocol::json::{self, JsonError};
use crate::protocol::text::shorten;
use crate::protocol::{Code, Error};
use serde::Deserialize;
use serde_json::{Value, json};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const NOT_JSON_RPC: &str = r#"a message is one object with "jsonrpc": "2.0""#;

const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;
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
    /// Holds the whole message.
    Response(Value),
    Unparsed(Unparsed),
    /// The line was no message. Holds the error response to send back.
    Invalid(Value),
}

impl Message {
    pub fn parse(mut line: Vec<u8>) -> Self {
        if line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        match json::parse_bounded(&line) {
            Ok(value) => Self::from_value(value),
            Err(JsonError::TooManyValues) => Unparsed::from_line(line).map_or_else(Self::Invalid, Self::Unparsed),
            Err(JsonError::Syntax(error)) => Self::Invalid(not_json(&error)),
        }
    }

    fn from_value(mut value: Value) -> Self {
        let id = value.get("id").filter(|id| is_valid_id(id)).cloned();
        let invalid = |fault: &str| Self::Invalid(failure(id.as_ref().unwrap_or(&Value::Null), INVALID_REQUEST, fault));
        if value["jsonrpc"] != "2.0" {
            return invalid(NOT_JSON_RPC);
        }
        match (value["method"].as_str().map(String::from), &id) {
            (None, _) if value.get("result").or(value.get("error")).is_some() => Self::Response(value),
            (None, _) => invalid("a request needs a `method`"),
            (Some(_), None) if value.get("id").is_some() => invalid("an `id` is a string or a number"),
            (Some(method), None) => Self::Notification { method, params: value["params"].take() },
            (Some(method), Some(id)) => Self::Request { id: id.clone(), method, params: value["params"].take() },
        }
    }

    /// The message as a line to pass on.
    pub fn into_line(self) -> Vec<u8> {
        let value = match self {
            Self::Request { id, method, params } => {
                let mut request = notification(&method, params);
                request["id"] = id;
                request
            }
            Self::Notification { method, params } => notification(&method, params),
            Self::Response(value) | Self::Invalid(value) => value,
            Self::Unparsed(unparsed) => return unparsed.line,
        };
        to_line(&value)
    }
}

/// A message with too many values to be held as a tree. Realm can refuse it or pass it on, but cannot act on it.
pub struct Unparsed {
    id: Option<Value>,
    method: Option<String>,
    line: Vec<u8>,
}

impl Unparsed {
    /// Reads only the envelope, and skips the rest without storing it. The error is the response to send back.
    fn from_line(line: Vec<u8>) -> Result<Self, Value> {
        #[derive(Deserialize)]
        struct Envelope {
            jsonrpc: String,
            #[serde(default, deserialize_with = "json::deserialize_bounded")]
            id: Value,
            method: Option<String>,
        }
        match serde_json::from_slice(&line) {
            Ok(Envelope { jsonrpc, id, method }) if jsonrpc == "2.0" && (id.is_null() || is_valid_id(&id)) => {
                Ok(Self { id: Some(id).filter(is_valid_id), method, line })
            }
            Err(error) if !error.is_data() => Err(not_json(&error)),
            _ => Err(failure(&Value::Null, INVALID_REQUEST, NOT_JSON_RPC)),
        }
    }

    /// A response has none.
    pub fn method(&self) -> Option<&str> {
        self.method.as_deref()
    }

    /// The error response that refuses it. Only a request gets one.
    pub fn refusal(&self) -> Option<Value> {
        let (id, method) = (self.id.as_ref()?, self.method()?);
        let error = Code::SchemaInvalid.with(format_args!("{}: {}", shorten(method, 80), JsonError::TooManyValues));
        Some(typed_failure(id, INVALID_PARAMS, &error.caused_by(Code::LimitExceeded)))
    }
}

fn is_valid_id(id: &Value) -> bool {
    id.is_string() || id.is_number()
}

fn not_json(error: &serde_json::Error) -> Value {
    failure(&Value::Null, PARSE_ERROR, format!("not JSON: {error}"))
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
    failure(id, METHOD_NOT_FOUND, format!("unknown method {}", shorten(method, 80)))
}

pub fn notification(method: &str, params: Value) -> Value {
    let mut message = json!({"jsonrpc": "2.0", "method": method});
    if !params.is_null() {
        message["params"] = params;
    }
    message
}

pub fn to_line(message: &Value) -> Vec<u8> {
    format!("{message}\n").into_bytes()
}
