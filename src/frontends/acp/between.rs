//! Realm between an editor and a real agent. The agent's `fs/*` and `terminal/*` requests are served from the realm,
//! and everything else is passed on. The agent's own process is not in the sandbox.

use super::content;
use super::terminal::{self, Terminal};
use crate::frontends::gateway::{Event, GRACE, Gateway};
use crate::frontends::rpc::{self, INTERNAL_ERROR, Message, Reader, Writer};
use crate::frontends::{Invocation, print};
use crate::protocol::control::Request;
use crate::protocol::error::Context;
use crate::protocol::limits::REMEMBERED_JOBS;
use crate::protocol::{Code, Result};
use crate::sys::best_effort;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Instant;

const NOT_FOUND: i64 = -32002;
const QUEUED_MESSAGES: usize = 256;

#[derive(Clone)]
enum Call {
    Up,
    /// Each of these holds the id of the agent's request.
    Read {
        id: Value,
        wants_all: bool,
    },
    Write(Value),
    Create(Value, PathBuf, Option<u64>),
    Stop(Value, String),
    /// Waiting for a terminal's next output.
    Follow(String),
}

struct Between<'a> {
    gateway: Gateway<'a, Call>,
    editor: Writer,
    agent: Option<SyncSender<Value>>,
    /// The folder of each `session/new` that is unanswered, by its id.
    opening: HashMap<String, PathBuf>,
    sessions: HashMap<String, PathBuf>,
    terminals: HashMap<String, Terminal>,
}

pub fn run(here: &Invocation, command: &[OsString]) -> Result<u8> {
    let started = Command::new(&command[0]).args(&command[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = started.or_code(Code::NotFound, command[0].display())?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(Code::IoFailed)?;
    // A thread writes to the agent, which may itself be blocked writing to us.
    let (agent, queue) = sync_channel::<Value>(QUEUED_MESSAGES);
    std::thread::spawn(move || queue.iter().try_for_each(|message| input.write_all(format!("{message}\n").as_bytes())));

    let (editor, opening, sessions, terminals) = Default::default();
    let mut between = Between { gateway: Gateway::new(here), editor, agent: Some(agent), opening, sessions, terminals };
    let (mut from_editor, mut from_agent, mut closing) = (Reader::default(), Reader::default(), None::<Instant>);
    let mut is_agent_open = true;
    while is_agent_open && !between.editor.is_closed && closing.is_none_or(|at| Instant::now() < at) {
        let sources = [closing.is_none().then(rustix::stdio::stdin), Some(output.as_fd())];
        let (events, [editor_spoke, agent_spoke]) = between.gateway.wait(sources, closing)?;
        for event in events {
            if let Event::Done(call, outcome) = event {
                between.done(call, outcome);
            }
        }
        if editor_spoke {
            let (messages, is_open) = from_editor.read(std::io::stdin());
            messages.into_iter().for_each(|message| between.hear_editor(message));
            if !is_open {
                (between.agent, closing) = (None, Some(Instant::now() + GRACE));
            }
        }
        if agent_spoke {
            let (messages, is_open) = from_agent.read(&output);
            messages.into_iter().for_each(|message| between.hear_agent(message));
            is_agent_open = is_open;
        }
    }
    between.stop_terminals()?;
    let exit =
        rustix::process::pidfd_open(rustix::process::Pid::from_child(&child), rustix::process::PidfdFlags::empty())
            .doing("wait for the agent")?;
    if crate::sys::wait::ready(exit, rustix::event::PollFlags::IN, Some(closing.unwrap_or(Instant::now() + GRACE)))
        .is_err()
    {
        best_effort(child.kill(), "it may just have exited");
    }
    Ok(child.wait().doing("wait for the agent")?.code().map_or(u8::from(closing.is_none()), |code| code as u8))
}

impl Between<'_> {
    fn tell_agent(&mut self, message: Value) {
        best_effort(self.agent.as_ref().map(|agent| agent.send(message)).transpose(), "its end is seen on its output");
    }

    fn hear_editor(&mut self, mut message: Message) {
        match &mut message {
            Message::Invalid(error) => return self.editor.send(error),
            Message::Request { method, params, .. } if method == "initialize" && params.is_object() => {
                if !params["clientCapabilities"].is_object() {
                    params["clientCapabilities"] = json!({});
                }
                params["clientCapabilities"]["fs"] = json!({"readTextFile": true, "writeTextFile": true});
                params["clientCapabilities"]["terminal"] = true.into();
            }
            Message::Request { id, method, params } if method.starts_with("session/") && method != "session/list" => {
                if let Some(folder) = params["cwd"].as_str().map(PathBuf::from) {
                    self.gateway.request(&folder, Request::Up, Call::Up);
                    match params["sessionId"].as_str().filter(|_| method != "session/fork") {
                        Some(session) => self.sessions.insert(session.into(), folder),
                        None => self.opening.insert(id.to_string(), folder),
                    };
                }
            }
            _ => {}
        }
        self.tell_agent(message.into_value());
    }

    fn hear_agent(&mut self, mut message: Message) {
        match &mut message {
            Message::Invalid(error) => return self.tell_agent(error.take()),
            Message::Request { id, method, params } if method.starts_with("fs/") || method.starts_with("terminal/") => {
                return self.serve(id, method, params).unwrap_or_else(|error| self.answer(id, Err(error)));
            }
            Message::Response(response) => {
                if let Some((folder, session)) =
                    self.opening.remove(&response["id"].to_string()).zip(response["result"]["sessionId"].as_str())
                {
                    self.sessions.insert(session.into(), folder);
                } else if response["result"]["protocolVersion"].as_u64() > Some(1) {
                    print::notice(
                        "ACP 2 has no fs or terminal requests, so nothing of this agent's passes through the realm",
                    );
                }
            }
            Message::Request { params, .. } | Message::Notification { params, .. } => {
                // The editor has never heard of these terminals, so it is shown their text.
                for place in ["/update/content", "/toolCall/content"] {
                    for item in params.pointer_mut(place).and_then(Value::as_array_mut).into_iter().flatten() {
                        if let Some(terminal) = item["terminalId"].as_str().and_then(|name| self.terminals.get(name)) {
                            *item = content(&terminal.output);
                        }
                    }
                }
            }
        }
        self.editor.send(&message.into_value());
    }

    fn answer(&mut self, id: &Value, outcome: Result<Value>) {
        self.tell_agent(match outcome {
            Ok(result) => rpc::success(id, result),
            Err(error) => {
                rpc::typed_failure(id, if error.code == Code::NotFound { NOT_FOUND } else { INTERNAL_ERROR }, &error)
            }
        });
    }

    /// The folder is always the one that the editor named for the session, never one that the agent names.
    fn serve(&mut self, id: &Value, method: &str, params: &Value) -> Result<()> {
        let folder = params["sessionId"].as_str().and_then(|session| self.sessions.get(session)).cloned();
        let folder = folder.ok_or_else(|| Code::NotFound.with("the editor opened no such session"))?;
        let name = params["terminalId"].as_str().unwrap_or_default();
        let terminal = self
            .terminals
            .get_mut(name)
            .filter(|terminal| !terminal.is_released)
            .ok_or_else(|| Code::NotFound.with("there is no such terminal"));
        let (tool, input, call) = match method {
            "fs/read_text_file" => {
                let mut input =
                    json!({"path": params["path"], "offset": params["line"].as_u64().unwrap_or(1).saturating_sub(1)});
                params["limit"].as_u64().into_iter().for_each(|limit| input["limit"] = limit.into());
                ("read", input, Call::Read { id: id.clone(), wants_all: !params["limit"].is_u64() })
            }
            "fs/write_text_file" => {
                ("write", json!({"path": params["path"], "content": params["content"]}), Call::Write(id.clone()))
            }
            "terminal/create" => (
                "exec",
                terminal::exec_input(params, &folder),
                Call::Create(id.clone(), folder.clone(), params["outputByteLimit"].as_u64()),
            ),
            "terminal/kill" | "terminal/release" => {
                terminal?.is_released = method == "terminal/release";
                ("job", json!({"action": "stop", "id": name}), Call::Stop(id.clone(), name.into()))
            }
            "terminal/output" => {
                return terminal.map(|terminal| terminal.report()).map(|report| self.answer(id, Ok(report)));
            }
            "terminal/wait_for_exit" => {
                return terminal.map(|terminal| terminal.waiters.push(id.clone())).map(|()| self.wake(name));
            }
            _ => {
                self.tell_agent(rpc::unknown_method(id, method));
                return Ok(());
            }
        };
        self.gateway.call(&folder, tool, input, false, call);
        Ok(())
    }

    fn wake(&mut self, name: &str) {
        if let Some(Terminal { exit: Some(exit), waiters, .. }) = self.terminals.get_mut(name) {
            let exit = exit.clone();
            std::mem::take(waiters).iter().for_each(|id| self.answer(id, Ok(exit.clone())));
        }
    }

    fn follow(&mut self, name: String) {
        if let Some(terminal) = self.terminals.get(&name).filter(|terminal| terminal.exit.is_none()) {
            self.gateway.call(
                &terminal.folder,
                "job",
                json!({"action": "output", "id": name, "waitMs": 120_000}),
                false,
                Call::Follow(name),
            );
        }
    }

    fn done(&mut self, call: Call, outcome: Result<Value>) {
        match call {
            Call::Up => print::notice(
                outcome
                    .map_or_else(|error| format!("realm disconnected: {}", error.summary()), |_| "realm active".into()),
            ),
            Call::Write(id) => self.answer(&id, outcome.map(|_| json!({}))),
            Call::Read { id, wants_all } => {
                // An agent that took part of a file for the whole could write that back.
                let whole =
                    outcome.and_then(|result| match (&result["encoding"], result["truncated"] == true && wants_all) {
                        (encoding, _) if encoding != "utf8" => Err(Code::NotAFile.with("it is not UTF-8 text")),
                        (_, true) => Err(Code::LimitExceeded
                            .with("the file is over 1 MiB")
                            .fix("read it in parts, with `line` and `limit`")),
                        _ => Ok(json!({"content": result["content"]})),
                    });
                self.answer(&id, whole);
            }
            Call::Create(id, folder, limit) => {
                if self.terminals.len() > REMEMBERED_JOBS {
                    self.terminals.retain(|_, terminal| !terminal.is_released);
                }
                let name = outcome.map(|result| result["jobId"].as_str().unwrap_or_default().to_owned());
                if let Ok(name) = &name {
                    self.terminals.insert(name.clone(), Terminal::new(folder, limit));
                    self.follow(name.clone());
                }
                self.answer(&id, name.map(|name| json!({"terminalId": name})));
            }
            Call::Follow(name) => {
                self.absorb(&name, &outcome);
                self.follow(name);
            }
            Call::Stop(id, name) => {
                self.absorb(&name, &outcome);
                self.answer(&id, Ok(json!({})));
            }
        }
    }

    fn absorb(&mut self, name: &str, outcome: &Result<Value>) {
        self.terminals.get_mut(name).into_iter().for_each(|terminal| terminal.absorb(outcome));
        self.wake(name);
    }

    /// A terminal belongs to its agent, and does not outlive it.
    fn stop_terminals(&mut self) -> Result<()> {
        self.agent = None;
        for (name, terminal) in self.terminals.drain().filter(|(_, terminal)| terminal.exit.is_none()) {
            self.gateway.call(&terminal.folder, "job", json!({"action": "stop", "id": name}), false, Call::Up);
        }
        let deadline = Instant::now() + GRACE;
        while !self.gateway.is_idle() && Instant::now() < deadline {
            self.gateway.wait([], Some(deadline))?;
        }
        Ok(())
    }
}
