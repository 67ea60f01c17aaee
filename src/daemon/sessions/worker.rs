//! The loop's handle on a session's worker thread: it submits tasks, and notices when the thread has stalled.

use super::tasks::{Task, TaskReport, WorkerState};
use crate::daemon::ids::StartId;
use crate::daemon::reactor::{Mailbox, TaskThread};
use crate::policy::dirs::Dirs;
use crate::protocol::Result;
use crate::protocol::limits::WORKER_STALL;
use std::time::{Duration, Instant};

/// How often a worker that has tasks is looked at.
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// A thread that is blocked on a filesystem uses no processor time. One that works does, and so does one that waits
/// with a deadline of its own, since `sys::wait` wakes it every second.
struct StallCheck {
    cpu_time: Option<Duration>,
    unchanged_for: Duration,
    next: Instant,
}

pub struct Worker {
    thread: TaskThread<(StartId, Task)>,
    start: StartId,
    unfinished: usize,
    /// Present while there are unfinished tasks.
    stall: Option<StallCheck>,
}

impl Worker {
    /// The report of each task goes to `mailbox`, and must then be passed to `task_done`.
    pub fn start(dirs: Dirs, mailbox: Mailbox<TaskReport>) -> Result<Self> {
        let mut state = WorkerState::new(dirs);
        let thread = TaskThread::start("session", move |(start, task)| mailbox.post(state.run(start, task)))?;
        Ok(Self { thread, start: StartId::default(), unfinished: 0, stall: None })
    }

    /// The start that tasks are marked with.
    pub fn current_start(&self) -> StartId {
        self.start
    }

    pub fn begin_start(&mut self) {
        self.start.0 += 1;
    }

    pub fn submit(&mut self, task: Task) {
        self.thread.send((self.start, task));
        self.unfinished += 1;
        let next = Instant::now() + CHECK_EVERY;
        self.stall.get_or_insert(StallCheck { cpu_time: None, unchanged_for: Duration::ZERO, next });
    }

    pub fn task_done(&mut self) {
        self.unfinished -= 1;
        if self.is_idle() {
            self.stall = None;
        } else if let Some(check) = &mut self.stall {
            check.unchanged_for = Duration::ZERO;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished == 0
    }

    pub fn is_stalled(&self) -> bool {
        self.stall.as_ref().is_some_and(|check| check.unchanged_for >= WORKER_STALL)
    }

    /// When `check_for_stall` is next due.
    pub fn deadline(&self) -> Option<Instant> {
        self.stall.as_ref().map(|check| check.next)
    }

    pub fn check_for_stall(&mut self, now: Instant) {
        let Some(check) = self.stall.as_mut().filter(|check| check.next <= now) else { return };
        let cpu_time = self.thread.cpu_time();
        // Counting checks, and not the time between them, leaves out any time for which the whole daemon was frozen.
        check.unchanged_for =
            if cpu_time == check.cpu_time { check.unchanged_for + CHECK_EVERY } else { Duration::ZERO };
        (check.cpu_time, check.next) = (cpu_time, now + CHECK_EVERY);
    }
}
