//! What every part of Realm agrees on: states, errors, tools, status and the frames between processes. No I/O.

pub mod control;
pub mod denial;
pub mod error;
pub mod guard;
pub mod ids;
pub mod limits;
pub mod results;
pub mod runner;
pub mod schema;
pub mod state;
pub mod status;
pub mod stored;
pub mod text;
pub mod tools;

pub use error::{Code, Error, Result};

/// The release that this binary is. A client and a daemon must have the same one.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The JSON form of one of Realm's own types.
pub fn to_json(value: impl serde::Serialize) -> serde_json::Value {
    // Only a path that is not UTF-8 can fail, and types that may hold one use `OsText`.
    serde_json::to_value(value).unwrap_or_default()
}
