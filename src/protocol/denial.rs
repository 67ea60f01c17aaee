//! What was refused, under which rule, and what would allow it.

use super::grant::GrantKind;
use super::text::{printable, shell_word};
use super::{Code, Error};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

const HELD: &str = "is held";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    Credential,
    DenyRead,
    DenyWrite,
    GitConfig,
    Protected,
    ReadOnly,
    NotVisible,
    Unscannable,
    HostSocket,
    Device,
    Variable,
    PrivateWrite,
    NestedSandbox,
    NoPrivileges,
    ConnectInterrupted,
    NonDumpable,
    RealmState,
    EgressAllow,
    EgressDeny,
    EgressAddress,
    EgressRequest,
    EgressProtocol,
    EgressCertificate,
    Secret,
    Limit,
    ProxyOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// Realm itself refused, or saw it happen.
    Observed,
    /// The kernel refused, and Realm matched the command's error output against the sandbox's layout.
    Inferred,
}

/// Where the user would change a rule, which decides what a denial's fix says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SettingsKind {
    /// `policy.json` and `realm allow`, as in a session.
    #[default]
    Policy,
    /// The settings file of `realm run`.
    RunFile,
}

const GRANT_FIX: &str = "to allow it, run on the host: realm grant ";

/// The fix of every denial that a grant lifts. `value` is an absolute path, or a variable's name.
pub fn grant_fix(kind: GrantKind, value: &OsStr) -> String {
    format!("{GRANT_FIX}{kind} {}", pasteable(value))
}

/// One shell word that means `value` even after it has been made `printable`. A backslash is escaped too, since in
/// fish it would end single quotes early.
fn pasteable(value: &OsStr) -> String {
    if let Some(text) = value.to_str().filter(|text| printable(text) == *text && !text.contains('\\')) {
        return shell_word(text);
    }
    let escape = |byte: &u8| match byte {
        b'/' | b'.' | b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("$'{}'", value.as_encoded_bytes().iter().map(escape).collect::<String>())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    pub rule: Rule,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The variable or the program, if it is about neither a path nor a host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Box<str>>,
    pub reason: String,
    pub fix: String,
    pub evidence: Evidence,
}

impl Denial {
    /// A refusal of `path`. Paths in the workspace are shown relative to it.
    pub fn of_path(rule: Rule, path: &Path, workspace: &Path, evidence: Evidence) -> Self {
        let inner = path.strip_prefix(workspace).ok().filter(|rest| !rest.as_os_str().is_empty());
        let shown = inner.unwrap_or(path).to_string_lossy().into_owned();
        let grant = |kind| grant_fix(kind, path.as_os_str());
        let (reason, fix) = match rule {
            Rule::Credential => ("is hidden as a credential", grant(GrantKind::Credential)),
            Rule::DenyRead => (
                "is hidden by filesystem.denyRead",
                "to allow it, take it out of denyRead; `realm policy show` says whose it is".into(),
            ),
            Rule::DenyWrite => (
                "is read-only under filesystem.denyWrite",
                "to allow it, take it out of denyWrite; `realm policy show` says whose it is".into(),
            ),
            Rule::GitConfig if shown.contains(".git/modules/") => (
                "is part of a submodule's repository, whose config and hooks are private copies here",
                "remove or move that repository on the host".into(),
            ),
            Rule::GitConfig => (
                "is protected, because git on the host runs what it names",
                r#"to allow it, add to policy.json: "filesystem": {"allowGitConfig": true}"#.into(),
            ),
            Rule::Protected => {
                ("is protected, because programs on the host run what it names", grant(GrantKind::Write))
            }
            Rule::ReadOnly if path.starts_with(workspace) => ("is read-only", grant(GrantKind::Write)),
            Rule::ReadOnly => ("is outside the workspace and read-only", grant(GrantKind::Write)),
            Rule::NotVisible => ("is outside the workspace and not visible", grant(GrantKind::Read)),
            Rule::Unscannable => (
                "is hidden, because it could not be searched for credentials",
                "make it readable and less deep on the host, then run `realm restart`".into(),
            ),
            Rule::HostSocket => ("is a socket of a program on the host", grant(GrantKind::Socket)),
            Rule::Device => ("is a device of the host's, and not visible", grant(GrantKind::Device)),
            Rule::PrivateWrite => {
                ("was written in the sandbox's own folder, and did not reach the host", grant(GrantKind::Write))
            }
            _ => ("belongs to Realm itself", "no policy allows it".into()),
        };
        Self { rule, path: Some(shown), host: None, port: None, name: None, reason: reason.into(), fix, evidence }
    }

    /// A refusal that is about the variable or the program `name`.
    pub fn of_name(rule: Rule, name: &str, reason: &str, fix: String, evidence: Evidence) -> Self {
        Self { rule, path: None, host: None, port: None, name: Some(name.into()), reason: reason.into(), fix, evidence }
    }

    /// A command has missed the caller's variable `name`.
    pub fn of_variable(name: &str) -> Self {
        let (reason, fix) = ("is set on the host, and not passed in", grant_fix(GrantKind::Env, name.as_ref()));
        Self::of_name(Rule::Variable, name, reason, fix, Evidence::Inferred)
    }

    /// The runner could not read where `program` was connecting to.
    pub fn of_non_dumpable(program: &str) -> Self {
        let reason =
            "is not dumpable, so Realm cannot see where it connects, and only servers inside are reached directly";
        let fix = "have it use the proxy in HTTP_PROXY or SOCKS_PROXY, or leave it dumpable";
        Self::of_name(Rule::NonDumpable, program, reason, fix.into(), Evidence::Observed)
    }

    /// A program has failed to connect, in a sandbox whose `connect` calls are not intercepted for the reason `why`.
    pub fn of_proxy_only(why: &str) -> Self {
        let reason = format!("reaches only the proxy here, and not other hosts directly: {why}");
        let fix = "for a host outside, have the program use the proxy in HTTP_PROXY or SOCKS_PROXY";
        Self::of_name(Rule::ProxyOnly, "connect", &reason, fix.into(), Evidence::Inferred)
    }

    /// A change to `path`, which is as the user sees it, has been taken out of the host's tree.
    pub fn of_held(rule: Rule, path: &Path, reason: &str) -> Self {
        let fix = "the change is saved, so do not make it again; it returns to the work tree if the user accepts it after `realm held`";
        Self::observed(rule, path, format!("{HELD}: {reason}"), fix)
    }

    /// A change to the private copy of `path` has not been carried out to the host.
    pub fn of_private(path: &Path, reason: &str) -> Self {
        let fix = "it already works inside; the user can give it to the host with `realm held` and `realm accept`";
        Self::observed(Rule::GitConfig, path, format!("{HELD}: {reason}"), fix)
    }

    /// The private copy of the git config at `path` is malformed.
    pub fn of_unreadable(path: &Path, reason: &str) -> Self {
        let fix = format!("git fails inside until it is repaired, or the user runs `realm reject {}`", path.display());
        Self { fix, ..Self::of_private(path, reason) }
    }

    /// Whether it is about a change that was saved for the user to accept.
    pub fn is_hold(&self) -> bool {
        self.reason.starts_with(HELD)
    }

    /// Git has failed over `path`, since the work tree does not have the change to it that is held.
    pub fn of_held_in_git(rule: Rule, path: &Path, is_staged: bool) -> Self {
        let reason = format!("{HELD}, so the work tree has the user's version");
        let fix = match is_staged {
            true => {
                "git has the held one already, so leave it out of `git add`; for anything else the user must settle it with `realm held`"
            }
            false => "go on without it, or ask the user to settle it with `realm held`",
        };
        Self { evidence: Evidence::Inferred, ..Self::observed(rule, path, reason, fix) }
    }

    /// An agent host's own tool would write `path`, and what it would write cannot be judged first.
    pub fn of_unjudged(rule: Rule, path: &Path) -> Self {
        let reason = "is protected, because programs on the host run it and this change cannot be judged beforehand";
        Self::observed(rule, path, reason.into(), "write the whole file, or change it with a command")
    }

    fn observed(rule: Rule, path: &Path, reason: String, fix: &str) -> Self {
        let path = Some(path.to_string_lossy().into());
        Self { rule, path, host: None, port: None, name: None, reason, fix: fix.into(), evidence: Evidence::Observed }
    }

    /// The kind of grant that its fix is, if it is one.
    pub fn suggested_grant(&self) -> Option<GrantKind> {
        let (kind, _) = self.fix.strip_prefix(GRANT_FIX)?.split_once(' ')?;
        GrantKind::deserialize(super::to_json(kind)).ok()
    }

    /// For the user at a terminal, who may have made the change.
    pub fn as_warning(&self) -> String {
        printable(&format!("{} {}; see `realm held`", self.subject(), self.reason))
    }

    /// The same denial, with the fix that works for `settings`.
    pub fn worded_for(self, settings: SettingsKind) -> Self {
        match settings {
            SettingsKind::Policy => self,
            SettingsKind::RunFile => {
                let reason =
                    self.reason.replace("egressDeny", "the settings").replace("outside the workspace and ", "");
                Self { fix: self.fix_in_run_file(), reason, ..self }
            }
        }
    }

    fn fix_in_run_file(&self) -> String {
        let key = match self.rule {
            Rule::EgressAllow if self.host.as_deref() == Some("localhost") => {
                "network.allowedDomains, or its port to network.allowLocalPorts,"
            }
            Rule::EgressAllow => "network.allowedDomains",
            Rule::HostSocket if self.path.is_none() => return self.fix.clone(),
            Rule::HostSocket => "network.allowUnixSockets",
            Rule::ReadOnly => "filesystem.allowWrite",
            Rule::DenyRead => "filesystem.allowRead",
            Rule::DenyWrite => return "to allow it, take it out of that list in the settings file".into(),
            Rule::NestedSandbox
            | Rule::NoPrivileges
            | Rule::ConnectInterrupted
            | Rule::NonDumpable
            | Rule::ProxyOnly => {
                return self.fix.clone();
            }
            Rule::EgressDeny => return "to allow it, take it out of network.deniedDomains".into(),
            Rule::GitConfig if self.subject().ends_with("config") => {
                return "to allow it, set filesystem.allowGitConfig".into();
            }
            _ => return "no setting allows it".into(),
        };
        format!("to allow it, add it to {key} in the settings file")
    }

    /// The path, the host and port, or the name.
    pub fn subject(&self) -> String {
        match (&self.path, &self.host, self.port) {
            (Some(path), ..) => path.clone(),
            (_, Some(host), Some(port)) if host.contains(':') => format!("[{host}]:{port}"),
            (_, Some(host), Some(port)) => format!("{host}:{port}"),
            _ => self.name.as_deref().unwrap_or_default().into(),
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = super::to_json(self.rule);
        let line = format!("{} {} (rule {}); {}", self.subject(), self.reason, rule.as_str().unwrap_or(""), self.fix);
        f.write_str(&printable(&line))
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        let code = match denial.rule {
            Rule::Credential => Code::CredentialPathDenied,
            _ if denial.host.is_some() => Code::EgressDenied,
            _ => Code::PolicyDenied,
        };
        code.with(format_args!("{} {}", denial.subject(), denial.reason)).fix(denial.fix)
    }
}
