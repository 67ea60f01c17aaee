//! The monitor: one small process for each sandbox, outside it. It starts the backend, changes the sandbox's mounts on
//! request, and cleans up when either the sandbox or whoever asked for it has gone.

use super::container::{Container, Engine, Findings};
use super::inside::{Amendment, Inside};
use super::placeholder::Held;
use super::plan::{Maker, Plan, Wall};
use super::stage::Stage;
use super::{bwrap, native};
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::{Hello, MAX_RUNNER_FRAME};
use crate::protocol::{Code, Result};
use crate::services::budget::StartBudget;
use crate::services::log;
use crate::sys::channel::Channel;
use crate::sys::{self, best_effort, wait};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, Signal};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const FAILED: Code = Code::SandboxStartFailed;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Builder {
    Native,
    Bwrap(PathBuf),
    Container(Box<Engine>),
}

/// The first frame, or `null` for a monitor that is a copy of its owner and so has it already. Both ends of the runner's
/// channel come with it, the runner's first. The answer is `Result<Built, Error>`, with the runner's network channel.
/// Every later frame is an `Amendment`, and its answer is `Result<(), Error>`.
#[derive(Serialize, Deserialize)]
pub struct Build<'a> {
    pub builder: Builder,
    pub plan: Cow<'a, Plan>,
    /// What is left of the start-up budget.
    pub budget: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Built {
    pub runner: i32,
    pub findings: Findings,
}

/// Starts a monitor that listens on `channel`, and returns the first frame for it. A process with threads cannot be
/// copied, so it executes `program`.
pub fn start<'a>(channel: OwnedFd, program: &Path, order: Build<'a>) -> io::Result<(Pid, Option<Build<'a>>)> {
    if sys::process::has_threads()? {
        let mut command = Command::new(program);
        command.arg0("realm").arg("monitor").env_clear().stdin(channel).stdout(Stdio::null());
        return command.spawn().map(|child| (Pid::from_child(&child), Some(order)));
    }
    let copy = sys::process::fork(UnshareFlags::empty(), || {
        let settled = File::create("/dev/null").and_then(|null| {
            rustix::stdio::dup2_stdout(null)?;
            Ok(rustix::stdio::dup2_stdin(channel)?)
        });
        settled.doing("take the channel").and_then(|()| run(Some(&order))).inspect_err(log::error).is_err().into()
    });
    copy.map(|pid| (pid, None))
}

/// The monitor itself. Its channel is standard input.
pub fn run(inherited: Option<&Build<'_>>) -> Result<()> {
    sys::process::close_inherited();
    let mut owner = Channel::new(sys::process::take_stdin().doing("take the channel")?);
    rustix::process::chdir("/").doing("leave the caller's folder")?;
    sys::signal::reset_inherited();
    best_effort(rustix::thread::set_name(c"realm"), "the name is only for `ps`");
    // A signal to the owner's process group must not stop the clean-up.
    best_effort(rustix::process::setsid(), "it fails only for a process that already leads a group");
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let deadline = || Instant::now() + INTERNAL_STEP;
    let (sent, fds) = owner.receive_by::<Option<Build<'_>>>(Some(deadline())).doing("read the plan")?;
    let order = sent.as_ref().or(inherited).ok_or_else(|| FAILED.with("the plan is missing"))?;
    let cgroup = order.plan.cgroup.as_ref().and_then(|cgroup| cgroup.path.clone());
    let mut kept = Kept { child: None, runner: None, container: None, cgroup, placeholders: Held::default() };
    // The owner says nothing while it waits, unless by hanging up.
    let budget = StartBudget { deadline: Instant::now() + order.budget, report: &|_| !wait::is_readable(&owner) };
    let mut stage = Stage::default();
    let (inside, findings, network) = match build(order, fds, &mut kept, &mut stage, budget) {
        Ok(built) => built,
        Err(error) if error.code == Code::Cancelled => return Ok(()),
        Err(error) => return owner.send_by(&Result::<Built>::Err(error), vec![], deadline()).doing("report a failure"),
    };
    let built = Built { runner: inside.pid.as_raw_pid(), findings };
    owner.send_by(&Result::Ok(built), network, deadline()).doing("report the sandbox")?;
    // Nobody waits for this now.
    drop(stage);
    if let Some(order) = sent {
        drop(order);
        sys::release_free_memory();
    }
    while let Some(runner) = &kept.runner {
        let mut fds = [PollFd::new(&owner, PollFlags::IN), PollFd::new(runner, PollFlags::IN)];
        wait::any(&mut fds, None).doing("wait")?;
        if !fds[1].revents().is_empty() {
            break;
        }
        let Ok((amendment, _)) = owner.receive_by::<Amendment>(Some(deadline())) else { break };
        owner.send_by(&inside.amend(&amendment, None), vec![], deadline()).doing("report an amendment")?;
    }
    Ok(())
}

/// What must be undone, however the monitor ends.
struct Kept {
    child: Option<Pid>,
    runner: Option<OwnedFd>,
    container: Option<Container>,
    cgroup: Option<PathBuf>,
    placeholders: Held,
}

impl Drop for Kept {
    fn drop(&mut self) {
        // Killing the first process of a PID namespace kills the rest, and it is not reaped until they have gone.
        let killed = match (&self.runner, self.child) {
            (Some(runner), _) => rustix::process::pidfd_send_signal(runner, Signal::KILL),
            (None, child) => child.map_or(Ok(()), |child| rustix::process::kill_process(child, Signal::KILL)),
        };
        best_effort(killed, "it may have ended already");
        self.placeholders.prepare_removal();
        best_effort(self.child.map(sys::process::wait_for).transpose(), "there is nobody left to tell");
        // A container's runner is the engine's child, so its end can only be watched for.
        if let Some(runner) = self.runner.as_ref().filter(|_| self.child.is_none()) {
            best_effort(wait::ready(runner, PollFlags::IN, Some(Instant::now() + INTERNAL_STEP)), "removal follows");
        }
        best_effort(self.cgroup.as_ref().map(std::fs::remove_dir).transpose(), "it may never have been made");
    }
}

fn build(
    Build { builder, plan, .. }: &Build<'_>,
    fds: Vec<OwnedFd>,
    kept: &mut Kept,
    stage: &mut Stage,
    budget: StartBudget<'_>,
) -> Result<(Inside, Findings, Vec<OwnedFd>)> {
    let [theirs, ours] = <[OwnedFd; 2]>::try_from(fds).map_err(|_| FAILED.with("the runner's channel is missing"))?;
    let mut channel = Channel::new(ours).accepting_at_most(MAX_RUNNER_FRAME);
    channel.send(&plan.setup(), vec![]).or_code(FAILED, "set up the runner")?;
    let mut reserve = || {
        let mut paths = plan.placeholders.iter();
        paths.try_for_each(|path| {
            kept.placeholders.hold(path).or_code(FAILED, format_args!("reserve {}", path.display()))
        })
    };
    if !matches!(builder, Builder::Native) {
        reserve()?;
    }
    let rest = || Amendment {
        mounts: plan.mounts.iter().filter(|mount| !mount.early).cloned().collect(),
        guards: plan.guards.clone(),
    };
    match builder {
        Builder::Native => {
            let started = native::start(plan, theirs)?;
            kept.child = Some(started.pid);
            started.finish(reserve, stage, &plan.guards)?;
        }
        Builder::Bwrap(program) => kept.child = Some(bwrap::start(program, plan, theirs)?),
        Builder::Container(engine) => {
            let furnish = |pid| Inside::open(pid)?.amend(&rest(), None);
            kept.container.insert(Container::reserve(*engine.clone(), budget)?).start(plan, theirs, &furnish, budget)?
        }
    }
    let (hello, network) =
        channel.receive_by::<Hello>(Some(Instant::now() + INTERNAL_STEP)).map_err(|_| match builder {
            Builder::Bwrap(_) => Code::NamespacesUnavailable.with("bubblewrap could not start the runner"),
            Builder::Container(_) if !cfg!(target_feature = "crt-static") => FAILED
                .with("the runner did not start, and this build of it needs the host's C library")
                .fix("install a static build of Realm, such as a release"),
            _ => FAILED.with("the runner did not start"),
        })?;
    hello?;
    // The runner made this socket, so the kernel can say which process it is, however deep the backend put it.
    let pid =
        rustix::net::sockopt::socket_peercred(network.first().ok_or(FAILED)?).or_code(FAILED, "find the runner")?.pid;
    kept.runner = Some(rustix::process::pidfd_open(pid, PidfdFlags::empty()).or_code(FAILED, "hold the runner")?);
    let inside = Inside::open(pid)?;
    let findings = kept.container.as_ref().map(|container| container.inspect(pid, budget)).transpose()?;
    if let Some(cgroup) = &plan.cgroup {
        cgroup.enter(pid).or_code(FAILED, "set limits in a cgroup")?;
    }
    if matches!(builder, Builder::Bwrap(_)) || plan.maker == Maker::Podman {
        let network = plan.walls.contains(&Wall::Network).then(|| File::open(format!("/proc/{pid}/ns/net")));
        inside.amend(&rest(), network.transpose().or_code(FAILED, "open the network namespace")?)?;
    }
    channel.send_by(&(), vec![], Instant::now() + INTERNAL_STEP).or_code(FAILED, "release the runner")?;
    Ok((inside, findings.unwrap_or_default(), network))
}
