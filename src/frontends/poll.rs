//! One `poll` over descriptors that may each be absent this time round.

use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::sys::wait;
use rustix::event::PollFd;
use std::time::Instant;

#[derive(Default)]
pub struct PollSet<'fd> {
    fds: Vec<PollFd<'fd>>,
}

/// Stands for a descriptor in a `PollSet`. The slot of an absent descriptor is never ready.
#[derive(Clone, Copy)]
pub struct Slot(Option<usize>);

/// Which slots were ready. It borrows no descriptor, so their owners can be changed again.
pub struct ReadySlots(Vec<bool>);

impl<'fd> PollSet<'fd> {
    pub fn add(&mut self, fd: Option<PollFd<'fd>>) -> Slot {
        let Some(fd) = fd else { return Slot(None) };
        self.fds.push(fd);
        Slot(Some(self.fds.len() - 1))
    }

    /// Waits until a descriptor is ready, or until the earliest of `deadlines`.
    pub fn wait(mut self, deadlines: &[Option<Instant>]) -> Result<ReadySlots> {
        wait::any(&mut self.fds, deadlines.iter().flatten().min().copied()).doing("wait")?;
        Ok(ReadySlots(self.fds.iter().map(|fd| !fd.revents().is_empty()).collect()))
    }
}

impl ReadySlots {
    pub fn contains(&self, slot: Slot) -> bool {
        slot.0.is_some_and(|index| self.0.get(index) == Some(&true))
    }
}
