//! Whole agents: their profiles, and bringing the user's set-up into the private home without its secrets.
//!
//! All of it runs in `realm agent`'s own process, before the agent starts. Start with `set_up.rs`.

mod access;
mod copy_list;
pub(crate) mod document;
pub mod events;
mod folders;
pub mod held_answers;
pub mod host;
mod private_home;
pub mod profile;
pub mod recognise;
pub(crate) mod scrub;
pub mod set_up;
mod settings;
