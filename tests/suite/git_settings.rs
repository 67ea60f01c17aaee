//! The user's own git settings, inside a session and under `realm run`.

use crate::servers::web;
use crate::world::*;
use serde_json::json;

const COMMIT: &str = "git commit -q --allow-empty -m change";
const REFUSING_HOOK: &str = "#!/bin/sh\ntest ! -e forbidden || { echo 'the hook refuses' >&2; exit 1; }\n";

fn add_global(world: &World, text: &str) {
    world.write("~/.gitconfig", &(world.read("~/.gitconfig") + text));
}

fn write_program(world: &World, path: &str, text: &str) {
    world.write(path, text);
    world.host(&format!("chmod +x {path}")).ok();
}

fn run_denying(world: &World, unreadable: &[&str], script: &str) -> Ran {
    let filesystem = json!({"denyRead": unreadable, "allowWrite": ["."], "denyWrite": []});
    let settings = json!({"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": filesystem});
    world.write("../settings.json", &settings.to_string());
    world.realm(&["run", "--settings", "../settings.json", "--", "bash", "-c", script])
}

fn run(world: &World, script: &str) -> Ran {
    run_denying(world, &[], script)
}

const BOTH_WAYS: [fn(&World, &str) -> Ran; 2] = [World::inside, run];

fn warnings(world: &World) -> String {
    let status = world.status();
    status["warnings"].as_array().unwrap().iter().map(|warning| format!("{}\n", warning.as_str().unwrap())).collect()
}

#[test]
fn a_global_hook_refuses_a_commit_and_cannot_be_changed() {
    let world = World::with_repository();
    write_program(&world, "~/hooks/pre-commit", REFUSING_HOOK);
    add_global(&world, "[core]\nhooksPath = ~/hooks\n");
    for sandbox in BOTH_WAYS {
        sandbox(&world, &format!("touch forbidden; {COMMIT}")).fails_with("the hook refuses");
        sandbox(&world, &format!("rm forbidden; {COMMIT}")).ok();
        sandbox(&world, "echo > ~/hooks/pre-commit").fails_with("Read-only");
    }
    assert_eq!(warnings(&world), "");
}

#[test]
fn hooks_that_are_linked_from_dotfiles_run_and_show_nothing_beside_them() {
    let world = World::with_repository();
    write_program(&world, "~/dotfiles/scripts/check", REFUSING_HOOK);
    world.write("~/dotfiles/scripts/notes", "private");
    world.write("~/dotfiles/git/hooks/a/b/.env", "private");
    world.host("ln -s ~/dotfiles/git ~/.config/git; ln -s ../../scripts/check ~/.config/git/hooks/pre-commit").ok();
    add_global(&world, "[core]\nhooksPath = ~/.config/git/hooks\n");
    world.inside(&format!("touch forbidden; {COMMIT}")).fails_with("the hook refuses");
    world.inside("cat ~/dotfiles/scripts/notes").fails_with("No such file");
    world.inside("cat ~/dotfiles/git/hooks/a/b/.env").fails_with("rule credential");
}

#[test]
fn addresses_attributes_templates_and_includes_apply() {
    let world = World::with_repository();
    world.write("~/.config/git/attributes", "*.txt marked\n");
    world.write("~/ignores", "*.log\n");
    world.write("~/message", "from the template\n");
    world.write("~/template/description", "templated\n");
    world.write("~/here", "[tool \"a \\\"b\\\"\"]\nplace = \"here; #1\"\n");
    world.write("~/elsewhere", "[tool \"a \\\"b\\\"\"]\nplace = elsewhere\n");
    add_global(&world, "[url \"ssh://git@example.test/\"]\ninsteadOf = short:\n[core]\nexcludesFile = ~/ignores\n");
    add_global(&world, "[commit]\ntemplate = ~/message\n[init]\ntemplateDir = ~/template\n");
    add_global(&world, "[includeIf \"gitdir:work/\"]\npath = here\n[includeIf \"gitdir:other/\"]\npath = elsewhere\n");
    for sandbox in BOTH_WAYS {
        let output = |script: &str| sandbox(&world, script).ok();
        assert_eq!(output("git ls-remote --get-url short:r"), "ssh://git@example.test/r");
        assert_eq!(output("git check-attr marked a.txt"), "a.txt: marked: set");
        assert_eq!(output("git check-ignore a.log"), "a.log");
        assert_eq!(output("git config 'tool.a \"b\".place'"), "here; #1");
        output("GIT_EDITOR='sed -i 1s/$/!/' git commit -q --allow-empty");
        assert_eq!(output("git log -1 --format=%s"), "from the template!");
        assert_eq!(output("cd $(mktemp -d) && git init -q && cat .git/description"), "templated");
    }
}

#[test]
fn no_credential_in_the_global_settings_reaches_a_session() {
    let world = World::with_repository();
    world.write("~/included", "[github]\ntoken = hunter2\nuser = me\n[sendemail]\nsmtpPass = hunter2\n");
    add_global(&world, "[include]\npath = included\n[credential]\nhelper = !echo password=hunter2\n");
    add_global(&world, "[http]\nextraHeader = X-Own: hunter2\nproxy = http://me:hunter2@proxy.test\n");
    add_global(&world, "[url \"https://me:hunter2@example.test/\"]\ninsteadOf = https://example.test/\n");
    let everything = "git config --list; env; grep -r '' ~";
    assert_eq!(world.host("git config --list").ok().matches("hunter2").count(), 6);
    let inside = world.inside(everything).ok();
    assert!(inside.contains("github.user=me") && !inside.contains("hunter2"), "{inside}");
}

#[test]
fn a_setting_shows_neither_the_home_nor_a_credential() {
    for (key, value) in [
        ("core.hooksPath", "~"),
        ("core.hooksPath", "~/.ssh"),
        ("core.hooksPath", "~/.config"),
        ("init.templateDir", "~/.config/git"),
        ("commit.template", "~/.netrc"),
        ("core.attributesFile", "~/.ssh/key"),
    ] {
        let world = World::with_repository();
        for path in ["~/.ssh/key", "~/.netrc", "~/.config/git/credentials", "~/.config/tool/login"] {
            world.write(path, "hunter2");
        }
        world.host(&format!("git config --global {key} '{value}'")).ok();
        assert_eq!(world.inside("grep -rs hunter2 ~ || true").ok(), "", "{value}");
        assert!(warnings(&world).contains("may hold credentials"), "{value}");
    }
}

#[test]
fn a_setting_that_an_agent_can_write_shows_nothing_and_the_status_names_the_grant() {
    for setup in [
        "git config core.hooksPath ~/hooks",
        "git config -f own core.hooksPath ~/hooks && git config --global include.path $PWD/own",
        "git config -f ~/more core.hooksPath ~/hooks && git config -f ~/more service.login hunter2 \
            && git config -f own include.path ~/more && git config --global include.path $PWD/own",
    ] {
        let world = World::with_repository();
        write_program(&world, "~/hooks/pre-commit", REFUSING_HOOK);
        world.host(setup).ok();
        world.inside("ls ~/hooks").fails_with("No such file");
        assert!(!world.inside("git config --list").ok().contains("hunter2"));
        assert!(warnings(&world).contains(&format!("realm grant read {}", world.path("~/hooks").display())), "{setup}");

        world.policy(json!({"filesystem": {"allowRead": ["~/hooks"]}}));
        world.inside(&format!("touch forbidden; {COMMIT}")).fails_with("the hook refuses");
        assert_eq!(warnings(&world), "");
    }
}

#[test]
fn a_viewer_that_is_missing_inside_is_left_out_and_one_that_is_there_runs() {
    let mut world = World::with_repository().without_image();
    write_program(&world, "~/tools/viewer", "#!/bin/sh\necho viewed\n");
    add_global(&world, "[diff]\nexternal = ~/tools/viewer\n[core]\npager = no-such-pager --flag\n");
    world.write("a.txt", "changed\n");
    assert!(world.inside("git diff").ok().ends_with("+changed"));
    assert!(!world.inside("git var GIT_PAGER").ok().contains("no-such-pager"));

    world.realm(&["down"]).ok();
    world.search_first(&[world.path("~/tools")]);
    assert_eq!(world.inside("git diff").ok(), "viewed");
}

#[test]
fn with_signing_on_a_commit_and_a_tag_succeed_and_are_said_to_be_unsigned() {
    for scope in ["--global", "--local"] {
        let world = World::with_repository();
        for setting in ["commit.gpgSign true", "tag.gpgSign yes", "gpg.program false"] {
            world.host(&format!("git config {scope} {setting}")).ok();
        }
        world.host(COMMIT).fails_with("failed to sign");
        assert!(world.realm(&["up"]).err.contains("unsigned") && warnings(&world).contains("unsigned"));
        for (number, sandbox) in BOTH_WAYS.iter().enumerate() {
            let ran = sandbox(&world, COMMIT);
            assert!(ran.code == 0 && ran.err.contains("commits made inside are unsigned"), "{ran:?}");
            let ran = sandbox(&world, &format!("git tag -m release v{number}"));
            assert!(ran.code == 0 && ran.err.contains("tags made inside are unsigned"), "{ran:?}");
            assert_eq!(sandbox(&world, &format!("git switch -qc topic{number}")).err, "");
        }
        assert_eq!(world.host("git log --format=%G?").ok(), "N\nN\nN");
        assert_eq!(world.host("git config commit.gpgsign").ok(), "true");
    }
}

#[test]
fn with_signing_off_nothing_is_overridden_or_said() {
    let world = World::with_repository();
    world.host("git config commit.gpgsign false").ok();
    for sandbox in BOTH_WAYS {
        let ran = sandbox(&world, &format!("{COMMIT} && echo \"$GIT_CONFIG_PARAMETERS\""));
        assert_eq!((ran.code, ran.out.trim(), &*ran.err), (0, "", ""));
    }
}

#[test]
fn git_goes_through_realms_proxy_whichever_the_settings_name() {
    let world = World::with_repository();
    add_global(&world, "[http]\nproxy = http://127.0.0.1:1\n");
    let list = format!("NO_PROXY= no_proxy= git ls-remote http://127.0.0.1:{}/r", web());
    for sandbox in BOTH_WAYS {
        sandbox(&world, &list).fails_with("rule egress-");
    }
}

#[test]
fn a_changed_setting_applies_after_a_restart() {
    let world = World::with_repository().up();
    add_global(&world, "[tool]\nmode = new\n");
    world.realm(&["restart"]).ok();
    assert_eq!(world.inside("git config tool.mode").ok(), "new");
}

#[test]
fn a_shared_clone_names_the_grant_that_makes_it_work() {
    let mut world = World::with_repository();
    world.host("git clone -q --shared . ../middle && git clone -q --shared ../middle ../clone").ok();
    world.workspace = world.root.join("clone");
    let lenders = ["middle", "work"].map(|name| world.root.join(name).join(".git/objects"));
    let grant = |lender: &std::path::PathBuf| format!("realm grant read {}", lender.display());

    world.realm(&["up"]).ok();
    assert!(lenders.iter().all(|lender| warnings(&world).contains(&grant(lender))), "{}", warnings(&world));
    world.inside("git log").fails_with(&grant(&lenders[0]));
    world.policy(json!({"filesystem": {"allowRead": lenders}}));
    for sandbox in BOTH_WAYS {
        sandbox(&world, &format!("{COMMIT} && git log")).ok();
    }
    assert_eq!(warnings(&world), "");
    run_denying(&world, &["../work"], "git log").fails_with("filesystem.allowRead");
}

#[test]
fn a_list_of_alternates_opens_nothing_by_itself() {
    let world = World::with_repository();
    world.write("~/private/notes", "");
    world.host("git init -q ~/other").ok();
    world.host("printf '%s\\n' ~/other/.git/objects ~/private . > .git/objects/info/alternates").ok();
    world.realm(&["restart"]).ok();
    world.inside("ls ~/other/.git/objects").fails_with("No such file");
    assert!(warnings(&world).contains("other/.git/objects") && !warnings(&world).contains("private"));
}
