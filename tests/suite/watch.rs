//! `realm watch`, in a real terminal of 80 × 24.

use crate::screen::Screen;
use crate::servers::web;
use crate::world::*;
use rustix::process::Signal;
use serde_json::json;
use std::process::{Child, Stdio};

/// Starts it from a shell, after `prefix`. Its process id goes into `../watch.pid`.
fn watch<'a>(world: &'a World, prefix: &str) -> Option<Screen<'a>> {
    let screen = Screen::open_sized(world, ["80", "24"])?;
    start(&screen, prefix);
    Some(screen)
}

pub fn start(screen: &Screen<'_>, prefix: &str) {
    let line = format!("clear; {prefix} sh -c 'echo $$ > ../watch.pid; exec $R watch'; echo status=$?");
    screen.after(&[&line, "Enter"], "q quit");
}

fn pid(world: &World) -> u64 {
    world.read("../watch.pid").trim().parse().unwrap()
}

/// Waits for one line that has all of `words`.
#[track_caller]
pub fn shows(screen: &Screen<'_>, words: &[&str]) {
    let has_all = |line: &str| words.iter().all(|word| line.contains(word));
    eventually(&words.join(" … "), || screen.text().lines().any(has_all));
}

/// Presses the key of `offer`, such as `a allow`, once it is offered with `shown` on the screen.
#[track_caller]
pub fn choose(screen: &Screen<'_>, shown: &str, offer: &str, outcome: &str) {
    eventually(outcome, || {
        let text = screen.text();
        if text.contains(shown) && text.contains(offer) && !text.contains(outcome) {
            screen.tmux(&["send-keys", &offer[..1]]);
            eventually("the key is read", || screen.text() != text);
        }
        text.contains(outcome)
    });
}

fn spawn(world: &World, arguments: &[&str]) -> Child {
    world.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

#[test]
fn one_key_allows_once_denies_or_allows_a_connection() {
    let (world, host) = (World::new(), format!("localhost:{}", web()));
    world.policy(json!({"egressDefault": "ask"}));
    let Some(screen) = watch(&world, "").filter(|_| !lacks(&["curl"])) else { return };
    let fetch = || spawn(&world, &["exec", "--timeout", "100", "--", "curl", "-sS", &format!("http://{host}/")]);

    let client = fetch();
    shows(&screen, &["work", "realm active", "curl", "1 waiting"]);
    choose(&screen, &host, "o once", "allowed once");
    assert_eq!(finish(client).out, "hello");

    let client = fetch();
    choose(&screen, &host, "d deny", "until the realm goes down");
    assert!(finish(client).err.contains("was denied by the user"));
    shows(&screen, &["denied", &host]);

    world.policy(json!({}));
    assert!(finish(fetch()).err.contains("egress-allow"));
    choose(&screen, "rule egress-allow", "a allow", "allowed localhost");
    assert_eq!(finish(fetch()).ok(), "hello");
}

#[test]
fn a_change_comes_with_its_diff_and_undo_takes_back_the_entry_that_is_shown() {
    let world = World::new().up();
    let Some(screen) = watch(&world, "") else { return };
    world.inside("echo $((40 + 2)) > first").ok();
    shows(&screen, &["│ +42"]);
    screen.after(&["Enter"], "esc back");
    screen.after(&["Enter"], "2 of 2");

    world.inside("echo later > second").ok();
    choose(&screen, "#2", "u undo", "undid entry 1");
    assert!(!world.has("first") && world.has("second"));
    shows(&screen, &["│ -42"]);
}

#[test]
fn accept_takes_the_version_that_is_shown_and_a_preview_counts_as_seen_nowhere_else() {
    let world = World::new().up();
    let Some(screen) = watch(&world, "") else { return };
    let hold = |number: u32| world.inside(&format!("echo \"run $(({number}))\" > .envrc"));
    hold(1);
    shows(&screen, &["+run 1"]);
    world.realm(&["accept", "."]).fails_with("HELD_CHANGED");
    choose(&screen, "+run 1", "x reject", "rejected .envrc");
    assert_eq!(world.realm(&["held"]).ok(), "nothing is held");

    // The screen cannot know that the file below the held change has been edited, and another terminal has shown that.
    hold(2);
    shows(&screen, &["+run 2"]);
    shows(&screen, &["y accept"]);
    world.write(".envrc", "mine\n");
    assert!(world.realm(&["held"]).out.contains("-mine"));
    choose(&screen, "+run 2", "y accept", "HELD_CHANGED");
    assert_eq!(world.read(".envrc"), "mine\n");
    screen.tmux(&["send-keys", "Escape"]);
    choose(&screen, "-mine", "y accept", "accepted .envrc");
    assert_eq!(world.read(".envrc"), "run 2\n");
}

#[test]
fn forks_are_listed_when_down_and_one_key_applies_one_or_names_its_conflicts() {
    let world = World::with_repository();
    let Some(screen) = watch(&world, "") else { return };
    for name in ["a", "b"] {
        world.realm(&["--fork", name, "exec", "--", "sh", "-c", "echo from-$0 > a.txt", name]).ok();
    }
    world.realm(&["--fork", "a", "down"]).ok();
    shows(&screen, &["├ a", "realm disconnected"]);
    shows(&screen, &["└ b", "realm active"]);

    screen.after(&["Right"], "+from-a");
    screen.after(&["Up"], "1 unapplied change: a.txt");
    choose(&screen, "fork a of", "p apply", "applied a: 1 path");
    assert_eq!(world.read("a.txt"), "from-a\n");
    assert_eq!(world.realm(&["--fork", "a", "status", "--json"]).json()["state"], "unbound");

    screen.tmux(&["send-keys", "Right"]);
    choose(&screen, "fork b of", "p apply", "b conflicts in 1 path");
    shows(&screen, &["│ a.txt: "]);
    assert_eq!(world.read("a.txt"), "from-a\n");
    choose(&screen, "realm apply b --theirs", "m mark conflicts", "then apply again: a.txt");
    shows(&screen, &["│ +<<<<<<<"]);
    world.realm(&["--fork", "b", "exec", "--", "sh", "-c", "echo both > a.txt"]).ok();
    choose(&screen, "+both", "p apply", "applied b: 1 path");
    assert_eq!(world.read("a.txt"), "both\n");

    // What an apply would bring follows the fork, with no key.
    screen.tmux(&["send-keys", "Up"]);
    shows(&screen, &["│ nothing to apply"]);
    world.realm(&["--fork", "b", "exec", "--", "touch", "unseen"]).ok();
    shows(&screen, &["1 unapplied change: unseen"]);

    world.realm(&["drop", "a"]).ok();
    eventually("the fork has gone", || !screen.text().contains("├ a"));
}

#[test]
fn text_from_inside_stays_text_with_no_colour_and_at_any_size() {
    let world = World::new().up();
    let Some(screen) = watch(&world, "NO_COLOR=1") else { return };
    world.write("../text", &format!("\x1b]2;owned\x07\x1b[31mred\u{202e}\u{200b}\r\n{}end\n", "日本".repeat(30)));
    let text = world.read("../text");
    world.realm(&["exec", "--", "sh", "-c", "printf %s \"$0\" > \"$1\"", &text, "a\x1b[2J\nb"]).ok();
    shows(&screen, &[r"│ +\u{1b}]2;owned\u{7}\u{1b}[31mred\u{202e}\u{200b}\r"]);
    shows(&screen, &["┆ ", "日本end"]);
    assert!(!screen.tmux(&["display", "-p", "#{pane_title}"]).contains("owned"));
    let styled = screen.tmux(&["capture-pane", "-p", "-e"]);
    let mut codes = styled.split("\x1b[").skip(1).flat_map(|rest| rest.split('m').next().unwrap().split(';'));
    assert!(codes.all(|code| ["", "0", "1", "2", "22", "39", "49"].contains(&code)), "{styled:?}");

    screen.tmux(&["resize-window", "-x", "1", "-y", "1"]);
    screen.tmux(&["resize-window", "-x", "30", "-y", "5"]);
    shows(&screen, &["needs 40 × 12"]);
    assert!(screen.text().starts_with("realm active"));
    screen.tmux(&["resize-window", "-x", "40", "-y", "12"]);
    shows(&screen, &["work", "realm active"]);
    screen.tmux(&["resize-window", "-x", "200", "-y", "50"]);
    shows(&screen, &["realm active", "entry 1"]);
}

#[test]
fn a_frozen_or_killed_daemon_is_shown_and_the_next_one_is_followed() {
    let world = World::new().up();
    let Some(screen) = watch(&world, "") else { return };
    shows(&screen, &["work", "realm active"]);
    let daemon = world.status()["daemonPid"].as_u64().unwrap();
    signal(daemon, Signal::STOP);
    screen.after(&["?"], "another workspace or fork");
    screen.tmux(&["send-keys", "Escape"]);
    shows(&screen, &["work", "realm disconnected", "not answering"]);
    signal(daemon, Signal::CONT);
    shows(&screen, &["work", "realm active"]);

    world.kill("daemonPid");
    shows(&screen, &["work", "realm disconnected"]);
    world.inside("echo $((40 + 2)) > file").ok();
    shows(&screen, &["work", "realm active"]);
    shows(&screen, &["│ +42"]);
}

#[test]
fn it_starts_nothing_keeps_no_daemon_alive_and_sleeps_when_nothing_happens() {
    let world = World::new();
    let Some(screen) = watch(&world, "") else { return };
    shows(&screen, &["No realm is up"]);
    assert!(!world.state().join("daemon.lock").exists());

    let mut daemon = world.command(&["daemon", "--idle-seconds", "1"]).spawn().unwrap();
    world.realm(&["up"]).ok();
    shows(&screen, &["work", "realm active"]);

    // A thread that is in `ppoll` with no timeout wakes only for an event. Yama may let only root see that.
    let script = format!("cut -d' ' -f1,4 /proc/{}/task/*/syscall", pid(&world));
    if world.host(&script).code == 0 {
        let asleep = format!("{} 0x0", libc::SYS_ppoll);
        eventually("both threads sleep", || world.host(&script).out.lines().eq([&asleep; 2]));
    }
    world.realm(&["down"]).ok();
    eventually("the daemon exits", || daemon.try_wait().unwrap().is_some());
    shows(&screen, &["work", "realm disconnected", "not started"]);
}

#[test]
fn a_notice_still_reaches_the_next_command_after_the_watcher_has_asked() {
    let world = World::new().up();
    let Some(screen) = watch(&world, "") else { return };
    let job = "while [ ! -e go ]; do sleep 0.05; done; echo run > .envrc; sleep 100";
    world.call("exec", json!({"argv": ["sh", "-c", job], "background": true}));
    shows(&screen, &["realm active", "sh -c"]);
    world.write("go", "");
    shows(&screen, &["│ +run"]);
    assert!(world.inside("true").err.contains(".envrc is held"));
}

#[test]
fn the_terminal_is_given_back_after_a_key_a_signal_and_ctrl_z() {
    let world = World::new();
    let Some(screen) = watch(&world, "stty -g > ../before;") else { return };
    let is_given_back = |after: &str| {
        shows(&screen, &[after]);
        assert_eq!(screen.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"]), "0 1 1");
    };
    screen.paste("q");
    screen.after(&["?"], "another workspace or fork");
    screen.tmux(&["send-keys", "C-z"]);
    is_given_back("Stopped");
    screen.after(&["clear; fg; echo ended=$?", "Enter"], "q quit");
    screen.tmux(&["send-keys", "q"]);
    is_given_back("ended=0");

    start(&screen, "");
    signal(pid(&world), Signal::TERM);
    is_given_back("status=143");
    screen.after(&["stty -g | cmp - ../before; echo modes=$?", "Enter"], "modes=0");
}

#[test]
fn it_needs_a_terminal_and_refuses_inside() {
    let world = World::new();
    world.realm(&["watch"]).fails_with("needs a terminal");
    world.inside("/run/realm/runner watch").fails_with("this is inside the realm");
}
