//! Calls: what each asks for, how far it has got, and its answer.

pub mod operation;
mod outbox;
pub mod stage;
mod table;

pub use outbox::Outgoing;
pub use table::{Call, Calls, Peer};
