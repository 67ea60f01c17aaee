//! Listing, applying and dropping forks, for the command line and `watch`.
//!
//! A fork and its workspace each have a worker of their own, and neither ever waits for the other. So each side is asked
//! in turn from here.

use super::Invocation;
use super::print::Notices;
use super::request::{self, READING};
use crate::daemon::client::Client;
use crate::protocol::control::{ProcessRequest, Request, ToClient};
use crate::protocol::error::Context;
use crate::protocol::fork::{Apply, ApplyReport, ForkName, ForkRequest, ForkSummary, Unapplied};
use crate::protocol::results::ProcessList;
use crate::protocol::state::State;
use crate::protocol::status::Status;
use crate::protocol::text::{OsText, count, name_some};
use crate::protocol::{Code, Error, Result};
use crate::sys::dir;
use crate::workspace::fork::Fork;
use crate::workspace::forks::sweep;
use crate::workspace::history::diff::Summary;
use serde::de::{DeserializeOwned, IgnoredAny};
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A connection to the daemon, for work on forks.
pub struct Forks<'a> {
    invocation: &'a Invocation,
    client: Client,
    /// What the daemon has said along the way, for the caller to show.
    pub notices: Vec<String>,
    shows_progress: bool,
}

impl<'a> Forks<'a> {
    pub fn connect(invocation: &'a Invocation) -> Result<Self> {
        Ok(Self { invocation, client: invocation.connect()?, notices: Vec::new(), shows_progress: false })
    }

    /// For a caller that does not draw a screen of its own.
    pub fn showing_progress(self) -> Self {
        Self { shows_progress: true, ..self }
    }

    /// A fork that cannot be examined has its `error` set. The size takes a walk through all its files.
    pub fn summary(&mut self, fork: &Fork) -> ForkSummary {
        let (Unapplied { changes, held, commits, .. }, error) = match self.unapplied(fork) {
            Ok(unapplied) => (unapplied, None),
            Err(error) => (Unapplied::default(), Some(error)),
        };
        let status = self.ask::<Status>(&fork.tree(), request::tool("status", serde_json::json!({})), Vec::new());
        let state = status.map_or(State::Error, |status| status.state);
        let listed = state
            .is_live()
            .then(|| self.ask::<ProcessList>(&fork.tree(), Request::Processes(ProcessRequest::List), Vec::new()));
        let processes = listed.and_then(Result::ok).map(|list| list.processes).unwrap_or_default();
        ForkSummary {
            name: fork.name.clone(),
            path: fork.tree(),
            created: fork.created.clone(),
            bytes: own_bytes(self.folders_of(fork).into()),
            changes,
            commits,
            state,
            running: processes.into_iter().map(|process| process.command).collect(),
            held,
            error,
        }
    }

    pub fn unapplied(&mut self, fork: &Fork) -> Result<Unapplied> {
        self.ask_for_json(&fork.tree(), ForkRequest::Unapplied)
    }

    /// The patch of the unapplied changes among `paths`, which are relative to the workspace, and its summary.
    pub fn diff(&mut self, fork: &Fork, paths: Vec<OsText>) -> Result<(Vec<u8>, Summary)> {
        let (length, file) = self.ask_with_file(&fork.tree(), ForkRequest::Diff(paths))?;
        let mut patch = Vec::new();
        (&file).take(length).read_to_end(&mut patch).doing(READING)?;
        Ok((patch, serde_json::from_reader(BufReader::new(file)).doing(READING)?))
    }

    /// A conflict is no error: the report names it.
    pub fn apply(&mut self, fork: &Fork, apply: Apply) -> Result<ApplyReport> {
        self.ask::<IgnoredAny>(&fork.tree(), Request::Fork(ForkRequest::SaveTree), Vec::new())?;
        self.ask_for_json(&fork.workspace, ForkRequest::Apply(apply))
    }

    /// Writes the conflicts among `paths` into the fork's files. Returns the paths that were written.
    pub fn mark_conflicts(&mut self, fork: &Fork, paths: Vec<OsText>) -> Result<Vec<String>> {
        self.ask::<IgnoredAny>(&fork.workspace, Request::Fork(ForkRequest::SaveTree), Vec::new())?;
        self.ask_for_json(&fork.tree(), ForkRequest::MarkConflicts(paths))
    }

    /// Removes a fork that has nothing unapplied.
    pub fn drop_if_applied(&mut self, fork: &Fork) -> Result<()> {
        let unknown = |error: Error| {
            let by_force = format!("`realm drop {} --force` discards it unexamined", fork.name);
            let fix = error.fix.as_ref().map_or(by_force.clone(), |fix| format!("{fix}; {by_force}"));
            error.fix(fix)
        };
        // A drop that is refused leaves the fork running.
        refuse_unapplied(&fork.name, self.unapplied(fork).map_err(unknown)?)?;
        self.stop(fork)?;
        // It may have done more work before it stopped.
        refuse_unapplied(&fork.name, self.ask_for_json(&fork.tree(), ForkRequest::DropIfApplied)?)?;
        self.remove_folders(fork)
    }

    pub fn drop_by_force(&mut self, fork: &Fork) -> Result<()> {
        self.stop(fork)?;
        dir::remove_tree(&fork.record_file()).doing("remove the fork's record")?;
        self.remove_folders(fork)
    }

    fn stop(&mut self, fork: &Fork) -> Result<()> {
        let announcement = Request::Fork(ForkRequest::AnnounceDrop(fork.name.clone()));
        for (folder, request) in [(fork.workspace.clone(), announcement), (fork.tree(), Request::Down)] {
            // The daemon takes no request about a folder that has gone, and ends its sandbox unasked.
            if folder.is_dir() {
                self.ask::<IgnoredAny>(&folder, request, Vec::new())?;
            }
        }
        Ok(())
    }

    /// Its state folder goes first, since only its own folder can be recognised as litter after a kill.
    fn folders_of(&self, fork: &Fork) -> [PathBuf; 2] {
        [self.invocation.dirs.of_workspace(&fork.tree()), fork.folder.clone()]
    }

    fn remove_folders(&self, fork: &Fork) -> Result<()> {
        let remove = |folder: &PathBuf| dir::remove_tree(folder).doing(format_args!("remove {}", folder.display()));
        self.folders_of(fork).iter().try_for_each(remove)?;
        // This fork may have been the last to use a shared copy.
        sweep(&self.invocation.dirs);
        Ok(())
    }

    fn ask_for_json<T: DeserializeOwned>(&mut self, folder: &Path, request: ForkRequest) -> Result<T> {
        let (IgnoredAny, file) = self.ask_with_file(folder, request)?;
        serde_json::from_reader(BufReader::new(file)).doing(READING)
    }

    fn ask_with_file<T: DeserializeOwned>(&mut self, folder: &Path, request: ForkRequest) -> Result<(T, File)> {
        request::with_file(|fds| self.ask(folder, Request::Fork(request), fds))
    }

    fn ask<T: DeserializeOwned>(&mut self, folder: &Path, request: Request, fds: Vec<OwnedFd>) -> Result<T> {
        let mut progress = Notices::default();
        request::exchange(&mut self.client, folder, request, fds, |frame| match frame {
            ToClient::Notice { text } | ToClient::Warning { text } => self.notices.push(text),
            ToClient::Progress { .. } if self.shows_progress => progress.show(frame),
            _ => {}
        })
    }
}

fn refuse_unapplied(name: &ForkName, unapplied: Unapplied) -> Result<()> {
    let Unapplied { changes, held, commits, stranded } = unapplied;
    let kinds = [
        (changes, "unapplied change", format!("`realm apply {name}` brings the changes alone, or says why not")),
        (held, "held change", format!("`realm --fork {name} held` shows what is held")),
        (
            commits,
            "commit",
            format!(
                "`realm apply {name} --branch BRANCH` brings the commits that the fork has checked out, and what they change, for you to merge"
            ),
        ),
        (stranded, "stray path", "copy what you need from the stray paths".into()),
    ];
    let describe = |(names, noun, fix): (Vec<String>, _, _)| {
        Some((format!("{} ({})", count(names.len(), noun), name_some(names.into_iter())?), fix))
    };
    let (found, fixes): (Vec<String>, Vec<String>) = kinds.into_iter().filter_map(describe).unzip();
    if found.is_empty() {
        return Ok(());
    }
    let error = Code::ForkUnapplied.with(format_args!("{name} has {}", found.join(", and ")));
    Err(error.fix(format_args!("{}; `realm drop {name} --force` discards it all", fixes.join("; "))))
}

/// The bytes on disk that removing `unvisited` would free. What cannot be read counts as nothing.
fn own_bytes(mut unvisited: Vec<PathBuf>) -> u64 {
    let (mut total, mut links_seen) = (0, HashMap::new());
    while let Some(path) = unvisited.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        if found.is_dir() {
            unvisited.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        } else if found.nlink() > 1 {
            let seen: &mut u64 = links_seen.entry(found.ino()).or_default();
            *seen += 1;
            if *seen < found.nlink() {
                continue;
            }
        }
        total += found.blocks() * 512;
    }
    total
}
