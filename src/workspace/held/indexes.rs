//! Checks git's indexes, since git writes to whatever path an index lists, even one outside the work tree.

use super::context::Context;
use super::objects::index_check;
use super::roles::Role;
use super::version;
use crate::protocol::denial::{Denial, Evidence, Rule};
use crate::protocol::error::plain;
use crate::sys::dir::unrooted;
use crate::workspace::metadata::Metadata;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Indexes {
    /// Each index, with its stamp when it last passed.
    stamps: BTreeMap<PathBuf, u64>,
}

impl Indexes {
    pub fn add(&mut self, path: PathBuf) {
        self.stamps.entry(path).or_default();
    }

    /// A config says how long the object ids in its repository's indexes are.
    pub fn check_again_beside(&mut self, config: &Path) {
        let folder = config.parent().unwrap_or(config);
        self.stamps.iter_mut().filter(|(path, _)| path.starts_with(folder)).for_each(|(_, stamp)| *stamp = 0);
    }

    /// Moves aside each changed index that git must not read. `is_hosts` says that nothing inside can have changed one.
    pub fn check(&mut self, context: &Context, is_hosts: bool) -> Vec<Denial> {
        let mut denials = Vec::new();
        self.stamps.retain(|path, stamp| {
            let found = match version::metadata(&context.root, path) {
                Ok(Some(found)) if found.stamp() == *stamp => return true,
                Ok(Some(found)) if matches!(context.roles.role(path, found.kind), Some(Role::Index)) => found,
                Ok(_) => return false,
                Err(_) => return true,
            };
            let reliable = version::reliable_stamp(&context.root, path, &found);
            match if is_hosts { None } else { objection(context, path, &found) } {
                Some(reason) => denials.push(replace(context, path, &reason)),
                None => *stamp = reliable,
            }
            true
        });
        denials
    }
}

fn objection(context: &Context, path: &Path, found: &Metadata) -> Option<String> {
    let check = index_check(&context.git, path.parent().unwrap_or(path));
    if found.size > check.max_bytes() {
        return Some("it is over 512 MiB, too large to check".into());
    }
    match context.root.read(unrooted(path), check.max_bytes()) {
        Ok(content) => check.objection(&content),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
        Err(_) => Some("it is not a regular file that Realm can read".into()),
    }
}

/// With no index at all, the next commit would delete every file. So a new one is made from `HEAD`.
fn replace(context: &Context, path: &Path, reason: &str) -> Denial {
    let outcome = match context.swapper().swap(path, None, None) {
        Ok(place) => place.map(|place| format!("it was moved to {}", place.display())).unwrap_or_default(),
        Err(error) => format!("it could NOT be moved aside ({}), so delete it by hand", plain(&error)),
    };
    let mut repositories = context.roles.work_trees.iter().map(|top| context.repository_at(top));
    let is_rebuilt =
        repositories.find(|repository| Some(&*repository.git_folder) == path.parent()).is_some_and(|repository| {
            let head = context.git.head(&repository.work_tree);
            head.is_some_and(|head| repository.run(&["read-tree", &head].map(OsStr::new), b"").is_some())
        });
    let fix =
        if is_rebuilt { "a new one was made from HEAD, with nothing staged" } else { "`git reset` makes a new one" };
    let denial = Denial::of_path(Rule::GitConfig, path, &context.roles.workspace, Evidence::Observed);
    Denial { reason: format!("is kept from the host's git: {reason}; {outcome}"), fix: fix.into(), ..denial }
}
