//! `realm claude-code-shell TEXT`, which Claude Code's `CLAUDE_CODE_SHELL_PREFIX` leads to.
//!
//! Claude Code calls it after every hook and permission rule has had its say, for each of the model's commands. It also
//! calls it for the user's own hooks, status line and MCP servers, which must stay on the host.

pub(crate) mod folder;
pub(crate) mod script;
mod variables;
pub(crate) mod words;

use super::settings::ClaudeSettings;
use crate::daemon::record;
use crate::frontends::hooks::inside;
use crate::frontends::print;
use crate::policy::dirs::Dirs;
use crate::protocol::control::Env;
use crate::protocol::error::Context;
use crate::protocol::{Code, Error, Result};
use crate::sandbox::script_shell;
use crate::sys::{best_effort, wait};
use crate::workspace::fork::Fork;
use folder::ReportFilter;
use rustix::stdio::{stderr, stdout};
use script::HostScript;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

/// The first argument that picks this role.
pub const ROLE: &str = "claude-code-shell";
pub const PREFIX_VARIABLE: &str = "CLAUDE_CODE_SHELL_PREFIX";
/// What the prefix starts on the host gets a copy of `PREFIX_VARIABLE` under this name.
const PROOF_VARIABLE: &str = "REALM_SHELL_PREFIX";
/// Claude Code writes these around the model's command, where the model cannot take them away.
const SIGNS_OF_A_COMMAND: [&str; 2] = ["pwd -P >|", "/shell-snapshots/snapshot-"];

/// Whether this process came through the prefix, which shows that the prefix is in force.
pub fn has_started_this_process(env: &Env) -> bool {
    env.get(PROOF_VARIABLE).is_some_and(|proof| Some(proof) == env.get(PREFIX_VARIABLE))
}

/// Returns the exit status.
pub fn run(arguments: &[OsString], env: &Env) -> u8 {
    let text = match arguments {
        [text] => text.to_str(),
        _ => None,
    };
    inside::exit_code(match text {
        Some(text) if is_users_own(text, env) => Err(replace_with_host_shell(text, env)),
        Some(text) => run_inside(text, env),
        None => Err(Code::SchemaInvalid.with(format_args!("`realm {ROLE}` takes one command, in UTF-8"))),
    })
}

/// Whether `text` is a hook, a status line or an MCP server. The model chooses none of these three signs, and each alone
/// sends its command inside, so a Claude Code that drops one or two of them opens nothing.
fn is_users_own(text: &str, env: &Env) -> bool {
    let is_for_the_model = |label: &str| label.starts_with("claude-code") && label.ends_with("_agent");
    env.get("CLAUDE_PROJECT_DIR").is_some()
        && !env.text("AI_AGENT").is_some_and(is_for_the_model)
        && !SIGNS_OF_A_COMMAND.iter().any(|sign| text.contains(sign))
}

/// The working folder of Claude Code's process, which a command's `cd` does not move. `None` if it has not said which
/// process it is, as it does not to an MCP server.
fn claude_codes_folder(env: &Env) -> Result<Option<PathBuf>> {
    let Some(pid) = env.text("CLAUDE_PID").and_then(|pid| pid.parse::<u32>().ok()) else { return Ok(None) };
    std::fs::read_link(format!("/proc/{pid}/cwd"))
        .map(Some)
        .or_code(Code::WorkspaceInvalid, "find Claude Code's folder")
}

/// Returns only if it fails.
fn replace_with_host_shell(text: &str, env: &Env) -> Error {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", text]).env(PROOF_VARIABLE, env.get(PREFIX_VARIABLE).unwrap_or_default());
    // Claude Code starts a hook where the model's last `cd` led. The model could then choose what a relative path runs.
    // A hook may outlive Claude Code's process, and then has only the variable to go by.
    if let Some(folder) = claude_codes_folder(env).unwrap_or_else(|_| env.path("CLAUDE_PROJECT_DIR")) {
        shell.env("PWD", &folder).current_dir(folder);
    }
    Code::IoFailed.with(format_args!("start /bin/sh: {}", shell.exec()))
}

fn run_inside(text: &str, env: &Env) -> Result<ExitStatus> {
    let dirs = Dirs::from_env(env)?;
    let start = std::env::current_dir().or_code(Code::WorkspaceInvalid, "find the current folder")?;
    let fixed_folder = claude_codes_folder(env)?;
    let project = fixed_folder.as_deref().unwrap_or(&start);

    let script = HostScript::parse(text)?;
    let exports = variables::exports(&ClaudeSettings::load(env, &dirs.home, project), env);
    let (status, reported) = relay(project, &script.for_inside(&start, &exports))?;

    // Without a fixed folder, a `cd` that lasted would choose the next command's workspace.
    if let (Some(file), Some(project)) = (&script.folder_file, &fixed_folder) {
        let workspace = record::dormant_workspace(&dirs, project);
        let view = Fork::around(&dirs, &workspace)?.map(|fork| fork.view()).unwrap_or_default();
        let reported = reported.map(|folder| view.outside(&folder));
        let wanted = reported.as_ref().unwrap_or(&start);
        let next = [wanted, &start].into_iter().find(|folder| folder::may_last(folder, &workspace)).unwrap_or(project);
        if next != wanted {
            print::notice(format_args!("the next command starts in {}", next.display()));
        }
        best_effort(folder::tell_claude_code(file, next), "Claude Code then stays where it was");
    }
    Ok(status)
}

/// Runs `script` inside. Returns its status, and the folder in which it says that it ended.
fn relay(project: &Path, script: &str) -> Result<(ExitStatus, Option<PathBuf>)> {
    let (mut errors, errors_input) = io::pipe().doing("make a pipe")?;
    let mut command = inside::realm_exec(project, &[])?;
    if streams_share_a_file() {
        // One pipe keeps their order.
        command.stdout(errors_input.try_clone().doing("make a pipe")?);
    }
    let mut child =
        command.args([script_shell(), "-c", script]).stderr(errors_input).spawn().doing("start `realm exec`")?;
    // It holds the pipe's input, which would keep the pipe from ending.
    drop(command);

    let mut filter = ReportFilter::default();
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = errors.read(&mut buffer) {
        if wait::write_all(stderr(), &filter.feed(&buffer[..length])).is_err() {
            break;
        }
    }
    drop(errors);
    best_effort(wait::write_all(stderr(), &filter.held_back), "the reader may have gone");
    Ok((child.wait().doing("wait for `realm exec`")?, filter.folder))
}

fn streams_share_a_file() -> bool {
    let identity = |stream| rustix::fs::fstat(stream).ok().map(|file| (file.st_dev, file.st_ino));
    identity(stdout()) == identity(stderr())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn env(variables: &[(&str, &str)]) -> Env {
        Env(variables.iter().map(|(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn any_one_sign_of_a_models_command_sends_it_inside() {
        let hook = env(&[("CLAUDE_PROJECT_DIR", "/p"), ("AI_AGENT", "claude-code_2-1-358_harness")]);
        assert!(is_users_own("lint", &hook));
        assert!(is_users_own("lint", &env(&[("CLAUDE_PROJECT_DIR", "/p"), ("AI_AGENT", "the-users-own")])));

        assert!(!is_users_own("lint", &env(&[("AI_AGENT", "claude-code_2-1-358_harness")])));
        assert!(!is_users_own("lint", &env(&[("CLAUDE_PROJECT_DIR", "/p"), ("AI_AGENT", "claude-code_3_agent")])));
        assert!(!is_users_own("eval lint && pwd -P >| /tmp/claude-1-cwd", &hook));
    }
}
