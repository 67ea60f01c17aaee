//! The commands that run in a sandbox: their output, their timeouts, and the background jobs among them.

mod capture;
mod command;
mod drains;
mod jobs;
mod table;

pub use command::Command;
pub use drains::Drains;
pub use jobs::Jobs;
pub use table::Commands;
