//! Proof that no process in a sandbox has run between two moments. It rests on the scheduler's counts, which a process
//! cannot set, and can change only by running.

use crate::sys::process::{proc_field, read_proc, read_proc_file, stat_field};
use rustix::process::Pid;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A sandbox with more threads is not read, and counts as awake.
const MAX_THREADS: usize = 2_048;
/// A thread's time on a processor is brought up to date at least this often.
const TWO_TICKS: Duration = Duration::from_millis(20);
/// Among the fields after the name in `/proc/PID/stat`, the page faults of the children that it has reaped.
pub const REAPED_FAULTS_FIELD: usize = 8;

/// A reading at which every thread was asleep.
pub struct Sleep {
    runner: Pid,
    taken: Instant,
    /// Each thread's folder in the sandbox's `/proc`, and its counts.
    threads: Vec<(PathBuf, String)>,
}

impl Sleep {
    /// `None` if anything is awake, or cannot be read. The runner's own threads change no file, and are left out.
    pub fn of(runner: Pid) -> Option<Self> {
        let status = read_proc(runner, "status").ok()?;
        let runners_name = proc_field(&status, "NSpid:").split_whitespace().last()?.to_owned();
        let mut threads = Vec::new();
        for process in std::fs::read_dir(format!("/proc/{runner}/root/proc")).ok()? {
            let (name, path) = process.map(|entry| (entry.file_name(), entry.path())).ok()?;
            if name == *runners_name {
                // A process that has come and gone shows only here.
                let stat = read_proc_file(&path.join("stat")).ok()?;
                threads.push((path, stat_field(&stat, REAPED_FAULTS_FIELD)?.into()));
            } else if name.as_encoded_bytes().iter().all(u8::is_ascii_digit) {
                for thread in std::fs::read_dir(path.join("task")).ok()? {
                    let thread = thread.ok()?.path();
                    let counts = counts_if_asleep(&thread).filter(|_| threads.len() < MAX_THREADS)?;
                    threads.push((thread, counts));
                }
            }
        }
        Some(Self { runner, taken: Instant::now(), threads })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.threads == other.threads
    }

    /// Whether nothing has run since this reading.
    pub fn has_lasted(&self) -> bool {
        let is_unchanged = || Self::of(self.runner).is_some_and(|now| self.is_same_as(&now));
        // A thread shows as asleep just before it leaves its processor. One that spun there would show after a tick.
        match TWO_TICKS.checked_sub(self.taken.elapsed()) {
            Some(rest) if is_unchanged() => std::thread::sleep(rest),
            Some(_) => return false,
            None => {}
        }
        is_unchanged()
    }
}

fn counts_if_asleep(thread: &Path) -> Option<String> {
    // The kernel escapes line ends in the name, so no line here is the process's own text.
    let status = read_proc_file(&thread.join("status")).ok()?;
    let field = |label: &str| status.lines().find_map(|line| line.strip_prefix(label)).map(str::trim);
    let switches = [field("voluntary_ctxt_switches:")?, field("nonvoluntary_ctxt_switches:")?].join(" ");
    let time = field("State:")?.starts_with(['S', 'T', 'Z']).then(|| read_proc_file(&thread.join("schedstat")))?;
    Some(format!("{switches} {}", time.ok()?))
}
