//! Keeping from the host whatever an agent writes that the host would run. Start with `holder.rs`.
//!
//! Such a write is not refused, since git has to replace these files as it would outside. It is judged afterwards. If it
//! is neither harmless nor something that the user already had, the user's version is put back and the new one is held.

mod activation;
mod commits;
mod config;
mod context;
mod copies;
mod git_errors;
mod holder;
mod indexes;
mod judge;
mod ledger;
pub mod listing;
pub(crate) mod merges;
pub(crate) mod objects;
mod offer;
mod pending;
mod private;
mod provenance;
mod resolutions;
mod review;
mod roles;
pub mod run;
mod sharing;
mod skip_worktree;
mod swap;
mod taking_out;
mod version;
mod walk;
mod watcher;

pub use context::Context;
pub use holder::Holder;
pub use ledger::FOLDER;
pub use objects::Repository;
pub use private::make_folder as make_private_git_folder;
pub use review::Outcome;
pub use version::{Content, Kind};
pub use watcher::{Circumstances, MountedPaths, Watcher};
