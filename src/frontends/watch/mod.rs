//! `realm watch`: one live screen for every workspace and fork.
//!
//! This thread only reads keys and draws, so the keys answer whatever the daemon does. One other thread gathers what is
//! shown, and each request to the daemon has a thread of its own.

mod denials;
mod detail;
mod draw;
mod fork;
mod gather;
mod jobs;
pub(crate) mod keys;
mod mailbox;
mod model;
mod offers;
mod realm;
mod terminal;
pub(crate) mod text;

use super::invocation::{Invocation, refuse_inside};
use super::poll::PollSet;
use crate::protocol::error::Context;
use crate::protocol::{Code, Result};
use crate::sys::signal::{self, Signals};
use crate::workspace::fork::Fork;
use draw::Look;
use jobs::Jobs;
use keys::{Key, Keyboard};
use libc::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};
use mailbox::{Inbox, Mailbox};
use model::{Model, Update};
use rustix::event::{PollFd, PollFlags};
use rustix::stdio::stdin;
use std::time::Instant;
use terminal::Terminal;

const ENDING_SIGNALS: [i32; 7] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM, SIGUSR1, SIGUSR2];

struct Watch {
    terminal: Terminal,
    keyboard: Keyboard,
    signals: Signals,
    updates: Inbox<Update>,
    gatherer: Mailbox<gather::Message>,
    jobs: Jobs,
    model: Model,
    look: Look,
}

/// Returns the exit status.
pub fn run(invocation: Invocation) -> Result<u8> {
    refuse_inside()?;
    if invocation.json || !terminal::is_usable(invocation.env()) {
        let error = Code::SchemaInvalid.with("`realm watch` needs a terminal, and has no JSON form");
        return Err(error.fix("in a script, use `realm status --all`, `realm pending` and `realm log --follow`"));
    }
    let workspace = invocation.forked_workspace()?;
    let fork = Fork::around(&invocation.dirs, &crate::policy::resolve::real(&invocation.folder))?;
    let own = fork.map_or(workspace, |fork| fork.tree());

    // Before any thread starts, since each has to have them blocked.
    let ending = ENDING_SIGNALS.into_iter().filter(|&ending| !signal::is_ignored(ending));
    let signals = Signals::catch(&Vec::from_iter(ending.chain([SIGWINCH, SIGTSTP, SIGCONT]))).doing("catch signals")?;
    let (to_screen, updates) = mailbox::new()?;
    let to_model = to_screen.clone();
    let gatherer = gather::start(invocation.clone(), own.clone(), move |all| to_model.post(Update::Overview(all)))?;
    let mut watch = Watch {
        look: Look::new(&invocation),
        jobs: Jobs::new(invocation, to_screen, gatherer.clone()),
        model: Model::new(own),
        keyboard: Keyboard::default(),
        terminal: Terminal::open()?,
        signals,
        updates,
        gatherer,
    };
    loop {
        if let Some(status) = watch.handle_signals()? {
            return Ok(status);
        }
        watch.show()?;
        if let Some(status) = watch.wait()? {
            return Ok(status);
        }
    }
}

impl Watch {
    /// Returns the exit status if one of them is the end.
    fn handle_signals(&mut self) -> Result<Option<u8>> {
        while let Some(signal) = self.signals.take() {
            match signal {
                SIGWINCH => self.terminal.forget_screen(),
                SIGTSTP => self.suspend()?,
                SIGCONT => self.resume()?,
                _ => return Ok(Some(128 + signal as u8)),
            }
        }
        Ok(None)
    }

    fn show(&mut self) -> Result<()> {
        if let Some(subject) = self.model.take_wanted() {
            self.jobs.read(subject)?;
        }
        let mut frame = Terminal::blank_frame();
        self.model.fit(draw::room_for_detail(frame.area, &self.model));
        self.model.withdraw_offers(Instant::now());
        draw::screen(&self.model, &self.look, &mut frame);
        self.terminal.show(frame)?;
        // Only now, since a slow terminal may have kept the frame waiting.
        self.model.note_shown(Instant::now());
        Ok(())
    }

    /// Handles whatever happens next. Returns the exit status if that is the end.
    fn wait(&mut self) -> Result<Option<u8>> {
        let (mut set, input) = (PollSet::default(), stdin());
        let keys = set.add(Some(PollFd::new(&input, PollFlags::IN)));
        let signals = set.add(Some(PollFd::new(&self.signals, PollFlags::IN)));
        set.add(Some(PollFd::new(&self.updates, PollFlags::IN)));
        let ready = set.wait(&[self.model.redraw_at()])?;

        if ready.contains(signals) {
            return Ok(None);
        }
        // Keys come before updates, so that each meets the screen that the user saw.
        if ready.contains(keys) {
            let Some(keys) = self.keyboard.read(input) else { return Ok(Some(128 + SIGHUP as u8)) };
            // With nothing running the daemon is not pinged, so a key is when a frozen one is noticed.
            self.gatherer.post_if_room(gather::Message::Check);
            for key in keys {
                match key {
                    Key::Char('q') | Key::Interrupt => return Ok(Some(0)),
                    Key::Suspend => return self.suspend().map(|()| None),
                    Key::Redraw => self.terminal.forget_screen(),
                    key => self.model.press(key, Instant::now()).map_or(Ok(()), |offer| self.jobs.act(offer))?,
                }
            }
        }
        self.updates.take().into_iter().for_each(|update| self.model.update(update));
        Ok(None)
    }

    fn suspend(&mut self) -> Result<()> {
        self.terminal.leave();
        signal::stop_as_job();
        self.resume()
    }

    fn resume(&mut self) -> Result<()> {
        self.model.forget_offers();
        self.terminal.enter()
    }
}
