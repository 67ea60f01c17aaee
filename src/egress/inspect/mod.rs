//! Connections whose HTTP is read, because their host has a secret, `methods` or `paths`.
//!
//! Each has a thread of its own, since TLS takes time and a secret's source may keep it waiting.

mod body;
mod compression;
pub(crate) mod exchange;
pub(crate) mod refusal;
mod relay;
mod reply;
pub(crate) mod request;
mod stream;
mod websocket;

pub use relay::Target;

use super::broker::Broker;
use super::reports::Report;
use crate::protocol::ids::{CallId, ConnectionId};
use crate::sys::{best_effort, thread};
use relay::Relay;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use stream::Stream;

/// A connection that is open, with what has passed on it so far.
pub struct Handover {
    pub id: ConnectionId,
    pub command: Option<CallId>,
    pub client: TcpStream,
    pub server: TcpStream,
    pub from_client: Vec<u8>,
    /// The proxy's answer, which is still to be sent.
    pub to_client: Vec<u8>,
    pub target: Target,
}

/// Dropping it ends the connection, and with that its thread.
pub struct Inspector {
    sockets: [Arc<TcpStream>; 2],
}

impl Inspector {
    pub fn start(handover: Handover, broker: Arc<Broker>) -> io::Result<Self> {
        let Handover { id, command, client, server, from_client, to_client, target } = handover;
        let sockets = [Arc::new(client), Arc::new(server)];
        let [client, server] = sockets.clone();
        let (client, server) =
            (Stream::new(client, from_client, to_client), Stream::new(server, Vec::new(), Vec::new()));
        thread::start("inspector", move || {
            let report = |denial| broker.reporter.send(Report::Refused(command, denial));
            Relay::new(client, server, target).run(&broker, report);
            broker.reporter.send(Report::Closed(id));
        })?;
        Ok(Self { sockets })
    }
}

impl Drop for Inspector {
    fn drop(&mut self) {
        self.sockets.iter().for_each(|socket| best_effort(socket.shutdown(Shutdown::Both), "it may have closed"));
    }
}
