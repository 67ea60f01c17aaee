//! Realm as an ACP agent, in versions 1 and 2. Each prompt is one slash command.

use super::{content, slash, text};
use crate::frontends::Invocation;
use crate::frontends::gateway::{Event, Gateway};
use crate::frontends::rpc::{self, INTERNAL_ERROR, INVALID_PARAMS, Message, Writer};
use crate::protocol::control::Request;
use crate::protocol::limits::{CAPTURE_BYTES, SESSIONS};
use crate::protocol::text::{hex, shorten};
use crate::protocol::{Code, Result, VERSION};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

const NEWEST: u64 = 2;
const REQUEST_CANCELLED: i64 = -32800;

#[derive(Clone)]
enum Purpose {
    /// `session/new` or `session/resume`, waiting for the realm to be up.
    Attach(PathBuf),
    /// `_realm/tool`.
    Direct,
    Prompt {
        call: String,
        tool: &'static str,
    },
}

#[derive(Clone)]
struct Call {
    id: Value,
    session: String,
    purpose: Purpose,
}

struct Agent<'a> {
    here: &'a Invocation,
    gateway: Gateway<'a, Call>,
    out: Writer,
    version: u64,
    sessions: BTreeMap<String, PathBuf>,
    /// Version 1 replaces a call's content with each update, so the output so far is kept.
    shown: HashMap<String, String>,
    last_id: u64,
}

pub fn run(here: &Invocation) -> Result<()> {
    let (out, sessions, shown) = Default::default();
    let mut agent = Agent { here, gateway: Gateway::new(here), out, version: 1, sessions, shown, last_id: 0 };
    let mut input = rpc::Input::default();
    while !agent.out.is_closed && !input.is_over(agent.gateway.is_idle()) {
        let (events, [has_input]) = agent.gateway.wait([input.source()], input.closing)?;
        events.into_iter().for_each(|event| agent.hear(event));
        if has_input {
            input.read().into_iter().for_each(|message| agent.handle(message));
        }
    }
    Ok(())
}

impl Agent<'_> {
    fn handle(&mut self, message: Message) {
        match message {
            Message::Request { id, method, params } => match self.request(&id, &method, params) {
                Ok(None) => {}
                Ok(Some(message)) => self.out.send(&message),
                Err(error) => self.out.send(&rpc::typed_failure(&id, INVALID_PARAMS, &error)),
            },
            Message::Notification { method, params } => self.gateway.cancel(|call| match method.as_str() {
                "session/cancel" => params["sessionId"] == call.session,
                "$/cancel_request" => params["requestId"] == call.id,
                _ => false,
            }),
            Message::Invalid(error) => self.out.send(&error),
            Message::Response(_) => {}
        }
    }

    /// Returns the answer, unless it is to come later.
    fn request(&mut self, id: &Value, method: &str, mut params: Value) -> Result<Option<Value>> {
        let session = params["sessionId"].as_str().unwrap_or_default().to_owned();
        let folder = self
            .sessions
            .get(&session)
            .cloned()
            .ok_or_else(|| Code::NotFound.with(format_args!("session `{}`", shorten(&session, 80))));
        let call = |session, purpose| Call { id: id.clone(), session, purpose };
        let result = match method {
            "initialize" => {
                self.version = params["protocolVersion"]
                    .as_u64()
                    .filter(|version| (1..=NEWEST).contains(version))
                    .unwrap_or(NEWEST);
                let info = json!({"name": "realm", "title": "Realm", "version": VERSION});
                match self.version {
                    1 => json!({"protocolVersion": 1, "agentInfo": info, "agentCapabilities": {}, "authMethods": []}),
                    version => json!({"protocolVersion": version, "info": info, "capabilities": {"session": {}}}),
                }
            }
            "session/new" | "session/resume" => {
                let folder = params["cwd"].as_str().map(PathBuf::from).filter(|folder| folder.is_absolute());
                let folder = folder.ok_or_else(|| Code::SchemaInvalid.with("`cwd` must be an absolute path"))?;
                if self.sessions.len() >= 8 * SESSIONS {
                    return Err(Code::TooBusy.with("too many ACP sessions are open"));
                }
                let fresh = || hex(&crate::sys::random::<8>().unwrap_or_default());
                let session = if method == "session/new" { fresh() } else { session };
                self.gateway.request(&folder, Request::Up, call(session, Purpose::Attach(folder.clone())));
                return Ok(None);
            }
            "session/list" => {
                let chosen = self
                    .sessions
                    .iter()
                    .filter(|(_, folder)| params["cwd"].as_str().is_none_or(|only| **folder == *only));
                json!({"sessions": chosen.map(|(id, folder)| json!({"sessionId": id, "cwd": folder})).collect::<Vec<_>>()})
            }
            "session/close" => {
                self.gateway.cancel(|call| call.session == session);
                self.sessions.remove(&session);
                json!({})
            }
            "session/prompt" => {
                return self.prompt(call(session, Purpose::Direct), &folder?, &params["prompt"]).map(|()| None);
            }
            "_realm/tool" => {
                let folder = if session.is_empty() { self.here.folder.clone() } else { folder? };
                let mut either = |a: &str, b: &str| {
                    [a, b].into_iter().find_map(|key| params.get_mut(key).map(Value::take)).unwrap_or_default()
                };
                let (name, input) = (either("name", "tool"), either("input", "arguments"));
                self.gateway.call(
                    &folder,
                    name.as_str().unwrap_or_default(),
                    input,
                    false,
                    call(session, Purpose::Direct),
                );
                return Ok(None);
            }
            _ => return Ok(Some(rpc::unknown_method(id, method))),
        };
        Ok(Some(rpc::success(id, result)))
    }

    fn update(&mut self, session: &str, kind: &str, mut update: Value) {
        update["sessionUpdate"] = kind.into();
        self.out.send(&rpc::notification("session/update", json!({"sessionId": session, "update": update})));
    }

    fn fresh_id(&mut self, prefix: &str) -> String {
        self.last_id += 1;
        format!("{prefix}-{}", self.last_id)
    }

    fn prompt(&mut self, call: Call, folder: &std::path::Path, blocks: &Value) -> Result<()> {
        let list = blocks.as_array().ok_or_else(|| Code::SchemaInvalid.with("`prompt` must be a list"))?;
        let words: String = list.iter().filter_map(|block| block["text"].as_str()).collect();
        if self.version > 1 {
            let message = self.fresh_id("message");
            self.out.send(&rpc::success(&call.id, json!({"messageId": message})));
            self.update(&call.session, "user_message", json!({"messageId": message, "content": blocks}));
            self.update(&call.session, "state_update", json!({"state": "running"}));
        }
        match slash::parse(&words) {
            Err(error) => self.end_turn(&call, &error.to_string(), "end_turn"),
            Ok((tool, input)) => {
                let kind = match tool.name {
                    "exec" | "job" => "execute",
                    "write" | "edit" => "edit",
                    "glob" => "search",
                    _ => "read",
                };
                let id = self.fresh_id("call");
                let start = json!({"toolCallId": id, "title": shorten(words.trim(), 120), "kind": kind, "status": "in_progress", "rawInput": input});
                self.update(&call.session, if self.version == 1 { "tool_call" } else { "tool_call_update" }, start);
                self.gateway.call(
                    folder,
                    tool.name,
                    input,
                    true,
                    Call { purpose: Purpose::Prompt { call: id, tool: tool.name }, ..call },
                );
            }
        }
        Ok(())
    }

    fn end_turn(&mut self, call: &Call, words: &str, reason: &str) {
        let message = self.fresh_id("message");
        self.update(&call.session, "agent_message_chunk", json!({"messageId": message, "content": text(words)}));
        if self.version == 1 {
            self.out.send(&rpc::success(&call.id, json!({"stopReason": reason})));
        } else if !self
            .gateway
            .pending()
            .any(|other| other.session == call.session && matches!(other.purpose, Purpose::Prompt { .. }))
        {
            self.update(&call.session, "state_update", json!({"state": "idle", "stopReason": reason}));
        }
    }

    fn hear(&mut self, event: Event<Call>) {
        match event {
            Event::Output(Call { session, purpose: Purpose::Prompt { call, .. }, .. }, more) if self.version > 1 => {
                self.update(
                    &session,
                    "tool_call_content_chunk",
                    json!({"toolCallId": call, "content": content(&more)}),
                );
            }
            Event::Output(Call { session, purpose: Purpose::Prompt { call, .. }, .. }, more) => {
                let shown = self.shown.entry(call.clone()).or_default();
                shown.push_str(&more);
                shown.drain(..shown.ceil_char_boundary(shown.len().saturating_sub(CAPTURE_BYTES / 16)));
                let update = json!({"toolCallId": call, "content": [content(shown)]});
                self.update(&session, "tool_call_update", update);
            }
            Event::Output(..) => {}
            Event::Done(call, outcome) => self.done(&call, outcome),
        }
    }

    fn done(&mut self, call: &Call, outcome: Result<Value>) {
        let is_cancelled = outcome.as_ref().is_err_and(|error| error.code == Code::Cancelled);
        match (&call.purpose, outcome) {
            (Purpose::Prompt { call: id, tool }, outcome) => {
                self.shown.remove(id);
                let words = outcome.as_ref().map_or_else(ToString::to_string, |result| slash::render(tool, result));
                let has_passed = outcome
                    .as_ref()
                    .is_ok_and(|result| *tool != "exec" || result["exitCode"].as_u64().unwrap_or(0) == 0);
                let status = if has_passed { "completed" } else { "failed" };
                let raw = outcome.unwrap_or_else(|error| error.envelope());
                self.update(
                    &call.session,
                    "tool_call_update",
                    json!({"toolCallId": id, "status": status, "content": [content(&words)], "rawOutput": raw}),
                );
                self.end_turn(call, &words, if is_cancelled { "cancelled" } else { "end_turn" });
            }
            (_, Err(error)) if is_cancelled => self.out.send(&rpc::typed_failure(&call.id, REQUEST_CANCELLED, &error)),
            (Purpose::Direct, outcome) => {
                self.out.send(&rpc::success(&call.id, outcome.unwrap_or_else(|error| error.envelope())))
            }
            (Purpose::Attach(_), Err(error)) => self.out.send(&rpc::typed_failure(&call.id, INTERNAL_ERROR, &error)),
            (Purpose::Attach(folder), Ok(_)) => {
                self.sessions.insert(call.session.clone(), folder.clone());
                self.out.send(&rpc::success(&call.id, json!({"sessionId": call.session})));
                self.update(
                    &call.session,
                    "available_commands_update",
                    json!({"availableCommands": slash::listing(self.version)}),
                );
            }
        }
    }
}
