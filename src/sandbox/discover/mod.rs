//! Looks at the host to work out a sandbox's `Layout`. Nothing that an agent can write may widen the result.

mod credentials;
mod grants;
mod restrictions;
mod search;
pub mod session;
mod tool_search;
pub mod toolchains;
mod whole_host;

use super::backend::SystemSource;
use super::layout::Layout;
use super::spec::{Spec, Visibility};
use crate::protocol::Result;

pub fn layout(spec: &Spec<'_>, system: SystemSource) -> Result<Layout> {
    match &spec.visibility {
        Visibility::Workspace(request) => session::layout(spec.user, request, system),
        Visibility::Host(request) => whole_host::layout(spec.user, request, system),
    }
}
