//! A workspace's files, from the host's side: what changes in them, what is guarded, their history and the file tools.
//!
//! Everything here may block on the filesystem, so the daemon calls it only from a session's worker thread.

pub mod activity;
pub mod allowed;
mod attached;
mod attribution;
mod busy_mark;
pub mod changes;
mod config;
mod disk_writes;
mod explain;
pub mod fixes;
pub mod fork;
mod fork_files;
mod fork_git_folder;
pub mod forks;
pub mod git;
mod git_config_files;
mod git_info_overrides;
pub mod git_settings;
pub mod guards;
pub mod held;
pub mod held_commands;
pub mod history;
pub mod history_commands;
mod host_writes;
pub mod layers;
pub mod metadata;
#[cfg(test)]
mod model_test;
mod open;
mod other_worktrees;
mod recorder;
mod rules;
mod secret_access;
pub mod session_sandbox;
mod snapshots;
mod timeline;
mod tool_notices;
mod tool_settings;
pub mod tools;
mod tracker;
mod turn;
mod untold;
pub mod view;
pub mod watch_commands;
mod worktree_folders;

pub use config::{Progress, WorkspaceConfig};
pub use explain::FailedCommand;
pub use open::{Findings, Workspace, commands, looks, moves, policy_changes, tool_calls};
pub use secret_access::egress_folder;
pub use session_sandbox::{Services, Started};
pub use snapshots::NextLook;
