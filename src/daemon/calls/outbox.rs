//! Frames on their way to clients. An answer is held until its audit record has been written, so that a caller who
//! then reads the log finds the call there.

use crate::daemon::auditor::Auditor;
use crate::daemon::ids::ClientId;
use crate::daemon::reactor::{Mailbox, Waker};
use crate::protocol::control::ToClient;
use crate::protocol::limits::FILESYSTEM_ANSWER;
use crate::services::{audit, log};
use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::mpsc::Receiver;
use std::time::Instant;

pub struct Outgoing {
    pub client: ClientId,
    pub frame: ToClient,
    pub fds: Vec<OwnedFd>,
}

/// Numbers the answers in the order in which the auditor gets them.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Sequence(u64);

struct HeldAnswer {
    sequence: Sequence,
    /// When it is sent even though the log has not answered.
    deadline: Instant,
    answer: Outgoing,
}

pub struct Outbox {
    ready: Vec<Outgoing>,
    held: VecDeque<HeldAnswer>,
    last: Sequence,
    mailbox: Mailbox<Sequence>,
    written: Receiver<Sequence>,
}

impl Outbox {
    pub fn new(waker: &Waker) -> Self {
        let (mailbox, written) = waker.mailbox();
        Self { ready: Vec::new(), held: VecDeque::new(), last: Sequence::default(), mailbox, written }
    }

    pub fn send(&mut self, outgoing: Outgoing) {
        self.ready.push(outgoing);
    }

    /// Sends `answer` once `record`, and every record before it, has been written.
    pub fn send_after(&mut self, auditor: &Auditor, record: Option<audit::Record>, answer: Outgoing) {
        self.last.0 += 1;
        let (sequence, mailbox) = (self.last, self.mailbox.clone());
        auditor.write_then(record, move |outcome| {
            // The call has already happened, so its caller is answered all the same.
            outcome.unwrap_or_else(|error| log::error(&error));
            mailbox.post(sequence);
        });
        self.held.push_back(HeldAnswer { sequence, deadline: Instant::now() + FILESYSTEM_ANSWER, answer });
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.held.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.held.front().map(|held| held.deadline)
    }

    /// The frames that may be sent now.
    pub fn take_ready(&mut self) -> Vec<Outgoing> {
        let (written, now) = (self.written.try_iter().last().unwrap_or_default(), Instant::now());
        let count = self.held.iter().take_while(|held| held.sequence <= written || held.deadline <= now).count();
        self.ready.extend(self.held.drain(..count).map(|held| held.answer));
        std::mem::take(&mut self.ready)
    }
}
