//! Whose work a change is, as history names it for the user.

use super::journal::{Change, Kind};
use std::collections::HashMap;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Call(String),
    Background(String),
    Outside,
    Undo(String),
}

/// Paths whose next change has a cause of its own, such as an undo or an agent host's write tool.
pub type Claims = HashMap<PathBuf, Cause>;

impl Cause {
    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Call(_) => Kind::Call,
            Self::Background(_) => Kind::Background,
            Self::Outside => Kind::Outside,
            Self::Undo(_) => Kind::Undo,
        }
    }

    pub(super) fn label(&self) -> &str {
        match self {
            Self::Call(label) | Self::Background(label) | Self::Undo(label) => label,
            Self::Outside => "edits made outside the realm",
        }
    }
}

/// Splits `changes` by cause, in the order in which the causes first appear.
pub fn group<'a>(changes: Vec<Change>, unclaimed: &'a Cause, claims: &'a Claims) -> Vec<(&'a Cause, Vec<Change>)> {
    let mut order = Vec::new();
    let mut groups: HashMap<&Cause, Vec<Change>> = HashMap::new();
    for change in changes {
        let cause = claims.get(change.path.path()).unwrap_or(unclaimed);
        let group = groups.entry(cause).or_default();
        if group.is_empty() {
            order.push(cause);
        }
        group.push(change);
    }
    order.into_iter().filter_map(|cause| groups.remove_entry(cause)).collect()
}
