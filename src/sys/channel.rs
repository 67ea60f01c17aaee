//! Bounded JSON frames, with descriptors attached, over a Unix stream socket.
//!
//! A frame is a little-endian `u32` length, one byte that counts its descriptors, and that many bytes of JSON.

use super::wait;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

/// The largest frame that any channel carries.
pub const MAX_FRAME: usize = 32 << 20;
/// How many unsent bytes may be queued for a peer that has stopped reading.
const MAX_BACKLOG: usize = 64 << 20;
const MAX_FDS: usize = 4;
const HEADER: usize = 5;
const READ_SIZE: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error("the other end closed the connection")]
    Closed,
    #[error("a frame of {size} bytes is over the limit of {limit} bytes")]
    TooLarge { size: usize, limit: usize },
    #[error("a frame is malformed: {0}")]
    Malformed(String),
    #[error("the other end has left more than {MAX_BACKLOG} bytes unread")]
    Stalled,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Errno> for ChannelError {
    fn from(errno: Errno) -> Self {
        if matches!(errno, Errno::PIPE | Errno::CONNRESET) { Self::Closed } else { Self::Io(errno.into()) }
    }
}

/// A message with the descriptors that travelled with it.
pub type Received<T> = (T, Vec<OwnedFd>);

/// One complete frame at the start of a buffer.
pub struct Frame<'a> {
    pub body: &'a [u8],
    /// How many descriptors belong to the frame.
    pub fds: usize,
}

/// Finds the first frame in `bytes`, or `None` while it is incomplete.
pub fn parse_frame(bytes: &[u8], limit: usize) -> Result<Option<Frame<'_>>, ChannelError> {
    let Some(&[a, b, c, d, fds]) = bytes.first_chunk::<HEADER>() else { return Ok(None) };
    let size = u32::from_le_bytes([a, b, c, d]) as usize;
    if size > limit {
        return Err(ChannelError::TooLarge { size, limit });
    }
    Ok(bytes.get(HEADER..HEADER + size).map(|body| Frame { body, fds: fds.into() }))
}

struct PendingWrite {
    bytes: Vec<u8>,
    sent: usize,
    fds: Vec<OwnedFd>,
}

/// One end of a connection. No method blocks except those that take a deadline.
pub struct Channel {
    socket: OwnedFd,
    limit: usize,
    inbox: Vec<u8>,
    inbox_fds: VecDeque<OwnedFd>,
    outbox: VecDeque<PendingWrite>,
    /// The unsent bytes in `outbox`.
    backlog: usize,
}

impl Channel {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        let (inbox, inbox_fds, outbox) = Default::default();
        Self { socket: socket.into(), limit: MAX_FRAME, inbox, inbox_fds, outbox, backlog: 0 }
    }

    /// A channel and the descriptor of its other end.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self::new(ours), theirs.into()))
    }

    /// Lowers the size of frame that this end accepts.
    pub fn accepting_at_most(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Queues a frame and sends as much as the socket takes.
    pub fn send(&mut self, message: &impl Serialize, fds: Vec<OwnedFd>) -> Result<(), ChannelError> {
        self.queue(message, fds)?;
        self.flush()
    }

    /// Queues a frame to leave with the next one.
    pub fn queue(&mut self, message: &impl Serialize, fds: Vec<OwnedFd>) -> Result<(), ChannelError> {
        let mut bytes = vec![0; HEADER];
        serde_json::to_writer(&mut bytes, message).map_err(|error| ChannelError::Malformed(error.to_string()))?;
        let size = bytes.len() - HEADER;
        if size > MAX_FRAME {
            return Err(ChannelError::TooLarge { size, limit: MAX_FRAME });
        }
        if self.backlog > MAX_BACKLOG {
            return Err(ChannelError::Stalled);
        }
        bytes[..4].copy_from_slice(&(size as u32).to_le_bytes());
        bytes[4] = fds.len() as u8;
        self.backlog += bytes.len();
        match self.outbox.back_mut() {
            // Small frames share one `sendmsg`. Descriptors may then arrive with an earlier frame's bytes, which is
            // harmless: the receiver queues them, and each frame's header says how many are its own.
            Some(last) if last.sent == 0 && last.fds.is_empty() && last.bytes.len() < READ_SIZE => {
                last.bytes.extend(bytes);
                last.fds = fds;
            }
            _ => self.outbox.push_back(PendingWrite { bytes, sent: 0, fds }),
        }
        Ok(())
    }

    /// Sends as much of the queue as the socket takes.
    pub fn flush(&mut self) -> Result<(), ChannelError> {
        while let Some(next) = self.outbox.front_mut() {
            let fds: Vec<BorrowedFd<'_>> = next.fds.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&fds)) {
                return Err(ChannelError::Malformed("too many descriptors".into()));
            }
            let data = [IoSlice::new(&next.bytes[next.sent..])];
            let sent = match sendmsg(&self.socket, &data, &mut control, SendFlags::DONTWAIT | super::net::NO_SIGPIPE) {
                Ok(sent) => sent,
                Err(Errno::AGAIN) => break,
                Err(errno) => return Err(errno.into()),
            };
            next.fds.clear();
            next.sent += sent;
            self.backlog -= sent;
            if next.sent == next.bytes.len() {
                self.outbox.pop_front();
            }
        }
        Ok(())
    }

    /// Whether anything queued is still unsent.
    pub fn has_backlog(&self) -> bool {
        self.backlog > 0
    }

    /// What to wait for before calling `flush` and `receive` again.
    pub fn interest(&self) -> PollFlags {
        if self.has_backlog() { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN }
    }

    /// The next frame, or `None` when it has not fully arrived.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<Received<T>>, ChannelError> {
        loop {
            if let Some(frame) = parse_frame(&self.inbox, self.limit)? {
                if frame.fds > self.inbox_fds.len() {
                    return Err(ChannelError::Malformed("its descriptors are missing".into()));
                }
                let message = serde_json::from_slice(frame.body);
                let (size, fds) = (frame.body.len(), frame.fds);
                self.inbox.drain(..HEADER + size);
                self.inbox.shrink_to(READ_SIZE);
                let fds = self.inbox_fds.drain(..fds).collect();
                return Ok(Some((message.map_err(|error| ChannelError::Malformed(error.to_string()))?, fds)));
            }
            if !self.fill()? {
                return Ok(None);
            }
        }
    }

    /// Reads from the socket once. Returns false if nothing was waiting.
    fn fill(&mut self) -> Result<bool, ChannelError> {
        let mut buffer = [0; READ_SIZE];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        #[cfg(target_os = "linux")]
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        // No frame has a descriptor there.
        #[cfg(target_os = "macos")]
        let flags = RecvFlags::DONTWAIT;
        let got = match recvmsg(&self.socket, &mut [IoSliceMut::new(&mut buffer)], &mut control, flags) {
            Ok(got) if got.bytes == 0 => return Err(ChannelError::Closed),
            Ok(got) => got,
            Err(Errno::AGAIN) => return Ok(false),
            Err(errno) => return Err(errno.into()),
        };
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.inbox_fds.extend(fds);
            }
        }
        if got.flags.contains(ReturnFlags::CTRUNC) || self.inbox_fds.len() > 4 * MAX_FDS {
            return Err(ChannelError::Malformed("too many descriptors".into()));
        }
        self.inbox.extend_from_slice(&buffer[..got.bytes]);
        Ok(true)
    }

    /// Sends a frame and everything queued before it.
    pub fn send_by(&mut self, message: &impl Serialize, fds: Vec<OwnedFd>, by: Instant) -> Result<(), ChannelError> {
        self.send(message, fds)?;
        self.flush_by(by)
    }

    pub fn flush_by(&mut self, deadline: Instant) -> Result<(), ChannelError> {
        while self.has_backlog() {
            wait::ready(&self.socket, PollFlags::OUT, Some(deadline))?;
            self.flush()?;
        }
        Ok(())
    }

    /// Waits for the next frame. With no deadline the wait ends when the peer does.
    pub fn receive_by<T: DeserializeOwned>(&mut self, deadline: Option<Instant>) -> Result<Received<T>, ChannelError> {
        loop {
            if let Some(received) = self.receive()? {
                return Ok(received);
            }
            self.flush()?;
            wait::ready(&self.socket, self.interest(), deadline)?;
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Leaves it to the kernel to close `fds`. Closing an inotify descriptor waits for several milliseconds, even at exit.
///
/// They are sent to a socket together with that socket itself, which makes garbage that a kernel thread collects.
pub fn close_in_background(mut fds: Vec<OwnedFd>) {
    if let Ok((mut sender, receiver)) = Channel::pair() {
        fds.push(receiver);
        super::best_effort(sender.send(&(), fds), "they are then closed here");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_keep_their_own_descriptors() {
        let (mut sender, other) = Channel::pair().unwrap();
        let mut receiver = Channel::new(other);
        let (read, write) = rustix::pipe::pipe().unwrap();
        sender.queue(&"plain", vec![]).unwrap();
        sender.send(&"with two", vec![read, write]).unwrap();
        let counts: Vec<_> =
            std::iter::from_fn(|| receiver.receive::<String>().unwrap()).map(|(text, fds)| (text, fds.len())).collect();
        assert_eq!(counts, [("plain".into(), 0), ("with two".into(), 2)]);
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_header_alone() {
        assert!(matches!(parse_frame(&[11, 0, 0, 0, 0], 10), Err(ChannelError::TooLarge { size: 11, limit: 10 })));
        assert!(matches!(parse_frame(&[10, 0, 0, 0, 0], 10), Ok(None)));
    }
}
