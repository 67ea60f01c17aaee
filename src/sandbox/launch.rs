//! From a `Plan` to a verified sandbox, and the handle that ends it.

use super::container::{Engine, Findings};
use super::environment::ImageEnv;
use super::facts::Inquiry;
use super::inside::Amendment;
use super::monitor::{self, Build, Builder, Built};
use super::plan::{Maker, Plan};
use super::{host, verify};
use crate::services::budget::StartBudget;

use crate::policy::programs::trusted_program;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::{MAX_RUNNER_FRAME, Probes};
use crate::protocol::state::Backend;
use crate::protocol::status::Protection;
use crate::protocol::{Code, Result};
use crate::sys::channel::Channel;
use crate::sys::{self, best_effort, wait};
use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal};
use std::borrow::Cow;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Instant;

const FAILED: Code = Code::SandboxStartFailed;

/// The monitor of a sandbox. Dropping it ends the sandbox, and returns once every process in it has gone.
pub struct Monitor {
    channel: Channel,
    process: Pid,
}

impl Monitor {
    /// Returns once the mounts and guards are in place.
    pub fn amend(&mut self, amendment: &Amendment) -> Result<()> {
        if amendment.mounts.is_empty() && amendment.guards.is_empty() {
            return Ok(());
        }
        let deadline = Instant::now() + 2 * INTERNAL_STEP;
        self.channel.send_by(amendment, vec![], deadline).or_code(Code::SandboxLost, "reach the monitor")?;
        self.channel.receive_by(Some(deadline)).or_code(Code::SandboxLost, "hear from the monitor")?.0
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        best_effort(rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Both), "the monitor may have gone");
        let exit = rustix::process::pidfd_open(self.process, PidfdFlags::empty());
        if !exit.is_ok_and(|exit| wait::ready(exit, PollFlags::IN, Some(Instant::now() + 2 * INTERNAL_STEP)).is_ok()) {
            best_effort(rustix::process::kill_process(self.process, Signal::KILL), "it may have ended after all");
        }
        best_effort(sys::process::wait_for(self.process), "there is nothing more to do about it");
    }
}

/// A sandbox that is running, and that nothing can be run in until it is verified.
pub struct Unverified(Sandbox);

pub struct Sandbox {
    pub runner: Channel,
    pub network: Channel,
    pub monitor: Monitor,
    pub pid: Pid,
    pub backend: Backend,
    pub proxy_port: u16,
    pub image: Option<ImageEnv>,
    pub protections: Vec<Protection>,
    pub warnings: Vec<String>,
}

impl Unverified {
    /// Builds `plan`, with the inquiry's engine if it has one. `backend` is never swapped unless it is `auto`.
    /// `monitor` is a path to Realm's own program.
    pub fn start(
        plan: &Plan,
        backend: Backend,
        monitor: &Path,
        inquiry: &Inquiry<'_>,
        budget: StartBudget<'_>,
    ) -> Result<Self> {
        let build = |builder| Self::build(plan, builder, monitor, budget);
        let bwrap = || {
            let missing =
                || Code::BwrapMissing.with("there is no `bwrap` on PATH").fix("install the bubblewrap package");
            build(Builder::Bwrap(trusted_program("bwrap", inquiry.env, inquiry.untrusted).ok_or_else(missing)?))
        };
        let outcome = match (inquiry.engine, backend) {
            (Some(engine), _) => build(Builder::Container(Box::new(engine.clone()))),
            (None, Backend::Bwrap) => bwrap(),
            (None, Backend::Native) => build(Builder::Native),
            (None, Backend::Auto) => build(Builder::Native).or_else(|refusal| {
                let fallback = (refusal.code == Code::NamespacesUnavailable).then(bwrap).and_then(Result::ok);
                let mut sandbox = fallback.ok_or(refusal)?;
                sandbox
                    .0
                    .warnings
                    .push("this host lets only bubblewrap create namespaces, so the backend is bwrap".into());
                Ok(sandbox)
            }),
            (None, other) => Err(Code::SchemaInvalid.with(format_args!("`backend: {other}` needs an `image`"))),
        };
        outcome.map_err(host::diagnose)
    }

    fn build(plan: &Plan, builder: Builder, executable: &Path, budget: StartBudget<'_>) -> Result<Self> {
        let deadline = || Instant::now() + INTERNAL_STEP;
        let backend = match &builder {
            Builder::Native => Backend::Native,
            Builder::Bwrap(_) => Backend::Bwrap,
            Builder::Container(engine) => Engine::backend(engine),
        };
        let (channel, theirs) = Channel::pair().or_code(FAILED, "make a channel")?;
        let left = budget.deadline.saturating_duration_since(Instant::now());
        let order = Build { builder, plan: Cow::Borrowed(plan), budget: left };
        let (process, order) = monitor::start(theirs, executable, order).or_code(FAILED, "start the monitor")?;
        let mut monitor = Monitor { channel, process };

        let (runner, theirs) = Channel::pair().or_code(FAILED, "make a channel")?;
        let ours = runner.as_fd().try_clone_to_owned().or_code(FAILED, "share a channel")?;
        monitor.channel.send_by(&order, vec![theirs, ours], deadline()).or_code(FAILED, "send the plan")?;
        budget.wait_for(&[monitor.channel.as_fd()], "starting the sandbox")?;
        let (built, mut network) =
            monitor.channel.receive_by::<Result<Built>>(Some(deadline())).or_code(FAILED, "hear from the monitor")?;
        let Built { runner: pid, findings: Findings { protections, variables } } = built?;
        let (pid, network) = Pid::from_raw(pid).zip(network.pop()).ok_or(FAILED)?;

        let runner = runner.accepting_at_most(MAX_RUNNER_FRAME);
        let network = Channel::new(network).accepting_at_most(MAX_RUNNER_FRAME);
        let image = (plan.maker != Maker::Realm).then(|| ImageEnv::new(variables, plan));
        let mut warnings = Vec::new();
        if image.is_some() && std::fs::symlink_metadata(format!("/proc/{pid}/root/bin/bash")).is_err() {
            warnings.push("the image has no /bin/bash, which scripts, hooks and `realm shell` use".into());
        }
        Ok(Self(Sandbox { runner, network, monitor, pid, backend, proxy_port: 0, image, protections, warnings }))
    }

    /// Reads each protection of `plan` back from the running sandbox, which is destroyed if one is missing.
    pub fn verify(mut self, plan: &Plan) -> Result<Sandbox> {
        let Sandbox { runner, pid, proxy_port, protections, .. } = &mut self.0;
        protections.extend(verify::verify(*pid, plan, || {
            let answer = runner.receive_by::<Result<Probes>>(Some(Instant::now() + INTERNAL_STEP));
            answer.or_code(FAILED, "hear from the runner")?.0.inspect(|probes| *proxy_port = probes.proxy_port)
        })?);
        Ok(self.0)
    }
}
