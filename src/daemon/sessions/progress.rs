//! Telling a session's callers how slow work is going, and abandoning it.

use crate::daemon::reactor::Mailbox;
use crate::workspace::Progress;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const REPORT_EVERY: Duration = Duration::from_millis(500);
/// After a pause this long, what follows counts as new work.
const PAUSE: Duration = Duration::from_secs(2);

/// Makes the work that was given the matching `Progress` stop at its next report.
pub struct Abandon(Arc<AtomicBool>);

impl Abandon {
    pub fn abandon(self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Times {
    last_called: Instant,
    last_posted: Instant,
}

/// A callback for the worker that posts a line to `mailbox` now and then.
pub fn reporting_to(mailbox: Mailbox<String>) -> (Progress, Abandon) {
    let is_abandoned = Arc::new(AtomicBool::new(false));
    let abandon = Abandon(is_abandoned.clone());
    let times = Mutex::new(Times { last_called: Instant::now(), last_posted: Instant::now() });
    let progress: Progress = Arc::new(move |text| {
        let (mut times, now) = (times.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        if now - times.last_called > PAUSE {
            // New work may well be over before it is worth a line.
            times.last_posted = now;
        } else if now - times.last_posted > REPORT_EVERY {
            times.last_posted = now;
            mailbox.post(text.to_string());
        }
        times.last_called = now;
        !is_abandoned.load(Ordering::Relaxed)
    });
    (progress, abandon)
}
