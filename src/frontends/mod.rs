//! The ways in: the command line, MCP, ACP and agent hosts' hooks. They translate, and never decide.

mod acp;
pub mod args;
pub mod cli;
mod doctor;
mod gateway;
mod hooks;
mod install;
mod mcp;
mod print;
mod relay;
pub mod rpc;
mod run;

use crate::daemon::client::Client;
use crate::daemon::record;
use crate::policy::dirs::Dirs;
use crate::policy::{Settings, workspace};
use crate::protocol::control::{Caller, Env, Request, ToClient, ToolCall};
use crate::protocol::error::Context;
use crate::protocol::limits::FILE_WORK;
use crate::protocol::status::Status;
use crate::protocol::{Code, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The daemon ends every wait itself. This is for a daemon that has stopped answering.
const PATIENCE: Duration = Duration::from_secs(3600).saturating_add(FILE_WORK);
const STATUS_PATIENCE: Duration = Duration::from_secs(10);

/// Who is calling, and from where.
pub struct Invocation {
    pub caller: Caller,
    pub dirs: Dirs,
    pub folder: PathBuf,
    pub json: bool,
}

impl Invocation {
    pub fn new(surface: &str, env: Env, folder: Option<PathBuf>, policy: Option<PathBuf>, json: bool) -> Result<Self> {
        let absolute =
            |path: PathBuf| std::path::absolute(path).or_code(Code::WorkspaceInvalid, "find the current folder");
        let umask = rustix::process::umask(rustix::fs::Mode::empty());
        rustix::process::umask(umask);
        let open_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let caller = Caller {
            surface: surface.into(),
            policy: policy.map(absolute).transpose()?,
            env,
            umask: umask.bits(),
            open_files,
        };
        Ok(Self {
            dirs: Dirs::from_env(&caller.env)?,
            caller,
            folder: absolute(folder.unwrap_or_else(|| ".".into()))?,
            json,
        })
    }

    pub fn env(&self) -> &Env {
        &self.caller.env
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::load(&self.dirs, self.caller.policy.as_deref())
    }

    /// The daemon, if one is running.
    pub fn find(&self) -> Result<Option<Client>> {
        Client::find(&self.dirs, &self.caller)
    }

    pub fn connect(&self) -> Result<Client> {
        Client::start(&self.dirs, &self.caller)
    }

    /// Makes one request, starting the daemon if need be.
    pub fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        ask(&mut self.connect()?, &self.folder, request, vec![], PATIENCE)
    }

    /// The status of the workspace around `folder`. It starts nothing.
    pub fn status(&self, folder: &Path) -> Result<Status> {
        match self.find()? {
            Some(mut client) => ask(&mut client, folder, tool("status", json!({}), false), vec![], STATUS_PATIENCE),
            None => Ok(record::dormant_status(&self.dirs, &workspace::real_folder(folder)?, &self.settings())),
        }
    }
}

fn tool(name: &str, input: Value, attach: bool) -> Request {
    Request::Tool(ToolCall { name: name.into(), input, attach, stream: false })
}

fn decode<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).or_code(Code::DaemonUnreachable, "read its answer")
}

/// Waits for the answer to one request, showing the user what the daemon says meanwhile.
fn ask<T: DeserializeOwned>(
    client: &mut Client,
    folder: &Path,
    request: Request,
    fds: Vec<OwnedFd>,
    patience: Duration,
) -> Result<T> {
    let asked = client.request(folder, request, fds)?;
    let (deadline, mut news) = (Instant::now() + patience, print::Notices::default());
    loop {
        match client.receive_by(deadline)?.0 {
            ToClient::Done { id, outcome } if id == asked => return decode(outcome?),
            other => news.show(other),
        }
    }
}

/// This program's own path, for command lines that others will run.
fn own_path() -> Result<String> {
    let path = std::env::current_exe().doing("find this program")?;
    path.into_os_string().into_string().map_err(|_| Code::SchemaInvalid.with("the path of this program is not UTF-8"))
}
