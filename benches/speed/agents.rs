//! How long each agent takes to show its prompt, and how much state a new project costs.

use crate::{Bench, medians, row, timed};
use rustix::pty::OpenptFlags;
use serde_json::json;
use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::Command;

const ROUNDS: usize = 9;
const KEY: &str = "sk-ant-api03-00000000000000000000000000000000";
/// Each agent, with the first words that it draws once it takes a prompt.
const AGENTS: [(&str, &str); 5] = [
    ("claude", "❯"),
    ("codex", "shortcuts"),
    ("gemini", "Type your message"),
    ("opencode", "Ask anything"),
    ("omp", "Welcome"),
];
/// What a terminal says when it is asked for its kind, the cursor's place and its background. Agents wait for those.
const ANSWERS: [(&str, &str); 4] = [
    ("\x1b[6n", "\x1b[1;1R"),
    ("\x1b]10;?", "\x1b]10;rgb:ff/ff/ff\x07"),
    ("\x1b]11;?", "\x1b]11;rgb:00/00/00\x07"),
    ("\x1b[c", "\x1b[?62c"),
];

impl Bench {
    pub fn agents(&self) {
        let Ok(peers) = std::env::var("REALM_TEST_PEERS") else { return };
        let (home, project) = (PathBuf::from(self.scratch()).join("home"), self.root.join("small"));
        let trusted = project.to_str().expect("a path in UTF-8");
        let claude = json!({
            "hasCompletedOnboarding": true,
            "projects": {trusted: {"hasTrustDialogAccepted": true}},
            "customApiKeyResponses": {"approved": [&KEY[KEY.len() - 20..]]},
        });
        for (file, text) in [
            (".claude.json", claude.to_string()),
            (".codex/auth.json", json!({"auth_mode": "apikey", "OPENAI_API_KEY": KEY}).to_string()),
            (
                ".codex/config.toml",
                format!("features.daemon_auto_start = false\nprojects.\"{trusted}\".trust_level = \"trusted\""),
            ),
            (".gemini/settings.json", json!({"security": {"auth": {"selectedType": "gemini-api-key"}}}).to_string()),
            (".gemini/trustedFolders.json", json!({trusted: "TRUST_FOLDER"}).to_string()),
        ] {
            let file = home.join(file);
            std::fs::create_dir_all(file.parent().expect("a folder"))
                .and_then(|()| std::fs::write(file, text))
                .expect("a file");
        }
        let path = format!("{peers}/bin:{peers}/node_modules/.bin:{}", std::env::var("PATH").unwrap_or_default());
        // The agents get no network, and outside they get the same switches as their profiles set inside.
        let start = |line: &str| {
            // Gemini CLI may hold this lock when it is killed, and the next one would wait seconds for it.
            self.run("scratch/home", "find . -name projects.json.lock -delete");
            let mut command =
                self.command("small", &format!("unshare --user --map-current-user --net setsid --ctty {line}"));
            command
                .env_clear()
                .env("PATH", &path)
                .env("HOME", &home)
                .env("TERM", "xterm-256color")
                .env("TMPDIR", &home);
            command.envs(["ANTHROPIC_API_KEY", "GEMINI_API_KEY"].map(|name| (name, KEY)));
            // With no gateway named, Claude Code asks Anthropic for managed settings, and retries for 17 s.
            command.env("ANTHROPIC_BASE_URL", "https://gateway.example.com");
            let switches =
                ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "OPENCODE_DISABLE_MODELS_FETCH", "OMP_SKIP_SETUP"];
            command.envs(switches.map(|name| (name, "1")));
            command
        };
        let realm = self.root.join("realm").display().to_string();
        let finish = |line: &str| {
            let mut command = self.command("small", line);
            assert!(command.env_clear().env("HOME", &home).status().expect(line).success(), "{line}");
        };
        for (agent, prompt) in AGENTS {
            let inside = || time_to(prompt, start(&format!("{realm} {agent}")));
            let mut again = || {
                let seconds = inside();
                finish("realm down --all");
                seconds
            };
            let [cold, warm, outside] =
                medians(ROUNDS, [&mut || inside(), &mut again, &mut || time_to(prompt, start(agent))]);
            row(&format!("`realm {agent}` to its prompt, from no daemon"), cold, "outside", outside, 1.1);
            row("the same, with the session up", warm, "outside", outside, 1.1);
            let others = self.sandboxes().into_iter().filter(|_| agent == "claude").collect();
            self.beside_peers("the same", warm, 5, others, |peer| {
                time_to(prompt, start(&format!("{peer} env HOME={0} TMPDIR={0} {agent}", home.display())))
            });
            let kibibytes = self.output("scratch/home", "du -sk .local/state/realm/workspaces");
            let size = kibibytes.split_whitespace().next().and_then(|size| size.parse::<f64>().ok()).expect("a size");
            self.notes.borrow_mut().push(format!("{agent}'s state for one project: {:.1} MiB", size / 1024.0));
            finish("realm state --purge --yes");
        }
    }
}

/// Starts `command` on a new terminal, and ends it once `words` have been drawn. NaN if they never are.
fn time_to(words: &str, mut command: Command) -> f64 {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut terminal = File::from(rustix::pty::openpt(flags).expect("a terminal"));
    let size = rustix::termios::Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
    rustix::pty::unlockpt(&terminal).and_then(|()| rustix::termios::tcsetwinsize(&terminal, size)).expect("a terminal");
    let side = || rustix::pty::ioctl_tiocgptpeer(&terminal, flags).expect("its other side");
    command.stdin(side()).stdout(side()).stderr(side());

    let (mut child, mut screen, mut buffer) = (None, String::new(), [0; 1 << 16]);
    let seconds = timed(|| {
        child = command.spawn().ok();
        drop(command);
        while !screen.contains(words) {
            let Ok(size) = terminal.read(&mut buffer) else {
                return eprintln!("it has ended before `{words}`: {screen}");
            };
            let text = String::from_utf8_lossy(&buffer[..size]);
            let answers = ANSWERS.iter().filter(|(question, _)| text.contains(question));
            answers.for_each(|(_, answer)| terminal.write_all(answer.as_bytes()).expect("a terminal"));
            screen.push_str(&text);
        }
    });
    let mut child = child.expect("an agent");
    rustix::process::kill_process_group(rustix::process::Pid::from_child(&child), rustix::process::Signal::KILL)
        .expect("its end");
    child.wait().expect("its end");
    if screen.contains(words) { seconds } else { f64::NAN }
}
