//! `history`, `diff` and `undo`.

use crate::world::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

const FINGERPRINT: &str = "find . -mindepth 1 -printf '%p %y %m %l\\n' -type f -exec sha256sum {} + | sort";

#[test]
fn each_call_that_changes_something_is_an_entry_and_undo_can_be_undone() {
    let world = World::with_repository();
    world.inside("true; git status").ok();
    world.inside("echo b > b; echo changed > a.txt").ok();
    world.realm(&["checkpoint", "mark"]).ok();
    world.call("write", json!({"path": "c", "content": "c"}));
    let labels: Vec<_> = world
        .entries()
        .iter()
        .map(|entry| format!("{} {} {}", entry["kind"], entry["added"], entry["modified"]))
        .collect();
    assert_eq!(labels, [r#""call" 1 1"#, r#""checkpoint" 0 0"#, r#""call" 1 0"#]);
    assert_eq!(world.realm(&["undo", "--dry-run"]).ok(), "would remove c");
    assert_eq!(world.host("$R undo; ls; $R undo; ls").ok(), "removed c\na.txt\nb\nrestored c\na.txt\nb\nc");
    world.host("$R down --all && $R undo mark && $R undo start -- a.txt").ok();
    assert_eq!(world.host("ls; cat a.txt").ok(), "a.txt\nb\na");
}

#[test]
fn git_applies_the_diff() {
    let world = World::with_repository();
    world.host("printf 'x\\r\\ny\\rz' > 'é b'; echo gone > gone; echo t > turn; head -c 300 /dev/urandom > bin; cp -a . ../copy").ok();
    world.inside("echo more >> 'é b'; rm gone turn; ln -s a.txt turn; chmod +x a.txt; touch empty; mkdir d; printf new > 'd/n w'; head -c 999 /dev/urandom > bin").ok();
    world.host("$R diff | git -C ../copy apply").ok();
    let files = "find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec sha256sum {} + | sort";
    assert_eq!(world.host(files).ok(), world.host(&format!("cd ../copy; {files}")).ok());
    assert!(world.realm(&["diff", "--stat"]).ok().contains("7 files changed"));
}

#[test]
fn the_users_edits_are_kept_and_a_conflict_changes_nothing() {
    let world = World::new();
    world.host("echo 1 | tee a b mine").ok();
    world.inside("echo 2 | tee a b").ok();
    world.host("echo user | tee mine b").ok();
    assert_eq!(world.realm(&["undo"]).fails_with("outside the realm: b;").code, 1);
    assert_eq!(world.host("cat a b; $R undo -- a >/dev/null; cat a b mine").ok(), "2\nuser\n1\nuser\nuser");
    world.inside("(until [ -e go ]; do sleep 0.05; done; echo job > late) &").ok();
    world.host("touch go; until [ -s late ]; do sleep 0.05; done; $R undo start -- late; test -e late; $R undo --background start -- late; ! test -e late").ok();
}

#[test]
fn ignored_output_is_left_out_but_an_agents_ignore_rule_hides_nothing() {
    let world = World::with_repository();
    world.write(".gitignore", "build/\n");
    world.inside("mkdir build; echo x > build/out").ok();
    assert!(world.entries().is_empty());
    world.inside("echo '*' >> .gitignore").ok();
    world.realm(&["restart"]).ok();
    world.inside("echo ruined > a.txt; echo x > planted").ok();
    world.realm(&["undo"]).ok();
    assert_eq!(world.host("ls; cat a.txt").ok(), "a.txt\nbuild\na");
    world.inside("git init -q fresh && echo out > fresh/.gitignore").ok();
    world.host("echo build/ > .gitignore").ok();
    world.inside("echo x | tee fresh/out fresh/kept").ok();
    assert_eq!(world.entries().last().unwrap()["added"], 1);
}

#[test]
fn an_undo_straight_after_an_agents_ignore_rule_does_not_adopt_it() {
    let world = World::with_repository();
    world.write("build/mine", "source");
    world.inside("echo build > .gitignore").ok();
    world.inside("rm build/mine").ok();

    assert_eq!(world.realm(&["undo"]).ok(), "restored build/mine");
    world.inside("touch build/planted").ok();
    assert_eq!(world.realm(&["undo"]).ok(), "removed build/planted");
}

#[test]
fn a_new_cache_that_ignores_itself_is_left_out_and_no_other_folder_can_do_the_same() {
    let world = World::with_repository();
    let fill = |folder: &str| {
        // Pytest too fills it under another name. History does not look in `out`.
        world.inside(&format!("mkdir out/new; echo '*' > out/new/.gitignore; mv out/new {folder}")).ok();
        world.inside(&format!("echo x > {folder}/made")).ok();
    };
    world.host("mkdir out .cache; echo out > .gitignore; touch .cache/mine").ok();
    world.inside("echo 1 > source").ok();
    fill(".pytest_cache");
    assert_eq!(world.realm(&["undo"]).ok(), "removed source");

    for folder in ["build", ".notes"] {
        fill(folder);
        assert_eq!(world.realm(&["undo"]).ok(), format!("removed {folder}/made"));
    }
    world.inside("mv .pytest_cache out/").ok();
    world.write(".pytest_cache/mine", "");
    world.inside("rm .pytest_cache/mine").ok();
    assert_eq!(world.realm(&["undo"]).ok(), "restored .pytest_cache/mine");
    world.inside("echo '*' > .cache/.gitignore").ok();
    world.inside("rm .cache/mine").ok();
    assert_eq!(world.realm(&["undo"]).ok(), "restored .cache/mine");
}

#[test]
fn a_deleted_ignore_file_stops_ignoring_and_the_others_go_on() {
    let world = World::new();
    world.write("a/.gitignore", "out\n");
    world.write("b/.gitignore", "out\n");
    world.realm(&["up"]).ok();
    world.host("rm a/.gitignore").ok();
    world.inside("touch a/out b/out").ok();
    assert_eq!(world.realm(&["undo"]).ok(), "removed a/out");
}

#[test]
fn an_ignore_rule_written_by_an_agent_hosts_own_tool_hides_nothing() {
    let world = World::with_repository().up();
    let event = json!({"toolName": "write", "input": {"path": ".gitignore"}, "cwd": world.workspace});
    let answer = Ran::from(feed(world.command(&["omp-hook"]), event.to_string().as_bytes())).json();
    assert_eq!(answer["block"], false);
    world.write(".gitignore", "planted\n");
    world.inside("touch planted").ok();
    assert_eq!(world.realm(&["undo"]).ok(), "removed planted");
}

#[test]
fn the_command_that_an_undo_suggests_takes_back_the_commit_too() {
    let world = World::with_repository();
    world.inside("echo kept > earlier").ok();
    world.inside("echo b > a.txt && git commit -qam second").ok();

    let undone = world.realm(&["undo"]);
    let (_, hint) = undone.err.split_once("inside .git (the same command with `").expect(&undone.err);
    world.host(&format!("$R undo {}", hint.split_once('`').unwrap().0)).ok();

    assert_eq!(world.host("git log --format=%s; git status --porcelain").ok(), "first\n?? earlier");
}

#[test]
fn a_deleted_repository_comes_back_only_with_the_git_flag() {
    let world = World::with_repository();
    assert_ne!(world.inside("rm -rf .git a.txt").code, 0);
    world.host("$R undo && test -e a.txt && ! test -e .git/HEAD && $R undo --git start").ok();
    assert_eq!(world.host("git fsck 2>&1; git status --porcelain; git log --format=%s").ok(), "first");
}

#[test]
fn the_store_is_bounded_and_says_what_it_leaves_out() {
    let world = World::new();
    world.policy(json!({"history": {"maxBytes": 1_000_000}}));
    assert!(world.inside("head -c 400000 /dev/urandom > big").err.contains("history does not hold big"));
    let notices: String = (0..12).map(|_| world.inside("head -c 150000 /dev/urandom > f").err).collect();
    assert!(notices.contains("history is full"), "{notices}");
    let used: u64 = world.host("du -sb ~/.local/state/realm/workspaces/*/history | cut -f1").ok().parse().unwrap();
    assert!(used <= 1_000_000 && world.entries()[0]["id"].as_u64() > Some(1), "{used}");
    assert_eq!(world.realm(&["undo"]).ok(), "restored f");
}

#[test]
fn a_rewrite_of_the_same_size_and_time_is_seen_and_restoring_follows_no_symlink() {
    let world = World::new();
    world.host("mkdir d ../outside; echo 1 | tee a d/f").ok();
    world.inside("touch -r a /tmp/t; echo 2 > a; touch -r /tmp/t a; rm -r d; ln -s ../outside d").ok();
    world.realm(&["undo"]).ok();
    assert_eq!(world.host("cat a d/f; ls ../outside").ok(), "1\n1");
}

fn operation() -> impl Strategy<Value = String> {
    let path = || "[abc](/[abc]){0,2}";
    let templates = vec![
        "echo N > P",
        "echo N >> P",
        "mkdir -p P",
        "rm -rf P",
        "mv P Q",
        "ln -s N P",
        "ln P Q",
        "cp -r P Q",
        "chmod 500 P",
        "chmod 711 P",
        "chmod 0 P",
        ": > P",
    ];
    (prop::sample::select(templates), path(), path(), 0..9u8)
        .prop_map(|(template, p, q, n)| template.replace('P', &p).replace('Q', &q).replace('N', &n.to_string()))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 30, max_shrink_iters: 60, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

    #[test]
    fn undo_gives_back_the_identical_tree(calls in prop::collection::vec(prop::collection::vec(operation(), 1..8), 1..4)) {
        let world = World::new();
        world.host("mkdir -p a/a a/b c; echo 1 > a/a/a; echo 2 > b; ln -s ../b c/a; echo 3 > a/c; chmod 600 b").ok();
        let before = world.host(FINGERPRINT).ok();
        for call in &calls {
            world.inside(&call.join("; "));
        }
        world.realm(&["undo", "start"]).ok();
        prop_assert_eq!(world.host(FINGERPRINT).ok(), before);
    }
}

#[test]
fn in_a_large_workspace_edits_between_sessions_are_still_the_users() {
    let world = World::new();
    world.host("mkdir many && cd many && seq 10100 | xargs touch && echo first > 1").ok();
    world.host("$R up && $R down && echo edited > many/1 && rm many/2").ok();
    world.inside("echo agent > many/1").ok();
    assert_eq!(world.realm(&["undo"]).ok(), "restored many/1");
    assert!(world.read("many/1") == "edited\n" && !world.has("many/2"));
}
