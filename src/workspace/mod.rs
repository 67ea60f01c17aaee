//! A workspace's files, from the host's side: what changes in them, what is guarded, their history and the file tools.

pub mod changes;
pub mod git;
pub mod guards;
pub mod history;
pub mod session_sandbox;
pub mod site;
mod site_history;
pub mod tools;

pub use session_sandbox::{Services, Started};
