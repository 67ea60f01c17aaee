//! How long a start may take, and where its progress is reported.

use crate::protocol::error::Context;
use crate::protocol::{Code, Error, Result};
use crate::sys::subprocess::TICK;
use crate::sys::wait;
use rustix::event::{PollFd, PollFlags};
use std::fmt::Arguments;
use std::os::fd::BorrowedFd;
use std::time::Instant;

#[derive(Clone, Copy)]
pub struct StartBudget<'a> {
    pub deadline: Instant,
    /// Told what is being waited for. Returning false abandons the start.
    pub report: &'a dyn Fn(Arguments<'_>) -> bool,
}

pub fn over_budget(detail: Arguments<'_>) -> Error {
    Code::StartupBudgetExceeded.with(detail).fix("raise `startupBudgetMs` in policy.json")
}

impl StartBudget<'_> {
    /// A budget whose progress is reported to nobody.
    pub fn until(deadline: Instant) -> Self {
        Self { deadline, report: &|_| true }
    }

    /// Reports what the start is `doing`, and fails if it is past its deadline or has been abandoned.
    pub fn check(&self, doing: Arguments<'_>) -> Result<()> {
        if Instant::now() > self.deadline {
            Err(over_budget(format_args!("while {doing}")))
        } else if (self.report)(doing) {
            Ok(())
        } else {
            Err(Code::Cancelled.into())
        }
    }

    /// Waits until one of `fds` can be read, and returns its index.
    pub fn wait_for(&self, fds: &[BorrowedFd<'_>], doing: &str) -> Result<usize> {
        let mut fds: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        loop {
            wait::any(&mut fds, Some(Instant::now() + TICK)).doing("wait")?;
            if let Some(index) = fds.iter().position(|fd| !fd.revents().is_empty()) {
                return Ok(index);
            }
            self.check(format_args!("{doing}"))?;
        }
    }
}
