//! The git files that `git init`, `git worktree add` and `git submodule` make, which run nothing.

use super::git_folders::GitFolder;
use crate::sys::dir::Dir;
use crate::workspace::git::Git;
use rustix::fs::FileType;
use std::path::Path;

const CONFIG_BYTES: u64 = 1 << 20;
/// Keys that make git run nothing, by section and name. `*` is any name.
const HARMLESS_GIT_KEYS: [(&str, &[&str]); 11] = [
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "bare",
            "logallrefupdates",
            "symlinks",
            "ignorecase",
            "autocrlf",
            "eol",
        ],
    ),
    ("user", &["name", "email"]),
    ("remote", &["url", "fetch", "tagopt"]),
    ("submodule", &["url", "active"]),
    ("commit", &["gpgsign"]),
    ("gc", &["auto"]),
    ("branch", &["remote", "merge", "rebase"]),
    ("extensions", &["*"]),
    ("init", &["defaultbranch"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
];

/// Whether git would run nothing because of `path`, below `root`. `parent` is the kind of git folder that holds it, if one does.
pub fn is_harmless(git: &Git, root: &Dir, path: &Path, kind: FileType, parent: Option<GitFolder>) -> bool {
    let content = || root.read(path, CONFIG_BYTES).ok();
    match (kind, path.file_name().and_then(|name| name.to_str())) {
        (FileType::Directory, Some("hooks")) => true,
        (FileType::RegularFile, Some("config" | "config.worktree")) => {
            let keys = content().and_then(|text| git.keys_in(&text));
            keys.is_some_and(|keys| keys.iter().all(|key| is_harmless_key(key, parent)))
        }
        (FileType::RegularFile, Some("commondir")) => {
            parent == Some(GitFolder::Worktree) && content().as_deref() == Some(b"../..\n")
        }
        (FileType::RegularFile, Some(name)) => name == ".git" || name.ends_with(".sample"),
        _ => false,
    }
}

fn is_harmless_key(key: &str, folder: Option<GitFolder>) -> bool {
    if key == "core.worktree" {
        return folder == Some(GitFolder::Submodule);
    }
    let section = key.split('.').next().unwrap_or_default();
    let name = key.rsplit('.').next().unwrap_or_default();
    HARMLESS_GIT_KEYS.iter().any(|(listed, names)| *listed == section && (names.contains(&name) || names == &["*"]))
}
