//! One run of the `realm` program: who started it, from where, and how it reaches the daemon.

use super::args::GlobalArgs;
use crate::policy::Settings;
use crate::policy::dirs::Dirs;
use crate::policy::view::View;
use crate::protocol::control::{Caller, Env};
use crate::protocol::error::Context;
use crate::protocol::{Code, Result};
use rustix::process::Resource;
use std::path::PathBuf;
use std::time::Instant;
#[cfg(target_os = "linux")]
use {
    super::{print, request},
    crate::daemon::{client::Client, record},
    crate::policy::resolve::{real, tidy},
    crate::policy::workspace,
    crate::protocol::control::Request,
    crate::protocol::fork::{ForkName, ForkRequest, IfTaken, MadeFork, Sharing},
    crate::protocol::status::Status,
    crate::sandbox::paths::RUNNER,
    crate::workspace::{fork::Fork, layers},
    serde::de::DeserializeOwned,
    serde_json::json,
    std::path::Path,
};

#[derive(Clone)]
pub struct Invocation {
    pub caller: Caller,
    pub dirs: Dirs,
    /// The working folder, or the one given with `-C`. It is absolute.
    pub folder: PathBuf,
    /// `-C` was given.
    pub has_named_folder: bool,
    /// The fork that was named with `--fork`. `folder` is then in it, and this has the folder that it was made from.
    pub fork: Option<(View, PathBuf)>,
    /// `--json` was given.
    pub json: bool,
    /// When to stop waiting even for a daemon that is alive. Only hooks set one.
    pub deadline: Option<Instant>,
}

/// What a command does when the fork that it names does not exist.
#[derive(Clone, Copy, PartialEq)]
pub enum IfMissing {
    Make,
    Fail,
}

impl Invocation {
    /// `surface` names the frontend in the audit log.
    pub fn new(surface: &str, env: Env, args: GlobalArgs) -> Result<Self> {
        let absolute =
            |path: PathBuf| std::path::absolute(path).or_code(Code::WorkspaceInvalid, "find the current folder");
        let caller = Caller {
            surface: surface.into(),
            policy: args.policy.map(absolute).transpose()?,
            env,
            umask: current_umask(),
            open_files: rustix::process::getrlimit(Resource::Nofile).current,
        };
        let dirs = Dirs::from_env(&caller.env)?;
        let has_named_folder = args.folder.is_some();
        let folder = absolute(args.folder.unwrap_or_else(|| ".".into()))?;
        Ok(Self { caller, dirs, folder, has_named_folder, fork: None, json: args.json, deadline: None })
    }

    pub fn env(&self) -> &Env {
        &self.caller.env
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::load(&self.dirs, self.caller.policy.as_deref())
    }
}

/// What only sessions need.
#[cfg(target_os = "linux")]
impl Invocation {
    /// The workspace around `folder`, or the one that the fork around it was made from.
    pub fn forked_workspace(&self) -> Result<PathBuf> {
        let folder = workspace::real_folder(&self.folder)?;
        if let Some(fork) = Fork::around(&self.dirs, &folder)? {
            return Ok(fork.workspace);
        }
        let (own, forks) = (record::dormant_workspace(&self.dirs, &folder), Fork::all(&self.dirs));
        let live = record::around(&self.dirs, &folder).into_iter().find(|record| record.state.is_live());
        // With no repository, only its forks show where a workspace that is down begins.
        let is_top = |top: &&Path| top.join(".git").exists() || forks.iter().any(|fork| fork.workspace == *top);
        let forked = folder.ancestors().find(is_top).filter(|top| forks.iter().any(|fork| fork.workspace == *top));
        let workspace = forked.map(Path::to_owned).or(live.map(|record| record.workspace)).unwrap_or(own);
        // The forks of a workspace that has been renamed follow it once that is noticed.
        if forked.is_none() && forks.iter().any(|fork| !fork.workspace.exists()) {
            self.connect().and_then(|_| self.status(&workspace))?;
        }
        Ok(workspace)
    }

    pub fn fork_named(&self, name: String) -> Result<Fork> {
        refuse_inside()?;
        Fork::named(&self.dirs, &self.forked_workspace()?, &name.try_into()?)
    }

    /// The same invocation, as if it had been started in the same folder of the fork `name`.
    pub fn in_fork(self, name: ForkName, if_missing: IfMissing) -> Result<Self> {
        refuse_inside()?;
        let workspace = self.forked_workspace()?;
        if if_missing == IfMissing::Make && Fork::named(&self.dirs, &workspace, &name).is_err() {
            let request = Request::Fork(ForkRequest::Make(name.clone(), IfTaken::UseIt, Sharing::LargeFolders));
            request::ask::<MadeFork>(&mut self.connect()?, &workspace, request)?;
        }
        let fork = Fork::named(&self.dirs, &workspace, &name)?;
        print::advise_about(fork.of());
        let view = fork.view();
        let folder = view.outside(&real(&self.clone().in_workspace()?.folder));
        Ok(Self { folder, has_named_folder: true, fork: Some((view, self.folder.clone())), ..self })
    }

    /// The same invocation, as if it had been started in the workspace and not in one of its forks.
    pub fn in_workspace(self) -> Result<Self> {
        let folder = if self.fork.is_some() { self.folder.clone() } else { real(&self.folder) };
        Ok(match Fork::around(&self.dirs, &folder)? {
            Some(fork) => Self { folder: fork.view().inside(&folder), has_named_folder: true, fork: None, ..self },
            None => self,
        })
    }

    /// As `folder`, but where the caller really is, even with `--fork`.
    pub fn hosts_folder(&self) -> &Path {
        self.fork.as_ref().map_or(&self.folder, |(_, folder)| folder)
    }

    /// Where calls about `folder`, which a peer has named, are to go. With `--fork`, none goes elsewhere than to that fork.
    pub fn route(&self, folder: &Path) -> Result<PathBuf> {
        let Some((view, _)) = &self.fork else { return Ok(folder.into()) };
        let within = [tidy(folder), real(folder)].map(|folder| view.outside(&folder));
        within.into_iter().find(|folder| folder.starts_with(&view.on_host)).ok_or_else(|| {
            Code::WorkspaceInvalid.with(format_args!(
                "{} is not in {}, whose fork was named",
                folder.display(),
                view.shown_at.display()
            ))
        })
    }

    /// The host's path for a file that the user has named. In a fork, the workspace's path names the fork's copy.
    pub fn path_of(&self, named: &Path) -> PathBuf {
        let path = tidy(&real(&self.folder).join(named));
        self.fork.as_ref().map(|(view, _)| view.outside(&path)).unwrap_or(path)
    }

    /// As `folder`, but after any rename of the working folder since the start. It is for a long-lived frontend.
    pub fn present_folder(&self) -> PathBuf {
        let working = std::env::current_dir().ok().filter(|_| !self.has_named_folder);
        working.unwrap_or_else(|| self.folder.clone())
    }

    /// The settings with the layers of `workspace`.
    pub fn settings_of(&self, workspace: &Path) -> Result<Settings> {
        layers::load(self.settings()?, &self.dirs, workspace)
    }

    /// Connects to the daemon, starting it if need be.
    pub fn connect(&self) -> Result<Client> {
        refuse_inside()?;
        let mut client = Client::start(&self.dirs, &self.caller)?;
        client.set_deadline(self.deadline);
        Ok(client)
    }

    pub fn connect_if_running(&self) -> Result<Option<Client>> {
        let Some(mut client) = Client::find(&self.dirs, &self.caller)? else { return Ok(None) };
        client.set_deadline(self.deadline);
        Ok(Some(client))
    }

    /// Makes one request about this invocation's workspace, starting the daemon if need be.
    pub fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        request::ask(&mut self.connect()?, &self.folder, request)
    }

    /// The status of the workspace around `folder`. It starts nothing: with no daemon, it reads the stored record.
    pub fn status(&self, folder: &Path) -> Result<Status> {
        match self.connect_if_running()? {
            Some(mut client) => request::ask(&mut client, folder, request::tool("status", json!({}))),
            None => Ok(record::dormant_status(&self.dirs, &workspace::real_folder(folder)?, &self.settings())),
        }
    }
}

/// Whether this process runs in a sandbox of Realm's. `REALM` would not show that, since any script can set or drop it.
pub fn is_inside() -> bool {
    #[cfg(target_os = "linux")]
    return Path::new(RUNNER).is_file() && rustix::thread::no_new_privs().unwrap_or(false);
    // There the kernel itself refuses a second sandbox.
    #[cfg(target_os = "macos")]
    false
}

/// A daemon or a sandbox that was started inside would have the private home for its settings, and change nothing outside.
pub fn refuse_inside() -> Result<()> {
    if !is_inside() {
        return Ok(());
    }
    let error =
        Code::PolicyDenied.with("this is inside the realm, where Realm can be neither changed nor started again");
    Err(error.fix("run this `realm` command on the host; any other command is already in the sandbox without it"))
}

/// The umask can be read only by setting it, so this sets it twice.
fn current_umask() -> u32 {
    let umask = rustix::process::umask(rustix::fs::Mode::empty());
    rustix::process::umask(umask);
    umask.bits() as _
}

/// The path of this program, for command lines that others will run.
pub fn own_path() -> Result<String> {
    let path = std::env::current_exe().doing("find this program")?;
    path.into_os_string().into_string().map_err(|_| Code::SchemaInvalid.with("the path of this program is not UTF-8"))
}
