//! The path rules for a tool that an agent host runs itself, outside the sandbox.

use super::access::{WorkspaceFiles, WorkspacePath};
use crate::policy::dirs::Dirs;
use crate::policy::resolve::real;
use crate::protocol::control::HostToolCall;
use crate::protocol::{Code, Result};
use std::path::Path;

/// Refuses a call that names a path which it may not use. Returns the paths that it will write.
///
/// A host reads its own documentation and skills from outside the workspace, so there only credentials and `denyRead`
/// are refused.
pub fn check(
    files: &WorkspaceFiles<'_>,
    call: &HostToolCall,
    folder: &Path,
    dirs: &Dirs,
) -> Result<Vec<WorkspacePath>> {
    let absolute = |given: &String| {
        let path = match Path::new(given).strip_prefix("~") {
            Ok(rest) => dirs.home.join(rest),
            Err(_) => folder.join(given),
        };
        path.to_string_lossy().into_owned()
    };
    for path in call.reads.iter().map(absolute) {
        match files.readable(&path) {
            Ok(_) => {}
            Err(error) if error.code == Code::PathEscape => files.check_outside(&real(path.as_ref()), dirs)?,
            Err(error) => return Err(error),
        }
    }
    call.writes.iter().map(absolute).map(|path| files.writable(&path)).collect()
}
