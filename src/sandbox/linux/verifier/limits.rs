//! Reads back the memory, process and processor limits that the policy sets.

use super::checklist::Checklist;
use crate::protocol::text::count;
use crate::sandbox::linux::cgroup::Controller;
use crate::sandbox::linux::plan::Plan;
use crate::sys::process::{proc_field, read_proc};
use rustix::process::Pid;
use std::io;

pub fn check(runner: Pid, plan: &Plan, checklist: &mut Checklist) -> io::Result<()> {
    let missing = plan.cgroup.as_ref().map(|cgroup| cgroup.missing_on(runner)).unwrap_or_default();
    for controller in Controller::ALL {
        let name = format!("{}-limit", controller.name());
        let Some(cgroup) = plan.cgroup.as_ref().filter(|cgroup| cgroup.limit(controller).is_some()) else {
            check_own_limit(runner, plan, controller, &name, checklist)?;
            continue;
        };
        let holds = !missing.contains(&controller);
        if cgroup.manager.is_none() && !holds {
            checklist.unavailable(&name, "the container engine was asked for it, and the kernel does not report it");
        } else {
            checklist.require(&name, holds, format!("cgroup v2 {}.max", controller.name()));
        }
    }
    Ok(())
}

/// For a limit that the runner has put on itself, for want of a cgroup.
fn check_own_limit(
    runner: Pid,
    plan: &Plan,
    controller: Controller,
    name: &str,
    checklist: &mut Checklist,
) -> io::Result<()> {
    let (asked, own) = (plan.limits, plan.process_limits);
    match controller {
        Controller::Memory => {
            if let Some(bytes) = own.data_bytes {
                let evidence = "RLIMIT_DATA: each process's private memory, not the total";
                checklist.require(name, has_hard_limit(runner, "Max data size", bytes), evidence);
            }
        }
        Controller::Pids => {
            if let Some(processes) = own.processes {
                let evidence = "RLIMIT_NPROC in the sandbox's user namespace";
                checklist.require(name, has_hard_limit(runner, "Max processes", processes), evidence);
            } else if asked.pids.is_some() {
                checklist.unavailable(name, "there is no cgroup v2 for it, and RLIMIT_NPROC does not bind root");
            }
        }
        Controller::Cpu if asked.cpus.is_some_and(|cpus| cpus < 1.0) => {
            checklist.unavailable(name, "there is no cgroup v2 for it, and affinity cannot go below one processor");
        }
        Controller::Cpu => {
            if let Some(cpus) = own.cpus {
                let processors = rustix::thread::sched_getaffinity(Some(runner))?.count() as usize;
                checklist.require(name, processors <= cpus, format!("affinity to {}", count(processors, "processor")));
            }
        }
    }
    Ok(())
}

/// Whether the hard limit in one `row` of `/proc/PID/limits` is `at_most`, or less.
fn has_hard_limit(runner: Pid, row: &str, at_most: u64) -> bool {
    let table = read_proc(runner, "limits").unwrap_or_default();
    let hard_limit = proc_field(&table, row).split_whitespace().nth(1).and_then(|value| value.parse::<u64>().ok());
    hard_limit.is_some_and(|found| found <= at_most)
}
