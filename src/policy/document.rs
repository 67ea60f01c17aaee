//! `policy.json`: what a sandbox may do.

use super::egress::EgressDefault;
use super::hosts::{AllowRule, DenyRule};
use super::secrets::Secret;
use super::{json_file, patterns};
use crate::protocol::schema::{Schema, bundled};
use crate::protocol::state::Mode;
use crate::protocol::{Code, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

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
    pub egress_default: EgressDefault,
    /// A layer sets `egressDefault`, so it holds for an agent at a terminal too.
    #[serde(skip)]
    pub sets_egress_default: bool,
    pub approval_timeout_ms: u64,
    pub secrets: Vec<Secret>,
    pub dotenv: DotenvMode,
    pub filesystem: Filesystem,
    pub env: EnvPolicy,
    pub limits: Limits,
    pub history: HistoryPolicy,
    pub startup_budget_ms: u64,
    pub tool_queue_ms: u64,
}

/// What commands find in place of a dotenv file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DotenvMode {
    StandIn,
    Hide,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Filesystem {
    pub allow_read: Vec<String>,
    pub deny_read: Vec<String>,
    pub allow_write: Vec<String>,
    pub deny_write: Vec<String>,
    pub allow_git_config: bool,
    pub allow_sockets: Vec<String>,
    pub allow_devices: Vec<String>,
    /// For a policy that was merged from layers: each layer that has a `denyRead`.
    #[serde(skip)]
    pub by_layer: Vec<LayerPaths>,
    /// Only `realm run`'s settings can have these.
    #[serde(skip)]
    pub literal: LiteralPaths,
}

/// Further entries for the lists of the same names, in which no character is a wildcard.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LiteralPaths {
    pub allow_read: Vec<String>,
    pub deny_read: Vec<String>,
    pub allow_write: Vec<String>,
    pub deny_write: Vec<String>,
}

/// One layer's `denyRead`, with the only entries that can open a path in it again: those of the same layer.
#[derive(Clone, Debug, PartialEq)]
pub struct LayerPaths {
    pub deny_read: Vec<String>,
    pub allow_read: Vec<String>,
    pub allow_write: Vec<String>,
}

impl Filesystem {
    /// Shows `path` whichever layer hides a folder around it.
    pub fn keep_readable(&mut self, path: &str) {
        self.allow_read.push(path.into());
        self.by_layer.iter_mut().for_each(|layer| layer.allow_read.push(path.into()));
    }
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HistoryPolicy {
    pub enabled: bool,
    pub max_bytes: u64,
    pub keep: Vec<String>,
    pub skip: Vec<String>,
}

impl Default for HistoryPolicy {
    fn default() -> Self {
        Self { enabled: true, max_bytes: 4 << 30, keep: Vec::new(), skip: Vec::new() }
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
            egress_default: EgressDefault::Deny,
            sets_egress_default: false,
            approval_timeout_ms: 60_000,
            secrets: Vec::new(),
            dotenv: DotenvMode::StandIn,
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
        Self::read(&json_file::parse(bytes, file)?, file)
    }

    pub fn read(document: &serde_json::Value, file: &Path) -> Result<Self> {
        let policy: Self = SCHEMA.read(document, &file.to_string_lossy())?;
        policy.check(file)?;
        Ok(policy)
    }

    /// Checks what the schema cannot express: that roots are absolute and path patterns are well formed.
    pub fn check(&self, file: &Path) -> Result<()> {
        let invalid =
            |key: &str, fault: String| Code::SchemaInvalid.with(format!("{}: `{key}`: {fault}", file.display()));
        let is_absolute = |root: &&String| root.starts_with('/') || root.starts_with("~/");
        if let Some(root) = self.workspace_roots.iter().flatten().find(|root| !is_absolute(root)) {
            return Err(invalid("workspaceRoots", format!("{root} is not an absolute path")));
        }
        let Filesystem { allow_read, deny_read, allow_write, deny_write, allow_sockets, allow_devices, .. } =
            &self.filesystem;
        for (key, list) in [
            ("credentialAllow", &self.credential_allow),
            ("filesystem.allowRead", allow_read),
            ("filesystem.denyRead", deny_read),
            ("filesystem.allowWrite", allow_write),
            ("filesystem.denyWrite", deny_write),
            ("filesystem.allowSockets", allow_sockets),
            ("filesystem.allowDevices", allow_devices),
            ("history.keep", &self.history.keep),
            ("history.skip", &self.history.skip),
        ] {
            list.iter()
                .try_for_each(|pattern| patterns::check_pattern(pattern))
                .map_err(|fault| invalid(key, fault))?;
        }
        for rule in &self.egress_allow {
            rule.requests.check().map_err(|fault| invalid("egressAllow", fault))?;
        }
        for (place, secret) in self.secrets.iter().enumerate() {
            secret.check().map_err(|fault| invalid("secrets", fault))?;
            if self.secrets.iter().take(place).any(|earlier| earlier.name == secret.name) {
                return Err(invalid("secrets", format!("{} is there twice", secret.name)));
            }
        }
        Ok(())
    }

    /// Whether this allows anything that the default policy does not.
    pub fn widens_defaults(&self) -> bool {
        let Filesystem { allow_read, allow_write, allow_sockets, allow_devices, .. } = &self.filesystem;
        let lists = [&self.credential_allow, allow_read, allow_write, allow_sockets, allow_devices, &self.env.pass];
        self.shell_enabled
            || self.filesystem.allow_git_config
            || !self.history.enabled
            || !self.history.skip.is_empty()
            || !self.egress_allow.is_empty()
            || self.egress_default != EgressDefault::Deny
            || !self.secrets.is_empty()
            || lists.iter().any(|list| !list.is_empty())
    }
}

/// Checks one entry of `secrets` as a policy file's would be.
pub fn read_secret(entry: serde_json::Value) -> Result<Secret> {
    let mut policy = Policy::read(&serde_json::json!({"secrets": [entry]}), "secret add".as_ref())?;
    policy.secrets.pop().ok_or(Code::SchemaInvalid.into())
}
