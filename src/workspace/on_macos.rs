//! The part of this layer that is built for macOS: finding what `realm run` protects.

pub mod fork;
pub mod fork_git_folder;
pub mod git;
pub mod git_config_files;
pub mod worktree_folders;

pub mod guards {
    pub mod git_folders;
    pub mod host_run;
    pub mod missing_git_files;
    pub mod quarantine;
    pub mod run;
}
