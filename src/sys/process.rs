//! Forking, namespaces, privileges and inherited descriptors.

use super::check;
use rustix::process::{DumpableBehavior, Pid, PidfdFlags, WaitOptions, WaitStatus};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

pub fn has_threads() -> io::Result<bool> {
    // The kernel counts a process's threads in the links of this folder, beside `.` and `..`.
    Ok(rustix::fs::stat("/proc/self/task")?.st_nlink != 3)
}

/// Runs `child` in a copy of this process, in the new namespaces given, and exits there with its result.
///
/// A copy made while other threads hold locks could not allocate safely, so a process with threads is refused.
pub fn fork(namespaces: UnshareFlags, child: impl FnOnce() -> i32) -> io::Result<Pid> {
    if has_threads()? {
        return Err(io::Error::other("cannot fork a process that has threads"));
    }
    let flags = libc::c_ulong::from(namespaces.bits()) | libc::SIGCHLD as libc::c_ulong;
    // SAFETY: with no new stack and no shared memory this is `fork`, and there is only one thread.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
    match Pid::from_raw(pid as i32) {
        Some(pid) => Ok(pid),
        // SAFETY: `_exit` takes no pointers. It skips destructors, which belong to the parent.
        None => unsafe { libc::_exit(child()) },
    }
}

/// Starts a copy of this process that only waits to be killed. Returns once it is dumpable, as an executed program is.
pub fn start_idle_child() -> io::Result<Pid> {
    let (is_ready, say_ready) = io::pipe()?;
    // SAFETY: with no new stack and no shared memory this is `fork`. The child makes only system calls, so it needs no lock
    // that another thread may have held.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD as usize, 0usize, 0usize, 0usize, 0usize) })?;
    let Some(pid) = Pid::from_raw(pid as i32) else {
        super::best_effort(rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable), "the caller finds out");
        drop(say_ready);
        loop {
            rustix::event::pause();
        }
    };
    drop(say_ready);
    rustix::io::retry_on_intr(|| rustix::io::read(&is_ready, &mut [0]))?;
    Ok(pid)
}

/// Moves this process into new namespaces of the kinds given.
pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the descriptor table, which is what could be unsound to split, is left out.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// The user namespace that owns `namespace`.
pub fn owning_user_namespace(namespace: impl AsFd) -> io::Result<OwnedFd> {
    const NS_GET_USERNS: u32 = 0xb701;
    // SAFETY: this request takes no argument and returns a new descriptor, which nothing else owns.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::ioctl(namespace.as_fd().as_raw_fd(), NS_GET_USERNS as _))?)) }
}

pub fn wait_for(pid: Pid) -> io::Result<WaitStatus> {
    let reaped = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()))?;
    reaped.map(|(_, status)| status).ok_or_else(|| io::Error::other("no status"))
}

/// Closes every descriptor above standard error. Call it first thing in a role, before it has opened any file.
pub fn close_inherited() {
    // SAFETY: no Rust value that will be used or dropped again owns a descriptor in this range. The caller has opened
    // nothing yet, and in a copy made by `fork` it never returns to its parent's values.
    unsafe { libc::syscall(libc::SYS_close_range, 3 as RawFd, u32::MAX, 0) };
}

/// Takes the socket that a role is given as standard input, leaving `/dev/null` in its place.
pub fn take_stdin() -> io::Result<OwnedFd> {
    let socket = rustix::io::fcntl_dupfd_cloexec(io::stdin(), 3)?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(socket)
}

/// Makes descriptor 3 this process's standard input.
pub fn read_from_third() -> io::Result<()> {
    // SAFETY: standard input stays open, as the standard library expects.
    check(unsafe { libc::dup2(3, 0) }).map(drop)
}

/// Every process in this PID namespace.
pub fn processes() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// The text of a file in `/proc/PID`.
pub fn read_proc(pid: Pid, name: &str) -> io::Result<String> {
    read_proc_file(format!("/proc/{pid}/{name}").as_ref())
}

/// Such a file has no size, so `fs::read` would take it in many small pieces.
pub fn read_proc_file(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4 << 10);
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// The rest of the first line of `text` that starts with `label`, as in `/proc/PID/status`. Empty if there is none.
pub fn proc_field<'a>(text: &'a str, label: &str) -> &'a str {
    text.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default().trim()
}

/// A field of `/proc/PID/stat`, counted from the one after the name, which may have spaces and brackets in it.
pub fn stat_field(stat: &str, place: usize) -> Option<&str> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(place)
}

/// The kernel's name for the PID namespace that `pid` is in.
pub fn pid_namespace(pid: Pid) -> io::Result<std::path::PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/ns/pid"))
}

/// A pidfd for the first process of the PID namespace that `pid` is in, which must not be this process's own.
pub fn first_of_namespace(pid: Pid) -> io::Result<OwnedFd> {
    let not_found = || io::Error::other("it has no PID namespace of its own");
    let wanted = pid_namespace(pid)?;
    if wanted == pid_namespace(rustix::process::getpid())? {
        return Err(not_found());
    }
    for candidate in processes() {
        // The pidfd is opened before the process is looked at, so that its id cannot come to mean another process.
        let Ok(pidfd) = rustix::process::pidfd_open(candidate, PidfdFlags::empty()) else { continue };
        if pid_namespace(candidate).is_ok_and(|found| found == wanted)
            && read_proc(candidate, "status").is_ok_and(|status| proc_field(&status, "NSpid:").ends_with("\t1"))
        {
            return Ok(pidfd);
        }
    }
    Err(not_found())
}

/// Gives up every capability for good: executing a program as user 0 brings none back.
pub fn drop_capabilities() -> io::Result<()> {
    for bit in 0..64 {
        match rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Err(rustix::io::Errno::INVAL) => break,
            outcome => outcome?,
        }
    }
    let none = CapabilitySet::empty();
    Ok(rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

/// The hard `RLIMIT_LOCKS` of another process, with which the runner tags each command's processes.
pub fn tag_of(pid: Pid) -> io::Result<u64> {
    let mut limit = [0u64; 2];
    let pid = pid.as_raw_nonzero().get();
    // SAFETY: no new limit is passed, and `limit` has the layout of the `rlimit64` that is written.
    let asked =
        check(unsafe { libc::syscall(libc::SYS_prlimit64, pid, libc::RLIMIT_LOCKS, 0usize, limit.as_mut_ptr()) });
    asked.map(|_| limit[1]).or_else(|refusal| {
        // OpenShell's filter refuses the call for any process but the caller.
        let table = std::fs::read_to_string(format!("/proc/{pid}/limits"))?;
        let row = table.lines().find_map(|line| line.strip_prefix("Max file locks"));
        row.and_then(|row| row.split_whitespace().nth(1)?.parse().ok()).ok_or(refusal)
    })
}

/// The newest Landlock ABI of this kernel, or `None` without Landlock.
pub fn landlock_abi() -> Option<u32> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory and only returns a number.
    u32::try_from(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) }).ok()
}
