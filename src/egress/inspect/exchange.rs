//! The requests and replies of one connection, as bytes in and bytes out.
//!
//! One request is under way at a time. A later one waits for the reply, so a refusal always answers the right request.

use super::body::{BodyReader, Framing, LAST_CHUNK, write_data};
use super::refusal::Refusal;
use super::reply::{self, AfterHead, ReplyBody};
use super::request::{RequestJudge, SentRequest};
use super::websocket::ServerFrames;
use crate::egress::secrets::swap::Swapper;

enum Outward {
    Head,
    Body(BodyReader, Framing),
    /// The server has answered without asking for the body, so the connection ends with that reply.
    Dropped,
    /// After a switch to WebSocket.
    Passthrough,
}

enum Inward {
    /// No request is under way.
    Idle,
    Head(SentRequest),
    Body(Box<ReplyBody>),
    WebSocket(ServerFrames),
    /// A WebSocket to a host that has no secret.
    Passthrough,
    /// The reply ends with the connection.
    Over,
}

pub struct Exchange {
    judge: RequestJudge,
    secrets: Swapper,
    outward: Outward,
    inward: Inward,
}

impl Exchange {
    pub fn new(judge: RequestJudge, secrets: Swapper) -> Self {
        Self { judge, secrets, outward: Outward::Head, inward: Inward::Idle }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.inward, Inward::Idle)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.inward, Inward::Over)
    }

    /// Whether the client would take what is sent now for the start of a reply.
    pub fn can_answer(&self) -> bool {
        matches!(self.inward, Inward::Idle | Inward::Head(_))
    }

    /// Takes what it can off the client's `input`, and adds to `out` what the server is to get.
    pub fn pass_outward(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<(), Refusal> {
        if let (Outward::Head, Inward::Idle, [_, ..]) = (&self.outward, &self.inward, &*input)
            && let Some(request) = self.judge.pass_head(input, &mut self.secrets, out)?
        {
            self.outward = Outward::Body(BodyReader::new(request.framing), request.framing);
            self.inward = Inward::Head(request);
        }
        match &mut self.outward {
            Outward::Head => {}
            Outward::Dropped => *input = &[],
            Outward::Passthrough => out.extend(std::mem::take(input)),
            Outward::Body(reader, framing) => {
                while let data @ [_, ..] = reader.next(input, usize::MAX).map_err(Refusal::of_request)? {
                    write_data(out, *framing, data);
                }
                if reader.is_done() {
                    out.extend(if *framing == Framing::Chunked { LAST_CHUNK } else { &[] });
                    self.outward = Outward::Head;
                }
            }
        }
        Ok(())
    }

    /// Takes some of the server's `input`, and adds to `out` what the client is to get. `is_last` says that the server has
    /// closed after it.
    pub fn pass_inward(&mut self, input: &mut &[u8], is_last: bool, out: &mut Vec<u8>) -> Result<(), Refusal> {
        while let Inward::Head(request) = self.inward
            && let Some(after) = reply::pass_head(input, request, &self.secrets, out)?
        {
            match after {
                AfterHead::AnotherHead { wants_body } => {
                    let expects_continue = request.expects_continue && !wants_body;
                    self.inward = Inward::Head(SentRequest { expects_continue, ..request })
                }
                AfterHead::Body(body) => {
                    // The server expects no body any more, and would take it for a request that was never judged.
                    if request.expects_continue && matches!(self.outward, Outward::Body(..)) {
                        self.outward = Outward::Dropped;
                    }
                    self.inward = Inward::Body(body);
                }
                AfterHead::WebSocket => {
                    let frames = self.secrets.has_secrets().then(ServerFrames::default);
                    (self.outward, self.inward) =
                        (Outward::Passthrough, frames.map_or(Inward::Passthrough, Inward::WebSocket));
                }
            }
        }
        match &mut self.inward {
            // Some servers say 408 before they close an idle connection.
            Inward::Idle if !input.trim_ascii().is_empty() => self.inward = Inward::Over,
            Inward::Idle | Inward::Over => *input = &[],
            Inward::Head(_) => {}
            Inward::Body(body) => {
                if body.pass(input, is_last, &self.secrets.masker, out)? {
                    let is_last = body.sent_as == Framing::UntilClose || matches!(self.outward, Outward::Dropped);
                    self.inward = if is_last { Inward::Over } else { Inward::Idle };
                }
            }
            Inward::WebSocket(frames) => frames.pass(input, &self.secrets.masker, out)?,
            Inward::Passthrough => out.extend(std::mem::take(input)),
        }
        Ok(())
    }
}
