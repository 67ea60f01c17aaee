//! Limits how many containers one process starts at once. An engine's commands are heavy, and dozens at once would all
//! miss their deadlines.

use crate::protocol::Result;
use crate::protocol::limits::CONTAINER_STARTS;
use crate::services::budget::StartBudget;
use crate::sys::subprocess::TICK;
use std::sync::{Condvar, Mutex, PoisonError};

static STARTING: Mutex<usize> = Mutex::new(0);
static RELEASED: Condvar = Condvar::new();

/// Dropping it lets the next start go ahead.
pub struct StartPermit(());

impl StartPermit {
    pub fn acquire(budget: StartBudget<'_>) -> Result<Self> {
        let mut starting = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        while *starting >= CONTAINER_STARTS {
            budget.check(format_args!("waiting for other containers to start"))?;
            starting = RELEASED.wait_timeout(starting, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        *starting += 1;
        Ok(Self(()))
    }
}

impl Drop for StartPermit {
    fn drop(&mut self) {
        *STARTING.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        RELEASED.notify_one();
    }
}
