//! The OpenShell backend: a gateway on this host with its Podman driver, through the `openshell` command line.
//!
//! `sandbox exec` reads all of its input before it starts a command, so it cannot carry the runner's channel. Instead
//! the monitor listens on a Unix socket that is mounted into the sandbox, and removes it before any command runs.

use super::container::{Container, ContainerEngine, owner_label, silent_runner};
use super::container_name::ContainerName;
use super::engine_cli::{EngineCall, EngineCli, version_in};
use super::openshell_config;
use super::processes::{KillOnDrop, await_runner};
use crate::policy::dirs::Dirs;
use crate::policy::image::PinnedImage;
use crate::policy::resolve::real;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::{GuestHello, MAX_RUNNER_FRAME};
use crate::protocol::state::Backend as BackendName;
use crate::protocol::status::Protection;
use crate::protocol::{Code, Result};
use crate::sandbox::backend::{
    Backend, Inspection, Instance, Provisions, RunnerChannel, StandardFolders, SystemSource,
};
use crate::sandbox::linux::namespaces::Namespaces;
use crate::sandbox::linux::plan::Plan;
use crate::sandbox::paths::RUNNER;
use crate::sandbox::spec::UserContext;
use crate::services::budget::StartBudget;
use crate::sys::channel::Channel;
use crate::sys::dir::{self, Dir};
use crate::sys::process::{first_of_namespace, pid_namespace};
use crate::sys::subprocess;
use rustix::process::{Pid, PidfdFlags};
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Instant;

/// Its flags and its policy's keys change from one release to the next.
/// The releases whose command line Realm knows: those of this series, from this patch on.
const SERIES: &str = "0.1.";
const FIRST_PATCH: u32 = 2;
const FAILED: Code = Code::OpenshellStartFailed;
const SOCKET_NAME: &str = "socket";
const GATEWAY_FIX: &str =
    "the gateway must run on this host as you, with the settings in the manual's page on backends";

#[derive(Clone, Serialize, Deserialize)]
pub struct Openshell {
    cli: EngineCli,
    image: PinnedImage,
    /// Each sandbox has a folder in here, for its policy and the monitor's socket.
    runtime: PathBuf,
    owner_label: String,
}

impl Backend<Plan> for Openshell {
    fn name(&self) -> BackendName {
        BackendName::Openshell
    }

    fn provides(&self) -> Provisions {
        use StandardFolders::{Devices, NameService, Processes, Runtime, Temporary};
        Provisions {
            system: SystemSource::Image,
            makes_first: vec![Processes, Temporary],
            occupies: vec![Runtime, Devices, NameService],
            limits: Some(vec!["cpu".into(), "memory".into()]),
            supervisor: Some("OpenShell".into()),
        }
    }

    fn start(&self, plan: &Plan, channel: RunnerChannel<'_>, budget: StartBudget<'_>) -> Result<Instance> {
        let container = Container::reserve(Box::new(self.clone()), &self.owner_label, budget)?;
        let socket_folder = self.folder_of(&container.name).join("monitor");
        let listener = listen_in(&socket_folder).or_code(FAILED, "make the monitor's socket")?;

        // The sandbox's main process ends when its connection closes, so the sandbox cannot outlive a killed monitor.
        self.create(&container, plan, &socket_folder, budget)?;
        let main_process = accept(&listener, None, budget)?;
        // Deleting a sandbox does not wait for its processes to go, but killing the first one does.
        let first = first_of_namespace(main_process.pid).or_code(FAILED, "find the sandbox's first process")?;
        let first = KillOnDrop(first);

        // OpenShell starts the runner through a shell, which must find the guards in place.
        Namespaces::open(main_process.pid)?.amend(&plan.remainder())?;

        let exec = self.exec_runner(&container.name, budget)?;
        let exec_exit = rustix::process::pidfd_open(Pid::from_child(&exec.0), PidfdFlags::empty());
        let mut guest = accept(&listener, Some(exec_exit.or_code(FAILED, "watch a process")?.as_fd()), budget)?;
        let deadline = Instant::now() + INTERNAL_STEP;
        guest.channel.send_by(&(), vec![channel.theirs], deadline).or_code(FAILED, "pass the channel")?;
        std::fs::remove_file(socket_folder.join(SOCKET_NAME)).or_code(FAILED, "remove the monitor's socket")?;

        let runner = await_runner(channel.ours, silent_runner())?;
        let created = pid_namespace(main_process.pid).ok();
        if created.is_none() || created != pid_namespace(runner.pid).ok() {
            return Err(Code::VerificationFailed.with("the runner is not in the sandbox that was created for it"));
        }

        let why = "the gateway is given the digest, and does not report what it started";
        let mut inspection = Inspection::default();
        inspection.protections.push(Protection::unavailable("pinned-image", why));
        if let Some(path) = guest.hello.search_path {
            inspection.image_variables.push(("PATH".into(), path));
        }
        let teardown = Box::new((runner.process, first, exec, main_process.channel, container));
        Ok(Instance { runner: runner.pid, network: runner.network, inspection, teardown })
    }
}

impl Openshell {
    /// Checks that `openshell` is a version whose command line Realm knows.
    pub fn probe(image: &PinnedImage, owner: &Dirs, user: UserContext<'_>, budget: StartBudget<'_>) -> Result<Self> {
        let known = format!("{SERIES}{FIRST_PATCH} or a later {SERIES}x");
        let install = format!("install OpenShell {known}, or set `backend` to `podman` in config.json");
        let missing = || Code::OpenshellMissing.with("there is no `openshell` on PATH").fix(&install);
        let cli = EngineCli::find("openshell", user).ok_or_else(missing)?;

        let call = EngineCall { verb: "--version", code: FAILED, budget };
        let output = cli.query(&call, &[])?;
        let version = version_in(&output, "openshell").ok_or_else(|| cli.garbled(&call, output.as_bytes()))?;
        let patch =
            version.strip_prefix(SERIES).and_then(|rest| rest.split(['-', '+', '.']).next()?.parse::<u32>().ok());
        if patch < Some(FIRST_PATCH) {
            let fault = format!("it is {version}, and Realm speaks {known}");
            return Err(Code::OpenshellUnsupportedVersion.with(fault).fix(install));
        }
        Ok(Self { cli, image: image.clone(), runtime: real(&owner.runtime), owner_label: owner_label(owner) })
    }

    fn folder_of(&self, name: &ContainerName) -> PathBuf {
        self.runtime.join(name.to_string())
    }

    /// Creates the sandbox, and checks that the gateway lists it, and nothing else, under its label.
    fn create(&self, container: &Container, plan: &Plan, socket_folder: &Path, budget: StartBudget<'_>) -> Result<()> {
        let (name, label) = (container.name.to_string(), container.session_label());
        let policy_file = self.folder_of(&container.name).join("policy.json");
        let policy = openshell_config::policy(plan)?.to_string();
        dir::write_private(&policy_file, policy.as_bytes()).or_code(FAILED, "write the sandbox's policy")?;

        let call = EngineCall { verb: "sandbox create", code: FAILED, budget };
        let mut command = self.cli.command(&call);
        command.args(["--name", &name, "--from", self.image.as_str(), "--policy"]).arg(policy_file);
        command.args(["--label", &self.owner_label, "--label", &label]).args(openshell_config::limit_flags(plan));
        command.args(["--driver-config-json", &openshell_config::driver_config(plan, socket_folder).to_string()]);
        command.args(["--no-auto-providers", "--no-tty", "--detach", "--", RUNNER, "runner", "keep-alive"]);
        self.cli.run_long(&call, &mut command, &|_| "creating the OpenShell sandbox".into())?;

        match self.list(&label, budget)?.as_slice() {
            [found] if *found == name => Ok(()),
            [] | [_] => Err(FAILED.with("the gateway does not list the sandbox under its label")),
            _ => {
                let error = Code::OpenshellLabelAmbiguous.with(&label);
                Err(error.fix(format_args!("see `openshell sandbox list --selector {label}`")))
            }
        }
    }

    fn exec_runner(&self, name: &ContainerName, budget: StartBudget<'_>) -> Result<ExecClient> {
        let call = EngineCall { verb: "sandbox exec", code: FAILED, budget };
        let mut command = self.cli.command(&call);
        command.args(["--name", &name.to_string(), "--no-tty", "--no-login-shell", "--", RUNNER, "runner", "connect"]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        subprocess::start(&mut command).map(ExecClient).map_err(|_| self.cli.fault(&call, "could not be run"))
    }
}

impl ContainerEngine for Openshell {
    fn list(&self, label: &str, budget: StartBudget<'_>) -> Result<Vec<String>> {
        let call = EngineCall { verb: "sandbox list", code: FAILED, budget };
        let output = self.cli.query(&call, &["--selector", label, "--names"])?;
        let names: Vec<String> = output.lines().filter(|line| !line.is_empty()).map(Into::into).collect();
        let is_name = |line: &String| line.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c));
        if names.iter().all(is_name) { Ok(names) } else { Err(self.cli.garbled(&call, output.as_bytes())) }
    }

    fn remove(&self, name: &ContainerName, budget: StartBudget<'_>) -> Result<()> {
        let call = EngineCall { verb: "sandbox delete", code: Code::CleanupFailed, budget };
        let deleted = self.cli.query(&call, &[&name.to_string()]);
        dir::remove_tree(&self.folder_of(name)).or_code(Code::CleanupFailed, "remove the monitor's socket")?;
        deleted.map(drop)
    }
}

/// The `openshell sandbox exec` process, which lasts as long as the runner. Dropping it ends it.
struct ExecClient(Child);

impl Drop for ExecClient {
    fn drop(&mut self) {
        subprocess::end(&mut self.0);
    }
}

/// A process in the sandbox that has connected to the monitor's socket.
struct Guest {
    channel: Channel,
    pid: Pid,
    hello: GuestHello,
}

fn listen_in(folder: &Path) -> io::Result<UnixListener> {
    dir::make_private(folder)?;
    // The folder's own path may be too long for a socket address.
    let folder = Dir::open(folder)?;
    UnixListener::bind(folder.proc_path().join(SOCKET_NAME))
}

/// Waits for a process of the sandbox to connect. It gives up early if the pidfd `starter` shows an exit.
fn accept(listener: &UnixListener, starter: Option<BorrowedFd<'_>>, budget: StartBudget<'_>) -> Result<Guest> {
    let deadline = Instant::now() + INTERNAL_STEP;
    let absent = || FAILED.with("the runner did not start in the sandbox").fix(GATEWAY_FIX);
    let fds: Vec<_> = [listener.as_fd()].into_iter().chain(starter).collect();
    match (StartBudget { deadline, ..budget }).wait_for(&fds, "waiting for the runner") {
        Ok(0) => {}
        Err(error) if error.code == Code::Cancelled => return Err(error),
        _ => return Err(absent()),
    }
    let (stream, _) = listener.accept().map_err(|_| absent())?;
    let peer = rustix::net::sockopt::socket_peercred(&stream).map_err(|_| absent())?;
    if peer.uid != rustix::process::geteuid() {
        return Err(FAILED.with("the sandbox runs as another user").fix(GATEWAY_FIX));
    }
    let mut channel = Channel::new(stream).accepting_at_most(MAX_RUNNER_FRAME);
    let (hello, _) = channel.receive_by(Some(deadline)).map_err(|_| absent())?;
    Ok(Guest { channel, pid: peer.pid, hello })
}
