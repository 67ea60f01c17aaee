//! The policy's path rules, bound to one workspace.

pub use super::patterns::{Pattern, Patterns, absolute, glob};

use super::document::Policy;
use crate::protocol::Result;
use std::path::{Path, PathBuf};

/// What the policy says about absolute, real paths.
#[derive(Clone, Debug)]
pub struct PathRules {
    pub workspace: PathBuf,
    pub allow_read: Patterns,
    pub deny_read: Patterns,
    pub allow_write: Patterns,
    pub deny_write: Patterns,
    pub credential_allow: Patterns,
    pub allow_git_config: bool,
}

impl PathRules {
    /// `untrusted` lists the folders that an agent can write. A symlink there may narrow a rule, but never widen one.
    pub fn new(policy: &Policy, workspace: &Path, home: &Path, untrusted: &[PathBuf]) -> Result<Self> {
        let bind = |list, untrusted: &[PathBuf]| Patterns::new(list, workspace, home, untrusted);
        let lists = &policy.filesystem;
        let writable = bind(&lists.allow_write, untrusted)?;
        let untrusted: Vec<PathBuf> = writable.literals().map(Path::to_owned).chain(untrusted.to_vec()).collect();
        Ok(Self {
            workspace: workspace.into(),
            allow_read: bind(&lists.allow_read, &untrusted)?,
            deny_read: bind(&lists.deny_read, &[])?,
            allow_write: bind(&lists.allow_write, &untrusted)?,
            deny_write: bind(&lists.deny_write, &[])?,
            credential_allow: bind(&policy.credential_allow, &untrusted)?,
            allow_git_config: lists.allow_git_config,
        })
    }

    /// Whether `denyRead` hides `path`. The nearer of a `denyRead` and an `allowRead` match wins, and a tie allows.
    pub fn denies_read(&self, path: &Path) -> bool {
        let denied = self.deny_read.nearest(path);
        denied.is_some_and(|denied| self.allow_read.nearest(path).is_none_or(|allowed| denied < allowed))
    }
}
