//! Builds a sandbox in a scratch folder, runs a command in it, and reports each of its protections.

use super::report::Report;
use crate::daemon::record::{self, SessionRecord};
use crate::frontends::invocation::Invocation;
use crate::frontends::run::foreground::{ForegroundCommand, launch_with_progress};
use crate::policy::config::Workload;
use crate::policy::dirs::Dirs;
use crate::policy::paths::PathRules;
use crate::policy::{Policy, Settings, resolve};
use crate::protocol::error::Context;
use crate::protocol::runner::{ExitStatus, FromRunner, Stdio};
use crate::protocol::state::{Backend, Mode};
use crate::protocol::status::{Enforcement, Protection};
use crate::protocol::text::hex;
use crate::protocol::{Code, Result, limits};
use crate::sandbox::discover::wsl;
use crate::sandbox::launch::Launched;
use crate::sandbox::linux::host;
use crate::sandbox::spec::{AgentosRequest, BackendRequest, Spec, UserContext, Visibility, WorkspaceOnly};
use crate::sandbox::warning::Warning;
use crate::sandbox::workload;
use crate::sys::{self, dir};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

pub fn check_platform(report: &mut Report) {
    let release = host::kernel_release();
    match host::check_platform(&release) {
        Ok(()) if wsl::is_host() => report.warn(
            "platform",
            format!("Linux {release} under WSL2, where Realm has been tested only on an imitation"),
            "keep projects out of /mnt/c; docs/wsl.md says what differs",
        ),
        Ok(()) => report.pass("platform", format!("Linux {release}")),
        Err(error) => report.fail("platform", error, ""),
    }
}

pub fn check_sandbox(here: &Invocation, settings: &Settings, report: &mut Report) {
    let scratch = match make_scratch_folder(&here.dirs).doing(format_args!("write in {}", here.dirs.state.display())) {
        Ok(scratch) => scratch,
        Err(error) => return report.fail("state", error, "set XDG_STATE_HOME to a folder that you can write"),
    };
    report.pass_quietly("state", here.dirs.state.display().to_string());
    match try_sandbox(here, settings, &scratch) {
        Ok(launched) => describe(&launched, settings.policy.mode, report),
        Err(error) => {
            report.fail("sandbox", error, "in a container, unmask /proc with --security-opt systempaths=unconfined")
        }
    }
    if let Err(error) = dir::remove_tree(&scratch).or_code(Code::CleanupFailed, scratch.display()) {
        report.warn("state", error.summary(), "remove that folder");
    }
}

/// A new folder in the state folder, with an empty `workspace` in it.
fn make_scratch_folder(dirs: &Dirs) -> io::Result<PathBuf> {
    let scratch = resolve::real(&dirs.state).join(format!("doctor-{}", hex(&sys::random::<8>()?)));
    dir::make_private(&scratch.join("workspace"))?;
    Ok(scratch)
}

fn describe(launched: &Launched, mode: Mode, report: &mut Report) {
    report.pass("sandbox", format!("the {} backend built one, which was verified and ran a command", launched.backend));
    if launched.backend == Backend::Openshell {
        let caveat = "the openshell backend has not been verified against a live gateway";
        report.warn("backend", caveat, "`backend: podman` runs the same image");
    }
    for warning in &launched.warnings {
        let fix = match warning {
            Warning::FellBackToBubblewrap => "set `backend` to `bwrap` in config.json to make it the choice",
            Warning::CaseIgnored(_) => Warning::CASE_FIX,
            Warning::ImageLacksBash => "add it to the image",
            Warning::UnsearchableFolder(_) => "change its mode, or take it off PATH",
            // Each limit is a protection, and so has a check of its own below.
            Warning::UnenforcedLimit { .. } => continue,
        };
        report.warn("backend", warning.to_string(), fix);
    }
    for protection in &launched.protections {
        check_protection(protection, mode, report);
    }
}

fn check_protection(protection: &Protection, mode: Mode, report: &mut Report) {
    let fix = match protection.name.as_str() {
        _ if protection.status == Enforcement::Enforced => {
            return report.pass_quietly(&protection.name, &protection.why);
        }
        "cache-layers" => "set XDG_STATE_HOME to a folder on ext4, XFS, Btrfs or tmpfs",
        "transparent-egress" => "use clients that honour HTTP_PROXY",
        "pids-limit" | "memory-limit" | "cpu-limit" => {
            "run Realm as an ordinary user whose systemd manager is running, and has that cgroup v2 controller"
        }
        "pinned-image" | "shielded-runner" | "read-only-system" => "`backend: podman` gives it",
        _ => "use a newer kernel, with Landlock in its `lsm=` list",
    };
    if mode == Mode::FailClosed && protection.name.ends_with("-limit") {
        report.fail(&protection.name, Code::VerificationFailed.with(&protection.why), fix);
    } else {
        report.warn(&protection.name, &protection.why, fix);
    }
}

/// Launches a sandbox with the user's backend and limits but the default path rules, and writes a file in it.
fn try_sandbox(here: &Invocation, settings: &Settings, scratch: &Path) -> Result<Launched> {
    let (config, workspace) = (&settings.config, scratch.join("workspace"));
    let executable = std::env::current_exe().doing("find this program")?;
    let dirs = Dirs { state: scratch.join("state"), runtime: scratch.join("state"), ..here.dirs.clone() };
    let untrusted = SessionRecord::workspaces(&here.dirs);

    let mut policy = Policy::default();
    let mut agentos = None;
    if config.workload == Workload::Agentos {
        let installations = workload::installations(here.env(), &record::dormant_workspace(&here.dirs, &here.folder));
        policy.filesystem.allow_read.extend(installations.iter().filter_map(|folder| folder.to_str()).map(Into::into));
        agentos = Some(AgentosRequest { installations, env: &policy.env });
    }
    let rules = PathRules::new(&policy, &workspace, &dirs.home, &untrusted)?;
    let spec = Spec {
        backend: BackendRequest { name: config.backend, image: config.image.as_ref(), owner: &here.dirs },
        user: UserContext { rules: &rules, dirs: &dirs, env: here.env(), untrusted: &untrusted },
        visibility: Visibility::Workspace(WorkspaceOnly::default()),
        shared: Vec::new(),
        private_git: None,
        guards: Vec::new(),
        limits: settings.policy.limits,
        // A limit that cannot be enforced must not stop the other checks.
        mode: Mode::Advisory,
        executable: &executable,
        agentos,
    };
    let mut launched = launch_with_progress(&spec, settings.policy.startup_budget_ms)?;
    write_a_file(here, &mut launched, &workspace)?;
    Ok(launched)
}

fn write_a_file(here: &Invocation, launched: &mut Launched, workspace: &Path) -> Result<()> {
    let mut argv = ["/bin/sh", "-c", ": > proof"].map(Into::into).into();
    if launched.agentos.is_some() {
        argv = workload::in_vm(argv);
    }
    let null = || std::fs::File::create("/dev/null").map(Into::into).doing("open /dev/null");
    let fds = vec![null()?, null()?];
    let command = ForegroundCommand { argv, env: Default::default(), folder: workspace, stdio: Stdio::Pipes, fds };
    command.spawn(&mut launched.runner, &here.caller)?;

    let answer = launched.runner.receive_by(Some(Instant::now() + limits::INTERNAL_STEP));
    let (frame, _) = answer.or_code(Code::SandboxLost, "run a command")?;
    match frame {
        FromRunner::Ended { ending: ExitStatus::Exited(0), .. } if workspace.join("proof").exists() => Ok(()),
        _ => Err(Code::SandboxStartFailed.with("/bin/sh could not write a file in it")),
    }
}
