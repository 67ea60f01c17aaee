//! Undo, revert, accept, apply, and the conversion of the first release's history.

use super::{Fault, Operation, SECRET, quietly};
use crate::upgrade::upgraded;
use crate::world::*;
use std::collections::BTreeSet;
use std::process::Child;

const FILL: &str = "mkdir d; for n in $(seq 20); do seq $n 3000 > d/$n; done; mkdir folder; echo in > folder/file";
const CHANGE: &str = "sed -i s/^2000$/changed/ d/*; rm d/1; seq 9 > d/new; mv folder renamed";
const MINE: &str = "echo mine > mine; echo mine >> d/2";
/// One line for each file, with its checksum.
const LISTING: &str = "find . -type f -exec cksum {} + | sort";

/// A command that takes the tree from one listing to another.
struct Change {
    world: World,
    command: &'static str,
    /// What finishes it, wherever it has stopped.
    retry: &'static str,
    before: String,
    after: String,
}

fn project() -> World {
    let world = World::new();
    world.write(".env", &format!("TOKEN={SECRET}\n"));
    world.host(FILL).ok();
    world
}

/// `script` makes the wanted tree of a copy of the present one.
fn change(world: World, [command, retry]: [&'static str; 2], script: &str) -> Option<Box<dyn Operation>> {
    let after = world.host(&format!("cp -a . ../wanted && cd ../wanted && {script}; {LISTING}; rm -r ../wanted")).ok();
    world.realm(&["checkpoint", "ready"]).ok();
    Some(Box::new(Change { before: world.host(LISTING).ok(), after, command, retry, world }))
}

impl Operation for Change {
    fn world(&self) -> &World {
        &self.world
    }

    fn start(&self, _: Fault) -> Child {
        quietly(self.world.program("bash", &["-c", &format!("exec $R {}", self.command)]))
    }

    fn recover(&self) {
        let Self { world, before, after, .. } = self;
        // Each file is whole under its own name. The daemon may still be at work, with temporary ones.
        let (versions, now) = (BTreeSet::from_iter(before.lines().chain(after.lines())), world.host(LISTING).out);
        assert!(now.lines().all(|line| versions.contains(line) || line.contains("/.realm")), "{now}");

        world.host(self.retry).ok();
        assert_eq!(world.host(LISTING).ok(), *after);
        // History has what was displaced.
        world.realm(&["undo", "--all", "ready"]).ok();
        assert_eq!(world.host(LISTING).ok(), *before);
    }
}

pub fn undo() -> Option<Box<dyn Operation>> {
    let world = project();
    world.realm(&["checkpoint", "clean"]).ok();
    world.inside(CHANGE).ok();
    world.write("mine", "mine\n");
    change(world, ["undo clean", "$R undo clean"], &format!("rm -r d renamed; {FILL}"))
}

pub fn revert() -> Option<Box<dyn Operation>> {
    let world = project();
    world.inside(CHANGE).ok();
    world.host(MINE).ok();
    change(world, ["revert 1", "$R revert 1"], &format!("rm -r d renamed; {FILL}; {MINE}"))
}

pub fn accept() -> Option<Box<dyn Operation>> {
    const PLANT: &str = "for n in $(seq 8); do mkdir -p p$n; seq $n 2000 > p$n/.envrc; done";
    let world = project();
    world.host("mkdir p1; echo mine > p1/.envrc").ok();
    world.inside(PLANT).ok();
    world.realm(&["held"]).ok();
    let commands = ["accept .", "$R held | grep -q 'nothing is held' || $R accept ."];
    change(world, commands, PLANT)
}

pub fn apply() -> Option<Box<dyn Operation>> {
    let world = project().up();
    world.realm(&["--fork", "a", "exec", "--", "sh", "-c", CHANGE]).ok();
    world.host(MINE).ok();
    change(world, ["apply a", "$R apply a"], CHANGE)
}

struct Migration(World);

pub fn migration() -> Option<Box<dyn Operation>> {
    let world = upgraded();
    world.host(&format!("echo TOKEN={SECRET} >> .env; mkdir ../other; $R -C ../other up")).ok();
    Some(Box::new(Migration(world)))
}

impl Operation for Migration {
    fn world(&self) -> &World {
        &self.0
    }

    fn start(&self, _: Fault) -> Child {
        quietly(self.0.command(&["up"]))
    }

    fn recover(&self) {
        assert_eq!(self.0.realm(&["undo"]).ok(), "restored wrong.txt");
        self.0.realm(&["undo", "mark"]).ok();
        assert_eq!(self.0.read("notes.txt"), "two\n");
        self.0.realm(&["undo", "0"]).ok();
        assert_eq!(self.0.host("cat notes.txt mine.txt .envrc").ok(), "one\nmine\nexport A=1");
    }
}
