//! Agent profiles: the built-in ones, and the user's own.

use super::document::Node;
use crate::policy::dirs::Dirs;
use crate::policy::hosts::{AllowRule, HostPattern};
use crate::policy::login::LoginFile;
use crate::policy::secrets::Secret;
use crate::policy::{EnvPolicy, Policy, json_file};
use crate::protocol::schema::{Schema, bundled};
use crate::protocol::text::{shell_line, shorten};
use crate::protocol::{Code, Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

pub static SCHEMA: Schema = bundled!("policy/agents/profile.schema.json");

const BUILT_IN: [(&str, &str); 5] = [
    ("claude", include_str!("../../policy/agents/claude.json")),
    ("codex", include_str!("../../policy/agents/codex.json")),
    ("gemini", include_str!("../../policy/agents/gemini.json")),
    ("omp", include_str!("../../policy/agents/omp.json")),
    ("opencode", include_str!("../../policy/agents/opencode.json")),
];
/// What `{"plugin": NAME}` in `files` stands for.
const PLUGINS: [(&str, &str); 2] = [
    ("omp", include_str!("../../policy/agents/omp.mjs")),
    ("opencode", include_str!("../../policy/agents/opencode.mjs")),
];
const NAME_BYTES: usize = 64;

/// `policy/agents/profile.schema.json` says what each key is for.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Profile {
    #[serde(skip)]
    pub name: String,
    /// The user's file, if there is one.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    pub command: Vec<String>,
    pub arguments: Vec<String>,
    pub install: Option<String>,
    pub sign_in: Option<Vec<String>>,
    pub moved_by: BTreeMap<String, String>,
    pub copy: Vec<Copied>,
    pub never_copy: Vec<String>,
    pub files: BTreeMap<String, FileContent>,
    pub env: EnvPolicy,
    pub providers: BTreeMap<String, Provider>,
    pub servers: Vec<String>,
    pub egress_allow: Vec<AllowRule>,
    pub egress_ignore: Vec<HostPattern>,
    pub login_hosts: Vec<HostPattern>,
    pub secrets: Vec<Secret>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Copied {
    Path(String),
    Settings(Box<CopyRules>),
}

/// A file that is parsed, and written anew. Its lists are of JSON pointers, but for `plain`.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CopyRules {
    pub path: String,
    pub only: Option<Vec<String>>,
    pub omit: Vec<String>,
    pub keep: Vec<String>,
    pub set: Option<Node>,
    pub key_tails: Option<String>,
    pub chosen_by_name: bool,
    pub from_held: Option<FromHeld>,
    pub warnings: Vec<Warning>,
    /// Present for a file of credentials: the keys whose values are no secret.
    pub plain: Option<Vec<String>>,
}

/// A list in a file of the project's, whose held changes are to count inside.
#[derive(Clone, Deserialize)]
pub struct FromHeld {
    pub file: String,
    pub at: String,
}

/// For a setting of the user's that does not hold inside.
#[derive(Clone, Deserialize)]
pub struct Warning {
    pub at: String,
    pub is: String,
    pub text: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FileContent {
    Json(Value),
    Text(String),
    Plugin(String),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Provider {
    pub hosts: Vec<AllowRule>,
    /// Each entry of these two is a variable's name, or a JSON pointer into any of the settings files.
    pub keys: Vec<String>,
    pub base_url: Vec<String>,
    pub base_paths: Option<Vec<String>>,
    pub key_command: Option<String>,
    pub login: Option<LoginFile>,
    pub token_commands: Vec<TokenCommand>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenCommand {
    pub command: Vec<String>,
    pub variable: String,
    /// The command is slow, so it is run only if one of `files` has `text` in it.
    pub files: Vec<String>,
    pub text: String,
}

impl Copied {
    pub fn path(&self) -> &str {
        match self {
            Self::Path(path) => path,
            Self::Settings(rules) => &rules.path,
        }
    }
}

impl FileContent {
    pub fn text(&self) -> String {
        match self {
            Self::Json(value) => format!("{value:#}\n"),
            Self::Text(text) => text.clone(),
            Self::Plugin(name) => PLUGINS.iter().filter(|(known, _)| known == name).map(|(_, text)| *text).collect(),
        }
    }
}

fn users_folder(dirs: &Dirs) -> PathBuf {
    dirs.config.join("agents")
}

/// Where the user's own profile `name`, or their additions to it, would be.
pub fn users_file(dirs: &Dirs, name: &str) -> PathBuf {
    users_folder(dirs).join(format!("{name}.json"))
}

/// The built-in ones and the user's.
pub fn names(dirs: &Dirs) -> BTreeSet<String> {
    let files = std::fs::read_dir(users_folder(dirs)).into_iter().flatten().flatten();
    let users = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned()));
    users.filter(|name| is_name(name)).chain(BUILT_IN.map(|(name, _)| name.into())).collect()
}

pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|(known, _)| *known == name)
}

pub fn built_in() -> Vec<Profile> {
    BUILT_IN.iter().filter_map(|(_, text)| serde_json::from_str(text).ok()).collect()
}

fn is_name(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    is_plain && name.len() <= NAME_BYTES && name.starts_with(|first: char| first.is_ascii_alphanumeric())
}

impl Profile {
    pub fn load(dirs: &Dirs, name: &str) -> Result<Self> {
        if !is_name(name) {
            let error = Code::SchemaInvalid.with(format_args!("`{}` cannot name a profile", shorten(name, NAME_BYTES)));
            return Err(error.fix("use letters, digits, `.`, `_` and `-`; `realm agent --list` shows the profiles"));
        }
        let file = users_file(dirs, name);
        let users = json_file::read_if_present(&file)?
            .map(|bytes| json_file::parse(&bytes, &file))
            .transpose()
            .map_err(with_fix)?;
        let built_in = BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| text.as_bytes());
        let built_in = built_in.map(|bytes| json_file::parse(bytes, name.as_ref())).transpose()?;
        let has_file = users.is_some();
        let document = match (built_in, users) {
            (Some(built_in), Some(users)) => {
                // By itself first, so that an error names the place in the user's file.
                let mut whole = users.clone();
                whole.as_object_mut().map(|keys| keys.entry("command").or_insert(json!([name])));
                Self::read(&whole, &file)?;
                extended(built_in, users)
            }
            (Some(document), None) | (None, Some(document)) => document,
            (None, None) => {
                let known = Vec::from_iter(names(dirs)).join(", ");
                let error = Code::NotFound.with(format_args!("an agent profile `{name}`; there are only {known}"));
                return Err(
                    error.fix(format_args!(r#"to add it, write {{"command": ["{name}"]}} to {}"#, file.display()))
                );
            }
        };
        let profile = Self::read(&document, &file)?;
        Ok(Self { name: name.into(), file: has_file.then_some(file), ..profile })
    }

    pub(crate) fn read(document: &Value, file: &Path) -> Result<Self> {
        let what = file.to_string_lossy();
        let in_policy =
            ["egressAllow", "secrets"].into_iter().filter_map(|key| Some((key, document.get(key)?.clone())));
        Policy::parse(Value::from_iter(in_policy).to_string().as_bytes(), file).map_err(with_fix)?;
        let profile: Self = SCHEMA.read(document, &what).map_err(with_fix)?;
        let invalid = |key: &str, fault: String| Code::SchemaInvalid.with(format_args!("{what}: `{key}`: {fault}"));
        let paths = profile.copy.iter().map(|copied| ("copy", copied.path()));
        for (key, path) in paths.chain(profile.files.keys().map(|path| ("files", &**path))) {
            let is_plain = |rest: &str| Path::new(rest).components().all(|part| matches!(part, Component::Normal(_)));
            if !path.strip_prefix("~/").is_some_and(|rest| !rest.is_empty() && is_plain(rest)) {
                return Err(invalid(key, format!("{path} is not in the home folder"))
                    .fix("start it with `~/`, and use no `..`"));
            }
        }
        let mut rules = profile.providers.values().flat_map(|provider| &provider.hosts);
        rules.try_for_each(|rule| rule.requests.check()).map_err(|fault| invalid("providers", fault))?;
        Ok(profile)
    }

    pub fn program(&self) -> &str {
        self.command.first().map_or("", String::as_str)
    }

    /// The command line that logs the agent in on the host.
    pub fn sign_in_line(&self) -> String {
        shell_line(self.command.iter().chain(self.sign_in.iter().flatten()))
    }

    pub fn credential_files(&self) -> impl Iterator<Item = &str> {
        let of_credentials = self.copy.iter().filter_map(|copied| match copied {
            Copied::Settings(file) if file.plain.is_some() => Some(&*file.path),
            _ => None,
        });
        let logins = self.providers.values().filter_map(|provider| Some(&*provider.login.as_ref()?.file));
        of_credentials.chain(logins)
    }
}

fn with_fix(error: Error) -> Error {
    match error.fix {
        Some(_) => error,
        None => error.fix("correct the profile; `realm policy schema --agent` prints its schema"),
    }
}

/// Objects are merged and lists are joined, except that a command is replaced.
fn extended(built_in: Value, users: Value) -> Value {
    match (built_in, users) {
        (Value::Object(mut merged), Value::Object(users)) => {
            for (key, value) in users {
                let earlier = merged.remove(&key).filter(|_| !["command", "signIn"].contains(&&*key));
                merged.insert(key, extended(earlier.unwrap_or_default(), value));
            }
            merged.into()
        }
        (Value::Array(built_in), Value::Array(users)) => [built_in, users].concat().into(),
        (_, users) => users,
    }
}
