//! Prints Realm's costs as ratios to peers measured in the same run. `docs/performance.md` gives the method.
//!
//! Arguments pick sections by name, or the group `felt` or `rest`. `REALM_TEST_PEERS` names the folder where `srt`, `nono`, `sandlock` and the agents are
//! installed, and `REALM_TEST_IMAGE` an image in the store of a rootless `podman`.

mod agents;
mod commands;
mod footprint;
mod forks;
mod history;
mod inspection;
mod installs;
mod library;
mod limits;
mod peers;
mod streams;
mod tools;
mod windows;

use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

type Section = (&'static str, fn(&Bench));

/// The costs that people feel, and the floors.
const FELT: [Section; 10] = [
    ("first", Bench::first_command),
    ("unpacking", Bench::unpacking),
    ("project", Bench::whole_project),
    ("agents", Bench::agents),
    ("forks", Bench::making_forks),
    ("inspection", Bench::inspection),
    ("undo", Bench::undo),
    ("peak", Bench::peak),
    ("commands", Bench::commands),
    ("idle", Bench::idle),
];
const REST: [Section; 12] = [
    ("library", Bench::library),
    ("layers", Bench::layers),
    ("podman", Bench::podman),
    ("large", Bench::large),
    ("git", Bench::git),
    ("windows", Bench::windows),
    ("builds", Bench::builds),
    ("installs", Bench::installs),
    ("using-forks", Bench::using_forks),
    ("streams", Bench::streams),
    ("growth", Bench::growth),
    ("limits", Bench::limits),
];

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
    let time = |seconds: f64| format!("{:.*} ms", if seconds < 0.1 { 2 } else { 0 }, seconds * 1e3);
    match peer.is_nan() {
        true => format!("| {measure} | {} | {peer_name} | failed | |", time(realm)),
        false => format!("| {measure} | {} | {peer_name} | {} | {:.3} |", time(realm), time(peer), realm / peer),
    }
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
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [_, port, bytes, times] = &arguments[..]
        && arguments[0] == "--client"
    {
        return streams::client(
            port.parse().expect("a port"),
            bytes.parse().expect("a size"),
            times.parse().expect("a count"),
        );
    }
    let bench = Bench { root: tempfile::tempdir().expect("a folder").keep(), notes: Default::default() };
    std::fs::create_dir(bench.root.join("own")).expect("a folder");
    // Installing copies it too. The file that the linker wrote is cached in smaller pieces, and starts more slowly.
    let binary = std::env::var("REALM_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_realm").into());
    std::fs::copy(binary, bench.root.join("realm")).expect("a copy");
    std::fs::write(bench.root.join("off.json"), r#"{"history": {"enabled": false}}"#).expect("a file");
    bench.tree("small", 20);
    bench.run("small", "git init -q");
    println!("| Measure | Realm | Peer | Peer's time | Ratio | Target | |\n|---|--:|---|--:|--:|--:|---|");
    let is_chosen =
        |name: &str, group: &str| arguments.is_empty() || arguments.iter().any(|word| word == name || word == group);
    for (group, sections) in [("felt", &FELT[..]), ("rest", &REST[..])] {
        sections.iter().filter(|(name, _)| is_chosen(name, group)).for_each(|(_, section)| section(&bench));
    }
    bench.notes.borrow().iter().for_each(|note| println!("{note}"));
    bench.run("small", "realm down --all");
    realm::sys::dir::remove_tree(&bench.root).expect("to clean up");
}
