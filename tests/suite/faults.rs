//! Load, and processes killed at random moments. `REALM_TEST_ROUNDS` makes the harness run longer.

use crate::world::*;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;
use serde_json::json;
use std::process::Stdio;
use std::time::Duration;

const FILES: usize = 40;

#[test]
fn a_kill_at_any_moment_loses_nothing_acknowledged_and_tears_no_file() {
    let (world, marker) = (World::new(), marker());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[9; 32]);
    let rounds = std::env::var("REALM_TEST_ROUNDS").map_or(40, |text| text.parse().unwrap());
    (0..FILES).for_each(|n| world.write(&format!("set/{n}"), "0\n"));
    world.write("file", &"0".repeat(60_000));
    for round in 1..=rounds {
        let status = world.realm(&["up", "--json"]).json();
        assert_eq!(status["state"], "active", "round {round}: {status}");
        let (before, content) = (world.read("file"), format!("{round:06}").repeat(10_000));
        let (write, sleep) =
            (json!({"path": "file", "content": content}).to_string(), format!("setsid sleep {marker} &"));
        let actions: [&[&str]; 5] =
            [&["call", "write", &write], &["exec", "--", "sh", "-c", &sleep], &["restart"], &["down"], &["undo"]];
        let action = actions[random.random_range(0..actions.len())];
        if action[0] == "undo" {
            world.inside(&format!("for f in set/*; do echo {round} > $f; done")).ok();
        }
        let mut client = world.command(action).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_micros(random.random_range(0..25_000)));
        let victim = ["daemonPid", "runnerPid", "client"][random.random_range(0..3)];
        // The runner of a realm that is being ended may have gone, and its number with it.
        match status[victim].as_u64().filter(|_| victim == "daemonPid" || !matches!(action[0], "down" | "restart")) {
            Some(pid) => signal(pid, Signal::KILL),
            None => client.kill().unwrap(),
        }
        let was_acknowledged = client.wait().unwrap().success();
        world.realm(&["down"]);
        world.realm(&["history"]).ok();
        eventually("no process survives", || sleepers(&marker) == 0);
        assert_ne!(world.status()["state"], "active");

        let after = world.read("file");
        assert!(after == content || (after == before && !(was_acknowledged && action[0] == "call")), "round {round}");
        let last_call = || world.host("$R log --json | grep '\"event\":\"call\"' | tail -1").json()["tool"].clone();
        assert!(after == before || last_call() == "write", "round {round}");
        assert_eq!(
            world.host("cat set/* | sort -u | wc -l; ls -A set | wc -l; ls -A").ok(),
            format!("1\n{FILES}\nfile\nset"),
            "round {round}"
        );
    }
}

#[test]
fn many_workspaces_and_commands_at_once_get_their_own_results() {
    let world = World::new();
    (0..50).for_each(|n| world.write(&format!("../w{n}/name"), &format!("{n} ")));
    let start = |n: usize| {
        let (folder, script) = (format!("../w{}", n % 50), format!("cat name; echo {n}; exit {}", n % 7));
        world.command(&["-C", &folder, "exec", "--", "sh", "-c", &script]).stdout(Stdio::piped()).spawn().unwrap()
    };
    for (n, client) in (0..200).map(start).collect::<Vec<_>>().into_iter().enumerate() {
        let ran = Ran::from(client.wait_with_output().unwrap());
        assert_eq!((ran.code as usize, ran.out), (n % 7, format!("{} {n}\n", n % 50)));
    }
}

#[test]
fn a_client_that_stops_reading_delays_nobody_and_calls_leak_nothing() {
    let world = World::new().up();
    let mut stalled = world.command(&["exec", "--", "yes"]).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(world.inside("echo served").ok(), "served");
    stalled.kill().and_then(|()| stalled.wait()).unwrap();
    let status = world.status();
    let script = format!(
        "ls /proc/{}/fd | wc -l; wc -l < /proc/{1}/mountinfo; cat /proc/{1}/task/*/children",
        status["daemonPid"], status["runnerPid"]
    );
    world.inside("true").ok();
    let before = world.host(&script).ok();
    world.host("for i in $(seq 100); do $R exec -- sh -c \"echo $i > f; exit 1\"; $R call exec '{\"argv\": [\"true\"]}'; done").ok();
    eventually("the counts are as before", || {
        world
            .host(&script)
            .ok()
            .lines()
            .zip(before.lines())
            .all(|(now, then)| now.parse::<u32>().ok() <= then.parse().ok())
    });
}

#[test]
fn a_truncated_record_needs_no_cleaning_up() {
    let world = World::with_repository();
    world.write(".env", "hunter2");
    world.inside("echo b > b").ok();
    world.kill("daemonPid");
    world
        .host("cd ~/.local/state/realm && truncate -s 9 audit.jsonl workspaces/*/*.json workspaces/*/history/index")
        .ok();
    world.inside("echo c > c && ! cat .env").ok();
    assert_eq!(world.realm(&["undo"]).ok(), "removed c");
}

#[test]
fn a_full_state_volume_refuses_changes_and_harms_nothing() {
    let world = World::new().without_image();
    world.write("a", "old");
    // The volume is 1 MiB, in a mount namespace of this test's own.
    world.write(
        "../full.sh",
        r#"mkdir -p ~/.local/state && mount -t tmpfs -o size=1m none ~/.local/state && $R up
        head -c 2000000 /dev/zero > ~/.local/state/filler
        for n in $(seq 40); do $R call write "{\"path\": \"a\", \"content\": \"$n\"}" || break; last=$n; done
        [ "$(cat a)" = "${last:-old}" ] && echo whole
        rm ~/.local/state/filler
        $R exec -- touch b && $R undo; $R down --all"#,
    );
    let out = world.host("unshare --user --map-root-user --mount sh ../full.sh").ok();
    assert!(out.contains("AUDIT_WRITE_FAILED") && out.contains("whole") && out.contains("removed b"), "{out}");
}

#[test]
fn a_deleted_workspace_is_not_active_and_can_be_taken_down() {
    let world = World::new().up();
    let script = "cd .. && rmdir work; $R status --all; $R -C work down >/dev/null; $R status --all";
    let out = world.host(script).out;
    assert!(out.contains("moved or deleted") && out.ends_with("no workspace has a realm\n"), "{out}");
}
