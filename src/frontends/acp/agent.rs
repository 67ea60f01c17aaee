//! Realm as an ACP agent, in versions 1 and 2 of the protocol. It has no model: each prompt is one slash command.

use super::content::{keep_end, text_block, tool_call_content};
use super::slash;
use crate::frontends::Invocation;
use crate::frontends::multiplexer::{Delivery, Multiplexer, Reply};
use crate::frontends::rpc::{self, INTERNAL_ERROR, INVALID_PARAMS, Message, ServerInput, ServerOutput};
use crate::protocol::control::Request;
use crate::protocol::limits::{CAPTURE_BYTES, SESSIONS};
use crate::protocol::text::{hex, shorten};
use crate::protocol::{Code, Result, VERSION};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

const NEWEST_VERSION: u64 = 2;
/// ACP's error code.
const REQUEST_CANCELLED: i64 = -32800;
/// Many ACP sessions may share one workspace, and so one of the daemon's sessions.
const ACP_SESSIONS: usize = 8 * SESSIONS;
/// How much of a running command's output each update shows, in version 1.
const LIVE_OUTPUT_BYTES: usize = CAPTURE_BYTES / 16;

/// An editor's request that is waiting for the daemon.
#[derive(Clone)]
struct EditorRequest {
    id: Value,
    session: String,
    kind: EditorRequestKind,
}

#[derive(Clone)]
enum EditorRequestKind {
    /// `session/new` or `session/resume`, which waits for the realm to be up.
    OpenSession { folder: PathBuf },
    /// `_realm/tool`.
    Tool,
    /// `session/prompt`.
    Prompt { tool_call_id: String, tool: &'static str },
}

struct AcpAgent<'a> {
    invocation: &'a Invocation,
    daemon: Multiplexer<'a, EditorRequest>,
    editor: ServerOutput,
    /// The version of ACP agreed with the editor.
    version: u64,
    /// The folder of each session, by the session's id.
    sessions: BTreeMap<String, PathBuf>,
    /// The output so far of each running tool call. In version 1 an update replaces the content, and cannot add to it.
    live_output: HashMap<String, String>,
    last_id: u64,
}

pub fn run(invocation: &Invocation) -> Result<()> {
    let mut agent = AcpAgent {
        invocation,
        daemon: Multiplexer::new(invocation),
        editor: ServerOutput::default(),
        version: 1,
        sessions: BTreeMap::new(),
        live_output: HashMap::new(),
        last_id: 0,
    };
    let mut input = ServerInput::default();
    while !agent.editor.is_closed() && !input.is_past_deadline() {
        if input.is_closed() && agent.daemon.is_idle() {
            break;
        }
        let (replies, [has_input]) = agent.daemon.wait([input.fd()], input.exit_deadline())?;
        for reply in replies {
            match reply {
                Reply::Output(request, _, text) => agent.on_output(&request, &text),
                Reply::Done(request, outcome) => agent.on_daemon_answer(&request, outcome),
            }
        }
        if has_input {
            input.read().into_iter().for_each(|message| agent.on_editor_message(message));
        }
    }
    Ok(())
}

impl AcpAgent<'_> {
    fn on_editor_message(&mut self, message: Message) {
        match message {
            Message::Request { id, method, params } => {
                if let Err(error) = self.serve(id.clone(), &method, params) {
                    self.editor.send(&rpc::typed_failure(&id, INVALID_PARAMS, &error));
                }
            }
            Message::Notification { method, params } => match method.as_str() {
                "session/cancel" => self.daemon.cancel(|request| params["sessionId"] == request.session),
                "$/cancel_request" => self.daemon.cancel(|request| params["requestId"] == request.id),
                _ => {}
            },
            Message::Unparsed(unparsed) => {
                if let Some(refusal) = unparsed.refusal() {
                    self.editor.send(&refusal);
                }
            }
            Message::Invalid(error) => self.editor.send(&error),
            Message::Response(_) => {}
        }
    }

    /// Answers a request, or makes the request of the daemon that will answer it.
    fn serve(&mut self, id: Value, method: &str, params: Value) -> Result<()> {
        let session = params["sessionId"].as_str().unwrap_or_default().to_owned();
        let response = match method {
            "initialize" => rpc::success(&id, self.initialize(&params)),
            "session/new" => {
                return self.open_session(id, hex(&crate::sys::random::<8>().unwrap_or_default()), &params);
            }
            "session/resume" => return self.open_session(id, session, &params),
            "session/list" => rpc::success(&id, self.list_sessions(&params)),
            "session/close" => {
                self.daemon.cancel(|request| request.session == session);
                self.sessions.remove(&session);
                rpc::success(&id, json!({}))
            }
            "session/prompt" => return self.prompt(id, session, &params["prompt"]),
            "_realm/tool" => return self.call_tool(id, session, params),
            _ => rpc::unknown_method(&id, method),
        };
        self.editor.send(&response);
        Ok(())
    }

    fn initialize(&mut self, params: &Value) -> Value {
        let asked = params["protocolVersion"].as_u64();
        self.version = asked.filter(|version| (1..=NEWEST_VERSION).contains(version)).unwrap_or(NEWEST_VERSION);
        let info = json!({"name": "realm", "title": "Realm", "version": VERSION});
        match self.version {
            1 => json!({"protocolVersion": 1, "agentInfo": info, "agentCapabilities": {}, "authMethods": []}),
            version => json!({"protocolVersion": version, "info": info, "capabilities": {"session": {}}}),
        }
    }

    fn open_session(&mut self, id: Value, session: String, params: &Value) -> Result<()> {
        let folder = params["cwd"].as_str().map(PathBuf::from).filter(|folder| folder.is_absolute());
        let folder = folder.ok_or_else(|| Code::SchemaInvalid.with("`cwd` must be an absolute path"))?;
        if self.sessions.len() >= ACP_SESSIONS {
            return Err(Code::TooBusy.with("too many ACP sessions are open"));
        }
        let kind = EditorRequestKind::OpenSession { folder: folder.clone() };
        self.daemon.request(&folder, Request::Up, EditorRequest { id, session, kind });
        Ok(())
    }

    fn list_sessions(&self, params: &Value) -> Value {
        let is_wanted = |folder: &PathBuf| params["cwd"].as_str().is_none_or(|wanted| *folder == *wanted);
        let wanted = self.sessions.iter().filter(|(_, folder)| is_wanted(folder));
        let sessions: Vec<Value> = wanted.map(|(id, folder)| json!({"sessionId": id, "cwd": folder})).collect();
        json!({"sessions": sessions})
    }

    fn folder_of(&self, session: &str) -> Result<PathBuf> {
        let folder = self.sessions.get(session).cloned();
        folder.ok_or_else(|| Code::NotFound.with(format_args!("session `{}`", shorten(session, 80))))
    }

    fn call_tool(&mut self, id: Value, session: String, mut params: Value) -> Result<()> {
        let folder = if session.is_empty() { self.invocation.folder.clone() } else { self.folder_of(&session)? };
        let mut take_either =
            |keys: [&str; 2]| keys.into_iter().find_map(|key| params.get_mut(key).map(Value::take)).unwrap_or_default();
        let (name, input) = (take_either(["name", "tool"]), take_either(["input", "arguments"]));
        let request = EditorRequest { id, session, kind: EditorRequestKind::Tool };
        self.daemon.call_tool(&folder, name.as_str().unwrap_or_default(), input, Delivery::WithResult, request);
        Ok(())
    }

    fn prompt(&mut self, id: Value, session: String, prompt: &Value) -> Result<()> {
        let folder = self.folder_of(&session)?;
        let blocks = prompt.as_array().ok_or_else(|| Code::SchemaInvalid.with("`prompt` must be a list"))?;
        let text: String = blocks.iter().filter_map(|block| block["text"].as_str()).collect();
        // Version 2 acknowledges a prompt at once. Version 1 answers it when the turn ends.
        if self.version > 1 {
            let message_id = self.new_id("message");
            self.editor.send(&rpc::success(&id, json!({"messageId": message_id})));
            self.send_update(&session, "user_message", json!({"messageId": message_id, "content": prompt}));
            self.send_update(&session, "state_update", json!({"state": "running"}));
        }
        let (tool, input) = match slash::parse(&text) {
            Ok(command) => command,
            Err(error) => {
                self.end_turn(&id, &session, &error.to_string(), "end_turn");
                return Ok(());
            }
        };
        let tool_call_id = self.new_id("call");
        let acp_kind = match tool.name {
            "exec" | "job" => "execute",
            "write" | "edit" => "edit",
            "glob" => "search",
            _ => "read",
        };
        let started = json!({
            "toolCallId": tool_call_id,
            "title": shorten(text.trim(), 120),
            "kind": acp_kind,
            "status": "in_progress",
            "rawInput": input,
        });
        self.send_update(&session, if self.version == 1 { "tool_call" } else { "tool_call_update" }, started);
        let request = EditorRequest { id, session, kind: EditorRequestKind::Prompt { tool_call_id, tool: tool.name } };
        self.daemon.call_tool(&folder, tool.name, input, Delivery::Streamed, request);
        Ok(())
    }

    fn on_output(&mut self, request: &EditorRequest, text: &str) {
        let EditorRequestKind::Prompt { tool_call_id, .. } = &request.kind else { return };
        if self.version > 1 {
            let chunk = json!({"toolCallId": tool_call_id, "content": tool_call_content(text)});
            return self.send_update(&request.session, "tool_call_content_chunk", chunk);
        }
        let output = self.live_output.entry(tool_call_id.clone()).or_default();
        output.push_str(text);
        keep_end(output, LIVE_OUTPUT_BYTES);
        let update = json!({"toolCallId": tool_call_id, "content": [tool_call_content(output)]});
        self.send_update(&request.session, "tool_call_update", update);
    }

    fn on_daemon_answer(&mut self, request: &EditorRequest, outcome: Result<Value>) {
        let EditorRequest { id, session, kind } = request;
        match (kind, outcome) {
            (EditorRequestKind::Prompt { tool_call_id, tool }, outcome) => {
                self.finish_prompt(request, tool_call_id, tool, outcome);
            }
            (_, Err(error)) if error.code == Code::Cancelled => {
                self.editor.send(&rpc::typed_failure(id, REQUEST_CANCELLED, &error));
            }
            (EditorRequestKind::Tool, outcome) => {
                self.editor.send(&rpc::success(id, outcome.unwrap_or_else(|error| error.envelope())));
            }
            (EditorRequestKind::OpenSession { .. }, Err(error)) => {
                self.editor.send(&rpc::typed_failure(id, INTERNAL_ERROR, &error));
            }
            (EditorRequestKind::OpenSession { folder }, Ok(_)) => {
                self.sessions.insert(session.clone(), folder.clone());
                self.editor.send(&rpc::success(id, json!({"sessionId": session})));
                let commands = json!({"availableCommands": slash::available_commands(self.version)});
                self.send_update(session, "available_commands_update", commands);
            }
        }
    }

    fn finish_prompt(&mut self, request: &EditorRequest, tool_call_id: &str, tool: &str, outcome: Result<Value>) {
        self.live_output.remove(tool_call_id);
        let stop_reason = match &outcome {
            Err(error) if error.code == Code::Cancelled => "cancelled",
            _ => "end_turn",
        };
        let (status, text, raw_output) = match outcome {
            Ok(result) if slash::is_failure(tool, &result) => ("failed", slash::render(tool, &result), result),
            Ok(result) => ("completed", slash::render(tool, &result), result),
            Err(error) => ("failed", error.to_string(), error.envelope()),
        };
        let content = [tool_call_content(&text)];
        let update = json!({"toolCallId": tool_call_id, "status": status, "content": content, "rawOutput": raw_output});
        self.send_update(&request.session, "tool_call_update", update);
        self.end_turn(&request.id, &request.session, &text, stop_reason);
    }

    /// `id` is that of the `session/prompt` request, and `text` is the agent's reply to it.
    fn end_turn(&mut self, id: &Value, session: &str, text: &str, stop_reason: &str) {
        let message_id = self.new_id("message");
        self.send_update(session, "agent_message_chunk", json!({"messageId": message_id, "content": text_block(text)}));
        if self.version == 1 {
            return self.editor.send(&rpc::success(id, json!({"stopReason": stop_reason})));
        }
        let has_other_prompt = self
            .daemon
            .pending()
            .any(|other| other.session == session && matches!(other.kind, EditorRequestKind::Prompt { .. }));
        if !has_other_prompt {
            self.send_update(session, "state_update", json!({"state": "idle", "stopReason": stop_reason}));
        }
    }

    fn send_update(&mut self, session: &str, kind: &str, mut update: Value) {
        update["sessionUpdate"] = kind.into();
        self.editor.send(&rpc::notification("session/update", json!({"sessionId": session, "update": update})));
    }

    fn new_id(&mut self, prefix: &str) -> String {
        self.last_id += 1;
        format!("{prefix}-{}", self.last_id)
    }
}
