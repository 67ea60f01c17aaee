//! A long-lived surface's tool calls: many at once, over a connection that is made again whenever it is lost.

use super::{Invocation, print};
use crate::daemon::client::Client;
use crate::protocol::Result;
use crate::protocol::control::{Request, ToClient, ToDaemon, ToolCall};
use crate::protocol::error::Context;
use crate::sys::{best_effort, wait};
use rustix::event::{PollFd, PollFlags};
use serde_json::Value;
use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long calls may go on once the host has closed standard input.
pub const GRACE: Duration = Duration::from_secs(2);

/// `T` is whatever the surface needs to know about a call.
pub enum Event<T> {
    Output(T, String),
    Done(T, Result<Value>),
}

pub struct Gateway<'a, T> {
    here: &'a Invocation,
    client: Option<Client>,
    pending: BTreeMap<u64, T>,
    events: Vec<Event<T>>,
}

impl<'a, T: Clone> Gateway<'a, T> {
    pub fn new(here: &'a Invocation) -> Self {
        Self { here, client: None, pending: BTreeMap::new(), events: Vec::new() }
    }

    pub fn request(&mut self, folder: &Path, request: Request, tag: T) {
        let client = self.client.take().map_or_else(|| self.here.connect(), Ok);
        match client.and_then(|client| self.client.insert(client).request(folder, request, vec![])) {
            Ok(id) => drop(self.pending.insert(id, tag)),
            Err(error) => self.events.push(Event::Done(tag, Err(error))),
        }
    }

    /// Calls a tool, starting the realm first if it is not running.
    pub fn call(&mut self, folder: &Path, name: &str, input: Value, stream: bool, tag: T) {
        let input = if input.is_null() { serde_json::json!({}) } else { input };
        self.request(folder, Request::Tool(ToolCall { name: name.into(), input, attach: true, stream }), tag);
    }

    pub fn pending(&mut self) -> impl Iterator<Item = &mut T> {
        self.pending.values_mut()
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.events.is_empty()
    }

    /// Ends the calls that `is_chosen` picks. Each is still reported as done.
    pub fn cancel(&mut self, is_chosen: impl Fn(&T) -> bool) {
        let Some(client) = &mut self.client else { return };
        for (&id, _) in self.pending.iter().filter(|(_, tag)| is_chosen(tag)) {
            best_effort(client.send(&ToDaemon::Cancel { id }, vec![]), "a lost connection ends its calls too");
        }
    }

    /// Waits for the daemon or one of `others`. Returns what the daemon said, and which of the others are readable.
    pub fn wait<const N: usize>(
        &mut self,
        others: [Option<BorrowedFd<'_>>; N],
        deadline: Option<Instant>,
    ) -> Result<(Vec<Event<T>>, [bool; N])> {
        let mut fds: Vec<PollFd<'_>> =
            others.iter().flatten().map(|&fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        fds.extend(self.client.as_ref().map(|client| PollFd::new(&client.channel, client.channel.interest())));
        wait::any(&mut fds, if self.events.is_empty() { deadline } else { Some(Instant::now()) }).doing("wait")?;
        let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
        let readable = others.map(|fd| fd.is_some() && ready.next() == Some(true));
        if ready.next() == Some(true) {
            self.hear();
        }
        Ok((std::mem::take(&mut self.events), readable))
    }

    fn hear(&mut self) {
        while let Some(client) = &mut self.client {
            match client.receive().map(|received| received.map(|(frame, _)| frame)) {
                Ok(None) => break,
                Ok(Some(ToClient::Done { id, outcome })) => {
                    self.events.extend(self.pending.remove(&id).map(|tag| Event::Done(tag, outcome)))
                }
                Ok(Some(ToClient::Output { id, text })) => {
                    self.events.extend(self.pending.get(&id).map(|tag| Event::Output(tag.clone(), text)))
                }
                Ok(Some(ToClient::Notice { text })) => print::notice(text),
                Ok(Some(_)) => {}
                Err(error) => {
                    self.client = None;
                    let lost = std::mem::take(&mut self.pending).into_values();
                    self.events.extend(lost.map(|tag| Event::Done(tag, Err(error.clone()))));
                }
            }
        }
    }
}
