//! Building a sandbox: host facts and policy compile to a `Plan`, a backend builds it, and the verifier reads it back.

mod bwrap;
mod cgroup;
pub mod container;
pub mod environment;
pub mod explain;
pub mod facts;
mod git_identity;
mod guards;
pub mod host;
pub mod inside;
pub mod launch;
pub mod linux;
pub mod monitor;
mod mounts;
mod native;
pub mod placeholder;
pub mod plan;
mod stage;
pub mod toolchains;
mod verify;
mod whole_host;
pub mod workload;

pub use environment::script_shell;
pub use explain::{Failure, TAIL_BYTES};
pub use placeholder::sweep as sweep_placeholder;
pub use toolchains::fingerprint as path_fingerprint;
