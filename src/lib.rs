//! Realm: a sandbox for coding agents. `docs/architecture.md` explains how the modules fit together.
//!
//! This library exists for the binary and its tests. It is not a stable interface.
//!
//! macOS has no sessions. There, a folder's `on_macos.rs` takes the place of its `mod.rs`, and lists the part that is built.

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("Realm runs only on Linux and macOS. On Windows use WSL2.");

#[cfg(target_os = "linux")]
#[forbid(unsafe_code)]
pub mod agents;
#[cfg(target_os = "linux")]
#[forbid(unsafe_code)]
pub mod daemon;
#[forbid(unsafe_code)]
pub mod egress;
#[cfg_attr(target_os = "macos", path = "frontends/on_macos.rs")]
#[forbid(unsafe_code)]
pub mod frontends;
#[forbid(unsafe_code)]
pub mod policy;
#[forbid(unsafe_code)]
pub mod protocol;
#[cfg_attr(target_os = "macos", path = "sandbox/on_macos.rs")]
#[forbid(unsafe_code)]
pub mod sandbox;
#[forbid(unsafe_code)]
pub mod services;
pub mod sys;
#[cfg_attr(target_os = "macos", path = "workspace/on_macos.rs")]
#[forbid(unsafe_code)]
pub mod workspace;

#[cfg(all(target_os = "linux", any(test, fuzzing)))]
#[path = "../fuzz/targets/mod.rs"]
pub mod fuzz;
