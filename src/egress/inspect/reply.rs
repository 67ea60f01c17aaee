//! Passing a reply on to the client, with no secret's value in it.

use super::body::{BodyReader, Framing, LAST_CHUNK, items, write_data, write_header};
use super::compression::{COMPRESSED_STEP, Decoder, is_archive};
use super::refusal::Refusal;
use super::request::SentRequest;
use crate::egress::proxy::{MAX_HEAD_BYTES, MAX_HEADERS};
use crate::egress::secrets::mask::Masker;
use crate::egress::secrets::swap::Swapper;
use httparse::{Header, Status};

/// A body up to this size that is compressed unasked is searched whole, so that it can keep its bytes.
const SEARCHED_WHOLE: u64 = 1 << 20;
/// Once this much is ready for the client, the rest waits for it to be sent.
const OUTPUT_BYTES: usize = 256 << 10;

/// What follows the head of a reply.
pub enum AfterHead {
    /// It was an interim reply. Only `100 Continue` says that the server will read the request's body.
    AnotherHead {
        wants_body: bool,
    },
    Body(Box<ReplyBody>),
    WebSocket,
}

/// Takes a head off `input`, and adds the client's to `out`. `None` while it is incomplete.
pub fn pass_head(
    input: &mut &[u8],
    request: SentRequest,
    secrets: &Swapper,
    out: &mut Vec<u8>,
) -> Result<Option<AfterHead>, Refusal> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut reply = httparse::Response::new(&mut headers);
    let used = match reply.parse(input) {
        Ok(Status::Complete(used)) if used <= MAX_HEAD_BYTES => used,
        Ok(Status::Partial) if input.len() < MAX_HEAD_BYTES => return Ok(None),
        Ok(_) => return Err(Refusal::of_reply(format_args!("a head of over {MAX_HEAD_BYTES} bytes"))),
        Err(error) => return Err(Refusal::of_reply(format_args!("something that is not HTTP/1.1: {error}"))),
    };
    let (status, version, headers) = (reply.code.unwrap_or_default(), reply.version.unwrap_or(1), &*reply.headers);
    if status == 401 {
        secrets.note_rejected();
    }
    let after = match status {
        101 if !request.asks_for_websocket || items(headers, "upgrade") != ["websocket"] => {
            return Err(Refusal::of_reply("a switch to a protocol other than WebSocket"));
        }
        101 => AfterHead::WebSocket,
        100..200 => AfterHead::AnotherHead { wants_body: status == 100 },
        _ if request.is_head || status == 204 || status == 304 => {
            AfterHead::Body(ReplyBody::new(Framing::Length(0), None))
        }
        _ => match body_for(request, (version, headers), input.get(used..).unwrap_or_default(), secrets)? {
            Some(body) => AfterHead::Body(body),
            None => return Ok(None),
        },
    };
    let decoded =
        if let AfterHead::Body(body) = &after { body.decoder.is_some().then_some(body.sent_as) } else { None };

    let mut head = Vec::from(format!("HTTP/1.{version} {status} {}\r\n", reply.reason.unwrap_or_default()));
    let is_outdated = |header: &Header<'_>| {
        let is_one_of = |names: &[&str]| names.iter().any(|name| header.name.eq_ignore_ascii_case(name));
        (decoded.is_some() && is_one_of(&["content-encoding", "content-length", "transfer-encoding"]))
            || (decoded == Some(Framing::UntilClose) && is_one_of(&["connection"]))
    };
    headers
        .iter()
        .filter(|header| !is_outdated(header))
        .for_each(|header| write_header(&mut head, header.name, header.value));
    match decoded {
        Some(Framing::Chunked) => write_header(&mut head, "Transfer-Encoding", b"chunked"),
        Some(_) => write_header(&mut head, "Connection", b"close"),
        None => {}
    }
    secrets.masker.mask(&mut head);
    out.extend([&head[..], b"\r\n"].concat());
    *input = input.get(used..).unwrap_or_default();
    Ok(Some(after))
}

/// How the body after this head is passed on. `None` while that depends on more of it than has `arrived`.
fn body_for(
    request: SentRequest,
    (minor_version, headers): (u8, &[Header<'_>]),
    arrived: &[u8],
    secrets: &Swapper,
) -> Result<Option<Box<ReplyBody>>, Refusal> {
    let ambiguous = |fault| Refusal::of_reply(format_args!("ambiguous framing: it has {fault}"));
    let framing = Framing::of(headers).map_err(ambiguous)?.unwrap_or(Framing::UntilClose);
    let decoder =
        || if secrets.has_secrets() && framing != Framing::Length(0) { Decoder::new(headers) } else { Ok(None) };
    // Some servers label a stored `.tar.gz` as encoded. Its checksum is of those bytes.
    let keeps_bytes = match (decoder()?, framing) {
        (None, _) => true,
        _ if request.takes_gzip => false,
        (Some(decoder), Framing::Length(length @ ..=SEARCHED_WHOLE)) => match arrived.get(..length as usize) {
            Some(body) => decoder.finds_no_value(body, &secrets.masker),
            None => return Ok(None),
        },
        _ => is_archive(headers),
    };
    let mut body = ReplyBody::new(framing, if keeps_bytes { None } else { decoder()? });
    if !keeps_bytes {
        body.sent_as = if request.is_http_1_0 || minor_version == 0 { Framing::UntilClose } else { Framing::Chunked };
    }
    Ok(Some(body))
}

pub struct ReplyBody {
    reader: BodyReader,
    decoder: Option<Decoder>,
    pub sent_as: Framing,
    /// Content that has not been passed on, since it may be the start of a value.
    unsent: Vec<u8>,
}

impl ReplyBody {
    fn new(framing: Framing, decoder: Option<Decoder>) -> Box<Self> {
        Box::new(Self { reader: BodyReader::new(framing), decoder, sent_as: framing, unsent: Vec::new() })
    }

    /// Passes on some of `input`. `is_last` says that the server has closed after it. Returns true once the body is over.
    pub fn pass(
        &mut self,
        input: &mut &[u8],
        is_last: bool,
        masker: &Masker,
        out: &mut Vec<u8>,
    ) -> Result<bool, Refusal> {
        let step = if self.decoder.is_some() { COMPRESSED_STEP } else { usize::MAX };
        while self.unsent.len() < OUTPUT_BYTES
            && let data @ [_, ..] = self.reader.next(input, step).map_err(Refusal::of_reply)?
        {
            match &mut self.decoder {
                Some(decoder) => decoder.decode(data, &mut self.unsent)?,
                None => self.unsent.extend(data),
            }
        }
        let is_over = self.reader.is_done() || (self.reader == BodyReader::UntilClose && is_last && input.is_empty());
        self.decoder.iter_mut().filter(|_| is_over).try_for_each(Decoder::finish)?;
        let safe = masker.mask_stream(&mut self.unsent);
        let ready = if is_over { self.unsent.len() } else { safe };
        write_data(out, self.sent_as, self.unsent.drain(..ready).as_slice());
        if is_over && self.sent_as == Framing::Chunked {
            out.extend(LAST_CHUNK);
        }
        Ok(is_over)
    }
}
