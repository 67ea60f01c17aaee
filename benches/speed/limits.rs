//! What a command costs with ten times the usual number of things, and how soon one past a limit is answered.

use crate::{Bench, medians, timed};
use std::process::Stdio;

const COMMAND: &str = "$R exec -- true";

/// What there is much of, the script that makes it, and the command that is timed.
const TENFOLD: [(&str, &str, &str); 9] = [
    ("nothing", "true", COMMAND),
    ("100 grants", "for n in $(seq 100); do mkdir ~/g$n; $R grant read ~/g$n; done", COMMAND),
    (
        "30 secrets",
        "for n in $(seq 30); do echo made-up-$n > ~/s$n; $R secret add S$n --host a$n.test --from-file ~/s$n; done",
        COMMAND,
    ),
    (
        "100 dotenv files of 300 keys",
        "for n in $(seq 100); do mkdir $n; seq -f KEY%g=made-up 300 > $n/.env; done",
        COMMAND,
    ),
    ("1,000 hidden files", "for n in $(seq 1000); do mkdir $n; echo key > $n/id_rsa; done", COMMAND),
    ("100 held changes", "$R exec -- sh -c 'for n in $(seq 100); do mkdir $n; echo a > $n/.envrc; done'", "$R held"),
    ("3,000 entries", "for n in $(seq 3000); do $R exec -- sh -c \"echo $n > a\"; done", "$R undo"),
    ("30 forks", "for n in $(seq 30); do $R fork f$n; done", "$R forks"),
    (
        "10,000 files of an agent's",
        r#"mkdir ~/.a; (cd ~/.a; seq 10000 | xargs touch); echo '{"command": ["true"], "copy": ["~/.a"]}' > $AGENT"#,
        "$R agent a",
    ),
];

/// What is too much, the script that makes it, the command that meets it, and what that has to say.
const TOO_MUCH: [(&str, &str, &str, &str); 15] = [
    ("a policy of 10 MiB", "truncate -s 10M ~/p.json", "$R policy check ~/p.json", "SCHEMA_INVALID"),
    ("a project's policy of 10 MiB", "mkdir .realm; truncate -s 10M .realm/policy.json", COMMAND, "SCHEMA_INVALID"),
    (
        "a call with 1,400,000 JSON values",
        "seq -s, 1400000 | sed 's/.*/[&]/' > ~/in",
        "$R call read - < ~/in",
        "131072",
    ),
    ("a call of 240 MiB", "truncate -s 240M ~/in", "$R call read - < ~/in", "LIMIT_EXCEEDED"),
    ("reading 10 GiB", "truncate -s 10G a; $R up", r#"$R call read '{"path": "a"}'"#, "LIMIT_EXCEEDED"),
    ("deleting 10 GiB", "truncate -s 10G a; $R up", "$R exec -- rm a", "cannot take this back"),
    ("grant 257", "for n in $(seq 256); do $R grant env V$n; done", "$R grant env LAST", "LIMIT_EXCEEDED"),
    (
        "secret 65",
        "for n in $(seq 64); do $R secret add S$n --host a.test --from-env HOME; done",
        "$R secret add LAST --host a.test --from-env HOME",
        "LIMIT_EXCEEDED",
    ),
    ("fork 33", "for n in $(seq 32); do $R fork f$n; done", "$R fork last", "LIMIT_EXCEEDED"),
    ("20,000 files to hide", "seq -f .env.%g 20000 | xargs touch", COMMAND, "LIMIT_EXCEEDED"),
    ("a dotenv file of 2 MiB", "seq -f KEY%g=made-up 130000 > .env", "$R exec -- cat .env", "rule credential"),
    ("an `.envrc` of 160 MiB", "$R up", "$R exec -- truncate -s 160M .envrc", "rule protected"),
    ("an `.npmrc` of 10 MiB", "truncate -s 10M ~/.npmrc", COMMAND, ".npmrc"),
    (
        "an agent's settings of 640 MiB",
        r#"truncate -s 640M ~/.a.json; echo '{"command": ["true"], "copy": [{"path": "~/.a.json"}]}' > $AGENT"#,
        "$R agent a",
        "SCHEMA_INVALID",
    ),
    (
        "a conflict in a file of 40 MiB",
        "seq 5000000 > a; $R --fork f exec -- sh -c 'echo x >> a'; sed -i 1d a; $R up",
        "$R apply f",
        "APPLY_CONFLICT",
    ),
];

impl Bench {
    pub fn limits(&self) {
        println!("\n| With | Command | Time |\n|---|---|--:|");
        for (name, make, command) in TENFOLD {
            self.in_new_project(make, |run| {
                let [seconds] = medians(9, [&mut || timed(|| assert!(run(command).0, "{name}"))]);
                println!("| {name} | `{}` | {:.0} ms |", command.replace("$R", "realm"), seconds * 1e3);
            });
        }
        println!("\n| Past a limit | Answered in |\n|---|--:|");
        for (name, make, command, words) in TOO_MUCH {
            self.in_new_project(make, |run| {
                let mut said = String::new();
                let seconds = timed(|| said = run(command).1);
                assert!(said.contains(words), "{name}: {said}");
                println!("| {name} | {:.0} ms |", seconds * 1e3);
            });
        }
    }

    /// `measure` is given what runs a script there, and returns whether it succeeded and what it printed.
    fn in_new_project(&self, make: &str, measure: impl FnOnce(&dyn Fn(&str) -> (bool, String))) {
        let home = self.root.join("limited");
        let agents = home.join(".config/realm/agents");
        std::fs::create_dir_all(home.join("project")).and_then(|()| std::fs::create_dir_all(&agents)).expect("folders");
        let run = |script: &str| {
            let mut command = self.command("limited/project", "bash -ec");
            command.arg(format!("exec 2>&1; {script}")).env_clear().env("PATH", "/usr/bin:/bin").env("HOME", &home);
            command.env("R", self.root.join("realm")).env("AGENT", agents.join("a.json"));
            let output = command.stdout(Stdio::piped()).output().expect("bash");
            (output.status.success(), String::from_utf8_lossy(&output.stdout).into_owned())
        };
        let (is_made, said) = run(make);
        assert!(is_made, "{make}: {said}");
        measure(&run);
        run("$R down --all");
        realm::sys::dir::remove_tree(&home).expect("to clean up");
    }
}
