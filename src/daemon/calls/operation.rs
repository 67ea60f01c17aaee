//! Validating a request, and saying what it is about for the audit log.

use crate::daemon::allowed::AllowChange;
use crate::daemon::gate::Act;
use crate::policy::egress::AgentAccess;
use crate::policy::hosts::{AllowRule, DenyRule};
use crate::policy::secrets::Secret;
use crate::protocol::agent::{AgentEvent, AgentId};
use crate::protocol::control::{self, Allow, Env, HostToolCall, HostToolVerdict, Port, Reach, Request, Run, ToolCall};
use crate::protocol::control::{Answer, CommandKind, Destinations, ProcessRequest, Scope, SecretRequest};
use crate::protocol::error::Context;
use crate::protocol::fork::{BranchRequest, ForkRequest, Side};
use crate::protocol::grant::{Grant, GrantRequest};
use crate::protocol::held::{HeldAction, HeldRequest};
use crate::protocol::limits::DEFAULT_EXEC_TIMEOUT;
use crate::protocol::runner::Stdio;
use crate::protocol::text::{OsText, shorten};
use crate::protocol::tools::{self, Input, Tool};
use crate::protocol::watch::{IfClosed, Verdict, WatchRequest};
use crate::protocol::{Code, Result};
use crate::services::audit::redact;
use crate::workspace::commands::StartFolder;
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

const SUBJECT_CHARS: usize = 400;

/// A request that has been checked. It needs no file to do so.
pub struct Validated {
    pub operation: Result<Operation>,
    /// Absent for a request that is not audited.
    pub description: Option<Description>,
}

/// What a call is about, with nothing secret in it.
pub struct Description {
    pub tool: String,
    pub subject: String,
}

pub enum Operation {
    Status(IfDown),
    StatusAll,
    FollowPolicy,
    Down,
    DownAll,
    Unpublish(u16),
    Explain { argv: Vec<String>, stderr: String, folder: Option<PathBuf> },
    HostTool(HostToolCall),
    Work(Work, IfDown),
}

/// What a caller wants when the realm is not up.
#[derive(Clone, Copy, PartialEq)]
pub enum IfDown {
    /// Start it, or wait for the start that is under way.
    Start,
    Leave,
}

/// What a session does for a call that has been let through.
pub enum Work {
    /// Nothing but the start.
    Up,
    Command(CommandRequest),
    Job(tools::Job),
    Publish {
        port: u16,
        host_port: u16,
    },
    Allow(AllowChange, Scope),
    Grant(GrantRequest, Scope),
    Answer(Approval),
    AgentEvent(AgentId, AgentEvent),
    Processes(ProcessRequest),
    Files(FileWork),
    /// The verdict on an agent host's tool, where no path has to be checked.
    Verdict(Result<HostToolVerdict>),
}

pub enum Approval {
    AllowOnce(Vec<AllowRule>),
    Deny(Vec<DenyRule>),
}

pub enum FileWork {
    Read(tools::Read),
    List(tools::List),
    Glob(tools::Glob),
    Diff(tools::Diff),
    /// The text is the change's label in history.
    Write(tools::Write, String),
    Edit(tools::Edit, String),
    /// The verdict stands if the paths pass.
    HostTool(HostToolCall, HostToolVerdict),
    /// With the pack.
    Branch(BranchRequest, Option<OwnedFd>),
    /// With the file that the answer is written into.
    History(control::HistoryRequest, Option<OwnedFd>),
    Watch(WatchRequest, IfClosed, Option<OwnedFd>),
    Held(HeldRequest, Option<OwnedFd>),
    Fork(ForkRequest, Option<OwnedFd>),
}

pub struct CommandRequest {
    pub argv: Vec<OsText>,
    /// Its redacted command line.
    pub label: String,
    pub env: BTreeMap<String, String>,
    /// `None` is the caller's own folder.
    pub folder: Option<StartFolder>,
    pub timeout: Option<Duration>,
    pub output: Output,
    /// It came as a `script`, which the policy may forbid.
    pub is_script: bool,
    pub is_shell: bool,
    pub agent: Option<AgentRequest>,
}

pub struct AgentRequest {
    pub id: AgentId,
    pub access: AgentAccess,
}

pub enum Output {
    /// The caller's own pipes or terminal.
    Callers(Stdio, Vec<OwnedFd>),
    Captured {
        stdin: Option<String>,
        is_streamed: bool,
        is_job: bool,
    },
}

impl Operation {
    /// Whether it waits for its session to follow an edit of the policy. What ends or answers something never does.
    pub fn depends_on_policy(&self) -> bool {
        match self {
            Self::Work(work, _) => {
                !matches!(work, Work::Answer(_) | Work::Processes(_) | Work::Job(_) | Work::Allow(..))
            }
            Self::Status(_) | Self::FollowPolicy | Self::HostTool(_) => true,
            Self::StatusAll | Self::Down | Self::DownAll | Self::Unpublish(_) | Self::Explain { .. } => false,
        }
    }
}

impl Work {
    /// What the gate takes it for. `None` for work that goes ahead in any state and under any settings.
    pub fn act(&self) -> Option<Act> {
        match self {
            Self::Command(_) | Self::Publish { .. } => Some(Act::Command),
            Self::Files(FileWork::Write(..) | FileWork::Edit(..)) => Some(Act::Write),
            Self::Files(FileWork::Read(_) | FileWork::List(_) | FileWork::Glob(_) | FileWork::Diff(_)) => {
                Some(Act::Read)
            }
            Self::Up | Self::Job(_) => Some(Act::Read),
            Self::Files(FileWork::HostTool(..) | FileWork::History(..) | FileWork::Held(..) | FileWork::Fork(..))
            | Self::Files(FileWork::Branch(..) | FileWork::Watch(..))
            | Self::Allow(..)
            | Self::Grant(..)
            | Self::Answer(_)
            | Self::AgentEvent(..)
            | Self::Processes(_)
            | Self::Verdict(_) => None,
        }
    }
}

/// `caller` is the caller's environment, and `shell` the program that runs a `script`.
pub fn validate(request: Request, mut fds: Vec<OwnedFd>, caller: &Env, shell: &str) -> Validated {
    match request {
        Request::Up => unaudited(Operation::Work(Work::Up, IfDown::Start)),
        Request::Down => unaudited(Operation::Down),
        Request::DownAll => unaudited(Operation::DownAll),
        Request::StatusAll => unaudited(Operation::StatusAll),
        Request::Explain { argv, stderr, folder } => {
            unaudited(Operation::Explain { argv: words(&argv), stderr, folder: folder.map(|folder| folder.0.into()) })
        }
        Request::Tool(call) => validate_tool(&call, shell),
        Request::Run(run) => validate_run(run, fds, caller),
        Request::Allow(allow, scope) => validate_allow(allow, scope),
        Request::Secret(request, scope) => validate_secret(request, scope),
        Request::Grant(request, scope) => validate_grant(request, scope),
        Request::FollowPolicy => unaudited(Operation::FollowPolicy),
        Request::Answer(answer) => validate_answer(answer),
        Request::Port(Port::Remove { port }) => {
            audited("port", format!("--remove {port}"), Ok(Operation::Unpublish(port)))
        }
        Request::Port(Port::Publish { port, host_port }) => {
            let host_port = host_port.unwrap_or(port);
            let operation = Operation::Work(Work::Publish { port, host_port }, IfDown::Start);
            audited("port", format!("{port}:{host_port}"), Ok(operation))
        }
        Request::History(request) => {
            let undoing = match &request {
                control::HistoryRequest::Undo(undo) if !undo.dry_run => {
                    let tool = if undo.reach == Reach::OneEntry { "revert" } else { "undo" };
                    Some((tool, shorten(undo.selection.point.as_deref().unwrap_or_default(), SUBJECT_CHARS).into()))
                }
                _ => None,
            };
            let operation = Operation::Work(Work::Files(FileWork::History(request, fds.pop())), IfDown::Leave);
            match undoing {
                Some((tool, point)) => audited(tool, point, Ok(operation)),
                None => unaudited(operation),
            }
        }
        Request::Watch(request, if_closed) => validate_watch(request, if_closed, fds.pop()),
        Request::Held(request) => {
            let (action, paths) = (request.action, shorten(&words(&request.paths).join(" "), SUBJECT_CHARS).into());
            let operation = Operation::Work(Work::Files(FileWork::Held(request, fds.pop())), IfDown::Leave);
            match action {
                HeldAction::List => unaudited(operation),
                HeldAction::Accept | HeldAction::AcceptIfShown => audited("accept", paths, Ok(operation)),
                HeldAction::Reject => audited("reject", paths, Ok(operation)),
            }
        }
        Request::Fork(request) => validate_fork(request, fds.pop()),
        Request::AgentEvent(agent, event) => {
            let label = if let AgentEvent::ToolStart(tool) = &event { Some(tool.label.clone()) } else { None };
            let operation = Operation::Work(Work::AgentEvent(agent, event), IfDown::Leave);
            match label {
                Some(label) => audited("agent-tool", shorten(&label, SUBJECT_CHARS).into(), Ok(operation)),
                None => unaudited(operation),
            }
        }
        Request::Branch(request) => {
            let subject = shorten(&format!("{} --branch {}", request.name, request.branch), SUBJECT_CHARS).into();
            audited(
                "apply",
                subject,
                Ok(Operation::Work(Work::Files(FileWork::Branch(request, fds.pop())), IfDown::Leave)),
            )
        }
        Request::Processes(request) => {
            let operation = Operation::Work(Work::Processes(request), IfDown::Leave);
            match request {
                ProcessRequest::List => unaudited(operation),
                ProcessRequest::Kill(id) => audited("kill", id.to_string(), Ok(operation)),
            }
        }
        Request::HostTool(call) => {
            let paths = [&call.writes[..], &call.reads].concat().join(" ");
            let tool = shorten(&call.tool, 80).into_owned();
            audited(&tool, shorten(&paths, SUBJECT_CHARS).into(), Ok(Operation::HostTool(call)))
        }
    }
}

fn validate_watch(request: WatchRequest, if_closed: IfClosed, file: Option<OwnedFd>) -> Validated {
    let operation = Operation::Work(Work::Files(FileWork::Watch(request.clone(), if_closed, file)), IfDown::Leave);
    let WatchRequest::Settle { path, verdict, .. } = request else { return unaudited(operation) };
    let tool = if verdict == Verdict::Accept { "accept" } else { "reject" };
    audited(tool, shorten(&path, SUBJECT_CHARS).into(), Ok(operation))
}

fn unaudited(operation: Operation) -> Validated {
    Validated { operation: Ok(operation), description: None }
}

fn audited(tool: &str, subject: String, operation: Result<Operation>) -> Validated {
    Validated { operation, description: Some(Description { tool: tool.into(), subject }) }
}

pub fn words(argv: &[OsText]) -> Vec<String> {
    argv.iter().map(|word| word.lossy().into()).collect()
}

fn validate_tool(call: &ToolCall, shell: &str) -> Validated {
    let tool = match Tool::named(&call.name) {
        Ok(tool) => tool,
        Err(error) => return Validated { operation: Err(error), description: None },
    };
    let input = match tool.parse(&call.input) {
        Ok(input) => input,
        Err(error) => return audited(tool.name, String::new(), Err(error)),
    };
    let if_down = if call.attach { IfDown::Start } else { IfDown::Leave };
    let short = |text: &str| shorten(text, SUBJECT_CHARS).into_owned();
    let label = |path: &str| format!("{} {}", tool.name, short(path));
    let (subject, work) = match input {
        Input::Status(_) => return unaudited(Operation::Status(if_down)),
        Input::Retry(_) => return unaudited(Operation::Work(Work::Up, IfDown::Start)),
        Input::Exec(exec) => {
            let request = exec_request(exec, call.stream, shell);
            (request.label.clone(), Work::Command(request))
        }
        Input::Job(job) => {
            let subject = format!("{:?} {}", job.action, job.id.as_deref().unwrap_or_default());
            (short(&subject.to_lowercase()), Work::Job(job))
        }
        Input::Read(read) => (short(&read.path), Work::Files(FileWork::Read(read))),
        Input::List(list) => (short(list.path.as_deref().unwrap_or(".")), Work::Files(FileWork::List(list))),
        Input::Glob(glob) => (short(&glob.pattern), Work::Files(FileWork::Glob(glob))),
        Input::Diff(diff) => (short(diff.r#ref.as_deref().unwrap_or("start")), Work::Files(FileWork::Diff(diff))),
        Input::Write(write) => {
            let (subject, label) = (short(&write.path), label(&write.path));
            (subject, Work::Files(FileWork::Write(write, label)))
        }
        Input::Edit(edit) => {
            let (subject, label) = (short(&edit.path), label(&edit.path));
            (subject, Work::Files(FileWork::Edit(edit, label)))
        }
    };
    audited(tool.name, subject, Ok(Operation::Work(work, if_down)))
}

fn exec_request(exec: tools::Exec, is_streamed: bool, shell: &str) -> CommandRequest {
    let argv = match exec.script {
        Some(script) => vec![shell.into(), "-c".into(), script],
        None => exec.argv,
    };
    let values: Vec<&str> = exec.env.values().map(String::as_str).collect();
    let default_timeout = if exec.background { None } else { Some(DEFAULT_EXEC_TIMEOUT) };
    CommandRequest {
        label: redact::command(&argv, &values),
        argv: argv.into_iter().map(OsText::from).collect(),
        env: exec.env,
        folder: Some(exec.cwd.map_or(StartFolder::Root, StartFolder::Named)),
        timeout: exec.timeout_ms.map(Duration::from_millis).or(default_timeout),
        output: Output::Captured { stdin: exec.stdin, is_streamed, is_job: exec.background },
        is_script: exec.shell,
        is_shell: false,
        agent: None,
    }
}

/// The command line for the logs. The caller's shell may have put the value of one of its secrets into an argument.
pub fn label_of(argv: &[OsText], env: &BTreeMap<String, String>, caller: &Env) -> String {
    let secret_variables = caller.0.iter().filter(|(name, _)| redact::is_secret_name(&name.lossy()));
    let mut secrets: Vec<&str> = secret_variables.filter_map(|(_, value)| value.0.to_str()).collect();
    secrets.extend(env.values().map(String::as_str));
    redact::command(&words(argv), &secrets)
}

fn validate_run(run: Run, fds: Vec<OwnedFd>, caller: &Env) -> Validated {
    let is_shell = matches!(run.kind, CommandKind::Shell);
    let (label, agent) = match run.kind {
        CommandKind::Plain | CommandKind::Shell => (label_of(&run.argv, &run.env, caller), None),
        CommandKind::Agent(agent) => match serde_json::from_value(agent.access).or_code(Code::SchemaInvalid, "agent") {
            Ok(access) => (agent.name, Some(AgentRequest { id: agent.id, access })),
            Err(error) => return audited("agent", agent.name, Err(error)),
        },
    };
    let tool = if agent.is_some() { "agent" } else { "exec" };
    let request = CommandRequest {
        argv: run.argv,
        label: label.clone(),
        env: run.env,
        folder: None,
        timeout: run.timeout_ms.map(Duration::from_millis),
        output: Output::Callers(run.stdio, fds),
        is_script: false,
        is_shell,
        agent,
    };
    audited(tool, label, Ok(Operation::Work(Work::Command(request), IfDown::Start)))
}

fn parse_rules(hosts: &[String]) -> Result<Vec<AllowRule>> {
    hosts.iter().map(|host| AllowRule::parse(host).or_code(Code::SchemaInvalid, "allow")).collect()
}

fn rules_for(Destinations { hosts, address, private }: &Destinations) -> Result<Vec<AllowRule>> {
    Ok(parse_rules(hosts)?.into_iter().map(|rule| AllowRule { address: *address, private: *private, ..rule }).collect())
}

/// Audits a change to the stored hosts or secrets under `words`.
fn stored(tool: &str, words: String, change: Result<AllowChange>, scope: Scope) -> Validated {
    let operation = change.map(|change| Operation::Work(Work::Allow(change, scope), IfDown::Leave));
    audited(tool, scoped(&words, scope), operation)
}

fn scoped(words: &str, scope: Scope) -> String {
    shorten(&format!("{}{words}", if scope == Scope::Global { "--global " } else { "" }), SUBJECT_CHARS).into()
}

fn validate_allow(allow: Allow, scope: Scope) -> Validated {
    match allow {
        Allow::List => unaudited(Operation::Work(Work::Allow(AllowChange::List, scope), IfDown::Leave)),
        Allow::Add(added) => stored("allow", added.hosts.join(" "), rules_for(&added).map(AllowChange::Add), scope),
        Allow::Remove(hosts) => stored(
            "allow",
            format!("--remove {}", hosts.join(" ")),
            parse_rules(&hosts).map(AllowChange::Remove),
            scope,
        ),
    }
}

fn validate_secret(request: SecretRequest, scope: Scope) -> Validated {
    match request {
        SecretRequest::List => unaudited(Operation::Work(Work::Allow(AllowChange::ListSecrets, scope), IfDown::Leave)),
        SecretRequest::Remove(name) => {
            stored("secret", format!("remove {name}"), Ok(AllowChange::RemoveSecret(name)), scope)
        }
        SecretRequest::Add(entry) => {
            let secret = crate::policy::read_secret(entry);
            let hosts = |secret: &Secret| secret.rules().map(|rule| format!(" --host {rule}")).collect::<String>();
            let words = secret.as_ref().map_or("add".into(), |secret| format!("add {}{}", secret.name, hosts(secret)));
            stored("secret", words, secret.map(AllowChange::AddSecret), scope)
        }
    }
}

fn validate_fork(request: ForkRequest, file: Option<OwnedFd>) -> Validated {
    let description = match &request {
        ForkRequest::Make(name, ..) => Some(("fork", name.to_string())),
        ForkRequest::Apply(apply) if !apply.dry_run => {
            let side = apply.favoured.map(|side| if side == Side::Fork { "--theirs" } else { "--ours" }.into());
            let line: Vec<String> =
                [apply.name.to_string()].into_iter().chain(side).chain(words(&apply.paths)).collect();
            Some(("apply", shorten(&line.join(" "), SUBJECT_CHARS).into()))
        }
        ForkRequest::MarkConflicts(_) => Some(("apply", "--markers".into())),
        ForkRequest::AnnounceDrop(name) => Some(("drop", name.to_string())),
        _ => None,
    };
    let operation = Operation::Work(Work::Files(FileWork::Fork(request, file)), IfDown::Leave);
    match description {
        Some((tool, subject)) => audited(tool, subject, Ok(operation)),
        None => unaudited(operation),
    }
}

fn validate_grant(request: GrantRequest, scope: Scope) -> Validated {
    // Someone who takes `grant env` for an assignment has given a value, which may be a secret.
    let words = |Grant { kind, value }: &Grant| format!("{kind} {}", value.split('=').next().unwrap_or_default());
    let description = match &request {
        GrantRequest::List => None,
        GrantRequest::Add(grant) => Some(("grant", words(grant))),
        GrantRequest::Remove(grant) => Some(("grant", format!("--remove {}", words(grant)))),
        GrantRequest::Trust(hash) => Some(("trust", hash.clone().unwrap_or_default())),
        GrantRequest::RemoveTrust => Some(("trust", "--remove".into())),
    };
    let operation = Operation::Work(Work::Grant(request, scope), IfDown::Leave);
    match description {
        Some((tool, words)) => audited(tool, scoped(&words, scope), Ok(operation)),
        None => unaudited(operation),
    }
}

/// A host with no port stands for every port that is waiting.
fn validate_answer(answer: Answer) -> Validated {
    let operation = |approval| Operation::Work(Work::Answer(approval), IfDown::Leave);
    match answer {
        Answer::AllowOnce(allowed) => {
            let widen = |rules: Vec<_>| rules.into_iter().map(|rule| AllowRule { every_port: true, ..rule }).collect();
            let approval = rules_for(&allowed).map(widen).map(Approval::AllowOnce);
            audited("allow", format!("--once {}", allowed.hosts.join(" ")), approval.map(operation))
        }
        Answer::Deny(hosts) => {
            let deny =
                |rules: Vec<_>| rules.into_iter().map(|AllowRule { host, port, .. }| DenyRule { host, port }).collect();
            audited("deny", hosts.join(" "), parse_rules(&hosts).map(deny).map(Approval::Deny).map(operation))
        }
    }
}
