//! JSON that is small as text but huge as a tree is refused wherever it comes in, and large honest input is not.

use crate::rpc_peer::{RpcPeer, process_figure};
use crate::world::*;
use realm::protocol::Code;
use realm::protocol::control::{Greeting, PROTOCOL_VERSION, ToClient};
use realm::protocol::limits::{JSON_OBJECTS, JSON_VALUES, WRITE_BYTES};
use realm::sys::channel::Channel;
use serde_json::{Value, json};
use std::io::Write;
use std::os::unix::net::UnixStream;

/// About 5 MB of text, which would be over 400 MB as a tree.
const FLOOD: usize = 670_000;

fn small_objects(count: usize) -> String {
    format!("[{}]", vec![r#"{"a":0}"#; count].join(","))
}

/// Its id comes last, as the TypeScript SDK sends it, so a refusal must read past the parameters to find it.
fn request(method: &str, params: &str) -> String {
    format!(r#"{{"method":"{method}","params":{params},"jsonrpc":"2.0","id":7}}"#)
}

fn peak_memory(pid: u64) -> usize {
    process_figure(pid, "VmHWM") << 10
}

#[track_caller]
fn assert_over_the_limit(error: &Value) {
    assert_eq!([&error["code"], &error["causeCode"]], ["SCHEMA_INVALID", "LIMIT_EXCEEDED"], "{error}");
}

#[track_caller]
fn assert_request_refused(response: &Value) {
    assert_eq!([&response["id"], &response["error"]["code"]], [7, -32602], "{response}");
    assert_over_the_limit(&response["error"]["data"]["error"]);
}

#[test]
fn an_mcp_call_of_many_small_objects_is_refused_in_a_small_multiple_of_its_size() {
    let world = World::new().up();
    let mut mcp = RpcPeer::start(&world, &["mcp"]);
    assert_eq!(mcp.call_tool("status", json!({}))["state"], "active");
    let processes = [mcp.pid(), world.status()["daemonPid"].as_u64().unwrap()];
    let peaks_before = processes.map(peak_memory);

    let line = request("tools/call", &format!(r#"{{"name":"read","arguments":{{"path":{}}}}}"#, small_objects(FLOOD)));
    mcp.send_line(&line);
    assert_request_refused(&mcp.receive());
    for (pid, before) in processes.into_iter().zip(peaks_before) {
        let growth = peak_memory(pid) - before;
        assert!(growth < 6 * line.len(), "it grew by {growth} bytes");
    }
    assert_eq!(mcp.call_tool("status", json!({}))["state"], "active");
}

#[test]
fn the_daemon_refuses_such_a_frame_itself_and_goes_on() {
    let world = World::new().up();
    let daemon = world.status()["daemonPid"].as_u64().unwrap();
    let peak_before = peak_memory(daemon);
    let mut stream = UnixStream::connect(world.state().join("control.sock")).unwrap();
    let mut channel = Channel::new(stream.try_clone().unwrap());
    channel.send(&Greeting { version: PROTOCOL_VERSION.into() }, vec![]).unwrap();

    let call =
        format!(r#"{{"name":"read","input":{{"path":{}}},"attach":false,"stream":false}}"#, small_objects(FLOOD));
    let frame = format!(r#"{{"Request":{{"id":1,"folder":"/","request":{{"Tool":{call}}}}}}}"#);
    stream.write_all(&[&(frame.len() as u32).to_le_bytes()[..], &[0], frame.as_bytes()].concat()).unwrap();
    let (ToClient::Done { outcome: Err(error), .. }, _) = channel.receive_by(None).unwrap() else { panic!("no error") };
    assert_eq!(error.code, Code::SchemaInvalid);
    assert!(error.summary().contains(&format!("{JSON_OBJECTS} objects")), "{error}");
    let growth = peak_memory(daemon) - peak_before;
    assert!(growth < 6 * frame.len(), "it grew by {growth} bytes");
    world.inside("true").ok();
}

#[test]
fn acp_refuses_such_a_request_and_such_a_slash_command() {
    let world = World::new();
    let mut acp = RpcPeer::start(&world, &["acp"]);
    let objects = small_objects(JSON_OBJECTS + 1);
    acp.send_line(&request("_realm/tool", &format!(r#"{{"name":"read","input":{{"path":{objects}}}}}"#)));
    assert_request_refused(&acp.receive());

    acp.request(1, "session/new", json!({"cwd": world.workspace}));
    let session = acp.receive()["result"]["sessionId"].take();
    assert_eq!(acp.receive()["params"]["update"]["sessionUpdate"], "available_commands_update");
    for text in [format!(r#"/read {{"path":{objects}}}"#), format!("/exec{}", " a".repeat(JSON_VALUES))] {
        acp.request(2, "session/prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}));
        let reply = acp.receive()["params"]["update"]["content"]["text"].take();
        assert!(reply.as_str().unwrap().contains("JSON values or"), "{reply}");
        assert_eq!(acp.receive()["result"]["stopReason"], "end_turn");
    }
}

#[test]
fn call_hooks_and_settings_files_refuse_it_too() {
    let world = World::new().up();
    let input = format!(r#"{{"path":{}}}"#, small_objects(JSON_OBJECTS + 1));
    let fed = |arguments: &[&str], input: &str| Ran::from(feed(world.command(arguments), input.as_bytes())).json();
    assert_over_the_limit(&fed(&["call", "read", "-"], &input)["error"]);

    world.write("../policy.json", &input);
    assert_over_the_limit(&world.realm(&["policy", "check", "--json", "../policy.json"]).json()["error"]);

    let claude = fed(&["hook", "claude-code"], &format!(r#"{{"tool_name":"Read","tool_input":{input},"cwd":"."}}"#));
    assert_eq!(claude["hookSpecificOutput"]["permissionDecision"], "deny");
    let omp = |input: &str| fed(&["omp-hook"], &format!(r#"{{"toolName":"write","input":{input},"cwd":"."}}"#));
    assert_eq!(omp(r#"{"path":"a"}"#)["block"], false);
    for (input, code) in [
        (json!({"path": "xd://read", "content": input}).to_string(), "SCHEMA_INVALID"),
        (input, "SCHEMA_INVALID"),
        // Omp might cut this path at any of its colons.
        (json!({"path": "a:".repeat(10_000)}).to_string(), "LIMIT_EXCEEDED"),
    ] {
        let answer = omp(&input);
        assert!(answer["block"] == true && answer["reason"].as_str().unwrap().contains(code), "{answer}");
    }
}

#[test]
fn the_largest_write_and_the_longest_argv_still_work_over_mcp() {
    let world = World::new();
    let mut mcp = RpcPeer::start(&world, &["mcp"]);
    let written = mcp.call_tool("write", json!({"path": "large", "content": "x".repeat(WRITE_BYTES)}));
    assert_eq!(written["bytes"], WRITE_BYTES);

    let mut argv = vec!["sh", "-c", "echo $#"];
    argv.resize(65_536, "a");
    assert_eq!(mcp.call_tool("exec", json!({"argv": argv}))["stdout"], "65532\n");
}

#[test]
fn the_acp_proxy_passes_on_what_it_need_not_read_and_refuses_what_it_must() {
    let world = World::new();
    // With `cat` as the agent, each line that the editor sends comes back as a message from the agent.
    let mut proxy = RpcPeer::start(&world, &["acp", "--", "cat"]);
    let params = format!(r#"{{"content":{}}}"#, small_objects(JSON_OBJECTS + 1));
    let prompt = request("session/prompt", &params);
    proxy.send_line(&prompt);
    assert!(proxy.receive_line() == prompt);

    for method in ["session/new", "fs/write_text_file"] {
        proxy.send_line(&request(method, &params));
        assert_request_refused(&proxy.receive());
    }
}
