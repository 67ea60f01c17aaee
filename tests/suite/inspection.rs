//! Connections whose HTTP Realm reads: what works through them, and what is refused.

use crate::api::*;
use crate::world::*;
use serde_json::json;

#[test]
fn only_a_host_with_a_secret_or_limits_gets_realms_certificate() {
    let Some((world, api)) = World::with_token() else { return };
    world.realm(&["allow", &format!("other.test:{}", api.port), "--address", "127.0.0.1"]).ok();
    let issuer = |host| world.inside(&format!("curl -sSv https://{host}:{}/open 2>&1 | grep issuer:", api.port)).ok();

    assert!(issuer("api.test").ends_with("Realm session authority"));
    assert!(issuer("other.test").ends_with("CN=test"));

    assert_eq!(
        world.inside("ls /run/realm-egress; grep -c PRIVATE $SSL_CERT_FILE; true").ok(),
        "certificates.jks\ncertificates.pem\nextra-certificates.pem\nwgetrc\n0"
    );
    // Node gets the session's authority and the user's, and none of the system's.
    assert_eq!(world.inside("grep -c BEGIN $NODE_EXTRA_CA_CERTS").ok(), "2");
    for host in ["api.test", "other.test"] {
        world.inside(&format!("curl -sS --cacert $NODE_EXTRA_CA_CERTS https://{host}:{}/open", api.port)).ok();
    }
}

#[test]
fn a_connection_is_kept_for_many_requests_and_carries_large_bodies() {
    let Some((world, api)) = World::with_token() else { return };
    let url = api.url();
    assert_eq!(world.inside(&format!("{CURL} {url}/ {url}/echo/gzip {url}/ | grep -c known")).passes(), "2");
    assert!(api.requests().iter().all(|request| request["port"] == api.requests()[0]["port"]));

    let sum = world.inside("head -c 20M /dev/urandom > /tmp/big; sha256sum < /tmp/big | cut -c-64").ok();
    for upload in ["-T /tmp/big", "-T - < /tmp/big"] {
        assert_eq!(world.inside(&format!("{CURL} {upload} {url}/upload")).passes(), sum, "{upload}");
    }
    assert_eq!(world.inside(&format!("{CURL} -T /tmp/big {url}/body | sha256sum | cut -c-64")).passes(), sum);
    assert_eq!(world.inside(&format!("curl -sS -H Expect: -T /tmp/big {url}/upload")).passes(), "unknown");
}

#[test]
fn an_event_arrives_while_its_stream_is_still_open() {
    let Some((world, api)) = World::with_token() else { return };
    let url = api.url();

    let script = format!("{CURL} -N {url}/events | {{ read first; echo $first; curl -sS {url}/release; cat; }}");

    assert_eq!(world.inside(&script).passes(), "data: first\n\ndata: last");
}

#[test]
fn methods_and_paths_are_judged_on_the_normalised_request() {
    let Some((world, api)) = World::with_token() else { return };
    let mut rule = api.rule();
    (rule["methods"], rule["paths"]) = (json!(["get"]), json!(["/open/**"]));
    world.policy(json!({"egressAllow": [rule]}));
    let call =
        |options: &str, path: &str| world.inside(&format!("curl -sS --path-as-is {options} '{}{path}'", api.url()));

    assert_eq!(call("", "/x/..//open/a?b=/../").passes(), "open");
    assert_eq!(api.requests()[0]["url"], "/open/a?b=/../");

    for (options, path, refused) in [
        ("-d x", "/open/a", "POST /open/a"),
        ("-H 'X-HTTP-Method-Override: DELETE'", "/open/a", "GET as DELETE"),
        ("", "/open/../echo", "GET /echo"),
        ("", "/open/%2e%2e/echo", "GET /echo"),
        ("", "/open/..%2fecho", "GET /open/..%2fecho"),
    ] {
        let ran = call(options, path);
        ran.is_denied("egress-request", refused);
        assert!(ran.out.contains(refused), "{ran:?}");
    }
    call("-X GET -d 'DELETE /echo HTTP/1.1'", "/open/a").is_denied("egress-protocol", "a GET request with a body");
    call("-H 'Connection: close, Host'", "/open/a").is_denied("egress-protocol", "Connection header");
    assert_eq!(api.requests().len(), 1);
}

#[test]
fn a_secrets_own_paths_lift_no_limit_of_its_host() {
    let mut world = World::new();
    let Some(api) = Api::start(&mut world) else { return };
    let (mut reading, mut bound) = (api.rule(), api.rule());
    (reading["methods"], bound["paths"]) = (json!(["GET"]), json!(["/**"]));
    world.policy(
        json!({"egressAllow": [reading], "secrets": [{"name": "TOKEN", "hosts": [bound], "from": {"env": "REAL"}}]}),
    );

    assert_eq!(world.inside(&format!("{CURL} {}/", api.url())).passes(), "known");
    world.inside(&format!("{CURL} -X DELETE {}/", api.url())).is_denied("egress-request", "DELETE /");
}

#[test]
fn a_secret_with_paths_of_its_own_is_not_put_into_other_requests() {
    let mut world = World::new();
    let Some(api) = Api::start(&mut world) else { return };
    let mut rule = api.rule();
    rule["paths"] = json!(["/mine"]);
    world.policy(
        json!({"egressAllow": [api.rule()], "secrets": [{"name": "TOKEN", "hosts": [rule], "from": {"env": "REAL"}}]}),
    );

    assert_eq!(world.inside(&format!("{CURL} {0}/mine; echo; {CURL} {0}/other", api.url())).passes(), "known\nunknown");
}

#[test]
fn a_request_that_two_readers_could_take_differently_is_not_sent() {
    let mut world = World::new();
    let Some(api) = Api::start(&mut world) else { return };
    let host = format!("localhost:{}", api.plain_port);
    world.realm(&["secret", "add", "TOKEN", "--host", &host, "--from-env", "REAL"]).ok();
    let send = |headers: &str| {
        let request =
            format!("POST / HTTP/1.1\\r\\nX-Api-Key: $TOKEN\\r\\nConnection: close\\r\\n{headers}\\r\\n\\r\\n");
        let headers = request.replace("HOST", &format!("Host: {host}\\r\\n"));
        world.inside(&format!("exec 3<>/dev/tcp/localhost/{}; printf \"{headers}\" >&3; cat <&3", api.plain_port))
    };
    for (headers, cause) in [
        ("HOSTContent-Length: 1\\r\\nTransfer-Encoding: chunked", "both Content-Length and Transfer-Encoding"),
        ("HOSTContent-Length: 1\\r\\nContent-Length: 2", "more than one Content-Length"),
        ("HOSTContent-Length: +1", "no number"),
        ("HOSTTransfer-Encoding: gzip, chunked", "other than one `chunked`"),
        ("HOSTA: b\\r\\n folded", "malformed"),
        ("HOSTHOSTA: b", "exactly one Host"),
        ("Host: other.test", "whose Host is `other.test`"),
        ("HOSTA: %070000d", "head is over"),
    ] {
        let ran = send(headers);
        ran.is_denied("egress-protocol", cause);
        assert!(ran.out.starts_with("HTTP/1.1 400"), "{ran:?}");
    }
    assert_eq!(api.requests().len(), 0);
    assert!(send("HOSTContent-Length: 0").passes().contains("200 OK"));
}

#[test]
fn a_name_that_differs_from_the_connections_is_refused() {
    let Some((world, api)) = World::with_token() else { return };
    let (url, port) = (api.url(), api.port);

    world.inside(&format!("{CURL} -H 'Host: other.test' {url}/")).is_denied("egress-protocol", "whose Host is");
    let other_name = format!("{CURL} -k --connect-to other.test:{port}:api.test:{port} https://other.test:{port}/");
    world.inside(&other_name).is_denied("egress-protocol", "handshake for `other.test`");

    assert_eq!(api.requests().len(), 0);
}

#[test]
fn a_server_with_a_bad_certificate_is_sent_nothing() {
    let self_signed = |name: &str, authority: &str| {
        let make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=x";
        format!(
            "{make} -keyout server.key -out server.pem -addext subjectAltName=DNS:{name}
            {make} -keyout other.key -out other.pem; cp {authority}.pem authority.pem"
        )
    };
    for (script, fault) in [
        (self_signed("api.test", "server"), None),
        (self_signed("api.test", "other"), Some("no authority that you trust")),
        (self_signed("other.test", "server"), Some("not valid for name")),
    ] {
        let mut world = World::new();
        let Some(api) = Api::with_certificates(&mut world, &script) else { return };
        api.bind(&world, ["--from-env", "REAL"]).ok();

        let ran = world.inside(&format!("{CURL} -k {}/", api.url()));

        match fault {
            Some(fault) => ran.is_denied("egress-certificate", fault),
            None => assert_eq!(ran.passes(), "known"),
        }
        assert_eq!(api.requests().len(), usize::from(fault.is_none()));
    }
}

#[test]
fn an_authority_that_an_agent_could_write_gets_no_secret() {
    let Some((mut world, api)) = World::with_token() else { return };
    world.host("cp ../api/authority.pem .").ok();
    world.set("SSL_CERT_FILE", world.path("authority.pem").display());

    world.inside(&format!("{CURL} {}/", api.url())).is_denied("egress-certificate", "outside the workspace");
}

#[test]
fn a_client_falls_back_from_http_2_or_is_told_why_not() {
    let Some((world, api)) = World::with_token() else { return };
    assert_eq!(world.inside(&format!("{CURL} --http2 {}/", api.url())).passes(), "known");

    let insisting = format!("node -e 'require(\"http2\").connect(\"{}\").request().end()'", api.url());

    world.inside(&insisting).is_denied("egress-protocol", "HTTP/2");
}

#[test]
fn an_authority_that_only_a_tools_settings_name_is_trusted() {
    let Some((mut world, api)) = World::with_token() else { return };
    world.env.retain(|(name, _)| name != "SSL_CERT_FILE");
    let call = format!("{CURL} {}/", api.url());
    world.inside(&call).is_denied("egress-certificate", "no authority that you trust");

    world.write("~/.npmrc", &format!("cafile = \"{}/authority.pem\"\r\n", api.folder.display()));
    world.realm(&["restart"]).ok();

    assert_eq!(world.inside(&call).passes(), "known");
}
