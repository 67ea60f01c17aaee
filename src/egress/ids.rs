//! The ids of connections and ports, which are also their tokens in the poller.

use mio::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId(pub u64);

/// Names a published port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortId(pub u64);

/// The runner's own number for a `connect` that it has paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AskId(pub u64);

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

impl Default for Ids {
    /// They start far above the runner's `AskId`s, because a `Stream` frame carries either kind.
    fn default() -> Self {
        Self { last: 1 << 48 }
    }
}

impl Ids {
    pub fn next_connection(&mut self) -> ConnectionId {
        self.last += 1;
        ConnectionId(self.last)
    }

    pub fn next_port(&mut self) -> PortId {
        self.last += 1;
        PortId(self.last)
    }
}
