//! The handle of a running sandbox: it changes guards and mounts, explains denials, and ends the sandbox.

use super::deferred::Deferred;
use super::discover;
use super::explain::{DenialReporter, LimitEvents, PrivateWrites};
use super::layout::Content;
use super::linux::host::HostFeatures;
use super::linux::host_sockets::HostSockets;
use super::linux::monitor::Change;
use super::linux::monitor_handle::MonitorHandle;
use super::linux::placeholder;
use super::linux::plan::{Amendment, MountKind, Plan};
use super::linux::replan::{Replan, Steps};
use super::linux::sleep::Sleep;
use super::linux::usage::Usage;
use super::live_mounts::{LiveMounts, Wanted};
use super::spec::{Spec, UserContext};
use super::workload::AgentosVm;
use crate::policy::paths::PathRules;
use crate::protocol::Result;
use crate::protocol::denial::{Denial, Rule, SettingsKind};
use crate::protocol::guard::Guard;
use crate::protocol::runner::Interception;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// What has come of a new policy.
#[derive(Default)]
pub struct Followed {
    pub deferred: Vec<Deferred>,
    /// The paths that commands could reach and no longer can.
    pub closed: BTreeSet<PathBuf>,
}

/// Dropping it ends the sandbox at once. `stop` first lets an AgentOS VM shut down.
pub struct SandboxHandle {
    vm: Option<AgentosVm>,
    monitor: MonitorHandle,
    plan: Plan,
    settings: SettingsKind,
    mounts: LiveMounts,
    sockets: HostSockets,
    private_writes: PrivateWrites,
    limit_events: LimitEvents,
    interception: Interception,
}

impl SandboxHandle {
    pub(super) fn new(
        monitor: MonitorHandle,
        plan: Plan,
        features: HostFeatures,
        vm: Option<AgentosVm>,
        settings: SettingsKind,
        interception: Interception,
    ) -> Self {
        let mounts = LiveMounts::new(&plan, features);
        let private_writes = PrivateWrites::new(&plan, monitor.runner_pid);
        let (limit_events, sockets) = (LimitEvents::new(&plan, monitor.runner_pid), HostSockets::default());
        Self { vm, monitor, plan, settings, mounts, sockets, private_writes, limit_events, interception }
    }

    /// Works out what `spec`, which has a new policy, asks of this sandbox. It changes nothing.
    pub fn wanted_by(&self, spec: &Spec<'_>) -> Result<Wanted> {
        self.mounts.wanted_by(spec, &self.plan)
    }

    /// Makes the placeholders that are `wanted`. It comes before `follow`. After an error the sandbox is as it was.
    pub fn reserve(&mut self, wanted: &Wanted) -> Result<()> {
        let (present, monitor) = (&self.plan, &mut self.monitor);
        let all = [&present.placeholders[..], &wanted.plan.placeholders].concat();
        monitor.change(Change::Placeholders(all), present).or_else(|error| {
            monitor.change(Change::Placeholders(present.placeholders.clone()), present).and(Err(error))
        })
    }

    /// Changes the sandbox to what is `wanted` under `rules`, and returns once that has been read back. `tracked` are the
    /// guards that the caller tracks itself in `trees`, before and after. After an error the sandbox must be stopped.
    pub fn follow(
        &mut self,
        wanted: Option<Wanted>,
        rules: &PathRules,
        trees: &[PathBuf],
        tracked: [&[Guard]; 2],
    ) -> Result<Followed> {
        let Wanted { plan: wanted, guards, deferred: writes } =
            wanted.unwrap_or_else(|| self.mounts.unchanged(&self.plan));
        let is_allowed_credential = &|path: &Path| rules.credential_allow.covers(path);
        let (present, files, asked) = (&self.plan, &self.monitor.files()?, self.mounts.asked());
        let Steps { changes, guards, plan, asked, deferred, closed } =
            Replan { present, files, asked, wanted: &wanted, guards, trees, is_allowed_credential, tracked }.steps();

        self.plan = plan;
        self.mounts.set_asked(asked);
        for change in changes {
            self.monitor.change(change, &self.plan)?;
            self.sockets.mark_stale();
        }
        let links = wanted.mounts.into_iter().filter(|mount| matches!(mount.kind, MountKind::Symlink { .. }));
        let mounts = self.plan.add_mounts(links.map(|link| (link.target, link.kind)).collect());
        self.monitor.amend(Amendment { mounts, guards }, &self.plan)?;
        self.monitor.change(Change::Placeholders(self.plan.placeholders.clone()), &self.plan)?;
        self.private_writes.pass_over_present(&self.plan);
        Ok(Followed { deferred: [writes, deferred].concat(), closed })
    }

    /// Shows the host's sockets that `rules` open, as they are now. After an error the sandbox must be stopped.
    pub fn follow_sockets(&mut self, rules: &PathRules) -> Result<()> {
        let mut paths = rules.allow_sockets.existing(None).unwrap_or_default();
        paths.retain(|path| !rules.denies_read(path));
        if self.sockets.follow(paths, &mut self.monitor, &self.plan)? {
            self.private_writes.pass_over_present(&self.plan);
        }
        Ok(())
    }

    /// Returns once `guards` have been read back. After an error the sandbox is not guarded, and must be stopped.
    pub fn place(&mut self, guards: Vec<Guard>) -> Result<()> {
        self.monitor.amend(Amendment { mounts: Vec::new(), guards }, &self.plan)
    }

    /// Shows the toolchains that `user.env` leads to and that are not shown yet. After an error the sandbox must be
    /// stopped.
    pub fn show_new_toolchains(&mut self, user: UserContext<'_>) -> Result<()> {
        let mut found = discover::session::toolchains_again(user, self.plan.provided.system)?;
        // A new mount would cover whatever is already mounted at or below its path.
        found.shown.retain(|(path, _)| !self.plan.has_mount_within(path));
        let mounts = self.mounts.add(&mut self.plan, found.shown);
        let guards = self.plan.add_guards(found.guards);
        self.monitor.amend(Amendment { mounts, guards }, &self.plan)
    }

    /// Puts each text at its path, read-only, unless commands find something of the host's there. After an error the
    /// sandbox must be stopped.
    pub fn add_files(&mut self, mut files: Vec<(PathBuf, String)>) -> Result<()> {
        files.retain(|(path, _)| !self.shows(path) && !self.plan.has_mount_within(path));
        let entries = files.into_iter().map(|(path, text)| (path, Content::ReadOnlyFile { text }));
        let mounts = self.mounts.add(&mut self.plan, entries.collect());
        self.monitor.amend(Amendment { mounts, guards: Vec::new() }, &self.plan)
    }

    /// Puts a symlink at `path`, unless commands find something of the host's there. After an error the sandbox must be
    /// stopped.
    pub fn add_symlink(&mut self, path: PathBuf, to: PathBuf) -> Result<()> {
        let mounts = self.mounts.add(&mut self.plan, vec![(path, Content::Symlink { to })]);
        self.monitor.amend(Amendment { mounts, guards: Vec::new() }, &self.plan)
    }

    /// Hides the file at the real `path` for good, or again if the host has replaced it. After an error the sandbox must be
    /// stopped.
    pub fn hide_credential(&mut self, path: &Path) -> Result<()> {
        self.mounts.add_secret_source(path.into());
        let guard = Guard::hide(path, Rule::Credential);
        let mut guards = self.plan.add_guards(vec![guard.clone()]);
        guards.extend((guards.is_empty() && self.shows(path)).then_some(guard));
        self.place(guards)
    }

    /// Whether commands find the host's own file at `path`, unless a guard hides it.
    pub fn shows(&self, path: &Path) -> bool {
        self.plan.enclosing(path).kind.shows_host()
    }

    /// How much its commands have run and written so far. `None` if that cannot be read.
    pub fn usage(&self) -> Option<Usage> {
        Usage::of(self.monitor.runner_pid)
    }

    /// A reading of its processes, if all of them are asleep.
    pub fn sleep(&self) -> Option<Sleep> {
        Sleep::of(self.monitor.runner_pid)
    }

    /// The empty folders that stand on the host in place of paths that must not be created.
    pub fn placeholders(&self) -> &[PathBuf] {
        &self.plan.placeholders
    }

    /// `guards` are those that the caller tracks itself, as they are at this moment.
    pub fn denial_reporter<'a>(&'a self, guards: &'a [Guard]) -> DenialReporter<'a> {
        DenialReporter {
            plan: &self.plan,
            guards,
            settings: self.settings,
            runner: self.monitor.runner_pid,
            interception: self.interception,
        }
    }

    /// What has happened since the last call with no error to show it: limits that were met, and writes at paths that only
    /// look like the user's.
    pub fn take_observed(&mut self) -> Vec<Denial> {
        [self.limit_events.take(&self.plan), self.private_writes.take(&self.plan)].concat()
    }

    /// Returns once every process in the sandbox has gone.
    pub fn stop(self) -> Result<()> {
        let stopped = self.vm.map_or(Ok(()), AgentosVm::stop);
        drop(self.monitor);
        // The monitor has removed these, unless it was killed.
        for path in &self.plan.placeholders {
            placeholder::sweep(path);
        }
        stopped
    }
}
