//! A test's end of the standard input and output of `realm mcp` or `realm acp`.

use crate::world::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Stdio};

pub struct RpcPeer {
    server: Server,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl RpcPeer {
    pub fn start(world: &World, arguments: &[&str]) -> Self {
        let mut command = world.command(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        Self { server: Server(child), input, output }
    }

    pub fn pid(&self) -> u64 {
        self.server.0.id().into()
    }

    pub fn send_line(&mut self, line: &str) {
        self.input.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn request(&mut self, id: u64, method: &str, params: Value) {
        self.send_line(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string());
    }

    pub fn receive_line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn receive(&mut self) -> Value {
        serde_json::from_str(&self.receive_line()).unwrap()
    }

    /// Calls a tool over MCP, and returns its result or its error.
    pub fn call_tool(&mut self, name: &str, arguments: Value) -> Value {
        self.request(0, "tools/call", json!({"name": name, "arguments": arguments}));
        self.receive()["result"]["structuredContent"].take()
    }
}

/// A number from `/proc/PID/status`.
pub fn process_figure(pid: u64, key: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let row = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap();
    row.split_whitespace().next().unwrap().parse().unwrap()
}
