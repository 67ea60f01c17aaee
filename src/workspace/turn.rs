//! What an agent's hooks have said about its present turn. It names entries in history, and never decides trust.

use crate::protocol::agent::{AgentTool, ToolWrites};
use crate::protocol::text::shorten;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How many open tool calls, and how many written files, are remembered.
const REMEMBERED: usize = 256;
/// How long after a tool call the user's own hooks may still be at work on its file.
const FORMATTING: Duration = Duration::from_secs(10);
const PROMPT_CHARS: usize = 40;

struct OpenCall {
    label: String,
    /// A file's path is relative to the workspace.
    writes: ToolWrites,
    started: Instant,
    is_of_earlier_prompt: bool,
}

#[derive(Default)]
pub struct Turn {
    prompt: String,
    /// The newest is first, as in the next list.
    open: VecDeque<OpenCall>,
    /// The files that its tools have written. The user's own hooks, such as a formatter, may write them again.
    written: VecDeque<(PathBuf, Instant)>,
}

impl Turn {
    /// The user may type a prompt while a tool is at work, so calls stay open. One that was interrupted instead never
    /// ends, and is dropped when the next begins.
    pub fn begin(&mut self, prompt: &str) {
        self.prompt = shorten(prompt, PROMPT_CHARS).into();
        self.open.iter_mut().for_each(|call| call.is_of_earlier_prompt = true);
        self.written.clear();
    }

    pub fn start_tool(&mut self, tool: AgentTool) {
        self.open.retain(|call| !call.is_of_earlier_prompt);
        if tool.writes != ToolWrites::Nothing {
            let AgentTool { label, writes, .. } = tool;
            self.open.push_front(OpenCall { label, writes, started: Instant::now(), is_of_earlier_prompt: false });
            self.open.truncate(REMEMBERED);
        }
    }

    pub fn end_tool(&mut self, label: &str) {
        let place = self.open.iter().position(|call| call.label == label);
        if let Some(OpenCall { writes: ToolWrites::File(path), .. }) = place.and_then(|place| self.open.remove(place)) {
            self.written.push_front((path, Instant::now()));
            self.written.truncate(REMEMBERED);
        }
    }

    pub fn end(&mut self) {
        self.open.clear();
        self.written.clear();
    }

    /// Whether a tool call accounts for a change to `path`, or to a folder above its file.
    pub fn may_write(&self, path: &Path) -> bool {
        let covers = |call: &OpenCall| match &call.writes {
            ToolWrites::File(file) => file.starts_with(path),
            other => *other != ToolWrites::Nothing,
        };
        self.open.iter().any(covers) || self.written.iter().any(|(file, at)| file == path && at.elapsed() < FORMATTING)
    }

    pub fn has_open_call(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn waits_for_shell(&self) -> bool {
        self.has_open_call() && self.open.iter().all(|call| call.writes == ToolWrites::AnythingByChildren)
    }

    /// Whether a call has been open for so long that the user may have saved a file meanwhile.
    pub fn has_call_longer_than(&self, time: Duration) -> bool {
        self.open.iter().any(|call| call.started.elapsed() > time)
    }

    /// Such as `claude "fix the build": cargo fmt`.
    pub fn label(&self, agent: &str) -> String {
        let prompt = if self.prompt.is_empty() { String::new() } else { format!(" \"{}\"", self.prompt) };
        let call = self.open.front().map(|call| format!(": {}", call.label)).unwrap_or_default();
        format!("{agent}{prompt}{call}")
    }
}
