//! What a session relies on besides its sandbox: AgentOS, the Anda Engine, TLS, the logs and the state files.

#[cfg(target_os = "linux")]
pub mod agentos;
#[cfg(target_os = "linux")]
pub mod anda;
#[cfg(target_os = "linux")]
pub mod audit;
pub mod budget;
pub mod log;
pub mod state_file;
pub mod tls;
