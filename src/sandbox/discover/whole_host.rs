//! The layout of `realm run`'s sandbox, which sees the whole host and writes only where its settings allow.

use super::allowed_sockets::{self, owns_the_host};
use super::search::is_absence;
use super::tool_search::ToolSearch;
use super::{grants, restrictions, wsl};
use crate::policy::refusals::WSL_INTEROP;
use crate::policy::resolve::{is_inside_any, real};
use crate::protocol::Result;
use crate::protocol::denial::Rule;
use crate::protocol::error::Context;
use crate::protocol::guard::Guard;
use crate::sandbox::backend::SystemSource;
use crate::sandbox::layout::{Content, Layout, Permission, Unlisted};
use crate::sandbox::paths::{PRIVATE_TMP, REALM_FOLDER, SYSTEM_FOLDERS};
use crate::sandbox::spec::{UserContext, WholeHost};
use crate::sys;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

const READ_ONLY: Content = Content::Host(Permission::ReadOnly);

pub fn layout(user: UserContext<'_>, request: &WholeHost<'_>, system: SystemSource) -> Result<Layout> {
    let (rules, home) = (user.rules, real(&user.dirs.home));
    let sockets = allowed_sockets::resolve(user, request, &home)?;

    let mut search = ToolSearch::new(&home, user.untrusted);
    for path in needed_from_run(user, request.folder, &sockets) {
        if let Some(real) = search.locate(&path).filter(|real| real.starts_with("/run")) {
            search.shown.push((real, READ_ONLY));
        }
    }
    if system == SystemSource::Image {
        search.shown.extend(folders_beside_image()?.into_iter().map(|folder| (folder, READ_ONLY)));
        grants::show(&mut search, rules, Permission::ReadOnly, None)?;
        // The command's folder may lie within one of the image's own, such as /opt or /var.
        let is_below_top_level = request.folder.ancestors().nth(2).is_some();
        if is_below_top_level {
            search.shown.push((request.folder.into(), READ_ONLY));
        }
    }
    grants::show(&mut search, rules, Permission::Writable, None)?;

    let mut layout = Layout {
        workspace: rules.workspace.clone(),
        home: home.clone(),
        unlisted: Unlisted::Host,
        shown: search.shown,
        ..Layout::default()
    };
    restrictions::apply(&mut layout, user, None)?;
    restrictions::reserve_denied_paths(&mut layout, rules);
    layout.guards.extend(socket_guards(&sockets)?);
    layout.guards.extend(wsl::socket_guards(&sockets));
    layout.host_sockets = sockets;
    for own in [request.settings_file, &user.dirs.config, &user.dirs.state] {
        restrictions::keep_unwritten(&mut layout, own, Rule::RealmState);
    }
    for (path, rule) in request.protected {
        restrictions::keep_unwritten(&mut layout, path, *rule);
    }
    Ok(layout)
}

/// The paths that may lead into the host's `/run` and must still work, though the sandbox has a `/run` of its own.
fn needed_from_run(user: UserContext<'_>, folder: &Path, sockets: &[PathBuf]) -> Vec<PathBuf> {
    let mut needed: Vec<PathBuf> = user.env.search_path().collect();
    needed.extend([folder.into(), "/run/current-system".into()]);
    needed.retain(|path| path.starts_with("/run"));
    for socket in sockets {
        if socket == Path::new("/") {
            let entries = std::fs::read_dir("/run").into_iter().flatten().flatten().map(|entry| entry.path());
            needed.extend(
                entries.filter(|path| ![REALM_FOLDER, PRIVATE_TMP, WSL_INTEROP].map(Path::new).contains(&&**path)),
            );
        } else {
            needed.push(socket.clone());
        }
    }
    needed
}

/// The host's top-level folders, except those that an image has its own of.
fn folders_beside_image() -> Result<Vec<PathBuf>> {
    let images_own = SYSTEM_FOLDERS.iter().chain(&["/proc", "/dev", "/run", "/var", "/boot"]);
    let images_own: Vec<&Path> = images_own.map(Path::new).collect();
    let mut folders = grants::top_level_paths()?;
    folders.retain(|path| path.is_dir() && !path.is_symlink() && !images_own.contains(&path.as_path()));
    Ok(folders)
}

/// Hides the host's sockets that Landlock will not refuse, except the `allowed` ones. An engine's is never allowed.
fn socket_guards(allowed: &[PathBuf]) -> Result<Vec<Guard>> {
    let landlock_refuses = sys::process::landlock_abi() >= Some(9);
    if landlock_refuses && allowed.is_empty() {
        return Ok(Vec::new());
    }
    let needs_guard = |path: &PathBuf| owns_the_host(path) || !(landlock_refuses || is_inside_any(path, allowed));
    Ok(bound_sockets()?.into_iter().filter(needs_guard).map(|path| Guard::hide(&path, Rule::HostSocket)).collect())
}

/// The paths that Unix sockets in the host's network namespace are bound to.
fn bound_sockets() -> Result<Vec<PathBuf>> {
    let table = std::fs::read("/proc/net/unix").doing("list the host's sockets")?;
    let table = String::from_utf8_lossy(&table);
    let mut paths: Vec<&str> = table.lines().filter_map(|line| line.get(line.find(" /")? + 1..)).collect();
    paths.sort_unstable();
    paths.dedup();
    let may_be_socket = |path: &PathBuf| match path.metadata() {
        Ok(found) => found.file_type().is_socket(),
        // It may lie in a closed folder, which a command could open again.
        Err(error) => !is_absence(&error),
    };
    Ok(paths.into_iter().map(|path| real(path.as_ref())).filter(may_be_socket).collect())
}
