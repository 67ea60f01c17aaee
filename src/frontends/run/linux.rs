//! `realm run` on the Linux backends.

use super::egress_thread::EgressThread;
use super::foreground::{ForegroundCommand, launch_with_progress};
use super::holding::{finish_holding, while_holding};
use super::job::Job;
use super::remote::RunnerRemote;
use crate::egress::Entrance;
use crate::frontends::print;
use crate::frontends::relay::{Relay, StdioMode};
use crate::policy::workspace;
use crate::protocol::Result;
use crate::protocol::runner::Stdio;
use crate::protocol::text::OsText;
use crate::sandbox::environment;
use crate::sandbox::explain::EndedCommand;
use crate::sandbox::paths::JOB_LEADER;
use crate::sandbox::spec::Spec;
use crate::workspace::git_settings::overrides::Overrides;
use crate::workspace::git_settings::unsigned::Baseline;
use crate::workspace::held::run::RunWatcher;

pub fn run(job: Job<'_>) -> Result<u8> {
    let Job { here, settings, rules, folder, home, .. } = &job;
    let mut protection = job.find_protection()?;
    let mut watcher = RunWatcher::open(rules, here.env(), &here.dirs)?;
    watcher.iter().for_each(|watcher| watcher.leave_to_git(&mut protection.paths));
    let work_tree = workspace::enclosing(folder, home);
    let git_overrides = Overrides::find(rules, here.env(), &work_tree)?;
    let git_baseline = Baseline::take(&git_overrides, &work_tree);
    let spec = Spec {
        guards: watcher.as_ref().map(RunWatcher::guards).unwrap_or_default(),
        private_git: watcher.as_ref().map(|watcher| watcher.private_git.clone()),
        ..job.spec(&protection.paths)
    };

    let mut launched = match launch_with_progress(&spec, settings.policy.startup_budget_ms) {
        Ok(launched) => launched,
        Err(error) => return finish_holding(watcher).and(Err(error)),
    };
    launched.warnings.iter().for_each(print::notice);

    let (proxy_port, image) = (launched.proxy_port, launched.image.as_ref());
    let mut env = environment::for_run(here.env(), &settings.hidden_variables, folder, proxy_port, image);
    git_overrides.apply(&mut env, proxy_port);
    let (mut relay, stdio, fds) = Relay::new(StdioMode::detect())?;
    // The relay has blocked the signals that it forwards, and a thread started after that keeps them blocked.
    let egress = EgressThread::start(Entrance::Runner(launched.network), settings, here.env())?;
    let leader = JOB_LEADER.into_iter().filter(|_| stdio != Stdio::Pipes).map(OsText::from);
    let argv = leader.chain(job.argv.iter().map(OsText::from)).collect();
    ForegroundCommand { argv, env, folder, stdio, fds }.spawn(&mut launched.runner, &here.caller)?;
    let mut runner = RunnerRemote(launched.runner);
    let relayed = match &mut watcher {
        Some(watcher) => while_holding(watcher, &mut launched.sandbox, launched.runner_pid, || relay.run(&mut runner)),
        None => relay.run(&mut runner),
    };

    let argv = job.words();
    let (stderr, observed) = (relay.error_tail(), egress.take_denials());
    let guards = watcher.as_ref().map(RunWatcher::guards).unwrap_or_default();
    let reported = relayed.map(|status| {
        let ended = EndedCommand { folder, argv: &argv, status, stderr: &stderr, observed };
        let mut report = launched.sandbox.denial_reporter(&guards).report(ended);
        let if_failed = watcher.iter().filter(|_| status.exit_code() != 0);
        report.denials.extend(if_failed.flat_map(|watcher| watcher.explain(&stderr)));
        (status, report)
    });
    let stopped = launched.sandbox.stop();
    // This comes before any error is returned, since a command that lost its sandbox may still have made such a file.
    if let Some(files) = protection.missing_git_files.as_ref().filter(|_| watcher.is_none()) {
        files.move_aside_any_that_appeared(&here.dirs).into_iter().for_each(print::notice);
    }
    let held = finish_holding(watcher);
    let (status, report) = reported?;
    stopped.and(held)?;

    print::error_text(&report.not_run);
    git_baseline.into_iter().flat_map(Baseline::notices).for_each(print::notice);
    job.print_denials(&report.denials);
    Ok(status.exit_code())
}
