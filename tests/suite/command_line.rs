//! Help, `doctor`, and looking after Realm's own files.

use crate::world::*;
use clap::CommandFactory;
use realm::frontends::args::Cli;
use serde_json::json;

#[test]
fn every_command_has_examples_that_parse() {
    for command in Cli::command().get_subcommands() {
        let help = command.get_after_help().unwrap_or_else(|| panic!("{command} has no examples")).to_string();
        for line in help.lines().skip(1) {
            let words = shlex::split(line)
                .unwrap()
                .into_iter()
                .skip_while(|word| word != "realm")
                .take_while(|word| word != ">" && word != "<");
            Cli::command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }
}

#[test]
fn usage_errors_closed_pipes_completions_and_man_pages() {
    let world = World::new();
    assert!(world.realm(&["--help"]).ok().contains("\n\nWork inside:\n  claude "));
    assert!(world.realm(&["undo", "--help"]).ok().starts_with("Take back"));
    assert_eq!(world.realm(&["stauts"]).fails_with("status").code, 2);
    assert_eq!(
        world.host("for c in 'policy schema' 'completions zsh' doctor --help; do $R $c | true; done 2>&1").ok(),
        ""
    );
    world.host("$R completions bash | bash -n && $R man ../man && test -s ../man/realm-undo.1").ok();
}

#[test]
fn doctor_tries_a_sandbox_and_starts_no_daemon() {
    let world = World::new();
    let report = world.realm(&["doctor", "--json"]).json();
    assert_eq!((&report["ok"], &report["errors"]), (&true.into(), &serde_json::json!([])));
    assert_eq!(world.host("ls ~/.local/state/realm").ok(), "");
    let passed = |flags: &[&str]| {
        world.realm(&[&["doctor"], flags].concat()).ok().lines().filter(|line| line.starts_with("ok")).count()
    };
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["status"] == "ok").count();
    assert_eq!((passed(&[]), passed(&["--verbose"])), (3, checks));
}

#[test]
fn auto_picks_bubblewrap_where_only_it_gets_namespaces() {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    };
    if lacks(&["bwrap"]) {
        return;
    }
    let world = World::new();
    world.config(json!({"backend": "auto"}));
    assert_eq!(world.realm(&["up", "--json"]).json()["backend"], "native");
    world.realm(&["down", "--all"]).ok();

    // Bubblewrap asks for its network namespace in the same call as its user namespace, and Realm does not.
    let (user, network) = (libc::CLONE_NEWUSER as u64, libc::CLONE_NEWNET as u64);
    let alone =
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(user | network), user).unwrap();
    let rules = [(libc::SYS_clone, vec![SeccompRule::new(vec![alone]).unwrap()])].into();
    let (refuse, processor) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into().unwrap());
    let filter: BpfProgram =
        SeccompFilter::new(rules, SeccompAction::Allow, refuse, processor).unwrap().try_into().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&filter).unwrap();
            let up = world.realm(&["up"]);
            assert!(up.err.contains("only bubblewrap"), "{}", up.err);
            assert_eq!(world.status()["backend"], "bwrap");
            world.inside("touch made").ok();
            world.realm(&["down"]).ok();
            world.config(json!({"backend": "native"}));
            world.inside("touch refused").fails_with("NAMESPACES_UNAVAILABLE");
        });
    });
    assert!(world.has("made") && !world.has("refused"));
}

#[test]
fn where_namespaces_are_refused_nothing_runs_and_doctor_names_the_cause() {
    let world = World::new().without_image();
    // The limit that is lowered is that of a user namespace of this test's own.
    let script = "echo 0 > /proc/sys/user/max_user_namespaces; $R doctor --fix; echo $?; $R exec -- touch ran; echo $?; $R status; $R down --all";
    let out = world.host(&format!("unshare --user --map-root-user sh -c '{script}'")).ok();
    assert!(
        out.contains("sysctl -w user.max_user_namespaces")
            && out.contains("\n1\n125\nrealm disconnected")
            && !world.has("ran"),
        "{out}"
    );
}

#[test]
fn a_backend_that_was_asked_for_is_never_swapped_for_another() {
    let mut world = World::new();
    world.write("../bin/bwrap", &format!("#!/bin/sh\n: > {}/tried; exit 1\n", world.root.display()));
    world.host("chmod +x ../bin/bwrap").ok();
    world.search_first(&[world.root.join("bin")]);
    world.config(serde_json::json!({"backend": "bwrap"}));
    world.inside("touch ran").fails_with("bubblewrap could not start the runner");
    world.host("$R down --all; rm ../tried").ok();

    // Where namespaces are refused, only `auto` turns to bubblewrap.
    for (backend, is_tried) in [("native", false), ("auto", true)] {
        world.config(serde_json::json!({"backend": backend}));
        let script = "echo 0 > /proc/sys/user/max_user_namespaces; $R exec -- touch ran";
        world.in_mount_namespace(script).fails_with("NAMESPACES_UNAVAILABLE");
        assert_eq!((world.has("../tried"), world.has("ran")), (is_tried, false), "{backend}");
    }
}

#[test]
fn state_is_shown_pruned_and_purged() {
    let world = World::new().up();
    let count = |flags: &[&str]| {
        world.realm(&[&["state", "--json"], flags].concat()).json()["workspaces"].as_array().unwrap().len()
    };
    world.host("mkdir ../gone && $R -C ../gone up && $R -C ../gone down && rmdir ../gone").ok();
    assert_eq!([count(&[]), count(&["--prune"]), count(&["--purge"])], [2, 1, 0]);
    assert!(!world.state().exists());
}
