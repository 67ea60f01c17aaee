//! From a `Spec` to a process under Seatbelt that has passed its self-test.

use super::plan::Plan;
use super::self_test::Canaries;
use super::{planner, profile, runner};
use crate::policy::programs::trusted_program;
use crate::protocol::error::Context;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::runner::{MAX_RUNNER_FRAME, Spawn};
use crate::protocol::state::Backend;
use crate::protocol::text::hex;
use crate::protocol::{Code, Result};
use crate::sandbox::spec::{Spec, UserContext, Visibility, no_sessions};
use crate::sys::channel::Channel;
use crate::sys::{self, best_effort, subprocess};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

const FAILED: Code = Code::SandboxStartFailed;

/// A sandbox whose one process waits for its command. Dropping it ends that process.
pub struct Sandbox {
    pub process: Child,
    pub(super) plan: Plan,
    channel: Channel,
    canaries: Canaries,
}

/// One of the system's own programs. On Linux it can only be a test's stand-in.
pub(super) fn system_program(name: &str, user: UserContext<'_>) -> Result<PathBuf> {
    let found = match cfg!(target_os = "macos") {
        true => Some(Path::new("/usr/bin").join(name)).filter(|path| path.is_file()),
        false => trusted_program(name, user.env, user.untrusted),
    };
    found.ok_or_else(|| Code::UnsupportedPlatform.with(format_args!("there is no `{name}`, which only macOS has")))
}

/// Returns the sandbox, and the listener to which it may connect. `stderr` becomes the command's.
pub fn launch(spec: &Spec<'_>, stderr: Stdio) -> Result<(Sandbox, TcpListener)> {
    let Visibility::Host(request) = &spec.visibility else { return Err(no_sessions()) };
    if !matches!(spec.backend.name, Backend::Auto | Backend::Seatbelt) || spec.backend.image.is_some() {
        let error =
            Code::UnsupportedPlatform.with("config.json asks for a backend or an image that macOS does not have");
        return Err(error.fix("take `backend` and `image` out of it"));
    }
    let sandbox_exec = system_program("sandbox-exec", spec.user)?;
    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).or_code(FAILED, "start the proxy")?;
    let proxy_port = proxy.local_addr().or_code(FAILED, "start the proxy")?.port();
    let canaries = Canaries::make().or_code(FAILED, "prepare the self-test")?;
    let tag = format!("realm-{}", hex(&sys::random::<8>().doing("name the sandbox")?));
    let plan = planner::plan(spec, request, &canaries, proxy_port, tag)?;
    let probes = canaries.probes(&plan).or_code(FAILED, "prepare the self-test")?;

    // A descriptor that the caller left open would be a way round every rule.
    subprocess::close_inherited_on_exec().or_code(FAILED, "close inherited descriptors")?;
    let (channel, theirs) = Channel::pair().or_code(FAILED, "make a channel")?;
    let mut command = Command::new(sandbox_exec);
    command.arg("-p").arg(profile::profile(&plan)?).arg(spec.executable).arg(runner::ROLE).env_clear().stderr(stderr);
    subprocess::pass_as_third(&mut command, theirs);
    let process = command.spawn().or_code(FAILED, "start sandbox-exec")?;
    // It holds the runner's end of the channel, which must close when the runner does.
    drop(command);

    let channel = channel.accepting_at_most(MAX_RUNNER_FRAME);
    let mut sandbox = Sandbox { process, plan, channel, canaries };
    let deadline = Instant::now() + INTERNAL_STEP;
    let sent = sandbox.channel.send_by(&probes, vec![], deadline);
    match sent.and_then(|()| sandbox.channel.receive_by::<Option<String>>(Some(deadline))) {
        Ok((None, _)) => Ok((sandbox, proxy)),
        Ok((Some(fault), _)) => Err(Code::VerificationFailed
            .with(format_args!("in the self-test, {fault}; nothing was run"))
            .fix("report it, with the output of `sw_vers`")),
        Err(error) => Err(FAILED
            .with(format_args!(
                "sandbox-exec started no sandbox: {}",
                sandbox.last_words().unwrap_or(error.to_string())
            ))
            .fix("a sandbox cannot be started inside another; otherwise report it, with the output of `sw_vers`")),
    }
}

impl Sandbox {
    pub fn proxy_port(&self) -> u16 {
        self.plan.proxy_port
    }

    /// The command's `TMPDIR`.
    pub fn temporary(&self) -> &Path {
        &self.canaries.temporary
    }

    /// Has the sandbox's process become the command.
    pub fn execute(&mut self, spawn: &Spawn) -> Result<()> {
        self.channel
            .send_by(spawn, vec![], Instant::now() + INTERNAL_STEP)
            .or_code(Code::SandboxLost, "reach the runner")
    }

    /// What a process that has failed to start wrote to a piped standard error.
    fn last_words(&mut self) -> Option<String> {
        let stderr = self.process.stderr.take().filter(|pipe| sys::wait::is_readable(pipe))?;
        let mut bytes = [0; 1024];
        let size = rustix::io::read(stderr, &mut bytes).ok().filter(|size| *size > 0)?;
        Some(String::from_utf8_lossy(&bytes[..size]).trim().into())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        best_effort(self.process.kill().and_then(|()| self.process.wait()), "it has ended, as it usually has");
    }
}
