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
