//! State and wiring that an earlier release wrote. `tests/fixtures/format-1/README.md` says how the state came about.

use crate::hosts::{claude, drive, with_peers};
use crate::world::*;
use serde_json::{Value, json};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");
const MOVED_ASIDE: &str = "quarantine/2026-12-26T07:54:16.250Z/made.frozen";
/// The workspace as the fixture's session left it.
const FILES: [(&str, &str); 6] = [
    (".env", "PASSWORD=made-up\n"),
    (".envrc", "export A=1\n"),
    (".gitignore", "out\n"),
    ("added.txt", "added\n"),
    ("mine.txt", "mine\n"),
    ("notes.txt", "three\n"),
];

/// The naming of this folder is part of the format, so it is spelt out here and not asked of Realm.
fn workspace_state(world: &World) -> PathBuf {
    let hash = realm::protocol::text::sha256(world.workspace.to_str().unwrap().as_bytes());
    world.state().join("workspaces").join(&hash[..20])
}

/// Copies a file or folder of the fixture, filling in the placeholders of each text file.
fn install(from: &Path, to: &Path, placeholders: &[(&str, String)]) {
    if from.is_dir() {
        for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
            install(&entry.path(), &to.join(entry.file_name()), placeholders);
        }
        return;
    }
    let fill = |text| placeholders.iter().fold(text, |text: String, (name, value)| text.replace(name, value));
    let content = match String::from_utf8(std::fs::read(from).unwrap()) {
        Ok(text) => fill(text).into_bytes(),
        Err(binary) => binary.into_bytes(),
    };
    realm::sys::dir::make_private(to.parent().unwrap()).unwrap();
    std::fs::write(to, content).unwrap();
}

/// A world with the fixture's workspace, policy and state, on the backend under test.
pub fn upgraded() -> World {
    let world = World::new();
    for (path, content) in FILES {
        world.write(path, content);
        std::fs::set_permissions(world.path(path), PermissionsExt::from_mode(0o644)).unwrap();
    }
    let secret = world.path(".env").metadata().unwrap();
    let born = secret.created().or(secret.modified()).unwrap().duration_since(UNIX_EPOCH).unwrap();
    let state = workspace_state(&world);
    let placeholders = [
        ("@HOME@", world.home.display().to_string()),
        ("@WORKSPACE@", world.workspace.display().to_string()),
        ("@STATE@", state.display().to_string()),
        ("@INODE@", secret.ino().to_string()),
        ("@BORN@", json!([born.as_secs(), born.subsec_nanos()]).to_string()),
    ];
    for (from, to) in [
        ("audit.jsonl", world.state().join("audit.jsonl")),
        ("config/policy.json", world.path("~/.config/realm/policy.json")),
        ("made.frozen", state.join(MOVED_ASIDE)),
        ("workspace", state),
    ] {
        install(&Path::new(FIXTURE).join(from), &to, &placeholders);
    }
    world
}

#[test]
fn released_settings_and_the_session_record_are_read() {
    let world = upgraded();
    install(&Path::new(FIXTURE).join("config"), &world.path("~/.config/realm"), &[]);
    let shown = world.realm(&["policy", "show", "--json"]).json();
    assert_eq!(shown["policy"]["mode"], "fail-closed");
    assert_eq!(shown["policy"]["filesystem"]["denyWrite"], json!(["*.frozen"]));
    assert_eq!(shown["config"]["backend"], "auto");
    assert_eq!(world.status()["state"], "unbound");
    assert!(world.realm(&["state"]).ok().contains(world.workspace.to_str().unwrap()));
}

#[test]
fn released_history_is_listed_whole_and_gains_nothing_by_being_opened() {
    let world = upgraded();
    let ran = world.realm(&["history", "--all", "--json"]);
    let listing = ran.json();
    let kinds: Vec<&Value> = listing["entries"].as_array().unwrap().iter().map(|entry| &entry["kind"]).collect();
    assert_eq!(kinds, ["start", "call", "checkpoint", "outside", "call", "call", "undo"]);
    assert_eq!(listing["entries"][1]["label"], "sh -c 'echo two > notes.txt'");
    assert_eq!(ran.err, "");
}

#[test]
fn released_history_gives_a_diff() {
    let diff = upgraded().realm(&["diff", "mark"]).ok();
    assert!(diff.contains("-two\n+three") && diff.contains("+added"), "{diff}");
}

#[test]
fn released_history_undoes_to_each_old_point_and_keeps_the_users_edit() {
    let world = upgraded();
    assert_eq!(world.realm(&["undo"]).ok(), "restored wrong.txt");
    world.realm(&["undo", "mark"]).ok();
    assert_eq!(world.read("notes.txt"), "two\n");
    assert!(!world.has("added.txt") && !world.has("wrong.txt"));
    world.realm(&["undo", "0"]).ok();
    assert_eq!(world.read("notes.txt"), "one\n");
    assert_eq!(world.read("mine.txt"), "mine\n");
}

#[test]
fn released_ignore_rules_still_apply() {
    let world = upgraded();
    world.inside("touch out kept").ok();
    assert_eq!(world.realm(&["undo"]).ok(), "removed kept");
}

#[test]
fn the_released_audit_log_is_shown_whole_and_added_to() {
    let world = upgraded();
    let before = world.realm(&["log"]).ok();
    assert_eq!(before.lines().count(), 17, "{before}");
    assert!(before.contains("exec sh -c 'echo two > notes.txt': exit 0"), "{before}");
    assert!(before.contains("denied  made.frozen is read-only"), "{before}");
    world.inside("true").ok();
    let after = world.realm(&["log"]).ok();
    assert!(after.starts_with(&before) && after.len() > before.len(), "{after}");
}

#[test]
fn a_host_allowed_with_the_release_stays_allowed() {
    let listed = upgraded().realm(&["allow"]).ok();
    assert!(listed.contains("allowed.example.test:8443  (by realm allow)"), "{listed}");
    assert!(listed.contains("policy.example.test"), "{listed}");
}

#[test]
fn a_file_that_the_release_hid_stays_hidden_under_a_new_name() {
    let world = upgraded();
    world.host("mv .env renamed && cp renamed copy").ok();
    world.inside("cat renamed").fails_with("(rule credential)");
    world.inside("cat copy").ok();
}

#[test]
fn after_a_crash_a_file_that_the_release_sealed_is_not_taken_for_an_agents() {
    let world = upgraded();
    // What the release leaves when it is killed while a command runs.
    std::fs::write(workspace_state(&world).join("busy"), "1").unwrap();
    world.write(".mcp.json", r#"{"mcpServers": {"a": {"command": "x"}}}"#);
    world.inside("true").ok();
    assert!(world.has(".envrc") && !world.has(".mcp.json"));
}

#[test]
fn a_file_that_the_release_moved_aside_is_kept() {
    let world = upgraded();
    for command in [&["up"][..], &["down"], &["state"], &["state", "--prune"]] {
        world.realm(command).ok();
        assert_eq!(
            std::fs::read_to_string(workspace_state(&world).join(MOVED_ASIDE)).unwrap(),
            "moved\n",
            "{command:?}"
        );
    }
}

#[test]
fn released_history_is_converted_once_and_its_ignored_data_is_nobodys_change() {
    let world = upgraded();
    world.write("out.sqlite3", "data");
    world.write("~/.config/git/ignore", "*.sqlite3\n");

    assert_eq!(world.realm(&["undo", "--all", "--dry-run", "mark", "--", "out.sqlite3"]).ok(), "nothing to undo");

    assert!(!workspace_state(&world).join("history/objects").exists());
    world.inside("rm out.sqlite3").ok();
    assert_eq!(world.realm(&["undo"]).ok(), "restored out.sqlite3");
}

#[test]
fn an_undo_that_the_release_did_not_finish_is_finished() {
    let world = upgraded();
    let file = |text: &str| json!({"shape": "file", "mode": 0o644, "size": text.len(), "hash": realm::protocol::text::sha256(text.as_bytes())});
    let change = json!({"path": "notes.txt", "before": file("three\n"), "after": file("two\n")});
    let undo = json!({"version": 1, "label": "undo to mark", "changes": [change]});
    std::fs::write(workspace_state(&world).join("history/undoing.json"), undo.to_string()).unwrap();

    let listed = world.realm(&["history"]);

    assert!(
        listed.err.contains("finished an undo that was cut short") && listed.out.contains("undo to mark"),
        "{listed:?}"
    );
    assert_eq!(world.read("notes.txt"), "two\n");
}

/// The settings that the release's `realm install claude-code` leaves, with a rule of the user's.
fn wire_claude_code_as_released(world: &World) {
    let hook = json!({"type": "command", "command": format!("{} hook claude-code || exit 2", binary())});
    let groups = json!([{"matcher": "*", "hooks": [hook]}]);
    let settings = json!({
        "permissions": {"deny": ["Bash(mkdir:*)"]},
        "hooks": {"SessionStart": groups, "PreToolUse": groups},
        "statusLine": {"type": "command", "command": format!("{} status 2>/dev/null || true # realm", binary())},
    });
    world.write("~/.claude/settings.json", &settings.to_string());
}

#[test]
fn claude_codes_released_wiring_works_until_install_upgrades_it() {
    let Some(world) = with_peers(World::new().without_image()) else { return };
    wire_claude_code_as_released(&world);
    world.write("sub/a", "");
    let steps = ["cd sub", "echo $(hostname) ${PWD##*/}", "mkdir denied"];
    let steps: Value = steps.map(|command| json!({"name": "Bash", "input": {"command": command}})).into();
    assert!(world.realm(&["doctor"]).ok().contains("fix: run `realm install claude-code`"));
    assert!(drive(&world, &claude("Bash"), steps.clone())[1].contains("realm work"));

    world.realm(&["install", "claude-code"]).ok();

    assert_eq!(world.read("~/.claude/settings.json").matches("hook claude-code").count(), 2);
    assert!(drive(&world, &claude("Bash"), steps)[1].contains("realm sub"));
    assert!(!world.has("denied") && !world.has("sub/denied"));
}

#[test]
fn uninstall_removes_a_released_wiring() {
    let world = World::new();
    wire_claude_code_as_released(&world);
    world.write("~/.codex/config.toml", "model = \"m\"\n\n[mcp_servers.realm]\ncommand = \"/old/realm\"\n");
    world.host("$R uninstall claude-code && $R uninstall codex").ok();
    assert_eq!(world.host("cat ~/.claude/settings.json").json(), json!({"permissions": {"deny": ["Bash(mkdir:*)"]}}));
    assert_eq!(world.read("~/.codex/config.toml"), "model = \"m\"\n");
}

#[test]
fn codexs_released_entry_works_until_install_upgrades_it() {
    let Some(world) = crate::wiring::with_codex() else { return };
    let entry = format!("\n[mcp_servers.realm]\ncommand = {:?}\nargs = [\"mcp\"]\n", binary());
    world.write("~/.codex/config.toml", &(world.read("~/.codex/config.toml") + &entry));
    assert!(world.realm(&["doctor"]).ok().contains("fix: run `realm install codex`"));
    let call = json!([{"namespace": "mcp__realm", "name": "exec", "input": {"argv": ["hostname"]}}]);
    let results = drive(&world, "codex exec -s danger-full-access -c approval_policy=never go", call);
    assert!(results[0].contains("exitCode") && results[0].contains("realm"), "{results:#?}");

    world.realm(&["install", "codex"]).ok();

    assert!(!world.read("~/.codex/config.toml").contains("mcp_servers"));
    let call = json!([{"name": "exec_command", "input": {"cmd": "echo in $(hostname)"}}]);
    assert!(drive(&world, "codex exec -s workspace-write go", call)[0].contains("in realm"));
}
