//! Launching a sandbox from the calling process, with no daemon, and starting its one command.

use crate::frontends::print::Notices;
use crate::protocol::control::{Caller, ToClient};
use crate::protocol::error::Context;
use crate::protocol::ids::CallId;
use crate::protocol::runner::{Spawn, Stdio, ToRunner};
use crate::protocol::text::OsText;
use crate::protocol::{Code, Result};
use crate::sandbox::environment::Variables;
use crate::sandbox::launch::{Launched, launch};
use crate::sandbox::spec::Spec;
use crate::services::budget::StartBudget;
use crate::sys::channel::Channel;
use std::cell::RefCell;
use std::fmt::Arguments;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

/// The id by which the runner knows the command.
pub const COMMAND_ID: CallId = CallId(1);

/// Launches `spec` within `budget_ms`, showing the user how a slow start is going.
pub fn launch_with_progress(spec: &Spec<'_>, budget_ms: u64) -> Result<Launched> {
    let notices = RefCell::new(Notices::default());
    let report = |text: Arguments<'_>| {
        notices.borrow_mut().show(ToClient::Progress { text: text.to_string() });
        true
    };
    launch(spec, StartBudget { deadline: Instant::now() + Duration::from_millis(budget_ms), report: &report })
}

pub struct ForegroundCommand<'a> {
    pub argv: Vec<OsText>,
    pub env: Variables,
    pub folder: &'a Path,
    pub stdio: Stdio,
    /// The descriptors that `stdio` calls for.
    pub fds: Vec<OwnedFd>,
}

impl ForegroundCommand<'_> {
    /// Has the runner start the command, with the umask and the descriptor limit of `caller`.
    pub fn spawn(self, runner: &mut Channel, caller: &Caller) -> Result<()> {
        let spawn = Spawn {
            id: COMMAND_ID,
            argv: self.argv,
            env: self.env.into_iter().collect(),
            folder: self.folder.into(),
            umask: caller.umask,
            open_files: caller.open_files,
            stdio: self.stdio,
        };
        runner.send(&ToRunner::Spawn(spawn), self.fds).or_code(Code::SandboxLost, "reach the runner")
    }
}
