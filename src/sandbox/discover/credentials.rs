//! Finds the credentials in a folder outside the workspace that the sandbox is about to show.

use super::search::{ENTRY_LIMIT, FolderSearch, Visit, is_absence};
use crate::policy::classify::{Base, classify};
use crate::policy::credential::SNIFF_BYTES;
use crate::protocol::denial::Rule;
use crate::protocol::guard::Guard;
use crate::protocol::limits::GUARDED_PATHS;
use crate::protocol::{Code, Result};
use crate::sys::dir::{self, Dir};
use std::fs::FileType;
use std::path::Path;

const FIX: &str = "remove some, or name deeper folders in the policy";

/// Guards for the credentials at `path` and up to `depth` levels below it.
///
/// The plan pins every writable folder above a guard, so a command cannot move a credential below that depth.
pub fn guards(path: &Path, depth: usize) -> Result<Vec<Guard>> {
    let hide = |path: &Path| Guard::hide(path, Rule::Credential);
    if path.symlink_metadata().is_ok_and(|found| is_credential(path, found.file_type())) {
        return Ok(vec![hide(path)]);
    }
    let too_many = &|| {
        let fault = format!("{} has more than {ENTRY_LIMIT} paths to search for credentials", path.display());
        Code::LimitExceeded.with(fault).fix(FIX)
    };
    let search = FolderSearch { root: path, depth, entry_limit: ENTRY_LIMIT, too_many };
    let found = search.run(|path, kind| if is_credential(path, kind) { Visit::Match } else { Visit::Descend })?;
    let guards: Vec<Guard> = found.matches.iter().map(|path| hide(path)).chain(found.unsearchable).collect();
    if guards.len() > GUARDED_PATHS {
        let fault = format!("more than {GUARDED_PATHS} paths in {} would have to be hidden", path.display());
        return Err(Code::LimitExceeded.with(fault).fix(FIX));
    }
    Ok(guards)
}

fn is_credential(path: &Path, kind: FileType) -> bool {
    let class = classify(Base::Tree, path);
    if kind.is_dir() {
        return class.is_credential_folder;
    }
    let Some(credential) = class.credential.filter(|_| kind.is_file()) else { return false };
    match dir::split(path).and_then(|(parent, name)| Dir::open(parent)?.read(name, SNIFF_BYTES)) {
        Ok(content) => credential.is_in(&content),
        // A command could make the file readable again.
        Err(error) => !is_absence(&error),
    }
}
