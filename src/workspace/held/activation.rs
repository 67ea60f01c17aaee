//! The other files that the host would start to run if a held change were accepted.
//!
//! A symlink, an include and `core.hooksPath` each name such files, and a first hook wakes the hook managers. An agent
//! could write those freely until then, so they are shown with the change.

use super::config::Config;
use super::context::Context;
use super::holder::Holder;
use super::judge::has_hooks;
use super::provenance::Provenance;
use super::roles::{Role, Roles};
use super::version::{self, Content, Kind};
use super::walk::files_below;
use crate::policy::git::GitFile;
use crate::policy::resolve::real;
use crate::protocol::denial::Rule;
use crate::workspace::git_config_files::may_name_files;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A change that names more files than this cannot be accepted.
pub const MAX_ACTIVATED: usize = 1_000;

#[derive(Default)]
pub struct Activation {
    /// Those that the user's commits do not have. Over the limit, those that they have are listed too.
    pub files: BTreeMap<PathBuf, Content>,
    pub gives_git_a_hook: bool,
    pub is_over_limit: bool,
}

/// `content` is what is held for `path`.
pub fn of(holder: &mut Holder, path: &Path, content: &Content) -> Activation {
    let Holder { context, ledger, commits, .. } = holder;
    let Some(role) = context.roles.role(path, content.version.file_type()) else { return Activation::default() };
    let (mut roles, mut reached, mut files) = (context.roles.clone(), BTreeSet::new(), BTreeMap::new());
    let mut unread = named_by(context, &mut roles, (path, content), role.rule());
    let gives_git_a_hook = matches!(role, Role::Git(GitFile::Hook)) || roles.has_hooks_path;
    if gives_git_a_hook && !has_hooks(context, ledger) {
        let is_woken = |path: &&Path| {
            let role = ledger.standing(path).and_then(|standing| context.roles.role(path, standing.file_type()));
            role.is_some_and(Role::is_for_hook_manager)
        };
        unread.extend(ledger.entries().map(|(path, _)| path).filter(is_woken).map(Path::to_owned));
    }
    while let Some(next) = unread.pop().filter(|_| reached.len() <= MAX_ACTIVATED) {
        if !reached.insert(next.clone()) {
            continue;
        }
        let Ok(Some(version::OnDisk { content, .. })) = version::read(&context.root, &next) else {
            unread.extend(files_below(&context.root, &next));
            continue;
        };
        unread.extend(named_by(context, &mut roles, (&next, &content), role.rule()));
        files.insert(next, content);
    }
    // Git is asked about each file, which is wasted on a change that cannot be accepted.
    let is_over_limit = reached.len() > MAX_ACTIVATED;
    let mut provenance = Provenance { context, ledger, commits };
    files.retain(|path, content| is_over_limit || !provenance.comes_from_commits(path, content));
    Activation { files, gives_git_a_hook, is_over_limit }
}

/// The files and folders in the workspace to which one file leads a program. `rule` says whether that program is git.
fn named_by(context: &Context, roles: &mut Roles, (path, content): (&Path, &Content), rule: Rule) -> Vec<PathBuf> {
    if content.version.kind == Kind::Link {
        let target = real(&path.with_file_name(OsStr::from_bytes(&content.bytes)));
        return Vec::from_iter(roles.can_guard(&target).then_some(target));
    }
    if rule != Rule::GitConfig || !may_name_files(&content.bytes) {
        return Vec::new();
    }
    let settings = Config::parse(&context.git, Some(content)).unwrap_or_default().as_settings(path);
    roles.follow_git_settings(&settings, &context.home)
}
