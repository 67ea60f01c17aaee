//! What the connections of one sandbox have in common.

use super::approvals::Approvals;
use super::broker::Broker;
use super::lookup::Lookups;
use super::pump::Pipes;
use super::rules::SessionRules;
use super::upstream::Upstream;
use crate::protocol::denial::Denial;
use crate::protocol::ids::{CallId, ConnectionId};
use crate::protocol::runner::ToNetwork;
use crate::sys::best_effort;
use crate::sys::channel::Channel;
use mio::net::TcpStream;
use mio::{Interest, Poll};
use std::io;
use std::sync::Arc;

pub const READ_AND_WRITE: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// Whether one connection was allowed, for the audit log and the command's `denials`.
pub struct Decision {
    pub command: Option<CallId>,
    pub destination: String,
    pub refusal: Option<Denial>,
}

pub struct Resources {
    pub poller: Poll,
    /// The channel to the runner's network thread. With none, commands are on the host's own network.
    pub runner: Option<Channel>,
    pub rules: SessionRules,
    pub approvals: Approvals,
    /// `realm run` has none, since its rules call for no inspection.
    pub broker: Option<Arc<Broker>>,
    pub upstream: Upstream,
    pub lookups: Lookups,
    pub pipes: Pipes,
    /// The decisions that the owner of the egress has yet to take.
    pub decisions: Vec<Decision>,
}

impl Resources {
    pub fn send_to_runner(&mut self, frame: &ToNetwork) {
        if let Some(runner) = &mut self.runner {
            best_effort(runner.send(frame, vec![]), "the loss of the runner is noticed on its main channel");
        }
    }

    /// Adds one of a connection's two sockets to the poller.
    pub fn register(&self, stream: &mut TcpStream, id: ConnectionId) -> io::Result<()> {
        stream.set_nodelay(true)?;
        self.poller.registry().register(stream, id.token(), READ_AND_WRITE)
    }
}
