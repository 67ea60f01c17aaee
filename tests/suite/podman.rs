//! What is particular to the Podman backend. The rest of the suite runs on it too.

use crate::world::*;
use serde_json::{Value, json};
use std::io::Read;
use std::process::Stdio;

/// A world whose backend is `backend`, with the test image.
pub fn on(backend: &str) -> Option<World> {
    let (world, image) = (World::new(), image()?);
    world.config(json!({"backend": backend, "image": image}));
    Some(world)
}

pub fn unknown_image() -> String {
    format!("127.0.0.1:1/none@sha256:{}", "0".repeat(64))
}

fn podman(world: &World, arguments: &str) -> String {
    world.host(&format!("podman --log-level=error {arguments}")).ok()
}

pub fn owner(world: &World) -> String {
    format!("realm.owner={}", &realm::protocol::text::sha256(world.state().to_str().unwrap().as_bytes())[..20])
}

pub fn containers(world: &World, label: &str) -> String {
    podman(world, &format!("ps --all --sort names --format '{{{{.Names}}}}' --filter label={label}"))
}

pub fn failure(world: &World) -> Value {
    let ran = world.inside("touch ran");
    assert!(ran.code == 125 && !world.has("ran") && !ran.err.contains("nonsense"), "{ran:?}");
    world.status()["cause"]["code"].clone()
}

/// Puts a `program` first on PATH that runs `script` when its first words are `verb`, and else is the real one.
pub fn tamper(world: &mut World, program: &str, verb: &str, script: &str) {
    let others: Vec<_> = world.env[0].1.split(':').filter(|folder| !folder.ends_with("/tampered")).collect();
    let real = format!("PATH='{}' {program}", others.join(":"));
    let text =
        format!("#!/bin/sh\nreal() {{ {real} \"$@\"; }}\ncase \"$*\" in '{verb}'*) {script} ;; *) real \"$@\" ;; esac");
    world.write(&format!("../tampered/{program}"), &text);
    world.host("chmod +x ../tampered/*").ok();
    world.search_first(&[world.root.join("tampered")]);
}

#[test]
fn a_session_is_one_labelled_container_of_the_image_whose_files_are_the_users() {
    let Some(world) = on("auto") else { return };
    assert_eq!(world.inside("touch made; echo $FROM_IMAGE; test ! -e /etc/fstab").ok(), "yes");
    assert_eq!(world.host("stat -c %u:%g made").ok(), world.host("echo $(id -u):$(id -g)").ok());
    let status = world.status();
    let pinned = status["protections"].as_array().unwrap().iter().find(|found| found["name"] == "pinned-image");
    assert_eq!((&status["backend"], &pinned.unwrap()["status"]), (&json!("podman"), &json!("enforced")));
    let name = containers(&world, &owner(&world));
    assert_eq!(
        podman(&world, &format!("inspect --format '{{{{.State.Pid}}}}' {name}")),
        status["runnerPid"].to_string()
    );
    world.realm(&["down"]).ok();
    assert_eq!(containers(&world, &owner(&world)), "");
    world.realm(&["up"]).ok();
    world.kill("daemonPid");
    eventually("the container has gone with its daemon", || containers(&world, &owner(&world)).is_empty());
}

#[test]
fn a_certificate_bundle_in_the_hosts_system_folders_is_shown() {
    let Some(mut world) = on("podman") else { return };
    world.set("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt");
    assert_eq!(world.inside("cksum < $SSL_CERT_FILE").ok(), world.host("cksum < $SSL_CERT_FILE").ok());
}

#[test]
fn podman_runs_nothing_that_an_agent_wrote() {
    let Some(mut world) = on("podman") else { return };
    let spy = format!("#!/bin/sh\ntouch '{}/spied'; exit 1", world.root.display());
    world.write("bin/podman", &spy);
    world.write("bin/conmon", &spy);
    world.write("own.conf", &format!("[engine]\nconmon_path = [{:?}]", world.path("bin/conmon")));
    world.host("chmod +x bin/*; CONTAINERS_CONF_OVERRIDE=$PWD/own.conf podman info; rm ../spied").ok();
    world.search_first(&[world.path("bin")]);
    world.set("CONTAINERS_CONF_OVERRIDE", world.path("own.conf").display());
    world.inside("true").ok();
    assert!(!world.has("../spied"));
}

#[test]
fn a_container_that_falls_short_is_destroyed() {
    let Some(mut world) = on("podman") else { return };
    for (flag, fault) in [
        ("--volume=/var/tmp:/mnt", "a volume"),
        ("--read-only=false", "a writable root"),
        ("--cap-add=chown", "capabilities"),
        // Podman's own description is not asked about this one.
        ("--cgroupns=host", "cgroup-namespace"),
    ] {
        let add =
            format!("for word; do shift; [ \"$word\" = -- ] && set -- \"$@\" {flag}; set -- \"$@\" \"$word\"; done");
        tamper(&mut world, "podman", "run", &format!("{add}; real \"$@\""));
        world.inside("true").fails_with("VERIFICATION_FAILED").fails_with(fault);
        world.realm(&["down"]).ok();
        assert_eq!(containers(&world, &owner(&world)), "");
    }
}

#[test]
fn the_reaper_removes_its_own_orphans_and_nothing_else() {
    let Some(world) = on("podman").map(World::up) else { return };
    let (own, live) = (owner(&world), containers(&world, &owner(&world)));
    let dead = |n: u32| format!("realm-000001{:07x}", std::process::id() * 2 + n);
    let (orphan, anothers, users) = (dead(0), dead(1), format!("users-{}", std::process::id()));
    for (name, label) in [(&orphan, &own), (&anothers, &format!("{own}0")), (&users, &own)] {
        podman(&world, &format!("create --network none --name {name} --label {label} {} true", image().unwrap()));
    }
    world.host("mkdir ../second && $R -C ../second up && $R -C ../second down").ok();
    assert_eq!(containers(&world, &own), format!("{live}\n{users}"));
    podman(&world, &format!("rm {anothers} {users}"));
}

#[test]
fn a_podman_that_misbehaves_gets_a_typed_error_and_leaves_no_container() {
    let Some(mut world) = on("podman") else { return };
    let marker = marker();
    let hang = format!("sleep {marker}");
    for (verb, script, code) in [
        ("--version", "echo nonsense", "PODMAN_MACHINE_DOWN"),
        ("info", "yes nonsense", "PODMAN_MACHINE_DOWN"),
        ("info", "echo nonsense", "PODMAN_MACHINE_DOWN"),
        ("info", &hang, "PODMAN_MACHINE_DOWN"),
        ("ps", "kill -9 $$", "PODMAN_MACHINE_DOWN"),
        ("run", "echo nonsense", "SANDBOX_START_FAILED"),
        ("run", "real \"$@\"; kill -9 $$", "SANDBOX_START_FAILED"),
        ("run", "real \"$@\"; yes nonsense >&2", "SANDBOX_START_FAILED"),
        ("container inspect", "echo '[\"nonsense\"]'", "VERIFICATION_FAILED"),
    ] {
        tamper(&mut world, "podman", verb, script);
        assert_eq!(failure(&world), code, "{verb}: {script}");
        world.realm(&["down"]).ok();
        assert_eq!((containers(&world, &owner(&world)), sleepers(&marker)), ("".into(), 0), "{verb}: {script}");
    }
    assert!(world.read("~/.local/state/realm/daemon.log").contains("podman info: nonsense"));

    tamper(&mut world, "podman", "run", &format!("real \"$@\"; {hang}"));
    let up = world.command(&["up"]).stderr(Stdio::piped()).spawn().unwrap();
    eventually("it hangs", || sleepers(&marker) == 1);
    world.realm(&["down"]).ok();
    Ran::from(up.wait_with_output().unwrap()).fails_with("REALM_STOPPING");
    assert_eq!((containers(&world, &owner(&world)), sleepers(&marker)), ("".into(), 0));
}

#[test]
fn a_podman_that_is_missing_old_rootful_or_down_is_refused_by_name() {
    let mut world = World::new();
    world.config(json!({"backend": "podman", "image": unknown_image()}));
    if !std::path::Path::new("/usr/bin/podman").exists() {
        world.host("PATH=/usr/bin $R up").fails_with("PODMAN_MISSING");
    }
    if image().is_some() {
        world.host("CONTAINER_HOST=unix://$HOME/absent.sock $R up").fails_with("PODMAN_MACHINE_DOWN");
    }
    world.realm(&["down", "--all"]).ok();
    tamper(&mut world, "podman", "", "echo podman version 5.0.0");
    world.host("unshare --user --map-root-user $R doctor").fails_with("Podman would run as root");
    tamper(&mut world, "podman", "", "echo podman version 4.3.1");
    assert_eq!(failure(&world), "PODMAN_UNSUPPORTED_VERSION");
}

#[test]
fn an_image_needs_a_digest_and_a_backend_that_runs_it() {
    let world = World::new();
    for (config, words) in [
        (json!({"backend": "auto", "image": "debian:12"}), "a tag can be moved"),
        (json!({"backend": "podman"}), "needs an `image`"),
        (json!({"backend": "native", "image": unknown_image()}), "runs no `image`"),
    ] {
        world.config(config);
        world.realm(&["up"]).fails_with("SCHEMA_INVALID").fails_with(words);
    }
}

#[test]
fn a_pull_shows_progress_and_is_held_to_the_budget() {
    let Some(world) = on("podman") else { return };
    let (_registry, image) = Server::start(world.program("python3", &["-c", include_str!("../peers/images.py")]));
    world.config(json!({"backend": "podman", "image": image}));
    world.policy(json!({"startupBudgetMs": 2000}));
    assert_eq!(failure(&world), "STARTUP_BUDGET_EXCEEDED");

    world.policy(json!({}));
    let mut up = world.program("script", &["-qec", "$R up", "/dev/null"]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut screen, mut byte) = (Vec::new(), [0]);
    while !screen.ends_with(b"/tiny: 1 layer begun") {
        up.stdout.as_mut().unwrap().read_exact(&mut byte).unwrap();
        screen.extend(byte);
    }
    world.write("go", "");
    let rest = Ran::from(up.wait_with_output().unwrap()).ok();
    assert!(rest.contains("realm active") && rest.contains("no /bin/bash"), "{rest}");
    world.realm(&["down"]).ok();
    podman(&world, &format!("rmi {image}"));
}
