//! The part of the user's git settings that goes into the sandbox: who they are and how they work, with nothing
//! that authenticates them.

use crate::policy::builtin::has_user_info;
use crate::workspace::git::Setting;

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

/// The text of the sandbox's `~/.gitconfig`.
pub fn config(settings: &[Setting]) -> String {
    let is_carried = |setting: &&Setting| {
        let covers =
            |entry: &&str| setting.key.strip_prefix(entry).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        setting.scope == "global" && !has_user_info(&setting.value) && CARRIED.iter().copied().flatten().any(covers)
    };
    // An empty helper clears those that the system's config names.
    let mut text = String::from("# Realm writes this file at each start.\n[credential]\n\thelper =\n");
    for setting in settings.iter().filter(is_carried) {
        let Some((section, name)) = setting.key.rsplit_once('.') else { continue };
        let header =
            section.split_once('.').map_or(section.into(), |(section, sub)| format!("{section} {}", quoted(sub)));
        text += &format!("[{header}]\n\t{name} = {}\n", quoted(&setting.value));
    }
    text
}
