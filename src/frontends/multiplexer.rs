//! Many requests at once over one connection to the daemon, as MCP and ACP need. If the connection is lost, every
//! pending request fails with that error, and the next request connects again.

use super::invocation::Invocation;
use super::poll::PollSet;
use super::print;
use crate::daemon::client::Client;
use crate::protocol::control::{Request, Stream, ToClient, ToDaemon, ToolCall};
use crate::protocol::ids::RequestId;
use crate::protocol::{Error, Result};
use crate::sys::best_effort;
use rustix::event::{PollFd, PollFlags};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Instant;

/// What the daemon has sent about a request. `Tag` is whatever the frontend gave with that request.
pub enum Reply<Tag> {
    Output(Tag, Stream, String),
    Done(Tag, Result<Value>),
}

/// When a frontend wants a command's output.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    WithResult,
    /// Also piece by piece while the command runs, as `Reply::Output`.
    Streamed,
}

pub struct Multiplexer<'a, Tag> {
    invocation: &'a Invocation,
    client: Option<Client>,
    /// The tag of each unanswered request, by the request's id.
    pending: BTreeMap<RequestId, Tag>,
    /// Replies that `wait` has not returned yet.
    replies: Vec<Reply<Tag>>,
}

impl<'a, Tag: Clone> Multiplexer<'a, Tag> {
    pub fn new(invocation: &'a Invocation) -> Self {
        Self { invocation, client: None, pending: BTreeMap::new(), replies: Vec::new() }
    }

    /// Sends a request. Its outcome comes from `wait`, even when it could not be sent.
    pub fn request(&mut self, folder: &Path, request: Request, tag: Tag) {
        match self.invocation.route(folder).and_then(|folder| self.connected()?.request(&folder, request, vec![])) {
            Ok(id) => drop(self.pending.insert(id, tag)),
            Err(error) => self.replies.push(Reply::Done(tag, Err(error))),
        }
    }

    fn connected(&mut self) -> Result<&mut Client> {
        let client = match self.client.take() {
            Some(client) => client,
            None => self.invocation.connect()?,
        };
        Ok(self.client.insert(client))
    }

    /// Calls a tool, starting the realm first if it is not running.
    pub fn call_tool(&mut self, folder: &Path, name: &str, input: Value, delivery: Delivery, tag: Tag) {
        let input = if input.is_null() { json!({}) } else { input };
        let call = ToolCall { name: name.into(), input, attach: true, stream: delivery == Delivery::Streamed };
        self.request(folder, Request::Tool(call), tag);
    }

    pub fn pending(&mut self) -> impl Iterator<Item = &mut Tag> {
        self.pending.values_mut()
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.replies.is_empty()
    }

    /// Cancels the requests that `is_chosen` picks. Each still gets its `Reply::Done`.
    pub fn cancel(&mut self, is_chosen: impl Fn(&Tag) -> bool) {
        let Some(client) = &mut self.client else { return };
        for (&id, _) in self.pending.iter().filter(|(_, tag)| is_chosen(tag)) {
            best_effort(client.send(&ToDaemon::Cancel { id }, vec![]), "a lost connection ends its calls too");
        }
    }

    /// Waits for the daemon, for one of `inputs`, or until `deadline`. Returns the replies, which may be none, and
    /// which inputs are readable.
    pub fn wait<const N: usize>(
        &mut self,
        inputs: [Option<BorrowedFd<'_>>; N],
        deadline: Option<Instant>,
    ) -> Result<(Vec<Reply<Tag>>, [bool; N])> {
        let mut poll = PollSet::default();
        let slots = inputs.map(|input| poll.add(input.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))));
        let channel = self.client.as_ref().map(Client::channel);
        poll.add(channel.map(|channel| PollFd::new(channel, channel.interest())));
        let next_ping = self.client.as_ref().and_then(Client::next_ping);
        let at_once = (!self.replies.is_empty()).then(Instant::now);
        let ready = poll.wait(&[deadline, next_ping, at_once])?;

        if let Err(error) = self.receive_replies() {
            self.disconnect(&error);
        }
        Ok((std::mem::take(&mut self.replies), slots.map(|slot| ready.contains(slot))))
    }

    fn receive_replies(&mut self) -> Result<()> {
        let Some(client) = &mut self.client else { return Ok(()) };
        while let Some((frame, _)) = client.receive()? {
            match frame {
                ToClient::Done { id, outcome } => {
                    if let Some(tag) = self.pending.remove(&id) {
                        self.replies.push(Reply::Done(tag, outcome));
                    }
                }
                ToClient::Output { id, stream, text } => {
                    if let Some(tag) = self.pending.get(&id) {
                        self.replies.push(Reply::Output(tag.clone(), stream, text));
                    }
                }
                ToClient::Notice { text } | ToClient::Warning { text } => print::notice(text),
                _ => {}
            }
        }
        Ok(())
    }

    fn disconnect(&mut self, error: &Error) {
        self.client = None;
        for tag in std::mem::take(&mut self.pending).into_values() {
            self.replies.push(Reply::Done(tag, Err(error.clone())));
        }
    }
}
