//! The numbers by which Realm's processes name things to each other.

use serde::{Deserialize, Serialize};

/// A request, as the daemon numbers it across all clients. A command has the id of the call that started it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallId(pub u64);
