//! Requests to a host that has a secret, beside the other sandboxes that add credentials at a proxy.

use super::{Bench, medians, row, row_without_target};
use serde_json::json;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

const TOKEN: &str = "ghp_Made0Up1For2The3Benchmark4abcdefghij";
const CERTIFICATES: &str = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -keyout authority.key -out authority.pem -subj /CN=test 2> /dev/null &&
    openssl req -x509 $key -keyout server.key -out server.pem -subj /CN=api -CA authority.pem -CAkey authority.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1 2> /dev/null";
/// Each mode prints the time of each request. The server answers 401 unless it has got the real token.
const CLIENT: &str = r#"url=${API_BASE_URL:-$2}; call() { curl -fsS --fail-early -H "Authorization: Bearer $TOKEN" "$@"; }
    case $1 in
    requests) call -o /dev/null -w '%{time_total}\n' "$url/?[1-300]" ;;
    event) call -N -o /dev/full -w '%{time_total} %{time_pretransfer}' "$url/events" 2> /dev/null | awk '{ print $1 - $2 }' ;;
    upload) head -c 1G /dev/zero | call -T - -o /dev/null -w '%{time_total}' "$url/upload" ;;
    esac"#;

impl Bench {
    pub fn inspection(&self) {
        let (api, write) = (self.root.join("api"), |path: &str, text: &str| {
            std::fs::write(self.root.join(path), text).expect("a file")
        });
        self.tree("client", 1);
        std::fs::create_dir(&api).expect("a folder");
        write("api/api.mjs", include_str!("../../tests/peers/api.mjs"));
        write("api/token", TOKEN);
        write("api/certificates.sh", CERTIFICATES);
        write("client/client.sh", CLIENT);
        self.run("api", "sh certificates.sh");
        let mut server = self.command("api", "node api.mjs .").stdout(Stdio::piped()).spawn().expect("node");
        let ports =
            BufReader::new(server.stdout.take().expect("a pipe")).lines().next().expect("a line").expect("text");
        let port = ports.split(' ').next().expect("a port");
        let (url, authority) = (format!("https://localhost:{port}"), api.join("authority.pem"));

        let time = |sandbox: &str, mode: &str| {
            let line = format!("{sandbox} sh {}/client/client.sh {mode} {url}", self.root.display());
            let mut command = self.command("client", &line);
            let output = command
                .env("TOKEN", TOKEN)
                .envs(["SSL_CERT_FILE", "CURL_CA_BUNDLE"].map(|name| (name, &authority)))
                .stdout(Stdio::piped())
                .output()
                .expect(&line);
            let text = String::from_utf8_lossy(&output.stdout);
            let mut times: Vec<f64> = text.lines().filter_map(|line| line.parse().ok()).collect();
            assert!(
                output.status.success() && !times.is_empty(),
                "{line}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
            medians(times.len(), [&mut || times.pop().expect("a time")])[0]
        };
        self.run("client", "realm down --all");
        self.run("client", &format!("realm secret add TOKEN --host localhost:{port} --from-file ../api/token"));
        let beside =
            |peer: &str, mode, rounds| medians(rounds, [&mut || time("realm exec --", mode), &mut || time(peer, mode)]);
        let request = "an inspected request on a kept connection";

        let [realm, direct] = beside("", "requests", 9);
        row(request, realm, "direct, plus 1 ms", direct + 0.001, 1.0);
        if let Ok(peers) = std::env::var("REALM_TEST_PEERS") {
            let route =
                json!({"upstream": url, "credential_key": "env://TOKEN", "env_var": "TOKEN", "tls_ca": authority});
            let network = json!({"credentials": ["api"], "custom_credentials": {"api": route}});
            write("api/nono.json", &json!({"meta": {"name": "api"}, "network": network}).to_string());
            let nono = format!(
                "{} run --silent --allow-cwd --read {1}/../client --profile {1}/nono.json --",
                self.nono(),
                api.display()
            );
            let srt = json!({
                "network": {"allowedDomains": [format!("localhost:{port}")], "deniedDomains": [], "tlsTerminate": {}},
                "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
                "credentials": {"envVars": [{"name": "TOKEN", "mode": "mask", "injectHosts": ["localhost"]}]},
            });
            write("api/srt.json", &srt.to_string());
            // It sets NO_PROXY for `localhost`.
            let srt = format!(
                "{} NODE_EXTRA_CA_CERTS={} {peers}/node_modules/.bin/srt --settings {}/srt.json -- env NO_PROXY= no_proxy=",
                self.peer_env(),
                authority.display(),
                api.display()
            );
            let bundle = self.root.join("client/bundle.pem");
            std::fs::copy(&authority, &bundle).expect("a copy");
            let sandlock = format!(
                "{peers}/bin/sandlock run -r /usr -r /lib -r /bin -r /etc -r . -w /dev/null --http-port {port} \
                --http-allow 'GET localhost/*' --credential api=env:TOKEN --http-auth 'GET localhost/* bearer api' \
                --http-inject-ca {0} --env CURL_CA_BUNDLE={0} --",
                bundle.display()
            );
            for (name, peer) in [("nono", nono), ("sandlock", sandlock), ("`srt`", srt)] {
                let [realm, peer] = beside(&peer, "requests", 9);
                row("the same", realm, name, peer, 1.0);
            }
        }
        let [realm, direct] = beside("", "event", 21);
        row_without_target("the first event of a stream that stays open, on a new connection", realm, "direct", direct);

        let status = serde_json::from_str(&self.output("client", "realm status --json")).expect("a status");
        let peak = || self.proc_sum(&status, "status", "VmHWM") / 1024.0;
        let (before, [realm, direct]) = (peak(), beside("", "upload", 3));
        row_without_target("an inspected upload of 1 GiB", realm, "direct", direct);
        self.notes
            .borrow_mut()
            .push(format!("Those uploads took the daemon's peak from {before:.1} to {:.1} MiB.", peak()));
        server.kill().and_then(|()| server.wait()).expect("the server");
    }
}
