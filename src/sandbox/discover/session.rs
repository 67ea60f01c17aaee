//! The layout of a session's sandbox: the workspace, the system folders, the user's toolchains and a private home.

use super::search::{ENTRY_LIMIT, FolderSearch, Visit};
use super::tool_search::ToolSearch;
use super::{credentials, grants, restrictions, user_tools};
use crate::policy::classify::{Base, classify};
use crate::policy::dirs::private_home;
use crate::policy::resolve::{real, tidy};
use crate::protocol::control::Env;
use crate::protocol::denial::Rule;
use crate::protocol::error::Context;
use crate::protocol::guard::Guard;
use crate::protocol::{Code, Result};
use crate::sandbox::backend::SystemSource;
use crate::sandbox::layout::{Content, Layout, Permission, Unlisted};
use crate::sandbox::paths::{EGRESS_FOLDER, SYSTEM_FOLDERS};
use crate::sandbox::spec::{UserContext, WorkspaceOnly};
use crate::sys::{dir, parallel};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const PROFILE: &str = "/etc/profile";

/// How many levels of a folder that the policy opens are searched for credentials.
pub(super) const GRANT_DEPTH: usize = 3;
/// How many entries of the home folder are searched for symlinks to the workspace.
const HOME_ENTRIES: usize = 2_000;

/// The guards inside the workspace are not part of it. The workspace's own watcher chooses those.
pub fn layout(user: UserContext<'_>, request: &WorkspaceOnly<'_>, system: SystemSource) -> Result<Layout> {
    if !rustix::process::geteuid().is_root() {
        return for_any_user(user, request, system);
    }
    let (layout, in_etc) = parallel::both(|| for_any_user(user, request, system), private_files_in_etc);
    let mut layout = layout?;
    layout.guards.extend(in_etc?);
    Ok(layout)
}

fn for_any_user(user: UserContext<'_>, request: &WorkspaceOnly<'_>, system: SystemSource) -> Result<Layout> {
    let (rules, home) = (user.rules, real(&user.dirs.home));
    let workspace = rules.view.shown_at.as_path();
    let private_home = private_home(&real(&user.dirs.of_workspace(&rules.workspace)));
    dir::make_private(&private_home).doing("make the private home")?;

    let mut search = ToolSearch::new(&home, user.untrusted);
    search.locate(&user.dirs.home);
    for path in &request.git_paths {
        search.show_git_path(path, system)?;
    }
    find_toolchains(&mut search, user, system)?;
    for permission in [Permission::ReadOnly, Permission::Writable] {
        for path in grants::show(&mut search, rules, permission, Some(workspace))? {
            search.guards.extend(credentials::guards(&path, GRANT_DEPTH)?);
        }
    }

    let mut layout = Layout {
        workspace: workspace.into(),
        view: rules.view.clone(),
        home: home.clone(),
        unlisted: Unlisted::Empty { private_home },
        shown: search.shown,
        guards: without_watched(search.guards, workspace),
        ..Layout::default()
    };
    for path in [workspace].into_iter().chain(request.repository) {
        layout.shown.push((path.into(), Content::Host(grants::writable_unless_denied(rules, path))));
    }
    if rules.view.is_elsewhere() {
        // An agent host that runs outside, in the fork's folder, names files by that path.
        layout.shown.push((rules.workspace.clone(), Content::Symlink { to: workspace.into() }));
    }
    for (name, text) in &request.home_files {
        layout.shown.push((home.join(name), Content::HomeFile { text: text.clone() }));
    }
    if let Some(source) = request.egress_folder.clone() {
        layout.shown.push((EGRESS_FOLDER.into(), Content::Private { source, permission: Permission::ReadOnly }));
        layout.host_sockets.push(EGRESS_FOLDER.into());
    }
    if system == SystemSource::Host {
        layout.system = system_folders(&home);
        for (path, text) in [("/etc/passwd", passwd_with_user(user.env, &home)), (PROFILE, profile_keeping_path())] {
            // No guard goes over a file of Realm's making.
            let text = text.filter(|_| !rules.denies_read(Path::new(path)));
            layout.shown.extend(text.map(|text| (path.into(), Content::ReadOnlyFile { text })));
        }
    }

    restrictions::apply(&mut layout, user, Some(workspace))?;
    restrictions::reserve_denied_paths(&mut layout, rules);
    Ok(layout)
}

/// The toolchains that `user.env` leads to by now, with the guards that must go over them. For a running session.
pub fn toolchains_again(user: UserContext<'_>, system: SystemSource) -> Result<Layout> {
    let (workspace, home) = (&user.rules.view.shown_at, real(&user.dirs.home));
    let mut search = ToolSearch::new(&home, user.untrusted);
    find_toolchains(&mut search, user, system)?;
    let (shown, guards) = (search.shown, without_watched(search.guards, workspace));
    let mut layout = Layout { workspace: workspace.clone(), home, shown, guards, ..Layout::default() };
    restrictions::apply(&mut layout, user, Some(workspace))?;
    Ok(layout)
}

/// A search of a folder around the workspace finds the workspace's credentials too, which are its watcher's to guard.
fn without_watched(mut guards: Vec<Guard>, workspace: &Path) -> Vec<Guard> {
    let is_watched = |within: &Path| classify(Base::Tree, within).credential.is_some();
    guards.retain(|guard| !guard.path.path().strip_prefix(workspace).is_ok_and(is_watched));
    guards
}

fn find_toolchains(search: &mut ToolSearch<'_>, user: UserContext<'_>, system: SystemSource) -> Result<()> {
    user_tools::show(search, user, system)?;
    show_ways_to_workspace(search, user);
    search.shown.retain(|(path, _)| !user.rules.denies_read(path));
    Ok(())
}

/// Shows the symlinks by which the user reaches the workspace: those in the caller's `PWD`, and those directly in the home
/// folder. Without them, a write to such a path would go to the private home.
fn show_ways_to_workspace(search: &mut ToolSearch<'_>, user: UserContext<'_>) {
    let (workspace, home) = (&user.rules.view.shown_at, real(&user.dirs.home));
    let is_on_the_way = |folder: &Path| folder.starts_with(workspace) || workspace.starts_with(folder);
    let folder = user.env.path("PWD").filter(|folder| real(folder).starts_with(workspace)).unwrap_or_default();
    // The end of it may be a symlink in the workspace, which is not followed.
    folder.ancestors().filter(|part| part.is_absolute()).find_map(|part| search.locate(part));

    let entries = std::fs::read_dir(&home).into_iter().flatten().flatten().take(HOME_ENTRIES);
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path());
    // Only its text is looked at, since a symlink that leads elsewhere may lead to a stalled mount.
    let mut links: Vec<_> =
        links.filter(|link| link.read_link().is_ok_and(|to| is_on_the_way(&tidy(&home.join(to))))).collect();
    links.sort();
    for link in links {
        search.locate(&link);
    }
}

/// The system folders that this host has, and the symlinks among them, such as `/bin`.
fn system_folders(home: &Path) -> Vec<(PathBuf, Content)> {
    let mut search = ToolSearch::new(home, &[]);
    for folder in SYSTEM_FOLDERS {
        if let Some(real) = search.locate(Path::new(folder)) {
            search.shown.push((real, Content::Host(Permission::ReadOnly)));
        }
    }
    search.shown
}

/// The host's `/etc/passwd` with a line added for the user, if it has none. A directory service such as LDAP cannot be
/// reached from inside, and many programs fail for a user with no name.
fn passwd_with_user(env: &Env, home: &Path) -> Option<String> {
    let (user, group) = (rustix::process::geteuid().to_string(), rustix::process::getegid());
    let known = std::fs::read_to_string("/etc/passwd").ok()?;
    if known.lines().any(|line| line.split(':').nth(2) == Some(&user)) {
        return None;
    }
    let name = env.text("USER").unwrap_or("user");
    Some(format!("{known}{name}:x:{user}:{group}::{}:/bin/sh\n", home.display()))
}

/// The host's `/etc/profile`, made to keep the PATH that a login shell starts with. Debian's replaces PATH, and the user's
/// own profile, which would mend it, is not in the private home. Codex runs each command in a login shell.
fn profile_keeping_path() -> Option<String> {
    std::fs::symlink_metadata(PROFILE).ok().filter(|found| found.is_file() && found.mode() & 0o004 != 0)?;
    let text = std::fs::read_to_string(PROFILE).ok().filter(|text| text.contains("PATH="))?;
    Some(format!("realm_path=${{PATH-}}\n{text}\nPATH=${{realm_path:+$realm_path:}}$PATH\nunset realm_path\n"))
}

/// Hides whatever in `/etc` other users may not read. Root owns those files, so it needs no capability to read them.
fn private_files_in_etc() -> Result<Vec<Guard>> {
    let too_many = &|| Code::LimitExceeded.with(format_args!("/etc has more than {ENTRY_LIMIT} paths"));
    let search = FolderSearch { root: Path::new("/etc"), depth: usize::MAX, entry_limit: ENTRY_LIMIT, too_many };
    let found = search.run(|path, kind| {
        let is_public = kind.is_symlink() || path.symlink_metadata().is_ok_and(|found| found.mode() & 0o004 != 0);
        if is_public { Visit::Descend } else { Visit::Match }
    })?;
    Ok(found.matches.iter().map(|path| Guard::hide(path, Rule::NotVisible)).chain(found.unsearchable).collect())
}
