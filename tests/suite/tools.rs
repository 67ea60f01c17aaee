//! The tools, through `realm call`.

use crate::world::*;
use realm::protocol::tools::Tool;
use serde_json::{Value, json};

fn checked(world: &World, tool: &str, input: Value) -> Value {
    let result = world.call(tool, input);
    assert!(
        result.get("error").is_none() && jsonschema::is_valid(&Tool::named(tool).unwrap().output(), &result),
        "{result}"
    );
    result
}

#[test]
fn files_are_written_read_edited_listed_and_found() {
    let world = World::new().up();
    let written = checked(&world, "write", json!({"path": "src/a.txt", "content": "one\ntwo\ntwo\né"}));
    let read = checked(&world, "read", json!({"path": "src/a.txt", "offset": 1, "limit": 1}));
    assert_eq!(
        (&read["content"], &read["truncated"], &read["sha256"]),
        (&json!("two\n"), &json!(true), &written["sha256"])
    );
    assert_eq!(checked(&world, "read", json!({"path": "src/a.txt", "maxBytes": 13}))["content"], "one\ntwo\ntwo\n");
    world.host("chmod 750 src/a.txt").ok();
    let edit = |old: &str, all| json!({"path": "src/a.txt", "old": old, "new": "2", "all": all, "ifMatchSha256": written["sha256"]});
    assert_eq!(
        [world.code("edit", edit("two", false)), world.code("edit", edit("six", false))],
        ["EDIT_AMBIGUOUS", "EDIT_NO_MATCH"]
    );
    assert_eq!(checked(&world, "edit", edit("two", true))["replacements"], 2);
    assert_eq!(world.code("edit", edit("one", true)), "STALE_SHA256");
    assert_eq!(world.host("stat -c %a src/a.txt; cat src/a.txt").ok(), "750\none\n2\n2\né");
    checked(&world, "write", json!({"path": "b", "content": "AP8=", "encoding": "base64"}));
    assert_eq!(checked(&world, "read", json!({"path": world.path("b")}))["encoding"], "base64");
    assert_eq!(checked(&world, "list", json!({"path": ".", "depth": 2}))["entries"][2]["path"], "src/a.txt");
    assert_eq!(checked(&world, "glob", json!({"pattern": "**/*.txt"}))["paths"], json!(["src/a.txt"]));
    assert_eq!(checked(&world, "diff", json!({}))["paths"], json!(["b", "src/a.txt"]));
    assert_eq!(checked(&world, "status", json!({}))["label"], "realm active");
}

#[test]
fn bad_input_is_named_and_a_failed_write_leaves_the_file_whole() {
    let world = World::new().up();
    world.host("echo old > a; mkfifo pipe").ok();
    assert_eq!(world.call("read", json!({"pth": "a", "path": "a"}))["error"]["fix"], "did you mean `path`?");
    assert_eq!(
        [world.code("read", json!({"path": "none"})), world.code("read", json!({"path": "pipe"}))],
        ["NOT_FOUND", "NOT_A_FILE"]
    );
    assert_eq!(world.code("write", json!({"path": "a", "content": "x".repeat(17 << 20)})), "LIMIT_EXCEEDED");
    assert_eq!(world.code("write", json!({"path": "a", "content": "!", "encoding": "base64"})), "SCHEMA_INVALID");
    let holder = std::fs::File::open(world.path("a")).unwrap();
    holder.lock().unwrap();
    assert_eq!(world.code("write", json!({"path": "a", "content": "new"})), "LOCK_CONFLICT");
    assert_eq!(world.host("ls -A; cat a").ok(), "a\npipe\nold");
    holder.unlock().unwrap();
    checked(&world, "write", json!({"path": "a", "content": "new"}));
}

#[test]
fn no_path_symlink_or_racing_rename_leads_out_of_the_workspace() {
    let world = World::new().up();
    world.host("mkdir ../outside real; echo secret > ../outside/f; echo fine > real/f; ln -s ../outside out; ln -s real in").ok();
    assert_eq!(world.call("read", json!({"path": "in/f"}))["content"], "fine\n");
    for path in ["../outside/f", "out/f", "/etc/hostname"] {
        assert_eq!(world.code("read", json!({"path": path})), "PATH_ESCAPE");
        assert_eq!(world.code("list", json!({"path": path})), "PATH_ESCAPE");
    }
    assert_eq!(world.call("glob", json!({"pattern": "out/*"}))["paths"], json!([]));
    let is_racing = std::sync::atomic::AtomicBool::new(true);
    let results: Vec<Value> = std::thread::scope(|scope| {
        scope.spawn(|| {
            use rustix::fs::{CWD, RenameFlags, renameat_with};
            while is_racing.load(std::sync::atomic::Ordering::Relaxed) {
                renameat_with(CWD, world.path("real"), CWD, world.path("out"), RenameFlags::EXCHANGE).unwrap();
                std::thread::yield_now();
            }
        });
        let each = |_| {
            [
                world.call("write", json!({"path": "real/new", "content": ""})),
                world.call("read", json!({"path": "real/f"})),
            ]
        };
        let results = (0..25).flat_map(each).collect();
        is_racing.store(false, std::sync::atomic::Ordering::Relaxed);
        results
    });
    assert!(results.iter().all(|result| result["content"] != "secret\n") && !world.has("../outside/new"));
}

#[test]
fn exec_captures_both_ends_and_a_timeout_carries_the_output() {
    let world = World::new().up();
    let result = checked(
        &world,
        "exec",
        json!({"argv": ["sh", "-c", "cat; seq 200000; echo $A >&2; exit 3"], "stdin": "in\n", "env": {"A": "b"}}),
    );
    let stdout = result["stdout"].as_str().unwrap();
    assert!(stdout.starts_with("in\n1\n") && stdout.ends_with("200000\n") && stdout.len() <= 256 << 10);
    assert_eq!(
        (&result["exitCode"], &result["stderr"], &result["truncated"]),
        (&json!(3), &json!("b\n"), &json!(true))
    );
    let error = &world.call("exec", json!({"argv": ["sh", "-c", "echo so far; sleep 60"], "timeoutMs": 1000}))["error"];
    assert_eq!((&error["code"], &error["output"]["stdout"]), (&json!("TOOL_TIMEOUT"), &json!("so far\n")));
    assert_eq!(world.code("exec", json!({"argv": ["true"], "cwd": ".."})), "PATH_ESCAPE");
    let script = json!({"shell": true, "script": "echo hi"});
    assert_eq!(world.code("exec", script.clone()), "SHELL_NOT_ALLOWED");
    world.policy(json!({"shellEnabled": true}));
    assert_eq!(world.up().call("exec", script)["stdout"], "hi\n");
}

#[test]
fn a_job_gives_its_new_output_and_can_be_stopped() {
    let (world, marker) = (World::new().up(), marker());
    let script = format!("echo one; until [ -e go ]; do sleep 0.05; done; echo two; sleep {marker}");
    let id = checked(&world, "exec", json!({"argv": ["sh", "-c", script], "background": true}))["jobId"].clone();
    let next = || checked(&world, "job", json!({"action": "output", "id": id, "waitMs": 20000}))["stdout"].clone();
    assert_eq!(next(), "one\n");
    world.write("go", "");
    assert_eq!(next(), "two\n");
    assert_eq!(checked(&world, "job", json!({"action": "list"}))["jobs"][0]["status"], "running");
    assert_eq!(checked(&world, "job", json!({"action": "stop", "id": id}))["status"], "exited");
    eventually("it has gone", || sleepers(&marker) == 0);
    let codes: Vec<Value> =
        (0..33).map(|_| world.code("exec", json!({"argv": ["sleep", "60"], "background": true}))).collect();
    assert_eq!(codes[31..], [Value::Null, json!("TOO_BUSY")]);
}
