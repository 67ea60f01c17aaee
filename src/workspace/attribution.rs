//! Whose change is it? The answer names entries and steers undo. It never decides trust; `activity` does.
//!
//! A change is the user's if nothing in the sandbox did what it takes while the change was made: wrote to a disk, for new
//! content; ran at all, for anything else. Otherwise it goes to the command that did most, and may be either side's.

use super::activity::Activity;
use super::changes::{WatchedTree, split_clean};
use super::disk_writes::DiskWrites;
use super::guards::protected::{Origin, Protected};
use super::history::{Cause, Claims, Found, Kind};
use super::host_writes::HostWrites;
use super::metadata::{FileId, SECOND};
use super::timeline::{Evidence, Timeline};
use crate::protocol::ids::CallId;
use crate::sandbox::Work;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::Path;

/// What the user deletes or renames this close to a write of theirs is part of the same act, such as a `git switch`.
const SAME_ACT: i64 = SECOND / 4;
/// An editor may write a file this long before it renames it into place.
const SAVE_TIME: i64 = SECOND;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Author {
    User,
    /// `None` is whatever was running.
    Command(Option<CallId>),
    /// A command that wrote to no disk, and could only have renamed, removed or the like.
    QuietCommand {
        command: Option<CallId>,
        window_end: i64,
        has_spawned: bool,
    },
    /// As `QuietCommand`, for an agent with no tool call that accounts for the change.
    QuietAgent {
        cause: Cause,
        window_end: i64,
    },
    Known(Cause),
}

pub struct Attribution<'a> {
    pub tree: &'a WatchedTree,
    pub protected: &'a Protected,
    pub activity: &'a Activity,
    pub timeline: &'a Timeline,
    pub disk_writes: &'a DiskWrites,
    pub host_writes: &'a HostWrites,
    /// Those of an undo that has just run.
    pub claims: Option<&'a Claims>,
}

/// What has been worked out so far, for one list of changes.
#[derive(Default)]
struct Findings<'a> {
    sealed: HashSet<&'a Path>,
    /// The files that have left their paths.
    departed: HashSet<FileId>,
    /// The folder of the last change, and its windows. Neighbours mostly share one.
    folder: Option<(&'a OsStr, Option<(usize, usize)>)>,
    evidence: HashMap<RangeInclusive<usize>, Option<Evidence>>,
    /// When each window ended in which the user is known to have written.
    users_windows: BTreeSet<i64>,
}

impl Attribution<'_> {
    /// The different causes, and for each of `found` the place of its own among them.
    pub fn of<'f>(&self, found: &'f [Found]) -> (Vec<Cause>, Vec<usize>) {
        let is_file = |found: &&Found| found.change.before.is_some_and(|before| !before.is_folder());
        // A large deletion alone has no use for this set.
        let may_be_renamed = if found.iter().any(|found| found.change.arrived().is_some()) { found } else { &[] };
        let departed = may_be_renamed.iter().filter(is_file).filter_map(|found| found.change.departed()).collect();
        let mut findings =
            Findings { sealed: self.protected.sealed_in(self.tree).collect(), departed, ..Findings::default() };
        let mut authors: HashMap<Author, usize> = HashMap::new();
        let mut number = |author| {
            let next = authors.len();
            *authors.entry(author).or_insert(next)
        };
        let mut author = |found: &'f Found| self.narrow_to_tools(self.author(found, &mut findings), &found.change.path);
        let mut places: Vec<usize> = found.iter().map(|found| number(author(found))).collect();

        let (mut causes, mut cause_places) = (Vec::new(), vec![0; authors.len()]);
        for (author, number) in authors {
            let cause = self.cause(author, &findings.users_windows);
            let place = causes.iter().position(|known| *known == cause).unwrap_or(causes.len());
            if place == causes.len() {
                causes.push(cause);
            }
            cause_places[number] = place;
        }
        places.iter_mut().for_each(|place| *place = cause_places[*place]);
        (causes, places)
    }

    fn cause(&self, author: Author, users_windows: &BTreeSet<i64>) -> Cause {
        let is_users_moment = |time: i64| users_windows.range(time - SAME_ACT..=time + SAME_ACT).next().is_some();
        match author {
            Author::User => Cause::outside(),
            Author::QuietCommand { window_end, .. } | Author::QuietAgent { window_end, .. }
                if is_users_moment(window_end) =>
            {
                Cause::outside()
            }
            // A watcher wakes up at the user's change too, so its having run shows nothing. Undo keeps such a change.
            Author::QuietCommand { command, has_spawned: false, .. } if self.timeline.is_watcher(command) => {
                Cause::new(Kind::Background, &self.activity.cause_of(command).label)
            }
            Author::Command(command) | Author::QuietCommand { command, .. } => self.activity.cause_of(command),
            Author::Known(cause) | Author::QuietAgent { cause, .. } => cause,
        }
    }

    /// Keeps a change out of an agent's turn unless one of its tool calls accounts for it.
    fn narrow_to_tools(&self, author: Author, path: &Path) -> Author {
        let narrowed = match author {
            Author::Command(command) => self.activity.cause_between_tools(command, path).map(Author::Known),
            Author::QuietCommand { command, window_end, .. } => {
                self.activity.cause_between_tools(command, path).map(|cause| Author::QuietAgent { cause, window_end })
            }
            _ => None,
        };
        narrowed.unwrap_or(author)
    }

    fn author<'a>(&self, found: &'a Found, findings: &mut Findings<'a>) -> Author {
        let change = &found.change;
        if let Some(claims) = self.claims.filter(|claims| claims.covers(change)) {
            return Author::Known(claims.cause.clone());
        }
        if self.host_writes.is_announced(&change.path)
            && let Some(cause) = self.host_writes.cause_of(self.tree, change)
        {
            return Author::Known(cause);
        }
        let is_sealed =
            || !findings.sealed.is_empty() && change.path.ancestors().any(|part| findings.sealed.contains(part));
        let modified = change.after.map(|after| after.modified);
        if self.activity.origin() == Origin::Host
            || is_sealed()
            || modified.is_some_and(|time| self.activity.had_ended_by(time))
        {
            return Author::User;
        }
        // What was written after the last window ended has no evidence yet.
        let is_late = modified.is_some_and(|modified| modified > self.timeline.end());
        let folder = split_clean(&change.path).0;
        let known = findings.folder.filter(|(last, _)| *last == folder.as_os_str());
        let (_, of_folder) = *findings
            .folder
            .insert(known.unwrap_or_else(|| (folder.as_os_str(), self.timeline.windows_of_folder(folder))));
        // It costs a system call for each file. Beside an agent, the user's new folder is often followed by a tool call.
        let changed_at = || {
            let stat = self.activity.has_running_agent().then(|| self.tree.root.stat(&change.path))?.ok()?;
            Some(stat.st_ctime * SECOND + stat.st_ctime_nsec as i64)
        };
        let windows = self
            .timeline
            .windows_of(&change.path, of_folder, changed_at)
            .filter(|_| !is_late && !self.activity.brief_call_takes_all());
        let Some(windows) = windows else { return Author::Command(None) };
        let Some(evidence) =
            findings.evidence.entry(windows.clone()).or_insert_with(|| self.timeline.evidence(windows))
        else {
            return Author::Command(None);
        };

        let (writing, last_writing) = match self.disk_writes.are_counted(&self.tree.root) {
            true => (Work::WroteOwnFiles, evidence.last_wrote),
            false => (Work::Printed, evidence.last_printed),
        };
        // A file with an older time was written earlier, and only renamed into place.
        let is_renamed = change.arrived().is_some_and(|id| findings.departed.contains(&id));
        let was_written_then = modified.is_some_and(|time| time > last_writing && time > evidence.start - SAVE_TIME);
        let needed = if was_written_then && !is_renamed && self.disk_writes.needed_a_write(&self.tree.root, found) {
            writing
        } else {
            Work::Ran
        };
        let suspects = evidence.work.iter().filter(|(_, work)| **work >= needed);
        let is_aside = |work: &Work| *work == Work::WroteOwnFiles && needed == Work::WroteOwnFiles;
        let is_foreground = |command, work| self.activity.kind_of(command) == Kind::Call && !is_aside(work);
        // On a tie it is the newest command, and one that has come and gone between two readings is newer than any.
        match suspects
            .max_by_key(|(command, work)| (is_foreground(**command, work), **work, command.is_none(), **command))
        {
            Some((command, work)) if is_aside(work) => Author::Known(self.activity.cause_beside_tools(*command)),
            Some((command, _)) if evidence.work.values().any(|work| *work >= writing) => Author::Command(*command),
            Some((command, _)) => Author::QuietCommand {
                command: *command,
                window_end: evidence.end,
                has_spawned: evidence.spawners.contains(command),
            },
            None => {
                findings.users_windows.insert(evidence.end);
                Author::User
            }
        }
    }
}
