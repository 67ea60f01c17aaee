//! Feeding events to a session's state machine, and carrying out its effects.

use super::session::Live;
use super::token::{self, Source};
use super::watch::Watch;
use super::{Dispatcher, due};
use crate::daemon::gate;
use crate::daemon::machine::{Effect, Event};
use crate::daemon::record::Record;
use crate::daemon::worker::Desk;
use crate::protocol::control::ToClient;
use crate::protocol::error::Context;
use crate::protocol::state::State;
use crate::protocol::text::{hex, timestamp};
use crate::protocol::{Code, Error, Result, to_json};
use crate::sandbox::path_fingerprint;
use crate::services::audit;
use crate::services::budget::over_budget;
use crate::services::log;
use crate::sys;
use crate::workspace::site::{BUSY_FILE, Order, Progress, Site};
use crate::workspace::{Services, Started};
use mio::Interest;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

const PROGRESS_EVERY: Duration = Duration::from_millis(500);

impl Dispatcher {
    pub(super) fn apply(&mut self, id: u64, event: Event) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let effects = match session.machine.step(event, SystemTime::now()) {
            Ok((machine, effects)) => {
                session.machine = machine;
                effects
            }
            Err(error) => return log::error(&error),
        };
        if effects.contains(&Effect::Launch) {
            session.session_id = sys::random::<8>().ok().map(|bytes| hex(&bytes));
        }
        for effect in effects {
            match effect {
                Effect::Record => self.store_state(id),
                Effect::Launch => self.launch(id),
                Effect::Destroy => self.destroy(id),
                Effect::Release => {
                    let waiters = self.sessions.get_mut(&id).map(|session| std::mem::take(&mut session.waiters));
                    for (call, then) in waiters.into_iter().flatten() {
                        if let Some(call) = self.calls.get_mut(&call) {
                            call.deadline = None;
                            then(self);
                        }
                    }
                }
            }
        }
    }

    fn store_state(&mut self, id: u64) {
        let session = &self.sessions[&id];
        let status = session.status();
        let code = status.cause.as_ref().map(|cause| cause.code);
        let audited = audit::Record { code, ..session.record(audit::Event::State, status.state.to_string()) };
        let record = Record {
            workspace: status.workspace,
            session_id: status.session_id,
            state: status.state,
            since: timestamp(session.machine.since),
            mode: status.mode,
            backend: status.backend,
            cause: status.cause,
            policy: session.order.settings.policy_file().map(Into::into),
            placeholders: session.live.as_ref().map(|live| live.sandbox.placeholders.clone()).unwrap_or_default(),
        };
        record.cause.iter().chain(&record.save(&self.dirs).err()).for_each(log::error);
        self.audit_after(audited);
    }

    /// Tells the session's callers how long work is going, until `abandoned` is set.
    pub(super) fn progress(&self, id: u64, abandoned: Arc<AtomicBool>) -> Progress {
        let (mailbox, times) = (self.mailbox.clone(), Mutex::new([Instant::now(); 2]));
        Arc::new(move |text| {
            let [heard, told] = &mut *times.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            // Work that follows a pause is new, and may well be over before it is worth a word.
            if std::mem::replace(heard, Instant::now()).elapsed() > 4 * PROGRESS_EVERY {
                *told = *heard;
            } else if told.elapsed() > PROGRESS_EVERY {
                *told = *heard;
                let text = text.to_string();
                mailbox.post(move |dispatcher| {
                    for call in due(&dispatcher.calls, |call| call.session == Some(id)) {
                        dispatcher.tell(call, |_| ToClient::Progress { text: text.clone() }, vec![]);
                    }
                });
            }
            !abandoned.load(Ordering::Relaxed)
        })
    }

    fn launch(&mut self, id: u64) {
        let abandoned = Arc::new(AtomicBool::new(false));
        let progress = self.progress(id, abandoned.clone());
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let budget = Duration::from_millis(session.order.settings.policy.startup_budget_ms);
        let deadline = Instant::now() + budget;
        (session.order.progress, session.start) = (progress, Some((deadline, abandoned.clone())));
        let job = move |desk: &mut Desk, order: &Order| {
            desk.close()?;
            let site = desk.site.insert(Site::open(order.clone(), true)?);
            let busy_file = std::fs::File::create(order.dirs.of_workspace(&order.workspace).join(BUSY_FILE));
            Ok((site.start(deadline)?, Watch::new(site.alarms(), busy_file.doing("make the busy mark")?)))
        };
        self.work(id, job, move |dispatcher, outcome| {
            if !abandoned.load(Ordering::Relaxed) {
                let adopted =
                    outcome.and_then(|((sandbox, services), watch)| dispatcher.adopt(id, sandbox, services, watch));
                dispatcher.apply(id, adopted.map_or_else(Event::Failed, |()| Event::Verified));
            }
        });
        // A job of its own, so that `up` does not wait for it; and queued now, ahead of any call.
        let job = |desk: &mut Desk, _: &Order| {
            desk.site.iter_mut().try_for_each(Site::finish_opening).inspect(|()| sys::release_free_memory())
        };
        self.work(id, job, |_, outcome| outcome.unwrap_or_else(|error| log::error(&error)));
    }

    fn adopt(&mut self, id: u64, sandbox: Started, services: Services, watch: Watch) -> Result<()> {
        let health = self.watch_services(id, services)?;
        let session = self.sessions.get_mut(&id).ok_or(Code::RealmUnbound)?;
        Source::Runner(id)
            .watch(&self.registry, &sandbox.runner, Interest::READABLE | Interest::WRITABLE)
            .and_then(|()| Source::Egress(id).watch(&self.registry, &sandbox.egress, Interest::READABLE))
            .doing("watch the sandbox")?;
        session.notices.extend(sandbox.warnings.iter().cloned().chain(watch.warning()));
        let search_paths = [path_fingerprint(&session.order.env)].into();
        (session.start, session.live) = (None, Some(Live { sandbox, watch, health, search_paths }));
        // `realm allow` may have run while the sandbox was being built.
        self.refresh_rules(id);
        Ok(())
    }

    fn destroy(&mut self, id: u64) {
        let cause = self.take_cause(id);
        let Some(session) = self.sessions.get_mut(&id) else { return };
        if let Some((_, abandoned)) = session.start.take() {
            abandoned.store(true, Ordering::Relaxed);
        }
        if let Some(mut live) = session.live.take() {
            live.watch.disarm(&self.registry);
            token::unwatch(&self.registry, &live.sandbox.runner);
        }
        let (refusal, is_stopping) = (gate::refusal(&session.status()), session.machine.state == State::Stopping);
        self.work(
            id,
            move |desk, _| desk.site.iter_mut().try_for_each(|site| site.stop(&cause)),
            move |dispatcher, outcome| {
                if let Err(error) = outcome {
                    dispatcher.report_failed_stop(id, &error);
                }
                if is_stopping {
                    dispatcher.apply(id, Event::Stopped);
                }
            },
        );
        // A job of its own, so that `down` does not wait for it; and queued now, ahead of any next start.
        self.work(
            id,
            |desk, _| desk.close().inspect(|()| sys::release_free_memory()),
            |_, closed| closed.unwrap_or_else(|error| log::error(&error)),
        );
        for command in due(&self.commands, |command| command.session == id) {
            let waiting: Vec<u64> = self.commands.remove(&command).iter().flat_map(Self::waiting_for).collect();
            waiting.into_iter().chain([command]).for_each(|call| self.finish(call, Err(refusal.clone())));
        }
    }

    /// The sandbox has gone all the same, so this is news and not a failure of `down`.
    fn report_failed_stop(&mut self, id: u64, error: &Error) {
        log::error(error);
        if let Some(session) = self.sessions.get_mut(&id) {
            session.notices.push(format!("{} [{}]", error.summary(), error.code));
            let record = session.record(audit::Event::State, session.machine.state.to_string());
            self.audit_after(audit::Record { code: Some(error.code), ..record });
        }
    }

    pub(super) fn expire_session(&mut self, id: u64, now: Instant) {
        let Some(session) = self.sessions.get(&id) else { return };
        let is_tending = session.live.as_ref().is_some_and(|live| live.watch.due.is_some_and(|at| at <= now));
        if session.start.as_ref().is_some_and(|(at, _)| *at <= now) {
            let error = over_budget(format_args!("{} ms", session.order.settings.policy.startup_budget_ms));
            return self.apply(id, Event::Failed(error));
        } else if is_tending {
            self.tend(id);
        }
        self.turn_egress(id);
    }

    /// Runs `then` once the session is active, starting it if need be.
    pub(super) fn attach(&mut self, call: u64, id: u64, then: impl FnOnce(&mut Self) + Send + 'static) {
        match self.sessions[&id].machine.state {
            State::Active | State::Degraded => return then(self),
            _ if self.closing.is_some() => return self.finish(call, Err(Code::RealmStopping.into())),
            State::Stopping => return self.wait(call, id, move |dispatcher| dispatcher.attach(call, id, then)),
            State::Connecting => {}
            State::Unbound | State::Error => {
                if let Err(error) = self.renew_order(call, id) {
                    return self.finish(call, Err(error));
                }
            }
        }
        self.wait(call, id, move |dispatcher| match dispatcher.sessions[&id].status() {
            status if status.state == State::Active => then(dispatcher),
            status => dispatcher.finish(call, Err(status.cause.clone().unwrap_or_else(|| gate::refusal(&status)))),
        });
        self.apply(id, Event::Up);
    }

    /// Runs `then` at the session's next change of state, if the call still stands.
    pub(super) fn wait(&mut self, call: u64, id: u64, then: impl FnOnce(&mut Self) + Send + 'static) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.waiters.retain(|(waiting, _)| self.calls.contains_key(waiting));
            session.waiters.push((call, Box::new(then)));
        }
    }

    pub(super) fn answer_status(&mut self, call: u64, id: u64) {
        self.finish(call, Ok(to_json(self.sessions[&id].status())));
    }

    pub(super) fn down(&mut self, call: u64, id: u64) {
        if self.sessions[&id].machine.state == State::Unbound {
            return self.answer_status(call, id);
        }
        self.apply(id, Event::Down);
        self.wait(call, id, move |dispatcher| dispatcher.answer_status(call, id));
    }

    /// Ends every session. The daemon exits once they have gone.
    pub fn close(&mut self) {
        self.closing.get_or_insert_default();
        for id in due(&self.sessions, |_| true) {
            self.apply(id, Event::Down);
        }
    }
}
