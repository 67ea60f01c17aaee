//! The `Backend` trait: what creates a sandbox and starts the runner in it.

use crate::protocol::Result;
use crate::protocol::state::Backend as BackendName;
use crate::protocol::status::Protection;
use crate::services::budget::StartBudget;
use crate::sys::channel::Channel;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::os::fd::OwnedFd;

/// `Plan` is the operating system's own description of a sandbox, which all of its backends share.
pub trait Backend<Plan> {
    fn name(&self) -> BackendName;

    /// The planner and the verifier go by this, and never by the backend's name.
    fn provides(&self) -> Provisions;

    /// Builds all of `plan`, and returns once the runner has greeted and is waiting for its `Setup`.
    fn start(&self, plan: &Plan, channel: RunnerChannel<'_>, budget: StartBudget<'_>) -> Result<Instance>;
}

/// What a backend brings to a sandbox by itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provisions {
    pub system: SystemSource,
    /// The standard folders that it makes before the runner starts. Realm adds the others.
    pub makes_first: Vec<StandardFolders>,
    /// The standard folders in which it has files of its own, and which Realm therefore leaves alone.
    pub occupies: Vec<StandardFolders>,
    /// The resources that it can limit, of `memory`, `pids` and `cpu`. `None` leaves all limits to Realm.
    pub limits: Option<Vec<String>>,
    /// The name of a program that supervises the runner. Such a program brings its own system call filter, reads the
    /// runner's memory, and leaves the image writable as a mount.
    pub supervisor: Option<String>,
}

impl Provisions {
    /// For a backend that only isolates processes, and has no image.
    pub fn on_host() -> Self {
        use StandardFolders::{Processes, Realm, Runtime};
        Self {
            system: SystemSource::Host,
            makes_first: vec![Processes, Runtime, Realm],
            occupies: Vec::new(),
            limits: None,
            supervisor: None,
        }
    }
}

/// Where the system folders and their programs come from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SystemSource {
    Host,
    Image,
}

/// The groups of files that every sandbox has its own of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StandardFolders {
    /// `/proc`
    Processes,
    /// `/run`
    Runtime,
    /// Realm's own folder, with the runner in it.
    Realm,
    /// `/dev`
    Devices,
    /// `/etc/hosts` and `/etc/resolv.conf`
    NameService,
    /// `/tmp` and its like.
    Temporary,
}

/// The two ends of the channel to the runner.
pub struct RunnerChannel<'a> {
    pub ours: &'a mut Channel,
    pub theirs: OwnedFd,
}

/// A sandbox that a backend has started.
pub struct Instance {
    pub runner: Pid,
    /// The socket over which the runner passes on the commands' connections.
    pub network: OwnedFd,
    pub inspection: Inspection,
    /// Dropping this ends the sandbox, waits until every process in it has gone, and removes what the backend made.
    pub teardown: Box<dyn Any>,
}

/// What a backend reports of the sandbox that it started, beyond what the verifier reads for itself.
#[derive(Default, Serialize, Deserialize)]
pub struct Inspection {
    pub protections: Vec<Protection>,
    /// The environment that the image's programs expect.
    pub image_variables: Vec<(String, String)>,
}
