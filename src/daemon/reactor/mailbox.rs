//! Sending values to the event loop from other threads.

use super::poller::EventSource;
use crate::sys::best_effort;
use std::sync::{Arc, mpsc};

/// Wakes the loop. There is one, which every mailbox shares.
pub struct Waker(Arc<mio::Waker>);

impl Waker {
    pub fn new(registry: &mio::Registry) -> std::io::Result<Self> {
        Ok(Self(Arc::new(mio::Waker::new(registry, EventSource::Waker.token())?)))
    }

    /// A new mailbox, and the end from which the loop takes what is posted.
    pub fn mailbox<T: Send + 'static>(&self) -> (Mailbox<T>, mpsc::Receiver<T>) {
        let (sender, receiver) = mpsc::channel();
        let waker = self.0.clone();
        let post = move |value| best_effort(sender.send(value).map(|()| waker.wake()), "the daemon is exiting");
        (Mailbox(Arc::new(post)), receiver)
    }
}

pub struct Mailbox<T>(Arc<dyn Fn(T) + Send + Sync>);

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: 'static> Mailbox<T> {
    pub fn post(&self, value: T) {
        (self.0)(value)
    }

    /// A mailbox whose values go to this one, each through `wrap`.
    pub fn wrapping<U>(&self, wrap: impl Fn(U) -> T + Send + Sync + 'static) -> Mailbox<U> {
        let outer = self.clone();
        Mailbox(Arc::new(move |value| outer.post(wrap(value))))
    }
}
