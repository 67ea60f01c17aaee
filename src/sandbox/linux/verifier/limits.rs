//! Reads back the memory, process and processor limits that the policy sets.

use super::checklist::Checklist;
use crate::protocol::text::count;
use crate::sandbox::linux::plan::Plan;
use crate::sys::process::{proc_field, read_proc};
use rustix::process::Pid;
use std::io;

/// A limit that the runner put on itself, for want of a cgroup.
struct OwnLimit {
    holds: bool,
    evidence: String,
}

pub fn check(runner: Pid, plan: &Plan, checklist: &mut Checklist) -> io::Result<()> {
    let (asked, own) = (plan.limits, plan.process_limits);
    if asked.memory_mb.is_some() {
        let evidence = "RLIMIT_DATA: each process's private memory, not the total";
        let own = own.data_bytes.map(|bytes| resource_limit(runner, "Max data size", bytes, evidence));
        check_one(runner, plan, "memory", own, checklist);
    }
    if asked.pids.is_some() {
        let evidence = "RLIMIT_NPROC in the sandbox's user namespace";
        let own = own.processes.map(|processes| resource_limit(runner, "Max processes", processes, evidence));
        check_one(runner, plan, "pids", own, checklist);
    }
    if asked.cpus.is_some() {
        let processors = rustix::thread::sched_getaffinity(Some(runner))?.count() as usize;
        let evidence = format!("affinity to {}", count(processors, "processor"));
        let own = own.cpus.map(|cpus| OwnLimit { holds: processors <= cpus, evidence });
        check_one(runner, plan, "cpu", own, checklist);
    }
    Ok(())
}

/// Compares the hard limit in one `row` of `/proc/PID/limits` with `at_most`.
fn resource_limit(runner: Pid, row: &str, at_most: u64, evidence: &str) -> OwnLimit {
    let table = read_proc(runner, "limits").unwrap_or_default();
    let hard_limit = proc_field(&table, row).split_whitespace().nth(1).and_then(|value| value.parse::<u64>().ok());
    OwnLimit { holds: hard_limit.is_some_and(|found| found <= at_most), evidence: evidence.into() }
}

fn check_one(runner: Pid, plan: &Plan, controller: &str, own: Option<OwnLimit>, checklist: &mut Checklist) {
    let name = format!("{controller}-limit");
    if let Some(cgroup) = plan.cgroup.as_ref().filter(|cgroup| cgroup.limit(controller).is_some()) {
        let holds = cgroup.is_limiting(runner, controller);
        let is_engines = cgroup.path.is_none();
        if is_engines && !holds {
            checklist.unavailable(&name, "the container engine was asked for it, and the kernel does not report it");
        } else {
            checklist.require(&name, holds, format!("cgroup v2 {controller}.max"));
        }
    } else if let Some(own) = own {
        checklist.require(&name, own.holds, own.evidence);
    } else {
        checklist.unavailable(&name, "no cgroup v2 is delegated, and RLIMIT_NPROC does not bind root");
    }
}
