//! A workspace as its worker holds it: the watched trees, what is hidden and protected in them, its history, and its
//! sandbox when it has one.

use super::record::Record;
use super::site_sandbox::Live;
use crate::contract::control::{Env, Vet};
use crate::contract::denial::Denial;
use crate::contract::error::Context;
use crate::contract::guard::Guard;
use crate::contract::limits::GUARDED_PATHS;
use crate::contract::{Code, Error, Result};
use crate::files::access::Access;
use crate::files::git::{self, Git, Setting};
use crate::files::protected::{Origin, Protected};
use crate::files::secrets::Secrets;
use crate::files::tree::{Survey, Tree};
use crate::history::{Cause, Claims, History};
use crate::policy::Settings;
use crate::policy::config::Workload;
use crate::policy::dirs::Dirs;
use crate::policy::paths::PathRules;
use crate::policy::resolve::real;
use crate::sandbox::facts::check_out_of_reach;
use crate::sandbox::workload;
use crate::sys::dir::{self, STAGING_PREFIX};
use crate::sys::{self, best_effort};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file that holds `1` while anything runs in the sandbox, so that the next start can tell that it was cut short.
pub const BUSY_FILE: &str = "busy";

pub(super) const HISTORY_FOLDER: &str = "history";
/// The number of paths past which their time and memory are worth some care.
const LARGE_SURVEY: usize = 10_000;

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
    pub(super) tree: Tree,
    /// The repository of a linked worktree or submodule.
    pub(super) repository: Option<Tree>,
    pub(super) secrets: Secrets,
    pub(super) protected: Protected,
    pub(super) history: Result<History>,
    pub(super) claims: Claims,
    /// The first survey, while history has yet to be compared with it.
    backlog: Option<Survey>,
    owes_start_mark: bool,
    pub(super) live: Option<Live>,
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
        if order.settings.config.workload == Workload::Agentos {
            let folders = workload::installations(&order.env, workspace);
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
            Tree::open(path, &[real(&dirs.state), real(&dirs.runtime)]).or_code(Code::WorkspaceInvalid, path.display())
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
            let survey = site.first_survey();
            site.guard(&survey, &Cause::Outside)?;
            site.backlog = Some(survey);
        }
        // Only the user's own edits can be missing from history, and finding them takes every file's metadata.
        if site.backlog.as_ref().is_none_or(|survey| survey.found.len() <= LARGE_SURVEY) {
            site.finish_opening()?;
        }
        Ok(site)
    }

    /// Records what `open` left unrecorded.
    pub fn finish_opening(&mut self) -> Result<()> {
        if let Some(survey) = self.backlog.take() {
            self.load_history();
            // The survey is of the whole tree, which is all that new ignore rules would call for.
            self.has_new_ignores(&survey, &Cause::Outside);
            self.record(&survey, &Cause::Outside).inspect_err(|_| self.tree.suspect_everything())?;
        }
        if let Some(history) = self.history.as_mut().ok().filter(|_| std::mem::take(&mut self.owes_start_mark)) {
            self.notices.extend(history.mark_start().err().map(|error| error.summary()));
        }
        Ok(())
    }

    pub fn access(&self) -> Access<'_> {
        Access { tree: &self.tree, rules: &self.rules, secrets: &self.secrets, protected: &self.protected }
    }

    /// Applies the file tools' path rules to a host's own tool, whose paths are relative to `folder`.
    ///
    /// A host reads its own documentation and skills from outside the workspace, so there only credentials and
    /// `denyRead` are refused.
    pub fn vet(&mut self, vet: &Vet, folder: &Path) -> Result<()> {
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
        [&self.tree].into_iter().chain(&self.repository).map(Tree::alarm).collect()
    }

    pub(super) fn guards(&self) -> impl Iterator<Item = &Guard> + Clone {
        self.secrets.guards().chain(self.protected.guards())
    }

    /// Brings guards and history up to date with whatever has changed, at the cost of that change.
    pub fn sync(&mut self, cause: &Cause) -> Result<()> {
        let mut survey = self.tree.survey();
        if *cause != Cause::Outside {
            survey = self.tree.look_behind_modes(survey);
        }
        let (is_large, opened) = (survey.found.len() > LARGE_SURVEY, survey.opened.clone());
        let reviewed = self.review(survey, cause);
        self.tree.close_again(&opened);
        reviewed.inspect_err(|error| self.broken = Some(error.clone()))?;
        if is_large {
            sys::release_free_memory();
        }
        Ok(())
    }

    /// Looks at everything, to find what no event reports: a write through a hard link or a memory map.
    pub(super) fn sync_all(&mut self, cause: &Cause) -> Result<()> {
        self.tree.suspect_everything();
        self.sync(cause)
    }

    /// Takes the first checkpoint, or clears up after a crash.
    fn catch_up(&mut self, cause: &Cause) -> Result<()> {
        self.load_history();
        let (was_undoing, survey) = (self.resume_undo(), self.first_survey());
        self.review(survey, cause)?;
        self.history.iter().filter(|_| was_undoing).try_for_each(History::finish_undo)
    }

    /// It also removes the files that a write was cut short in.
    fn first_survey(&mut self) -> Survey {
        let survey = self.tree.survey();
        let is_stray = |path: &&PathBuf| {
            let name =
                path.file_name().and_then(|name| name.to_str()).and_then(|name| name.strip_prefix(STAGING_PREFIX));
            name.is_some_and(|rest| rest.len() == 16 && rest.bytes().all(|c| c.is_ascii_hexdigit()))
        };
        for (parent, name) in
            survey.found.iter().map(|found| &found.path).filter(is_stray).filter_map(|path| dir::split(path).ok())
        {
            let removed =
                self.tree.root.dir(parent).and_then(|parent| dir::remove_tree(&parent.proc_path().join(name)));
            best_effort(removed, "it is only litter");
        }
        survey
    }

    fn review(&mut self, mut survey: Survey, cause: &Cause) -> Result<()> {
        if self.has_new_ignores(&survey, cause) && !survey.scopes.contains_key(Path::new("")) {
            self.tree.suspect_everything();
            survey = self.tree.survey();
        }
        self.guard(&survey, cause)?;
        self.record(&survey, cause)
    }

    fn guard(&mut self, survey: &Survey, cause: &Cause) -> Result<()> {
        let origin = if *cause == Cause::Outside { Origin::Host } else { Origin::MaybeInside };
        let hides_sockets = origin == Origin::Host && sys::process::landlock_abi() < Some(9);
        let mut guards = self.secrets.review(&self.tree, survey, hides_sockets)?;
        let other = self.repository.as_mut().map(|repository| (repository.survey(), &*repository));
        for (survey, tree) in
            [(survey, &self.tree)].into_iter().chain(other.as_ref().map(|(survey, tree)| (survey, *tree)))
        {
            let (seals, denials) = self.protected.review(tree, survey, origin)?;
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
            let scopes = tree.absorb();
            guards.extend(self.secrets.guards_in(&scopes).filter(|_| place == 0));
            if between_calls {
                let survey = tree.look_at(scopes);
                let (seals, denials) = self.protected.review(tree, &survey, Origin::MaybeInside)?;
                guards.extend(seals);
                self.denials.extend(denials);
            } else {
                guards.extend(self.protected.guards_in(tree, &scopes));
            }
        }
        self.place(guards)
    }
}
