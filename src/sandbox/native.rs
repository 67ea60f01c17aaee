//! The native backend: the things done to a new sandbox, in order, before the runner replaces this process.

use super::plan::{HOSTNAME, Kind, Plan, RUNNER, Wall};
use super::{guards, mounts};
use crate::contract::error::Context;
use crate::contract::limits::INTERNAL_STEP;
use crate::contract::runner::{Hello, RESOLVER};
use crate::contract::{Code, Result};
use crate::sys::channel::Channel;
use crate::sys::dir::Dir;
use crate::sys::mount::{self, READ_ONLY, Reach};
use crate::sys::{self, best_effort};

use rustix::mount::{MountPropagationFlags, UnmountFlags};
use rustix::process::{Gid, Pid, Signal, Uid};
use rustix::thread::{UnshareFlags, move_into_link_name_space};
use std::convert::Infallible;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;
use std::{fs, io};

const REFUSED: Code = Code::NamespacesUnavailable;
const FAILED: Code = Code::SandboxStartFailed;

/// The sandbox's first process, while it makes its mounts.
pub struct Started {
    pub pid: Pid,
    /// It waits here for the placeholders, and then for its network namespace.
    supplies: Channel,
}

/// A failure after this returns comes over `channel`, in place of the runner's greeting.
pub fn start(plan: &Plan, channel: OwnedFd) -> Result<Started> {
    let namespace = |wall: &Wall| match wall {
        Wall::Ipc => UnshareFlags::NEWIPC,
        Wall::Uts => UnshareFlags::NEWUTS,
        Wall::Cgroup => UnshareFlags::NEWCGROUP,
        Wall::Network | Wall::NoCapabilities => UnshareFlags::empty(),
    };
    let always = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID;
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    let (supplies, theirs) = Channel::pair().or_code(FAILED, "make a channel")?;
    let child = || {
        let Err(error) = build(plan, user, group, &channel, Channel::new(theirs));
        best_effort(Channel::new(channel).send(&Hello::Err(error), vec![]), "the keeper then sees the channel close");
        1
    };
    let pid = sys::process::fork(always | plan.walls.iter().map(namespace).collect(), child);
    Ok(Started { pid: pid.or_code(REFUSED, "create namespaces")?, supplies })
}

impl Started {
    /// Call it once the placeholders are there. The network namespace takes as long to make as the mounts do, so a
    /// helper makes it meanwhile.
    pub fn supply(mut self) -> Result<()> {
        best_effort(self.supplies.send(&Result::Ok(()), vec![]), "a child that has failed says why on its channel");
        let make = || {
            let user = File::open(format!("/proc/{}/ns/user", self.pid)).or_code(REFUSED, "find the user namespace")?;
            move_into_link_name_space(user.as_fd(), None).or_code(REFUSED, "enter the user namespace")?;
            sys::process::unshare_network().or_code(REFUSED, "create a network namespace")?;
            set_up_network().or_code(FAILED, "set up the loopback interface")?;
            File::open("/proc/self/ns/net").or_code(FAILED, "open the network namespace")
        };
        let helper = sys::process::fork(UnshareFlags::empty(), || {
            let made = make();
            let outcome = made.as_ref().map(drop).map_err(Clone::clone);
            self.supplies.send(&outcome, made.into_iter().map(Into::into).collect()).is_err().into()
        });
        helper.and_then(sys::process::wait_for).map(drop).or_code(FAILED, "run a helper")
    }
}

fn build(plan: &Plan, user: Uid, group: Gid, channel: &OwnedFd, mut supplies: Channel) -> Result<Infallible> {
    let mut supplied = || {
        let answer = supplies.receive_by::<Result<()>>(Some(Instant::now() + INTERNAL_STEP));
        answer.or_code(FAILED, "hear from the keeper").and_then(|(outcome, fds)| outcome.map(|()| fds))
    };
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).or_code(FAILED, "tie to the keeper")?;

    // The user keeps their own ids, so files belong to them on both sides. AppArmor's restriction shows here.
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .or_code(REFUSED, "map the user")?;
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
    supplied()?;
    guards::place(&root, &plan.guards)?;
    if matches!(plan.mounts[0].kind, Kind::Memory { .. }) {
        mount::restrict(&root, READ_ONLY, Reach::Top).or_code(FAILED, "make the root read-only")?;
    }

    // Entering a namespace takes the capabilities that are dropped below.
    let network = supplied()?.pop().ok_or(FAILED)?;
    if plan.walls.contains(&Wall::Network) {
        move_into_link_name_space(network.as_fd(), None).or_code(FAILED, "enter the network namespace")?;
    }

    // Pivoting onto the same folder stacks the old root on the new one, from where it can be detached.
    rustix::process::fchdir(&root)
        .and_then(|()| rustix::process::pivot_root(".", "."))
        .and_then(|()| rustix::mount::unmount(".", UnmountFlags::DETACH))
        .and_then(|()| rustix::process::chdir("/"))
        .or_code(FAILED, "leave the host's root")?;

    if plan.walls.contains(&Wall::NoCapabilities) {
        sys::process::drop_capabilities().or_code(FAILED, "drop capabilities")?;
    }

    // Executing leaves behind this process's memory, and with it the plan.
    rustix::stdio::dup2_stdin(channel).or_code(FAILED, "pass the channel")?;
    Err(Command::new(RUNNER).arg0("realm").arg("runner").env_clear().exec()).or_code(FAILED, "start the runner")
}

/// Call it inside the sandbox's network namespace, whose own settings these are.
pub fn set_up_network() -> io::Result<()> {
    // With 127.0.0.1 alone, glibc concludes that there is no IPv4 and refuses some lookups.
    sys::net::raise_loopback(RESOLVER)?;
    // The resolver needs port 53, and has no capability.
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
}
