//! `realm run` and `realm wrap`: one command in a sandbox of its own, with no daemon, session record or history.

mod egress_thread;
#[cfg(target_os = "linux")]
pub(super) mod foreground;
#[cfg(target_os = "linux")]
mod holding;
pub(super) mod job;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod remote;
pub(super) mod seatbelt;

use super::args::{RunArgs, WrapArgs};
use super::invocation::{Invocation, own_path, refuse_inside};
use super::print;
use crate::policy::workspace;
use crate::protocol::text::shell_bytes;
use crate::protocol::{Code, Result};
use crate::sandbox::environment;
use job::Job;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

/// Returns the command's exit status.
pub fn run(here: &Invocation, arguments: &RunArgs) -> Result<u8> {
    refuse_inside()?;
    let job = Job::load(here, arguments)?;
    #[cfg(target_os = "linux")]
    if job.config.backend != crate::protocol::state::Backend::Seatbelt {
        return linux::run(job);
    }
    seatbelt::run(&job)
}

/// Prints a shell command line that runs `arguments.text` under `realm run`.
pub fn wrap(here: &Invocation, arguments: WrapArgs) -> Result<()> {
    #[cfg(target_os = "linux")]
    crate::sandbox::linux::host::check_platform(&crate::sandbox::linux::host::kernel_release())?;
    let (file, _) = job::load_settings(&arguments.settings)?;
    let shell = arguments.shell.unwrap_or_else(|| environment::script_shell().into());
    // The string may be run from anywhere, and a relative path in the settings must not come to mean that place.
    let base = workspace::real_folder(&here.folder)?;
    let words: [OsString; 11] = [
        own_path()?.into(),
        "run".into(),
        "--settings".into(),
        file.into(),
        "--base".into(),
        base.into(),
        "--".into(),
        shell,
        "-c".into(),
        "--".into(),
        arguments.text,
    ];
    let line = words.map(|word| shell_bytes(word.as_bytes())).join(&b' ');
    match (here.json, str::from_utf8(&line)) {
        (false, _) => print::bytes(&[&line[..], b"\n"].concat()),
        (true, Ok(command)) => print::json(serde_json::json!({"command": command})),
        (true, Err(_)) => return Err(Code::SchemaInvalid.with("the command is not UTF-8, so JSON cannot hold it")),
    };
    Ok(())
}
