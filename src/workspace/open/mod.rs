//! A workspace that is open. `workspace.rs` has its state, and each other file one kind of work on that.
//!
//! They share its fields, because an examination orders the guards, the activity record and history against each other.

pub mod commands;
pub mod looks;
pub mod moves;
mod opening;
pub mod policy_changes;
pub mod tool_calls;
mod workspace;

pub use workspace::{Findings, Workspace};
