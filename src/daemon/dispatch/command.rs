//! Starting a command, and stopping it.

use super::Dispatcher;
use super::capture::Capture;
use super::jobs::Job;
use super::token::Source;
use crate::daemon::gate::{self, Act};
use crate::daemon::machine::Event;
use crate::protocol::control::Run;
use crate::protocol::denial::Denial;
use crate::protocol::error::Context;
use crate::protocol::limits::{DEFAULT_EXEC_TIMEOUT, INTERNAL_STEP, READ_BYTES};
use crate::protocol::runner::{ExitStatus, Spawn, Stdio, ToRunner};
use crate::protocol::text::OsText;
use crate::protocol::{Code, Result, tools};
use crate::sandbox::{path_fingerprint, script_shell};
use crate::services::audit::redact;
use crate::sys::subprocess::memory_file;
use crate::workspace::tools::access::WorkspacePath;
use rustix::pipe::PipeFlags;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// What is to be run.
struct Launch {
    argv: Vec<OsText>,
    label: String,
    env: BTreeMap<String, String>,
    folder: PathBuf,
    timeout: Option<Duration>,
    output: Output,
}

enum Output {
    /// The caller's own pipes or terminal.
    Callers(Stdio, Vec<OwnedFd>),
    Captured {
        stdin: Option<String>,
        stream: bool,
        background: bool,
    },
}

pub struct Command {
    pub session: u64,
    /// Its redacted command line.
    pub label: String,
    pub argv: Vec<String>,
    pub folder: PathBuf,
    pub captures: Option<[Capture; 2]>,
    /// How many more bytes of output may be streamed, and each stream's unfinished character.
    pub streaming: Option<(usize, [Vec<u8>; 2])>,
    pub denials: Vec<Denial>,
    pub deadline: Option<Instant>,
    pub interruption: Option<Code>,
    pub ending: Option<ExitStatus>,
    pub job: Option<Job>,
}

impl Command {
    pub fn is_running(&self) -> bool {
        self.ending.is_none()
    }

    /// The output and denials that have not been reported yet.
    pub fn take_output(&mut self) -> Value {
        let mut result = json!({"denials": std::mem::take(&mut self.denials)});
        if let Some([stdout, stderr]) = self.captures.as_mut().map(|captures| captures.each_mut().map(Capture::take)) {
            (result["truncated"], result["stdout"], result["stderr"]) =
                ((stdout.1 || stderr.1).into(), stdout.0.into(), stderr.0.into());
        }
        result
    }
}

pub fn argv_of(exec: &tools::Exec) -> Vec<String> {
    exec.script
        .as_ref()
        .map_or_else(|| exec.argv.clone(), |script| vec![script_shell().into(), "-c".into(), script.clone()])
}

pub fn words(argv: &[OsText]) -> Vec<String> {
    argv.iter().map(|word| word.lossy().into()).collect()
}

impl Dispatcher {
    pub(super) fn run(&mut self, call: u64, run: Run, fds: Vec<OwnedFd>) -> Result<()> {
        let (folder, caller) = (self.calls[&call].folder.clone(), self.calls[&call].client.env.clone());
        let secrets = caller
            .0
            .iter()
            .filter(|(name, _)| redact::is_secret_name(&name.lossy()))
            .filter_map(|(_, value)| value.0.to_str());
        let label = redact::command(
            &words(&run.argv),
            &secrets.chain(run.env.values().map(String::as_str)).collect::<Vec<_>>(),
        );
        self.describe(call, "exec", label.clone());
        let id = self.session_under_policy(call)?;
        let (timeout, output) = (run.timeout_ms.map(Duration::from_millis), Output::Callers(run.stdio, fds));
        let launch = Launch { argv: run.argv, label, env: run.env, folder, timeout, output };
        self.attach(call, id, move |this| {
            this.gated(call, id, Act::Command, move |this, _| this.prepare(call, id, launch))
        });
        Ok(())
    }

    pub(super) fn exec(&mut self, call: u64, id: u64, exec: tools::Exec, label: String, stream: bool) -> Result<()> {
        let workspace = &self.sessions[&id].order.workspace;
        let mut folder = workspace.clone();
        if let Some(cwd) = &exec.cwd {
            folder = workspace.join(WorkspacePath::new(workspace, cwd)?.path()).components().collect();
            if !folder.is_dir() {
                return Err(Code::NotFound.with(format_args!("`cwd`: {cwd} is not a folder")));
            }
        }
        let argv = argv_of(&exec).into_iter().map(OsText::from).collect();
        let timeout = exec.timeout_ms.map(Duration::from_millis).or((!exec.background).then_some(DEFAULT_EXEC_TIMEOUT));
        let output = Output::Captured { stdin: exec.stdin, stream, background: exec.background };
        self.prepare(call, id, Launch { argv, label, env: exec.env, folder, timeout, output })
    }

    /// Starts the command once whatever the host has changed is hidden, protected and recorded.
    fn prepare(&mut self, call: u64, id: u64, launch: Launch) -> Result<()> {
        let env = self.calls[&call].client.env.clone();
        let live = self.live(id).ok_or(Code::RealmNotActive)?;
        let is_new_path = live.search_paths.insert(path_fingerprint(&env));
        let (is_settled, cause) = (self.is_settled(id), self.take_cause(id));
        if is_settled && !is_new_path {
            return self.spawn(call, id, launch);
        }
        let started_as = self.sessions[&id].session_id.clone();
        let job = move |desk: &mut crate::daemon::worker::Desk, order: &_| {
            let site = desk.site(order)?;
            site.sync(&cause).and_then(|()| if is_new_path { site.follow_search_path(&env) } else { Ok(()) })
        };
        self.work(id, job, move |this, outcome| {
            let is_same = this.sessions.get(&id).is_some_and(|session| session.session_id == started_as);
            this.attempt(call, |this| {
                outcome
                    .and_then(|()| if is_same { this.spawn(call, id, launch) } else { Err(Code::SandboxLost.into()) })
            });
        });
        Ok(())
    }

    fn spawn(&mut self, call: u64, id: u64, launch: Launch) -> Result<()> {
        let client = self.calls.get(&call).ok_or(Code::Cancelled)?.client.clone();
        let (mut captures, mut streaming, mut job) = (None, None, None);
        let (stdio, fds) = match launch.output {
            Output::Callers(stdio, fds) => (stdio, fds),
            Output::Captured { stdin, stream, background } => {
                job = background.then(|| self.new_job(id)).transpose()?;
                streaming = stream.then(|| (READ_BYTES, Default::default()));
                let (mut ours, mut fds) = (<[Capture; 2]>::default(), Vec::new());
                for (capture, source) in ours.iter_mut().zip([Source::Stdout(call), Source::Stderr(call)]) {
                    let (read, write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).doing("make a pipe")?;
                    rustix::io::ioctl_fionbio(&read, true).doing("set up a pipe")?;
                    source.watch(&self.registry, &read, mio::Interest::READABLE).doing("watch a pipe")?;
                    capture.pipe = Some(read);
                    fds.push(write);
                }
                fds.extend(
                    stdin
                        .map(|text| memory_file(text.as_bytes()).map(OwnedFd::from))
                        .transpose()
                        .doing("hold the input")?,
                );
                captures = Some(ours);
                (Stdio::Pipes, fds)
            }
        };
        let session = self.sessions.get_mut(&id).ok_or(Code::RealmUnbound)?;
        let Some(live) = &mut session.live else { return Err(gate::refusal(&session.status())) };
        let mut env = live.sandbox.commands.environment(&client.env);
        env.insert("PWD".into(), (&launch.folder).into());
        env.extend(launch.env.iter().map(|(name, value)| (name.into(), value.into())));
        let argv = words(&launch.argv);
        let (env, folder, caller) = (env.into_iter().collect(), (&launch.folder).into(), &client.caller);
        let spawn = Spawn {
            id: call,
            argv: live.sandbox.commands.argv(launch.argv),
            env,
            folder,
            umask: caller.umask,
            open_files: caller.open_files,
            stdio,
        };
        live.watch.arm(&self.registry, id);
        live.sandbox.runner.send(&ToRunner::Spawn(spawn), fds).or_code(Code::SandboxLost, "reach the runner")?;

        let started = job.as_ref().map(|job| json!({"jobId": job.name}));
        let Launch { label, folder, timeout, .. } = launch;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let command = Command {
            session: id,
            label,
            argv,
            folder,
            captures,
            streaming,
            denials: Vec::new(),
            deadline,
            interruption: None,
            ending: None,
            job,
        };
        self.commands.insert(call, command);
        self.calls.entry(call).and_modify(|call| call.is_queued = false);
        started.into_iter().for_each(|started| self.finish(call, Ok(started)));
        Ok(())
    }

    fn tell_runner(&mut self, command: u64, frame: &ToRunner) {
        if let Some(live) = self.commands.get(&command).map(|command| command.session).and_then(|id| self.live(id)) {
            crate::sys::best_effort(
                live.sandbox.runner.send(frame, vec![]),
                "a lost runner is noticed when it is read",
            );
        }
    }

    pub fn signal(&mut self, client: u64, request: u64, signal: i32) {
        for id in self.calls_of(client, Some(request)) {
            let is_fatal = ![libc::SIGSTOP, libc::SIGCONT, libc::SIGWINCH].contains(&signal);
            if self.commands.contains_key(&id) {
                self.tell_runner(id, &ToRunner::Signal { id, signal });
            } else if self.calls[&id].is_queued && is_fatal {
                let ending = ExitStatus::Signalled(signal as u8);
                self.finish(id, Ok(json!({"exitCode": ending.exit_code(), "ending": ending, "denials": []})));
            }
        }
    }

    /// Kills a command and everything that it started. A runner that does not report the end is given up on.
    pub(super) fn interrupt(&mut self, id: u64, why: Code) {
        let Some(command) = self.commands.get_mut(&id).filter(|command| command.is_running()) else { return };
        if command.interruption.is_none() {
            (command.interruption, command.deadline) = (Some(why), Some(Instant::now() + INTERNAL_STEP));
            self.tell_runner(id, &ToRunner::Kill { id });
        } else if why == Code::ToolTimeout {
            let session = command.session;
            self.apply(session, Event::Failed(Code::SandboxLost.with("a command could not be killed")));
        }
    }
}
