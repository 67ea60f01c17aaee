//! Searches the host's folders for paths that must be guarded.
//!
//! An agent that can write a folder can fill it or close it, in order to blind the search at the next start. So a search
//! never just stops: too many entries are an error, and a folder that cannot be listed is hidden as a whole.

use crate::protocol::denial::Rule;
use crate::protocol::guard::Guard;
use crate::protocol::{Code, Error, Result};
use std::fs::FileType;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// How many folder entries one search may look at.
pub const ENTRY_LIMIT: usize = 500_000;

/// What a search does with one entry.
pub enum Visit {
    /// Report it, and do not look below it.
    Match,
    /// Neither report it nor look below it.
    Skip,
    /// Look below it, if it is a folder within the depth.
    Descend,
}

#[derive(Default)]
pub struct SearchResult {
    pub matches: Vec<PathBuf>,
    /// Guards that hide each folder that could not be searched.
    pub unsearchable: Vec<Guard>,
}

pub struct FolderSearch<'a> {
    pub root: &'a Path,
    /// How many levels below the root are looked at.
    pub depth: usize,
    pub entry_limit: usize,
    /// The error for a search that reaches its limit.
    pub too_many: &'a dyn Fn() -> Error,
}

impl FolderSearch<'_> {
    pub fn run(&self, judge: impl Fn(&Path, FileType) -> Visit) -> Result<SearchResult> {
        let mut result = SearchResult::default();
        let mut folders = vec![(self.root.to_owned(), 1)];
        let mut entries_left = self.entry_limit;
        while let Some((folder, level)) = folders.pop() {
            let entries = match list(&folder, entries_left.saturating_add(1)) {
                Ok(entries) => entries,
                Err(error) => {
                    result.unsearchable.extend(hide_unsearchable(&folder, &error));
                    continue;
                }
            };
            entries_left = entries_left.checked_sub(entries.len()).ok_or_else(self.too_many)?;
            for (path, kind) in entries {
                match judge(&path, kind) {
                    Visit::Match => result.matches.push(path),
                    Visit::Descend if kind.is_dir() && level < self.depth => folders.push((path, level + 1)),
                    Visit::Descend | Visit::Skip => {}
                }
            }
        }
        Ok(result)
    }
}

fn list(folder: &Path, at_most: usize) -> io::Result<Vec<(PathBuf, FileType)>> {
    let mut entries = Vec::new();
    for entry in std::fs::read_dir(folder)?.take(at_most) {
        let entry = entry?;
        match entry.file_type() {
            Ok(kind) => entries.push((entry.path(), kind)),
            Err(error) if is_absence(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(entries)
}

/// Whether `error` proves that nothing is at a path, as opposed to leaving that unknown.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// The guard for a `path` that gave `error` when it was looked at. It hides the path, or the closed folder above it.
/// There is none if the path does not exist, or if no command could ever get to it.
pub fn hide_unsearchable(path: &Path, error: &io::Error) -> Option<Guard> {
    if is_absence(error) {
        return None;
    }
    let (folder, metadata) = path.ancestors().find_map(|part| Some((part, part.symlink_metadata().ok()?)))?;
    // A command can change the mode of the user's own folder, and can open known names in one that it may enter.
    let is_own = metadata.uid() == rustix::process::geteuid().as_raw();
    let may_enter = rustix::fs::access(folder, rustix::fs::Access::EXEC_OK).is_ok();
    (is_own || may_enter).then(|| Guard::hide(folder, Rule::Unscannable))
}

/// Refuses to start if a folder that could not be searched holds one of the `needed` ones, and so cannot be hidden.
pub fn check_none_hides(guards: &[Guard], needed: &[&Path]) -> Result<()> {
    for guard in guards.iter().filter(|guard| guard.rule == Rule::Unscannable) {
        let folder = guard.path.path();
        if let Some(needed) = needed.iter().find(|needed| needed.starts_with(folder) && **needed != folder) {
            let fault = format!("{} cannot be searched, and holds {}", folder.display(), needed.display());
            return Err(Code::PolicyDenied.with(fault).fix("make it readable, or name deeper folders in the policy"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_that_reaches_its_limit_is_an_error_and_not_a_shorter_list() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a", "b", "c"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let search = |entry_limit| {
            let too_many = &|| Code::LimitExceeded.into();
            FolderSearch { root: folder.path(), depth: 1, entry_limit, too_many }.run(|_, _| Visit::Match)
        };
        assert_eq!(search(3).map(|found| found.matches.len()).ok(), Some(3));
        assert_eq!(search(2).err().map(|error| error.code), Some(Code::LimitExceeded));
    }
}
