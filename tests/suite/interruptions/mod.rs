//! Each operation that changes the user's files, cut short by a kill or a full disk at a seeded moment.
//!
//! `REALM_TEST_ROUNDS` makes each test run longer.

mod files;
mod login;

use crate::world::*;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// In the workspace's `.env`.
const SECRET: &str = "hunter2hunter2hunter2";
/// Set for a test that runs with its temporary folder on a small disk of its own.
const SMALL_DISK: &str = "REALM_TEST_SMALL_DISK";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillDaemon,
    KillRunner,
    KillClient,
    FillDisk,
}

trait Operation {
    fn world(&self) -> &World;
    fn start(&self, fault: Fault) -> Child;
    /// Looks at what the fault has left, has Realm finish the work, and checks that nothing is lost.
    fn recover(&self);
}

type Prepare = fn() -> Option<Box<dyn Operation>>;

const OPERATIONS: [(&str, Prepare); 6] = [
    ("undo", files::undo),
    ("revert", files::revert),
    ("accept", files::accept),
    ("apply", files::apply),
    ("migration", files::migration),
    ("refresh", login::refresh),
];

fn rounds(usual: usize) -> usize {
    std::env::var("REALM_TEST_ROUNDS").map_or(usual, |text| text.parse().unwrap())
}

fn quietly(mut command: Command) -> Child {
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

#[test]
fn a_kill_loses_nothing_bares_no_secret_and_leaves_no_false_active() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[24; 32]);
    let mut all_cut_short = 0;
    for (name, prepare) in OPERATIONS {
        let Some(undisturbed) = prepare() else { continue };
        let (mut client, started) = (undisturbed.start(Fault::KillClient), Instant::now());
        assert!(client.wait().unwrap().success(), "{name}");
        let (length, mut cut_short) = (started.elapsed(), 0);
        let faults = [Fault::KillDaemon, Fault::KillClient, Fault::KillRunner].into_iter().cycle();
        for (round, fault) in faults.take(rounds(18).div_ceil(OPERATIONS.len())).enumerate() {
            let delay = length.mul_f64(random.random_range(0.0..1.0));
            eprintln!("{name}, round {round}: {fault:?} after {delay:?}");
            cut_short += usize::from(!kill_during(&*prepare().unwrap(), fault, delay));
        }
        println!("{name} took {length:?}, and failed in {cut_short} rounds");
        all_cut_short += cut_short;
    }
    assert!(all_cut_short > 0, "no fault had any effect");
}

/// Returns whether the client succeeded all the same.
fn kill_during(operation: &dyn Operation, fault: Fault, delay: Duration) -> bool {
    let (world, before) = (operation.world(), operation.world().status());
    let mut client = operation.start(fault);
    std::thread::sleep(delay);
    // A migration is part of a start, so its runner comes later.
    let later_runner = || (fault == Fault::KillRunner).then(|| world.status()["runnerPid"].as_u64())?;
    let runner = before["runnerPid"].as_u64().or_else(later_runner);
    match fault {
        Fault::KillDaemon => kill_and_wait(before["daemonPid"].as_u64().unwrap()),
        Fault::KillRunner if runner.is_some() => signal(runner.unwrap(), Signal::KILL),
        _ => client.kill().unwrap(),
    }
    let has_succeeded = client.wait().unwrap().success();
    if let Some(runner) = runner.filter(|_| fault != Fault::KillClient) {
        eventually("the status shows the runner's end", || world.status()["runnerPid"] != runner);
    }
    check(operation);
    has_succeeded
}

/// A daemon that is killed in the middle of a sync takes a while to go, and a client that reaches it meanwhile fails.
fn kill_and_wait(pid: u64) {
    let process = pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
    signal(pid, Signal::KILL);
    eventually("it has gone", || realm::sys::wait::is_readable(&process));
}

#[test]
fn a_full_disk_loses_nothing_and_bares_no_secret() {
    if std::env::var_os(SMALL_DISK).is_none() {
        return run_again_on_a_small_disk();
    }
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[25; 32]);
    let mut all_cut_short = 0;
    for (name, prepare) in OPERATIONS {
        let mut cut_short = 0;
        for round in 0..rounds(12).div_ceil(OPERATIONS.len()) {
            let Some(operation) = prepare() else { break };
            // Mostly a few pages, and at times room for nearly everything.
            let pages_left = 2f64.powf(random.random_range(0.0..8.0)) as u64 - 1;
            eprintln!("{name}, round {round}: {pages_left} pages left");
            let fill = format!(
                "rm -f ../filler; fallocate -l $(( ($(stat -f -c %a .) - {pages_left}) * $(stat -f -c %S .) )) ../filler"
            );
            // The daemon may take a page between the two steps.
            eventually("the disk is full", || operation.world().host(&fill).code == 0);
            cut_short += usize::from(!operation.start(Fault::FillDisk).wait().unwrap().success());
            operation.world().host("rm ../filler").ok();
            check(&*operation);
        }
        println!("{name} failed in {cut_short} rounds");
        all_cut_short += cut_short;
    }
    assert!(all_cut_short > 0, "no fault had any effect");
}

/// The disk is a tmpfs in a mount namespace that only this test has.
fn run_again_on_a_small_disk() {
    let (folder, test) = (tempfile::tempdir().unwrap(), std::thread::current().name().unwrap().to_owned());
    let script = r#"mount -t tmpfs -o size=32m none "$TMPDIR" && exec "$0" --exact "$1" --nocapture"#;
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--mount", "sh", "-c", script]);
    command.arg(std::env::current_exe().unwrap()).arg(test).env("REALM_TEST_BACKEND", "native");
    let ran = Ran::from(command.env(SMALL_DISK, "1").env("TMPDIR", folder.path()).output().unwrap());
    assert!(ran.out.contains("1 passed"), "{}{}", ran.out, ran.err);
    println!("{}", ran.out);
}

fn check(operation: &dyn Operation) {
    operation.recover();
    let world = operation.world();
    let seen = world.inside("cat .env; hostname");
    assert!(seen.out.ends_with("realm\n") && !seen.out.contains(SECRET), "{seen:?}");
    assert!(world.read(".env").contains(SECRET));
    assert_eq!(world.host(&format!("grep -rl {SECRET} ~/.local/state/realm/{{workspaces,*.*}}")).out, "");
}
