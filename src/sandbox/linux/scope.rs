//! Puts a sandbox in a systemd scope of its own, which has its limits. systemd removes a scope once it is empty, however the
//! sandbox has ended.

use super::cgroup::{self, CgroupLimits, CgroupOffer, Controller, HIERARCHY};
use super::systemd::Manager;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::text::hex;
use crate::protocol::{Code, Result};
use crate::sandbox::spec::UserContext;
use crate::sys;
use rustix::process::Pid;
use std::path::Path;
use std::time::{Duration, Instant};

const FAILED: Code = Code::SandboxStartFailed;
const LOOK_INTERVAL: Duration = Duration::from_millis(1);

/// What this user's manager can give. `None` with no manager, or if its scope would drop one of the `inherited` limits.
pub fn offer(user: UserContext<'_>, inherited: CgroupLimits) -> Option<CgroupOffer> {
    let manager = Manager::find(user)?;
    let names = std::fs::read_to_string(Path::new(HIERARCHY).join(manager.cgroup()).join("cgroup.controllers")).ok()?;
    let controllers = Controller::among(names.split_whitespace());
    let keeps_inherited = inherited.keys().all(|controller| controllers.contains(controller));
    keeps_inherited.then_some(CgroupOffer { manager: Some(manager), controllers, inherited })
}

/// Returns once `pid` is in a new scope.
pub fn create_around(pid: Pid, manager: &Manager, limits: &CgroupLimits) -> Result<()> {
    let name = format!("realm-{}.scope", hex(&sys::random::<8>().doing("name a scope")?));
    let deadline = Instant::now() + INTERNAL_STEP;
    let fix = "see `systemctl --user status`, or take `limits` out of the policy";
    manager
        .start_transient_unit(&name, &properties(pid, limits), deadline)
        .or_code(FAILED, "have systemd set the limits")
        .map_err(|error| error.fix(fix))?;

    // The manager answers when it has queued the job. It sets the limits first, and then moves the process.
    while !cgroup::folder_of(pid).is_some_and(|folder| folder.ends_with(&name)) {
        if Instant::now() > deadline {
            return Err(FAILED.with(format_args!("systemd did not move the sandbox to {name}")).fix(fix));
        }
        std::thread::sleep(LOOK_INTERVAL);
    }
    Ok(())
}

/// Each has a name, a D-Bus signature and a value.
fn properties(pid: Pid, limits: &CgroupLimits) -> Vec<String> {
    let mut properties = vec![
        format!("PIDs au 1 {pid}"),
        "CollectMode s inactive-or-failed".into(),
        // Otherwise systemd ends the whole scope when the kernel has killed one process for want of memory.
        "Delegate b true".into(),
    ];
    for (controller, limit) in limits {
        match controller {
            Controller::Memory => properties.extend([format!("MemoryMax t {limit}"), "MemorySwapMax t 0".into()]),
            Controller::Pids => properties.push(format!("TasksMax t {limit}")),
            Controller::Cpu => properties.push(format!("CPUQuotaPerSecUSec t {limit}")),
        }
    }
    properties
}
