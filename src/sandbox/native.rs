//! The native backend: the things done to a new sandbox, in order, before the runner replaces this process.

use super::plan::{HOSTNAME, Kind, Plan, RUNNER, Wall};
use super::stage::Stage;
use super::{guards, inside, mounts};
use crate::protocol::error::Context;
use crate::protocol::guard::Guard;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::Hello;
use crate::protocol::{Code, Result};
use crate::sys::channel::{Channel, ChannelError};
use crate::sys::dir::Dir;
use crate::sys::mount::{self, READ_ONLY, Reach};
use crate::sys::{self, best_effort};

use rustix::mount::{MountPropagationFlags, UnmountFlags};
use rustix::process::{Gid, Pid, Signal, Uid};
use rustix::thread::{UnshareFlags, move_into_link_name_space};
use std::convert::Infallible;
use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

const REFUSED: Code = Code::NamespacesUnavailable;
const FAILED: Code = Code::SandboxStartFailed;

/// The sandbox's first process, while it makes its mounts.
pub struct Started {
    pub pid: Pid,
    /// It is given its network namespace here, and hands over its mount namespace once that is ready for guards.
    supplies: Channel,
}

/// A failure after this returns comes over `channel`, in place of the runner's greeting.
pub fn start(plan: &Plan, channel: OwnedFd) -> Result<Started> {
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    let (supplies, theirs) = Channel::pair().or_code(FAILED, "make a channel")?;
    let child = || {
        let Err(error) = build(plan, user, group, &channel, Channel::new(theirs));
        best_effort(Channel::new(channel).send(&Hello::Err(error), vec![]), "the monitor then sees the channel close");
        1
    };
    let pid = sys::process::fork(UnshareFlags::NEWUSER | UnshareFlags::NEWPID, child);
    Ok(Started { pid: pid.or_code(REFUSED, "create namespaces")?, supplies })
}

impl Started {
    /// Does from outside what need not hold up the first process. While that makes the mounts, this calls `reserve`
    /// and makes the network namespace. While that starts the runner, this places `guards`.
    ///
    /// When the first process has failed, this succeeds, since that process says why on its own channel.
    pub fn finish(mut self, reserve: impl FnOnce() -> Result<()>, stage: &mut Stage, guards: &[Guard]) -> Result<()> {
        let work = || {
            // This needs the user's own powers, which entering the sandbox gives up.
            reserve()?;
            let network = self.enter().and_then(|()| make_network());
            let outcome = network.as_ref().map(drop).map_err(Clone::clone);
            let sent = self.supplies.send(&outcome, network.into_iter().map(Into::into).collect());
            match sent.and_then(|()| self.supplies.receive_by::<()>(Some(Instant::now() + INTERNAL_STEP))) {
                Err(ChannelError::Closed) => Ok(()),
                Ok(_) if outcome.is_err() => Ok(()),
                answer => {
                    let mounts = answer.or_code(FAILED, "hear from the sandbox")?.1.pop().ok_or(FAILED)?;
                    guards::place(&inside::enter_mounts(mounts)?, stage, guards)
                }
            }
        };
        // No command exists yet, so the helper may share the monitor's memory.
        sys::aside::run(work).or_code(FAILED, "start a helper")?
    }

    fn enter(&self) -> Result<()> {
        let user = File::open(format!("/proc/{}/ns/user", self.pid)).or_code(REFUSED, "find the user namespace")?;
        move_into_link_name_space(user.as_fd(), None).or_code(REFUSED, "enter the user namespace")
    }
}

fn make_network() -> Result<File> {
    sys::process::unshare(UnshareFlags::NEWNET).or_code(REFUSED, "create a network namespace")?;
    inside::set_up_network()?;
    File::open("/proc/self/ns/net").or_code(FAILED, "open the network namespace")
}

fn build(plan: &Plan, user: Uid, group: Gid, channel: &OwnedFd, mut supplies: Channel) -> Result<Infallible> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).or_code(FAILED, "tie to the monitor")?;

    // The user keeps their own ids, so files belong to them on both sides. AppArmor's restriction shows here.
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .or_code(REFUSED, "map the user")?;

    // Making these here, and not with the process, frees the monitor sooner.
    let namespace = |wall: &Wall| match wall {
        Wall::Ipc => UnshareFlags::NEWIPC,
        Wall::Uts => UnshareFlags::NEWUTS,
        Wall::Cgroup => UnshareFlags::NEWCGROUP,
        Wall::Network | Wall::NoCapabilities => UnshareFlags::empty(),
    };
    let namespaces = UnshareFlags::NEWNS | plan.walls.iter().map(namespace).collect();
    sys::process::unshare(namespaces).or_code(REFUSED, "create namespaces")?;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).or_code(REFUSED, "make the mounts private")?;

    if plan.walls.contains(&Wall::Uts) {
        rustix::system::sethostname(HOSTNAME.as_bytes()).or_code(FAILED, "set the host name")?;
    }

    // Every source is opened while the host's tree is still in view. The new root goes on top of the old one.
    let mut prepared = mounts::prepare(&plan.mounts)?;
    let root = Dir::from(prepared.remove(0).source.ok_or(FAILED)?);
    Dir::open("/".as_ref()).and_then(|old| mount::attach(&root, old)).or_code(FAILED, "attach the root")?;
    mounts::attach(&root, prepared)?;
    if matches!(plan.mounts[0].kind, Kind::Memory { .. }) {
        mount::restrict(&root, READ_ONLY, Reach::Top).or_code(FAILED, "make the root read-only")?;
    }

    let own_mounts = File::open("/proc/self/ns/mnt").or_code(FAILED, "open the mount namespace")?;

    // Pivoting onto the same folder stacks the old root on the new one, from where it can be detached.
    rustix::process::fchdir(&root)
        .and_then(|()| rustix::process::pivot_root(".", "."))
        .and_then(|()| rustix::mount::unmount(".", UnmountFlags::DETACH))
        .and_then(|()| rustix::process::chdir("/"))
        .or_code(FAILED, "leave the host's root")?;

    // The guards go on from here, while the runner starts. It is given no command until they have been read back.
    supplies.send(&(), vec![own_mounts.into()]).or_code(FAILED, "ask for the guards")?;

    // Entering a namespace takes the capabilities that are dropped below.
    let answer = supplies.receive_by::<Result<()>>(Some(Instant::now() + INTERNAL_STEP));
    let (made, mut network) = answer.or_code(FAILED, "hear from the monitor")?;
    let network = made.and_then(|()| Ok(network.pop().ok_or(FAILED)?))?;
    if plan.walls.contains(&Wall::Network) {
        move_into_link_name_space(network.as_fd(), None).or_code(FAILED, "enter the network namespace")?;
    }

    if plan.walls.contains(&Wall::NoCapabilities) {
        sys::process::drop_capabilities().or_code(FAILED, "drop capabilities")?;
    }

    // Executing leaves behind this process's memory, and with it the plan.
    rustix::stdio::dup2_stdin(channel).or_code(FAILED, "pass the channel")?;
    Err(Command::new(RUNNER).arg0("realm").arg("runner").env_clear().exec()).or_code(FAILED, "start the runner")
}
