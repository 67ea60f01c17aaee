//! Egress and published ports. Every server is one that the test starts on loopback.

use crate::servers::{head, serve, web};
use crate::world::*;
use serde_json::json;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

fn echo() -> u16 {
    serve(|stream| std::io::copy(&mut &stream, &mut &stream).map(drop))
}

fn allow(world: &World, name: &str, port: u16) {
    world.realm(&["allow", &format!("{name}:{port}"), "--address", "127.0.0.1"]).ok();
}

#[test]
fn every_kind_of_client_is_refused_with_the_fix_and_works_once_allowed() {
    if lacks(&["curl", "node"]) {
        return;
    }
    let (world, port) = (World::new(), web());
    let url = format!("http://Web.test:{port}/");
    let clients = [
        format!("curl -fsS {url}"),
        format!("curl -fsS --proxytunnel {url}"),
        format!("curl -fsS --proxy $SOCKS_PROXY {url}"),
        format!("curl -fsS --noproxy '*' {url}"),
        format!("node -e 'fetch(\"{url}\").then(r => r.text()).then(console.log)'"),
        format!("exec 3<>/dev/tcp/web.test./{port} && printf 'GET /\\r\\n\\r\\n' >&3 && tail -c5 <&3"),
    ];
    clients.iter().for_each(|client| drop(world.inside(client).fails_with(&format!("realm allow web.test:{port}"))));
    allow(&world, "web.test", port);
    world.realm(&["restart"]).ok();
    clients.iter().for_each(|client| assert_eq!(world.inside(client).ok(), "hello", "{client}"));
    assert!(world.realm(&["log"]).ok().contains(&format!("egress  web.test:{port}")));
    world.policy(json!({"egressDeny": [{"host": "web.test"}]}));
    let result = world.up().call("exec", json!({"argv": ["sh", "-c", clients[0]]}));
    assert_eq!((&result["denials"][0]["rule"], &result["denials"][0]["port"]), (&json!("egress-deny"), &json!(port)));
}

#[test]
fn the_hosts_loopback_is_reached_only_on_an_allowed_port() {
    let (world, open, closed) = (World::new(), echo(), echo());
    let talk = |port| format!("exec 3<>/dev/tcp/localhost/{port} && echo ping >&3 && head -1 <&3");
    assert_eq!(world.host(&talk(closed)).ok(), "ping");
    world.inside(&talk(open)).fails_with(&format!("realm allow localhost:{open}"));
    assert!(world.host("echo y | $R allow --denied").ok().ends_with(&format!("allowed localhost:{open}")));
    assert_eq!(world.inside(&talk(open)).ok(), "ping");
    world.inside(&talk(closed)).fails_with("refused");
}

#[test]
fn removing_a_rule_closes_its_connections() {
    let (world, port) = (World::new(), echo());
    allow(&world, "db.test", port);
    let script = format!("exec 3<>/dev/tcp/db.test/{port} && echo open && cat <&3");
    let mut client = world
        .command(&["exec", "--timeout", "60", "--", "bash", "-c", &script])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    BufReader::new(client.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    world.realm(&["allow", "--remove", &format!("db.test:{port}")]).ok();
    assert_eq!(client.wait().unwrap().code(), Some(1));
}

#[test]
fn a_server_inside_is_reached_by_the_next_command_and_by_the_host_once_published() {
    if lacks(&["python3", "curl"]) {
        return;
    }
    let world = World::new();
    world.write("index.html", "page");
    world.inside("python3 -m http.server 8123 --bind 127.0.0.1 &").ok();
    eventually("it serves", || world.inside("curl -s localhost:8123").out == "page");
    let port = world.realm(&["port", "8123:0", "--json"]).json()["hostPort"].clone();
    assert_eq!(world.host(&format!("curl -s localhost:{port}")).ok(), "page");
    world.realm(&["port", &format!("8124:{}", web())]).fails_with("PORT_IN_USE");
    world.realm(&["port", "--remove", "8123"]).ok();
    assert_eq!(world.host(&format!("curl -s localhost:{port}")).code, 7);
}

#[test]
fn a_server_inside_is_reached_by_each_of_the_sandboxs_own_names() {
    if lacks(&["python3", "curl"]) {
        return;
    }
    let (world, on_host) = (World::new(), web());
    world.write("index.html", "page");
    world.inside("python3 -m http.server 8123 --bind 0.0.0.0 & python3 -m http.server 8124 --bind 127.0.0.2 &").ok();
    eventually("they serve", || world.inside("curl -sf localhost:8123 127.0.0.2:8124").out == "pagepage");
    let mut places = vec!["0.0.0.0:8123", "127.0.0.2:8124", "127.0.0.1:8123", "app.localhost:8123"];
    // OpenShell names the host itself.
    places.extend((backend() != "openshell").then_some("$HOSTNAME:8123"));
    for way in ["", "--noproxy ''", "--noproxy '*'", "--proxytunnel", "--proxy $SOCKS_PROXY"] {
        let fetched = world.inside(&format!("curl -fsS {way} {}", places.join(" ")));
        assert_eq!((&*fetched.err, fetched.out), ("", "page".repeat(places.len())), "{way}");
    }
    // A server that is not up yet is no denial, and none of the names leads to the host's.
    assert!(!world.inside("curl -fsS realm:8125").fails_with("502").err.contains("realm allow"));
    world.inside(&format!("curl -fsS 0.0.0.0:{on_host}")).fails_with("(rule egress-allow)");
    world.inside(&format!("curl -fsS realm:{on_host}")).fails_with("502");
    world.inside("curl -fsS --noproxy '' --proxytunnel $HTTP_PROXY").fails_with("(rule egress-allow)");
}

#[test]
fn a_signal_interrupts_connect_only_before_it_begins_and_never_under_sa_restart() {
    if lacks(&["python3"]) {
        return;
    }
    let (world, port) = (World::new(), serve(|_| Ok(())));
    allow(&world, "localhost", port);
    world.write(
        "storm.py",
        r#"
import ctypes, errno, signal, socket, struct, sys
libc = ctypes.CDLL(None, use_errno=True)
address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", int(sys.argv[1]), 127, 0, 0, 1)
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for interrupts in (False, True):
    signal.siginterrupt(signal.SIGALRM, interrupts)
    for _ in range(200):
        with socket.socket() as client:
            while libc.connect(client.fileno(), address, len(address)) != 0:
                assert interrupts and ctypes.get_errno() == errno.EINTR, ctypes.get_errno()
            assert client.recv(1) == b""
signal.setitimer(signal.ITIMER_REAL, 0)
"#,
    );
    world.inside(&format!("python3 storm.py {port}")).ok();
}

#[test]
fn a_non_dumpable_process_is_told_to_use_the_proxy_which_works() {
    if lacks(&["python3"]) {
        return;
    }
    let (world, port) = (World::new(), web());
    allow(&world, "web.test", port);
    let python = |dumpable: u8, code: &str| {
        let start = format!("import ctypes, socket, urllib.request; ctypes.CDLL(None).prctl(4, {dumpable}, 0, 0, 0)");
        world.inside(&format!("python3 -c '{start}; {code}'"))
    };
    let direct = format!(r#"socket.create_connection(("web.test", {port}))"#);
    python(1, &direct).ok();
    python(0, &direct).fails_with("(rule non-dumpable); have it use the proxy");
    let proxied = python(0, &format!(r#"print(urllib.request.urlopen("http://web.test:{port}").read()); exit(3)"#));
    assert_eq!((proxied.code, &*proxied.out, &*proxied.err), (3, "b'hello'\n", ""));
}

#[test]
fn an_upstream_proxy_is_used_and_its_credentials_stay_outside() {
    if lacks(&["curl"]) {
        return;
    }
    let (seen, heard) = std::sync::mpsc::channel();
    let upstream = serve(move |mut stream| {
        let request = head(&stream);
        if request.starts_with("CONNECT") {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            head(&stream);
        }
        seen.send(request).unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nvia")
    });
    let mut world = World::new();
    ["HTTPS_PROXY", "http_proxy"]
        .iter()
        .for_each(|name| world.set(name, format!("http://me:hunter2@127.0.0.1:{upstream}")));
    world.policy(json!({"egressAllow": [{"host": "*.corp.test"}], "env": {"pass": ["HTTPS_PROXY"]}}));
    for (flags, start) in [
        ("", "GET http://a.corp.test:443/"),
        ("--proxytunnel", "CONNECT a.corp.test:443"),
        ("--noproxy '*'", "CONNECT a.corp.test:443"),
    ] {
        assert_eq!(world.inside(&format!("curl -fsS {flags} http://a.corp.test:443/")).ok(), "via");
        let request = heard.recv().unwrap();
        assert!(request.starts_with(start) && request.contains("Basic bWU6aHVudGVyMg=="), "{request}");
    }
    world.inside("curl -fsS http://other.test/").fails_with("realm allow");
    assert!(heard.try_recv().is_err() && !world.inside("env").ok().contains("hunter2"));
}

#[test]
fn bad_requests_half_closed_streams_and_a_thousand_connections_are_handled() {
    if lacks(&["python3"]) {
        return;
    }
    realm::sys::raise_descriptor_limit().unwrap();
    let (world, port) = (World::new(), echo());
    allow(&world, "echo.test", port);
    let script = format!(
        "import os, socket
proxy = ('127.0.0.1', int(os.environ['HTTP_PROXY'].split(':')[2]))
for request in (b'\\x16\\x03 nonsense\\r\\n\\r\\n', b'GET http://a.test/ HTTP/1.1\\r\\nX: ' + b'x' * 66000):
    s = socket.create_connection(proxy); s.sendall(request); print(s.recv(12).decode())
silent = socket.create_connection(proxy)
many = [socket.create_connection(('echo.test', {port})) for _ in range(1000)]
for n, s in enumerate(many):
    s.sendall(b'%d' % n); s.shutdown(socket.SHUT_WR)
print(all(s.makefile().read() == str(n) for n, s in enumerate(many)))
"
    );
    assert_eq!(world.realm(&["exec", "--", "python3", "-c", &script]).ok(), "HTTP/1.1 400\nHTTP/1.1 400\nTrue");
}

#[test]
fn package_managers_work_over_tls_once_allowed() {
    if lacks(&["python3", "openssl", "npm", "curl", "ssh"]) {
        return;
    }
    let mut world = World::new();
    world.write("~/site/make.sh", include_str!("../peers/registry.sh"));
    let mut site = world.program("bash", &["make.sh"]);
    site.current_dir(world.path("~/site"));
    let (_server, port) = Server::start(site);
    for name in ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"] {
        world.set(name, world.path("~/site/ca.crt").display());
    }
    let site = format!("https://packages.test:{port}");
    world.write(
        "Cargo.toml",
        "[package]\nname = \"t\"\n[dependencies]\ndemo = { version = \"1\", registry = \"own\" }\n",
    );
    world.write(
        ".cargo/config.toml",
        &format!("[net]\nretry = 0\n[registries.own]\nindex = \"sparse+{site}/index/\"\n"),
    );
    world.write("src/lib.rs", "");
    let mut clients = vec![
        format!("curl -fsS {site}/ca.crt"),
        format!("git clone -q {site}/repo.git"),
        format!(
            "python3 -m pip install -q --retries 0 --disable-pip-version-check --target lib --index-url {site}/simple demo"
        ),
        format!(
            "npm install --cafile $NODE_EXTRA_CA_CERTS --no-audit --no-update-notifier --fetch-retries 0 {site}/demo.tgz"
        ),
        format!("node -e 'fetch(\"{site}/ca.crt\")'"),
    ];
    clients.extend((!lacks(&["cargo"])).then(|| "cargo fetch".into()));
    clients
        .iter()
        .for_each(|client| drop(world.inside(client).fails_with(&format!("realm allow packages.test:{port}"))));
    allow(&world, "packages.test", port.parse().unwrap());
    clients.iter().for_each(|client| drop(world.inside(client).ok()));
    assert!(["repo/file", "lib/demo.py", "node_modules/demo/package.json"].iter().all(|path| world.has(path)));

    // ssh gets as far as telling a server its version.
    let (seen, heard) = std::sync::mpsc::channel();
    let port = serve(move |mut stream| {
        let mut start = [0; 7];
        stream.read_exact(&mut start).map(|()| seen.send(start).unwrap())
    });
    world.inside(&format!("ssh -p {port} git.test")).fails_with("realm allow git.test");
    allow(&world, "git.test", port);
    world.inside(&format!("ssh -p {port} git.test"));
    assert_eq!(&heard.try_recv().unwrap(), b"SSH-2.0");
}
