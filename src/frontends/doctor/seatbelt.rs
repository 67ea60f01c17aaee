//! `realm doctor` under Seatbelt: it runs one command as `realm run` would, self-test included.

use super::report::Report;
use crate::frontends::args::{DoctorArgs, RunArgs};
use crate::frontends::invocation::Invocation;
use crate::frontends::run::job::Job;
use crate::frontends::run::seatbelt;
use crate::protocol::error::Context;
use crate::protocol::text::hex;
use crate::protocol::{Code, Result};
use crate::sys::{self, best_effort, dir};
use std::path::Path;

const UNPROVEN: &str = "the seatbelt backend has not yet been run on a Mac by Realm's developers; each command gets a self-test \
    first, and does not run if that fails";

/// Returns the exit status.
pub fn run(invocation: &Invocation, args: &DoctorArgs) -> u8 {
    let (mut report, system) = (Report::default(), rustix::system::uname());
    report.pass("platform", format!("{} {}", system.sysname().to_string_lossy(), system.release().to_string_lossy()));
    report.warn("backend", UNPROVEN, "docs/macos.md says what was tested");
    report.warn("sessions", "only `run`, `wrap` and `doctor` work here", "for the rest, use a Linux virtual machine");
    match try_in_scratch_folder(invocation) {
        Ok(()) => report.pass("sandbox", "it refused a forbidden write, read and connection, and then ran a command"),
        Err(error) => report.fail("sandbox", error, "report it, with the output of `sw_vers`"),
    }
    report.print(invocation, args, &[])
}

fn try_in_scratch_folder(invocation: &Invocation) -> Result<()> {
    let folder = Path::new("/tmp").join(format!("realm-doctor-{}", hex(&sys::random::<8>().doing("name a folder")?)));
    dir::make_private(&folder).doing(folder.display())?;
    let outcome = write_a_file(&Invocation { folder: folder.clone(), ..invocation.clone() });
    best_effort(dir::remove_tree(&folder), "the system clears its temporary folder");
    outcome
}

fn write_a_file(here: &Invocation) -> Result<()> {
    let settings = here.folder.join("settings.json");
    std::fs::write(&settings, r#"{"filesystem": {"allowWrite": ["."]}}"#).doing(settings.display())?;
    let arguments = RunArgs { settings, base: None, argv: ["/bin/sh", "-c", ": > proof"].map(Into::into).into() };
    match seatbelt::run(&Job::load(here, &arguments)?)? {
        0 if here.folder.join("proof").exists() => Ok(()),
        _ => Err(Code::SandboxStartFailed.with("/bin/sh could not write a file in it")),
    }
}
