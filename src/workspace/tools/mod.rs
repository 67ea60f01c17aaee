//! The file tools, and the same path rules for an agent host's own tools.

pub mod access;
pub mod diff;
pub mod host_tool;
pub mod listing;
pub mod reading;
pub mod writing;
