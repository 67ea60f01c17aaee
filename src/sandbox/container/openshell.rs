//! An OpenShell gateway on this host, with its Podman driver, through the `openshell` command line.
//!
//! `sandbox exec` reads all of its input before it starts a command, so it cannot carry the runner's channel. The
//! sandbox is given a door instead: a Unix socket that is removed before any command runs.

use super::Findings;
use super::name::Name;
use super::program::{Program, Step, version_in};
use crate::policy::dirs::Dirs;
use crate::policy::image::PinnedImage;
use crate::policy::resolve::real;
use crate::protocol::control::Env;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::{Knock, MAX_RUNNER_FRAME};
use crate::protocol::status::Protection;
use crate::protocol::{Code, Result};
use crate::sandbox::plan::{Access, Kind, Mount, Plan, RUNNER};
use crate::services::budget::StartBudget;
use crate::sys::channel::Channel;
use crate::sys::dir::{self, Dir};
use crate::sys::{self, best_effort, wait};
use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Instant;

/// Its flags and its policy's keys change from one release to the next.
const VERSION: &str = "0.1.2";
const FAILED: Code = Code::OpenshellStartFailed;
const POLICY_PATHS: usize = 256;
/// The socket, as the sandbox sees it.
pub const DOOR: &str = "/run/realm-door/socket";
const GATEWAY_FIX: &str =
    "the gateway must run on this host as you, with the settings in the manual's page on backends";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Openshell {
    program: Program,
    image: PinnedImage,
    /// Each sandbox has a folder in here, for its policy and its door.
    runtime: PathBuf,
}

impl Openshell {
    pub fn probe(
        image: PinnedImage,
        dirs: &Dirs,
        env: &Env,
        untrusted: &[PathBuf],
        budget: StartBudget<'_>,
    ) -> Result<Self> {
        let install = format!("install OpenShell {VERSION}, or set `backend` to `podman` in config.json");
        let missing = || Code::OpenshellMissing.with("there is no `openshell` on PATH").fix(&install);
        let program = Program::find("openshell", env, untrusted).ok_or_else(missing)?;
        let step = Step { verb: "--version", fault: FAILED, budget };
        let output = program.ask(&step, &[])?;
        match version_in(&output, "openshell").ok_or_else(|| program.garbled(&step, output.as_bytes()))? {
            VERSION => Ok(Self { program, image, runtime: real(&dirs.runtime) }),
            other => Err(Code::OpenshellUnsupportedVersion
                .with(format_args!("it is {other}, and Realm speaks {VERSION}"))
                .fix(install)),
        }
    }

    pub fn list(&self, selector: &str, budget: StartBudget<'_>) -> Result<Vec<String>> {
        let step = Step { verb: "sandbox list", fault: FAILED, budget };
        let output = self.program.ask(&step, &["--selector", selector, "--names"])?;
        let is_name = |line: &str| line.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c));
        let names: Vec<String> = output.lines().filter(|line| !line.is_empty()).map(Into::into).collect();
        if names.iter().all(|name| is_name(name)) {
            Ok(names)
        } else {
            Err(self.program.garbled(&step, output.as_bytes()))
        }
    }

    pub fn remove(&self, name: &Name, budget: StartBudget<'_>) -> Result<()> {
        let (step, name) = (Step { verb: "sandbox delete", fault: Code::CleanupFailed, budget }, name.to_string());
        let deleted = self.program.ask(&step, &[&name]);
        dir::remove_tree(&self.runtime.join(name)).or_code(Code::CleanupFailed, "remove the sandbox's door")?;
        deleted.map(drop)
    }

    /// The last of `labels` is this sandbox's alone.
    pub fn start(
        &self,
        name: &Name,
        labels: &[String; 2],
        plan: &Plan,
        channel: OwnedFd,
        furnish: &dyn Fn(Pid) -> Result<()>,
        budget: StartBudget<'_>,
    ) -> Result<Lease> {
        let (name, folder) = (name.to_string(), self.runtime.join(name.to_string()));
        let (policy_file, porch) = (folder.join("policy.json"), folder.join("door"));
        let policy = policy(plan)?.to_string();
        let door = dir::make_private(&porch)
            .and_then(|()| dir::write_private(&policy_file, policy.as_bytes()))
            // The folder's own path may be too long for a socket address.
            .and_then(|()| Dir::open(&porch))
            .and_then(|porch| UnixListener::bind(porch.proc_path().join("socket")))
            .or_code(FAILED, "make the sandbox's door")?;

        let step = Step { verb: "sandbox create", fault: FAILED, budget };
        let mut create = self.program.command(&step);
        create.args(["--name", &name, "--from", self.image.as_str(), "--policy"]).arg(policy_file);
        create.args(labels.iter().flat_map(|label| ["--label", label])).args(limits(plan));
        create.args(["--driver-config-json", &driver_config(plan, &porch).to_string()]);
        create.args(["--no-auto-providers", "--no-tty", "--detach", "--", RUNNER, "runner", "hold"]);
        self.program.work(&step, &mut create, &|_| "creating the OpenShell sandbox".into())?;
        match &self.list(&labels[1], budget)?[..] {
            [found] if *found == name => {}
            [] | [_] => return Err(FAILED.with("the gateway does not list the sandbox under its label")),
            _ => {
                let error = Code::OpenshellLabelAmbiguous.with(&labels[1]);
                return Err(error.fix(format_args!("see `openshell sandbox list --selector {}`", labels[1])));
            }
        }
        let (holder, pid, _) = answer(&door, None, budget)?;
        let first = sys::process::first_of_namespace(pid).or_code(FAILED, "find the sandbox's first process")?;
        let mut lease = Lease { holder, first, exec: None, search_path: None };
        // OpenShell starts the runner through a shell, which must find the guards in place.
        furnish(pid)?;

        let step = Step { verb: "sandbox exec", fault: FAILED, budget };
        let mut exec = self.program.command(&step);
        exec.args(["--name", &name, "--no-tty", "--no-login-shell", "--", RUNNER, "runner", "knock"]);
        let exec = exec.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let exec = sys::subprocess::start(exec).map_err(|_| self.program.fault(&step, "could not be run"))?;
        let exit = rustix::process::pidfd_open(Pid::from_child(lease.exec.insert(exec)), PidfdFlags::empty());
        let (mut runner, _, knock) = answer(&door, Some(exit.or_code(FAILED, "watch a process")?.as_fd()), budget)?;
        runner.send_by(&(), vec![channel], Instant::now() + INTERNAL_STEP).or_code(FAILED, "pass the channel")?;
        lease.search_path = knock.search_path;
        std::fs::remove_file(porch.join("socket")).or_code(FAILED, "remove the sandbox's door")?;
        Ok(lease)
    }
}

/// Waits for a process of the sandbox to come to the door, unless the process that is to send it `exits` first.
fn answer(
    door: &UnixListener,
    exits: Option<BorrowedFd<'_>>,
    budget: StartBudget<'_>,
) -> Result<(Channel, Pid, Knock)> {
    let deadline = Instant::now() + INTERNAL_STEP;
    let absent = || FAILED.with("the runner did not start in the sandbox").fix(GATEWAY_FIX);
    let fds: Vec<_> = [door.as_fd()].into_iter().chain(exits).collect();
    match (StartBudget { deadline, ..budget }).wait_for(&fds, "waiting for the runner") {
        Ok(0) => {}
        Err(error) if error.code == Code::Cancelled => return Err(error),
        _ => return Err(absent()),
    }
    let (stream, _) = door.accept().map_err(|_| absent())?;
    let peer = rustix::net::sockopt::socket_peercred(&stream).map_err(|_| absent())?;
    if peer.uid != rustix::process::geteuid() {
        return Err(FAILED.with("the sandbox runs as another user").fix(GATEWAY_FIX));
    }
    let mut channel = Channel::new(stream).accepting_at_most(MAX_RUNNER_FRAME);
    let (knock, _) = channel.receive_by(Some(deadline)).map_err(|_| absent())?;
    Ok((channel, peer.pid, knock))
}

/// What keeps a sandbox alive. Dropping it returns once every process in there has gone, which deleting does not.
pub struct Lease {
    /// The sandbox's main process ends when this closes, even if the monitor is killed.
    holder: Channel,
    first: OwnedFd,
    exec: Option<Child>,
    search_path: Option<String>,
}

impl Lease {
    pub fn inspect(&self, runner: Pid) -> Result<Findings> {
        let namespace = |pid| sys::process::pid_namespace(pid).ok();
        let holder = rustix::net::sockopt::socket_peercred(&self.holder).ok().and_then(|peer| namespace(peer.pid));
        if holder.is_none() || holder != namespace(runner) {
            return Err(Code::VerificationFailed.with("the runner is not in the sandbox that was created for it"));
        }
        Ok(Findings {
            protections: vec![Protection::unavailable(
                "pinned-image",
                "the gateway is given the digest, and does not report what it started",
            )],

            variables: self.search_path.iter().map(|path| ("PATH".into(), path.clone())).collect(),
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        best_effort(rustix::process::pidfd_send_signal(&self.first, Signal::KILL), "it may have ended already");
        best_effort(wait::ready(&self.first, PollFlags::IN, Some(Instant::now() + INTERNAL_STEP)), "deleting follows");
        self.exec.iter_mut().for_each(sys::subprocess::end);
    }
}

/// The gateway's own mount for one of the plan's. OpenShell's rules are tied to the folders that are there when a
/// process starts, so the gateway binds them first, and the monitor binds the same ones again.
fn driver_mount(plan: &Plan, mount: &Mount) -> Option<Value> {
    let bind = |source: &Path, access| {
        let is_read_only = access == Access::ReadOnly;
        json!({"type": "bind", "source": source, "target": mount.target, "read_only": is_read_only})
    };
    match &mount.kind {
        // The gateway would follow a symlink that an agent had left on the way to this one.
        _ if binds_around(plan, mount).next().is_some() => None,
        Kind::Host(access) => Some(bind(&mount.target, *access)),
        Kind::Private { source, access } => Some(bind(source, *access)),
        Kind::Memory { mib, .. } if mount.early => {
            Some(json!({"type": "tmpfs", "target": mount.target, "size_bytes": mib << 20, "mode": 0o1777}))
        }
        _ => None,
    }
}

fn binds_around<'a>(plan: &'a Plan, inner: &'a Mount) -> impl Iterator<Item = &'a Mount> {
    let is_around = |outer: &&Mount| inner.target.starts_with(&outer.target) && inner.target != outer.target;
    plan.mounts.iter().filter(is_around).filter(|outer| matches!(outer.kind, Kind::Host(_) | Kind::Private { .. }))
}

fn driver_config(plan: &Plan, porch: &Path) -> Value {
    let door = json!({"type": "bind", "source": porch, "target": Path::new(DOOR).parent(), "read_only": true});
    let mounts = plan.mounts.iter().filter_map(|mount| driver_mount(plan, mount));
    json!({"podman": {"mounts": mounts.chain([door]).collect::<Vec<_>>()}})
}

/// It has no network rule: the only way out is the runner's channel, where Realm's own egress decides.
fn policy(plan: &Plan) -> Result<Value> {
    // A rule covers whatever is mounted below its folder, such as a workspace below the private home.
    let is_writable = |mount: &Mount| mount.kind.access() == Access::Writable;
    let is_there = |mount: &Mount| driver_mount(plan, mount).is_some() || mount.kind == Kind::Host(Access::Writable);
    let is_covered = |mount: &Mount| binds_around(plan, mount).any(is_writable);
    let given = plan.mounts.iter().filter(|mount| is_writable(mount) && is_there(mount) && !is_covered(mount));
    let writable: Vec<&Path> = given.map(|mount| &*mount.target).chain([Path::new("/dev")]).collect();
    if writable.len() >= POLICY_PATHS {
        let error = Code::LimitExceeded.with(format_args!("an OpenShell policy holds {POLICY_PATHS} paths"));
        return Err(error.fix("name whole folders in `allowWrite`"));
    }
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    if user.is_root() {
        return Err(Code::PodmanRootful.with("OpenShell runs nothing as root").fix("run Realm as an ordinary user"));
    }
    Ok(json!({
        "version": 1,
        "filesystem_policy": {"include_workdir": false, "read_only": ["/"], "read_write": writable},
        "landlock": {"compatibility": "hard_requirement"},
        "process": {"run_as_user": user.to_string(), "run_as_group": group.to_string()},
        "network_policies": {},
    }))
}

fn limits(plan: &Plan) -> Vec<String> {
    let memory = plan.limits.memory_mb.map(|mib| ["--memory".into(), format!("{mib}Mi")]);
    let cpu = plan.limits.cpus.map(|cpus| ["--cpu".into(), format!("{:.0}m", cpus * 1000.0)]);
    memory.into_iter().chain(cpu).flatten().collect()
}
