//! Logging in over ssh with the user's agent, to the bound host alone. The server is a real `sshd`.

use crate::servers::serve;
use crate::world::*;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

const SSHD: &str = "/usr/sbin/sshd";

/// A world whose user has a key in an ssh agent.
fn with_agent() -> Option<(World, Server)> {
    if lacks(&["ssh", SSHD]) {
        return None;
    }
    let mut world = World::with_repository();
    world.set("SSH_AUTH_SOCK", world.root.join("agent").display());
    let (agent, _) =
        Server::start(world.program("ssh-agent", &["-D", "-a", world.root.join("agent").to_str().unwrap()]));
    world.host("mkdir ~/.ssh; ssh-keygen -q -N '' -t ed25519 -f ~/.ssh/key && ssh-add ~/.ssh/key").ok();
    Some((world, agent))
}

/// Starts a server that takes the user's key, and that the user knows under `name`. Returns its port.
fn known_server(world: &World, name: &str, key_type: &str) -> u16 {
    let (host_key, users_key) = (world.root.join(name), world.path("~/.ssh/key.pub"));
    world.host(&format!("ssh-keygen -q -N '' -t {key_type} -f ../{name}")).ok();
    let port = serve(move |stream| {
        let mut sshd = Command::new(SSHD);
        sshd.args(["-i", "-f", "/dev/null", "-o", "StrictModes=no", "-o", "PasswordAuthentication=no", "-h"])
            .arg(&host_key);
        sshd.args([
            "-o",
            "KbdInteractiveAuthentication=no",
            "-o",
            &format!("AuthorizedKeysFile={}", users_key.display()),
        ]);
        sshd.stdin(OwnedFd::from(stream.try_clone()?))
            .stdout(OwnedFd::from(stream))
            .stderr(Stdio::null())
            .status()
            .map(drop)
    });
    world
        .host(&format!(
            "echo \"[{name}]:{port} $(cat ../{name}.pub)\" >> ~/.ssh/known_hosts; ssh-keygen -H -f ~/.ssh/known_hosts"
        ))
        .ok();
    port
}

fn bind(world: &World, host: &str) {
    world.realm(&["secret", "add", "keys", "--host", host, "--address", "127.0.0.1", "--ssh-agent"]).ok();
}

#[test]
fn git_pushes_over_ssh_whatever_the_kind_of_host_key() {
    for key_type in ["ed25519", "ecdsa", "ecdsa -b 384", "rsa -b 2048"] {
        let Some((world, _agent)) = with_agent() else { return };
        let host = format!("git.test:{}", known_server(&world, "git.test", key_type));
        world.host("git init -q --bare ../remote.git").ok();
        bind(&world, &host);

        world.inside(&format!("git push -q ssh://{host}{}/remote.git main", world.root.display())).passes();

        assert_eq!(world.host("git -C ../remote.git log --format=%s main").ok(), "first", "{key_type}");
    }
}

#[test]
fn a_host_that_is_known_only_by_its_bare_name_is_logged_in_to_on_another_port() {
    let Some((world, _agent)) = with_agent() else { return };
    let port = known_server(&world, "git.test", "ed25519");
    world.host("echo git.test $(cat ../git.test.pub) > ~/.ssh/known_hosts").ok();
    bind(&world, &format!("git.test:{port}"));
    assert_eq!(world.inside(&format!("ssh -o BatchMode=yes -p {port} git.test echo in")).passes(), "in");
}

#[test]
fn the_agent_signs_for_no_other_host_and_does_nothing_else() {
    let Some((world, _agent)) = with_agent() else { return };
    let (bound, other) = (known_server(&world, "git.test", "ed25519"), known_server(&world, "other.test", "ed25519"));
    bind(&world, &format!("git.test:{bound}"));
    world.realm(&["allow", &format!("other.test:{other}"), "--address", "127.0.0.1"]).ok();
    world.host("cp ~/.ssh/key.pub mine.pub").ok();
    let log_in = |host, port| {
        world.inside(&format!("ssh -o BatchMode=yes -o StrictHostKeyChecking=no -p {port} {host} echo in"))
    };
    assert_eq!(log_in("git.test", bound).passes(), "in");

    log_in("other.test", other).fails_with("Permission denied").is_denied("secret", "does not sign for this server");
    for command in ["ssh-add -D", "ssh-add -T mine.pub"] {
        world.inside(command).is_denied("secret", "nothing but sign a login");
    }
    world.host("ssh-add -T mine.pub").ok();

    bind(&world, &format!("other.test:{other}"));
    assert_eq!(log_in("other.test", other).passes(), "in");
}
