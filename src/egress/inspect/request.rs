//! Judging the head of a request, and writing the one that the server gets.

use super::body::{Framing, items, values, write_header};
use super::refusal::Refusal;
use crate::egress::proxy::{MAX_HEAD_BYTES, MAX_HEADERS};
use crate::egress::secrets::swap::Swapper;
use crate::policy::hosts::{Host, split_port};
use crate::policy::requests::{RequestLimits, RequestMatcher, normalised};
use crate::protocol::text::shorten;
use httparse::{Header, Status};

/// Many frameworks act on the method in one of these, in place of the request's own.
const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// Some act on the path in one of these.
const PATH_OVERRIDES: [&str; 2] = ["x-original-url", "x-rewrite-url"];
/// No placeholder is looked for in these, which say where the request goes and where it ends.
const NEVER_SWAPPED: [&str; 3] = ["host", "content-length", "transfer-encoding"];
const SHOWN_CHARS: usize = 100;

/// A request that has been sent on.
#[derive(Clone, Copy)]
pub struct SentRequest {
    pub framing: Framing,
    pub is_head: bool,
    pub is_http_1_0: bool,
    pub asks_for_websocket: bool,
    pub expects_continue: bool,
    pub takes_gzip: bool,
}

pub struct RequestJudge {
    host: Host,
    port: u16,
    /// The port that a `Host` with none stands for.
    default_port: u16,
    allowed: Vec<RequestMatcher>,
}

impl RequestJudge {
    pub fn new(host: Host, port: u16, default_port: u16, allowed: &[RequestLimits]) -> Self {
        Self { host, port, default_port, allowed: allowed.iter().map(RequestLimits::matcher).collect() }
    }

    /// Takes a head off `input`, and adds the server's to `out`. `None` while it is incomplete.
    pub fn pass_head(
        &self,
        input: &mut &[u8],
        secrets: &mut Swapper,
        out: &mut Vec<u8>,
    ) -> Result<Option<SentRequest>, Refusal> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let used = match request.parse(input) {
            Ok(Status::Complete(used)) if used <= MAX_HEAD_BYTES => used,
            Ok(Status::Partial) if input.len() < MAX_HEAD_BYTES => return Ok(None),
            Ok(_) => {
                return Err(Refusal::of_request(format_args!("a request whose head is over {MAX_HEAD_BYTES} bytes")));
            }
            Err(_) if input.starts_with(b"PRI * HTTP/2") => return Err(Refusal::of_request("HTTP/2")),
            Err(error) => return Err(Refusal::of_request(format_args!("a malformed request: {error}"))),
        };
        let (method, headers) = (request.method.unwrap_or_default(), &*request.headers);
        let (version, target) = (request.version.unwrap_or(1), self.own_target(request.path.unwrap_or_default())?);
        let sent = SentRequest {
            framing: framing(headers, version)?,
            is_head: method == "HEAD",
            is_http_1_0: version == 0,
            asks_for_websocket: items(headers, "upgrade") == ["websocket"],
            expects_continue: values(headers, "expect").next().is_some(),
            // A range of a compressed body cannot be decompressed.
            takes_gzip: items(headers, "accept-encoding").iter().any(|coding| coding.starts_with("gzip"))
                && values(headers, "range").next().is_none(),
        };
        self.check_host_header(headers)?;
        // A front end drops what this header names, and would pass on another request than the one that was judged.
        if items(headers, "connection").iter().any(|name| NEVER_SWAPPED.contains(&&**name)) {
            return Err(Refusal::of_request("a request whose Connection header names its host or its framing"));
        }
        // Many servers do not read such a body, and take it for the next request.
        let is_limited = self.allowed.iter().all(RequestMatcher::limits_anything);
        if is_limited && ["GET", "HEAD"].contains(&method) && sent.framing != Framing::Length(0) {
            return Err(Refusal::of_request(format_args!("a {method} request with a body")));
        }

        let (raw_path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
        let path = normalised(raw_path);
        let overrides: Vec<String> = METHOD_OVERRIDES.iter().flat_map(|name| items(headers, name)).collect();
        let overrides: Vec<String> = overrides.iter().map(|method| method.to_uppercase()).collect();
        let methods: Vec<&str> = [method].into_iter().chain(overrides.iter().map(String::as_str)).collect();
        if method == "CONNECT" || !self.allowed.iter().any(|limit| limit.matches(&methods, &path)) {
            let (methods, path) = (methods.join(" as "), shorten(&path, SHOWN_CHARS));
            return Err(Refusal::of_limits(format!("{} {path}", shorten(&methods, SHOWN_CHARS))));
        }
        // The server gets the path that was judged. Any other stays as it is, since a signature may cover it.
        let limits_paths = self.allowed.iter().any(RequestMatcher::limits_paths) || secrets.limits_paths();
        let mut head =
            format!("{method} {}{query} HTTP/1.{version}\r\n", if limits_paths { &path } else { raw_path }).into();

        secrets.begin_request(&methods, &path);
        let kept = headers.iter().map(|header| (header.name.to_ascii_lowercase(), header));
        for (name, header) in kept.filter(|(name, _)| !(limits_paths && PATH_OVERRIDES.contains(&&**name))) {
            match &*name {
                "proxy-authorization" | "proxy-connection" | "http2-settings" | "te" => {}
                "upgrade" if !sent.asks_for_websocket => {}
                // A reply has to be readable, so that a value in it can be found.
                "accept-encoding" | "sec-websocket-extensions" if secrets.has_secrets() => {}
                _ if NEVER_SWAPPED.contains(&&*name) => write_header(&mut head, header.name, header.value),
                _ => {
                    let swapped = secrets.swap_header(&name, header.value)?;
                    write_header(&mut head, header.name, swapped.as_ref().map_or(header.value, String::as_bytes));
                }
            }
        }
        if secrets.has_secrets() {
            write_header(&mut head, "Accept-Encoding", if sent.takes_gzip { b"gzip" } else { b"identity" });
        }
        secrets.end_request().map_err(Refusal::of_own_failure)?;
        out.extend([&head[..], b"\r\n"].concat());
        *input = input.get(used..).unwrap_or_default();
        Ok(Some(sent))
    }

    /// The path and query of `target`, which may be a whole address of this same host.
    fn own_target<'a>(&self, target: &'a str) -> Result<&'a str, Refusal> {
        let whole = target.split_once("://").filter(|_| !target.starts_with('/'));
        let path = match whole.and_then(|(_, rest)| rest.split_at_checked(rest.find('/')?)) {
            Some((authority, path)) => self.check_authority(authority).map(|()| path)?,
            None => target,
        };
        match path.starts_with('/') && !path.contains('#') {
            true => Ok(path),
            false => Err(Refusal::of_request("a request whose target is not a path")),
        }
    }

    /// A server that hosts many names would otherwise give the request, with its secret, to another of them.
    fn check_host_header(&self, headers: &[Header<'_>]) -> Result<(), Refusal> {
        match values(headers, "host").collect::<Vec<_>>()[..] {
            [authority] => self.check_authority(&String::from_utf8_lossy(authority)),
            _ => Err(Refusal::of_request("a request without exactly one Host header")),
        }
    }

    fn check_authority(&self, authority: &str) -> Result<(), Refusal> {
        let is_own = split_port(authority).is_ok_and(|(host, port)| {
            let is_own_port = port.is_none_or(|port| port == self.port || port == self.default_port);
            is_own_port && host.is_ascii() && Host::parse(host).is_ok_and(|host| host.is_same_as(&self.host))
        });
        let other = || format!("a request whose Host is `{}`", shorten(authority, SHOWN_CHARS));
        if is_own { Ok(()) } else { Err(Refusal::of_request(other())) }
    }
}

fn framing(headers: &[Header<'_>], minor_version: u8) -> Result<Framing, Refusal> {
    let fault = match Framing::of(headers) {
        Ok(Some(Framing::Chunked)) if minor_version == 0 => "chunks in HTTP/1.0",
        Ok(framing) => return Ok(framing.unwrap_or(Framing::Length(0))),
        Err(fault) => fault,
    };
    Err(Refusal::of_request(format_args!("a request with ambiguous framing: it has {fault}")))
}
