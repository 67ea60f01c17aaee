//! An imitation of WSL2's documented differences. No test has run on WSL itself.

use crate::stock_kernel::check_connections;
use crate::world::*;
use serde_json::json;

/// Runs its arguments under a seccomp listener that pauses no call, as WSL's first process does in mirrored networking.
const WITH_LISTENER: &str = r#"
import ctypes, os, platform, struct, subprocess, sys, time
libc = ctypes.CDLL(None, use_errno=True)
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
assert libc.prctl(38, 1, 0, 0, 0) == 0
call = {"x86_64": 317, "aarch64": 277}[platform.machine()]
assert libc.syscall(call, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))) >= 0
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print("started", flush=True)
time.sleep(600)
"#;

/// Gives a private mount namespace WSL's folders, with a server on each socket.
const AS_WSL: &str = r#"
set -e
mount -t tmpfs none /run && mount -t tmpfs none /mnt
mkdir -p /run/WSL /run/app /mnt/wslg/.X11-unix /mnt/wsl/docker-desktop
for socket in /run/WSL/8_interop /run/app/socket /mnt/wslg/.X11-unix/X0 /mnt/wsl/docker-desktop/api; do
  # Bound by a relative path, it is not in the host's table under its own, like one of another distribution.
  (cd "${socket%/*}" && exec socat "UNIX-LISTEN:${socket##*/},fork" 'SYSTEM:echo reached') > /dev/null 2>&1 &
  servers="$servers $!"
  until [ -S "$socket" ]; do sleep 0.01; done
done
trap 'kill $servers; $R down --all > /dev/null' EXIT
set +e
"#;

#[test]
fn with_the_listener_taken_the_proxy_works_and_the_rest_is_said_not_to() {
    if lacks(&["curl", "python3"]) {
        return;
    }
    let world = World::new().without_image();
    let _listener = Server::start(world.program("python3", &["-c", WITH_LISTENER, &binary(), "up"]));
    check_connections(&world, Some("another seccomp listener"));
}

#[test]
fn no_setting_or_grant_opens_the_way_to_windows() {
    if lacks(&["socat"]) {
        return;
    }
    let world = World::new().without_image();
    world.write("../all.json", &json!({"network": {"allowAllUnixSockets": true}}).to_string());
    world.write("../named.json", &json!({"network": {"allowUnixSockets": ["/run/WSL"]}}).to_string());
    world.write("../none.json", &json!({"network": {}}).to_string());
    let after = |line: &str| world.in_mount_namespace(&format!("{AS_WSL}\n{line}"));
    let connect = |settings: &str, socket: &str| {
        after(&format!("$R run --settings ../{settings}.json -- socat -u UNIX-CONNECT:{socket} -"))
    };
    assert_eq!(connect("all", "/run/app/socket").ok(), "reached");
    assert_eq!(connect("all", "/mnt/wslg/.X11-unix/X0").ok(), "reached");
    connect("all", "/run/WSL/8_interop").fails_with("(rule not-visible); no setting allows it");
    connect("all", "/mnt/wsl/docker-desktop/api").fails_with("(rule host-socket)");
    connect("none", "/mnt/wslg/.X11-unix/X0").fails_with("(rule host-socket)");
    connect("named", "/run/WSL/8_interop").fails_with("would give the sandbox the whole host");
    after("$R exec -- socat -u UNIX-CONNECT:/run/WSL/8_interop -").fails_with("any program on Windows");
    after("$R grant socket /run/WSL/8_interop").fails_with("any program on Windows");
    assert!(after("$R doctor").ok().contains("under WSL2"));
}

#[test]
fn a_windows_drive_on_path_is_not_shown() {
    let drive = std::env::var("REALM_TEST_WINDOWS_DRIVE");
    if skips("vm", drive.is_ok()) {
        return;
    }
    let (drive, mut world) = (tempfile::tempdir_in(drive.unwrap()).unwrap(), World::new());
    world.host(&format!("cp /bin/true {}/tool.exe", drive.path().display())).ok();
    world.search_first(&[drive.path().into()]);
    world.in_mount_namespace("$R exec -- tool.exe").ok();
    world
        .in_mount_namespace("mount -t tmpfs none /run && mkdir /run/WSL && $R exec -- tool.exe")
        .fails_with("command not found");
}

#[test]
fn a_windows_programs_failure_is_explained() {
    let complaint = "echo '<3>WSL (9 - ) ERROR: UtilBindVsockAnyPort:307: socket failed 1' >&2; exit 1";
    World::new().inside(complaint).fails_with("cannot start a Windows program").fails_with("run it on the host");
}

#[test]
fn where_case_is_ignored_guards_are_not_reported_as_enforced() {
    let folder = std::env::var("REALM_TEST_CASEFOLD");
    if skips("vm", folder.is_ok()) {
        return;
    }
    let folder = tempfile::tempdir_in(folder.unwrap()).unwrap();
    let (world, usual) = (World::at(folder.path().join("work").to_str().unwrap()), World::new().up());
    assert!(world.inside("true").err.contains("ignores the case of letters"));
    for name in ["hidden-paths", "protected-paths"] {
        assert_eq!(
            (&world.protection(name)["status"], &usual.protection(name)["status"]),
            (&json!("unavailable"), &json!("enforced"))
        );
    }
    world.policy(json!({"mode": "fail-closed"}));
    world.inside("touch ran").fails_with("ignores the case of letters");
    assert!(!world.has("ran"));
}
