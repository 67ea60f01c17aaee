//! The part of the user's git settings that goes into the sandbox: who they are and how they work, with nothing
//! that authenticates them.

use super::git::{self, Setting};
use crate::policy::credential::has_user_info;
use crate::policy::resolve;
use crate::protocol::control::Env;
use crate::sys::dir::read_head;
use std::path::{Path, PathBuf};

const IGNORE_FILE_BYTES: u64 = 1 << 20;

/// Whole sections, or single keys. Signing is left out because the keys are.
const CARRIED: &[&[&str]] = &[
    &["user.name", "user.email", "author", "committer", "alias", "init.defaultbranch", "safe", "protocol.file.allow"],
    &["core.autocrlf", "core.eol", "core.editor", "core.quotepath", "core.whitespace", "core.abbrev", "filter.lfs"],
    &["advice", "branch", "color", "column", "fetch", "log", "merge.conflictstyle", "merge.ff", "pretty"],
    &["diff.algorithm", "diff.renames", "pull", "push", "rebase", "rerere", "stash", "status", "submodule.recurse"],
];

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

/// Git's files for a sandbox's private home: each one's path below the home, and its content.
pub fn home_files(settings: &[Setting], env: &Env, home: &Path, untrusted: &[PathBuf]) -> Vec<(PathBuf, String)> {
    let ignore_file = resolve::resolve(&git::global_ignore_file(settings, env, home), untrusted);
    let ignores = ignore_file.and_then(|file| read_head(&file.path, IGNORE_FILE_BYTES)).unwrap_or_default();
    vec![
        (".gitconfig".into(), config(settings)),
        (".config/git/ignore".into(), String::from_utf8_lossy(&ignores).into()),
    ]
}

fn is_carried(setting: &Setting) -> bool {
    let covers =
        |entry: &str| setting.key.strip_prefix(entry).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    let is_listed = CARRIED.iter().copied().flatten().any(|entry| covers(entry));
    is_listed && setting.scope == "global" && !has_user_info(&setting.value)
}

/// The text of the sandbox's `~/.gitconfig`.
fn config(settings: &[Setting]) -> String {
    // An empty helper clears those that the system's config names.
    let mut text = String::from("# Realm writes this file at each start.\n[credential]\n\thelper =\n");
    for setting in settings.iter().filter(|setting| is_carried(setting)) {
        let Some((section, name)) = setting.key.rsplit_once('.') else { continue };
        let header =
            section.split_once('.').map_or(section.into(), |(section, sub)| format!("{section} {}", quoted(sub)));
        text += &format!("[{header}]\n\t{name} = {}\n", quoted(&setting.value));
    }
    text
}
