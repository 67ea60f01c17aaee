//! Frames, the proxy's requests, host names and JSON-RPC.

use crate::egress::proxy::{self, Protocol, Step};
use crate::frontends::rpc::MessageReader;
use crate::policy::config::AndaUrl;
use crate::policy::hosts::{AllowRule, Host};
use crate::policy::image::PinnedImage;
use crate::protocol::control::ToDaemon;
use crate::protocol::json::{self, JsonError};
use crate::protocol::runner::{FromNetwork, FromRunner, VmHealth};
use crate::sys::channel::{MAX_FRAME, parse_frame};

pub fn run(bytes: &[u8]) {
    frames(bytes);
    proxy_request(&Protocol::Unknown, bytes);
    proxy_request(&Protocol::Socks, bytes);
    hosts(&String::from_utf8_lossy(bytes));
    json_rpc(bytes);
}

fn frames(bytes: &[u8]) {
    let body = parse_frame(bytes, MAX_FRAME).ok().flatten().map_or(bytes, |frame| frame.body);
    drop(serde_json::from_slice::<ToDaemon>(body));
    drop(serde_json::from_slice::<FromNetwork>(body));
    drop(serde_json::from_slice::<VmHealth>(body));
    if let Ok(FromRunner::Ended { ending, .. }) = serde_json::from_slice(body) {
        drop((ending.exit_code(), ending.complaint("program")));
    }
}

fn proxy_request(protocol: &Protocol, bytes: &[u8]) {
    if let Ok(Step::Request { used, protocol, .. }) = protocol.parse(bytes) {
        assert!(used <= bytes.len());
        if let Protocol::Http(request) = protocol {
            // What is passed on must be exactly one head, or it could smuggle a second request.
            let head = request.head(Some(""));
            assert_eq!(head.windows(4).position(|end| end == b"\r\n\r\n"), Some(head.len() - 4));
        }
    }
    drop(proxy::tunnel_status(bytes));
}

fn hosts(text: &str) {
    if let Ok(image) = PinnedImage::try_from(format!("{text}@sha256:{}", "0".repeat(64))) {
        assert!(image.name() == text && !text.starts_with(['-', '.', '/']));
    }
    assert!(AndaUrl::try_from(format!("http://user@{text}")).is_err());
    if let Ok(host) = Host::parse(text) {
        assert_eq!(Host::parse(&host.to_string()), Ok(host));
    }
    if let Ok(rule) = AllowRule::parse(text) {
        assert_eq!(AllowRule::parse(&rule.to_string()), Ok(rule));
    }
}

/// The bounded parser must agree with `serde_json` on everything within its limits.
fn json_rpc(bytes: &[u8]) {
    drop(MessageReader::default().feed(bytes));
    match json::parse_bounded(bytes) {
        Err(JsonError::TooManyValues) => {}
        parsed => assert_eq!(parsed.ok(), serde_json::from_slice(bytes).ok()),
    }
}
