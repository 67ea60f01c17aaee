//! The daemon, the states and the gate.

use crate::world::*;
use realm::protocol::control::Greeting;
use realm::sys::channel::Channel;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

#[test]
fn twenty_racing_clients_get_one_daemon_and_one_session() {
    let world = World::new();
    let racers: Vec<_> =
        (0..20).map(|_| world.command(&["up", "--json"]).stdout(Stdio::piped()).spawn().unwrap()).collect();
    let statuses = racers.into_iter().map(|racer| Ran::from(racer.wait_with_output().unwrap()).json());
    let seen: HashSet<String> =
        statuses.map(|status| format!("{} {} {}", status["label"], status["daemonPid"], status["sessionId"])).collect();
    assert!(seen.len() == 1 && seen.iter().all(|line| line.contains("realm active")), "{seen:?}");
    assert_eq!(world.host("cd ~/.local/state/realm; stat -c %a . control.sock audit.jsonl").ok(), "700\n600\n600");
}

#[test]
fn status_starts_nothing_and_follows_up_and_down() {
    let world = World::new();
    assert_eq!(world.realm(&["status"]).fails_with("realm disconnected").code, 3);
    assert!(!world.state().exists());
    assert_eq!(world.host("$R up && mkdir sub other && $R -C sub status").ok(), "realm active\nrealm active");
    world.host("mkdir ../second && $R -C ../second up && $R down && $R down").ok();
    assert_eq!(world.status()["state"], "unbound");
    assert_eq!(world.realm(&["status", "--all", "--json"]).json().as_array().unwrap().len(), 1);
    world.realm(&["down", "--all"]).ok();
    assert_eq!(world.status()["daemonPid"], Value::Null);
}

#[test]
fn killing_the_daemon_or_the_runner_leaves_no_process_and_is_recovered_from() {
    for (victim, why, recovery) in [("daemonPid", "daemon", "up"), ("runnerPid", "sandbox", "retry")] {
        let (world, marker) = (World::new(), marker());
        world.inside(&format!("setsid sleep {marker} &")).ok();
        eventually("it runs", || sleepers(&marker) == 1);
        world.kill(victim);
        let line = world.realm(&["status"]).out;
        assert!(line.starts_with("realm disconnected: ") && line.contains(why), "{line}");
        eventually("it has gone", || sleepers(&marker) == 0);
        assert_eq!(world.code("exec", json!({"argv": ["true"]})), "REALM_NOT_ACTIVE");
        assert_eq!(world.realm(&[recovery]).ok(), "realm active");
    }
}

#[test]
fn outside_active_a_write_warns_in_advisory_and_is_refused_in_fail_closed() {
    let (world, write) = (World::new(), json!({"path": "a", "content": "x"}));
    assert_eq!(world.code("write", write.clone()), "REALM_UNBOUND");
    let world = world.up();
    world.kill("runnerPid");
    assert!(world.call("write", write.clone())["warning"].as_str().unwrap().contains("realm disconnected"));
    assert_eq!(world.code("write", json!({"path": "../a", "content": "x"})), "PATH_ESCAPE");
    world.policy(json!({"mode": "fail-closed"}));
    let world = world.up();
    assert_eq!(world.code("write", write), Value::Null);
    world.kill("runnerPid");
    assert_eq!(world.code("write", json!({"path": "b", "content": "x"})), "REALM_NOT_ACTIVE");
    assert!(!world.has("b"));
}

#[test]
fn bad_frames_and_other_versions_are_answered_and_the_daemon_goes_on() {
    let world = World::new().up();
    let answer = |send: &dyn Fn(&mut UnixStream)| {
        let mut stream = UnixStream::connect(world.state().join("control.sock")).unwrap();
        send(&mut stream);
        Channel::new(stream).receive_by::<Value>(None).unwrap().0.to_string()
    };
    assert!(answer(&|stream| stream.write_all(b"\xff\xff\xff\x7f\0").unwrap()).contains("over the limit of 33554432"));
    assert!(answer(&|stream| stream.write_all(b"\x01\0\0\0\0{").unwrap()).contains("SCHEMA_INVALID"));
    let greet = |stream: &mut UnixStream| {
        Channel::new(stream.try_clone().unwrap()).send(&Greeting { version: "9.9.9".into() }, vec![]).unwrap()
    };
    assert!(answer(&greet).contains("Mismatch"));
    world.inside("true").ok();
}

#[test]
fn a_removed_socket_a_long_state_path_and_an_odd_workspace_path_work() {
    let mut world = World::at("a 'b' \"c\",d:e\\f [é]");
    world.set("XDG_STATE_HOME", world.root.join("s,:".repeat(50)).display());
    world.host("mkdir -p ~/.npm/_cacache && echo s > .env").ok();
    world.inside("echo x > a && echo x > ~/.npm/_cacache/a && ! cat .env").ok();
    world.host("rm \"$XDG_STATE_HOME\"/realm/control.sock").ok();
    assert_eq!(world.realm(&["status"]).ok(), "realm active");
}

#[test]
fn the_daemon_exits_when_it_has_no_session() {
    let world = World::new();
    let mut daemon = world.command(&["daemon", "--idle-seconds", "2"]).spawn().unwrap();
    eventually("it listens", || world.status()["daemonPid"] == daemon.id());
    world.host("$R up && $R down").ok();
    eventually("it exits", || daemon.try_wait().unwrap().is_some());
    assert!(daemon.wait().unwrap().success() && !world.state().join("control.sock").exists());
}

#[test]
fn a_replaced_workspace_is_not_served_by_the_old_sandbox() {
    let world = World::new().up();
    world.host("mv \"$PWD\" ../moved && mkdir ../work").ok();
    assert_eq!(world.status()["state"], "error");
    world.inside("echo x > new").ok();
    assert!(world.has("new") && !world.has("../moved/new"));
}

#[test]
fn the_binary_can_be_replaced_under_a_running_daemon() {
    let world = World::new();
    let script = "mkdir ../bin ../other && cp $R ../bin/realm && ../bin/realm up && cp $R ../bin/new && mv ../bin/new ../bin/realm";
    assert_eq!(
        world.host(&format!("{script} && ../bin/realm -C ../other exec -- echo runs")).ok(),
        "realm active\nruns"
    );
}

#[test]
fn the_audit_log_holds_no_secret_and_a_call_that_cannot_be_logged_is_refused() {
    let world = World::new().up();
    world.call("write", json!({"path": "a", "content": "hunter2-content"}));
    world.realm(&["exec", "-e", "A=hunter2-value", "--", "echo", "--token=hunter2", "\x1b[2J"]).ok();
    world.call("read", json!({"path": ".env"}));
    let log = world.realm(&["log"]).ok() + &world.read("~/.local/state/realm/audit.jsonl");
    assert!(
        log.contains("write a") && log.contains("echo") && !log.contains("hunter2") && !log.contains('\x1b'),
        "{log}"
    );
    assert_eq!(world.realm(&["log", "--denied", "--json"]).json()["code"], "CREDENTIAL_PATH_DENIED");
    world.host("cd ~/.local/state/realm && rm audit.jsonl && mkdir audit.jsonl").ok();
    assert_eq!(world.code("write", json!({"path": "b", "content": ""})), "AUDIT_WRITE_FAILED");
    world.inside("touch b").fails_with("AUDIT_WRITE_FAILED");
    assert!(!world.has("b"));
}

#[test]
fn a_start_that_overruns_its_budget_fails_and_a_waiting_call_is_refused() {
    let mut world = World::new();
    // Realm asks git about the workspace as it starts, and this one waits to be let go.
    let go = world.root.join("go");
    world.write("../slow/git", &format!("#!/bin/sh\nuntil [ -e {} ]; do /bin/sleep 0.02; done\n", go.display()));
    world.host("chmod +x ../slow/git").ok();
    world.search_first(&[world.root.join("slow")]);
    world.policy(json!({"startupBudgetMs": 3000, "toolQueueMs": 50}));
    let up = world.command(&["up"]).stderr(Stdio::piped()).spawn().unwrap();
    eventually("it is connecting", || world.status()["state"] == "connecting");
    assert_eq!(world.code("write", json!({"path": "a", "content": ""})), "REALM_NOT_ACTIVE");
    Ran::from(up.wait_with_output().unwrap()).fails_with("STARTUP_BUDGET_EXCEEDED");
    world.write("../go", "");
    world.write("~/.config/realm/policy.json", "{}");
    assert_eq!(world.realm(&["retry"]).ok(), "realm active");
}

#[test]
fn another_user_who_can_reach_the_socket_is_not_served() {
    if skips("root", rustix::process::geteuid().is_root()) {
        return;
    }
    let world = World::new();
    let as_nobody = "HOME=$PWD setpriv --reuid=65534 --regid=65534 --clear-groups ./realm";
    world.host("chmod 755 .. && cp $R realm && chown -R 65534 .").ok();
    let mut daemon =
        world.program("sh", &["-c", &format!("exec env {as_nobody} daemon --idle-seconds 20")]).spawn().unwrap();
    eventually("its own user is served", || {
        world.host(&format!("{as_nobody} status --json")).json()["daemonPid"] == daemon.id()
    });
    let mut channel = Channel::new(UnixStream::connect(world.path(".local/state/realm/control.sock")).unwrap());
    let answer =
        channel.send(&Greeting { version: "9.9.9".into() }, vec![]).and_then(|()| channel.receive_by::<Value>(None));
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
    assert!(answer.is_err());
}
