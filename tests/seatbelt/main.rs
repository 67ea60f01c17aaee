//! The macOS backend. On a Mac these drive the real `sandbox-exec`. On Linux they drive a stand-in, which shows what the
//! profile says and what Realm does around it, but not what macOS makes of it.

#[path = "../suite/run_table.rs"]
pub mod run_table;
#[path = "../suite/servers.rs"]
pub mod servers;
#[cfg(target_os = "linux")]
mod stand_in;
#[path = "../suite/world.rs"]
pub mod world;

use run_table::{check_table, run, settings};
use serde_json::json;
use servers::web;
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixListener;
use std::process::Stdio;
use world::*;

fn cannot_run() -> bool {
    let has_stand_in = cfg!(target_arch = "x86_64") && std::path::Path::new("/usr/bin/python3").exists();
    skips("Python on x86-64", cfg!(target_os = "macos") || has_stand_in) || lacks(&["curl"])
}

fn new_world() -> World {
    let world = World::new();
    world.config(json!({"backend": "seatbelt"}));
    settings(&world, json!({}), json!({}));
    #[cfg(target_os = "linux")]
    let world = stand_in::install(world);
    world
}

fn world() -> Option<World> {
    (!cannot_run()).then(new_world)
}

#[track_caller]
fn is_refused(world: &World, script: &str, rule: &str) {
    run(world, script).fails_with(&format!("(rule {rule})"));
}

#[test]
fn the_settings_mean_what_they_say() {
    if !cannot_run() {
        check_table(new_world, run);
    }
}

#[test]
fn each_denial_names_its_rule_and_the_setting_that_lifts_it() {
    let (Some(world), port) = (world(), web()) else { return };
    world.write("~/private/a", "hunter2");
    let (fetch, direct) =
        (format!("curl -fsS --noproxy '' http://127.0.0.1:{port}/"), format!("curl -fsS http://127.0.0.1:{port}/"));
    settings(&world, json!({}), json!({"denyRead": ["~/private"], "denyWrite": ["*.lock"]}));
    run(&world, "touch ~/new").fails_with("(rule read-only); to allow it, add it to filesystem.allowWrite");
    run(&world, "cat ~/private/a").fails_with("(rule deny-read); to allow it, add it to filesystem.allowRead");
    is_refused(&world, "mkdir deep && touch deep/new.lock", "deny-write");
    run(&world, &fetch).fails_with("(rule egress-allow); to allow it, add it to network.allowedDomains");
    run(&world, &direct).fails_with("(rule proxy-only)").fails_with("network.allowLocalPorts");

    settings(&world, json!({"allowLocalPorts": [port]}), json!({"allowWrite": [".", "~/new"]}));
    let all = format!("touch ~/new deep/new.lock $TMPDIR/a && cat ~/private/a && {fetch} && {direct}");
    assert_eq!(run(&world, &all).ok(), "hunter2hellohello");
}

#[test]
fn the_nearer_of_two_read_rules_wins() {
    let Some(world) = world() else { return };
    let rows = [
        ("~/data/a", false),
        ("~/data/open/a", true),
        ("~/data/open/closed/a", false),
        ("~/data/notes.md", true),
        ("x/keys/a", false),
        ("x/keys/public/a", true),
        ("x/keys/public/keys/a", false),
        ("x/.env.local", false),
        ("x/.env.example", true),
    ];
    let denied = ["~/data", "~/data/open/closed", "**/keys", ".env*"];
    settings(
        &world,
        json!({}),
        json!({"denyRead": denied, "allowRead": ["~/data/open", "~/**/*.md", "x/keys/public", "**/.env.example"]}),
    );
    rows.iter().for_each(|(path, _)| world.write(path, "text"));
    for (path, is_readable) in rows {
        let ran = run(&world, &format!("cat {path}"));
        assert_eq!(
            (ran.out == "text", ran.err.contains("(rule deny-read)")),
            (is_readable, !is_readable),
            "{path}: {ran:?}"
        );
    }
}

#[test]
fn a_guarded_path_cannot_be_moved_linked_or_made_under_another_spelling() {
    let Some(world) = world() else { return };
    world
        .host("git init -q && git config core.hooksPath tools/hooks && mkdir -p a/b sub && echo hunter2 > a/b/secret")
        .ok();
    world.host("mkdir -p keys/old locks && touch keys/old/a.pem locks/a.lock").ok();
    world.host("mkdir real && ln -s real link && touch real/kept").ok();
    settings(
        &world,
        json!({}),
        json!({"denyRead": ["a/b/secret", "*.pem"], "denyWrite": ["link/kept", "absent", "*.lock"]}),
    );
    for (script, rule) in [
        ("mv a moved", "deny-read"),
        ("ln a/b/secret copy", "deny-read"),
        ("mv keys $TMPDIR", "deny-read"),
        ("mv locks $TMPDIR", "deny-write"),
        ("rm link", "deny-write"),
        ("echo > absent", "deny-write"),
        ("touch ~/connection.rs", "read-only"),
        ("mkdir .v\u{17f}code", "protected"),
        ("touch ABSENT", "deny-write"),
        ("touch sub/.Envrc", "protected"),
        ("mkdir prepared && mv prepared sub/.claude", "protected"),
        ("mv .git old", "git-config"),
        ("touch .git/commondir", "git-config"),
        ("mkdir -p tools/hooks", "git-config"),
        ("echo >> ../settings.json", "realm-state"),
    ] {
        is_refused(&world, script, rule);
    }
    run(&world, "mv sub other && ln -s a a-link && touch real/new && mkdir -p node_modules/p/.vscode").ok();
}

#[test]
fn a_path_full_of_syntax_is_one_path() {
    let Some(world) = world() else { return };
    let odd = r#"a") (allow default) ("\ ;#[b]{c,d}$"#;
    world.write(&format!("{odd}/file"), "text");
    world.write("plain/file", "text");
    settings(&world, json!({}), json!({"denyRead": [{"path": odd, "literal": true}]}));
    assert_eq!(
        run(&world, r#"for it in *; do cat "$it/file" || status=1; done; exit $status"#)
            .fails_with("not permitted")
            .out,
        "text"
    );

    settings(&world, json!({}), json!({"denyRead": ["a\nb"]}));
    run(&world, "touch ran").fails_with("control character").fails_with("UNSUPPORTED_SETTING");
    assert!(!world.has("ran"));
}

#[test]
fn a_hosts_socket_is_closed_unless_it_is_listed_and_an_engines_always() {
    let Some(world) = world().filter(|_| !lacks(&["python3"])) else { return };
    let _servers = ["app.sock", "docker.sock"].map(|name| UnixListener::bind(world.path(name)).unwrap());
    let connect =
        |name| run(&world, &format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{name}\")'"));
    connect("app.sock").fails_with("not permitted");
    settings(&world, json!({"allowUnixSockets": ["."]}), json!({}));
    connect("app.sock").ok();
    connect("docker.sock").fails_with("not permitted");
}

#[test]
fn streams_statuses_and_signals_are_the_commands_and_nothing_is_left() {
    let Some(world) = world() else { return };
    let command = |script| world.command(&["run", "--settings", "../settings.json", "--", "sh", "-c", script]);
    let ran = Ran::from(feed(command("cat; echo $TMPDIR >&2; exit 7"), b"in"));
    assert!(
        (ran.code, &*ran.out) == (7, "in")
            && ran.err.contains("/realm-")
            && !std::path::Path::new(ran.err.trim()).exists(),
        "{ran:?}"
    );
    assert_eq!(
        world.realm(&["run", "--settings", "../settings.json", "--", "nowhere"]).fails_with("command not found").code,
        127
    );
    world.host("$R run --settings ../settings.json -- sh -c 'echo x >&7' 7> ~/leak").fails_with("Bad file descriptor");

    let mut child =
        command("trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    signal(child.id().into(), rustix::process::Signal::TERM);
    assert_eq!(child.wait().unwrap().code(), Some(9));
}

#[test]
fn wrap_and_doctor_work_and_a_session_is_refused() {
    let Some(world) = world() else { return };
    let line = world.realm(&["wrap", "--settings", "../settings.json", "touch made ~/refused"]).ok();
    world.host(&line).fails_with("(rule read-only)");
    assert!(world.has("made") && !world.has("~/refused"));

    let doctor = world.realm(&["doctor"]).ok();
    assert!(doctor.contains("has not yet been run on a Mac") && doctor.contains("ok   sandbox"), "{doctor}");
    assert_eq!(
        world.realm(&["exec", "--", "touch", "ran"]).fails_with("only `run`, `wrap` and `doctor` work").code,
        125
    );
    assert!(!world.has("ran"));
}

#[cfg(target_os = "macos")]
#[test]
fn a_hook_refuses_its_hosts_call() {
    assert_eq!(new_world().realm(&["hook", "claude-code"]).fails_with("UNSUPPORTED_PLATFORM").code, 2);
}
