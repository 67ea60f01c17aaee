//! Making ready one run of an agent: read the user's set-up, take its secrets out, bind each to its host, and write the rest
//! into the private home.

use super::access::{AccessBuilder, Destinations, pointer_of};
use super::copy_list::{self, Named};
use super::document::{Node, Syntax};
use super::folders::FolderCopier;
use super::held_answers::HeldAnswers;
use super::host::HostFiles;
use super::private_home::{IfChanged, PrivateHome};
use super::profile::{Profile, Provider, users_file};
use super::scrub::{FileKind, Found, Scrubber, ServerId};
use super::settings::AgentSettings;
use crate::egress::secrets::login::{Fault, LoginReader};
use crate::policy::egress::{AgentAccess, HostRules};
use crate::policy::hosts::AllowRule;
use crate::policy::login::Login;
use crate::policy::placeholder::{FAR_FUTURE_SECONDS, for_login, placeholder, shapeless};
use crate::policy::secrets::{CommandLine, GivenValue, Secret, Source};
use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::protocol::text::{name_some, sha256};
use crate::sys::dir::Dir;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

pub use super::settings::Unwire;

/// Agents choose their keys, colours and links by these.
const TERMINAL_VARIABLES: [&str; 8] = [
    "TERM_PROGRAM_VERSION",
    "TERMINAL_EMULATOR",
    "VTE_VERSION",
    "KONSOLE_VERSION",
    "KITTY_WINDOW_ID",
    "WT_SESSION",
    "LC_TERMINAL",
    "COLORFGBG",
];

pub struct SetUp {
    pub variables: BTreeMap<String, String>,
    pub access: AgentAccess,
    pub notices: Vec<String>,
    pub credentials: Credentials,
    pub held_answers: Vec<HeldAnswers>,
}

/// Whether the agent has anything with which to reach a model.
#[derive(PartialEq)]
pub enum Credentials {
    Present,
    Missing,
    /// Its only login has, for this reason.
    Expired(String),
}

struct Preparation<'a> {
    profile: &'a Profile,
    arguments: &'a [OsString],
    host: &'a HostFiles<'a>,
    /// The caller's variables that the agent gets, as `{"env": {…}}`.
    variables: Node,
    settings: Vec<AgentSettings>,
    scrubber: Scrubber<'a>,
    access: AccessBuilder<'a>,
    notices: Vec<String>,
    has_credentials: bool,
    expired: Option<String>,
}

/// `common` are the rules of every command in the workspace, whose sandbox must be up.
pub fn prepare(
    profile: &Profile,
    arguments: &[OsString],
    host: &HostFiles<'_>,
    common: &HostRules,
    unwire: Unwire<'_>,
) -> Result<SetUp> {
    let root = Dir::open(Path::new("/")).doing("open the root folder")?;
    let (files, folders) = copy_list::of_profile(profile, host)?;
    let settings =
        files.into_iter().map(|file| AgentSettings::read(file, host, &root, unwire)).collect::<Result<_>>()?;
    let mut preparation = Preparation {
        profile,
        arguments,
        host,
        variables: passed_variables(profile, host),
        settings,
        scrubber: Scrubber::new(host.env),
        access: AccessBuilder::new(profile, host, common),
        notices: Vec::new(),
        has_credentials: profile.providers.is_empty(),
        expired: None,
    };
    preparation.take_out_secrets();
    for (name, provider) in &profile.providers {
        preparation.bind_provider(name, provider)?;
    }
    preparation.access.open_servers(&preparation.scrubber);
    profile.secrets.iter().for_each(|secret| preparation.bind_own_secret(secret));
    preparation.write_home(&folders, root)?;
    Ok(preparation.finish())
}

fn passed_variables(profile: &Profile, host: &HostFiles<'_>) -> Node {
    let of_providers = profile.providers.values().flat_map(|provider| provider.keys.iter().chain(&provider.base_url));
    let patterns: Vec<&str> =
        profile.env.pass.iter().chain(of_providers).map(String::as_str).chain(TERMINAL_VARIABLES).collect();
    let is_passed = |name: &str| {
        patterns
            .iter()
            .any(|pattern| pattern.strip_suffix('*').map_or(*pattern == name, |start| name.starts_with(start)))
    };
    let variables = host.env.0.iter().filter_map(|(name, value)| Some((name.0.to_str()?, value.0.to_str()?)));
    Node::of_variables(variables.filter(|(name, _)| is_passed(name)).map(|(name, value)| (name.into(), value.into())))
}

impl Preparation<'_> {
    fn take_out_secrets(&mut self) {
        let keys: Vec<String> =
            self.profile.providers.values().flat_map(|provider| &provider.keys).map(|key| pointer_of(key)).collect();
        self.scrubber.expect_keys_at(keys);
        self.scrubber.scrub(&mut self.variables, FileKind { syntax: Syntax::Json, plain: None, servers: &[] });
        for AgentSettings { file, syntax, document, is_trusted, .. } in &mut self.settings {
            let servers = if *is_trusted { &self.profile.servers[..] } else { &[] };
            self.scrubber.scrub(document, FileKind { syntax: *syntax, plain: file.plain.as_deref(), servers });
            if !*is_trusted {
                self.notices
                    .push(format!("an agent could write {}, so no host is opened for what it names", file.path));
            }
        }
        for AgentSettings { file, document, .. } in &mut self.settings {
            if let Some(tails) = file.key_tails.as_ref().and_then(|pointer| document.get_mut(pointer)) {
                self.scrubber.replace_tails(tails);
            }
        }
    }

    fn bind_provider(&mut self, name: &str, provider: &Provider) -> Result<()> {
        let in_force =
            self.settings.iter().filter(|settings| settings.is_trusted && settings.is_chosen_by(self.arguments));
        let documents: Vec<&Node> =
            [&self.variables].into_iter().chain(in_force.map(|settings| &settings.document)).collect();
        let destinations = Destinations::of(provider, &documents)?;
        let pointers: Vec<String> = provider.keys.iter().map(|key| pointer_of(key)).collect();
        if destinations.has_key || destinations.has_base || provider.keys.iter().any(|key| self.access.is_bound(key)) {
            self.access.open(&destinations.of_keys);
            self.has_credentials = true;
        }
        let is_own = |found: &&Found| {
            pointers.contains(&found.pointer)
                || (found.server == Some(ServerId::Provider(name.into())) && !found.is_in_credentials)
        };
        for found in self.scrubber.found.iter().filter(is_own) {
            self.access.bind_found(found, &destinations.of_keys);
        }
        let secret_name = format!("{}_{name}", self.profile.name).to_ascii_uppercase().replace(['-', '.'], "_");
        self.bind_key_command(&format!("{secret_name}_KEY"), provider, &destinations.of_keys);
        self.bind_login_file(&format!("{secret_name}_LOGIN"), provider, &destinations.of_login);
        for command in &provider.token_commands {
            let login = self.access.login_printed_by(command);
            if let Some(stand_in) =
                login.and_then(|login| self.bind_login(&command.variable, login, &destinations.of_login))
            {
                self.variables.set(&pointer_of(&command.variable), Some(Node::Text(stand_in)));
            }
        }
        Ok(())
    }

    /// A command in the settings that prints the key is run on the host. The one inside prints its placeholder.
    fn bind_key_command(&mut self, name: &str, provider: &Provider, hosts: &[AllowRule]) {
        for AgentSettings { document, .. } in self.settings.iter_mut().filter(|settings| settings.is_trusted) {
            if let Some(Node::Text(script)) =
                provider.key_command.as_ref().and_then(|pointer| document.get_mut(pointer))
            {
                let on_host = self.scrubber.restored(&std::mem::replace(script, format!("echo {}", shapeless(name))));
                self.access.bind(name, Source::Command(CommandLine::Script(on_host)), hosts);
            }
        }
    }

    fn bind_login_file(&mut self, name: &str, provider: &Provider, hosts: &[AllowRule]) {
        let Some(file) = &provider.login else { return };
        let has_token = |settings: &AgentSettings| {
            settings.document.get(&file.access_token).and_then(Node::text).is_some_and(|token| !token.is_empty())
        };
        let Some(place) =
            self.settings.iter().position(|settings| settings.file.path == file.file && has_token(settings))
        else {
            return;
        };
        let stand_in = self.bind_login(name, self.access.login_in(file), hosts).unwrap_or_else(|| shapeless(name));
        if let Some(AgentSettings { document, .. }) = self.settings.get_mut(place) {
            // The agent inside never has a reason to renew it.
            document.set(&file.access_token, Some(Node::Text(stand_in)));
            file.expires_at
                .iter()
                .for_each(|at| document.set(at, Some(Node::Other((FAR_FUTURE_SECONDS * 1000).into()))));
        }
    }

    /// Returns what the agent gets for its token, if there is one now. The login is bound even if not, since the user may
    /// mend it while the agent is open.
    fn bind_login(&mut self, name: &str, login: Login, hosts: &[AllowRule]) -> Option<String> {
        let token = LoginReader { folders: &self.host.folders, env: self.host.env }.token(&login, None);
        let describe = |fault: &Fault| format!("the login of {} {}", self.profile.name, fault.describe(&login));
        match &token {
            Err(fault @ Fault::Expired(_)) => self.expired = Some(describe(fault)),
            Err(fault) => self.notices.push(describe(fault)),
            Ok(_) => {}
        }
        self.has_credentials |= !matches!(token, Err(Fault::Expired(_)));
        self.access.bind(name, Source::Login(login.into()), hosts);
        token.ok().map(|token| for_login(name, &token))
    }

    /// A variable's value is fixed now, since another caller's variable of that name may be for another host.
    fn bind_own_secret(&mut self, secret: &Secret) {
        let Source::Env(variable) = &secret.from else { return self.access.access.secrets.push(secret.clone()) };
        let Some(value) = self.host.env.text(variable).map(str::trim) else {
            return self
                .notices
                .push(format!("the secret {} has no value: the variable {variable} is not set", secret.name));
        };
        self.variables.set(&pointer_of(&secret.name), Some(Node::Text(placeholder(&secret.name, value))));
        self.access.access.secrets.push(Secret { from: Source::Given(GivenValue(value.into())), ..secret.clone() });
        self.scrubber.note_known(&secret.name, value);
    }

    fn write_home(&mut self, others: &[String], root: Dir) -> Result<()> {
        let (host, moved) = (self.host, self.host.moving_variables());
        let place = sha256(String::from_iter(moved.values().cloned()).as_bytes());
        let record = [&*self.profile.name]
            .into_iter()
            .chain(place.get(..12).filter(|_| !moved.is_empty()))
            .collect::<Vec<_>>()
            .join("@");
        let mut home =
            PrivateHome::open(&host.dirs.of_workspace(&host.rules.workspace), &record, self.scrubber.digest())?;
        for settings in &mut self.settings {
            self.scrubber.replace_known(&mut settings.document);
            settings.write(&mut home)?;
        }
        for (path, content) in &self.profile.files {
            home.put(&host.locate_copy(path), &content.text(), None, IfChanged::Replace)?;
        }
        let named = Named::in_settings(&self.settings, others, host);
        let mut copier = FolderCopier::new(host, &self.scrubber, &mut home, root);
        others
            .iter()
            .chain(&named.scripts)
            .try_for_each(|path| copier.add(&host.locate(path), &host.locate_copy(path)))?;
        let left_out = copier.copy()?;
        self.explain(&mut home, left_out, named.others);
        self.notices.extend(home.finish()?);
        Ok(())
    }

    /// Says once what of the user's set-up does not work inside.
    fn explain(&mut self, home: &mut PrivateHome, left_out: Vec<String>, not_copied: BTreeSet<String>) {
        let describe = |found: &Found| match &found.server {
            Some(ServerId::Mcp(server, _) | ServerId::Provider(server)) => format!("{} (for {server})", found.name),
            None => found.name.clone(),
        };
        let unbound =
            self.scrubber.found.iter().filter(|found| !found.is_in_credentials && !self.access.is_bound(&found.name));
        let (in_addresses, unbound): (Vec<_>, Vec<_>) = unbound.partition(|found| found.is_in_address);
        let [in_addresses, unbound] = [in_addresses, unbound].map(|found| found.into_iter().map(describe).collect());
        let profile = users_file(self.host.dirs, &self.profile.name);
        let to_copy = format!("; to bring one in, add it to `copy` in {}", profile.display());
        for (start, things, end) in [
            ("the agent has placeholders for ", unbound, "; for one to work, name its host with `realm secret add`"),
            ("a secret in an address does not work inside: ", in_addresses, "; only a header can carry one"),
            ("not copied for the agent: ", left_out, ""),
            ("the agent's settings name what it does not have inside: ", Vec::from_iter(not_copied), &to_copy),
        ] {
            self.notices.extend(name_some(home.untold(things).into_iter()).map(|names| format!("{start}{names}{end}")));
        }
        self.notices.extend(self.settings.iter().flat_map(AgentSettings::warnings));
    }

    fn finish(mut self) -> SetUp {
        self.scrubber.replace_known(&mut self.variables);
        let mut variables = BTreeMap::from_iter(self.scrubber.variables);
        // The sandbox has values of its own for these.
        variables.retain(|name, _| {
            !["PATH", "HOME", "PWD"].contains(&&**name) && !crate::protocol::runner::is_proxy_variable(name)
        });
        variables.extend(self.variables.variables().map(|(name, value)| (name.into(), value.into())));
        variables.extend(self.host.moving_variables().into_iter().chain(self.profile.env.set.clone()));
        let credentials = match (self.has_credentials, self.expired) {
            (false, Some(why)) => Credentials::Expired(why),
            (false, None) => Credentials::Missing,
            (true, expired) => {
                self.notices.extend(expired);
                Credentials::Present
            }
        };
        let held_answers = self.settings.into_iter().filter_map(|settings| settings.held_answers).collect();
        SetUp { variables, access: self.access.access, notices: self.notices, credentials, held_answers }
    }
}
