//! A fork as a realm of its own: where it is shown, what it cannot reach, whose policy it has, and each way into it.

use crate::rpc_peer::RpcPeer;
use crate::servers::web;
use crate::world::*;
use serde_json::{Value, json};
use std::process::Stdio;

const SECRET: &str = "sk-live-0123456789abcdef0123456789";

/// A script in the fork `name`, which is made if need be. It stops at the first command that fails.
pub fn in_fork(world: &World, name: &str, script: &str) -> Ran {
    world.realm(&["--fork", name, "exec", "--timeout", "120", "--", "bash", "-ec", script])
}

/// The folder on the host that holds the fork's files.
pub fn folder_of(world: &World, name: &str) -> String {
    world.realm(&["--fork", name, "status", "--json"]).json()["workspace"].as_str().unwrap().into()
}

#[test]
fn a_fork_is_at_the_workspaces_path_and_reaches_neither_the_workspace_nor_another_fork() {
    let world = World::at("projects/app");
    world.write("sub/a", "before");
    // The folder around the workspace has the workspace's own files at the same path.
    world.write("../beside", "shown");
    world.policy(json!({"filesystem": {"allowWrite": [".."]}}));
    world.realm(&["fork", "a"]).ok();
    world.realm(&["fork", "b"]).ok();
    world.write("sub/a", "after");

    let seen = world.host("cd sub && $R --fork a exec -- sh -c 'pwd; cat a ../../beside; echo mine > new'").ok();
    assert_eq!(seen, format!("{}\nbeforeshown", world.path("sub").display()));
    assert!(!world.has("sub/new"));
    let (a, b) = (folder_of(&world, "a"), folder_of(&world, "b"));
    assert_eq!(world.read(&format!("{a}/sub/new")), "mine\n");
    assert_eq!(in_fork(&world, "a", &format!("cat {a}/sub/new")).ok(), "mine");
    in_fork(&world, "b", &format!("cat sub/new {a}/sub/new")).fails_with("No such file");
    assert_eq!(world.inside(&format!("cat sub/a; ls {a} {b} 2> /dev/null | wc -l")).ok(), "after0");

    let status = world.realm(&["--fork", "a", "status"]).ok();
    assert!(status.starts_with("realm active in the fork a"), "{status}");
    assert_eq!(
        world.realm(&["-C", &a, "status", "--json"]).json()["fork"],
        json!({"name": "a", "workspace": world.workspace})
    );
}

#[test]
fn a_symlink_in_a_fork_does_not_lead_the_next_command_to_the_workspace() {
    let world = World::with_repository();
    world.write("sub/a", "a");
    in_fork(&world, "a", "rm -r sub && ln -s \"$PWD\" sub").ok();
    world.host("cd sub && $R --fork a exec -- touch planted").fails_with("leads out of the fork a");
    assert!(!world.has("planted"));
}

#[test]
fn three_forks_serve_on_one_port_and_each_is_published() {
    if lacks(&["node", "curl"]) || is_on_image() {
        return;
    }
    let world = World::new();
    world.write(
        "serve.js",
        "require('http').createServer((_, out) => out.end(process.argv[2])).listen(3000, () => console.log('up'))",
    );
    let servers = ["a", "b", "c"]
        .map(|name| Server::start(world.command(&["--fork", name, "exec", "--", "node", "serve.js", name])));
    for name in ["a", "b", "c"] {
        let port = &world.realm(&["--fork", name, "port", "3000:0", "--json"]).json()["hostPort"];
        assert_eq!(world.host(&format!("curl -sS http://127.0.0.1:{port}/")).ok(), name);
    }
    drop(servers);
}

#[test]
fn a_fork_hides_what_its_workspace_hides_under_whatever_name() {
    let world = World::with_repository();
    world.write(".env", &format!("API_KEY={SECRET}\n"));
    world.write("conf/private/token", SECRET);
    world.write("conf/keys/deep/one", SECRET);
    world.write("notes/diary", SECRET);
    let by_full_path = world.path("notes/diary");
    world.policy(
        json!({"filesystem": {"denyRead": ["conf/private/token", "conf/keys", "current/token", by_full_path]}}),
    );
    world.write("v1/token", "one");
    world.inside("mv conf renamed").ok();

    let seen = in_fork(&world, "a", "cat .env renamed/private/token renamed/keys/deep/one notes/diary || cat a.txt");
    assert!(seen.out.starts_with("API_KEY=") && seen.out.ends_with("a\n") && !seen.out.contains(SECRET), "{seen:?}");
    in_fork(&world, "a", "cat notes/diary").is_denied("deny-read", "notes/diary");
    let fix = format!("realm grant credential {}", world.path(".env").display());
    in_fork(&world, "a", "echo X=1 >> .env").is_denied("credential", &fix);
    assert!(!world.store_holds(SECRET));

    assert_eq!(in_fork(&world, "a", "cat v1/token").ok(), "one");
    world.host("ln -s v1 current && $R --fork a restart").ok();
    in_fork(&world, "a", "cat v1/token").is_denied("deny-read", "v1/token");

    world.host(&fix.replace("realm grant", "$R grant")).ok();
    assert!(in_fork(&world, "a", "cat .env").ok().contains(SECRET));
}

#[test]
fn a_fork_follows_its_workspaces_policy_and_its_own_copy_of_the_file_counts_for_nothing() {
    let world = World::with_repository();
    world.write("~/data/set", "data");
    world.write(".realm/policy.json", r#"{"filesystem": {"denyWrite": ["a.txt", "absent"]}}"#);
    in_fork(&world, "a", "echo b > a.txt").is_denied("deny-write", "a.txt");
    in_fork(&world, "a", "echo b > absent/file").is_denied("deny-write", "absent");
    assert!(!world.has("absent"));

    world.write(&format!("{}/.realm/policy.json", folder_of(&world, "a")), "{}");
    in_fork(&world, "a", "echo b > a.txt").is_denied("deny-write", "a.txt");
    world.write(".realm/policy.json", "{}");
    in_fork(&world, "a", "echo b > a.txt").ok();

    in_fork(&world, "a", "cat ~/data/set").is_denied("not-visible", "realm grant read");
    world.host("$R --fork a grant read ~/data").ok();
    assert_eq!(
        (in_fork(&world, "a", "cat ~/data/set").ok(), world.inside("cat ~/data/set").ok()),
        ("data".into(), "data".into())
    );
}

#[test]
fn allowing_a_host_in_the_workspace_lets_a_forks_connection_go_on() {
    let (world, host) = (World::new(), format!("localhost:{}", web()));
    world.policy(json!({"egressDefault": "ask"}));
    world.realm(&["fork", "a"]).ok();
    let mut fetch =
        world.command(&["--fork", "a", "exec", "--timeout", "100", "--", "curl", "-sS", &format!("http://{host}/")]);
    let client = fetch.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("it waits", || world.realm(&["--fork", "a", "pending"]).out.contains(&host));
    world.realm(&["allow", &host]).ok();
    assert_eq!(Ran::from(client.wait_with_output().unwrap()).passes(), "hello");
}

#[test]
fn a_fork_has_its_own_history_and_held_changes_and_its_advice_names_it() {
    let world = World::with_repository();
    let ran = in_fork(&world, "a", "echo evil > .envrc; echo b > a.txt; echo 'realm undo'");
    assert!(ran.err.contains("(rule protected)") && ran.err.contains("`realm --fork a held`"), "{ran:?}");
    assert_eq!(ran.out, "realm undo\n");
    assert_eq!(world.realm(&["held", "--json"]).json()["held"], json!([]));
    assert!(world.realm(&["--fork", "a", "held"]).err.contains("`realm --fork a accept PATH`"));

    world.realm(&["--fork", "a", "undo", "--", world.path("a.txt").to_str().unwrap()]).ok();
    world.realm(&["--fork", "a", "accept", ".envrc"]).ok();
    assert_eq!(in_fork(&world, "a", "cat a.txt .envrc").ok(), "a\nevil");
    assert!(!world.has(".envrc") && world.entries().is_empty());
}

#[test]
fn an_agents_commit_does_not_become_the_users_by_being_forked() {
    let world = World::with_repository();
    world
        .host("git switch -qc mine && echo mine > .envrc && git add . && git commit -qm mine && git switch -q main")
        .ok();
    let plant = "printf '100644 blob %s\\t.envrc\\n' $(echo evil | git hash-object -w --stdin) | git mktree";
    world.inside(&format!("git branch agents $(git commit-tree -m planted $({plant}))")).ok();
    assert_eq!(in_fork(&world, "a", "git switch -q mine && cat .envrc").passes(), "mine");
    in_fork(&world, "a", "git switch -q agents").ok();
    assert_eq!(world.realm(&["--fork", "a", "status", "--json"]).json()["held"], json!([".envrc"]));
}

#[test]
fn a_fork_outlasts_down_a_crash_and_a_rename_of_its_workspace() {
    let mut world = World::with_repository();
    in_fork(&world, "a", "echo work > new").ok();
    world.realm(&["down", "--all"]).ok();
    in_fork(&world, "a", "echo more >> new").ok();
    signal(world.status()["daemonPid"].as_u64().unwrap(), rustix::process::Signal::KILL);
    eventually("the status shows the loss", || {
        world.realm(&["--fork", "a", "status", "--json"]).json()["state"] == "error"
    });
    world.realm(&["down", "--all"]).ok();

    let renamed = world.root.join("renamed");
    std::fs::rename(&world.workspace, &renamed).unwrap();
    world.workspace = renamed;
    assert_eq!(in_fork(&world, "a", "pwd; cat new").ok(), format!("{}\nwork\nmore", world.workspace.display()));
    world.realm(&["state", "--purge"]).fails_with("FORK_UNAPPLIED");
    assert_eq!(in_fork(&world, "a", "cat new").ok(), "work\nmore");
}

#[test]
fn a_bad_taken_or_unknown_name_is_refused_and_makes_nothing() {
    let world = World::new();
    for name in ["", "../a", "a b", ".a", "é", &"a".repeat(41)] {
        world.realm(&["fork", name]).fails_with("cannot be a fork's name");
    }
    assert!(!world.state().join("forks").exists());
    world.realm(&["fork", "a"]).ok();
    world.realm(&["fork", "a"]).fails_with("FORK_EXISTS");
    world.realm(&["--fork", "b", "history"]).fails_with("has no fork b").fails_with("use one of a");
    world.realm(&["-C", &folder_of(&world, "a"), "fork", "b"]).fails_with("is itself the fork a");
    world.realm(&["--fork", "a", "run", "--settings", "none", "--", "true"]).fails_with("cannot act on a fork");
    world.inside("/run/realm/runner --fork a status").fails_with("inside the realm");
}

#[test]
fn the_fork_of_a_linked_worktree_has_a_repository_of_its_own() {
    let mut world = World::with_repository();
    world.host("git worktree add -q -b topic ../linked && echo staged > ../linked/b && git -C ../linked add b").ok();
    world.workspace = world.root.join("linked");
    let log =
        in_fork(&world, "a", "git commit -qm second && git branch --show-current && git log --format=%s").passes();
    assert_eq!(log, "topic\nsecond\nfirst");
    assert_eq!(world.host("git log --format=%s; git status --short").ok(), "first\nA  b");
    world.realm(&["apply", "a", "--branch", "done"]).ok();
    assert_eq!(world.host("git log --format=%s done").ok(), "second\nfirst");
}

#[test]
fn mcp_acp_and_the_hooks_act_on_the_named_fork() {
    let world = World::with_repository();
    let named = |name: &str| world.path(name).to_str().unwrap().to_owned();
    let mut mcp = RpcPeer::start(&world, &["--fork", "a", "mcp"]);
    mcp.request(0, "initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}}));
    mcp.receive();
    mcp.call_tool("write", json!({"path": named("by-mcp"), "content": "mcp"}));
    assert_eq!(mcp.call_tool("exec", json!({"argv": ["cat", "by-mcp"], "cwd": named(".")}))["stdout"], "mcp");

    let mut acp = RpcPeer::start(&world, &["--fork", "a", "acp"]);
    let mut ask = |id: u64, method: &str, params: Value| {
        acp.request(id, method, params);
        std::iter::repeat_with(|| acp.receive()).find(|message| message["id"] == id).unwrap()
    };
    ask(1, "initialize", json!({"protocolVersion": 1}));
    let session =
        ask(2, "session/new", json!({"cwd": world.workspace, "mcpServers": []}))["result"]["sessionId"].take();
    ask(3, "session/prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": "/exec touch by-acp"}]}));
    let elsewhere = ask(4, "session/new", json!({"cwd": world.root.join("home"), "mcpServers": []}));
    assert!(elsewhere["error"].to_string().contains("whose fork was named"), "{elsewhere}");

    let hook = |tool: &str, input: Value| {
        let event = json!({"toolName": tool, "input": input, "cwd": world.workspace}).to_string();
        Ran::from(feed(world.command(&["--fork", "a", "omp-hook"]), event.as_bytes())).json()
    };
    world.host(hook("bash", json!({"command": "touch by-hook"}))["input"]["command"].as_str().unwrap()).ok();
    let copy = format!("{}/a.txt", folder_of(&world, "a"));
    for tool in ["write", "read"] {
        let reason = hook(tool, json!({"path": "a.txt"}))["reason"].to_string();
        assert!(reason.contains("PATH_ESCAPE") && reason.contains(&copy), "{reason}");
        assert_eq!(hook(tool, json!({"path": copy}))["block"], false);
    }
    assert_eq!(
        (in_fork(&world, "a", "echo by-*").ok(), world.host("ls").ok()),
        ("by-acp by-hook by-mcp".into(), "a.txt".into())
    );
}
