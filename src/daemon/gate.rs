//! Whether a call may go ahead in the realm's present state.

use crate::protocol::control::{HostToolCall, HostToolVerdict};
use crate::protocol::state::{Mode, State};
use crate::protocol::status::Status;
use crate::protocol::{Code, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Command,
    Read,
    Write,
    /// An agent host's own tool changes a file.
    HostWrite,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Run,
    Wait,
    Warn,
    Refuse,
}

pub fn gate(act: Act, state: State, mode: Mode) -> Verdict {
    match (act, state, mode) {
        (_, State::Active, _) => Verdict::Run,
        (Act::Command | Act::Read | Act::Write, State::Connecting, _) => Verdict::Wait,
        (Act::Read, ..) => Verdict::Run,
        (Act::Command, ..) | (_, _, Mode::FailClosed) => Verdict::Refuse,
        (Act::Write | Act::HostWrite, _, Mode::Advisory) => Verdict::Warn,
    }
}

/// The error for a call that is refused in this status.
pub fn refusal(status: &Status) -> Error {
    let (code, fix) = match status.state {
        State::Unbound => (Code::RealmUnbound, "run `realm up`"),
        State::Stopping => (Code::RealmStopping, "run `realm up`"),
        State::Error => (Code::RealmNotActive, "run `realm retry`"),
        _ => (Code::RealmNotActive, "try again shortly"),
    };
    Error { cause_code: status.cause.as_ref().map(|cause| cause.code), ..code.with(status.line()).fix(fix) }
}

pub fn warning(status: &Status) -> String {
    format!("{}; allowed because the policy's mode is advisory", status.line())
}

pub fn is_change(call: &HostToolCall) -> bool {
    call.uncontained || !call.writes.is_empty()
}

/// Judges an agent host's own tool while the realm is not active. Nothing checks paths then.
pub fn judge_while_inactive(call: &HostToolCall, status: &Status) -> Result<HostToolVerdict> {
    let is_change = is_change(call);
    let warning = match gate(Act::HostWrite, status.state, status.mode) {
        Verdict::Refuse if is_change => return Err(refusal(status)),
        _ => is_change.then(|| warning(status)),
    };
    Ok(HostToolVerdict { label: status.label.clone(), warning })
}

/// Judges a host's tool that Realm can neither route nor check, and returns the warning for it.
pub fn judge_uncontained(call: &HostToolCall, mode: Mode) -> Result<Option<String>> {
    let fault =
        || format!("`{}` can act on the host, outside the realm", crate::protocol::text::shorten(&call.tool, 80));
    match (call.uncontained, mode) {
        (false, _) => Ok(None),
        (true, Mode::Advisory) => Ok(Some(format!("{}; allowed because the policy's mode is advisory", fault()))),
        (true, Mode::FailClosed) => {
            Err(Code::PolicyDenied.with(fault()).fix("do it with a shell command, which runs in the realm"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use {Mode::*, State::*, Verdict::*};

    #[test]
    fn outside_active_no_command_runs_and_only_advisory_writes() {
        for state in [Unbound, Degraded, Error, Stopping] {
            let verdicts = |mode| [Act::Command, Act::Write, Act::HostWrite].map(|act| gate(act, state, mode));
            assert_eq!((verdicts(FailClosed), verdicts(Advisory)), ([Refuse; 3], [Refuse, Warn, Warn]));
        }
        let verdicts = |state| [Act::Command, Act::Write, Act::HostWrite].map(|act| gate(act, state, FailClosed));
        assert_eq!((verdicts(Active), verdicts(Connecting)), ([Run; 3], [Wait, Wait, Refuse]));
    }
}
