//! Finds the paths that `denyRead` or `denyWrite` names.

use super::search::{self, ENTRY_LIMIT, FolderSearch, SearchResult, Visit};
use crate::policy::paths::Patterns;
use crate::protocol::{Code, Result};
use std::path::Path;

/// The existing paths outside `workspace` that a deny list names. Unlike a list that allows, it must miss none.
pub fn expand(patterns: &Patterns, workspace: Option<&Path>) -> Result<SearchResult> {
    let is_in_workspace = |path: &Path| workspace.is_some_and(|workspace| path.starts_with(workspace));
    let mut all = SearchResult::default();
    for entry in patterns.entries.iter().filter(|entry| !is_in_workspace(&entry.base)) {
        let Some(wildcard) = &entry.wildcard else {
            match entry.base.symlink_metadata() {
                Ok(_) => all.matches.push(entry.base.clone()),
                Err(error) => all.unsearchable.extend(search::hide_unsearchable(&entry.base, &error)),
            }
            continue;
        };
        let too_many = &|| {
            let fault = format!("{} looks at more than {ENTRY_LIMIT} paths", entry.base.join(wildcard).display());
            Code::LimitExceeded.with(fault).fix("start the pattern from a deeper folder")
        };
        let depth = if wildcard.contains("**") { usize::MAX } else { wildcard.split('/').count() };
        let found = FolderSearch { root: &entry.base, depth, entry_limit: ENTRY_LIMIT, too_many }.run(|path, _| {
            if is_in_workspace(path) || path == Path::new("/proc") {
                Visit::Skip
            } else if patterns.names(path) {
                Visit::Match
            } else {
                Visit::Descend
            }
        })?;
        all.matches.extend(found.matches);
        all.unsearchable.extend(found.unsearchable);
    }
    Ok(all)
}
