//! The record of a workspace's guarded files: which version of each the host may run, and which is held.

use super::objects::ObjectId;
use super::version::{Content, Version, VersionStore};
use crate::protocol::denial::Rule;
use crate::protocol::error::Context;
use crate::protocol::text::{OsText, timestamp};
use crate::protocol::{Error, Result, stored};
use crate::services::state_file;
use crate::sys::dir::{self, Dir, Durability};
use crate::workspace::metadata::{FileId, stamp_of};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// In the workspace's state folder.
pub const FOLDER: &str = "held";
const RECORD_FILE: &str = "record.json";
const VERSIONS_FOLDER: &str = "versions";
/// How many earlier versions of one path are remembered.
const EARLIER_VERSIONS: usize = 16;
/// How many paths that no longer exist keep their earlier versions.
const VANISHED_PATHS: usize = 1_000;

/// What is known of one path.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Entry {
    /// The version that the host may run. It is what gets put back.
    pub standing: Option<Version>,
    /// That version is proven to have come from the host. Any other was only judged harmless, or found in a commit.
    pub is_standing_from_host: bool,
    /// The file's `version::reliable_stamp` when it was last seen to be that version.
    pub stamp: u64,
    /// The versions that stood before it, oldest first.
    pub earlier: Vec<Version>,
    /// For a git config: the repository was made inside, and the host has not changed this file since.
    pub is_made_inside: bool,
    /// For a git config: a private copy has been mounted over it since a time when nothing ran inside.
    pub is_behind_copy: bool,
    /// For a git config: the folder of hooks beside it of which the same is true. The host may since have replaced it.
    pub hooks_behind_copy: Option<FileId>,
    /// For a folder in a git folder: a program on the host keeps files there that git does not know.
    pub is_foreign_folder: bool,
    /// Realm has set git's skip-worktree bit on it.
    pub is_skipped_by_git: bool,
    /// The file's stamp and the staged object, when git's index was last told that the two agree.
    pub up_to_date_in_index: Option<(u64, ObjectId)>,
    pub held: Option<Held>,
}

/// A change that is kept from the host.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    /// `None` is a deletion.
    pub version: Option<Version>,
    /// The version that it is a change to.
    pub base: Option<Version>,
    /// Git's index has had it, so a checkout on the host may bring it back.
    pub was_staged: bool,
    /// The versions that were held before it. One of them may be what git's index has.
    pub earlier: Vec<Version>,
    pub rule: Rule,
    pub reason: String,
    pub since: String,
    /// The change as the user last saw it.
    pub shown: Option<Offer>,
    /// The user has accepted it, and it is on its way into place.
    pub is_accepted: bool,
}

/// What the user agrees to by accepting a held change.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub old: Option<Version>,
    pub new: Option<Version>,
    /// The other files that the host would then run.
    pub activated: Vec<(OsText, Version)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// A path in the workspace is relative to it, so that the workspace can move.
    entries: Vec<(OsText, Entry)>,
}

/// Every path here is absolute.
pub struct Ledger {
    workspace: PathBuf,
    folder: PathBuf,
    /// Of the record's file, when this process last read or wrote it.
    stamp: u64,
    entries: BTreeMap<PathBuf, Entry>,
    pub versions: VersionStore,
    is_unsaved: bool,
}

/// Whether there was a record to open.
pub enum Opened {
    Whole,
    Missing,
    Damaged(Error),
}

impl Ledger {
    pub fn open(workspace: &Path, state: &Path) -> Result<(Self, Opened)> {
        let folder = state.join(FOLDER);
        let file = folder.join(RECORD_FILE);
        let stamp = stamp_of(&file);
        let (record, damage) = state_file::load_or_default::<Record>(&file)?;
        let opened = match damage {
            Some(error) => Opened::Damaged(error),
            None if file.exists() => Opened::Whole,
            None => Opened::Missing,
        };
        let ledger = Self {
            workspace: workspace.into(),
            entries: record.entries.into_iter().map(|(path, entry)| (workspace.join(path.path()), entry)).collect(),
            versions: VersionStore::new(folder.join(VERSIONS_FOLDER)),
            is_unsaved: !matches!(opened, Opened::Whole),
            folder,
            stamp,
        };
        Ok((ledger, opened))
    }

    /// Starts the record of `workspace`, a copy of this one with the state folder `state`. The user's versions are the same
    /// there, and nothing is held. `repository` is the one outside this workspace, which the copy has as its `.git`.
    pub fn save_copy(&self, workspace: &Path, state: &Path, repository: Option<&Path>) -> Result<()> {
        let (mut copy, _) = Self::open(workspace, state)?;
        for (path, entry) in self.entries() {
            let within = match repository {
                Some(_) if self.shown(path) == Path::new(".git") => None,
                Some(repository) if path.starts_with(repository) => {
                    let rest = path.strip_prefix(repository).ok().filter(|rest| !rest.starts_with("worktrees"));
                    rest.map(|rest| Path::new(".git").join(rest))
                }
                _ => path.strip_prefix(&self.workspace).ok().map(Path::to_owned),
            };
            let Some(within) = within else { continue };
            for content in entry.users_versions().filter_map(|version| self.versions.get(version)) {
                copy.versions.add(&content, Durability::Cached);
            }
            let fresh =
                Entry { stamp: 0, held: None, hooks_behind_copy: None, up_to_date_in_index: None, ..entry.clone() };
            *copy.edit(&workspace.join(within)) = fresh;
        }
        copy.save(Durability::Cached)
    }

    /// For a record that is lost. Only it said which versions are the one copy of a held change, so all are kept.
    pub fn move_versions_to(&self, place: &Path) -> std::io::Result<()> {
        let (versions, parent) = (self.folder.join(VERSIONS_FOLDER), place.parent().unwrap_or(place));
        std::fs::symlink_metadata(&versions)?;
        dir::make_private(parent).and_then(|()| std::fs::rename(versions, place))
    }

    /// Reads the record again if another process has written it. Returns true if one has.
    pub fn reload(&mut self) -> bool {
        let (file, workspace) = (self.folder.join(RECORD_FILE), &self.workspace);
        let stamp = stamp_of(&file);
        let Some(Ok(Some(Record { entries }))) = (stamp != self.stamp).then(|| state_file::load(&file)) else {
            return false;
        };
        self.entries = entries.into_iter().map(|(path, entry)| (workspace.join(path.path()), entry)).collect();
        self.stamp = stamp;
        true
    }

    /// `path` as the user sees it: relative to the workspace, if it lies there.
    pub fn shown<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.workspace).unwrap_or(path)
    }

    pub fn entry(&self, path: &Path) -> Option<&Entry> {
        self.entries.get(path)
    }

    pub fn edit(&mut self, path: &Path) -> &mut Entry {
        self.is_unsaved = true;
        self.entries.entry(path.into()).or_default()
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        self.entries.iter().map(|(path, entry)| (path.as_path(), entry))
    }

    /// The entries at `folder` and below it.
    pub fn entries_in<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        let from_folder = self.entries.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
        from_folder.take_while(move |(path, _)| path.starts_with(folder)).map(|(path, entry)| (path.as_path(), entry))
    }

    pub fn standing(&self, path: &Path) -> Option<&Version> {
        self.entry(path)?.standing.as_ref()
    }

    pub fn standing_content(&self, path: &Path) -> Option<Content> {
        self.versions.get(self.standing(path)?)
    }

    pub fn held(&self, path: &Path) -> Option<&Held> {
        self.entry(path)?.held.as_ref()
    }

    pub fn all_held(&self) -> impl Iterator<Item = (&Path, &Held)> {
        self.entries().filter_map(|(path, entry)| Some((path, entry.held.as_ref()?)))
    }

    /// A stamp only saves a read, so it waits for the next save.
    pub fn set_stamp(&mut self, path: &Path, stamp: u64) {
        if let Some(entry) = self.entries.get_mut(path) {
            entry.stamp = stamp;
        }
    }

    /// Makes `version` the one that the host may run. The caller stores its bytes.
    pub fn set_standing(&mut self, path: &Path, version: Option<&Version>) {
        let entry = self.edit(path);
        (entry.standing, entry.stamp, entry.is_standing_from_host) = (version.cloned(), 0, false);
        entry.held.take_if(|held| held.version.as_ref() == version);
    }

    /// Remembers the standing version as one that may come back.
    pub fn remember_standing(&mut self, path: &Path) {
        let entry = self.edit(path);
        remember(&mut entry.earlier, entry.standing.clone());
    }

    /// The caller stores the bytes of `version`.
    pub fn hold(&mut self, path: &Path, version: Option<&Version>, rule: Rule, reason: String) {
        let entry = self.edit(path);
        let mut held = Held {
            version: version.cloned(),
            base: entry.standing.clone(),
            was_staged: false,
            earlier: Vec::new(),
            rule,
            reason,
            since: timestamp(SystemTime::now()),
            shown: None,
            is_accepted: false,
        };
        if let Some(before) = entry.held.take() {
            (held.earlier, held.since, held.shown) = (before.earlier, before.since, before.shown);
            held.was_staged = before.was_staged && before.version == held.version;
            remember(&mut held.earlier, before.version.filter(|before| Some(before) != version));
        }
        entry.held = Some(held);
    }

    pub fn release(&mut self, path: &Path) {
        if self.held(path).is_some() {
            self.edit(path).held = None;
        }
    }

    /// Writes the record if it has changed.
    pub fn save(&mut self, durability: Durability) -> Result<()> {
        if !self.is_unsaved {
            return Ok(());
        }
        self.entries.retain(|_, entry| entry.is_in_use() || !entry.earlier.is_empty());
        let entries = self.entries().map(|(path, entry)| (self.shown(path).into(), entry.clone())).collect();
        let bytes = stored::encode(Record { entries });
        let folder = &self.folder;
        dir::make_private(folder)
            .and_then(|()| Dir::open(folder)?.replace(RECORD_FILE.as_ref(), durability, |file| file.write_all(&bytes)))
            .doing("write the record of held changes")?;
        (self.is_unsaved, self.stamp) = (false, stamp_of(&self.folder.join(RECORD_FILE)));
        Ok(())
    }

    /// Saves the record, and drops the bytes that it no longer names.
    pub fn tidy(&mut self) -> Result<()> {
        let mut vanished = 0;
        self.entries.retain(|_, entry| {
            vanished += usize::from(!entry.is_in_use());
            entry.is_in_use() || vanished <= VANISHED_PATHS
        });
        self.is_unsaved |= vanished > VANISHED_PATHS;
        self.save(Durability::Cached)?;
        let used: HashSet<&str> = self.entries.values().flat_map(Entry::versions).map(|one| &*one.sha256).collect();
        self.versions.keep_only(&used);
        Ok(())
    }
}

impl Entry {
    fn is_in_use(&self) -> bool {
        self.standing.is_some() || self.held.is_some() || self.is_foreign_folder || self.is_skipped_by_git
    }

    /// The versions that the host has had, newest first.
    pub fn users_versions(&self) -> impl Iterator<Item = &Version> {
        self.standing.iter().chain(self.earlier.iter().rev())
    }

    fn versions(&self) -> impl Iterator<Item = &Version> {
        self.users_versions().chain(self.held.iter().flat_map(|held| held.versions().chain(&held.base)))
    }
}

impl Held {
    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.version.iter().chain(&self.earlier)
    }
}

fn remember(earlier: &mut Vec<Version>, version: Option<Version>) {
    let Some(version) = version else { return };
    earlier.retain(|other| *other != version);
    earlier.push(version);
    earlier.drain(..earlier.len().saturating_sub(EARLIER_VERSIONS));
}
