//! `realm doctor --fix`: shows each remedy, and has root run those that the user agrees to.

use super::report::Remedy;
use crate::daemon::record::SessionRecord;
use crate::frontends::invocation::Invocation;
use crate::frontends::{print, stdin};
use crate::policy::programs::trusted_program;
use crate::protocol::error::Context;
use crate::protocol::text::printable;
use crate::protocol::{Code, Result};
use std::process::Command;

/// The caller's PATH may have folders that an agent can write.
const ROOTS_PATH: &str = "PATH=/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Copy, PartialEq)]
pub enum Consent {
    Ask,
    Given,
}

/// Returns whether anything was changed.
pub fn offer(here: &Invocation, remedies: &[Remedy], consent: Consent) -> Result<bool> {
    if remedies.is_empty() {
        print::line("\nThere is nothing that --fix can change.");
    }
    let mut has_changed = false;
    for remedy in remedies {
        print::line(format_args!("\n{}: {}", remedy.name, printable(&remedy.why)));
        if remedy.script.is_empty() {
            continue;
        }
        print::line("As root:\n");
        remedy.script.lines().for_each(|line| print::line(printable(line)));
        print::line("");
        if consent == Consent::Given || stdin::confirm("Make this change?") {
            run_as_root(here, &remedy.script)?;
            has_changed = true;
        }
    }
    Ok(has_changed)
}

/// It waits for as long as `sudo` waits for the password.
fn run_as_root(here: &Invocation, script: &str) -> Result<()> {
    const FIX: &str = "run those lines as root yourself";
    let mut command = Command::new("/usr/bin/env");
    if !rustix::process::geteuid().is_root() {
        let mut untrusted = SessionRecord::workspaces(&here.dirs);
        untrusted.push(here.dirs.home.clone());
        let sudo = trusted_program("sudo", here.env(), &untrusted);
        command
            .arg(sudo.ok_or_else(|| Code::HostChangeFailed.with("there is no `sudo`").fix(FIX))?)
            .args(["--", "/usr/bin/env"]);
    }
    let status = command.args(["-i", ROOTS_PATH, "/bin/sh", "-ec", script]).status().doing("start a shell as root")?;
    match status.success() {
        true => Ok(()),
        false => Err(Code::HostChangeFailed.with(format_args!("sudo or the script ended with {status}")).fix(FIX)),
    }
}
