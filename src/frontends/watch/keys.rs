//! Turning the terminal's input into keys. Pasted text, and any sequence that is not a known key, is dropped whole.

use rustix::io::Errno;
use std::os::fd::AsFd;

const ESCAPE: u8 = 0x1b;
const PASTE_START: u16 = 200;
const PASTE_END: u16 = 201;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Char(char),
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    Enter,
    Escape,
    Interrupt,
    Suspend,
    Redraw,
}

#[derive(Default)]
pub struct Keyboard {
    parser: vte::Parser,
    decoder: Decoder,
    /// The last read was a key that leaves the parser in the middle of a sequence.
    is_after_escape: bool,
}

#[derive(Default)]
struct Decoder {
    keys: Vec<Key>,
    is_in_paste: bool,
    /// `ESC O` has come, and the next letter names a key.
    is_shifted: bool,
}

impl Keyboard {
    /// Call it when `input` is readable. Returns `None` once the terminal has closed.
    pub fn read(&mut self, input: impl AsFd) -> Option<Vec<Key>> {
        let mut bytes = [0; 4096];
        match rustix::io::read(input, &mut bytes) {
            Err(Errno::AGAIN | Errno::INTR) => Some(Vec::new()),
            Ok(0) | Err(_) => None,
            Ok(length) => Some(self.decode(bytes.get(..length)?)),
        }
    }

    pub(crate) fn decode(&mut self, bytes: &[u8]) -> Vec<Key> {
        if self.is_after_escape && !matches!(bytes, [b'[' | b'O', ..]) {
            self.parser = vte::Parser::new();
        }
        // With one of these letters, Alt begins a string that would swallow every later key.
        self.is_after_escape = matches!(bytes, [ESCAPE] | [ESCAPE, b'P' | b'X' | b']' | b'^' | b'_']);
        if bytes == [ESCAPE] {
            self.decoder.push(Key::Escape);
        }
        self.parser.advance(&mut self.decoder, bytes);
        std::mem::take(&mut self.decoder.keys)
    }
}

impl Decoder {
    fn push(&mut self, key: Key) {
        if !self.is_in_paste || key == Key::Interrupt {
            self.keys.push(key);
        }
    }

    fn push_cursor_key(&mut self, letter: char) {
        match letter {
            'A' => self.push(Key::Up),
            'B' => self.push(Key::Down),
            'C' => self.push(Key::Right),
            'D' | 'Z' => self.push(Key::Left),
            'H' => self.push(Key::Home),
            _ => {}
        }
    }
}

impl vte::Perform for Decoder {
    fn print(&mut self, letter: char) {
        if std::mem::take(&mut self.is_shifted) { self.push_cursor_key(letter) } else { self.push(Key::Char(letter)) }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' | b'\n' => self.push(Key::Enter),
            b'\t' => self.push(Key::Right),
            0x03 => self.push(Key::Interrupt),
            0x0c => self.push(Key::Redraw),
            0x1a => self.push(Key::Suspend),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, _intermediates: &[u8], _is_cut: bool, byte: u8) {
        self.is_shifted = byte == b'O';
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, _intermediates: &[u8], _is_cut: bool, letter: char) {
        match (letter, parameters.iter().flatten().next().copied()) {
            ('~', Some(PASTE_START)) => self.is_in_paste = true,
            ('~', Some(PASTE_END)) => self.is_in_paste = false,
            ('~', Some(1 | 7)) => self.push(Key::Home),
            ('~', Some(5)) => self.push(Key::PageUp),
            ('~', Some(6)) => self.push(Key::PageDown),
            _ => self.push_cursor_key(letter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(reads: &[&str]) -> Vec<Key> {
        let mut keyboard = Keyboard::default();
        reads.iter().flat_map(|read| keyboard.decode(read.as_bytes())).collect()
    }

    #[test]
    fn no_letter_of_a_paste_or_of_a_sequence_is_a_key() {
        assert_eq!(keys(&["\x1b[20", "0~ay", "up\x1b[201~", "\x1b[1;", "2u\x1ba", "\x1bP", "d"]), [Key::Char('d')]);
    }

    #[test]
    fn arrows_come_in_both_modes_and_escape_does_not_take_the_next_key() {
        assert_eq!(keys(&["\x1b[A\x1bOB", "\x1b", "q"]), [Key::Up, Key::Down, Key::Escape, Key::Char('q')]);
    }
}
