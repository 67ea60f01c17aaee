//! Which paths in a workspace are hidden or protected.

pub mod cache_links;
mod credential_names;
mod git_folders;
mod hidden_files;
mod host_run;
pub mod missing_git_files;
mod own_files;
pub mod protected;
pub mod quarantine;
pub mod run;
pub mod secrets;
mod stand_ins;

pub use host_run::is_in_unsearched_package;
