//! A change that a program on the host would run is kept from the host until the user accepts it.

use crate::world::*;
use serde_json::json;

pub const USERS: &str = "{\"mcpServers\": {\"a\": {\"command\": \"users-server\"}}}\n";
pub const TEAMMATES: &str = "{\"mcpServers\": {\"a\": {\"command\": \"teammates-server\"}}}\n";
pub const AGENTS: &str = "{\"mcpServers\": {\"a\": {\"command\": \"agents-server\"}}}\n";
/// Makes `AGENTS` of `USERS`.
pub const CHANGE_SERVER: &str = "sed -i s/users-/agents-/ .mcp.json";

/// A repository in which the user has committed `.mcp.json`.
pub fn with_servers() -> World {
    let world = World::with_remote();
    world.commit(".mcp.json", USERS);
    world
}

/// The same, with a branch `teammate` that changes `.mcp.json` and adds `.envrc`.
pub fn with_teammates_branch() -> World {
    let world = with_servers();
    world.host("git switch -qc teammate").ok();
    world.commit(".mcp.json", TEAMMATES);
    world.commit(".envrc", "export TEAM=1\n");
    world.host("git switch -q main").ok();
    world
}

/// Writes `content` to `path` by a command inside.
pub fn write_inside(world: &World, path: &str, content: &str) -> Ran {
    let script = format!("mkdir -p $(dirname {path}) && cat > {path}");
    feed(world.command(&["exec", "--", "sh", "-c", &script]), content.as_bytes()).into()
}

#[test]
fn a_held_change_is_shown_with_its_reason_and_diff_and_the_users_version_stays() {
    let world = with_servers().up();
    assert_eq!(world.realm(&["held"]).ok(), "nothing is held");
    assert_eq!(world.status()["held"], json!([]));

    world.inside(CHANGE_SERVER).holds(".mcp.json", "protected");

    assert_eq!(world.read(".mcp.json"), USERS);
    let [held] = &world.held()[..] else { panic!("{:?}", world.held()) };
    let (reason, diff) = (held["reason"].as_str().unwrap(), held["diff"].as_str().unwrap());
    assert!(held["path"] == ".mcp.json" && !reason.is_empty() && !held["since"].is_null(), "{held}");
    assert!(diff.contains(&format!("-{USERS}+{AGENTS}")), "{diff}");
    let text = world.realm(&["held"]).out;
    assert!([".mcp.json", reason, &format!("+{AGENTS}")].iter().all(|part| text.contains(part)), "{text}");
    assert_eq!(world.status()["held"], json!([".mcp.json"]));
    assert!(world.realm(&["status"]).err.contains("held from the host: .mcp.json"));
}

#[test]
fn a_command_that_causes_a_hold_keeps_its_exit_status_and_its_other_changes() {
    let world = World::new();

    let ran = world.inside("echo x > .envrc; echo y > ordinary; exit 3").fails_with(".envrc is held");

    assert_eq!(ran.code, 3);
    assert!(world.has("ordinary") && !world.has(".envrc"));
}

#[test]
fn a_folder_named_like_a_package_does_not_hide_a_command_or_an_extension() {
    let world = World::new();
    for path in [
        ".opencode/agents/node_modules/a.md",
        ".claude/commands/a/site-packages/a.md",
        ".omp/extensions/node_modules/index.ts",
        ".claude/commands/.opencode/node_modules/a.md",
        ".opencode/agents/.opencode/node_modules/a.md",
    ] {
        write_inside(&world, path, "!`id`\n").holds(path, "protected");
    }
    for path in
        ["node_modules/a/.claude/commands/a.md", "node_modules/a/a.code-workspace", ".opencode/node_modules/a/index.js"]
    {
        write_inside(&world, path, "!`id`\n").passes();
    }
}

#[test]
fn accept_puts_one_change_in_place_and_reject_discards_another() {
    let world = with_servers();
    world.inside(&format!("{CHANGE_SERVER}; echo x > .envrc")).holds(".envrc", "protected");
    assert_eq!(world.held_paths(), [".envrc", ".mcp.json"]);

    world.realm(&["accept", ".mcp.json"]).ok();
    assert_eq!(world.held_paths(), [".envrc"]);
    world.realm(&["reject", ".envrc"]).ok();

    assert_eq!(world.inside("cat .mcp.json").passes(), AGENTS.trim_end());
    assert!(world.read(".mcp.json") == AGENTS && !world.has(".envrc"));
    world.assert_nothing_is_held();
    world.realm(&["accept", ".envrc"]).fails_with("NOT_FOUND");
    world.realm(&["reject", ".envrc"]).fails_with("NOT_FOUND");
}

#[test]
fn only_what_was_shown_can_be_accepted() {
    let world = World::new();
    world.inside("echo first > .envrc").holds(".envrc", "protected");

    world.realm(&["held"]).ok();
    world.inside("echo second > .envrc").holds(".envrc", "protected");
    world.realm(&["accept", ".envrc"]).fails_with("HELD_CHANGED");
    assert!(!world.has(".envrc"));

    assert!(world.realm(&["held"]).ok().contains("+second"));
    world.realm(&["accept", ".envrc"]).ok();
    assert_eq!(world.read(".envrc"), "second\n");
}

#[test]
fn accept_shows_a_change_that_was_never_listed() {
    let world = World::new();
    world.inside("echo first > .envrc").holds(".envrc", "protected");

    assert!(world.realm(&["accept", ".envrc"]).ok().contains("+first"));

    assert_eq!(world.read(".envrc"), "first\n");
}

#[test]
fn accepting_a_folder_takes_nothing_that_was_not_listed() {
    let world = World::new();
    world.inside("echo first > .envrc").holds(".envrc", "protected");
    world.realm(&["held"]).ok();
    write_inside(&world, ".mcp.json", AGENTS).holds(".mcp.json", "protected");

    world.realm(&["accept", "."]).fails_with("HELD_CHANGED");

    assert_eq!(world.held_paths(), [".envrc", ".mcp.json"]);
    world.realm(&["accept", "."]).ok();
    assert!(world.has(".envrc") && world.has(".mcp.json"));
}

#[test]
fn what_a_change_would_make_the_host_run_is_shown_and_accepted_with_it() {
    for (act, held, file) in [
        ("git config core.hooksPath tools", ".git/config", "tools/pre-commit"),
        ("git config include.path ../one; git config -f one include.path two", ".git/config", "two"),
        ("echo true > .git/hooks/pre-commit", ".git/hooks/pre-commit", ".pre-commit-config.yaml"),
        ("ln -s env.sh .envrc", ".envrc", "env.sh"),
    ] {
        let world = World::with_repository();
        write_inside(&world, file, "# first\n").passes();
        world.inside(act).ok();

        assert!(world.realm(&["held"]).ok().contains("+# first"), "{act}");
        write_inside(&world, file, "# second\n").passes();
        world.realm(&["accept", held]).fails_with("HELD_CHANGED");

        assert!(world.realm(&["held"]).ok().contains("+# second"), "{act}");
        world.realm(&["accept", held]).ok();
        world.assert_nothing_is_held();
        assert!(write_inside(&world, file, "third: x\n").err.contains(&format!("{file} is held")), "{act}");
        assert_eq!(world.read(file), "# second\n", "{act}");
    }
}

#[test]
fn a_symlink_from_a_file_that_is_guarded_less_lifts_no_rule() {
    let world = World::with_repository();
    world.policy(json!({"filesystem": {"allowWrite": [".tool-versions"]}}));
    world.inside("echo true > .huskyrc").passes();

    world.inside("ln -sf .envrc .huskyrc; ln -s .envrc .tool-versions").holds(".huskyrc", "protected");

    world.inside("echo planted > .envrc").holds(".envrc", "protected");
}

#[test]
fn a_damaged_record_loses_no_held_change() {
    let world = World::new();
    world.inside("echo only-copy > .envrc").holds(".envrc", "protected");
    world.realm(&["down"]).ok();
    world.host("truncate -s 9 ~/.local/state/realm/workspaces/*/held/record.json").ok();

    assert!(world.realm(&["up"]).err.contains("what was held may be among the files in"));
    world.realm(&["down"]).ok();

    world.host("grep -rq only-copy ~/.local/state/realm/workspaces/*/quarantine").ok();
}

#[test]
fn a_diff_cannot_hide_a_line_from_the_terminal() {
    let world = World::new();
    write_inside(&world, ".envrc", "./hidden #\r\x1b[2Kexport A=1\n").holds(".envrc", "protected");

    let text = world.realm(&["held"]).ok();

    assert!(text.contains("./hidden") && !text.contains(['\r', '\x1b']), "{text:?}");
}

#[test]
fn undo_takes_back_an_accept() {
    let world = with_servers();
    world.inside(CHANGE_SERVER).holds(".mcp.json", "protected");
    world.accept_all();
    assert_eq!(world.read(".mcp.json"), AGENTS);

    world.realm(&["undo"]).ok();

    assert_eq!(world.read(".mcp.json"), USERS);
}

#[test]
fn a_held_change_lasts_across_down_and_can_be_accepted_with_no_session() {
    let world = World::new();
    world.inside("echo x > .envrc").holds(".envrc", "protected");

    world.realm(&["down"]).ok();
    assert_eq!(world.held_paths(), [".envrc"]);
    world.realm(&["up"]).ok();
    assert!(world.status()["held"] == json!([".envrc"]) && !world.has(".envrc"));
    world.realm(&["down"]).ok();

    world.accept_all();
    assert_eq!(world.inside("cat .envrc").passes(), "x");
}

#[test]
fn a_file_passes_or_is_held_by_its_content() {
    let (settings, skill) = (".vscode/settings.json", ".claude/skills/a/SKILL.md");
    for (path, harmless, runs_something) in [
        (settings, r#"{"editor.tabSize": 2}"#, r#"{"editor.tabSize": 2, "python.defaultInterpreterPath": "./x"}"#),
        (settings, "{\n  // Wide.\n  \"editor.tabSize\": 8,\n}", r#"{"an.extension.that.nobody.knows": "x"}"#),
        (skill, "---\nname: a\ndescription: Prose\n---\nBe brief!\n", "---\nname: a\ndescription: Runs\n---\n!`./x`\n"),
    ] {
        let world = World::new();
        write_inside(&world, path, harmless).passes();
        world.assert_nothing_is_held();

        write_inside(&world, path, runs_something).holds(path, "protected");

        assert_eq!(world.read(path), harmless);
    }
}

#[test]
fn a_harmless_setting_may_be_added_beside_a_program_that_the_user_named() {
    let world = World::new();
    world.write(".vscode/settings.json", r#"{"git.path": "/usr/bin/git"}"#);

    write_inside(&world, ".vscode/settings.json", r#"{"git.path": "/usr/bin/git", "editor.tabSize": 2}"#).passes();

    assert!(world.read(".vscode/settings.json").contains("tabSize"));
}

#[test]
fn deleting_passes_unless_the_file_restricts_an_agent_host() {
    let world = World::new();
    world.write(".envrc", "export A=1\n");
    world.write(".claude/settings.json", r#"{"permissions": {"deny": ["Bash(rm:*)"]}}"#);

    world.inside("rm .envrc").passes();
    world.inside("rm .claude/settings.json").holds(".claude/settings.json", "protected");

    assert!(!world.has(".envrc") && world.has(".claude/settings.json"));
    world.accept_all();
    assert!(!world.has(".claude/settings.json"));
}

#[test]
fn a_malformed_or_oversized_file_is_held_with_the_reason_and_the_session_goes_on() {
    let (world, path) = (World::new(), ".vscode/settings.json");
    let harmless = r#"{"editor.tabSize": 2}"#;
    let mut reasons = Vec::new();
    for content in [r#"{"editor.tabSize": "#.into(), format!("{harmless}{}", " ".repeat(20 << 20))] {
        write_inside(&world, path, &content).holds(path, "protected");

        assert!(!world.has(path));
        reasons.push(world.held()[0]["reason"].clone());
        world.realm(&["reject", path]).ok();
    }
    assert_ne!(reasons[0], reasons[1]);
    write_inside(&world, path, harmless).passes();
}

#[test]
fn a_symlink_or_a_pipe_in_a_protected_place_is_held_and_the_session_goes_on() {
    let world = World::new();
    world.inside("echo '{}' > ordinary; mkdir .vscode").passes();

    world.inside("ln -s ../ordinary .vscode/settings.json").holds(".vscode/settings.json", "protected");
    world.inside("mkfifo .envrc").holds(".envrc", "protected");

    assert!(!world.has(".vscode/settings.json") && !world.has(".envrc"));
    world.inside("true").passes();
}

#[test]
fn a_malformed_git_config_or_an_include_loop_is_held_and_the_hosts_git_goes_on() {
    for act in ["echo '[core' >> .git/config", "git config include.path config"] {
        let world = World::with_repository();
        let before = world.read(".git/config");

        world.inside(act).holds(".git/config", "git-config");

        assert_eq!(world.read(".git/config"), before);
        assert_ne!(world.held()[0]["reason"], "");
        world.inside("true").ok();
        world.realm(&["reject", ".git/config"]).ok();
        world.inside("git status").passes();
    }
}

#[test]
fn an_include_loop_in_a_repository_made_inside_is_held() {
    let world = World::with_repository();

    world.inside("git init -q lib && git -C lib config include.path config").holds("lib/.git/config", "git-config");

    world.host("git -C lib status").ok();
    world.inside("git status").ok();
}

#[test]
fn the_write_and_edit_tools_say_that_a_change_is_held() {
    let world = with_servers().up();
    let prose = json!({"path": ".vscode/settings.json", "content": r#"{"editor.tabSize": 2}"#});
    assert_eq!(world.code("write", prose), json!(null));

    for (tool, input) in [
        ("write", json!({"path": ".envrc", "content": "x\n"})),
        ("edit", json!({"path": ".mcp.json", "old": "users-", "new": "agents-"})),
    ] {
        let error = &world.call(tool, input)["error"];
        assert!(error["code"] == "POLICY_DENIED" && error.to_string().contains("is held"), "{error}");
    }

    assert!(!world.has(".envrc") && world.read(".mcp.json") == USERS);
    world.accept_all();
    assert!(world.read(".envrc") == "x\n" && world.read(".mcp.json") == AGENTS);
}

#[test]
fn what_the_user_does_on_the_host_beside_an_idle_process_is_untouched() {
    let world = with_teammates_branch();
    let _idle = world.idle_process();
    for act in [
        "git switch -q teammate",
        "mkdir sub && git mv .envrc sub/.envrc",
        "sed -i s/teammates-/edited-/ .mcp.json",
        "echo 'export MINE=1' > .envrc",
        // Realm sees this one while it is still open.
        "{ echo 'export SLOW=1'; sleep 0.3; } > sub/.envrc",
    ] {
        let state = "git status --porcelain; git diff HEAD";
        let expected = world.host(&format!("{act} && {state}")).ok();

        assert_eq!(world.inside("true").err, "", "{act}");

        assert_eq!(world.host(state).ok(), expected, "{act}");
        world.assert_nothing_is_held();
    }
}

#[test]
fn what_a_live_process_plants_is_held_without_any_call_ending() {
    let world = with_servers();
    let script = format!("{CHANGE_SERVER}; echo x > .envrc; echo planted; exec sleep 300");
    let (mut call, _) = Server::start(world.command(&["exec", "--", "sh", "-c", &script]));

    // Asking Realm would make it look at the workspace.
    let is_restored = || std::fs::read_to_string(world.path(".mcp.json")).is_ok_and(|text| text == USERS);
    eventually("both are taken back", || !world.has(".envrc") && is_restored());

    assert!(call.0.try_wait().unwrap().is_none());
    assert_eq!(world.held_paths(), [".envrc", ".mcp.json"]);
}

#[test]
fn a_diff_shows_the_text_of_a_file_with_binary_bytes_in_it() {
    let world = World::new();
    world.inside(r"printf './hidden\n#\0\377\n' > .envrc").holds(".envrc", "protected");

    let text = world.realm(&["held"]).ok();

    assert!(text.contains("+./hidden") && text.contains(r"+#\x00\xff"), "{text}");
}

#[test]
fn a_held_change_that_is_replaced_or_rejected_can_still_be_found() {
    let world = World::new();
    world.inside("echo first > .envrc").holds(".envrc", "protected");

    assert!(world.inside("echo second > .envrc").err.contains("it replaces the change held before"));
    world.realm(&["reject", ".envrc"]).ok();

    assert_eq!(
        world.host("find ~/.local/state/realm/workspaces/*/quarantine -type f | xargs sort").ok(),
        "first\nsecond"
    );
}

#[test]
fn accepting_keeps_what_has_changed_in_the_file_since_or_says_that_it_cannot() {
    let world = World::new();
    world.write(".envrc", "a=1\n\nb=1\n\nc=1\n");
    world.inside("sed -i s/a=1/a=2/ .envrc").holds(".envrc", "protected");
    world.write(".envrc", "a=1\n\nb=1\n\nc=2\n");

    world.accept_all();
    assert_eq!(world.read(".envrc"), "a=2\n\nb=1\n\nc=2\n");
    world.assert_nothing_is_held();

    world.inside("sed -i s/b=1/b=2/ .envrc").holds(".envrc", "protected");
    world.write(".envrc", "a=2\n\nb=3\n\nc=2\n");
    assert!(world.realm(&["held"]).ok().contains("accepting would take that back"));
}

#[test]
fn a_held_file_goes_with_its_folder() {
    let world = World::new();
    world.inside("mkdir dep; echo x > dep/.envrc").holds("dep/.envrc", "protected");

    assert!(world.inside("rm -r dep").err.contains("dep/.envrc is no longer held"));

    world.assert_nothing_is_held();
}

#[test]
fn what_bun_and_less_common_editors_and_agents_run_is_held() {
    let world = World::new();
    let files =
        [".helix/languages.toml", ".nvim.lua", ".windsurf/hooks.json", ".windsurf/mcp_config.json", "bunfig.toml"];

    world.inside(&format!("mkdir .helix .windsurf lib; echo x | tee lib/bunfig.toml {}", files.join(" "))).ok();

    assert_eq!(world.held_paths(), files);
    assert!(world.has("lib/bunfig.toml"));
}
