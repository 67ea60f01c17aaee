//! An agent's login, read and renewed on the host.
//!
//! The agent's own file is the only copy. Refresh tokens rotate, so whoever renews it takes the agent's own lock, and reads the
//! file again first: an agent on the host, or another realm, may have just done it.

mod fault;
mod grant;
mod lock;
pub mod renewal;
mod replacement;
mod stored;

pub use fault::Fault;
pub use stored::expiry_of_jwt;

use crate::egress::host_folders::HostFolders;
use crate::policy::login::{Login, LoginStore, Refresh};
use crate::protocol::control::Env;
use crate::sys;
use renewal::{Renewal, run_command};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use stored::Stored;

/// Agents renew a token in its last five minutes. Realm comes before that, so that the two seldom meet; but an agent's own
/// command does nothing until then.
const MARGIN: Duration = Duration::from_secs(600);
const COMMAND_MARGIN: Duration = Duration::from_secs(240);
/// After a refresh has failed, a token that is still good is used for this long before the next try.
const PAUSE: Duration = Duration::from_secs(60);
/// Each login file whose refresh has lately left it as it was, with when.
static FAILURES: Mutex<Vec<(String, Instant)>> = Mutex::new(Vec::new());

/// What the host has, for reading and renewing one login.
pub struct LoginReader<'a> {
    pub folders: &'a HostFolders,
    pub env: &'a Env,
}

impl LoginReader<'_> {
    /// A token that is good now, if one can be had. `rejected` is one that a host has refused.
    pub fn token(&self, login: &Login, rejected: Option<&str>) -> Result<String, Fault> {
        let file = match &login.store {
            LoginStore::File(file) => file,
            LoginStore::Command(words) => {
                return Ok(String::from_utf8_lossy(&run_command(words, self.folders, self.env)?).trim().into());
            }
        };
        let stored = Stored::read(self.folders, file)?;
        let margin = if matches!(file.refresh, Refresh::Command(_)) { COMMAND_MARGIN } else { MARGIN };
        let has_just_failed = || {
            let mut failures = sys::lock(&FAILURES);
            failures.retain(|(_, at)| at.elapsed() < PAUSE);
            failures.iter().any(|(failed, _)| *failed == file.file)
        };
        if !stored.is_due(margin, rejected) || (!stored.has_expired() && has_just_failed()) {
            return Ok(stored.token);
        }
        let (folders, env, rejected) = (self.folders.clone(), self.env.clone(), rejected.map(String::from));
        let refreshed = Renewal { login: file.clone(), folders, env, margin, rejected }.run();
        // An agent that takes no lock may have won the race, and an old token is good to its end.
        let now = Stored::read(self.folders, file)?;
        if now.token == stored.token && !now.has_expired() {
            sys::lock(&FAILURES).push((file.file.clone(), Instant::now()));
        }
        match (now, refreshed) {
            (now, _) if !now.has_expired() => Ok(now.token),
            (_, Ok(())) => Err(Fault::Expired("has expired, and the agent has not renewed it".into())),
            (_, Err(fault)) => Err(fault),
        }
    }
}
