//! Copies the caller's standard input to a command, and takes no more of it than the command reads.
//!
//! In `while read line; do realm exec -- echo "$line"; done`, the rest of the input belongs to the loop.

use super::terminal;
use crate::sys::{self, best_effort};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, SeekFrom};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags};
use rustix::stdio::stdin;
use rustix::termios::LocalModes;
use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

const PAGE: usize = 4096;
/// A command that has read this much from a pipe is assumed to want the rest, which is then copied in bulk.
const PEEK_LIMIT: usize = 64 << 10;
const CHUNK: usize = 256 << 10;
/// Ctrl-D, which is how a terminal is told that its input has ended.
const END_OF_INPUT: &[u8] = b"\x04";
/// How often to look again at a terminal that another program is using.
const RECHECK_INTERVAL: Duration = Duration::from_millis(200);

enum InputMode {
    /// Standard input is a pipe. `tee` copies a page to the command without consuming it, and the page is consumed only
    /// once the command has read it.
    Peek {
        /// Bytes copied to the command, and not consumed yet.
        offered: usize,
        consumed: usize,
    },
    /// Standard input is read ahead. If it is a file, seeking back later returns what the command did not read.
    Bulk,
    /// Standard input is a terminal, but the command has pipes. A pager, as in `realm exec -- ls | less`, may be reading
    /// the same terminal.
    SharedTerminal,
    /// Keys go to the command's pseudo-terminal.
    Pty,
}

pub struct InputRelay {
    /// The command's pipe or terminal, until the input has ended.
    destination: Option<OwnedFd>,
    /// A copy of the command's end of the pipe, kept to ask how much the command has left unread.
    command_end: Option<OwnedFd>,
    mode: InputMode,
    /// Read from standard input, and not yet written. A command takes it from the front, a little at a time.
    unsent: VecDeque<u8>,
}

impl InputRelay {
    /// Makes a pipe. Returns the relay that writes it and the end for the command, or `None` if standard input is
    /// /dev/null.
    pub fn pipe() -> std::io::Result<Option<(Self, OwnedFd)>> {
        let stat = rustix::fs::fstat(stdin())?;
        let dev_null = rustix::fs::makedev(1, 3);
        let mode = match sys::dir::kind(&stat) {
            FileType::CharacterDevice if stat.st_rdev == dev_null => return Ok(None),
            FileType::Fifo => InputMode::Peek { offered: 0, consumed: 0 },
            _ if rustix::termios::isatty(stdin()) => InputMode::SharedTerminal,
            _ => InputMode::Bulk,
        };
        let (read, write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&write, true)?;
        if matches!(mode, InputMode::Peek { .. }) {
            // A pipe of one page becomes writable exactly when the command has emptied it.
            rustix::pipe::fcntl_setpipe_size(&write, PAGE)?;
        }
        let relay =
            Self { destination: Some(write), command_end: Some(read.try_clone()?), mode, unsent: VecDeque::new() };
        Ok(Some((relay, read)))
    }

    pub fn pty(pty_master: OwnedFd) -> Self {
        Self { destination: Some(pty_master), command_end: None, mode: InputMode::Pty, unsent: VecDeque::new() }
    }

    /// What to wait for before calling `advance`; or else when to call this again.
    pub fn poll_fd(&self) -> (Option<PollFd<'_>>, Option<Instant>) {
        let Some(destination) = &self.destination else { return (None, None) };
        let waits_for_command = !self.unsent.is_empty() || matches!(self.mode, InputMode::Peek { offered: 1.., .. });
        if waits_for_command {
            (Some(PollFd::new(destination, PollFlags::OUT)), None)
        } else if matches!(self.mode, InputMode::SharedTerminal) && !may_read_terminal() {
            (None, Some(Instant::now() + RECHECK_INTERVAL))
        } else {
            (Some(PollFd::from_borrowed_fd(stdin(), PollFlags::IN)), None)
        }
    }

    /// Moves some input. At its end, or on an error, this ends the command's input too. `rewrite` may give other bytes for
    /// one read of keys.
    pub fn advance(&mut self, rewrite: impl FnOnce(&[u8]) -> Option<Vec<u8>>) {
        if let Ok(()) | Err(Errno::AGAIN | Errno::INTR) = self.transfer(rewrite) {
            return;
        }
        // Dropping the destination is enough to end a pipe.
        if let (Some(pty_master), InputMode::Pty) = (self.destination.take(), &self.mode) {
            best_effort(rustix::io::write(pty_master, END_OF_INPUT), "the command may have ended");
        }
    }

    /// Fails with `EPIPE` at the end of standard input.
    fn transfer(&mut self, rewrite: impl FnOnce(&[u8]) -> Option<Vec<u8>>) -> Result<(), Errno> {
        let Some(destination) = &self.destination else { return Ok(()) };
        let nonzero = |size| if size == 0 { Err(Errno::PIPE) } else { Ok(size) };
        match &mut self.mode {
            InputMode::Peek { offered: offered @ 0, .. } => {
                *offered = nonzero(rustix::pipe::tee(stdin(), destination, PAGE, SpliceFlags::NONBLOCK)?)?;
            }
            // The pipe is writable again, so the command has read the page that it was offered.
            InputMode::Peek { offered, consumed } => {
                *consumed += consume(std::mem::take(offered));
                if *consumed >= PEEK_LIMIT {
                    best_effort(rustix::pipe::fcntl_setpipe_size(destination, CHUNK), "a smaller pipe is only slower");
                    self.mode = InputMode::Bulk;
                }
            }
            InputMode::SharedTerminal if self.unsent.is_empty() && !may_read_terminal() => {}
            InputMode::Bulk | InputMode::SharedTerminal | InputMode::Pty => {
                if self.unsent.is_empty() {
                    let mut read = Vec::from(std::mem::take(&mut self.unsent));
                    read.reserve(CHUNK);
                    nonzero(rustix::io::read(stdin(), rustix::buffer::spare_capacity(&mut read))?)?;
                    let rewritten = matches!(self.mode, InputMode::Pty).then(|| rewrite(&read)).flatten();
                    self.unsent = rewritten.unwrap_or(read).into();
                }
                let written = rustix::io::write(destination, self.unsent.as_slices().0)?;
                self.unsent.drain(..written);
            }
        }
        Ok(())
    }

    /// Leaves what the command did not read for the caller's next command, where the kind of input allows that.
    pub fn give_back_unread(self) {
        let unread = self.command_end.and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0) as usize;
        match self.mode {
            InputMode::Peek { offered, .. } => drop(consume(offered.saturating_sub(unread))),
            InputMode::Bulk => {
                let read_ahead = (unread + self.unsent.len()) as i64;
                best_effort(rustix::fs::seek(stdin(), SeekFrom::Current(-read_ahead)), "only files can seek");
            }
            InputMode::SharedTerminal | InputMode::Pty => {}
        }
    }
}

/// Reads and drops at most `size` bytes of standard input, which is at most a page. Returns how many there were.
fn consume(size: usize) -> usize {
    // Another reader of the same pipe may have taken the bytes first, and a read would then block.
    if size > 0 && sys::wait::is_readable(stdin()) {
        rustix::io::read(stdin(), &mut [0; PAGE][..size]).unwrap_or(0)
    } else {
        0
    }
}

/// A background job that reads its terminal is stopped. A terminal that is not in line mode is in use by a pager.
fn may_read_terminal() -> bool {
    terminal::is_foreground()
        && rustix::termios::tcgetattr(stdin()).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
}
