//! The thread that writes the audit log and the daemon's log for the event loop, in the order given.

use super::reactor::TaskThread;
use crate::protocol::denial::Denial;
use crate::protocol::ids::CallId;
use crate::protocol::limits::{AUDIT_BACKLOG, FILESYSTEM_ANSWER};
use crate::protocol::{Error, Result};
use crate::services::audit::{Audit, Event, Record};
use crate::services::log;
use crate::sys::best_effort;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

type Confirm = Box<dyn FnOnce(Result<()>) + Send>;

enum Entry {
    Confirmed(Option<Record>, Confirm),
    Unconfirmed(Record),
    Error(Error),
}

#[derive(Default)]
struct Backlog {
    /// Unconfirmed records that are not written yet.
    waiting: AtomicUsize,
    /// Those that were dropped because too many were waiting.
    dropped: AtomicUsize,
}

/// Every clone is the same thread.
#[derive(Clone)]
pub struct Auditor {
    thread: Rc<TaskThread<Entry>>,
    backlog: Arc<Backlog>,
}

impl Auditor {
    pub fn start(audit_log: PathBuf) -> Result<Self> {
        let (mut audit, backlog) = (Audit::new(audit_log), Arc::<Backlog>::default());
        let shared = backlog.clone();
        let thread = TaskThread::start("auditor", move |entry| match entry {
            Entry::Confirmed(Some(record), confirm) => confirm(audit.write(record)),
            Entry::Confirmed(None, confirm) => confirm(Ok(())),
            Entry::Error(error) => log::error(&error),
            Entry::Unconfirmed(record) => {
                audit.write(record).unwrap_or_else(|error| log::error(&error));
                shared.waiting.fetch_sub(1, Ordering::Relaxed);
                if let dropped @ 1.. = shared.dropped.swap(0, Ordering::Relaxed) {
                    log::line(&format!("the audit log could not keep up, and lacks {dropped} records"));
                }
            }
        })?;
        Ok(Self { thread: Rc::new(thread), backlog })
    }

    /// Calls `confirm`, on the auditor's thread, once `record` and everything before it has been written.
    pub fn write_then(&self, record: Option<Record>, confirm: impl FnOnce(Result<()>) + Send + 'static) {
        self.thread.send(Entry::Confirmed(record, Box::new(confirm)));
    }

    /// For a record of something that has already happened, so that a failure to write it can stop nothing.
    pub fn write(&self, record: Record) {
        if self.backlog.waiting.load(Ordering::Relaxed) >= AUDIT_BACKLOG {
            self.backlog.dropped.fetch_add(1, Ordering::Relaxed);
            return;
        }
        self.backlog.waiting.fetch_add(1, Ordering::Relaxed);
        self.thread.send(Entry::Unconfirmed(record));
    }

    pub fn log_error(&self, error: &Error) {
        self.thread.send(Entry::Error(error.clone()));
    }

    /// Waits for what has been sent to be written. It is for the daemon's exit.
    pub fn flush(&self) {
        let (done, wait) = mpsc::channel();
        self.write_then(None, move |outcome| best_effort(done.send(outcome), "the wait may have ended"));
        best_effort(wait.recv_timeout(FILESYSTEM_ANSWER), "a log that has stalled must not keep the daemon alive");
    }
}

/// Writes the audit records of one session.
pub struct SessionAudit {
    pub auditor: Auditor,
    pub workspace: PathBuf,
    pub session_id: Option<String>,
}

impl SessionAudit {
    /// Fills in which session `record` is about.
    pub fn write(&self, record: Record) {
        self.auditor.write(Record { workspace: self.workspace.clone(), session_id: self.session_id.clone(), ..record });
    }

    pub fn write_denials(&self, call: Option<CallId>, denials: &[Denial]) {
        for denial in denials {
            let (call, subject, denial) = (call.map(|id| id.0), denial.subject(), Some(denial.clone()));
            self.write(Record { event: Event::Denial, call, subject, denial, ..Record::default() });
        }
    }
}
