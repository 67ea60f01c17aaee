//! The bubblewrap backend. Bubblewrap makes the namespaces, and the mounts that the runner needs in order to start.
//!
//! Realm adds the other mounts from outside, as it does on any running sandbox: bubblewrap follows symlinks in paths
//! that an agent can write, and the versions in distributions have no overlays.

use super::processes::{ChildProcess, await_runner};
use crate::policy::programs::trusted_program;
use crate::protocol::error::Context;
use crate::protocol::state::Backend as BackendName;
use crate::protocol::{Code, Result};
use crate::sandbox::backend::{Backend, Inspection, Instance, Provisions, RunnerChannel};
use crate::sandbox::linux::namespaces::Namespaces;
use crate::sandbox::linux::plan::{Isolation, Mount, MountKind, Plan};
use crate::sandbox::paths::{HOSTNAME, RUNNER};
use crate::sandbox::spec::UserContext;
use crate::services::budget::StartBudget;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Serialize, Deserialize)]
pub struct Bubblewrap {
    program: PathBuf,
}

impl Bubblewrap {
    pub fn find(user: UserContext<'_>) -> Result<Self> {
        match trusted_program("bwrap", user.env, user.untrusted) {
            Some(program) => Ok(Self { program }),
            None => Err(Code::BwrapMissing.with("there is no `bwrap` on PATH").fix("install the bubblewrap package")),
        }
    }

    fn command(&self, plan: &Plan) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear();
        command.args(["--unshare-user", "--unshare-pid", "--as-pid-1", "--die-with-parent", "--new-session"]);
        command.args(["--chdir", "/"]);
        for isolation in &plan.isolation {
            match isolation {
                Isolation::NetworkNamespace => command.arg("--unshare-net"),
                Isolation::IpcNamespace => command.arg("--unshare-ipc"),
                Isolation::UtsNamespace => command.args(["--unshare-uts", "--hostname", HOSTNAME]),
                Isolation::CgroupNamespace => command.arg("--unshare-cgroup"),
                Isolation::NoCapabilities => command.args(["--cap-drop", "ALL"]),
            };
        }
        let early: Vec<&Mount> = plan.mounts.iter().filter(|mount| mount.early).collect();
        for mount in &early {
            add_mount(&mut command, mount);
        }
        for mount in early.iter().filter(|mount| mount.kind.is_read_only_tmpfs()) {
            command.arg("--remount-ro").arg(&mount.target);
        }
        command.args(["--", RUNNER, "runner"]);
        command
    }
}

fn add_mount(command: &mut Command, mount: &Mount) {
    let target = mount.target.as_path();
    let bind = if mount.kind.is_writable() { "--bind" } else { "--ro-bind" };
    match &mount.kind {
        MountKind::Host(_) => command.arg(bind).args([mount.host_path(), target]),
        MountKind::Private { source, .. } => command.arg(bind).args([source, target]),
        // Bubblewrap's root is a tmpfs already.
        MountKind::Tmpfs { .. } if target == Path::new("/") => command,
        MountKind::Tmpfs { mib, .. } => command.args(["--size", &(mib << 20).to_string(), "--tmpfs"]).arg(target),
        MountKind::Symlink { to } => command.arg("--symlink").args([to, target]),
        MountKind::Proc => command.arg("--proc").arg(target),
        // No early mount is of another kind.
        _ => command,
    };
}

impl Backend<Plan> for Bubblewrap {
    fn name(&self) -> BackendName {
        BackendName::Bwrap
    }

    fn provides(&self) -> Provisions {
        Provisions::on_host()
    }

    fn start(&self, plan: &Plan, channel: RunnerChannel<'_>, _: StartBudget<'_>) -> Result<Instance> {
        let spawned = self.command(plan).stdin(channel.theirs).spawn();
        let spawned = spawned.or_code(Code::BwrapMissing, self.program.display())?;
        let mut bubblewrap = ChildProcess::new(Pid::from_child(&spawned));

        let if_silent = Code::NamespacesUnavailable.with("bubblewrap could not start the runner");
        let runner = await_runner(channel.ours, if_silent)?;
        bubblewrap.ends_with_runner();
        Namespaces::open(runner.pid)?.complete(plan)?;

        let teardown = Box::new((runner.process, bubblewrap));
        Ok(Instance { runner: runner.pid, network: runner.network, inspection: Inspection::default(), teardown })
    }
}
