//! The Node library, beside Node's own `spawn` and sandbox-runtime's library.

use super::{Bench, row};
use serde_json::Value;
use std::process::Stdio;

impl Bench {
    pub fn library(&self) {
        let Ok(peers) = std::env::var("REALM_TEST_PEERS") else { return };
        let checkout = env!("CARGO_MANIFEST_DIR");
        let mut node = self.command("small", "node");
        node.args([format!("{checkout}/benches/speed/library.mjs"), format!("{checkout}/sdk/index.js")]);
        node.arg(format!("{peers}/node_modules/@anthropic-ai/sandbox-runtime/dist/index.js"));
        node.env("PATH", format!("{}:{}", self.root.display(), std::env::var("PATH").unwrap_or_default()));
        let output = node.stdout(Stdio::piped()).stderr(Stdio::inherit()).output().expect("node");
        let medians: Value = serde_json::from_slice(&output.stdout).expect("the medians");
        let [spawn, exec, wrapped, srt] =
            ["spawn", "exec", "wrapped", "srt"].map(|name| medians[name].as_f64().expect(name));
        row("warm `exec` of `true` through the Node library", exec, "Node's `spawn`", spawn, 1.5);
        row("the same", exec, "`srt`'s library", srt, 1.0);
        row("`wrapWithSandbox` and its command", wrapped, "`srt`'s library", srt, 1.0);
    }
}
