//! One table of settings and commands. Every backend, the Node library and sandbox-runtime itself must agree on it.

use crate::servers::web;
use crate::world::*;
use serde_json::{Value, json};

/// Settings in full, as sandbox-runtime requires them.
pub fn settings(world: &World, network: Value, filesystem: Value) {
    let mut all = json!({"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}});
    for (section, given) in [("network", network), ("filesystem", filesystem)] {
        given.as_object().unwrap().iter().for_each(|(key, value)| all[section][key] = value.clone());
    }
    world.write("../settings.json", &all.to_string());
}

pub fn run(world: &World, script: &str) -> Ran {
    world.realm(&["run", "--settings", "../settings.json", "--", "/bin/bash", "-c", script])
}

/// Each row: network settings, filesystem settings, a script, and whether it succeeds.
fn table(port: u16) -> Vec<(Value, Value, String, bool)> {
    let files = |filesystem: Value, script: &str, passes| (json!({}), filesystem, script.to_owned(), passes);
    // sandbox-runtime starts the command before its own proxy is certain to be listening.
    let fetch = |network: Value, passes| {
        (
            network,
            json!({}),
            format!("curl -fsS --retry 4 --retry-connrefused --noproxy '' http://127.0.0.1:{port}/"),
            passes,
        )
    };
    vec![
        files(json!({}), "cat ~/private/a .env && echo x > new && mkdir d && mv new d", true),
        files(json!({}), "echo x > ~/new", false),
        files(json!({"allowWrite": []}), "echo x > new", false),
        files(json!({"allowWrite": ["~/private"]}), "echo x > ~/private/new", true),
        files(json!({"denyRead": ["~/private"]}), "cat ~/private/a", false),
        files(json!({"denyRead": ["~/private"], "allowRead": ["~/private/open"]}), "cat ~/private/open/a", true),
        files(json!({"denyRead": ["**/*.txt"]}), "grep -q a a.txt", false),
        files(json!({"denyWrite": ["a.txt"]}), "echo x > a.txt", false),
        files(json!({"denyWrite": ["absent/file"]}), "mkdir -p absent && echo x > absent/file", false),
        files(json!({}), "echo x > .bashrc", false),
        files(json!({}), "echo x >> .git/config", false),
        files(json!({"allowGitConfig": true}), "git config user.name x", true),
        files(json!({"allowGitConfig": true}), "echo x > .git/hooks/pre-commit", false),
        files(json!({"denyRead": [{"path": "*.txt", "literal": true}]}), "grep -q a a.txt", true),
        files(json!({"denyRead": [{"path": "~/private/[*]", "literal": true}]}), "grep -q a ~/private/'[*]'", false),
        files(json!({"allowWrite": [{"path": "~/private/[*]", "literal": true}]}), "echo x > ~/private/'[*]'", true),
        files(json!({"allowWrite": [{"path": "~/private/*", "literal": true}]}), "echo x > ~/private/a", false),
        files(json!({"denyWrite": [{"path": "new?", "literal": true}]}), "echo x > 'new?'", false),
        files(json!({"denyWrite": [{"path": "new?", "literal": true}]}), "echo x > new1", true),
        fetch(json!({}), false),
        fetch(json!({"default": "deny", "allowedDomains": [format!("127.0.0.1:{port}")]}), true),
        fetch(json!({"allowedDomains": ["127.0.0.1"]}), true),
        fetch(json!({"allowedDomains": ["127.0.0.1"], "deniedDomains": ["*"]}), false),
    ]
}

pub fn check_table(new_world: impl Fn() -> World, passes: impl Fn(&World, &str) -> Ran) {
    for (network, filesystem, script, expected) in table(web()) {
        let world = new_world();
        world.host("git init -q && echo a > a.txt && git add . && git commit -qm first").ok();
        world.host("mkdir -p ~/private/open; echo a | tee .env ~/private/{a,open/a,'[*]'}").ok();
        settings(&world, network, filesystem);
        let ran = passes(&world, &script);
        assert_eq!(ran.code == 0, expected, "{script} under {}: {ran:?}", world.read("../settings.json"));
    }
}
