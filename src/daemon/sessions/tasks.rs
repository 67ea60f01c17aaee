//! What a session's worker thread does. It holds the open workspace, and runs one task at a time, in order.

use super::file_work::{self, FileCall};
use super::watch::Watching;
use crate::daemon::calls::operation::FileWork;
use crate::daemon::ids::StartId;
use crate::daemon::record::{self, SessionRecord};
use crate::egress::secrets::login::renewal;
use crate::policy::dirs::Dirs;
use crate::policy::secrets::SourceFile;
use crate::policy::workspace::check as check_workspace;
use crate::protocol::agent::AgentEvent;
use crate::protocol::control::Env;
use crate::protocol::denial::Denial;
use crate::protocol::ids::CallId;
use crate::protocol::state::State;
use crate::protocol::watch::{IfClosed, Recent};
use crate::protocol::{Code, Error, Result};
use crate::services::log;
use crate::sys;
use crate::workspace::activity::{Actor, Processes};
use crate::workspace::allowed::Allowed;
use crate::workspace::commands::{self, StartFolder};
use crate::workspace::view::Location;
use crate::workspace::watch_commands;
use crate::workspace::{
    FailedCommand, Findings, Progress, Services, Started, Workspace, WorkspaceConfig, looks, moves, policy_changes,
};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

pub enum Task {
    SaveRecord(Box<SessionRecord>),
    Start {
        config: WorkspaceConfig,
        progress: Progress,
        deadline: Instant,
    },
    /// The part of a start that `up` does not wait for.
    FinishStart,
    Stop,
    /// Every task follows a workspace that has moved. This one also fails the session if it has been deleted.
    CheckMove,
    /// Puts in force what the policy's files now ask for.
    FollowPolicy,
    BeginCommand {
        id: CallId,
        actor: Actor,
        folder: StartFolder,
        env: Arc<Env>,
        /// Its words as they are, with nothing redacted.
        line: String,
    },
    /// `left` is `None` for a command that never started.
    EndCommand {
        id: CallId,
        left: Option<Processes>,
        failure: Option<FailedCommand>,
    },
    /// `id` is the call that has brought the event of the command `agent`.
    FollowAgent {
        id: CallId,
        agent: CallId,
        event: AgentEvent,
        failure: Option<FailedCommand>,
    },
    /// The stored secrets have changed, and these are the files that they are now read from.
    SetSecretSources(Vec<SourceFile>),
    /// The last process in the sandbox has ended.
    EndProcesses,
    /// The work between calls.
    Look,
    Explain(CallId, FailedCommand),
    /// `config` opens the workspace for this task alone, if no sandbox has it open.
    Files {
        call: Box<FileCall>,
        config: WorkspaceConfig,
        progress: Progress,
    },
    /// Answers a call once the tasks before this one are done.
    Answer(CallId, Value),
}

/// The outcome of a task.
pub enum Done {
    Nothing,
    Started(Result<Box<Startup>>),
    Stopped(Result<()>),
    MoveChecked,
    PolicyFollowed,
    /// With the folder that the command is to start in.
    CommandBegun(CallId, Result<PathBuf>),
    /// With the denials inferred from its failure.
    CommandEnded(CallId, Vec<Denial>),
    AgentFollowed {
        id: CallId,
        agent: CallId,
        inferred: Vec<Denial>,
    },
    Looked,
    Explained(CallId, Vec<Denial>),
    Answer(CallId, Result<Value>),
}

/// A sandbox that has been verified.
pub struct Startup {
    pub sandbox: Started,
    pub services: Services,
    pub allowed: Allowed,
}

pub struct TaskReport {
    /// The start during which the task was submitted.
    pub start: StartId,
    pub done: Done,
    pub findings: Findings,
    /// Where the workspace is, if it has moved since that start.
    pub moved_to: Option<PathBuf>,
    /// Absent unless the workspace is open.
    pub watching: Option<Watching>,
    /// Absent unless the workspace was open during the task.
    pub recent: Option<Recent>,
}

pub struct WorkerState {
    dirs: Dirs,
    workspace: Option<Workspace>,
    /// A workspace that could not be followed when it moved. It is kept only until `Stop` ends its sandbox.
    abandoned: Option<Workspace>,
    start: StartId,
    moved_to: Option<PathBuf>,
    findings: Findings,
    recent: Option<Recent>,
}

impl WorkerState {
    pub fn new(dirs: Dirs) -> Self {
        Self {
            dirs,
            workspace: None,
            abandoned: None,
            start: StartId::default(),
            moved_to: None,
            findings: Findings::default(),
            recent: None,
        }
    }

    pub fn run(&mut self, start: StartId, task: Task) -> TaskReport {
        if start != self.start {
            (self.start, self.moved_to) = (start, None);
        }
        match self.workspace.as_ref().map(moves::locate) {
            Some(Location::Moved(path)) => self.follow_move(path),
            Some(Location::Deleted) if matches!(task, Task::CheckMove) => {
                self.findings.fault = Some(moved_or_deleted())
            }
            Some(Location::Deleted | Location::Unchanged) | None => {}
        }
        let done = self.perform(task);
        self.gather_findings();
        let watching =
            self.workspace.as_ref().map(|open| Watching { inotify: open.inotify(), next_look: looks::next_look(open) });
        TaskReport {
            start,
            done,
            findings: std::mem::take(&mut self.findings),
            moved_to: self.moved_to.clone(),
            watching,
            recent: self.recent.take(),
        }
    }

    fn perform(&mut self, task: Task) -> Done {
        match task {
            Task::SaveRecord(record) => logged(self.save_record(*record), Done::Nothing),
            Task::Start { config, progress, deadline } => Done::Started(self.start(config, progress, deadline)),
            Task::FinishStart => logged(self.finish_start(), Done::Nothing),
            Task::Stop => Done::Stopped(self.stop()),
            Task::CheckMove => Done::MoveChecked,
            Task::FollowPolicy => {
                let others = || SessionRecord::workspaces(&self.dirs);
                logged(
                    self.workspace.as_mut().map_or(Ok(()), |open| policy_changes::follow_policy(open, others)),
                    Done::PolicyFollowed,
                )
            }
            Task::BeginCommand { id, actor, folder, env, line } => {
                let workspace = self.workspace.as_mut().ok_or(Error::from(Code::SandboxLost));
                let begin = |workspace: &mut Workspace| {
                    commands::begin_command(workspace, id, actor, folder, &env)
                        .inspect(|_| workspace.note_command_line(&line))
                };
                Done::CommandBegun(id, workspace.and_then(begin))
            }
            Task::EndCommand { id, left, failure } => {
                // The guards that the command met are the ones from before its changes are examined.
                let denials = self.explain(failure);
                logged(
                    self.if_open(|workspace| commands::end_command(workspace, id, left)),
                    Done::CommandEnded(id, denials),
                )
            }
            Task::FollowAgent { id, agent, event, failure } => {
                let inferred = self.explain(failure);
                let followed = self.if_open(|workspace| commands::follow_agent(workspace, agent, event));
                logged(followed, Done::AgentFollowed { id, agent, inferred })
            }
            Task::SetSecretSources(files) => {
                let follow = |workspace: &mut Workspace| {
                    workspace.set_secret_sources(files).and_then(|()| commands::prepare_secrets(workspace))
                };
                logged(self.if_open(follow), Done::Nothing)
            }
            Task::EndProcesses => logged(self.if_open(commands::end_processes), Done::Nothing),
            Task::Look => logged(self.if_open(looks::look), Done::Looked),
            Task::Explain(id, failure) => Done::Explained(id, self.explain(Some(failure))),
            Task::Files { call, config, progress } => {
                Done::Answer(call.id, self.work_on_files(*call, config, progress))
            }
            Task::Answer(id, answer) => Done::Answer(id, Ok(answer)),
        }
    }

    fn if_open(&mut self, step: impl FnOnce(&mut Workspace) -> Result<()>) -> Result<()> {
        self.workspace.as_mut().map_or(Ok(()), step)
    }

    fn explain(&mut self, failure: Option<FailedCommand>) -> Vec<Denial> {
        let Some(workspace) = &mut self.workspace else { return Vec::new() };
        let inferred =
            failure.filter(|failure| !failure.stderr.is_empty()).map(|failure| commands::explain(workspace, &failure));
        [inferred.unwrap_or_default(), commands::take_observed(workspace)].concat()
    }

    fn save_record(&self, record: SessionRecord) -> Result<()> {
        // The loop may not have heard of a move yet.
        let workspace = self.moved_to.clone().unwrap_or(record.workspace);
        SessionRecord { workspace, ..record }.save(&self.dirs)
    }

    fn start(&mut self, config: WorkspaceConfig, progress: Progress, deadline: Instant) -> Result<Box<Startup>> {
        let allowed = Allowed::load(&self.dirs, &config.path)?;
        let workspace =
            self.workspace.insert(Workspace::open(config, SessionRecord::workspaces(&self.dirs), progress)?);
        let (mut sandbox, services) = workspace.start_sandbox(deadline)?;
        sandbox.egress.set_rules(allowed.with_policy(&workspace.config().settings.policy));
        sandbox.broker.read_sources();
        Ok(Box::new(Startup { sandbox, services, allowed }))
    }

    fn finish_start(&mut self) -> Result<()> {
        let Some(workspace) = &mut self.workspace else { return Ok(()) };
        workspace.finish_opening()?;
        workspace.mark_session_start();
        sys::release_free_memory();
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        let stopped = self.stop_sandbox();
        renewal::wait_for_all();
        stopped
    }

    fn stop_sandbox(&mut self) -> Result<()> {
        if let Some(mut abandoned) = self.abandoned.take() {
            return abandoned.kill_sandbox();
        }
        let stopped = self.if_open(Workspace::stop_sandbox);
        self.close().unwrap_or_else(|error| log::error(&error));
        stopped
    }

    fn work_on_files(&mut self, call: FileCall, config: WorkspaceConfig, progress: Progress) -> Result<Value> {
        if let Some(workspace) = &mut self.workspace {
            return file_work::run(workspace, call);
        }
        if self.abandoned.is_some() {
            return Err(moved_or_deleted());
        }
        if matches!(call.work, FileWork::Watch(_, IfClosed::Fail, _)) {
            return Err(Code::RealmUnbound.into());
        }
        let path = self.moved_to.clone().unwrap_or(config.path);
        let opened =
            Workspace::open(WorkspaceConfig { path, ..config }, SessionRecord::workspaces(&self.dirs), progress)?;
        let workspace = self.workspace.insert(opened);
        let outcome = workspace.finish_opening().and_then(|()| file_work::run(workspace, call));
        self.close().and(outcome)
    }

    fn close(&mut self) -> Result<()> {
        let saved = self.if_open(Workspace::save);
        self.gather_findings();
        self.workspace = None;
        sys::release_free_memory();
        saved
    }

    fn gather_findings(&mut self) {
        self.recent = self.workspace.as_mut().map(watch_commands::recent).or(self.recent.take());
        if let Some(Findings { notices, warnings, coverage, denials, held, policy, fault }) =
            self.workspace.as_mut().map(Workspace::take_findings)
        {
            self.findings.notices.extend(notices);
            self.findings.warnings.extend(warnings);
            self.findings.coverage = coverage.or(self.findings.coverage.take());
            self.findings.held = held;
            self.findings.policy = policy.or(self.findings.policy.take());
            self.findings.denials.extend(denials);
            self.findings.fault = self.findings.fault.take().or(fault);
        }
    }

    /// Where that cannot be done, the session fails, since the guards go by the workspace's path.
    fn follow_move(&mut self, to: PathBuf) {
        let Some(workspace) = &mut self.workspace else { return };
        let (config, dirs) = (workspace.config().clone(), &self.dirs);
        let mut is_state_moved = false;
        let move_state = || {
            record::move_state(dirs, &config.path, &to)?;
            is_state_moved = true;
            leave_forwarding_record(dirs, &config.path, &to)
        };
        let followed = check_workspace(&to, &config.dirs.home, &config.settings.policy)
            .and_then(|()| moves::follow_move(workspace, to.clone(), SessionRecord::workspaces(dirs), move_state));
        if let Err(error) = followed {
            self.gather_findings();
            self.abandoned = self.workspace.take();
            let why = error.detail.as_deref().unwrap_or(error.code.reason());
            let cause = Code::WorkspaceInvalid.with(format_args!("the workspace was moved or deleted; {why}"));
            self.findings.fault = Some(Error { fix: error.fix, ..cause });
        }
        if is_state_moved {
            self.moved_to = Some(to);
        }
    }
}

pub fn moved_or_deleted() -> Error {
    Code::WorkspaceInvalid.with("the workspace was moved or deleted")
}

/// If another folder has taken the workspace's old path, `status` there says where its realm went.
fn leave_forwarding_record(dirs: &Dirs, from: &Path, to: &Path) -> Result<()> {
    let is_taken = from.symlink_metadata().is_ok_and(|found| found.is_dir());
    let Some(moved) = SessionRecord::load(dirs, to)?.filter(|_| is_taken) else { return Ok(()) };
    let cause = Code::WorkspaceInvalid.with(format_args!("the workspace was moved to {}", to.display()));
    let (state, cause) = (State::Error, Some(cause.fix("run `realm up` to start another realm here")));
    SessionRecord { workspace: from.into(), folder_id: None, state, cause, placeholders: Vec::new(), ..moved }
        .save(dirs)
}

/// For a step that no caller waits for. If its failure matters to the sandbox, the workspace's findings say so too.
fn logged(outcome: Result<()>, done: Done) -> Done {
    outcome.unwrap_or_else(|error| log::error(&error));
    done
}
