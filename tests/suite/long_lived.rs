//! Snapshots, and whose a change is, while something stays alive inside.

use crate::world::*;
use serde_json::json;
use std::io::Write;
use std::process::Stdio;

/// As a dev server does, it wakes up and prints whenever `mine.js` changes. It also prints and spawns all the time.
const WATCHER: &str = "echo ready; while :; do stat -c %Y mine.js; sleep 0.05; done";

/// How many entries are on disk. Asking Realm would make it look at the workspace.
fn entries_on_disk(world: &World) -> usize {
    world
        .host("ls ~/.local/state/realm/workspaces/*/history/entries")
        .out
        .lines()
        .filter(|name| name.ends_with(".entry"))
        .count()
}

/// Does `act`, and waits for the snapshot of it.
#[track_caller]
fn snapshot_of(world: &World, act: impl FnOnce()) {
    let before = entries_on_disk(world);
    act();
    eventually("there is a snapshot", || entries_on_disk(world) > before);
}

/// Starts `script`, and waits for its first line. Its output is not read after that, and has to fit in the pipe.
fn serve(world: &World, script: &str) -> Server {
    Server::start(world.command(&["exec", "--", "sh", "-c", script])).0
}

/// The kernel counts writes to disk only on some filesystems.
fn lacks_disk(world: &World) -> bool {
    skips("a temporary folder on a disk", !["tmpfs", "ramfs"].contains(&&*world.host("stat -f -c %T .").ok()))
}

#[test]
fn a_shell_gets_an_entry_for_each_burst_and_a_deleted_file_comes_back() {
    let world = World::new().up();
    let mut shell = Server(world.command(&["shell"]).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut input = shell.0.stdin.take().unwrap();

    for line in ["echo draft > notes; echo 1 > other", "echo more >> notes", "rm notes"] {
        snapshot_of(&world, || writeln!(input, "{line}").unwrap());
    }

    assert_eq!(world.entries().len(), 3);
    assert_eq!(world.realm(&["undo"]).ok(), "restored notes");
    assert_eq!(world.host("cat notes other").ok(), "draft\nmore\n1");
}

#[test]
fn undo_takes_back_the_whole_of_a_long_call_whose_steps_are_each_an_entry() {
    let world = World::new();
    world.host("echo old | tee a b; $R up").ok();
    let script = "read go; echo new >> a; echo brief > temp; read go; rm temp b; read go; mkdir d; echo 1 > d/c";
    let mut call = world.command(&["exec", "--", "sh", "-c", script]).stdin(Stdio::piped()).spawn().unwrap();

    (0..3).for_each(|_| snapshot_of(&world, || writeln!(call.stdin.as_mut().unwrap()).unwrap()));

    assert!(call.wait().unwrap().success() && world.realm(&["history"]).ok().ends_with("continues 1"));
    world.realm(&["undo"]).ok();
    assert_eq!(world.host("ls; cat a b").ok(), "a\nb\nold\nold");
    assert_eq!(world.host("$R revert 2 -- temp; cat temp").ok(), "restored temp\nbrief");
}

#[test]
fn the_users_edits_beside_a_server_that_only_prints_are_kept() {
    let world = World::with_repository();
    if lacks_disk(&world) {
        return;
    }
    world.host("echo 1 > mine.js; git add .; git commit -qm mine; git switch -qc other; git mv a.txt b.txt; git commit -qm b").ok();
    world.inside("touch agents").ok();
    let _server = serve(&world, WATCHER);
    // Realm looks at the workspace for this, so the work of starting is not counted with the first edit.
    world.entries();

    for edit in ["echo 2 >> mine.js", "sed -i s/2/3/ mine.js", "git switch -q main", "mkdir new; echo 4 > new/file"] {
        snapshot_of(&world, || drop(world.host(edit).ok()));
    }

    assert_eq!(world.entries().len(), 1, "{}", world.realm(&["history"]).out);
    assert_eq!(world.realm(&["undo"]).ok(), "removed agents");
    assert_eq!(world.host("cat mine.js; ls").ok(), "1\n3\na.txt\nmine.js\nnew");
    assert_eq!(world.realm(&["undo", "--all", "start", "--", "mine.js"]).ok(), "restored mine.js");
}

#[test]
fn even_a_deletion_beside_a_sleeping_process_is_the_users() {
    let world = World::new();
    world.host("echo 1 | tee mine first").ok();
    world.inside("touch agents; sleep 300 > /dev/null 2>&1 &").ok();
    snapshot_of(&world, || world.write("first", "the sleeper has started by the time that this is recorded"));

    snapshot_of(&world, || drop(world.host("rm mine").ok()));

    assert!(!world.realm(&["undo", "--background", "--dry-run", "start"]).ok().contains("mine"));
}

#[test]
fn where_either_side_could_have_made_a_change_history_says_so_and_both_choices_reverse() {
    let world = World::new();
    world.write("mine", "old");
    // It writes to the disk all the time, where history does not look.
    let writer = "while :; do echo 1 > ~/file; rm ~/file; done";
    world.inside(&format!("touch agents; ({writer}) > /dev/null 2>&1 &")).ok();
    snapshot_of(&world, || world.write("mine", "edited"));

    assert!(world.realm(&["history"]).ok().contains("(1 modified, by either side)"));
    assert!(world.realm(&["undo", "--dry-run"]).err.contains("either you or a background process changed them: mine"));
    let taken_back = world.realm(&["undo", "--background"]);
    assert!(
        taken_back.err.contains("if you saved mine while that command ran") && world.read("mine") == "old",
        "{taken_back:?}"
    );
    world.realm(&["undo"]).ok();
    assert_eq!(world.read("mine"), "edited");
}

#[test]
fn a_snapshot_takes_neither_a_new_secret_nor_a_file_that_the_host_would_run() {
    let world = World::new().up();
    let script = "read go; echo hunter2 > .env; echo planted > .envrc; echo ordinary > a; read go; cat .env; rm .env";
    let mut call = world
        .command(&["exec", "--", "sh", "-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();

    snapshot_of(&world, || writeln!(call.stdin.as_mut().unwrap()).unwrap());

    assert_eq!(Ran::from(call.wait_with_output().unwrap()).ok(), "hunter2");
    assert!(world.store_holds("ordinary") && !world.store_holds("hunter2") && !world.store_holds("planted"));
}

#[test]
fn a_loss_is_reported_while_the_command_still_runs() {
    let world = World::new();
    world.host("truncate -s 2G huge; $R up").ok();

    let (_call, line) = Server::start(world.program("sh", &["-c", "exec $R exec -- sh -c 'rm huge; sleep 60' 2>&1"]));

    assert_eq!(line, "realm: undo cannot take this back, since history had no copy: deleted huge (2.0 GiB, too large)");
}

#[test]
fn a_vetted_write_is_the_tools_only_if_it_happened_as_announced() {
    let world = World::new();
    world.host("echo old | tee written edited rejected both; $R up").ok();
    for (tool, input) in [
        ("Write", json!({"file_path": "rejected", "content": "agent's\n"})),
        ("Write", json!({"file_path": "written", "content": "agent's\n"})),
        ("Edit", json!({"file_path": "both", "old_string": "old", "new_string": "new"})),
        ("Edit", json!({"file_path": "edited", "old_string": "old", "new_string": "new"})),
    ] {
        let event = json!({"tool_name": tool, "tool_input": input, "cwd": world.workspace});
        Ran::from(feed(world.command(&["hook", "claude-code"]), event.to_string().as_bytes())).ok();
    }

    world.host("echo \"agent's\" > written; echo new > edited; echo mine > rejected; echo new, mine > both").ok();

    assert_eq!(world.realm(&["undo", "start"]).ok(), "restored edited\nrestored written");
    assert_eq!(world.host("cat rejected both").ok(), "mine\nnew, mine");
}

/// As a test runner does, it answers a save of `mine` by writing a report.
pub const REPORTING_WATCHER: [&str; 5] = [
    "exec",
    "--",
    "node",
    "-e",
    "fs.watch('.', (_, name) => name == 'mine' && fs.writeFileSync('report', 'passed')); console.log()",
];

/// Saves `mine`, and waits for the watcher's answer.
pub fn save_beside_watcher(world: &World) {
    world.write("mine", "saved");
    eventually("the watcher has reported", || world.has("report") && world.read("report") == "passed");
}

/// `bystander` is a command that answers a save as `REPORTING_WATCHER` does.
#[track_caller]
fn assert_undo_passes_over(bystander: &[&str]) {
    let world = World::new();
    if is_on_image() || lacks(&["node"]) {
        return;
    }
    let _bystander = Server::start(world.command(bystander));
    assert!(world.call("write", json!({"path": "theirs", "content": "a"})).get("error").is_none());
    save_beside_watcher(&world);

    let undone = world.realm(&["undo"]);

    assert!(world.has("mine") && world.has("report") && !world.has("theirs"), "{undone:?}");
}

#[test]
fn undo_passes_over_a_save_beside_a_watcher_that_writes_and_takes_back_the_later_call() {
    assert_undo_passes_over(&REPORTING_WATCHER);
}

#[test]
fn undo_passes_over_what_a_server_has_stored_and_takes_back_the_later_call() {
    // It polls, as Flask's reloader does, so only its port shows what it is.
    let store = "setInterval(() => fs.existsSync('mine') && !fs.existsSync('report') && fs.writeFileSync('report', 'passed'), 10)";
    let script = format!("{store}; net.createServer().listen(0, '127.0.0.1', () => console.log())");
    assert_undo_passes_over(&["exec", "--", "node", "-e", &script]);
}

#[test]
fn a_deletion_that_only_woke_a_watcher_is_kept_and_named_and_one_by_its_child_is_taken_back() {
    let world = World::new();
    if lacks_disk(&world) || is_on_image() || lacks(&["node"]) {
        return;
    }
    world.host("touch mine theirs first").ok();
    let watcher = "fs.watch('.', (_, name) => name == 'go' ? child_process.execSync('rm -f theirs') : console.log(name)); console.log()";
    let _server = Server::start(world.command(&["exec", "--", "node", "-e", watcher]));
    snapshot_of(&world, || world.write("first", "the watcher has started by the time that this is recorded"));

    snapshot_of(&world, || drop(world.host("touch go").ok()));
    snapshot_of(&world, || drop(world.host("rm mine").ok()));

    let undone = world.realm(&["undo"]);
    assert!(undone.err.contains("a background process changed them: mine"), "{undone:?}");
    assert!(world.has("theirs") && !world.has("mine"), "{undone:?}");
}
