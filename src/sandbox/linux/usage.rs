//! How much each command's processes have run and written, read from outside. Two readings show what a command could
//! have done between them. A process can distort its own figures, so they name changes in history and decide no trust.

use super::runner::command_of;
use super::sleep::REAPED_FAULTS_FIELD;
use crate::protocol::ids::CallId;
use crate::sys::cpu_clock;
use crate::sys::process::{proc_field, read_proc, read_proc_file, stat_field};
use rustix::process::Pid;
use rustix::time::ClockId;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A sandbox with more processes is not read, and counts as having written.
const MAX_PROCESSES: usize = 512;
/// How often to read figures that have to agree with each other, while a process keeps writing.
const STEADY_TRIES: usize = 4;
/// How long one reading waits for all its exiting processes together, and the age up to which it waits for one.
const REAPING: Duration = Duration::from_millis(20);
const NEW_SECONDS: u64 = 2;
/// In `/proc/PID/stat`: when it started, and its memory, of which it has none once it is exiting.
const START_FIELD: usize = 19;
const MEMORY_FIELD: usize = 20;
/// In a row of `/proc/PID/net/tcp`.
const TCP_STATE_FIELD: usize = 3;
const TCP_INODE_FIELD: usize = 9;
const LISTENING: &str = "0A";

/// The most that a command did. One that slept throughout did none of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Ran,
    /// It wrote to something, such as a terminal or a socket.
    Printed,
    /// Of an agent that waits for a shell command: it wrote to a disk itself, and that command did not.
    WroteOwnFiles,
    /// It wrote to a disk, or what it did cannot be told.
    Wrote,
}

/// By command. `None` stands for processes whose command is not known.
pub type WorkByCommand = BTreeMap<Option<CallId>, Work>;

/// Sums over the processes of one command. The kernel adds a child's writes to its parent's when it is reaped.
#[derive(Clone, Copy, Default, PartialEq)]
struct Totals {
    cpu_time: Duration,
    /// Of the processes that have closed their other figures to the user, as `ssh-agent` does.
    opaque_cpu_time: Duration,
    printed_bytes: u64,
    disk_bytes: u64,
    /// Changes when one of the command's processes that are the runner's own children ends.
    first_pids: i64,
    /// One of these changes when a process starts or ends.
    all_pids: i64,
    reaped_faults: u64,
}

pub struct Usage {
    /// Changes whenever the runner reaps a process, whose figures cannot be read afterwards.
    reaped_faults: u64,
    commands: BTreeMap<Option<CallId>, Totals>,
    /// Children come before their parents.
    processes: Vec<(Option<CallId>, Pid)>,
}

impl Usage {
    pub fn of(runner: Pid) -> Option<Self> {
        let (mut commands, mut processes) = (BTreeMap::<_, Totals>::new(), Vec::new());
        for first in children(runner)? {
            let command = command_of(first);
            commands.entry(command).or_default().first_pids += i64::from(first.as_raw_pid());
            let mut unread = vec![first];
            while let Some(pid) = unread.pop() {
                processes.push((command, pid));
                if processes.len() > MAX_PROCESSES {
                    return None;
                }
                unread.extend(children(pid).unwrap_or_default());
            }
        }
        // Children are read before their parents, so that one which is reaped meanwhile is counted in its parent.
        processes.reverse();
        let deadline = Instant::now() + REAPING;
        for &(command, pid) in &processes {
            commands.entry(command).or_default().add(pid, deadline);
        }
        Some(Self { reaped_faults: reaped_faults(runner)?, commands, processes })
    }

    fn processes_of(&self, command: Option<CallId>) -> impl Iterator<Item = Pid> {
        self.processes.iter().filter(move |(owner, _)| *owner == command).map(|(_, pid)| *pid)
    }

    /// The commands in which a process has started or ended since.
    pub fn spawners_since(&self, earlier: &Self) -> impl Iterator<Item = Option<CallId>> {
        let processes = |totals: &Totals| (totals.all_pids, totals.reaped_faults);
        let has_spawned = move |(command, now): &(&Option<CallId>, &Totals)| {
            earlier.commands.get(command).map(processes) != Some(processes(now))
        };
        self.commands.iter().filter(has_spawned).map(|(command, _)| *command)
    }

    /// Whether `command` watches files, as a dev server does, and so wakes up at any change to them.
    pub fn is_watcher(&self, command: Option<CallId>) -> bool {
        self.open_files(command).any(|file| is_inotify(&file))
    }

    /// Whether `command` watches files or listens on a TCP port.
    pub fn is_watcher_or_server(&self, command: Option<CallId>) -> bool {
        let files: Vec<PathBuf> = self.open_files(command).collect();
        files.iter().any(|file| is_inotify(file)) || self.listens_on_any(command, &files)
    }

    /// `files` are what `command` has open.
    fn listens_on_any(&self, command: Option<CallId>, files: &[PathBuf]) -> bool {
        let sockets: HashSet<&str> =
            files.iter().filter_map(|file| file.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')).collect();
        let Some(pid) = self.processes_of(command).last().filter(|_| !sockets.is_empty()) else { return false };
        let is_listening = |row: &str| {
            let field = |place| row.split_whitespace().nth(place);
            field(TCP_STATE_FIELD) == Some(LISTENING) && field(TCP_INODE_FIELD).is_some_and(|one| sockets.contains(one))
        };
        let mut tables = ["net/tcp", "net/tcp6"].into_iter().filter_map(|table| read_proc(pid, table).ok());
        tables.any(|table| table.lines().any(is_listening))
    }

    /// What each descriptor of `command`'s processes leads to.
    fn open_files(&self, command: Option<CallId>) -> impl Iterator<Item = PathBuf> {
        let folders = self.processes_of(command).filter_map(|pid| std::fs::read_dir(format!("/proc/{pid}/fd")).ok());
        folders.flatten().flatten().filter_map(|descriptor| descriptor.path().read_link().ok())
    }

    pub fn work_since(&self, earlier: &Self) -> WorkByCommand {
        let has_reaped = self.reaped_faults != earlier.reaped_faults;
        let (mut work, mut is_reaped_known) = (WorkByCommand::new(), false);
        for &command in self.commands.keys().chain(earlier.commands.keys()) {
            let [then, now] = [earlier, self].map(|usage| usage.commands.get(&command).copied().unwrap_or_default());
            let has_lost_one = then.first_pids != 0 && now.first_pids != then.first_pids;
            is_reaped_known |= has_lost_one;
            if has_lost_one || now.disk_bytes != then.disk_bytes || now.opaque_cpu_time != then.opaque_cpu_time {
                work.insert(command, Work::Wrote);
            } else if now.printed_bytes != then.printed_bytes {
                work.insert(command, Work::Printed);
            } else if now != then {
                work.insert(command, Work::Ran);
            }
        }
        if has_reaped && !is_reaped_known {
            work.insert(None, Work::Wrote);
        }
        work
    }
}

/// Tells the writes of the processes that a command had at one time from those of any that it has started since.
pub struct LaterWrites {
    command: CallId,
    earlier: Vec<Pid>,
    /// The command's totals, less the earlier processes' own bytes.
    seen: Totals,
}

impl LaterWrites {
    pub fn from_now(usage: &Usage, command: CallId) -> Self {
        let mut writes =
            Self { command, earlier: usage.processes_of(Some(command)).collect(), seen: Totals::default() };
        writes.seen = writes.read(usage);
        writes
    }

    /// Whether a later process may have written to a disk since the last call.
    pub fn have_happened(&mut self, usage: &Usage) -> bool {
        let now = self.read(usage);
        let then = std::mem::replace(&mut self.seen, now);
        (now.disk_bytes, now.first_pids, now.opaque_cpu_time)
            != (then.disk_bytes, then.first_pids, then.opaque_cpu_time)
    }

    /// A process's figure includes the children that it has reaped, but those of its threads do not.
    fn read(&self, usage: &Usage) -> Totals {
        let own_bytes = || {
            let threads = self.earlier.iter().filter_map(|pid| std::fs::read_dir(format!("/proc/{pid}/task")).ok());
            threads.flatten().flatten().map(|thread| disk_bytes_in(&thread.path())).sum::<u64>()
        };
        let all_bytes = || {
            let processes = usage.processes_of(Some(self.command));
            processes.map(|pid| disk_bytes_in(format!("/proc/{pid}").as_ref())).sum::<u64>()
        };
        let mut readings = (0..STEADY_TRIES).map(|_| (own_bytes(), all_bytes(), own_bytes()));
        let steady = readings.find(|(before, _, after)| before == after).map(|(own, all, _)| all.saturating_sub(own));
        let totals = usage.commands.get(&Some(self.command)).copied().unwrap_or_default();
        Totals { disk_bytes: steady.unwrap_or(totals.disk_bytes), ..totals }
    }
}

fn is_inotify(file: &Path) -> bool {
    file.as_os_str() == "anon_inode:inotify"
}

/// `folder` is that of a process or a thread in `/proc`.
fn disk_bytes_in(folder: &Path) -> u64 {
    let io = read_proc_file(&folder.join("io")).unwrap_or_default();
    proc_field(&io, "write_bytes:").parse().unwrap_or(0)
}

impl Totals {
    fn add(&mut self, pid: Pid, deadline: Instant) {
        // One that has gone is in its parent's figures.
        let Some(cpu_time) = cpu_clock::of_process(pid) else { return };
        let io = match read_proc(pid, "io") {
            Err(_) if is_reaped_by(pid, deadline) => return,
            io => io.unwrap_or_default(),
        };
        self.cpu_time += cpu_time;
        self.all_pids += i64::from(pid.as_raw_pid());
        self.reaped_faults += reaped_faults(pid).unwrap_or(0);
        match ["wchar:", "write_bytes:"].map(|label| proc_field(&io, label).parse::<u64>()) {
            [Ok(printed), Ok(to_disk)] => {
                self.printed_bytes += printed;
                self.disk_bytes += to_disk;
            }
            _ => self.opaque_cpu_time += cpu_time,
        }
    }
}

/// Only root can read the figures of a process that is exiting, so this gives its parent a moment to take them over.
fn is_reaped_by(pid: Pid, deadline: Instant) -> bool {
    let uptime = rustix::time::clock_gettime(ClockId::Boottime).tv_sec as u64;
    while let Ok(stat) = read_proc(pid, "stat") {
        let started = stat_field(&stat, START_FIELD).and_then(|ticks| ticks.parse::<u64>().ok()).unwrap_or(0);
        // A parent may never reap, and that must not slow every reading.
        let is_new = started / rustix::param::clock_ticks_per_second() + NEW_SECONDS >= uptime;
        if stat_field(&stat, MEMORY_FIELD) != Some("0") || !is_new || Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(REAPING / 100);
    }
    true
}

fn reaped_faults(pid: Pid) -> Option<u64> {
    stat_field(&read_proc(pid, "stat").ok()?, REAPED_FAULTS_FIELD)?.parse().ok()
}

/// The children of all of a process's threads. `None` if it has gone, or the kernel does not list children.
pub(super) fn children(pid: Pid) -> Option<Vec<Pid>> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let lists: Vec<String> =
        threads.filter_map(|thread| read_proc_file(&thread.path().join("children")).ok()).collect();
    let pids = lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
    (!lists.is_empty()).then(|| pids.collect())
}
