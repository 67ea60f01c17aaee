//! The ids of connections and ports, which are also their tokens in the poller.

use crate::protocol::ids::ConnectionId;
use mio::Token;

/// Names a published port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortId(pub u64);

impl ConnectionId {
    pub fn token(self) -> Token {
        Token(self.0 as usize)
    }
}

impl PortId {
    pub fn token(self) -> Token {
        Token(self.0 as usize)
    }
}

/// Hands out connection and port ids from one sequence, so that no two share a token.
pub struct Ids {
    last: u64,
}

impl Ids {
    /// The tokens up to `reserved` are the poller's own.
    pub fn after(reserved: Token) -> Self {
        Self { last: reserved.0 as u64 }
    }

    pub fn next_connection(&mut self) -> ConnectionId {
        self.last += 1;
        ConnectionId(self.last)
    }

    pub fn next_port(&mut self) -> PortId {
        self.last += 1;
        PortId(self.last)
    }
}
