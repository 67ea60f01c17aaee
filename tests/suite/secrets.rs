//! Credentials in the workspace.

use crate::world::*;
use serde_json::json;

const KEY: &str = "-----BEGIN PRIVATE KEY-----\nhunter2\n";

#[track_caller]
fn never_shows(world: &World, script: &str) {
    let ran = world.inside(script);
    assert!(ran.code != 0 && !ran.out.contains("hunter2"), "{script}: {ran:?}");
}

#[test]
fn a_credential_is_hidden_by_every_route_until_the_policy_allows_it() {
    let world = World::new();
    for path in [".env", "a/.env.local", "tls/server.pem", ".aws/credentials", "shared/values"] {
        world.write(path, KEY);
    }
    world.host("ln .env twin && ln -s ../shared/values a/.env").ok();
    for script in [
        "cat .env",
        "ln -s .env s; cat s",
        "mv .env m; cat m",
        "ln .env h; cat h",
        "cat twin",
        "cat a/.env.local",
        "cat tls/*",
        "cat .aws/*",
        "cat shared/values",
        "chmod 644 .env; cat .env",
    ] {
        never_shows(&world, script);
    }
    world.inside("cat .env").fails_with(r#""credentialAllow": [".env"]"#);
    for path in [".env", "s", "twin", "tls/server.pem"] {
        assert_eq!(world.code("read", json!({"path": path})), "CREDENTIAL_PATH_DENIED");
        assert_eq!(world.code("write", json!({"path": path, "content": ""})), "CREDENTIAL_PATH_DENIED");
    }
    assert_eq!(world.call("glob", json!({"pattern": "tls/*"}))["paths"], json!([]));
    assert_eq!(world.host("grep -rl hunter2 ~/.local/state/realm; true").ok(), "");
    world.policy(json!({"credentialAllow": [".env"]}));
    assert!(world.inside("cat .env").ok().contains("hunter2"));
}

#[test]
fn what_the_host_creates_or_replaces_is_hidden_before_the_next_command() {
    let world = World::new();
    world.write(".env", "hunter2");
    world.write("late.pem", "a certificate");
    world.inside("cat late.pem").ok();
    world.host("echo hunter2 > new && mv new .env && mkdir -p sub/deep && echo hunter2 > sub/deep/.env").ok();
    world.write("late.pem", KEY);
    for path in [".env", "sub/deep/.env", "late.pem"] {
        never_shows(&world, &format!("cat {path}"));
    }
}

#[test]
fn renaming_or_closing_a_parent_uncovers_nothing_at_the_next_start() {
    let world = World::new();
    world.write(".kube/config", "hunter2");
    world.write("closed/.env", "hunter2");
    world.inside("mv .kube plain && chmod 0 closed").ok();
    world.realm(&["restart"]).ok();
    never_shows(&world, "cat plain/config");
    never_shows(&world, "chmod 755 closed; cat closed/.env");
}

#[test]
fn examples_certificates_and_committed_keys_are_readable() {
    let world = World::with_repository();
    world.write(".env.example", "A=");
    world.write(".venv/cacert.pem", "-----BEGIN CERTIFICATE-----");
    world.write("test.key", KEY);
    never_shows(&world, "cat test.key");
    world.host("git add test.key && git commit -qm key").ok();
    world.inside("cat .env.example .venv/cacert.pem test.key").ok();
    world.write("test.key", &format!("{KEY}changed"));
    never_shows(&world, "cat test.key");
}

#[test]
fn without_inotify_watches_secrets_are_still_hidden_and_the_user_is_told() {
    let world = World::new().without_image();
    // The limit that is lowered is that of a user namespace of this test's own.
    let script = "echo 2 > /proc/sys/user/max_inotify_watches; mkdir a b c; $R up; echo hunter2 > c/.env; $R exec -- cat c/.env; $R down --all";
    let ran = world.host(&format!("unshare --user --map-root-user sh -c '{script}'"));
    assert!(
        ran.err.contains("out of inotify watches") && ran.err.contains("credential") && !ran.out.contains("hunter2"),
        "{ran:?}"
    );
}
