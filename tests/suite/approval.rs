//! `egressDefault`: connections that wait for the user's answer.

use crate::servers::web;
use crate::world::*;
use serde_json::{Value, json};
use std::process::{Child, Stdio};

fn asking() -> World {
    let world = World::new();
    world.policy(json!({"egressDefault": "ask"}));
    world
}

fn pending(world: &World) -> Vec<Value> {
    world.realm(&["pending", "--json"]).json()["pending"].as_array().unwrap().clone()
}

/// Starts `script` inside, and returns once `connections` are waiting.
fn start_waiting(world: &World, script: &str, connections: u64) -> Child {
    let mut command = world.command(&["exec", "--timeout", "100", "--", "bash", "-c", script]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let waiting = || pending(world).iter().map(|host| host["connections"].as_u64().unwrap()).sum::<u64>();
    eventually("they wait", || waiting() == connections);
    child
}

fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

#[test]
fn every_kind_of_client_waits_in_one_request_and_goes_on_when_allowed() {
    if lacks(&["curl", "node"]) {
        return;
    }
    let (world, port) = (asking(), web());
    let url = format!("http://web.test:{port}/");
    let script = format!(
        "curl -sS {url} & curl -sS --proxy $SOCKS_PROXY {url} & curl -sS --noproxy '*' {url} &
        node -e 'fetch(\"{url}\").then(r => r.text()).then(t => process.stdout.write(t))' &
        exec 3<>/dev/tcp/web.test/{port} && printf 'GET /\\r\\n\\r\\n' >&3 && tail -c5 <&3; wait"
    );
    let clients = start_waiting(&world, &script, 5);
    let [waiting] = &pending(&world)[..] else { panic!() };
    assert_eq!((&waiting["host"], &waiting["ports"]), (&json!("web.test"), &json!([port])));
    assert!(world.realm(&["pending"]).ok().starts_with(&format!("web.test:{port}  5 connections")));

    assert!(world.realm(&["allow", "web.test"]).err.contains("is still waiting"));
    world.realm(&["allow", &format!("web.test:{port}"), "--address", "127.0.0.1"]).ok();

    let ran = finish(clients);
    assert_eq!((ran.code, &*ran.out, &*ran.err), (0, &*"hello".repeat(5), ""));
    assert_eq!(world.inside(&format!("curl -sS {url}")).passes(), "hello");
}

#[test]
fn allowing_once_is_not_remembered_and_denying_is_until_the_realm_goes_down() {
    let (world, host) = (asking(), format!("localhost:{}", web()));
    let fetch = format!("curl -sS http://{host}/");
    let client = start_waiting(&world, &fetch, 1);
    world.realm(&["allow", "--once", "localhost"]).ok();
    assert_eq!(finish(client).passes(), "hello");
    world.realm(&["allow", "--once", "localhost"]).fails_with("NOT_FOUND");

    let client = start_waiting(&world, &fetch, 1);
    world.realm(&["deny", "localhost"]).ok();
    finish(client).is_denied("egress-deny", "was denied by the user");
    world.inside(&fetch).is_denied("egress-deny", &format!("realm allow {host}"));

    world.realm(&["restart"]).ok();
    let client = start_waiting(&world, &fetch, 1);
    world.realm(&["allow", &host]).ok();
    assert_eq!(finish(client).passes(), "hello");
}

#[test]
fn allowing_globally_answers_every_workspace_now_and_later() {
    let (world, host) = (asking(), format!("localhost:{}", web()));
    let fetch = format!("curl -sS http://{host}/");
    let client = start_waiting(&world, &fetch, 1);

    world.host(&format!("mkdir ../second ../third; $R -C ../second allow --global {host}")).ok();

    assert_eq!(finish(client).passes(), "hello");
    assert_eq!(world.host(&format!("$R down --all > /dev/null; $R -C ../third exec -- {fetch}")).ok(), "hello");
    world.realm(&["allow", "--global", "--remove", &host]).ok();
    assert_eq!(world.realm(&["allow"]).ok(), "");
}

#[test]
fn a_connection_that_gets_no_answer_is_refused_at_its_deadline() {
    let world = World::new();
    world.policy(json!({"egressDefault": "ask", "approvalTimeoutMs": 200, "egressDeny": [{"host": "never.test"}]}));

    world.inside("curl -sS https://new.test/").is_denied("egress-allow", "not allowed by the user within 200ms");
    world.inside("curl -sS https://never.test/").is_denied("egress-deny", "egressDeny");

    assert_eq!(pending(&world).len(), 0);
}

#[test]
fn a_command_that_gives_up_first_is_told_what_it_waited_for() {
    let world = asking();
    for client in [
        "curl -m 0.3 https://new.test/",
        "curl -m 0.3 --noproxy '*' https://new.test/",
        "timeout 0.3 bash -c ': </dev/tcp/new.test/443'",
    ] {
        world.inside(client).is_denied("egress-allow", "new.test:443 was still waiting");
    }
    assert!(world.host("cd; $R pending").err.contains("another workspace waits for new.test:443"));
}

#[test]
fn only_so_many_hosts_wait_and_one_whose_client_has_gone_stops_waiting() {
    let world = asking();
    let mut clients = start_waiting(&world, "for n in {1..16}; do curl -sS https://h$n.test/ & done; wait", 16);

    world.inside("curl -sS https://more.test/").is_denied("egress-allow", "16 hosts are waiting");

    clients.kill().and_then(|()| clients.wait()).unwrap();
    eventually("none waits", || pending(&world).is_empty());
}

/// No desktop can run here, so a script stands in for `notify-send`.
#[test]
fn a_button_of_the_desktop_notification_answers() {
    let (mut world, host) = (asking(), format!("localhost:{}", web()));
    world.write("../bin/notify-send", "#!/bin/sh\necho \"$@\" > \"$0.asked\"; echo once\n");
    world.host("chmod +x ../bin/notify-send").ok();
    world.search_first(&[world.root.join("bin")]);
    world.set("DBUS_SESSION_BUS_ADDRESS", "unix:path=/nonexistent");

    assert_eq!(world.inside(&format!("curl -sS http://{host}/")).passes(), "hello");

    assert!(world.read("../bin/notify-send.asked").contains(&format!("Allow {host}?")));
    assert!(world.realm(&["log"]).ok().contains(&format!("--once {host}")));
}

#[test]
fn public_opens_no_address_of_this_machine() {
    let (world, host) = (World::new(), format!("localhost:{}", web()));
    world.policy(json!({"egressDefault": "public"}));

    world.inside(&format!("curl -sS http://{host}/")).is_denied("egress-allow", &host);
}

#[test]
fn public_lets_any_name_through_and_logs_it() {
    let mut world = World::new();
    world.set("http_proxy", format!("http://127.0.0.1:{}", web()));
    world.policy(json!({"egressDefault": "public"}));

    assert_eq!(world.inside("curl -sS http://anywhere.test/").passes(), "hello");

    assert!(world.realm(&["log"]).ok().contains("egress  anywhere.test:80"));
}
