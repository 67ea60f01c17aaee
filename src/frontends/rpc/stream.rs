//! Reading messages from a stream, and writing them to standard output.

use super::message::{INVALID_REQUEST, Message, failure, to_line};
use crate::frontends::print;
use crate::protocol::limits::{CLOSING_GRACE, MESSAGE_BYTES};
use rustix::io::Errno;
use serde_json::Value;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

const READ_SIZE: usize = 64 << 10;

/// Splits bytes into messages, in bounded memory.
#[derive(Default)]
pub struct MessageReader {
    line: Vec<u8>,
    /// The current line is over the limit, so the rest of it is being thrown away.
    is_too_long: bool,
    has_ended: bool,
}

impl MessageReader {
    /// Reads once from `source`, which must be ready, and returns the messages that are now complete.
    pub fn read(&mut self, source: impl AsFd) -> Vec<Message> {
        let mut buffer = [MaybeUninit::uninit(); READ_SIZE];
        match rustix::io::read(source, &mut buffer) {
            Ok((bytes, _)) if !bytes.is_empty() => self.feed(bytes),
            Err(Errno::AGAIN | Errno::INTR) => Vec::new(),
            _ => {
                self.has_ended = true;
                // The last line need not end with a newline.
                self.feed(b"\n")
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Message> {
        let mut messages = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.is_too_long |= self.line.len() + piece.len() > MESSAGE_BYTES;
            if self.is_too_long {
                self.line = Vec::new();
            } else {
                self.line.extend(piece);
            }
            if !piece.ends_with(b"\n") {
                break;
            }
            let line = std::mem::take(&mut self.line);
            if std::mem::take(&mut self.is_too_long) {
                let fault = format!("the message is over the limit of {MESSAGE_BYTES} bytes");
                messages.push(Message::Invalid(failure(&Value::Null, INVALID_REQUEST, fault)));
            } else if !line.trim_ascii().is_empty() {
                messages.push(Message::parse(line));
            }
        }
        messages
    }
}

/// A server's standard input. Once it closes, the calls still under way get `CLOSING_GRACE` to finish.
#[derive(Default)]
pub struct ServerInput {
    reader: MessageReader,
    exit_deadline: Option<Instant>,
}

impl ServerInput {
    /// The descriptor to wait on, until it has closed.
    pub fn fd(&self) -> Option<BorrowedFd<'static>> {
        (!self.is_closed()).then(rustix::stdio::stdin)
    }

    pub fn read(&mut self) -> Vec<Message> {
        let messages = self.reader.read(std::io::stdin());
        if self.is_closed() {
            self.exit_deadline = Some(Instant::now() + CLOSING_GRACE);
        }
        messages
    }

    pub fn is_closed(&self) -> bool {
        self.reader.has_ended()
    }

    /// When the server must exit. There is none while the input is open.
    pub fn exit_deadline(&self) -> Option<Instant> {
        self.exit_deadline
    }

    pub fn is_past_deadline(&self) -> bool {
        self.exit_deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

/// A server's standard output, which carries nothing but messages.
#[derive(Default)]
pub struct ServerOutput {
    is_closed: bool,
}

impl ServerOutput {
    pub fn send(&mut self, message: &Value) {
        self.send_line(&to_line(message));
    }

    pub fn send_line(&mut self, line: &[u8]) {
        self.is_closed |= print::try_bytes(line).is_err();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }
}
