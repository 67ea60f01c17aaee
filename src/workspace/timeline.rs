//! Which paths were touched when, and what the sandbox's commands were doing at those times.
//!
//! Time is cut into windows, each ending with a look at the workspace's events and at the commands' usage.

use super::changes::{ChangedPaths, MAX_CHANGED};
use super::metadata::{SECOND, since_epoch};
use crate::protocol::ids::CallId;
use crate::sandbox::{LaterWrites, Usage, Work, WorkByCommand};
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::{Instant, SystemTime};

/// A time this long with no touch ends a stretch of work.
const PAUSE: i64 = SECOND;
/// A file's times come from a clock that can be this far behind.
const CLOCK_TICK: i64 = SECOND / 100;

/// Times here are nanoseconds since the epoch, as files have them.
struct Window {
    start: i64,
    end: i64,
    work: WorkByCommand,
    /// The commands that have started a process since files began to change.
    spawners: BTreeSet<Option<CallId>>,
    /// When the last earlier window ended in which a command printed, and in which one wrote.
    last_printed: i64,
    last_wrote: i64,
}

/// The windows in which a path was first and last touched.
#[derive(Clone, Copy)]
struct Touch {
    first: usize,
    last: usize,
    /// True if everything below it may have changed too.
    is_deep: bool,
    seen_at: Instant,
}

/// What is known of the time in which one path changed.
pub struct Evidence {
    pub work: WorkByCommand,
    pub spawners: BTreeSet<Option<CallId>>,
    /// When the first of the windows began and ended.
    pub start: i64,
    pub end: i64,
    pub last_printed: i64,
    pub last_wrote: i64,
}

/// What the commands had done by the end of a window.
pub struct Reading {
    usage: Option<Usage>,
    /// For each agent that waits for a shell command, whether that has written since the last reading.
    shell_writes: Vec<(CallId, bool)>,
}

#[derive(Default)]
pub struct Timeline {
    /// The usage at the end of the last window.
    usage: Option<Usage>,
    end: i64,
    last_printed: i64,
    last_wrote: i64,
    /// When the last window with a touch ended, and who has spawned since the last pause in the touches.
    last_touched: i64,
    spawners: BTreeSet<Option<CallId>>,
    /// For each agent that waits for a shell command.
    shell_calls: HashMap<CallId, LaterWrites>,
    /// Those since the oldest touch.
    windows: Vec<Window>,
    /// The paths that have been touched since history last recorded.
    touches: HashMap<OsString, Touch>,
}

impl Timeline {
    /// When the last window ended.
    pub fn end(&self) -> i64 {
        self.end
    }

    /// Whether `command` wakes up at any change to a file.
    pub fn is_watcher(&self, command: Option<CallId>) -> bool {
        self.usage.as_ref().is_some_and(|usage| usage.is_watcher(command))
    }

    /// Whether `command` waits to be woken, by a change to a file or by a client.
    pub fn is_watcher_or_server(&self, command: CallId) -> bool {
        self.usage.as_ref().is_some_and(|usage| usage.is_watcher_or_server(Some(command)))
    }

    /// Begins a window, after a time in which nothing was alive.
    pub fn restart(&mut self, usage: Option<Usage>) {
        (self.usage, self.end) = (usage, since_epoch(SystemTime::now()));
    }

    /// Says whether `agent` does nothing but wait for shell commands, from the end of the last window on.
    pub fn set_waiting(&mut self, agent: CallId, is_waiting: bool) {
        match self.usage.as_ref().filter(|_| is_waiting) {
            Some(usage) => _ = self.shell_calls.entry(agent).or_insert_with(|| LaterWrites::from_now(usage, agent)),
            None => _ = self.shell_calls.remove(&agent),
        }
    }

    /// Adds to `usage` the figures that are read apart from it. `observe` must follow.
    pub fn read(&mut self, usage: Option<Usage>) -> Reading {
        let calls = self.shell_calls.iter_mut();
        let shell_writes =
            calls.filter_map(|(agent, writes)| Some((*agent, writes.have_happened(usage.as_ref()?)))).collect();
        Reading { usage, shell_writes }
    }

    /// Ends a window. `touched` were read before the reading, and `late` just after it, so they may belong to either window.
    pub fn observe(&mut self, touched: &ChangedPaths, Reading { usage, shell_writes }: Reading, late: &ChangedPaths) {
        let mut work = match usage.as_ref().zip(self.usage.as_ref()) {
            Some((now, then)) => now.work_since(then),
            None => [(None, Work::Wrote)].into(),
        };
        for (agent, has_shell_written) in shell_writes {
            if has_shell_written {
                // `usage` may be from just before that write. In the next window it would count as the agent's own.
                work.insert(Some(agent), Work::Wrote);
            } else if let Some(work) = work.get_mut(&Some(agent)).filter(|work| **work == Work::Wrote) {
                *work = Work::WroteOwnFiles;
            }
        }
        let (most, now) = (work.values().copied().max(), since_epoch(SystemTime::now()));
        if self.touches.is_empty() {
            self.windows.clear();
        }
        // A long `rm -r` starts once and goes on over many windows.
        if self.end - self.last_touched > PAUSE {
            self.spawners.clear();
        }
        self.spawners.extend(usage.iter().zip(&self.usage).flat_map(|(now, then)| now.spawners_since(then)));
        if !touched.is_empty() || !late.is_empty() {
            self.last_touched = now;
        }
        let Self { end: start, last_printed, last_wrote, .. } = *self;
        let window = self.windows.len();
        self.windows.push(Window { start, end: now, work, spawners: self.spawners.clone(), last_printed, last_wrote });
        self.last_printed = if most >= Some(Work::Printed) { now } else { last_printed };
        self.last_wrote = if most >= Some(Work::Wrote) { now } else { last_wrote };
        (self.usage, self.end) = (usage, now);
        self.add_touches(touched, window..=window);
        self.add_touches(late, window..=window + 1);
    }

    fn add_touches(&mut self, paths: &ChangedPaths, windows: RangeInclusive<usize>) {
        let ((first, last), seen_at) = (windows.into_inner(), Instant::now());
        for (path, &is_deep) in paths {
            let touch = self.touches.entry(path.into()).or_insert(Touch { first, last, is_deep, seen_at });
            *touch = Touch { last: last.max(touch.last), is_deep: is_deep || touch.is_deep, seen_at, ..*touch };
        }
        if self.touches.len() > MAX_CHANGED {
            self.touches = [(OsString::new(), Touch { first: 0, last, is_deep: true, seen_at })].into();
        }
    }

    /// Call it when history has recorded every touched path.
    pub fn forget_touches(&mut self) {
        self.touches = HashMap::new();
    }

    pub fn touched(&self) -> ChangedPaths {
        self.touches.iter().map(|(path, touch)| (path.into(), touch.is_deep)).collect()
    }

    /// When the path that has been quiet longest, and the one that changed last, were last touched.
    pub fn touch_times(&self) -> Option<RangeInclusive<Instant>> {
        let times = || self.touches.values().map(|touch| touch.seen_at);
        Some(times().min()?..=times().max()?)
    }

    /// The windows in which `folder`, or one above it, was made or moved, or last touched.
    pub fn windows_of_folder(&self, folder: &Path) -> Option<(usize, usize)> {
        let touches = folder.ancestors().filter_map(|folder| self.touches.get(folder.as_os_str()));
        let windows = touches.filter(|touch| touch.is_deep).map(|touch| (touch.first, touch.last));
        windows.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))
    }

    /// The windows in which `path` may have changed, given `windows_of_folder` for its folder. `None` if no event tells.
    /// `changed_at` gives the time of its inode's last change, if that is known.
    pub fn windows_of(
        &self,
        path: &Path,
        of_folder: Option<(usize, usize)>,
        changed_at: impl FnOnce() -> Option<i64>,
    ) -> Option<RangeInclusive<usize>> {
        let own = self.touches.get(path.as_os_str()).map(|own| (own.first, own.last));
        let newest = self.windows.len().checked_sub(1)?;
        let Some((first, last)) = of_folder else { return own.map(|(first, last)| first..=last.min(newest)) };
        // A new folder is not watched until it has been scanned, so what is in it may have changed at any time since.
        let by_time =
            changed_at().map_or(newest, |time| self.windows.partition_point(|window| window.end < time + CLOCK_TICK));
        let (own_first, own_last) = own.unwrap_or((first, last));
        Some(first.min(own_first)..=last.max(own_last).max(by_time).min(newest))
    }

    pub fn evidence(&self, windows: RangeInclusive<usize>) -> Option<Evidence> {
        let windows = self.windows.get(windows)?;
        let Window { start, end, last_printed, last_wrote, .. } = *windows.first()?;
        let mut work = WorkByCommand::new();
        for (&command, &done) in windows.iter().flat_map(|window| &window.work) {
            work.entry(command).and_modify(|most| *most = done.max(*most)).or_insert(done);
        }
        Some(Evidence {
            work,
            spawners: windows.iter().flat_map(|window| &window.spawners).copied().collect(),
            start,
            end,
            last_printed,
            last_wrote,
        })
    }
}
