//! Sandboxes. A caller describes one in a `Spec`, and `launch` builds it and reads it back. Start with `launch.rs`.

pub mod backend;
mod deferred;
pub mod discover;
pub mod environment;
pub mod explain;
pub mod launch;
pub mod layout;
pub mod linux;
mod live_mounts;
pub mod macos;
pub mod paths;
pub mod running;
pub mod spec;
mod start_permit;
pub mod warning;
pub mod workload;

pub use deferred::Deferred;
pub use discover::toolchains::fingerprint as path_fingerprint;
pub use environment::script_shell;
pub use explain::{Failure, TAIL_BYTES};
pub use linux::placeholder::sweep as sweep_placeholder;
pub use linux::process_tree;
pub use linux::sleep::Sleep;
pub use linux::usage::{LaterWrites, Usage, Work, WorkByCommand};
pub use live_mounts::Wanted;
