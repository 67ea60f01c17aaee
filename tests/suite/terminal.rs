//! Commands on a real terminal, which tmux provides.

use crate::screen::Screen;
use crate::world::*;
use rustix::process::Signal;

#[test]
fn the_shell_has_a_marked_prompt_job_control_and_full_screen_programs() {
    let world = World::new();
    let Some(screen) = Screen::open(&world) else { return };
    screen.after(&["$R shell; echo left $?", "Enter"], "(realm) ");
    screen.after(&["sh -c 'echo wait$((1+1)); exec sleep 60'", "Enter"], "wait2");
    screen.after(&["C-z"], "Stopped");
    screen.after(&["kill -9 %1; sh -c 'echo wait$((1+2)); exec sleep 60'", "Enter"], "wait3");
    screen.after(&["C-c"], "^C");
    screen.after(&["echo status $?", "Enter"], "status 130");
    let await_size = "echo wait$((1+3)); until [ \"$(stty size)\" = '25 90' ]; do sleep 0.05; done; echo size$((1+1))";
    screen.after(&[await_size, "Enter"], "wait4");
    screen.tmux(&["resize-window", "-x", "90", "-y", "25"]);
    eventually("it has the new size", || screen.text().contains("size2"));
    screen.after(&["vim -u NONE note", "Enter"], "~\n~");
    screen.after(&["ityped", "Escape", ":wq", "Enter"], "(realm) ");
    screen.after(&["less note", "Enter"], "(END)");
    screen.after(&["q"], "(realm) ");
    screen.after(&["exit 5", "Enter"], "left 5");
    assert_eq!(world.read("note"), "typed\n");
}

#[test]
fn the_terminal_is_restored_when_the_daemon_dies_under_a_full_screen_program() {
    let world = World::new();
    let Some(screen) = Screen::open(&world) else { return };
    screen.after(
        &["a=$(stty -g); $R exec -- vim -u NONE note; [ $a = $(stty -g) ] && echo restored$((1+1))", "Enter"],
        "~\n~",
    );
    world.kill("daemonPid");
    screen.after(&[""], "restored2");
    assert_eq!(screen.tmux(&["display", "-p", "#{alternate_on}"]), "0");
}

#[test]
fn the_terminal_is_restored_when_the_daemon_freezes_under_a_full_screen_program() {
    let world = World::new();
    let Some(screen) = Screen::open(&world) else { return };
    screen.after(
        &[
            "a=$(stty -g); $R exec --timeout 600 -- vim -u NONE note; [ $a = $(stty -g) ] && echo restored$((1+1))",
            "Enter",
        ],
        "~\n~",
    );
    let daemon = world.status()["daemonPid"].as_u64().unwrap();
    signal(daemon, Signal::STOP);
    screen.after(&[""], "restored2");
    signal(daemon, Signal::CONT);
    assert!(screen.tmux(&["capture-pane", "-p", "-J"]).contains("DAEMON_UNREACHABLE"));
    assert_eq!(screen.tmux(&["display", "-p", "#{alternate_on}"]), "0");
}

#[test]
fn a_command_never_holds_the_callers_terminal() {
    let world = World::new();
    let Some(screen) = Screen::open(&world) else { return };
    screen.after(&["[ $(stat -Lc %d /dev/stdin) != $($R exec --tty -- stat -Lc %d /dev/stdin | tr -d '\\r') ] && echo other$((1+1))", "Enter"], "other2");
    screen.after(&["$R exec -- sh -c 'test -t 0 || test -t 2 || echo none$((1+1))' | cat", "Enter"], "none2");
}

#[test]
fn ctrl_z_suspends_a_command_and_fg_resumes_it() {
    let world = World::new();
    let Some(screen) = Screen::open(&world) else { return };
    screen.after(&["$R exec -- sh -c 'echo wait$((1+1)); exec cat'", "Enter"], "wait2");
    screen.after(&["C-z"], "Stopped");
    assert!(world.realm(&["ps"]).ok().ends_with("cat  (stopped)"));
    screen.after(&["fg", "Enter"], "fg\n");
    eventually("it goes on", || world.realm(&["ps"]).ok().ends_with("cat"));
    screen.after(&["twice", "Enter"], "twice\ntwice");
    screen.back_to_host(&["C-c"]);
    screen.after(&["echo status $?", "Enter"], "status 130");

    // A full-screen program reads the key itself, and stops itself.
    screen.after(&["clear; $R exec -- vim -u NONE note", "Enter"], "~\n~");
    screen.after(&["C-z"], "Stopped");
    screen.after(&["fg", "Enter"], "~\n~");
    screen.back_to_host(&[":q", "Enter"]);
    screen.after(
        &["$R exec -- no-such-program; echo status $?", "Enter"],
        "no-such-program: command not found\nstatus 127",
    );
}

#[test]
fn ctrl_z_suspends_a_command_on_pipes_and_one_under_run() {
    let world = World::new();
    let Some(screen) = Screen::open(&world) else { return };
    let settings = r#"{"network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []}}"#;
    world.write("../settings.json", settings);
    for (start, end) in [("exec", "< /dev/null"), ("run --settings ../settings.json", "")] {
        let marker = marker();
        let is_stopped = || world.host(&format!("pgrep --runstates T -xf 'sleep {marker}'")).code == 0;
        let line = format!("clear; $R {start} -- sh -c 'echo $0$((1+1)); exec sleep $0' {marker} {end}");
        screen.after(&[&line, "Enter"], &format!("{marker}2"));
        eventually("it runs", || sleepers(&marker) == 1);
        screen.after(&["C-z"], "Stopped");
        eventually("it has stopped", is_stopped);
        screen.after(&["fg; echo status $?", "Enter"], "");
        eventually("it goes on", || !is_stopped());
        screen.after(&["C-c"], "status 130");
    }
}

#[test]
fn the_shell_explains_each_denial_once_before_the_next_prompt() {
    for shell in ["bash", "zsh", "dash"] {
        // An image has only its own bash.
        if lacks(&["curl"]) || (shell != "bash" && (is_on_image() || lacks(&[shell]))) {
            continue;
        }
        let world = World::with_repository();
        world.policy(serde_json::json!({"dotenv": "hide"}));
        world.write("sub/.env", "KEY=value");
        world.write("~/notes/a", "note");
        let Some(screen) = Screen::open(&world) else { return };
        screen.after(
            &[&format!("clear; API_URL=x SHELL=$(command -v {shell}) $R shell; echo left $?"), "Enter"],
            "(realm) ",
        );
        // Returns the lines of Realm's that come between `command` and the prompt after it.
        let said_after = |command: &str| -> Vec<String> {
            let (mark, mut said) = (marker(), None);
            screen.tmux(&["send-keys", &format!("echo {mark}$((1+1)); {command}"), "Enter"]);
            eventually("the next prompt", || {
                let text = screen.text();
                said = text
                    .split_once(&format!("{mark}2"))
                    .and_then(|(_, rest)| Some(rest.split_once("(realm)")?.0.to_owned()));
                said.is_some()
            });
            said.unwrap().lines().filter(|line| line.starts_with("realm: ")).map(Into::into).collect()
        };
        let explains = |command: &str, words: &str| {
            let said = said_after(command);
            assert!(said.len() == 1 && said[0].contains(words), "{shell}: {command}: {said:?}");
        };
        assert_eq!(said_after("cd sub; cat .env 2> /dev/null || true"), [""; 0]);
        explains("cat .env", &format!("realm grant credential {}", world.path("sub/.env").display()));
        assert_eq!(said_after("cat .env"), [""; 0]);
        explains("curl -s https://refused.test", "realm allow refused.test:443");
        explains("cat ~/notes/a; true", "realm grant read ");
        explains("sh -uc 'echo $API_URL'", "realm grant env API_URL");
        explains("echo x > ~/report; false", "(rule private-write)");
        screen.after(&["clear; exit 3", "Enter"], "left 3");
        assert!(!screen.text().contains("realm: "), "{}", screen.text());
    }
}

#[test]
fn the_shell_prompts_while_the_daemon_is_frozen_and_explains_afterwards() {
    let world = World::new();
    world.write("~/note", "note");
    let Some(screen) = Screen::open(&world) else { return };
    screen.after(&["$R shell", "Enter"], "(realm) ");
    let daemon = world.status()["daemonPid"].as_u64().unwrap();
    signal(daemon, Signal::STOP);
    screen.after(&["echo frozen$((1+1))", "Enter"], "frozen2\n(realm) ");
    screen.tmux(&["send-keys", "cat ~/note", "Enter"]);
    eventually("it prompts", || screen.text().matches("(realm) ").count() == 3);
    // A later failure must not take the place of the one that is still to be explained.
    screen.after(&["echo later$((1+1)); false", "Enter"], "later2\n(realm) ");
    signal(daemon, Signal::CONT);
    eventually("a later prompt explains", || {
        screen.tmux(&["send-keys", "Enter"]);
        screen.tmux(&["capture-pane", "-p", "-J", "-S", "-"]).contains("realm grant read")
    });
}

#[test]
fn the_modes_that_a_killed_program_has_set_are_undone() {
    let world = World::new();
    let Some(screen) = Screen::open(&world) else { return };
    world.write(
        "modes.sh",
        r"printf '\033[?1049h\033[?1003h\033[?25l\033[?1h\033[3;9r'; seq 50000; printf 'set\033]0;'; kill -9 $$",
    );
    screen.after(&["$R exec -- sh modes.sh; echo status $?; read", "Enter"], "status 137");
    let modes = "#{alternate_on} #{mouse_any_flag} #{cursor_flag} #{keypad_cursor_flag} #{scroll_region_upper}";
    assert_eq!(screen.tmux(&["display", "-p", modes]), "0 0 1 0 0");
}

#[test]
fn a_terminals_answer_to_a_command_never_reaches_the_shell() {
    let world = World::new();
    let Some(screen) = Screen::open(&world) else { return };
    world.write("ask.sh", r"printf '\033[c\033[6n\033[>q'");
    // The shell takes whatever is typed up to a `.` as its input.
    let typed_after = |command: &str, name: &str| {
        screen.after(
            &[&format!("clear; {command}; echo {name}$((1+1)); read -rd . input; echo {name}=${{#input}}"), "Enter"],
            &format!("{name}2"),
        );
        screen.after(&["."], &format!("{name}="));
        screen.text()
    };
    assert!(!typed_after("stty -icanon; sh ask.sh; sleep 0.5", "outside").contains("outside=0"));
    assert!(typed_after("$R exec -- sh ask.sh", "terminal").contains("terminal=0"));
    assert!(typed_after("$R exec -- sh ask.sh < /dev/null", "pipes").contains("pipes=0"));
}

#[test]
fn a_command_that_stops_itself_does_not_stop_its_caller() {
    assert_eq!(World::new().host("$R exec --tty -- sh -c 'kill -STOP $$; echo resumed'").ok().trim(), "resumed");
}
