//! A secret's value reaches the hosts that it is bound to, and nothing else.

use crate::api::*;
use crate::servers::serve;
use crate::world::*;
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

#[test]
fn only_the_bound_host_gets_the_value_and_only_in_a_header() {
    let Some((world, api)) = World::with_token() else { return };
    let (url, other) = (api.url(), format!("other.test:{}", api.port));
    let placeholder = world.inside("echo $TOKEN").ok();
    assert!(placeholder.starts_with(PLACEHOLDER) && placeholder.len() == TOKEN.len(), "{placeholder}");

    for client in [CURL, "curl -sS -u me:$TOKEN", "curl -sS -H \"X-Api-Key: $TOKEN\" --noproxy '*'"] {
        assert_eq!(world.inside(&format!("{client} {url}/")).passes(), "known", "{client}");
    }
    world.inside(&format!("curl -sS -o /dev/null {url}/upload?$TOKEN; {CURL} -d $TOKEN {url}/upload > sum")).passes();
    assert_eq!(world.read("sum"), realm::protocol::text::sha256(placeholder.as_bytes()));
    assert!(api.requests().iter().any(|request| request["url"] == format!("/upload?{placeholder}")));

    world.realm(&["allow", &other, "--address", "127.0.0.1"]).ok();
    assert_eq!(world.inside(&format!("{CURL} https://{other}/")).passes(), "unknown");
    assert_eq!(api.last_authorization(), format!("Bearer {placeholder}"));
    world.assert_token_is_nowhere();
}

#[test]
fn an_echo_of_the_value_is_swapped_back() {
    let Some((world, api)) = World::with_token() else { return };
    let (url, placeholder) = (api.url(), world.inside("echo $TOKEN").ok());

    for how in ["plain", "bytes", "gzip", "deflate"] {
        let echoed = world.inside(&format!("{CURL} --compressed {url}/echo/{how}")).passes();
        assert_eq!((echoed, api.last_authorization()), (format!("Bearer {placeholder}"), format!("Bearer {TOKEN}")));
    }
    assert_eq!(world.inside(&format!("{CURL} {url}/echo/gzip | zcat -f")).passes(), format!("Bearer {placeholder}"));
    assert_eq!(world.inside(&format!("curl -sS {url}/echo/gzip | zcat")).passes(), "undefined");
    assert!(world.inside(&format!("{CURL} -i {url}/echo/header")).passes().contains(&placeholder));
    let basic = format!("curl -sS -u me:$TOKEN {url}/echo/plain | cut -c7- | base64 -d");
    assert_eq!(world.inside(&basic).passes(), format!("me:{placeholder}"));
    world.inside(&format!("{CURL} {url}/echo/br")).is_denied("egress-protocol", "Content-Encoding");
}

#[test]
fn a_value_that_the_caller_passes_in_becomes_its_placeholder() {
    let Some((world, _api)) = World::with_token() else { return };
    world.policy(json!({"env": {"pass": ["REAL"]}}));

    let seen = world.host(r#"$R exec -e A="x $REAL" -- sh -c 'echo $REAL $A $0' "$REAL""#).ok();

    assert_eq!(seen.matches(PLACEHOLDER).count(), 3, "{seen}");
    world.assert_token_is_nowhere();
}

#[test]
fn each_kind_of_source_gives_the_value_and_stays_out_of_sight() {
    let mut world = World::with_repository();
    let Some(api) = Api::start(&mut world) else { return };
    world.write("~/shown/token", &format!("\u{feff}{TOKEN}\r\n"));
    world.policy(json!({"filesystem": {"allowRead": ["~/shown"]}}));
    for (file, content, source) in [
        ("", "", ["--from-file", world.path("~/shown/token").to_str().unwrap()]),
        ("", "", ["--from-command", "cat ../api/token"]),
        ("key.txt", TOKEN, ["--from-file", "key.txt"]),
        ("settings", &format!("PORT=1\nTOKEN=\"{TOKEN}\"\n"), ["--from-dotenv", "settings"]),
    ] {
        api.bind(&world, source).ok();
        if !file.is_empty() {
            world.write(file, content);
        }

        assert_eq!(world.inside(&format!("{CURL} {}/", api.url())).passes(), "known", "{source:?}");

        world.assert_token_is_nowhere();
        world.host(&format!("rm -f ~/shown/token {file}")).ok();
    }
}

#[test]
fn a_key_of_a_dotenv_file_works_as_a_program_reads_it() {
    let mut world = World::new();
    let Some(api) = Api::start(&mut world) else { return };
    world.write(".env", &format!("TOKEN={TOKEN}\n"));
    let call = format!("unset TOKEN; . ./.env; {CURL} {}/", api.url());
    world.realm(&["allow", &format!("api.test:{}", api.port), "--address", "127.0.0.1"]).ok();
    assert_eq!(world.inside(&call).ok(), "unknown");

    api.bind(&world, ["--from-dotenv", ".env"]).ok();

    assert_eq!(world.inside(&call).passes(), "known");
}

#[test]
fn a_command_is_asked_again_once_the_host_has_refused_its_answer_or_that_has_expired() {
    for (expiry, answers) in [(json!(3_600_000), "unknown known"), (json!(0), "known known")] {
        let mut world = World::new();
        let Some(api) = Api::start(&mut world) else { return };
        let from = json!({"command": ["cat", api.folder.join("token")]});
        world.policy(
            json!({"secrets": [{"name": "TOKEN", "hosts": [api.rule()], "from": from, "expiresAfterMs": expiry}]}),
        );
        let first = world.inside(&format!("{CURL} -f {}/ > /dev/null && echo $TOKEN", api.url())).passes();

        world.write("../api/token", "a-new-value-of-another-shape");

        let call = format!("{CURL} {}/", api.url());
        assert_eq!(world.inside(&format!("TOKEN={first}; echo $({call}) $({call})")).passes(), answers);
    }
}

#[test]
fn a_source_that_fails_is_named_and_nothing_is_sent() {
    let mut world = World::new();
    let Some(api) = Api::start(&mut world) else { return };
    world.write("../two-lines", &format!("{TOKEN}\nX-Other: header\n"));
    world.host("ln -s ../api/token link").ok();
    for (source, cause) in [
        (["--from-env", "UNSET"], "UNSET is not set"),
        (["--from-file", "../missing"], "cannot be read"),
        (["--from-file", "link"], "behind a symlink"),
        (["--from-file", "../two-lines"], "a line break"),
        (["--from-command", "cat ../api/token >&2; exit 3"], "failed (exit status: 3)"),
        (["--from-command", "sleep 60"], "did not end within 10 s"),
    ] {
        api.bind(&world, source).ok();

        let ran = world.inside(&format!("{CURL} {}/", api.url()));

        ran.is_denied("secret", cause);
        assert!(ran.out.contains(cause) && !format!("{ran:?}").contains(TOKEN), "{ran:?}");
    }
    assert_eq!(api.requests().len(), 0);
    assert_eq!(world.inside(&format!("curl -sS {}/open", api.url())).passes(), "open");
}

#[test]
fn a_source_command_runs_nothing_from_the_workspace() {
    let mut world = World::new();
    let Some(api) = Api::start(&mut world) else { return };
    world.search_first(&[world.path("bin")]);
    world.inside("mkdir bin; printf '#!/bin/sh\\ntouch $0.ran' > bin/cat; chmod +x bin/cat").ok();
    world.set("OPTIONS", format!("--require {}", world.path("bin/cat").display()));
    api.bind(&world, ["--from-command", "cat ../api/token $OPTIONS"]).ok();

    assert_eq!(world.inside(&format!("{CURL} {}/", api.url())).passes(), "known");

    assert!(!world.has("bin/cat.ran"));
}

/// An upstream proxy that leads every tunnel to the same port on loopback.
fn upstream_proxy() -> u16 {
    serve(|mut client| {
        let head: Vec<_> =
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let port: u16 = head[0].split([':', ' ']).nth(2).unwrap().parse().unwrap();
        let server = TcpStream::connect(("127.0.0.1", port))?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut from_client, &mut to_server));
        std::io::copy(&mut &server, &mut client).map(drop)
    })
}

#[test]
fn a_value_goes_through_an_upstream_proxy_and_over_plain_http_only_to_loopback() {
    let mut world = World::new();
    let Some(api) = Api::start(&mut world) else { return };
    world.set("all_proxy", format!("http://127.0.0.1:{}", upstream_proxy()));
    let (secure, plain) = (format!("api.test:{}", api.port), format!("api.test:{}", api.plain_port));
    let local = format!("localhost:{}", api.plain_port);
    world
        .realm(&["secret", "add", "TOKEN", "--from-env", "REAL", "--host", &secure, "--host", &plain, "--host", &local])
        .ok();

    assert_eq!(world.inside(&format!("{CURL} https://{secure}/")).passes(), "known");
    assert_eq!(world.inside(&format!("{CURL} http://{local}/")).passes(), "known");
    assert_eq!(world.inside(&format!("curl -sS http://{plain}/open")).passes(), "open");

    world.inside(&format!("{CURL} http://{plain}/")).is_denied("secret", "over plain HTTP");
    assert_eq!(api.requests().len(), 3);
}

#[test]
fn secrets_are_listed_and_removed_and_last_across_down() {
    let Some((world, api)) = World::with_token() else { return };
    let call = format!("{CURL} {}/", api.url());
    assert_eq!(world.inside(&call).passes(), "known");
    world.realm(&["down", "--all"]).ok();
    assert_eq!(world.inside(&call).passes(), "known");
    let listed = &world.realm(&["secret", "list", "--json"]).json()["secrets"];
    assert_eq!((&listed[0]["name"], &listed[0]["from"]), (&json!("TOKEN"), &json!("the variable REAL")));

    world.realm(&["secret", "remove", "TOKEN"]).ok();

    world.inside(&call).is_denied("egress-allow", "api.test");
    world.realm(&["secret", "remove", "TOKEN"]).fails_with("NOT_FOUND");
    let stray = world.realm(&["secret", "add", "A", "--host", "a.test", "--from-env", TOKEN]).fails_with("with no `$`");
    assert!(!stray.err.contains(TOKEN));
    world.realm(&["secret", "add", "A-B", "--host", "a.test", "--from-env", "A"]).fails_with("cannot name a variable");
    world.write(
        "~/.config/realm/policy.json",
        r#"{"secrets": [{"name": "A", "hosts": [{"hots": "a"}], "from": {"env": "A"}}]}"#,
    );
    world.realm(&["policy", "check"]).fails_with("SCHEMA_INVALID");
}

#[test]
fn a_value_in_the_first_commands_arguments_is_not_logged() {
    let mut world = World::new();
    let Some(api) = Api::start(&mut world) else { return };
    world.write("../api/token", "an-ordinary-looking-value");
    api.bind(&world, ["--from-file", "../api/token"]).ok();

    world.host("$R exec -- touch $(cat ../api/token)").ok();

    assert_eq!(world.host("grep -rl ordinary-looking . ~/.local/state; $R log | grep -q touch").ok(), "");
}

#[test]
fn a_global_change_gives_no_other_workspace_the_callers_value() {
    let Some((world, api)) = World::with_token() else { return };
    let script =
        format!("echo ready; until [ -e go ]; do sleep 0.05; done; {CURL} {}/ > answer; touch done", api.url());
    let _running = Server::start(world.command(&["exec", "--", "bash", "-c", &script]));

    world.host("mkdir ../second; REAL=the-other-projects-value $R -C ../second allow --global a.test; touch go").ok();

    eventually("it has called", || world.has("done"));
    assert_eq!(world.read("answer"), "known");
}

#[test]
fn a_published_port_does_not_lead_a_value_back_inside() {
    if lacks(&["curl"]) {
        return;
    }
    let mut world = World::new();
    world.set("REAL", TOKEN);
    let host = format!("localhost:{}", world.realm(&["port", "8123:0", "--json"]).json()["hostPort"]);
    world.realm(&["secret", "add", "TOKEN", "--host", &host, "--from-env", "REAL"]).ok();
    let serve = "require('http').createServer((_, reply) => reply.end('inside')).listen(8123, () => console.log())";
    let _server = Server::start(world.command(&["exec", "--", "node", "-e", serve]));
    assert_eq!(world.inside(&format!("curl -sS http://{host}/")).passes(), "inside");

    world.inside(&format!("{CURL} http://{host}/")).is_denied("secret", "over plain HTTP");
}
