//! The OpenShell backend, against the stand-in in `tests/peers/openshell`.

use crate::podman::{containers, failure, on, owner, tamper, unknown_image};
use crate::servers::web;
use crate::world::*;
use serde_json::json;

fn with_stand_in(backend: &str) -> Option<World> {
    let mut world = on(backend)?;
    world.write("../stand-in/openshell", include_str!("../peers/openshell/openshell"));
    world.write("../stand-in/workload.py", include_str!("../peers/openshell/workload.py"));
    world.host("chmod +x ../stand-in/openshell").ok();
    world.search_first(&[world.root.join("stand-in")]);
    Some(world)
}

fn sandboxes(world: &World) -> String {
    containers(world, &format!("stand-in.{}", owner(world)))
}

#[test]
fn the_same_runner_serves_inside_and_what_is_missing_is_listed() {
    let (Some(world), port, marker) = (with_stand_in("auto"), web(), marker()) else { return };
    world.write(".env", "hunter2");
    world.inside("echo x > made && echo x > /tmp/made && echo x > ~/made").ok();
    world.inside("cat .env").fails_with("credential");
    world.inside("touch /sandbox/made || touch /made").fails_with("Permission denied");
    assert_eq!(world.realm(&["undo"]).ok(), "removed made");

    let fetch = format!("curl -fsS --noproxy '' http://127.0.0.1:{port}/");
    world.inside(&fetch).fails_with("realm allow");
    world.realm(&["allow", &format!("127.0.0.1:{port}")]).ok();
    world.inside(&fetch).ok();
    let tree = format!("(setsid sleep {marker} &); sleep {marker}");
    assert_eq!(world.realm(&["exec", "--timeout", "1", "--", "sh", "-c", &tree]).code, 124);
    eventually("the tree has gone", || sleepers(&marker) == 0);

    let status = world.status();
    let lacking = status["protections"].as_array().unwrap().iter().filter(|found| found["status"] == "unavailable");
    let lacking: Vec<_> = lacking.map(|found| &found["name"]).filter(|&name| name != "host-socket-filter").collect();
    assert_eq!(lacking, ["pinned-image", "shielded-runner", "transparent-egress", "read-only-system"]);
    assert_eq!(status["backend"], "openshell");
    assert!(world.realm(&["doctor"]).ok().contains("not been verified against a live gateway"));

    world.inside(&format!("sleep {marker} &")).ok();
    assert_eq!(sandboxes(&world).lines().count(), 1);
    world.realm(&["down"]).ok();
    assert_eq!((sandboxes(&world), sleepers(&marker)), ("".into(), 0));
}

#[test]
fn a_sandbox_whose_monitor_is_killed_ends_and_is_deleted_at_the_next_start() {
    let (Some(world), marker) = (with_stand_in("openshell"), marker()) else { return };
    world.inside(&format!("sleep {marker} &")).ok();
    let orphan = sandboxes(&world);
    let monitor = u64::from_str_radix(&orphan["openshell-realm-".len()..][..6], 16).unwrap();
    signal(monitor, rustix::process::Signal::KILL);
    eventually("the loss shows", || world.status()["state"] == "error" && sleepers(&marker) == 0);
    assert_eq!(sandboxes(&world), orphan);
    world.realm(&["retry"]).ok();
    assert!(sandboxes(&world).lines().count() == 1 && sandboxes(&world) != orphan);
}

#[test]
fn an_openshell_that_misbehaves_gets_a_typed_error_and_leaves_no_sandbox() {
    let Some(mut world) = with_stand_in("openshell") else { return };
    for (verb, script, code) in [
        ("--version", "echo nonsense", "OPENSHELL_START_FAILED"),
        ("sandbox list", "yes nonsense", "OPENSHELL_START_FAILED"),
        ("sandbox list", "echo 'more nonsense'", "OPENSHELL_START_FAILED"),
        ("sandbox list --selector realm.session", "real \"$@\"; echo twin", "OPENSHELL_LABEL_AMBIGUOUS"),
        ("sandbox create", "real \"$@\"; kill -9 $$", "OPENSHELL_START_FAILED"),
        ("sandbox exec", "echo nonsense", "OPENSHELL_START_FAILED"),
    ] {
        tamper(&mut world, "openshell", verb, script);
        assert_eq!(failure(&world), code, "{verb}: {script}");
        world.realm(&["down"]).ok();
        assert_eq!(sandboxes(&world), "", "{verb}: {script}");
    }
    let marker = marker();
    tamper(&mut world, "openshell", "sandbox create", &format!("real \"$@\"; sleep {marker}"));
    world.policy(json!({"startupBudgetMs": 8000}));
    assert_eq!(failure(&world), "STARTUP_BUDGET_EXCEEDED");
    world.realm(&["down"]).ok();
    assert_eq!((sandboxes(&world), sleepers(&marker)), ("".into(), 0));
}

#[test]
fn a_missing_openshell_or_another_version_is_refused_by_name() {
    let mut world = World::new();
    world.config(json!({"backend": "openshell", "image": unknown_image()}));
    if !std::path::Path::new("/usr/bin/openshell").exists() {
        world.host("PATH=/usr/bin $R up").fails_with("OPENSHELL_MISSING");
    }
    tamper(&mut world, "openshell", "", "echo openshell $(cat ~/version)");
    for (version, is_known) in
        [("0.1.1", false), ("0.2.0", false), ("0.10.2", false), ("0.1.7", true), ("0.1.10-dev.1", true)]
    {
        world.write("~/version", version);
        let refusal = format!("it is {version}, and Realm speaks 0.1.2 or a later 0.1.x");
        let ran = world.realm(&["up"]);
        assert_eq!(
            ran.err.contains(&refusal) && ran.err.contains("OPENSHELL_UNSUPPORTED_VERSION"),
            !is_known,
            "{ran:?}"
        );
    }
}
