//! Starting, amending and ending a workspace's sandbox.

use super::git::Setting;
use crate::egress::Egress;
use crate::egress::upstream::Upstream;
use crate::policy::config;
use crate::policy::dirs::Dirs;
use crate::policy::hosts::HostRules;
use crate::policy::paths::PathRules;
use crate::policy::resolve::real;
use crate::policy::{EnvPolicy, Settings};
use crate::protocol::control::Env;
use crate::protocol::denial::Denial;
use crate::protocol::error::Context;
use crate::protocol::guard::Guard;
use crate::protocol::state::{Backend, Mode};
use crate::protocol::status::{Enforcement, Protection};
use crate::protocol::text::OsText;
use crate::protocol::{Code, Result};
use crate::sandbox::container::{Engine, Turn};
use crate::sandbox::environment::{self, ImageEnv, Variables};
use crate::sandbox::explain::{self, Failure};
use crate::sandbox::facts::Inquiry;
use crate::sandbox::host;
use crate::sandbox::inside::Amendment;
use crate::sandbox::launch::{Monitor, Unverified};
use crate::sandbox::plan::Plan;
use crate::sandbox::toolchains::Finder;
use crate::sandbox::workload::{self, Reports, Workload};
use crate::services::anda::Anda;
use crate::services::budget::StartBudget;
use crate::sys::channel::Channel;
use crate::sys::dir::{Dir, Durability};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const THIS_PROGRAM: &str = "/proc/self/exe";

pub struct SessionSandbox {
    monitor: Monitor,
    plan: Plan,
    engine: Option<Engine>,
    workload: Option<Workload>,
}

/// What a session relies on besides its sandbox. Each has answered once, and is now to be watched.
pub struct Services {
    pub anda: Option<Anda>,
    pub agentos: Option<Reports>,
}

/// What the event loop needs of a verified sandbox.
pub struct Started {
    pub runner: Channel,
    /// It allows nothing until it is given rules.
    pub egress: Egress,
    pub pid: i32,
    pub backend: Backend,
    pub commands: CommandTemplate,
    pub protections: Vec<Protection>,
    pub warnings: Vec<String>,
    pub placeholders: Vec<PathBuf>,
}

/// How each command of a session is set up. It touches no file.
pub struct CommandTemplate {
    policy: EnvPolicy,
    home: PathBuf,
    proxy_port: u16,
    image: Option<ImageEnv>,
    workload: config::Workload,
}

impl CommandTemplate {
    pub fn environment(&self, caller: &Env) -> Variables {
        environment::for_session(caller, &self.policy, &self.home, self.proxy_port, self.image.as_ref())
    }

    /// What the runner is to start, so that `argv` runs in the session's workload.
    pub fn argv(&self, argv: Vec<OsText>) -> Vec<OsText> {
        if self.workload == config::Workload::Agentos { workload::in_vm(argv) } else { argv }
    }
}

/// What a session's sandbox is made from.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub settings: &'a Settings,
    pub dirs: &'a Dirs,
    pub env: &'a Env,
    pub rules: &'a PathRules,
    /// Every folder that an agent can write, in this workspace or another.
    pub untrusted: &'a [PathBuf],
    pub git_settings: &'a [Setting],
    /// The repository of a linked worktree or submodule.
    pub repository: Option<&'a Path>,
}

impl<'a> Inputs<'a> {
    fn inquiry(&self, env: &'a Env, executable: &'a Path, engine: Option<&'a Engine>) -> Inquiry<'a> {
        let (limits, dirs) = (self.settings.policy.limits, self.dirs);
        Inquiry { rules: self.rules, limits, dirs, env, untrusted: self.untrusted, executable, engine }
    }
}

/// The folders that the session's workload must be able to read.
pub fn workload_folders(settings: &Settings, env: &Env, workspace: &Path) -> Vec<PathBuf> {
    match settings.config.workload {
        config::Workload::Agentos => workload::installations(env, workspace),
        config::Workload::Runner => Vec::new(),
    }
}

impl SessionSandbox {
    /// `guards` are the workspace's own at this moment.
    pub fn start(inputs: Inputs<'_>, guards: Vec<Guard>, budget: StartBudget<'_>) -> Result<(Self, Started, Services)> {
        host::check_platform(&host::kernel_release())?;
        let (policy, config) = (&inputs.settings.policy, &inputs.settings.config);
        let executable = executable(inputs.dirs)?;
        let (repository, workspace) = (inputs.repository, &inputs.rules.workspace);
        let anda = config.anda_url.as_ref().map(|url| Anda::greet(url, inputs.env)).transpose()?;
        let turn = config.image.as_ref().map(|_| Turn::take(budget)).transpose()?;
        let engine = Engine::prepare(config, inputs.dirs, inputs.env, inputs.untrusted, budget)?;
        let inquiry = inputs.inquiry(inputs.env, &executable, engine.as_ref());
        let facts = inquiry.for_session(inputs.git_settings, repository)?;
        let mut plan = Plan::compile(policy.limits, facts);
        let standing = plan.guards.len();
        plan.guards.extend(guards);

        let mut sandbox =
            Unverified::start(&plan, config.backend, THIS_PROGRAM.as_ref(), &inquiry, budget)?.verify(&plan)?;
        // The workspace's own guards come and go, and are kept track of elsewhere.
        plan.guards.truncate(standing);
        drop(turn);

        for limit in sandbox
            .protections
            .iter()
            .filter(|found| found.name.ends_with("-limit") && found.status == Enforcement::Unavailable)
        {
            let fault = format!("{} cannot be enforced: {}", limit.name, limit.why);
            if policy.mode == Mode::FailClosed {
                return Err(Code::VerificationFailed
                    .with(fault)
                    .fix("run Realm as an ordinary user, or take that limit out of the policy"));
            }
            sandbox.warnings.push(fault);
        }
        if repository.is_none()
            && crate::workspace::git::link_target(&plan.workspace.join(".git"))
                .is_some_and(|target| !plan.enclosing(&target).kind.shows_host())
        {
            sandbox.warnings.push(".git leads to a repository that does not point back here, so it is not shown; run `git worktree repair` on the host".into());
        }
        let (mut workload, mut agentos) = (None, None);
        if config.workload == config::Workload::Agentos {
            let (port, image) = (sandbox.proxy_port, sandbox.image.as_ref());
            let env = environment::for_session(inputs.env, &policy.env, &plan.home, port, image);
            let folders = workload::installations(inputs.env, workspace);
            (workload, agentos) = Some(Workload::start(&mut sandbox.runner, env, workspace, &folders, budget)?).unzip();
        }
        let upstream = Upstream::from_env(inputs.env);
        sandbox.warnings.extend(upstream.warning());
        let started = Started {
            runner: sandbox.runner,
            egress: Egress::new(sandbox.network, HostRules::default(), upstream).doing("start the egress")?,
            pid: sandbox.pid.as_raw_pid(),
            backend: sandbox.backend,
            commands: CommandTemplate {
                policy: policy.env.clone(),
                home: plan.home.clone(),
                proxy_port: sandbox.proxy_port,
                image: sandbox.image,
                workload: config.workload,
            },
            protections: sandbox.protections,
            warnings: sandbox.warnings,
            placeholders: plan.placeholders.clone(),
        };
        Ok((Self { monitor: sandbox.monitor, plan, engine, workload }, started, Services { anda, agentos }))
    }

    /// Returns once every process in the sandbox has gone.
    pub fn stop(self) -> Result<()> {
        let stopped = self.workload.map_or(Ok(()), Workload::stop);
        drop(self.monitor);
        // The monitor removes them, unless it was itself killed.
        self.plan.placeholders.iter().for_each(|path| crate::sandbox::sweep_placeholder(path));
        stopped
    }

    /// After an error, the sandbox is no longer guarded and must be stopped.
    pub fn place(&mut self, guards: Vec<Guard>) -> Result<()> {
        self.monitor.amend(&Amendment { mounts: Vec::new(), guards })
    }

    /// Shows whatever the PATH in `inputs.env` leads to that is not shown yet. After an error, the sandbox must be stopped.
    pub fn follow_search_path(&mut self, inputs: Inputs<'_>) -> Result<()> {
        let home = real(&inputs.dirs.home);
        let mut finder = Finder::new(&home, inputs.untrusted);
        let inquiry = inputs.inquiry(inputs.env, Path::new(""), self.engine.as_ref());
        inquiry.find_tools(&mut finder);
        finder.guards.retain(|guard| !inputs.rules.credential_allow.covers(guard.path.path()));
        finder.guards.extend(inquiry.standing_guards(Some(&inputs.rules.workspace))?);
        let plan = &mut self.plan;
        // A new mount would cover what is already mounted below it.
        finder.shown.retain(|(path, _)| !plan.mounts.iter().any(|mount| mount.target.starts_with(path)));
        let amendment = Amendment { mounts: plan.add_mounts(finder.shown), guards: plan.add_guards(finder.guards) };
        self.monitor.amend(&amendment)
    }

    /// `guards` are the workspace's own at this moment.
    pub fn explain(&self, failure: &Failure<'_>, guards: &[Guard]) -> Vec<Denial> {
        explain::explain(failure, &self.plan, guards.iter())
    }
}

/// A path to this very program, for the runner. After an upgrade has replaced the file, that takes a copy.
fn executable(dirs: &Dirs) -> Result<PathBuf> {
    let identity = |path: &Path| path.metadata().map(|found| (found.dev(), found.ino())).ok();
    if let Some(path) = std::env::current_exe().ok().filter(|path| identity(path) == identity(THIS_PROGRAM.as_ref())) {
        return Ok(path);
    }
    let copy = |file: &mut std::fs::File| {
        file.set_permissions(PermissionsExt::from_mode(0o700))?;
        std::io::copy(&mut std::fs::File::open(THIS_PROGRAM)?, file).map(drop)
    };
    static COPIED: std::sync::OnceLock<Result<()>> = std::sync::OnceLock::new();
    let write = || Dir::open(&dirs.state).and_then(|state| state.replace("runner".as_ref(), Durability::Cached, copy));
    COPIED.get_or_init(|| write().doing("copy the runner")).clone().map(|()| real(&dirs.state).join("runner"))
}
