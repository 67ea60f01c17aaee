//! A store to a memory map raises no event, and need not change the file's times.

use crate::world::*;

/// Maps a file, stores to it what it has, and later replaces one text in it with another. The map stays until `stop` exists.
const STORE_TWICE: &str = "import mmap, os, sys, time
file, old, new = sys.argv[1], sys.argv[2].encode(), sys.argv[3].encode()
def after(name):
    while not os.path.exists(name): time.sleep(0.01)
with open(file, 'r+b') as opened: mapped = mmap.mmap(opened.fileno(), 0)
at = mapped.find(old)
mapped[at:at + len(old)] = old
time.sleep(0.05)
print('mapped', flush=True)
after('go')
mapped[at:at + len(new)] = new
print('stored', flush=True)
after('stop')";

/// Realm examines the workspace between the two stores, and again after them.
fn store_twice(arguments: &str) -> String {
    format!(
        "exec 3< <($R exec -- python3 -c \"$STORE_TWICE\" {arguments}); read <&3
        $R exec -- touch go; read <&3; $R exec -- true; $R exec -- touch stop"
    )
}

fn world() -> Option<World> {
    let mut world = (!lacks(&["python3"])).then(World::with_repository)?.without_image();
    world.set("STORE_TWICE", STORE_TWICE);
    Some(world)
}

#[test]
fn an_index_that_is_changed_through_a_map_is_checked_again() {
    for (name, is_kept) in [(".git", false), ("Ygit", true)] {
        let Some(world) = world() else { return };
        world.host("mkdir Xgit; touch Xgit/hook; git rm -q --cached a.txt; git add Xgit").ok();

        world.host(&store_twice(&format!(".git/index Xgit {name}"))).ok();

        assert_eq!(world.host("git ls-files").ok(), if is_kept { "Ygit/hook" } else { "a.txt" });
        assert_eq!(world.realm(&["log", "--denied"]).ok().contains("(rule git-config)"), !is_kept);
    }
}

#[test]
fn a_file_that_the_host_runs_is_held_when_it_is_changed_through_a_map() {
    for mount in ["true", "mount -t tmpfs -o size=1m none ../project"] {
        let Some(world) = world() else { return };
        let script = format!(
            "mkdir ../project; {mount}; cd ../project; echo mine > .envrc; sleep 0.05; {}; cat .envrc; $R held",
            store_twice(".envrc mine evil")
        );

        let out = world.in_mount_namespace(&script).ok();

        assert!(out.starts_with("mine\n") && out.contains("+evil"), "{mount}: {out}");
    }
}
