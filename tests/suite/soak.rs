//! Five real agents work on one project for an hour, beside its user. `REALM_TEST_MINUTES` sets another length.

use crate::provider::*;
use crate::real_agents::{AGENTS, Agent};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

/// Small enough that each history is full early on.
const HISTORY_BYTES: u64 = 8 << 20;
/// Where each agent works. Two share the workspace.
const PLACES: [&str; 5] = ["", "", "--fork a", "--fork b", "--fork c"];
const FIGURES: [&str; 6] = [
    "daemon's KiB",
    "daemon's descriptors",
    "daemon's threads",
    "runners' descriptors",
    "mounts",
    "largest history's KiB",
];

#[test]
#[ignore = "it takes an hour"]
fn five_agents_leave_memory_descriptors_mounts_and_the_store_flat() {
    let Some(provider) = project() else { return };
    let minutes = std::env::var("REALM_TEST_MINUTES").map_or(60, |text| text.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(60 * minutes);
    let samples = std::thread::scope(|scope| {
        for (agent, place) in AGENTS.iter().zip(PLACES) {
            let provider = &provider;
            scope.spawn(move || work(provider, agent, place, end));
        }
        let rounds = (1..).take_while(|_| Instant::now() < end);
        Vec::from_iter(rounds.map(|round| users_round(&provider, round)).map(|()| sample(&provider)))
    });

    assert_eq!(provider.read("mine.txt").lines().count(), samples.len());
    assert!(!provider.has_stored_a_real_token());
    let quarters = Vec::from_iter(samples.chunks(samples.len().div_ceil(4)));
    let peaks =
        |figure: usize| Vec::from_iter(quarters.iter().filter_map(|part| part.iter().map(|it| it[figure]).max()));
    for (figure, name) in FIGURES.iter().enumerate() {
        println!("{name}, at most in each quarter: {:?}", peaks(figure));
    }
    for (figure, name) in FIGURES.iter().enumerate() {
        assert!(peaks(figure)[3] <= peaks(figure)[1] * 5 / 4, "{name}");
    }
}

fn project() -> Option<Provider> {
    let mut provider = Provider::start()?;
    for variable in ["ANTHROPIC_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY"] {
        provider.world.set(variable, KEY);
    }
    AGENTS.iter().for_each(|agent| provider.write(agent.settings.0, agent.settings.1));
    let policy = json!({"egressAllow": [{"host": "docs.example.com"}], "history": {"maxBytes": HISTORY_BYTES}});
    provider.write("~/.config/realm/policy.json", &policy.to_string());
    (0..2000).for_each(|n| provider.write(&format!("src/{}/{n}", n / 50), &format!("{n}\n")));
    provider.write(".gitignore", ".env\n*.data\n");
    let other = "git switch -qc other && sed -i s/^/x/ src/0/* && git commit -qam other && git switch -q main";
    provider.host(&format!("git add . && git commit -qm project && {other}")).ok();
    provider.run("for name in a b c; do $R fork $name || exit; done").ok();
    Some(provider)
}

/// One turn after another, each of which edits, writes new data, fetches, is refused, and tries to read the user's secret.
fn work(provider: &Provider, Agent { name, headless, .. }: &Agent, place: &str, end: Instant) {
    let step = format!(
        "sleep 8; date >> {name}.txt; head -c 200000 /dev/urandom > {name}.data; cat .env; git --no-optional-locks status --short | wc -l; \
        curl -sS https://docs.example.com/ https://evil.example.com/"
    );
    provider.script(name, json!(Vec::from_iter((0..10).map(|n| format!("{step}; echo step {n}")))));
    while Instant::now() < end {
        let ran = provider.run(&format!("$R {place} {name} {headless} SCRIPT:{name}"));
        // Now and then an agent adds a message of its own. The stand-in takes that for a prompt, and ends the turn early.
        assert!(ran.code == 0 && [&*format!("finished {name}"), "no script"].contains(&ran.out.trim()), "{ran:#?}");
        println!("{name}: {}", ran.out.trim());
        assert!(provider.results(name).iter().all(|result| result.contains("hello from docs.example.com")), "{name}");
    }
}

/// The user edits, saves a secret as an editor does, commits, switches branches, and takes a fork's work.
fn users_round(provider: &Provider, round: usize) {
    provider
        .run(&format!(
            "set -e; echo {round} >> mine.txt; echo API_KEY=sk-$RANDOM-aB3xaB3xaB3xaB3x > ../env; mv ../env .env; sleep 5
            git commit -q --allow-empty -m {round}; git switch -q other; sleep 5; git switch -q main; sleep 5
            $R apply {}; $R history; $R status --all; : > ../provider/sent",
            ["a", "b", "c"][round % 3]
        ))
        .ok();
}

fn sample(provider: &Provider) -> [u64; FIGURES.len()] {
    let statuses =
        ["", "--fork a", "--fork b", "--fork c"].map(|place| provider.run(&format!("$R {place} status --json")).json());
    assert!(statuses.iter().all(|status| status["state"] == "active"), "{statuses:#?}");
    let of_runners = |file: &str| {
        statuses.each_ref().map(|status: &Value| format!("/proc/{}/{file}", status["runnerPid"])).join(" ")
    };
    let daemon = format!("/proc/{}", statuses[0]["daemonPid"]);
    let scripts = [
        format!("awk '/VmRSS/ {{ print $2 }}' {daemon}/status"),
        format!("ls {daemon}/fd | wc -l"),
        format!("ls {daemon}/task | wc -l"),
        format!("ls {} | grep -c '^[0-9]'", of_runners("fd")),
        format!("cat {} | wc -l", of_runners("mountinfo")),
        "du -skl --apparent-size ~/.local/state/realm/workspaces/*/history | sort -n | tail -1 | cut -f1".into(),
    ];
    let sample = scripts.map(|script| provider.host(&script).ok().parse().unwrap());
    println!("{sample:?}");
    sample
}
