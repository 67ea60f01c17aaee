//! A workspace on a mount that has stopped answering. The mount is FUSE, in a mount namespace of the test's own.

use crate::world::*;

/// `../slow` is a FUSE mount, and `stall` stops its server. The workspace itself is on the ordinary disk.
const PRELUDE: &str = r#"
set -u
mkdir ../backing ../slow
bindfs -f -o attr_timeout=$CACHE_SECONDS,entry_timeout=$CACHE_SECONDS ../backing ../slow & server=$!
trap 'kill -KILL $server; $R down --all > /dev/null' EXIT
until mountpoint -q ../slow; do sleep 0.02; done
slow=$(realpath ../slow)
stall() { kill -STOP $server; }
resume() { kill -CONT $server; }
"#;

/// Runs `script` beside the mount, whose folders the kernel remembers for `cache_seconds`. It is `None` when skipped.
fn beside_a_mount(cache_seconds: u32, script: &str) -> Option<Ran> {
    let can_mount = std::fs::File::options().write(true).open("/dev/fuse").is_ok();
    if skips("root", can_mount) || lacks(&["bindfs"]) {
        return None;
    }
    let mut world = World::new().without_image();
    world.set("CACHE_SECONDS", cache_seconds);
    world.write("../script.sh", &format!("{PRELUDE}{script}"));
    Some(world.host("unshare --user --map-root-user --mount bash ../script.sh"))
}

#[test]
fn a_stalled_workspace_gets_a_typed_error_and_holds_up_no_other() {
    let script = r#"
        $R -C $slow exec -- echo before
        stall
        $R -C $slow exec -- echo never & stuck=$!
        $R exec -- echo other
        $R status --all | wc -l
        kill -0 $stuck && echo 'the other workspace did not wait'
        wait $stuck; echo $?
        resume
        $R -C $slow exec -- echo after"#;
    let Some(ran) = beside_a_mount(0, script) else { return };

    assert_eq!(ran.out, "before\nother\n2\nthe other workspace did not wait\n124\nafter\n", "{ran:?}");
    assert!(ran.err.contains("TOOL_TIMEOUT") && ran.err.contains("a mount that has stalled"), "{ran:?}");
}

#[test]
fn a_call_whose_file_work_stalls_gets_a_typed_error() {
    let script = r#"
        echo text > $slow/a
        $R -C $slow up
        stall
        $R -C $slow call read '{"path": "a"}'
        resume
        $R -C $slow call read '{"path": "a"}'"#;
    let Some(ran) = beside_a_mount(600, script) else { return };

    let [_, stalled, read] = ran.out.lines().collect::<Vec<_>>()[..] else { panic!("{ran:?}") };
    assert!(stalled.contains("TOOL_TIMEOUT") && stalled.contains("a mount that has stalled"), "{ran:?}");
    assert!(read.contains(r#""content":"text\n""#), "{ran:?}");
}

#[test]
fn down_all_ends_a_daemon_that_has_a_stalled_workspace() {
    let script = r#"
        $R -C $slow up
        stall
        $R down --all
        $R status --json"#;
    let Some(ran) = beside_a_mount(0, script) else { return };

    assert!(ran.out.contains(r#""daemonPid":null"#), "{ran:?}");
}
