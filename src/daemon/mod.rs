//! The daemon: one for each user, serving any number of workspaces from one event loop; its control socket; and the
//! client that finds or starts it.

pub mod client;
mod control;
mod server;

pub use server::run;
