//! Slash commands: a prompt's text to a tool call, and the call's result to text.

use super::content::denial_lines;
use crate::frontends::request::decode;
use crate::protocol::json::{self, JsonError};
use crate::protocol::limits::JSON_VALUES;
use crate::protocol::results::{DiffResult, ExecResult, GlobResult, JobResult, ListResult, ReadResult};
use crate::protocol::status::Status;
use crate::protocol::tools::{TOOLS, Tool};
use crate::protocol::{Code, Error, Result};
use serde_json::{Value, json};

/// In `{"argv": […]}` each word is a JSON value, and so are the object and the list.
const MAX_WORDS: usize = JSON_VALUES - 2;

/// The keys of a tool's input that the words after its command fill, in order.
fn positional_keys(tool: &str) -> &'static [&'static str] {
    match tool {
        "exec" => &["argv"],
        "job" => &["action", "id"],
        "read" | "list" => &["path"],
        "write" => &["path", "content"],
        "edit" => &["path", "old", "new"],
        "glob" => &["pattern"],
        "diff" => &["ref"],
        _ => &[],
    }
}

/// The words that a command takes, such as `PATH CONTENT`.
fn hint(tool: &Tool) -> String {
    positional_keys(tool.name).join(" ").to_uppercase()
}

/// The commands, as an editor is told of them. ACP 2 tags each command and its input with a type.
pub fn available_commands(acp_version: u64) -> Value {
    let describe = |tool: &Tool| {
        let mut command = json!({"name": tool.name, "description": tool.describe("title")});
        let hint = hint(tool);
        if !hint.is_empty() {
            command["input"] =
                if acp_version == 1 { json!({"hint": hint}) } else { json!({"type": "text", "hint": hint}) };
        }
        if acp_version > 1 {
            command["type"] = "command".into();
        }
        command
    };
    TOOLS.iter().map(describe).collect()
}

/// Reads `/TOOL WORDS…` or `/TOOL {JSON}`, and returns the tool with its input.
pub fn parse(prompt: &str) -> Result<(&'static Tool, Value)> {
    let line = prompt.trim_start().strip_prefix('/').ok_or_else(usage)?;
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let tool = Tool::named(name)?;
    match json::parse_bounded(rest.as_bytes()) {
        Ok(input @ Value::Object(_)) => return Ok((tool, input)),
        Err(JsonError::TooManyValues) => return Err(too_many_values(name)),
        _ => {}
    }
    // Unless the path is quoted, all that follows it in a `write` is the content, exactly as typed.
    if name == "write"
        && !rest.starts_with(['"', '\''])
        && let Some((path, content)) = rest.split_once(char::is_whitespace)
    {
        return Ok((tool, json!({"path": path, "content": content})));
    }

    let mut lexer = shlex::Shlex::new(rest);
    let words: Vec<String> = lexer.by_ref().take(MAX_WORDS + 1).collect();
    if lexer.had_error {
        return Err(Code::SchemaInvalid.with("a quote is not closed"));
    }
    match positional_keys(name) {
        ["argv"] if words.len() > MAX_WORDS => Err(too_many_values(name)),
        ["argv"] => Ok((tool, json!({"argv": words}))),
        keys if words.len() > keys.len() => {
            Err(Code::SchemaInvalid.with(format_args!("/{name} takes {} words at most", keys.len())))
        }
        keys => Ok((tool, keys.iter().copied().zip(words).collect())),
    }
}

fn usage() -> Error {
    let commands: Vec<String> =
        TOOLS.iter().map(|tool| format!("/{} {}", tool.name, hint(tool)).trim().to_owned()).collect();
    Code::SchemaInvalid.with("Realm has no model, and takes only commands").fix(commands.join(", "))
}

fn too_many_values(tool: &str) -> Error {
    Code::SchemaInvalid.with(format_args!("/{tool}: {}", JsonError::TooManyValues)).caused_by(Code::LimitExceeded)
}

/// Whether a call that returned a result is still shown as failed, as a command with a non-zero status is.
pub fn is_failure(tool: &str, result: &Value) -> bool {
    tool == "exec" && matches!(decode(result), Ok(ExecResult::Exited { exit_code: 1.., .. }))
}

/// A call's result as text for a person. A result with no better form is shown as JSON.
pub fn render(tool: &str, result: &Value) -> String {
    let as_json = || format!("{result:#}");
    let text = match tool {
        "exec" => decode(result).map(|exec| match exec {
            ExecResult::Exited { exit_code, output } => {
                let captured = output.captured.unwrap_or_default();
                format!("{}{}[exit {exit_code}]{}", captured.stdout, captured.stderr, denial_lines(&output.denials))
            }
            ExecResult::InBackground { .. } => as_json(),
        }),
        "job" => decode(result).map(|job: JobResult| as_json() + &denial_lines(&job.output.denials)),
        "read" => decode(result).map(|read: ReadResult| read.content),
        "diff" => decode(result).map(|diff: DiffResult| diff.diff),
        "list" => decode(result)
            .map(|list: ListResult| list.entries.into_iter().map(|entry| entry.path).collect::<Vec<_>>().join("\n")),
        "glob" => decode(result).map(|glob: GlobResult| glob.paths.join("\n")),
        "status" | "retry" => decode(result).map(|status: Status| status.line()),
        _ => Ok(as_json()),
    };
    text.unwrap_or_else(|_| as_json())
}
