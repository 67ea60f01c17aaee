use super::keys::KEY_SETS;
use super::rule::{Judge, RULES};
use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::path::Path;

const VSCODE: &str = ".vscode/settings.json";
const CLAUDE: &str = ".claude/settings.json";
const SKILL: &str = ".claude/skills/b/SKILL.md";

fn rule(path: &str) -> &'static HostRunRule {
    rule_for(Path::new(path)).unwrap_or_else(|| panic!("{path} has no rule"))
}

/// An empty `before` stands for no file.
fn objection(path: &str, before: &str, after: &str) -> Option<String> {
    rule(path).objection(Some(before.as_bytes()).filter(|bytes| !bytes.is_empty()), after.as_bytes())
}

#[track_caller]
fn passes(path: &str, before: &str, after: &str) {
    assert_eq!(objection(path, before, after), None, "{after}");
}

#[track_caller]
fn held(path: &str, before: &str, after: &str, reason: &str) {
    let found = objection(path, before, after);
    assert!(found.as_ref().is_some_and(|found| found.contains(reason)), "{after}: {found:?}");
}

#[test]
fn every_rule_has_a_source_and_its_keys() {
    for rule in RULES.iter() {
        assert!(rule.source().contains('/') || rule.source() == "unverified", "{rule:?}");
        if let Judge::Settings { keys, .. } | Judge::Prompt { keys } = &rule.judge {
            assert!(KEY_SETS.contains_key(keys), "{keys}");
        }
    }
    assert!(KEY_SETS.values().flat_map(|keys| keys.nested.values()).all(|name| KEY_SETS.contains_key(name)));
}

#[test]
fn every_pattern_finds_its_own_rule_at_any_depth() {
    for wanted in RULES.iter() {
        for pattern in wanted.patterns() {
            let path = pattern.0.join("/").replace("**", "x/y").replace('*', "z");
            assert!(std::ptr::eq(rule(&path), wanted), "{path}");
            assert!(wanted.is_top_only() || std::ptr::eq(rule(&format!("a/b/{path}")), wanted), "{path}");
        }
    }
}

#[test]
fn hook_managers_come_last_so_that_their_folders_shelter_nothing() {
    assert!(RULES.is_sorted_by_key(HostRunRule::needs_git_hook));
    assert!(rule(".husky/pre-commit").needs_git_hook());
    assert!(!rule(".husky/.envrc").needs_git_hook());
    assert!(!rule(".claude/commands/.husky/a.md").needs_git_hook());
}

#[test]
fn ordinary_files_have_no_rule() {
    let prose = ["CLAUDE.md", "AGENTS.md", ".claude/CLAUDE.md", ".claude/rules/a.md", ".cursor/rules/a.mdc"];
    let code = ["package.json", "Makefile", ".github/workflows/a.yml", ".claude/worktrees/a/src/main.rs"];
    let near =
        ["", ".vscode", "x.vscode/tasks.json", ".envrc/a", ".pixi/a", "locales/mcp.json", ".idea/codeStyles/a.xml"];
    for path in prose.iter().chain(&code).chain(&near) {
        assert!(rule_for(Path::new(path)).is_none(), "{path}");
    }
}

#[test]
fn a_path_is_found_however_it_is_spelled() {
    for path in ["./.vscode//tasks.json", ".VSCode/Tasks.JSON", "a/B.Code-Workspace"] {
        assert_eq!(rule(path).program(), "VS Code");
    }
    assert_eq!(rule("./mcp.json").program(), "Omp");
}

#[test]
fn settings_folders_are_those_on_the_way_to_a_rules_files() {
    for path in [".vscode", "a/.claude", ".claude/skills", ".claude/skills/b/c", ".github", ".github/hooks", ".pi"] {
        assert!(is_settings_folder(Path::new(path)), "{path}");
    }
    for path in ["", "src", ".github/workflows", ".vscode/a", ".claude/worktrees/a", ".envrc", ".pixi"] {
        assert!(!is_settings_folder(Path::new(path)), "{path}");
    }
}

#[test]
fn a_rule_says_whether_its_file_restricts_and_who_rewrites_it() {
    assert!(rule(CLAUDE).restricts() && rule(".claude/hooks/a.sh").restricts() && !rule(".envrc").restricts());
    assert!(rule(".claude/settings.local.json").is_rewritten_by_host() && !rule(CLAUDE).is_rewritten_by_host());
}

#[test]
fn a_program_passes_only_unchanged() {
    passes(".envrc", "use nix\n", "use nix\n");
    held(".envrc", "use nix\n", "use nix\nid\n", "direnv runs it");
    held(".claude/skills/b/run.py", "", "print()", "what Claude Code runs");
    held(".opencode/plugins/a.js", "", "1", "what opencode runs");
}

#[test]
fn formatting_passes_and_a_program_or_an_unknown_setting_is_held() {
    passes(VSCODE, "", r#"{"editor.tabSize": 2, "files.exclude": {"**/*.o": true}, "[go]": {"editor.rulers": [80]}}"#);
    let reason = "it sets `python.defaultInterpreterPath`, which names a program that VS Code runs";
    held(VSCODE, "", r#"{"python.defaultInterpreterPath": "./a"}"#, reason);
    held(VSCODE, "", r#"{"python": {"defaultInterpreter\u0050ath": "./a"}}"#, reason);
    held(VSCODE, "", r#"{"[python]": {"git.path": "./a"}}"#, "names a program");
    held(VSCODE, "", r#"{"foo.bar": 1}"#, "it sets `foo.bar`, which Realm does not know");
    held(VSCODE, "", r#"{"files.exclude": {"__proto__": {"a": 1}}}"#, "does not know");
    passes("a.code-workspace", "", r#"{"folders": [{"path": "."}], "settings": {"editor.tabSize": 2}}"#);
    held("a.code-workspace", "", r#"{"settings": {"git.path": "./a"}}"#, "`settings.git.path`");
    passes(".zed/settings.json", "", r#"{"languages": {"Rust": {"tab_size": 2}}}"#);
    held(".zed/settings.json", "", r#"{"lsp": {"a": {"binary": {"path": "a"}}}}"#, "`lsp.a`");
    held(".devcontainer/devcontainer.json", "", r#"{"initializeCommand": "a"}"#, "names a program");
    held(".devcontainer/devcontainer.json", "", r#"{"features": {"a.test/b": {}}}"#, "`features.a`");
}

#[test]
fn what_the_user_had_passes_however_the_file_is_saved() {
    let before = r#"{"git.path": "/bin/git", "foo": 1}"#;
    passes(
        VSCODE,
        before,
        "\u{feff}{\r\n// é\r\n\"foo\": 1, /* a */ \"git.path\": \"/bin/git\", \"files.eol\": \"\",\r\n}",
    );
    passes(VSCODE, before, "// nothing\n");
    held(VSCODE, before, r#"{"git.path": "./git", "foo": 1}"#, "names a program");
    passes(VSCODE, "{broken", r#"{"editor.tabSize": 2}"#);
}

#[test]
fn malformed_settings_are_held_with_the_cause() {
    held(VSCODE, "", "{\n/* a\n*/ \"a\" 1}", "it is not valid JSON: line 3: ");
    held(VSCODE, "", r#"{"files.eol": 1, "files.eol": 2}"#, "`files.eol` is given twice");
    held(VSCODE, "", "{\"files.eol\": \"a\nb\"}", "not valid JSON");
    held(VSCODE, "", "{// a\u{2028}\"git.path\": \"a\"\n}", "line break");
    held(VSCODE, "", "[]", "not a JSON object");
    held(VSCODE, "", "{\0}\0", "not UTF-8");
    held(VSCODE, "", &"[".repeat(100_000), "recursion limit");
    held(VSCODE, "", &" ".repeat(2 << 20), "over the limit");
    held(VSCODE, "", &format!("{{\"{}\": 1}}", "a".repeat(2000)), "a key of more than");
    held("mise.toml", "", "\n[tools", "it is not valid TOML: line 2");
    held("mise.toml", "", &format!("a = {}", "[".repeat(100_000)), "not valid TOML");
    held("mise.toml", "", &format!("{}a = 1", "a.".repeat(100_000)), "not valid TOML");
}

#[test]
fn a_server_or_a_task_may_be_removed_but_not_added_or_altered() {
    let servers = r#"{"mcpServers": {"a": {"command": "a", "disabled": true}}}"#;
    passes(".mcp.json", servers, r#"{"mcpServers": {}}"#);
    held(".mcp.json", "", servers, "`mcpServers.a`");
    held(".mcp.json", servers, r#"{"mcpServers": {"a": {"command": "a"}}}"#, "`mcpServers.a`");
    let tasks = r#"{"tasks": [{"command": "a"}, {"command": "b"}]}"#;
    passes(".vscode/tasks.json", tasks, r#"{"version": "2.0.0", "tasks": [{"command": "b"}]}"#);
    held(".vscode/tasks.json", tasks, r#"{"tasks": [{"command": "c"}]}"#, "it adds to `tasks`");
}

#[test]
fn an_agents_permissions_may_only_tighten() {
    let with = |allow: &str, deny: &str| format!(r#"{{"permissions": {{"allow": [{allow}], "deny": [{deny}]}}}}"#);
    let before = with(r#""Read""#, r#""Bash""#);
    passes(CLAUDE, &before, &with("", r#""Read(./.env)", "Bash""#));
    held(CLAUDE, &before, &with(r#""Edit""#, r#""Bash""#), "it adds to `permissions.allow`");
    held(CLAUDE, &before, &with("", ""), "removes an entry of `permissions.deny`");
    held(CLAUDE, &before, &with("", r#""Bash", "Read(!a)""#), "`permissions.deny`");
    held(CLAUDE, &before, r#"{"permissions.deny": ["Bash"]}"#, "does not know");
    held(CLAUDE, &before, "{}", "it removes `permissions.deny`");
    held(CLAUDE, r#"{"hooks": {"Stop": [1]}}"#, r#"{"hooks": {}}"#, "it removes `hooks.Stop`");
    held(CLAUDE, r#"{"new": 1}"#, "{}", "it removes `new`");
    passes(".codex/config.toml", "sandbox_mode = 'read-only'", "model = 'a'\nsandbox_mode = \"read-only\" # b");
    held(".codex/config.toml", "sandbox_mode = 'read-only'", "", "it removes `sandbox_mode`");
}

#[test]
fn a_change_that_would_make_the_host_drop_its_restrictions_is_held() {
    passes(CLAUDE, "", "\u{feff}{\"model\": \"opus\"}\r\n");
    for after in [r#"{"model": 5}"#, r#"{"model": {"a": "b"}}"#, r#"{"permissions": []}"#, r#"{"$schema": "a"}"#] {
        held(CLAUDE, "", after, "a value that Realm does not know");
    }
    held(CLAUDE, "{}", "{} // a", "not valid JSON");
    held(CLAUDE, "{broken", "{}", "cannot be compared");
    let before = r#"{"permission": {"*": "allow", "bash": "deny"}}"#;
    held("opencode.json", before, r#"{"permission": {"bash": "deny", "*": "allow"}}"#, "reorders");
}

#[test]
fn text_that_a_program_expands_is_held() {
    passes("opencode.json", "", r#"{"model": "a/b"}"#);
    held("opencode.json", "", "{/* *{env:UNSET}/ \"shell\": \"a\" /* */}", "`{env:`");
    passes(".gemini/commands/a.toml", "", "prompt = 'Review {{args}}'");
    held(".gemini/commands/a.toml", "", r#"prompt = "\u0021{id}""#, "`!{`");
}

#[test]
fn a_tools_version_passes_and_its_path_or_source_is_held() {
    passes("mise.toml", "[env]\nA = 'b'", "[env]\nA = 'b'\n[tools]\nnode = '22'\npython = ['3.12', 'latest']");
    for tool in ["node = 'path:./a'", "'npm:a' = '1'", "node = {postinstall = 'a'}", "node = '{{exec()}}'"] {
        held("mise.toml", "", &format!("[tools]\n{tool}"), "`tools.");
    }
    held("mise.toml", "", "[hooks]\nenter = 'a'", "names a program that mise runs");
    passes(".tool-versions", "", "# a\nnode 22.1.0 20 # b\r\n");
    held(".tool-versions", "", "node path:./a", "`tools.node`");
}

#[test]
fn a_skill_of_prose_passes_and_an_inline_command_is_held() {
    let head = "\u{feff}---\r\nname: b\r\ndescription: >\r\n  Use when: asked\r\nargument-hint: [a] [b]\r\n---\r\n";
    passes(SKILL, "", &format!("{head}Run `make $1`. Done!\r\n\r\n---\r\n```sh\r\nmake\r\n```\r\n"));
    passes(".codex/AGENTS.md", "", "Be brief.");
    held(SKILL, "", "Status: !`id`", "it has the inline command `id`, which Claude Code runs");
    held(SKILL, "", "```!\nid\n```", "`id`");
    held(SKILL, "", "!$ARGUMENTS`id`", "an empty argument");
    held(SKILL, "", "!$$1ARGUMENTS`id`", "an empty argument");
    held(SKILL, "", "a\0 !`id`", "not UTF-8");
    passes(SKILL, "A !`id`\r\n", "B !`id`\n");
    held(SKILL, "A !`id`", "A !`id -u`", "`id -u`");
}

#[test]
fn front_matter_that_runs_or_grants_is_held_however_it_is_written() {
    for (head, reason) in [
        ("hooks:\n  Stop: a", "`hooks`, which names a program"),
        ("allowed-tools: Bash", "`allowed-tools`"),
        ("shell: a", "does not know"),
        ("\"hooks\": a", "not `key: value`"),
        ("{hooks: a}", "not `key: value`"),
        ("<<: {hooks: a}", "not `key: value`"),
        ("  hooks: a", "belongs to no key"),
        ("name: a\rhooks: b", "line break"),
        ("name: a\nname: b", "again"),
        ("---\nhooks: a", "line 2"),
        ("metadata:\n  hooks: a", "not plain text"),
        ("name: !!js/function a", "not plain text"),
    ] {
        held(SKILL, "", &format!("---\n{head}\n---\n"), reason);
    }
    held(SKILL, "", "---js\nname: a\n---\n", "text after");
    held(SKILL, "", "---\nname: a\n", "closes it");
}

#[test]
fn an_agents_front_matter_keeps_its_restrictions() {
    let (path, before) = (".claude/agents/a.md", "---\nname: a\ntools: Read\n---\nOld");
    passes(path, "", before);
    passes(path, before, "---\nname: b\ntools: Read\n---\nNew");
    held(path, before, "---\nname: a\ntools: Read, Bash\n---\n", "it changes `tools`");
    held(path, before, "New", "it removes `tools`");
    held(path, before, &format!("\n{before}"), "it moves the front matter");
    held(path, before, "---\nname: \"a\ntools: Read\n---\n", "not plain text");
    held(".opencode/agents/a.md", "", "---\ntools:\n  bash: true\n---\n", "`tools`");
    held(".opencode/agents/build.md", "---\nmode: all\n---\n", "---\nmode: all\nname: other\n---\n", "`name`");
    passes(".opencode/skills/a/SKILL.md", "", "---\nname: a\n---\n");
}

#[test]
fn a_reason_is_short_and_safe_to_print() {
    let reason = objection(VSCODE, "", &format!(r#"{{"\u001b[2J\n{}": 1}}"#, "a".repeat(900))).unwrap();
    assert!(reason.len() < 200 && !reason.contains(char::is_control), "{reason}");
}

fn content() -> impl Strategy<Value = Vec<u8>> {
    let pieces = r#"{ } [ ] , : " ' = . // /* */ # --- ! ` ``` $ é 1 true name tools hooks "editor" "[a]" "a": {"a":"#;
    let pieces: Vec<&str> = pieces.split(' ').chain([" ", "\n", "\r\n", "---\n", "name: ", "\u{feff}"]).collect();
    let text = prop::collection::vec(prop::sample::select(pieces), 0..16).prop_map(|pieces| pieces.concat().into());
    prop_oneof![4 => text, 1 => any::<Vec<u8>>()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_content_or_path_panics_or_puts_a_control_character_in_a_reason(before in content(), after in content()) {
        for rule in RULES.iter() {
            prop_assert!(!rule.objection(Some(&before), &after).unwrap_or_default().contains(char::is_control));
        }
        let path = Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(&after));
        std::hint::black_box((rule_for(path), is_settings_folder(path)));
    }
}
