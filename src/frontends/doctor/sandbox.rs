//! Builds a sandbox in a scratch folder, runs a command in it, and reports each of its protections.

use super::report::Report;
use crate::daemon::record::{self, Record};
use crate::frontends::{Invocation, run as oneshot};
use crate::policy::dirs::Dirs;
use crate::policy::paths::PathRules;
use crate::policy::{Policy, Settings, config, resolve};
use crate::protocol::error::Context;
use crate::protocol::runner::{ExitStatus, FromRunner, Stdio};
use crate::protocol::state::{Backend, Mode};
use crate::protocol::status::{Enforcement, Protection};
use crate::protocol::text::hex;
use crate::protocol::{Code, Result, limits};
use crate::sandbox::container::Engine;
use crate::sandbox::facts::Inquiry;
use crate::sandbox::launch::Sandbox;
use crate::sandbox::plan::Plan;
use crate::sandbox::workload::{self, Workload};
use crate::sandbox::{environment, host};
use crate::sys::{self, dir};
use std::path::Path;
use std::time::Instant;

pub fn check_platform(report: &mut Report) {
    let release = host::kernel_release();
    match host::check_platform(&release) {
        Ok(()) => report.pass("platform", format!("Linux {release}")),
        Err(error) => report.fail("platform", error, ""),
    }
}

pub fn check_sandbox(here: &Invocation, settings: &Settings, report: &mut Report) {
    let scratch = sys::random::<8>().map(|name| resolve::real(&here.dirs.state).join(format!("doctor-{}", hex(&name))));
    let scratch = scratch.and_then(|scratch| dir::make_private(&scratch.join("workspace")).map(|()| scratch));
    let scratch = match scratch.doing(format_args!("write in {}", here.dirs.state.display())) {
        Ok(scratch) => scratch,
        Err(error) => return report.fail("state", error, "set XDG_STATE_HOME to a folder that you can write"),
    };
    report.pass("state", here.dirs.state.display().to_string());
    match try_sandbox(here, settings, &scratch) {
        Ok(sandbox) => {
            report.pass(
                "sandbox",
                format!("the {} backend built one, which was verified and ran a command", sandbox.backend),
            );
            if sandbox.backend == Backend::Openshell {
                let caveat = "the openshell backend has not been verified against a live gateway";
                report.warn("backend", caveat, "`backend: podman` runs the same image");
            }
            let fix = match sandbox.backend {
                Backend::Podman | Backend::Openshell => "add it to the image",
                _ => "set `backend` to `bwrap` in config.json to make it the choice",
            };
            sandbox.warnings.iter().for_each(|warning| report.warn("backend", warning, fix));
            sandbox
                .protections
                .iter()
                .for_each(|protection| check_protection(protection, settings.policy.mode, report));
        }
        Err(error) => {
            report.fail("sandbox", error, "in a container, unmask /proc with --security-opt systempaths=unconfined")
        }
    }
    if let Err(error) = dir::remove_tree(&scratch).or_code(Code::CleanupFailed, scratch.display()) {
        report.warn("state", error.summary(), "remove that folder");
    }
}

fn check_protection(protection: &Protection, mode: Mode, report: &mut Report) {
    let fix = match protection.name.as_str() {
        _ if protection.status == Enforcement::Enforced => return report.pass(&protection.name, &protection.why),
        "cache-layers" => "set XDG_STATE_HOME to a folder on ext4, XFS, Btrfs or tmpfs",
        "transparent-egress" => "use clients that honour HTTP_PROXY",
        "pids-limit" => "run Realm as an ordinary user",
        "memory-limit" | "cpu-limit" => "have systemd delegate that cgroup v2 controller to your user",
        "pinned-image" | "shielded-runner" | "read-only-system" => "`backend: podman` gives it",
        _ => "use a newer kernel, with Landlock in its `lsm=` list",
    };
    if mode == Mode::FailClosed && protection.name.ends_with("-limit") {
        report.fail(&protection.name, Code::VerificationFailed.with(&protection.why), fix);
    } else {
        report.warn(&protection.name, &protection.why, fix);
    }
}

fn try_sandbox(here: &Invocation, settings: &Settings, scratch: &Path) -> Result<Sandbox> {
    let (workspace, executable) = (scratch.join("workspace"), std::env::current_exe().doing("find this program")?);
    let dirs = Dirs { state: scratch.join("state"), runtime: scratch.join("state"), ..here.dirs.clone() };
    let untrusted: Vec<_> = Record::all(&here.dirs).into_iter().map(|record| record.workspace).collect();
    let has_vm = settings.config.workload == config::Workload::Agentos;
    let own_workspace = record::dormant_workspace(&here.dirs, &here.folder);
    let installations = if has_vm { workload::installations(here.env(), &own_workspace) } else { Vec::new() };
    let mut policy = Policy::default();
    policy.filesystem.allow_read.extend(installations.iter().filter_map(|folder| folder.to_str()).map(Into::into));
    let rules = PathRules::new(&policy, &workspace, &dirs.home, &untrusted)?;
    let (mut sandbox, _vm) = oneshot::patiently(&settings.policy, |budget| {
        let engine = Engine::prepare(&settings.config, &here.dirs, here.env(), &untrusted, budget)?;
        let (rules, untrusted, executable, engine) = (&rules, &untrusted, &executable, engine.as_ref());
        let (limits, env) = (settings.policy.limits, here.env());
        let inquiry = Inquiry { rules, limits, dirs: &dirs, env, untrusted, executable, engine };
        let plan = Plan::compile(limits, inquiry.for_session(&[], None)?);
        let mut sandbox = oneshot::build(&plan, &settings.config, &inquiry, budget)?;
        let (port, image) = (sandbox.proxy_port, sandbox.image.as_ref());
        let env = environment::for_session(env, &policy.env, &plan.home, port, image);
        let vm = has_vm.then(|| Workload::start(&mut sandbox.runner, env, &workspace, &installations, budget));
        vm.transpose().map(|vm| (sandbox, vm))
    })?;

    let null = || std::fs::File::create("/dev/null").map(Into::into).doing("open /dev/null");
    let argv = ["/bin/sh", "-c", ": > proof"].map(Into::into).into();
    let argv = if has_vm { workload::in_vm(argv) } else { argv };
    oneshot::spawn(
        here,
        &mut sandbox.runner,
        argv,
        Default::default(),
        &workspace,
        (Stdio::Pipes, vec![null()?, null()?]),
    )?;
    let ended = sandbox
        .runner
        .receive_by(Some(Instant::now() + limits::INTERNAL_STEP))
        .or_code(Code::SandboxLost, "run a command")?;
    match ended.0 {
        FromRunner::Ended { ending: ExitStatus::Exited(0), .. } if workspace.join("proof").exists() => Ok(sandbox),
        _ => Err(Code::SandboxStartFailed.with("/bin/sh could not write a file in it")),
    }
}
