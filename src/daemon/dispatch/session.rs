//! A session as the loop holds it, and handing its blocking work to its worker.

use super::health::Health;
use super::watch::Watch;
use super::{Continuation, Dispatcher};
use crate::daemon::machine::{Event, Machine};
use crate::daemon::worker::{Desk, Worker};
use crate::protocol::denial::Denial;
use crate::protocol::state::State;
use crate::protocol::status::Status;
use crate::protocol::text::timestamp;
use crate::protocol::{Code, Result};
use crate::services::audit;
use crate::workspace::Started;
use crate::workspace::site::Order;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

/// How many notices and denials wait for the next call.
const MAX_NEWS: usize = 20;

/// A session lasts while it has a sandbox or work to do. After that its record speaks for it.
pub struct Session {
    pub order: Order,
    /// The device and inode of the workspace, to tell when its path has come to mean another folder.
    pub identity: Option<(u64, u64)>,
    pub machine: Machine,
    pub session_id: Option<String>,
    pub worker: Worker,
    /// Jobs that the worker has not finished.
    pub pending: usize,
    /// The start that is under way: when it must be done, and the flag that abandons it.
    pub start: Option<(Instant, Arc<AtomicBool>)>,
    pub live: Option<Live>,
    /// Calls that wait for the state to change.
    pub waiters: Vec<(u64, Continuation)>,
    pub notices: Vec<String>,
    /// Paths that were moved aside, and that no call has reported yet.
    pub denials: Vec<Denial>,
}

pub struct Live {
    pub sandbox: Started,
    pub watch: Watch,
    pub health: Health,
    /// Fingerprints of the PATHs whose programs have been shown.
    pub search_paths: HashSet<u64>,
}

impl Session {
    pub fn is_spent(&self) -> bool {
        self.pending == 0 && matches!(self.machine.state, State::Unbound | State::Error)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let live = self.live.iter().flat_map(|live| [live.watch.due, live.sandbox.egress.deadline()]).flatten();
        live.chain(self.start.as_ref().map(|(at, _)| *at)).min()
    }

    pub fn take_news(&mut self) -> Vec<String> {
        self.denials.drain(..).map(|denial| denial.to_string()).chain(self.notices.drain(..)).collect()
    }

    /// The start of an audit record about this session.
    pub fn record(&self, event: audit::Event, subject: String) -> audit::Record {
        audit::Record {
            event,
            subject,
            workspace: self.order.workspace.clone(),
            session_id: self.session_id.clone(),
            ..Default::default()
        }
    }

    pub fn status(&self) -> Status {
        let (settings, machine) = (&self.order.settings, &self.machine);
        let mut status = Status {
            session_id: self.session_id.clone().filter(|_| machine.state != State::Unbound),
            since: Some(timestamp(machine.since)),
            reason: machine.reason(),
            daemon_pid: Some(std::process::id()),
            cause: machine.cause.clone(),
            ..Status::inactive(
                self.order.workspace.clone(),
                machine.state,
                settings.policy.mode,
                settings.config.backend,
                String::new(),
            )
        };
        if let Some(Live { sandbox, watch, .. }) = &self.live {
            (status.backend, status.runner_pid) = (sandbox.backend, Some(sandbox.pid));
            (status.protections, status.ports) = (sandbox.protections.clone(), sandbox.egress.published());
            status.warnings = sandbox.warnings.iter().cloned().chain(watch.warning()).collect();
        }
        status
    }
}

impl Dispatcher {
    /// Runs `job` on the session's worker, then `then` on the loop.
    pub(super) fn work<T: Send + 'static>(
        &mut self,
        id: u64,
        job: impl FnOnce(&mut Desk, &Order) -> Result<T> + Send + 'static,
        then: impl FnOnce(&mut Self, Result<T>) + Send + 'static,
    ) {
        let Some(session) = self.sessions.get_mut(&id) else { return then(self, Err(Code::RealmUnbound.into())) };
        session.pending += 1;
        let (mailbox, order, started_as) = (self.mailbox.clone(), session.order.clone(), session.session_id.clone());
        session.worker.submit(move |desk| {
            let outcome = job(desk, &order);
            let news = desk.site.as_mut().map(|site| {
                (
                    std::mem::take(&mut site.notices),
                    std::mem::take(&mut site.denials),
                    site.broken.take(),
                    site.alarms().is_none(),
                )
            });
            mailbox.post(move |dispatcher| {
                let (notices, denials, broken, is_blind) = news.unwrap_or_default();
                dispatcher.audit_denials(id, None, &denials);
                if let Some(session) = dispatcher.sessions.get_mut(&id) {
                    session.pending -= 1;
                    session.notices.extend(notices);
                    session.denials.extend(denials);
                    session.notices.truncate(MAX_NEWS);
                    session.denials.truncate(MAX_NEWS);
                    // The sandbox that the job was about may have been replaced since.
                    if let Some(live) = session.live.as_mut().filter(|_| session.session_id == started_as) {
                        if is_blind && live.watch.go_blind(&dispatcher.registry) {
                            session.notices.extend(live.watch.warning());
                        }
                        if let Some(error) = broken {
                            dispatcher.apply(id, Event::Failed(error));
                        }
                    }
                }
                then(dispatcher, outcome);
            });
        });
    }

    pub(super) fn audit_denials(&mut self, session: u64, call: Option<u64>, denials: &[Denial]) {
        for denial in denials {
            let Some(record) =
                self.sessions.get(&session).map(|session| session.record(audit::Event::Denial, denial.subject()))
            else {
                return;
            };
            self.audit_after(audit::Record { call, denial: Some(denial.clone()), ..record });
        }
    }

    pub(super) fn live(&mut self, session: u64) -> Option<&mut Live> {
        self.sessions.get_mut(&session)?.live.as_mut()
    }
}
