//! The keys of the daemon's tables. None is ever reused.

/// A connection to the control socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// A workspace's entry in the session table. It outlasts a restart, unlike the `sessionId` that users see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionKey(pub u64);

/// One start of a session's sandbox. It tells a report about the present sandbox from one about an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StartId(pub u64);

/// A pipe that is read only to be emptied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DrainId(pub u64);
