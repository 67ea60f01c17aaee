//! Everything that a Seatbelt profile allows and refuses, as plain data.

use super::place::Place;
use crate::policy::run_settings::HostServices;
use crate::protocol::denial::Rule;
use std::path::{Path, PathBuf};

/// Every command may write these.
pub const DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/tty", "/dev/stdout", "/dev/stderr", "/dev/dtracehelper", "/dev/fd"];

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Nothing else can be written.
    pub writable: Vec<Place>,
    /// Can be neither read nor written. Everything else can be read.
    pub hidden: Vec<Restriction>,
    /// Cannot be written, even within `writable`.
    pub sealed: Vec<Restriction>,
    /// Can be neither removed, renamed nor created. A rule names a path, so this keeps a file at its path.
    pub pinned: Vec<Restriction>,
    /// Where Unix sockets may be used.
    pub sockets: Vec<PathBuf>,
    pub proxy_port: u16,
    pub services: HostServices,
    /// Ends the system log's line for each refusal.
    pub tag: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Restriction {
    pub place: Place,
    pub except: Vec<Place>,
    pub rule: Rule,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// Creating, removing or renaming.
    Link,
}

impl Restriction {
    pub fn new(place: Place, rule: Rule) -> Self {
        Self { place, except: Vec::new(), rule }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.place.has(path) && !self.except.iter().any(|place| place.has(path))
    }
}

impl Plan {
    /// The rule that refuses `access` to the real `path`.
    pub fn refusal(&self, path: &Path, access: Access) -> Option<Rule> {
        let first = |list: &[Restriction]| list.iter().find(|it| it.has(path)).map(|it| it.rule);
        if access == Access::Read {
            return first(&self.hidden);
        }
        let is_writable = self.may_write_in(path) || DEVICES.iter().any(|device| path.starts_with(device));
        first(&self.hidden)
            .or_else(|| first(&self.sealed))
            .or((!is_writable).then_some(Rule::ReadOnly))
            .or_else(|| first(&self.pinned).filter(|_| access == Access::Link))
    }

    pub fn may_write_in(&self, path: &Path) -> bool {
        self.writable.iter().any(|place| place.has(path))
    }
}
