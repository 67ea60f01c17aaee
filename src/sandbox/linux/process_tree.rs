//! The processes of a sandbox, read and ended from outside, for `realm ps` and `realm kill`.

use super::usage::children;
use crate::protocol::limits::{KILL_GRACE, LISTED_PROCESSES};
use crate::protocol::results::{ListedProcess, ProcessList};
use crate::protocol::{Code, Result};
use crate::sandbox::paths::JOB_LEADER;
use crate::services::audit::redact;
use crate::sys::process::{proc_field, read_proc, stat_field};
use crate::sys::{best_effort, wait};
use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::time::Instant;

/// In `/proc/PID/stat`, counted from the field after the name.
const START_TIME_FIELD: usize = 19;
const COMMAND_LINE_BYTES: u64 = 4 << 10;

struct Process {
    on_host: Pid,
    /// In clock ticks since the boot. With the id, it names one process for good.
    start_time: u64,
    listed: ListedProcess,
    is_job_leader: bool,
}

pub fn list(runner: Pid) -> ProcessList {
    ProcessList { processes: descendants(runner, None).into_iter().map(|process| process.listed).collect() }
}

/// Ends the process whose id inside is `id`, and its descendants. Returns those.
pub fn kill(runner: Pid, id: u32) -> Result<ProcessList> {
    let missing = || Code::NotFound.with(format_args!("no process {id} is alive here")).fix("`realm ps` lists them");
    let first = descendants(runner, None).into_iter().find(|process| process.listed.id == id).ok_or_else(missing)?;
    let mut tree = descendants(first.on_host, Some(id));
    tree.insert(0, first);
    signal_and_wait(&tree, Signal::TERM);

    let survivors = tree.iter().filter(|process| process.open().is_some());
    let mut latecomers: Vec<Process> = survivors.flat_map(|process| descendants(process.on_host, None)).collect();
    let processes = tree.iter().map(|process| process.listed.clone()).collect();
    latecomers.append(&mut tree);
    signal_and_wait(&latecomers, Signal::KILL);
    Ok(ProcessList { processes })
}

fn signal_and_wait(processes: &[Process], signal: Signal) {
    for pidfd in processes.iter().filter_map(Process::open) {
        // A stopped process acts on SIGTERM only once it goes on.
        let sent = pidfd_send_signal(&pidfd, signal).and_then(|()| pidfd_send_signal(&pidfd, Signal::CONT));
        best_effort(sent, "it may just have ended");
    }
    let deadline = Instant::now() + KILL_GRACE;
    for pidfd in processes.iter().filter_map(Process::open) {
        best_effort(wait::ready(&pidfd, PollFlags::IN, Some(deadline)), "`realm ps` shows what has outlived it");
    }
}

/// Each comes after its parent. `id` is that of `ancestor` inside. Realm's own job leaders are left out.
fn descendants(ancestor: Pid, id: Option<u32>) -> Vec<Process> {
    let below = |pid, parent| children(pid).unwrap_or_default().into_iter().rev().map(move |child| (child, parent));
    let (mut found, mut unread): (Vec<Process>, Vec<_>) = (Vec::new(), below(ancestor, id).collect());
    while let Some((pid, parent)) = unread.pop().filter(|_| found.len() < LISTED_PROCESSES) {
        let Some(process) = Process::read(pid, parent) else { continue };
        unread.extend(below(pid, if process.is_job_leader { parent } else { Some(process.listed.id) }));
        found.extend(Some(process).filter(|process| !process.is_job_leader));
    }
    found
}

impl Process {
    /// `None` if it has ended.
    fn read(on_host: Pid, parent: Option<u32>) -> Option<Self> {
        let status = read_proc(on_host, "status").ok()?;
        let state = Some(proc_field(&status, "State:")).filter(|state| !state.starts_with('Z'))?;
        let id = proc_field(&status, "NSpid:").split_whitespace().last()?.parse().ok()?;
        let mut line = Vec::new();
        std::fs::File::open(format!("/proc/{on_host}/cmdline"))
            .ok()?
            .take(COMMAND_LINE_BYTES)
            .read_to_end(&mut line)
            .ok()?;
        let words: Vec<String> =
            String::from_utf8_lossy(&line).trim_end_matches('\0').split('\0').map(Into::into).collect();
        let start_time = start_time(on_host)?;
        let started = start_time / rustix::param::clock_ticks_per_second();
        let seconds = (clock_gettime(ClockId::Boottime).tv_sec as u64).saturating_sub(started);
        let command = redact::command(&words, &[]);
        let listed = ListedProcess { id, parent, seconds, stopped: state.starts_with('T'), command };
        let is_job_leader = words.iter().take(JOB_LEADER.len()).eq(JOB_LEADER) && is_this_program(on_host);
        Some(Self { on_host, start_time, listed, is_job_leader })
    }

    /// A descriptor for this very process. `None` if it has ended, since its id may be another's by now.
    fn open(&self) -> Option<OwnedFd> {
        pidfd_open(self.on_host, PidfdFlags::empty()).ok().filter(|_| start_time(self.on_host) == Some(self.start_time))
    }
}

fn start_time(pid: Pid) -> Option<u64> {
    stat_field(&read_proc(pid, "stat").ok()?, START_TIME_FIELD)?.parse().ok()
}

/// Any process can give itself a job leader's words, so its program is checked too.
fn is_this_program(pid: Pid) -> bool {
    let identity = |path: &str| rustix::fs::stat(path).ok().map(|found| (found.st_dev, found.st_ino));
    identity(&format!("/proc/{pid}/exe")) == identity(crate::sandbox::paths::THIS_PROGRAM)
}
