//! What one command costs, on each way in.

use crate::{Bench, medians, row, row_without_target, timed};
use serde_json::json;

const BWRAP: &str = "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp true";

impl Bench {
    pub fn commands(&self) {
        std::fs::write(
            self.root.join("event"),
            json!({"toolName": "write", "input": {"path": "a"}, "cwd": "."}).to_string(),
        )
        .expect("a file");
        std::fs::write(self.root.join("open.json"), r#"{"filesystem": {"allowWrite": ["."]}}"#).expect("a file");
        let each = |line: &'static str| move || self.run("small", line);
        let mut hook = || {
            let mut command = self.command("small", "realm omp-hook");
            command.stdin(std::fs::File::open(self.root.join("event")).expect("the event"));
            timed(|| assert!(command.status().expect("the hook").success()))
        };
        self.run("small", "realm up");
        let [bare, mcp] = medians(1000, [&mut each("true"), &mut self.mcp("small")]);
        row("warm `exec` of `true` over MCP", mcp, "bare spawn", bare, 1.5);
        let [bare, hook] = medians(500, [&mut each("true"), &mut hook]);
        row("`realm omp-hook`", hook, "bare spawn", bare, 2.5);
        let [bwrap, exec] = medians(300, [&mut each(BWRAP), &mut each("realm exec -- true")]);
        row("warm `realm exec -- true`", exec, "bubblewrap", bwrap, 0.6);
        let others = self.sandboxes().into_iter().filter(|(name, _)| *name != "bubblewrap").collect();
        self.beside_peers("the same", exec, 9, others, |peer| self.try_run("small", &format!("{peer} true")));
        if let Ok(peers) = std::env::var("REALM_TEST_PEERS") {
            let line = format!("{peers}/node_modules/.bin/codex sandbox -- true");
            let [codex] = medians(9, [&mut || self.try_run("small", &line)]);
            row_without_target("the same", exec, "`codex sandbox`", codex);
        }
        let [bwrap, run] = medians(100, [&mut each(BWRAP), &mut each("realm run --settings ../open.json -- true")]);
        row("`realm run -- true`", run, "bubblewrap", bwrap, 2.0);
        std::fs::write(self.root.join("closed.json"), r#"{"filesystem": {}}"#).expect("a file");
        let [bwrap, closed] =
            medians(100, [&mut each(BWRAP), &mut each("realm run --settings ../closed.json -- true")]);
        row("the same, with the project read-only", closed, "bubblewrap", bwrap, 2.0);
        let [bwrap, cold] = medians(21, [&mut each(BWRAP), &mut || self.cold_up("small")]);
        row("cold `realm up`, daemon start included", cold, "bubblewrap", bwrap, 5.0);
    }

    /// A project's policy with 20 rules, and 10 grants.
    pub fn layers(&self) {
        self.tree("layered", 20);
        self.run("layered", "sh -c 'git init -q; mkdir .realm'");
        let denied = Vec::from_iter((0..10).map(|n| format!("private{n}")));
        let hosts = Vec::from_iter((0..10).map(|n| json!({"host": format!("host{n}.example.com")})));
        let policy = json!({"filesystem": {"denyRead": denied}, "egressAllow": hosts});
        std::fs::write(self.root.join("layered/.realm/policy.json"), policy.to_string()).expect("a file");
        self.run("layered", "realm trust");
        for n in 0..10 {
            self.tree(&format!("granted{n}"), 1);
            self.run("layered", &format!("realm grant read ../granted{n}"));
        }
        let exec = |folder| move || self.run(folder, "realm exec -- true");
        let [plain, layered] = medians(500, [&mut exec("small"), &mut exec("layered")]);
        row("warm `realm exec -- true`, 20 project rules and 10 grants", layered, "no layers", plain, 1.03);
        self.run("layered", "realm down");
    }

    pub fn podman(&self) {
        let Ok(image) = std::env::var("REALM_TEST_IMAGE") else { return };
        let config = self.root.join("own/realm/config.json");
        self.run("small", "realm down --all");
        std::fs::create_dir_all(self.root.join("own/realm")).expect("a folder");
        std::fs::write(&config, json!({"backend": "podman", "image": image}).to_string()).expect("a file");
        self.run("small", "realm up");
        let owner = realm::protocol::text::sha256(self.root.join("own/realm").as_os_str().as_encoded_bytes());
        let podman = "podman --log-level=error";
        let name = self.output(".", &format!("{podman} ps --quiet --filter label=realm.owner={}", &owner[..20]));
        let mut peer = || self.run("small", &format!("{podman} exec {} /bin/true", name.trim()));
        let [peer, exec] = medians(41, [&mut peer, &mut || self.run("small", "realm exec -- true")]);
        row("warm `realm exec -- true` on Podman", exec, "`podman exec`", peer, 1.0 / 20.0);
        self.run("small", "realm down --all");
        std::fs::remove_file(config).expect("a file");
    }
}
