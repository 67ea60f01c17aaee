//! A channel that the event loop waits on.

use super::poller::{EventSource, Poller};
use crate::sys::channel::{Channel, ChannelError, Received};
use mio::Interest;
use serde::{Serialize, de::DeserializeOwned};
use std::io;
use std::os::fd::OwnedFd;

/// The loop reports its source when a frame may have arrived, or when queued frames can be sent. Call `receive` then.
pub struct WatchedChannel {
    channel: Channel,
    source: EventSource,
    interest: Interest,
    poller: Poller,
}

impl WatchedChannel {
    pub fn new(channel: Channel, source: EventSource, poller: Poller) -> io::Result<Self> {
        poller.watch(source, &channel, Interest::READABLE)?;
        Ok(Self { channel, source, interest: Interest::READABLE, poller })
    }

    pub fn send(&mut self, message: &impl Serialize, fds: Vec<OwnedFd>) -> Result<(), ChannelError> {
        self.channel.send(message, fds)?;
        self.update_interest()
    }

    /// Sends what is queued, and returns the next frame if one has arrived.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<Received<T>>, ChannelError> {
        self.channel.flush()?;
        self.update_interest()?;
        self.channel.receive()
    }

    /// Always watching for room to write would wake the loop each time the peer reads a frame.
    fn update_interest(&mut self) -> Result<(), ChannelError> {
        let wanted = match self.channel.has_backlog() {
            true => Interest::READABLE | Interest::WRITABLE,
            false => Interest::READABLE,
        };
        if wanted != self.interest {
            self.poller.rewatch(self.source, &self.channel, wanted)?;
            self.interest = wanted;
        }
        Ok(())
    }
}

impl Drop for WatchedChannel {
    fn drop(&mut self) {
        // Closing is not enough while a copy of the descriptor is open, as AgentOS's stop keeps one of the runner's.
        self.poller.unwatch(&self.channel);
    }
}
