//! `realm exec` behaves like the command itself.

use crate::world::*;
use rustix::process::Signal;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

#[test]
fn exit_statuses_are_the_commands() {
    let world = World::new();
    world.host("touch plain; echo 'exit 9' > bare; chmod +x bare").ok();
    let code = |argv: &[&str]| world.realm(&[&["exec", "--"], argv].concat()).code;
    assert_eq!([code(&["sh", "-c", "exit 7"]), code(&["sh", "-c", "kill -9 $$"]), code(&["./bare"])], [7, 137, 9]);
    assert_eq!([code(&["./plain"]), code(&["no-such-program"])], [126, 127]);
    assert_eq!(world.realm(&["-C", "/", "exec", "--", "true"]).fails_with("WORKSPACE_INVALID").code, 125);
}

#[test]
fn streams_arguments_and_the_folder_pass_through_unchanged() {
    let world = World::with_repository();
    let bytes: Vec<u8> = (0..3_000_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let output = feed(world.command(&["exec", "--", "tee", "/dev/stderr"]), &bytes);
    assert!(output.stdout == bytes && output.stderr == bytes);
    assert_eq!(world.host("$R exec -- printf %s $'\\xff' | od -An -tx1").ok(), " ff");
    assert_eq!(
        world.host("mkdir sub; cd sub; umask 027; $R exec -- sh -c 'basename \"$PWD\"; umask'").ok(),
        "sub\n0027"
    );
    assert_eq!(world.host("$R exec -- sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1").ok(), "1\n2\n3");
    assert_eq!(world.inside("cat .env 2>/dev/null; true").err, "");
}

#[test]
fn input_that_the_command_does_not_read_is_left_for_the_next() {
    let world = World::new();
    let each = "while read line; do $R exec -- echo $line; done";
    assert_eq!(world.host(&format!("seq 3 > ../n; seq 3 | {each}; {each} < ../n")).ok(), "1\n2\n3\n1\n2\n3");
}

#[test]
fn a_closed_pipe_and_absent_input_end_at_once() {
    let world = World::new();
    assert_eq!(world.host("$R exec -- yes | head -1; echo ${PIPESTATUS[0]}").ok(), "y\n141");
    assert_eq!(world.inside("yes | head -1; cat").ok(), "y");
}

#[test]
fn a_background_child_outlives_its_command_until_down() {
    let (world, marker) = (World::new(), marker());
    let script = format!("(until [ -e go ]; do sleep 0.05; done; seq 100000 && exec sleep {marker}) & echo done");
    assert_eq!(world.inside(&script).ok(), "done");
    world.write("go", "");
    eventually("it has written with nobody reading", || sleepers(&marker) == 1);
    world.realm(&["down"]).ok();
    assert_eq!(sleepers(&marker), 0);
}

#[test]
fn signals_reach_the_command() {
    let world = World::new();
    let script = "trap 'exit 42' TERM; echo ready; sleep 60 & wait";
    let mut client = world.command(&["exec", "--", "sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(client.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    signal(client.id().into(), Signal::TERM);
    assert_eq!(client.wait().unwrap().code(), Some(42));
}

#[test]
fn a_timeout_or_a_vanished_client_ends_that_commands_whole_tree_and_no_other() {
    let (world, marker, other) = (World::new(), marker(), marker());
    world.inside(&format!("sleep {other} &")).ok();
    let tree = format!("(setsid sleep {marker} &); sleep {marker}");
    assert_eq!(
        world.realm(&["exec", "--timeout", "0.5", "--", "sh", "-c", &tree]).fails_with("TOOL_TIMEOUT").code,
        124
    );
    eventually("the tree has gone", || sleepers(&marker) == 0);
    let mut client = world.command(&["exec", "--", "sh", "-c", &tree]).spawn().unwrap();
    eventually("the tree runs", || sleepers(&marker) == 2);
    client.kill().and_then(|()| client.wait()).unwrap();
    eventually("the tree has gone", || sleepers(&marker) == 0);
    assert_eq!(sleepers(&other), 1);
}
