//! The MCP server, on standard input and output.

use super::gateway::{Event, Gateway};
use super::rpc::{self, INVALID_PARAMS, INVALID_REQUEST, Message, Writer};
use super::{Invocation, print};
use crate::protocol::control::Request;
use crate::protocol::tools::{Effect, TOOLS, Tool};
use crate::protocol::{Result, VERSION};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

/// The revision in which each request says its own version.
const STATELESS: &str = "2026-07-28";
/// Those that begin with `initialize`, newest first.
const HANDSHAKEN: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const UNSUPPORTED_VERSION: i64 = -32022;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
const CACHE_MS: u64 = 3_600_000;
const INSTRUCTIONS: &str = "These tools work in a sandbox around the user's project. Prefer them to any other way of running \
    commands or changing files. When a result lists `denials`, tell the user its fix: no tool can widen the sandbox.";

#[derive(Clone)]
struct Call {
    /// Null for the `up` that this server sends by itself, and once the host has cancelled.
    id: Value,
    is_stateless: bool,
    progress_token: Option<Value>,
    started: Instant,
    reports: u32,
}

struct Server<'a> {
    here: &'a Invocation,
    gateway: Gateway<'a, Call>,
    out: Writer,
}

pub fn run(here: &Invocation) -> Result<()> {
    let mut server = Server { here, gateway: Gateway::new(here), out: Writer::default() };
    let up = Call { id: Value::Null, is_stateless: false, progress_token: None, started: Instant::now(), reports: 0 };
    server.gateway.request(&here.folder, Request::Up, up);
    let mut input = rpc::Input::default();
    while !server.out.is_closed && !input.is_over(server.gateway.is_idle()) {
        let deadline = server.report_progress().into_iter().chain(input.closing).min();
        let (events, [has_input]) = server.gateway.wait([input.source()], deadline)?;
        for event in events {
            if let Event::Done(call, outcome) = event {
                server.answer(&call, outcome);
            }
        }
        if has_input {
            input.read().into_iter().for_each(|message| server.handle(message));
        }
    }
    Ok(())
}

impl Server<'_> {
    fn handle(&mut self, message: Message) {
        match message {
            Message::Request { id, method, params } => self.request(id, &method, params),
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                let is_named = |call: &Call| !call.id.is_null() && call.id == params["requestId"];
                self.gateway.cancel(is_named);
                self.gateway
                    .pending()
                    .filter(|call| is_named(call))
                    .for_each(|call| (call.id, call.progress_token) = Default::default());
            }
            Message::Invalid(error) => self.out.send(&error),
            Message::Notification { .. } | Message::Response(_) => {}
        }
    }

    fn request(&mut self, id: Value, method: &str, mut params: Value) {
        let version = &params["_meta"]["io.modelcontextprotocol/protocolVersion"];
        if !version.is_null() && version != STATELESS && !HANDSHAKEN.iter().any(|known| version == known) {
            let mut error = rpc::failure(&id, UNSUPPORTED_VERSION, "unsupported protocol version");
            error["error"]["data"] = json!({"supported": supported(), "requested": version});
            return self.out.send(&error);
        }
        let is_stateless = version == STATELESS || method == "server/discover";
        let progress_token = params["_meta"].get("progressToken").cloned();
        let call = Call { id, is_stateless, progress_token, started: Instant::now(), reports: 0 };
        let capabilities = || json!({"tools": {}});
        let mut result = match method {
            "tools/call" => {
                return match Tool::named(params["name"].as_str().unwrap_or_default()) {
                    Err(error) => self.out.send(&rpc::typed_failure(&call.id, INVALID_PARAMS, &error)),
                    Ok(_) if self.gateway.pending().any(|other| other.id == call.id) => {
                        self.out.send(&rpc::failure(&call.id, INVALID_REQUEST, "that id is in use"));
                    }
                    Ok(tool) => {
                        self.gateway.call(&self.here.folder, tool.name, params["arguments"].take(), false, call)
                    }
                };
            }
            "initialize" => {
                let version =
                    HANDSHAKEN.into_iter().find(|known| params["protocolVersion"] == *known).unwrap_or(HANDSHAKEN[0]);
                json!({"protocolVersion": version, "capabilities": capabilities(), "serverInfo": identity(), "instructions": INSTRUCTIONS})
            }
            "server/discover" => {
                json!({"supportedVersions": supported(), "capabilities": capabilities(), "instructions": INSTRUCTIONS})
            }
            "tools/list" => json!({"tools": TOOLS.iter().map(listing).collect::<Vec<_>>()}),
            "ping" => json!({}),
            _ => return self.out.send(&rpc::unknown_method(&call.id, method)),
        };
        if is_stateless && method != "ping" {
            (result["ttlMs"], result["cacheScope"]) = (CACHE_MS.into(), "public".into());
        }
        self.reply(&call, result);
    }

    fn reply(&mut self, call: &Call, mut result: Value) {
        if call.is_stateless {
            result["resultType"] = "complete".into();
            result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": identity()});
        }
        self.out.send(&rpc::success(&call.id, result));
    }

    fn answer(&mut self, call: &Call, outcome: Result<Value>) {
        if call.id.is_null() {
            return outcome.err().into_iter().for_each(|error| print::notice(error.summary()));
        }
        let (is_error, content) = (outcome.is_err(), outcome.unwrap_or_else(|error| error.envelope()));
        let mut result = json!({"content": [{"type": "text", "text": content.to_string()}], "isError": is_error});
        result["structuredContent"] = content;
        self.reply(call, result);
    }

    /// Tells the host about calls that are taking long, and returns when to do so next.
    fn report_progress(&mut self) -> Option<Instant> {
        let next = |call: &Call| call.started + PROGRESS_EVERY * (call.reports + 1);
        let watched = self.gateway.pending().filter(|call| call.progress_token.is_some());
        let report = |call: &mut Call| {
            if next(call) <= Instant::now() {
                call.reports = (call.started.elapsed().as_millis() / PROGRESS_EVERY.as_millis()) as u32;
                let message = format!("running for {} s", call.started.elapsed().as_secs());
                let params =
                    json!({"progressToken": call.progress_token, "progress": call.reports, "message": message});
                self.out.send(&rpc::notification("notifications/progress", params));
            }
            next(call)
        };
        watched.map(report).min()
    }
}

fn supported() -> Vec<&'static str> {
    [STATELESS].into_iter().chain(HANDSHAKEN).collect()
}

fn identity() -> Value {
    json!({"name": "realm", "title": "Realm", "version": VERSION})
}

fn listing(tool: &Tool) -> Value {
    let mut input = tool.input.document().clone();
    input.as_object_mut().into_iter().for_each(|schema| schema.retain(|key, _| key != "title" && key != "description"));
    // Clients check a failure's structured content against this schema too.
    let mut output = tool.output();
    output["properties"]["error"] = json!({"type": "object", "required": ["code", "reason", "retryable"]});
    if let Some(required) = output.as_object_mut().and_then(|schema| schema.remove("required")) {
        output["anyOf"] = json!([{"required": required}, {"required": ["error"]}]);
    }
    json!({
        "name": tool.name,
        "title": tool.describe("title"),
        "description": tool.describe("description"),
        "inputSchema": input,
        "outputSchema": output,
        "annotations": {
            "readOnlyHint": tool.effect == Effect::Reads,
            "destructiveHint": tool.effect == Effect::Mutates,
            "idempotentHint": !matches!(tool.name, "exec" | "job" | "edit"),
            "openWorldHint": tool.name == "exec",
        },
    })
}
