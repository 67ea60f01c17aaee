//! One command, from its start until its result has been reported.

use super::capture::{self, Capture, Reading};
use crate::daemon::reactor::{EventSource, Poller};
use crate::protocol::control::Stream;
use crate::protocol::denial::{Denial, Rule};
use crate::protocol::error::Context;
use crate::protocol::ids::CallId;
use crate::protocol::limits::{DENIALS_PER_CALL, INTERNAL_STEP, READ_BYTES};
use crate::protocol::results::{Captured, CommandOutput, ExecResult, RunResult};
use crate::protocol::runner::ExitStatus;
use crate::protocol::{Code, Error, Result, to_json};
use crate::sandbox::TAIL_BYTES;
use crate::sandbox::explain::{self, WithheldVariables};
use crate::sys::subprocess::memory_file;
use crate::workspace::FailedCommand;
use rustix::pipe::PipeFlags;
use serde_json::Value;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How many words of an agent's tool call may be the path that it has failed over.
const TOOL_WORDS: usize = 16;

/// A command's output, when the daemon reads it.
#[derive(Default)]
struct Captures {
    stdout: Capture,
    stderr: Capture,
    /// Present when the caller also wants the output as it comes.
    live: Option<LiveOutput>,
}

struct LiveOutput {
    /// How many more bytes may be sent.
    room: usize,
    /// For each stream, the first bytes of a character whose rest is still to come.
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

pub struct Command {
    /// Its redacted command line.
    pub label: String,
    pub withheld: WithheldVariables,
    argv: Vec<String>,
    folder: PathBuf,
    captures: Option<Captures>,
    denials: Vec<Denial>,
    warnings: Vec<String>,
    /// Its timeout; or, once it has been killed, when the runner must have reported its end.
    deadline: Option<Instant>,
    /// Why it was killed.
    interruption: Option<Code>,
    status: Option<ExitStatus>,
}

impl Command {
    pub fn new(label: String, argv: Vec<String>, folder: PathBuf, timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self {
            label,
            withheld: WithheldVariables::default(),
            argv,
            folder,
            captures: None,
            denials: Vec::new(),
            warnings: Vec::new(),
            deadline,
            interruption: None,
            status: None,
        }
    }

    /// Has the loop read the command's output. Returns the descriptors that the runner is to give it.
    pub fn capture(&mut self, id: CallId, stdin: Option<String>, poller: &Poller) -> Result<Vec<OwnedFd>> {
        let captures = self.captures.insert(Captures::default());
        let mut fds = Vec::new();
        for (capture, stream) in [(&mut captures.stdout, Stream::Stdout), (&mut captures.stderr, Stream::Stderr)] {
            let (read, write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).doing("make a pipe")?;
            rustix::io::ioctl_fionbio(&read, true).doing("set up a pipe")?;
            poller.watch(EventSource::Output(id, stream), &read, mio::Interest::READABLE).doing("watch a pipe")?;
            capture.pipe = Some(read);
            fds.push(write);
        }
        if let Some(text) = stdin {
            fds.push(memory_file(text.as_bytes()).doing("hold the input")?.into());
        }
        Ok(fds)
    }

    /// Makes `read` return the captured output as it comes, too.
    pub fn stream_output(&mut self) {
        if let Some(captures) = &mut self.captures {
            captures.live = Some(LiveOutput { room: READ_BYTES, stdout: Vec::new(), stderr: Vec::new() });
        }
    }

    /// Reads what is waiting on one stream. Returns the text to send to the caller now, and whether more is waiting.
    pub fn read(&mut self, stream: Stream) -> (String, Reading) {
        let Some(Captures { stdout, stderr, live }) = &mut self.captures else {
            return (String::new(), Reading::Closed);
        };
        let (capture, mut live) = match stream {
            Stream::Stdout => (stdout, live.as_mut().map(|live| (&mut live.room, &mut live.stdout))),
            Stream::Stderr => (stderr, live.as_mut().map(|live| (&mut live.room, &mut live.stderr))),
        };
        let Some(pipe) = capture.pipe.take() else { return (String::new(), Reading::Closed) };
        let reading = capture::read_pipe(&pipe, |piece| {
            capture.push(piece);
            if let Some((room, unsent)) = &mut live {
                unsent.extend(piece.iter().take(**room));
                **room = room.saturating_sub(piece.len());
            }
        });
        if reading != Reading::Closed {
            capture.pipe = Some(pipe);
        }
        (live.map(|(_, unsent)| capture::take_text(unsent)).unwrap_or_default(), reading)
    }

    pub fn is_running(&self) -> bool {
        self.status.is_none()
    }

    pub fn exit_code(&self) -> Option<u8> {
        self.status.map(ExitStatus::exit_code)
    }

    pub fn has_output(&self) -> bool {
        self.captures.as_ref().is_some_and(|captures| !captures.stdout.is_empty() || !captures.stderr.is_empty())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn is_interrupted(&self) -> bool {
        self.interruption.is_some()
    }

    /// Notes that the runner is being told to kill it.
    pub fn interrupt(&mut self, why: Code) {
        self.interruption = Some(why);
        self.deadline = Some(Instant::now() + INTERNAL_STEP);
    }

    pub fn has_denial(&self, denial: &Denial) -> bool {
        self.denials.contains(denial)
    }

    /// For a refused connection, of which a command can cause any number.
    pub fn add_refusal(&mut self, denial: &Denial) {
        if !self.has_denial(denial) && self.denials.len() < DENIALS_PER_CALL {
            self.denials.push(denial.clone());
        }
    }

    pub fn take_denials(&mut self) -> Vec<Denial> {
        std::mem::take(&mut self.denials)
    }

    pub fn add_warning(&mut self, text: &str) {
        if self.warnings.len() < DENIALS_PER_CALL {
            self.warnings.push(text.into());
        }
    }

    pub fn add_denials(&mut self, denials: Vec<Denial>) {
        self.denials.extend(denials);
    }

    /// Notes its end. Returns the pipes that a process which it left behind still holds.
    pub fn end(&mut self, status: ExitStatus) -> Vec<OwnedFd> {
        (self.status, self.deadline) = (Some(status), None);
        let Some(Captures { stdout, stderr, .. }) = &mut self.captures else { return Vec::new() };
        let program = self.argv.first().map_or("", String::as_str);
        stderr.push(status.complaint(program).unwrap_or_default().as_bytes());
        let errors = explain::worth_explaining(&stderr.tail(TAIL_BYTES), status.exit_code());
        self.denials.retain(|denial| {
            denial.rule != Rule::NonDumpable || !explain::is_harmless(denial, status.exit_code(), &errors)
        });
        self.denials.extend(self.withheld.explain(&errors));
        [stdout.pipe.take(), stderr.pipe.take()].into_iter().flatten().collect()
    }

    /// What denials can be inferred from, for a tool call of this agent's that has run `line` and printed `output`.
    pub fn tool_call(&self, line: &str, output: &str) -> FailedCommand {
        let argv = line.split_whitespace().take(TOOL_WORDS).map(Into::into).collect();
        FailedCommand { folder: self.folder.clone(), argv, stderr: output.into() }
    }

    /// For the `output` of a tool call of this agent's. That may be a file on show, so it is read as a success's would be.
    pub fn missed_variables(&self, output: &str) -> Vec<Denial> {
        self.withheld.explain(&explain::worth_explaining(output, 0))
    }

    /// What its denials can be inferred from, if its error output was captured and reports an error.
    pub fn failure(&self) -> Option<FailedCommand> {
        let (captures, exit_code) = (self.captures.as_ref()?, self.exit_code()?);
        let stderr = explain::worth_explaining(&captures.stderr.tail(TAIL_BYTES), exit_code);
        let argv = if exit_code == 0 { Vec::new() } else { self.argv.clone() };
        (!stderr.is_empty()).then(|| FailedCommand { folder: self.folder.clone(), argv, stderr })
    }

    /// Takes the output and denials that have not been reported yet.
    pub fn take_output(&mut self) -> CommandOutput {
        let captured = self.captures.as_mut().map(|captures| {
            let ((stdout, is_stdout_cut), (stderr, is_stderr_cut)) = (captures.stdout.take(), captures.stderr.take());
            Captured { stdout, stderr, truncated: is_stdout_cut || is_stderr_cut }
        });
        let mut denials = self.take_denials();
        // Whether that did any harm is known only from the errors of a command that has ended.
        denials.retain(|denial| denial.rule != Rule::NonDumpable || !self.is_running());
        CommandOutput { captured, denials, warnings: std::mem::take(&mut self.warnings) }
    }

    /// The answer to the call that started it. It must have ended.
    pub fn into_answer(mut self) -> Result<Value> {
        let (status, output) = (self.status.ok_or(Code::SandboxLost)?, self.take_output());
        if let Some(code) = self.interruption {
            let error = code.with("the command and all that it started were ended");
            return Err(Error { output: Some(Box::new(to_json(output))), ..error });
        }
        let exit_code = status.exit_code();
        Ok(match output.captured {
            Some(_) => to_json(ExecResult::Exited { exit_code, output }),
            None => to_json(RunResult { exit_code, ending: status, denials: output.denials }),
        })
    }
}
