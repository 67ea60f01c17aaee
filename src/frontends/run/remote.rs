//! The sandbox of `realm run`, as the relay sees it. Most commands never connect, so the egress starts when one does.

use super::COMMAND;
use crate::egress::Egress;
use crate::egress::upstream::Upstream;
use crate::frontends::relay::{CommandEvent, Remote};
use crate::policy::hosts::HostRules;
use crate::protocol::denial::Denial;
use crate::protocol::error::Context;
use crate::protocol::limits::DENIALS_PER_CALL;
use crate::protocol::runner::{ExitStatus, FromRunner, ToRunner};
use crate::protocol::{Code, Result};
use crate::sys::channel::Channel;
use crate::sys::{self, best_effort, wait};
use rustix::event::{PollFd, PollFlags};
use std::sync::{Arc, Mutex, PoisonError};

/// A runner, with the means to serve its sandbox's connections.
pub struct Connected {
    runner: Channel,
    unserved: Option<(Channel, HostRules, Upstream)>,
    refusals: Arc<Mutex<Vec<Denial>>>,
}

impl Connected {
    pub fn new(runner: Channel, network: Channel, rules: HostRules, upstream: Upstream) -> Self {
        Self { runner, unserved: Some((network, rules, upstream)), refusals: Arc::default() }
    }

    pub fn take_refusals(&self) -> Vec<Denial> {
        std::mem::take(&mut *self.refusals.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Remote for Connected {
    type End = ExitStatus;

    fn channel(&self) -> &Channel {
        &self.runner
    }

    fn side_channel(&self) -> Option<&Channel> {
        self.unserved.as_ref().map(|(network, ..)| network)
    }

    fn signal(&mut self, signal: i32) -> Result<()> {
        self.runner
            .send(&ToRunner::Signal { id: COMMAND, signal }, vec![])
            .or_code(Code::SandboxLost, "reach the runner")
    }

    fn next(&mut self) -> Result<Option<CommandEvent<ExitStatus>>> {
        if let Some((network, rules, upstream)) = self.unserved.take_if(|(network, ..)| wait::is_readable(network)) {
            let egress = Egress::new(network, rules, upstream).doing("start the egress")?;
            let refusals = self.refusals.clone();
            std::thread::Builder::new().spawn(move || serve(egress, &refusals)).doing("start a thread")?;
        }
        let heard = self.runner.flush().and_then(|()| self.runner.receive());
        Ok(match heard.or_code(Code::SandboxLost, "hear from the runner")? {
            Some((FromRunner::Ended { ending, .. }, _)) => Some(CommandEvent::Ended(ending)),
            Some((FromRunner::Terminal { .. }, mut fds)) => fds.pop().map(CommandEvent::Terminal),
            _ => None,
        })
    }
}

/// It goes on until the process exits.
fn serve(mut egress: Egress, refusals: &Mutex<Vec<Denial>>) {
    best_effort(sys::process::raise_descriptor_limit(), "the present limit serves, up to a point");
    while wait::any(&mut [PollFd::new(&egress, PollFlags::IN)], egress.deadline()).is_ok() {
        // The lock is held through the turn, so that a refusal is here before its command can have ended.
        let mut refusals = refusals.lock().unwrap_or_else(PoisonError::into_inner);
        for denial in egress.poll().into_iter().filter_map(|decision| decision.refusal) {
            if refusals.len() < DENIALS_PER_CALL && !refusals.contains(&denial) {
                refusals.push(denial);
            }
        }
    }
}
