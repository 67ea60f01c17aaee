//! An ACP terminal, which Realm implements as a background job and a buffer of its output.

use super::content::{denial_lines, keep_end};
use crate::protocol::Result;
use crate::protocol::limits::READ_BYTES;
use crate::protocol::results::{JobResult, JobStatus};
use crate::sandbox::script_shell;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};

pub struct AcpTerminal {
    /// The folder of the ACP session that made it.
    pub folder: PathBuf,
    pub output: String,
    output_limit: usize,
    is_truncated: bool,
    pub exit: Option<TerminalExit>,
    /// The ids of the agent's `terminal/wait_for_exit` requests that are unanswered.
    pub waiters: Vec<Value>,
    /// The agent may no longer name it, but the editor may still be shown its output.
    pub is_released: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TerminalExit {
    exit_code: Option<u8>,
    signal: Option<&'static str>,
}

impl AcpTerminal {
    pub fn new(folder: PathBuf, output_limit: Option<u64>) -> Self {
        Self {
            folder,
            output: String::new(),
            output_limit: output_limit.map_or(READ_BYTES, |limit| limit.min(READ_BYTES as u64) as usize),
            is_truncated: false,
            exit: None,
            waiters: Vec::new(),
            is_released: false,
        }
    }

    /// Records an answer of the `job` tool. After an error the job is lost, and is reported as killed.
    pub fn update(&mut self, outcome: Result<JobResult>) {
        match outcome {
            Ok(JobResult { summary, output }) => {
                let captured = output.captured.unwrap_or_default();
                self.output.extend([captured.stdout, captured.stderr, denial_lines(&output.denials)]);
                self.is_truncated |= captured.truncated;
                if summary.status == JobStatus::Exited {
                    self.exit = Some(TerminalExit { exit_code: summary.exit_code, signal: None });
                }
            }
            Err(error) => {
                self.output += &format!("\nrealm: {error}");
                self.exit.get_or_insert(TerminalExit { exit_code: None, signal: Some("SIGKILL") });
            }
        }
        self.is_truncated |= keep_end(&mut self.output, self.output_limit);
    }

    /// The result of `terminal/output`.
    pub fn output_result(&self) -> Value {
        json!({"output": self.output, "truncated": self.is_truncated, "exitStatus": self.exit})
    }
}

/// The input of the `exec` tool for a `terminal/create` request. The daemon validates it.
pub fn exec_input(params: &Value, session_folder: &Path) -> Value {
    let list = |key: &str| params[key].as_array().map_or(&[][..], Vec::as_slice);
    let command = params["command"].clone();
    // Some agents send a whole shell line as the command.
    let is_shell_line = list("args").is_empty()
        && command.as_str().is_some_and(|line| line.contains([' ', '\n', ';', '|', '&', '>', '<']));
    let argv = if is_shell_line {
        vec![script_shell().into(), "-c".into(), command]
    } else {
        [&[command], list("args")].concat()
    };
    let variable = |pair: &Value| (pair["name"].as_str().unwrap_or_default().to_owned(), pair["value"].clone());
    let env: Map<String, Value> = list("env").iter().map(variable).collect();
    let folder = params["cwd"].as_str().map_or(session_folder.to_string_lossy(), Into::into);
    json!({"argv": argv, "env": env, "cwd": folder, "background": true})
}
