//! Realm as a proxy between an editor and a real agent. It serves the agent's `fs/*` and `terminal/*` requests from the
//! realm, and passes everything else on. The agent's own process is not in the sandbox.

use super::content::tool_call_content;
use super::terminal::{self, AcpTerminal};
use crate::frontends::multiplexer::{Delivery, Multiplexer, Reply};
use crate::frontends::request::decode;
use crate::frontends::rpc::{self, INTERNAL_ERROR, Message, MessageReader, ServerInput, ServerOutput};
use crate::frontends::{Invocation, print};
use crate::protocol::control::Request;
use crate::protocol::error::Context;
use crate::protocol::limits::{CLOSING_GRACE, REMEMBERED_JOBS};
use crate::protocol::results::{ExecResult, ReadResult};
use crate::protocol::tools::Encoding;
use crate::protocol::{Code, Result, to_json};
use crate::sys::{best_effort, wait};
use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Instant;

/// ACP's error code.
const RESOURCE_NOT_FOUND: i64 = -32002;
const QUEUED_MESSAGES: usize = 256;
/// How long one call of the `job` tool waits for a terminal's next output.
const OUTPUT_WAIT_MS: u64 = 120_000;
/// The editor's requests that the proxy must read or rewrite, and so cannot pass on unparsed.
const INSPECTED_METHODS: [&str; 5] = ["initialize", "session/new", "session/load", "session/resume", "session/fork"];

/// Why the proxy made a request of the daemon. Each `id` is that of the agent's request, which is still unanswered.
#[derive(Clone)]
enum ProxyCall {
    StartRealm,
    ReadFile { id: Value, extent: ReadExtent },
    WriteFile { id: Value },
    CreateTerminal { id: Value, folder: PathBuf, output_limit: Option<u64> },
    StopTerminal { id: Value, terminal: String },
    AwaitOutput { terminal: String },
}

#[derive(Clone, Copy, PartialEq)]
enum ReadExtent {
    ToEnd,
    SomeLines,
}

struct AcpProxy<'a> {
    daemon: Multiplexer<'a, ProxyCall>,
    editor: ServerOutput,
    /// Lines for the agent's standard input. Dropping it closes that input.
    agent: Option<SyncSender<Vec<u8>>>,
    /// The folder of each session that the editor has asked for and the agent has not yet named, by the request's id.
    opening_sessions: HashMap<String, PathBuf>,
    /// The folder of each session, by the session's id.
    sessions: HashMap<String, PathBuf>,
    /// A terminal's id is the id of its job.
    terminals: HashMap<String, AcpTerminal>,
}

/// Runs until the agent or the editor has gone. Returns the agent's exit status.
pub fn run(invocation: &Invocation, program: &OsStr, arguments: &[OsString]) -> Result<u8> {
    let spawned = Command::new(program).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = spawned.or_code(Code::NotFound, program.display())?;
    let (agent_stdin, agent_stdout) = child.stdin.take().zip(child.stdout.take()).ok_or(Code::IoFailed)?;
    let mut proxy = AcpProxy {
        daemon: Multiplexer::new(invocation),
        editor: ServerOutput::default(),
        agent: Some(spawn_writer(agent_stdin)),
        opening_sessions: HashMap::new(),
        sessions: HashMap::new(),
        terminals: HashMap::new(),
    };

    let (mut from_editor, mut from_agent) = (ServerInput::default(), MessageReader::default());
    while !from_agent.has_ended() && !proxy.editor.is_closed() && !from_editor.is_past_deadline() {
        let inputs = [from_editor.fd(), Some(agent_stdout.as_fd())];
        let (replies, [editor_is_ready, agent_is_ready]) = proxy.daemon.wait(inputs, from_editor.exit_deadline())?;
        for reply in replies {
            if let Reply::Done(call, outcome) = reply {
                proxy.on_daemon_answer(call, outcome);
            }
        }
        if editor_is_ready {
            from_editor.read().into_iter().for_each(|message| proxy.on_editor_message(message));
            if from_editor.is_closed() {
                proxy.agent = None;
            }
        }
        if agent_is_ready {
            from_agent.read(&agent_stdout).into_iter().for_each(|message| proxy.on_agent_message(message));
        }
    }

    proxy.shut_down()?;
    let status = wait_or_kill(&mut child, from_editor.exit_deadline().unwrap_or(Instant::now() + CLOSING_GRACE))?;
    Ok(match status.code() {
        Some(code) => code as u8,
        // An agent that had to be killed after the editor left has not failed.
        None if from_editor.is_closed() => 0,
        None => 1,
    })
}

/// A thread writes to the agent. If the main loop did, it could block on an agent that is itself blocked writing.
fn spawn_writer(mut agent_stdin: ChildStdin) -> SyncSender<Vec<u8>> {
    let (sender, lines) = sync_channel::<Vec<u8>>(QUEUED_MESSAGES);
    std::thread::spawn(move || lines.iter().try_for_each(|line| agent_stdin.write_all(&line)));
    sender
}

fn wait_or_kill(agent: &mut Child, deadline: Instant) -> Result<ExitStatus> {
    let pidfd = rustix::process::pidfd_open(Pid::from_child(agent), PidfdFlags::empty()).doing("wait for the agent")?;
    if wait::ready(pidfd, PollFlags::IN, Some(deadline)).is_err() {
        best_effort(agent.kill(), "the agent may just have exited");
    }
    agent.wait().doing("wait for the agent")
}

fn is_served_by_realm(method: &str) -> bool {
    method.starts_with("fs/") || method.starts_with("terminal/")
}

impl AcpProxy<'_> {
    fn on_editor_message(&mut self, mut message: Message) {
        match &mut message {
            Message::Invalid(error) => return self.editor.send(error),
            Message::Unparsed(unparsed) if unparsed.method().is_some_and(|name| INSPECTED_METHODS.contains(&name)) => {
                if let Some(refusal) = unparsed.refusal() {
                    self.editor.send(&refusal);
                }
                return;
            }
            // The agent is told that the editor has files and terminals, since the proxy provides both.
            Message::Request { method, params, .. } if method == "initialize" && params.is_object() => {
                let capabilities = &mut params["clientCapabilities"];
                if !capabilities.is_object() {
                    *capabilities = json!({});
                }
                capabilities["fs"] = json!({"readTextFile": true, "writeTextFile": true});
                capabilities["terminal"] = true.into();
            }
            Message::Request { id, method, params } if method.starts_with("session/") && method != "session/list" => {
                if let Some(folder) = params["cwd"].as_str().map(PathBuf::from) {
                    self.daemon.request(&folder, Request::Up, ProxyCall::StartRealm);
                    // A fork names the old session. The id of the new one comes in the agent's response.
                    match params["sessionId"].as_str().filter(|_| method != "session/fork") {
                        Some(session) => self.sessions.insert(session.into(), folder),
                        None => self.opening_sessions.insert(id.to_string(), folder),
                    };
                }
            }
            _ => {}
        }
        self.send_to_agent(message.into_line());
    }

    fn on_agent_message(&mut self, mut message: Message) {
        match &mut message {
            Message::Invalid(error) => return self.send_to_agent(rpc::to_line(error)),
            Message::Unparsed(unparsed) if unparsed.method().is_some_and(is_served_by_realm) => {
                if let Some(refusal) = unparsed.refusal() {
                    self.send_to_agent(rpc::to_line(&refusal));
                }
                return;
            }
            Message::Request { id, method, params } if is_served_by_realm(method) => {
                if let Err(error) = self.serve(id, method, params) {
                    self.answer_agent(id, Err(error));
                }
                return;
            }
            Message::Request { params, .. } | Message::Notification { params, .. } => self.inline_terminals(params),
            Message::Response(response) => self.inspect_response(response),
            Message::Unparsed(_) => {}
        }
        self.editor.send_line(&message.into_line());
    }

    fn inspect_response(&mut self, response: &Value) {
        let result = &response["result"];
        if let Some(folder) = self.opening_sessions.remove(&response["id"].to_string())
            && let Some(session) = result["sessionId"].as_str()
        {
            self.sessions.insert(session.into(), folder);
        } else if result["protocolVersion"].as_u64() > Some(1) {
            print::notice("ACP 2 has no fs or terminal requests, so nothing of this agent's passes through the realm");
        }
    }

    /// Replaces each reference to one of Realm's terminals with its output, since the editor does not know its id.
    fn inline_terminals(&self, params: &mut Value) {
        for pointer in ["/update/content", "/toolCall/content"] {
            let Some(Value::Array(items)) = params.pointer_mut(pointer) else { continue };
            for item in items {
                if let Some(terminal) = item["terminalId"].as_str().and_then(|name| self.terminals.get(name)) {
                    *item = tool_call_content(&terminal.output);
                }
            }
        }
    }

    fn send_to_agent(&self, line: Vec<u8>) {
        if let Some(agent) = &self.agent {
            best_effort(agent.send(line), "an agent that has gone is noticed when its output ends");
        }
    }

    fn answer_agent(&self, id: &Value, outcome: Result<Value>) {
        let response = match outcome {
            Ok(result) => rpc::success(id, result),
            Err(error) if error.code == Code::NotFound => rpc::typed_failure(id, RESOURCE_NOT_FOUND, &error),
            Err(error) => rpc::typed_failure(id, INTERNAL_ERROR, &error),
        };
        self.send_to_agent(rpc::to_line(&response));
    }

    /// Answers an `fs/*` or `terminal/*` request, or starts the tool call that will answer it.
    fn serve(&mut self, id: &Value, method: &str, params: &Value) -> Result<()> {
        // The workspace is always the one that the editor named for the session, never one that the agent names.
        let folder = params["sessionId"].as_str().and_then(|session| self.sessions.get(session)).cloned();
        let folder = folder.ok_or_else(|| Code::NotFound.with("the editor opened no such session"))?;
        let (id, terminal) = (id.clone(), params["terminalId"].as_str().unwrap_or_default());
        match method {
            "fs/read_text_file" => {
                let first_line = params["line"].as_u64().unwrap_or(1);
                let mut input = json!({"path": params["path"], "offset": first_line.saturating_sub(1)});
                let mut extent = ReadExtent::ToEnd;
                if let Some(limit) = params["limit"].as_u64() {
                    input["limit"] = limit.into();
                    extent = ReadExtent::SomeLines;
                }
                self.call_tool(&folder, "read", input, ProxyCall::ReadFile { id, extent });
            }
            "fs/write_text_file" => {
                let input = json!({"path": params["path"], "content": params["content"]});
                self.call_tool(&folder, "write", input, ProxyCall::WriteFile { id });
            }
            "terminal/create" => {
                let output_limit = params["outputByteLimit"].as_u64();
                let call = ProxyCall::CreateTerminal { id, folder: folder.clone(), output_limit };
                self.call_tool(&folder, "exec", terminal::exec_input(params, &folder), call);
            }
            "terminal/kill" | "terminal/release" => {
                self.open_terminal(terminal)?.is_released = method == "terminal/release";
                self.stop_job(&folder, terminal, id);
            }
            "terminal/output" => {
                let result = self.open_terminal(terminal)?.output_result();
                self.answer_agent(&id, Ok(result));
            }
            "terminal/wait_for_exit" => {
                self.open_terminal(terminal)?.waiters.push(id);
                self.answer_waiters(terminal);
            }
            _ => self.send_to_agent(rpc::to_line(&rpc::unknown_method(&id, method))),
        }
        Ok(())
    }

    fn call_tool(&mut self, folder: &Path, tool: &str, input: Value, call: ProxyCall) {
        self.daemon.call_tool(folder, tool, input, Delivery::WithResult, call);
    }

    fn stop_job(&mut self, folder: &Path, terminal: &str, id: Value) {
        let call = ProxyCall::StopTerminal { id, terminal: terminal.into() };
        self.call_tool(folder, "job", json!({"action": "stop", "id": terminal}), call);
    }

    fn open_terminal(&mut self, name: &str) -> Result<&mut AcpTerminal> {
        let terminal = self.terminals.get_mut(name).filter(|terminal| !terminal.is_released);
        terminal.ok_or_else(|| Code::NotFound.with("there is no such terminal"))
    }

    fn on_daemon_answer(&mut self, call: ProxyCall, outcome: Result<Value>) {
        match call {
            ProxyCall::StartRealm => match outcome {
                Ok(_) => print::notice("realm active"),
                Err(error) => print::notice(format_args!("realm disconnected: {}", error.summary())),
            },
            ProxyCall::ReadFile { id, extent } => {
                self.answer_agent(&id, outcome.and_then(|answer| text_file_result(decode(&answer)?, extent)));
            }
            ProxyCall::WriteFile { id } => self.answer_agent(&id, outcome.map(|_| json!({}))),
            ProxyCall::CreateTerminal { id, folder, output_limit } => {
                let terminal = AcpTerminal::new(folder, output_limit);
                let result = outcome.and_then(|answer| self.add_terminal(decode(&answer)?, terminal));
                self.answer_agent(&id, result);
            }
            ProxyCall::AwaitOutput { terminal } => {
                self.update_terminal(&terminal, outcome);
                self.await_output(&terminal);
            }
            ProxyCall::StopTerminal { id, terminal } => {
                self.update_terminal(&terminal, outcome);
                self.answer_agent(&id, Ok(json!({})));
            }
        }
    }

    /// Returns the result of `terminal/create`.
    fn add_terminal(&mut self, started: ExecResult, terminal: AcpTerminal) -> Result<Value> {
        let ExecResult::InBackground { job_id } = started else {
            return Err(Code::DaemonUnreachable.with("read its answer: it names no job"));
        };
        if self.terminals.len() > REMEMBERED_JOBS {
            self.terminals.retain(|_, terminal| !terminal.is_released);
        }
        self.terminals.insert(job_id.clone(), terminal);
        self.await_output(&job_id);
        Ok(json!({"terminalId": job_id}))
    }

    /// Asks for the next output of a terminal whose job is still running.
    fn await_output(&mut self, name: &str) {
        let Some(AcpTerminal { exit: None, folder, .. }) = self.terminals.get(name) else { return };
        let input = json!({"action": "output", "id": name, "waitMs": OUTPUT_WAIT_MS});
        self.call_tool(&folder.clone(), "job", input, ProxyCall::AwaitOutput { terminal: name.into() });
    }

    fn update_terminal(&mut self, name: &str, outcome: Result<Value>) {
        if let Some(terminal) = self.terminals.get_mut(name) {
            terminal.update(outcome.and_then(|answer| decode(&answer)));
        }
        self.answer_waiters(name);
    }

    /// Answers the `terminal/wait_for_exit` requests of a terminal, if its job has ended.
    fn answer_waiters(&mut self, name: &str) {
        let Some(AcpTerminal { exit: Some(exit), waiters, .. }) = self.terminals.get_mut(name) else { return };
        let result = to_json(exit);
        for id in std::mem::take(waiters) {
            self.answer_agent(&id, Ok(result.clone()));
        }
    }

    /// Closes the agent's input and stops its running terminals, which must not outlive it.
    fn shut_down(mut self) -> Result<()> {
        self.agent = None;
        for (name, terminal) in std::mem::take(&mut self.terminals) {
            if terminal.exit.is_none() {
                self.stop_job(&terminal.folder, &name, Value::Null);
            }
        }
        let deadline = Instant::now() + CLOSING_GRACE;
        while !self.daemon.is_idle() && Instant::now() < deadline {
            self.daemon.wait([], Some(deadline))?;
        }
        Ok(())
    }
}

/// The result of `fs/read_text_file`.
fn text_file_result(read: ReadResult, extent: ReadExtent) -> Result<Value> {
    if read.encoding != Encoding::Utf8 {
        return Err(Code::NotAFile.with("it is not UTF-8 text"));
    }
    // ACP cannot say that content was cut, and an agent that took part of a file for the whole could write that back.
    if read.truncated && extent == ReadExtent::ToEnd {
        return Err(Code::LimitExceeded
            .with("the file is over 1 MiB")
            .fix("read it in parts, with `line` and `limit`"));
    }
    Ok(json!({"content": read.content}))
}
