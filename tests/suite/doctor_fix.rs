//! `realm doctor --fix`. These change the machine's settings, so they run only in a machine of `tests/vm`, one at a time.

use crate::world::*;
use serde_json::json;

fn answer(world: &World, reply: &str) -> Ran {
    feed(world.command(&["doctor", "--fix"]), reply.as_bytes()).into()
}

#[test]
fn inotify_watches_are_raised_only_with_consent() {
    if needs_vm() {
        return;
    }
    let (world, watches) = (World::new(), "cat /proc/sys/fs/inotify/max_user_watches");
    world.host("sudo sysctl fs.inotify.max_user_watches=8192").ok();
    for refusal in ["", "n\n"] {
        assert!(answer(&world, refusal).ok().contains("\nsysctl -w fs.inotify.max_user_watches=524288\n"));
    }
    assert_eq!(world.host(watches).ok(), "8192");

    assert!(!answer(&world, "y\n").ok().split_once("Checking again").unwrap().1.contains("inotify"));
    assert_eq!(world.host(watches).ok(), "524288");
    assert_eq!(world.host("cat /etc/sysctl.d/90-realm.conf").ok(), "fs.inotify.max_user_watches = 524288");
    assert_eq!(world.realm(&["doctor", "--json"]).json()["fixes"], json!([]));
}

#[test]
fn subordinate_ids_are_given_from_a_free_range() {
    if needs_vm() {
        return;
    }
    let world = World::new();
    world.config(json!({"backend": "openshell", "image": format!("localhost/none@sha256:{}", "0".repeat(64))}));
    world.host("echo other:100000:65536 | sudo tee /etc/subuid /etc/subgid").ok();
    let out = world.realm(&["doctor", "--fix", "--yes"]).out;
    let (before, after) = out.split_once("Checking again").unwrap();
    assert!(before.contains("warn subordinate-ids") && !after.contains("subordinate-ids"), "{out}");
    assert_eq!(world.host("tail -qn1 /etc/subuid /etc/subgid | uniq").ok(), "tester:165536:65536");
}

/// Debian's kernel lacks Ubuntu's restriction. So its sysctl is imitated, in a private mount namespace, and what
/// the profile lifts is not shown.
#[test]
fn apparmor_loads_the_profile_and_realm_then_runs_under_it() {
    if needs_vm() {
        return;
    }
    let world = World::new();
    world.host("mkdir '../my bin' && cp $R '../my bin/realm'").ok();
    let program = world.root.join("my bin/realm");
    world.write(
        "../as-ubuntu.sh",
        r#"mount -t tmpfs none /proc/sys/kernel && echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
        exec setpriv --reuid=tester --regid=tester --init-groups env "HOME=$1" "$2" doctor --fix --yes"#,
    );
    // With part of /proc covered the kernel refuses a new one, as Ubuntu's does for want of capabilities.
    let out = world.host(&format!("sudo unshare --mount sh ../as-ubuntu.sh ~ '{}'", program.display())).out;
    assert!(out.contains("AppArmor restricts user namespaces") && out.contains("\n  userns,\n"), "{out}");

    let name = world.host("cd /etc/apparmor.d && echo realm-*").ok();
    assert!(
        world.host(&format!("sudo grep {name} /sys/kernel/security/apparmor/profiles")).ok().ends_with("(unconfined)")
    );
    let label = world.program(&program, &["exec", "--", "cat", "/proc/self/attr/apparmor/current"]).output().unwrap();
    assert_eq!(Ran::from(label).ok(), format!("{name} (unconfined)"));
}
