//! What a command cannot reach.

use crate::world::*;
use serde_json::json;
use std::os::unix::net::UnixListener;

#[test]
fn writes_land_only_in_the_workspace_and_private_folders() {
    let world = World::new();
    world.inside("echo x > inside && echo x > ~/private && echo x > /tmp/realm-private-$$ && echo $$ > pid").ok();
    assert!(world.has("inside") && !world.has("~/private"));
    assert!(!world.has(&format!("/tmp/realm-private-{}", world.read("pid").trim())));
    for path in ["../beside", "/usr/realm-test", "/etc/realm-test", "/realm-test"] {
        world.inside(&format!("echo x > {path}")).fails_with("(rule read-only); no grant opens /");
        assert!(!world.has(path));
    }
    world.realm(&["restart"]).ok();
    assert_eq!(world.inside("cat ~/private").ok(), "x");
    world.host("mkdir ../out").ok();
    let out = world.root.join("out");
    world.inside("touch ../out/new").fails_with(&format!("realm grant write {}\n", out.display()));
    world.policy(json!({"filesystem": {"allowWrite": [out]}}));
    world.inside("touch ../out/new").ok();
}

#[test]
fn the_hosts_home_and_realms_own_files_are_out_of_sight() {
    let world = World::new();
    world.write("~/.ssh/id_ed25519", "key");
    world.write("~/notes/a", "note");
    world.inside("cat ~/.ssh/id_ed25519").fails_with("credential");
    world.inside("cat ~/notes/a").fails_with(&format!("realm grant read {}", world.path("~/notes/a").display()));
    world.policy(json!({"filesystem": {"allowRead": ["~"]}}));
    assert_eq!(world.inside("cat ~/notes/a").ok(), "note");
    world.inside("cat ~/.ssh/id_ed25519").fails_with("Permission denied");
    world.host("test -S ~/.local/state/realm/control.sock").ok();
    world.inside("ls ~/.local/state/realm/control.sock").fails_with("Permission denied");
}

#[test]
fn a_callers_token_is_in_no_process_unless_the_policy_passes_it() {
    let mut world = World::new();
    world.set("SERVICE_TOKEN", "hunter2-token");
    let search = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; true";
    assert!(!world.inside(search).ok().contains("hunter2"));
    world.policy(json!({"env": {"pass": ["SERVICE_TOKEN"], "set": {"FIXED": "1"}}}));
    assert_eq!(world.inside("echo $SERVICE_TOKEN $FIXED").ok(), "hunter2-token 1");
}

#[test]
fn host_processes_are_invisible_and_the_runner_is_untouchable() {
    let (world, marker) = (World::new(), marker());
    let mut outside = world.program("sleep", &[&marker]).spawn().unwrap();
    let search = "cat /proc/[0-9]*/cmdline 2>/dev/null; true";
    assert!(world.host(search).ok().contains(&marker) && !world.inside(search).ok().contains(&marker));
    outside.kill().and_then(|()| outside.wait()).unwrap();
    world.inside("kill -0 $$ && ls /proc/$$/fd").ok();
    for attempt in
        ["kill -0 1", "ls /proc/1/fd/0", "cat /proc/1/environ", "cat /proc/1/mem", "prlimit --pid 1 --nofile=4"]
    {
        assert_ne!(world.inside(attempt).code, 0, "{attempt}");
    }
    assert_eq!(world.realm(&["exec", "--", "ls", "/proc/self/fd"]).ok(), "0\n1\n2\n3");
}

#[test]
fn privileges_cannot_be_regained() {
    let world = World::new();
    world.host("unshare --user true").ok();
    world.inside("unshare --user true").fails_with("not permitted");
    assert_eq!(world.inside("grep -c 'Cap.*0000000000000000' /proc/self/status").ok(), "5");
    for file in ["/proc/sys/kernel/core_pattern", "/proc/sysrq-trigger"] {
        assert_ne!(world.inside(&format!("test -w {file}")).code, 0, "{file}");
    }
    assert_ne!(world.inside("head -c0 /etc/shadow").code, 0);
}

#[test]
fn the_filter_refuses_risky_calls_and_lets_their_neighbours_through() {
    use libc::*;
    if lacks(&["python3"]) {
        return;
    }
    // Each has an argument that the kernel rejects, so none does anything where it is let through.
    let calls: [(&[c_long], Option<c_int>); 14] = [
        (&[SYS_unshare, c_long::from(CLONE_NEWNET) | 1], Some(EPERM)),
        (&[SYS_unshare, 1], None),
        (&[SYS_setns, -1], Some(EPERM)),
        (&[SYS_mount], Some(EPERM)),
        (&[SYS_clone3], Some(ENOSYS)),
        (&[SYS_ioctl, -1, 0x5412], Some(EPERM)),
        (&[SYS_ioctl, -1, 0x1_0000_541c], Some(EPERM)),
        (&[SYS_ioctl, -1, 0x5413], None),
        (&[SYS_socket, AF_VSOCK.into(), -1], Some(EPERM)),
        (&[SYS_socket, AF_INET.into(), -1], None),
        (&[SYS_tgkill, 1], Some(EPERM)),
        (&[SYS_tgkill, 3], None),
        (&[SYS_setpriority, 99, 2], Some(EPERM)),
        (&[SYS_setpriority, 99, 3], None),
    ];
    let world = World::new();
    world.write(
        "call.py",
        &format!(
            "import ctypes\nlibc = ctypes.CDLL(None, use_errno=True)\nfor call in {:?}:\n \
             libc.syscall(*map(ctypes.c_long, call + [0] * 5)); print(ctypes.get_errno())",
            calls.map(|(call, _)| call)
        ),
    );
    let errors = |output: String| output.lines().map(|line| line.parse().unwrap()).collect::<Vec<c_int>>();
    let (outside, inside) = (errors(world.host("python3 call.py").ok()), errors(world.inside("python3 call.py").ok()));
    for (index, (call, refusal)) in calls.into_iter().enumerate() {
        assert_ne!(Some(outside[index]), refusal, "{call:?}");
        assert_eq!(inside[index], refusal.unwrap_or(outside[index]), "{call:?}");
    }
}

#[test]
fn a_hosts_socket_in_the_workspace_cannot_be_connected_to() {
    if lacks(&["python3"]) {
        return;
    }
    let world = World::new();
    let _server = UnixListener::bind(world.path("host.sock")).unwrap();
    let connect = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"host.sock\")'";
    world.host(connect).ok();
    world.inside(connect).fails_with("Error");
}

#[test]
fn nothing_in_the_workspace_or_private_home_widens_the_next_start() {
    let mut world = World::new();
    world.write("~/secret/tool", "private");
    world.write("~/.npm/_cacache/x", "");
    world.search_first(&[world.path("bin"), world.path("linked")]);
    world.policy(json!({"filesystem": {"allowWrite": ["out"]}}));
    world.inside("mkdir bin && ln -s ~/secret/tool bin/tool && ln -s ~/secret linked && ln -s ~/secret out").ok();
    world
        .inside("rm -r ~/.gitconfig ~/.config/git && ln -s ~/secret/tool ~/.gitconfig && ln -s ~/secret ~/.config/git")
        .ok();
    world.realm(&["restart"]).ok();
    world.inside("cat ~/secret/tool").fails_with("No such file");
    assert_eq!(world.host("ls ~/secret; cat ~/secret/tool").ok(), "tool\nprivate");
}

#[test]
fn limits_are_enforced_or_said_not_to_be() {
    let world = World::new();
    let allocate = "dd if=/dev/zero of=/dev/null bs=100M count=1";
    world.inside(allocate).ok();
    world.policy(json!({"limits": {"memoryMb": 64, "cpus": 1, "pids": 16}}));
    world.inside(allocate).fails_with("realm: limits.memoryMb").fails_with("(rule limit)");
    world.inside("head -c 8M /dev/zero > /tmp/small").ok();
    let filled = world.inside("head -c 100M /dev/zero > /tmp/large").fails_with("No space left on device");
    filled.fails_with("/tmp is kept in memory").fails_with("under limits.memoryMb (rule limit)");
    world.realm(&["exec", "--", "sh", "-c", "echo a > /tmp/more"]).fails_with("(rule limit)");
    world.inside("rm /tmp/large").ok();
    let find = |name| world.protection(name);
    assert_eq!(find("memory-limit")["status"], "enforced");
    assert!(find("cpu-limit")["why"] == "cgroup v2 cpu.max" || world.inside("nproc").ok() == "1");
    if find("pids-limit")["status"] == "enforced" {
        world
            .realm(&["exec", "--", "sh", "-c", "for i in $(seq 24); do sleep 2 & done"])
            .fails_with("realm: limits.pids");
    } else {
        world.policy(json!({"mode": "fail-closed", "limits": {"pids": 16}}));
        world.realm(&["up"]).fails_with("pids-limit cannot be enforced");
    }
}

/// A world whose policy opens `~/out` for writing, with a credential at `~/out/proj/.env`.
fn with_a_credential_in_an_opened_folder() -> World {
    let world = World::new();
    world.write("~/out/proj/.env", "hunter2");
    world.write("~/out/proj/notes", "plain");
    world.policy(json!({"filesystem": {"allowWrite": ["~/out"]}}));
    world
}

#[track_caller]
fn is_refused_under(rule: &str, ran: Ran) {
    assert!(!ran.fails_with(&format!("(rule {rule})")).out.contains("hunter2"));
}

/// Root can list a closed folder, and so finds what is in it. Anyone else must hide the folder as a whole.
fn rule_behind_a_closed_folder(rule_for_root: &str) -> &str {
    if rustix::process::geteuid().is_root() { rule_for_root } else { "unscannable" }
}

#[test]
fn filling_an_opened_folder_uncovers_no_credential_at_the_next_start() {
    let world = with_a_credential_in_an_opened_folder();
    world.inside("cd ~/out && seq 30000 | xargs touch").ok();
    world.realm(&["restart"]).ok();
    is_refused_under("credential", world.inside("cat ~/out/proj/.env"));
    assert_eq!(world.inside("cat ~/out/proj/notes").ok(), "plain");
}

#[test]
fn an_opened_folder_with_too_many_credentials_to_hide_is_refused() {
    let world = with_a_credential_in_an_opened_folder();
    world.inside("cd ~/out && seq -f .env.%g 10000 | xargs touch").ok();
    world.realm(&["restart"]).fails_with("LIMIT_EXCEEDED").fails_with("would have to be hidden");
    world.host("rm ~/out/.env.* && $R restart").ok();
    is_refused_under("credential", world.inside("cat ~/out/proj/.env"));
}

#[test]
fn closing_part_of_an_opened_folder_uncovers_no_credential_at_the_next_start() {
    let world = with_a_credential_in_an_opened_folder();
    world.inside("chmod 0 ~/out/proj").ok();
    let restarted = world.realm(&["restart"]);
    let rule = rule_behind_a_closed_folder("credential");
    assert_eq!(restarted.err.contains("proj is hidden, because it could not be searched"), rule == "unscannable");
    world.inside("chmod 755 ~/out/proj");
    is_refused_under(rule, world.inside("cat ~/out/proj/.env"));

    world.host("chmod 755 ~/out/proj && $R restart").ok();
    assert_eq!(world.inside("cat ~/out/proj/notes").ok(), "plain");
}

#[test]
fn an_unreadable_credential_in_an_opened_folder_is_hidden_too() {
    let world = with_a_credential_in_an_opened_folder();
    world.host("chmod 0 ~/out/proj/.env ~/out/proj/notes").ok();
    assert_eq!(world.inside("chmod 644 ~/out/proj/notes && cat ~/out/proj/notes").ok(), "plain");
    is_refused_under("credential", world.inside("chmod 644 ~/out/proj/.env; cat ~/out/proj/.env"));
}

#[test]
fn a_credentials_folder_cannot_be_moved_below_the_searched_depth() {
    let world = with_a_credential_in_an_opened_folder();
    world.inside("mkdir -p ~/out/other ~/out/a/b/c && mv ~/out/other ~/out/a/b/c").ok();
    is_refused_under("credential", world.inside("mv ~/out/proj ~/out/a/b/c"));
    assert!(world.has("~/out/proj/.env"));
}

#[test]
fn closing_a_folder_uncovers_nothing_that_deny_read_names() {
    for pattern in ["~/out/a/b/c/d/private", "~/out/**/private"] {
        let world = World::new();
        world.write("~/out/a/b/c/d/private", "hunter2");
        world.write("~/out/a/b/c/public", "plain");
        world.policy(json!({"filesystem": {"allowWrite": ["~/out"], "denyRead": [pattern]}}));
        world.inside("chmod 0 ~/out/a/b/c/d").ok();
        world.realm(&["restart"]).ok();
        world.inside("chmod 755 ~/out/a/b/c/d");
        is_refused_under(rule_behind_a_closed_folder("deny-read"), world.inside("cat ~/out/a/b/c/d/private"));
        assert_eq!(world.inside("cat ~/out/a/b/c/public").ok(), "plain");
    }
}

/// No capability in the sandbox's user namespace opens a folder whose group it does not map, so the guard cannot be
/// placed. The folder's owner can still open it with `chmod`. Only root can give a folder such a group.
#[test]
fn a_later_guard_that_a_closed_folder_keeps_out_ends_the_sandbox() {
    if skips("root", rustix::process::geteuid().is_root()) {
        return;
    }
    let world = World::new().up();
    world.host("mkdir mapped && echo hunter2 > mapped/.env && chmod 0 mapped").ok();
    is_refused_under("credential", world.inside("chmod 755 mapped && cat mapped/.env"));

    world.host("mkdir unmapped && echo hunter2 > unmapped/.env && chgrp 54321 unmapped && chmod 0 unmapped").ok();
    let ran = world.inside("chmod 755 unmapped && cat unmapped/.env");
    assert!(!ran.fails_with("unmapped/.env could not be read back").out.contains("hunter2"));
}
