//! Renewing a login, in a process of its own.
//!
//! Once the server has answered, the new refresh token is the only good one. So that must be stored even if the daemon or
//! `realm agent` is killed meanwhile.

use super::fault::Fault;
use super::grant::{self, Tokens};
use super::lock;
use super::replacement::Replacement;
use super::stored::Stored;
use crate::egress::host_folders::HostFolders;
use crate::policy::login::{LoginFile, Refresh, RefreshRequest};
use crate::policy::resolve::real;
use crate::protocol::control::Env;
use crate::protocol::limits::{LOGIN_REFRESH, SECRET_BYTES};
use crate::protocol::text::timestamp;
use crate::sandbox::paths::THIS_PROGRAM;
use crate::sys::{dir, signal, subprocess};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Held for reading while a renewal's process runs.
static UNDER_WAY: RwLock<()> = RwLock::new(());

/// Call it before Realm says that it has stopped. The container or the login session may end next, with all its processes.
pub fn wait_for_all() {
    drop(UNDER_WAY.write().unwrap_or_else(PoisonError::into_inner));
}

pub const ROLE: &str = "renew-login";
/// Room that is taken on the disk for the new tokens, before the old ones are spent.
const SPARE_BYTES: usize = 2 * SECRET_BYTES;

#[derive(Serialize, Deserialize)]
pub struct Renewal {
    pub login: LoginFile,
    pub folders: HostFolders,
    pub env: Env,
    /// These two decide whether it is still due, once the locks have been taken.
    pub margin: Duration,
    pub rejected: Option<String>,
}

/// The role. It reads a `Renewal` from standard input, and writes the outcome to standard output.
pub fn serve() -> io::Result<()> {
    let renewal: Renewal = serde_json::from_reader(io::stdin().lock())?;
    Ok(serde_json::to_writer(io::stdout().lock(), &renewal.perform())?)
}

impl Renewal {
    /// Has a new process do it, and waits for that.
    pub fn run(&self) -> Result<(), Fault> {
        let _under_way = UNDER_WAY.read().unwrap_or_else(PoisonError::into_inner);
        let mut command = Command::new(THIS_PROGRAM);
        command.arg0("realm").arg(ROLE).env_clear().current_dir("/");
        // Its own waits, for the locks and then the server, end sooner.
        let deadline = Instant::now() + 3 * LOGIN_REFRESH;
        let input = serde_json::to_vec(self).map_err(io::Error::from)?;
        let output = subprocess::run(&mut command, &input, deadline, SECRET_BYTES)?;
        serde_json::from_slice(&output.stdout).map_err(|_| {
            Fault::Other(format!("cannot be renewed: the process that does so has ended with {}", output.status))
        })?
    }

    fn perform(&self) -> Result<(), Fault> {
        let Self { login, folders, env, margin, rejected } = self;
        let file = real(login.file.as_ref());
        let (folder, _) = dir::split(&file)?;
        let agents_locks = if let Refresh::Request(request) = &login.refresh { &request.locks[..] } else { &[] };
        let _locks = lock::take_all(folder, agents_locks)?;
        let stored = Stored::read(folders, login)?;
        match &login.refresh {
            _ if !stored.is_due(*margin, rejected.as_deref()) => Ok(()),
            Refresh::Command(words) => run_command(words, folders, env).map(drop),
            Refresh::Request(request) => signal::hold_back(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP], || {
                self.spend_and_store(request, stored, &file)
            }),
        }
    }

    /// `file` is the login's real path. It changes only once there are new tokens.
    fn spend_and_store(&self, request: &RefreshRequest, stored: Stored, file: &Path) -> Result<(), Fault> {
        let Self { login, folders, env, .. } = self;
        let spent = stored.document.pointer(&request.refresh_token).and_then(Value::as_str);
        let spent = spent.ok_or(Fault::Expired("has expired, and has no refresh token".into()))?;
        let replacement = Replacement::reserve(file, stored.document.to_string().len() + SPARE_BYTES)?;
        let tokens = grant::ask(request, spent, folders, env)?;

        let _locks = lock::take_if_possible(&request.write_locks);
        // The agent keeps other things in the file, and the user may have logged in anew meanwhile.
        let now = Stored::read(folders, login).map_or_else(|_| stored.document.clone(), |now| now.document);
        if now.pointer(&request.refresh_token).and_then(Value::as_str) != Some(spent) {
            return Ok(());
        }
        Ok(replacement.put_in_place(with_tokens(now, login, request, tokens).to_string().as_bytes())?)
    }
}

/// What it prints on standard error is dropped, since that may have a token in it.
pub fn run_command(words: &[String], folders: &HostFolders, env: &Env) -> Result<Vec<u8>, Fault> {
    let (program, arguments) = words.split_first().ok_or(Fault::Other("has no command".into()))?;
    let mut command = folders.command(program, env);
    let output = subprocess::run(command.args(arguments), b"", Instant::now() + LOGIN_REFRESH, 64 * SECRET_BYTES)?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(Fault::Expired(format!("gives no token, since `{}` has failed", words.join(" ")))),
    }
}

fn with_tokens(mut document: Value, login: &LoginFile, request: &RefreshRequest, tokens: Tokens) -> Value {
    let expires = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() + tokens.expires_in;
    let changes = [
        (Some(&login.access_token), Some(tokens.access_token.into())),
        (Some(&request.refresh_token), tokens.refresh_token.map(Value::from)),
        (request.id_token.as_ref(), tokens.id_token.map(Value::from)),
        (login.expires_at.as_ref(), Some(((expires * 1000.0) as u64).into())),
        (request.refreshed_at.as_ref(), Some(timestamp(SystemTime::now()).into())),
    ];
    for (place, value) in changes {
        if let Some((slot, value)) = place.and_then(|place| document.pointer_mut(place)).zip(value) {
            *slot = value;
        }
    }
    document
}
