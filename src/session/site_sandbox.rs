//! Starting, amending and ending a workspace's sandbox.

use super::allowed::Allowed;
use super::site::{BUSY_FILE, Site};
use crate::anda::Anda;
use crate::contract::control::Env;
use crate::contract::denial::Denial;
use crate::contract::error::Context;
use crate::contract::guard::Guard;
use crate::contract::state::{Backend, Mode};
use crate::contract::status::{Enforcement, Protection};
use crate::contract::{Code, Result};
use crate::egress::Egress;
use crate::egress::upstream::Upstream;
use crate::history::Cause;
use crate::policy::config;
use crate::policy::dirs::Dirs;
use crate::policy::resolve::real;
use crate::sandbox::container::{Engine, Turn};
use crate::sandbox::environment::{self, ImageEnv};
use crate::sandbox::explain::{self, Failure};
use crate::sandbox::facts::Inquiry;
use crate::sandbox::host;
use crate::sandbox::inside::Amendment;
use crate::sandbox::launch::{Keeper, Unverified};
use crate::sandbox::patience::Patience;
use crate::sandbox::plan::Plan;
use crate::sandbox::toolchains::Finder;
use crate::sandbox::workload::{self, Reports, Workload};
use crate::sys::channel::Channel;
use crate::sys::dir::{Dir, Durability};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

const THIS_PROGRAM: &str = "/proc/self/exe";

pub(super) struct Live {
    keeper: Keeper,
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
    pub egress: Egress,
    pub pid: i32,
    pub backend: Backend,
    pub home: PathBuf,
    pub proxy_port: u16,
    pub image: Option<ImageEnv>,
    pub protections: Vec<Protection>,
    pub warnings: Vec<String>,
    pub placeholders: Vec<PathBuf>,
}

impl Site {
    fn inquiry<'a>(&'a self, env: &'a Env, executable: &'a Path, engine: Option<&'a Engine>) -> Inquiry<'a> {
        let (limits, dirs) = (self.order.settings.policy.limits, &self.order.dirs);
        Inquiry { rules: &self.rules, limits, dirs, env, untrusted: &self.untrusted, executable, engine }
    }

    pub fn start(&mut self, deadline: Instant) -> Result<(Started, Services)> {
        host::check_platform(&host::kernel_release())?;
        let (order, policy) = (&self.order, &self.order.settings.policy);
        let executable = executable(&order.dirs)?;
        let repository = self.repository.as_ref().map(|tree| &*tree.path);
        let (config, patience) = (&order.settings.config, Patience { deadline, report: &*order.progress });
        let anda = config.anda_url.as_ref().map(|url| Anda::greet(url, &order.env)).transpose()?;
        let turn = config.image.as_ref().map(|_| Turn::take(patience)).transpose()?;
        let engine = Engine::prepare(config, &order.dirs, &order.env, &self.untrusted, patience)?;
        let inquiry = self.inquiry(&order.env, &executable, engine.as_ref());
        let facts = inquiry.for_session(&self.git_settings, repository)?;
        let mut plan = Plan::compile(policy.limits, facts);
        let standing = plan.guards.len();
        plan.guards.extend(self.guards().cloned());

        let mut sandbox =
            Unverified::start(&plan, config.backend, THIS_PROGRAM.as_ref(), &inquiry, patience)?.verify(&plan)?;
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
            && crate::files::git::link_target(&plan.workspace.join(".git"))
                .is_some_and(|target| !plan.enclosing(&target).kind.shows_host())
        {
            sandbox.warnings.push(".git leads to a repository that does not point back here, so it is not shown; run `git worktree repair` on the host".into());
        }
        let (mut workload, mut agentos) = (None, None);
        if config.workload == config::Workload::Agentos {
            let (port, image) = (sandbox.proxy_port, sandbox.image.as_ref());
            let env = environment::for_session(&order.env, &policy.env, &plan.home, port, image);
            let folders = workload::installations(&order.env, &order.workspace);
            (workload, agentos) =
                Some(Workload::start(&mut sandbox.runner, env, &order.workspace, &folders, patience)?).unzip();
        }
        let upstream = Upstream::from_env(&order.env);
        sandbox.warnings.extend(upstream.warning());
        let rules = Allowed::load(&order.dirs, &order.workspace)?.with_policy(policy);
        let started = Started {
            runner: sandbox.runner,
            egress: Egress::new(sandbox.network, rules, upstream).doing("start the egress")?,
            pid: sandbox.pid.as_raw_pid(),
            backend: sandbox.backend,
            home: plan.home.clone(),
            proxy_port: sandbox.proxy_port,
            image: sandbox.image,
            protections: sandbox.protections,
            warnings: sandbox.warnings,
            placeholders: plan.placeholders.clone(),
        };
        self.live = Some(Live { keeper: sandbox.keeper, plan, engine, workload });
        Ok((started, Services { anda, agentos }))
    }

    /// Returns once every process in the sandbox has gone, and their last changes are recorded.
    pub fn stop(&mut self, cause: &Cause) -> Result<()> {
        let mut stopped = Ok(());
        if let Some(Live { keeper, plan, workload, .. }) = self.live.take() {
            stopped = workload.map_or(Ok(()), Workload::stop);
            drop(keeper);
            // The keeper removes them, unless it was itself killed.
            plan.placeholders.iter().for_each(|path| crate::sandbox::placeholder::sweep(path));
        }
        self.sync(cause)?;
        let state = self.order.dirs.of_workspace(&self.order.workspace);
        crate::sys::dir::remove_tree(&state.join(BUSY_FILE)).doing("clear the busy mark").and(stopped)
    }

    pub(super) fn place(&mut self, guards: Vec<Guard>) -> Result<()> {
        self.live.as_mut().map_or(Ok(()), |live| live.keeper.amend(&Amendment { mounts: Vec::new(), guards }))
    }

    /// Shows whatever a caller's PATH leads to that is not shown yet.
    pub fn follow_search_path(&mut self, env: &Env) -> Result<()> {
        let home = real(&self.order.dirs.home);
        let mut finder = Finder::new(&home, &self.untrusted);
        let inquiry = self.inquiry(env, Path::new(""), self.live.as_ref().and_then(|live| live.engine.as_ref()));
        inquiry.find_tools(&mut finder);
        finder.guards.retain(|guard| !self.rules.credential_allow.covers(guard.path.path()));
        finder.guards.extend(inquiry.standing_guards(Some(&self.order.workspace))?);
        let Some(Live { keeper, plan, .. }) = &mut self.live else { return Ok(()) };
        // A new mount would cover what is already mounted below it.
        finder.shown.retain(|(path, _)| !plan.mounts.iter().any(|mount| mount.target.starts_with(path)));
        let amendment = Amendment { mounts: plan.add_mounts(finder.shown), guards: plan.add_guards(finder.guards) };
        keeper.amend(&amendment).inspect_err(|error| self.broken = Some(error.clone()))
    }

    pub fn explain(&self, failure: &Failure<'_>) -> Vec<Denial> {
        self.live.as_ref().map_or(Vec::new(), |live| explain::explain(failure, &live.plan, self.guards()))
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
