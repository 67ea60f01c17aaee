//! Reads each protection back from a running sandbox.
//!
//! Most come from the kernel, through `/proc` on the host. Those that the kernel does not publish come from the
//! runner's `Probes`, which it made before any command had run.

mod checklist;
pub mod filesystem;
mod limits;
pub(crate) mod mount_table;
mod process;

use super::plan::Plan;
use crate::protocol::error::Context;
use crate::protocol::runner::Probes;
use crate::protocol::status::Protection;
use crate::protocol::{Code, Result};
use checklist::Checklist;
use rustix::process::Pid;
use std::io;

/// The protections of the sandbox around `runner`. It is an error if one that `plan` calls for is missing.
pub fn verify(runner: Pid, plan: &Plan, probes: &Probes) -> Result<Vec<Protection>> {
    check_all(runner, plan, probes).or_code(Code::VerificationFailed, "read the sandbox back")?.finish()
}

fn check_all(runner: Pid, plan: &Plan, probes: &Probes) -> io::Result<Checklist> {
    let mut checklist = Checklist::default();
    process::check_namespaces(runner, &mut checklist)?;
    process::check_restrictions(runner, plan, probes, &mut checklist)?;
    process::check_network(runner, probes, &mut checklist)?;
    filesystem::check(runner, plan, &mut checklist)?;
    limits::check(runner, plan, &mut checklist)?;
    Ok(checklist)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::backend::Provisions;
    use crate::sandbox::layout::Layout;
    use crate::sandbox::linux::planner;

    /// No backend can be made to leave these out, so the process that is read back is this one.
    #[test]
    fn a_process_in_the_hosts_namespaces_with_a_callers_variables_is_refused() {
        let layout = Layout { workspace: "/w".into(), home: "/h".into(), ..Layout::default() };
        let plan = planner::plan(layout, Provisions::on_host(), Default::default(), Default::default(), "/e".as_ref());
        let probes = Probes {
            canary_refused: true,
            filtered_call_refused: true,
            dumpable: false,
            variables: 1,
            interception: crate::protocol::runner::Interception::Works,
            proxy_port: 1,
        };
        let fault = verify(rustix::process::getpid(), &plan, &probes).unwrap_err().to_string();
        for name in ["user-namespace", "mount-namespace", "pid-namespace", "network-namespace", "clean-environment"] {
            assert!(fault.contains(name), "{fault}");
        }
    }
}
