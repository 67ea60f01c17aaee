//! The numbers by which Realm's processes name things to each other.

use serde::{Deserialize, Serialize};

/// A request, as the daemon numbers it across all clients. A command has the id of the call that started it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallId(pub u64);

/// The runner's own number for a `connect` that it has paused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AskId(pub u64);

/// A connection that the egress relays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConnectionId(pub u64);
