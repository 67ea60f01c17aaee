//! Reads a sandbox's refusals from the system log. That is slower and less sure than reading a command's errors, so it is only
//! for a command whose errors go straight to a terminal.

use super::launch::{Sandbox, system_program};
use crate::sandbox::spec::UserContext;
use crate::sys::{subprocess, wait};
use rustix::event::PollFlags;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// How long `log` may take to say that it is listening.
const START: Duration = Duration::from_secs(1);
/// How long the last refusal may take to arrive.
const DELAY: Duration = Duration::from_millis(300);
/// As much as its pipe holds. `log` drops what does not fit.
const OUTPUT_BYTES: u64 = 64 << 10;

#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub operation: String,
    pub target: String,
}

pub struct SystemLog(Child);

impl SystemLog {
    /// `None` if the log cannot be read, as by a user who is no administrator.
    pub fn follow(sandbox: &Sandbox, user: UserContext<'_>) -> Option<Self> {
        let mut command = Command::new(system_program("log", user).ok()?);
        let predicate = format!("eventMessage ENDSWITH \"{}\"", sandbox.plan.tag);
        command.args(["stream", "--style", "compact", "--predicate", &predicate]).env_clear();
        let log =
            Self(subprocess::start(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null())).ok()?);
        wait::ready(log.0.stdout.as_ref()?, PollFlags::IN, Some(Instant::now() + START)).ok()?;
        Some(log)
    }

    /// Call it after a command has failed.
    pub fn finish(mut self) -> Vec<Refusal> {
        std::thread::sleep(DELAY);
        let (output, mut bytes) = (self.0.stdout.take(), Vec::new());
        drop(self);
        output.and_then(|output| output.take(OUTPUT_BYTES).read_to_end(&mut bytes).ok());
        String::from_utf8_lossy(&bytes).lines().filter_map(parse).collect()
    }
}

impl Drop for SystemLog {
    fn drop(&mut self) {
        subprocess::end(&mut self.0);
    }
}

/// A line ends like this: `Sandbox: touch(512) deny(1) file-write-create /Users/me/a file`.
pub(crate) fn parse(line: &str) -> Option<Refusal> {
    let (_, count_and_rest) = line.split_once("Sandbox: ")?.1.split_once(") deny(")?;
    let (operation, target) = count_and_rest.split_once(") ")?.1.split_once(' ')?;
    Some(Refusal { operation: operation.into(), target: target.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_is_read_from_the_log() {
        let line = "2026-01-01 10:00:00.000 E  kernel[0:1a] (Sandbox) Sandbox: my (odd) tool(7) deny(1) file-read-data /a b) c";
        assert_eq!(parse(line), Some(Refusal { operation: "file-read-data".into(), target: "/a b) c".into() }));
        assert_eq!(
            ["Filtering the log data using \"x\"", "realm-0123", "Sandbox: a(1) deny(1) signal"].map(parse),
            [None, None, None]
        );
    }
}
