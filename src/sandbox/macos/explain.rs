//! Which of a plan's rules a command has met, from its error output or from the system log.

use super::launch::Sandbox;
use super::plan::Access;
use super::system_log::Refusal;
use crate::policy::resolve::{is_inside_any, real};
use crate::protocol::denial::{Denial, Evidence, Rule, SettingsKind};
use crate::protocol::limits::{DENIALS_PER_CALL, push_new};
use crate::sandbox::explain::output::{Complaint, MAX_LOOKUPS, possible_paths, worth_explaining};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

const DIRECT_REASON: &str = "reaches only the proxy on macOS";
const DIRECT_FIX: &str =
    "have the program use HTTP_PROXY; for `localhost`, set network.allowLocalPorts or network.allowLocalBinding";

pub struct Explainer<'a> {
    pub sandbox: &'a Sandbox,
    /// Paths within it are shown relative to it.
    pub base: &'a Path,
    /// Where the command started.
    pub folder: &'a Path,
}

impl Explainer<'_> {
    pub fn infer(&self, stderr: &str, exit_code: u8) -> Vec<Denial> {
        let (mut denials, mut lookups) = (Vec::new(), 0..MAX_LOOKUPS);
        for line in worth_explaining(stderr, exit_code).lines() {
            let Some(complaint @ (Complaint::Denied | Complaint::Unreachable)) = Complaint::of(line) else { continue };
            let paths: Vec<_> =
                names_in(line).zip(lookups.by_ref()).map(|(name, _)| real(&self.folder.join(name))).collect();
            let found = match complaint == Complaint::Unreachable || names_a_network_call(line) {
                true => paths
                    .iter()
                    .find_map(|path| self.of_socket(path, Evidence::Inferred))
                    .or(Some(direct(Evidence::Inferred))),
                false => paths.iter().find_map(|path| self.of_path(path, Access::Link, Evidence::Inferred)),
            };
            found.into_iter().for_each(|denial| push_new(&mut denials, denial, DENIALS_PER_CALL));
        }
        denials
    }

    pub fn observe(&self, refusals: &[Refusal]) -> Vec<Denial> {
        let mut denials = Vec::new();
        for Refusal { operation, target } in refusals {
            let found = match operation.as_str() {
                read if read.starts_with("file-read") => {
                    self.of_path(target.as_ref(), Access::Read, Evidence::Observed)
                }
                write if write.starts_with("file-write") => {
                    self.of_path(target.as_ref(), Access::Link, Evidence::Observed)
                }
                network if network.starts_with("network") && target.starts_with('/') => {
                    self.of_socket(target.as_ref(), Evidence::Observed)
                }
                network if network.starts_with("network") => Some(direct(Evidence::Observed)),
                // Most programs ask for some service, and do without it.
                _ => None,
            };
            found.into_iter().for_each(|denial| push_new(&mut denials, denial, DENIALS_PER_CALL));
        }
        denials
    }

    fn of_path(&self, path: &Path, access: Access, evidence: Evidence) -> Option<Denial> {
        let rule = self.sandbox.plan.refusal(path, access)?;
        Some(Denial::of_path(rule, path, self.base, evidence).worded_for(SettingsKind::RunFile))
    }

    fn of_socket(&self, path: &Path, evidence: Evidence) -> Option<Denial> {
        let is_socket = path.metadata().is_ok_and(|found| found.file_type().is_socket());
        // Every name lookup tries this one, and then fails for want of a network.
        let is_resolver = path.ends_with("mDNSResponder");
        (is_socket && !is_resolver && !is_inside_any(path, &self.sandbox.plan.sockets))
            .then(|| Denial::of_path(Rule::HostSocket, path, self.base, evidence).worded_for(SettingsKind::RunFile))
    }
}

/// The words of `line` that may be the refused path, likeliest first. Any word at all would be refused in a read-only folder.
fn names_in(line: &str) -> impl Iterator<Item = &str> {
    let program = line.split_once(": ").map(|(program, _)| program);
    let is_prose = |name: &&str| Some(*name) == program || name.starts_with("line ") || Complaint::of(name).is_some();
    let names = possible_paths(line).filter(|name| !is_prose(name));
    let (likely, others): (Vec<_>, Vec<_>) = names.partition(|name| name.contains(['/', '.']));
    likely.into_iter().chain(others)
}

fn names_a_network_call(line: &str) -> bool {
    line.split([' ', ':', '(']).any(|word| ["connect", "bind", "listen"].contains(&word))
}

fn direct(evidence: Evidence) -> Denial {
    Denial::of_name(Rule::ProxyOnly, "a connection", DIRECT_REASON, DIRECT_FIX.into(), evidence)
}
