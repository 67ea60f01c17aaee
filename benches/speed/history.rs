//! Large workspaces, and what recording them costs.

use crate::{Bench, medians, row, row_without_target};

impl Bench {
    pub fn large(&self) {
        for (name, files) in [("10,000", 10_000), ("100,000", 100_000)] {
            self.tree(name, files);
            self.run(".", &format!("cp -a {name} {name}-copy"));
            self.run(name, "realm up");
            let (twin, off) = (format!("{name}-copy"), "realm --policy ../off.json exec -- true");
            let exec = |folder| move || self.run(folder, "realm exec -- true");
            let [small, large, without] =
                medians(300, [&mut exec("small"), &mut exec(name), &mut || self.run(&twin, off)]);
            row(&format!("`realm exec -- true`, {name} files"), large, "20 files", small, 1.1);
            row(&format!("`realm exec -- true`, {name} files"), large, "history off", without, 1.1);
            let change = |folder| move || self.run(folder, "realm exec -- sh -c 'echo $$ > changed'");
            let [small, large] = medians(100, [&mut change("small"), &mut change(name)]);
            row(&format!("a command that changes one of {name} files"), large, "20 files", small, 1.1);
            self.run(&twin, "realm down");
            self.notes.borrow_mut().push(format!(
                "Daemon that has checkpointed {name} files: {:.1} MiB.",
                self.proc_sum(&self.status(), "status", "VmRSS") / 1024.0
            ));
        }

        // The command waits for history to catch up, so nothing is still at work when `find` next runs.
        let mut waits = Vec::new();
        let mut again = || {
            let up = self.cold_up("100,000");
            waits.push(self.run("100,000", "realm exec -- true"));
            up
        };
        let [find, again] = medians(9, [&mut || self.run("100,000", "find ."), &mut again]);
        let [wait] = medians(waits.len(), [&mut || waits.pop().expect("a time")]);
        self.notes.borrow_mut().push(format!("A command straight after that `up` took {:.0} ms.", wait * 1e3));
        row("`realm up` again, 100,000 files", again, "`find`", find, 2.0);
    }

    /// Leaves `folder` with no history, and the disk with nothing to write back.
    fn afresh(&self, folder: &str, litter: &str) {
        self.run(folder, "realm state --forget");
        self.run(".", &format!("sh -c 'rm -rf {litter} peer-home/.local peer-home/.nono; sync'"));
    }

    pub fn first_command(&self) {
        self.tree("100,000", 100_000);
        let trial = |folder, line: &str| {
            self.afresh("100,000", "copy");
            self.try_run(folder, line)
        };
        let [copy, first] =
            medians(3, [&mut || trial(".", "cp -a 100,000 copy"), &mut || trial("100,000", "realm exec -- true")]);
        row("first command in a new project of 100,000 files", first, "`cp -a`", copy, 0.33);
        let recorders = Vec::from_iter(self.nono_with_rollback());
        self.beside_peers("the same", first, 1, recorders, |peer| trial("100,000", &format!("{peer} true")));
    }

    pub fn unpacking(&self) {
        self.tree("20,000", 20_000);
        self.tree("unpack", 1);
        self.run(".", "tar -cf files.tar 20,000");
        let unpack = |prefix: &str| {
            self.afresh("unpack", "unpack/20,000");
            self.try_run("unpack", &format!("{prefix} true"));
            self.try_run("unpack", &format!("sh -c '{prefix} tar --no-same-owner -x < ../files.tar'"))
        };
        let (recorded, unrecorded) = ("../realm exec --", "../realm --policy ../off.json exec --");
        let [outside, inside, without] =
            medians(7, [&mut || unpack(""), &mut || unpack(recorded), &mut || unpack(unrecorded)]);
        row("unpacking 20,000 files, until the call returns", inside, "outside", outside, 1.3);
        let peers = self.sandboxes().into_iter().chain(self.nono_with_rollback());
        self.beside_peers("the same", inside, 3, peers.collect(), unpack);
        row_without_target("the same, with history off", without, "outside", outside);
    }

    pub fn undo(&self) {
        self.tree("undone", 100_000);
        let commit = "git -c user.name=a -c user.email=a@b.test -c gc.auto=0 -c maintenance.auto=0 commit -qm a";
        // Git reads a file again for as long as it is no older than the index.
        self.run(
            "undone",
            &format!("sh -c 'git init -q && git add . && {commit} && git gc -q && sleep 1 && git status'"),
        );
        self.run("undone", "sh -c '../realm exec -- true; sync'");
        let mut undo = || {
            self.run("undone", "realm exec -- sh -c 'echo more >> d0/e0/f0.txt'");
            self.run("undone", "realm undo")
        };
        let [status, undo] = medians(15, [&mut || self.run("undone", "git status"), &mut undo]);
        row("undo of one file among 100,000", undo, "`git status`", status, 1.0);
        self.run("undone", "realm down");
        self.beside_peers("the same", undo, 1, Vec::from_iter(self.nono_with_rollback()), |peer| {
            self.afresh("undone", "");
            self.try_run("undone", &format!("{peer} sh -c 'echo more >> d0/e0/f0.txt'"));
            let session = self.output(".", "ls peer-home/.local/state/nono/rollbacks");
            self.try_run("undone", &format!("{} rollback restore --snapshot 0 {}", self.nono(), session.trim()))
        });
    }
}
