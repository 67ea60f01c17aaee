//! A workspace's files, from the host's side: what changes in them, what is guarded, their history and the file tools.
//!
//! Everything here may block on the filesystem, so the daemon calls it only from a session's worker thread.

pub mod activity;
pub mod changes;
mod config;
pub mod git;
mod git_config_files;
mod git_identity;
pub mod guards;
pub mod history;
mod open;
mod recorder;
mod rules;
pub mod session_sandbox;
pub mod tools;
mod tracker;
pub mod view;

pub use config::{Progress, WorkspaceConfig};
pub use open::{FailedCommand, Findings, StartFolder, Workspace};
pub use session_sandbox::{Services, Started};
