//! `realm doctor`: it tries each prerequisite for real, by building a sandbox and running a command in it.

mod fix;
mod remedies;
mod report;
mod sandbox;
pub(super) mod seatbelt;

use super::Invocation;
use super::args::{AgentHost, DoctorArgs};
use super::install::{self, Wiring};
use super::invocation::refuse_inside;
use super::print;
use crate::daemon::client;
use crate::policy::Settings;
use crate::policy::programs::trusted_program;
use crate::protocol::error::Context;
use crate::protocol::state::Backend;
use crate::protocol::{Code, Result};
use crate::services::anda::Anda;
use clap::ValueEnum;
use fix::Consent;
use report::{Remedy, Report};

const OFFER: &str = "run `realm doctor --fix`";

/// Returns the exit status, which is 1 if any check failed.
pub fn run(invocation: &Invocation, args: &DoctorArgs) -> Result<u8> {
    if args.fix {
        refuse_inside()?;
    }
    if args.fix && invocation.json {
        return Err(Code::SchemaInvalid
            .with("--fix prints text")
            .fix("leave it out; the JSON has each change in `fixes`"));
    }
    let settings = invocation.settings();
    if settings.as_ref().is_ok_and(|settings| settings.config.backend == Backend::Seatbelt) {
        return Ok(seatbelt::run(invocation, args));
    }
    let (report, remedies) = examine(invocation, settings);
    let status = report.print(invocation, args, &remedies);
    if args.fix && fix::offer(invocation, &remedies, if args.yes { Consent::Given } else { Consent::Ask })? {
        return examine_anew(invocation);
    }
    Ok(status)
}

/// An AppArmor profile holds only for a process that has started since it was loaded.
fn examine_anew(invocation: &Invocation) -> Result<u8> {
    print::line("\nChecking again. A realm that is running keeps the old limits until `realm down --all`.");
    let mut doctor = std::process::Command::new(super::own_path()?);
    doctor.args(invocation.caller.policy.iter().flat_map(|file| ["--policy".as_ref(), file.as_os_str()]));
    Ok(u8::from(!doctor.arg("doctor").status().doing("run `realm doctor`")?.success()))
}

fn examine(invocation: &Invocation, settings: Result<Settings>) -> (Report, Vec<Remedy>) {
    let (mut report, mut remedies) = (Report::default(), Vec::new());
    sandbox::check_platform(&mut report);
    match settings {
        Ok(settings) => {
            let source = settings.policy_file().map_or("the default policy".into(), |file| file.display().to_string());
            report.pass("settings", source);
            sandbox::check_sandbox(invocation, &settings, &mut report);
            check_anda(invocation, &settings, &mut report);
            if let Some(remedy) = settings.config.image.as_ref().and_then(|_| remedies::for_subordinate_ids()) {
                report.warn(remedy.name, &remedy.why, OFFER);
                remedies.push(remedy);
            }
        }
        Err(error) => report.fail("settings", error, "correct the file; `realm policy schema` lists its keys"),
    }
    if report.0.iter().any(|check| check.code == Some(Code::NamespacesUnavailable) || check.name == "backend") {
        remedies.extend(remedies::for_namespaces());
    }
    match remedies::for_inotify() {
        Some(remedy) => {
            report.warn(remedy.name, &remedy.why, OFFER);
            remedies.push(remedy);
        }
        None => report.pass_quietly("inotify", "changes are followed as they happen"),
    }
    check_git(invocation, &mut report);
    check_daemon(invocation, &mut report);
    for &host in AgentHost::value_variants() {
        check_wiring(invocation, host, &mut report);
    }
    (report, remedies)
}

fn check_anda(invocation: &Invocation, settings: &Settings, report: &mut Report) {
    let Some(url) = &settings.config.anda_url else { return };
    match Anda::greet(url, invocation.env()) {
        Ok(_) => report.pass("anda", format!("{} answered as an Anda Engine", url.as_str())),
        Err(error) => report.fail("anda", error, ""),
    }
}

fn check_git(invocation: &Invocation, report: &mut Report) {
    match trusted_program("git", invocation.env(), &[]) {
        Some(path) => report.pass_quietly("git", path.display().to_string()),
        None => {
            report.warn("git", "it is not on PATH, so committed files with credential names stay hidden", "install git")
        }
    }
}

fn check_daemon(invocation: &Invocation, report: &mut Report) {
    const FIX: &str = "run `realm down --all`";
    match invocation.status(&invocation.dirs.home).map(|status| status.daemon_pid) {
        Ok(Some(pid)) => report.pass("daemon", format!("running as process {pid}")),
        Ok(None) => report.pass_quietly("daemon", "not running; it starts when needed"),
        Err(error) if client::is_unreachable(&error) => report.fail("daemon", error, FIX),
        Err(error) => report.warn("daemon", error.summary(), error.fix.as_deref().unwrap_or(FIX)),
    }
}

fn check_wiring(invocation: &Invocation, host: AgentHost, report: &mut Report) {
    let Some(command_line_value) = host.to_possible_value() else { return };
    let name = command_line_value.get_name();
    let fix = format!("run `realm install {name}`");
    match install::wiring_of(invocation, host) {
        Ok(Wiring::Current) => report.pass(name, "wired to this Realm"),
        Ok(Wiring::Flawed(flaws)) => flaws.into_iter().for_each(|flaw| report.warn(name, flaw.detail, &flaw.fix)),
        Ok(Wiring::Absent) => report.pass_quietly(name, format!("not wired; to wire it, {fix}")),
        Ok(Wiring::Stale) => {
            report.warn(name, "its wiring is incomplete, or from another copy or version of Realm", &fix)
        }
        Err(error) => report.warn(name, error.summary(), "correct that file"),
    }
}
