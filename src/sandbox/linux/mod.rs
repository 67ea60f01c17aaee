//! The sandbox on Linux. The `planner` makes a `Plan`, `start` hands it to a `monitor`, the monitor has one of the
//! `backends` build it and start the `runner`, and the `verifier` reads it back.

pub mod backends;
pub mod cgroup;
mod guards;
pub mod host;
pub mod host_sockets;
pub mod monitor;
pub mod monitor_handle;
mod mount_points;
mod mounts;
mod namespaces;
pub mod placeholder;
pub mod plan;
pub mod planner;
pub mod process_tree;
mod replacement;
pub mod replan;
pub mod runner;
mod scope;
pub mod sleep;
mod staging;
pub mod start;
mod systemd;
pub mod usage;
pub(crate) mod verifier;
