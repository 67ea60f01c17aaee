//! Rootless Podman, through its command line.

use super::Findings;
use super::name::Name;
use super::program::{Program, Step, version_in};
use crate::policy::image::PinnedImage;
use crate::protocol::control::Env;
use crate::protocol::status::Protection;
use crate::protocol::text::count;
use crate::protocol::{Code, Result};
use crate::sandbox::plan::{HOSTNAME, Plan, RUNNER, Wall};
use crate::services::budget::StartBudget;
use crate::sys::subprocess;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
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
    program: Program,
    image: PinnedImage,
    stored: Stored,
    pub controllers: Vec<String>,
}

/// An image in Podman's store.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Stored {
    id: String,
    repo_digests: Vec<String>,
    config: Value,
}

#[derive(Deserialize)]
struct Info {
    host: Host,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Host {
    security: Security,
    service_is_remote: bool,
    cgroup_controllers: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Security {
    rootless: bool,
}

impl Podman {
    pub fn probe(image: PinnedImage, env: &Env, untrusted: &[PathBuf], budget: StartBudget<'_>) -> Result<Self> {
        let install = format!("install Podman {OLDEST} or later, or take `image` out of config.json");
        let missing = || Code::PodmanMissing.with("there is no `podman` on PATH").fix(&install);
        let program = Program::find("podman", env, untrusted).ok_or_else(missing)?;

        let step = Step { verb: "--version", fault: DOWN, budget };
        let output = program.ask(&step, &[])?;
        let version = version_in(&output, "podman").ok_or_else(|| program.garbled(&step, output.as_bytes()))?;
        if version.split('.').next().and_then(|major| major.parse().ok()) < Some(OLDEST) {
            return Err(Code::PodmanUnsupportedVersion.with(format_args!("it is {version}")).fix(install));
        }

        // Asking Podman anything more as root would have it set up the host's own store.
        let rootful =
            || Code::PodmanRootful.with("Realm uses only rootless Podman").fix("run Realm as an ordinary user");
        if rustix::process::geteuid().is_root() {
            return Err(rootful());
        }
        let step = Step { verb: "info", fault: DOWN, budget };
        let Info { host } = program.parse(&step, program.ask(&step, &["--format=json"])?.as_bytes())?;
        if !host.security.rootless {
            return Err(rootful());
        } else if host.service_is_remote {
            let error =
                Code::UnsupportedSetting.with("Podman is a client of a service, and cannot pass on a descriptor");
            return Err(error.fix("unset CONTAINER_HOST and CONTAINER_CONNECTION, and `remote` in containers.conf"));
        }
        let stored = fetch(&program, &image, budget)?;
        Ok(Self { program, image, stored, controllers: host.cgroup_controllers.unwrap_or_default() })
    }

    pub fn list(&self, label: &str, budget: StartBudget<'_>) -> Result<Vec<String>> {
        let step = Step { verb: "ps", fault: DOWN, budget };
        let names = self.program.ask(&step, &["--all", "--format={{.Names}}", &format!("--filter=label={label}")])?;
        Ok(names.lines().map(Into::into).collect())
    }

    pub fn remove(&self, name: &Name, budget: StartBudget<'_>) -> Result<()> {
        let step = Step { verb: "rm", fault: Code::CleanupFailed, budget };
        self.program.ask(&step, &["--force", "--ignore", "--time=0", &name.to_string()]).map(drop)
    }

    pub fn start(
        &self,
        name: &Name,
        labels: &[String],
        plan: &Plan,
        channel: OwnedFd,
        budget: StartBudget<'_>,
    ) -> Result<()> {
        let step = Step { verb: "run", fault: Code::SandboxStartFailed, budget };
        let mut command = self.program.command(&step);
        command.arg(format!("--name={name}")).args(labels.iter().map(|label| format!("--label={label}")));
        command.args(FLAGS.concat()).args(flags(plan)?).args(["--", self.image.as_str(), "runner", "inherit"]);
        subprocess::pass_as_third(&mut command, channel);
        self.program.work(&step, &mut command, &|_| "starting the container".into())
    }

    pub fn inspect(&self, name: &Name, runner: Pid, budget: StartBudget<'_>) -> Result<Findings> {
        let step = Step { verb: "container inspect", fault: Code::VerificationFailed, budget };
        let [found]: [Value; 1] =
            self.program.parse(&step, self.program.ask(&step, &[&name.to_string()])?.as_bytes())?;
        let missing = shortfalls(&found, &self.stored.id, runner);
        if !missing.is_empty() {
            let error = Code::VerificationFailed.with(format_args!("Podman reports: {}", missing.join(", ")));
            return Err(error.fix("look for such a default in containers.conf"));
        }
        let assignments = self.stored.config["Env"].as_array().into_iter().flatten().filter_map(Value::as_str);
        Ok(Findings {
            protections: vec![
                Protection::enforced("pinned-image", format!("Podman reports {}", self.image.digest())),
                Protection::enforced("rootless-container", "Podman reports no privilege, device, volume or network"),
            ],

            variables: assignments.filter_map(|text| text.split_once('=')).map(|(a, b)| (a.into(), b.into())).collect(),
        })
    }
}

/// The image as the store has it, pulled if need be.
fn fetch(program: &Program, image: &PinnedImage, budget: StartBudget<'_>) -> Result<Stored> {
    let step = Step { verb: "image inspect", fault: DOWN, budget };
    let mut found = program.try_asking(&step, &[image.as_str()])?;
    if !found.status.success() {
        let (pull, begun) = (Step { verb: "pull", fault: Code::SandboxStartFailed, budget }, Instant::now());
        program.work(&pull, program.command(&pull).arg(image.as_str()), &|stderr| {
            let layers = stderr.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"Copying blob")).count();
            format!("pulling {}: {} begun, {} s", image.name(), count(layers, "layer"), begun.elapsed().as_secs())
        })?;
        found.stdout = program.ask(&step, &[image.as_str()])?.into();
    }
    let [stored]: [Stored; 1] = program.parse(&step, &found.stdout)?;
    match stored.repo_digests.iter().any(|known| known.ends_with(image.digest())) {
        true => Ok(stored),
        false => Err(Code::VerificationFailed.with("Podman's image does not have the digest that was asked for")),
    }
}

fn flags(plan: &Plan) -> Result<Vec<String>> {
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    // The value is read as a line of CSV.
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
    for wall in &plan.walls {
        words.extend(match wall {
            Wall::Network => vec!["--network=none".into()],
            Wall::Ipc => vec!["--ipc=private".into()],
            Wall::Uts => vec!["--uts=private".into(), format!("--hostname={HOSTNAME}")],
            Wall::Cgroup => vec!["--cgroupns=private".into()],
            Wall::NoCapabilities => vec!["--cap-drop=all".into()],
        });
    }
    let limit = |controller| plan.cgroup.as_ref()?.limit(controller);
    words
        .extend(limit("memory").iter().flat_map(|bytes| ["memory", "memory-swap"].map(|of| format!("--{of}={bytes}"))));
    if let Some((quota, period)) = limit("cpu").and_then(|share| share.split_once(' ')) {
        words.extend([format!("--cpu-quota={quota}"), format!("--cpu-period={period}")]);
    }
    // Podman has a limit of its own by default.
    words.push(format!("--pids-limit={}", limit("pids").unwrap_or("0")));
    Ok(words)
}

/// Each way in which Podman's description of a container differs from what was asked for.
fn shortfalls(found: &Value, image_id: &str, runner: Pid) -> Vec<&'static str> {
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
