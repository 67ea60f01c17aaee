//! What the dispatcher needs to know from the filesystem about a call. It is gathered off the loop, in one go.

use super::record::{self, SessionRecord};
use crate::policy::config::Config;
use crate::policy::dirs::Dirs;
use crate::policy::{Policy, Settings, Sources, workspace};
use crate::protocol::control::Env;
use crate::protocol::state::{Mode, State};
use crate::protocol::status::Status;
use crate::protocol::{Code, Result};
use crate::workspace::WorkspaceConfig;
use crate::workspace::fork::Fork;
use crate::workspace::layers::{self, SettingsFiles};
use crate::workspace::view::FolderId;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Query {
    /// The caller's folder, as the caller spells it.
    pub folder: PathBuf,
    pub env: Arc<Env>,
    /// The file named with `--policy`.
    pub policy: Option<PathBuf>,
    pub daemon_dirs: Dirs,
    /// The policy's files of each session as it last followed them, with the settings that it made of them.
    pub followed: Vec<(Arc<SettingsFiles>, Arc<Settings>)>,
    /// Whether to read the record of every workspace too.
    pub wants_all_records: bool,
}

pub struct Lookup {
    /// The real path of the caller's folder.
    pub folder: Result<PathBuf>,
    /// That folder and each one above it, with what is there now.
    pub ancestors: Vec<(PathBuf, Option<FolderId>)>,
    /// The folder's workspace, unless a live session holds the folder.
    pub workspace: PathBuf,
    pub record: Result<Option<SessionRecord>>,
    /// What a session in that workspace would start with.
    pub config: Result<WorkspaceConfig>,
    /// Present only where `config` fails because of the project's file.
    recovery: Option<WorkspaceConfig>,
    pub all_records: Vec<SessionRecord>,
    /// The fork that the folder is in, and with `all_records` every other.
    forks: Vec<Arc<Fork>>,
    /// What the caller's own files ask for.
    settings: Result<Settings>,
    /// The same, with the layers of `workspace`.
    layered: Result<Arc<Settings>>,
    /// Where the caller's policy comes from, whether or not there is a file.
    policy_file: PathBuf,
    /// The caller's `config.json`, which has to be right even while the policy is broken.
    own_config: Result<Config>,
    /// Those of the query's `followed` that are about this folder, and are still as they were.
    unchanged: Vec<(Arc<SettingsFiles>, Arc<Settings>)>,
    dirs: Dirs,
}

impl Lookup {
    /// It blocks on the filesystem.
    pub fn gather(query: Query) -> Result<Self> {
        // The state is the daemon's, and the settings are the caller's.
        let Dirs { home, config, .. } = Dirs::from_env(&query.env)?;
        let dirs = Dirs { home, config, ..query.daemon_dirs };

        let (folder, fork) = real_folder_and_fork(&query.folder, &dirs);
        let known_as = folder.as_ref().unwrap_or(&query.folder);
        let top = fork.as_ref().map_or("/".into(), |fork| fork.tree());
        let ancestors = known_as.ancestors().filter(|path| path.starts_with(&top));
        let ancestors: Vec<_> = ancestors.map(|path| (path.to_owned(), FolderId::at(path))).collect();
        let around = record::around(&dirs, known_as);
        let workspace = if fork.is_some() { top } else { record::workspace_among(&around, known_as, &dirs) };
        // Only a workspace with no live session can have been renamed unnoticed.
        let record = match around.iter().find(|record| record.workspace == workspace && record.state.is_live()) {
            Some(live) => Ok(Some(live.clone())),
            None => record::load_or_follow(&dirs, &workspace),
        };

        let settings = Settings::load(&dirs, query.policy.as_deref());
        let names_no_policy = settings.as_ref().is_ok_and(|settings| settings.policy_file().is_none());
        let inherited = if names_no_policy { read_policies_of(&around, &dirs) } else { Vec::new() };
        let all_records = if query.wants_all_records { SessionRecord::all(&dirs) } else { Vec::new() };

        let all_forks = if query.wants_all_records { Fork::all(&dirs) } else { Vec::new() };
        let forks = fork.iter().cloned().chain(all_forks.into_iter().map(Arc::new)).collect();

        let policy_file = query.policy.clone().unwrap_or_else(|| dirs.policy_file());
        let own_config = match &settings {
            Ok(settings) => Ok(settings.config.clone()),
            Err(_) => Settings::load_config(&dirs),
        };
        let mut unchanged = query.followed;
        unchanged.retain(|(files, _)| known_as.starts_with(files.workspace()) && !files.has_changed());

        // A warm command need not merge the layers again.
        let with_layers = |own: &Settings| {
            let merged = unchanged
                .iter()
                .find(|(files, merged)| files.workspace() == workspace && merged.sources == own.sources);
            merged.map_or_else(
                || layers::load(own.clone(), &dirs, &workspace).map(Arc::new),
                |(_, merged)| Ok(merged.clone()),
            )
        };
        let layered = settings.as_ref().map_err(Clone::clone).and_then(with_layers);
        let config_with = |settings: Arc<Settings>| {
            let (path, fork, env) = (workspace.clone(), fork.clone(), query.env.clone());
            let config = WorkspaceConfig { path, fork, dirs: dirs.clone(), settings, env };
            workspace::check(config.project(), &dirs.home, &config.settings.policy).map(|()| config)
        };
        let config = stricter_earlier(&settings, &inherited, &record)
            .and_then(|earlier| earlier.map_or_else(|| layered.clone(), with_layers))
            .and_then(config_with);
        let recovery = settings.as_ref().ok().filter(|_| layered.is_err() && record.is_ok());
        let recovery = recovery.and_then(|own| {
            layers::load_for_recovery(own.clone(), &dirs, &workspace).map(Arc::new).and_then(config_with).ok()
        });
        Ok(Self {
            folder,
            ancestors,
            workspace,
            record,
            config,
            recovery,
            all_records,
            forks,
            settings,
            layered,
            policy_file,
            own_config,
            unchanged,
            dirs,
        })
    }

    /// What is at the path of `workspace` now.
    pub fn workspace_id(&self) -> Option<FolderId> {
        self.ancestors.iter().find(|(path, _)| *path == self.workspace)?.1
    }

    /// As `config`, for work that starts no sandbox. A project's file that is broken does not stop that.
    pub fn config_for_recovery(&self) -> Result<WorkspaceConfig> {
        self.recovery.clone().map_or_else(|| self.config.clone(), Ok)
    }

    /// Enough of a config to take a failed session down, which has to work when the settings or the folder do not.
    pub fn config_for_down(&self) -> WorkspaceConfig {
        let settings = self.settings.clone().unwrap_or_else(|_| Settings {
            policy: Policy { mode: Mode::FailClosed, ..Policy::default() },
            ..Settings::default()
        });
        let (path, dirs) = (self.workspace.clone(), self.dirs.clone());
        WorkspaceConfig {
            fork: self.fork_at(&path).cloned(),
            path,
            dirs,
            settings: Arc::new(settings),
            env: Arc::default(),
        }
    }

    /// The status that this caller sees for a workspace with no sandbox.
    pub fn dormant_status(&self, workspace: &Path, record: Option<&SessionRecord>) -> Status {
        let layered = self.layered.clone().map(Arc::unwrap_or_clone);
        let settings = if workspace == self.workspace { &layered } else { &self.settings };
        let fork = self.fork_at(workspace).map(|fork| fork.of());
        Status { daemon_pid: Some(std::process::id()), fork, ..record::status_of(workspace, record, settings) }
    }

    pub fn fork_at(&self, workspace: &Path) -> Option<&Arc<Fork>> {
        self.forks.iter().find(|fork| fork.tree() == workspace)
    }

    pub fn finds_unchanged(&self, files: &Arc<SettingsFiles>) -> bool {
        self.unchanged.iter().any(|(unchanged, _)| Arc::ptr_eq(unchanged, files))
    }

    /// Whether the caller's policy comes from the file that the `running` session follows.
    pub fn names_policy_of(&self, running: &WorkspaceConfig) -> bool {
        self.policy_file == running.user_policy_file()
    }

    /// Refuses a caller who asks for another config than the `running` session's, or for another policy from another file.
    ///
    /// A caller who asks for no policy joins the session's. If that allows more than the defaults, this returns a notice.
    pub fn compare_settings(&self, running: &WorkspaceConfig) -> Result<Option<String>> {
        let (file, users) = (running.settings.policy_file(), &running.settings.layers.user.policy);
        let (mut joined, mut is_same) =
            (None, *self.own_config.as_ref().map_err(Clone::clone)? == running.settings.config);
        if !self.names_policy_of(running) {
            let own = self.settings.as_ref().map_err(Clone::clone)?;
            joined = file.filter(|_| own.policy_file().is_none());
            is_same &= joined.is_some() || own.policy == *users;
        }
        if !is_same {
            let source = file.map_or("the default policy".into(), |file| file.display().to_string());
            let error = Code::PolicyChanged
                .with(format_args!("it was started with {source}, and the policy or config.json is now different"));
            // A restart keeps the policy file of the running realm, unless it is given another.
            let named = self.settings.as_ref().ok().and_then(|own| own.policy_file()).filter(|own| Some(*own) != file);
            let option =
                named.map(|own| format!("--policy {} ", crate::protocol::text::shell_word(&own.to_string_lossy())));
            let fix =
                format!("run `realm {}restart`, which ends the commands running in it", option.unwrap_or_default());
            return Err(error.fix(fix));
        }
        let wider = joined.filter(|_| users.widens_defaults());
        Ok(wider
            .map(|file| format!("this realm runs under {}, which allows more than the default policy", file.display())))
    }
}

/// A command in a fork could put a symlink at the caller's folder, which must not lead the call to another realm.
fn real_folder_and_fork(spelt: &Path, dirs: &Dirs) -> (Result<PathBuf>, Option<Arc<Fork>>) {
    let folder = workspace::real_folder(spelt);
    let named = Fork::around(dirs, spelt).transpose().or_else(|| Fork::around(dirs, folder.as_ref().ok()?).transpose());
    match (named, folder) {
        (None, folder) => (folder, None),
        (Some(Err(error)), _) => (Err(error), None),
        (Some(Ok(fork)), Ok(folder)) if !folder.starts_with(fork.tree()) => {
            let error =
                Code::WorkspaceInvalid.with(format_args!("{} leads out of the fork {}", spelt.display(), fork.name));
            (Err(error.fix("run it at the top of the workspace")), Some(Arc::new(fork)))
        }
        (Some(Ok(fork)), folder) => (folder, Some(Arc::new(fork))),
    }
}

fn read_policies_of(records: &[SessionRecord], dirs: &Dirs) -> Vec<(PathBuf, Result<Settings>)> {
    let mut found = Vec::new();
    for record in records.iter().filter(|record| record.state != State::Unbound) {
        if let Some(file) = record.policy.as_deref().filter(|file| *file != dirs.policy_file())
            && let Ok(sources) = Sources::read(dirs, Some(file))
        {
            found.push((file.to_owned(), Settings::parse(sources)));
        }
    }
    found
}

/// The settings of a session that failed here under a stricter mode, for a caller who names no policy.
fn stricter_earlier<'a>(
    own: &Result<Settings>,
    inherited: &'a [(PathBuf, Result<Settings>)],
    record: &Result<Option<SessionRecord>>,
) -> Result<Option<&'a Settings>> {
    let record = record.as_ref().map_err(Clone::clone)?;
    let own = own.as_ref().map_err(Clone::clone)?;
    let failed = record.as_ref().filter(|record| record.orphaned().state == State::Error);
    let earlier = failed.and_then(|record| inherited.iter().find(|(file, _)| Some(file) == record.policy.as_ref()));
    // An earlier policy that has become invalid is passed over, so that it never blocks a plain `up`.
    match earlier {
        Some((_, Ok(earlier))) if earlier.policy.mode > own.policy.mode => Ok(Some(earlier)),
        _ => Ok(None),
    }
}
