//! One pass over the guarded files that may have changed: each is let stand, or is held.

use super::commits::UsersCommits;
use super::config::Config;
use super::context::Context;
use super::copies::PrivateCopies;
use super::judge::{Judge, Verdict, has_hooks};
use super::ledger::Ledger;
use super::pending::Pending;
use super::provenance::Provenance;
use super::roles::Role;
use super::version::{self, Content, Kind, OnDisk, version_of};
use crate::policy::git::{GitFile, RepositoryKind, is_gits_own_folder};
use crate::protocol::denial::{Denial, Rule};
use crate::protocol::error::plain;
use crate::protocol::limits::GUARDED_PATHS;
use crate::protocol::{Code, Result};
use crate::sys::best_effort;
use crate::sys::dir::Durability;
use crate::workspace::git::named_folder;
use crate::workspace::git_config_files::may_name_files;
use crate::workspace::guards::protected::Origin;
use crate::workspace::metadata::since_epoch;
use rustix::fs::FileType;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// While commands run, a file is judged once it has not changed for this long.
pub const SETTLE: Duration = Duration::from_millis(100);
/// One that keeps changing, or stays open, is judged after this long.
pub const LONGEST_UNSETTLED: Duration = Duration::from_secs(1);
/// Judging a symlink can bring more paths to judge, among them more symlinks.
const MAX_ROUNDS: usize = 8;
const STRAY_REPOSITORY: &str = "it makes git take this folder for a repository, and obey the other files in it";

/// The circumstances of one examination.
#[derive(Clone, Copy)]
pub struct Examination<'a> {
    pub origin: Origin,
    /// Commands may be in the middle of their work.
    pub is_midway: bool,
    /// An undo has just changed files. It may have brought back what an agent wrote.
    pub follows_undo: bool,
    /// Whether it is proven that nothing inside has run since before these changes, and up to now.
    pub is_quiet: &'a dyn Fn() -> bool,
    /// Whether a mount has kept commands from the path since a time when nothing ran inside.
    pub is_shielded: &'a dyn Fn(&Path) -> bool,
    pub is_hidden: &'a dyn Fn(&Path) -> bool,
}

/// What has come of the examinations, until it is taken.
#[derive(Default)]
pub struct Outcome {
    pub denials: Vec<Denial>,
    pub notices: Vec<String>,
    /// A file in the workspace has been taken out or put back.
    pub has_swapped: bool,
}

/// A guarded path that is not as the ledger has it.
pub struct Change {
    pub path: PathBuf,
    pub role: Role,
    found: Option<OnDisk>,
    /// If nothing was found: when its folder last changed, as it does when a file is removed.
    folder_changed: Option<i64>,
    first_seen: Instant,
}

impl Change {
    pub fn content(&self) -> Option<&Content> {
        self.found.as_ref().map(|found| &found.content)
    }

    fn is_unsettled(&self) -> bool {
        let Some(found) = &self.found else {
            // Git removes a file before it writes the next version, and may have been doing so for a while.
            let has_just_gone = self.folder_changed.is_some_and(|changed| age(changed) < SETTLE);
            // Whether a tool's settings may go depends on `HEAD`, which a switch moves last.
            let may_be_switching = has_just_gone || matches!(self.role, Role::Tool(_));
            return self.first_seen.elapsed() < if may_be_switching { LONGEST_UNSETTLED } else { SETTLE };
        };
        let has_just_changed = age(found.metadata.changed) < SETTLE;
        if self.first_seen.elapsed() < LONGEST_UNSETTLED {
            return has_just_changed || found.is_open_for_writing;
        }
        // Git writes a rebase's plan anew after each step, so one that is still changing is left to it.
        has_just_changed && matches!(self.role, Role::Git(GitFile::Plan))
    }
}

pub struct Review<'a> {
    pub context: &'a mut Context,
    pub ledger: &'a mut Ledger,
    pub copies: &'a mut PrivateCopies,
    pub commits: &'a mut UsersCommits,
    pub pending: &'a mut Pending,
    pub outcome: &'a mut Outcome,
}

impl Review<'_> {
    fn role_of(&self, path: &Path) -> Option<Role> {
        self.context.roles.role(path, self.ledger.standing(path).map_or(FileType::RegularFile, |one| one.file_type()))
    }

    pub fn judge_pending(&mut self, exam: &Examination<'_>) -> Result<()> {
        let mut postponed = BTreeMap::new();
        if exam.origin == Origin::Host && !exam.follows_undo {
            self.skip_foreign_folders();
        }
        for _ in 0..MAX_ROUNDS {
            if self.pending.paths.len() > GUARDED_PATHS * 10 {
                let error = format_args!("more than {} files that the host runs have changed", GUARDED_PATHS * 10);
                return Err(Code::LimitExceeded.with(error).fix("move them out of the workspace on the host"));
            }
            let paths = std::mem::take(&mut self.pending.paths);
            let mut changes: Vec<Change> =
                paths.into_iter().filter_map(|(path, seen)| self.read_change(path, seen, exam)).collect();
            // This comes after the reads, so that it covers the time of each.
            let is_hosts = !changes.is_empty() && (exam.is_quiet)();
            self.check_stray_repositories(&mut changes, is_hosts && !exam.follows_undo);
            for change in changes {
                let is_open = change.found.as_ref().is_some_and(|found| found.is_open_for_writing);
                if self.is_trusted(&change, exam, is_hosts && !(is_open && exam.origin == Origin::MaybeInside)) {
                    self.adopt(&change, exam, Origin::Host);
                } else if exam.is_midway && change.is_unsettled() {
                    postponed.insert(change.path, change.first_seen);
                } else {
                    self.judge(change, exam);
                }
            }
            if self.pending.paths.is_empty() {
                break;
            }
        }
        self.pending.paths.extend(postponed);
        Ok(())
    }

    /// `None` if the path is as the ledger has it, is not guarded, or cannot be reached for now.
    fn read_change(&mut self, path: PathBuf, first_seen: Instant, exam: &Examination<'_>) -> Option<Change> {
        let metadata = version::metadata(&self.context.root, &path).ok()?;
        let role = metadata.map_or_else(|| self.role_of(&path), |found| self.context.roles.role(&path, found.kind));
        // A file may have taken the place of a symlink that alone was guarded.
        let Some(role) = role.filter(|role| !matches!(role, Role::Index)) else {
            if self.ledger.standing(&path).is_some() {
                self.ledger.set_standing(&path, None);
            }
            return None;
        };
        let entry = self.ledger.entry(&path);
        let is_plain = |found: &_| {
            matches!(role, Role::Tool(_) | Role::Head(_) | Role::Git(_) | Role::NamedByGit)
                && *found == FileType::RegularFile
        };
        if metadata
            .is_some_and(|found| is_plain(&found.kind) && entry.is_some_and(|entry| entry.stamp == found.stamp()))
        {
            return None;
        }
        let found = version::read(&self.context.root, &path).ok()?;
        let folder_changed = found.is_none().then(|| version::folder_changed(&self.context.root, &path)).flatten();
        let change = Change { found, folder_changed, path, role, first_seen };
        if version_of(change.content()) != self.ledger.standing(&change.path) {
            return Some(change);
        }
        self.keep_track_of(&change, exam.origin);
        None
    }

    /// Whether the change is known to be the user's. `is_hosts` says that nothing inside can have made it.
    fn is_trusted(&mut self, change: &Change, exam: &Examination<'_>, is_hosts: bool) -> bool {
        let path = &change.path;
        match self.ledger.held(path).filter(|held| held.version.as_ref() == version_of(change.content())) {
            Some(held) if held.is_accepted => return true,
            // A rebase or a switch on the host has brought it out of the agent's commit.
            Some(held) if held.was_staged => return false,
            _ => {}
        }
        if self.pending.activated.get(path).is_some_and(|shown| Some(shown) == version_of(change.content())) {
            return true;
        }
        if self.pending.announced.remove(path) || (exam.follows_undo && change.found.is_some()) {
            return false;
        }
        let is_behind_copy = self.copies.has_kept_commands_from(self.context, self.ledger, path);
        if is_behind_copy && !is_hosts && matches!(change.role, Role::Git(GitFile::Config)) {
            self.warn_of_risky_keys(change);
        }
        is_hosts || is_behind_copy || (self.ledger.standing(path).is_some() && (exam.is_shielded)(path))
    }

    /// When the host replaces its config, the private copy comes off it for a moment.
    fn warn_of_risky_keys(&mut self, change: &Change) {
        let Context { git, roles, .. } = &*self.context;
        let [old, new] =
            [self.ledger.standing_content(&change.path).as_ref(), change.content()].map(|one| Config::parse(git, one));
        let (Ok(old), Ok(new)) = (old, new) else { return };
        if let Some(reason) = old.split(old.changes_to(&new), RepositoryKind::Users, roles, &change.path).reason {
            let path = self.ledger.shown(&change.path).display();
            self.outcome.notices.push(format!(
                "{path} was changed on the host while a process ran inside; check that this is yours: {reason}"
            ));
        }
    }

    /// The files of an ordinary folder must not be taken away because it has been dressed up as a repository. If git
    /// would run anything there, only `HEAD` is held.
    fn check_stray_repositories(&mut self, changes: &mut Vec<Change>, is_hosts: bool) {
        for folder in std::mem::take(&mut self.pending.stray_git_folders) {
            let head = folder.join("HEAD");
            let is_announced = self.pending.announced.iter().any(|path| path.parent() == Some(&folder));
            if (is_hosts && !is_announced) || self.ledger.standing(&head).is_some() {
                continue;
            }
            let is_git_file =
                |change: &Change| change.path.starts_with(&folder) && change.role.rule() == Rule::GitConfig;
            let is_held = |change: &Change| !matches!(self.verdict(change), Verdict::Pass | Verdict::PassLeadingTo(_));
            let is_risky = changes.iter().filter(|change| is_git_file(change)).any(is_held);
            if !is_risky && folder != self.context.roles.workspace {
                continue;
            }
            self.context.roles.git_folders.remove(&folder);
            for change in changes.extract_if(.., |change| is_git_file(change)).collect::<Vec<_>>() {
                match change.path == head {
                    true => self.hold(&change, STRAY_REPOSITORY.into(), None),
                    false => self.pending.add(change.path),
                }
            }
        }
    }

    fn verdict(&mut self, change: &Change) -> Verdict {
        let provenance = Provenance { context: self.context, ledger: self.ledger, commits: self.commits };
        Judge { provenance }.verdict(&change.path, change.role, change.content())
    }

    fn judge(&mut self, change: Change, exam: &Examination<'_>) {
        match self.verdict(&change) {
            Verdict::Pass => self.adopt(&change, exam, Origin::MaybeInside),
            Verdict::PassLeadingTo(folders) => {
                folders.iter().for_each(|folder| self.context.roles.forbid_symlinks_to(folder, Rule::GitConfig));
                self.adopt(&change, exam, Origin::MaybeInside);
            }
            Verdict::Disarm(text) => self.disarm(&change, text),
            Verdict::Hold(reason) => {
                let in_its_place = self.note_resolution(&change).or_else(|| self.ledger.standing_content(&change.path));
                self.hold(&change, reason, in_its_place);
            }
            Verdict::HoldPart { reason, harmless } => {
                let mode = version_of(change.content()).map_or(0o644, |version| version.mode);
                self.hold(&change, reason, Some(Content::new(Kind::File, mode, harmless)));
            }
        }
    }

    /// Lets the change stand.
    fn adopt(&mut self, change: &Change, exam: &Examination<'_>, origin: Origin) {
        let (path, content) = (&change.path, change.content());
        if origin == Origin::Host && self.note_foreign_folder(path, change.role) {
            return;
        }
        self.copy_in(change);
        // A hidden file may hold a secret.
        if let Some(content) = content.filter(|_| !(exam.is_hidden)(path) || change.role.rule() == Rule::GitConfig) {
            self.ledger.versions.add(content, Durability::Cached);
        }
        self.set_standing(change, content, origin);
        self.keep_track_of(change, exam.origin);
        // The index may still have a version that was held.
        self.pending.has_index_changed |= change.role.is_in_work_tree();
    }

    pub(super) fn set_standing(&mut self, change: &Change, content: Option<&Content>, origin: Origin) {
        let path = &change.path;
        let is_config = matches!(change.role, Role::Git(GitFile::Config));
        let may_come_back = match change.role {
            Role::Tool(rule) => !rule.needs_git_hook() || has_hooks(self.context, self.ledger),
            Role::Git(GitFile::Hook) | Role::NamedByGit | Role::Link(_) => true,
            Role::Git(GitFile::Config) => content.is_none(),
            Role::GitLink | Role::Head(_) | Role::Git(_) | Role::Index | Role::Allowed => false,
        };
        if is_config {
            let is_made = self
                .ledger
                .entry(path)
                .is_none_or(|entry| entry.is_made_inside || entry.users_versions().next().is_none());
            self.ledger.edit(path).is_made_inside = is_made && origin == Origin::MaybeInside;
            self.pending.indexes.check_again_beside(path);
        }
        if may_come_back {
            self.ledger.remember_standing(path);
        }
        self.ledger.set_standing(path, version_of(content));
        self.ledger.edit(path).is_standing_from_host = origin == Origin::Host;
        let names_files = content.is_some_and(|content| may_name_files(&content.bytes));
        self.pending.have_settings_changed |= names_files && (is_config || matches!(change.role, Role::NamedByGit));
    }

    /// Returns true if the file lies in a folder of its own in a git folder, such as `annex`. Such a folder may be huge,
    /// so from then on it is left alone.
    fn note_foreign_folder(&mut self, path: &Path, role: Role) -> bool {
        let (Role::Git(GitFile::Foreign), Some(git_folder)) = (role, self.context.roles.git_folder_of(path)) else {
            return false;
        };
        let top = path.ancestors().skip(1).find(|folder| folder.parent() == Some(git_folder));
        let top = top.filter(|top| !top.file_name().is_some_and(is_gits_own_folder));
        top.inspect(|top| self.ledger.edit(top).is_foreign_folder = true).is_some()
    }

    /// Drops the host's files in such folders from what is pending, before any is read.
    fn skip_foreign_folders(&mut self) {
        let mut paths = std::mem::take(&mut self.pending.paths);
        paths.retain(|path, _| {
            let kind = version::metadata(&self.context.root, path).ok().flatten().map(|found| found.kind);
            let role = kind.and_then(|kind| self.context.roles.role(path, kind));
            !role.is_some_and(|role| self.note_foreign_folder(path, role))
        });
        self.pending.paths = paths;
    }

    /// Sees to it that the next change to a file that stands, or to what it leads to, is noticed.
    fn keep_track_of(&mut self, change: &Change, origin: Origin) {
        let Some(found) = &change.found else { return };
        if found.content.version.kind == Kind::Link
            && !matches!(change.role, Role::Allowed)
            && let Some(target) = self.context.roles.follow_link(&change.path, change.role.rule())
        {
            self.pending.add_tree(self.context, self.ledger, &target);
        }
        if let (Role::GitLink, Some(folder)) = (change.role, named_folder(&change.path, &found.content.bytes)) {
            self.context.roles.forbid_symlinks_to(&folder, Rule::GitConfig);
        }
        let is_linked = found.metadata.links > 1 && found.content.version.kind == Kind::File;
        if is_linked && origin == Origin::MaybeInside && !self.copies.covers(&change.path) {
            // Whatever writes to its other name later would seem to be changing only that.
            let swapped = self.context.swapper().swap(&change.path, Some(&found.content), Some(&found.content.version));
            best_effort(swapped, "its stamp still shows a change that is made inside");
        } else {
            self.ledger.set_stamp(&change.path, found.stamp);
        }
    }

    pub(super) fn copy_in(&mut self, change: &Change) {
        let Some(copy) = self.copies.covering(&change.path) else { return };
        let old = self.ledger.standing_content(&change.path);
        if let Err(error) = copy.receive(self.context, &change.path, [old.as_ref(), change.content()]) {
            let path = self.ledger.shown(&change.path).display();
            self.outcome
                .notices
                .push(format!("the host's change to {path} could not be copied inside: {}", plain(&error)));
        }
    }
}

/// The time since `moment`, which is in nanoseconds since the epoch.
pub fn age(moment: i64) -> Duration {
    Duration::from_nanos(since_epoch(SystemTime::now()).saturating_sub(moment).try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_has_only_just_gone_is_given_time_to_come_back() {
        let is_unsettled = |seen_ago: Duration, folder_changed: i64| {
            let (path, first_seen) = ("/w/.envrc".into(), Instant::now() - seen_ago);
            Change { path, role: Role::NamedByGit, found: None, folder_changed: Some(folder_changed), first_seen }
                .is_unsettled()
        };
        // A moment in the future has no age, however slowly this runs.
        let now = i64::MAX;
        assert!(is_unsettled(2 * SETTLE, now));
        assert!(!is_unsettled(2 * SETTLE, 0) && !is_unsettled(LONGEST_UNSETTLED, now));
    }

    #[test]
    fn a_switch_that_has_removed_a_tools_settings_is_given_time_to_move_head() {
        let path = Path::new(".claude/settings.json");
        let role = Role::Tool(crate::policy::host_run::rule_for(path).unwrap());
        let is_unsettled = |first_seen| {
            Change { path: path.into(), role, found: None, folder_changed: Some(0), first_seen }.is_unsettled()
        };
        assert!(is_unsettled(Instant::now() - 2 * SETTLE) && !is_unsettled(Instant::now() - LONGEST_UNSETTLED));
    }
}
