//! Frames between the sandbox's runner and whoever built the sandbox.

use super::ids::{AskId, CallId, ConnectionId};
use super::text::OsText;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// The largest frame that is accepted from the runner, which is not trusted.
pub const MAX_RUNNER_FRAME: usize = 16 << 10;

/// The runner has a main thread and a network thread, and both count towards a limit on processes.
pub const RUNNER_THREADS: u64 = 2;

/// Whether the environment variable `name` is one like `HTTP_PROXY` or `no_proxy`.
pub fn is_proxy_variable(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with("_proxy")
}

/// A restriction that the runner puts on itself, and so on every command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Restriction {
    Undumpable,
    NoNewPrivileges,
    Landlock,
    Seccomp,
}

/// Where the runner answers name lookups.
pub const RESOLVER: std::net::Ipv4Addr = std::net::Ipv4Addr::new(127, 0, 0, 53);

/// The first frame of a process in an OpenShell sandbox that connects to the monitor's socket.
#[derive(Debug, Serialize, Deserialize)]
pub struct GuestHello {
    /// The image's PATH, which OpenShell tells only to the processes that it starts.
    pub search_path: Option<String>,
}

/// The runner's first frame, with the socket for network frames; or why it never started.
pub type Hello = Result<(), super::Error>;

/// The first frame to the runner, sent once the sandbox is complete. The answer is `Result<Probes, Error>`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub restrictions: Vec<Restriction>,
    /// The folders in which Landlock is to allow writes.
    pub writable: Vec<PathBuf>,
    /// Where sockets that the host listens on may be connected to.
    pub host_sockets: Vec<PathBuf>,
    /// The folders that a fork shares. If there are any, a channel for `MountPointChange` comes with this frame.
    pub shared: Vec<PathBuf>,
    /// A folder that only Landlock keeps the runner from writing.
    pub canary: PathBuf,
    pub limits: ProcessLimits,
}

impl Setup {
    pub fn asks_for(&self, restriction: Restriction) -> bool {
        self.restrictions.contains(&restriction)
    }
}

/// Asks the monitor to remove the mount point of a shared folder, or to give it a new name. The folder that holds each name
/// comes with it.
#[derive(Debug, Serialize, Deserialize)]
pub struct MountPointChange {
    pub name: OsText,
    pub new_name: Option<OsText>,
}

/// The error is an `errno`.
pub type MountPointAnswer = Result<(), i32>;

/// What the runner does about limits by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessLimits {
    pub data_bytes: Option<u64>,
    pub processes: Option<u64>,
    pub cpus: Option<usize>,
    /// Under a cgroup's limit on memory: has the kernel kill any command before it kills the runner.
    pub commands_die_first: bool,
}

/// Whether the runner can learn where each `connect` leads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Interception {
    Works,
    /// A process can have only one seccomp listener, and WSL and some container managers take it.
    ListenerTaken,
    /// The runner may not read its children's memory or copy their descriptors.
    TracingRefused,
}

impl Interception {
    pub fn why_not(self) -> Option<&'static str> {
        match self {
            Self::Works => None,
            Self::ListenerTaken => Some("another seccomp listener is installed"),
            Self::TracingRefused => {
                Some("the kernel forbids tracing, as it does when kernel.yama.ptrace_scope is 2 or 3")
            }
        }
    }
}

/// What the runner found by trying things, before any command ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probes {
    pub canary_refused: bool,
    pub filtered_call_refused: bool,
    pub dumpable: bool,
    /// How many environment variables the runner was started with.
    pub variables: usize,
    pub interception: Interception,
    pub proxy_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stdio {
    /// The descriptors for standard output and standard error come with the frame, then one for any standard input.
    Pipes,
    Terminal {
        rows: u16,
        columns: u16,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub id: CallId,
    pub argv: Vec<OsText>,
    pub env: Vec<(OsText, OsText)>,
    pub folder: OsText,
    pub umask: u32,
    pub open_files: Option<u64>,
    pub stdio: Stdio,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToRunner {
    Spawn(Spawn),
    Signal {
        id: CallId,
        signal: i32,
    },
    /// Ends the command and everything that it started.
    Kill {
        id: CallId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExitStatus {
    Exited(u8),
    Signalled(u8),
    /// The numbers below are `errno` values.
    NotExecuted(i32),
    NoFolder(i32),
    NotStarted(i32),
}

impl ExitStatus {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Signalled(signal) => signal.saturating_add(128),
            Self::NotExecuted(libc::ENOENT) => 127,
            Self::NotExecuted(_) => 126,
            Self::NoFolder(_) | Self::NotStarted(_) => 125,
        }
    }

    /// Why `program` never ran, if it did not.
    pub fn complaint(self, program: &str) -> Option<String> {
        let cause = |errno| std::io::Error::from_raw_os_error(errno).to_string();
        let text = match self {
            Self::Exited(_) | Self::Signalled(_) => return None,
            Self::NotExecuted(libc::ENOENT) => format!("{program}: command not found"),
            Self::NotExecuted(errno) => format!("{program}: {}", cause(errno)),
            Self::NoFolder(errno) => format!("cannot enter the working folder: {}", cause(errno)),
            Self::NotStarted(errno) => format!("cannot start a process: {}", cause(errno)),
        };
        Some(format!("realm: {}\n", super::text::printable(&text)))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromRunner {
    /// The controlling side of the command's terminal comes with the frame.
    Terminal { id: CallId },
    /// The command's first process has been stopped, as by Ctrl-Z.
    Stopped { id: CallId },
    /// `lingering` says whether any other process is alive in the sandbox.
    Ended { id: CallId, ending: ExitStatus, lingering: bool },
    /// The last process has gone.
    Empty,
}

/// What AgentOS's supervisor reports. It exits after `NoNode`, `NoPackage` or a final crash.
#[derive(Debug, Serialize, Deserialize)]
pub enum VmHealth {
    Healthy,
    Crashed { stderr_tail: String, is_final: bool },
    NoNode,
    NoPackage,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromNetwork {
    /// A command is connecting. If `waits_for_server` is set, its `connect` returns only once the destination has answered.
    Ask { id: AskId, command: Option<CallId>, host: String, port: u16, waits_for_server: bool },
    /// The connection for an `Ask` that was allowed comes with the frame. With none, it could not be made.
    Connected { id: AskId },
    /// Likewise for a `Dial`.
    Dialled { id: ConnectionId },
    /// A connection that will speak a proxy protocol comes with the frame.
    Proxy { command: Option<CallId> },
    /// `program` has called `connect`, and its memory could not be read to learn where to.
    NonDumpable { command: Option<CallId>, program: String },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToNetwork {
    /// `errno` is absent when the connection may go ahead.
    Verdict { id: AskId, errno: Option<i32> },
    /// Connect to a port inside the sandbox, at `address` or else at `localhost`.
    Dial { id: ConnectionId, address: Option<std::net::IpAddr>, port: u16 },
}
