//! The state machine, as a pure function.

use crate::protocol::state::State;
use crate::protocol::{Code, Error, Result};
use std::time::SystemTime;

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub state: State,
    pub since: SystemTime,
    /// What put it in `error` or `degraded`.
    pub cause: Option<Error>,
}

#[derive(Clone, Debug)]
pub enum StateEvent {
    Up,
    Verified,
    Degraded(Error),
    Recovered,
    Failed(Error),
    Down,
    Stopped,
}

/// In the order in which they are to be carried out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Store the state, and audit it.
    Record,
    Launch,
    Destroy,
}

impl Machine {
    pub fn unbound(now: SystemTime) -> Self {
        Self { state: State::Unbound, since: now, cause: None }
    }

    pub fn step(&self, event: StateEvent, now: SystemTime) -> Result<(Self, &'static [Effect])> {
        use {Effect::*, State::*};
        let (state, cause, effects): (_, _, &[Effect]) = match (self.state, event) {
            (Connecting | Active | Degraded, StateEvent::Up) | (Unbound | Stopping, StateEvent::Down) => {
                return Ok((self.clone(), &[]));
            }
            (Unbound | Error, StateEvent::Up) => (Connecting, None, &[Record, Launch]),
            (Connecting, StateEvent::Verified) | (Degraded, StateEvent::Recovered) => (Active, None, &[Record]),
            (Active | Degraded, StateEvent::Degraded(cause)) => (Degraded, Some(cause), &[Record]),
            (Connecting | Active | Degraded, StateEvent::Failed(cause)) => (Error, Some(cause), &[Record, Destroy]),
            (_, StateEvent::Down) => (Stopping, None, &[Record, Destroy]),
            (Stopping, StateEvent::Stopped) => (Unbound, None, &[Record]),
            (Stopping, StateEvent::Up) => return Err(Code::RealmStopping.into()),
            (state, _) => return Err(Code::RealmInvalidTransition.with(format_args!("it is {state}"))),
        };
        Ok((Self { state, since: now, cause }, effects))
    }

    /// Why the realm is not active.
    pub fn reason(&self) -> Option<String> {
        match self.state {
            State::Active => None,
            State::Unbound => Some("not started; run `realm up`".into()),
            State::Connecting => Some("starting".into()),
            State::Stopping => Some("stopping".into()),
            State::Degraded | State::Error => self.cause.as_ref().map(Error::summary),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use State::*;

    #[test]
    fn exactly_the_contracts_transitions_are_possible() {
        let (now, cause) = (SystemTime::UNIX_EPOCH, || Code::SandboxLost.into());
        let events = [
            StateEvent::Up,
            StateEvent::Verified,
            StateEvent::Degraded(cause()),
            StateEvent::Recovered,
            StateEvent::Failed(cause()),
            StateEvent::Down,
            StateEvent::Stopped,
        ];
        for (from, expected) in [
            (Unbound, &[Connecting][..]),
            (Connecting, &[Active, Error, Stopping]),
            (Active, &[Degraded, Error, Stopping]),
            (Degraded, &[Active, Error, Stopping]),
            (Error, &[Connecting, Stopping]),
            (Stopping, &[Unbound]),
        ] {
            let machine = Machine { state: from, since: now, cause: None };
            let steps = events.iter().filter_map(|event| machine.step(event.clone(), now).ok());
            assert_eq!(
                steps.map(|(next, _)| next.state).filter(|&to| to != from).collect::<Vec<_>>(),
                expected,
                "from {from}"
            );
        }
    }
}
