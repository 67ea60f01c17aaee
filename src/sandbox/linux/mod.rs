//! The sandbox on Linux.

pub mod runner;
