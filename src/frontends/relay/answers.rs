//! Keeping a terminal's answers from the user's shell.
//!
//! A terminal answers some control sequences as if the user had typed, and a command chooses part of what it says. An answer
//! that came after the command had gone would be the shell's input.

use crate::protocol::limits::TERMINAL_ANSWER;
use crate::sys::{self, wait};
use rustix::event::PollFlags;
use rustix::termios::{self, OptionalActions, QueueSelector};
use std::fs::File;
use std::io::{self, Read};
use std::time::Instant;

const QUESTIONS: usize = 12;
/// Every terminal is at least this wide.
const COLUMNS: u8 = 16;
/// More than the answers to `QUESTIONS` take.
const KEPT_BYTES: usize = 1 << 10;

/// Reads and drops the terminal's input until it has answered everything that it has been sent.
///
/// It asks where the cursor is in some random columns. Answers come in order, and a command cannot have guessed these.
pub fn discard() -> io::Result<()> {
    let mut terminal = File::options().read(true).write(true).open("/dev/tty")?;
    if termios::tcgetpgrp(&terminal)? != rustix::process::getpgrp() {
        return Ok(());
    }
    let saved = termios::tcgetattr(&terminal)?;
    let mut raw = saved.clone();
    raw.make_raw();
    termios::tcsetattr(&terminal, OptionalActions::Now, &raw)?;
    let answered = ask_and_wait(&mut terminal);
    if answered.is_err() {
        termios::tcflush(&terminal, QueueSelector::IFlush)?;
    }
    Ok(termios::tcsetattr(&terminal, OptionalActions::Now, &saved)?)
}

fn ask_and_wait(terminal: &mut File) -> io::Result<()> {
    let columns = sys::random::<QUESTIONS>()?.map(|byte| byte % COLUMNS + 1);
    let questions: String = columns.iter().map(|column| format!("\x1b[{column}G\x1b[6n")).collect();
    wait::write_all(&*terminal, format!("\x1b7{questions}\x1b8").as_bytes())?;
    let (deadline, mut input) = (Instant::now() + TERMINAL_ANSWER, Vec::new());
    // One byte at a time, so that what the user types after the last answer stays for the shell.
    let mut byte = [0];
    while byte != *b"R" || !reported_columns(&input).ends_with(&columns) {
        if Instant::now() > deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        wait::ready(&*terminal, PollFlags::IN, Some(deadline))?;
        terminal.read_exact(&mut byte)?;
        input.extend(byte);
        input.drain(..input.len().saturating_sub(KEPT_BYTES));
    }
    Ok(())
}

/// Each report is `ESC [ row ; column R`.
pub(crate) fn reported_columns(input: &[u8]) -> Vec<u8> {
    let column = |report: &str| report.split_once(';')?.1.split_once('R')?.0.parse().ok();
    String::from_utf8_lossy(input).split("\x1b[").filter_map(column).collect()
}
