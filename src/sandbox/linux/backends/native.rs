//! The native backend. One new process builds the whole sandbox around itself, and then becomes the runner.

use super::processes::{ChildProcess, await_runner};
use crate::protocol::error::Context;
use crate::protocol::runner::Hello;
use crate::protocol::state::Backend as BackendName;
use crate::protocol::{Code, Result};
use crate::sandbox::backend::{Backend, Inspection, Instance, Provisions, RunnerChannel};
use crate::sandbox::linux::plan::{Isolation, Plan};
use crate::sandbox::linux::{guards, mounts, namespaces};
use crate::sandbox::paths::{HOSTNAME, RUNNER};
use crate::services::budget::StartBudget;
use crate::sys::channel::Channel;
use crate::sys::dir::Dir;
use crate::sys::mount::{self, READ_ONLY, Reach};
use crate::sys::{self, best_effort};
use rustix::mount::{MountPropagationFlags, UnmountFlags};
use rustix::process::{Gid, Signal, Uid};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};
use std::convert::Infallible;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// For a step that the host's settings can forbid. With `backend: auto`, bubblewrap is tried next.
const REFUSED: Code = Code::NamespacesUnavailable;
const FAILED: Code = Code::SandboxStartFailed;

#[derive(Serialize, Deserialize)]
pub struct Native;

impl Backend<Plan> for Native {
    fn name(&self) -> BackendName {
        BackendName::Native
    }

    fn provides(&self) -> Provisions {
        Provisions::on_host()
    }

    fn start(&self, plan: &Plan, channel: RunnerChannel<'_>, _: StartBudget<'_>) -> Result<Instance> {
        let RunnerChannel { ours, theirs } = channel;
        // In the new user namespace these ids cannot be read until they are mapped.
        let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
        let first_process = || {
            let Err(error) = become_runner(plan, user, group, &theirs);
            let sent = Channel::new(theirs).send(&Hello::Err(error), vec![]);
            best_effort(sent, "the monitor then sees the channel close");
            1
        };
        let pid = sys::process::fork(UnshareFlags::NEWUSER | UnshareFlags::NEWPID, first_process);
        let child = ChildProcess::new(pid.or_code(REFUSED, "create namespaces")?);

        let runner = await_runner(ours, FAILED.with("the runner did not start"))?;
        let teardown = Box::new((runner.process, child));
        Ok(Instance { runner: runner.pid, network: runner.network, inspection: Inspection::default(), teardown })
    }
}

/// Runs as process 1 of new user and PID namespaces, with every capability in them. It returns only on failure.
fn become_runner(plan: &Plan, user: Uid, group: Gid, channel: &OwnedFd) -> Result<Infallible> {
    // If the monitor is killed, nothing would clean up or guard this sandbox, so it must die too.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).or_code(FAILED, "tie to the monitor")?;

    // The user keeps their own ids, so files belong to them on both sides. AppArmor's restriction shows here.
    map_ids(user, group).or_code(REFUSED, "map the user")?;

    sys::process::unshare(other_namespaces(plan)).or_code(REFUSED, "create namespaces")?;

    // From here on no mount passes between the host and the sandbox. `pivot_root` requires that too.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).or_code(REFUSED, "make the mounts private")?;

    if plan.isolation.contains(&Isolation::UtsNamespace) {
        rustix::system::sethostname(HOSTNAME.as_bytes()).or_code(FAILED, "set the host name")?;
    }

    // This writes to /proc/sys, which a guard below makes read-only.
    if plan.isolation.contains(&Isolation::NetworkNamespace) {
        namespaces::set_up_network()?;
    }

    // The sources of the mounts are the host's, so this comes while the host's tree is still in view.
    let root = build_root(plan)?;

    // After this, no path leads to the host's tree except through the plan's mounts.
    pivot_into(&root).or_code(FAILED, "leave the host's root")?;

    // Guards cover parts of those mounts, so they come after all of them.
    guards::place(&root, &plan.guards)?;

    // Every step above needs capabilities, and none below does.
    if plan.isolation.contains(&Isolation::NoCapabilities) {
        sys::process::drop_capabilities().or_code(FAILED, "drop capabilities")?;
    }

    // Executing drops the monitor's memory, descriptors and environment. The runner keeps only its channel.
    rustix::stdio::dup2_stdin(channel).or_code(FAILED, "pass the channel")?;
    Err(Command::new(RUNNER).arg0("realm").arg("runner").env_clear().exec()).or_code(FAILED, "start the runner")
}

fn map_ids(user: Uid, group: Gid) -> std::io::Result<()> {
    // An unprivileged process may map a group only after giving up `setgroups`.
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn other_namespaces(plan: &Plan) -> UnshareFlags {
    let mut flags = UnshareFlags::NEWNS;
    for isolation in &plan.isolation {
        flags |= match isolation {
            Isolation::NetworkNamespace => UnshareFlags::NEWNET,
            Isolation::IpcNamespace => UnshareFlags::NEWIPC,
            Isolation::UtsNamespace => UnshareFlags::NEWUTS,
            Isolation::CgroupNamespace => UnshareFlags::NEWCGROUP,
            Isolation::NoCapabilities => UnshareFlags::empty(),
        };
    }
    flags
}

/// Mounts the plan's root on top of the host's, and the other mounts below it. Returns the new root.
fn build_root(plan: &Plan) -> Result<Dir> {
    let mut detached = mounts::open_sources(&plan.mounts)?;
    let root = Dir::from(detached.remove(0).source.ok_or(FAILED)?);
    let host_root = Dir::open(Path::new("/")).or_code(FAILED, "attach the root")?;
    mount::attach(&root, host_root).or_code(FAILED, "attach the root")?;
    mounts::attach(&root, detached)?;
    if plan.mounts[0].kind.is_read_only_tmpfs() {
        mount::restrict(&root, READ_ONLY, Reach::Top).or_code(FAILED, "make the root read-only")?;
    }
    Ok(root)
}

fn pivot_into(root: &Dir) -> rustix::io::Result<()> {
    rustix::process::fchdir(root)?;
    // Pivoting onto the same folder stacks the old root on the new one, from where it can be detached.
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    rustix::process::chdir("/")
}
