//! Running a host's command inside, through a `realm exec` process.

use crate::frontends::failure::REALM_FAILED;
use crate::frontends::{own_path, print};
use crate::protocol::Result;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

/// `realm exec` for the workspace around `folder`. The caller adds the program and its arguments.
pub fn realm_exec(folder: &Path, options: &[&str]) -> Result<Command> {
    let mut command = Command::new(own_path()?);
    command.arg("-C").arg(folder).arg("exec").args(options).arg("--");
    Ok(command)
}

/// The status to exit with. It prints Realm's own failure.
pub fn exit_code(outcome: Result<ExitStatus>) -> u8 {
    match outcome {
        Ok(status) => {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            code.and_then(|code| code.try_into().ok()).unwrap_or(REALM_FAILED)
        }
        Err(error) => {
            print::error_text(format_args!("realm: {error}\n"));
            REALM_FAILED
        }
    }
}
