//! Running a helper program to its end, within a deadline and a limit on its output.

use super::{best_effort, wait};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, Signal};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};
use std::time::Instant;

/// An unnamed file that holds `bytes`, positioned at its start.
pub fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("realm", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// Runs `command`. Past the deadline (`TimedOut`) or the limit (`FileTooLarge`) its process group is killed.
pub fn run(command: &mut Command, input: &[u8], deadline: Instant, limit: usize) -> io::Result<Output> {
    let mut child =
        command.stdin(memory_file(input)?).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
    let collected = collect(&mut child, deadline, limit);
    if collected.is_err() {
        best_effort(rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL), "it may have ended");
    }
    let status = child.wait()?;
    let [stdout, stderr] = collected?;
    Ok(Output { status, stdout, stderr })
}

fn collect(child: &mut Child, deadline: Instant, limit: usize) -> io::Result<[Vec<u8>; 2]> {
    let exit = rustix::process::pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let mut pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut output = [Vec::new(), Vec::new()];
    loop {
        let mut fds: Vec<_> = pipes.iter().flatten().chain([&exit]).map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        if !wait::any(&mut fds, Some(deadline))? || Instant::now() > deadline {
            return Err(io::ErrorKind::TimedOut.into());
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
    use std::time::Duration;

    fn shell(script: &str, wait: Duration) -> io::Result<Output> {
        run(Command::new("sh").args(["-c", script]), b"in", Instant::now() + wait, 1 << 16)
    }

    #[test]
    fn a_helper_that_hangs_or_floods_is_stopped_and_a_sound_one_is_heard() {
        let long = Duration::from_secs(30);
        assert_eq!(shell("cat", long).unwrap().stdout, b"in");
        assert_eq!(shell("yes", long).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
        assert_eq!(shell("sleep 60", Duration::from_millis(50)).unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
