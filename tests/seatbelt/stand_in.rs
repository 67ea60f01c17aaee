//! What only the stand-in can show: a sandbox that does not hold, and sandbox-runtime's own macOS profile beside Realm's.

use crate::run_table::{check_table, run};
use crate::world::*;
use crate::{cannot_run, new_world, world};
use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

fn write_program(world: &World, name: &str, text: &str) {
    let path = format!("../bin/{name}");
    // A file that this process had open for writing could be busy, in a child that another test was starting.
    world.write(&format!("{path}.text"), text);
    world.host(&format!("cp {path}.text {path}")).ok();
    std::fs::set_permissions(world.path(&path), PermissionsExt::from_mode(0o755)).unwrap();
}

pub fn install(mut world: World) -> World {
    write_program(&world, "sandbox-exec", include_str!("../peers/seatbelt/sandbox-exec"));
    write_program(&world, "log", include_str!("../peers/seatbelt/log"));
    world.search_first(&[world.root.join("bin")]);
    world
}

fn as_srt_on_macos(world: &World, peers: &str, arguments: &[&str]) -> Ran {
    world.write("../srt.mjs", include_str!("../peers/srt-on-macos.mjs"));
    world.program("node", &[&["../srt.mjs", peers, "../settings.json"], arguments].concat()).output().unwrap().into()
}

#[test]
fn nothing_runs_unless_a_write_a_read_and_a_connection_are_refused() {
    let Some(world) = world() else { return };
    for (broken, fault) in [("file-write", "writing"), ("file-read", "reading"), ("network", "connecting to localhost")]
    {
        world.write("../bin/broken", broken);
        let ran = run(&world, "touch ran")
            .fails_with(&format!("in the self-test, {fault}"))
            .fails_with("VERIFICATION_FAILED");
        assert!(ran.code == 125 && !world.has("ran"), "{ran:?}");
        world.realm(&["doctor"]).fails_with("was not refused");
    }
    world.write("../bin/broken", "");
    run(&world, "touch ran").ok();

    write_program(&world, "sandbox-exec", "#!/bin/sh\necho 'sandbox-exec: unbound variable: x' >&2; exit 65");
    run(&world, "true").fails_with("started no sandbox: sandbox-exec: unbound variable");
}

#[test]
fn at_a_terminal_a_denial_comes_from_the_system_log() {
    let Some(world) = world().filter(|_| !lacks(&["script"])) else { return };
    let line = "$R run --settings ../settings.json -- sh -c 'test -t 2 && touch ~/new 2> /dev/null'";
    world
        .program("script", &["-qec", line, "/dev/null"])
        .output()
        .map(Ran::from)
        .unwrap()
        .fails_with("/new is read-only");
}

/// This checks the stand-in as much as the table: a profile that is known to work on a Mac gives the same answers under it.
#[test]
fn sandbox_runtimes_macos_profile_agrees_on_the_same_table() {
    if let Some(peers) = peers().filter(|_| !cannot_run()) {
        check_table(new_world, |world, script| as_srt_on_macos(world, &peers, &[script, "--run"]));
    }
}

#[test]
fn no_operation_or_service_is_allowed_that_sandbox_runtime_keeps_closed() {
    let Some((peers, world)) = peers().zip(world()) else { return };
    let theirs = as_srt_on_macos(&world, &peers, &["true"]).ok();
    write_program(&world, "sandbox-exec", "#!/bin/sh\nprintf %s \"$2\"");
    let ours = run(&world, "true").out;

    let allowed = |profile: &str| -> BTreeSet<String> {
        let rules = profile.split("(allow ").skip(1).map(|rule| rule.split(['(', ')', ';']).next().unwrap());
        let services = profile.split("(global-name ").skip(1).map(|rest| rest.split(')').next().unwrap());
        rules.flat_map(str::split_whitespace).chain(services).map(Into::into).collect()
    };
    let (ours, mut theirs) = (allowed(&ours), allowed(&theirs));
    // It allows this only once something is hidden.
    theirs.insert("file-read-metadata".into());
    assert!(ours.len() > 25 && ours.is_subset(&theirs), "{:?}", ours.difference(&theirs).collect::<Vec<_>>());
}
