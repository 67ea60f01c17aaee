//! Making a fork, building in one, and applying its work.

use crate::{Bench, medians, row, row_without_target};

const ROUNDS: usize = 5;
const SOURCE_FILES: usize = 10_000;
const DEPENDENCY_FILES: usize = 90_000;
const MOST_OF_A_COPY: f64 = 0.15;

impl Bench {
    fn project_to_fork(&self) {
        self.tree("forked/src", SOURCE_FILES);
        self.tree("forked/node_modules", DEPENDENCY_FILES);
        self.run("forked", "sh -c 'git init -q -b main; echo node_modules > .gitignore'");
        self.run("forked", "realm up");
    }

    pub fn using_forks(&self) {
        self.project_to_fork();
        self.applying_forks();
        self.building_in_a_fork();
    }

    /// Nothing is removed between rounds, since ext4 is slow to make files where it has just freed some.
    pub fn making_forks(&self) {
        self.project_to_fork();
        let settled = |folder, line: String| {
            self.run(".", "sync");
            self.run(folder, &line)
        };
        let fork = |name: String| {
            let seconds = settled("forked", format!("realm --fork {name} exec -- true"));
            self.run("forked", &format!("realm --fork {name} down"));
            seconds
        };
        let first = fork("first".into());
        let before = self.mib("own/realm");
        let (mut copies, mut forks) = (0.., 0..);
        let mut copy = || settled(".", format!("cp -a forked copy{}", copies.next().expect("a number")));
        let [copy, second] =
            medians(ROUNDS, [&mut copy, &mut || fork(format!("f{}", forks.next().expect("a number")))]);
        row_without_target("a first fork of 100,000 files, to its first command", first, "`cp -a`", copy);
        row("a second fork, to its first command", second, "`cp -a`", copy, MOST_OF_A_COPY);

        let (each, whole) = ((self.mib("own/realm") - before) / ROUNDS as f64, self.mib("copy0"));
        let verdict = if each / whole <= MOST_OF_A_COPY { "met" } else { "**missed**" };
        println!(
            "| its disk, history included | {each:.0} MiB | `cp -a` | {whole:.0} MiB | {:.3} | {MOST_OF_A_COPY:.3} | {verdict} |",
            each / whole
        );
    }

    fn applying_forks(&self) {
        let apply = |folder| {
            self.run(folder, "realm up");
            move || {
                self.run(folder, "realm --fork f0 exec -- sh -c 'echo line >> edited'");
                self.run(folder, "realm apply f0")
            }
        };
        let [small, large] = medians(21, [&mut apply("small"), &mut apply("forked")]);
        row_without_target("`realm apply` of one file, among 100,000", large, "among 20", small);
        self.run("small", "realm drop --force f0");
    }

    /// The fork shares `target`, which the first build has made large enough.
    fn building_in_a_fork(&self) {
        const BUILD: &str = "cargo build -q --offline -p httparse -p mio -p similar";
        self.run(".", &format!("git -c advice.detachedHead=false clone -q '{}' built", env!("CARGO_MANIFEST_DIR")));
        self.run("built", &format!("realm exec -- {BUILD}"));
        self.tree("built/target/padding", 1000);
        let build = |realm: &'static str| {
            move || {
                self.run("built", &format!("{realm} exec -- cargo clean -q --offline -p httparse -p mio -p similar"));
                self.run("built", &format!("{realm} exec -- {BUILD}"))
            }
        };
        let [in_fork, in_workspace] = medians(7, [&mut build("realm --fork a"), &mut build("realm")]);
        row("`cargo build` in a fork", in_fork, "in the workspace", in_workspace, 1.1);
    }

    fn mib(&self, folder: &str) -> f64 {
        // An overlay's work folder is closed, which `du` complains of.
        let listed = self.output(".", &format!("sh -c 'du -sk {folder} 2> /dev/null'"));
        listed.split_whitespace().next().and_then(|kib| kib.parse::<f64>().ok()).expect("a size") / 1024.0
    }
}
