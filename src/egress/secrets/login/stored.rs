//! Reading a login's file, and telling when its token is due for renewal.

use super::fault::Fault;
use crate::egress::host_folders::HostFolders;
use crate::policy::login::LoginFile;
use crate::policy::placeholder::jwt_claims;
use crate::protocol::error::plain;
use serde_json::Value;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A command can provoke a 401 at will, so a token that is newer than this is not replaced for one.
const NEW_TOKEN: Duration = Duration::from_secs(120);

/// The login file as it was read.
pub struct Stored {
    pub document: Value,
    pub token: String,
    expires: Option<SystemTime>,
    written: SystemTime,
}

impl Stored {
    pub fn read(folders: &HostFolders, login: &LoginFile) -> Result<Self, Fault> {
        let path = Path::new(&login.file);
        let logged_out = || Fault::Expired(format!("is no longer in {}", login.file));
        let bytes = folders.read_file(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => logged_out(),
            _ => Fault::Other(format!("cannot be read from {}: {}", login.file, plain(&error))),
        })?;
        let document: Value =
            serde_json::from_slice(&bytes).map_err(|_| Fault::Expired(format!("is damaged in {}", login.file)))?;
        let token = document.pointer(&login.access_token).and_then(Value::as_str).filter(|token| !token.is_empty());
        let token = token.ok_or_else(logged_out)?.to_owned();
        let expires = match &login.expires_at {
            Some(place) => document.pointer(place).and_then(Value::as_f64).and_then(|ms| since_epoch(ms / 1000.0)),
            None => expiry_of_jwt(&token),
        };
        Ok(Self { document, token, expires, written: path.metadata()?.modified()? })
    }

    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|at| at <= SystemTime::now())
    }

    pub fn is_due(&self, margin: Duration, rejected: Option<&str>) -> bool {
        // A token that lasts only minutes is kept for half of its life.
        let is_near = |at: SystemTime| {
            let half_life = at.duration_since(self.written).unwrap_or_default() / 2;
            at <= SystemTime::now() + margin.min(half_life)
        };
        self.expires.is_some_and(is_near)
            || (rejected == Some(&self.token) && self.written.elapsed().is_ok_and(|age| age > NEW_TOKEN))
    }
}

pub fn expiry_of_jwt(token: &str) -> Option<SystemTime> {
    since_epoch(jwt_claims(token)?.get("exp")?.as_f64()?)
}

fn since_epoch(seconds: f64) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
}
