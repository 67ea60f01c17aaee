//! A workspace as its worker holds it: the watched trees, what is hidden and protected in them, its history, and its
//! sandbox when it has one.

use super::session_sandbox::{Inputs, Services, SessionSandbox, Started, workload_folders};
use crate::daemon::record::Record;
use crate::policy::Settings;
use crate::policy::dirs::Dirs;
use crate::policy::paths::PathRules;
use crate::policy::programs::check_out_of_reach;
use crate::policy::resolve::real;
use crate::protocol::control::{Env, HostToolCall};
use crate::protocol::denial::Denial;
use crate::protocol::error::Context;
use crate::protocol::guard::Guard;
use crate::protocol::limits::GUARDED_PATHS;
use crate::protocol::{Code, Error, Result};
use crate::services::budget::StartBudget;
use crate::sys::dir::{self, STAGING_PREFIX};
use crate::sys::{self, best_effort};
use crate::workspace::changes::{Scan, WatchedTree};
use crate::workspace::git::{self, Git, Setting};
use crate::workspace::guards::protected::{Origin, Protected};
use crate::workspace::guards::secrets::Secrets;
use crate::workspace::history::{Cause, Claims, History};
use crate::workspace::tools::access::WorkspaceFiles;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file that holds `1` while anything runs in the sandbox, so that the next start can tell that it was cut short.
pub const BUSY_FILE: &str = "busy";

pub(super) const HISTORY_FOLDER: &str = "history";
/// The number of paths past which their time and memory are worth some care.
const LARGE_SCAN: usize = 10_000;

/// Told how long work is going. Returning false abandons the work.
pub type Progress = Arc<dyn Fn(std::fmt::Arguments<'_>) -> bool + Send + Sync>;

/// What a workspace is opened with.
#[derive(Clone)]
pub struct Order {
    pub workspace: PathBuf,
    pub dirs: Dirs,
    pub settings: Arc<Settings>,
    pub env: Arc<Env>,
    pub progress: Progress,
}

pub struct Site {
    pub(super) order: Order,
    pub(super) rules: Arc<PathRules>,
    /// Every folder that an agent can write, here or in another workspace.
    pub(super) untrusted: Vec<PathBuf>,
    pub(super) git: Git,
    pub(super) git_settings: Vec<Setting>,
    pub(super) tree: WatchedTree,
    /// The repository of a linked worktree or submodule.
    pub(super) repository: Option<WatchedTree>,
    pub(super) secrets: Secrets,
    pub(super) protected: Protected,
    pub(super) history: Result<History>,
    pub(super) claims: Claims,
    /// The first scan, while history has yet to be compared with it.
    backlog: Option<Scan>,
    owes_start_mark: bool,
    pub(super) live: Option<SessionSandbox>,
    pub denials: Vec<Denial>,
    pub notices: Vec<String>,
    /// Why the sandbox can no longer be trusted to be guarded.
    pub broken: Option<Error>,
}

impl Site {
    /// `starts_session` marks the point that `diff` goes back to. Only `start` may come before `finish_opening`.
    pub fn open(order: Order, starts_session: bool) -> Result<Self> {
        let (workspace, dirs) = (&order.workspace, &order.dirs);
        let (home, state) = (real(&dirs.home), dirs.of_workspace(workspace));
        dir::make_private(&state).doing("make the workspace's state folder")?;
        let repository = git::linked_repository(workspace);
        let mut writable: Vec<PathBuf> = [workspace.clone()].into_iter().chain(repository.clone()).collect();
        let mut untrusted: Vec<PathBuf> =
            Record::all(dirs).into_iter().map(|record| record.workspace).chain(writable.clone()).collect();
        let mut policy = order.settings.policy.clone();
        // A `denyRead` of a folder around the workspace leaves the workspace itself readable.
        policy.filesystem.allow_read.push(".".into());
        {
            let folders = workload_folders(&order.settings, &order.env, workspace);
            policy.filesystem.allow_read.extend(folders.iter().filter_map(|folder| folder.to_str()).map(Into::into));
        }
        let rules = Arc::new(PathRules::new(&policy, workspace, &home, &untrusted)?);
        writable.extend(rules.allow_write.existing(Some(workspace))?);
        untrusted.extend(writable.clone());
        let own = ["policy.json", "config.json"].map(|name| dirs.config.join(name));
        order
            .settings
            .policy_file()
            .into_iter()
            .chain(own.iter().map(|file| &**file))
            .try_for_each(|file| check_out_of_reach(file, &writable))?;

        let git = Git::find(&order.env, &untrusted);
        let git_settings = git.settings(workspace);
        let watch = |path: &Path| {
            WatchedTree::open(path, &[real(&dirs.state), real(&dirs.runtime)])
                .or_code(Code::WorkspaceInvalid, path.display())
        };
        let mut protected = Protected::open(rules.clone(), git.clone(), &home, &state, repository.as_deref())?;
        protected.follow_git_settings(&git_settings);
        let mut site = Self {
            tree: watch(workspace)?,
            repository: repository.as_deref().map(watch).transpose()?,
            secrets: Secrets::open(rules.clone(), git.clone(), state.join("hidden.json"))?,
            history: Err(Code::HistoryDisabled.with("the policy sets history.enabled to false")),
            claims: Claims::new(),
            backlog: None,
            owes_start_mark: starts_session,
            live: None,
            denials: Vec::new(),
            notices: Vec::new(),
            broken: None,
            order,
            rules,
            untrusted,
            git,
            git_settings,
            protected,
        };
        let was_cut_short = std::fs::read(state.join(BUSY_FILE)).is_ok_and(|mark| mark == b"1");
        if was_cut_short || !History::is_at_rest(&state.join(HISTORY_FOLDER)) {
            let cut_short = || Cause::Background("(Realm was stopped while a command ran)".into());
            site.catch_up(&if was_cut_short { cut_short() } else { Cause::Outside })?;
            dir::remove_tree(&state.join(BUSY_FILE)).doing("clear the busy mark")?;
        } else {
            let scan = site.first_scan();
            site.guard(&scan, &Cause::Outside)?;
            site.backlog = Some(scan);
        }
        // Only the user's own edits can be missing from history, and finding them takes every file's metadata.
        if site.backlog.as_ref().is_none_or(|scan| scan.found.len() <= LARGE_SCAN) {
            site.finish_opening()?;
        }
        Ok(site)
    }

    /// Records what `open` left unrecorded.
    pub fn finish_opening(&mut self) -> Result<()> {
        if let Some(scan) = self.backlog.take() {
            self.load_history();
            // The scan is of the whole tree, which is all that new ignore rules would call for.
            self.has_new_ignores(&scan, &Cause::Outside);
            self.record(&scan, &Cause::Outside).inspect_err(|_| self.tree.mark_all_changed())?;
        }
        if let Some(history) = self.history.as_mut().ok().filter(|_| std::mem::take(&mut self.owes_start_mark)) {
            self.notices.extend(history.mark_start().err().map(|error| error.summary()));
        }
        Ok(())
    }

    pub fn access(&self) -> WorkspaceFiles<'_> {
        WorkspaceFiles { tree: &self.tree, rules: &self.rules, secrets: &self.secrets, protected: &self.protected }
    }

    /// Applies the file tools' path rules to a host's own tool, whose paths are relative to `folder`.
    ///
    /// A host reads its own documentation and skills from outside the workspace, so there only credentials and
    /// `denyRead` are refused.
    pub fn vet(&mut self, vet: &HostToolCall, folder: &Path) -> Result<()> {
        let absolute = |given: &String| {
            let path = Path::new(given)
                .strip_prefix("~")
                .map_or_else(|_| folder.join(given), |rest| self.order.dirs.home.join(rest));
            path.to_string_lossy().into_owned()
        };
        for given in vet.reads.iter().map(absolute) {
            match self.access().readable(&given) {
                Err(error) if error.code == Code::PathEscape => {
                    self.access().check_outside(&real(given.as_ref()), &self.order.dirs)?
                }
                checked => drop(checked?),
            }
        }
        let written =
            vet.writes.iter().map(absolute).map(|given| self.access().writable(&given)).collect::<Result<Vec<_>>>()?;
        for path in written {
            self.expect_write(path.path(), format!("{} {}", vet.tool, path.path().display()));
        }
        Ok(())
    }

    /// Descriptors that are all quiet as long as nothing has changed. `None` when the trees cannot be watched.
    pub fn alarms(&self) -> Option<Vec<Arc<OwnedFd>>> {
        [&self.tree].into_iter().chain(&self.repository).map(WatchedTree::inotify).collect()
    }

    pub(super) fn guards(&self) -> impl Iterator<Item = &Guard> + Clone {
        self.secrets.guards().chain(self.protected.guards())
    }

    /// Brings guards and history up to date with whatever has changed, at the cost of that change.
    pub fn sync(&mut self, cause: &Cause) -> Result<()> {
        let mut scan = self.tree.scan();
        if *cause != Cause::Outside {
            scan = self.tree.scan_closed_folders(scan);
        }
        let (is_large, opened) = (scan.found.len() > LARGE_SCAN, scan.opened.clone());
        let reviewed = self.review(scan, cause);
        self.tree.restore_modes(&opened);
        reviewed.inspect_err(|error| self.broken = Some(error.clone()))?;
        if is_large {
            sys::release_free_memory();
        }
        Ok(())
    }

    /// Looks at everything, to find what no event reports: a write through a hard link or a memory map.
    pub(super) fn sync_all(&mut self, cause: &Cause) -> Result<()> {
        self.tree.mark_all_changed();
        self.sync(cause)
    }

    /// Takes the first checkpoint, or clears up after a crash.
    fn catch_up(&mut self, cause: &Cause) -> Result<()> {
        self.load_history();
        let (was_undoing, scan) = (self.resume_undo(), self.first_scan());
        self.review(scan, cause)?;
        self.history.iter().filter(|_| was_undoing).try_for_each(History::finish_undo)
    }

    /// It also removes the files that a write was cut short in.
    fn first_scan(&mut self) -> Scan {
        let scan = self.tree.scan();
        let is_stray = |path: &&PathBuf| {
            let name =
                path.file_name().and_then(|name| name.to_str()).and_then(|name| name.strip_prefix(STAGING_PREFIX));
            name.is_some_and(|rest| rest.len() == 16 && rest.bytes().all(|c| c.is_ascii_hexdigit()))
        };
        for (parent, name) in
            scan.found.iter().map(|found| &found.path).filter(is_stray).filter_map(|path| dir::split(path).ok())
        {
            let removed =
                self.tree.root.dir(parent).and_then(|parent| dir::remove_tree(&parent.proc_path().join(name)));
            best_effort(removed, "it is only litter");
        }
        scan
    }

    fn review(&mut self, mut scan: Scan, cause: &Cause) -> Result<()> {
        if self.has_new_ignores(&scan, cause) && !scan.scopes.contains_key(Path::new("")) {
            self.tree.mark_all_changed();
            scan = self.tree.scan();
        }
        self.guard(&scan, cause)?;
        self.record(&scan, cause)
    }

    fn guard(&mut self, scan: &Scan, cause: &Cause) -> Result<()> {
        let origin = if *cause == Cause::Outside { Origin::Host } else { Origin::MaybeInside };
        let hides_sockets = origin == Origin::Host && sys::process::landlock_abi() < Some(9);
        let mut guards = self.secrets.review(&self.tree, scan, hides_sockets)?;
        let other = self.repository.as_mut().map(|repository| (repository.scan(), &*repository));
        for (scan, tree) in [(scan, &self.tree)].into_iter().chain(other.as_ref().map(|(scan, tree)| (scan, *tree))) {
            let (seals, denials) = self.protected.review(tree, scan, origin)?;
            guards.extend(seals);
            self.denials.extend(denials);
        }
        if self.guards().count() > GUARDED_PATHS {
            let error =
                Code::LimitExceeded.with(format_args!("more than {GUARDED_PATHS} paths are hidden or protected"));
            return Err(
                error.fix("name whole folders in `denyRead` and `denyWrite`, and test keys in `credentialAllow`")
            );
        }
        self.place(guards)
    }

    /// While something runs: puts back guards that the host has knocked off by replacing their files. With `between_calls`
    /// it also deals with protected paths that have appeared. New credentials wait for the next call, since the running
    /// command may have made them for its own use.
    pub fn tend(&mut self, between_calls: bool) -> Result<()> {
        let mut guards = Vec::new();
        for (place, tree) in [&mut self.tree].into_iter().chain(&mut self.repository).enumerate() {
            let scopes = tree.read_events();
            guards.extend(self.secrets.guards_in(&scopes).filter(|_| place == 0));
            if between_calls {
                let scan = tree.scan_paths(scopes);
                let (seals, denials) = self.protected.review(tree, &scan, Origin::MaybeInside)?;
                guards.extend(seals);
                self.denials.extend(denials);
            } else {
                guards.extend(self.protected.guards_in(tree, &scopes));
            }
        }
        self.place(guards)
    }
}

impl Site {
    fn inputs<'a>(&'a self, env: &'a Env) -> Inputs<'a> {
        Inputs {
            settings: &self.order.settings,
            dirs: &self.order.dirs,
            env,
            rules: &self.rules,
            untrusted: &self.untrusted,
            git_settings: &self.git_settings,
            repository: self.repository.as_ref().map(|tree| &*tree.path),
        }
    }

    pub fn start(&mut self, deadline: std::time::Instant) -> Result<(Started, Services)> {
        let budget = StartBudget { deadline, report: &*self.order.progress };
        let (sandbox, started, services) =
            SessionSandbox::start(self.inputs(&self.order.env), self.guards().cloned().collect(), budget)?;
        self.live = Some(sandbox);
        Ok((started, services))
    }

    pub fn stop(&mut self, cause: &Cause) -> Result<()> {
        let stopped = self.live.take().map_or(Ok(()), SessionSandbox::stop);
        self.sync(cause)?;
        let state = self.order.dirs.of_workspace(&self.order.workspace);
        dir::remove_tree(&state.join(BUSY_FILE)).doing("clear the busy mark").and(stopped)
    }

    fn place(&mut self, guards: Vec<Guard>) -> Result<()> {
        self.live.as_mut().map_or(Ok(()), |live| live.place(guards))
    }

    pub fn follow_search_path(&mut self, env: &Env) -> Result<()> {
        let Some(mut live) = self.live.take() else { return Ok(()) };
        let outcome = live.follow_search_path(self.inputs(env));
        self.live = Some(live);
        outcome.inspect_err(|error| self.broken = Some(error.clone()))
    }

    pub fn explain(&self, failure: &crate::sandbox::Failure<'_>) -> Vec<Denial> {
        self.live.as_ref().map_or(Vec::new(), |live| live.explain(failure, &self.guards().cloned().collect::<Vec<_>>()))
    }
}
