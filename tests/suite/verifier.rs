//! A real sandbox that is built without one protection is refused, by name.

use crate::world::*;
use realm::policy::config::Config;
use realm::policy::dirs::Dirs;
use realm::policy::paths::PathRules;
use realm::policy::{Limits, Policy};
use realm::protocol::control::Env;
use realm::protocol::denial::Rule;
use realm::protocol::guard::{Action, Guard};
use realm::protocol::runner::Restriction;
use realm::protocol::state::Mode;
use realm::sandbox::discover;
use realm::sandbox::layout::Permission;
use realm::sandbox::linux::host::HostFeatures;
use realm::sandbox::linux::plan::{Isolation, MountKind, Plan};
use realm::sandbox::linux::start::UnverifiedSandbox;
use realm::sandbox::linux::{backends, planner};
use realm::sandbox::spec::{BackendRequest, Spec, UserContext, Visibility, WorkspaceOnly};
use realm::services::budget::StartBudget;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Builds a plan after `weaken` has changed it, and verifies the sandbox against the plan as it was.
fn verdict(weaken: impl FnOnce(&mut Plan)) -> Result<(), String> {
    let (world, executable) = (World::new(), PathBuf::from(binary()));
    world.host("mkdir pinned closed && touch hidden pinned/sealed closed/secret && chmod 0 closed").ok();
    let env = Env(world.env.iter().map(|(name, value)| (name.into(), value.into())).collect());
    let dirs = Dirs::from_env(&env).unwrap();
    let rules = PathRules::new(&Policy::default(), &world.workspace, &world.home, &[]).unwrap();
    let limits = Limits { memory_mb: Some(256), ..Limits::default() };
    let config = Config::parse(world.read("~/.config/realm/config.json").as_bytes(), "config.json".as_ref()).unwrap();
    let budget = StartBudget::until(Instant::now() + Duration::from_secs(120));
    let spec = Spec {
        backend: BackendRequest { name: config.backend, image: config.image.as_ref(), owner: &dirs },
        user: UserContext { rules: &rules, dirs: &dirs, env: &env, untrusted: &[] },
        visibility: Visibility::Workspace(WorkspaceOnly::default()),
        shared: Vec::new(),
        private_git: None,
        guards: Vec::new(),
        limits,
        mode: Mode::Advisory,
        executable: &executable,
        agentos: None,
    };
    let backend = backends::choose(&spec, budget).unwrap();
    let provided = backend.as_backend().provides();
    let mut layout = discover::layout(&spec, provided.system).unwrap();
    layout.guards.push(Guard::hide(&world.path("hidden"), Rule::Credential));
    layout.guards.push(Guard::hide(&world.path("closed/secret"), Rule::Credential));
    layout.guards.push(Guard::new(&world.path("pinned/sealed"), Action::Seal, Rule::Protected));
    let without_cgroup = HostFeatures::probe(Limits::default(), &provided, spec.user);
    let plan = planner::plan(layout, provided, without_cgroup, limits, &executable);
    let mut weakened = plan.clone();
    weaken(&mut weakened);

    UnverifiedSandbox::start(backend, &weakened, &executable, budget)
        .and_then(|sandbox| sandbox.verify(&plan))
        .map(drop)
        .map_err(|error| error.to_string())
}

#[track_caller]
fn refused(name: &str, weaken: impl FnOnce(&mut Plan)) {
    let fault = verdict(weaken).unwrap_err();
    assert!(fault.contains(name) && fault.contains("VERIFICATION_FAILED"), "{fault}");
}

#[track_caller]
fn refused_without_image(name: &str, weaken: impl FnOnce(&mut Plan)) {
    if !is_on_image() {
        refused(name, weaken);
    }
}

#[test]
fn the_whole_plan_passes() {
    verdict(|_| {}).unwrap();
}

#[test]
fn a_shared_namespace_is_refused() {
    for (isolation, name) in [
        (Isolation::IpcNamespace, "ipc-namespace"),
        (Isolation::UtsNamespace, "uts-namespace"),
        (Isolation::CgroupNamespace, "cgroup-namespace"),
    ] {
        // Podman gives a container these unasked, so its own tests take one away.
        refused_without_image(name, |plan| plan.isolation.retain(|kept| *kept != isolation));
    }
}

#[test]
fn kept_privileges_are_refused() {
    // Bubblewrap drops these whatever it is told.
    if backend() == "native" {
        refused("no-capabilities", |plan| plan.isolation.retain(|isolation| *isolation != Isolation::NoCapabilities));
        refused("no-new-privileges", |plan| plan.restrictions.retain(|kept| *kept == Restriction::Undumpable));
    }
    refused("shielded-runner", |plan| plan.restrictions.retain(|kept| *kept != Restriction::Undumpable));
    refused("seccomp", |plan| plan.restrictions.retain(|kept| *kept != Restriction::Seccomp));
    refused("memory-limit", |plan| plan.process_limits.data_bytes = None);
}

#[test]
fn missing_landlock_is_refused_where_the_kernel_has_it() {
    if !skips("landlock", realm::sys::process::landlock_abi() >= Some(2)) {
        refused("landlock", |plan| plan.restrictions.retain(|kept| *kept != Restriction::Landlock));
    }
}

#[test]
fn a_wrong_mount_is_refused() {
    let change = |plan: &mut Plan, target: &Path, kind| {
        plan.mounts.iter_mut().find(|mount| mount.target == target).unwrap().kind = kind
    };
    refused("read-only-system", |plan| {
        drop(plan.add_mounts(vec![("/usr/lib".into(), MountKind::Host(Permission::Writable))]))
    });
    refused("private-folders", |plan| change(plan, &plan.home.clone(), MountKind::Host(Permission::Writable)));
    refused("private-folders", |plan| change(plan, Path::new("/var/tmp"), MountKind::Host(Permission::ReadOnly)));
    refused("hidden-paths", |plan| plan.guards.retain(|guard| !guard.path.path().ends_with("hidden")));
    refused("protected-paths", |plan| plan.guards.retain(|guard| !guard.path.path().ends_with("sealed")));
}

#[test]
fn a_folder_that_is_not_pinned_is_refused() {
    refused("protected-paths", |plan| plan.guards.retain(|guard| !guard.path.path().ends_with("pinned")));
}

#[test]
fn a_missing_guard_behind_a_closed_folder_is_refused() {
    refused("hidden-paths", |plan| plan.guards.retain(|guard| !guard.path.path().ends_with("closed/secret")));
}
