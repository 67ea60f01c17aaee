//! Taking a request in: which session it belongs to, whether the settings are the ones asked for, and the gate.

use super::session::Session;
use super::{Call, Client, Dispatcher, Expiry};
use crate::daemon::gate::{self, Act, Verdict};
use crate::daemon::machine::{Event, Machine};
use crate::daemon::record::{self, Record};
use crate::daemon::worker::Worker;
use crate::policy::{Settings, Sources, workspace};
use crate::protocol::control::Request;
use crate::protocol::limits::{CALLS_PER_SESSION, SESSIONS};
use crate::protocol::state::State;
use crate::protocol::status::Status;
use crate::protocol::text::OsText;
use crate::protocol::{Code, Result, to_json};
use crate::services::audit;
use crate::workspace::site::Order;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

fn identity(workspace: &Path) -> Option<(u64, u64)> {
    rustix::fs::stat(workspace).ok().map(|stat| (stat.st_dev, stat.st_ino))
}

impl Client {
    pub(super) fn settings(&self) -> Result<Settings> {
        Settings::load(&self.dirs, self.caller.policy.as_deref())
    }
}

impl Dispatcher {
    pub fn request(&mut self, client: Rc<Client>, number: u64, folder: &OsText, request: Request, fds: Vec<OwnedFd>) {
        let call = self.next_id();
        let real = workspace::real_folder(folder.path());
        let folder = real.clone().unwrap_or_else(|_| folder.path().into());
        self.calls.insert(
            call,
            Call { client, request: number, folder, session: None, record: None, deadline: None, is_queued: true },
        );
        self.attempt(call, |this| {
            // A workspace that has been deleted can still be taken down.
            if !matches!(request, Request::Down | Request::DownAll | Request::StatusAll) {
                real?;
            }
            this.route(call, request, fds)
        });
    }

    fn route(&mut self, call: u64, request: Request, mut fds: Vec<OwnedFd>) -> Result<()> {
        match request {
            Request::Up => self.up(call)?,
            Request::Down => match self.find_session(call) {
                Some(id) => self.down(call, id),
                None => {
                    let workspace = self.dormant_status(call).workspace;
                    record::clear_failed(&self.dirs, |failed| failed == workspace)?;
                    self.finish(call, Ok(to_json(self.dormant_status(call))));
                }
            },
            Request::DownAll => {
                self.close();
                self.closing.get_or_insert_default().push(call);
            }
            Request::StatusAll => {
                super::due(&self.sessions, |_| true).into_iter().for_each(|id| self.check_workspace(id));
                let mut all: Vec<Status> = self
                    .sessions
                    .values()
                    .map(Session::status)
                    .filter(|status| status.state != State::Unbound)
                    .collect();
                let failed = record::failed_statuses(&self.dirs, &self.calls[&call].client.settings());
                all.extend(
                    failed
                        .into_iter()
                        .filter(|status| self.sessions.values().all(|held| held.order.workspace != status.workspace)),
                );
                self.finish(call, Ok(to_json(all)));
            }
            Request::Tool(tool) => self.call_tool(call, tool)?,
            Request::Run(run) => self.run(call, run, fds)?,
            Request::Explain { argv, stderr } => self.explain(call, argv, stderr)?,
            Request::Allow(allow) => self.allow(call, allow)?,
            Request::Port(port) => self.port(call, &port)?,
            Request::History(request) => self.history(call, request, fds.pop())?,
            Request::HostTool(vet) => self.vet(call, vet)?,
        }
        Ok(())
    }

    pub(super) fn up(&mut self, call: u64) -> Result<()> {
        let id = self.session_under_policy(call)?;
        self.attach(call, id, move |this| this.answer_status(call, id));
        Ok(())
    }

    /// Gives a call the audit records that say what it is.
    pub(super) fn describe(&mut self, id: u64, tool: &str, subject: String) {
        let workspace = self
            .find_session(id)
            .map_or_else(|| self.workspace_of(id), |session| self.sessions[&session].order.workspace.clone());
        if let Some(call) = self.calls.get_mut(&id) {
            let (surface, tool) = (Some(call.client.caller.surface.clone()), Some(tool.into()));
            call.record =
                Some(audit::Record { workspace, call: Some(id), surface, tool, subject, ..Default::default() });
        }
    }

    /// The workspace of a call that no live session holds.
    pub(super) fn workspace_of(&self, call: u64) -> PathBuf {
        let Call { folder, client, .. } = &self.calls[&call];
        record::dormant_workspace(&client.dirs, folder)
    }

    pub(super) fn dormant_status(&self, call: u64) -> Status {
        let Call { folder, client, .. } = &self.calls[&call];
        Status {
            daemon_pid: Some(std::process::id()),
            ..record::dormant_status(&client.dirs, folder, &client.settings())
        }
    }

    /// A sandbox holds on to its folder, wherever that is moved. It must not go on serving the old path.
    fn check_workspace(&mut self, id: u64) {
        let session = &self.sessions[&id];
        if session.machine.state.is_live() && identity(&session.order.workspace) != session.identity {
            self.apply(id, Event::Failed(Code::WorkspaceInvalid.with("the workspace was moved or deleted")));
        }
    }

    /// The innermost live session that holds the call's folder, or else one for that folder's own workspace.
    pub(super) fn find_session(&mut self, call: u64) -> Option<u64> {
        let Call { folder, session: None, .. } = &self.calls[&call] else { return self.calls[&call].session };
        let holders = self
            .sessions
            .iter()
            .filter(|(_, held)| held.machine.state.is_live() && folder.starts_with(&held.order.workspace));
        let id = holders.max_by_key(|(_, held)| held.order.workspace.as_os_str().len()).map(|(&id, _)| id).or_else(
            || {
                let workspace = self.workspace_of(call);
                self.sessions.iter().find(|(_, held)| held.order.workspace == workspace).map(|(&id, _)| id)
            },
        )?;
        self.check_workspace(id);
        self.calls.get_mut(&call)?.session = Some(id);
        Some(id)
    }

    /// The call's session, made without a sandbox if there is none.
    pub(super) fn session(&mut self, call: u64) -> Result<u64> {
        if let Some(id) = self.find_session(call) {
            if self.calls.values().filter(|other| other.session == Some(id)).count() > CALLS_PER_SESSION {
                return Err(
                    Code::TooBusy.with(format_args!("{CALLS_PER_SESSION} calls are under way in this workspace"))
                );
            }
            return Ok(id);
        } else if self.sessions.len() >= SESSIONS {
            return Err(Code::TooBusy.with(format_args!("{SESSIONS} realms are up")).fix("run `realm down` in one"));
        }
        let (id, workspace) = (self.next_id(), self.workspace_of(call));
        let record = Record::load(&self.dirs, &workspace)?;
        let machine = record.as_ref().map_or(Machine::unbound(SystemTime::now()), Record::orphaned);
        let record = record.filter(|_| machine.state == State::Error);
        let order = self.order(call, id, workspace, record.as_ref().and_then(|record| record.policy.as_deref()))?;
        let (session_id, worker) = (record.and_then(|record| record.session_id), Worker::start()?);
        let (identity, start, live, waiters, notices, denials) = Default::default();
        self.sessions.insert(
            id,
            Session {
                order,
                identity,
                machine,
                session_id,
                worker,
                pending: 0,
                start,
                live,
                waiters,
                notices,
                denials,
            },
        );
        self.find_session(call).ok_or_else(|| Code::RealmUnbound.into())
    }

    /// `earlier` is the policy of a session that failed. A caller who asks for none gets that one, not the defaults.
    fn order(&self, call: u64, id: u64, workspace: PathBuf, earlier: Option<&Path>) -> Result<Order> {
        let client = &self.calls[&call].client;
        let mut settings = client.settings()?;
        let own = client.dirs.config.join("policy.json");
        if let Some(kept) = earlier.filter(|file| settings.sources.policy.is_none() && *file != own) {
            // Only a policy that asks for more than the defaults is inherited, so a bad one never blocks a plain `up`.
            let inherited =
                Settings::load(&client.dirs, Some(kept)).ok().filter(|found| found.policy.mode > settings.policy.mode);
            settings = inherited.unwrap_or(settings);
        }
        workspace::check(&workspace, &client.dirs.home, &settings.policy)?;
        let progress = self.progress(id, Arc::default());
        Ok(Order {
            workspace,
            dirs: client.dirs.clone(),
            settings: Arc::new(settings),
            env: client.env.clone(),
            progress,
        })
    }

    /// Makes the next start use this call's settings and environment.
    pub(super) fn renew_order(&mut self, call: u64, id: u64) -> Result<()> {
        let Session { order, machine, .. } = &self.sessions[&id];
        let order = self.order(
            call,
            id,
            order.workspace.clone(),
            order.settings.policy_file().filter(|_| machine.state == State::Error),
        )?;
        if let Some(session) = self.sessions.get_mut(&id) {
            (session.identity, session.order) = (identity(&order.workspace), order);
        }
        Ok(())
    }

    /// The call's session, provided that its settings are the ones that the caller's files now ask for.
    pub(super) fn session_under_policy(&mut self, call: u64) -> Result<u64> {
        let id = self.session(call)?;
        if self.sessions[&id].machine.state.is_live() {
            self.compare_settings(call, id)?.into_iter().for_each(|notice| self.notify(call, notice));
        } else {
            self.renew_order(call, id)?;
        }
        Ok(id)
    }

    /// An error when they differ. A caller who asks for no policy at all joins the session's, and is told if that
    /// allows more than the defaults would.
    pub(super) fn compare_settings(&self, call: u64, id: u64) -> Result<Option<String>> {
        let (client, held) = (&self.calls[&call].client, &self.sessions[&id].order.settings);
        let mut asked = Sources::read(&client.dirs, client.caller.policy.as_deref())?;
        let joined =
            held.policy_file().filter(|file| asked.policy.is_none() && *file != client.dirs.config.join("policy.json"));
        if let Some(file) = joined {
            asked.policy =
                Sources::read(&client.dirs, Some(file)).map_or(held.sources.policy.clone(), |now| now.policy);
        }
        if asked != held.sources {
            let asked = Settings::parse(asked)?;
            if (&asked.policy, &asked.config) != (&held.policy, &held.config) {
                let source = held.policy_file().map_or("the default policy".into(), |file| file.display().to_string());
                let error = Code::PolicyChanged
                    .with(format_args!("it was started with {source}, and policy or config differ from then"));
                return Err(error.fix("run `realm restart`, which ends the commands running in it"));
            }
        }
        let wider = joined.filter(|_| held.policy.widens_defaults());
        Ok(wider
            .map(|file| format!("this realm runs under {}, which allows more than the default policy", file.display())))
    }

    /// Runs `then` when the gate lets the call through, with the warning that it is to carry, if any.
    pub(super) fn gated(
        &mut self,
        call: u64,
        id: u64,
        act: Act,
        then: impl FnOnce(&mut Self, Option<String>) -> Result<()> + Send + 'static,
    ) {
        let session = &self.sessions[&id];
        let policy = &session.order.settings.policy;
        let warning = match gate::gate(act, session.machine.state, policy.mode) {
            Verdict::Run => None,
            Verdict::Warn => Some(gate::warning(&session.status())),
            Verdict::Refuse => return self.finish(call, Err(gate::refusal(&session.status()))),
            Verdict::Wait => {
                return self.queue(call, id, Expiry::NotActive, move |this| this.gated(call, id, act, then));
            }
        };
        self.attempt(call, |this| this.audit_start(call).and_then(|()| then(this, warning)));
    }

    /// Answers a call whose deadline has passed.
    pub(super) fn give_up(&mut self, call: u64) {
        let Some(&Call { deadline: Some((_, expiry)), session: Some(id), .. }) = self.calls.get(&call) else { return };
        match expiry {
            Expiry::NotActive => self.finish(call, Err(gate::refusal(&self.sessions[&id].status()))),
            Expiry::TimedOut => {
                self.finish(call, Err(Code::ToolTimeout.with("the work on the workspace's files goes on")))
            }
            Expiry::JobAsItIs => self.stop_waiting_for_job(call),
            Expiry::StatusAsItIs => self.answer_status(call, id),
        }
    }

    /// Runs `then` when a realm that is connecting has finished, unless `toolQueueMs` passes first.
    pub(super) fn queue(&mut self, call: u64, id: u64, expiry: Expiry, then: impl FnOnce(&mut Self) + Send + 'static) {
        let patience = Duration::from_millis(self.sessions[&id].order.settings.policy.tool_queue_ms);
        self.calls.entry(call).and_modify(|call| call.deadline = Some((Instant::now() + patience, expiry)));
        self.wait(call, id, then);
    }
}
