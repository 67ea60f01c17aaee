//! `realm doctor`: it tries each prerequisite for real, by building a sandbox and running a command in it.

mod report;
mod sandbox;

use super::print::{self, GREEN, Paint, RED, YELLOW};
use super::{Invocation, install};
use crate::policy::programs::trusted_program;
use crate::protocol::text::printable;
use crate::services::anda::Anda;
use report::{Outcome, Report};
use serde_json::json;

pub fn run(here: &Invocation) -> u8 {
    let mut report = Report::default();
    sandbox::check_platform(&mut report);
    match here.settings() {
        Ok(settings) => {
            report.pass(
                "settings",
                settings.policy_file().map_or("the default policy".into(), |file| file.display().to_string()),
            );
            sandbox::check_sandbox(here, &settings, &mut report);
            match settings.config.anda_url.as_ref().map(|url| Anda::greet(url, here.env()).map(|_| url)) {
                Some(Ok(url)) => report.pass("anda", format!("{} answered as an Anda Engine", url.as_str())),
                Some(Err(error)) => report.fail("anda", error, ""),
                None => {}
            }
        }
        Err(error) => report.fail("settings", error, "correct the file; `realm policy schema` lists its keys"),
    }
    check_helpers(here, &mut report);
    for (host, state) in install::survey(here) {
        let fix = format!("run `realm install {host}`");
        match state {
            Ok(install::State::Wired) => report.pass(&host, "wired to this Realm"),
            Ok(install::State::Unwired) => report.pass(&host, format!("not wired; to wire it, {fix}")),
            Ok(install::State::Stale) => report.warn(&host, "wired to another copy or version of Realm", &fix),
            Err(error) => report.warn(&host, error.summary(), "correct that file"),
        }
    }

    let errors = report.lines(Outcome::Error);
    if here.json {
        print::json(
            json!({"ok": errors.is_empty(), "checks": report.0, "errors": errors, "warnings": report.lines(Outcome::Warning)}),
        );
    }
    for check in report.0.iter().filter(|_| !here.json) {
        let (colour, word) = [(GREEN, "ok  "), (YELLOW, "warn"), (RED, "FAIL")][check.status as usize];
        let fix = check.fix.as_ref().map(|fix| format!("; fix: {fix}")).unwrap_or_default();
        print::line(format_args!(
            "{} {:<19} {}",
            Paint::new(here.env()).with(colour, word),
            check.name,
            printable(&(check.detail.clone() + &fix))
        ));
    }
    u8::from(!errors.is_empty())
}

fn check_helpers(here: &Invocation, report: &mut Report) {
    use rustix::fs::inotify;
    match inotify::init(inotify::CreateFlags::CLOEXEC)
        .and_then(|fd| inotify::add_watch(fd, "/", inotify::WatchFlags::DELETE_SELF))
    {
        Ok(_) => report.pass("inotify", "changes are followed as they happen"),
        Err(_) => report.warn(
            "inotify",
            "no watch is left, so each call will walk the workspace",
            "raise fs.inotify.max_user_watches and max_user_instances",
        ),
    }
    match trusted_program("git", here.env(), &[]) {
        Some(path) => report.pass("git", path.display().to_string()),
        None => {
            report.warn("git", "it is not on PATH, so committed files with credential names stay hidden", "install git")
        }
    }
    match here.status(&here.dirs.home) {
        Ok(status) => report.pass(
            "daemon",
            status
                .daemon_pid
                .map_or("not running; it starts when needed".into(), |pid| format!("running as process {pid}")),
        ),
        Err(error) => report.warn("daemon", error.summary(), error.fix.as_deref().unwrap_or("run `realm down --all`")),
    }
}
