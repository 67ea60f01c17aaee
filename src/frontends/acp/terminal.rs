//! An ACP terminal, which is a background job and the output that it has printed.

use super::slash;
use crate::protocol::Result;
use crate::protocol::limits::READ_BYTES;
use crate::sandbox::script_shell;
use serde_json::{Value, json};
use std::path::PathBuf;

pub struct Terminal {
    pub folder: PathBuf,
    pub output: String,
    limit: usize,
    is_truncated: bool,
    pub exit: Option<Value>,
    /// The ids of the requests that wait for its end.
    pub waiters: Vec<Value>,
    pub is_released: bool,
}

/// The input of the `exec` tool for a `terminal/create`.
pub fn exec_input(params: &Value, session_folder: &std::path::Path) -> Value {
    let (command, arguments) = (&params["command"], params["args"].as_array().cloned().unwrap_or_default());
    // Some agents send a whole shell line as the command.
    let is_line = arguments.is_empty()
        && command.as_str().is_some_and(|line| line.contains([' ', '\n', ';', '|', '&', '>', '<']));
    let argv = if is_line {
        vec![script_shell().into(), "-c".into(), command.clone()]
    } else {
        [vec![command.clone()], arguments].concat()
    };
    let env: Value = params["env"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|pair| (pair["name"].as_str().unwrap_or_default(), pair["value"].clone()))
        .collect();
    let folder = params["cwd"].as_str().map_or(session_folder.to_string_lossy(), Into::into);
    json!({"argv": argv, "env": env, "cwd": folder, "background": true})
}

impl Terminal {
    pub fn new(folder: PathBuf, limit: Option<u64>) -> Self {
        let limit = limit.map_or(READ_BYTES, |limit| limit.min(READ_BYTES as u64) as usize);
        Self {
            folder,
            output: String::new(),
            limit,
            is_truncated: false,
            exit: None,
            waiters: Vec::new(),
            is_released: false,
        }
    }

    /// Takes in what the `job` tool said.
    pub fn absorb(&mut self, outcome: &Result<Value>) {
        match outcome {
            Ok(result) => {
                self.output.extend(["stdout", "stderr"].iter().filter_map(|key| result[key].as_str()));
                self.output += &slash::denial_lines(result);
                self.is_truncated |= result["truncated"] == true;
                if result["status"] == "exited" {
                    self.exit = Some(json!({"exitCode": result["exitCode"], "signal": null}));
                }
            }
            Err(error) => {
                self.output += &format!("\nrealm: {error}");
                self.exit.get_or_insert(json!({"exitCode": null, "signal": "SIGKILL"}));
            }
        }
        let excess = self.output.ceil_char_boundary(self.output.len().saturating_sub(self.limit));
        self.is_truncated |= self.output.drain(..excess).next().is_some();
    }

    pub fn report(&self) -> Value {
        json!({"output": self.output, "truncated": self.is_truncated, "exitStatus": self.exit})
    }
}
