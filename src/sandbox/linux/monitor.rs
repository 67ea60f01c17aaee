//! The monitor: one small process for each sandbox, outside it. It has the backend build the sandbox, changes its mounts
//! on request, and cleans up when either the sandbox or its owner has gone.
//!
//! Its standard input is a channel to its owner. The first frame is a `StartRequest`, answered with
//! `Result<StartReply>`. Every later frame is a `Change`, answered with `Result<()>`.

use super::backends::AnyBackend;
use super::cgroup::Cgroup;
use super::mount_points::MountPoints;
use super::namespaces::Namespaces;
use super::placeholder::Placeholders;
use super::plan::{Amendment, Mount, Plan};
use super::replacement::Replacement;
use super::scope;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::MAX_RUNNER_FRAME;
use crate::protocol::{Code, Result};
use crate::sandbox::backend::{Inspection, RunnerChannel};
use crate::services::budget::StartBudget;
use crate::sys::channel::Channel;
use crate::sys::{self, best_effort, wait};
use rustix::event::{PollFd, PollFlags};
use rustix::process::PidfdFlags;
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const FAILED: Code = Code::SandboxStartFailed;

#[derive(Serialize, Deserialize)]
pub struct StartRequest {
    pub backend: AnyBackend,
    pub plan: Plan,
    /// What is left of the start-up budget.
    pub time_left: Duration,
}

/// The runner's command channel and its network channel come with it, in that order.
#[derive(Serialize, Deserialize)]
pub struct StartReply {
    pub runner_pid: i32,
    pub inspection: Inspection,
}

/// A change to the running sandbox.
#[derive(Serialize, Deserialize)]
pub enum Change {
    Add(Amendment),
    Replace(Replacement),
    UnmountFile(Mount),
    /// Has a placeholder at each of these paths, and at no other.
    Placeholders(Vec<PathBuf>),
}

/// What is undone when the monitor ends. Fields drop in this order, so the sandbox has gone before the rest is removed.
#[derive(Default)]
struct Cleanup {
    sandbox: Option<Box<dyn Any>>,
    placeholders: Placeholders,
}

struct BuiltSandbox {
    namespaces: Namespaces,
    /// Becomes readable when the runner exits.
    runner_exit: OwnedFd,
    /// For a fork that shares folders.
    mount_points: Option<MountPoints>,
    reply: StartReply,
    channels: Vec<OwnedFd>,
}

pub fn run() -> Result<()> {
    let mut owner = detach_from_owner()?;
    let (request, _) = owner.receive_by::<StartRequest>(Some(step_deadline())).doing("read the plan")?;

    // The owner says nothing while it waits, so a readable channel means that it has hung up.
    let budget = StartBudget { deadline: Instant::now() + request.time_left, report: &|_| !wait::is_readable(&owner) };
    let mut cleanup = Cleanup::default();
    let built = match build(request, &mut cleanup, budget) {
        Ok(built) => built,
        Err(error) if error.code == Code::Cancelled => return Ok(()),
        Err(error) => {
            return owner.send_by(&Result::<StartReply>::Err(error), vec![], step_deadline()).doing("report a failure");
        }
    };
    owner.send_by(&Result::Ok(built.reply), built.channels, step_deadline()).doing("report the sandbox")?;
    sys::release_free_memory();

    serve_changes(&mut owner, &built.namespaces, &mut cleanup.placeholders, built.mount_points, &built.runner_exit)
}

/// Lets go of everything inherited from the owner except the channel to it, which is returned.
fn detach_from_owner() -> Result<Channel> {
    sys::process::close_inherited();
    let owner = Channel::new(sys::process::take_stdin().doing("take the channel")?);
    rustix::process::chdir("/").doing("leave the caller's folder")?;
    sys::signal::reset_inherited();
    best_effort(rustix::thread::set_name(c"realm"), "the name is only for `ps`");
    // A signal to the owner's process group must not stop the clean-up.
    best_effort(rustix::process::setsid(), "it fails only for a process that already leads a group");
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    Ok(owner)
}

fn build(request: StartRequest, cleanup: &mut Cleanup, budget: StartBudget<'_>) -> Result<BuiltSandbox> {
    let StartRequest { backend, plan, .. } = request;
    set_placeholders(&mut cleanup.placeholders, &plan.placeholders)?;

    let (channel, theirs) = Channel::pair().or_code(FAILED, "make a channel")?;
    let mut channel = channel.accepting_at_most(MAX_RUNNER_FRAME);
    let instance = backend.as_backend().start(&plan, RunnerChannel { ours: &mut channel, theirs }, budget)?;
    cleanup.sandbox = Some(instance.teardown);
    let runner = instance.runner;
    let runner_exit = rustix::process::pidfd_open(runner, PidfdFlags::empty()).or_code(FAILED, "watch the runner")?;
    let namespaces = Namespaces::open(runner)?;

    if let Some(Cgroup { manager: Some(manager), limits }) = &plan.cgroup {
        scope::create_around(runner, manager, limits)?;
    }

    let setup = plan.setup();
    let opened = (!setup.shared.is_empty()).then(|| MountPoints::open(runner, &setup.shared)).transpose();
    let (mount_points, for_runner) = opened.or_code(FAILED, "open the shared folders")?.unzip();

    // The sandbox is complete, so the runner may now restrict itself. It answers the owner, with its probes.
    channel.send_by(&setup, Vec::from_iter(for_runner), step_deadline()).or_code(FAILED, "set up the runner")?;
    let commands = channel.as_fd().try_clone_to_owned().or_code(FAILED, "share a channel")?;
    let reply = StartReply { runner_pid: runner.as_raw_pid(), inspection: instance.inspection };
    Ok(BuiltSandbox { namespaces, runner_exit, mount_points, reply, channels: vec![commands, instance.network] })
}

/// Returns when the runner has exited or the owner has hung up.
fn serve_changes(
    owner: &mut Channel,
    namespaces: &Namespaces,
    placeholders: &mut Placeholders,
    mut mount_points: Option<MountPoints>,
    runner_exit: &OwnedFd,
) -> Result<()> {
    loop {
        let mut fds = vec![PollFd::new(owner, PollFlags::IN), PollFd::new(runner_exit, PollFlags::IN)];
        fds.extend(mount_points.as_ref().map(|points| PollFd::new(&points.channel, PollFlags::IN)));
        wait::any(&mut fds, None).doing("wait")?;
        if wait::is_readable(runner_exit) {
            return Ok(());
        }
        mount_points.take_if(|points| points.serve().is_err());
        if !wait::is_readable(&*owner) {
            continue;
        }
        let Ok((change, _)) = owner.receive_by::<Change>(Some(step_deadline())) else { return Ok(()) };
        let outcome = match change {
            Change::Add(amendment) => namespaces.amend(&amendment),
            Change::Replace(replacement) => namespaces.replace(&replacement),
            Change::UnmountFile(file) => namespaces.unmount_file(&file),
            Change::Placeholders(paths) => set_placeholders(placeholders, &paths),
        };
        owner.send_by(&outcome, vec![], step_deadline()).doing("report a change")?;
    }
}

fn set_placeholders(placeholders: &mut Placeholders, paths: &[PathBuf]) -> Result<()> {
    placeholders.release_all_but(paths);
    paths
        .iter()
        .try_for_each(|path| placeholders.reserve(path).or_code(FAILED, format_args!("reserve {}", path.display())))
}

fn step_deadline() -> Instant {
    Instant::now() + INTERNAL_STEP
}
