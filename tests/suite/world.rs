//! A home, a workspace and a daemon of one test's own.

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub struct World {
    pub root: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub env: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into();
        Self { code: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
    }
}

impl Ran {
    /// Its output, without the last line end.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.out.trim_end().into()
    }

    #[track_caller]
    pub fn fails_with(self, words: &str) -> Self {
        assert!(
            self.code != 0 && (self.err.contains(words) || self.out.contains(words)),
            "wanted {words:?}: {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("not JSON: {self:#?}"))
    }
}

pub fn binary() -> String {
    std::env::var("REALM_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_realm").into())
}

pub fn backend() -> String {
    std::env::var("REALM_TEST_BACKEND").unwrap_or("native".into())
}

/// An image in the store of the `podman` on PATH, as `tests/peers/podman.sh` builds one.
pub fn image() -> Option<String> {
    std::env::var("REALM_TEST_IMAGE").ok().or_else(|| skips("image", false).then_some(None)?)
}

pub fn is_on_image() -> bool {
    ["podman", "openshell"].contains(&&*backend())
}

/// Whether the test must be skipped for want of `need`.
pub fn skips(need: &str, is_met: bool) -> bool {
    let allowed =
        std::env::var("REALM_TEST_STRICT").map_or(true, |list| list.split(',').any(|excused| excused == need));
    assert!(is_met || allowed, "this test needs {need}");
    if !is_met {
        // The harness would swallow a print from a test that passes.
        let line = format!("skipped: {} needs {need}\n", std::thread::current().name().unwrap());
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    !is_met
}

pub fn lacks(programs: &[&str]) -> bool {
    let has = |program: &str| {
        Command::new("sh").args(["-c", "command -v \"$0\"", program]).output().unwrap().status.success()
    };
    programs.iter().any(|program| skips(program, has(program)))
}

/// The folder where `.ci/run` has installed the real clients and hosts.
pub fn peers() -> Option<String> {
    std::env::var("REALM_TEST_PEERS").ok().or_else(|| skips("peers", false).then_some(None)?)
}

/// Whether the test must be skipped because this is not a throwaway machine of `tests/vm`.
pub fn needs_vm() -> bool {
    skips("vm", std::env::var_os("REALM_TEST_VM").is_some())
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "never: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(pid: u64, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// A number of seconds to sleep that no other test uses, by which the process can be found.
pub fn marker() -> String {
    format!("300.{}", u32::from_le_bytes(realm::sys::random().unwrap()))
}

pub fn sleepers(marker: &str) -> usize {
    let lines =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| std::fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines.filter(|line| *line == format!("sleep\0{marker}\0").as_bytes()).count()
}

pub fn feed(mut command: Command, input: &[u8]) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input).ok());
        child.wait_with_output().unwrap()
    })
}

/// A server that a test has started. Dropping it ends it.
pub struct Server(pub Child);

impl Server {
    /// Returns it with the first line that it prints.
    pub fn start(mut command: Command) -> (Self, String) {
        let mut server = Self(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let line = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        (server, line)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl World {
    pub fn new() -> Self {
        Self::at("work")
    }

    pub fn at(workspace: &str) -> Self {
        let root = tempfile::Builder::new().prefix("realm-test-").tempdir().unwrap().keep().canonicalize().unwrap();
        let (home, workspace) = (root.join("home"), root.join(workspace));
        let real_home = std::env::var("HOME").unwrap_or_default();
        let kept =
            |name: &str, default: &str| (name.into(), std::env::var(name).unwrap_or(format!("{real_home}/{default}")));
        let mut env = vec![kept("PATH", ""), kept("RUSTUP_HOME", ".rustup"), kept("PYENV_ROOT", ".pyenv")];
        env.extend(
            [("HOME", home.to_str().unwrap()), ("LANG", "C.UTF-8"), ("R", &binary())]
                .map(|(name, value)| (name.into(), value.into())),
        );
        std::fs::create_dir_all(&workspace).unwrap();
        let world = Self { root, home, workspace, env };
        world.config(json!({}));
        world.write(
            "~/.gitconfig",
            "[user]\nname = Test User\nemail = user@example.test\n[init]\ndefaultBranch = main\n",
        );
        world
    }

    /// A workspace that is a repository, with `a.txt` committed.
    pub fn with_repository() -> Self {
        let world = Self::new();
        world.host("git init -q && echo a > a.txt && git add . && git commit -qm first").ok();
        world
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.env.push((name.into(), value.to_string()));
    }

    /// Puts `folders` at the start of PATH.
    pub fn search_first(&mut self, folders: &[PathBuf]) {
        let path = &mut self.env[0].1;
        *path = folders.iter().map(|folder| format!("{}:", folder.display())).chain([path.clone()]).collect();
    }

    /// For a test that runs Realm as root of a user namespace, where no container engine is rootless.
    pub fn without_image(self) -> Self {
        if is_on_image() {
            self.config(json!({"backend": "native"}));
        }
        self
    }

    pub fn path(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or(self.workspace.join(path), |rest| self.home.join(rest))
    }

    pub fn write(&self, path: &str, content: &str) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Sets `config.json`. A `config` that names no backend gets the one under test.
    pub fn config(&self, mut config: Value) {
        if config.get("backend").is_none() {
            config["backend"] = backend().into();
            if is_on_image() {
                config["image"] = image().into();
            }
        }
        self.write("~/.config/realm/config.json", &config.to_string());
    }

    /// Sets the policy, and ends a sandbox that has the old one.
    pub fn policy(&self, policy: Value) {
        self.realm(&["down"]).ok();
        self.write("~/.config/realm/policy.json", &policy.to_string());
    }

    pub fn program(&self, program: impl AsRef<Path>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(arguments).env_clear().envs(self.env.clone()).current_dir(&self.workspace).stdin(Stdio::null());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program(binary(), arguments)
    }

    pub fn realm(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// A script in the sandbox.
    pub fn inside(&self, script: &str) -> Ran {
        self.realm(&["exec", "--timeout", "120", "--", "bash", "-c", script])
    }

    /// A script on the host, where `$R` is Realm.
    pub fn host(&self, script: &str) -> Ran {
        self.program("bash", &["-c", script]).output().unwrap().into()
    }

    /// A script on the host, as root of a user namespace with mounts of its own. Its daemon ends with it.
    pub fn in_mount_namespace(&self, script: &str) -> Ran {
        self.write("../script.sh", &format!("trap '$R down --all > /dev/null' EXIT\n{script}"));
        self.host("timeout 120 unshare --user --map-root-user --mount bash ../script.sh")
    }

    pub fn entries(&self) -> Vec<Value> {
        self.realm(&["history", "--json"]).json()["entries"].as_array().unwrap().clone()
    }

    /// Whether history's packs hold `text`, which has to be from a file too short to be compressed.
    pub fn store_holds(&self, text: &str) -> bool {
        self.host(&format!("grep -rqF -- '{text}' ~/.local/state/realm/workspaces/*/history/packs")).code == 0
    }

    pub fn call(&self, tool: &str, input: Value) -> Value {
        let ran = Ran::from(feed(self.command(&["call", tool, "-"]), input.to_string().as_bytes()));
        assert_eq!(ran.code, i32::from(ran.json().get("error").is_some()), "{ran:?}");
        ran.json()
    }

    /// The code of a call's error, or null.
    pub fn code(&self, tool: &str, input: Value) -> Value {
        self.call(tool, input)["error"]["code"].clone()
    }

    pub fn up(self) -> Self {
        self.realm(&["up"]).ok();
        self
    }

    pub fn status(&self) -> Value {
        self.realm(&["status", "--json"]).json()
    }

    /// Kills `daemonPid` or `runnerPid`, and waits for the status to show it.
    pub fn kill(&self, which: &str) {
        signal(self.status()[which].as_u64().unwrap(), Signal::KILL);
        eventually("the status shows the loss", || self.status()["state"] == "error");
    }

    /// What the status says of the protection `name`.
    #[track_caller]
    pub fn protection(&self, name: &str) -> Value {
        self.status()["protections"].as_array().unwrap().iter().find(|found| found["name"] == name).unwrap().clone()
    }

    pub fn state(&self) -> PathBuf {
        self.path("~/.local/state/realm")
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let stopped = self.command(&["down", "--all"]).current_dir(&self.root).output().unwrap();
        let removed = realm::sys::dir::remove_tree(&self.root);
        // macOS has no sessions to end.
        let has_stopped = stopped.status.success() || cfg!(target_os = "macos");
        assert!(std::thread::panicking() || (has_stopped && removed.is_ok()), "{stopped:?} {removed:?}");
    }
}
