//! A workspace that is open. `workspace.rs` has its state, and each other file one kind of work on that.

pub mod commands;
pub mod looks;
pub mod moves;
pub mod tool_calls;
mod workspace;

pub use workspace::{Findings, Workspace};
