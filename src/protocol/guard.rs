//! A restriction on one path that the sandbox can otherwise see.

use super::denial::Rule;
use super::text::OsText;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// The mode that marks an empty folder as standing in for a path that must not be created.
pub const PLACEHOLDER_MODE: u32 = 0o1555;

/// Whether a file's full `mode`, type included, is a placeholder's.
pub fn is_placeholder_mode(mode: impl Into<u32>) -> bool {
    const FOLDER: u32 = 0o040_000;
    mode.into() == FOLDER | PLACEHOLDER_MODE
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Make the path unreadable. If it is a folder, the paths in `keep` below it stay as they were.
    Hide { keep: Vec<PathBuf> },
    /// Show a read-only file with this text in a file's place. It can then be neither renamed nor removed.
    StandIn { text: String, is_executable: bool },
    /// Make the path read-only. It can then be neither renamed nor removed.
    Seal,
    /// Keep a folder from being renamed or removed, and leave it writable.
    Pin,
    /// Show the file or folder at `to`, a path in the sandbox, in its place. It can then be neither renamed nor removed.
    Redirect { to: PathBuf },
    /// Undo `Hide` and `StandIn`.
    Reveal,
    /// Undo `Seal`, or the `Redirect` of a file.
    Unseal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub path: OsText,
    pub action: Action,
    pub rule: Rule,
}

impl Guard {
    pub fn new(path: &Path, action: Action, rule: Rule) -> Self {
        Self { path: path.into(), action, rule }
    }

    pub fn hide(path: &Path, rule: Rule) -> Self {
        Self::new(path, Action::Hide { keep: Vec::new() }, rule)
    }

    /// Pins for the folders between `top` and this path, so that none can be swapped for another.
    pub fn parent_pins<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = Self> + 'a {
        let parents = self.path.path().ancestors().skip(1);
        parents
            .take_while(move |parent| *parent != top && parent.starts_with(top))
            .map(|parent| Self::new(parent, Action::Pin, self.rule))
    }

    /// Whether commands cannot read the host's content.
    pub fn hides(&self) -> bool {
        matches!(self.action, Action::Hide { .. } | Action::StandIn { .. })
    }

    /// Whether this guard would refuse something done to `path`.
    pub fn bears_on(&self, path: &Path) -> bool {
        match &self.action {
            Action::Hide { keep } => {
                path.starts_with(self.path.path()) && !keep.iter().any(|kept| path.starts_with(kept))
            }
            Action::Seal | Action::StandIn { .. } => path.starts_with(self.path.path()),
            Action::Pin | Action::Redirect { .. } => path == self.path.path(),
            Action::Reveal | Action::Unseal => false,
        }
    }
}
