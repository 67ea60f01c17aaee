//! Edits of the policy while something is alive inside.

use crate::resident::Resident;
use crate::servers::web;
use crate::world::*;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

fn edit(world: &World, policy: Value) {
    world.write("~/.config/realm/new.json", &policy.to_string());
    std::fs::rename(world.path("~/.config/realm/new.json"), world.path("~/.config/realm/policy.json")).unwrap();
}

#[test]
fn an_edit_reaches_a_running_process_with_no_call_in_between() {
    let (world, port) = (World::new(), web());
    world.host("mkdir ~/data; echo text > ~/data/a").ok();
    let (mut resident, session) = (Resident::start(&world), world.status()["sessionId"].clone());
    let both = format!("cat ~/data/a && curl -fsS http://127.0.0.1:{port}/ > /dev/null");
    resident.run(&both).fails_with("No such file");
    edit(
        &world,
        json!({"filesystem": {"allowRead": ["~/data"]}, "egressAllow": [{"host": "127.0.0.1", "port": port}]}),
    );
    eventually("the path and the host are open", || resident.run(&both).code == 0);

    edit(&world, json!({"mode": "fail-closed", "env": {"set": {"A": "b"}}, "shellEnabled": true}));
    assert_eq!(world.call("exec", json!({"script": "echo $A", "shell": true}))["stdout"], "b\n");
    world.inside(&format!("curl -fsS http://127.0.0.1:{port}/")).fails_with("egress-allow");
    resident.run("cat ~/data/a").fails_with("No such file");
    assert_eq!((world.status()["mode"].clone(), world.status()["sessionId"].clone()), (json!("fail-closed"), session));
}

#[test]
fn denials_in_the_workspace_come_and_go_and_never_bare_a_credential() {
    let world = World::with_repository();
    world.host("mkdir -p private/open ci; for f in private/a private/open/a private/id_rsa ci/a ci/id_rsa; do echo text > $f; done").ok();
    let mut resident = Resident::start(&world);
    let denials =
        json!({"denyRead": ["private"], "allowRead": ["private/open"], "denyWrite": ["ci", "a.txt", "later/x"]});
    edit(&world, json!({"filesystem": denials}));
    world.inside("cat private/a").fails_with("deny-read");
    for script in ["touch ci/b", "echo x > a.txt", "touch later/x/y", "rmdir later/x"] {
        world.inside(script).fails_with("deny-write");
    }
    resident.run("cat private/open/a").ok();
    assert_eq!(world.code("read", json!({"path": "private/a"})), "POLICY_DENIED");

    edit(&world, json!({"filesystem": {"denyRead": ["private"]}}));
    world.inside("cat private/open/a").fails_with("deny-read");
    resident.run("touch ci/b && echo x > new && mv new a.txt").ok();
    assert!(!world.has("later"));

    edit(&world, json!({}));
    world.inside("cat private/a private/open/a && touch private/b").ok();
    for folder in ["private", "ci"] {
        resident.run(&format!("cat {folder}/id_rsa")).fails_with("Permission denied");
    }
    assert_eq!((world.read("a.txt"), world.has("private/b"), world.has("ci/b")), ("x\n".into(), true, true));
    assert_eq!(world.status()["warnings"], json!([]));
}

#[test]
fn a_broken_edit_keeps_the_last_good_policy_and_grants_still_apply() {
    let world = World::new();
    world.host("mkdir ~/data; touch ~/data/a plan.txt").ok();
    world.policy(json!({"filesystem": {"denyRead": ["plan.txt"]}}));
    let mut resident = Resident::start(&world);
    for (text, words) in
        [("{\n\"mode\": 1}", "(line 2)"), (r#"{"filesystem": {"allowWrite": ["~/.config"]}}"#, "its own policy")]
    {
        world.write("~/.config/realm/policy.json", text);
        world.inside("cat plan.txt").fails_with("deny-read").fails_with("last good policy").fails_with(words);
        assert!(world.status()["warnings"].to_string().contains(words));
    }
    world.write("~/.config/realm/policy.json", "");
    world.realm(&["grant", "read", "~/data"]).ok();
    resident.run("cat ~/data/a").ok();
    edit(&world, json!({}));
    assert_eq!(world.inside("cat plan.txt").err, "");
}

#[test]
fn an_edit_that_cannot_be_applied_ends_nothing_and_holds_up_no_grant() {
    let world = World::new();
    world.host("mkdir logs ~/data; $R grant write ~/data; cd logs; seq -f %g.log 10001 | xargs touch").ok();
    let mut resident = Resident::start(&world);
    edit(&world, json!({"filesystem": {"denyRead": ["*.log"]}}));
    assert!(world.inside("cat logs/1.log").err.contains("last good policy"));
    resident.run("touch ~/data/a").ok();
    world.realm(&["grant", "--remove", "write", "~/data"]).ok();
    resident.run("touch ~/data/b").fails_with("Read-only");
}

#[test]
fn what_a_running_sandbox_cannot_take_is_said_and_comes_once_it_is_idle() {
    let world = World::with_repository();
    let mut resident = Resident::start(&world);
    let set = |value: &str| world.inside(&format!("git config core.pager {value}"));
    edit(&world, json!({"filesystem": {"allowGitConfig": true}}));
    assert!(set("one").err.contains("not in force yet: the change to `filesystem.allowGitConfig`"));
    assert!(!world.read(".git/config").contains("one"));
    resident.run("true").ok();
    drop(resident);
    assert!(set("two").err.contains("the realm starts again"));
    assert!(world.read(".git/config").contains("two"));

    let mut resident = Resident::start(&world);
    edit(&world, json!({"mode": "fail-closed"}));
    set("three").fails_with("POLICY_CHANGED");
    resident.run("true").ok();
    drop(resident);
    set("four").ok();
    assert!(!world.read(".git/config").contains("four"));
}

#[test]
fn a_write_that_landlock_was_not_told_of_is_read_only_until_the_sandbox_is_idle() {
    let world = World::new().without_image();
    if skips("landlock", realm::sys::process::landlock_abi() >= Some(2)) {
        return;
    }
    let ran = world.in_mount_namespace(
        "set -e; mount -t tmpfs none /mnt; mkdir /mnt/out; echo text > /mnt/a; mkfifo go
        $R exec -- sh -c 'cat go > /dev/null; touch /mnt/out/early' &
        until $R ps | grep -q 'cat go'; do sleep 0.05; done
        $R grant write /mnt/out; echo > go; wait; ls /mnt/out
        $R exec -- sh -c 'cat go > /dev/null' &
        until $R ps | grep -q 'cat go'; do sleep 0.05; done
        $R grant write /mnt; $R exec -- cat /mnt/a; $R exec -- touch /mnt/b || echo refused
        echo > go; wait; $R exec -- touch /mnt/b; ls /mnt/b",
    );
    assert!(ran.err.contains("not in force yet: writing to /mnt,"), "{ran:?}");
    assert_eq!(ran.ok(), "granted write /mnt/out\nearly\ngranted write /mnt\ntext\nrefused\n/mnt/b");
}

#[test]
fn history_and_dotenv_follow_an_edit() {
    let world = World::new();
    world.write(".env", "PORT=1\n");
    let _resident = Resident::start(&world);
    edit(&world, json!({"dotenv": "hide", "history": {"enabled": false}}));
    world.inside("cat .env").fails_with("credential");
    world.realm(&["undo"]).fails_with("HISTORY_DISABLED");
    edit(&world, json!({}));
    assert_eq!(world.inside("cat .env; touch made").ok(), "PORT=1");
    world.realm(&["undo"]).ok();
    assert!(!world.has("made"));
}

const FILES: [&str; 12] = [
    "~/d/a",
    "~/d/id_rsa",
    "~/d/s/a",
    "~/d/s/id_rsa",
    "~/d/s/t/a",
    "~/src/a",
    "~/src/other/a",
    "a",
    "p/a",
    "p/id_rsa",
    "p/q/a",
    "p/q/id_rsa",
];
const PLACES: [&str; 12] =
    ["~/d", "~/d/a", "~/d/id_rsa", "~/d/s", "~/d/s/t", "~/src", "~/src/other", "a", "p", "p/a", "p/id_rsa", "p/q"];
const KEYS: [&str; 5] = ["allowRead", "allowWrite", "denyRead", "denyWrite", "credentialAllow"];

/// Each step adds a rule, or takes it away again.
fn policies(seed: u8) -> Vec<Value> {
    let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let steps = proptest::collection::vec((0..KEYS.len(), 0..PLACES.len(), 0..10_usize), 14);
    let mut runner = TestRunner::new_with_rng(Default::default(), random);
    let mut rules: Vec<(&str, &str)> = Vec::new();
    let policy_after = |(key, place, removed): (usize, usize, usize)| {
        if removed < rules.len() {
            rules.remove(removed);
        } else {
            rules.push((KEYS[key], PLACES[place]));
        }
        let list = |key: &str| Vec::from_iter(rules.iter().filter(|rule| rule.0 == key).map(|rule| rule.1));
        let filesystem = Value::from_iter(KEYS[..4].iter().map(|key| (*key, list(key))));
        json!({"filesystem": filesystem, "credentialAllow": list("credentialAllow")})
    };
    steps.new_tree(&mut runner).unwrap().current().into_iter().map(policy_after).collect()
}

#[test]
fn after_any_edits_a_running_sandbox_allows_what_a_new_one_does() {
    let seeds = std::env::var("REALM_TEST_SEEDS").map_or(2, |count| count.parse().unwrap());
    let files = FILES.join(" ");
    let probe = format!(
        "cd ~/src/app; for f in {files}; do printf '%s:' ${{f#~}}; grep -qs text $f && printf r && \
         dd if=/dev/null of=$f conv=nocreat,notrunc 2> /dev/null && printf w; echo; done"
    );
    for seed in 0..seeds {
        let [live, fresh] = [(); 2].map(|()| World::at("home/src/app").without_image());
        for world in [&live, &fresh] {
            world.host(&format!("for f in {files}; do mkdir -p $(dirname $f); echo text > $f; done")).ok();
        }
        let (mut resident, mut so_far) = (Resident::start(&live), String::new());
        for policy in policies(seed) {
            so_far += &format!("{policy}\n");
            edit(&live, policy.clone());
            if live.inside("true").err.contains("not in force yet") {
                drop(resident);
                resident = Resident::start(&live);
            }
            fresh.policy(policy);
            assert_eq!(resident.run(&probe).ok(), fresh.inside(&probe).ok(), "seed {seed}, after\n{so_far}");
        }
    }
}
