//! Starting, signalling and reaping commands.

use super::oom_score::OomScore;
use crate::protocol::ids::CallId;
use crate::protocol::runner::{ExitStatus, FromRunner, ProcessLimits, Spawn, Stdio, ToRunner};
use crate::sys::channel::{Channel, ChannelError};
use crate::sys::process::processes;
use crate::sys::spawn::{Program, SpawnError, Spawner};
use crate::sys::{self, best_effort};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus};
use rustix::pty::OpenptFlags;
use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

/// A command's id, plus this, is set as its `RLIMIT_LOCKS`. The kernel no longer uses that limit and every descendant
/// inherits it, so it finds a process tree even after `setsid` and a double fork, with no cgroup and no extra process.
const TAG_BASE: u64 = 1 << 40;
/// How often to look again for processes forked while their tree was being killed.
const KILL_ROUNDS: usize = 100;

/// The command that `pid` descends from.
pub fn command_of(pid: Pid) -> Option<CallId> {
    sys::process::tag_of(pid).ok().filter(|&tag| tag != u64::MAX)?.checked_sub(TAG_BASE).map(CallId)
}

pub struct ProcessTable {
    spawner: Spawner,
    /// The id of each running command, by its first process.
    running: HashMap<Pid, CallId>,
    max_open_files: Option<u64>,
    /// False if `RLIMIT_LOCKS` already has a hard limit, and so cannot be set to a tag.
    can_tag: bool,
    null: File,
    oom_score: Option<OomScore>,
}

impl ProcessTable {
    pub fn new(limits: ProcessLimits) -> std::io::Result<Self> {
        Ok(Self {
            spawner: Spawner::default(),
            running: HashMap::new(),
            max_open_files: rustix::process::getrlimit(Resource::Nofile).maximum,
            can_tag: rustix::process::getrlimit(Resource::Locks).maximum.is_none(),
            null: File::open("/dev/null")?,
            oom_score: limits.commands_die_first.then(OomScore::open).transpose()?,
        })
    }

    pub fn handle(&mut self, frame: ToRunner, fds: Vec<OwnedFd>, channel: &mut Channel) -> Result<(), ChannelError> {
        match frame {
            ToRunner::Spawn(spawn) => {
                let ending = match self.spawn(&spawn, fds) {
                    Ok(None) => return Ok(()),
                    Ok(Some(terminal)) => return channel.send(&FromRunner::Terminal { id: spawn.id }, vec![terminal]),
                    Err(SpawnError::Execute(errno)) => ExitStatus::NotExecuted(errno.raw_os_error()),
                    Err(SpawnError::Folder(errno)) => ExitStatus::NoFolder(errno.raw_os_error()),
                    Err(SpawnError::Setup(errno)) => ExitStatus::NotStarted(errno.raw_os_error()),
                };
                // The child that failed is yet to be reaped. That reports `Empty` if nothing else is alive.
                channel.send(&FromRunner::Ended { id: spawn.id, ending, lingering: true }, vec![])
            }
            ToRunner::Signal { id, signal } => {
                if let Some(signal) = Signal::from_named_raw(signal) {
                    self.signal_group(id, signal);
                }
                Ok(())
            }
            ToRunner::Kill { id } => {
                self.signal_group(id, Signal::KILL);
                kill_tree(id);
                Ok(())
            }
        }
    }

    fn signal_group(&self, id: CallId, signal: Signal) {
        if let Some((&leader, _)) = self.running.iter().find(|&(_, &running)| running == id) {
            // OpenShell's filter refuses a signal to a group, so there each member is sent its own.
            if rustix::process::kill_process_group(leader, signal) == Err(Errno::PERM) {
                for member in processes().filter(|&pid| rustix::process::getpgid(Some(pid)) == Ok(leader)) {
                    best_effort(rustix::process::kill_process(member, signal), "it may just have ended");
                }
            }
        }
    }

    /// Returns the controlling side of the command's terminal, if it has one.
    fn spawn(&mut self, spawn: &Spawn, fds: Vec<OwnedFd>) -> Result<Option<OwnedFd>, SpawnError> {
        let candidates = candidate_paths(spawn)?;
        let argv = spawn.argv.iter().map(|word| c_string(&[word.0.as_bytes()]));
        let argv = argv.collect::<Result<Vec<_>, _>>()?;
        let env = spawn.env.iter().map(|(key, value)| c_string(&[key.0.as_bytes(), b"=", value.0.as_bytes()]));
        let env = env.collect::<Result<Vec<_>, _>>()?;
        let terminal = match spawn.stdio {
            Stdio::Terminal { rows, columns } => Some(open_terminal(rows, columns).map_err(SpawnError::Setup)?),
            Stdio::Pipes => None,
        };
        let stdio = match (&terminal, &fds[..]) {
            (Some((_, side)), _) => [side.as_fd(); 3],
            (None, [output, errors]) => [self.null.as_fd(), output.as_fd(), errors.as_fd()],
            (None, [output, errors, input]) => [input.as_fd(), output.as_fd(), errors.as_fd()],
            (None, _) => return Err(SpawnError::Setup(Errno::BADF)),
        };
        let open_files = [spawn.open_files, self.max_open_files].into_iter().flatten().min();
        let mut limits = vec![(Resource::Nofile, Rlimit { current: open_files, maximum: self.max_open_files })];
        if self.can_tag {
            limits.push((Resource::Locks, fixed_limit(TAG_BASE + spawn.id.0)));
        }
        let _raised = self.oom_score.as_ref().map(OomScore::raise);
        let pid = self.spawner.spawn(&Program {
            candidates: &candidates,
            argv: &argv,
            env: &env,
            folder: &c_string(&[spawn.folder.0.as_bytes()])?,
            stdio,
            umask: spawn.umask,
            limits: &limits,
        })?;
        self.running.insert(pid, spawn.id);
        Ok(terminal.map(|(control, _)| control))
    }

    /// Collects every process that has exited, orphans included, and reports each command that has stopped.
    pub fn reap(&mut self, channel: &mut Channel) -> Result<(), ChannelError> {
        let mut ended = Vec::new();
        let lingering = loop {
            match rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some((pid, status))) if status.stopped() => {
                    if let Some(&id) = self.running.get(&pid) {
                        channel.send(&FromRunner::Stopped { id }, vec![])?;
                    }
                }
                Ok(Some((pid, status))) => ended.extend(self.running.remove(&pid).map(|id| (id, status))),
                other => break other.is_ok(),
            }
        };
        if ended.is_empty() && !lingering {
            channel.send(&FromRunner::Empty, vec![])?;
        }
        ended.into_iter().try_for_each(|(id, status)| {
            channel.send(&FromRunner::Ended { id, ending: ending_of(status), lingering }, vec![])
        })
    }
}

pub fn ending_of(status: WaitStatus) -> ExitStatus {
    match status.terminating_signal() {
        Some(signal) => ExitStatus::Signalled(signal as u8),
        None => ExitStatus::Exited(status.exit_status().unwrap_or_default() as u8),
    }
}

fn c_string(parts: &[&[u8]]) -> Result<CString, SpawnError> {
    CString::new(parts.concat()).map_err(|_| SpawnError::Execute(Errno::INVAL))
}

/// The paths at which the command's program may be, in the order of the command's own PATH.
fn candidate_paths(spawn: &Spawn) -> Result<Vec<CString>, SpawnError> {
    let name = spawn.argv.first().map(|name| name.0.as_bytes()).unwrap_or_default();
    if name.is_empty() {
        return Err(SpawnError::Execute(Errno::NOENT));
    }
    if name.contains(&b'/') {
        return Ok(vec![c_string(&[name])?]);
    }
    let path = spawn.env.iter().find(|(key, _)| key.0 == "PATH").map(|(_, path)| path.0.as_bytes()).unwrap_or_default();
    let folders = path.split(|&byte| byte == b':').map(|folder| if folder.is_empty() { b"." } else { folder });
    folders.map(|folder| c_string(&[folder, b"/", name])).collect()
}

/// A limit that the process cannot raise again.
pub fn fixed_limit(value: u64) -> Rlimit {
    Rlimit { current: Some(value), maximum: Some(value) }
}

/// Kills every process that carries the tag of command `id`.
fn kill_tree(id: CallId) {
    let mut killed = HashSet::new();
    for _ in 0..KILL_ROUNDS {
        let before = killed.len();
        for pid in processes().filter(|&pid| command_of(pid) == Some(id) && killed.insert(pid)) {
            best_effort(rustix::process::kill_process(pid, Signal::KILL), "it may just have ended");
        }
        if killed.len() == before {
            break;
        }
    }
}

/// A new terminal of the sandbox's own: its controlling side, and the side that the command gets.
fn open_terminal(rows: u16, columns: u16) -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let control = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&control)?;
    let size = rustix::termios::Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    rustix::termios::tcsetwinsize(&control, size)?;
    let side = rustix::pty::ioctl_tiocgptpeer(&control, flags)?;
    let mut modes = rustix::termios::tcgetattr(&side)?;
    modes.input_modes |= rustix::termios::InputModes::IUTF8;
    rustix::termios::tcsetattr(&side, rustix::termios::OptionalActions::Now, &modes)?;
    Ok((control, side))
}
