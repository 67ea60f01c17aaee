//! Both sides of an inspected connection, and the ssh agent's messages.

use super::parts;
use crate::egress::host_folders::HostFolders;
use crate::egress::inspect::exchange::Exchange;
use crate::egress::inspect::request::RequestJudge;
use crate::egress::secrets::swap::Swapper;
use crate::egress::secrets::vault::Vault;
use crate::egress::ssh::{filter, wire};
use crate::policy::egress::Inspection;
use crate::policy::hosts::Host;
use crate::policy::requests::{RequestLimits, normalised};
use crate::policy::secrets::{GivenValue, Secret, Source};
use std::sync::Arc;

const VALUE: &str = "made-up-value-1234";
const NO_CONTENT: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";
/// Realm adds a header, so what it writes for a request at the limit is over it.
const MOST_LINES: usize = 120;

pub fn run(bytes: &[u8]) {
    let [requests, replies] = parts(bytes);
    let sent = outward(requests);
    // A server must find the requests that Realm has judged, and no others.
    assert!(sent.iter().filter(|byte| **byte == b'\n').count() > MOST_LINES || outward(&sent) == sent);

    let received = inward(requests, replies);
    assert!(!received.windows(VALUE.len()).any(|piece| piece == VALUE.as_bytes()));

    let path = normalised(&format!("/{}", String::from_utf8_lossy(requests)));
    assert_eq!(normalised(&path), path);

    filter::login_session(bytes);
    let [key, signature] = parts(bytes);
    assert!(!wire::is_signed_by(key, b"signed by nobody", signature) || key.ends_with(&[0; 31]));
}

/// A connection to `a.test`, which has the secret `TOKEN` and takes requests below `/api`.
fn exchange() -> Exchange {
    let from = Source::Given(GivenValue(VALUE.into()));
    let secret = Secret { name: "TOKEN".into(), hosts: Vec::new(), from, expires_after_ms: None };
    let vault = Vault::new(Arc::new(HostFolders { workspace: "/".into(), home: "/".into(), untrusted: Vec::new() }));
    vault.set_secrets(std::slice::from_ref(&secret), &Arc::default());
    let allowed = vec![RequestLimits { methods: None, paths: Some(vec!["/api/**".into()]) }];
    let judge = RequestJudge::new(Host::parse("a.test").expect("a host"), 443, 443, &allowed);
    let secrets = vec![(secret, vec![RequestLimits { methods: None, paths: None }])];
    Exchange::new(judge, Swapper::new(&vault, &Inspection { allowed, secrets }, true))
}

/// What a server gets that answers each request at once.
fn outward(mut requests: &[u8]) -> Vec<u8> {
    let (mut exchange, mut sent, mut left) = (exchange(), Vec::new(), usize::MAX);
    while requests.len() < left {
        left = requests.len();
        let is_passed = exchange.pass_outward(&mut requests, &mut sent).is_ok();
        if !is_passed || exchange.pass_inward(&mut { NO_CONTENT }, false, &mut Vec::new()).is_err() {
            break;
        }
    }
    sent
}

/// What the client gets of `replies`, which arrive a few bytes at a time.
fn inward(mut requests: &[u8], replies: &[u8]) -> Vec<u8> {
    let (mut exchange, mut received, mut taken) = (exchange(), Vec::new(), 0);
    for end in (0..replies.len()).step_by(replies.len() % 13 + 1).chain([replies.len()]) {
        let mut arrived = &replies[taken..end];
        let passed = exchange.pass_outward(&mut requests, &mut Vec::new());
        if passed.and_then(|()| exchange.pass_inward(&mut arrived, end == replies.len(), &mut received)).is_err() {
            break;
        }
        taken = end - arrived.len();
    }
    received
}
