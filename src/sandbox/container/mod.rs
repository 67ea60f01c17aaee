//! The backends that take the sandbox's root from an image. An engine makes the container and starts the runner in it;
//! the monitor then lays the plan's mounts and guards over it, as on any running sandbox.

mod name;
mod openshell;
mod podman;
mod program;
mod turn;

use super::plan::{Maker, Plan};
use crate::policy::config::Config;
use crate::policy::dirs::Dirs;
use crate::policy::programs::trusted_program;
use crate::policy::resolve::real;
use crate::protocol::control::Env;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::state::Backend;
use crate::protocol::status::Protection;
use crate::protocol::text::sha256;
use crate::protocol::{Code, Result};
use crate::services::budget::StartBudget;
use crate::services::log;
use name::Name;
use openshell::Openshell;
use podman::Podman;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Instant;

pub use openshell::DOOR;
pub use turn::Turn;

/// Its value tells one state folder's containers from any other's.
const OWNER_LABEL: &str = "realm.owner";
/// Its value is the container's name.
const SESSION_LABEL: &str = "realm.session";

/// An engine that has been probed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Engine {
    driver: Driver,
    owner: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Driver {
    Podman(Podman),
    Openshell(Openshell),
}

/// What an engine adds to the report of a sandbox.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub protections: Vec<Protection>,

    /// The environment that the image's programs expect.
    pub variables: Vec<(String, String)>,
}

impl Engine {
    /// The engine that `config` asks for, with its image at hand. `None` when it names no image.
    pub fn prepare(
        config: &Config,
        dirs: &Dirs,
        env: &Env,
        untrusted: &[PathBuf],
        budget: StartBudget<'_>,
    ) -> Result<Option<Self>> {
        let Some(image) = config.image.clone() else { return Ok(None) };
        let is_openshell = match config.backend {
            Backend::Auto => trusted_program("openshell", env, untrusted).is_some(),
            asked => asked == Backend::Openshell,
        };
        let driver = match is_openshell {
            true => Driver::Openshell(Openshell::probe(image, dirs, env, untrusted, budget)?),
            false => Driver::Podman(Podman::probe(image, env, untrusted, budget)?),
        };
        Ok(Some(Self { driver, owner: sha256(real(&dirs.state).as_os_str().as_bytes())[..20].into() }))
    }

    pub fn backend(&self) -> Backend {
        match self.driver {
            Driver::Podman(_) => Backend::Podman,
            Driver::Openshell(_) => Backend::Openshell,
        }
    }

    pub fn maker(&self) -> Maker {
        match self.driver {
            Driver::Podman(_) => Maker::Podman,
            Driver::Openshell(_) => Maker::Openshell,
        }
    }

    /// The cgroup controllers with which it can limit a container.
    pub fn controllers(&self) -> Vec<String> {
        match &self.driver {
            Driver::Podman(podman) => podman.controllers.clone(),
            Driver::Openshell(_) => vec!["cpu".into(), "memory".into()],
        }
    }

    /// Removes this state folder's containers whose monitor has gone.
    fn reap(&self, budget: StartBudget<'_>) -> Result<()> {
        let label = format!("{OWNER_LABEL}={}", self.owner);
        let names = match &self.driver {
            Driver::Podman(podman) => podman.list(&label, budget)?,
            Driver::Openshell(openshell) => openshell.list(&label, budget)?,
        };
        for orphan in names.iter().filter_map(|text| Name::parse(text)).filter(|name| !name.is_kept()) {
            // One that will not go is no reason to refuse a new one.
            self.remove(&orphan, budget).unwrap_or_else(|error| log::error(&error));
        }
        Ok(())
    }

    fn remove(&self, name: &Name, budget: StartBudget<'_>) -> Result<()> {
        match &self.driver {
            Driver::Podman(podman) => podman.remove(name, budget),
            Driver::Openshell(openshell) => openshell.remove(name, budget),
        }
    }
}

/// The container of the monitor that makes this. Dropping it removes the container, however far its start had got.
pub struct Container {
    engine: Engine,
    name: Name,
    /// An OpenShell sandbox lasts as long as this does.
    lease: Option<openshell::Lease>,
}

impl Container {
    pub fn reserve(engine: Engine, budget: StartBudget<'_>) -> Result<Self> {
        engine.reap(budget)?;
        let name = Name::of(rustix::process::getpid()).or_code(Code::SandboxStartFailed, "name the container")?;
        Ok(Self { engine, name, lease: None })
    }

    /// Starts the runner with `channel`. OpenShell first has the plan laid, by `furnish`, around another of its processes.
    pub fn start(
        &mut self,
        plan: &Plan,
        channel: OwnedFd,
        furnish: &dyn Fn(Pid) -> Result<()>,
        budget: StartBudget<'_>,
    ) -> Result<()> {
        let labels = [format!("{OWNER_LABEL}={}", self.engine.owner), format!("{SESSION_LABEL}={}", self.name)];
        match &self.engine.driver {
            Driver::Podman(podman) => podman.start(&self.name, &labels, plan, channel, budget),
            Driver::Openshell(openshell) => {
                self.lease = Some(openshell.start(&self.name, &labels, plan, channel, furnish, budget)?);
                Ok(())
            }
        }
    }

    /// Checks what the engine says of the container against what was asked for.
    pub fn inspect(&self, runner: Pid, budget: StartBudget<'_>) -> Result<Findings> {
        match (&self.engine.driver, &self.lease) {
            (Driver::Podman(podman), _) => podman.inspect(&self.name, runner, budget),
            (Driver::Openshell(_), lease) => lease.as_ref().ok_or(Code::OpenshellStartFailed)?.inspect(runner),
        }
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.lease = None;
        if let Err(error) = self.engine.remove(&self.name, StartBudget::until(Instant::now() + INTERNAL_STEP)) {
            log::error(&Code::CleanupFailed.with(format_args!(
                "{} is left for the next start: {}",
                self.name,
                error.summary()
            )));
        }
    }
}
