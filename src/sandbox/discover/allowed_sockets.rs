//! Which of the host's Unix sockets the settings of `realm run` open.

use crate::policy::paths::absolute;
use crate::policy::refusals::WSL_INTEROP;
use crate::policy::resolve;
use crate::protocol::{Code, Result};
use crate::sandbox::spec::{UserContext, WholeHost};
use std::path::{Path, PathBuf};

/// Whoever can talk to one of these owns the host.
pub const ENGINE_SOCKETS: [&str; 6] = [
    "docker.sock",
    "docker.raw.sock",
    "docker-cli.sock",
    "podman-machine-default-api.sock",
    "podman.sock",
    "containerd.sock",
];

/// The real paths at or below which the host's sockets may be connected to.
pub fn resolve(user: UserContext<'_>, request: &WholeHost<'_>, home: &Path) -> Result<Vec<PathBuf>> {
    let Some(listed) = request.sockets else { return Ok(vec!["/".into()]) };
    let mut paths = Vec::new();
    for text in listed {
        let written = absolute(text, &user.rules.workspace, home);
        let Some(resolved) = resolve::resolve(&written, user.untrusted) else { continue };
        if owns_the_host(&resolved.path) {
            let fault = format!("{} would give the sandbox the whole host", resolved.path.display());
            return Err(Code::PolicyDenied.with(fault));
        }
        paths.push(resolved.path);
    }
    Ok(paths)
}

pub fn owns_the_host(path: &Path) -> bool {
    ENGINE_SOCKETS.iter().any(|name| path.ends_with(name)) || path.starts_with(WSL_INTEROP)
}
