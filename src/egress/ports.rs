//! Publishing a sandbox's port on the host's loopback.

use super::Egress;
use super::link::Client;
use crate::protocol::error::Context;
use crate::protocol::runner::ToNetwork;
use crate::protocol::status::PublishedPort;
use crate::protocol::{Code, Result};
use mio::net::TcpListener;
use mio::{Interest, Token};
use std::net::{Ipv4Addr, Ipv6Addr};

const MAX_PORTS: usize = 64;
const ACCEPTS_PER_TURN: usize = 64;

pub struct Published {
    ports: PublishedPort,
    listeners: Vec<TcpListener>,
}

impl Egress {
    pub fn published(&self) -> Vec<PublishedPort> {
        let mut ports: Vec<_> = self.ports.values().map(|published| published.ports).collect();
        ports.sort_by_key(|ports| (ports.port, ports.host_port));
        ports
    }

    /// A host port of 0 means any free one.
    pub fn publish(&mut self, port: u16, host_port: u16) -> Result<PublishedPort> {
        if self.published().contains(&PublishedPort { port, host_port }) {
            return Ok(PublishedPort { port, host_port });
        } else if self.ports.len() >= MAX_PORTS {
            return Err(Code::LimitExceeded.with(format_args!("{MAX_PORTS} ports are published already")));
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host_port).into())
            .or_code(Code::PortInUse, format_args!("127.0.0.1:{host_port}"))
            .map_err(|error| error.fix(format_args!("name another, or 0 for any: realm port {port}:0")))?;
        let ports = PublishedPort { port, host_port: listener.local_addr().doing("read the port")?.port() };
        let mut listeners = vec![listener];
        listeners.extend(TcpListener::bind((Ipv6Addr::LOCALHOST, ports.host_port).into()));
        self.last_id += 1;
        for listener in &mut listeners {
            self.shared
                .poll
                .registry()
                .register(listener, Token(self.last_id as usize), Interest::READABLE)
                .doing("watch the port")?;
        }
        self.ports.insert(self.last_id, Published { ports, listeners });
        Ok(ports)
    }

    /// Stops listening, and closes the port's connections.
    pub fn unpublish(&mut self, port: u16) {
        self.ports.retain(|_, published| published.ports.port != port);
        self.links.retain(|_, link| !matches!(link.client, Client::Visitor { port: visited } if visited == port));
    }

    pub(super) fn accept(&mut self, id: u64) {
        for _ in 0..ACCEPTS_PER_TURN {
            let Some(published) = self.ports.get(&id) else { return };
            let Some((stream, _)) = published.listeners.iter().find_map(|listener| listener.accept().ok()) else {
                return;
            };
            let port = published.ports.port;
            if self.has_room() {
                let id = self.add(Client::Visitor { port }, None);
                self.shared.tell(&ToNetwork::Dial { id, port });
                self.drive(id, |link, shared| link.take_visitor(shared, stream));
            }
        }
        self.unfinished.push(Token(id as usize));
    }
}
