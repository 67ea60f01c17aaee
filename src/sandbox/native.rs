//! The native backend: the things done to a new sandbox, in order, before the runner replaces this process.

use super::plan::{HOSTNAME, Kind, Plan, RUNNER, Wall};
use super::{guards, mounts};
use crate::contract::error::Context;
use crate::contract::runner::{Hello, RESOLVER};
use crate::contract::{Code, Result};
use crate::sys::channel::Channel;
use crate::sys::dir::Dir;
use crate::sys::mount::{self, READ_ONLY, Reach};
use crate::sys::{self, best_effort};
use rustix::mount::{MountPropagationFlags, UnmountFlags};
use rustix::process::{Gid, Pid, Signal, Uid};
use rustix::thread::UnshareFlags;
use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

const REFUSED: Code = Code::NamespacesUnavailable;
const FAILED: Code = Code::SandboxStartFailed;

/// Starts the sandbox's first process. A failure after that comes over `channel`, in place of the runner's greeting.
pub fn start(plan: &Plan, channel: OwnedFd) -> Result<Pid> {
    let namespace = |wall: &Wall| match wall {
        Wall::Network => UnshareFlags::NEWNET,
        Wall::Ipc => UnshareFlags::NEWIPC,
        Wall::Uts => UnshareFlags::NEWUTS,
        Wall::Cgroup => UnshareFlags::NEWCGROUP,
        Wall::NoCapabilities => UnshareFlags::empty(),
    };
    let always = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID;
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    let child = || {
        let Err(error) = build(plan, user, group, &channel);
        best_effort(Channel::new(channel).send(&Hello::Err(error), vec![]), "the keeper then sees the channel close");
        1
    };
    sys::process::fork(always | plan.walls.iter().map(namespace).collect(), child).or_code(REFUSED, "create namespaces")
}

fn build(plan: &Plan, user: Uid, group: Gid, channel: &OwnedFd) -> Result<Infallible> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).or_code(FAILED, "tie to the keeper")?;

    // The user keeps their own ids, so files belong to them on both sides. AppArmor's restriction shows here.
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .or_code(REFUSED, "map the user")?;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).or_code(REFUSED, "make the mounts private")?;

    if plan.walls.contains(&Wall::Network) {
        set_up_network().or_code(FAILED, "set up the loopback interface")?;
    }
    if plan.walls.contains(&Wall::Uts) {
        rustix::system::sethostname(HOSTNAME.as_bytes()).or_code(FAILED, "set the host name")?;
    }

    // Every source is opened while the host's tree is still in view. The new root goes on top of the old one.
    let mut prepared = mounts::prepare(&plan.mounts)?;
    let root = Dir::from(prepared.remove(0).source.ok_or(FAILED)?);
    Dir::open("/".as_ref()).and_then(|old| mount::attach(&root, old)).or_code(FAILED, "attach the root")?;
    mounts::attach(&root, prepared)?;
    guards::place(&root, &plan.guards)?;
    if matches!(plan.mounts[0].kind, Kind::Memory { .. }) {
        mount::restrict(&root, READ_ONLY, Reach::Top).or_code(FAILED, "make the root read-only")?;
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
