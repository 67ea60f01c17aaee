//! Standing in for a command that runs in a sandbox: its streams, its terminal and its signals.
//!
//! The command never gets the caller's own descriptors. With those it could type into the caller's terminal, write
//! to a shell's input, or keep a pipe open after it has exited.

mod input;
mod output;
mod terminal;

use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::protocol::runner::Stdio;
use crate::sys::channel::Channel;
use crate::sys::signal::{self, Signals};
use crate::sys::{best_effort, wait};
use input::Input;
use libc::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};
use output::Output;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;
use std::io::{stderr, stdout};
use std::os::fd::OwnedFd;
use terminal::Terminal;
pub use terminal::is_interactive;

const FORWARDED: [i32; 10] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT];

pub enum CommandEvent<T> {
    Terminal(OwnedFd),
    Ended(T),
}

/// Whoever runs the command: the daemon, or a sandbox's runner.
pub trait Remote {
    type End;
    fn channel(&self) -> &Channel;
    fn signal(&mut self, signal: i32) -> Result<()>;
    fn next(&mut self) -> Result<Option<CommandEvent<Self::End>>>;
    /// A second channel, whose having something to say is also a reason to call `next`.
    fn side_channel(&self) -> Option<&Channel> {
        None
    }
}

pub struct Relay {
    signals: Signals,
    input: Option<Input>,
    /// Standard error comes last.
    outputs: Vec<Output>,
    terminal: Option<Terminal>,
}

impl Relay {
    /// Returns what to start the command with, too.
    pub fn new(wants_terminal: bool) -> Result<(Self, Stdio, Vec<OwnedFd>)> {
        let caught: Vec<i32> = FORWARDED.into_iter().filter(|&number| !signal::is_ignored(number)).collect();
        let mut relay = Self {
            signals: Signals::catch(&caught).doing("catch signals")?,
            input: None,
            outputs: Vec::new(),
            terminal: None,
        };
        if wants_terminal {
            let size = terminal::size();
            return Ok((relay, Stdio::Terminal { rows: size.ws_row, columns: size.ws_col }, Vec::new()));
        }
        let fds = relay.open_pipes().doing("make pipes")?;
        Ok((relay, Stdio::Pipes, fds))
    }

    fn open_pipes(&mut self) -> std::io::Result<Vec<OwnedFd>> {
        let (out, errors) = (rustix::fs::fstat(stdout())?, rustix::fs::fstat(stderr())?);
        // Streams that go to one place share a pipe, which keeps their order.
        let is_merged = (out.st_dev, out.st_ino) == (errors.st_dev, errors.st_ino);
        let (first, output) = Output::pipe(rustix::stdio::stdout(), is_merged)?;
        self.outputs.push(first);
        let errors = if is_merged {
            output.try_clone()?
        } else {
            let (second, errors) = Output::pipe(rustix::stdio::stderr(), true)?;
            self.outputs.push(second);
            errors
        };
        let mut fds = vec![output, errors];
        if let Some((input, theirs)) = Input::pipe()? {
            self.input = Some(input);
            fds.push(theirs);
        }
        Ok(fds)
    }

    /// Relays until the command has ended and its output is delivered.
    pub fn run<R: Remote>(&mut self, remote: &mut R) -> Result<R::End> {
        let end = self.until_end(remote);
        self.input.take().into_iter().for_each(Input::give_back_unread);
        self.outputs.iter_mut().for_each(Output::wind_up);
        while self.outputs.iter().any(Output::is_unfinished) {
            let mut fds: Vec<PollFd<'_>> =
                self.outputs.iter().filter(|output| output.is_unfinished()).filter_map(Output::wait).collect();
            fds.push(PollFd::new(&self.signals, PollFlags::IN));
            wait::any(&mut fds, None).doing("wait")?;
            if self.signals.take().is_some_and(|signal| [SIGINT, SIGTERM, SIGHUP, SIGQUIT].contains(&signal)) {
                break;
            }
            self.outputs.iter_mut().for_each(Output::advance);
        }
        if let Some(terminal) = self.terminal.take() {
            terminal.close(self.outputs.last().map_or(&[], Output::tail));
        }
        end
    }

    fn until_end<R: Remote>(&mut self, remote: &mut R) -> Result<R::End> {
        loop {
            let mut fds = vec![
                PollFd::new(remote.channel(), remote.channel().interest()),
                PollFd::new(&self.signals, PollFlags::IN),
            ];
            fds.extend(self.outputs.iter().filter_map(Output::wait));
            let (input, again) = self.input.as_ref().map_or((None, None), Input::wait);
            let has_input = input.is_some();
            fds.extend(input);
            fds.extend(remote.side_channel().map(|side| PollFd::new(side, PollFlags::IN)));
            wait::any(&mut fds, again).doing("wait")?;
            let mut ready = fds.iter().map(|fd| !fd.revents().is_empty()).collect::<Vec<_>>().into_iter();
            let mut is_ready = || ready.next() == Some(true);
            let (spoke, signalled) = (is_ready(), is_ready());
            self.outputs.iter_mut().filter(|output| output.wait().is_some() && is_ready()).for_each(Output::advance);
            if let Some(input) = self.input.as_mut().filter(|_| has_input && is_ready()) {
                input.advance();
            }
            let spoke = spoke || is_ready();
            if let Some(signal) = signalled.then(|| self.signals.take()).flatten() {
                self.pass_on(signal, remote)?;
            }
            while let Some(happening) = if spoke { remote.next()? } else { None } {
                match happening {
                    CommandEvent::Ended(end) => return Ok(end),
                    CommandEvent::Terminal(control) => self.take_terminal(control).doing("set up the terminal")?,
                }
            }
        }
    }

    fn take_terminal(&mut self, control: OwnedFd) -> std::io::Result<()> {
        rustix::io::ioctl_fionbio(&control, true)?;
        self.input = Some(Input::terminal(control.try_clone()?));
        self.outputs = vec![Output::new(control.try_clone()?, rustix::stdio::stdout(), true)?];
        self.terminal = Some(Terminal::open(control));
        Ok(())
    }

    fn pass_on(&mut self, signal: i32, remote: &mut impl Remote) -> Result<()> {
        match (signal, &mut self.terminal) {
            (SIGWINCH, Some(terminal)) => terminal.resize(),
            (SIGTSTP, terminal) => {
                // The command's process group has no shell above it, so the kernel would ignore a mere SIGTSTP.
                remote.signal(SIGSTOP)?;
                terminal.iter_mut().for_each(Terminal::restore);
                best_effort(
                    rustix::process::kill_process(rustix::process::getpid(), Signal::STOP),
                    "a process may always signal itself",
                );
                terminal.iter_mut().for_each(Terminal::make_raw);
            }
            _ => remote.signal(signal)?,
        }
        Ok(())
    }

    /// The end of what the command wrote to standard error, without a terminal's control sequences.
    pub fn error_tail(&self) -> String {
        let text = String::from_utf8_lossy(self.outputs.last().map_or(&[], Output::tail));
        let mut pieces = text.split("\x1b[");
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |plain, piece| {
            plain + piece.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest)
        })
    }

    /// The pipes that a process left running still holds.
    pub fn open_pipes_left(&mut self) -> Vec<OwnedFd> {
        self.outputs.iter_mut().filter_map(Output::take_pipe).collect()
    }
}
