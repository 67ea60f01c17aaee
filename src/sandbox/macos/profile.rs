//! Writes a `Plan` in Seatbelt's profile language. This is a pure function.
//!
//! The last rule that matches an operation decides, and a rule for `file-write-create` comes before any for `file-write*`.
//! So every refusal here follows what it narrows, and no narrower operation on files is allowed except looking at a folder.

use super::place::{Extent, Place};
use super::plan::{DEVICES, Plan, Restriction};
use crate::protocol::text::printable;
use crate::protocol::{Code, Result};
use crate::sandbox::discover::allowed_sockets::ENGINE_SOCKETS;
use std::path::Path;

/// Seatbelt's reader fails on a string not much longer than this.
const STRING_BYTES: usize = 900;
/// The profile is one argument, and this much fits in one on any system.
const PROFILE_BYTES: usize = 120 << 10;
const BASE: &str = include_str!("base.sb");

pub fn profile(plan: &Plan) -> Result<String> {
    let message = format!("(with message {})", string(&plan.tag)?);
    let mut rules = vec!["(version 1)".into(), format!("(deny default {message})"), BASE.into()];
    rules.extend(services(plan)?);
    rules.extend(network(plan, &message)?);

    let devices = DEVICES.map(Place::tree);
    let writable = plan.writable.iter().chain(&devices).map(filter).collect::<Result<Vec<_>>>()?;
    rules.push(format!("(allow file-write*\n  {})", writable.join("\n  ")));
    for (operations, restrictions) in [
        ("file-read* file-write*", &plan.hidden),
        ("file-write*", &plan.sealed),
        ("file-write-create file-write-unlink", &plan.pinned),
    ] {
        let filters = restrictions.iter().map(restriction).collect::<Result<Vec<_>>>()?;
        // A rule with no filter would match every path.
        rules.extend(
            (!filters.is_empty()).then(|| format!("(deny {operations}\n  {}\n  {message})", filters.join("\n  "))),
        );
    }
    // No program starts without the first, and none can find its way through a hidden folder without the second.
    rules.push("(allow file-read* (literal \"/\"))\n(allow file-read-metadata (vnode-type DIRECTORY))".into());
    // Typing into a terminal would run a command outside.
    rules.push(format!("(deny file-ioctl (ioctl-command TIOCSTI) {message})"));
    // F_MAKECOMPRESSED and F_TRANSFEREXTENTS change a file through a descriptor that is only for reading.
    rules.push(format!("(if (defined? 'system-fcntl) (deny system-fcntl (fcntl-command 80 110) {message}))"));

    let text = rules.join("\n");
    if text.len() > PROFILE_BYTES {
        let error = Code::LimitExceeded
            .with(format_args!("the profile has {} bytes, and may have {PROFILE_BYTES}", text.len()));
        return Err(error.fix("name fewer paths in the settings, or lower `mandatoryDenySearchDepth`"));
    }
    Ok(text)
}

fn services(plan: &Plan) -> Result<Vec<String>> {
    let trust = plan.services.trust_service.then_some("com.apple.trustd.agent");
    let mut rules = Vec::new();
    for name in plan.services.mach_services.iter().map(String::as_str).chain(trust) {
        let (kind, name) = name.strip_suffix('*').map_or(("global-name", name), |start| ("global-name-prefix", start));
        rules.push(format!("(allow mach-lookup ({kind} {}))", string(name)?));
    }
    if plan.services.terminals {
        rules.push(
            "(allow pseudo-tty)\n(allow file-ioctl file-write* (literal \"/dev/ptmx\") (regex \"^/dev/ttys\"))".into(),
        );
    }
    Ok(rules)
}

/// No host name is ever in a profile: the proxy decides about those.
fn network(plan: &Plan, message: &str) -> Result<Vec<String>> {
    let ports = plan.services.local_ports.iter().chain([&plan.proxy_port]);
    let mut rules: Vec<_> =
        ports.map(|port| format!("(allow network-outbound (remote ip \"localhost:{port}\"))")).collect();
    if plan.services.local_binding {
        rules.push("(allow network-bind network-inbound (local ip \"*:*\"))".into());
        rules.push("(allow network-outbound (remote ip \"localhost:*\"))".into());
    }
    for path in &plan.sockets {
        let place = filter(&Place::tree(path))?;
        rules.push(format!("(allow network-bind (local unix-socket {place}))"));
        rules.push(format!("(allow network-outbound (remote unix-socket {place}))"));
    }
    if !plan.sockets.is_empty() {
        rules.push("(allow system-socket (socket-domain AF_UNIX))".into());
        let engines = string(&format!("/({})$", ENGINE_SOCKETS.join("|").replace('.', r"\.")))?;
        rules.push(format!("(deny network-outbound (remote unix-socket (path-regex {engines})) {message})"));
    }
    Ok(rules)
}

fn restriction(restriction: &Restriction) -> Result<String> {
    let place = filter(&restriction.place)?;
    let except = restriction.except.iter().map(|place| Ok(format!(" (require-not {})", filter(place)?)));
    let except = except.collect::<Result<String>>()?;
    Ok(if except.is_empty() { place } else { format!("(require-all {place}{except})") })
}

fn filter(place: &Place) -> Result<String> {
    let unfit = |why: &str| {
        let shown = place.base.join(place.glob.as_ref().map_or("", |(glob, _)| glob));
        cannot_hold(&shown.to_string_lossy(), why)
    };
    let (kind, text) = match (&place.glob, place.extent) {
        (None, Extent::AndBelow) if place.base == Path::new("/") => ("regex", "^/".into()),
        (None, extent) => {
            let path = place.base.to_str().ok_or_else(|| unfit("it is not UTF-8"))?;
            (if extent == Extent::Itself { "literal" } else { "subpath" }, path.into())
        }
        (Some(_), _) => ("regex", place.regex().map_err(|why| unfit(&why))?),
    };
    Ok(format!("({kind} {})", string(&text)?))
}

/// The only way by which outside text gets into a profile.
fn string(text: &str) -> Result<String> {
    let escaped = text.replace('\\', r"\\").replace('"', "\\\"");
    if text.chars().any(char::is_control) {
        Err(cannot_hold(text, "it has a control character"))
    } else if escaped.len() > STRING_BYTES {
        Err(cannot_hold(text, &format!("it is over {STRING_BYTES} bytes")))
    } else {
        Ok(format!("\"{escaped}\""))
    }
}

fn cannot_hold(text: &str, why: &str) -> crate::protocol::Error {
    Code::UnsupportedSetting
        .with(format_args!("a Seatbelt profile cannot hold {}: {why}", printable(text)))
        .fix("rename it, or name a folder above it")
}

#[cfg(test)]
mod tests {
    use super::super::place::Case;
    use super::*;
    use crate::protocol::denial::Rule;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// The profile with its strings taken out, and those strings, as a Scheme reader would find them.
    fn read(profile: &str) -> (String, Vec<String>) {
        let (mut skeleton, mut strings, mut rest) = (String::new(), Vec::new(), profile.chars());
        while let Some(c) = rest.next() {
            match c {
                ';' => drop(rest.by_ref().find(|c| *c == '\n')),
                '"' => {
                    let next =
                        || rest.next().filter(|c| *c != '"').map(|c| if c == '\\' { rest.next().unwrap() } else { c });
                    strings.push(std::iter::from_fn(next).collect());
                }
                _ => skeleton.push(c),
            }
        }
        (skeleton, strings)
    }

    fn with_text_everywhere(text: &str) -> Result<String> {
        let (path, mut plan) =
            (Path::new("/w").join(format!("a{text}a")), Plan { tag: text.into(), ..Plan::default() });
        let places = vec![Place::tree(&path), Place::tree(&path).itself(), Place::matching(&path, "*", Case::Any)];
        let restrictions =
            vec![Restriction { except: places.clone(), ..Restriction::new(Place::tree(&path), Rule::DenyRead) }];
        (plan.hidden, plan.sealed, plan.pinned) = (restrictions.clone(), restrictions.clone(), restrictions);
        (plan.writable, plan.sockets, plan.services.mach_services) = (places, vec![path], vec![format!("{text}a")]);
        profile(&plan)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_text_changes_the_shape_of_a_profile(text in r##"(["\\();#|' é]|\\x22|\(allow default\)|\PC){0,12}"##) {
            let (skeleton, strings) = read(&with_text_everywhere(&text).unwrap());
            prop_assert_eq!(skeleton, read(&with_text_everywhere("plain").unwrap()).0);
            let path = format!("/w/a{text}a");
            prop_assert!(strings.contains(&path));
        }
    }

    #[test]
    fn text_that_no_string_can_hold_is_refused() {
        for (text, why) in [("a\nb", "control"), ("a\0", "control"), (&"\"".repeat(500), "over 900 bytes")] {
            assert!(with_text_everywhere(text).unwrap_err().to_string().contains(why), "{text:?}");
        }
    }

    #[test]
    fn an_empty_list_refuses_nothing_and_a_huge_one_is_an_error() {
        assert!(!profile(&Plan::default()).unwrap().contains("(deny file-write"));
        let writable = (0..9000).map(|number| Place::tree(format!("/w/{number}"))).collect();
        assert_eq!(profile(&Plan { writable, ..Plan::default() }).unwrap_err().code, Code::LimitExceeded);
    }
}
