//! Why a login gives no token.

use crate::policy::login::Login;
use crate::protocol::error::plain;
use serde::{Deserialize, Serialize};
use std::io;

/// Each text completes a sentence about the login.
#[derive(Serialize, Deserialize)]
pub enum Fault {
    /// Only logging in again helps.
    Expired(String),
    Other(String),
}

impl Fault {
    pub fn describe(&self, login: &Login) -> String {
        match self {
            Self::Expired(why) => format!("{why}; to log in again, run on the host: {}", login.sign_in),
            Self::Other(why) => why.clone(),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Other(format!("cannot be renewed: {}", plain(&error)))
    }
}
