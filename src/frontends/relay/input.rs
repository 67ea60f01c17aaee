//! The caller's standard input, on its way to a command, taking no more of it than the command reads.

use crate::sys::{self, best_effort};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, SeekFrom};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags};
use rustix::stdio::stdin;
use rustix::termios::LocalModes;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

const PAGE: usize = 4096;
/// A command that has read this much is taken to want the rest.
const CAREFUL_BYTES: usize = 64 << 10;
const CHUNK: usize = 256 << 10;
const END_OF_INPUT: &[u8] = b"\x04";
/// How often to look again at a terminal that another program is using.
const RECHECK: Duration = Duration::from_millis(200);

enum Way {
    /// From a pipe: a page is shown to the command, and taken from the caller only once the command has read it.
    Peek {
        shown: usize,
        taken: usize,
    },
    Copy,
    /// From a terminal that the command does not own, and which a pager may be reading.
    Lines,
    /// To the command's terminal.
    Keys,
}

pub struct Input {
    to: Option<OwnedFd>,
    /// The command's end of the pipe, to ask how much it has left unread.
    theirs: Option<OwnedFd>,
    way: Way,
    unsent: Vec<u8>,
}

impl Input {
    /// Returns the end for the command too, or `None` when there is no input.
    pub fn pipe() -> std::io::Result<Option<(Self, OwnedFd)>> {
        let found = rustix::fs::fstat(stdin())?;
        let way = match sys::dir::kind(&found) {
            FileType::CharacterDevice if found.st_rdev == rustix::fs::makedev(1, 3) => return Ok(None),
            FileType::Fifo => Way::Peek { shown: 0, taken: 0 },
            _ if rustix::termios::isatty(stdin()) => Way::Lines,
            _ => Way::Copy,
        };
        let (read, write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&write, true)?;
        if matches!(way, Way::Peek { .. }) {
            // A pipe of one page becomes writable exactly when it has been emptied.
            rustix::pipe::fcntl_setpipe_size(&write, PAGE)?;
        }
        Ok(Some((Self { to: Some(write), theirs: Some(read.try_clone()?), way, unsent: Vec::new() }, read)))
    }

    pub fn terminal(control: OwnedFd) -> Self {
        Self { to: Some(control), theirs: None, way: Way::Keys, unsent: Vec::new() }
    }

    /// What to wait for, or when to ask again.
    pub fn wait(&self) -> (Option<PollFd<'_>>, Option<Instant>) {
        match (&self.to, &self.way) {
            (None, _) => (None, None),
            (Some(to), way) if !self.unsent.is_empty() || matches!(way, Way::Peek { shown: 1.., .. }) => {
                (Some(PollFd::new(to, PollFlags::OUT)), None)
            }
            (_, Way::Lines) if !is_ours_to_read() => (None, Some(Instant::now() + RECHECK)),
            _ => (Some(PollFd::from_borrowed_fd(stdin(), PollFlags::IN)), None),
        }
    }

    pub fn advance(&mut self) {
        if self.step().is_err_and(|errno| !matches!(errno, Errno::AGAIN | Errno::INTR))
            && let (Some(to), Way::Keys) = (self.to.take(), &self.way)
        {
            best_effort(rustix::io::write(to, END_OF_INPUT), "the command may have ended");
        }
    }

    fn step(&mut self) -> Result<(), Errno> {
        let Some(to) = &self.to else { return Ok(()) };
        let some = |size| if size == 0 { Err(Errno::PIPE) } else { Ok(size) };
        match &mut self.way {
            Way::Peek { shown: shown @ 0, .. } => {
                *shown = some(rustix::pipe::tee(stdin(), to, PAGE, SpliceFlags::NONBLOCK)?)?
            }
            Way::Peek { shown, taken } => {
                *taken += consume(std::mem::take(shown));
                if *taken >= CAREFUL_BYTES {
                    best_effort(rustix::pipe::fcntl_setpipe_size(to, CHUNK), "a smaller pipe is only slower");
                    self.way = Way::Copy;
                }
            }
            Way::Lines if self.unsent.is_empty() && !is_ours_to_read() => {}
            _ => {
                if self.unsent.is_empty() {
                    self.unsent.reserve(CHUNK);
                    some(rustix::io::read(stdin(), rustix::buffer::spare_capacity(&mut self.unsent))?)?;
                }
                let sent = rustix::io::write(to, &self.unsent)?;
                self.unsent.drain(..sent);
            }
        }
        Ok(())
    }

    /// Leaves what the command did not read for the caller's next command, where the input allows that.
    pub fn give_back_unread(self) {
        let unread = self.theirs.and_then(|theirs| rustix::io::ioctl_fionread(theirs).ok()).unwrap_or(0) as usize;
        match self.way {
            Way::Peek { shown, .. } => drop(consume(shown.saturating_sub(unread))),
            Way::Copy => best_effort(
                rustix::fs::seek(stdin(), SeekFrom::Current(-((unread + self.unsent.len()) as i64))),
                "only files can seek",
            ),
            Way::Lines | Way::Keys => {}
        }
    }
}

fn consume(size: usize) -> usize {
    // Another reader of the same pipe may have taken them first.
    if size > 0 && sys::wait::is_readable(stdin()) {
        rustix::io::read(stdin(), &mut [0; PAGE][..size]).unwrap_or(0)
    } else {
        0
    }
}

fn is_ours_to_read() -> bool {
    super::terminal::is_foreground()
        && rustix::termios::tcgetattr(stdin()).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
}
