//! Commands on a real terminal, which tmux provides.

use crate::world::*;
use rustix::process::Signal;

struct Screen(World);

impl Screen {
    fn open() -> Option<Self> {
        let mut screen = Self((!lacks(&["tmux", "less", "vim"])).then(World::new)?);
        // tmux would otherwise use the account's login shell, which may be `nologin`.
        screen.0.set("SHELL", "/bin/sh");
        screen.tmux(&["new-session", "-d", "-x", "100", "-y", "30", "env PS1='host$ ' SHELL=/bin/bash bash --norc"]);
        Some(screen)
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        Ran::from(
            self.0.program("tmux", &[&["-f", "/dev/null", "-S", "../tmux"], arguments].concat()).output().unwrap(),
        )
        .ok()
    }

    /// Types `keys`, and waits for `text` to be shown.
    #[track_caller]
    fn after(&self, keys: &[&str], text: &str) {
        self.tmux(&[&["send-keys"], keys].concat());
        eventually(text, || self.tmux(&["capture-pane", "-p"]).contains(text));
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let last = self.0.program("tmux", &["-S", "../tmux", "capture-pane", "-p", ";", "kill-server"]).output();
        eprintln!("{:#?}", last.map(Ran::from));
    }
}

#[test]
fn the_shell_has_a_marked_prompt_job_control_and_full_screen_programs() {
    let Some(screen) = Screen::open() else { return };
    screen.after(&["$R shell; echo left $?", "Enter"], "(realm) ");
    screen.after(&["sh -c 'echo wait$((1+1)); exec sleep 60'", "Enter"], "wait2");
    screen.after(&["C-z"], "Stopped");
    screen.after(&["kill -9 %1; sh -c 'echo wait$((1+2)); exec sleep 60'", "Enter"], "wait3");
    screen.after(&["C-c"], "^C");
    screen.after(&["echo status $?", "Enter"], "status 130");
    screen.tmux(&["resize-window", "-x", "90", "-y", "25"]);
    screen.after(&["until [ \"$(stty size)\" = '25 90' ]; do sleep 0.05; done; echo size$((1+1))", "Enter"], "size2");
    screen.after(&["vim -u NONE note", "Enter"], "~\n~");
    screen.after(&["ityped", "Escape", ":wq", "Enter"], "(realm) ");
    screen.after(&["less note", "Enter"], "(END)");
    screen.after(&["q"], "(realm) ");
    screen.after(&["exit 5", "Enter"], "left 5");
    assert_eq!(screen.0.read("note"), "typed\n");
}

#[test]
fn the_terminal_is_restored_when_the_daemon_dies_under_a_full_screen_program() {
    let Some(screen) = Screen::open() else { return };
    screen.after(
        &["a=$(stty -g); $R exec -- vim -u NONE note; [ $a = $(stty -g) ] && echo restored$((1+1))", "Enter"],
        "~\n~",
    );
    screen.0.kill("daemonPid");
    screen.after(&[""], "restored2");
    assert_eq!(screen.tmux(&["display", "-p", "#{alternate_on}"]), "0");
}

#[test]
fn the_terminal_is_restored_when_the_daemon_freezes_under_a_full_screen_program() {
    let Some(screen) = Screen::open() else { return };
    screen.after(
        &[
            "a=$(stty -g); $R exec --timeout 600 -- vim -u NONE note; [ $a = $(stty -g) ] && echo restored$((1+1))",
            "Enter",
        ],
        "~\n~",
    );
    let daemon = screen.0.status()["daemonPid"].as_u64().unwrap();
    signal(daemon, Signal::STOP);
    screen.after(&[""], "restored2");
    signal(daemon, Signal::CONT);
    assert!(screen.tmux(&["capture-pane", "-p", "-J"]).contains("DAEMON_UNREACHABLE"));
    assert_eq!(screen.tmux(&["display", "-p", "#{alternate_on}"]), "0");
}

#[test]
fn a_command_never_holds_the_callers_terminal() {
    let Some(screen) = Screen::open() else { return };
    screen.after(&["[ $(stat -Lc %d /dev/stdin) != $($R exec --tty -- stat -Lc %d /dev/stdin | tr -d '\\r') ] && echo other$((1+1))", "Enter"], "other2");
    screen.after(&["$R exec -- sh -c 'test -t 0 || test -t 2 || echo none$((1+1))' | cat", "Enter"], "none2");
}
