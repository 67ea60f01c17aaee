//! What Podman and OpenShell have in common: labelled containers, which are removed even after a crash.

use super::container_name::ContainerName;
use crate::policy::dirs::Dirs;
use crate::policy::resolve::real;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::text::sha256;
use crate::protocol::{Code, Error, Result};
use crate::services::budget::StartBudget;
use crate::services::log;
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

pub trait ContainerEngine {
    /// The names of the containers that have `label`, which is spelt `key=value`.
    fn list(&self, label: &str, budget: StartBudget<'_>) -> Result<Vec<String>>;
    fn remove(&self, name: &ContainerName, budget: StartBudget<'_>) -> Result<()>;
}

/// The label that tells one state folder's containers from any other's.
pub fn owner_label(owner: &Dirs) -> String {
    format!("realm.owner={}", &sha256(real(&owner.state).as_os_str().as_bytes())[..20])
}

/// The name of this monitor's container. Dropping it removes the container, however far its start had got.
pub struct Container {
    engine: Box<dyn ContainerEngine>,
    pub name: ContainerName,
}

impl Container {
    /// First removes the containers with `owner_label` whose monitor has gone.
    pub fn reserve(engine: Box<dyn ContainerEngine>, owner_label: &str, budget: StartBudget<'_>) -> Result<Self> {
        for listed in engine.list(owner_label, budget)? {
            // An orphan that cannot be removed is no reason to refuse a new container.
            if let Some(orphan) = ContainerName::parse(&listed).filter(|name| !name.has_live_monitor())
                && let Err(error) = engine.remove(&orphan, budget)
            {
                log::error(&error);
            }
        }
        let name = ContainerName::of(rustix::process::getpid());
        Ok(Self { engine, name: name.or_code(Code::SandboxStartFailed, "name the container")? })
    }

    /// The label that this container alone has.
    pub fn session_label(&self) -> String {
        format!("realm.session={}", self.name)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if let Err(error) = self.engine.remove(&self.name, StartBudget::until(Instant::now() + INTERNAL_STEP)) {
            let fault = format!("{} is left for the next start: {}", self.name, error.summary());
            log::error(&Code::CleanupFailed.with(fault));
        }
    }
}

/// The error for a runner that never greets from inside a container.
pub fn silent_runner() -> Error {
    if cfg!(target_feature = "crt-static") {
        return Code::SandboxStartFailed.with("the runner did not start");
    }
    Code::SandboxStartFailed
        .with("the runner did not start, and this build of it needs the host's C library")
        .fix("install a static build of Realm, such as a release")
}
