//! Limits where a systemd manager can give a sandbox a cgroup v2. `tests/vm` has such a machine.

use crate::world::*;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

fn limited(limits: Value) -> Option<World> {
    let runtime = format!("/run/user/{}", rustix::process::geteuid());
    if skips("systemd", Path::new(&runtime).join("systemd/private").exists()) {
        return None;
    }
    let world = World::new();
    world.policy(json!({"mode": "fail-closed", "limits": limits}));
    Some(world)
}

/// A command line for the user's manager. Realm itself gets no variable that leads to it.
fn ask_manager(line: &str) -> String {
    format!("XDG_RUNTIME_DIR=/run/user/$UID {line}")
}

fn cgroup_of_sandbox(world: &World) -> PathBuf {
    let table = std::fs::read_to_string(format!("/proc/{}/cgroup", world.status()["runnerPid"])).unwrap();
    Path::new("/sys/fs/cgroup").join(table.trim().strip_prefix("0::/").unwrap())
}

fn read(cgroup: &Path, file: &str) -> String {
    std::fs::read_to_string(cgroup.join(file)).unwrap().trim().into()
}

#[test]
fn the_limit_on_memory_holds_for_the_total_and_is_named() {
    let Some(world) = limited(json!({"memoryMb": 128})) else { return };
    // Each `dd` keeps its buffer until the reader of its output has ended.
    let hold = |then: &str| {
        format!("set -o pipefail; dd if=/dev/zero bs=80M count=1 | {{ head -c 1; {then}; cat; }} > /dev/null")
    };
    world.inside(&hold("true")).ok();
    let runner = world.status()["runnerPid"].clone();
    assert_eq!(world.protection("memory-limit")["why"], "cgroup v2 memory.max");

    let both = world.inside(&hold("dd if=/dev/zero of=/dev/null bs=80M count=1 || exit"));
    assert_eq!(both.fails_with("limits.memoryMb of 128 MiB was reached").fails_with("(rule limit)").code, 137);
    world
        .inside("dd if=/dev/zero of=/tmp/large bs=1M count=200")
        .fails_with("No space left")
        .fails_with("(rule limit)");
    assert!(!world.inside("rm /tmp/large").err.contains("limit"));
    assert_eq!(world.status()["runnerPid"], runner);
}

#[test]
fn half_a_processor_holds_whatever_the_manager_does_later() {
    let Some(world) = limited(json!({"cpus": 0.5})).map(World::up) else { return };
    world.host(&ask_manager("systemd-run --user --scope true")).ok();
    world.host(&ask_manager("systemctl --user daemon-reload")).ok();
    let cgroup = cgroup_of_sandbox(&world);
    assert_eq!(read(&cgroup, "cpu.max"), "50000 100000");
    assert_eq!(world.protection("cpu-limit")["why"], "cgroup v2 cpu.max");
    eventually("the kernel holds the sandbox back", || {
        world.inside("for ((i = 0; i < 20000; i++)); do :; done").ok();
        !read(&cgroup, "cpu.stat").contains("nr_throttled 0")
    });
}

#[test]
fn the_limit_on_processes_is_named() {
    let Some(world) = limited(json!({"pids": 8})) else { return };
    let start = |count| {
        world.realm(&["exec", "--", "sh", "-c", &format!("for i in $(seq {count}); do sleep 60 & done; kill 0")])
    };
    assert!(!start(4).err.contains("limit"));
    start(12).fails_with("limits.pids of 8 was reached").fails_with("(rule limit)");
}

#[test]
fn a_sandbox_keeps_its_callers_limit_and_its_cgroup_goes_with_the_callers_scope() {
    let Some(world) = limited(json!({"pids": 64})) else { return };
    let unit = format!("caller-{}.scope", marker());
    let scope = format!("systemd-run --user --scope --unit {unit} -p MemoryMax=300M env -u XDG_RUNTIME_DIR $R up");
    world.host(&ask_manager(&scope)).ok();
    let cgroup = cgroup_of_sandbox(&world);
    assert!(!cgroup.ends_with(&unit));
    assert_eq!((read(&cgroup, "memory.max"), read(&cgroup, "pids.max")), ((300 << 20).to_string(), "66".into()));

    world.host(&ask_manager(&format!("systemctl --user kill --signal KILL {unit}"))).ok();
    eventually("the cgroup is removed", || !cgroup.exists());
}
