//! The verifier's findings: the protections that it has read back, and those that are missing.

use crate::protocol::status::Protection;
use crate::protocol::{Code, Result};
use std::path::Path;

#[derive(Default)]
pub struct Checklist {
    protections: Vec<Protection>,
    missing: Vec<String>,
}

impl Checklist {
    /// Records a protection without which the sandbox is refused. `evidence` says how it is known to hold.
    pub fn require(&mut self, name: &str, holds: bool, evidence: impl Into<String>) {
        if holds {
            self.protections.push(Protection::enforced(name, evidence));
        } else {
            self.missing.push(name.into());
        }
    }

    /// As `require`, for a protection that holds if there is no `offender`.
    pub fn require_none(&mut self, name: &str, offender: Option<&Path>, evidence: impl Into<String>) {
        match offender {
            Some(path) => self.missing.push(format!("{name} ({})", path.display())),
            None => self.require(name, true, evidence),
        }
    }

    /// Records a protection that some hosts cannot give.
    pub fn optional(&mut self, name: &str, holds: bool, evidence: &str, why_not: &str) {
        if holds { self.require(name, true, evidence) } else { self.unavailable(name, why_not) }
    }

    pub fn unavailable(&mut self, name: &str, why: &str) {
        self.protections.push(Protection::unavailable(name, why));
    }

    pub fn finish(self) -> Result<Vec<Protection>> {
        if self.missing.is_empty() {
            return Ok(self.protections);
        }
        let error = Code::VerificationFailed.with(format_args!("missing: {}", self.missing.join(", ")));
        Err(error.fix("run `realm doctor`"))
    }
}
