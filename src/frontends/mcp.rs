//! The MCP server, on standard input and output.

mod fit;

use super::multiplexer::{Delivery, Multiplexer, Reply};
use super::rpc::{self, INVALID_PARAMS, INVALID_REQUEST, Message, ServerInput, ServerOutput};
use super::{Invocation, print};
use crate::protocol::control::{Request, Stream};
use crate::protocol::tools::{TOOLS, Tool, ToolEffect};
use crate::protocol::{Result, VERSION};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

/// The revision of MCP that has no handshake: each request names its own version.
const STATELESS_REVISION: &str = "2026-07-28";
/// The revisions that begin with an `initialize` handshake, newest first.
const HANDSHAKE_REVISIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
/// MCP's error code.
const UNSUPPORTED_VERSION: i64 = -32022;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// How long a stateless client may cache the list of tools.
const CACHE_MS: u64 = 3_600_000;
/// Claude Code replaces a result of over 25,000 tokens, and a token is at least one byte.
const CLAUDE_CODE_RESULT_BYTES: usize = 24_000;
/// A call with this key in its `_meta` gets a command's output as it comes, in notifications of this method.
const OUTPUT_KEY: &str = "realm/output";
const OUTPUT_METHOD: &str = "notifications/realm/output";
const INSTRUCTIONS: &str = "These tools work in a sandbox around the user's project. Prefer them to any other way of running \
    commands or changing files. When a result lists `denials`, tell the user its fix: no tool can widen the sandbox.";

/// A request from the MCP client.
#[derive(Clone)]
struct McpRequest {
    /// `None` when nobody wants the answer: the client has cancelled, or this is the server's own `Up`.
    id: Option<Value>,
    is_stateless: bool,
    progress: Option<ProgressReports>,
}

#[derive(Clone)]
struct ProgressReports {
    token: Value,
    started: Instant,
    /// How many whole intervals had passed at the last report.
    intervals: u32,
}

impl ProgressReports {
    fn next_due(&self) -> Instant {
        self.started + PROGRESS_INTERVAL * (self.intervals + 1)
    }
}

struct McpServer<'a> {
    invocation: &'a Invocation,
    daemon: Multiplexer<'a, McpRequest>,
    output: ServerOutput,
    /// The most JSON that the client takes as one result, if that is known.
    result_bytes: Option<usize>,
}

pub fn run(invocation: &Invocation) -> Result<()> {
    let mut server = McpServer {
        invocation,
        daemon: Multiplexer::new(invocation),
        output: ServerOutput::default(),
        result_bytes: None,
    };
    // Starting the realm now saves the first tool call from waiting for it.
    let up = McpRequest { id: None, is_stateless: false, progress: None };
    server.daemon.request(&invocation.folder, Request::Up, up);

    let mut input = ServerInput::default();
    while !server.output.is_closed() && !input.is_past_deadline() {
        if input.is_closed() && server.daemon.is_idle() {
            break;
        }
        let deadline = [server.report_progress(), input.exit_deadline()].into_iter().flatten().min();
        let (replies, [has_input]) = server.daemon.wait([input.fd()], deadline)?;
        for reply in replies {
            match reply {
                Reply::Done(request, outcome) => server.on_daemon_answer(&request, outcome),
                Reply::Output(request, stream, text) => server.on_output(&request, stream, &text),
            }
        }
        if has_input {
            input.read().into_iter().for_each(|message| server.on_message(message));
        }
    }
    Ok(())
}

impl McpServer<'_> {
    fn on_message(&mut self, message: Message) {
        match message {
            Message::Request { id, method, params } => self.serve(&id, &method, params),
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                self.cancel(&params["requestId"]);
            }
            Message::Unparsed(unparsed) => {
                if let Some(refusal) = unparsed.refusal() {
                    self.output.send(&refusal);
                }
            }
            Message::Invalid(error) => self.output.send(&error),
            Message::Notification { .. } | Message::Response(_) => {}
        }
    }

    /// MCP wants no response, and no more progress, for a cancelled request.
    fn cancel(&mut self, id: &Value) {
        let is_cancelled = |request: &McpRequest| request.id.as_ref() == Some(id);
        self.daemon.cancel(is_cancelled);
        for request in self.daemon.pending().filter(|request| is_cancelled(request)) {
            request.id = None;
            request.progress = None;
        }
    }

    fn serve(&mut self, id: &Value, method: &str, params: Value) {
        let version = &params["_meta"]["io.modelcontextprotocol/protocolVersion"];
        if !version.is_null() && !revisions().iter().any(|known| version == known) {
            let mut error = rpc::failure(id, UNSUPPORTED_VERSION, "unsupported protocol version");
            error["error"]["data"] = json!({"supported": revisions(), "requested": version});
            return self.output.send(&error);
        }
        let clients = [&params["clientInfo"], &params["_meta"]["io.modelcontextprotocol/clientInfo"]];
        if clients.iter().any(|client| client["name"] == "claude-code") {
            self.result_bytes = Some(CLAUDE_CODE_RESULT_BYTES);
        }
        let progress_token = params["_meta"].get("progressToken").cloned();
        let request = McpRequest {
            id: Some(id.clone()),
            is_stateless: version == STATELESS_REVISION || method == "server/discover",
            progress: progress_token.map(|token| ProgressReports { token, started: Instant::now(), intervals: 0 }),
        };
        let capabilities = json!({"tools": {}});
        let mut result = match method {
            "tools/call" => return self.call_tool(id, params, request),
            "initialize" => {
                let agreed = HANDSHAKE_REVISIONS.into_iter().find(|known| params["protocolVersion"] == *known);
                json!({
                    "protocolVersion": agreed.unwrap_or(HANDSHAKE_REVISIONS[0]),
                    "capabilities": capabilities,
                    "serverInfo": server_info(),
                    "instructions": INSTRUCTIONS,
                })
            }
            "server/discover" => {
                json!({"supportedVersions": revisions(), "capabilities": capabilities, "instructions": INSTRUCTIONS})
            }
            "tools/list" => json!({"tools": TOOLS.iter().map(tool_definition).collect::<Vec<_>>()}),
            "ping" => json!({}),
            _ => return self.output.send(&rpc::unknown_method(id, method)),
        };
        if request.is_stateless && method != "ping" {
            result["ttlMs"] = CACHE_MS.into();
            result["cacheScope"] = "public".into();
        }
        self.respond(&request, result);
    }

    fn call_tool(&mut self, id: &Value, mut params: Value, request: McpRequest) {
        let tool = match Tool::named(params["name"].as_str().unwrap_or_default()) {
            Ok(tool) => tool,
            Err(error) => return self.output.send(&rpc::typed_failure(id, INVALID_PARAMS, &error)),
        };
        if self.daemon.pending().any(|other| other.id == request.id) {
            return self.output.send(&rpc::failure(id, INVALID_REQUEST, "that id is in use"));
        }
        let delivery = if params["_meta"][OUTPUT_KEY] == true { Delivery::Streamed } else { Delivery::WithResult };
        let input = params["arguments"].take();
        self.daemon.call_tool(&self.invocation.present_folder(), tool.name, input, delivery, request);
    }

    fn on_output(&mut self, request: &McpRequest, stream: Stream, text: &str) {
        if let Some(id) = &request.id {
            self.output
                .send(&rpc::notification(OUTPUT_METHOD, json!({"requestId": id, "stream": stream, "text": text})));
        }
    }

    fn on_daemon_answer(&mut self, request: &McpRequest, outcome: Result<Value>) {
        if let (None, Err(error)) = (&request.id, &outcome) {
            return print::notice(error.summary());
        }
        let is_error = outcome.is_err();
        let mut content = outcome.unwrap_or_else(|error| error.envelope());
        if let Some(limit) = self.result_bytes {
            fit::shrink(&mut content, limit);
        }
        let mut result = json!({"content": [{"type": "text", "text": content.to_string()}], "isError": is_error});
        result["structuredContent"] = content;
        self.respond(request, result);
    }

    fn respond(&mut self, request: &McpRequest, mut result: Value) {
        let Some(id) = &request.id else { return };
        if request.is_stateless {
            result["resultType"] = "complete".into();
            result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": server_info()});
        }
        self.output.send(&rpc::success(id, result));
    }

    /// Sends the progress notifications that are due. Returns when the next one is.
    fn report_progress(&mut self) -> Option<Instant> {
        for progress in self.daemon.pending().filter_map(|request| request.progress.as_mut()) {
            if progress.next_due() <= Instant::now() {
                let elapsed = progress.started.elapsed();
                progress.intervals = (elapsed.as_millis() / PROGRESS_INTERVAL.as_millis()) as u32;
                let message = format!("running for {} s", elapsed.as_secs());
                let params =
                    json!({"progressToken": progress.token, "progress": progress.intervals, "message": message});
                self.output.send(&rpc::notification("notifications/progress", params));
            }
        }
        self.daemon.pending().filter_map(|request| request.progress.as_ref()).map(ProgressReports::next_due).min()
    }
}

/// Every revision that the server speaks, newest first.
fn revisions() -> Vec<&'static str> {
    [STATELESS_REVISION].into_iter().chain(HANDSHAKE_REVISIONS).collect()
}

fn server_info() -> Value {
    json!({"name": "realm", "title": "Realm", "version": VERSION})
}

fn tool_definition(tool: &Tool) -> Value {
    let mut input = tool.input.document().clone();
    if let Some(schema) = input.as_object_mut() {
        schema.remove("title");
        schema.remove("description");
    }
    // Clients check a failure's structured content against the output schema too, so it must also admit an error.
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
            "readOnlyHint": tool.effect == ToolEffect::Reads,
            "destructiveHint": tool.effect == ToolEffect::Mutates,
            "idempotentHint": !matches!(tool.name, "exec" | "job" | "edit"),
            "openWorldHint": tool.name == "exec",
        },
    })
}
