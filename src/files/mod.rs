//! The workspace's files, from the host's side: watching them, deciding which are hidden or protected, and the file
//! tools.

pub mod access;
pub mod git;
pub mod listing;
pub mod protected;
mod quarantine;
pub mod reading;
pub mod secrets;
pub mod state_file;
pub mod tree;
pub mod writing;

/// The mode that marks an empty folder as standing in for a path that must not be created.
pub const PLACEHOLDER_MODE: u32 = 0o1555;
