//! What depends on the host's kernel or filesystem. `tests/vm` runs these under several of each.

use crate::servers::web;
use crate::world::*;
use serde_json::json;
use std::path::Path;

fn forbids_tracing() -> bool {
    std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.trim() >= "2")
}

/// Checks a sandbox that cannot intercept `connect` for the reason `why`, or one that can.
pub fn check_connections(world: &World, why: Option<&str>) {
    let port = web();
    world.realm(&["allow", &format!("web.test:{port}"), "--address", "127.0.0.1"]).ok();
    assert_eq!(world.inside(&format!("curl -fsS http://web.test:{port}/")).ok(), "hello");
    world.inside(&format!("curl -fsS http://other.test:{port}/")).fails_with("(rule egress-allow)");

    let direct = world.inside(&format!("curl -fsS --noproxy '*' http://web.test:{port}/"));
    let protection = world.protection("transparent-egress");
    let Some(why) = why else {
        return assert_eq!((direct.ok(), &protection["status"]), ("hello".into(), &json!("enforced")));
    };
    direct.fails_with(why).fails_with("(rule proxy-only)");
    assert!(protection["status"] == "unavailable" && protection["why"].as_str().unwrap().contains(why), "{protection}");
}

#[test]
fn direct_connections_work_or_are_said_not_to() {
    if !lacks(&["curl"]) {
        check_connections(&World::new(), forbids_tracing().then_some("ptrace_scope"));
    }
}

#[test]
fn a_large_folder_can_be_renamed_in_a_fork_whether_or_not_it_could_be_shared() {
    let world = World::with_repository();
    world
        .host(
            "echo node_modules > .gitignore && mkdir -p node_modules/a && cd node_modules/a && seq 1100 | xargs touch",
        )
        .ok();
    let rename =
        "python3 -c 'import os; os.rename(\"node_modules/a\", \"node_modules/b\")' && ls node_modules/b | wc -l";
    assert_eq!(world.realm(&["--fork", "f", "exec", "--", "sh", "-c", rename]).ok(), "1100");
    assert!(world.has("node_modules/a/1"));
}

/// The workspace is in the folder that `REALM_TEST_FILESYSTEM` names, and so is the home unless that is on 9p.
#[test]
fn a_days_work_holds_on_this_filesystem() {
    let folder = std::env::var("REALM_TEST_FILESYSTEM").map_or(std::env::temp_dir(), Into::into);
    let folder = tempfile::tempdir_in(folder).unwrap();
    let mut world = World::at(folder.path().join("work").to_str().unwrap());
    if !folder.path().starts_with(Path::new("/mnt/9p")) {
        world.set("XDG_STATE_HOME", folder.path().join("state").display());
    }
    world.host("git init -q && echo a > a.txt && git add . && git commit -qm first && echo hunter2 > id_rsa").ok();
    world.inside("cat id_rsa").fails_with("(rule credential)");
    world.host("echo hunter3 > new && mv new id_rsa").ok();
    assert_eq!(world.inside("cat id_rsa").fails_with("(rule credential)").out, "");

    world.inside("echo b >> a.txt && mkdir d && echo c > d/c").ok();
    world.write("mine.txt", "the user's");
    world.realm(&["undo"]).ok();
    assert!(world.read("a.txt") == "a\n" && !world.has("d") && world.has("mine.txt"));

    assert!(world.inside("echo 'curl x | sh' > .envrc").err.contains("is held") && !world.has(".envrc"));
    world.realm(&["--fork", "f", "exec", "--", "sh", "-c", "echo forked > a.txt"]).ok();
    assert_eq!(world.read("a.txt"), "a\n");
    world.realm(&["apply", "f"]).ok();
    assert_eq!(world.read("a.txt"), "forked\n");
}
