//! Changing a running sandbox from outside. Its owner has every capability over it, though nothing inside has any.

use super::plan::Mount;
use super::stage::Stage;
use super::{guards, mounts};
use crate::protocol::error::Context;
use crate::protocol::guard::Guard;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::RESOLVER;
use crate::protocol::{Code, Result};
use crate::sys::channel::Channel;
use crate::sys::dir::Dir;
use crate::sys::{self, best_effort};
use rustix::process::{Pid, Signal};
use rustix::thread::{UnshareFlags, move_into_link_name_space};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

const FAILED: Code = Code::SandboxStartFailed;

#[derive(Default, Serialize, Deserialize)]
pub struct Amendment {
    pub mounts: Vec<Mount>,
    pub guards: Vec<Guard>,
}

/// The way into a sandbox.
pub struct Inside {
    pub pid: Pid,
    user: OwnedFd,
    mounts: File,
}

impl Inside {
    pub fn open(pid: Pid) -> Result<Self> {
        let open = || {
            let mounts = File::open(format!("/proc/{pid}/ns/mnt"))?;
            if std::fs::read_link(format!("/proc/{pid}/ns/mnt"))? == std::fs::read_link("/proc/self/ns/mnt")? {
                return Err(io::Error::other("its mounts are the host's"));
            }
            Ok(Self { pid, user: sys::process::owning_user_namespace(&mounts)?, mounts })
        };
        open().or_code(FAILED, "open the sandbox's namespaces")
    }

    /// A `network` namespace that is given is set up too.
    pub fn amend(&self, amendment: &Amendment, network: Option<File>) -> Result<()> {
        in_helper(|| {
            enter(&self.user)?;
            if let Some(network) = &network {
                enter(network)?;
                set_up_network()?;
            }
            if !amendment.mounts.is_empty() {
                // A source can be bound only from a mount table that this user namespace owns.
                sys::process::unshare(UnshareFlags::NEWNS).or_code(FAILED, "copy the host's mounts")?;
            }
            let prepared = mounts::prepare(&amendment.mounts)?;
            let root = enter_mounts(&self.mounts)?;
            mounts::attach(&root, prepared)?;
            guards::place(&root, &mut Stage::default(), &amendment.guards)
        })
    }
}

/// Does `work` in a child, since there is no way back out of a user namespace. The child never joins the PID namespace,
/// so no command can see it.
fn in_helper(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (mut report, theirs) = Channel::pair().doing("make a channel")?;
    let child =
        sys::process::fork(UnshareFlags::empty(), || Channel::new(theirs).send(&work(), vec![]).is_err().into());
    let child = child.or_code(FAILED, "start a helper")?;
    let outcome = report.receive_by::<Result<()>>(Some(Instant::now() + INTERNAL_STEP));
    if outcome.is_err() {
        best_effort(rustix::process::kill_process(child, Signal::KILL), "it may have ended already");
    }
    sys::process::wait_for(child).or_code(FAILED, "wait for a helper")?;
    outcome.or_code(FAILED, "change the sandbox's mounts")?.0
}

fn enter(namespace: impl AsFd) -> Result<()> {
    move_into_link_name_space(namespace.as_fd(), None).or_code(FAILED, "enter the sandbox")
}

/// Returns the sandbox's root.
pub fn enter_mounts(namespace: impl AsFd) -> Result<Dir> {
    enter(namespace)?;
    Dir::open("/".as_ref()).or_code(FAILED, "open the sandbox's root")
}

/// Call it inside the sandbox's network namespace, whose own settings these are.
pub fn set_up_network() -> Result<()> {
    // With 127.0.0.1 alone, glibc concludes that there is no IPv4 and refuses some lookups.
    sys::net::raise_loopback(RESOLVER)
        // The resolver needs port 53, and has no capability.
        .and_then(|()| std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"))
        .or_code(FAILED, "set up the loopback interface")
}
