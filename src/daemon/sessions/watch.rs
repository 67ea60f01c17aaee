//! Noticing that a workspace's files change while something runs in its sandbox, so that guards can be restored.
//!
//! While nothing runs the descriptors are not watched, so the user's edits never wake the daemon.

use crate::daemon::reactor::{EventSource, Poller};
use crate::sys::best_effort;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long changes gather before the guards are restored.
const DEBOUNCE: Duration = Duration::from_millis(100);
pub const OUT_OF_WATCHES: &str =
    "out of inotify watches, so each call walks the whole workspace; raise fs.inotify.max_user_watches";

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Off,
    Armed,
    /// A change has been seen. The guards are due to be restored at this time.
    Debouncing(Instant),
}

pub struct ChangeWatch {
    /// `None` when the kernel has no more watches to give.
    inotify: Option<Vec<Arc<OwnedFd>>>,
    phase: Phase,
    source: EventSource,
    poller: Poller,
}

impl ChangeWatch {
    /// The loop reports changes as `source`.
    pub fn new(inotify: Option<Vec<Arc<OwnedFd>>>, source: EventSource, poller: Poller) -> Self {
        Self { inotify, phase: Phase::Off, source, poller }
    }

    pub fn is_out_of_watches(&self) -> bool {
        self.inotify.is_none()
    }

    /// Takes the descriptors that the workspace has now. They change when it moves or runs out of watches.
    pub fn update(&mut self, inotify: Option<Vec<Arc<OwnedFd>>>) {
        let first = |fds: &Option<Vec<Arc<OwnedFd>>>| fds.as_ref().and_then(|fds| fds.first()).map(Arc::as_ptr);
        if first(&inotify) == first(&self.inotify) {
            return;
        }
        let was_armed = self.phase == Phase::Armed;
        self.disarm();
        self.inotify = inotify;
        if was_armed {
            self.arm();
        }
    }

    /// Has the loop report the next change, or one that is already waiting.
    pub fn arm(&mut self) {
        if self.phase == Phase::Off {
            self.phase = Phase::Armed;
            for fd in self.inotify.iter().flatten() {
                best_effort(self.poller.watch(self.source, fd, mio::Interest::READABLE), "the next call looks anyway");
            }
        }
    }

    pub fn disarm(&mut self) {
        if self.phase == Phase::Armed {
            self.phase = Phase::Off;
            self.inotify.iter().flatten().for_each(|fd| self.poller.unwatch(fd));
        }
    }

    pub fn debounce(&mut self) {
        self.disarm();
        self.phase = Phase::Debouncing(Instant::now() + DEBOUNCE);
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let Phase::Debouncing(due) = self.phase { Some(due) } else { None }
    }

    /// Whether the guards are due to be restored. It is true once for each `debounce`.
    pub fn take_due(&mut self, now: Instant) -> bool {
        let is_due = self.deadline().is_some_and(|due| due <= now);
        if is_due {
            self.phase = Phase::Off;
        }
        is_due
    }
}

impl Drop for ChangeWatch {
    fn drop(&mut self) {
        self.disarm();
    }
}
