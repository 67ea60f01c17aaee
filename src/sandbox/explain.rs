//! The denial report: which of the sandbox's rules a command ran into, and what would allow it.
//!
//! The kernel refuses file access without telling Realm. Such a denial is inferred from the command's error output: a
//! line has a known complaint, and names a path that the plan restricts in just that way.

mod limits;
pub mod output;
mod private_writes;
pub(crate) mod signs;
mod variables;

pub use limits::LimitEvents;
pub use output::{TAIL_BYTES, worth_explaining};
pub use private_writes::PrivateWrites;
pub use variables::WithheldVariables;

use super::layout::Permission;
use super::linux::plan::{MountKind, Plan};
use super::paths::SYSTEM_FOLDERS;
use crate::policy::classify::{Base, RunBy, classify};
use crate::policy::credential::{Credential, SNIFF_BYTES};
use crate::policy::resolve;
use crate::protocol::denial::{Denial, Evidence, Rule, SettingsKind};
use crate::protocol::guard::{Action, Guard};
use crate::protocol::limits::DENIALS_PER_CALL;
use crate::protocol::runner::{ExitStatus, Interception};
use crate::sys::dir::read_head;
use output::{Complaint, MAX_LOOKUPS, possible_paths};
use rustix::process::Pid;
use signs::Sign;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

const MAX_PATH_BYTES: usize = 4096;
/// Every sandbox has these, or terminals, of its own.
const OWN_DEVICES: [&str; 9] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/console",
];

/// Whether a command that has ended with `exit_code` has done well enough without what it was refused.
pub fn is_harmless(denial: &Denial, exit_code: u8, stderr: &str) -> bool {
    let missed_a_server = || {
        let errors = worth_explaining(stderr, exit_code);
        errors.lines().any(|line| Complaint::of(line) == Some(Complaint::Unreachable))
    };
    match denial.rule {
        // Many programs probe local ports and do without them.
        Rule::EgressAllow if denial.host.as_deref() == Some("localhost") => exit_code == 0 && !missed_a_server(),
        // It may well have been connecting to the proxy.
        Rule::NonDumpable => !missed_a_server(),
        _ => false,
    }
}

/// A command that has reported an error.
pub struct Failure<'a> {
    pub folder: &'a Path,
    pub argv: &'a [String],
    pub stderr: &'a str,
}

/// A command that has ended, well or badly.
pub struct EndedCommand<'a> {
    pub folder: &'a Path,
    pub argv: &'a [String],
    pub status: ExitStatus,
    pub stderr: &'a str,
    /// What Realm itself refused while the command ran, such as connections.
    pub observed: Vec<Denial>,
}

/// What to tell the user after a command.
pub struct DenialReport {
    /// A line that says why the command never ran. It is empty if the command did run.
    pub not_run: String,
    pub denials: Vec<Denial>,
}

pub struct DenialReporter<'a> {
    pub(super) plan: &'a Plan,
    /// Guards that are in place besides the plan's.
    pub(super) guards: &'a [Guard],
    pub(super) settings: SettingsKind,
    pub(super) runner: Pid,
    pub(super) interception: Interception,
}

impl DenialReporter<'_> {
    /// The observed denials, followed by those inferred from the command's errors.
    pub fn report(&self, command: EndedCommand<'_>) -> DenialReport {
        let (program, exit_code) = (command.argv.first().map_or("", String::as_str), command.status.exit_code());
        let not_run = command.status.complaint(program).unwrap_or_default();
        let observed = command.observed.into_iter().filter(|denial| !is_harmless(denial, exit_code, command.stderr));
        let mut denials: Vec<_> = observed.map(|denial| denial.worded_for(self.settings)).collect();
        let stderr = worth_explaining(command.stderr, exit_code) + &not_run;
        let argv = if exit_code == 0 { &[] } else { command.argv };
        denials.extend(self.infer(&Failure { folder: command.folder, argv, stderr: &stderr }));
        DenialReport { not_run, denials }
    }

    /// The denials that a command's error output shows. If there are too many, the last ones are kept.
    pub fn infer(&self, failure: &Failure<'_>) -> Vec<Denial> {
        let mut denials = Vec::new();
        let mut lookups_left = MAX_LOOKUPS;
        for line in failure.stderr.lines().rev() {
            let Some(denial) = self.explain_line(line, failure, &mut lookups_left) else { continue };
            // One grant opens every path in a read-only folder. Under `run`, `ignoreViolations` must see each path.
            let may_fold = denial.rule == Rule::ReadOnly && self.settings == SettingsKind::Policy;
            let is_repeat = |other: &Denial| *other == denial || (may_fold && other.fix == denial.fix);
            if !denials.iter().any(is_repeat) && denials.len() < DENIALS_PER_CALL {
                denials.insert(0, denial);
            }
        }
        denials.into_iter().map(|denial| denial.worded_for(self.settings)).collect()
    }

    fn explain_line(&self, line: &str, failure: &Failure<'_>, lookups_left: &mut usize) -> Option<Denial> {
        match signs::find(line) {
            Some(Sign::Device(path)) => {
                self.special_file_rule(path.as_ref(), Complaint::Missing).map(|rule| self.denial(rule, path.as_ref()))
            }
            Some(sign) => sign.denial(),
            None => limits::of_process(self.plan, line)
                .or_else(|| self.explain_complaint(Complaint::of(line)?, line, failure, lookups_left)),
        }
    }

    fn explain_complaint(
        &self,
        complaint: Complaint,
        line: &str,
        failure: &Failure<'_>,
        lookups_left: &mut usize,
    ) -> Option<Denial> {
        if complaint == Complaint::NoSpace {
            *lookups_left = lookups_left.checked_sub(1)?;
            let named = possible_paths(line)
                .filter(|name| name.contains('/'))
                .map(|name| resolve::tidy(&failure.folder.join(name)));
            return limits::full_folder(self.plan, self.runner, named);
        }
        match self.refused_path(complaint, line, failure, lookups_left) {
            Some((rule, path)) => Some(self.denial(rule, &path)),
            None => {
                self.interception.why_not().filter(|_| complaint == Complaint::Unreachable).map(Denial::of_proxy_only)
            }
        }
    }

    /// The rule and the path that one line of error output is about.
    fn refused_path(
        &self,
        complaint: Complaint,
        line: &str,
        failure: &Failure<'_>,
        lookups_left: &mut usize,
    ) -> Option<(Rule, PathBuf)> {
        // Some programs do not say which path failed, and then their arguments are the best guess.
        let arguments = if complaint == Complaint::Missing { &[] } else { failure.argv.get(1..).unwrap_or_default() };
        let arguments = arguments.iter().map(String::as_str).filter(|word| word.len() < MAX_PATH_BYTES);
        // A socket's path is often one word of a script.
        let arguments = arguments.flat_map(|text| text.split(move |c| c == ' ' && complaint == Complaint::Unreachable));
        // As a last resort, the command's own folder may be the one that is read-only.
        let own_folder = (complaint == Complaint::ReadOnly).then_some("./");

        // Coreutils quote a name with an apostrophe as the shell would.
        let unquoted = line.contains(r"'\''").then(|| shlex::split(line)).flatten().unwrap_or_default();
        let unquoted = unquoted.iter().map(|word| word.trim_end_matches(':'));
        let names = unquoted.chain(possible_paths(line)).chain(arguments).chain(own_folder);
        for name in names.filter(|name| complaint != Complaint::Unreachable || name.contains(['/', '.'])) {
            *lookups_left = lookups_left.checked_sub(1)?;
            let spelt = failure.folder.join(name);
            let path = match (complaint, spelt.parent().zip(spelt.file_name())) {
                // To remove or rename a symlink does not follow it.
                (Complaint::Busy, Some((folder, name))) => resolve::real_inside(&self.plan.view, folder).join(name),
                _ => resolve::real_inside(&self.plan.view, &spelt),
            };
            let rule = self
                .guard_rule(&path, complaint)
                .or_else(|| self.special_file_rule(&path, complaint))
                .or_else(|| self.mount_rule(&path, name, complaint));
            if let Some(rule) = rule {
                return Some((rule, path));
            }
        }
        None
    }

    /// The rule by which a socket or a device that the host has at `path` would cause `complaint`.
    fn special_file_rule(&self, path: &Path, complaint: Complaint) -> Option<Rule> {
        let (on_host, mount) =
            (self.plan.view.outside(path).symlink_metadata().ok()?.file_type(), &self.plan.enclosing(path).kind);
        if on_host.is_socket() {
            let is_refused = match complaint {
                Complaint::Missing => !mount.shows_host(),
                Complaint::Denied => mount.shows_host(),
                _ => complaint == Complaint::Unreachable,
            };
            return (is_refused && !resolve::is_inside_any(path, &self.plan.host_sockets)).then_some(Rule::HostSocket);
        }
        let is_shown = *mount == MountKind::Device || OWN_DEVICES.iter().any(|own| path.starts_with(own));
        // A program that opens it for writing tries to create it.
        let is_missed = matches!(complaint, Complaint::Missing | Complaint::ReadOnly | Complaint::Denied);
        ((on_host.is_char_device() || on_host.is_block_device()) && !is_shown && is_missed).then_some(Rule::Device)
    }

    /// The rule of the guard that would cause `complaint` at `path`. A guard that hides wins over one that seals.
    fn guard_rule(&self, path: &Path, complaint: Complaint) -> Option<Rule> {
        let would_cause = |guard: &Guard| match guard.action {
            _ if complaint == Complaint::Unreachable => guard.rule == Rule::HostSocket,
            // A hidden path itself still exists. Only what was below it is missing.
            Action::Hide { .. } => complaint != Complaint::Missing || path != guard.path.path(),
            Action::Pin => complaint == Complaint::Busy,
            Action::Redirect { .. } | Action::StandIn { .. } | Action::Seal | Action::Reveal | Action::Unseal => {
                complaint != Complaint::Missing
            }
        };
        let guards = self.guards.iter().chain(&self.plan.guards);
        let causes = guards.filter(|guard| would_cause(guard) && guard.bears_on(path));
        causes.max_by_key(|guard| guard.hides()).map(|guard| guard.rule)
    }

    /// The rule by which the mounts would cause `complaint` at `path`, which the command spelt as `name`.
    fn mount_rule(&self, path: &Path, name: &str, complaint: Complaint) -> Option<Rule> {
        let kind = &self.plan.enclosing(path).kind;
        // A bare word could be any word of the message.
        let is_surely_path = name.contains('/');
        match complaint {
            Complaint::ReadOnly => {
                let is_read_only = kind.permission() == Permission::ReadOnly;
                (is_read_only && (is_surely_path || !kind.shows_host())).then_some(Rule::ReadOnly)
            }
            Complaint::Missing if is_surely_path && !kind.shows_host() && !is_sandboxs_own(path, kind) => {
                self.missing_path_rule(path)
            }
            _ => None,
        }
    }

    /// The rule for a path that a command missed, in a place where the sandbox does not show the host.
    fn missing_path_rule(&self, path: &Path) -> Option<Rule> {
        if path.exists() {
            let class = classify(Base::Tree, path);
            let is_in_file = |credential: Credential| {
                credential == Credential::ByName
                    || read_head(path, SNIFF_BYTES).is_some_and(|head| credential.is_in(&head))
            };
            let is_secret = class.is_credential_folder || class.credential.is_some_and(is_in_file);
            return Some(if is_secret { Rule::Credential } else { Rule::NotVisible });
        }
        // The command was creating a file in a folder that only the host has.
        let parent = path.parent()?;
        (parent.is_dir() && !self.plan.has_mount_within(parent)).then_some(Rule::ReadOnly)
    }

    fn is_settings_copy(&self, path: &Path) -> bool {
        let mount = self.plan.enclosing(path);
        mount.target == path && matches!(mount.kind, MountKind::Private { permission: Permission::ReadOnly, .. })
    }

    fn has_stand_in(&self, path: &Path) -> bool {
        self.guards.iter().any(|guard| matches!(guard.action, Action::StandIn { .. }) && guard.path.path() == path)
    }

    fn denial(&self, rule: Rule, path: &Path) -> Denial {
        let about = |path| Denial::of_path(rule, path, &self.plan.workspace, Evidence::Inferred);
        match rule {
            // `allowWrite` lifts a protected folder only as a whole.
            Rule::Protected => {
                let is_listed = |part: &&Path| {
                    let within = part.strip_prefix(&self.plan.workspace);
                    within.is_ok_and(|within| classify(Base::Tree, within).run_by == Some(RunBy::Tool))
                };
                about(path.ancestors().find(is_listed).unwrap_or(path))
            }
            Rule::ReadOnly if self.is_settings_copy(path) => Denial {
                reason: "is a read-only copy of the user's settings".into(),
                fix: "change it on the host, or put the setting in the project".into(),
                ..about(path)
            },
            // `allowWrite` opens only what exists.
            Rule::ReadOnly => {
                let existing = path.ancestors().find(|part| part.exists()).unwrap_or(path);
                Denial { fix: about(existing).fix, ..about(path) }
            }
            Rule::Credential if self.has_stand_in(path) && path.parent().is_some_and(|it| it.ends_with("info")) => {
                Denial {
                    reason: "is read-only, because Realm adds the hidden files to it".into(),
                    fix: "change it on the host, or use .gitignore or .gitattributes".into(),
                    ..about(path)
                }
            }
            Rule::Credential if self.has_stand_in(path) => {
                Denial { reason: "is a read-only stand-in for the user's file".into(), ..about(path) }
            }
            _ => about(path),
        }
    }
}

/// Whether the sandbox has files of its own at `path`, so that no policy could bring in the host's.
fn is_sandboxs_own(path: &Path, kind: &MountKind) -> bool {
    match kind {
        MountKind::Proc | MountKind::Terminals | MountKind::Device | MountKind::File { .. } => true,
        MountKind::Image if SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)) => true,
        _ => path.starts_with("/dev"),
    }
}
