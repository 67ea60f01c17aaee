//! Starting, amending and ending a workspace's sandbox.

use super::git::{self, Setting};
use super::git_settings::overrides::Overrides;
use super::git_settings::unsigned::{self, Baseline};
use super::git_settings::{SessionGit, alternates};
use super::held::make_private_git_folder;
use super::other_worktrees::OtherWorktrees;
use super::secret_access::{self, SecretAccess};
use crate::egress::broker::Broker;
use crate::egress::upstream::Upstream;
use crate::egress::{Egress, Entrance};
use crate::policy::config::Workload;
use crate::policy::dirs::Dirs;
use crate::policy::egress::HostRules;
use crate::policy::paths::PathRules;
use crate::policy::resolve::real;
use crate::policy::secrets::SourceFile;
use crate::policy::{EnvPolicy, Settings};
use crate::protocol::Result;
use crate::protocol::control::Env;
use crate::protocol::denial::Denial;
use crate::protocol::error::Context;
use crate::protocol::guard::Guard;
use crate::protocol::ids::CallId;
use crate::protocol::runner::Stdio;
use crate::protocol::state::Backend;
use crate::protocol::status::Protection;
use crate::protocol::text::OsText;
use crate::sandbox::backend::SystemSource;
use crate::sandbox::environment::{self, ImageEnv, Variables};
use crate::sandbox::launch::launch;
use crate::sandbox::paths::JOB_LEADER;
use crate::sandbox::paths::THIS_PROGRAM;
use crate::sandbox::running::{Followed, SandboxHandle};
use crate::sandbox::spec::{AgentosRequest, BackendRequest, SharedMount, Spec, UserContext, Visibility, WorkspaceOnly};
use crate::sandbox::workload::{self, Reports};
use crate::sandbox::{Failure, Sleep, Usage, Wanted};
use crate::services::anda::Anda;
use crate::services::budget::StartBudget;
use crate::sys::channel::Channel;
use crate::sys::dir::{self, Dir, Durability};
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

const UNLINKED_REPOSITORY: &str = ".git leads to a repository that does not point back here, so it is not shown; run `git worktree repair` on the host, then `realm restart`";

pub struct SessionSandbox {
    handle: SandboxHandle,
    git_overrides: Overrides,
    /// While signing is on, the repository as it was before each running command.
    git_baselines: HashMap<CallId, Baseline>,
    other_worktrees: OtherWorktrees,
    secret_access: SecretAccess,
    /// What its `Spec` was made from, besides the `Inputs`.
    executable: PathBuf,
    git: SessionGit,
    own_folders: [PathBuf; 2],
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
    pub broker: Arc<Broker>,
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
    workload: Workload,
    git_overrides: Overrides,
}

impl CommandTemplate {
    pub fn set_policy(&mut self, policy: EnvPolicy) {
        self.policy = policy;
    }

    pub fn environment(&self, caller: &Env) -> Variables {
        let mut variables =
            environment::for_session(caller, &self.policy, &self.home, self.proxy_port, self.image.as_ref());
        self.git_overrides.apply(&mut variables, self.proxy_port);
        variables
    }

    /// What the runner is to start, so that `argv` runs in the session's workload.
    pub fn argv(&self, argv: Vec<OsText>, stdio: Stdio) -> Vec<OsText> {
        let argv = if self.workload == Workload::Agentos { workload::in_vm(argv) } else { argv };
        match stdio {
            Stdio::Terminal { .. } => JOB_LEADER.map(OsText::from).into_iter().chain(argv).collect(),
            Stdio::Pipes => argv,
        }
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
    fn user(&self) -> UserContext<'a> {
        UserContext { rules: self.rules, dirs: self.dirs, env: self.env, untrusted: self.untrusted }
    }

    fn spec(
        &self,
        guards: Vec<Guard>,
        executable: &'a Path,
        git: &SessionGit,
        [private_git, egress_folder]: [PathBuf; 2],
    ) -> Spec<'a> {
        let (policy, config) = (&self.settings.policy, &self.settings.config);
        let (home_files, git_paths) = (git.home_files.clone(), git.shown.clone());
        let agentos = (config.workload == Workload::Agentos).then(|| AgentosRequest {
            installations: workload::installations(self.env, &self.rules.view.shown_at),
            env: &policy.env,
        });
        Spec {
            backend: BackendRequest { name: config.backend, image: config.image.as_ref(), owner: self.dirs },
            user: self.user(),
            visibility: Visibility::Workspace(WorkspaceOnly {
                repository: self.repository,
                home_files,
                git_paths,
                egress_folder: Some(egress_folder),
            }),
            private_git: Some(private_git),
            guards,
            shared: Vec::new(),
            limits: policy.limits,
            mode: policy.mode,
            executable,
            agentos,
        }
    }
}

/// The folders that the session's workload must be able to read.
pub fn workload_folders(settings: &Settings, env: &Env, workspace: &Path) -> Vec<PathBuf> {
    match settings.config.workload {
        Workload::Agentos => workload::installations(env, workspace),
        Workload::Runner => Vec::new(),
    }
}

impl SessionSandbox {
    /// `guards` are the workspace's own at this moment.
    pub fn start(
        inputs: Inputs<'_>,
        guards: Vec<Guard>,
        shared: Vec<SharedMount>,
        budget: StartBudget<'_>,
    ) -> Result<(Self, Started, Services)> {
        let (policy, config) = (&inputs.settings.policy, &inputs.settings.config);
        let executable = executable(inputs.dirs)?;
        let anda = config.anda_url.as_ref().map(|url| Anda::greet(url, inputs.env)).transpose()?;
        let system = if config.image.is_some() { SystemSource::Image } else { SystemSource::Host };
        let git = SessionGit::new(inputs.git_settings, inputs.user(), system);
        let state = inputs.dirs.of_workspace(&inputs.rules.workspace);
        let private_git = make_private_git_folder(&state).doing("make the folder of git's private copies")?;
        let (egress_folder, broker_setup) =
            secret_access::set_up(inputs.user(), &state).doing("make the egress's folder")?;
        let own_folders = [private_git, egress_folder];
        let launched = launch(&Spec { shared, ..inputs.spec(guards, &executable, &git, own_folders.clone()) }, budget)?;
        let sandbox = launched.sandbox;

        let mut warnings: Vec<String> = launched.warnings.iter().map(ToString::to_string).collect();
        if inputs.repository.is_none()
            && let Some(target) = git::link_target(&inputs.rules.workspace.join(".git"))
            && !sandbox.shows(&target)
        {
            warnings.push(UNLINKED_REPOSITORY.into());
        }
        let git_overrides = Overrides::new(inputs.git_settings);
        warnings.extend(unsigned::warning(&git_overrides));
        warnings.extend(git.warnings(|path| sandbox.shows(path)));
        warnings.extend(alternates::warnings(&inputs.rules.workspace, inputs.repository, |path| sandbox.shows(path)));
        let upstream = Upstream::from_env(inputs.env);
        warnings.extend(upstream.warning());

        let mut egress = Egress::new(Entrance::Runner(launched.network), HostRules::default(), upstream)
            .doing("start the egress")?;
        let broker = egress.start_broker(broker_setup);
        let secret_access = SecretAccess::new(broker.clone(), inputs.user());
        let started = Started {
            runner: launched.runner,
            egress,
            broker,
            pid: launched.runner_pid.as_raw_pid(),
            backend: launched.backend,
            commands: CommandTemplate {
                policy: policy.env.clone(),
                home: real(&inputs.dirs.home),
                proxy_port: launched.proxy_port,
                image: launched.image,
                workload: config.workload,
                git_overrides: git_overrides.clone(),
            },
            protections: launched.protections,
            warnings,
            placeholders: sandbox.placeholders().to_vec(),
        };
        let sandbox = Self {
            handle: sandbox,
            git_overrides,
            git_baselines: HashMap::new(),
            other_worktrees: OtherWorktrees::default(),
            secret_access,
            executable,
            git,
            own_folders,
        };
        Ok((sandbox, started, Services { anda, agentos: launched.agentos }))
    }

    /// Returns once every process in the sandbox has gone.
    pub fn stop(self) -> Result<()> {
        self.handle.stop()
    }

    /// Whether commands find the host's own file at `path`, unless a guard hides it.
    pub fn shows(&self, path: &Path) -> bool {
        self.handle.shows(path)
    }

    /// Makes ready what a command needs in order to use secrets. Returns notices. After an error, the sandbox must be stopped.
    pub fn prepare_secrets(&mut self) -> Result<Vec<String>> {
        self.secret_access.prepare(&mut self.handle)
    }

    /// Returns notices.
    pub fn refresh_settings(&mut self) -> Vec<String> {
        self.secret_access.refresh_settings()
    }

    pub fn begin_command(&mut self, id: CallId, workspace: &Path) {
        self.git_baselines.extend(Baseline::take(&self.git_overrides, workspace).map(|baseline| (id, baseline)));
    }

    /// What to tell the caller about commits and tags that the command has left unsigned.
    pub fn end_command(&mut self, id: CallId) -> Vec<String> {
        self.git_baselines.remove(&id).map(Baseline::notices).unwrap_or_default()
    }

    pub fn sleep(&self) -> Option<Sleep> {
        self.handle.sleep()
    }

    pub fn usage(&self) -> Option<Usage> {
        self.handle.usage()
    }

    /// After an error, the sandbox is no longer guarded and must be stopped.
    pub fn place(&mut self, guards: Vec<Guard>) -> Result<()> {
        self.handle.place(guards)
    }

    /// What `inputs`, which have a new policy, ask of the sandbox. `sources` are the files of that policy's secrets.
    pub fn wanted_by(&mut self, inputs: Inputs<'_>, sources: &[SourceFile]) -> Result<Wanted> {
        self.secret_access.hide_sources(sources, &mut self.handle)?;
        self.handle.wanted_by(&inputs.spec(Vec::new(), &self.executable, &self.git, self.own_folders.clone()))
    }

    pub fn reserve(&mut self, wanted: &Wanted) -> Result<()> {
        self.handle.reserve(wanted)
    }

    /// See `SandboxHandle::follow`. With nothing `wanted`, only the tracked guards change.
    pub fn follow(
        &mut self,
        wanted: Option<Wanted>,
        rules: &PathRules,
        trees: &[PathBuf],
        tracked: [&[Guard]; 2],
    ) -> Result<Followed> {
        self.handle.follow(wanted, rules, trees, tracked)
    }

    /// After an error, the sandbox must be stopped.
    pub fn follow_sockets(&mut self, rules: &PathRules) -> Result<()> {
        self.handle.follow_sockets(rules)
    }

    pub fn placeholders(&self) -> &[PathBuf] {
        self.handle.placeholders()
    }

    /// Lets git inside see that the worktrees of `repository` still exist. After an error, the sandbox must be stopped.
    pub fn follow_worktrees(&mut self, repository: &Path) -> Result<()> {
        self.handle.add_files(self.other_worktrees.find_new(repository))
    }

    /// Shows whatever the PATH in `inputs.env` leads to that is not shown yet. After an error, the sandbox must be stopped.
    pub fn follow_search_path(&mut self, inputs: Inputs<'_>) -> Result<()> {
        self.handle.show_new_toolchains(inputs.user())
    }

    /// `guards` are the workspace's own at this moment.
    pub fn explain(&self, failure: &Failure<'_>, guards: &[Guard]) -> Vec<Denial> {
        self.handle.denial_reporter(guards).infer(failure)
    }

    pub fn take_observed(&mut self) -> Vec<Denial> {
        self.handle.take_observed()
    }
}

/// A path to this very program, for the runner. If an upgrade has replaced its file, this is the path of a copy.
fn executable(dirs: &Dirs) -> Result<PathBuf> {
    static COPIED: OnceLock<Result<()>> = OnceLock::new();
    if let Ok(path) = std::env::current_exe()
        && dir::identity(&path) == dir::identity(THIS_PROGRAM.as_ref())
    {
        return Ok(path);
    }
    let copy = real(&dirs.state).join("runner");
    COPIED.get_or_init(|| copy_this_program(&copy).doing("copy the runner")).clone()?;
    Ok(copy)
}

fn copy_this_program(to: &Path) -> std::io::Result<()> {
    let (folder, name) = dir::split(to)?;
    Dir::open(folder)?.replace(name, Durability::Cached, |file| {
        file.set_permissions(PermissionsExt::from_mode(0o700))?;
        std::io::copy(&mut File::open(THIS_PROGRAM)?, file).map(drop)
    })
}
