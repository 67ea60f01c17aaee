//! From a `Plan` to a verified sandbox, as seen by the process that asked for it.

use super::backends::AnyBackend;
use super::monitor_handle::{MonitorHandle, StartedSandbox};
use super::plan::Plan;
use super::verifier;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::{Interception, Probes};
use crate::protocol::state::Backend as BackendName;
use crate::protocol::status::Protection;
use crate::protocol::{Code, Result};
use crate::services::budget::StartBudget;
use crate::sys::channel::Channel;
use crate::sys::dir::unrooted;
use rustix::process::Pid;
use std::path::Path;
use std::time::Instant;

/// A running sandbox. Its channels cannot be had, and so nothing can be run in it, until it is verified.
pub struct UnverifiedSandbox {
    backend: BackendName,
    started: StartedSandbox,
}

pub struct VerifiedSandbox {
    pub monitor: MonitorHandle,
    pub runner: Channel,
    pub network: Channel,
    pub runner_pid: Pid,
    pub backend: BackendName,
    pub proxy_port: u16,
    pub interception: Interception,
    pub image_variables: Vec<(String, String)>,
    pub protections: Vec<Protection>,
}

impl UnverifiedSandbox {
    /// Has a new monitor build `plan` with `backend`. `program` is a path to Realm's own program.
    pub fn start(backend: AnyBackend, plan: &Plan, program: &Path, budget: StartBudget<'_>) -> Result<Self> {
        let name = backend.as_backend().name();
        Ok(Self { backend: name, started: MonitorHandle::start(backend, plan, program, budget)? })
    }

    /// Reads each protection of `plan` back from the sandbox, which is destroyed if one is missing.
    pub fn verify(self, plan: &Plan) -> Result<VerifiedSandbox> {
        let StartedSandbox { monitor, mut runner, network, runner_pid, inspection } = self.started;
        let answer = runner.receive_by::<Result<Probes>>(Some(Instant::now() + INTERNAL_STEP));
        let (probes, _) = answer.or_code(Code::SandboxStartFailed, "hear from the runner")?;
        let probes = probes?;

        let mut protections = inspection.protections;
        protections.extend(verifier::verify(runner_pid, plan, &probes)?);
        Ok(VerifiedSandbox {
            monitor,
            runner,
            network,
            runner_pid,
            backend: self.backend,
            proxy_port: probes.proxy_port,
            interception: probes.interception,
            image_variables: inspection.image_variables,
            protections,
        })
    }
}

impl VerifiedSandbox {
    /// Whether the sandbox has anything at the absolute `path`.
    pub fn has_file(&self, path: &Path) -> bool {
        Path::new(&format!("/proc/{}/root", self.runner_pid)).join(unrooted(path)).symlink_metadata().is_ok()
    }
}
