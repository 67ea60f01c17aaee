//! Working out, from what a failed command printed, which of the sandbox's rules it ran into.
//!
//! The kernel refuses these without telling Realm, so each is an inference: a path named on a line with a matching
//! complaint, which the plan really does restrict.

use super::plan::{Access, Kind, Plan};
use super::toolchains::SYSTEM_FOLDERS;
use crate::policy::builtin::{self, Credential, is_credential_folder};
use crate::policy::resolve;
use crate::protocol::denial::{Denial, Evidence, Rule};
use crate::protocol::guard::{Action, Guard};
use crate::protocol::limits::DENIALS_PER_CALL;
use std::path::{Path, PathBuf};

/// How much of the end of a command's error output is read.
pub const TAIL_BYTES: usize = 16 << 10;
const MAX_CANDIDATES: usize = 400;

#[derive(Clone, Copy, PartialEq)]
enum Complaint {
    ReadOnly,
    Denied,
    Busy,
    Missing,
}

const READ_ONLY: &str = "read-only file system";
const PHRASES: [(Complaint, &[&str]); 4] = [
    (Complaint::ReadOnly, &[READ_ONLY, "erofs", "is a directory", "eisdir"]),
    (Complaint::Busy, &["resource busy", "ebusy", "cross-device link", "exdev"]),
    (Complaint::Denied, &["permission denied", "eacces", "not permitted", "accessdenied", "could not write"]),
    (
        Complaint::Missing,
        &["no such file", "enoent", "not found", "nonexistent", "cannot find", "can't cd", "does not exist"],
    ),
];

/// A command that failed.
pub struct Failure<'a> {
    pub folder: &'a Path,
    pub argv: &'a [String],
    pub stderr: &'a str,
}

pub fn explain<'a>(
    failure: &Failure<'_>,
    plan: &'a Plan,
    others: impl Iterator<Item = &'a Guard> + Clone,
) -> Vec<Denial> {
    let guards = others.chain(&plan.guards);
    let mut denials: Vec<Denial> = Vec::new();
    let mut budget = MAX_CANDIDATES;
    for line in failure.stderr.lines().rev() {
        let lower = line.to_lowercase();
        let Some(&(complaint, _)) =
            PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|phrase| lower.contains(phrase)))
        else {
            continue;
        };
        let mut judge = |name: &str| {
            budget = budget.checked_sub(1)?;
            let path = resolve::real(&failure.folder.join(name));
            let rule = rule_for(&path, complaint, name.contains('/'), plan, guards.clone())?;
            // `allowWrite` lifts a protected folder only as a whole.
            let whole = path.ancestors().find(|part| rule == Rule::Protected && builtin::is_protected(part));
            Some((rule, whole.unwrap_or(&path).to_owned()))
        };
        // Some programs do not say which path failed, and then their arguments are the best guess.
        let mut found: Option<(Rule, PathBuf)> = candidates(line).find_map(&mut judge);
        if found.is_none() && complaint != Complaint::Missing {
            found = failure.argv.iter().skip(1).filter(|word| word.len() < 4096).find_map(|word| judge(word));
        }
        // A bare word is too weak a guess at a path, but the command's own folder may be the one that is read-only.
        if found.is_none() && lower.contains(READ_ONLY) {
            found = judge("./");
        }
        let denial = found.map(|(rule, path)| {
            let about = |path| Denial::of_path(rule, path, &plan.workspace, Evidence::Inferred);
            // `allowWrite` opens only what exists.
            let nearest = path.ancestors().find(|part| rule != Rule::ReadOnly || part.exists()).unwrap_or(&path);
            Denial { fix: about(nearest).fix, ..about(&path) }
        });
        if let Some(denial) = denial.filter(|denial| !denials.contains(denial) && denials.len() < DENIALS_PER_CALL) {
            denials.insert(0, denial);
        }
    }
    denials
}

/// The parts of a line that may be a path: quoted text, fields between colons, then words. The first field is
/// usually the program's own name, so it comes last.
fn candidates(line: &str) -> impl Iterator<Item = &str> {
    const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];
    let (program, rest) = line.split_once(": ").unwrap_or(("", line));
    let fields = rest.split(": ").map(|field| {
        ["cannot create ", "cannot open "].iter().fold(field, |field, verb| field.trim_start_matches(verb))
    });
    let words = rest.split([' ', '(', ')', ',']).map(|word| word.trim_end_matches([':', '.']).trim_matches(QUOTES));
    line.split(QUOTES).skip(1).step_by(2).chain(fields).chain(words).chain([program]).filter(|name| !name.is_empty())
}

fn rule_for<'a>(
    path: &Path,
    complaint: Complaint,
    is_path: bool,
    plan: &Plan,
    guards: impl Iterator<Item = &'a Guard>,
) -> Option<Rule> {
    let fits = |guard: &&Guard| match guard.action {
        Action::Hide { .. } => complaint != Complaint::Missing || path != guard.path.path(),
        Action::Pin => complaint == Complaint::Busy,
        _ => complaint != Complaint::Missing,
    };
    if let Some(guard) = guards.filter(fits).filter(|guard| guard.bears_on(path)).max_by_key(|guard| guard.hides()) {
        return Some(guard.rule);
    }
    let kind = &plan.enclosing(path).kind;
    let is_own = matches!(kind, Kind::Proc | Kind::Terminals | Kind::Device | Kind::File { .. })
        || path.starts_with("/dev")
        || (complaint == Complaint::Missing
            && *kind == Kind::Image
            && SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)));
    let is_secret = || Credential::of(path) == Some(Credential::ByName) || is_credential_folder(path);
    match complaint {
        Complaint::ReadOnly if kind.access() == Access::ReadOnly && (is_path || !kind.shows_host()) => {
            Some(Rule::ReadOnly)
        }
        Complaint::Missing if !kind.shows_host() && !is_own && is_path => {
            // The sandbox has the folders that lead to its mounts, so a missing parent is one that only the host has.
            let lacks = |folder: &&Path| !plan.mounts.iter().any(|mount| mount.target.starts_with(folder));
            if path.exists() {
                Some(if is_secret() { Rule::Credential } else { Rule::NotVisible })
            } else {
                path.parent().filter(lacks).is_some_and(Path::is_dir).then_some(Rule::ReadOnly)
            }
        }
        _ => None,
    }
}
