//! The states of a realm, and the modes that decide what happens outside `active`.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Unbound,
    Connecting,
    Active,
    Degraded,
    Error,
    Stopping,
}

impl State {
    /// Whether a sandbox exists, or is being made.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Connecting | Self::Active | Self::Degraded)
    }

    /// What the user sees. It reads without colour.
    pub fn label(self) -> &'static str {
        match self {
            Self::Active => "realm active",
            Self::Degraded => "realm disconnected [degraded]",
            _ => "realm disconnected",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Advisory,
    FailClosed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    Auto,
    Native,
    Bwrap,
    Podman,
    Openshell,
    Seatbelt,
}

macro_rules! display_as_in_json {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_in_json!(State, Mode, Backend);
