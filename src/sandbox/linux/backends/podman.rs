//! The Podman backend: a rootless container, through Podman's command line. The only volume is the runner, because
//! Podman would follow symlinks in paths that an agent can write. Realm adds every other mount from outside.

use super::container::{Container, ContainerEngine, owner_label, silent_runner};
use super::container_name::ContainerName;
use super::engine_cli::{EngineCall, EngineCli, version_in};
use super::processes::await_runner;
use crate::policy::dirs::Dirs;
use crate::policy::image::PinnedImage;
use crate::protocol::state::Backend as BackendName;
use crate::protocol::status::Protection;
use crate::protocol::text::count;
use crate::protocol::{Code, Result};
use crate::sandbox::backend::{
    Backend, Inspection, Instance, Provisions, RunnerChannel, StandardFolders, SystemSource,
};
use crate::sandbox::linux::cgroup::{CPU_PERIOD, Controller, cpu_quota};
use crate::sandbox::linux::namespaces::Namespaces;
use crate::sandbox::linux::plan::{Isolation, Plan};
use crate::sandbox::paths::{HOSTNAME, RUNNER};
use crate::sandbox::spec::UserContext;
use crate::services::budget::StartBudget;
use crate::sys::subprocess;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::os::fd::OwnedFd;
use std::time::Instant;

const OLDEST: u32 = 5;
const DOWN: Code = Code::PodmanMachineDown;

/// Each of these overrides whatever containers.conf or the image says.
const FLAGS: &[&[&str]] = &[
    // Podman's own process ends at once, and the container goes when the runner does.
    &["--detach", "--rm", "--restart=no", "--pull=never", "--log-driver=none", "--sdnotify=ignore"],
    &["--read-only", "--read-only-tmpfs=false", "--image-volume=ignore", "--no-hosts"],
    // The user keeps their own ids, so files belong to them on both sides.
    &["--userns=keep-id", "--pid=private", "--security-opt=no-new-privileges"],
    // SELinux would keep the container from the workspace unless that were relabelled, which changes the user's files.
    &["--security-opt=label=disable"],
    // Nothing but the runner is started. A health check would run outside its restrictions.
    &["--init=false", "--systemd=false", "--no-healthcheck", "--workdir=/"],
    &["--unsetenv-all", "--env-host=false", "--http-proxy=false"],
    // The runner's channel.
    &["--preserve-fds=1"],
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Podman {
    cli: EngineCli,
    image: PinnedImage,
    stored: StoredImage,
    /// The cgroup controllers with which it can limit a container.
    controllers: Vec<String>,
    owner_label: String,
}

/// An image in Podman's store.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StoredImage {
    id: String,
    repo_digests: Vec<String>,
    config: Value,
}

#[derive(Deserialize)]
struct PodmanInfo {
    host: HostInfo,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HostInfo {
    security: Security,
    service_is_remote: bool,
    cgroup_controllers: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Security {
    rootless: bool,
}

impl Podman {
    /// Checks that Podman is recent, rootless and local, and that it has the image.
    pub fn probe(image: &PinnedImage, owner: &Dirs, user: UserContext<'_>, budget: StartBudget<'_>) -> Result<Self> {
        let install = format!("install Podman {OLDEST} or later, or take `image` out of config.json");
        let missing = || Code::PodmanMissing.with("there is no `podman` on PATH").fix(&install);
        let cli = EngineCli::find("podman", user).ok_or_else(missing)?;

        let call = EngineCall { verb: "--version", code: DOWN, budget };
        let output = cli.query(&call, &[])?;
        let version = version_in(&output, "podman").ok_or_else(|| cli.garbled(&call, output.as_bytes()))?;
        if version.split('.').next().and_then(|major| major.parse().ok()) < Some(OLDEST) {
            return Err(Code::PodmanUnsupportedVersion.with(format_args!("it is {version}")).fix(install));
        }

        // Asking Podman anything more as root would have it set up the host's own store.
        let rootful =
            || Code::PodmanRootful.with("Realm uses only rootless Podman").fix("run Realm as an ordinary user");
        if rustix::process::geteuid().is_root() {
            return Err(rootful());
        }
        let call = EngineCall { verb: "info", code: DOWN, budget };
        let PodmanInfo { host } = cli.parse(&call, cli.query(&call, &["--format=json"])?.as_bytes())?;
        if !host.security.rootless {
            return Err(rootful());
        } else if host.service_is_remote {
            let error =
                Code::UnsupportedSetting.with("Podman is a client of a service, and cannot pass on a descriptor");
            return Err(error.fix("unset CONTAINER_HOST and CONTAINER_CONNECTION, and `remote` in containers.conf"));
        }
        let stored = fetch(&cli, image, budget)?;
        let controllers = host.cgroup_controllers.unwrap_or_default();
        Ok(Self { cli, image: image.clone(), stored, controllers, owner_label: owner_label(owner) })
    }

    fn run_container(
        &self,
        container: &Container,
        plan: &Plan,
        channel: OwnedFd,
        budget: StartBudget<'_>,
    ) -> Result<()> {
        let call = EngineCall { verb: "run", code: Code::SandboxStartFailed, budget };
        let mut command = self.cli.command(&call);
        command.arg(format!("--name={}", container.name));
        command.args([&self.owner_label, &container.session_label()].map(|label| format!("--label={label}")));
        command.args(FLAGS.concat()).args(flags(plan)?).args(["--", self.image.as_str(), "runner", "inherit"]);
        subprocess::pass_as_third(&mut command, channel);
        self.cli.run_long(&call, &mut command, &|_| "starting the container".into())
    }

    /// Checks what Podman says of the container against what was asked for.
    fn inspect(&self, name: &ContainerName, runner: Pid, budget: StartBudget<'_>) -> Result<Inspection> {
        let call = EngineCall { verb: "container inspect", code: Code::VerificationFailed, budget };
        let output = self.cli.query(&call, &[&name.to_string()])?;
        let [found]: [Value; 1] = self.cli.parse(&call, output.as_bytes())?;
        let differences = differences(&found, &self.stored.id, runner);
        if !differences.is_empty() {
            let error = Code::VerificationFailed.with(format_args!("Podman reports: {}", differences.join(", ")));
            return Err(error.fix("look for such a default in containers.conf"));
        }
        let protections = vec![
            Protection::enforced("pinned-image", format!("Podman reports {}", self.image.digest())),
            Protection::enforced("rootless-container", "Podman reports no privilege, device, volume or network"),
        ];
        Ok(Inspection { protections, image_variables: self.stored.variables() })
    }
}

impl Backend<Plan> for Podman {
    fn name(&self) -> BackendName {
        BackendName::Podman
    }

    fn provides(&self) -> Provisions {
        Provisions {
            system: SystemSource::Image,
            makes_first: vec![StandardFolders::Processes],
            occupies: Vec::new(),
            limits: Some(self.controllers.clone()),
            supervisor: None,
        }
    }

    fn start(&self, plan: &Plan, channel: RunnerChannel<'_>, budget: StartBudget<'_>) -> Result<Instance> {
        let container = Container::reserve(Box::new(self.clone()), &self.owner_label, budget)?;
        self.run_container(&container, plan, channel.theirs, budget)?;
        let runner = await_runner(channel.ours, silent_runner())?;
        let namespaces = Namespaces::open(runner.pid)?;
        let inspection = self.inspect(&container.name, runner.pid, budget)?;
        namespaces.complete(plan)?;
        let teardown = Box::new((runner.process, container));
        Ok(Instance { runner: runner.pid, network: runner.network, inspection, teardown })
    }
}

impl ContainerEngine for Podman {
    fn list(&self, label: &str, budget: StartBudget<'_>) -> Result<Vec<String>> {
        let call = EngineCall { verb: "ps", code: DOWN, budget };
        let names = self.cli.query(&call, &["--all", "--format={{.Names}}", &format!("--filter=label={label}")])?;
        Ok(names.lines().map(Into::into).collect())
    }

    fn remove(&self, name: &ContainerName, budget: StartBudget<'_>) -> Result<()> {
        let call = EngineCall { verb: "rm", code: Code::CleanupFailed, budget };
        self.cli.query(&call, &["--force", "--ignore", "--time=0", &name.to_string()]).map(drop)
    }
}

impl StoredImage {
    fn variables(&self) -> Vec<(String, String)> {
        let assignments = self.config["Env"].as_array().into_iter().flatten().filter_map(Value::as_str);
        assignments.filter_map(|text| text.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect()
    }
}

/// The image as the store has it, pulled if need be.
fn fetch(cli: &EngineCli, image: &PinnedImage, budget: StartBudget<'_>) -> Result<StoredImage> {
    let call = EngineCall { verb: "image inspect", code: DOWN, budget };
    let mut found = cli.query_unchecked(&call, &[image.as_str()])?;
    if !found.status.success() {
        let (pull, begun) = (EngineCall { verb: "pull", code: Code::SandboxStartFailed, budget }, Instant::now());
        cli.run_long(&pull, cli.command(&pull).arg(image.as_str()), &|stderr| {
            let layers = stderr.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"Copying blob")).count();
            format!("pulling {}: {} begun, {} s", image.name(), count(layers, "layer"), begun.elapsed().as_secs())
        })?;
        found.stdout = cli.query(&call, &[image.as_str()])?.into();
    }
    let [stored]: [StoredImage; 1] = cli.parse(&call, &found.stdout)?;
    if !stored.repo_digests.iter().any(|known| known.ends_with(image.digest())) {
        return Err(Code::VerificationFailed.with("Podman's image does not have the digest that was asked for"));
    }
    Ok(stored)
}

/// The flags that depend on the plan.
fn flags(plan: &Plan) -> Result<Vec<String>> {
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    // Podman reads the value of `--mount` as a line of CSV.
    let source = plan.executable()?.replace('"', "\"\"");
    let mut words = vec![
        format!("--user={user}:{group}"),
        format!(
            "--passwd-entry=$USERNAME:*:$UID:$GID::{}:/bin/sh",
            plan.home.to_string_lossy().replace([':', '\n'], "_")
        ),
        format!("--mount=type=bind,\"source={source}\",destination={RUNNER},ro=true"),
        format!("--entrypoint={RUNNER}"),
    ];
    for isolation in &plan.isolation {
        words.extend(match isolation {
            Isolation::NetworkNamespace => vec!["--network=none".into()],
            Isolation::IpcNamespace => vec!["--ipc=private".into()],
            Isolation::UtsNamespace => vec!["--uts=private".into(), format!("--hostname={HOSTNAME}")],
            Isolation::CgroupNamespace => vec!["--cgroupns=private".into()],
            Isolation::NoCapabilities => vec!["--cap-drop=all".into()],
        });
    }
    let limit = |controller| plan.cgroup.as_ref()?.limit(controller);
    if let Some(bytes) = limit(Controller::Memory) {
        words.extend([format!("--memory={bytes}"), format!("--memory-swap={bytes}")]);
    }
    if let Some(quota) = limit(Controller::Cpu).map(cpu_quota) {
        words.extend([format!("--cpu-quota={quota}"), format!("--cpu-period={CPU_PERIOD}")]);
    }
    // Podman has a limit of its own by default. Only -1 lifts it: from runc 1.4, 0 allows a single process.
    words.push(format!("--pids-limit={}", limit(Controller::Pids).map_or("-1".into(), |tasks| tasks.to_string())));
    Ok(words)
}

/// Each way in which Podman's description of a container differs from what was asked for.
fn differences(found: &Value, image_id: &str, runner: Pid) -> Vec<&'static str> {
    let (host, list) = (&found["HostConfig"], |value: &Value| value.as_array().cloned().unwrap_or_default());
    let is_runner = |mount: &Value| mount["Destination"] == RUNNER && mount["RW"] == false;
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    let checks = [
        (found["State"]["Pid"] == runner.as_raw_pid(), "another first process"),
        (found["Image"] == image_id, "another image"),
        (found["Config"]["User"] == format!("{user}:{group}"), "another user"),
        (host["Privileged"] == false, "a privileged container"),
        (host["ReadonlyRootfs"] == true, "a writable root"),
        (list(&found["EffectiveCaps"]).is_empty() && list(&found["BoundingCaps"]).is_empty(), "capabilities"),
        (list(&host["SecurityOpt"]).contains(&json!("no-new-privileges")), "new privileges"),
        (host["NetworkMode"] == "none", "a network"),
        (list(&host["Devices"]).is_empty(), "a device"),
        (list(&found["Mounts"]).iter().all(is_runner), "a volume"),
    ];
    checks.into_iter().filter(|(holds, _)| !holds).map(|(_, fault)| fault).collect()
}
