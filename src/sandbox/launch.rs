//! The one way to start a sandbox. Sessions, `realm run` and `realm doctor` all come through `launch`.

use super::backend::SystemSource;
use super::discover;
use super::environment::{self, ImageEnv};
use super::linux::backends::{self, AnyBackend};
use super::linux::host::{self, HostFeatures, NamespaceBan};
use super::linux::plan::{MountKind, Plan};
use super::linux::planner;
use super::linux::start::UnverifiedSandbox;
use super::running::SandboxHandle;
use super::spec::{CANNOT_SHARE, SharedMount, Spec};
use super::start_permit::StartPermit;
use super::warning::Warning;
use super::workload::{AgentosVm, Reports};
use crate::protocol::denial::Rule;
use crate::protocol::state::{Backend as BackendName, Mode};
use crate::protocol::status::{Enforcement, Protection};
use crate::protocol::{Code, Error, Result};
use crate::services::budget::StartBudget;
use crate::sys::channel::Channel;
use rustix::process::Pid;
use std::path::Path;

/// A verified sandbox, and the means to use it.
pub struct Launched {
    pub sandbox: SandboxHandle,
    /// Takes the commands to run.
    pub runner: Channel,
    /// Brings the commands' connections, for an `Egress` to decide.
    pub network: Channel,
    pub runner_pid: Pid,
    pub backend: BackendName,
    /// The port inside the sandbox that the proxy variables must name.
    pub proxy_port: u16,
    pub image: Option<ImageEnv>,
    pub protections: Vec<Protection>,
    pub warnings: Vec<Warning>,
    /// The health of the AgentOS VM, if the spec asked for one.
    pub agentos: Option<Reports>,
}

/// Builds the sandbox that `spec` describes. It is destroyed again unless every protection can be read back from it.
pub fn launch(spec: &Spec<'_>, budget: StartBudget<'_>) -> Result<Launched> {
    host::check_platform(&host::kernel_release())?;
    let permit = match spec.backend.image {
        Some(_) => Some(StartPermit::acquire(budget)?),
        None => None,
    };
    let backend = backends::choose(spec, budget)?;
    let provided = backend.as_backend().provides();

    let layout = discover::layout(spec, provided.system)?;
    let features = HostFeatures::probe(spec.limits, &provided, spec.user);
    let plan = planner::plan(layout, provided, features.clone(), spec.limits, spec.executable);
    let mut warnings = unsearchable_folders(&plan);

    // The caller's guards and shared folders come and go, so the plan that the sandbox keeps is the one without them.
    let mut first_plan = plan.clone();
    first_plan.guards.extend(spec.guards.iter().map(|guard| plan.view.guard_inside(guard)));
    for SharedMount { path, lower, layer } in &spec.shared {
        if let Some(name) = &plan.provided.supervisor {
            return Err(Code::SandboxStartFailed
                .with(format_args!("{name} cannot share a folder"))
                .caused_by(CANNOT_SHARE));
        }
        first_plan
            .add_mount(plan.workspace.join(path), MountKind::Shared { lower: lower.clone(), layer: layer.clone() });
    }
    let mut verified = start(backend, &first_plan, spec, budget, &mut warnings)?.verify(&first_plan)?;
    drop(permit);

    let mut image = None;
    if plan.provided.system == SystemSource::Image {
        if !verified.has_file(Path::new("/bin/bash")) {
            warnings.push(Warning::ImageLacksBash);
        }
        image = Some(ImageEnv::new(verified.image_variables, plan.shown_host_paths()));
    }
    warnings.extend(check_letter_case(spec, &mut verified.protections)?);
    warnings.extend(unenforced_limits(&verified.protections, spec.mode)?);

    let (mut vm, mut agentos) = (None, None);
    if let Some(request) = &spec.agentos {
        let env = environment::for_session(spec.user.env, request.env, &plan.home, verified.proxy_port, image.as_ref());
        let (started, reports) =
            AgentosVm::start(&mut verified.runner, env, &plan.workspace, &request.installations, budget)?;
        (vm, agentos) = (Some(started), Some(reports));
    }

    Ok(Launched {
        sandbox: SandboxHandle::new(
            verified.monitor,
            plan,
            features,
            vm,
            spec.visibility.settings_kind(),
            verified.interception,
        ),
        runner: verified.runner,
        network: verified.network,
        runner_pid: verified.runner_pid,
        backend: verified.backend,
        proxy_port: verified.proxy_port,
        image,
        protections: verified.protections,
        warnings,
        agentos,
    })
}

/// Starts `backend`. If the host refuses it namespaces, tries the fallback, which only `backend: auto` has.
fn start(
    backend: AnyBackend,
    plan: &Plan,
    spec: &Spec<'_>,
    budget: StartBudget<'_>,
    warnings: &mut Vec<Warning>,
) -> Result<UnverifiedSandbox> {
    let this_program = Path::new(super::paths::THIS_PROGRAM);
    let refusal = match UnverifiedSandbox::start(backend, plan, this_program, budget) {
        Err(error) if error.code == Code::NamespacesUnavailable => error,
        // AppArmor grants the namespace, and refuses some later step that needs a capability in it.
        Err(error) if error.code == Code::SandboxStartFailed && is_apparmors_doing(spec, &error) => {
            Error { code: Code::NamespacesUnavailable, ..error }
        }
        outcome => return outcome,
    };
    if let Some(fallback) = backends::fallback(spec)
        && let Ok(started) = UnverifiedSandbox::start(fallback, plan, this_program, budget)
    {
        warnings.push(Warning::FellBackToBubblewrap);
        return Ok(started);
    }
    Err(host::diagnose(refusal))
}

fn is_apparmors_doing(spec: &Spec<'_>, error: &Error) -> bool {
    let is_refusal = ["not permitted", "Permission denied"].iter().any(|words| error.summary().contains(words));
    is_refusal && spec.backend.image.is_none() && host::namespace_bans().contains(&NamespaceBan::AppArmor)
}

/// A warning for each folder that is hidden only because it could not be searched.
fn unsearchable_folders(plan: &Plan) -> Vec<Warning> {
    let hiding = plan.guards.iter().filter(|guard| guard.hides());
    let (unsearchable, others): (Vec<_>, Vec<_>) = hiding.partition(|guard| guard.rule == Rule::Unscannable);
    let mut folders: Vec<&Path> = unsearchable.iter().map(|guard| guard.path.path()).collect();
    folders.retain(|folder| !others.iter().any(|guard| guard.bears_on(folder)));
    folders.into_iter().map(|folder| Warning::UnsearchableFolder(folder.into())).collect()
}

/// Where the workspace ignores case, its guards are not reported as enforced. Under `fail-closed` that is an error.
fn check_letter_case(spec: &Spec<'_>, protections: &mut [Protection]) -> Result<Option<Warning>> {
    let workspace = &spec.user.rules.workspace;
    if !discover::letter_case::is_ignored_in(workspace) {
        return Ok(None);
    }
    let warning = Warning::CaseIgnored(workspace.clone());
    if spec.mode == Mode::FailClosed {
        return Err(Code::VerificationFailed.with(warning).fix(Warning::CASE_FIX));
    }
    for protection in protections.iter_mut().filter(|it| ["hidden-paths", "protected-paths"].contains(&&*it.name)) {
        *protection = Protection::unavailable(&protection.name, warning.to_string());
    }
    Ok(Some(warning))
}

/// A warning for each limit that is set but not enforced. Under `fail-closed` the first is an error.
fn unenforced_limits(protections: &[Protection], mode: Mode) -> Result<Vec<Warning>> {
    let mut warnings = Vec::new();
    for protection in protections {
        if !protection.name.ends_with("-limit") || protection.status != Enforcement::Unavailable {
            continue;
        }
        let warning = Warning::UnenforcedLimit { name: protection.name.clone(), why: protection.why.clone() };
        if mode == Mode::FailClosed {
            let fix = "run `realm doctor`, or take that limit out of the policy";
            return Err(Code::VerificationFailed.with(warning).fix(fix));
        }
        warnings.push(warning);
    }
    Ok(warnings)
}
