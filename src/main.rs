//! Picks the role. This is the only place that reads the process's environment.

#![forbid(unsafe_code)]

use realm::protocol::control::Env;
use realm::protocol::text::OsText;
use realm::sandbox::macos;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    let env = Env(std::env::vars_os().map(|(name, value)| (OsText(name), OsText(value))).collect());
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    // Called as `realm-mcp` or `realm-acp`, the program acts as `realm mcp` or `realm acp`.
    let name = arguments.first().and_then(|program| Path::new(program).file_name()?.to_str());
    if let Some(role @ ("mcp" | "acp")) = name.and_then(|name| name.strip_prefix("realm-")) {
        let role = role.into();
        arguments.insert(1, role);
    }
    if arguments.get(1).is_some_and(|word| word == macos::runner::ROLE) {
        return Ok(macos::runner::run().into());
    }
    Ok(run(arguments, env)?.into())
}

#[cfg(target_os = "linux")]
fn run(arguments: Vec<OsString>, env: Env) -> anyhow::Result<u8> {
    use realm::egress::secrets::login::renewal;
    use realm::frontends::hooks::{claude_code, codex};
    Ok(match arguments.get(1).and_then(|word| word.to_str()) {
        Some("runner") => realm::sandbox::linux::runner::run(&arguments[2..], &env),
        Some(claude_code::shell::ROLE) => claude_code::shell::run(&arguments[2..], &env),
        Some(codex::EXEC_SERVER_ROLE) => codex::exec_server(),
        Some(renewal::ROLE) => renewal::serve().map(|()| 0)?,
        Some("monitor") => realm::sandbox::linux::monitor::run().map(|()| 0)?,
        _ => realm::frontends::cli::run(arguments, env),
    })
}

#[cfg(target_os = "macos")]
fn run(arguments: Vec<OsString>, env: Env) -> anyhow::Result<u8> {
    Ok(realm::frontends::sessionless::run(arguments, env))
}
