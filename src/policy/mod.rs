//! Settings files, checked and turned into one `Settings`; and the rules for paths and hosts that follow from them.

pub mod address;
pub mod builtin;
pub mod classify;
pub mod config;
pub mod credential;
pub mod dirs;
pub mod hosts;
pub mod image;
pub mod json_file;
pub mod paths;
pub mod programs;
pub mod resolve;
pub mod run_settings;
pub mod workspace;

use crate::protocol::schema::{Schema, bundled};
use crate::protocol::state::Mode;
use crate::protocol::{Code, Result};
use config::Config;
use dirs::Dirs;
use hosts::{AllowRule, DenyRule};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub static SCHEMA: Schema = bundled!("policy/policy.schema.json");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace_roots: Option<Vec<String>>,
    pub shell_enabled: bool,
    pub credential_allow: Vec<String>,
    pub egress_allow: Vec<AllowRule>,
    pub egress_deny: Vec<DenyRule>,
    pub filesystem: Filesystem,
    pub env: EnvPolicy,
    pub limits: Limits,
    pub history: HistoryPolicy,
    pub startup_budget_ms: u64,
    pub tool_queue_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Filesystem {
    pub allow_read: Vec<String>,
    pub deny_read: Vec<String>,
    pub allow_write: Vec<String>,
    pub deny_write: Vec<String>,
    pub allow_git_config: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvPolicy {
    pub pass: Vec<String>,
    pub set: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mb: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pids: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HistoryPolicy {
    pub enabled: bool,
    pub max_bytes: u64,
}

impl Default for HistoryPolicy {
    fn default() -> Self {
        Self { enabled: true, max_bytes: 4 << 30 }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            mode: Mode::Advisory,
            workspace_roots: None,
            shell_enabled: false,
            credential_allow: Vec::new(),
            egress_allow: Vec::new(),
            egress_deny: Vec::new(),
            filesystem: Filesystem::default(),
            env: EnvPolicy::default(),
            limits: Limits::default(),
            history: HistoryPolicy::default(),
            startup_budget_ms: 200_000,
            tool_queue_ms: 2_000,
        }
    }
}

impl Policy {
    pub fn parse(bytes: &[u8], file: &Path) -> Result<Self> {
        let policy: Self = SCHEMA.read(&json_file::parse(bytes, file)?, &file.to_string_lossy())?;
        policy.check(file)?;
        Ok(policy)
    }

    /// What a schema cannot say.
    pub fn check(&self, file: &Path) -> Result<()> {
        let invalid =
            |key: &str, fault: String| Code::SchemaInvalid.with(format!("{}: `{key}`: {fault}", file.display()));
        let is_absolute = |root: &&String| root.starts_with('/') || root.starts_with("~/");
        if let Some(root) = self.workspace_roots.iter().flatten().find(|root| !is_absolute(root)) {
            return Err(invalid("workspaceRoots", format!("{root} is not an absolute path")));
        }
        let Filesystem { allow_read, deny_read, allow_write, deny_write, .. } = &self.filesystem;
        for (key, patterns) in [
            ("credentialAllow", &self.credential_allow),
            ("filesystem.allowRead", allow_read),
            ("filesystem.denyRead", deny_read),
            ("filesystem.allowWrite", allow_write),
            ("filesystem.denyWrite", deny_write),
        ] {
            patterns
                .iter()
                .try_for_each(|pattern| paths::check_pattern(pattern))
                .map_err(|fault| invalid(key, fault))?;
        }
        Ok(())
    }

    /// Whether this allows anything that the default policy does not.
    pub fn widens_defaults(&self) -> bool {
        let lists = [&self.credential_allow, &self.filesystem.allow_read, &self.filesystem.allow_write, &self.env.pass];
        self.shell_enabled
            || self.filesystem.allow_git_config
            || !self.history.enabled
            || !self.egress_allow.is_empty()
            || lists.iter().any(|list| !list.is_empty())
    }
}

/// The bytes of the settings files, read but not yet parsed, so that an unchanged file costs only the read.
#[derive(Clone, Debug, PartialEq)]
pub struct Sources {
    pub policy: Option<(PathBuf, Vec<u8>)>,
    pub config: Option<(PathBuf, Vec<u8>)>,
}

impl Sources {
    /// A policy file that was asked for by name must exist; the usual ones need not.
    pub fn read(dirs: &Dirs, policy: Option<&Path>) -> Result<Self> {
        let optional = |file: PathBuf| json_file::read_if_present(&file).map(|found| found.map(|bytes| (file, bytes)));
        let policy = match policy {
            Some(file) => Some((file.to_owned(), json_file::read(file)?)),
            None => optional(dirs.config.join("policy.json"))?,
        };
        Ok(Self { policy, config: optional(dirs.config.join("config.json"))? })
    }
}

/// Validated settings, and where they came from.
#[derive(Clone, Debug)]
pub struct Settings {
    pub policy: Policy,
    pub config: Config,
    pub sources: Sources,
}

impl Settings {
    pub fn load(dirs: &Dirs, policy: Option<&Path>) -> Result<Self> {
        Self::parse(Sources::read(dirs, policy)?)
    }

    pub fn parse(sources: Sources) -> Result<Self> {
        let policy = sources.policy.as_ref().map(|(file, bytes)| Policy::parse(bytes, file)).transpose()?;
        let config = sources.config.as_ref().map(|(file, bytes)| Config::parse(bytes, file)).transpose()?;
        Ok(Self { policy: policy.unwrap_or_default(), config: config.unwrap_or_default(), sources })
    }

    pub fn policy_file(&self) -> Option<&Path> {
        self.sources.policy.as_ref().map(|(file, _)| file.as_path())
    }
}
