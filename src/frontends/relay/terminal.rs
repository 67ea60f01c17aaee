//! The caller's terminal, while a command has one of its own.

use crate::frontends::print;
use crate::sys::best_effort;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, OptionalActions, Termios, Winsize};
use std::os::fd::OwnedFd;

/// Back to plain text with a cursor, and with mouse reports and bracketed paste off.
const PLAIN: &[u8] = b"\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1006l\x1b[?2004l";
const ALTERNATE_SCREEN: &str = "\x1b[?1049";

pub fn is_foreground() -> bool {
    termios::tcgetpgrp(stdin()).map_or(true, |group| group == rustix::process::getpgrp())
}

/// Whether a command run directly would have had the terminal to itself.
pub fn is_interactive() -> bool {
    [stdout(), stderr(), stdin()].into_iter().all(termios::isatty) && is_foreground()
}

pub fn size() -> Winsize {
    let known =
        [stdout(), stdin()].into_iter().find_map(|fd| termios::tcgetwinsize(fd).ok().filter(|size| size.ws_col > 0));
    known.unwrap_or(Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 })
}

/// Dropping it restores the caller's modes.
pub struct Terminal {
    control: OwnedFd,
    saved: Option<Termios>,
}

impl Terminal {
    pub fn open(control: OwnedFd) -> Self {
        let mut terminal = Self { control, saved: termios::tcgetattr(stdin()).ok() };
        terminal.make_raw();
        terminal
    }

    pub fn make_raw(&mut self) {
        if let Some(mut modes) = self.saved.clone() {
            modes.make_raw();
            best_effort(termios::tcsetattr(stdin(), OptionalActions::Drain, &modes), "the terminal may have closed");
        }
        self.resize();
    }

    pub fn restore(&mut self) {
        if let Some(modes) = &self.saved {
            best_effort(termios::tcsetattr(stdin(), OptionalActions::Drain, modes), "the terminal may have closed");
        }
    }

    pub fn resize(&self) {
        best_effort(termios::tcsetwinsize(&self.control, size()), "the command may have ended");
    }

    /// Also undoes what a full-screen program that was killed has left set, going by the `tail` of its output.
    pub fn close(self, tail: &[u8]) {
        let tail = String::from_utf8_lossy(tail);
        if termios::isatty(stdout()) && tail.contains("\x1b[?") {
            if tail.rsplit_once(ALTERNATE_SCREEN).is_some_and(|(_, rest)| rest.starts_with('h')) {
                print::bytes(format!("{ALTERNATE_SCREEN}l").as_bytes());
            }
            print::bytes(PLAIN);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
    }
}
