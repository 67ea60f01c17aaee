//! The paths that `realm run` keeps from being written.

use crate::policy::builtin;
use crate::policy::paths::PathRules;
use crate::protocol::Result;
use crate::protocol::control::Env;
use crate::protocol::denial::Rule;
use std::path::{Path, PathBuf};

/// What settings files in this format count on being protected, even where they do not exist.
const ALWAYS_PROTECTED: [&str; 12] = [
    ".gitconfig",
    ".bashrc",
    ".bash_profile",
    ".zshrc",
    ".zprofile",
    ".profile",
    ".ripgreprc",
    ".mcp.json",
    ".vscode",
    ".idea",
    ".claude/commands",
    ".claude/agents",
];
/// Each path to keep from being written or created, with its rule. It searches `depth` levels below the workspace.
pub fn protected_paths(rules: &PathRules, _env: &Env, _home: &Path, depth: usize) -> Result<Vec<(PathBuf, Rule)>> {
    let mut paths: Vec<_> = ALWAYS_PROTECTED.iter().map(|name| (rules.workspace.join(name), Rule::Protected)).collect();
    add_existing(rules, &rules.workspace, depth, &mut paths);
    Ok(paths)
}

fn add_existing(rules: &PathRules, folder: &Path, depth: usize, paths: &mut Vec<(PathBuf, Rule)>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, is_folder) = (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
        if path.ends_with(".git") && is_folder {
            paths.push((path.join("hooks"), Rule::GitConfig));
            if !rules.allow_git_config {
                paths.push((path.join("config"), Rule::GitConfig));
            }
        } else if ALWAYS_PROTECTED.iter().chain(&[".gitmodules", ".git"]).any(|name| path.ends_with(name))
            || builtin::is_protected(&path)
        {
            paths.push((path, Rule::Protected));
        } else if is_folder && depth > 1 && !path.ends_with("node_modules") {
            add_existing(rules, &path, depth - 1, paths);
        }
    }
}
