//! Runs an engine's command-line program, which may hang, flood, print nonsense or die.

use crate::policy::programs::trusted_program;
use crate::policy::resolve::{self, is_inside_any};
use crate::protocol::control::Env;
use crate::protocol::limits::{ENGINE_OUTPUT_BYTES, INTERNAL_STEP};
use crate::protocol::runner::is_proxy_variable;
use crate::protocol::text::OsText;
use crate::protocol::{Code, Error, Result};
use crate::sandbox::spec::UserContext;
use crate::services::budget::StartBudget;
use crate::services::log;
use crate::sys::subprocess;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Instant;

/// The caller's variables that start with one of these tell an engine where its settings, store and network are.
const PASSED: [&str; 10] =
    ["HOME", "USER", "LOGNAME", "TMPDIR", "XDG_", "DBUS_SESSION_", "SSL_CERT_", "CONTAINER", "REGISTRY_", "OPENSHELL_"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EngineCli {
    name: String,
    path: PathBuf,
    env: Env,
}

/// One run of the program.
pub struct EngineCall<'a> {
    /// Its first arguments, by which an error names it.
    pub verb: &'a str,
    /// The code of the error if it fails.
    pub code: Code,
    pub budget: StartBudget<'a>,
}

impl EngineCli {
    pub fn find(name: &str, user: UserContext<'_>) -> Option<Self> {
        let (caller, untrusted) = (user.env, user.untrusted);
        let is_passed = |name: &str| PASSED.iter().any(|start| name.starts_with(start)) || is_proxy_variable(name);
        // An engine runs, on the host, what its settings name and what it finds on PATH. So no variable may lead it
        // into a folder that an agent can write.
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

    pub fn command(&self, call: &EngineCall<'_>) -> Command {
        let mut command = Command::new(&self.path);
        command.env_clear().envs(self.env.0.iter().map(|(name, value)| (&name.0, &value.0))).env("NO_COLOR", "1");
        command.current_dir("/").args(call.verb.split(' '));
        command
    }

    /// The error that says `how` a call went wrong.
    pub fn fault(&self, call: &EngineCall<'_>, how: &str) -> Error {
        call.code.with(format_args!("`{} {}` {how}", self.name, call.verb))
    }

    /// As `query`, but the exit status is left to the caller.
    pub fn query_unchecked(&self, call: &EngineCall<'_>, arguments: &[&str]) -> Result<Output> {
        let doing = format!("waiting for `{} {}`", self.name, call.verb);
        self.run(call, self.command(call).args(arguments), Some(Instant::now() + INTERNAL_STEP), &|_| doing.clone())
    }

    /// The output of a call that is quick when the engine is healthy.
    pub fn query(&self, call: &EngineCall<'_>, arguments: &[&str]) -> Result<String> {
        let output = self.succeeded(call, self.query_unchecked(call, arguments)?)?;
        String::from_utf8(output).map_err(|error| self.garbled(call, error.as_bytes()))
    }

    pub fn parse<T: DeserializeOwned>(&self, call: &EngineCall<'_>, output: &[u8]) -> Result<T> {
        serde_json::from_slice(output).map_err(|_| self.garbled(call, output))
    }

    /// For a call that may take the whole start-up budget. `doing` describes it from its error output so far.
    pub fn run_long(
        &self,
        call: &EngineCall<'_>,
        command: &mut Command,
        doing: &dyn Fn(&[u8]) -> String,
    ) -> Result<()> {
        self.succeeded(call, self.run(call, command, None, doing)?).map(drop)
    }

    /// The error for `output` that cannot be understood.
    pub fn garbled(&self, call: &EngineCall<'_>, output: &[u8]) -> Error {
        self.logged_fault(call, "printed something that Realm cannot read", output)
    }

    fn succeeded(&self, call: &EngineCall<'_>, output: Output) -> Result<Vec<u8>> {
        if !output.status.success() {
            return Err(self.logged_fault(call, &format!("failed ({})", output.status), &output.stderr));
        }
        Ok(output.stdout)
    }

    /// Logs what the engine printed. It stays out of the error, which an agent may read.
    fn logged_fault(&self, call: &EngineCall<'_>, how: &str, printed: &[u8]) -> Error {
        let tail = String::from_utf8_lossy(&printed[printed.len().saturating_sub(2000)..]);
        log::line(&format!("{} {}: {}", self.name, call.verb, tail.trim()));
        self.fault(call, how).fix(log::FIX)
    }

    fn run(
        &self,
        call: &EngineCall<'_>,
        command: &mut Command,
        deadline: Option<Instant>,
        doing: &dyn Fn(&[u8]) -> String,
    ) -> Result<Output> {
        let mut interruption = Ok(());
        let outcome = subprocess::run_watched(command, b"", deadline, ENGINE_OUTPUT_BYTES, &mut |stderr| {
            interruption = call.budget.check(format_args!("{}", doing(stderr)));
            interruption.is_ok()
        });
        interruption?;
        outcome.map_err(|error| match error.kind() {
            ErrorKind::TimedOut => self.fault(call, &format!("did not end in {} s", INTERNAL_STEP.as_secs())),
            ErrorKind::FileTooLarge => self.fault(call, &format!("printed more than {ENGINE_OUTPUT_BYTES} bytes")),
            kind => self.fault(call, &format!("could not be run: {kind}")),
        })
    }
}

/// The version in the output of `--version`, which starts with the program's `name`.
pub fn version_in<'a>(output: &'a str, name: &str) -> Option<&'a str> {
    let word = output.strip_prefix(name)?.lines().next()?.split_whitespace().last()?;
    let is_plain = word.len() <= 40 && word.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c));
    (is_plain && word.starts_with(|c: char| c.is_ascii_digit())).then_some(word)
}
