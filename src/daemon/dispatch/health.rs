//! Hearing how the services that a session relies on are doing. While one is away the session is `degraded`.

use super::Dispatcher;
use crate::daemon::machine::Event;
use crate::protocol::error::Context;
use crate::protocol::{Code, Error, Result};
use crate::workspace::Services;
use std::collections::BTreeMap;
use std::sync::mpsc;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Service {
    Agentos,
    Anda,
}

/// Dropping it ends the watch on the Anda Engine. The one on AgentOS ends with the sandbox.
pub struct Health {
    faults: BTreeMap<Service, Error>,
    _stop: mpsc::Sender<()>,
}

impl Dispatcher {
    /// Starts a thread for each of `services`.
    pub(super) fn watch_services(&self, id: u64, services: Services) -> Result<Health> {
        let reporter = |service| {
            let (mailbox, started_as) = (self.mailbox.clone(), self.sessions[&id].session_id.clone());
            move |outcome| {
                let started_as = started_as.clone();
                mailbox.post(move |dispatcher| dispatcher.hear_service(id, started_as, service, outcome));
            }
        };
        let thread = || std::thread::Builder::new().name("health".into());
        let (stop, stopped) = mpsc::channel();
        if let Some((anda, report)) = services.anda.map(|anda| (anda, reporter(Service::Anda))) {
            thread().spawn(move || anda.watch(&stopped, report)).doing("start a thread")?;
        }
        if let Some((agentos, report)) = services.agentos.map(|agentos| (agentos, reporter(Service::Agentos))) {
            thread().spawn(move || agentos.watch(report)).doing("start a thread")?;
        }
        Ok(Health { faults: BTreeMap::new(), _stop: stop })
    }

    fn hear_service(&mut self, id: u64, started_as: Option<String>, service: Service, outcome: Result<()>) {
        let session = self.sessions.get_mut(&id).filter(|session| session.session_id == started_as);
        let Some(faults) = session.and_then(|session| session.live.as_mut()).map(|live| &mut live.health.faults) else {
            return;
        };
        let before = faults.values().next().cloned();
        match outcome {
            Ok(()) => drop(faults.remove(&service)),
            Err(error) if service == Service::Anda || error.code == Code::AgentosRestarting => {
                faults.insert(service, error);
            }
            Err(error) => return self.apply(id, Event::Failed(error)),
        }
        let now = faults.values().next().cloned();
        if now != before {
            self.apply(id, now.map_or(Event::Recovered, Event::Degraded));
        }
    }
}
