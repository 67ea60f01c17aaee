//! The Node library, installed from its packed tarball outside the checkout.

use crate::run_table::check_table;
use crate::world::*;
use std::process::Command;
use std::sync::LazyLock;

/// The tarball's bytes.
static PACKED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let mut pack = Command::new("npm");
    pack.args(["pack", "--silent", concat!(env!("CARGO_MANIFEST_DIR"), "/sdk")]).current_dir(&folder);
    std::fs::read(folder.path().join(Ran::from(pack.output().unwrap()).ok())).unwrap()
});

/// `install` finds the tarball in the folder above the workspace.
fn world_with(install: &str) -> World {
    let mut world = World::new();
    std::fs::write(world.root.join("library.tgz"), &*PACKED).unwrap();
    world.host(&format!("cd .. && mkdir bin && ln -s $R bin/realm && {install}")).ok();
    world.search_first(&[world.root.join("bin")]);
    world
}

fn installed() -> Option<World> {
    let install = "echo {} > package.json && npm install --offline --silent ./library.tgz";
    (!lacks(&["node", "npm"])).then(|| world_with(install))
}

#[test]
fn the_manager_works_from_commonjs() {
    let Some(world) = installed() else { return };
    world.write("../test.cjs", include_str!("../peers/library/manager.cjs"));
    world.host("node ../test.cjs").ok();
    assert_eq!(world.host("ls ../node_modules").ok(), "realm-sandbox");
}

#[test]
fn the_warm_sandbox_works_from_an_es_module() {
    let Some(world) = installed() else { return };
    world.host("git init -q").ok();
    world.write("../test.mjs", include_str!("../peers/library/workspace.mjs"));
    world.host("timeout 120 node ../test.mjs").ok();
}

#[test]
fn both_work_from_typescript() {
    let Some((peers, world)) = peers().zip(installed()) else { return };
    for name in ["../typed.mts", "../typed.cts"] {
        world.write(name, include_str!("../peers/library/typed.ts"));
    }
    let options =
        format!("--strict --module nodenext --target es2022 --types node --typeRoots {peers}/node_modules/@types");
    world.host(&format!("cd .. && {peers}/node_modules/.bin/tsc {options} typed.mts typed.cts")).ok();
    for compiled in ["typed.mjs", "typed.cjs"] {
        assert_eq!(world.host(&format!("node ../{compiled}")).ok(), "0 wrapped warm SCHEMA_INVALID");
    }
}

#[test]
fn one_caller_gets_the_same_outcomes_from_this_library_and_from_sandbox_runtimes() {
    let Some(peers) = peers().filter(|_| !lacks(&["node", "npm", "curl"])) else { return };
    let unpack =
        "mkdir -p node_modules/realm-sandbox && tar -xf library.tgz --strip-components 1 -C node_modules/realm-sandbox";
    for package in ["realm-sandbox", &format!("{peers}/node_modules/@anthropic-ai/sandbox-runtime/dist/index.js")] {
        let caller = |world: &World, script: &str| {
            world.write("../table.mjs", include_str!("../peers/library/table.mjs"));
            world.program("node", &["../table.mjs", package, "../settings.json", script]).output().unwrap().into()
        };
        check_table(|| world_with(unpack), caller);
    }
}

#[test]
fn the_examples_in_its_readme_run() {
    let Some(world) = installed() else { return };
    let examples = include_str!("../../sdk/README.md").split("```js\n").skip(1);
    let outputs = examples.map(|rest| {
        world.write("../example.mjs", rest.split("```").next().unwrap());
        world.host("node ../example.mjs").ok()
    });
    assert_eq!(outputs.collect::<Vec<_>>(), ["hello", "HELLO\n0 [] [ 'greeting.txt' ]"]);
}
