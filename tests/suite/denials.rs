//! What Realm says about a denial, and when it says nothing.

use crate::world::*;
use serde_json::json;
use std::os::unix::net::UnixListener;
use std::path::Path;

fn fix(kind: &str, value: impl AsRef<Path>) -> String {
    format!("; to allow it, run on the host: realm grant {kind} {}\n", value.as_ref().display())
}

/// Realm's own lines.
fn said(ran: &Ran) -> Vec<&str> {
    ran.err.lines().filter(|line| line.starts_with("realm: ")).collect()
}

#[test]
fn a_fix_names_the_path_as_one_word_whatever_is_in_it() {
    let world = World::new().up();
    for name in ["two words", "it's $(touch ran) `touch ran`; x", "back\\'slash", "tab\tand\u{202e}turn"] {
        let folder = world.root.join(name);
        std::fs::create_dir(&folder).unwrap();
        let result =
            world.call("exec", json!({"argv": ["sh", "-c", "echo Read-only file system >&2; exit 1", folder]}));
        let command =
            result["denials"][0]["fix"].as_str().unwrap().strip_prefix("to allow it, run on the host: ").unwrap();
        let words = world.host(&format!("realm() {{ printf '%s\\n' \"$@\"; }}; {command}")).ok();
        assert_eq!(words, format!("grant\nwrite\n{}", folder.display()));
        assert!(!world.has("ran") && command.is_ascii() && !command.contains('\t'), "{command}");
    }
}

#[test]
fn a_socket_of_the_hosts_is_named_as_a_socket() {
    if lacks(&["curl"]) {
        return;
    }
    let world = World::new();
    let socket = world.root.join(".s.PGSQL.5432");
    let _listener = UnixListener::bind(&socket).unwrap();
    let mut argvs = vec![vec!["curl", "-sS", "--unix-socket", socket.to_str().unwrap(), "localhost"]];
    if world.inside("psql --version").code == 0 {
        argvs.push(vec!["psql", "-h", world.root.to_str().unwrap()]);
    }
    for argv in argvs {
        let refused = world.realm(&[&["exec", "--"], &argv[..]].concat());
        refused.fails_with(&format!("(rule host-socket){}", fix("socket", &socket)));
    }
}

#[test]
fn a_device_is_named_only_if_the_host_has_it() {
    let world = World::new();
    let devices = ["/dev/fuse", "/dev/kvm", "/dev/net/tun", "/dev/kmsg"];
    let device = devices.into_iter().find(|path| Path::new(path).exists());
    let Some(device) = device.or_else(|| skips("device", false).then_some(None)?) else { return };
    world.inside(&format!("stat {device}")).fails_with(&format!("(rule device){}", fix("device", device)));
    assert_eq!(said(&world.inside("stat /dev/no-such-device").fails_with("No such file")), [""; 0]);
}

#[test]
fn a_withheld_variable_is_named_and_its_value_is_not() {
    let mut world = World::new();
    world.set("SERVICE_URL", "the-value");
    let script = "set -u; echo $SERVICE_URL";
    let refused = world.inside(script).fails_with(&format!("(rule variable){}", fix("env", "SERVICE_URL")));
    assert!(!refused.err.contains("the-value"));
    assert_eq!(world.call("exec", json!({"argv": ["bash", "-c", script]}))["denials"][0]["name"], "SERVICE_URL");
    assert_eq!(said(&world.inside("set -u; echo $SERVICE_URL_2").fails_with("unbound")), [""; 0]);
    world.policy(json!({"env": {"pass": ["SERVICE_URL"]}}));
    assert_eq!(world.inside(script).ok(), "the-value");
    assert_eq!(said(&world.inside("echo SERVICE_URL is not set >&2; false")), [""; 0]);
}

#[test]
fn a_file_that_holds_a_key_is_named_as_a_credential() {
    let world = World::new();
    world.write("~/tls/private.pem", "-----BEGIN PRIVATE KEY-----");
    world.write("~/tls/public.pem", "-----BEGIN CERTIFICATE-----");
    world.inside("cat ~/tls/private.pem").fails_with(&fix("credential", world.path("~/tls/private.pem")));
    world.inside("cat ~/tls/public.pem").fails_with(&fix("read", world.path("~/tls/public.pem")));
}

#[test]
fn an_error_that_a_command_swallows_is_explained_once_and_a_probe_is_not() {
    let world = World::new();
    world.host("mkdir ../out; echo note > ~/note").ok();
    let script = "for n in 1 2 3; do touch ../out/$n; done; echo done";
    let swallowed = world.inside(script);
    assert!(swallowed.code == 0 && said(&swallowed).len() == 1, "{swallowed:?}");
    assert!(swallowed.err.ends_with(&format!("(rule read-only){}", fix("write", world.root.join("out")))));
    let result = world.call("exec", json!({"argv": ["sh", "-c", script]}));
    assert_eq!((&result["exitCode"], &result["denials"][0]["rule"]), (&json!(0), &json!("read-only")));
    for harmless in [
        "cat ~/note 2> /dev/null; test -e ~/note; true",
        "echo \"warning: $HOME/note: No such file or directory\" >&2",
        "cat ~/never-was /usr; true",
    ] {
        let ran = world.inside(harmless);
        assert!(ran.code == 0 && said(&ran).is_empty(), "{ran:?}");
    }
    world.policy(json!({"filesystem": {"allowWrite": [world.root.join("out")]}}));
    assert_eq!(world.inside(script).err, "");
}

#[test]
fn a_write_that_only_looks_like_the_users_is_explained_once() {
    let world = World::new();
    world.host("mkdir -p ~/Documents/work ~/.cache/tool; echo mine > ~/.bashrc").ok();
    let by_tools = world.inside("mkdir -p ~/.cache/tool ~/scratch; touch ~/.cache/tool/a ~/scratch/a ~/.toolrc /tmp/a");
    assert_eq!((by_tools.code, &*by_tools.err), (0, ""));

    let script = "mkdir -p ~/Documents/work && echo x | tee ~/Documents/work/a > ~/Documents/work/b";
    let lost = world.inside(script);
    assert!(lost.code == 0 && said(&lost).len() == 1 && !world.has("~/Documents/work/a"), "{lost:?}");
    assert!(lost.err.ends_with(&format!("(rule private-write){}", fix("write", world.path("~/Documents/work")))));
    assert_eq!(world.inside(script).err, "");
    for script in ["echo x >> ~/.bashrc", "git config --global alias.s status"] {
        assert!(world.inside(script).err.contains("(rule private-write); to change the user's own"), "{script}");
    }
    world.realm(&["restart"]).ok();
    assert_eq!(world.inside("true").err, "");

    world.policy(json!({"filesystem": {"allowWrite": ["~/Documents/work"]}}));
    assert_eq!((&*world.inside(script).err, &*world.read("~/Documents/work/a")), ("", "x\n"));
}

#[test]
fn a_write_to_a_folder_that_stands_in_above_the_workspace_is_explained() {
    let world = World::at("src/team/work");
    world.host("mkdir ../../other").ok();
    // Under /tmp the write succeeds, in a tmpfs. Anywhere else it is refused.
    let ran = world.inside("mkdir -p ../../other && echo x > ../../other/a");
    assert!(ran.err.ends_with(&fix("write", world.root.join("src/other"))) && !world.has("../../other/a"), "{ran:?}");
}

#[test]
fn a_nested_sandbox_is_told_what_to_switch_off() {
    let world = World::new();
    let unshare = world.inside("unshare --user true");
    unshare.fails_with(
        "unshare cannot make namespaces inside the realm; the kernel is not at fault (rule nested-sandbox)",
    );
    if !is_on_image() && !lacks(&["bwrap"]) {
        let nested = world.inside("bwrap --unshare-user --ro-bind / / true");
        nested.fails_with("(rule nested-sandbox); switch the inner sandbox off").fails_with("danger-full-access");
    }
}

#[test]
fn realm_inside_says_that_this_is_the_realm() {
    let world = World::new();
    let inside = |arguments: &str| world.inside(&format!("env -u REALM /run/realm/runner {arguments}"));
    assert!(inside("status").ok().starts_with("realm active: this is the realm"));
    let status = inside("status --json").json();
    assert_eq!(
        (&status["state"], &status["inside"], &status["backend"]),
        (&json!("active"), &json!(true), &json!(null))
    );
    inside("allow example.test").fails_with("run this `realm` command on the host");
    assert_eq!(inside("exec -- true").fails_with("this is inside the realm").code, 125);
    assert!(!world.host("REALM=active $R status").ok().contains("this is the realm"));
}

#[test]
fn a_worktree_that_is_added_beside_a_project_in_the_home_is_said_to_stay_inside() {
    let world = World::at("home/project");
    world.host("git init -q && git commit -q --allow-empty -m first").ok();
    assert_eq!(world.inside("mkdir ../plain; git worktree add -q within").err, "");
    let said = world.inside("git worktree add -q ../beside").err;
    assert!(
        said.contains("home/beside was written in the sandbox's own folder") && said.contains("(rule private-write)"),
        "{said}"
    );
}

#[test]
fn a_remote_that_is_a_folder_of_the_hosts_is_explained() {
    let world = World::with_repository();
    world.host("git clone -q --bare . ~/remote.git && git remote add origin ~/remote.git").ok();
    world.inside("git fetch -q").fails_with("remote.git").fails_with("(rule not-visible)");
    world.host("$R grant read ~/remote.git").ok();
    world.inside("git fetch -q").ok();
}

#[test]
fn an_error_that_quotes_a_placeholder_is_explained_and_a_listing_is_not() {
    let world = World::new();
    world.write(".env", "ENTRY=xKqPzRtw\n");
    let start = ". ./.env; test $ENTRY = xKqPzRtw || { echo \"Error: Could not import '$ENTRY'\" >&2; exit 2; }";
    world.inside(start).fails_with("RealmPlaceholder stands for a value").fails_with("(rule credential)");
    assert_eq!(world.inside("cat .env >&2").err.trim(), "ENTRY=RealmPlaceholder");
    world.realm(&["grant", "credential", ".env"]).ok();
    world.inside(start).ok();
}
