//! `realm run` and `realm wrap`: one command in a sandbox of its own, with no daemon and nothing stored.

mod remote;

use super::args::{RunArgs, WrapArgs};
use super::relay::{Relay, StdioMode};
use super::{Invocation, own_path, print};
use crate::egress::upstream::Upstream;
use crate::policy::config::Config;
use crate::policy::paths::PathRules;
use crate::policy::run_settings::RunSettings;
use crate::policy::{Limits, Policy, json_file, resolve, workspace};
use crate::protocol::control::ToClient;
use crate::protocol::denial::SettingsKind;
use crate::protocol::error::Context;
use crate::protocol::runner::{Spawn, Stdio, ToRunner};
use crate::protocol::text::{OsText, shell_bytes};
use crate::protocol::{Code, Result};
use crate::sandbox::container::Engine;
use crate::sandbox::environment::{self, Variables};
use crate::sandbox::explain::{Failure, explain};
use crate::sandbox::facts::Inquiry;
use crate::sandbox::host;
use crate::sandbox::launch::{Sandbox, Unverified};
use crate::sandbox::plan::{Plan, SCRATCH};
use crate::services::budget::StartBudget;
use crate::sys::channel::Channel;
use remote::Connected;
use std::cell::RefCell;
use std::ffi::OsString;
use std::fmt::Arguments;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const COMMAND: u64 = 1;

/// Runs `start` within the start-up budget of `policy`, showing the user how a slow one is going.
pub fn patiently<T>(policy: &Policy, start: impl FnOnce(StartBudget<'_>) -> Result<T>) -> Result<T> {
    host::check_platform(&host::kernel_release())?;
    let news = RefCell::new(print::Notices::default());
    let report = |text: Arguments<'_>| {
        news.borrow_mut().show(ToClient::Progress { text: text.to_string() });
        true
    };
    start(StartBudget { deadline: Instant::now() + Duration::from_millis(policy.startup_budget_ms), report: &report })
}

pub fn build(plan: &Plan, config: &Config, inquiry: &Inquiry<'_>, budget: StartBudget<'_>) -> Result<Sandbox> {
    Unverified::start(plan, config.backend, "/proc/self/exe".as_ref(), inquiry, budget)?.verify(plan)
}

pub fn spawn(
    here: &Invocation,
    runner: &mut Channel,
    argv: Vec<OsText>,
    env: Variables,
    folder: &Path,
    (stdio, fds): (Stdio, Vec<OwnedFd>),
) -> Result<()> {
    let (env, umask, open_files) = (env.into_iter().collect(), here.caller.umask, here.caller.open_files);
    let spawn = Spawn { id: COMMAND, argv, env, folder: folder.into(), umask, open_files, stdio };
    runner.send(&ToRunner::Spawn(spawn), fds).or_code(Code::SandboxLost, "reach the runner")
}

fn load(file: &Path) -> Result<(PathBuf, RunSettings)> {
    let settings = RunSettings::load(file)?;
    Ok((std::path::absolute(file).doing(file.display())?, settings))
}

pub fn run(here: &Invocation, arguments: &RunArgs) -> Result<u8> {
    let (file, settings) = load(&arguments.settings)?;
    settings.warnings.iter().for_each(print::notice);
    let config = here.dirs.config.join("config.json");
    let config = json_file::read_if_present(&config)?
        .map(|bytes| Config::parse(&bytes, &config))
        .transpose()?
        .unwrap_or_default();
    let folder = workspace::real_folder(&here.folder)?;
    let (base, home) =
        (workspace::real_folder(arguments.base.as_ref().unwrap_or(&folder))?, resolve::real(&here.dirs.home));
    let rules = PathRules::new(&settings.policy, &base, &home, &[])?;
    let untrusted: Vec<PathBuf> = rules.allow_write.literals().map(Path::to_owned).collect();
    let protected = crate::workspace::guards::run::protected_paths(&rules, here.env(), &home, settings.search_depth)?;
    let executable = PathBuf::from(own_path()?);
    let (plan, sandbox) = patiently(&settings.policy, |budget| {
        let (limits, dirs, env) = (Limits::default(), &here.dirs, here.env());
        let engine = Engine::prepare(&config, dirs, env, &untrusted, budget)?;
        let (rules, untrusted, executable, engine) = (&rules, &untrusted, &executable, engine.as_ref());
        let inquiry = Inquiry { rules, limits, dirs, env, untrusted, executable, engine };
        let plan = Plan::compile(limits, inquiry.for_whole_host(&settings, &file, &folder, &protected)?);
        build(&plan, &config, &inquiry, budget).map(|sandbox| (plan, sandbox))
    })?;
    let Sandbox { mut runner, network, monitor, proxy_port, image, warnings, .. } = sandbox;
    warnings.iter().for_each(print::notice);

    let mut env: Variables = here
        .env()
        .0
        .iter()
        .filter(|(name, _)| !settings.hidden_variables.iter().any(|hidden| name.0 == **hidden))
        .cloned()
        .collect();
    if let Some(image) = image {
        env = image.apply(env);
    }
    environment::add_realm(&mut env, proxy_port);
    env.extend([
        ("TMPDIR".into(), SCRATCH.into()),
        ("SANDBOX_RUNTIME".into(), "1".into()),
        ("PWD".into(), (&folder).into()),
    ]);
    let (mut relay, stdio, fds) = Relay::new(StdioMode::detect())?;
    spawn(here, &mut runner, arguments.argv.iter().map(OsText::from).collect(), env, &folder, (stdio, fds))?;
    let upstream = settings.parent_proxy.clone().map_or_else(
        || Upstream::from_env(here.env()),
        |parent| Upstream { https: parent.https.or(parent.http.clone()), http: parent.http, bypassed: parent.no_proxy },
    );
    let mut runner = Connected::new(runner, network, settings.hosts.clone(), upstream);
    let ending = relay.run(&mut runner)?;
    drop(monitor);

    let argv: Vec<String> = arguments.argv.iter().map(|word| word.to_string_lossy().into()).collect();
    let complaint = ending.complaint(&argv[0]).unwrap_or_default();
    print::error_text(&complaint);
    let mut denials = runner.take_refusals();
    if ending.exit_code() != 0 {
        denials.extend(explain(
            &Failure { folder: &folder, argv: &argv, stderr: &(relay.error_tail() + &complaint) },
            &plan,
            [].iter(),
        ));
    }
    for denial in denials.into_iter().filter(|denial| !settings.ignores(&argv.join(" "), denial, &base, &home)) {
        print::notice(denial.worded_for(SettingsKind::RunFile));
    }
    Ok(ending.exit_code())
}

pub fn wrap(here: &Invocation, arguments: WrapArgs) -> Result<()> {
    host::check_platform(&host::kernel_release())?;
    let (file, _) = load(&arguments.settings)?;
    let shell = arguments.shell.unwrap_or_else(|| environment::script_shell().into());
    // The string may be run from anywhere, and a relative path in the settings must not come to mean that place.
    let base = workspace::real_folder(&here.folder)?;
    let words: [OsString; 11] = [
        own_path()?.into(),
        "run".into(),
        "--settings".into(),
        file.into(),
        "--base".into(),
        base.into(),
        "--".into(),
        shell,
        "-c".into(),
        "--".into(),
        arguments.text,
    ];
    let line = words.map(|word| shell_bytes(word.as_bytes())).join(&b' ');
    match (here.json, str::from_utf8(&line)) {
        (false, _) => print::bytes(&[&line[..], b"\n"].concat()),
        (true, Ok(command)) => print::json(serde_json::json!({"command": command})),
        (true, Err(_)) => return Err(Code::SchemaInvalid.with("the command is not UTF-8, so JSON cannot hold it")),
    };
    Ok(())
}
