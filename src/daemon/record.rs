//! The session record, which outlives the daemon; and the reaper, which sets records right after a crash.

use super::machine::Machine;
use crate::policy::dirs::Dirs;
use crate::policy::{Settings, workspace};
use crate::protocol::state::{Backend, Mode, State};
use crate::protocol::status::Status;
use crate::protocol::text::timestamp;
use crate::protocol::{Code, Error, Result};
use crate::sandbox::sweep_placeholder;
use crate::services::state_file;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const FILE: &str = "session.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub workspace: PathBuf,
    pub session_id: Option<String>,
    pub state: State,
    pub since: String,
    pub mode: Mode,
    pub backend: Backend,
    pub cause: Option<Error>,
    /// The policy file that the session was started with.
    pub policy: Option<PathBuf>,
    pub placeholders: Vec<PathBuf>,
}

impl Record {
    pub fn load(dirs: &Dirs, workspace: &Path) -> Result<Option<Self>> {
        state_file::load_or_rebuild(&dirs.of_workspace(workspace).join(FILE))
    }

    pub fn save(&self, dirs: &Dirs) -> Result<()> {
        state_file::save(&dirs.of_workspace(&self.workspace).join(FILE), self)
    }

    pub fn all(dirs: &Dirs) -> Vec<Self> {
        let folders = std::fs::read_dir(dirs.workspaces()).into_iter().flatten().flatten();
        let mut records: Vec<Self> =
            folders.filter_map(|folder| state_file::load(&folder.path().join(FILE)).ok()?).collect();
        records.sort_by(|a, b| a.workspace.cmp(&b.workspace));
        records
    }

    /// The state of a session that no daemon holds. A sandbox never outlives its daemon.
    pub fn orphaned(&self) -> Machine {
        let since = humantime::parse_rfc3339(&self.since).unwrap_or(SystemTime::UNIX_EPOCH);
        let lost = || Code::SandboxLost.with("the daemon that held it has gone").caused_by(Code::DaemonUnreachable);
        match self.state {
            State::Unbound | State::Stopping => Machine::unbound(since),
            _ => Machine { state: State::Error, since, cause: self.cause.clone().or_else(|| Some(lost())) },
        }
    }
}

/// Marks the sessions that an earlier daemon left as failed, and removes what they left in users' trees.
pub fn reap(dirs: &Dirs) -> Result<()> {
    Record::all(dirs).into_iter().filter(|record| record.state != State::Unbound).try_for_each(|record| {
        record.placeholders.iter().for_each(|path| sweep_placeholder(path));
        let Machine { state, cause, .. } = record.orphaned();
        Record { state, cause, placeholders: Vec::new(), ..record }.save(dirs)
    })
}

/// The status of the workspace around `folder`, when no daemon holds a session for it.
pub fn dormant_status(dirs: &Dirs, folder: &Path, settings: &Result<Settings>) -> Status {
    let workspace = dormant_workspace(dirs, folder);
    let record = Record::load(dirs, &workspace).ok().flatten();
    let machine = record.as_ref().map_or(Machine::unbound(SystemTime::now()), Record::orphaned);
    // Settings that cannot be read are never taken for the defaults.
    let (mode, backend) =
        settings.as_ref().map_or((Mode::FailClosed, Backend::Auto), |found| (found.policy.mode, found.config.backend));
    let reason = settings.as_ref().err().map(Error::summary).or(machine.reason()).unwrap_or_default();
    let mut status = Status::inactive(workspace, machine.state, mode, backend, reason);
    if let Some(record) = record.filter(|_| machine.state == State::Error) {
        (status.mode, status.backend, status.session_id) = (mode.max(record.mode), record.backend, record.session_id);
        (status.since, status.cause) = (Some(timestamp(machine.since)), machine.cause);
    }
    status
}

/// The workspace of a folder that no live session holds. One whose sandbox was lost keeps the folder until `down`.
pub fn dormant_workspace(dirs: &Dirs, folder: &Path) -> PathBuf {
    let was_lost = |record: Record| record.orphaned().cause.is_some_and(|cause| cause.code == Code::SandboxLost);
    folder
        .ancestors()
        .find(|candidate| Record::load(dirs, candidate).ok().flatten().is_some_and(was_lost))
        .map_or_else(|| workspace::enclosing(folder, &dirs.home), Path::to_owned)
}

/// The statuses of the workspaces that failed and have no session.
pub fn failed_statuses(dirs: &Dirs, settings: &Result<Settings>) -> Vec<Status> {
    let failed = Record::all(dirs).into_iter().filter(|record| record.orphaned().state == State::Error);
    failed.map(|record| dormant_status(dirs, &record.workspace, settings)).collect()
}

/// Sets the failed sessions that `chosen` picks back to `unbound`.
pub fn clear_failed(dirs: &Dirs, chosen: impl Fn(&Path) -> bool) -> Result<()> {
    let failed =
        Record::all(dirs).into_iter().filter(|record| record.state != State::Unbound && chosen(&record.workspace));
    failed.into_iter().try_for_each(|record| {
        record.placeholders.iter().for_each(|path| sweep_placeholder(path));
        Record {
            state: State::Unbound,
            since: timestamp(SystemTime::now()),
            cause: None,
            placeholders: Vec::new(),
            ..record
        }
        .save(dirs)
    })
}
