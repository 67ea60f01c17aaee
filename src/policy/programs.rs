//! Keeping what an agent can write from choosing Realm's helper programs or its settings.

use super::resolve::{self, is_inside_any};
use crate::protocol::control::Env;
use crate::protocol::{Code, Result};
use std::path::{Path, PathBuf};

/// A program on the caller's PATH that no agent could have put there.
pub fn trusted_program(name: &str, env: &Env, untrusted: &[PathBuf]) -> Option<PathBuf> {
    let folders = env.search_path().chain(["/usr/bin".into(), "/bin".into()]);
    let found = folders.filter_map(|folder| resolve::resolve(&folder.join(name), untrusted)).map(|found| found.path);
    found.into_iter().find(|path| {
        !is_inside_any(path, untrusted)
            && path.is_file()
            && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    })
}

/// Refuses a settings file or folder that the sandbox could change.
pub fn check_out_of_reach(path: &Path, writable: &[PathBuf]) -> Result<()> {
    if resolve::resolve(path, writable).is_some_and(|resolved| !resolve::is_inside_any(&resolved.path, writable)) {
        return Ok(());
    }
    let error = Code::PolicyDenied
        .with(format_args!("the sandbox could write {}, and so change its own policy", path.display()));
    Err(error.fix("keep Realm's settings outside the workspace and outside `allowWrite`"))
}
