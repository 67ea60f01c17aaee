//! Git and builds, inside and outside.

use crate::{Bench, medians, row};

impl Bench {
    /// The medians of `script` inside and outside. It reports the time itself, which leaves Realm's own start-up aside.
    fn inside_and_outside(&self, folder: &str, script: &str, rounds: usize) -> [f64; 2] {
        let time = |prefix: &str| -> f64 {
            let line = format!(
                "{prefix} bash -c 's=$EPOCHREALTIME; {script} >/dev/null && echo $(( ${{EPOCHREALTIME/./}} - ${{s/./}} ))'"
            );
            self.output(folder, &line).trim().parse::<f64>().expect(script) / 1e6
        };
        medians(rounds, [&mut || time("realm exec --"), &mut || time("")])
    }

    pub fn git(&self) {
        self.tree("repository", 50_000);
        let commit = "git -c user.name=a -c user.email=a@b.test -c gc.auto=0 commit -qam a";
        self.run("repository", &format!("sh -c 'git init -q -b main && git add . && {commit}'"));
        self.run("repository", &format!("sh -c 'git switch -qc other && sed -i s/^/x/ d0/*/* && {commit}'"));
        // Git reads a file again for as long as it is no older than the index.
        self.run("repository", "sh -c 'git switch -q main && sleep 1 && git status'");
        self.run("repository", "realm exec -- true");
        let [inside, outside] = self.inside_and_outside("repository", "git status", 51);
        row("`git status`, 50,000 files", inside, "outside", outside, 1.05);
        // Going there and back gives both sides the same work.
        let switches = "git switch -q other && git switch -q main";
        let [inside, outside] =
            self.inside_and_outside("repository", &format!("sync; s=$EPOCHREALTIME; {switches}"), 21);
        row("a branch switch that changes 1,000 of 50,000 files", inside / 2.0, "outside", outside / 2.0, 1.05);
        let [inside, outside] = self.inside_and_outside("repository", switches, 21);
        row("the same, straight after another switch", inside / 2.0, "outside", outside / 2.0, 1.05);
    }

    pub fn builds(&self) {
        self.run(".", &format!("git clone -q '{}' project", env!("CARGO_MANIFEST_DIR")));
        let build = "rm -rf target; cargo build -q --offline -p httparse -p mio";
        let [inside, outside] = self.inside_and_outside("project", build, 15);
        row("`cargo build` of two dependencies", inside, "outside", outside, 1.03);
    }
}
