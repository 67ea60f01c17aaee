//! AgentOS inside the sandbox. `host.mjs` holds the VM, the supervisor keeps it running, and each command is a relay
//! that the runner starts like any other.

pub mod relay;
pub mod supervisor;
