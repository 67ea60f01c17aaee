//! Makes a sandboxed command behave like a child of the caller, by relaying its streams, its terminal and its signals.
//!
//! The command never gets the caller's own descriptors. With those it could type into the caller's terminal, write
//! to a shell's input, or keep a pipe open after it has exited.

pub(crate) mod answers;
pub(crate) mod display;
mod input;
mod output;
pub(crate) mod prompts;
mod terminal;

pub use prompts::MARK_START;

use super::poll::PollSet;
use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::protocol::runner::Stdio;
use crate::protocol::text::printable;
use crate::sys::best_effort;
use crate::sys::channel::Channel;
use crate::sys::signal::{self, Signals};
use input::InputRelay;
use libc::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};
use output::{OutputRelay, Tail};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Signal, getpid, kill_process};
use rustix::stdio::{stderr, stdout};
use std::io::{IsTerminal, stdin};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use terminal::RawTerminal;

const FORWARDED_SIGNALS: [i32; 10] =
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT];
/// Once the command has ended, these make the relay give up on output that nobody is reading.
pub const TERMINATING_SIGNALS: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
/// A command that stops this soon after a key has been told to by the user.
const STOP_AFTER_KEY: Duration = Duration::from_secs(5);
/// Enough to empty a pseudo-terminal.
const READS_BEFORE_STOP: usize = 32;

/// What the command gets as its standard streams.
#[derive(Clone, Copy)]
pub enum StdioMode {
    Pipes,
    /// Pipes for its output, and no input.
    OutputOnly,
    /// A pseudo-terminal, made inside the sandbox.
    Terminal,
    /// The same, for a shell that marks its prompts.
    Shell,
}

impl StdioMode {
    /// A terminal if the command, run without Realm, would have had the caller's terminal to itself.
    pub fn detect() -> Self {
        if terminal::is_interactive() { Self::Terminal } else { Self::Pipes }
    }
}

/// The peer that runs the command: the daemon for `realm exec`, or the sandbox's runner for `realm run`.
pub trait Remote {
    /// What the peer says when the command has ended.
    type End;

    /// The relay calls `next` when this channel is ready.
    fn channel(&self) -> &Channel;

    /// The relay also calls `next` at this time, so that the peer can be pinged.
    fn wake_at(&self, _is_output_open: bool) -> Option<Instant> {
        None
    }

    /// The next event, if one has arrived. It must not block.
    fn next(&mut self) -> Result<Option<CommandEvent<Self::End>>>;

    /// Sends a signal to the command.
    fn signal(&mut self, signal: i32) -> Result<()>;

    /// Whether a command on a terminal can be stopped by SIGTSTP, which `next` then reports.
    fn has_job_control(&self) -> bool {
        false
    }

    /// Other bytes for the command, in place of what the user has typed or pasted at once.
    fn rewrite_keys(&mut self, _keys: &[u8]) -> Option<Vec<u8>> {
        None
    }

    /// Returns the lines that go before a shell's prompt. With `None`, the prompt waits for `CommandEvent::BeforePrompt`.
    fn reach_prompt(&mut self, _prompt: Prompt) -> Result<Option<Vec<String>>> {
        Ok(Some(Vec::new()))
    }
}

/// A shell is about to show its prompt.
pub struct Prompt {
    /// The status of the command before it.
    pub exit_code: u8,
    /// The end of what has been shown since the last prompt, without control sequences.
    pub output: String,
    /// The shell's working folder, as it sees it.
    pub folder: Option<PathBuf>,
}

pub enum CommandEvent<End> {
    /// The command has started on a pseudo-terminal, and this is its master side.
    Terminal(OwnedFd),
    /// It has been stopped, as by Ctrl-Z.
    Stopped,
    /// What is to be sent to the caller's terminal between two of the command's own sequences, such as a bell.
    Alert(String),
    /// Realm's own lines, which go before the prompt that is waiting.
    BeforePrompt(Vec<String>),
    Ended(End),
}

pub struct Relay {
    mode: StdioMode,
    signals: Signals,
    input: Option<InputRelay>,
    /// One relay if standard output and standard error share a pipe or terminal, else two. The last carries the errors.
    outputs: Vec<OutputRelay>,
    terminal: Option<RawTerminal>,
    /// When the user last typed, or sent SIGTSTP.
    last_key: Option<Instant>,
}

impl Relay {
    /// Returns the relay, and the `Stdio` and descriptors with which the command must be started.
    pub fn new(mode: StdioMode) -> Result<(Self, Stdio, Vec<OwnedFd>)> {
        // A signal that the caller ignores, as `nohup` does SIGHUP, must not reach the command either.
        let caught: Vec<i32> = FORWARDED_SIGNALS.into_iter().filter(|&number| !signal::is_ignored(number)).collect();
        let signals = Signals::catch(&caught).doing("catch signals")?;
        let mut relay = Self { mode, signals, input: None, outputs: Vec::new(), terminal: None, last_key: None };
        match mode {
            StdioMode::Terminal | StdioMode::Shell => {
                let size = terminal::size();
                Ok((relay, Stdio::Terminal { rows: size.ws_row, columns: size.ws_col }, Vec::new()))
            }
            StdioMode::Pipes | StdioMode::OutputOnly => {
                let mut command_fds = relay.open_outputs().doing("make pipes")?;
                if matches!(mode, StdioMode::Pipes)
                    && let Some((input, command_end)) = InputRelay::pipe().doing("make pipes")?
                {
                    relay.input = Some(input);
                    command_fds.push(command_end);
                }
                Ok((relay, Stdio::Pipes, command_fds))
            }
        }
    }

    /// Returns the command's standard output and standard error.
    fn open_outputs(&mut self) -> std::io::Result<Vec<OwnedFd>> {
        let (out, errors) = (rustix::fs::fstat(stdout())?, rustix::fs::fstat(stderr())?);
        Ok(if (out.st_dev, out.st_ino) == (errors.st_dev, errors.st_ino) {
            // Streams that go to one place share a pipe, which keeps their order.
            let shared = self.open_output(stdout(), Tail::Keep)?;
            vec![shared.try_clone()?, shared]
        } else {
            vec![self.open_output(stdout(), Tail::Discard)?, self.open_output(stderr(), Tail::Keep)?]
        })
    }

    fn open_output(&mut self, destination: BorrowedFd<'static>, tail: Tail) -> std::io::Result<OwnedFd> {
        let (output, command_end) = OutputRelay::pipe(destination, tail)?;
        self.outputs.push(output);
        Ok(command_end)
    }

    /// Relays until the command has ended, or `remote` has failed. Either way, it then delivers the remaining output
    /// and restores the caller's terminal.
    pub fn run<R: Remote>(&mut self, remote: &mut R) -> Result<R::End> {
        let end = self.relay_until_end(remote);
        if let Some(input) = self.input.take() {
            input.give_back_unread();
        }
        let drained = self.drain_outputs();
        self.release_terminal();
        self.terminal = None;
        drained.and(end)
    }

    /// Leaves the caller's terminal as a shell expects it.
    fn release_terminal(&mut self) {
        let asked = self.outputs.iter_mut().map(OutputRelay::reset_display).filter(|may_have_asked| *may_have_asked);
        if asked.count() > 0 {
            best_effort(answers::discard(), "there may be no terminal to read");
        }
        if let Some(terminal) = &self.terminal {
            terminal.restore();
        }
    }

    fn relay_until_end<R: Remote>(&mut self, remote: &mut R) -> Result<R::End> {
        loop {
            self.report_prompts(remote)?;
            let mut poll = PollSet::default();
            let channel_slot = poll.add(Some(PollFd::new(remote.channel(), remote.channel().interest())));
            let signal_slot = poll.add(Some(PollFd::new(&self.signals, PollFlags::IN)));
            let output_slots: Vec<_> = self.outputs.iter().map(|output| poll.add(output.poll_fd())).collect();
            let (input_fd, recheck_input_at) = self.input.as_ref().map_or((None, None), InputRelay::poll_fd);
            let input_slot = poll.add(input_fd);
            let ready = poll.wait(&[recheck_input_at, remote.wake_at(self.is_output_open())])?;

            for (output, slot) in self.outputs.iter_mut().zip(output_slots) {
                if ready.contains(slot) {
                    output.advance();
                }
            }
            if ready.contains(input_slot)
                && let Some(input) = &mut self.input
            {
                let is_commands = |keys: &[u8]| self.outputs.iter().any(|output| output.has_chosen(keys));
                input.advance(|keys| if is_commands(keys) { None } else { remote.rewrite_keys(keys) });
                self.last_key = self.terminal.as_ref().filter(|_| stdin().is_terminal()).map(|_| Instant::now());
            }
            if ready.contains(signal_slot)
                && let Some(signal) = self.signals.take()
            {
                self.forward_signal(signal, remote)?;
            }
            let is_due = remote.wake_at(self.is_output_open()).is_some_and(|time| Instant::now() >= time);
            if ready.contains(channel_slot) || is_due {
                while let Some(event) = remote.next()? {
                    match event {
                        CommandEvent::Terminal(pty_master) => {
                            self.attach_terminal(pty_master).doing("set up the terminal")?;
                        }
                        CommandEvent::Stopped if self.terminal.is_some() => self.follow_stop(remote)?,
                        CommandEvent::Stopped => {}
                        CommandEvent::Alert(sequences) => {
                            if let Some(output) = self.outputs.last_mut() {
                                output.interject(&sequences);
                            }
                        }
                        CommandEvent::BeforePrompt(lines) => self.show_prompt(&lines),
                        CommandEvent::Ended(end) => return Ok(end),
                    }
                }
            }
        }
    }

    fn report_prompts(&mut self, remote: &mut impl Remote) -> Result<()> {
        while let Some(exit_code) = self.outputs.last_mut().and_then(OutputRelay::take_prompt) {
            let folder = self.terminal.as_ref().and_then(RawTerminal::foreground_folder);
            if let Some(lines) = remote.reach_prompt(Prompt { exit_code, output: self.error_tail(), folder })? {
                self.show_prompt(&lines);
            }
        }
        Ok(())
    }

    fn show_prompt(&mut self, lines: &[String]) {
        // The terminal is in raw mode, where a line feed does not return the cursor.
        let mut text: String = lines.iter().map(|line| format!("realm: {}\r\n", printable(line))).collect();
        if !text.is_empty() && self.error_tail().ends_with(|last| !matches!(last, '\r' | '\n')) {
            text.insert_str(0, "\r\n");
        }
        if let Some(output) = self.outputs.last_mut() {
            output.show_prompt(&text);
        }
    }

    /// Whether there may be more output to relay.
    fn is_output_open(&self) -> bool {
        self.outputs.iter().any(OutputRelay::is_unfinished)
    }

    fn forward_signal(&mut self, signal: i32, remote: &mut impl Remote) -> Result<()> {
        match (signal, &self.terminal) {
            (SIGWINCH, Some(terminal)) => terminal.resize(),
            (SIGTSTP, Some(_)) if remote.has_job_control() => {
                self.last_key = Some(Instant::now());
                remote.signal(signal)?;
            }
            (SIGTSTP, _) => {
                // The command's process group is orphaned, with no shell above it, so the kernel would discard a SIGTSTP.
                remote.signal(SIGSTOP)?;
                self.suspend(|| best_effort(kill_process(getpid(), Signal::STOP), "a process may signal itself"));
            }
            _ => remote.signal(signal)?,
        }
        Ok(())
    }

    /// Stops this process too, once the command has stopped, and resumes the command with it.
    fn follow_stop(&mut self, remote: &mut impl Remote) -> Result<()> {
        // Otherwise any command could stop the script that has called it.
        if self.last_key.take().is_none_or(|at| at.elapsed() > STOP_AFTER_KEY) {
            return remote.signal(SIGCONT);
        }
        // What it printed last is how it gives the terminal back.
        for _ in 0..READS_BEFORE_STOP {
            self.outputs.iter_mut().for_each(OutputRelay::advance);
        }
        self.suspend(signal::stop_as_job);
        remote.signal(SIGCONT)
    }

    /// Gives the terminal back for as long as `stop` takes. The SIGCONT that resumes this process is then forwarded.
    fn suspend(&mut self, stop: impl FnOnce()) {
        self.release_terminal();
        stop();
        if let Some(terminal) = &self.terminal {
            terminal.make_raw();
        }
        self.outputs.iter_mut().for_each(OutputRelay::resume_display);
    }

    fn attach_terminal(&mut self, pty_master: OwnedFd) -> std::io::Result<()> {
        rustix::io::ioctl_fionbio(&pty_master, true)?;
        self.input = Some(InputRelay::pty(pty_master.try_clone()?));
        self.outputs = vec![OutputRelay::new(pty_master.try_clone()?, stdout(), Tail::Keep)?];
        if matches!(self.mode, StdioMode::Shell) {
            self.outputs.iter_mut().for_each(OutputRelay::pause_at_prompts);
        }
        self.terminal = Some(RawTerminal::open(pty_master));
        Ok(())
    }

    /// Delivers what the command wrote before it ended. This waits for as long as the caller's reader takes.
    fn drain_outputs(&mut self) -> Result<()> {
        self.outputs.iter_mut().for_each(OutputRelay::start_draining);
        while self.is_output_open() {
            let mut poll = PollSet::default();
            for output in self.outputs.iter().filter(|output| output.is_unfinished()) {
                poll.add(output.poll_fd());
            }
            poll.add(Some(PollFd::new(&self.signals, PollFlags::IN)));
            poll.wait(&[])?;
            if self.signals.take().is_some_and(|signal| TERMINATING_SIGNALS.contains(&signal)) {
                break;
            }
            self.outputs.iter_mut().for_each(OutputRelay::advance);
        }
        Ok(())
    }

    fn raw_error_tail(&self) -> &[u8] {
        self.outputs.last().map_or(&[], OutputRelay::tail)
    }

    /// The end of what the command wrote to standard error, without a terminal's control sequences.
    pub fn error_tail(&self) -> String {
        display::plain_text(self.raw_error_tail())
    }

    /// The output pipes that are still open, because the command left a process running that holds them.
    pub fn take_open_pipes(&mut self) -> Vec<OwnedFd> {
        self.outputs.iter_mut().filter_map(OutputRelay::take_pipe).collect()
    }
}
