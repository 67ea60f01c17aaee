//! The bubblewrap backend. Bubblewrap makes the namespaces and the mounts that the runner needs to start.
//!
//! The monitor adds the other mounts from outside, as it does on any running sandbox: bubblewrap follows symlinks in
//! paths that an agent can write, and the versions in distributions have no overlays.

use super::plan::{Access, HOSTNAME, Kind, Plan, RUNNER, Wall};
use crate::protocol::error::Context;
use crate::protocol::{Code, Result};
use rustix::process::Pid;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

pub fn start(program: &Path, plan: &Plan, channel: OwnedFd) -> Result<Pid> {
    let started = Command::new(program).args(arguments(plan)).env_clear().stdin(channel).spawn();
    Ok(Pid::from_child(&started.or_code(Code::BwrapMissing, program.display())?))
}

fn arguments(plan: &Plan) -> Vec<OsString> {
    let mut words: Vec<OsString> = Vec::new();
    let mut add = |flags: &[&str], paths: &[&Path]| {
        words.extend(flags.iter().map(OsString::from).chain(paths.iter().map(OsString::from)));
    };
    add(&["--unshare-user", "--unshare-pid", "--as-pid-1", "--die-with-parent", "--new-session", "--chdir", "/"], &[]);
    for wall in &plan.walls {
        let flags: &[&str] = match wall {
            Wall::Network => &["--unshare-net"],
            Wall::Ipc => &["--unshare-ipc"],
            Wall::Uts => &["--unshare-uts", "--hostname", HOSTNAME],
            Wall::Cgroup => &["--unshare-cgroup"],
            Wall::NoCapabilities => &["--cap-drop", "ALL"],
        };
        add(flags, &[]);
    }
    let early = || plan.mounts.iter().filter(|mount| mount.early);
    for mount in early() {
        let target = mount.target.as_path();
        let bind = |access| [if access == Access::Writable { "--bind" } else { "--ro-bind" }];
        match &mount.kind {
            Kind::Host(access) => add(&bind(*access), &[target, target]),
            Kind::Private { source, access } => add(&bind(*access), &[source, target]),
            // Bubblewrap's root is in memory already.
            Kind::Memory { .. } if target == Path::new("/") => {}
            Kind::Memory { mib, .. } => add(&["--size", &(mib << 20).to_string(), "--tmpfs"], &[target]),
            Kind::Link { to } => add(&["--symlink"], &[to, target]),
            Kind::Proc => add(&["--proc"], &[target]),
            _ => {}
        }
    }
    for skeleton in early().filter(|mount| matches!(mount.kind, Kind::Memory { access: Access::ReadOnly, .. })) {
        add(&["--remount-ro"], &[&skeleton.target]);
    }
    add(&["--", RUNNER, "runner"], &[]);
    words
}
