//! `realm secret`.

use super::network::scope;
use crate::daemon::allowed::{ListedSecret, SecretsResult};
use crate::egress::host_folders::HostFolders;
use crate::egress::secrets::source::read_secret;
use crate::frontends::args::{SecretArgs, SecretCommand, SourceArgs};
use crate::frontends::{Invocation, print};
use crate::policy::hosts::AllowRule;
use crate::policy::resolve::{real, tidy};
use crate::policy::secrets::{CommandLine, Secret, Source};
use crate::protocol::control::{ProcessRequest, Request, Scope, SecretRequest};
use crate::protocol::error::Context;
use crate::protocol::results::ProcessList;
use crate::protocol::text::printable;
use crate::protocol::{Code, Result, to_json};
use crate::services::audit::redact::finds_secret;
use std::path::{Path, PathBuf};

pub fn run(invocation: &Invocation, command: SecretCommand) -> Result<()> {
    let ask = |request, scope| invocation.ask::<SecretsResult>(Request::Secret(request, scope));
    let (result, lines) = match command {
        SecretCommand::Add(args) => add(invocation, *args)?,
        SecretCommand::Remove { name, global } => {
            (ask(SecretRequest::Remove(name.clone()), scope(global))?, vec![format!("removed {name}")])
        }
        SecretCommand::List => {
            let result = ask(SecretRequest::List, Scope::Workspace)?;
            let none = result.secrets.is_empty().then(|| "there is no secret".into());
            let lines = result.secrets.iter().map(describe).chain(none).collect();
            (result, lines)
        }
    };
    match invocation.json {
        true => print::json(result),
        false => lines.iter().for_each(|line| print::line(printable(line))),
    }
    Ok(())
}

fn add(invocation: &Invocation, args: SecretArgs) -> Result<(SecretsResult, Vec<String>)> {
    let SecretArgs { name, hosts, source, global, private, address } = args;
    if let Some(variable) = &source.from_env
        && invocation.env().get(variable).is_none()
        && (finds_secret(variable) || invocation.env().0.iter().any(|(_, value)| value.0 == **variable))
    {
        return Err(Code::SchemaInvalid
            .with("--from-env was given a value")
            .fix("give the variable's name, with no `$`"));
    }
    let status = invocation.status(&invocation.folder)?;
    let rule = |host: &String| {
        Ok(AllowRule { private, address, ..AllowRule::parse(host).or_code(Code::SchemaInvalid, "--host")? })
    };
    // A path in the workspace is stored relative to it, so that the workspace can move.
    let base = if global { None } else { Some(&*status.workspace) };
    let from = source_of(source, &real(&invocation.folder), base)?;
    let secret = Secret { name, hosts: hosts.iter().map(rule).collect::<Result<_>>()?, from, expires_after_ms: None };
    let result: SecretsResult = invocation.ask(Request::Secret(SecretRequest::Add(to_json(&secret)), scope(global)))?;

    if !matches!(secret.from, Source::Command(_) | Source::SshAgent(_)) {
        let untrusted = vec![status.workspace.clone()];
        let folders = HostFolders { workspace: status.workspace, home: invocation.dirs.home.clone(), untrusted };
        if let Err(why) = read_secret(&folders, &secret, invocation.env()) {
            print::notice(format_args!("{} has no value yet: {} {why}", secret.name, secret.from));
        }
    }
    let running = || invocation.ask::<ProcessList>(Request::Processes(ProcessRequest::List));
    if status.state.is_live() && !running().is_ok_and(|list| list.processes.is_empty()) {
        print::notice("a program that is already running inside must be started again to use it");
    }
    let added = result.secrets.iter().filter(|listed| listed.name == secret.name);
    let lines = added.map(|listed| format!("added {}", describe(listed))).collect();
    Ok((result, lines))
}

fn source_of(args: SourceArgs, folder: &Path, base: Option<&Path>) -> Result<Source> {
    let stored = |path: PathBuf| {
        let path = if path.starts_with("~") { path } else { tidy(&folder.join(path)) };
        let path = base
            .and_then(|base| path.strip_prefix(base).ok())
            .map_or(path.clone(), |within| Path::new(".").join(within));
        path.to_str().map(String::from).ok_or_else(|| Code::SchemaInvalid.with("the path is not UTF-8"))
    };
    Ok(match args {
        SourceArgs { from_env: Some(name), .. } => Source::Env(name),
        SourceArgs { from_file: Some(path), .. } => Source::File(stored(path)?),
        SourceArgs { from_dotenv: Some(path), .. } => Source::Dotenv(stored(path)?),
        SourceArgs { from_command: Some(script), .. } => Source::Command(CommandLine::Script(script)),
        SourceArgs { ssh_agent, .. } => Source::SshAgent(ssh_agent),
    })
}

fn describe(ListedSecret { name, hosts, from, scope }: &ListedSecret) -> String {
    let hosts: Vec<String> = hosts.iter().map(AllowRule::to_string).collect();
    let set_by = match scope {
        Some(Scope::Workspace) => "",
        Some(Scope::Global) => "  (for every workspace)",
        None => "  (by the policy)",
    };
    format!("{name} for {}, from {from}{set_by}", hosts.join(", "))
}
