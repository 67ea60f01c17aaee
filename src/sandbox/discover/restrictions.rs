//! The guards that every sandbox has: Realm's own folders, `denyRead` and `denyWrite`.

use super::deny_lists::expand;
use super::grants::top_level_paths;
use super::search;
use crate::policy::paths::PathRules;
use crate::policy::resolve::{self, real};
use crate::protocol::Result;
use crate::protocol::denial::Rule;
use crate::protocol::guard::{Action, Guard, is_placeholder_mode};
use crate::sandbox::layout::Layout;
use crate::sandbox::spec::UserContext;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Adds those guards to `layout`, and takes out the guards of credentials that `credentialAllow` names.
///
/// A session passes its `workspace`, whose own watcher guards what lies inside it.
pub fn apply(layout: &mut Layout, user: UserContext<'_>, workspace: Option<&Path>) -> Result<()> {
    let rules = user.rules;
    layout.guards.retain(|guard| !rules.credential_allow.covers(guard.path.path()));
    for own in [&user.dirs.state, &user.dirs.runtime] {
        layout.guards.push(Guard::hide(&real(own), Rule::RealmState));
    }

    let unwritable = expand(&rules.deny_write, workspace)?;
    for path in &unwritable.matches {
        layout.guards.push(Guard::new(&real(path), Action::Seal, Rule::DenyWrite));
    }
    let unreadable = expand(&rules.deny_read, workspace)?;
    layout.guards.extend(deny_read_guards(rules, unreadable.matches, workspace)?);

    // Without its symlinks, an entry would name something else the next time that it is read.
    for entry in rules.deny_read.entries.iter().filter(|_| workspace.is_some()) {
        let links =
            resolve::resolve_inside(&rules.view, &entry.written, &[]).into_iter().flat_map(|resolved| resolved.links);
        layout.guards.extend(links.map(|(link, _)| Guard::new(&link, Action::Seal, Rule::DenyRead)));
    }
    layout.guards.extend(unwritable.unsearchable);
    layout.guards.extend(unreadable.unsearchable);
    search::check_none_hides(&layout.guards, &[&layout.workspace, &layout.home])
}

/// Keeps each path that `denyWrite` spells out from being created, as well as from being written.
pub fn reserve_denied_paths(layout: &mut Layout, rules: &PathRules) {
    for entry in rules.deny_write.entries.iter().filter(|entry| entry.wildcard.is_none()) {
        keep_unwritten(layout, &entry.written, Rule::DenyWrite);
    }
}

/// Keeps `path` from being written, created, or swapped through any symlink on the way to it.
pub fn keep_unwritten(layout: &mut Layout, path: &Path, rule: Rule) {
    let Some(resolved) = resolve::resolve_inside(&layout.view, path, &[]) else { return };
    let seal = |path: &Path| Guard::new(path, Action::Seal, rule);
    layout.guards.extend(resolved.links.iter().map(|(link, _)| seal(link)));

    let nearest = resolved.path.ancestors().find_map(|part| Some((part, layout.view.outside(part).metadata().ok()?)));
    let Some((existing, metadata)) = nearest else { return };
    let is_absent = if existing == resolved.path { is_placeholder_mode(metadata.mode()) } else { metadata.is_dir() };
    if is_absent {
        layout.absent.push(seal(&resolved.path));
    } else {
        // This is the path itself, or a file in place of a parent folder. Sealing that keeps the folder from being made.
        layout.guards.push(seal(existing));
    }
}

/// Hides each of the `denied` paths, except for the paths below it that the policy opens again.
fn deny_read_guards(rules: &PathRules, mut denied: Vec<PathBuf>, workspace: Option<&Path>) -> Result<Vec<Guard>> {
    let mut reopened = rules.allow_read.existing(None)?;
    reopened.extend(rules.allow_write.literals().chain(workspace).map(Path::to_owned));
    reopened.retain(|path| rules.can_open(path) || Some(&**path) == workspace);
    reopened.sort();

    if denied.iter().any(|path| path == Path::new("/")) {
        denied.extend(top_level_paths()?.into_iter().filter(|path| !path.is_symlink()));
    }
    denied.sort();

    let mut guards = Vec::new();
    for path in denied.iter().map(|path| real(path)) {
        if path == Path::new("/") || !rules.denies_read(&path) {
            continue;
        }
        let mut keep = reopened.clone();
        keep.retain(|inner| inner.starts_with(&path) && *inner != path);
        keep.dedup_by(|inner, outer| inner.starts_with(outer));
        guards.push(Guard::new(&path, Action::Hide { keep }, Rule::DenyRead));
    }
    Ok(guards)
}
