//! `realm run` and `realm wrap`.

use crate::run_table::{check_table, run, settings};
use crate::servers::web;
use crate::world::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use std::os::unix::net::UnixListener;

#[test]
fn a_denial_names_the_setting_that_lifts_it() {
    if lacks(&["curl"]) {
        return;
    }
    let (world, port) = (World::new(), web());
    let fetch = format!("curl -sS --noproxy '' http://127.0.0.1:{port}/");
    settings(&world, json!({}), json!({"allowWrite": []}));
    run(&world, "touch made").fails_with("filesystem.allowWrite");
    let page = run(&world, &fetch).out;
    assert!(page.contains("network.allowedDomains") && !page.contains("realm allow"), "{page}");

    settings(&world, json!({"allowedDomains": [format!("127.0.0.1:{port}")]}), json!({}));
    run(&world, &format!("touch made && {fetch} --fail")).ok();
}

#[test]
fn allow_local_ports_opens_just_those_ports_of_the_host() {
    if lacks(&["curl"]) {
        return;
    }
    let (world, open, closed) = (World::new(), web(), web());
    settings(&world, json!({"allowLocalPorts": [open]}), json!({}));
    assert_eq!(run(&world, &format!("curl -fsS http://localhost:{open}/")).ok(), "hello");
    run(&world, &format!("curl -fsS http://localhost:{closed}/")).fails_with("(rule egress-allow)");
}

#[test]
fn the_settings_mean_what_they_say() {
    if !lacks(&["curl"]) {
        check_table(World::new, run);
    }
}

#[test]
fn sandbox_runtime_agrees_on_the_same_table() {
    if let Some(peers) = peers() {
        let srt = format!("{peers}/node_modules/.bin/srt");
        check_table(World::new, |world, script| {
            world.program(&srt, &["--settings", "../settings.json", "-c", script]).output().unwrap().into()
        });
    }
}

#[test]
fn a_shim_in_the_place_of_the_hosts_git_never_starts_in_the_project() {
    let mut world = World::with_repository();
    let (git, log) = (world.host("command -v git").ok(), world.path("../folders"));
    world.write("../shims/git", &format!("#!/bin/sh\npwd >> '{}'\nexec '{git}' \"$@\"\n", log.display()));
    world.host("chmod +x ../shims/git").ok();
    world.search_first(&[world.root.join("shims")]);
    settings(&world, json!({}), json!({}));

    run(&world, "true").ok();
    assert_eq!(world.host("sort -u ../folders; rm ../folders").ok(), "/");
    world.realm(&["up"]).ok();
    assert_eq!(world.host("sort -u ../folders").ok(), "/");
}

#[track_caller]
fn is_protected(world: &World, path: &str, rule: &str) {
    run(world, &format!("echo '#' >> {path}")).fails_with(&format!("(rule {rule})"));
}

fn add_submodule(world: &World, path: &str) {
    world.host("git init -q ../dep && git -C ../dep commit -q --allow-empty -m first").ok();
    world.host(&format!("git -c protocol.file.allow=always submodule add -q ../dep {path}")).ok();
}

#[test]
fn a_submodules_config_hooks_and_git_file_are_protected_at_any_depth() {
    let world = World::with_repository();
    add_submodule(&world, "a/b/c/dep");
    settings(&world, json!({}), json!({}));
    is_protected(&world, ".git/modules/a/b/c/dep/config", "git-config");
    is_protected(&world, ".git/modules/a/b/c/dep/hooks/pre-commit", "git-config");
    is_protected(&world, "a/b/c/dep/.git", "git-config");
    run(&world, "mv .git/modules/a .git/modules/old").fails_with("busy");
    run(&world, "git -C a/b/c/dep commit -q --allow-empty -m second && git status").ok();

    settings(&world, json!({}), json!({"allowGitConfig": true}));
    run(&world, "git -C a/b/c/dep config core.fsmonitor false").ok();
    is_protected(&world, ".git/modules/a/b/c/dep/hooks/pre-commit", "git-config");
}

#[test]
fn a_submodule_stays_protected_after_a_command_has_moved_its_head() {
    let world = World::with_repository();
    add_submodule(&world, "dep");
    settings(&world, json!({}), json!({}));
    run(&world, "mv .git/modules/dep/HEAD .git/modules/dep/old").ok();
    is_protected(&world, ".git/modules/dep/config", "git-config");
}

#[test]
fn a_linked_worktree_and_its_repository_are_protected_from_either_side() {
    let mut world = World::with_repository();
    world.host("git worktree add -q ../tree -b side && touch .git/worktrees/tree/config.worktree").ok();
    settings(&world, json!({}), json!({}));
    is_protected(&world, ".git/worktrees/tree/commondir", "git-config");
    is_protected(&world, ".git/worktrees/tree/config.worktree", "git-config");

    world.workspace = world.root.join("tree");
    settings(&world, json!({}), json!({"allowWrite": [".", "../work/.git"]}));
    is_protected(&world, "../work/.git/config", "git-config");
    is_protected(&world, "../work/.git/hooks/pre-commit", "git-config");
    is_protected(&world, "../work/.git/worktrees/tree/commondir", "git-config");
    run(&world, "git commit -q --allow-empty -m second").ok();
}

#[test]
fn the_hooks_path_and_included_config_are_protected_unless_allow_write_names_them() {
    let world = World::with_repository();
    world.write("shared.gitconfig", "");
    world.host("git config include.path ../shared.gitconfig && git config core.hooksPath tools/hooks").ok();
    settings(&world, json!({}), json!({}));
    is_protected(&world, "shared.gitconfig", "git-config");
    is_protected(&world, "tools/hooks/pre-commit", "git-config");
    assert!(!world.has("tools"));

    world.write("tools/hooks/pre-push", "");
    is_protected(&world, "tools/hooks/pre-push", "git-config");
    settings(&world, json!({}), json!({"allowWrite": [".", "tools/hooks"]}));
    run(&world, "echo '#' >> tools/hooks/pre-push").ok();
}

#[test]
fn what_a_protected_symlink_leads_to_is_protected_and_its_neighbours_are_not() {
    let world = World::with_repository();
    world.write("scripts/check", "");
    world.write("shared/settings.json", "{}");
    world.host("ln -s ../../scripts/check .git/hooks/pre-commit && ln -s shared .gemini").ok();
    settings(&world, json!({}), json!({}));
    is_protected(&world, "scripts/check", "git-config");
    is_protected(&world, "shared/settings.json", "protected");
    run(&world, "rm .gemini").fails_with("busy");
    run(&world, "touch scripts/other shared/other").ok();
}

#[test]
fn the_enclosing_repository_is_protected_from_a_subfolder() {
    let mut world = World::with_repository();
    world.write("sub/file", "");
    world.workspace = world.path("sub");
    settings(&world, json!({}), json!({"allowWrite": [".."]}));
    is_protected(&world, "../.git/config", "git-config");
    run(&world, "touch ../made").ok();
}

#[test]
fn names_that_only_the_settings_format_protects_stay_writable_in_a_session() {
    let world = World::new();
    settings(&world, json!({}), json!({}));
    for path in [".bashrc", ".idea/notes.txt", ".vscode/notes.txt", "sub/.gitmodules"] {
        world.write(path, "");
        is_protected(&world, path, "protected");
        world.inside(&format!("echo '#' >> {path}")).ok();
    }
}

#[test]
fn host_sockets_are_closed_unless_listed_and_a_programs_own_work() {
    if lacks(&["python3"]) {
        return;
    }
    let world = World::new();
    let _servers = ["~/listed", "~/other"].map(|path| UnixListener::bind(world.path(path)).unwrap());
    let connect =
        |path| format!("python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])' {path}");
    settings(&world, json!({"allowUnixSockets": ["~/listed"]}), json!({}));
    run(&world, &connect("~/listed")).ok();
    run(&world, &connect("~/other")).fails_with("Error");
    run(&world, "cd $TMPDIR; python3 -c 'from socket import *; s = socket(AF_UNIX); s.bind(\"s\"); s.listen(); socket(AF_UNIX).connect(\"s\")'").ok();
    settings(&world, json!({"allowAllUnixSockets": true}), json!({}));
    run(&world, &connect("~/other")).ok();
}

#[test]
fn nothing_is_left_running_or_in_the_users_folders_even_after_a_kill() {
    let (world, marker) = (World::new(), marker());
    settings(&world, json!({}), json!({"allowWrite": [".", "~"], "denyWrite": ["absent/file"]}));
    let listing = || world.host("find .. -name .local -prune -o -print | sort").ok();
    let before = listing();
    assert_eq!(
        world
            .host(&format!(
                "echo in | $R run --settings ../settings.json -- sh -c 'sleep {marker} & cat; exit 3'; echo $?"
            ))
            .ok(),
        "in\n3"
    );
    assert_eq!((sleepers(&marker), listing()), (0, before.clone()));
    assert_eq!(world.host("ls ~/.local/state/realm/workspaces").ok(), "");
    let mut client = world.command(&["run", "--settings", "../settings.json", "--", "sleep", &marker]).spawn().unwrap();
    eventually("it runs", || sleepers(&marker) == 1);
    run(&world, "true").ok();
    assert!(world.has("absent/file"), "a second sandbox took the first one's placeholder");
    client.kill().and_then(|()| client.wait()).unwrap();
    eventually("all is as before", || sleepers(&marker) == 0 && listing() == before);
}

#[test]
fn bad_or_weakening_settings_never_run_the_command() {
    let world = World::new();
    run(&world, "touch ran").fails_with("does not exist");
    for (text, words) in [
        ("", "empty"),
        ("{}", "neither"),
        (r#"{"netwrk": {}}"#, "`network`"),
        (r#"{"network": {"httpProxyPort": 1}}"#, "httpProxyPort"),
        (r#"{"network": {"default": "allow"}}"#, "network.default"),
        (r#"{"network": {"denyWrite": ["a.test/api"]}}"#, "network.denyWrite"),
        (r#"{"network": {"allowLocalPorts": [0]}}"#, "allowLocalPorts"),
        (r#"{"filesystem": {"default": "allow"}}"#, "filesystem.default: allow"),
        (r#"{"filesystem": {"denyRead": [{"path": "a"}]}}"#, "`filesystem.denyRead.0`: \"literal\" is a required"),
    ] {
        world.write("../settings.json", text);
        assert_eq!(run(&world, "touch ran").fails_with(words).code, 125);
    }
    assert!(!world.has("ran"));
    world.write("../settings.json", r#"{"filesystem": {}, "allowPty": true, "enableWeakerNetworkIsolation": null, "ripgrep": {"command": "rg"}, "ignoreViolations": {"touch": ["quiet"]}}"#);
    let ran = run(&world, "touch ./loud; touch ./quiet").fails_with("`allowPty` has no effect");
    assert!(ran.err.contains("realm: loud") && !ran.err.contains("realm: quiet") && !world.has("quiet"), "{ran:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_wrapped_command_reaches_its_shell_byte_for_byte(text in "[-a '\"$`\\\\!;&|()\n*~=#é]{0,24}", name in "[a '\"$`\\\\!;*\né]{1,8}") {
        let world = World::at(&format!("w{name}"));
        world.write(&name, r#"{"filesystem": {}}"#);
        world.write("show", "#!/bin/sh\nprintf '%s.' \"$3\"");
        world.host("chmod +x show").ok();
        let line = world.realm(&["wrap", "--settings", &name, "--shell", "./show", "--", &text]).out;
        for shell in ["sh", "bash", "zsh"].into_iter().filter(|shell| !lacks(&[shell])) {
            prop_assert_eq!(Ran::from(world.program(shell, &["-c", &line]).output().unwrap()).ok(), format!("{text}."));
        }
    }
}

#[test]
fn a_git_file_that_did_not_exist_is_held() {
    let world = World::with_repository();
    world.host("git config include.path ../conf/extra").ok();
    settings(&world, json!({}), json!({}));
    let plants = [
        (".git/commondir", "echo ../other > .git/commondir"),
        (".git/config.worktree", "git config --file .git/config.worktree core.fsmonitor ./x"),
        ("conf", "mkdir real && touch real/extra && ln -s real conf"),
        ("conf/extra", "mkdir conf && git config --file conf/extra core.fsmonitor ./x"),
    ];
    for (path, plant) in plants {
        let ran = run(&world, plant);
        assert!(ran.code == 0 && ran.err.contains("rule git-config") && ran.err.contains("is held"), "{ran:?}");
        assert!(!world.has(path), "{path}");
    }

    assert_eq!(run(&world, "git config --file .git/config.worktree core.sparseCheckout false").err, "");
    settings(&world, json!({}), json!({"allowGitConfig": true}));
    assert_eq!(run(&world, "touch conf/extra").err, "");
    assert!(world.has(".git/config.worktree") && world.has("conf/extra"));
}

#[test]
fn a_linked_repository_is_protected_when_only_it_is_writable() {
    let mut world = World::with_repository();
    world.host("git worktree add -q ../tree -b side").ok();
    world.workspace = world.root.join("tree");
    settings(&world, json!({}), json!({"allowWrite": ["../work/.git"]}));
    is_protected(&world, "../work/.git/config", "git-config");
    run(&world, "git branch another").ok();
}
