//! Running an engine's command-line program, which may hang, flood, print nonsense or die.

use crate::policy::programs::trusted_program;
use crate::policy::resolve::{self, is_inside_any};
use crate::protocol::control::Env;
use crate::protocol::limits::{ENGINE_OUTPUT_BYTES, INTERNAL_STEP};
use crate::protocol::text::OsText;
use crate::protocol::{Code, Error, Result};
use crate::sandbox::environment::is_proxy_variable;
use crate::services::budget::StartBudget;
use crate::services::log;
use crate::sys::subprocess;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Instant;

/// The starts of the names of the caller's variables that tell an engine where its settings, store and network are.
const PASSED: [&str; 10] =
    ["HOME", "USER", "LOGNAME", "TMPDIR", "XDG_", "DBUS_SESSION_", "SSL_CERT_", "CONTAINER", "REGISTRY_", "OPENSHELL_"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    name: String,
    path: PathBuf,
    env: Env,
}

/// One use of the program.
pub struct Step<'a> {
    /// Its first words, by which an error names it.
    pub verb: &'a str,
    pub fault: Code,
    pub budget: StartBudget<'a>,
}

impl Program {
    pub fn find(name: &str, caller: &Env, untrusted: &[PathBuf]) -> Option<Self> {
        let is_passed = |name: &str| PASSED.iter().any(|start| name.starts_with(start)) || is_proxy_variable(name);
        // An engine runs on the host what its settings name and what it finds on PATH.
        let is_trusted = |folder: &Path| {
            resolve::resolve(folder, untrusted).is_some_and(|found| !is_inside_any(&found.path, untrusted))
        };
        let passed = caller.0.iter().filter(|(name, value)| is_passed(&name.lossy()) && is_trusted(value.path()));
        let mut env = Env(passed.cloned().collect());
        let folders =
            caller.search_path().filter(|folder| is_trusted(folder)).chain(["/usr/bin".into(), "/bin".into()]);
        env.0.push(("PATH".into(), OsText(std::env::join_paths(folders).ok()?)));
        Some(Self { name: name.into(), path: trusted_program(name, caller, untrusted)?, env })
    }

    pub fn command(&self, step: &Step<'_>) -> Command {
        let mut command = Command::new(&self.path);
        command.env_clear().envs(self.env.0.iter().map(|(name, value)| (&name.0, &value.0))).env("NO_COLOR", "1");
        command.current_dir("/").args(step.verb.split(' '));
        command
    }

    pub fn fault(&self, step: &Step<'_>, how: &str) -> Error {
        step.fault.with(format_args!("`{} {}` {how}", self.name, step.verb))
    }

    /// For a step that is quick when the engine is well. Its exit status is left to the caller.
    pub fn try_asking(&self, step: &Step<'_>, arguments: &[&str]) -> Result<Output> {
        let doing = format!("waiting for `{} {}`", self.name, step.verb);
        self.run(step, self.command(step).args(arguments), Some(Instant::now() + INTERNAL_STEP), &|_| doing.clone())
    }

    pub fn ask(&self, step: &Step<'_>, arguments: &[&str]) -> Result<String> {
        let output = self.succeeded(step, self.try_asking(step, arguments)?)?;
        String::from_utf8(output).map_err(|error| self.garbled(step, error.as_bytes()))
    }

    pub fn parse<T: DeserializeOwned>(&self, step: &Step<'_>, output: &[u8]) -> Result<T> {
        serde_json::from_slice(output).map_err(|_| self.garbled(step, output))
    }

    /// For a step that may take the whole start-up budget. `doing` describes it from its error output so far.
    pub fn work(&self, step: &Step<'_>, command: &mut Command, doing: &dyn Fn(&[u8]) -> String) -> Result<()> {
        self.succeeded(step, self.run(step, command, None, doing)?).map(drop)
    }

    pub fn garbled(&self, step: &Step<'_>, output: &[u8]) -> Error {
        self.complaint(step, "printed something that Realm cannot read", output)
    }

    fn succeeded(&self, step: &Step<'_>, output: Output) -> Result<Vec<u8>> {
        match output.status.success() {
            true => Ok(output.stdout),
            false => Err(self.complaint(step, &format!("failed ({})", output.status), &output.stderr)),
        }
    }

    /// The engine's own words go to the log, and never into an error.
    fn complaint(&self, step: &Step<'_>, how: &str, words: &[u8]) -> Error {
        let tail = String::from_utf8_lossy(&words[words.len().saturating_sub(2000)..]);
        log::line(&format!("{} {}: {}", self.name, step.verb, tail.trim()));
        self.fault(step, how).fix(log::FIX)
    }

    fn run(
        &self,
        step: &Step<'_>,
        command: &mut Command,
        deadline: Option<Instant>,
        doing: &dyn Fn(&[u8]) -> String,
    ) -> Result<Output> {
        let mut interruption = Ok(());
        let outcome = subprocess::run_watched(command, b"", deadline, ENGINE_OUTPUT_BYTES, &mut |stderr| {
            interruption = step.budget.check(format_args!("{}", doing(stderr)));
            interruption.is_ok()
        });
        interruption?;
        outcome.map_err(|error| match error.kind() {
            ErrorKind::TimedOut => self.fault(step, &format!("did not end in {} s", INTERNAL_STEP.as_secs())),
            ErrorKind::FileTooLarge => self.fault(step, &format!("printed more than {ENGINE_OUTPUT_BYTES} bytes")),
            kind => self.fault(step, &format!("could not be run: {kind}")),
        })
    }
}

/// The version in the output of `--version`, which starts with the program's `name`.
pub fn version_in<'a>(output: &'a str, name: &str) -> Option<&'a str> {
    let word = output.strip_prefix(name)?.lines().next()?.split_whitespace().last()?;
    let is_plain = word.len() <= 40 && word.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c));
    (is_plain && word.starts_with(|c: char| c.is_ascii_digit())).then_some(word)
}
