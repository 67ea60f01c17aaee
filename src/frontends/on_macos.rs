//! The part of this layer that is built for macOS: the commands that need no session.

pub mod args;
pub mod failure;
pub mod help;
pub mod invocation;
pub mod print;
pub mod run;
pub mod sessionless;
pub mod setup;

pub mod doctor {
    pub mod report;
    pub mod seatbelt;
}
