//! Running a helper program to its end, within a deadline and a limit on its output.

use super::{best_effort, check, wait};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

/// An unnamed file that holds `bytes`, positioned at its start.
pub fn memory_file(bytes: &[u8]) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let mut file = File::from(rustix::fs::memfd_create("realm", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(target_os = "macos")]
    let mut file = super::darwin::unnamed_file()?;
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// How often a wait that can be abandoned asks whether it has been.
pub const TICK: Duration = Duration::from_millis(100);

/// Gives the program `fd` as descriptor 3.
pub fn pass_as_third(command: &mut Command, fd: OwnedFd) {
    let place = move || {
        // SAFETY: both calls act only on the child's own table, in which nothing else is kept past the `exec`.
        unsafe { check(libc::dup2(fd.as_raw_fd(), 3)).and_then(|_| check(libc::fcntl(3, libc::F_SETFD, 0))).map(drop) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(place) };
}

/// Starts `command` in a process group of its own, so that `end` can kill its children with it.
pub fn start(command: &mut Command) -> io::Result<Child> {
    command.process_group(0).spawn()
}

/// A descriptor that is readable once `child` has exited.
pub fn exit_of(child: &Child) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::process::pidfd_open(Pid::from_child(child), rustix::process::PidfdFlags::empty())?);
    #[cfg(target_os = "macos")]
    super::darwin::exit_of(Pid::from_child(child))
}

/// Takes the descriptor that `pass_as_third` has given this process. Call it first thing in a role, and once.
pub fn take_third() -> io::Result<OwnedFd> {
    // SAFETY: the first call shows that the descriptor is open, and the caller has opened nothing that could own it.
    unsafe { check(libc::fcntl(3, libc::F_SETFD, libc::FD_CLOEXEC)).map(|_| OwnedFd::from_raw_fd(3)) }
}

/// Keeps every descriptor above standard error from reaching the next program that this process executes.
pub fn close_inherited_on_exec() -> io::Result<()> {
    for entry in std::fs::read_dir("/dev/fd")? {
        if let Some(fd @ 3..) = entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()) {
            // SAFETY: the request takes no pointers, and closes nothing in this process.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// Kills the group that `start` made, and reaps its leader.
pub fn end(child: &mut Child) {
    best_effort(rustix::process::kill_process_group(Pid::from_child(child), Signal::KILL), "it may have ended");
    best_effort(child.wait(), "how it ended no longer matters");
}

/// Runs `command`. Past the deadline (`TimedOut`) or the limit (`FileTooLarge`) its process group is killed.
pub fn run(command: &mut Command, input: &[u8], deadline: Instant, limit: usize) -> io::Result<Output> {
    run_watched(command, input, Some(deadline), limit, &mut |_| true)
}

/// As `run`. At each tick `watch` sees the error output so far, and returning false ends it (`Interrupted`).
pub fn run_watched(
    command: &mut Command,
    input: &[u8],
    deadline: Option<Instant>,
    limit: usize,
    watch: &mut dyn FnMut(&[u8]) -> bool,
) -> io::Result<Output> {
    run_on(command, memory_file(input)?, deadline, limit, watch)
}

/// As `run_watched`, for input that is in a file.
pub fn run_on(
    command: &mut Command,
    input: File,
    deadline: Option<Instant>,
    limit: usize,
    watch: &mut dyn FnMut(&[u8]) -> bool,
) -> io::Result<Output> {
    let mut child = start(command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let [stdout, stderr] = collect(&mut child, deadline, limit, watch).inspect_err(|_| end(&mut child))?;
    Ok(Output { status: child.wait()?, stdout, stderr })
}

/// Reads the child's standard output and standard error until it exits.
fn collect(
    child: &mut Child,
    deadline: Option<Instant>,
    limit: usize,
    watch: &mut dyn FnMut(&[u8]) -> bool,
) -> io::Result<[Vec<u8>; 2]> {
    let mut tick = Instant::now() + TICK;
    let exit = exit_of(child)?;
    let mut pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut output = [Vec::new(), Vec::new()];
    loop {
        let mut fds: Vec<_> = pipes.iter().flatten().chain([&exit]).map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        wait::any(&mut fds, Some(tick))?;
        let now = Instant::now();
        if deadline.is_some_and(|at| now > at) {
            return Err(io::ErrorKind::TimedOut.into());
        } else if now >= tick {
            tick = now + TICK;
            if !watch(&output[1]) {
                return Err(io::ErrorKind::Interrupted.into());
            }
        }
        // A grandchild may hold the pipes open, so the end is the child's exit with nothing left to read.
        let mut finished = wait::is_readable(&exit);
        for (pipe, bytes) in pipes.iter_mut().zip(&mut output) {
            let Some(fd) = pipe.as_ref().filter(|fd| wait::is_readable(fd)) else { continue };
            finished = false;
            bytes.reserve(16 << 10);
            if rustix::io::read(fd, rustix::buffer::spare_capacity(bytes))? == 0 {
                *pipe = None;
            } else if bytes.len() > limit {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
        }
        if finished {
            return Ok(output);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, wait: Duration) -> io::Result<Output> {
        run(Command::new("sh").args(["-c", script]), b"in", Instant::now() + wait, 1 << 16)
    }

    #[test]
    fn a_helper_that_hangs_or_floods_is_stopped_and_a_healthy_one_is_read() {
        let long = Duration::from_secs(30);
        assert_eq!(shell("cat", long).unwrap().stdout, b"in");
        assert_eq!(shell("yes", long).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
        assert_eq!(shell("sleep 60", Duration::from_millis(50)).unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
