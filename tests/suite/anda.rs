//! The Anda Engine. `tests/peers/anda` is the real server and the real MCP client.

use crate::world::*;
use serde_json::json;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

fn anda_peer() -> Option<String> {
    peers().map(|peers| format!("{peers}/bin/anda-peer"))
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn listening(mut command: std::process::Command, port: u16) -> Server {
    let server = Server(command.stderr(std::process::Stdio::null()).spawn().unwrap());
    eventually("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    server
}

#[test]
fn losing_the_engine_degrades_the_session_and_its_return_restores_it() {
    let (Some(peer), world, port) = (anda_peer(), World::new(), free_port()) else { return };
    let serve = || listening(world.program(&peer, &["serve", &format!("127.0.0.1:{port}")]), port);
    world.config(json!({"andaUrl": format!("http://127.0.0.1:{port}/")}));
    world.policy(json!({"mode": "fail-closed"}));
    let engine = serve();
    world.inside("echo kept > /tmp/state").ok();
    assert!(world.realm(&["doctor"]).ok().contains("answered as an Anda Engine"));

    drop(engine);
    eventually("it is degraded", || world.status()["state"] == "degraded");
    assert_eq!(world.realm(&["status"]).fails_with("realm disconnected [degraded]: the Anda Engine cannot").code, 3);
    let refusal = world.call("write", json!({"path": "a", "content": ""}))["error"].clone();
    assert_eq!([&refusal["code"], &refusal["causeCode"]], ["REALM_NOT_ACTIVE", "ANDA_UNREACHABLE"]);
    world.inside("touch a").fails_with("[degraded]");
    world.realm(&["up"]).fails_with("[degraded]");
    assert!(!world.has("a"));

    let engine = serve();
    eventually("it is active", || world.status()["state"] == "active");
    assert_eq!(world.inside("cat /tmp/state").ok(), "kept");
    drop(engine);
    world.realm(&["restart"]).fails_with("ANDA_UNREACHABLE");
}

#[test]
fn https_needs_a_certificate_that_the_caller_trusts() {
    let (Some(peer), mut world, [plain, secure]) = (anda_peer(), World::new(), [(); 2].map(|()| free_port())) else {
        return;
    };
    let key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
    let site = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -CA ca.crt -CAkey ca.key";
    world
        .host(&format!(
            "{key} -subj /CN=ca -keyout ca.key -out ca.crt && {key} -subj /CN=a {site} -keyout a.key -out a.crt"
        ))
        .ok();
    let _engine = listening(world.program(peer, &["serve", &format!("127.0.0.1:{plain}")]), plain);
    let front = format!("OPENSSL-LISTEN:{secure},bind=127.0.0.1,fork,verify=0,cert=a.crt,key=a.key");
    let _front = listening(world.program("socat", &[&front, &format!("TCP:127.0.0.1:{plain}")]), secure);
    world.config(json!({"andaUrl": format!("https://127.0.0.1:{secure}")}));
    world.realm(&["up"]).fails_with("ANDA_UNREACHABLE").fails_with("SSL_CERT_FILE");
    world.set("SSL_CERT_FILE", world.path("ca.crt").display());
    world.realm(&["up"]).ok();
}

#[test]
fn andas_own_mcp_client_runs_a_command_in_the_realm() {
    let (Some(peer), world) = (anda_peer(), World::new()) else { return };
    world.host("ln -s $R ../realm-mcp").ok();
    let input = json!({"argv": ["sh", "-c", "echo $REALM | tee made"]}).to_string();
    let ran = Ran::from(world.program(peer, &["call", "../realm-mcp", "exec", &input]).output().unwrap());
    assert!(ran.ok().contains(r"active\n"));
    assert_eq!(world.read("made"), "active\n");
}

#[test]
fn any_other_answer_is_refused_by_name() {
    let world = World::new();
    let http = |status: &str, body: &str| format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let shape = json!({"engines": [{}], "default_engine": "a", "caller": "b", "start_time_ms": 1, "extra_info": {}})
        .to_string();
    for (answer, code) in [
        (http("200 OK", &shape), None),
        (http("200 OK", &shape.replace("caller", "nonsense")), Some("ANDA_VERSION_MISMATCH")),
        (http("200 OK", &(shape.clone() + &" ".repeat(2 << 20))), Some("ANDA_VERSION_MISMATCH")),
        (http("302 Found\r\nLocation: /", &shape), Some("ANDA_VERSION_MISMATCH")),
        ("nonsense\r\n\r\n".into(), Some("ANDA_VERSION_MISMATCH")),
        (http("503 Unavailable", "nonsense"), Some("ANDA_UNREACHABLE")),
        (String::new(), Some("ANDA_UNREACHABLE")),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        world.config(json!({"andaUrl": format!("http://{}", listener.local_addr().unwrap())}));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let answered = stream.read(&mut [0; 4096]).and_then(|_| stream.write_all(answer.as_bytes()));
                answered.and_then(|()| stream.read(&mut [0])).ok();
            }
        });
        let ran = world.realm(&["restart", "--json"]);
        assert!(ran.json()["error"]["code"].as_str() == code && !ran.out.contains("nonsense"), "{ran:?}");
    }
    for (url, words) in [
        ("ftp://a.test", "http or https"),
        ("http://u:hunter2@a.test", "no user info"),
        ("http://a.test:99999", "port"),
    ] {
        world.config(json!({"andaUrl": url}));
        assert!(!world.realm(&["policy", "check"]).fails_with(words).err.contains("hunter2"));
    }
}
