//! Looks at the host to work out a sandbox's `Layout`. Nothing that an agent can write may widen the result.

pub mod allowed_sockets;
mod credentials;
pub mod deny_lists;
mod grants;
pub mod letter_case;
mod pnpm;
mod restrictions;
pub mod search;
pub mod session;
pub mod settings_copy;
mod settings_search;
mod special_files;
mod tool_search;
pub mod toolchains;
mod user_tools;
mod whole_host;
pub mod wsl;

use super::backend::SystemSource;
use super::layout::{Content, Layout, Permission};
use super::paths::PRIVATE_GIT;
use super::spec::{Spec, Visibility};
use crate::protocol::Result;

/// Fails if the search for credentials in `path` would reach a limit.
pub fn check_can_be_opened(path: &std::path::Path) -> Result<()> {
    credentials::guards(path, session::GRANT_DEPTH).map(drop)
}

pub fn layout(spec: &Spec<'_>, system: SystemSource) -> Result<Layout> {
    let mut layout = match &spec.visibility {
        Visibility::Workspace(request) => session::layout(spec.user, request, system)?,
        Visibility::Host(request) => whole_host::layout(spec.user, request, system)?,
    };
    if matches!(spec.visibility, Visibility::Workspace(_)) {
        special_files::show(&mut layout, spec.user.rules)?;
        layout.data_folders = grants::data_folders(&layout.workspace);
    }
    if let Some(source) = spec.private_git.clone() {
        layout.shown.push((PRIVATE_GIT.into(), Content::Private { source, permission: Permission::Writable }));
    }
    Ok(layout)
}
