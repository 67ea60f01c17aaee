//! A real terminal, which tmux provides, with a shell on the host in it.

use crate::world::*;
use std::process::Command;

/// Columns and lines.
type Size = [&'static str; 2];
const USUAL_SIZE: Size = ["100", "30"];

pub struct Screen<'a>(&'a World);

impl<'a> Screen<'a> {
    pub fn open(world: &'a World) -> Option<Self> {
        Self::open_sized(world, USUAL_SIZE)
    }

    /// Resizing a new one would race with readline, which writes back the size that it has read at each prompt.
    pub fn open_sized(world: &'a World, size: Size) -> Option<Self> {
        Self::start(world, size, |words| world.program(words[0], &words[1..]))
    }

    /// `run` makes the command that starts tmux.
    pub fn open_with(world: &'a World, run: impl Fn(&[&str]) -> Command) -> Option<Self> {
        Self::start(world, USUAL_SIZE, run)
    }

    fn start(world: &'a World, [columns, lines]: Size, run: impl Fn(&[&str]) -> Command) -> Option<Self> {
        let screen = Self((!lacks(&["tmux", "less", "vim"])).then_some(world)?);
        // tmux would otherwise use the account's login shell, which may be `nologin`.
        let tmux = [
            "env",
            "SHELL=/bin/sh",
            "tmux",
            "-f",
            "/dev/null",
            "-S",
            "../tmux",
            "new-session",
            "-d",
            "-x",
            columns,
            "-y",
            lines,
        ];
        Ran::from(run(&[&tmux[..], &["env PS1='host$ ' SHELL=/bin/bash bash --norc"]].concat()).output().unwrap()).ok();
        Some(screen)
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        Ran::from(self.0.program("tmux", &[&["-S", "../tmux"], arguments].concat()).output().unwrap()).ok()
    }

    pub fn text(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J"])
    }

    /// Types `keys`, and waits for `text` to be shown.
    #[track_caller]
    pub fn after(&self, keys: &[&str], text: &str) {
        self.tmux(&[&["send-keys"], keys].concat());
        eventually(text, || self.tmux(&["capture-pane", "-p"]).contains(text));
    }

    /// Types `keys`, and waits until the host's shell has its prompt back. Realm drops what is typed while it ends.
    #[track_caller]
    pub fn back_to_host(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
        eventually("the host's prompt", || self.text().trim_end().ends_with("host$"));
    }

    /// As a terminal does when a file is dropped on it.
    pub fn paste(&self, text: &str) {
        self.tmux(&["set-buffer", text, ";", "paste-buffer", "-p"]);
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        let last = self.0.program("tmux", &["-S", "../tmux", "capture-pane", "-p", ";", "kill-server"]).output();
        eprintln!("{}", last.map(Ran::from).unwrap().out);
    }
}
