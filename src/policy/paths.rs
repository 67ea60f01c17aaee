//! The policy's path rules, bound to one workspace.

pub use super::patterns::{Pattern, Patterns, absolute, glob};

use super::document::{LayerPaths, Policy};
use super::view::View;
use crate::protocol::Result;
use std::path::{Path, PathBuf};

/// What the policy says about absolute, real paths.
#[derive(Clone, Debug)]
pub struct PathRules {
    /// On the host.
    pub workspace: PathBuf,
    /// Where a new sandbox shows it. The lists below have their entries as commands see them.
    pub view: View,
    pub allow_read: Patterns,
    pub deny_read: Patterns,
    pub allow_write: Patterns,
    pub deny_write: Patterns,
    pub credential_allow: Patterns,
    pub allow_sockets: Patterns,
    pub allow_devices: Patterns,
    pub allow_git_config: bool,
    pub read_denials: Vec<ReadDenial>,
}

/// One layer's `denyRead`, and what the same layer opens.
#[derive(Clone, Debug)]
pub struct ReadDenial {
    denied: Patterns,
    readable: Patterns,
    writable: Patterns,
}

impl ReadDenial {
    /// The nearer of a `denyRead` and an `allowRead` match wins, and a tie allows.
    fn hides(&self, path: &Path) -> bool {
        let denied = self.denied.nearest(path);
        denied.is_some_and(|denied| self.readable.nearest(path).is_none_or(|allowed| denied < allowed))
    }
}

impl PathRules {
    /// `untrusted` lists the folders that an agent can write. A symlink there may narrow a rule, but never widen one.
    pub fn new(policy: &Policy, workspace: &Path, home: &Path, untrusted: &[PathBuf]) -> Result<Self> {
        Self::through(View::new(workspace), policy, home, untrusted)
    }

    /// As `new`, for a workspace that may be shown at another path than its own.
    pub fn through(view: View, policy: &Policy, home: &Path, untrusted: &[PathBuf]) -> Result<Self> {
        let bind = |list: &[String], literals: &[String], untrusted: &[PathBuf]| {
            Patterns::with_literals(&view, list, literals, home, untrusted)
        };
        let (lists, literal) = (&policy.filesystem, &policy.filesystem.literal);
        let writable = bind(&lists.allow_write, &literal.allow_write, untrusted)?;
        let untrusted: Vec<PathBuf> = writable.literals().map(Path::to_owned).chain(untrusted.to_vec()).collect();
        let denies_read = !lists.deny_read.is_empty() || !literal.deny_read.is_empty();
        let as_one_layer = (lists.by_layer.is_empty() && denies_read).then(|| LayerPaths {
            deny_read: lists.deny_read.clone(),
            allow_read: lists.allow_read.clone(),
            allow_write: lists.allow_write.clone(),
        });
        let mut read_denials = Vec::new();
        for layer in lists.by_layer.iter().chain(&as_one_layer) {
            read_denials.push(ReadDenial {
                denied: bind(&layer.deny_read, &literal.deny_read, &[])?,
                readable: bind(&layer.allow_read, &literal.allow_read, &untrusted)?,
                writable: bind(&layer.allow_write, &literal.allow_write, &untrusted)?,
            });
        }
        Ok(Self {
            workspace: view.on_host.clone(),
            allow_read: bind(&lists.allow_read, &literal.allow_read, &untrusted)?,
            deny_read: bind(&lists.deny_read, &literal.deny_read, &[])?,
            allow_write: bind(&lists.allow_write, &literal.allow_write, &untrusted)?,
            deny_write: bind(&lists.deny_write, &literal.deny_write, &[])?,
            credential_allow: bind(&policy.credential_allow, &[], &untrusted)?,
            allow_sockets: bind(&lists.allow_sockets, &[], &untrusted)?,
            allow_devices: bind(&lists.allow_devices, &[], &untrusted)?,
            allow_git_config: lists.allow_git_config,
            read_denials,
            view,
        })
    }

    /// Whether the `denyRead` of any layer hides `path`.
    pub fn denies_read(&self, path: &Path) -> bool {
        self.read_denials.iter().any(|layer| layer.hides(path))
    }

    /// Whether `path`, which an entry allows, is clear of every `denyRead`, or is opened again by the layer that denies it.
    pub fn can_open(&self, path: &Path) -> bool {
        self.read_denials.iter().all(|layer| !layer.hides(path) || layer.writable.names(path))
    }
}
