//! Which paths in a workspace are hidden or protected.

pub mod protected;
mod quarantine;
pub mod run;
pub mod secrets;
