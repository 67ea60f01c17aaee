//! One of a command's output streams, on its way to the caller.

use crate::sandbox::TAIL_BYTES;
use crate::sys::{self, best_effort};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;
use rustix::io::{Errno, ReadWriteFlags};
use rustix::pipe::{PipeFlags, SpliceFlags};
use std::io::{self, IoSlice};
use std::os::fd::{BorrowedFd, OwnedFd};

const CHUNK: usize = 1 << 20;
const DEFAULT_PIPE_BYTES: usize = 64 << 10;

pub struct Output {
    from: Option<OwnedFd>,
    to: BorrowedFd<'static>,
    /// The destination is a pipe or socket, whose reader may stall.
    may_stall: bool,
    /// Pages move from pipe to pipe with no copy.
    splices: bool,
    is_stalled: bool,
    unsent: Vec<u8>,
    tail: Option<Vec<u8>>,
    moved: usize,
    /// Once the command has ended: how much more to read, since what it left running may never stop writing.
    allowance: Option<usize>,
}

impl Output {
    pub fn new(from: OwnedFd, to: BorrowedFd<'static>, keeps_tail: bool) -> io::Result<Self> {
        let kind = sys::dir::kind(&rustix::fs::fstat(to)?);
        Ok(Self {
            from: Some(from),
            to,
            may_stall: matches!(kind, FileType::Fifo | FileType::Socket),
            splices: kind == FileType::Fifo && !keeps_tail,
            is_stalled: false,
            unsent: Vec::new(),
            tail: keeps_tail.then(Vec::new),
            moved: 0,
            allowance: None,
        })
    }

    /// Returns the end for the command, too.
    pub fn pipe(to: BorrowedFd<'static>, keeps_tail: bool) -> io::Result<(Self, OwnedFd)> {
        let (read, write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&read, true)?;
        Ok((Self::new(read, to, keeps_tail)?, write))
    }

    pub fn wait(&self) -> Option<PollFd<'_>> {
        if self.is_stalled || !self.unsent.is_empty() || self.allowance.is_some() {
            return Some(PollFd::from_borrowed_fd(self.to, PollFlags::OUT));
        }
        self.from.as_ref().map(|from| PollFd::new(from, PollFlags::IN))
    }

    pub fn wind_up(&mut self) {
        self.allowance = Some(CHUNK + DEFAULT_PIPE_BYTES);
        self.advance();
    }

    pub fn is_unfinished(&self) -> bool {
        !self.unsent.is_empty() || (self.from.is_some() && self.allowance != Some(0))
    }

    pub fn tail(&self) -> &[u8] {
        self.tail.as_deref().map_or(&[], |tail| &tail[tail.len().saturating_sub(TAIL_BYTES)..])
    }

    pub fn take_pipe(&mut self) -> Option<OwnedFd> {
        self.from.take().filter(|from| !rustix::termios::isatty(from))
    }

    pub fn advance(&mut self) {
        // When the caller's reader has gone, closing the pipe tells the command as it would have been told.
        if self.step().is_err() {
            (self.from, self.is_stalled) = (None, false);
            self.unsent.clear();
        }
    }

    fn step(&mut self) -> Result<(), Errno> {
        if let Some(from) = self.from.as_ref().filter(|_| self.unsent.is_empty() && self.allowance != Some(0)) {
            let taken = if self.splices {
                rustix::pipe::splice(from, None, self.to, None, CHUNK, SpliceFlags::NONBLOCK)
            } else {
                self.unsent.reserve(DEFAULT_PIPE_BYTES);
                rustix::io::read(from, rustix::buffer::spare_capacity(&mut self.unsent))
            };
            self.is_stalled = self.splices && taken == Err(Errno::AGAIN) && rustix::io::ioctl_fionread(from)? > 0;
            match taken {
                Ok(0) => return Err(Errno::PIPE),
                Ok(size) => self.note(size),
                Err(Errno::AGAIN) if self.is_stalled || self.allowance.is_none() => {}
                // A full destination hides the end of the source from `splice`.
                Err(Errno::AGAIN) if sys::wait::is_readable(from) => {}
                Err(Errno::AGAIN) => self.allowance = Some(0),
                Err(errno) => return Err(errno),
            }
        }
        self.send()
    }

    fn note(&mut self, size: usize) {
        self.allowance = self.allowance.map(|left| left.saturating_sub(size));
        if let Some(from) = self.from.as_ref().filter(|_| self.moved < CHUNK && self.moved + size >= CHUNK) {
            best_effort(rustix::pipe::fcntl_setpipe_size(from, CHUNK), "a smaller pipe is only slower");
            best_effort(rustix::pipe::fcntl_setpipe_size(self.to, CHUNK), "a smaller pipe is only slower");
        }
        self.moved = self.moved.saturating_add(size);
        if let Some(tail) = &mut self.tail {
            tail.extend(&self.unsent[self.unsent.len().saturating_sub(TAIL_BYTES)..]);
            if tail.len() > 4 * TAIL_BYTES {
                tail.drain(..tail.len() - TAIL_BYTES);
            }
        }
    }

    /// Never blocks on a stalled reader, which would keep signals from the command.
    fn send(&mut self) -> Result<(), Errno> {
        if self.unsent.is_empty() {
            return Ok(());
        }
        let sent = match self.may_stall {
            false => rustix::io::write(self.to, &self.unsent),
            true => {
                match rustix::io::pwritev2(self.to, &[IoSlice::new(&self.unsent)], u64::MAX, ReadWriteFlags::NOWAIT) {
                    Err(Errno::OPNOTSUPP)
                        if sys::wait::ready(self.to, PollFlags::OUT, Some(std::time::Instant::now())).is_err() =>
                    {
                        Ok(0)
                    }
                    Err(Errno::OPNOTSUPP) => {
                        rustix::io::write(self.to, &self.unsent[..self.unsent.len().min(rustix::pipe::PIPE_BUF)])
                    }
                    other => other,
                }
            }
        };
        match sent {
            Ok(sent) => drop(self.unsent.drain(..sent)),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
        Ok(())
    }
}
