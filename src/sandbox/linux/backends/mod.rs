//! The Linux backends, and the choice among them. No other file tells one backend from another.

mod bubblewrap;
mod container;
mod container_name;
mod engine_cli;
mod native;
mod openshell;
mod openshell_config;
mod podman;
mod processes;

use super::plan::Plan;
use crate::policy::programs::trusted_program;
use crate::protocol::state::Backend as BackendName;
use crate::protocol::{Code, Result};
use crate::sandbox::backend::Backend;
use crate::sandbox::spec::{Spec, no_sessions};
use crate::services::budget::StartBudget;
use bubblewrap::Bubblewrap;
use native::Native;
use openshell::Openshell;
use podman::Podman;
use serde::{Deserialize, Serialize};

/// A backend in a form that can be sent to the monitor.
#[derive(Serialize, Deserialize)]
pub enum AnyBackend {
    Native(Native),
    Bubblewrap(Bubblewrap),
    Podman(Box<Podman>),
    Openshell(Box<Openshell>),
}

impl AnyBackend {
    pub fn as_backend(&self) -> &dyn Backend<Plan> {
        match self {
            Self::Native(native) => native,
            Self::Bubblewrap(bubblewrap) => bubblewrap,
            Self::Podman(podman) => podman.as_ref(),
            Self::Openshell(openshell) => openshell.as_ref(),
        }
    }
}

/// The backend that `spec` asks for, checked to be usable and with its image at hand.
pub fn choose(spec: &Spec<'_>, budget: StartBudget<'_>) -> Result<AnyBackend> {
    let (request, user) = (spec.backend, spec.user);
    let Some(image) = request.image else {
        return match request.name {
            BackendName::Auto | BackendName::Native => Ok(AnyBackend::Native(Native)),
            BackendName::Bwrap => Bubblewrap::find(user).map(AnyBackend::Bubblewrap),
            BackendName::Seatbelt => Err(no_sessions()),
            name => Err(Code::SchemaInvalid.with(format_args!("`backend: {name}` needs an `image`"))),
        };
    };
    let is_openshell = match request.name {
        BackendName::Auto => trusted_program("openshell", user.env, user.untrusted).is_some(),
        name => name == BackendName::Openshell,
    };
    if is_openshell {
        Ok(AnyBackend::Openshell(Openshell::probe(image, request.owner, user, budget)?.into()))
    } else {
        Ok(AnyBackend::Podman(Podman::probe(image, request.owner, user, budget)?.into()))
    }
}

/// What to try when the host refuses namespaces to the first choice. It provides the same, so the plan still holds.
/// A backend that was asked for by name has no fallback, and neither has an image.
pub fn fallback(spec: &Spec<'_>) -> Option<AnyBackend> {
    if spec.backend.name != BackendName::Auto || spec.backend.image.is_some() {
        return None;
    }
    Bubblewrap::find(spec.user).ok().map(AnyBackend::Bubblewrap)
}
