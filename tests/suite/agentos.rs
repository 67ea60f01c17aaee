//! The real AgentOS as the workload.

use crate::servers::web;
use crate::world::*;
use rustix::process::Signal;
use serde_json::json;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

fn with_agentos() -> Option<World> {
    let mut world = World::new();
    world.set("NODE_PATH", format!("{}/node_modules", peers()?));
    world.config(json!({"workload": "agentos"}));
    Some(world)
}

/// The process of this sandbox whose command line holds `words`.
fn process(world: &World, words: &str) -> Option<u64> {
    let found = world.host(&format!("pgrep --ns {} --nslist pid -nf '{words}'", world.status()["runnerPid"]));
    found.out.trim().parse().ok()
}

fn states(world: &World) -> String {
    world.host("$R log --json | grep '\"event\":\"state\"' | grep -oE 'subject\":\"[a-z]+' | cut -c11- | xargs").ok()
}

#[test]
fn commands_run_in_the_vm_on_the_workspace_under_the_same_rules() {
    let Some(world) = with_agentos() else { return };
    world.write("id_rsa", "hunter2");
    world.write(".env", "PORT=1 # hunter2");
    assert!(world.inside("echo made > a; uname -s -v").ok().contains("AgentOS"));
    assert_eq!((world.read("a"), world.status()["state"].clone()), ("made\n".into(), json!("active")));
    assert_eq!(world.inside("cat .env").ok(), "PORT=1");
    assert!(!world.inside("cat id_rsa").fails_with("denied").out.contains("hunter2"));
    let result =
        world.call("exec", json!({"argv": ["sh", "-c", "cat; echo $A >&2; exit 3"], "stdin": "in", "env": {"A": "b"}}));
    assert_eq!([&result["stdout"], &result["stderr"], &result["exitCode"]], [&json!("in"), &json!("b\n"), &json!(3)]);
    assert_eq!(world.realm(&["exec", "--", "gcc"]).fails_with("no such command").code, 127);
    assert_eq!(world.realm(&["undo"]).ok(), "removed a");

    let port = web();
    world.policy(json!({"egressAllow": [{"host": "a.test", "port": port, "address": "127.0.0.1"}]}));
    let fetch = |host| {
        world.realm(&[
            "exec",
            "--",
            "node",
            "-e",
            &format!("fetch('http://{host}:{port}/').then(r => r.text()).then(console.log, () => process.exit(1))"),
        ])
    };
    assert_eq!(fetch("a.test").ok(), "hello");
    assert_eq!(fetch("b.test").code, 1);
    assert!(world.realm(&["log", "--denied"]).ok().contains("b.test"));
    world.realm(&["doctor"]).ok();
}

#[test]
fn a_signal_or_a_timeout_reaches_the_command_in_the_vm() {
    let Some(world) = with_agentos() else { return };
    let mut client =
        world.command(&["exec", "--", "sh", "-c", "echo ready; sleep 60"]).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(client.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    signal(client.id().into(), Signal::TERM);
    assert_eq!(client.wait().unwrap().code(), Some(143));
    let waits = "until [ -e go ]; do :; done; : > late";
    let timed_out = world.realm(&["exec", "--timeout", "2", "--", "sh", "-c", waits]);
    assert_eq!(timed_out.code, 124, "{timed_out:?}");
    world.inside(": > go; sleep 1; ! [ -e late ]").ok();
    world.inside(waits).ok();
    assert!(world.has("late"));
}

#[test]
fn commands_that_come_while_the_vm_starts_other_programs_each_run_once_with_their_input() {
    let Some(world) = with_agentos().map(World::up) else { return };
    world.call("exec", json!({"argv": ["sh", "-c", "ls; cat /dev/null; sort /dev/null; date"], "background": true}));
    let names = ["a", "b", "c", "d", "e", "f"];
    std::thread::scope(|scope| {
        for name in names {
            let world = &world;
            scope.spawn(move || {
                let append = "read -r line; echo $line >> $line";
                let result = world.call("exec", json!({"argv": ["sh", "-c", append], "stdin": format!("{name}\n")}));
                assert_eq!((&result["exitCode"], &result["stderr"]), (&json!(0), &json!("")), "{result}");
            });
        }
    });
    assert_eq!(names.map(|name| world.read(name)), names.map(|name| format!("{name}\n")));
}

#[test]
fn a_crash_degrades_the_session_until_the_restart_and_a_run_of_them_ends_it() {
    let Some(world) = with_agentos().map(World::up) else { return };
    signal(process(&world, "agentos-sideca[r]").unwrap(), Signal::KILL);
    eventually("it is back", || states(&world) == "connecting active degraded active");
    world.inside("true").ok();
    for _ in 0..4 {
        eventually("it is back", || world.status()["state"] == "active");
        let before = states(&world);
        signal(process(&world, "^node ").unwrap(), Signal::KILL);
        eventually("the crash shows", || states(&world) != before);
    }
    eventually("it is given up on", || world.status()["cause"]["code"] == "AGENTOS_CRASH_LOOP");
    assert_eq!(world.realm(&["retry"]).ok(), "realm active");
}

#[test]
fn a_vm_that_hangs_is_restarted_and_one_that_will_not_stop_is_killed() {
    let Some(world) = with_agentos().map(World::up) else { return };
    signal(process(&world, "agentos-sideca[r]").unwrap(), Signal::STOP);
    eventually("it is back", || states(&world) == "connecting active degraded active");
    assert_eq!(world.realm(&["restart"]).err, "");
    let host = process(&world, "^node ").unwrap();
    signal(host, Signal::STOP);
    let ran = world.realm(&["down"]);
    assert!(
        ran.code == 0 && ran.err.contains("AGENTOS_STOP_FAILED") && !world.has(&format!("/proc/{host}")),
        "{ran:?}"
    );
}

#[test]
fn a_missing_agentos_is_an_error_only_when_it_is_the_workload() {
    let world = World::new().up();
    world.config(json!({"workload": "agentos"}));
    world
        .realm(&["restart"])
        .fails_with("AGENTOS_NOT_CONFIGURED")
        .fails_with("npm install --global @rivet-dev/agentos-core");
    world.inside("touch ran").fails_with("AGENTOS_NOT_CONFIGURED");
    assert!(!world.has("ran"));
}
