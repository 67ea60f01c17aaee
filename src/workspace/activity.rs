//! The record of when anything could have run inside the sandbox. It alone decides whether a change is the user's.
//!
//! Whatever can write enters the record before it starts. It leaves only when it has ended and the workspace has been
//! examined since. So a change that is found while the record is empty was made while nothing ran.
//!
//! One thread both keeps the record and examines the workspace, so nothing can start in the middle of an examination.

use super::guards::protected::Origin;
use super::history::Cause;
use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::protocol::ids::CallId;
use crate::sys::{best_effort, dir};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// In the workspace's state folder. It holds `1` while the record is not empty, so that the record survives a crash.
const BUSY_FILE: &str = "busy";
/// How many command lines the label of a history entry joins.
const NAMED_ACTORS: usize = 4;

/// Something that can write in the workspace. The text is its name in history, and never decides trust.
#[derive(Clone, Debug)]
pub enum Actor {
    /// A command or file tool that a caller is waiting for.
    Call(String),
    /// A command that was started in the background.
    Job(String),
}

/// Whether the sandbox holds a process besides its runner, such as a server that a command left behind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Processes {
    #[default]
    None,
    Some,
}

#[derive(Default)]
pub struct Activity {
    running: BTreeMap<CallId, Actor>,
    /// Actors that have ended since the workspace was last examined.
    ended: Vec<Actor>,
    processes: Processes,
    /// True if a process was alive at any time since the workspace was last examined.
    had_processes: bool,
    /// Open only while there is a sandbox.
    busy_file: Option<File>,
    is_marked_busy: bool,
}

impl Activity {
    /// Reads what an earlier session left in the workspace's `state` folder.
    pub fn load(state: &Path) -> Self {
        let was_cut_short = match std::fs::read(state.join(BUSY_FILE)) {
            Ok(mark) => mark == b"1",
            Err(error) => error.kind() != std::io::ErrorKind::NotFound,
        };
        let lost = was_cut_short.then(|| Actor::Job("(Realm was stopped while a command ran)".into()));
        Self { ended: lost.into_iter().collect(), ..Self::default() }
    }

    /// Starts keeping the record on disk. Call it before a sandbox starts, when every change has been examined.
    pub fn persist(&mut self, state: &Path) -> Result<()> {
        let file = File::create(state.join(BUSY_FILE)).doing("make the busy mark")?;
        // Writing the byte now means that a full disk cannot keep it from being changed later.
        file.write_all_at(b"0", 0).doing("make the busy mark")?;
        self.busy_file = Some(file);
        Ok(())
    }

    /// Removes the record from the disk. Call it when there is no sandbox and every change has been examined.
    pub fn remove_file(&mut self, state: &Path) -> Result<()> {
        (self.busy_file, self.is_marked_busy) = (None, false);
        dir::remove_tree(&state.join(BUSY_FILE)).doing("clear the busy mark")
    }

    /// The actor must not start unless this succeeds.
    pub fn begin(&mut self, id: CallId, actor: Actor) -> Result<()> {
        self.mark_busy()?;
        self.running.insert(id, actor);
        Ok(())
    }

    /// For a process that no call started, such as the AgentOS host. It must not start unless this succeeds.
    pub fn begin_process(&mut self) -> Result<()> {
        self.mark_busy()?;
        self.set_processes(Processes::Some);
        Ok(())
    }

    pub fn end(&mut self, id: CallId) {
        self.ended.extend(self.running.remove(&id));
    }

    /// Takes the runner's word on what is alive.
    pub fn set_processes(&mut self, processes: Processes) {
        self.processes = processes;
        self.had_processes |= processes == Processes::Some;
    }

    /// Call it once every process in the sandbox has gone.
    pub fn end_all(&mut self) {
        self.ended.extend(std::mem::take(&mut self.running).into_values());
        self.processes = Processes::None;
    }

    /// Call it when an examination of every change so far has succeeded.
    pub fn examined(&mut self) {
        self.ended.clear();
        self.had_processes = self.processes == Processes::Some;
        if let Some(file) = &self.busy_file
            && self.is_marked_busy
            && self.origin() == Origin::Host
        {
            best_effort(file.write_all_at(b"0", 0), "a mark that stays only makes the next start more careful");
            self.is_marked_busy = false;
        }
    }

    /// Who may have made the changes that have not been examined yet.
    pub fn origin(&self) -> Origin {
        let is_empty = self.running.is_empty() && self.ended.is_empty() && !self.had_processes;
        if is_empty { Origin::Host } else { Origin::MaybeInside }
    }

    pub fn has_running_call(&self) -> bool {
        self.running.values().any(|actor| matches!(actor, Actor::Call(_)))
    }

    /// What history is to call those changes.
    pub fn cause(&self) -> Cause {
        let (mut calls, mut jobs) = (Vec::new(), Vec::new());
        for actor in self.ended.iter().chain(self.running.values()) {
            match actor {
                Actor::Call(label) => calls.push(label.as_str()),
                Actor::Job(label) => jobs.push(label.as_str()),
            }
        }
        let label = |names: Vec<&str>| names.into_iter().take(NAMED_ACTORS).collect::<Vec<_>>().join(" | ");
        if !calls.is_empty() {
            Cause::Call(label(calls))
        } else if !jobs.is_empty() {
            Cause::Background(label(jobs))
        } else if self.had_processes {
            Cause::Background("(a background process)".into())
        } else {
            Cause::Outside
        }
    }

    fn mark_busy(&mut self) -> Result<()> {
        if let Some(file) = self.busy_file.as_ref().filter(|_| !self.is_marked_busy) {
            file.write_all_at(b"1", 0).doing("set the busy mark")?;
            self.is_marked_busy = true;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_one_call() -> Activity {
        let mut activity = Activity::default();
        activity.begin(CallId(1), Actor::Call("make".into())).unwrap();
        activity
    }

    #[test]
    fn a_call_is_suspected_until_an_examination_after_its_end() {
        let mut activity = with_one_call();
        activity.examined();
        assert!(activity.origin() == Origin::MaybeInside);
        activity.end(CallId(1));
        assert!(activity.origin() == Origin::MaybeInside);
        assert_eq!(activity.cause(), Cause::Call("make".into()));
        activity.examined();
        assert!(activity.origin() == Origin::Host);
    }

    #[test]
    fn a_process_left_behind_is_suspected_until_an_examination_after_its_end() {
        let mut activity = with_one_call();
        activity.set_processes(Processes::Some);
        activity.end(CallId(1));
        activity.examined();
        activity.set_processes(Processes::None);
        assert!(activity.origin() == Origin::MaybeInside);
        activity.examined();
        assert_eq!(activity.cause(), Cause::Outside);
    }

    #[test]
    fn only_a_crash_with_changes_unexamined_leaves_a_suspicion() {
        let state = tempfile::tempdir().unwrap();
        let after_crash = || Activity::load(state.path()).origin();
        let mut activity = Activity::load(state.path());
        activity.persist(state.path()).unwrap();
        activity.begin(CallId(1), Actor::Call("make".into())).unwrap();
        activity.end(CallId(1));
        assert!(after_crash() == Origin::MaybeInside);
        activity.examined();
        assert!(after_crash() == Origin::Host);
    }
}
