//! Frames between a frontend and the daemon.

use super::Error;
use super::agent::{AgentEvent, AgentId, AgentRun};
use super::fork::{BranchRequest, ForkRequest};
use super::grant::GrantRequest;
use super::held::HeldRequest;
use super::ids::RequestId;
use super::runner::Stdio;
use super::text::OsText;
use super::watch::{IfClosed, NewsDue, RealmReport, WatchRequest};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;

/// A process's environment variables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Env(pub Vec<(OsText, OsText)>);

impl Env {
    /// The value of `name`, when it is set and not empty.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.iter().find(|(key, value)| key.0 == name && !value.0.is_empty()).map(|(_, value)| &*value.0)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.to_str()
    }

    /// The value of `name`, when it is an absolute path.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.text(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// The absolute folders of PATH.
    pub fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.get("PATH").unwrap_or_default()).filter(|folder| folder.is_absolute())
    }
}

/// What a client and a daemon must agree on: the release, and the revision of these frames. Builds from source all
/// have the same release number, so raise the revision whenever one side comes to rely on a new frame.
pub const PROTOCOL_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+protocol.9");

/// A client's first frame, and the body of `ToClient::Mismatch`. Every version must be able to read both, so neither
/// may ever change shape.
#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub version: String,
}

/// Who is asking. It is the second frame, and holds for the whole connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    /// `cli`, `mcp`, `acp` or `hook`, for the audit log.
    pub surface: String,
    /// The file named with `--policy`.
    pub policy: Option<PathBuf>,
    pub env: Env,
    pub umask: u32,
    /// The caller's soft `RLIMIT_NOFILE`, which its commands inherit.
    pub open_files: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToDaemon {
    Caller(Caller),
    Request {
        id: RequestId,
        folder: OsText,
        request: Request,
    },
    Signal {
        id: RequestId,
        signal: i32,
    },
    Cancel {
        id: RequestId,
    },
    /// Carries the output pipes that a background process still holds when `realm exec` exits. The daemon drains them,
    /// so that the process gets no SIGPIPE.
    Discard,
    /// The event loop answers with `Pong` at once, so a client can tell a slow request from a frozen daemon.
    Ping,
    /// Asks for one `News`.
    Watch(NewsDue),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Up,
    Down,
    DownAll,
    StatusAll,
    Tool(ToolCall),
    /// A command on the caller's own pipes or terminal. It implies `Up`.
    Run(Run),
    /// Asks which denials explain a `Run`'s errors. If it is still running, the answer also has those observed so far.
    Explain {
        argv: Vec<OsText>,
        stderr: String,
        /// Where a shell has gone to, as it sees it.
        folder: Option<OsText>,
    },
    Allow(Allow, Scope),
    Secret(SecretRequest, Scope),
    Grant(GrantRequest, Scope),
    /// Answered once the sandbox has followed the policy's files, with a status that has only the policy's warnings.
    FollowPolicy,
    Answer(Answer),
    Port(Port),
    History(HistoryRequest),
    Held(HeldRequest),
    Watch(WatchRequest, IfClosed),
    /// Whether an agent host's own tool may touch these paths.
    HostTool(HostToolCall),
    AgentEvent(AgentId, AgentEvent),
    Processes(ProcessRequest),
    /// It may carry the descriptor of a file, as a `HistoryRequest` does.
    Fork(ForkRequest),
    /// It carries the descriptor of a git pack, and is answered with a `BranchUpdate`.
    Branch(BranchRequest),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ProcessRequest {
    List,
    /// The process with this id inside, and its descendants.
    Kill(u32),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolCall {
    pub name: String,
    #[serde(deserialize_with = "super::json::deserialize_bounded")]
    pub input: Value,
    /// Start the realm first if it is not running.
    pub attach: bool,
    /// Send `Output` frames while a command runs.
    pub stream: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub argv: Vec<OsText>,
    pub env: BTreeMap<String, String>,
    pub timeout_ms: Option<u64>,
    pub stdio: Stdio,
    pub kind: CommandKind,
}

/// It decides how history groups a command's changes.
#[derive(Debug, Serialize, Deserialize)]
pub enum CommandKind {
    Plain,
    /// Each burst of its work is taken back on its own.
    Shell,
    /// Each of its turns is.
    Agent(AgentRun),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Allow {
    Add(Destinations),
    Remove(Vec<String>),
    List,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Destinations {
    /// Each is `HOST[:PORT]`.
    pub hosts: Vec<String>,
    pub address: Option<std::net::IpAddr>,
    pub private: bool,
}

/// Which workspaces a stored host or secret is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Workspace,
    Global,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SecretRequest {
    /// An entry of the policy's `secrets`.
    Add(Value),
    Remove(String),
    List,
}

/// The user's answer to connections that are waiting. Nothing of it is stored.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    AllowOnce(Destinations),
    Deny(Vec<String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Port {
    Publish { port: u16, host_port: Option<u16> },
    Remove { port: u16 },
}

/// All but `Checkpoint` carry the descriptor of a file, into which the daemon writes what could be too long for a frame.
#[derive(Debug, Serialize, Deserialize)]
pub enum HistoryRequest {
    List(Selection),
    Checkpoint { name: Option<String> },
    Diff(Selection),
    Show(Selection),
    Undo(Undo),
}

/// Which changes a request is about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// An entry's number, a checkpoint's name, `start` or a time. For a diff it may be a range.
    pub point: Option<String>,
    /// The caller's `TZ`, for a time with no offset.
    pub zone: Option<String>,
    /// Absolute paths; none means the whole workspace.
    pub paths: Vec<OsText>,
    /// Include `.git`.
    pub git: bool,
    /// Include what changed between calls while a background process was alive.
    pub background: bool,
    /// Include the user's own edits.
    pub outside: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Undo {
    pub selection: Selection,
    pub reach: Reach,
    pub dry_run: bool,
    pub force: bool,
}

/// Which entries an `Undo` takes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Reach {
    /// Those after its point, or with no point the last call's.
    #[default]
    AllAfter,
    /// The one that its point names. This is `revert`.
    OneEntry,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HostToolCall {
    pub tool: String,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    /// The tool can act on the host in ways that Realm can neither route nor check.
    pub uncontained: bool,
    /// What it will write, if it writes one file and the hook can tell.
    pub expected: Option<ExpectedWrite>,
}

/// Each text has `\n` for its line ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ExpectedWrite {
    /// The text is absent if it is too large to judge.
    Whole {
        sha256: String,
        text: Option<String>,
    },
    Edits(Vec<ExpectedEdit>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExpectedEdit {
    pub old: String,
    pub new: String,
    pub is_for_all: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HostToolVerdict {
    pub label: String,
    pub warning: Option<String>,
}

/// One of a command's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToClient {
    /// The daemon is another version, and closes the connection.
    Mismatch(Greeting),
    /// The answer to a request. An error with id 0 refuses the whole connection, as after a malformed frame.
    Done {
        id: RequestId,
        outcome: Result<Value, Error>,
    },
    /// The command of a `Run` has been given to the runner.
    Started {
        id: RequestId,
        /// The names of the caller's variables that it does not get.
        withheld: Vec<String>,
    },
    /// Carries the master side of the command's pseudo-terminal.
    Terminal {
        id: RequestId,
    },
    /// The command of a `Run` has been stopped, as by Ctrl-Z.
    Stopped {
        id: RequestId,
    },
    /// For an agent's `Run`: a connection has begun to wait for the user's answer.
    Waiting {
        destination: String,
    },
    Output {
        id: RequestId,
        stream: Stream,
        text: String,
    },
    /// Something that the user should be told.
    Notice {
        text: String,
    },
    Pong,
    /// The realms that have changed since this client was last told.
    News(Vec<RealmReport>),
    /// Something that the user should be told at once, even over a command's own screen.
    Warning {
        text: String,
    },
    /// How far a slow step has got.
    Progress {
        text: String,
    },
}
