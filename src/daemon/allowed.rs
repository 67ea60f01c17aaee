//! The hosts that `realm allow` has opened for one workspace. They are kept in Realm's state, out of the sandbox's reach.

use crate::policy::Policy;
use crate::policy::dirs::Dirs;
use crate::policy::hosts::{AllowRule, DenyRule, HostRules};
use crate::protocol::Result;
use crate::services::state_file;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const FILE: &str = "allowed.json";

/// The answer to `realm allow`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AllowResult {
    pub workspace: PathBuf,
    /// By `realm allow`. The other two are the policy's.
    pub allowed: Vec<AllowRule>,
    pub egress_allow: Vec<AllowRule>,
    pub egress_deny: Vec<DenyRule>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Allowed {
    pub allow: Vec<AllowRule>,
}

impl Allowed {
    pub fn load(dirs: &Dirs, workspace: &Path) -> Result<Self> {
        Ok(state_file::load(&dirs.of_workspace(workspace).join(FILE))?.unwrap_or_default())
    }

    pub fn save(&self, dirs: &Dirs, workspace: &Path) -> Result<()> {
        state_file::save(&dirs.of_workspace(workspace).join(FILE), self)
    }

    /// Removes the rules for a host, on every port unless `rule` names one. Returns whether there were any.
    pub fn remove(&mut self, rule: &AllowRule) -> bool {
        let before = self.allow.len();
        self.allow.retain(|kept| kept.host != rule.host || (rule.port.is_some() && kept.port != rule.port));
        self.allow.len() < before
    }

    pub fn add(&mut self, rule: AllowRule) {
        self.allow.retain(|kept| (&kept.host, kept.port) != (&rule.host, rule.port));
        self.allow.push(rule);
    }

    pub fn with_policy(&self, policy: &Policy) -> HostRules {
        HostRules {
            allow: [&self.allow[..], &policy.egress_allow].concat(),
            deny: policy.egress_deny.clone(),
            ..HostRules::default()
        }
    }
}
