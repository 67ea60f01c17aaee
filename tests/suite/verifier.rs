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
use realm::sandbox::container::Engine;
use realm::sandbox::facts::Inquiry;
use realm::sandbox::launch::Unverified;
use realm::sandbox::plan::{Access, Kind, Plan, Wall};
use realm::services::budget::StartBudget;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

fn verdict(weaken: impl FnOnce(&mut Plan)) -> Result<(), String> {
    let (world, executable) = (World::new(), PathBuf::from(binary()));
    world.host("touch hidden sealed").ok();
    let env = Env(world.env.iter().map(|(name, value)| (name.into(), value.into())).collect());
    let dirs = Dirs::from_env(&env).unwrap();
    let rules = PathRules::new(&Policy::default(), &world.workspace, &world.home, &[]).unwrap();
    let limits = Limits { memory_mb: Some(256), ..Limits::default() };
    let config = Config::parse(world.read("~/.config/realm/config.json").as_bytes(), "config.json".as_ref()).unwrap();
    let budget = StartBudget::until(Instant::now() + Duration::from_secs(120));
    let engine = Engine::prepare(&config, &dirs, &env, &[], budget).unwrap();
    let inquiry = Inquiry {
        rules: &rules,
        limits,
        dirs: &dirs,
        env: &env,
        untrusted: &[],
        executable: &executable,
        engine: engine.as_ref(),
    };
    let mut facts = inquiry.for_session(&[], None).unwrap();
    facts.controllers.clear();
    facts.guards.push(Guard::hide(&world.path("hidden"), Rule::Credential));
    facts.guards.push(Guard::new(&world.path("sealed"), Action::Seal, Rule::Protected));
    let plan = Plan::compile(limits, facts);
    let mut weakened = plan.clone();
    weaken(&mut weakened);

    Unverified::start(&weakened, config.backend, &executable, &inquiry, budget)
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
    for (wall, name) in [(Wall::Ipc, "ipc-namespace"), (Wall::Uts, "uts-namespace"), (Wall::Cgroup, "cgroup-namespace")]
    {
        // Podman gives a container these unasked, so its own tests take one away.
        refused_without_image(name, |plan| plan.walls.retain(|kept| *kept != wall));
    }
}

#[test]
fn kept_privileges_are_refused() {
    // Bubblewrap drops these whatever it is told.
    if backend() == "native" {
        refused("no-capabilities", |plan| plan.walls.retain(|wall| *wall != Wall::NoCapabilities));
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
    refused("read-only-system", |plan| drop(plan.add_mounts(vec![("/usr/lib".into(), Kind::Host(Access::Writable))])));
    refused("private-folders", |plan| change(plan, &plan.home.clone(), Kind::Host(Access::Writable)));
    refused("private-folders", |plan| change(plan, Path::new("/var/tmp"), Kind::Host(Access::ReadOnly)));
    refused("hidden-paths", |plan| plan.guards.retain(|guard| !guard.path.path().ends_with("hidden")));
    refused("protected-paths", |plan| plan.guards.retain(|guard| !guard.path.path().ends_with("sealed")));
}
