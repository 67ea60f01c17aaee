//! The record of when anything could have run inside the sandbox. It alone decides whether a change is the user's.
//!
//! Whatever can write enters the record before it starts. It leaves only when it has ended and the workspace has been
//! examined since. So a change that is found while the record is empty was made while nothing ran.
//!
//! One thread both keeps the record and examines the workspace, so nothing can start in the middle of an examination.

use super::busy_mark::{BUSY_FILE, is_marked_busy};
use super::guards::protected::Origin;
use super::history::{Cause, GroupId, Kind};
use super::metadata::since_epoch;
use super::turn::Turn;
use crate::protocol::agent::AgentEvent;
use crate::protocol::error::Context;
use crate::protocol::ids::CallId;
use crate::protocol::{Result, stored};
use crate::sys::{best_effort, dir};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// Beside the busy mark. Its first line is the cause that history would give a change now, and its time is that of the last change.
const CAUSE_FILE: &str = "busy-with";
/// How many command lines the label of a history entry joins.
const NAMED_ACTORS: usize = 4;
/// All that changes during a call which is over this soon counts as that call's.
const BRIEF: Duration = Duration::from_millis(500);
const LASTING: Duration = Duration::from_secs(2);
/// How long a command may have gone on changing files, unseen, after the last change that a killed daemon saw.
const UNSEEN_WORK: Duration = Duration::from_secs(15);

/// Something that can write in the workspace. The text is its name in history, and never decides trust.
#[derive(Clone, Debug)]
pub enum Actor {
    /// One of Realm's own file tools.
    Tool(String),
    /// A command that a caller is waiting for.
    Call(String),
    Shell(String),
    /// A whole agent. Until its hooks report a turn, it is treated as a shell is.
    Agent(String),
    /// A command that was started in the background.
    Job(String),
}

struct Stint {
    id: CallId,
    actor: Actor,
    group: GroupId,
    started: Instant,
    ended: Option<Instant>,
    turn: Option<Turn>,
    /// True once a call that began after this one has changed a file.
    is_overtaken: bool,
    /// True for a dev server or the like that runs beside the work. Its entries are then those of a job.
    is_bystander: bool,
}

impl Stint {
    fn is_foreground(&self) -> bool {
        !matches!(self.actor, Actor::Job(_))
    }

    /// The kind of its entries in history.
    fn kind(&self) -> Kind {
        if self.is_foreground() && !self.is_bystander { Kind::Call } else { Kind::Background }
    }

    fn is_brief(&self) -> bool {
        match self.actor {
            Actor::Tool(_) => true,
            Actor::Call(_) => self.ended.unwrap_or_else(Instant::now) - self.started < BRIEF,
            Actor::Shell(_) | Actor::Agent(_) | Actor::Job(_) => false,
        }
    }

    fn label(&self) -> &str {
        let (Actor::Tool(label) | Actor::Call(label) | Actor::Shell(label) | Actor::Agent(label) | Actor::Job(label)) =
            &self.actor;
        label
    }

    fn cause(&self) -> Cause {
        let call =
            |label: &str, uncertain| Cause { group: Some(self.group), uncertain, ..Cause::new(Kind::Call, label) };
        match &self.turn {
            Some(turn) => call(&turn.label(self.label()), turn.has_call_longer_than(BRIEF)),
            None if self.kind() == Kind::Call => call(self.label(), !self.is_brief()),
            None => Cause::new(Kind::Background, self.label()),
        }
    }
}

/// What was running when an earlier daemon was killed.
struct CutShort {
    cause: Cause,
    /// It had ended by then, in nanoseconds since the epoch.
    ended_by: i64,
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
    running: BTreeMap<CallId, Stint>,
    /// Actors that have ended since the workspace was last examined.
    ended: Vec<Stint>,
    cut_short: Option<CutShort>,
    processes: Processes,
    /// True if a process was alive at any time since the workspace was last examined.
    had_processes: bool,
    /// Both are open only while there is a sandbox.
    busy_file: Option<File>,
    cause_file: Option<File>,
    is_marked_busy: bool,
}

impl Activity {
    /// Reads what an earlier session left in the workspace's `state` folder.
    pub fn load(state: &Path) -> Self {
        let was_cut_short = is_marked_busy(state);
        let unknown = || CutShort {
            cause: Cause::new(Kind::Call, "(Realm was stopped while a command ran)").or_the_users(),
            ended_by: i64::MAX,
        };
        Self {
            cut_short: was_cut_short.then(|| read_cause(&state.join(CAUSE_FILE)).unwrap_or_else(unknown)),
            ..Self::default()
        }
    }

    /// Starts keeping the record on disk. Call it before a sandbox starts, when every change has been examined.
    pub fn persist(&mut self, state: &Path) -> Result<()> {
        let file = File::create(state.join(BUSY_FILE)).doing("make the busy mark")?;
        // Writing the byte now means that a full disk cannot keep it from being changed later.
        file.write_all_at(b"0", 0).doing("make the busy mark")?;
        (self.busy_file, self.cause_file) = (Some(file), File::create(state.join(CAUSE_FILE)).ok());
        Ok(())
    }

    /// Removes the record from the disk. Call it when there is no sandbox and every change has been examined.
    pub fn remove_file(&mut self, state: &Path) -> Result<()> {
        (self.busy_file, self.cause_file, self.is_marked_busy) = (None, None, false);
        [BUSY_FILE, CAUSE_FILE]
            .iter()
            .try_for_each(|name| dir::remove_tree(&state.join(name)))
            .doing("clear the busy mark")
    }

    /// The actor must not start unless this succeeds.
    pub fn begin(&mut self, id: CallId, actor: Actor) -> Result<()> {
        self.mark_busy()?;
        let (group, started) = (GroupId::fresh(), Instant::now());
        let (is_overtaken, is_bystander) = (false, false);
        self.running
            .insert(id, Stint { id, actor, group, started, ended: None, turn: None, is_overtaken, is_bystander });
        self.save_cause();
        Ok(())
    }

    /// Follows an event of the agent `id`, whose paths are relative to the workspace. It changes only what history calls things.
    pub fn follow_agent(&mut self, id: CallId, event: AgentEvent) {
        let Some(stint) = self.running.get_mut(&id) else { return };
        let turn = stint.turn.get_or_insert_default();
        match event {
            AgentEvent::TurnStart(prompt) => {
                turn.begin(&prompt);
                stint.group = GroupId::fresh();
            }
            AgentEvent::ToolStart(tool) => turn.start_tool(tool),
            AgentEvent::ToolEnd(tool, _) => turn.end_tool(&tool.label),
            AgentEvent::TurnEnd => turn.end(),
        }
        self.save_cause();
    }

    /// For a process that no call started, such as the AgentOS host. It must not start unless this succeeds.
    pub fn begin_process(&mut self) -> Result<()> {
        self.mark_busy()?;
        self.set_processes(Processes::Some);
        Ok(())
    }

    pub fn end(&mut self, id: CallId) {
        self.ended.extend(self.running.remove(&id).map(|stint| Stint { ended: Some(Instant::now()), ..stint }));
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
        self.cut_short = None;
        self.had_processes = self.processes == Processes::Some;
        if let Some(file) = &self.busy_file
            && self.is_marked_busy
            && self.origin() == Origin::Host
        {
            best_effort(file.write_all_at(b"0", 0), "a mark that stays only makes the next start more careful");
            self.is_marked_busy = false;
        }
        self.save_cause();
    }

    /// Notes on disk what a change would be called now, for the next daemon if this one is killed.
    pub fn save_cause(&self) {
        if let Some(file) = self.cause_file.as_ref().filter(|_| self.is_marked_busy) {
            best_effort(
                file.write_all_at(&stored::encode(self.cause_of(None)), 0),
                "history then says that Realm was stopped",
            );
        }
    }

    /// Gives the next changes of each shell, and of each agent with no hooks, a group of their own, unless its present group
    /// is in `going_on`.
    pub fn end_bursts(&mut self, going_on: &[GroupId]) {
        for stint in self.running.values_mut().filter(|stint| matches!(stint.actor, Actor::Shell(_) | Actor::Agent(_)))
        {
            if stint.turn.is_none() && !going_on.contains(&stint.group) {
                stint.group = GroupId::fresh();
            }
        }
    }

    /// Takes note that history has recorded changes of `groups`.
    pub fn note_changes(&mut self, groups: &[GroupId]) {
        let all = self.ended.iter().chain(self.running.values());
        if let Some(newest) = all.filter(|stint| groups.contains(&stint.group)).map(|stint| stint.id).max() {
            self.running.range_mut(..newest).for_each(|(_, earlier)| earlier.is_overtaken = true);
        }
    }

    /// Finds the watchers and servers that run while an agent or a later call does the work. They write at each of the
    /// user's saves or requests, which would make that the last thing to undo.
    pub fn find_bystanders(&mut self, is_watcher_or_server: impl Fn(CallId) -> bool) {
        let has_turn = self.running.values().any(|stint| stint.turn.is_some());
        for stint in self.running.values_mut() {
            let is_beside_work = match stint.actor {
                Actor::Call(_) => has_turn || stint.is_overtaken,
                // An agent with no hooks may run in a shell, and watch files too.
                Actor::Shell(_) => has_turn,
                Actor::Tool(_) | Actor::Agent(_) | Actor::Job(_) => false,
            };
            stint.is_bystander = is_beside_work && is_watcher_or_server(stint.id);
        }
    }

    /// Who may have made the changes that have not been examined yet.
    pub fn origin(&self) -> Origin {
        let is_empty =
            self.running.is_empty() && self.ended.is_empty() && self.cut_short.is_none() && !self.had_processes;
        if is_empty { Origin::Host } else { Origin::MaybeInside }
    }

    pub fn has_running_call(&self) -> bool {
        self.running.values().any(Stint::is_foreground)
    }

    pub fn has_running_agent(&self) -> bool {
        self.running.values().any(|stint| matches!(stint.actor, Actor::Agent(_)))
    }

    /// Whether a command runs whose caller should not have to wait for its end to hear of something.
    pub fn has_lasting_call(&self) -> bool {
        self.running.values().any(|stint| stint.is_foreground() && stint.started.elapsed() > LASTING)
    }

    /// Whether anything is alive in the sandbox now.
    pub fn is_alive(&self) -> bool {
        !self.running.is_empty() || self.processes == Processes::Some
    }

    /// Whether every change goes to a call that has just ended, whatever the evidence: it was a file tool, or it was brief
    /// and no longer one runs beside it.
    pub fn brief_call_takes_all(&self) -> bool {
        let has_long_call = self.running.values().any(|stint| stint.is_foreground() && !stint.is_brief());
        self.ended.iter().any(|stint| stint.is_brief() && (!has_long_call || matches!(stint.actor, Actor::Tool(_))))
    }

    /// Whether all that could have changed a file was cut short before `time`, in nanoseconds since the epoch.
    pub fn had_ended_by(&self, time: i64) -> bool {
        self.cut_short.as_ref().is_some_and(|cut_short| cut_short.ended_by < time)
    }

    /// The stint of `command`. For `None`, the likeliest: a call before a job, and then one that has just ended, an agent
    /// in a tool call, or the newest.
    fn stint(&self, command: Option<CallId>) -> Option<&Stint> {
        let mut all = self.ended.iter().chain(self.running.values());
        match command.filter(|id| *id != CallId::VM) {
            Some(id) => all.find(|stint| stint.id == id),
            None => all.max_by_key(|stint| {
                (stint.kind(), stint.ended.is_some(), stint.turn.as_ref().is_some_and(Turn::has_open_call), stint.id)
            }),
        }
    }

    /// The kind of `cause_of(command)`, for a command that was seen to run.
    pub fn kind_of(&self, command: Option<CallId>) -> Kind {
        self.stint(command).map_or(Kind::Background, Stint::kind)
    }

    /// Whether every tool call that the agent `id` has open, and there is one, does its work in a process of its own.
    pub fn waits_for_shell(&self, id: CallId) -> bool {
        self.running.get(&id).and_then(|stint| stint.turn.as_ref()).is_some_and(Turn::waits_for_shell)
    }

    /// For a change that the agent `command` could have made, but none of its tool calls.
    pub fn cause_beside_tools(&self, command: Option<CallId>) -> Cause {
        Cause::new(Kind::Background, self.stint(command).map_or("", Stint::label))
    }

    /// The cause of a change to `path` that seems to be `command`'s, if that is an agent with no tool call that accounts for
    /// it. An agent writes its own files at any time, which makes a save of the user's look like its work.
    pub fn cause_between_tools(&self, command: Option<CallId>, path: &Path) -> Option<Cause> {
        self.stint(command).filter(|stint| stint.turn.as_ref().is_some_and(|turn| !turn.may_write(path)))?;
        let writer = self.running.values().find(|other| other.turn.as_ref().is_some_and(|turn| turn.may_write(path)));
        Some(writer.map_or_else(|| self.cause_beside_tools(command), Stint::cause))
    }

    /// What history is to call a change made by `command`, or with `None` by whatever was running.
    pub fn cause_of(&self, command: Option<CallId>) -> Cause {
        match (self.stint(command), &self.cut_short) {
            (Some(stint), _) if stint.is_brief() && command.is_none() => {
                // Calls that overlap cannot be told apart.
                let brief = self.ended.iter().chain(self.running.values()).filter(|other| other.is_brief());
                let label = brief.map(Stint::label).take(NAMED_ACTORS).collect::<Vec<_>>().join(" | ");
                Cause { label: label.into(), ..stint.cause() }
            }
            (Some(stint), _) => stint.cause(),
            (None, Some(cut_short)) => cut_short.cause.clone(),
            (None, None) if self.had_processes || command.is_some() => {
                Cause::new(Kind::Background, "(a background process)")
            }
            (None, None) => Cause::outside(),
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

fn read_cause(file: &Path) -> Option<CutShort> {
    let (bytes, last_change) = (std::fs::read(file).ok()?, file.metadata().and_then(|found| found.modified()).ok()?);
    let cause: Cause = stored::decode(bytes.split(|&byte| byte == b'\n').next()?, file).ok()?;
    Some(CutShort { cause: cause.or_the_users(), ended_by: since_epoch(last_change + UNSEEN_WORK) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::agent::{AgentTool, ToolWrites};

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
        assert_eq!(&*activity.cause_of(None).label, "make");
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
        assert_eq!(activity.cause_of(None), Cause::outside());
    }

    fn kind_if_it_watches(activity: &mut Activity, id: CallId) -> Kind {
        activity.find_bystanders(|command| command == id);
        activity.kind_of(Some(id))
    }

    #[test]
    fn a_watching_command_stays_a_call_until_a_later_one_has_changed_a_file() {
        let mut activity = with_one_call();
        activity.begin(CallId(2), Actor::Call("ls".into())).unwrap();
        activity.note_changes(&Vec::from_iter(activity.cause_of(Some(CallId(1))).group));
        assert_eq!(kind_if_it_watches(&mut activity, CallId(1)), Kind::Call);

        activity.note_changes(&Vec::from_iter(activity.cause_of(Some(CallId(2))).group));
        assert_eq!(kind_if_it_watches(&mut activity, CallId(1)), Kind::Background);
        assert_eq!(kind_if_it_watches(&mut activity, CallId(2)), Kind::Call);
        assert_eq!(activity.kind_of(Some(CallId(1))), Kind::Call, "it has stopped watching");
    }

    #[test]
    fn a_watching_shell_stays_a_call_until_an_agent_reports_a_turn() {
        let mut activity = Activity::default();
        activity.begin(CallId(1), Actor::Shell("bash".into())).unwrap();
        activity.begin(CallId(2), Actor::Agent("claude".into())).unwrap();
        activity.note_changes(&Vec::from_iter(activity.cause_of(Some(CallId(2))).group));
        assert_eq!(kind_if_it_watches(&mut activity, CallId(1)), Kind::Call);

        activity.follow_agent(CallId(2), AgentEvent::TurnStart("work".into()));
        assert_eq!(kind_if_it_watches(&mut activity, CallId(1)), Kind::Background);
    }

    #[test]
    fn a_change_with_no_evidence_goes_to_an_agents_open_tool_call_before_a_newer_shell() {
        let mut activity = Activity::default();
        activity.begin(CallId(1), Actor::Agent("claude".into())).unwrap();
        activity.begin(CallId(2), Actor::Shell("bash".into())).unwrap();
        let tool =
            AgentTool { label: "git commit".into(), writes: ToolWrites::AnythingByChildren, text: String::new() };
        activity.follow_agent(CallId(1), AgentEvent::ToolStart(tool));
        assert_eq!(&*activity.cause_of(None).label, "claude: git commit");

        activity.follow_agent(CallId(1), AgentEvent::TurnEnd);
        assert_eq!(&*activity.cause_of(None).label, "bash");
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
