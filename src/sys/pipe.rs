//! Holds bytes on their way from one socket to another. On Linux they are never copied into this process.

use super::net::NO_SIGPIPE;
use rustix::io::Result;
use std::os::fd::AsFd;

#[cfg(target_os = "linux")]
pub type Pipe = Spliced;
#[cfg(target_os = "macos")]
pub type Pipe = Copied;

/// What a kernel gives a pipe by default.
const USUAL_BYTES: usize = 64 << 10;

#[cfg(target_os = "linux")]
pub struct Spliced {
    read: std::os::fd::OwnedFd,
    write: std::os::fd::OwnedFd,
}

#[cfg(target_os = "linux")]
impl Spliced {
    /// With no `size` it has the usual one.
    pub fn new(size: Option<usize>) -> Result<Self> {
        use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
        let (read, write) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        if let Some(size) = size {
            super::best_effort(fcntl_setpipe_size(&write, size), "a smaller pipe is only slower");
        }
        Ok(Self { read, write })
    }

    /// Takes at most `wanted` bytes into the empty pipe, and returns how many. 0 is the end of the stream.
    pub fn fill(&mut self, from: impl AsFd, wanted: usize) -> Result<usize> {
        rustix::pipe::splice(from, None, &self.write, None, wanted, rustix::pipe::SpliceFlags::NONBLOCK)
    }

    /// Sends some of the `held` bytes that are left, and returns how many.
    pub fn drain(&mut self, to: impl AsFd, held: usize) -> Result<usize> {
        rustix::pipe::splice(&self.read, None, to, None, held, rustix::pipe::SpliceFlags::NONBLOCK)
    }
}

/// The same, for a kernel with no `splice`.
pub struct Copied {
    bytes: Vec<u8>,
    filled: usize,
}

impl Copied {
    pub fn new(size: Option<usize>) -> Result<Self> {
        Ok(Self { bytes: vec![0; size.unwrap_or(USUAL_BYTES)], filled: 0 })
    }

    pub fn fill(&mut self, from: impl AsFd, wanted: usize) -> Result<usize> {
        let room = wanted.min(self.bytes.len());
        self.filled = rustix::io::read(from, &mut self.bytes[..room])?;
        Ok(self.filled)
    }

    pub fn drain(&mut self, to: impl AsFd, held: usize) -> Result<usize> {
        rustix::net::send(to, &self.bytes[self.filled - held..self.filled], NO_SIGPIPE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    #[test]
    fn a_copying_pipe_takes_what_is_wanted_and_resumes_a_send() {
        let ((mut source, from), (to, mut sink)) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        source.write_all(b"abcdef").unwrap();
        drop(source);
        let mut pipe = Copied::new(Some(4)).unwrap();
        assert_eq!((pipe.fill(&from, 9), pipe.drain(&to, 1)), (Ok(4), Ok(1)));
        assert_eq!((pipe.fill(&from, 1), pipe.drain(&to, 1)), (Ok(1), Ok(1)));
        assert_eq!((pipe.fill(&from, 9), pipe.fill(&from, 9)), (Ok(1), Ok(0)));
        drop(to);
        let mut sent = String::new();
        sink.read_to_string(&mut sent).unwrap();
        assert_eq!(sent, "de");
    }
}
