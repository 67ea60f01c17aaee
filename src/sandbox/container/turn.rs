//! An engine's commands are heavy, and dozens at once would all miss their deadlines, so starts take turns.

use crate::protocol::Result;
use crate::protocol::limits::CONTAINER_STARTS;
use crate::services::budget::StartBudget;
use crate::sys::subprocess::TICK;
use std::sync::{Condvar, Mutex, PoisonError};

static STARTING: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

/// Dropping it lets the next start go ahead.
pub struct Turn(());

impl Turn {
    pub fn take(budget: StartBudget<'_>) -> Result<Self> {
        let mut starting = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        while *starting >= CONTAINER_STARTS {
            budget.check(format_args!("waiting for other containers to start"))?;
            starting = FREED.wait_timeout(starting, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        *starting += 1;
        Ok(Self(()))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *STARTING.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        FREED.notify_one();
    }
}
