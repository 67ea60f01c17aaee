//! Git files that `realm run` can protect only after its command has ended, where it cannot hold changes.
//!
//! A placeholder folder keeps most paths from being created, but git fails on a folder in place of `commondir`,
//! `config.worktree` or an included config file. So one that appears is moved aside.

use super::git_folders::GitFolders;
use super::quarantine;
use crate::policy::dirs::Dirs;
use crate::protocol::denial::{Denial, Evidence, Rule, SettingsKind};
use crate::sys::dir::{Dir, unrooted};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub struct MissingGitFiles {
    /// Real paths, at which nothing existed when the command started.
    pub paths: Vec<PathBuf>,
    pub(super) work_tree: PathBuf,
    pub(super) git_folders: GitFolders,
}

impl MissingGitFiles {
    /// Call it once every process in the sandbox has gone. Returns a denial for each file that had appeared.
    pub fn move_aside_any_that_appeared(&self, dirs: &Dirs) -> Vec<Denial> {
        let Ok(root) = Dir::open(Path::new("/")) else { return Vec::new() };
        let mut denials = Vec::new();
        for path in self.paths.iter().filter_map(|path| self.planted_at(&root, path)) {
            let denial = Denial::of_path(Rule::GitConfig, &path, &self.work_tree, Evidence::Observed);
            let (denial, _) =
                quarantine::move_aside(&root, unrooted(&path), &dirs.of_workspace(&self.work_tree), denial);
            denials.extend(denial.map(|denial| denial.worded_for(SettingsKind::RunFile)));
        }
        denials
    }

    /// What has to go for git to find nothing harmful at `path`: the file, or a new symlink on the way to it.
    fn planted_at(&self, root: &Dir, path: &Path) -> Option<PathBuf> {
        let is_top = |part: &&Path| *part == self.work_tree || self.git_folders.main().iter().any(|main| main == part);
        if let Some(link) = path.ancestors().take_while(|part| !is_top(part)).filter(|part| part.is_symlink()).last() {
            return Some(link.into());
        }
        // The command may have closed the folder to keep the file out of sight.
        let may_exist = root.stat(unrooted(path)).err().is_none_or(|error| error.kind() == ErrorKind::PermissionDenied);
        may_exist.then(|| path.into())
    }
}
