//! `realm grant`, with a shell that was running before it.

use crate::resident::Resident;
use crate::servers::web;
use crate::world::*;
use serde_json::json;
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::path::Path;

/// Answers one connection at `path` with `text`.
fn serve_once(path: &Path, text: &'static str) {
    let listener = UnixListener::bind(path).unwrap();
    std::thread::spawn(move || {
        let (mut client, _) = listener.accept()?;
        client.write_all(text.as_bytes())?;
        client.shutdown(std::net::Shutdown::Write)?;
        std::io::copy(&mut client, &mut std::io::sink())
    });
}

fn device() -> Option<&'static str> {
    let device =
        ["/dev/fuse", "/dev/net/tun", "/dev/kvm", "/dev/autofs"].into_iter().find(|path| Path::new(path).exists());
    device.or_else(|| skips("device", false).then_some(None)?)
}

fn connect_to(path: &Path) -> String {
    format!(
        "python3 -c 'import socket; s = socket.socket(socket.AF_UNIX); s.connect({path:?}); print(s.recv(9).decode())'"
    )
}

#[test]
fn a_running_process_gets_a_path_and_loses_it_again() {
    let world = World::new();
    world.host("mkdir -p ~/'my [data]*'/sub; cd ~/my*; echo text > a; echo KEY=1 > sub/.env; echo one > ~/file").ok();
    let (mut resident, data) = (Resident::start(&world), "~/'my [data]*'");
    resident.run(&format!("cat {data}/a")).fails_with("No such file");

    world.host(&format!("$R grant read {data} && $R grant read ~/file")).ok();
    assert_eq!(resident.run(&format!("cat {data}/a ~/file")).ok(), "text\none");
    resident.run(&format!("touch {data}/b")).fails_with("Read-only");
    world.inside(&format!("cat {data}/sub/.env")).fails_with("credential");

    world.host(&format!("$R grant write {data}")).ok();
    resident.run(&format!("touch {data}/b")).ok();
    assert!(world.has("~/my [data]*/b"));
    resident.run(&format!("cat {data}/sub/.env")).fails_with("Permission denied");
    resident.run(&format!("mv {data}/sub {data}/deeper")).fails_with("busy");

    world.host(&format!("$R grant credential {data}/sub/.env")).ok();
    assert_eq!(resident.run(&format!("cat {data}/sub/.env")).ok(), "KEY=1");
    world.host(&format!("$R grant --remove credential {data}/sub/.env")).ok();
    resident.run(&format!("cat {data}/sub/.env")).fails_with("Permission denied");

    resident.run(&format!("cd {data}")).ok();
    let removed = world.host(&format!("$R grant --remove write {data}"));
    assert!(removed.err.contains("keeps what it has open"), "{removed:?}");
    resident.run(&format!("touch {data}/c")).fails_with("Read-only");
    resident.run("touch c").fails_with("Read-only");

    world.host(&format!("$R grant --remove read {data} && $R grant --remove read ~/file")).ok();
    resident.run(&format!("cat {data}/a")).fails_with("No such file");
    resident.run("cat ~/file").fails_with("No such file");
    resident.run("cat sub/.env").fails_with("Permission denied");
    assert_eq!(world.realm(&["grant", "--json"]).json(), json!({"grants": []}));
}

#[test]
fn a_granted_path_follows_the_host_and_displaces_nothing() {
    let world = World::new();
    world.host("mkdir ~/notes; echo one > ~/file").ok();
    let mut resident = Resident::start(&world);
    resident.run("echo precious > ~/notes").ok();
    world.host("$R grant read ~/file && $R grant read ~/notes").ok();
    assert_eq!(resident.run("cat ~/notes.moved-*").ok(), "precious");

    world.host("echo two > ~/new; mv ~/new ~/file; rmdir ~/notes; mkdir ~/notes; echo three > ~/notes/a").ok();
    assert_eq!(world.inside("cat ~/file ~/notes/a").ok(), "two\nthree");
    world.host("rm -r ~/file ~/notes").ok();
    world.inside("cat ~/file").fails_with("No such file");
    world.host("echo four > ~/file").ok();
    eventually("the new file is shown", || resident.run("cat ~/file").out == "four\n");
}

#[test]
fn a_tools_settings_keep_their_token_out_until_the_file_itself_is_granted() {
    let world = World::new();
    world.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://me:hunter2hunter2@pip.example.test/\n");
    let mut resident = Resident::start(&world);
    for (grant, has_token) in [
        ("read ~/.config/pip", false),
        ("credential ~/.config/pip/pip.conf", true),
        ("--remove credential ~/.config/pip/pip.conf", false),
        ("--remove read ~/.config/pip", false),
    ] {
        assert!(!world.host(&format!("$R grant {grant}")).err.contains("not in force"), "{grant}");
        let seen = resident.run("cat ~/.config/pip/pip.conf").ok();
        assert_eq!((seen.contains("pip.example.test"), seen.contains("hunter2")), (true, has_token), "{grant}");
    }
}

#[test]
fn a_folder_around_the_workspace_is_granted_with_the_workspace_still_guarded() {
    let world = World::at("home/src/app");
    world.host("echo other > ../sibling; echo one > id_rsa").ok();
    let mut resident = Resident::start(&world);
    for kind in ["read", "write"] {
        world.realm(&["grant", kind, ".."]).ok();
        assert_eq!(resident.run("cat ../sibling && touch made ~/src/app/made").ok(), "other");
    }
    resident.run("touch ../beside").ok();
    // The shell's working folder is still the mount on which later guards are placed.
    world.host("echo two > id_ed25519").ok();
    world.inside("cat id_ed25519").fails_with("credential");
    for path in ["id_rsa", "id_ed25519", "~/src/app/id_rsa"] {
        resident.run(&format!("cat {path}")).fails_with("Permission denied");
    }
    world.host("$R grant --remove write .. && $R grant --remove read ..").ok();
    resident.run("cat ../sibling").fails_with("No such file");
    resident.run("touch later").ok();
    assert!(world.has("later") && world.has("../beside"));
}

#[test]
fn a_mount_that_a_command_has_moved_is_not_reported_as_taken_away() {
    let world = World::new();
    world.host("mkdir -p ~/a/data; touch ~/a/data/x; $R grant read ~/a/data").ok();
    let mut resident = Resident::start(&world);
    resident.run("mv ~/a ~/b && mkdir -p ~/a/data").ok();
    let removed = world.realm(&["grant", "--remove", "read", "~/a/data"]);
    assert!(removed.err.contains("not in force yet") && removed.err.contains("moved"), "{removed:?}");
    drop(resident);
    world.inside("cat ~/b/data/x").fails_with("starts again").fails_with("No such file");
}

#[test]
fn a_variable_and_a_workspace_credential_are_granted_to_one_project_or_to_all() {
    let mut world = World::new();
    world.set("APP_TOKEN", "value");
    world.host("mkdir ../other; echo key | tee id_rsa > ../other/id_rsa; $R up; $R -C ../other up").ok();
    let seen =
        |folder: &str| world.host(&format!("$R -C {folder} exec -- sh -c 'echo $APP_TOKEN; cat id_rsa; true'")).ok();
    assert_eq!(seen("."), "");
    world.host("$R grant env APP_TOKEN && $R grant credential id_rsa").ok();
    assert_eq!((seen("."), seen("../other")), ("value\nkey".into(), "".into()));
    world.realm(&["grant", "--global", "env", "APP_TOKEN"]).ok();
    assert_eq!(seen("../other"), "value");
    let listed = "env APP_TOKEN  (for every workspace)\nenv APP_TOKEN  (for this workspace)\ncredential id_rsa  (for this workspace)";
    assert_eq!(world.realm(&["grant"]).ok(), listed);

    world.host("$R grant --remove credential id_rsa && $R grant --remove env APP_TOKEN").ok();
    world.realm(&["grant", "--remove", "env", "APP_TOKEN"]).fails_with("add --global");
    world.realm(&["grant", "--remove", "--global", "env", "APP_TOKEN"]).ok();
    assert_eq!(seen("."), "");
    world.realm(&["grant", "env", "A=hunter2"]).fails_with("only the variable's name");
    assert!(!world.realm(&["log"]).ok().contains("hunter2"));
}

#[test]
fn a_socket_is_reached_even_after_its_server_has_restarted() {
    let world = World::new().without_image();
    if lacks(&["python3"]) {
        return;
    }
    let mut resident = Resident::start(&world);
    // Only Landlock closes a socket that appears in the workspace while something runs.
    let inner = (world.protection("host-socket-filter")["status"] == "enforced").then(|| world.path("inner.sock"));
    for socket in [world.root.join("db.sock")].into_iter().chain(inner) {
        let (name, script) = (socket.to_str().unwrap(), connect_to(&socket));
        serve_once(&socket, "first");
        world.inside(&script).fails_with("Error");
        world.realm(&["grant", "read", name]).fails_with("realm grant socket");
        world.realm(&["grant", "socket", name]).ok();
        assert_eq!(resident.run(&script).ok(), "first");

        std::fs::remove_file(&socket).unwrap();
        serve_once(&socket, "second");
        assert_eq!(world.inside(&script).ok(), "second");

        std::fs::remove_file(&socket).unwrap();
        serve_once(&socket, "third");
        world.realm(&["grant", "--remove", "socket", name]).ok();
        world.inside(&script).fails_with("Error");
        assert_eq!(world.host(&script).ok(), "third");
    }
}

#[test]
fn a_device_is_shown_by_a_grant_or_by_allow_write_or_is_refused_by_name() {
    let (Some(device), world) = (device(), World::new()) else { return };
    let (mut resident, test) = (Resident::start(&world), format!("test -c {device}"));
    assert_eq!(resident.run(&test).code, 1);
    world.realm(&["grant", "device", device]).ok();
    resident.run(&test).ok();
    world.realm(&["grant", "--remove", "device", device]).ok();
    assert_eq!(resident.run(&test).code, 1);

    world.write(
        "~/.config/realm/policy.json",
        &json!({"filesystem": {"allowWrite": [device, "/dev/mem", "/dev/null"]}}).to_string(),
    );
    world.inside(&test).ok();
    let checked = world.realm(&["policy", "check"]);
    assert_eq!(checked.err, "realm: `filesystem.allowWrite` \"/dev/mem\" is refused: it opens the host's kernel\n");
}

#[test]
fn the_fix_that_each_kind_of_denial_prints_makes_the_act_succeed() {
    if lacks(&["curl"]) {
        return;
    }
    let (mut world, port) = (World::new().without_image(), web());
    world.set("SERVICE_URL", "value");
    world.search_first(&[Path::new(&binary()).parent().unwrap().into()]);
    world.host("mkdir -p ~/.aws ~/Documents ../out .claude; touch ~/\"it's [a] \\$(note)\" ~/.aws/config id_rsa").ok();
    world.write(".claude/settings.local.json", "{}");
    let socket = world.root.join("web.sock");
    serve_once(&socket, "HTTP/1.0 200 OK\r\n\r\n");
    let device = device().map(|path| ("device", format!("stat {path}")));
    let mut resident = Resident::start(&world);
    let acts = [
        ("not-visible", "cat ~/\"it's [a] \\$(note)\"".into()),
        ("read-only", "touch ../out/new".into()),
        ("private-write", "mkdir -p ~/Documents; touch ~/Documents/new".into()),
        ("protected", "echo {} > .claude/settings.local.json".into()),
        ("credential", "cat id_rsa".into()),
        ("credential", "cat ~/.aws/config".into()),
        ("variable", "set -u; echo $SERVICE_URL".into()),
        ("host-socket", format!("curl -sS --unix-socket {} localhost", socket.display())),
        ("egress-allow", format!("curl -fsS localhost:{port}")),
    ];
    for (rule, act) in acts.into_iter().chain(device) {
        let refused = world.inside(&act);
        let fix = refused.err.split_once(&format!("(rule {rule}); to allow it, run on the host: "));
        world.host(fix.unwrap_or_else(|| panic!("{rule}: {refused:?}")).1.lines().next().unwrap()).ok();
        let allowed = world.inside(&act);
        assert_eq!((allowed.code, &*allowed.err), (0, ""), "{act}");
    }
    assert!(world.has("../out/new") && world.has("~/Documents/new"));
    resident.run("true").ok();
}

#[test]
fn a_grant_that_would_be_refused_or_would_do_nothing_is_not_suggested() {
    let world = World::new().without_image();
    world.host("mkdir ~/private; touch ~/private/a").ok();
    world.policy(json!({"filesystem": {"denyRead": ["~/private"]}}));
    let _listener = UnixListener::bind(world.root.join("docker.sock")).unwrap();
    for (act, words) in [
        ("stat ../docker.sock", "docker.sock: whatever connects to it can run any program on the host"),
        ("touch /usr/new", "no grant opens /usr: it is part of the host's system"),
        ("cat ~/private/a", "(rule deny-read)"),
    ] {
        assert!(!world.inside(act).fails_with(words).err.contains("realm grant"), "{act}");
    }
}

#[test]
fn a_grant_that_would_undo_the_sandbox_is_refused_with_the_reason() {
    let mut world = World::new();
    world.search_first(&[world.path("~/tools/bin")]);
    world.host("mkdir -p ~/tools/bin ~/data; touch ~/.bashrc; ln -s ~ ~/data/up; ln -s ~/data planted; $R up").ok();
    world.host("mkdir ~/dotfiles; echo {} > ~/dotfiles/p; ln -s ~/dotfiles/p ~/.config/realm/policy.json").ok();
    let _listener = UnixListener::bind(world.root.join("docker.sock")).unwrap();
    for (words, reason) in [
        ("read ~", "whole home folder"),
        ("read /", "whole home folder"),
        ("read ~/data/up", "whole home folder"),
        ("read ~/.local/state/realm/workspaces", "Realm's own state"),
        ("write ~/.config/realm", "Realm's own settings"),
        ("write ~/dotfiles", "Realm's own settings"),
        ("write ~/.bashrc", "the host runs"),
        ("write ~/.cargo/registry", "private layer"),
        ("write ~/tools", "on your PATH"),
        ("write .realm/policy.json", "the project's policy"),
        ("socket ../docker.sock", "run any program on the host"),
        ("device /dev/mem", "the host's kernel"),
        ("env HTTPS_PROXY", "Realm sets it"),
        ("read planted", "a symlink that a command could change"),
    ] {
        world.host(&format!("$R grant {words}")).fails_with("POLICY_DENIED").fails_with(reason);
    }
    world.host("$R grant read ~/absent").fails_with("does not exist");
    world.host("$R grant socket ~/data").fails_with("is not a socket");
    assert_eq!(world.realm(&["grant"]).ok(), "nothing is granted to this workspace");
    world.host("$R grant read ~/tools && $R grant read ~/.bashrc && $R grant write ~/data").ok();
}
