//! Pipes that a process still holds after its command has ended. They are read to their end, so that the process is
//! not killed for writing.

use super::capture::{Reading, read_pipe};
use crate::daemon::ids::DrainId;
use crate::daemon::reactor::{EventSource, Poller};
use std::collections::HashMap;
use std::os::fd::OwnedFd;

const MAX_PIPES: usize = 1_024;

pub struct Drains {
    poller: Poller,
    pipes: HashMap<DrainId, OwnedFd>,
    last_id: DrainId,
}

impl Drains {
    pub fn new(poller: Poller) -> Self {
        Self { poller, pipes: HashMap::new(), last_id: DrainId(0) }
    }

    /// A pipe that cannot be watched is closed instead.
    pub fn add(&mut self, pipe: OwnedFd) {
        self.last_id.0 += 1;
        self.poller.unwatch(&pipe);
        if self.pipes.len() < MAX_PIPES
            && rustix::io::ioctl_fionbio(&pipe, true).is_ok()
            && self.poller.watch(EventSource::Drain(self.last_id), &pipe, mio::Interest::READABLE).is_ok()
        {
            self.pipes.insert(self.last_id, pipe);
        }
    }

    pub fn read(&mut self, id: DrainId) {
        let Some(pipe) = self.pipes.get(&id) else { return };
        match read_pipe(pipe, |_| {}) {
            Reading::Closed => drop(self.pipes.remove(&id)),
            Reading::Unfinished => self.poller.report_again(EventSource::Drain(id)),
            Reading::Drained => {}
        }
    }
}
