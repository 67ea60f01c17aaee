//! The daemon: one for each user, serving any number of workspaces from one event loop; its control socket; and the
//! client that finds or starts it.

pub mod allowed;
pub mod client;
mod dispatch;
pub mod gate;
mod machine;
pub mod record;
mod server;
mod socket;
mod worker;

pub use server::run;
