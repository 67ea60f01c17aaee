//! The settings file of `realm run`, in the format of the sandbox-runtime packages.

use super::egress::HostRules;
use super::hosts::{AllowRule, DenyRule, HostPattern, split_port};
use super::{Filesystem, Policy, json_file};
use crate::protocol::denial::{Denial, SettingsKind};
use crate::protocol::error::Context;
use crate::protocol::schema::{Schema, bundled};
use crate::protocol::{Code, Result};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;

pub static SCHEMA: Schema = bundled!("policy/run-settings.schema.json");

/// Keys that ask for a restriction that Realm does not have, or for no sandbox at all.
const REFUSED: [&str; 19] = [
    "/network/allowRead",
    "/network/allowWrite",
    "/network/askRead",
    "/network/askWrite",
    "/network/denyRead",
    "/network/denyWrite",
    "/network/ruleCallbacks",
    "/network/stripResponseHeaders",
    "/network/refuseOpaqueTunnels",
    "/network/requireHostMatch",
    "/network/deniedResolvedAddresses",
    "/network/httpProxyPort",
    "/network/socksProxyPort",
    "/network/mitmProxy",
    "/network/filterRequest",
    "/network/tlsTerminate",
    "/filesystem/disabled",
    "/credentials/awsPairs",
    "/credentials/sigv4",
];
/// Keys whose absence leaves the sandbox at least as strict.
const SKIPPED: [&str; 13] = [
    "/network/deniedDomainReasons",
    "/network/allowPlaintextHeaderSet",
    "/network/ambiguousRequestTarget",
    "/allowNestedUserNamespaces",
    "/credentials/allowPlaintextInject",
    "/enableWeakerNestedSandbox",
    "/allowAppleEvents",
    "/seccomp",
    "/bwrapPath",
    "/socatPath",
    "/javaAgentJarPath",
    "/windows",
    "/git",
];
/// Keys that open what only macOS has, or what a Linux sandbox has its own of.
const ONLY_ON_MACOS: [&str; 3] = ["/network/allowMachLookup", "/enableWeakerNetworkIsolation", "/allowPty"];
/// With `allow`, these would have everything writable that no list names.
const DEFAULTS: [&str; 2] = ["/default", "/filesystem/default"];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RunFile {
    network: NetworkSection,
    filesystem: FilesystemSection,
    allow_pty: Option<bool>,
    enable_weaker_network_isolation: Option<bool>,
    credentials: CredentialsSection,
    ignore_violations: BTreeMap<String, Vec<String>>,
    mandatory_deny_search_depth: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NetworkSection {
    allowed_domains: Vec<String>,
    denied_domains: Vec<String>,
    allow_unix_sockets: Vec<String>,
    allow_all_unix_sockets: bool,
    allow_local_binding: bool,
    allow_local_ports: Vec<u16>,
    allow_mach_lookup: Option<Vec<String>>,
    parent_proxy: Option<ParentProxy>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct FilesystemSection {
    allow_read: Vec<PathEntry>,
    deny_read: Vec<PathEntry>,
    allow_write: Vec<PathEntry>,
    deny_write: Vec<PathEntry>,
    allow_git_config: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum PathEntry {
    Pattern(String),
    Literal { path: String },
}

impl From<FilesystemSection> for Filesystem {
    fn from(section: FilesystemSection) -> Self {
        let mut lists = Self { allow_git_config: section.allow_git_config, ..Self::default() };
        for (entries, patterns, literals) in [
            (section.allow_read, &mut lists.allow_read, &mut lists.literal.allow_read),
            (section.deny_read, &mut lists.deny_read, &mut lists.literal.deny_read),
            (section.allow_write, &mut lists.allow_write, &mut lists.literal.allow_write),
            (section.deny_write, &mut lists.deny_write, &mut lists.literal.deny_write),
        ] {
            for entry in entries {
                match entry {
                    PathEntry::Pattern(pattern) => patterns.push(pattern),
                    PathEntry::Literal { path } => literals.push(path),
                }
            }
        }
        lists
    }
}

/// What a command may use of the host's own services where it shares them with the host, as it does on macOS.
#[derive(Clone, Debug, Default)]
pub struct HostServices {
    /// Listening on any port, and connecting to any port of `localhost`.
    pub local_binding: bool,
    /// The ports of `localhost` that may be connected to.
    pub local_ports: Vec<u16>,
    /// Each is a name, or the start of one followed by `*`.
    pub mach_services: Vec<String>,
    pub terminals: bool,
    /// The service that checks certificates for Go programs.
    pub trust_service: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ParentProxy {
    pub http: Option<String>,
    pub https: Option<String>,
    pub no_proxy: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct CredentialsSection {
    files: Vec<CredentialEntry>,
    env_vars: Vec<CredentialEntry>,
}

#[derive(Deserialize)]
struct CredentialEntry {
    #[serde(alias = "path")]
    name: String,
    mode: String,
}

pub struct RunSettings {
    /// Only its `filesystem` is set.
    pub policy: Policy,
    pub hosts: HostRules,
    /// The host's Unix sockets that may be used; `None` for all.
    pub sockets: Option<Vec<String>>,
    pub services: HostServices,
    pub parent_proxy: Option<ParentProxy>,
    pub hidden_variables: Vec<String>,
    /// How many levels are searched for paths that are always protected.
    pub search_depth: usize,
    pub warnings: Vec<String>,
    /// `ignoreViolations`: for each command substring, the paths whose denials are not printed.
    unreported: BTreeMap<String, Vec<String>>,
}

impl RunSettings {
    pub fn load(path: &Path) -> Result<Self> {
        let document = json_file::parse(&json_file::read(path)?, path)?;
        let file: RunFile = SCHEMA.read(&document, &path.to_string_lossy())?;
        if document.get("network").or(document.get("filesystem")).is_none() {
            return Err(
                Code::SchemaInvalid.with(format_args!("{}: it has neither `network` nor `filesystem`", path.display()))
            );
        }
        let set = |keys: &'static [&str]| {
            let is_set = |value: &Value| {
                !matches!(value, Value::Null | Value::Bool(false))
                    && value.as_array().is_none_or(|list| !list.is_empty())
            };
            let document = &document;
            keys.iter().filter(move |key| document.pointer(key).is_some_and(is_set)).map(|key| dotted(key))
        };
        let masked = file.credentials.files.iter().chain(&file.credentials.env_vars).find(|entry| entry.mode != "deny");
        let masked = masked.map(|entry| format!("credentials: mode {}", entry.mode));
        let open = DEFAULTS.iter().find(|key| document.pointer(key).is_some_and(|value| value == "allow"));
        let open = open.map(|key| format!("{}: allow", dotted(key)));
        if let Some(key) = set(&REFUSED).next().or(masked).or(open) {
            let error = Code::UnsupportedSetting.with(format_args!(
                "{}: `{key}`, and going on without it would not be what you asked for",
                path.display()
            ));
            return Err(error.fix("remove that key"));
        }
        let skipped = set(&SKIPPED).chain(set(&ONLY_ON_MACOS).filter(|_| !cfg!(target_os = "macos")));
        let warnings = skipped.map(|key| format!("{}: `{key}` has no effect in Realm", path.display())).collect();

        let mut filesystem = Filesystem::from(file.filesystem);
        filesystem.deny_read.extend(file.credentials.files.into_iter().map(|entry| entry.name));
        let policy = Policy { filesystem, ..Policy::default() };
        policy.check(path)?;
        let allow =
            |text: &String| AllowRule::parse(text).map(|rule| AllowRule { private: true, every_port: true, ..rule });
        let deny = |text: &String| {
            let (host, port) = split_port(text)?;
            Ok::<_, String>(DenyRule {
                host: if host == "*" { HostPattern::Any } else { HostPattern::parse(host)? },
                port,
            })
        };
        let place = |key| format!("{}: `network.{key}`", path.display());
        let network = file.network;
        let local_ports = network.allow_local_ports.iter().map(|port| format!("localhost:{port}"));
        let allowed: Vec<String> = network.allowed_domains.into_iter().chain(local_ports).collect();
        Ok(Self {
            policy,
            hosts: HostRules {
                source: SettingsKind::RunFile,
                allow: allowed
                    .iter()
                    .map(|text| allow(text).or_code(Code::SchemaInvalid, place("allowedDomains")))
                    .collect::<Result<_>>()?,
                deny: network
                    .denied_domains
                    .iter()
                    .map(|text| deny(text).or_code(Code::SchemaInvalid, place("deniedDomains")))
                    .collect::<Result<_>>()?,
                ..HostRules::default()
            },
            sockets: (!network.allow_all_unix_sockets).then_some(network.allow_unix_sockets),
            services: HostServices {
                local_binding: network.allow_local_binding,
                local_ports: network.allow_local_ports,
                mach_services: network.allow_mach_lookup.unwrap_or_default(),
                terminals: file.allow_pty.unwrap_or_default(),
                trust_service: file.enable_weaker_network_isolation.unwrap_or_default(),
            },
            parent_proxy: network.parent_proxy,
            hidden_variables: file.credentials.env_vars.into_iter().map(|entry| entry.name).collect(),
            search_depth: file.mandatory_deny_search_depth.unwrap_or(3),
            warnings,
            unreported: file.ignore_violations,
        })
    }

    /// Whether `ignoreViolations` keeps this denial of `command` from being reported.
    pub fn ignores(&self, command: &str, denial: &Denial, base: &Path, home: &Path) -> bool {
        let subject =
            denial.path.as_ref().map_or_else(|| denial.subject(), |path| base.join(path).to_string_lossy().into());
        let names = |text: &String| {
            subject.contains(text) || Path::new(&subject).starts_with(super::paths::absolute(text, base, home))
        };
        self.unreported
            .iter()
            .any(|(pattern, paths)| (pattern == "*" || command.contains(pattern)) && paths.iter().any(names))
    }
}

/// A JSON pointer as a user would name the key.
fn dotted(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".")
}
