//! The daemon's log, which is its standard error. Only here may an outside program's own words go.

use crate::protocol::Error;
use crate::protocol::text::{printable, shorten, timestamp};
use crate::sys::best_effort;
use std::io::Write;
use std::time::SystemTime;

/// The fix for an error whose cause is in such words.
pub const FIX: &str = "`realm doctor` shows what it said, and so does daemon.log in Realm's state folder";

pub fn line(text: &str) {
    let line = format!("{} {}\n", timestamp(SystemTime::now()), printable(&shorten(text, 4000)));
    best_effort(std::io::stderr().write_all(line.as_bytes()), "there is nowhere else to say it");
}

pub fn error(error: &Error) {
    line(&format!("{} [{}]", error.summary(), error.code));
}
