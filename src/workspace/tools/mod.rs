//! The file tools.

pub mod access;
pub mod listing;
pub mod reading;
pub mod writing;
