//! A workspace's session: its state machine, the mutation gate, its records, and the work that blocks.

pub mod allowed;
pub mod gate;
pub mod machine;
pub mod record;
pub mod site;
mod site_history;
mod site_sandbox;
pub mod worker;

pub use site_sandbox::{Services, Started};
