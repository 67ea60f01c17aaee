//! The sandbox on macOS, which is Seatbelt. The `planner` makes a `Plan` from a `Spec`, `profile` writes that in Seatbelt's
//! language, and `launch` starts the `runner` under it. The runner passes the `self_test`, and then becomes the command.
//!
//! All of it is built on Linux too, where the tests drive it through a stand-in for `sandbox-exec`.

pub mod explain;
pub mod launch;
mod place;
mod plan;
mod planner;
mod profile;
pub mod runner;
mod self_test;
pub mod system_log;

use crate::protocol::{Code, Error};

/// The answer to every command that needs a session.
pub fn no_sessions() -> Error {
    Code::UnsupportedPlatform
        .with("on macOS, and with `backend: seatbelt`, only `run`, `wrap` and `doctor` work; nothing was run")
        .fix("use `realm run --settings FILE -- COMMAND`, or run Realm in a Linux virtual machine")
}
