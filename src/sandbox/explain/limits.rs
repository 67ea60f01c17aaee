//! Names the resource limit that a command has met. The kernel itself gives only a bare signal or `errno`.

use crate::protocol::denial::{Denial, Evidence, Rule};
use crate::protocol::runner::RUNNER_THREADS;
use crate::sandbox::linux::cgroup::{self, Controller};
use crate::sandbox::linux::plan::{Mount, MountKind, Plan};
use crate::sys::dir::unrooted;
use rustix::process::Pid;
use std::path::{Path, PathBuf};

/// For each controller that refuses anything: the file that counts that, and the count's label.
const COUNTERS: [(Controller, &str, &str); 2] =
    [(Controller::Memory, "memory.events", "oom_kill "), (Controller::Pids, "pids.events", "max ")];

/// In lower case.
const NO_MEMORY: [&str; 6] =
    ["memory exhausted", "cannot allocate", "out of memory", "memoryerror", "memory allocation of", "bad_alloc"];
const NO_PROCESS: [&str; 3] = ["cannot fork", "fork: resource temporarily", "can't start new thread"];

/// How often the sandbox's cgroup has killed a process, and refused a new one.
pub struct LimitEvents {
    folder: Option<PathBuf>,
    seen: [u64; COUNTERS.len()],
}

impl LimitEvents {
    pub fn new(plan: &Plan, runner: Pid) -> Self {
        Self { folder: plan.cgroup.as_ref().and_then(|_| cgroup::folder_of(runner)), seen: Default::default() }
    }

    /// A denial for each limit that has been met since the last call.
    pub fn take(&mut self, plan: &Plan) -> Vec<Denial> {
        let (Some(folder), Some(cgroup)) = (&self.folder, &plan.cgroup) else { return Vec::new() };
        let mut denials = Vec::new();
        for ((controller, file, label), seen) in COUNTERS.into_iter().zip(&mut self.seen) {
            let Some(limit) = cgroup.limit(controller) else { continue };
            let count = cgroup::event_count(folder, file, label);
            if std::mem::replace(seen, count) < count {
                denials.push(reached(controller, limit, controller.asked_by(plan.limits) == Some(limit)));
            }
        }
        denials
    }
}

fn reached(controller: Controller, limit: u64, is_policys: bool) -> Denial {
    let (key, property, reason) = match controller {
        Controller::Pids => {
            let tasks = limit.saturating_sub(RUNNER_THREADS);
            ("limits.pids", "TasksMax", format!("of {tasks} was reached, so a new process or thread was refused"))
        }
        _ => (
            "limits.memoryMb",
            "MemoryMax",
            format!("of {} MiB was reached, so the kernel killed a process", limit >> 20),
        ),
    };
    let (name, fix) = match is_policys {
        true if controller == Controller::Memory => {
            (key, format!("remove large files from /tmp, which count too, or {}", raise(key)))
        }
        true => (key, raise(key)),
        false => (
            property,
            "it binds the process that started Realm; run `realm down --all`, and start from elsewhere".into(),
        ),
    };
    Denial::of_name(Rule::Limit, name, &reason, fix, Evidence::Observed)
}

/// For a `line` of error output about a limit that the runner has set, with no cgroup to count what it refuses.
pub fn of_process(plan: &Plan, line: &str) -> Option<Denial> {
    let says = |phrases: &[&str]| {
        let lower = line.to_lowercase();
        phrases.iter().any(|phrase| lower.contains(phrase))
    };
    let own = plan.process_limits;
    let (key, reason) = match (own.data_bytes, own.processes) {
        (Some(bytes), _) if says(&NO_MEMORY) => ("limits.memoryMb", format!("allows each process {} MiB", bytes >> 20)),
        (_, Some(tasks)) if says(&NO_PROCESS) => {
            ("limits.pids", format!("allows {} processes and threads", tasks - RUNNER_THREADS))
        }
        _ => return None,
    };
    Some(Denial::of_name(Rule::Limit, key, &reason, raise(key), Evidence::Inferred))
}

fn raise(key: &str) -> String {
    format!("raise {key} in policy.json, then run `realm restart`")
}

/// For "no space left": the folder in memory that holds one of the `named` paths, or else one that is full.
pub fn full_folder(plan: &Plan, runner: Pid, mut named: impl Iterator<Item = PathBuf>) -> Option<Denial> {
    let size_of = |mount: &Mount| match mount.kind {
        MountKind::Tmpfs { mib, .. } if mount.kind.is_writable() => Some((mount.target.clone(), mib)),
        _ => None,
    };
    let is_full = |(folder, _): &(PathBuf, u64)| {
        let inside = Path::new(&format!("/proc/{runner}/root")).join(unrooted(folder));
        rustix::fs::statvfs(&inside).is_ok_and(|room| room.f_bavail == 0 || room.f_favail == 0)
    };
    let (folder, mib) = named
        .find_map(|path| size_of(plan.enclosing(&path)))
        .or_else(|| plan.mounts.iter().filter_map(size_of).find(is_full))?;
    let (bound, fix) = match plan.limits.memory_mb {
        Some(_) => {
            (" under limits.memoryMb", format!("write large files in the workspace, or {}", raise("limits.memoryMb")))
        }
        None => ("", "write large files in the workspace".into()),
    };
    let reason = format!("is kept in memory, and holds at most {mib} MiB{bound}");
    Some(Denial { reason, fix, ..Denial::of_path(Rule::Limit, &folder, &plan.workspace, Evidence::Inferred) })
}
