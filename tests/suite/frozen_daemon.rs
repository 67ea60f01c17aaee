//! No client waits for ever on a daemon that has stopped answering, and none gives up on one that is only slow.

use crate::rpc_peer::{RpcPeer, process_figure};
use crate::screen::Screen;
use crate::world::*;
use realm::protocol::VERSION;
use realm::protocol::control::{Greeting, ToClient};
use realm::protocol::limits::{PING_INTERVAL, UNANSWERED_PINGS};
use realm::sys::channel::Channel;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

const UNREACHABLE: &str = "DAEMON_UNREACHABLE";

/// Returns the daemon's process id.
fn freeze_daemon(world: &World) -> u64 {
    let pid = world.status()["daemonPid"].as_u64().unwrap();
    signal(pid, Signal::STOP);
    pid
}

fn spawn(world: &World, arguments: &[&str]) -> Child {
    world.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[track_caller]
fn finish(mut client: Child) -> Ran {
    eventually("the client exits", || client.try_wait().unwrap().is_some());
    client.wait_with_output().unwrap().into()
}

#[test]
fn each_command_reports_a_frozen_daemon_with_a_typed_error() {
    let world = World::new().up();
    let daemon = freeze_daemon(&world);
    let commands: [(&[&str], i32); 11] = [
        (&["exec", "--timeout", "2", "--", "true"], 125),
        (&["shell"], 125),
        (&["history"], 1),
        (&["call", "list"], 1),
        (&["down"], 1),
        (&["restart"], 1),
        (&["status", "--json"], 3),
        (&["status", "--all"], 1),
        (&["state", "--prune"], 1),
        (&["doctor", "--json"], 1),
        // It goes on to print the log, which needs no daemon.
        (&["log"], 0),
    ];
    let clients = commands.map(|(arguments, _)| spawn(&world, arguments));

    for (client, (arguments, exit_status)) in clients.into_iter().zip(commands) {
        let ran = finish(client);
        let printed = format!("{}{}", ran.out, ran.err);
        assert!(printed.contains(UNREACHABLE) && printed.contains("realm down --all"), "{arguments:?}: {ran:#?}");
        assert_eq!(ran.code, exit_status, "{arguments:?}: {ran:#?}");
    }
    signal(daemon, Signal::CONT);
}

#[test]
fn a_long_wait_is_shown_at_a_terminal_and_erased_afterwards() {
    let world = World::new().up();
    world.realm(&["fork", "a"]).ok();
    let Some(screen) = Screen::open(&world) else { return };
    for (command, answer) in [("undo", "nothing to undo"), ("apply a", "nothing")] {
        let daemon = freeze_daemon(&world);
        screen.after(&[&format!("clear; $R {command}"), "Enter"], "realm: waiting: ");
        signal(daemon, Signal::CONT);
        eventually(answer, || screen.text().contains(answer) && !screen.text().contains("waiting"));
    }
}

#[test]
fn a_hook_blocks_the_call_when_the_daemon_is_frozen() {
    let world = World::new().up();
    let daemon = freeze_daemon(&world);
    let event = json!({"toolName": "write", "input": {"path": "a"}, "cwd": world.workspace});

    let answer = Ran::from(feed(world.command(&["omp-hook"]), event.to_string().as_bytes())).json();
    assert_eq!((&answer["block"], &answer["label"]), (&json!(true), &json!("realm disconnected")));
    assert!(answer["reason"].as_str().unwrap().contains(UNREACHABLE), "{answer}");
    signal(daemon, Signal::CONT);
}

#[test]
fn every_pending_mcp_and_acp_call_fails_and_a_later_one_reconnects() {
    let world = World::new().up();
    let (mut mcp, mut acp) = (RpcPeer::start(&world, &["mcp"]), RpcPeer::start(&world, &["acp"]));
    let daemon = freeze_daemon(&world);
    for id in [1, 2] {
        mcp.request(id, "tools/call", json!({"name": "list"}));
        acp.request(id, "_realm/tool", json!({"name": "list"}));
    }

    for id in [1, 2] {
        let (from_mcp, from_acp) = (mcp.receive(), acp.receive());
        assert_eq!([&from_mcp["id"], &from_acp["id"]], [id, id]);
        assert_eq!(from_mcp["result"]["structuredContent"]["error"]["code"], UNREACHABLE);
        assert_eq!(from_acp["result"]["error"]["code"], UNREACHABLE);
    }
    signal(daemon, Signal::CONT);
    assert_eq!(mcp.call_tool("status", json!({}))["state"], "active");
}

#[test]
fn down_all_ends_a_frozen_daemon_and_its_sandbox() {
    let (world, marker) = (World::new(), marker());
    world.inside(&format!("sleep {marker} &")).ok();
    eventually("it runs", || sleepers(&marker) == 1);
    freeze_daemon(&world);

    finish(spawn(&world, &["down", "--all"])).ok();
    assert_eq!(world.status()["daemonPid"], Value::Null);
    eventually("the sandbox has gone", || sleepers(&marker) == 0);
    assert_eq!(world.realm(&["up"]).ok(), "realm active");
}

#[test]
fn a_full_backlog_is_reported_and_down_all_still_ends_the_daemon() {
    let world = World::new().up();
    freeze_daemon(&world);
    // A connection stays in the backlog until it is accepted, even after its client has closed it.
    let address = SocketAddrUnix::new(world.state().join("control.sock")).unwrap();
    let is_refused = || {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).unwrap();
        rustix::net::connect(socket, &address) == Err(rustix::io::Errno::AGAIN)
    };
    assert!((0..70_000).any(|_| is_refused()), "the backlog never filled");

    finish(spawn(&world, &["history"])).fails_with(UNREACHABLE).fails_with("stopped accepting connections");
    finish(spawn(&world, &["down", "--all"])).ok();
    assert_eq!(world.status()["daemonPid"], Value::Null);
}

/// Stands in for a daemon that cannot finish stopping: it answers its first request with a timeout, and ignores SIGTERM.
const STUCK_DAEMON: &str = r#"
import json, signal, socket, struct
signal.signal(signal.SIGTERM, signal.SIG_IGN)
listener = socket.socket(socket.AF_UNIX)
listener.bind("control.sock")
listener.listen()
print("listening", flush=True)
client, _ = listener.accept()
body = json.dumps({"Done": {"id": 1, "outcome": {"Err": {"code": "TOOL_TIMEOUT"}}}}).encode()
client.sendall(struct.pack("<IB", len(body), 0) + body)
signal.pause()
"#;

#[test]
fn down_all_kills_a_daemon_that_answers_but_cannot_stop() {
    if lacks(&["python3"]) {
        return;
    }
    let world = World::new();
    std::fs::create_dir_all(world.state()).unwrap();
    let mut command = world.program("python3", &["-c", STUCK_DAEMON]);
    command.current_dir(world.state());
    let (mut daemon, _) = Server::start(command);

    finish(spawn(&world, &["down", "--all"])).ok();
    assert_eq!(daemon.0.try_wait().unwrap().and_then(|status| status.signal()), Some(libc::SIGKILL));
}

#[test]
fn neither_a_long_silent_command_nor_a_suspended_client_is_taken_for_a_frozen_daemon() {
    let world = World::new();
    let suspended = spawn(&world, &["exec", "--", "sh", "-c", "touch started; until [ -e go ]; do sleep 0.1; done"]);
    eventually("the command runs", || world.has("started"));
    signal(suspended.id().into(), Signal::STOP);

    let longer_than_the_heartbeat = PING_INTERVAL * (UNANSWERED_PINGS + 2);
    world.realm(&["exec", "--timeout", "60", "--", "sleep", &longer_than_the_heartbeat.as_secs().to_string()]).ok();
    signal(suspended.id().into(), Signal::CONT);
    world.inside("touch go").ok();
    finish(suspended).ok();
}

#[test]
fn a_running_command_outlasts_a_pause_of_the_daemon_unless_it_ends_or_is_interrupted() {
    let world = World::new();
    let [mut patient, ending, interrupted] = ["patient", "ending", "interrupted"].map(|name| {
        let script = format!("touch {name}; until [ -e {name}.go ]; do sleep 0.1; done; echo finished");
        let client = spawn(&world, &["exec", "--", "sh", "-c", &script]);
        eventually("the command runs", || world.has(name));
        client
    });
    let daemon = freeze_daemon(&world);

    world.write("ending.go", "");
    signal(interrupted.id().into(), Signal::TERM);
    finish(ending).fails_with(UNREACHABLE);
    finish(interrupted).fails_with(UNREACHABLE);
    std::thread::sleep(PING_INTERVAL * 2);
    assert_eq!(patient.try_wait().unwrap(), None);

    signal(daemon, Signal::CONT);
    world.write("patient.go", "");
    assert_eq!(finish(patient).ok(), "finished");
}

#[test]
fn an_idle_mcp_server_does_not_wake_to_ping() {
    let world = World::new().up();
    let mut mcp = RpcPeer::start(&world, &["mcp"]);
    assert_eq!(mcp.call_tool("exec", json!({"argv": ["true"]}))["exitCode"], 0);
    let is_asleep = || std::fs::read_to_string(format!("/proc/{}/stat", mcp.pid())).unwrap().contains(") S ");
    eventually("it waits for input", is_asleep);

    let wake_ups = || process_figure(mcp.pid(), "voluntary_ctxt_switches");
    let before = wake_ups();
    std::thread::sleep(PING_INTERVAL * 2);
    assert_eq!(wake_ups(), before);
}

#[test]
fn a_peer_of_the_same_release_that_predates_the_protocol_revision_is_a_mismatch() {
    let world = World::new().up();
    let mut channel = Channel::new(UnixStream::connect(world.state().join("control.sock")).unwrap());
    channel.send(&Greeting { version: VERSION.into() }, vec![]).unwrap();
    assert!(matches!(channel.receive_by(None).unwrap().0, ToClient::Mismatch(_)));
}
