//! The descriptors that the event loop waits on, and what each stands for.

use crate::daemon::ids::{ClientId, DrainId, SessionKey};
use crate::protocol::control::Stream;
use crate::protocol::ids::CallId;
use crate::sys::best_effort;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventSource {
    Listener,
    Signals,
    /// Another thread has posted to a mailbox.
    Waker,
    Client(ClientId),
    Runner(SessionKey),
    Egress(SessionKey),
    Inotify(SessionKey),
    Output(CallId, Stream),
    Drain(DrainId),
}

/// A token's low bits hold the kind of source, and the rest its id.
const KIND_BITS: u32 = 4;

impl EventSource {
    pub fn token(self) -> Token {
        let (kind, id) = match self {
            Self::Listener => (0, 0),
            Self::Signals => (1, 0),
            Self::Waker => (2, 0),
            Self::Client(id) => (3, id.0),
            Self::Runner(key) => (4, key.0),
            Self::Egress(key) => (5, key.0),
            Self::Inotify(key) => (6, key.0),
            Self::Output(id, Stream::Stdout) => (7, id.0),
            Self::Output(id, Stream::Stderr) => (8, id.0),
            Self::Drain(id) => (9, id.0),
        };
        Token((id << KIND_BITS | kind) as usize)
    }

    pub fn of(token: Token) -> Self {
        let id = token.0 as u64 >> KIND_BITS;
        match token.0 % (1 << KIND_BITS) {
            0 => Self::Listener,
            1 => Self::Signals,
            2 => Self::Waker,
            3 => Self::Client(ClientId(id)),
            4 => Self::Runner(SessionKey(id)),
            5 => Self::Egress(SessionKey(id)),
            6 => Self::Inotify(SessionKey(id)),
            7 => Self::Output(CallId(id), Stream::Stdout),
            8 => Self::Output(CallId(id), Stream::Stderr),
            _ => Self::Drain(DrainId(id)),
        }
    }
}

/// A handle on the loop's set of descriptors. Every clone is the same set.
#[derive(Clone)]
pub struct Poller {
    registry: Rc<Registry>,
    unfinished: Rc<RefCell<BTreeSet<EventSource>>>,
}

impl Poller {
    pub fn new(registry: Registry) -> Self {
        Self { registry: Rc::new(registry), unfinished: Rc::default() }
    }

    /// Has the loop report `source` each time `fd` becomes ready.
    pub fn watch(&self, source: EventSource, fd: impl AsFd, interest: Interest) -> io::Result<()> {
        self.registry.register(&mut SourceFd(&fd.as_fd().as_raw_fd()), source.token(), interest)
    }

    /// Changes what a watched `fd` is watched for.
    pub fn rewatch(&self, source: EventSource, fd: impl AsFd, interest: Interest) -> io::Result<()> {
        self.registry.reregister(&mut SourceFd(&fd.as_fd().as_raw_fd()), source.token(), interest)
    }

    pub fn unwatch(&self, fd: impl AsFd) {
        best_effort(self.registry.deregister(&mut SourceFd(&fd.as_fd().as_raw_fd())), "it may not have been watched");
    }

    /// Has the loop report `source` again in its next round. A reader that stops early, to be fair to the others, must
    /// call this, since the kernel reports only new input.
    pub fn report_again(&self, source: EventSource) {
        self.unfinished.borrow_mut().insert(source);
    }

    pub fn take_unfinished(&self) -> BTreeSet<EventSource> {
        self.unfinished.take()
    }
}
