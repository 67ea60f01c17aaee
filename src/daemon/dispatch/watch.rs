//! Deciding, on the loop, when the worker has to look at the workspace, and whose the changes are.

use super::Dispatcher;
use super::token::{self, Source};
use crate::sys::best_effort;
use crate::workspace::history::Cause;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long changes gather, while something runs, before guards are looked after.
const GATHER: Duration = Duration::from_millis(100);

pub struct Watch {
    /// `None` when the kernel has no more watches to give.
    alarms: Option<Vec<Arc<OwnedFd>>>,
    is_armed: bool,
    /// Events have been taken from the alarms, and not yet scanned.
    is_stale: bool,
    pub due: Option<Instant>,
    /// Some process is alive that no call is waiting for.
    pub lingering: bool,
    /// One has been at some time since the last sync.
    pub disturbed: bool,
    busy_file: File,
    is_marked: bool,
}

impl Watch {
    pub fn new(alarms: Option<Vec<Arc<OwnedFd>>>, busy_file: File) -> Self {
        Self {
            alarms,
            is_armed: false,
            is_stale: false,
            due: None,
            lingering: false,
            disturbed: false,
            busy_file,
            is_marked: false,
        }
    }

    pub fn warning(&self) -> Option<String> {
        let text = "out of inotify watches, so each call walks the whole workspace; raise fs.inotify.max_user_watches";
        self.alarms.is_none().then(|| text.into())
    }

    /// Returns whether this is news.
    pub fn go_blind(&mut self, registry: &mio::Registry) -> bool {
        self.disarm(registry);
        self.alarms.take().is_some()
    }

    pub fn disarm(&mut self, registry: &mio::Registry) {
        if std::mem::take(&mut self.is_armed) {
            self.alarms.iter().flatten().for_each(|alarm| token::unwatch(registry, alarm));
        }
    }

    /// Call it when something starts to run. While nothing does, the loop is not woken by changes.
    pub fn arm(&mut self, registry: &mio::Registry, session: u64) {
        if self.due.is_none() && !std::mem::replace(&mut self.is_armed, true) {
            for alarm in self.alarms.iter().flatten() {
                best_effort(
                    Source::Alarm(session).watch(registry, alarm, mio::Interest::READABLE),
                    "the next call looks anyway",
                );
            }
        }
        self.mark(true);
    }

    pub fn is_marked_busy(&self) -> bool {
        self.is_marked
    }

    fn mark(&mut self, is_busy: bool) {
        if std::mem::replace(&mut self.is_marked, is_busy) != is_busy {
            best_effort(
                self.busy_file.write_all_at(if is_busy { b"1" } else { b"0" }, 0),
                "it matters only after a crash",
            );
        }
    }

    fn is_quiet(&self) -> bool {
        !self.is_stale
            && self
                .alarms
                .as_ref()
                .is_some_and(|alarms| alarms.iter().all(|alarm| rustix::io::ioctl_fionread(alarm) == Ok(0)))
    }
}

impl Dispatcher {
    /// Whether the worker is idle and nothing has changed. A command then never leaves the loop.
    pub(super) fn is_settled(&self, session: u64) -> bool {
        self.sessions.get(&session).is_some_and(|session| {
            session.pending == 0 && session.live.as_ref().is_some_and(|live| live.watch.is_quiet())
        })
    }

    fn running_labels(&self, session: u64, jobs: bool) -> Vec<&str> {
        let running = self.commands.values().filter(|command| command.session == session && command.is_running());
        running.filter(|command| command.job.is_some() == jobs).map(|command| &*command.label).take(3).collect()
    }

    /// Whose the changes since the last sync are, for a sync that is about to be made.
    pub(super) fn take_cause(&mut self, session: u64) -> Cause {
        let (calls, jobs) =
            (self.running_labels(session, false).join(" | "), self.running_labels(session, true).join(" | "));
        let Some(Watch { disturbed, lingering, is_stale, .. }) = self.live(session).map(|live| &mut live.watch) else {
            return Cause::Outside;
        };
        *is_stale = false;
        match std::mem::replace(disturbed, *lingering || !jobs.is_empty()) {
            _ if !calls.is_empty() => Cause::Call(calls),
            _ if !jobs.is_empty() => Cause::Background(jobs),
            true => Cause::Background("(a background process)".into()),
            false => Cause::Outside,
        }
    }

    /// Records what has changed, with no call waiting for it.
    pub(super) fn sync(&mut self, session: u64, cause: impl FnOnce(Cause) -> Cause) {
        let (is_settled, cause) = (self.is_settled(session), cause(self.take_cause(session)));
        if !is_settled {
            self.work(
                session,
                move |desk, order| desk.site(order)?.sync(&cause),
                |_, outcome| outcome.unwrap_or_else(|error| crate::services::log::error(&error)),
            );
        }
    }

    fn is_busy(&self, session: u64) -> bool {
        self.sessions.get(&session).and_then(|session| session.live.as_ref()).is_some_and(|live| live.watch.lingering)
            || self.commands.values().any(|command| command.session == session && command.is_running())
    }

    pub(super) fn unmark_if_quiet(&mut self, id: u64) {
        let is_busy = self.is_busy(id);
        if let Some(live) = self
            .sessions
            .get_mut(&id)
            .filter(|session| session.pending == 0 && !is_busy)
            .and_then(|session| session.live.as_mut())
        {
            live.watch.mark(false);
        }
    }

    pub(super) fn hear_alarm(&mut self, id: u64) {
        let is_busy = self.is_busy(id);
        if let Some(live) = self.sessions.get_mut(&id).and_then(|session| session.live.as_mut()) {
            live.watch.disarm(&self.registry);
            live.watch.due = is_busy.then(|| Instant::now() + GATHER);
        }
    }

    pub(super) fn tend(&mut self, id: u64) {
        let (is_busy, between_calls) = (self.is_busy(id), self.running_labels(id, false).is_empty());
        let Some(live) = self.live(id) else { return };
        live.watch.due = None;
        if !is_busy {
            return;
        }
        live.watch.is_stale = true;
        let job = move |desk: &mut crate::daemon::worker::Desk, _: &_| {
            desk.site.iter_mut().try_for_each(|site| site.tend(between_calls))
        };
        self.work(id, job, move |dispatcher, outcome| {
            let is_busy = dispatcher.is_busy(id);
            match (outcome, dispatcher.sessions.get_mut(&id).and_then(|session| session.live.as_mut())) {
                (Err(error), Some(_)) => dispatcher.apply(id, crate::daemon::machine::Event::Failed(error)),
                (Ok(()), Some(live)) if is_busy => live.watch.arm(&dispatcher.registry, id),
                _ => {}
            }
        });
    }
}
