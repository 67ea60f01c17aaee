//! One socket of an inspected connection, with or without TLS. No call on it waits.

use crate::sys::best_effort;
use crate::sys::net::NO_SIGPIPE;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use std::io::{self, BufRead, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

pub struct Stream {
    socket: Arc<TcpStream>,
    tls: Option<rustls::Connection>,
    /// What has arrived, decrypted, and has not been used yet.
    pub input: Vec<u8>,
    /// What is to be sent, as it goes on the wire, and how much of it has been.
    output: Vec<u8>,
    sent: usize,
    pub has_ended: bool,
    has_close_notify: bool,
    closing: Closing,
}

#[derive(Clone, Copy, PartialEq)]
enum Closing {
    Open,
    AfterOutput,
    Closed,
}

impl Stream {
    /// `input` has been read from `socket` already, and `output` is still to be sent on it.
    pub fn new(socket: Arc<TcpStream>, input: Vec<u8>, output: Vec<u8>) -> Self {
        Self {
            socket,
            tls: None,
            input,
            output,
            sent: 0,
            has_ended: false,
            has_close_notify: false,
            closing: Closing::Open,
        }
    }

    /// From here on it speaks TLS, starting with the input that is unused.
    pub fn start_tls(&mut self, tls: impl Into<rustls::Connection>) -> io::Result<()> {
        self.tls.insert(tls.into()).set_buffer_limit(None);
        let unused = std::mem::take(&mut self.input);
        self.take_in(&unused)
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// Whether the peer has hung up without closing its TLS.
    pub fn is_cut_off(&self) -> bool {
        self.tls.is_some() && self.has_ended && !self.has_close_notify
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty()
    }

    /// Reads once. Returns whether anything happened.
    pub fn receive(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        match rustix::io::read(&*self.socket, &mut *buffer) {
            Ok(0) | Err(Errno::CONNRESET) => self.has_ended = true,
            Ok(size) => self.take_in(buffer.get(..size).unwrap_or_default())?,
            Err(Errno::AGAIN) => return Ok(false),
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        Ok(true)
    }

    fn take_in(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            self.input.extend(bytes);
            return Ok(());
        };
        let outcome = loop {
            match tls.process_new_packets() {
                Ok(state) if state.peer_has_closed() => (self.has_ended, self.has_close_notify) = (true, true),
                Ok(_) => {}
                Err(error) => break Err(io::Error::new(ErrorKind::InvalidData, error)),
            }
            let mut reader = tls.reader();
            while let Ok(plain @ [_, ..]) = reader.fill_buf() {
                self.input.extend(plain);
                let size = plain.len();
                reader.consume(size);
            }
            if bytes.is_empty() || self.has_ended {
                break Ok(());
            }
            tls.read_tls(&mut bytes)?;
        };
        self.take_tls_output().and(outcome)
    }

    /// With TLS, nothing of it goes out before the peer's certificate has been checked.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.tls {
            _ if self.closing != Closing::Open => {}
            Some(tls) => tls.writer().write_all(bytes)?,
            None => self.output.extend(bytes),
        }
        self.take_tls_output()
    }

    fn take_tls_output(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.output)?;
        }
        Ok(())
    }

    /// Tells the peer, after what is still to be sent, that no more will come.
    pub fn close(&mut self) -> io::Result<()> {
        if self.closing == Closing::Open {
            self.tls.iter_mut().for_each(|tls| tls.send_close_notify());
            self.closing = Closing::AfterOutput;
        }
        self.take_tls_output()
    }

    /// As `close`, but without closing its TLS.
    pub fn cut_off(&mut self) {
        if self.closing == Closing::Open {
            self.closing = Closing::AfterOutput;
        }
    }

    /// Sends what it can. Returns whether anything happened. After an error, all further output is dropped.
    pub fn flush(&mut self) -> io::Result<bool> {
        let had_output = self.has_output();
        while let Some(rest @ [_, ..]) = self.output.get(self.sent..).filter(|_| self.closing != Closing::Closed) {
            match rustix::net::send(&*self.socket, rest, NO_SIGPIPE) {
                Ok(size) => self.sent += size,
                Err(Errno::AGAIN) => return Ok(false),
                Err(Errno::INTR) => {}
                Err(errno) => {
                    (self.closing, self.output, self.sent) = (Closing::Closed, Vec::new(), 0);
                    return Err(errno.into());
                }
            }
        }
        self.output.clear();
        self.sent = 0;
        if self.closing == Closing::AfterOutput {
            best_effort(self.socket.shutdown(Shutdown::Write), "the peer may have gone");
            self.closing = Closing::Closed;
        }
        Ok(had_output)
    }

    /// What to wait for. `None` if there is nothing, since a socket that has closed would end every wait.
    pub fn poll_fd(&self, wants_input: bool) -> Option<PollFd<'_>> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, wants_input && !self.has_ended);
        flags.set(PollFlags::OUT, self.has_output());
        (!flags.is_empty()).then(|| PollFd::new(&*self.socket, flags))
    }
}
