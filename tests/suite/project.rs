//! The manual, the installer and the release scripts.

use crate::servers::{serve, web};
use crate::world::*;
use realm::policy::{self, Policy};
use realm::protocol::Code;
use realm::protocol::tools::TOOLS;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let walk = ignore::WalkBuilder::new(folder).hidden(false).require_git(false).build();
    walk.flatten()
        .map(ignore::DirEntry::into_path)
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

fn page(name: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(name)).unwrap()
}

fn blocks(name: &str, language: &str) -> Vec<String> {
    page(name).split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

#[test]
fn links_resolve_and_no_page_holds_a_local_path() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for file in files(ROOT.as_ref(), "md") {
        let text = page(&file);
        assert!(
            ["/home/", "/root/", "/Users/", &format!("{ROOT}/")].iter().all(|local| !text.contains(local)),
            "{file:?}"
        );
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
        {
            let (path, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let has_heading = || page(&target).lines().any(|line| line.starts_with('#') && anchor(line) == fragment);
            assert!(target.exists() && (fragment.is_empty() || has_heading()), "{file:?}: {link}");
        }
    }
    assert_eq!(page("CLAUDE.md"), "@AGENTS.md\n");
}

#[test]
fn the_references_match_the_schemas_and_the_catalogue() {
    let (tools, settings) = (page("docs/tools.md"), page("docs/policy.md"));
    let rows: Vec<String> = Code::ALL
        .iter()
        .map(|code| format!("| `{code}` | {} | {} |\n", if code.retryable() { "yes" } else { "no" }, code.reason()))
        .collect();
    assert!(tools.ends_with(&format!("|---|\n{}", rows.concat())));
    let keys = |schema: &serde_json::Value| schema["properties"].as_object().cloned().unwrap_or_default();
    for tool in &TOOLS {
        let row = tools
            .lines()
            .find(|line| line.split('|').nth(1).is_some_and(|names| names.contains(&format!("`{}`", tool.name))))
            .unwrap();
        keys(tool.input.document()).keys().for_each(|key| assert!(row.contains(&format!("`{key}`")), "{key}"));
    }
    for (key, schema) in keys(policy::SCHEMA.document()).into_iter().chain(keys(policy::config::SCHEMA.document())) {
        assert!(settings.contains(&format!("`{key}")), "{key}");
        keys(&schema).keys().for_each(|inner| assert!(settings.contains(&format!("`{key}.{inner}`")), "{key}.{inner}"));
    }
    policy::classify::run_by_host(policy::classify::RunBy::Tool)
        .for_each(|path| assert!(page("docs/run.md").contains(&format!("`{path}`")), "{path}"));
    let examples = files(&Path::new(ROOT).join("policy/examples"), "json").into_iter().map(page);
    examples
        .chain(blocks("docs/policy.md", "json"))
        .for_each(|text| drop(Policy::parse(text.as_bytes(), "example".as_ref()).unwrap()));
}

#[test]
fn the_manual_lists_what_is_skipped() {
    use realm::workspace::history::coverage::{REBUILDABLE_NAMES, REBUILDABLE_PREFIXES, REBUILDABLE_SUFFIXES};
    let manual = page("docs/history.md");
    for (names, before, after) in
        [(REBUILDABLE_NAMES, "", ""), (REBUILDABLE_PREFIXES, "", "*"), (REBUILDABLE_SUFFIXES, "*", "")]
    {
        names.iter().for_each(|name| assert!(manual.contains(&format!("`{before}{name}{after}`")), "{name}"));
    }
}

#[test]
fn the_threat_model_names_tests_that_exist() {
    let code: String = files(ROOT.as_ref(), "rs").into_iter().map(page).collect();
    let model = page("docs/threat-model.md");
    let cells = model.lines().filter_map(|line| line.strip_suffix("` |")?.rsplit('|').next());
    let names: Vec<&str> = cells.flat_map(|cell| cell.split(',')).map(|name| name.trim_matches([' ', '`'])).collect();
    assert!(names.len() > 20);
    names.iter().for_each(|name| assert!(code.contains(&format!("fn {name}()")), "{name}"));
}

#[test]
fn the_manuals_transcripts_are_real() {
    if lacks(&["curl"]) {
        return;
    }
    let pages = [
        "README.md",
        "docs/getting-started.md",
        "docs/undo.md",
        "docs/secrets.md",
        "docs/forks.md",
        "docs/team-policy.md",
        "docs/embedding.md",
    ];
    for transcript in pages.map(|page| blocks(page, "console")).concat() {
        let (world, transcript) = (World::new(), transcript.replace("8000", &web().to_string()));
        world.write("src/main.py", "");
        world.write(".env", &format!("PORT=3000\nAPI_KEY=sk-{}\n", "aB3x".repeat(8)));
        for step in format!("\n{transcript}").split("\n$ ").skip(1) {
            let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
            assert_eq!(
                world.host(&format!("realm() {{ $R \"$@\"; }}; exec 2>&1; {command}")).out.trim_end(),
                expected.trim_end(),
                "{command}"
            );
        }
    }
}

/// Serves a release of the binary under test, whose address is then in `$RELEASE`.
fn with_release(mut world: World) -> World {
    let folder = world.root.join("release");
    let port = serve(move |mut stream| {
        let request: Vec<String> =
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let (fault, name) = request[0].split(' ').nth(1).unwrap().rsplit_once('/').unwrap();
        let mut body = std::fs::read(folder.join(name))?;
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())?;
        match (fault, name.starts_with("realm")) {
            ("/cut", true) => body.truncate(1000),
            ("/altered", true) => body[1000] ^= 1,
            _ => {}
        }
        stream.write_all(&body)
    });
    world.set("RELEASE", format!("http://127.0.0.1:{port}"));
    world.host(&format!("'{ROOT}/.ci/package' ../release $RELEASE $(uname -m)-linux=$R")).ok();
    world
}

#[test]
fn the_installer_installs_a_whole_release_or_nothing_and_the_ci_recipe_works() {
    if lacks(&["curl", "make"]) {
        return;
    }
    let world = with_release(World::new());
    for (fault, words) in [("cut", "could not download"), ("altered", "checksum")] {
        world.host(&format!("curl -fsS $RELEASE/install.sh | REALM_RELEASE_URL=$RELEASE/{fault} sh")).fails_with(words);
    }
    assert_eq!(world.host("head -c -8 ../release/install.sh | sh; ls -A ~/.local/bin").ok(), "");
    world.write("Makefile", "test:\n\t@echo tested in $$(hostname)\n");
    assert!(world.host(&format!("set -e\n{}", blocks("docs/ci.md", "sh")[0])).ok().ends_with("tested in realm"));
    assert_eq!(world.host("cd ~/.local/bin; ls -A; readlink realm-mcp").ok(), "realm\nrealm-acp\nrealm-mcp\nrealm");
}

#[test]
fn getting_started_installs_the_release_of_a_clones_origin_and_builds_a_clone_that_has_none() {
    if lacks(&["curl"]) {
        return;
    }
    let world = with_release(World::with_repository());
    world
        .host(&format!("cp -p '{ROOT}/install.sh' '{ROOT}/Cargo.toml' . && git remote add origin $RELEASE/realm.git"))
        .ok();
    let typed = format!("set -e\n{}command -v realm", blocks("docs/getting-started.md", "sh")[0]);
    assert!(world.host(&typed).ok().ends_with("/.local/bin/realm"));

    // A real build takes minutes, so this Cargo only shows that it was asked.
    world.write("../bin/cargo", "#!/bin/sh\necho \"cargo $*\"; exit 1\n");
    let without_release = "chmod +x ../bin/cargo; git remote remove origin; PATH=$PWD/../bin:$PATH";
    world.host(&format!("{without_release}; ./install.sh")).fails_with("cargo install --locked --path .");
    world.host("sh < install.sh").fails_with("run this in a clone");
}

#[test]
fn an_installer_that_cannot_write_its_folder_says_so_and_removes_nothing() {
    let world = World::new();
    world.write("mine", "work");
    // Not even root can write there.
    let script = format!("REALM_INSTALL_DIR=/proc/sys REALM_RELEASE_URL=http://127.0.0.1:1 '{ROOT}/install.sh'");
    world.host(&script).fails_with("cannot write to /proc/sys");
    assert_eq!(world.read("mine"), "work");
}

#[test]
fn the_next_version_follows_the_milestone_and_the_latest_tag() {
    let world = World::with_repository();
    let next = |minor: &str, then: &str| {
        world.write(".ci/milestone", minor);
        world
            .host(&format!("git commit -q --allow-empty -m 'fix: mend a thing' && {then} && '{ROOT}/.ci/next-version'"))
    };
    assert_eq!(next("1", "true").ok(), "0.1.0");
    assert_eq!(next("1", "git tag v0.1.9").ok(), "");
    assert_eq!(next("1", "git tag v0.1.10 HEAD^").ok(), "0.1.11");
    assert_eq!(next("2", "git tag v0.2.0-rc HEAD^").ok(), "0.2.0");
    next("1", "git tag v0.2.0 HEAD^").fails_with("behind");
    if !lacks(&["git-cliff"]) {
        let log = world.host(&format!("git commit -q --allow-empty -m 'feat: add a thing' && git-cliff --config '{ROOT}/.ci/cliff.toml' --tag v0.2.1")).ok();
        assert!(log.contains("## 0.2.1\n\n### Features\n\n- Add a thing\n\n### Fixes\n\n- Mend a thing"), "{log}");
    }
}
