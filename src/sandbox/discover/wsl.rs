//! What WSL2 adds to a Linux host: ways to run programs on Windows, and Windows drives on PATH.

use crate::policy::refusals::WSL_INTEROP;
use crate::policy::resolve::is_inside_any;
use crate::protocol::denial::Rule;
use crate::protocol::guard::Guard;
use crate::sys::file::remote_filesystem;
use std::path::{Path, PathBuf};

/// It has the sockets of the desktop: X11, Wayland and sound.
const DESKTOP: &str = "/mnt/wslg";
/// Every distribution shares it, and container engines keep their sockets in it.
const SHARED: &str = "/mnt/wsl";
const ENGINES: [&str; 3] = ["docker-desktop", "podman", "rancher-desktop"];

pub fn is_host() -> bool {
    Path::new(WSL_INTEROP).is_dir()
}

/// WSL puts Windows' own PATH after the user's. Those programs cannot run inside, and their folders are slow to search.
pub fn is_on_windows_drive(folder: &Path) -> bool {
    is_host() && std::fs::File::open(folder).is_ok_and(|folder| remote_filesystem(folder).is_some())
}

/// Hides the folders of sockets that another distribution has bound, which the host's own table lists under other paths.
/// The desktop's stays if a socket in it is `allowed`.
pub fn socket_guards(allowed: &[PathBuf]) -> Vec<Guard> {
    if !is_host() {
        return Vec::new();
    }
    let shared = std::fs::read_dir(SHARED).into_iter().flatten().flatten();
    let engines =
        shared.filter(|entry| ENGINES.iter().any(|name| entry.file_name().to_string_lossy().starts_with(name)));
    let desktop = PathBuf::from(DESKTOP);
    let is_desktop_allowed = is_inside_any(&desktop, allowed) || allowed.iter().any(|path| path.starts_with(&desktop));
    let folders = engines.map(|entry| entry.path()).chain((desktop.exists() && !is_desktop_allowed).then_some(desktop));
    folders.map(|folder| Guard::hide(&folder, Rule::HostSocket)).collect()
}
