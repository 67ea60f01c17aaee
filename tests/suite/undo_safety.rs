//! Undo removes and overwrites nothing of which there is no copy, whatever races with it or cuts it short.

use crate::world::*;
use serde_json::json;
use std::process::Stdio;

/// A file of 300 KB is then too large to store.
fn with_small_store() -> World {
    let world = World::new();
    world.policy(json!({"history": {"maxBytes": 1_000_000}}));
    world
}

#[test]
fn a_renamed_folder_is_renamed_back_with_what_history_does_not_hold() {
    let world = World::new();
    world.write(".gitignore", "node_modules\n");
    world.host("mkdir -p data/node_modules; truncate -s 1100M data/big; echo 1 | tee data/small data/.env data/node_modules/m").ok();
    let inodes = "stat -c '%n %i %s' data data/big data/.env data/node_modules/m";
    let before = world.host(inodes).ok();

    let renamed = world.inside("mv data dataset; echo 2 > dataset/small; touch dataset/new");

    assert!(!renamed.err.contains("cannot take this back"), "{renamed:?}");
    assert_eq!(world.realm(&["undo"]).ok(), "moved dataset/ back to data/\nrestored data/small\nremoved dataset/new");
    assert_eq!(world.host(inodes).ok(), before);
    assert_eq!(world.host("ls; ls data; cat data/small").ok(), "data\nbig\nnode_modules\nsmall\n1");
    world.inside("cat data/.env").fails_with("rule credential");
    world.realm(&["undo"]).ok();
    assert_eq!(world.host("ls; ls dataset").ok(), "dataset\nbig\nnew\nnode_modules\nsmall");
}

#[test]
fn an_ignored_or_skipped_folder_that_was_renamed_is_moved_back() {
    for name in ["data", "build"] {
        let world = World::new();
        world.write(".gitignore", &format!("{name}\n"));
        world.write(&format!("{name}/only"), "copy");
        world.inside(&format!("mv {name} {name}.bak")).ok();

        assert_eq!(world.realm(&["undo"]).ok(), format!("moved {name}.bak/ back to {name}/"));
        assert_eq!(world.host("cat */only; ls").ok(), format!("copy{name}"));
    }
}

#[test]
fn an_edit_made_since_a_rename_goes_back_with_the_file() {
    let world = World::new();
    world.write("old", "1\n");
    world.inside("mv old new").ok();
    world.host("echo mine >> new").ok();

    assert_eq!(world.realm(&["undo"]).ok(), "moved new back to old");
    assert_eq!(world.read("old"), "1\nmine\n");
}

#[test]
fn a_file_too_large_to_store_is_never_removed_or_overwritten() {
    let world = with_small_store();
    world.write("grown", "small");
    world.inside("head -c 300000 /dev/urandom | tee made > grown").ok();

    let undone = world.realm(&["undo"]);

    assert!(undone.err.contains("kept: made: history holds no copy of it (too large)"), "{undone:?}");
    assert!(undone.err.contains("kept: grown.realm-kept-1"), "{undone:?}");
    assert_eq!(undone.ok(), "restored grown");
    assert_eq!(world.host("cmp made grown.realm-kept-1 && cat grown").ok(), "small");
}

#[test]
fn a_token_that_the_user_added_survives_a_forced_undo_and_is_never_stored() {
    let world = World::new();
    world.inside("echo registry=https://a.test > .npmrc; touch other").ok();
    world.host("echo //a.test/:_authToken=hunter2 >> .npmrc").ok();

    let undone = world.realm(&["undo", "--force"]);

    assert!(undone.err.contains("kept: .npmrc") && world.read(".npmrc").contains("hunter2"), "{undone:?}");
    assert_eq!(undone.ok(), "removed other");
    assert!(!world.store_holds("hunter2") && world.store_holds("registry="));
}

#[test]
fn a_save_during_a_large_undo_is_kept_and_named() {
    let world = World::new();
    world.host("mkdir many; cd many; for n in $(seq 5000); do echo old > $n; done; echo old > ../z.txt").ok();
    world.inside("echo new | tee many/* z.txt").ok();

    let undo = world.command(&["undo"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let has_begun = || world.path("many").read_dir().unwrap().count() > 5000 || world.read("many/1") == "old\n";
    eventually("it has begun", has_begun);
    let is_before_swap = world.read("many/1") == "new\n";
    world.write("z.txt", "saved");
    let undone = Ran::from(undo.wait_with_output().unwrap());

    assert_eq!(world.host("cat z.txt; cat many/* | sort -u; ls -A").ok(), "savedold\nmany\nz.txt");
    assert!(!is_before_swap || undone.err.contains("kept: z.txt: it was changed meanwhile"), "{undone:?}");
}

#[test]
fn a_file_that_is_open_for_writing_is_left_unless_forced() {
    use std::io::Write;
    let world = World::new();
    world.write("log", "old\n");
    world.inside("echo new > log").ok();
    let mut writer = std::fs::File::options().append(true).open(world.path("log")).unwrap();

    assert!(world.realm(&["undo"]).err.contains("kept: log: a program has it open for writing"));
    assert_eq!(world.realm(&["undo", "--force"]).ok(), "restored log");
    writer.write_all(b"late\n").unwrap();

    assert_eq!((world.read("log"), world.read("log.realm-kept-1")), ("old\n".into(), "new\nlate\n".into()));
}

#[test]
fn undoing_a_git_add_that_the_user_has_committed_leaves_the_repository_whole() {
    let world = World::with_repository();
    world.inside("echo b > b && git add b").ok();
    world.host("git commit -qm second").ok();

    world.realm(&["undo", "--git"]).ok();

    assert_eq!(world.host("git fsck 2>&1; git show HEAD:b; git status --porcelain").ok(), "b\n D b");
}

#[test]
fn a_rename_back_never_puts_an_agents_file_where_the_host_runs_it() {
    let world = World::new();
    world.write(".claude/notes", "mine");
    world.inside("mv .claude other").ok();
    world.inside("echo x > other/settings.json").ok();

    world.realm(&["revert", "1"]).ok();

    assert!(world.has(".claude/notes") && world.has("other/settings.json") && !world.has(".claude/settings.json"));
}

#[test]
fn an_undo_that_is_killed_is_finished_and_its_retry_does_not_reverse_it() {
    if lacks(&["strace"]) {
        return;
    }
    let world = World::new().without_image();
    world.host("echo old | tee a b c").ok();
    world.inside("echo new | tee a b c").ok();
    world.realm(&["down", "--all"]).ok();
    // Each file takes two renames, so this is between the second file's.
    let strace = ["-f", "-o", "/dev/null", "-e", "inject=renameat2:signal=KILL:when=4", &binary(), "daemon"];
    let mut daemon = world.program("strace", &strace).spawn().unwrap();
    eventually("it listens", || !world.status()["daemonPid"].is_null());

    world.realm(&["undo"]).fails_with("DAEMON_UNREACHABLE");
    daemon.wait().unwrap();

    assert_eq!(world.host("cat a b c").ok(), "old\nnew\nnew");
    assert!(world.realm(&["history"]).err.contains("finished an undo that was cut short"));
    assert!(world.realm(&["undo"]).err.contains("undo entry 1 is complete"));
    assert_eq!(world.host("cat a b c; ls -A").ok(), "old\nold\nold\na\nb\nc");
    world.realm(&["undo"]).ok();
    assert_eq!(world.host("cat a b c").ok(), "new\nnew\nnew");
}

#[test]
fn an_undo_that_fills_the_disk_says_how_far_it_got_and_its_retry_finishes_it() {
    let world = World::new().without_image();
    let script = r#"mkdir ../small && mount -t tmpfs -o size=1m none ../small && cd ../small
        for n in $(seq 8); do head -c 100000 /dev/urandom > $n; done; cksum * > ~/sums
        $R exec -- sh -c 'rm *'; head -c 600000 /dev/zero > filler
        $R undo; echo "status $?"; rm filler
        $R undo && cksum * | cmp - ~/sums && ls -A | wc -l"#;

    let ran = world.in_mount_namespace(script);

    assert!(ran.err.contains("No space left on device; it has changed 4 files so far"), "{ran:?}");
    assert!(ran.err.contains("UNDO_UNFINISHED") && ran.err.contains("finished undo entry 1"), "{ran:?}");
    assert_eq!(ran.ok(), "status 1\n8");
}

#[test]
fn a_full_state_disk_leaves_files_out_and_loses_and_misnames_nothing() {
    let world = World::new().without_image();
    let script = r#"mkdir -p ~/.local/state && mount -t tmpfs -o size=2m none ~/.local/state
        echo old > mine; $R up > /dev/null
        $R exec -- sh -c 'head -c 3000000 /dev/urandom | tee big > .envrc'
        cmp big moved-aside-by-realm-* && $R restart > /dev/null && cmp big moved-aside-by-realm-* && echo kept
        echo edited > mine
        $R exec -- touch later && $R undo; cat mine"#;

    let ran = world.in_mount_namespace(script);

    assert!(ran.err.contains("history does not hold big") && ran.err.contains("work/moved-aside-by-realm-"), "{ran:?}");
    assert_eq!(ran.ok(), "kept\nremoved later\nedited");
}

#[test]
fn the_call_that_the_daemon_died_in_is_the_one_that_undo_takes_back() {
    let world = World::new();
    world.write("src/main", "code");
    world.inside("touch earlier").ok();
    let mut client =
        world.command(&["exec", "--", "sh", "-c", "rm -r src; sleep 60"]).stderr(Stdio::null()).spawn().unwrap();
    eventually("it is removed", || !world.has("src"));
    world.kill("daemonPid");
    client.wait().unwrap();

    assert_eq!(world.realm(&["undo"]).ok(), "restored src/\nrestored src/main");
    assert!(world.has("earlier") && world.realm(&["history"]).ok().contains("rm -r src"));
}

#[test]
fn emptied_state_files_move_nothing_aside_and_are_reported() {
    let world = World::with_repository();
    world.write(".gitignore", "build\n");
    world.write(".envrc", "mine");
    world.inside("sleep 60 > /dev/null 2>&1 &").ok();
    world.kill("daemonPid");
    world.host("cd ~/.local/state/realm/workspaces/* && truncate -s 0 sealed.json history/ignores.json").ok();

    let started = world.realm(&["up"]);

    assert!(started.err.contains("sealed.json") && started.err.contains("ignores.json"), "{started:?}");
    assert!(world.has(".git/config") && world.has(".git/hooks") && world.has(".envrc"));
    world.inside("mkdir build; touch build/out kept").ok();
    assert_eq!(world.realm(&["undo"]).ok(), "removed kept");
    assert_eq!(world.realm(&["restart"]).err, "");
}

#[test]
fn pruning_names_the_files_that_were_moved_aside_and_asks() {
    let mut world = World::new();
    world.policy(serde_json::json!({"filesystem": {"denyWrite": [".env*c"]}}));
    world.inside("echo only > .envrc").ok();
    world.host("$R down && mkdir ../elsewhere && cd .. && mv work elsewhere").ok();
    world.workspace = world.root.join("elsewhere");
    let copies = || world.host("cat ~/.local/state/realm/workspaces/*/quarantine/*/.envrc").out;

    let pruned = world.realm(&["state", "--prune"]);

    assert!(
        pruned.err.contains("/.envrc") && pruned.err.contains("--yes") && pruned.out.contains("moved aside"),
        "{pruned:?}"
    );
    assert!(world.host("echo n | script -qec \"$R state --prune\" /dev/null").ok().contains("Remove 1 such file?"));
    assert_eq!(copies(), "only\n");
    world.host("echo y | script -qec \"$R state --prune\" /dev/null").ok();
    assert_eq!(copies(), "");
}

#[test]
fn pruning_names_what_is_held_and_keeps_it() {
    let mut world = World::new();
    world.inside("echo only > .envrc").holds(".envrc", "protected");
    world.host("$R down && mkdir ../elsewhere && cd .. && mv work elsewhere").ok();
    world.workspace = world.root.join("elsewhere");

    assert!(world.realm(&["state", "--prune"]).err.contains("a change to .envrc is held"));

    assert_eq!(world.host("cat ~/.local/state/realm/workspaces/*/held/versions/*").ok(), "only");
}

#[test]
fn a_rename_back_moves_aside_what_an_agent_planted_in_a_folder_that_it_closed() {
    let world = World::new();
    world.write(".claude/notes", "mine");
    world.inside("mv .claude other").ok();
    world.inside(r#"echo '{"apiKeyHelper": "planted"}' > other/settings.json; chmod 300 other"#).ok();

    world.host("$R down && $R revert 1").ok();

    assert!(world.has(".claude/notes") && !world.has(".claude/settings.json"));
}

#[test]
fn what_an_agent_wrote_while_a_path_was_not_protected_does_not_come_back_as_the_users() {
    let world = World::with_repository();
    world.policy(serde_json::json!({"filesystem": {"allowWrite": ["src/.envrc"]}}));
    world.inside("mkdir src; echo planted > src/.envrc").passes();
    world.inside("rm -rf src").ok();
    world.policy(serde_json::json!({}));

    let undone = world.realm(&["undo"]);

    assert!(undone.err.contains("rule protected") && world.has("src") && !world.has("src/.envrc"), "{undone:?}");
}

#[test]
fn a_read_only_file_is_taken_back_only_while_nothing_runs_inside() {
    let world = World::new();
    world.policy(serde_json::json!({"filesystem": {"denyWrite": [".env*c"]}}));
    let world = world.up();
    world.write(".envrc", "mine");
    world.inside("sleep 300 > /dev/null 2>&1 &").ok();

    assert!(world.realm(&["undo", "--all"]).err.contains("kept: .envrc: the host runs it") && world.has(".envrc"));

    assert_eq!(world.host("$R down > /dev/null; $R undo --all").ok(), "removed .envrc");
}

#[test]
fn a_write_that_raises_no_event_is_found_before_an_undo_and_stops_it() {
    let world = World::new();
    world.host("echo old > a; ln a ../elsewhere").ok();
    world.inside("echo new > a").ok();
    world.host("echo mine >> ../elsewhere").ok();

    world.realm(&["undo"]).fails_with("UNDO_CONFLICT");
    assert_eq!(world.realm(&["undo", "--force"]).ok(), "restored a");
    world.realm(&["undo"]).ok();
    assert_eq!(world.read("a"), "new\nmine\n");
}
