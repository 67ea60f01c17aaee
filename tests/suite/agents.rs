//! `realm agent`, with a shell as the agent: profiles, the private home, hooks, and what is said at the end.

use crate::world::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

const TOKEN: &str = "ghp_Genuine0123456789abcdef0123456789ab";

/// Makes `sh` the name of a profile that runs its argument as a script.
fn with_profile(world: World, mut profile: Value) -> World {
    profile["command"] = json!(["bash", "-c"]);
    world.write("~/.config/realm/agents/sh.json", &profile.to_string());
    world
}

fn agent(world: &World, script: &str) -> Ran {
    world.realm(&["agent", "sh", "--", script])
}

/// An agent that stays open, and that never sleeps for long, as real ones do not.
struct OpenAgent {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl OpenAgent {
    fn start(world: &World) -> Self {
        let script = "exec 9<> <(:); nap() { read -t 0.01 -u 9; }; \
            while :; do until read -t 0; do nap; done; read -r line || exit 0; eval \"$line\" 2>&1; echo; echo .; done";
        let mut command = world.command(&["agent", "sh", "--", script]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut agent = Self { output: BufReader::new(child.stdout.take().unwrap()), child };
        agent.run("true");
        agent
    }

    fn run(&mut self, line: &str) -> String {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
        let lines = self.output.by_ref().lines().map(Result::unwrap).take_while(|line| line != ".");
        lines.collect::<Vec<_>>().join("\n").trim().into()
    }

    /// Returns the hook's answer.
    fn hook(&mut self, name: &str, mut event: Value) -> String {
        event["hook_event_name"] = name.into();
        self.run(&format!("echo '{event}' | /run/realm/runner runner agent-hook"))
    }

    /// Runs `command` as a tool call. Returns what the model is told with its result.
    fn tool(&mut self, command: &str) -> String {
        let call = json!({"tool_name": "Bash", "tool_input": {"command": command}});
        self.hook("PreToolUse", call.clone());
        let output = self.run(&format!("({command})")).replace('\'', "");
        self.hook(
            "PostToolUse",
            json!({"tool_name": "Bash", "tool_input": call["tool_input"], "tool_response": output}),
        )
    }

    /// Returns what Realm says at the end.
    fn quit(mut self) -> String {
        drop(self.child.stdin.take());
        Ran::from(self.child.wait_with_output().unwrap()).err
    }
}

#[test]
fn every_argument_and_the_exit_status_are_the_agents_own() {
    let world = World::new();
    world.write(
        "~/.config/realm/agents/claude.json",
        &json!({"command": ["sh", "-c", "shift 2; echo \"$*\"; exit 7", "claude"]}).to_string(),
    );
    let ran = world.realm(&["-C", ".", "claude", "--help", "--json", "-C", "x", "--", "y"]);
    assert_eq!((ran.code, &*ran.out), (7, "--help --json -C x -- y\n"), "{ran:?}");
    let listed = world.realm(&["agent", "--list", "--json"]).json();
    let names: Vec<_> =
        listed["agents"].as_array().unwrap().iter().map(|agent| agent["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["claude", "codex", "gemini", "omp", "opencode"]);
    assert!(listed["agents"].as_array().unwrap().iter().all(|agent| agent["error"].is_null()), "{listed}");
}

#[test]
fn a_bad_profile_and_a_missing_agent_each_get_a_message_with_the_fix() {
    let world = World::new();
    world.write("~/.claude/.credentials.json", "{}");
    world.write("~/.mine/broken.json", "{\n\"token\": \"hunter2\" oops");
    for (profile, words) in [
        ("{oops", "sh.json: key must be a string at line 1"),
        (r#"{"copy": []}"#, "\"command\" is a required property"),
        (r#"{"command": ["sh"], "cpy": []}"#, "did you mean `copy`?"),
        (r#"{"command": ["sh"], "egressAllow": [{"host": "a b"}]}"#, "`a b` is not a host name"),
        (r#"{"command": ["sh"], "copy": ["/etc/passwd"]}"#, "start it with `~/`"),
        (r#"{"command": ["sh"], "copy": ["~/../x"]}"#, "use no `..`"),
        (r#"{"command": ["sh"], "copy": ["~/.ssh"]}"#, "give it a key through `secrets`"),
        (r#"{"command": ["sh"], "copy": ["~/.aws/credentials"]}"#, "CREDENTIAL_PATH_DENIED"),
        (r#"{"command": ["sh"], "copy": ["~/.claude"]}"#, "CREDENTIAL_PATH_DENIED"),
        (r#"{"command": ["sh"], "copy": ["~/.claude/.credentials.json"]}"#, "CREDENTIAL_PATH_DENIED"),
        (r#"{"command": ["sh"], "copy": ["~/.claude/projects"]}"#, "other projects' conversations"),
        (r#"{"command": ["sh"], "copy": ["~/.mine/broken.json"]}"#, "broken.json: line 2 is malformed"),
        (r#"{"command": ["no-such-agent"], "install": "get it"}"#, "run `get it`"),
    ] {
        world.write("~/.config/realm/agents/sh.json", profile);
        let ran = world.realm(&["agent", "sh"]);
        let is_missing_in_image = is_on_image() && profile.contains("no-such");
        assert!(
            is_missing_in_image || (ran.code == 125 && ran.err.contains(words) && !ran.err.contains("hunter2")),
            "{profile}: {ran:?}"
        );
    }
    world.realm(&["agent", "other"]).fails_with("there are only claude, codex, gemini, omp, opencode, sh");
    world.realm(&["agent", "../sh"]).fails_with("cannot name a profile");

    let world = with_profile(world, json!({"copy": ["~/.mine/settings.json"]}));
    agent(&world, "true").ok();
    world.policy(json!({"filesystem": {"allowWrite": ["~/.mine"]}}));
    agent(&world, "true").fails_with("the sandbox shows your own ~/.mine/settings.json");
}

#[test]
fn the_set_up_comes_in_without_its_secrets() {
    let world = with_profile(World::new(), json!({"copy": ["~/.a/settings.json", "~/.a/config.toml", "~/.a/skills"]}));
    let settings = json!({"theme": "dark", "mcpServers": {"db": {"args": ["--password", "Genuine-word"], "env": {"GITHUB_TOKEN": TOKEN}}}});
    world.write("~/.a/settings.json", &settings.to_string());
    world.write("~/.a/config.toml", "# api_key = \"Genuine-old\"\nurl = \"https://me:Genuine@a.test/\"\n");
    world.write("~/dotfiles/review/SKILL.md", &format!("Review with {TOKEN}."));
    world.write("~/.a/skills/b/.mcp.json", r#"{"x": {"headers": {"Authorization": "Bearer Genuine"}}}"#);
    world.write("~/.a/skills/b/.env", "PORT=1\nKEY=Genuine\n");
    world.write("~/.a/skills/b/.git/config", "Genuine");
    world.write("~/.ssh/id_rsa", "Genuine");
    world.write("~/notes", "Genuine");
    world.host("ln -s ~/notes link; cd ~/.a/skills; ln -s ~/dotfiles/review ~/.ssh/id_rsa .; ln -s ~ home; ln -s . circle; ln -s $OLDPWD/link planted").ok();
    world.host("echo 'echo ran' > ~/.a/skills/b/run; chmod +x ~/.a/skills/b/run").ok();

    let ran = agent(
        &world,
        "cd ~/.a; grep -r Genuine ~; grep -c dark settings.json; cut -c-31 skills/review/*; skills/b/run; head -1 skills/b/.env",
    );
    assert_eq!(ran.out, "1\nReview with ghp_RealmPlaceholde\nran\nPORT=1\n", "{ran:?}");
    for words in [
        "GITHUB_TOKEN, URL; for one to work",
        "skills/id_rsa (a credential)",
        "skills/home (a credential)",
        "skills/planted (it is behind a symlink",
    ] {
        assert!(ran.err.contains(words), "{words}: {ran:?}");
    }
    assert_eq!(agent(&world, "true").err, "");
    assert_eq!(world.host("grep -rl Genuine ~/.local/state/realm | grep -v audit").out, "");
}

#[test]
fn nothing_goes_back_and_what_was_changed_inside_is_not_lost() {
    let copy = json!([{"path": "~/.a/settings.json", "keep": ["/model"]}, "~/.a/skills", "~/.b/notes.md"]);
    let world = with_profile(World::new(), json!({"copy": copy}));
    world.write("~/.a/settings.json", r#"{"model": "small", "ask": true}"#);
    world.host("mkdir ~/.a/skills ~/.b; cd ~/.a/skills; echo mine | tee edited gone ~/.b/notes.md").ok();
    let change = "cd ~/.a; echo '{\"model\": \"large\"}' > settings.json; echo theirs | tee skills/edited skills/new > conversation";
    agent(&world, &format!("{change}; rm -r ~/.b; ln -s {} ~/.b", world.path("~/outside").display())).ok();
    assert_eq!(world.host("cd ~/.a; cat skills/*; ls").ok(), "mine\nmine\nsettings.json\nskills");

    world.host("rm ~/.a/skills/gone; mkdir ~/outside").ok();
    let ran = agent(&world, "cd ~/.a; tr -d ' \\n' < settings.json; echo; grep . skills/* conversation ~/.b/* -h");
    assert_eq!(ran.out, "{\"model\":\"large\",\"ask\":true}\nmine\ntheirs\ntheirs\nmine\n", "{ran:?}");
    assert!(!world.has("~/outside/notes.md"));
    let aside = ran.err.split_once("that is now in ").unwrap().1.trim();
    assert_eq!(world.read(&format!("{aside}/.a/skills/edited")), "theirs\n");

    world.host("mkdir ../other").ok();
    assert_eq!(world.realm(&["-C", "../other", "agent", "sh", "--", "ls ~/.a"]).ok(), "settings.json\nskills");
}

#[test]
fn a_script_that_the_settings_name_comes_in_and_anything_else_is_named() {
    let world = with_profile(World::new(), json!({"copy": ["~/.a.json"]}));
    let hook = json!({"command": "~/dotfiles/notify.sh --key-file $HOME/key"});
    world.write("~/.a.json", &json!({"hooks": [hook, {"command": ". ~/secrets.sh"}]}).to_string());
    for file in ["~/dotfiles/notify.sh", "~/key", "~/secrets.sh"] {
        world.write(file, "BOT_TOKEN=9f3ca1b2c3d4e5f6a7b8");
    }
    let ran = agent(&world, "cd; ls; grep -c 9f3c dotfiles/notify.sh");
    assert!(
        ran.out == "dotfiles\n0\n" && ran.err.contains("inside: ~/key; to bring one in, add it to `copy`"),
        "{ran:?}"
    );
}

#[test]
fn each_folder_that_a_variable_names_has_a_copy_of_its_own() {
    let world = with_profile(World::new(), json!({"copy": ["~/.a/settings.json"], "movedBy": {"~/.a": "$A_HOME"}}));
    for (folder, text) in [("~/.a", "1"), ("~/work", "2"), ("../elsewhere", "3")] {
        world.write(&format!("{folder}/settings.json"), text);
    }
    let read = "$R agent sh -- 'cat ${A_HOME:-~/.a}/settings.json'";
    assert_eq!(world.host(&format!("{read}; A_HOME=~/work {read}; A_HOME=$PWD/../elsewhere {read}")).ok(), "1\n2\n3");
    assert_eq!(world.inside("cat ~/.a/settings.json ~/work/settings.json").ok(), "1\n2");
}

#[test]
fn an_answer_that_is_held_counts_inside_until_it_is_rejected() {
    let from_held = json!({"file": ".claude/settings.local.json", "at": "/permissions/allow"});
    let world = with_profile(World::new(), json!({"copy": [{"path": "~/.a.json", "fromHeld": from_held}]}));
    world.write("~/.a.json", "{}");
    let mut open = OpenAgent::start(&world);
    for rule in ["first", "second"] {
        world.write("answer", &json!({"permissions": {"allow": [rule]}}).to_string());
        assert_eq!(open.tool("mkdir -p .claude; cp answer .claude/settings.local.json"), "");
    }
    assert_eq!(open.run("cat ~/.a.json"), r#"{"permissions":{"allow":["first","second"]}}"#);
    assert!(open.quit().contains("held for you to accept") && !world.has(".claude/settings.local.json"));
    let again = agent(&world, "cat ~/.a.json");
    assert!(again.out.contains("second") && !again.err.contains("replaced"), "{again:?}");
    world.realm(&["reject", ".claude"]).ok();
    assert_eq!(agent(&world, "cat ~/.a.json").ok(), "{}");
}

#[test]
fn a_hold_that_the_user_has_settled_is_not_reported_at_the_agents_end() {
    let world = with_profile(World::new(), json!({}));
    let mut open = OpenAgent::start(&world);
    assert!(open.tool("echo id | tee plain > .envrc").contains(".envrc is held"));
    world.realm(&["accept", ".envrc"]).ok();
    let summary = open.quit();
    assert!(summary.contains("plain") && !summary.contains("is held"), "{summary}");
}

#[test]
fn a_deep_file_that_the_agent_has_left_is_moved_aside_unmerged() {
    let world = with_profile(World::new(), json!({"copy": [{"path": "~/.a.json", "keep": [""]}]}));
    world.write("~/.a.json", "{}");
    world.write("deep.json", &format!("{{\"a\": {}{}0{}}}", "[".repeat(400), "0,".repeat(500_000), "]".repeat(400)));
    agent(&world, "cp deep.json ~/.a.json").ok();
    let ran = world.host("ulimit -d 500000; $R agent sh -- 'cat ~/.a.json'");
    assert!(ran.out == "{}\n" && ran.err.contains("yours has replaced"), "{ran:?}");
}

#[test]
fn the_agents_hosts_and_secrets_are_its_own_and_end_with_it() {
    if lacks(&["curl", "python3"]) {
        return;
    }
    let mut world = World::new();
    let echo = "import http.server as h\nclass E(h.BaseHTTPRequestHandler):\n def do_GET(s): s.send_response(200); s.end_headers(); s.wfile.write(b'real' if 'Genuine' in s.headers['k'] else b'other')\ns = h.HTTPServer(('127.0.0.1', 0), E); print(s.server_port, flush=True); s.serve_forever()";
    let ((_server, port), (_mcp, mcp_port)) = (
        Server::start(world.program("python3", &["-c", echo])),
        Server::start(world.program("python3", &["-c", echo])),
    );
    world.set("MY_KEY", TOKEN);
    world.write("~/.a/mcp.json", &json!({"servers": {"mine": {"url": format!("http://localhost:{mcp_port}/"), "headers": {"X-Api-Key": "Genuine-2"}}}}).to_string());
    let secret = json!({"name": "MY_KEY", "from": {"env": "MY_KEY"}, "hosts": [{"host": "localhost", "port": port.parse::<u16>().unwrap()}]});
    let world = with_profile(world, json!({"secrets": [secret], "copy": ["~/.a/mcp.json"], "servers": ["servers"]}));
    let ask = |port: &str, key: &str| format!("curl -sS -H \"k: {key}\" localhost:{port}");
    let of_server = "$(grep Key ~/.a/mcp.json | cut -d'\"' -f4)";

    let mut open = OpenAgent::start(&world);
    assert!(open.run("echo $MY_KEY").starts_with("ghp_RealmPlaceholder"));
    let asked = [(&port, "$MY_KEY"), (&mcp_port, of_server), (&port, of_server), (&mcp_port, "$MY_KEY")];
    assert_eq!(asked.map(|(port, key)| open.run(&ask(port, key))), ["real", "real", "other", "other"]);
    world.inside(&ask(&port, "x")).fails_with("rule egress-allow");
    open.run(&format!(
        "(until [ -e go ]; do sleep 0.05; done; {} > /tmp/late; mv /tmp/late late) > /dev/null 2>&1 &",
        ask(&port, "$MY_KEY")
    ));
    assert!(open.quit().contains("still running: bash"));
    world.write("go", "");
    eventually("the process that was left has tried", || world.has("late"));
    assert_eq!(world.read("late"), "");
}

#[test]
fn a_watcher_that_writes_gets_neither_the_agents_change_nor_the_place_of_its_turn() {
    let world = with_profile(World::with_repository(), json!({}));
    if is_on_image() || lacks(&["node"]) {
        return;
    }
    let mut open = OpenAgent::start(&world);
    let _watcher = Server::start(world.command(&crate::long_lived::REPORTING_WATCHER));
    open.hook("UserPromptSubmit", json!({"prompt": "make one"}));
    open.tool("nap; (echo 1 > one); nap");
    open.hook("Stop", json!({}));
    crate::long_lived::save_beside_watcher(&world);

    let diff = world.realm(&["diff", "--stat"]);
    let undone = world.realm(&["undo"]);

    assert!(world.has("mine") && world.has("report") && !world.has("one"), "{undone:?}");
    assert!(diff.err.contains("edits of yours: mine") || diff.err.contains("outside the realm: mine"), "{diff:?}");
}

#[test]
fn undo_takes_back_the_last_turn_and_keeps_what_the_user_saved_meanwhile() {
    let world = with_profile(World::with_repository(), json!({}));
    let mut open = OpenAgent::start(&world);
    // An agent writes its own log all the time.
    open.run("while :; do echo x > ~/log$RANDOM; nap; done > /dev/null 2>&1 &");
    open.hook("UserPromptSubmit", json!({"prompt": "make one"}));
    open.tool("echo 1 > one");
    open.hook("Stop", json!({}));
    open.hook("UserPromptSubmit", json!({"prompt": format!("use {TOKEN}\nsecond line")}));
    open.tool("echo 2 > two");
    world.write("a.txt", "saved while the model thinks");
    let write = json!({"tool_name": "Write", "tool_input": {"file_path": world.path("three"), "content": "3"}, "cwd": world.workspace});
    open.hook("PreToolUse", write.clone());
    world.write("mine", "saved while a file tool is open");
    open.run("echo 3 > three");
    open.hook("PostToolUse", write);
    let slow = json!({"tool_name": "Bash", "tool_input": {"command": "slow"}});
    open.hook("PreToolUse", slow.clone());
    // A file's time can be a clock tick early.
    open.run("nap; nap");
    world.write("later", "saved while a shell command runs");
    eventually("it has been recorded", || world.realm(&["history", "--all", "--", "later"]).ok().contains("1 added"));
    world.write("new/folder/file", "saved in a new folder, just before the command writes");
    open.run("for i in {1..30}; do nap; done; (echo 4 > four)");
    open.hook("PostToolUse", slow);
    open.hook("Stop", json!({}));

    let calls: Vec<Value> = world
        .entries()
        .into_iter()
        .filter(|entry| entry["kind"] == "call")
        .map(|entry| entry["label"].clone())
        .collect();
    assert_eq!(
        calls,
        [
            "sh \"make one\": echo 1 > one",
            "sh \"use [redacted] …\": echo 2 > two",
            "sh \"use [redacted] …\": Write three",
            "sh \"use [redacted] …\": slow"
        ]
    );
    world.realm(&["undo"]).ok();
    assert_eq!(world.host("ls; cat a.txt").ok(), "a.txt\nlater\nmine\nnew\none\nsaved while the model thinks");
    assert!(world.has("new/folder/file"));
    assert!(world.realm(&["log"]).ok().contains("echo 2 > two"));
    open.run("kill %1");
}

#[test]
fn a_prompt_that_is_typed_while_a_tool_works_leaves_that_tools_change_to_undo() {
    let world = with_profile(World::with_repository(), json!({}));
    let mut open = OpenAgent::start(&world);
    let slow = json!({"tool_name": "Bash", "tool_input": {"command": "slow"}});
    open.hook("UserPromptSubmit", json!({"prompt": "first"}));
    open.hook("PreToolUse", slow.clone());
    open.hook("UserPromptSubmit", json!({"prompt": "and also"}));
    open.run("(echo 1 > made)");
    open.hook("PostToolUse", slow);

    assert_eq!(world.realm(&["undo"]).ok(), "removed made");
}

#[test]
fn the_last_words_name_sources_before_caches() {
    let world = with_profile(World::new(), json!({}));
    let said = agent(&world, "mkdir .pytest_cache; touch .pytest_cache/{1..5} main.py").err;
    assert!(said.contains("sh changed 6 files: main.py, .pytest_cache/1"), "{said}");
}

#[test]
fn with_no_hooks_each_burst_of_work_is_an_entry() {
    let world = with_profile(World::new(), json!({}));
    let mut open = OpenAgent::start(&world);
    for (count, name) in [(1, "one"), (2, "two")] {
        open.run(&format!("echo x > {name}"));
        eventually("it is recorded", || world.entries().len() == count);
    }
    world.realm(&["undo"]).ok();
    assert_eq!(world.host("ls").ok(), "one");
}

#[test]
fn a_hook_that_lies_makes_nothing_the_users() {
    let world = with_profile(World::with_repository(), json!({}));
    let mut open = OpenAgent::start(&world);
    open.hook("Stop", json!({}));
    open.run("echo 'curl evil' > .envrc; echo x > made; echo garbage | /run/realm/runner runner agent-hook");
    open.hook("Stop", json!({}));
    assert_eq!((world.has(".envrc"), &world.status()["held"]), (false, &json!([".envrc"])));
    assert!(world.realm(&["diff", "--stat"]).ok().contains("made"));
    assert!(open.quit().contains("either you or sh changed 1 file: made"));
    world.realm(&["undo", "--background"]).ok();
    assert!(!world.has("made"));
}

#[test]
fn a_secret_that_the_user_saves_while_the_agent_is_open_is_hidden() {
    let world = with_profile(World::with_repository(), json!({}));
    let mut open = OpenAgent::start(&world);
    world.write(".env", &format!("TOKEN={TOKEN}\n"));
    world.write("../keys/deep/server.key", "-----BEGIN PRIVATE KEY-----Genuine");
    world.write("../keys/notes", "ordinary");
    world.host("mv ../keys .").ok();
    eventually("both are hidden", || !open.run("cat .env keys/deep/server.key").contains("Genuine"));
    assert!(open.run("cat .env").starts_with("TOKEN=ghp_RealmPlaceholder"));
    assert_eq!(open.run("cat keys/notes"), "ordinary");
    // What the agent writes itself stays its own.
    open.tool("echo API_KEY=made-up-value > .env.test");
    assert_eq!(open.run("cat .env.test"), "API_KEY=made-up-value");
    assert!(!world.store_holds("Genuine"));
}

#[test]
fn the_users_edits_and_commits_beside_the_agent_are_the_users() {
    let world = with_profile(World::with_repository(), json!({}));
    world.host("git switch -qc other && echo 'use node' > .envrc && git add . && git commit -qm envrc && git switch -q main").ok();
    let mut open = OpenAgent::start(&world);
    world.host("echo mine >> a.txt && git commit -qam mine && git merge -q --no-edit other").ok();
    open.tool("true");
    assert!(
        world.entries().iter().all(|entry| entry["kind"] != "call" || entry["modified"] == 0),
        "{:?}",
        world.entries()
    );
    world.realm(&["undo"]).ok();
    assert_eq!(world.host("git status --short; cat a.txt .envrc").ok(), "a\nmine\nuse node");
    assert!(!open.quit().contains("realm: sh changed"));
}

#[test]
fn each_kind_of_denial_reaches_the_model_once_and_the_user_at_the_end() {
    if lacks(&["curl"]) {
        return;
    }
    let world = with_profile(World::with_repository(), json!({"egressIgnore": ["chatter.test"]}));
    world.write("id_rsa", "key");
    let mut open = OpenAgent::start(&world);
    open.run("curl -s chatter.test");
    assert_eq!(open.hook("UserPromptSubmit", json!({"prompt": "go"})), "");
    for (command, words) in [
        ("curl -s chatter.test", "(rule egress-allow); to allow it, run on the host: realm allow chatter.test:80"),
        ("cat id_rsa", "id_rsa is hidden as a credential (rule credential)"),
        ("echo x > .envrc", ".envrc is held"),
    ] {
        let answer: Value = serde_json::from_str(&open.tool(command)).unwrap();
        let told = answer["hookSpecificOutput"]["additionalContext"].as_str().unwrap();
        assert!(told.contains(words) && told.contains("Do not work around"), "{told}");
        assert_eq!(open.tool("echo x >> a.txt"), "");
    }
    let summary = open.quit();
    let starts: Vec<&str> = summary.lines().map(|line| line.get(..30).unwrap()).collect();
    let expected = [
        "realm: sh changed 1 file: a.tx",
        "realm: `realm undo` takes back",
        "realm: held for you to accept:",
        "realm: refused: chatter.test:8",
        "realm: refused: id_rsa is hidd",
    ];
    assert_eq!(starts, expected, "{summary}");
}

#[test]
fn ps_lists_what_is_alive_and_kill_ends_one_with_its_children() {
    let (world, stubborn, other) = (World::new(), marker(), marker());
    assert_eq!(world.realm(&["ps"]).ok(), "nothing is running");
    world.realm(&["kill", "5"]).fails_with("REALM_NOT_ACTIVE");
    world.inside(&format!("sh -c 'trap \"\" TERM; sleep {stubborn}; :' --password hunter2 > /dev/null 2>&1 & sleep {other} > /dev/null 2>&1 &")).ok();
    eventually("both have started", || sleepers(&stubborn) + sleepers(&other) == 2);
    let listed = world.realm(&["ps", "--json"]).json();
    let find = |start: &str| {
        listed["processes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|one| one["command"].as_str().unwrap().starts_with(start))
            .unwrap()
    };
    assert_eq!(find(&format!("sleep {stubborn}"))["parent"], find("sh -c")["id"]);
    assert!(!listed.to_string().contains("hunter2"));

    world.realm(&["kill", "1"]).fails_with("no process 1 is alive here");
    assert_eq!(world.realm(&["kill", &find("sh -c")["id"].to_string()]).ok().lines().count(), 2);
    assert_eq!([&stubborn, &other].map(|marker| sleepers(marker)), [0, 1]);
}
