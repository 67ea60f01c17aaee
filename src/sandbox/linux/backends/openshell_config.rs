//! Translates a `Plan` into what OpenShell's gateway is given: a policy, the Podman driver's mounts, and limits.

use crate::protocol::{Code, Result};
use crate::sandbox::layout::Permission;
use crate::sandbox::linux::cgroup::Controller;
use crate::sandbox::linux::plan::{Mount, MountKind, Plan};
use crate::sandbox::paths::MONITOR_SOCKET;
use serde_json::{Value, json};
use std::path::Path;

/// How many paths an OpenShell policy can hold.
const POLICY_PATHS: usize = 256;

/// The Podman driver's mounts. `socket_folder` is the host's folder with the monitor's socket in it.
pub fn driver_config(plan: &Plan, socket_folder: &Path) -> Value {
    let mut mounts: Vec<Value> = plan.mounts.iter().filter_map(|mount| driver_mount(plan, mount)).collect();
    let target = Path::new(MONITOR_SOCKET).parent();
    mounts.push(json!({"type": "bind", "source": socket_folder, "target": target, "read_only": true}));
    json!({"podman": {"mounts": mounts}})
}

/// The gateway's own mount for one of the plan's. OpenShell's Landlock rules are tied to the folders that are there when
/// a process starts, so the gateway binds them first, and Realm later binds the same ones again.
fn driver_mount(plan: &Plan, mount: &Mount) -> Option<Value> {
    // Inside another bind mount, the gateway would follow a symlink that an agent had left on the way.
    if binds_around(plan, mount).next().is_some() {
        return None;
    }
    let is_read_only = !mount.kind.is_writable();
    let bind = |source| json!({"type": "bind", "source": source, "target": mount.target, "read_only": is_read_only});
    match &mount.kind {
        MountKind::Host(_) => Some(bind(mount.host_path())),
        MountKind::Private { source, .. } => Some(bind(source)),
        MountKind::Tmpfs { mib, .. } if mount.early => {
            Some(json!({"type": "tmpfs", "target": mount.target, "size_bytes": mib << 20, "mode": 0o1777}))
        }
        _ => None,
    }
}

fn binds_around<'a>(plan: &'a Plan, inner: &'a Mount) -> impl Iterator<Item = &'a Mount> {
    plan.mounts.iter().filter(|outer| {
        let is_bind = matches!(outer.kind, MountKind::Host(_) | MountKind::Private { .. });
        is_bind && inner.target.starts_with(&outer.target) && inner.target != outer.target
    })
}

/// The policy has no network rule: the only way out is the runner's channel, where Realm's own egress decides.
pub fn policy(plan: &Plan) -> Result<Value> {
    let mut writable: Vec<&Path> = Vec::new();
    for mount in plan.mounts.iter().filter(|mount| mount.kind.is_writable()) {
        let exists_at_start =
            driver_mount(plan, mount).is_some() || mount.kind == MountKind::Host(Permission::Writable);
        // A rule covers whatever is mounted below its folder, such as a workspace below the private home.
        let is_covered = binds_around(plan, mount).any(|outer| outer.kind.is_writable());
        if exists_at_start && !is_covered {
            writable.push(&mount.target);
        }
    }
    writable.push(Path::new("/dev"));
    if writable.len() >= POLICY_PATHS {
        let error = Code::LimitExceeded.with(format_args!("an OpenShell policy holds {POLICY_PATHS} paths"));
        return Err(error.fix("name whole folders in `allowWrite`"));
    }
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    if user.is_root() {
        return Err(Code::PodmanRootful.with("OpenShell runs nothing as root").fix("run Realm as an ordinary user"));
    }
    Ok(json!({
        "version": 1,
        "filesystem_policy": {"include_workdir": false, "read_only": ["/"], "read_write": writable},
        "landlock": {"compatibility": "hard_requirement"},
        "process": {"run_as_user": user.to_string(), "run_as_group": group.to_string()},
        "network_policies": {},
    }))
}

pub fn limit_flags(plan: &Plan) -> Vec<String> {
    let mut flags = Vec::new();
    let limit = |controller| plan.cgroup.as_ref()?.limit(controller);
    if let Some(bytes) = limit(Controller::Memory) {
        flags.extend(["--memory".into(), format!("{}Mi", bytes >> 20)]);
    }
    if let Some(microseconds) = limit(Controller::Cpu) {
        flags.extend(["--cpu".into(), format!("{}m", microseconds / 1000)]);
    }
    flags
}
