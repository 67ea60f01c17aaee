//! The user's own proxy. Its credentials stay in the daemon.

use crate::policy::address::block_contains;
use crate::policy::hosts::{Host, split_port};
use crate::protocol::control::Env;
use base64::prelude::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Proxy {
    pub host: Host,
    pub port: u16,
    /// The `Proxy-Authorization` line with its line end, or an empty string.
    pub authorization: String,
}

impl Proxy {
    fn parse(url: &str) -> Option<Self> {
        let rest = url
            .split_once("://")
            .map_or(Some(url), |(scheme, rest)| scheme.eq_ignore_ascii_case("http").then_some(rest))?;
        let (user, place) = rest.trim_end_matches('/').rsplit_once('@').unwrap_or(("", rest.trim_end_matches('/')));
        let (host, port) = split_port(place).ok()?;
        let secret = BASE64_STANDARD.encode(percent_encoding::percent_decode_str(user).collect::<Vec<u8>>());
        let authorization =
            if user.is_empty() { String::new() } else { format!("Proxy-Authorization: Basic {secret}\r\n") };
        Some(Self { host: Host::parse(host).ok()?, port: port.unwrap_or(80), authorization })
    }
}

/// A proxy that is set but cannot be used. Going around it would be wrong, so connections fail.
#[derive(Debug, PartialEq)]
pub struct Unusable;

/// Which of the two proxy settings applies.
#[derive(Clone, Copy)]
pub enum Scheme {
    Http,
    /// Also every protocol other than plain HTTP.
    Https,
}

#[derive(Clone, Debug, Default)]
pub struct Upstream {
    pub http: Option<String>,
    pub https: Option<String>,
    /// The destinations to reach directly, written as in `NO_PROXY`.
    pub bypassed: String,
}

impl Upstream {
    pub fn from_env(env: &Env) -> Self {
        let either = |name: &str| env.text(name).or_else(|| env.text(&name.to_uppercase())).map(String::from);
        Self {
            http: either("http_proxy").or_else(|| either("all_proxy")),
            https: either("https_proxy").or_else(|| either("all_proxy")),
            bypassed: either("no_proxy").unwrap_or_default(),
        }
    }

    pub fn warning(&self) -> Option<String> {
        let is_unusable = self.http.iter().chain(&self.https).any(|url| Proxy::parse(url).is_none());
        is_unusable
            .then(|| "a proxy variable is not an http:// address, so connections that need that proxy will fail".into())
    }

    /// The proxy for a destination, or `None` to connect directly.
    pub fn choose(&self, host: &Host, port: u16, scheme: Scheme) -> Result<Option<Proxy>, Unusable> {
        let is_bypassed = self.bypassed.split([',', ' ']).filter(|entry| !entry.is_empty()).any(|entry| {
            if let Host::Address(address) = host
                && let Some(contains) = block_contains(entry, *address)
            {
                return contains;
            }
            let Ok((name, only)) = split_port(entry) else { return false };
            let (name, host) = (name.trim_start_matches(['*', '.']).to_ascii_lowercase(), host.to_string());
            only.is_none_or(|only| only == port)
                && (entry == "*" || host == name || host.ends_with(&format!(".{name}")))
        });
        let url = match scheme {
            Scheme::Http => &self.http,
            Scheme::Https => &self.https,
        };
        url.as_ref().filter(|_| !is_bypassed).map(|url| Proxy::parse(url).ok_or(Unusable)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_suffixes_ports_and_blocks() {
        let upstream = Upstream {
            https: Some("me:p%40ss@proxy.test:8080/".into()),
            http: None,
            bypassed: ".a.test, b.test:22,10.0.0.0/8".into(),
        };
        let chosen = |host, port| upstream.choose(&Host::parse(host).unwrap(), port, Scheme::Https).unwrap();
        for (host, port) in [("a.test", 443), ("x.a.test", 443), ("b.test", 22), ("10.9.9.9", 443)] {
            assert_eq!(chosen(host, port), None, "{host}");
        }
        assert_eq!(chosen("b.test", 443).unwrap().authorization, "Proxy-Authorization: Basic bWU6cEBzcw==\r\n");
        assert!(chosen("xa.test", 443).is_some());
    }
}
