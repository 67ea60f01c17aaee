//! Moving bytes from one socket to another through a pipe.

use crate::sys::best_effort;
use crate::sys::net::NO_SIGPIPE;
use crate::sys::pipe::Pipe;
use mio::net::TcpStream;
use rustix::io::Errno;
use std::io;

const PIPE_BYTES: usize = 1 << 20;
const BYTES_PER_POLL: usize = 4 << 20;
const SPARE_PIPES: usize = 4;
/// Pipes beyond this many in use keep the default size, which bounds the memory that stalled connections hold.
const LARGE_PIPES: usize = 8;

/// A pool of empty pipes. A flow holds a pipe only while there are bytes in it.
#[derive(Default)]
pub struct Pipes {
    spare: Vec<Pipe>,
    made: usize,
}

impl Pipes {
    fn take(&mut self) -> io::Result<Pipe> {
        if let Some(pipe) = self.spare.pop() {
            return Ok(pipe);
        }
        let pipe = Pipe::new((self.made < LARGE_PIPES).then_some(PIPE_BYTES))?;
        self.made += 1;
        Ok(pipe)
    }

    fn give_back(&mut self, pipe: Pipe) {
        if self.spare.len() < SPARE_PIPES { self.spare.push(pipe) } else { self.made -= 1 }
    }
}

/// What one call of `Flow::pump` did.
#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    Waiting,
    Moved,
    /// It stopped so that other connections get their share, and has more to move.
    Unfinished,
}

/// One direction of a connection.
#[derive(Default)]
pub struct Flow {
    /// Bytes to send before any from the source.
    pub head: Vec<u8>,
    /// How many more bytes may be taken from the source.
    pub byte_limit: Option<u64>,
    /// The pipe, and the number of bytes in it, while the receiver is not ready for them.
    held: Option<(Pipe, usize)>,
    pub has_ended: bool,
}

impl Flow {
    /// Sends what it can of `head`, and returns whether all of it has gone.
    pub fn send_head(&mut self, to: &TcpStream) -> io::Result<bool> {
        while !self.head.is_empty() {
            match rustix::net::send(to, &self.head, NO_SIGPIPE) {
                Ok(sent) => drop(self.head.drain(..sent)),
                Err(Errno::AGAIN) => return Ok(false),
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(true)
    }

    pub fn pump(&mut self, from: &TcpStream, to: &TcpStream, pipes: &mut Pipes) -> io::Result<Transfer> {
        if self.has_ended || !self.send_head(to)? {
            return Ok(Transfer::Waiting);
        }
        let (mut pipe, mut held) = self.held.take().map_or_else(|| pipes.take().map(|pipe| (pipe, 0)), Ok)?;
        let mut moved = 0;
        while moved < BYTES_PER_POLL {
            let step = if held > 0 {
                pipe.drain(to, held).map(|sent| (held, moved) = (held - sent, moved + sent))
            } else if self.byte_limit == Some(0) {
                Err(Errno::AGAIN)
            } else {
                let wanted = self.byte_limit.map_or(PIPE_BYTES, |left| left.min(PIPE_BYTES as u64) as usize);
                pipe.fill(from, wanted).map(|taken| {
                    (held, self.has_ended) = (taken, taken == 0);
                    self.byte_limit = self.byte_limit.map(|left| left - taken as u64);
                })
            };
            match step {
                Ok(()) if self.has_ended => {
                    best_effort(to.shutdown(std::net::Shutdown::Write), "the other direction finds a closed peer");
                    break;
                }
                Ok(()) => {}
                Err(Errno::AGAIN) => break,
                Err(errno) => return Err(errno.into()),
            }
        }
        if held == 0 {
            pipes.give_back(pipe)
        } else {
            self.held = Some((pipe, held))
        }
        Ok(match moved {
            0 => Transfer::Waiting,
            BYTES_PER_POLL.. => Transfer::Unfinished,
            _ => Transfer::Moved,
        })
    }
}
