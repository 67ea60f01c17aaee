//! Serves the connections of `realm run`'s command on a thread, and collects those that were refused.

use crate::egress::upstream::Upstream;
use crate::egress::{Egress, Entrance};
use crate::policy::run_settings::RunSettings;
use crate::protocol::Result;
use crate::protocol::control::Env;
use crate::protocol::denial::Denial;
use crate::protocol::error::Context;
use crate::protocol::limits::{DENIALS_PER_CALL, push_new};
use crate::sys::{self, best_effort, thread};
use std::sync::{Arc, Mutex, PoisonError};

pub struct EgressThread {
    denials: Arc<Mutex<Vec<Denial>>>,
}

impl EgressThread {
    /// The thread runs until the process exits.
    pub fn start(entrance: Entrance, settings: &RunSettings, env: &Env) -> Result<Self> {
        best_effort(sys::raise_descriptor_limit(), "a lower limit only allows fewer connections");
        let egress =
            Egress::new(entrance, settings.hosts.clone(), upstream(settings, env)).doing("start the egress")?;
        let denials = Arc::new(Mutex::new(Vec::new()));
        let shared = denials.clone();
        thread::start("egress", move || serve(egress, &shared)).doing("start a thread")?;
        Ok(Self { denials })
    }

    pub fn take_denials(&self) -> Vec<Denial> {
        std::mem::take(&mut *self.denials.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// The proxy that the settings name, or else the caller's.
fn upstream(settings: &RunSettings, env: &Env) -> Upstream {
    let Some(parent) = settings.parent_proxy.clone() else { return Upstream::from_env(env) };
    Upstream { https: parent.https.or(parent.http.clone()), http: parent.http, bypassed: parent.no_proxy }
}

fn serve(mut egress: Egress, denials: &Mutex<Vec<Denial>>) {
    loop {
        egress.wait();
        // The lock is taken before the command is answered, so a denial is in the list before the command can end.
        let mut denials = denials.lock().unwrap_or_else(PoisonError::into_inner);
        egress.poll();
        for denial in egress.take_decisions().into_iter().filter_map(|decision| decision.refusal) {
            push_new(&mut denials, denial, DENIALS_PER_CALL);
        }
    }
}
