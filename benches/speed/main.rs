//! Prints Realm's costs as ratios to peers measured in the same run. `docs/performance.md` gives the method.
//!
//! Arguments pick sections by name. `REALM_TEST_PEERS` names the folder where `srt`, `nono`, `sandlock` and the agents are
//! installed, and `REALM_TEST_IMAGE` an image in the store of a rootless `podman`.

mod agents;
mod forks;
mod inspection;
mod installs;
mod library;
mod windows;

use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

const BWRAP: &str = "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp true";
const GIB: u64 = 1 << 30;
/// The most that an idle daemon may keep resident.
const IDLE_MIB: f64 = 10.0;
/// The most that it may ever take, with a workspace of 300,000 files.
const PEAK_MIB: f64 = 150.0;

/// Something to time. It returns the seconds that count.
type Trial<'a> = &'a mut dyn FnMut() -> f64;

struct Bench {
    root: PathBuf,
    /// Figures that are no ratio, printed after the table.
    notes: std::cell::RefCell<Vec<String>>,
}

fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The median of each trial. They take turns, so that drift in the machine's speed touches all alike.
fn medians<const N: usize>(rounds: usize, mut trials: [Trial<'_>; N]) -> [f64; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        trials.iter_mut().zip(&mut samples).for_each(|(trial, samples)| samples.push(trial()));
    }
    samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    })
}

/// `most` is the highest ratio that meets the target. Once a target is met, there is no call to tune further.
fn row(measure: &str, realm: f64, peer_name: &str, peer: f64, most: f64) {
    let verdict = if realm / peer <= most { "met" } else { "**missed**" };
    println!("{} {most:.3} | {verdict} |", measured_cells(measure, realm, peer_name, peer));
}

/// A comparison that has no target.
fn row_without_target(measure: &str, realm: f64, peer_name: &str, peer: f64) {
    println!("{} | |", measured_cells(measure, realm, peer_name, peer));
}

fn measured_cells(measure: &str, realm: f64, peer_name: &str, peer: f64) -> String {
    format!("| {measure} | {:.2} ms | {peer_name} | {:.2} ms | {:.3} |", realm * 1e3, peer * 1e3, realm / peer)
}

impl Bench {
    fn command(&self, folder: &str, line: &str) -> Command {
        let words = shlex::split(line).expect("a command line");
        let mut command = Command::new(if words[0] == "realm" { self.root.join("realm") } else { (&words[0]).into() });
        command
            .args(&words[1..])
            .current_dir(self.root.join(folder))
            .env_remove("LD_LIBRARY_PATH")
            .env_remove("CARGO_TARGET_DIR");
        command.envs(
            ["XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "CODEX_HOME"]
                .map(|name| (name, self.root.join("own"))),
        );
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command
    }

    fn run(&self, folder: &str, line: &str) -> f64 {
        let mut command = self.command(folder, line);
        timed(|| assert!(command.status().expect(line).success(), "{line}"))
    }

    fn cold_up(&self, folder: &str) -> f64 {
        self.run(folder, "realm down --all");
        self.run(folder, "realm up")
    }

    fn output(&self, folder: &str, line: &str) -> String {
        String::from_utf8_lossy(
            &self.command(folder, line).stdout(Stdio::piped()).stderr(Stdio::inherit()).output().expect(line).stdout,
        )
        .into()
    }

    fn status(&self) -> Value {
        serde_json::from_str(&self.output("small", "realm status --json")).expect("a status")
    }

    /// The sum of the figures for `key` in the daemon's files in /proc.
    fn proc_sum(&self, status: &Value, files: &str, key: &str) -> f64 {
        let text = self.output(".", &format!("sh -c 'cat /proc/{}/{files}'", status["daemonPid"]));
        text.lines()
            .filter(|line| line.contains(key))
            .filter_map(|line| line.split_whitespace().nth(1)?.parse::<f64>().ok())
            .sum()
    }

    fn tree(&self, name: &str, files: usize) {
        for n in 0..if self.root.join(name).exists() { 0 } else { files } {
            let folder = self.root.join(format!("{name}/d{}/e{}", n / 1000, n / 50));
            std::fs::create_dir_all(&folder)
                .and_then(|()| std::fs::write(folder.join(format!("f{n}.txt")), format!("{n:>999}\n")))
                .expect("a file");
        }
    }

    fn mcp(&self, folder: &str) -> impl FnMut() -> f64 + use<> {
        let mut server =
            self.command(folder, "realm mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("realm mcp");
        let (mut input, mut output) =
            (server.stdin.take().expect("a pipe"), BufReader::new(server.stdout.take().expect("a pipe")));
        std::thread::spawn(move || server.wait());
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "exec", "arguments": {"argv": ["true"]}}});
        let call = format!("{call}\n");
        move || {
            let mut answer = String::new();
            let seconds = timed(|| drop(input.write_all(call.as_bytes()).and_then(|()| output.read_line(&mut answer))));
            assert!(answer.contains("\"exitCode\":0"), "{answer}");
            seconds
        }
    }

    fn commands(&self) {
        std::fs::write(
            self.root.join("event"),
            json!({"toolName": "write", "input": {"path": "a"}, "cwd": "."}).to_string(),
        )
        .expect("a file");
        std::fs::write(self.root.join("srt.json"), r#"{"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}"#).expect("a file");
        let each = |line: &'static str| move || self.run("small", line);
        let mut hook = || {
            let mut command = self.command("small", "realm omp-hook");
            command.stdin(std::fs::File::open(self.root.join("event")).expect("the event"));
            timed(|| assert!(command.status().expect("the hook").success()))
        };
        self.run("small", "realm up");
        let [bare, mcp] = medians(1000, [&mut each("true"), &mut self.mcp("small")]);
        row("warm `exec` of `true` over MCP", mcp, "bare spawn", bare, 1.5);
        let [bare, hook] = medians(500, [&mut each("true"), &mut hook]);
        row("`realm omp-hook`", hook, "bare spawn", bare, 2.5);
        let [bwrap, exec] = medians(300, [&mut each(BWRAP), &mut each("realm exec -- true")]);
        row("warm `realm exec -- true`", exec, "bubblewrap", bwrap, 0.6);
        let [bwrap, run] = medians(100, [&mut each(BWRAP), &mut each("realm run --settings ../srt.json -- true")]);
        row("`realm run -- true`", run, "bubblewrap", bwrap, 2.0);
        std::fs::write(self.root.join("closed.json"), r#"{"filesystem": {}}"#).expect("a file");
        let [bwrap, closed] =
            medians(100, [&mut each(BWRAP), &mut each("realm run --settings ../closed.json -- true")]);
        row("the same, with the project read-only", closed, "bubblewrap", bwrap, 2.0);
        if let Ok(peers) = std::env::var("REALM_TEST_PEERS") {
            let peer = |line| {
                let mut command = self.command("small", &format!("{peers}/node_modules/.bin/{line}"));
                medians(9, [&mut || timed(|| assert!(command.output().expect(line).status.success(), "{line}"))])[0]
            };
            let (codex, srt) = (peer("codex sandbox -- true"), peer("srt --settings ../srt.json true"));
            row_without_target("warm `realm exec -- true`", exec, "`codex sandbox`", codex);
            row_without_target("warm `realm exec -- true`", exec, "`srt`", srt);
            row_without_target("`realm run -- true`", run, "`srt`", srt);
        }
        let [bwrap, cold] = medians(21, [&mut each(BWRAP), &mut || self.cold_up("small")]);
        row("cold `realm up`, daemon start included", cold, "bubblewrap", bwrap, 5.0);
    }

    /// A project's policy with 20 rules, and 10 grants.
    fn layers(&self) {
        self.tree("layered", 20);
        self.run("layered", "sh -c 'git init -q; mkdir .realm'");
        let denied = Vec::from_iter((0..10).map(|n| format!("private{n}")));
        let hosts = Vec::from_iter((0..10).map(|n| json!({"host": format!("host{n}.example.com")})));
        let policy = json!({"filesystem": {"denyRead": denied}, "egressAllow": hosts});
        std::fs::write(self.root.join("layered/.realm/policy.json"), policy.to_string()).expect("a file");
        self.run("layered", "realm trust");
        for n in 0..10 {
            self.tree(&format!("granted{n}"), 1);
            self.run("layered", &format!("realm grant read ../granted{n}"));
        }
        let exec = |folder| move || self.run(folder, "realm exec -- true");
        let [plain, layered] = medians(500, [&mut exec("small"), &mut exec("layered")]);
        row("warm `realm exec -- true`, 20 project rules and 10 grants", layered, "no layers", plain, 1.03);
        self.run("layered", "realm down");
    }

    fn podman(&self) {
        let Ok(image) = std::env::var("REALM_TEST_IMAGE") else { return };
        let config = self.root.join("own/realm/config.json");
        self.run("small", "realm down --all");
        std::fs::create_dir_all(self.root.join("own/realm")).expect("a folder");
        std::fs::write(&config, json!({"backend": "podman", "image": image}).to_string()).expect("a file");
        self.run("small", "realm up");
        let owner = realm::protocol::text::sha256(self.root.join("own/realm").as_os_str().as_encoded_bytes());
        let podman = "podman --log-level=error";
        let name = self.output(".", &format!("{podman} ps --quiet --filter label=realm.owner={}", &owner[..20]));
        let mut peer = || self.run("small", &format!("{podman} exec {} /bin/true", name.trim()));
        let [peer, exec] = medians(41, [&mut peer, &mut || self.run("small", "realm exec -- true")]);
        row("warm `realm exec -- true` on Podman", exec, "`podman exec`", peer, 1.0 / 20.0);
        self.run("small", "realm down --all");
        std::fs::remove_file(config).expect("a file");
    }

    fn large(&self) {
        for (name, files) in [("10,000", 10_000), ("100,000", 100_000)] {
            self.tree(name, files);
            self.run(".", &format!("cp -a {name} {name}-copy"));
            self.run(name, "realm up");
            let (twin, off) = (format!("{name}-copy"), "realm --policy ../off.json exec -- true");
            let exec = |folder| move || self.run(folder, "realm exec -- true");
            let [small, large, without] =
                medians(300, [&mut exec("small"), &mut exec(name), &mut || self.run(&twin, off)]);
            row(&format!("`realm exec -- true`, {name} files"), large, "20 files", small, 1.1);
            row(&format!("`realm exec -- true`, {name} files"), large, "history off", without, 1.1);
            let change = |folder| move || self.run(folder, "realm exec -- sh -c 'echo $$ > changed'");
            let [small, large] = medians(100, [&mut change("small"), &mut change(name)]);
            row(&format!("a command that changes one of {name} files"), large, "20 files", small, 1.1);
            self.run(&twin, "realm down");
            self.notes.borrow_mut().push(format!(
                "Daemon that has checkpointed {name} files: {:.1} MiB.",
                self.proc_sum(&self.status(), "status", "VmRSS") / 1024.0
            ));
        }

        // The command waits for history to catch up, so nothing is still at work when `find` next runs.
        let mut waits = Vec::new();
        let mut again = || {
            let up = self.cold_up("100,000");
            waits.push(self.run("100,000", "realm exec -- true"));
            up
        };
        let [find, again] = medians(9, [&mut || self.run("100,000", "find ."), &mut again]);
        let [wait] = medians(waits.len(), [&mut || waits.pop().expect("a time")]);
        self.notes.borrow_mut().push(format!("A command straight after that `up` took {:.0} ms.", wait * 1e3));
        row("`realm up` again, 100,000 files", again, "`find`", find, 2.0);
    }

    fn history(&self) {
        // Each trial starts with nothing left to write back, and with no history.
        let afresh = |folder: &str, clean: &str| {
            self.run(folder, "realm state --forget");
            self.run(".", &format!("sh -c '{clean}; sync'"));
        };
        self.tree("100,000", 100_000);
        let [copy, first] = medians(
            3,
            [
                &mut || {
                    afresh("100,000", "rm -rf copy");
                    self.run(".", "cp -a 100,000 copy")
                },
                &mut || {
                    afresh("100,000", "rm -rf copy");
                    self.run("100,000", "realm exec -- true")
                },
            ],
        );
        row("first command in a new project of 100,000 files", first, "`cp -a`", copy, 0.33);

        self.tree("20,000", 20_000);
        self.tree("unpack", 1);
        self.run(".", "tar -cf files.tar 20,000");
        let unpack = |prefix: &str| {
            afresh("unpack", "rm -rf unpack/20,000");
            self.run("unpack", &format!("sh -c '{prefix} true'"));
            self.run("unpack", &format!("sh -c '{prefix} tar --no-same-owner -x < ../files.tar'"))
        };
        let (recorded, unrecorded) = ("../realm exec --", "../realm --policy ../off.json exec --");
        let [outside, inside, without] =
            medians(5, [&mut || unpack(""), &mut || unpack(recorded), &mut || unpack(unrecorded)]);
        row("unpacking 20,000 files, until the call returns", inside, "outside", outside, 1.3);
        row_without_target("the same, with history off", without, "outside", outside);

        self.run("small", "realm down --all");
        self.tree("300,000", 300_000);
        for step in ["exec -- true", "exec -- sh -c 'rm -r d*'", "undo", "restart", "exec -- true"] {
            let seconds = self.run("300,000", &format!("realm {step}"));
            let peak = self.proc_sum(&self.status(), "status", "VmHWM") / 1024.0;
            let verdict = if peak <= PEAK_MIB { "met" } else { "**missed**" };
            let note = format!(
                "300,000 files, `realm {step}`: {seconds:.1} s. Peak so far {peak:.0} MiB of {PEAK_MIB}: {verdict}."
            );
            self.notes.borrow_mut().push(note);
        }
        self.run("small", "realm down --all");
    }

    /// The medians of `script` inside and outside. It reports the time itself, which leaves Realm's own start-up aside.
    fn inside_and_outside(&self, folder: &str, script: &str, rounds: usize) -> [f64; 2] {
        let time = |prefix: &str| -> f64 {
            let line = format!(
                "{prefix} bash -c 's=$EPOCHREALTIME; {script} >/dev/null && echo $(( ${{EPOCHREALTIME/./}} - ${{s/./}} ))'"
            );
            self.output(folder, &line).trim().parse::<f64>().expect(script) / 1e6
        };
        medians(rounds, [&mut || time("realm exec --"), &mut || time("")])
    }

    fn git(&self) {
        self.tree("repository", 50_000);
        let commit = "git -c user.name=a -c user.email=a@b.test -c gc.auto=0 commit -qam a";
        self.run("repository", &format!("sh -c 'git init -q -b main && git add . && {commit}'"));
        self.run("repository", &format!("sh -c 'git switch -qc other && sed -i s/^/x/ d0/*/* && {commit}'"));
        // Git reads a file again for as long as it is no older than the index.
        self.run("repository", "sh -c 'git switch -q main && sleep 1 && git status'");
        self.run("repository", "realm exec -- true");
        let [inside, outside] = self.inside_and_outside("repository", "git status", 51);
        row("`git status`, 50,000 files", inside, "outside", outside, 1.05);
        // Going there and back gives both sides the same work.
        let switches = "git switch -q other && git switch -q main";
        let [inside, outside] =
            self.inside_and_outside("repository", &format!("sync; s=$EPOCHREALTIME; {switches}"), 21);
        row("a branch switch that changes 1,000 of 50,000 files", inside / 2.0, "outside", outside / 2.0, 1.05);
        let [inside, outside] = self.inside_and_outside("repository", switches, 21);
        row("the same, straight after another switch", inside / 2.0, "outside", outside / 2.0, 1.05);
    }

    fn builds(&self) {
        self.run(".", &format!("git clone -q '{}' project", env!("CARGO_MANIFEST_DIR")));
        let build = "rm -rf target; cargo build -q --offline -p httparse -p mio";
        let [inside, outside] = self.inside_and_outside("project", build, 15);
        row("`cargo build` of two dependencies", inside, "outside", outside, 1.03);
    }

    fn streams(&self) {
        let through = |prefix: &str| {
            self.run("small", &format!("sh -c '{prefix} dd if=/dev/zero bs=64k count=16k status=none | cat'"))
        };
        let [bare, realm] = medians(5, [&mut || through(""), &mut || through("../realm exec --")]);
        row("1 GiB of output", realm, "bare pipe", bare, 1.0 / 0.9);

        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let port = listener.local_addr().expect("a port").port();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (mut size, block) = ([0; 8], [0; 128 << 10]);
                stream.read_exact(&mut size).expect("a size");
                let size = u64::from_le_bytes(size) as usize;
                (0..size)
                    .step_by(block.len())
                    .for_each(|sent| stream.write_all(&block[..block.len().min(size - sent)]).expect("a reader"));
            }
        });
        self.tree("net", 1);
        std::fs::copy(std::env::current_exe().expect("this program"), self.root.join("net/client")).expect("a copy");
        self.run("net", &format!("realm allow localhost:{port}"));
        let fetch = |prefix, bytes, times| {
            self.output("net", &format!("{prefix} ./client --client {port} {bytes} {times}"))
                .trim()
                .parse()
                .expect("a time")
        };
        let [direct, realm] = medians(5, [&mut || fetch("", GIB, 1), &mut || fetch("realm exec --", GIB, 1)]);
        row("1 GiB through egress", realm, "direct loopback", direct, 2.0);
        let [direct, realm] = medians(3, [&mut || fetch("", 1, 300), &mut || fetch("realm exec --", 1, 300)]);
        row("a new connection and one byte", realm, "direct, plus 1 ms", direct + 0.001, 1.0);
    }

    fn footprint(&self) {
        self.run("small", "realm down --all");
        self.run("small", "realm exec -- true");
        let status = self.status();
        let (resident, switches) = (
            || self.proc_sum(&status, "status", "VmRSS") / 1024.0,
            || self.proc_sum(&status, "task/*/status", "ctxt_switches"),
        );
        let pause = |seconds| std::thread::sleep(std::time::Duration::from_secs(seconds));
        pause(1);
        let (one, before) = (resident(), switches());
        pause(5);
        let wake_ups = switches() - before;
        let verdict = if one <= IDLE_MIB && wake_ups == 0.0 { "met" } else { "**missed**" };
        println!("\nIdle daemon with one session: {one:.1} MiB resident, and {wake_ups} wake-ups in 5 s.");
        println!("Its target is {IDLE_MIB} MiB and no wake-ups: {verdict}.");
        for n in 0..10 {
            self.tree(&format!("more{n}"), 20);
            self.run(&format!("more{n}"), "realm exec -- true");
        }
        println!("Each further session: {:.2} MiB in the daemon.", (resident() - one) / 10.0);
        let mut call = self.mcp("small");
        for (calls, total) in [(10_000, "10,000"), (90_000, "100,000")] {
            let mean = (0..calls).map(|_| call()).sum::<f64>() / f64::from(calls) * 1e3;
            let counts = format!(
                "sh -c 'ls /proc/{}/fd | wc -l; wc -l < /proc/{1}/mountinfo; wc -w < /proc/{1}/task/{1}/children'",
                status["daemonPid"], status["runnerPid"]
            );
            let counts = self.output(".", &counts).split_whitespace().collect::<Vec<_>>().join(", ");
            println!(
                "After {total} calls of {mean:.2} ms: {:.1} MiB; descriptors, mounts and children: {counts}.",
                resident()
            );
        }
    }
}

/// Fetches `bytes` from the benchmark's server, `times` over, and prints the median time.
fn client(port: u16, bytes: u64, times: usize) {
    let mut buffer = vec![0; 128 << 10];
    let mut fetch = || {
        timed(|| {
            let mut stream = TcpStream::connect(("127.0.0.1", port)).expect("a connection");
            stream.write_all(&bytes.to_le_bytes()).expect("a server");
            assert_eq!(
                std::iter::from_fn(|| stream.read(&mut buffer).ok().filter(|&size| size > 0)).sum::<usize>() as u64,
                bytes
            );
        })
    };
    println!("{}", medians(times, [&mut fetch])[0]);
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [_, port, bytes, times] = &arguments[..]
        && arguments[0] == "--client"
    {
        return client(port.parse().expect("a port"), bytes.parse().expect("a size"), times.parse().expect("a count"));
    }
    let bench = Bench { root: tempfile::tempdir().expect("a folder").keep(), notes: Default::default() };
    std::fs::create_dir(bench.root.join("own")).expect("a folder");
    // Installing copies it too. The file that the linker wrote is cached in smaller pieces, and starts more slowly.
    std::fs::copy(env!("CARGO_BIN_EXE_realm"), bench.root.join("realm")).expect("a copy");
    std::fs::write(bench.root.join("off.json"), r#"{"history": {"enabled": false}}"#).expect("a file");
    bench.tree("small", 20);
    bench.run("small", "git init -q");
    println!("| Measure | Realm | Peer | Peer's time | Ratio | Target | |\n|---|--:|---|--:|--:|--:|---|");
    let sections = [
        ("commands", Bench::commands as fn(&Bench)),
        ("library", Bench::library),
        ("layers", Bench::layers),
        ("podman", Bench::podman),
        ("large", Bench::large),
        ("history", Bench::history),
        ("git", Bench::git),
        ("windows", Bench::windows),
        ("builds", Bench::builds),
        ("installs", Bench::installs),
        ("forks", Bench::forks),
        ("streams", Bench::streams),
        ("inspection", Bench::inspection),
        ("agents", Bench::agents),
        ("footprint", Bench::footprint),
    ];
    for (_, section) in
        sections.iter().filter(|(name, _)| arguments.is_empty() || arguments.iter().any(|word| word == name))
    {
        section(&bench);
    }
    bench.notes.borrow().iter().for_each(|note| println!("{note}"));
    bench.run("small", "realm down --all");
    realm::sys::dir::remove_tree(&bench.root).expect("to clean up");
}
