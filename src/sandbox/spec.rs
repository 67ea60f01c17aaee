//! What a caller asks of a sandbox, as plain data that names no mechanism of any operating system.

use crate::policy::dirs::Dirs;
use crate::policy::image::PinnedImage;
use crate::policy::paths::PathRules;
use crate::policy::run_settings::HostServices;
use crate::policy::{EnvPolicy, Limits};
use crate::protocol::control::Env;
use crate::protocol::denial::{Rule, SettingsKind};
use crate::protocol::guard::Guard;
use crate::protocol::state::{Backend as BackendName, Mode};
use crate::protocol::{Code, Error};
use std::path::{Path, PathBuf};

pub struct Spec<'a> {
    pub backend: BackendRequest<'a>,
    pub user: UserContext<'a>,
    pub visibility: Visibility<'a>,
    /// Guards that the caller has chosen, and goes on tracking itself. They have the host's paths.
    pub guards: Vec<Guard>,
    /// The folders that a fork shares. The caller goes on tracking these too.
    pub shared: Vec<SharedMount>,
    /// The folder to show at `paths::PRIVATE_GIT`.
    pub private_git: Option<PathBuf>,
    pub limits: Limits,
    /// Under `fail-closed`, a limit that cannot be enforced fails the launch. Otherwise it is a warning.
    pub mode: Mode,
    /// The path of Realm's own program, which runs inside as the runner.
    pub executable: &'a Path,
    /// If set, commands run in an AgentOS VM inside the sandbox.
    pub agentos: Option<AgentosRequest<'a>>,
}

/// A folder of the workspace that shows the files of `lower`, with changes to them kept in `layer`.
pub struct SharedMount {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub lower: PathBuf,
    pub layer: PathBuf,
}

/// The cause of a failed launch that would succeed with no `SharedMount`.
pub const CANNOT_SHARE: Code = Code::UnsupportedSetting;

/// The answer to a `Visibility::Workspace`, or any command that would need one, where Seatbelt is the backend.
pub fn no_sessions() -> Error {
    Code::UnsupportedPlatform
        .with("on macOS, and with `backend: seatbelt`, only `run`, `wrap` and `doctor` work; nothing was run")
        .fix("use `realm run --settings FILE -- COMMAND`, or run Realm in a Linux virtual machine")
}

#[derive(Clone, Copy)]
pub struct BackendRequest<'a> {
    pub name: BackendName,
    pub image: Option<&'a PinnedImage>,
    /// Containers are labelled after this state folder, so that a later start can remove those left by a crash.
    pub owner: &'a Dirs,
}

/// The user's path rules, folders and environment, from which the sandbox's contents are worked out.
#[derive(Clone, Copy)]
pub struct UserContext<'a> {
    pub rules: &'a PathRules,
    pub dirs: &'a Dirs,
    pub env: &'a Env,
    /// Every folder that an agent can write, in this workspace or another. No symlink or program in one is trusted.
    pub untrusted: &'a [PathBuf],
}

/// How much of the host the commands see.
pub enum Visibility<'a> {
    Workspace(WorkspaceOnly<'a>),
    Host(WholeHost<'a>),
}

/// The workspace, the system folders, the user's toolchains and a private home. Sessions use this.
#[derive(Default)]
pub struct WorkspaceOnly<'a> {
    /// The repository of a linked worktree or submodule, which is shown too.
    pub repository: Option<&'a Path>,
    /// Files to write into the private home at each start: a path below the home, and its content.
    pub home_files: Vec<(PathBuf, String)>,
    /// What the user's own git settings name, such as a folder of hooks. Each is shown read-only.
    pub git_paths: Vec<PathBuf>,
    /// The folder to show at `paths::EGRESS_FOLDER`.
    pub egress_folder: Option<PathBuf>,
}

/// The host's whole tree, read-only except where the rules allow writes. `realm run` uses this.
pub struct WholeHost<'a> {
    /// Where the command starts.
    pub folder: &'a Path,
    /// The file that the rules came from, which the command must not change.
    pub settings_file: &'a Path,
    /// Paths in the workspace that must not be written or created, each with its rule.
    pub protected: &'a [(PathBuf, Rule)],
    /// The host's Unix sockets that may be connected to, as the settings spell them. `None` allows all.
    pub sockets: Option<&'a [String]>,
    pub services: &'a HostServices,
}

pub struct AgentosRequest<'a> {
    /// The `node_modules` folders in which to look for AgentOS.
    pub installations: Vec<PathBuf>,
    pub env: &'a EnvPolicy,
}

impl Visibility<'_> {
    /// Where the user changes the rules of such a sandbox.
    pub fn settings_kind(&self) -> SettingsKind {
        match self {
            Self::Workspace(_) => SettingsKind::Policy,
            Self::Host(_) => SettingsKind::RunFile,
        }
    }
}
