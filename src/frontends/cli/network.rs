//! `realm allow` and `realm port`.

use super::log;
use crate::frontends::args;
use crate::frontends::{Invocation, decode, print};
use crate::policy::hosts::{AllowRule, DenyRule, Host, HostRules};
use crate::protocol::Result;
use crate::protocol::control::{Allow, Port, Request};
use crate::protocol::denial::{Denial, Rule};
use crate::protocol::status::PublishedPort;
use crate::protocol::text::timestamp;
use serde_json::{Value, json};
use std::time::{Duration, SystemTime};

const RECENT: Duration = Duration::from_secs(3600);

pub fn allow(here: &Invocation, arguments: args::AllowArgs) -> Result<()> {
    let args::AllowArgs { hosts, remove, denied, private, address } = arguments;
    let (verb, request) = match (remove, hosts.is_empty()) {
        _ if denied => return review_denied(here, private),
        (_, true) => ("", Allow::List),
        (true, _) => ("removed", Allow::Remove(hosts.clone())),
        (false, _) => ("allowed", Allow::Add { hosts: hosts.clone(), address, private }),
    };
    let lists: Value = here.ask(Request::Allow(request))?;
    if here.json {
        print::json(lists);
    } else if hosts.is_empty() {
        for (key, source) in [("allowed", "realm allow"), ("egressAllow", "the policy")] {
            for rule in decode::<Vec<AllowRule>>(lists[key].clone())? {
                print::line(format_args!("{}  (by {source})", with_ports(&rule)));
            }
        }
    } else {
        for rule in hosts.iter().filter_map(|host| AllowRule::parse(host).ok()) {
            print::line(format_args!("{verb} {}", if remove { rule.to_string() } else { with_ports(&rule) }));
        }
    }
    Ok(())
}

fn with_ports(rule: &AllowRule) -> String {
    let address = rule.address.map(|address| format!(" at {address}")).unwrap_or_default();
    format!("{rule}{}{address}", if rule.port.is_none() { " on ports 80 and 443" } else { "" })
}

/// Asks about each destination that was refused lately for want of a rule. The answers come from standard input.
fn review_denied(here: &Invocation, private: bool) -> Result<()> {
    let lists: Value = here.ask(Request::Allow(Allow::List))?;
    let allow = [decode::<Vec<AllowRule>>(lists["allowed"].clone())?, decode(lists["egressAllow"].clone())?].concat();
    let rules =
        HostRules { allow, deny: decode::<Vec<DenyRule>>(lists["egressDeny"].clone())?, ..HostRules::default() };
    let is_still_refused = |denial: &Denial| {
        let host = denial.host.as_deref().and_then(|host| Host::parse(host).ok());
        host.zip(denial.port)
            .is_some_and(|(host, port)| rules.decide(&host, port).is_err_and(|now| now.rule == Rule::EgressAllow))
    };
    let since = timestamp(SystemTime::now() - RECENT);
    let records = log::records(here, lists["workspace"].as_str().unwrap_or_default().as_ref())?;
    let mut refused: Vec<String> = records
        .into_iter()
        .filter(|record| record.time > since)
        .filter_map(|record| record.denial)
        .filter(is_still_refused)
        .map(|denial| denial.subject())
        .collect();
    refused.sort();
    refused.dedup();
    if here.json {
        print::json(json!({"denied": refused}));
        return Ok(());
    } else if refused.is_empty() {
        print::line("nothing that was refused in the last hour is still closed");
    }
    let mut answers = std::io::stdin().lines();
    for destination in refused {
        print::bytes(format!("allow {destination}? [y/N] ").as_bytes());
        let answer = answers.next().and_then(|line| line.ok());
        if answer.is_none() || !rustix::termios::isatty(std::io::stdin()) {
            print::line("");
        }
        if answer.is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())) {
            allow_one(here, destination, private)?;
        }
    }
    Ok(())
}

fn allow_one(here: &Invocation, destination: String, private: bool) -> Result<()> {
    allow(here, args::AllowArgs { hosts: vec![destination], remove: false, denied: false, private, address: None })
}

pub fn port(here: &Invocation, ports: Option<(u16, Option<u16>)>, remove: bool) -> Result<()> {
    let describe = |ports: &PublishedPort| {
        print::line(format_args!("sandbox port {} is at http://localhost:{}", ports.port, ports.host_port))
    };
    match ports {
        Some((port, _)) if remove => {
            let removed: Value = here.ask(Request::Port(Port::Remove { port }))?;
            if here.json {
                print::json(removed)
            } else {
                print::line(format_args!("sandbox port {port} is not published"))
            }
        }
        Some((port, host_port)) => {
            let published: PublishedPort = here.ask(Request::Port(Port::Publish { port, host_port }))?;
            if here.json { print::json(published) } else { describe(&published) }
        }
        None => {
            let published = here.status(&here.folder)?.ports;
            if here.json { print::json(published) } else { published.iter().all(describe) }
        }
    };
    Ok(())
}
