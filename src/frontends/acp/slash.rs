//! Slash commands: a prompt's text to a tool call, and the call's result to text.

use crate::frontends::decode;
use crate::protocol::denial::Denial;
use crate::protocol::status::Status;
use crate::protocol::tools::{TOOLS, Tool};
use crate::protocol::{Code, Result};
use serde_json::{Value, json};

/// The keys that a command's words fill, in order. Any command also takes its input as a JSON object.
fn keys(tool: &str) -> &'static [&'static str] {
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

/// Version 2 tags each command and its input with a type.
pub fn listing(version: u64) -> Value {
    let describe = |tool: &Tool| {
        let mut command = json!({"name": tool.name, "description": tool.describe("title")});
        let hint = keys(tool.name).join(" ").to_uppercase();
        if !hint.is_empty() {
            command["input"] = if version == 1 { json!({"hint": hint}) } else { json!({"type": "text", "hint": hint}) };
        }
        if version > 1 {
            command["type"] = "command".into();
        }
        command
    };
    TOOLS.iter().map(describe).collect()
}

pub fn parse(prompt: &str) -> Result<(&'static Tool, Value)> {
    let usage = || {
        let commands = TOOLS
            .iter()
            .map(|tool| format!("/{} {}", tool.name, keys(tool.name).join(" ").to_uppercase()).trim().to_owned());
        Code::SchemaInvalid
            .with("Realm has no model, and takes only commands")
            .fix(commands.collect::<Vec<_>>().join(", "))
    };
    let line = prompt.trim_start().strip_prefix('/').ok_or_else(usage)?;
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let tool = Tool::named(name)?;
    if let Ok(input @ Value::Object(_)) = serde_json::from_str(rest) {
        return Ok((tool, input));
    }
    // All that follows the path of a `write` is its content, as typed.
    if let Some((path, content)) =
        rest.split_once(char::is_whitespace).filter(|_| name == "write" && !rest.starts_with(['"', '\'']))
    {
        return Ok((tool, json!({"path": path, "content": content})));
    }
    let words = shlex::split(rest).ok_or_else(|| Code::SchemaInvalid.with("a quote is not closed"))?;
    match keys(name) {
        ["argv"] => Ok((tool, json!({"argv": words}))),
        keys if words.len() > keys.len() => {
            Err(Code::SchemaInvalid.with(format_args!("/{name} takes {} words at most", keys.len())))
        }
        keys => Ok((tool, keys.iter().copied().zip(words).collect())),
    }
}

/// A call's result, for a person.
pub fn render(tool: &str, result: &Value) -> String {
    let field = |key: &str| result[key].as_str().unwrap_or_default();
    let lines = |key: &str, pick: fn(&Value) -> &Value| {
        result[key]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|item| pick(item).as_str())
            .collect::<Vec<_>>()
            .join("\n")
    };
    let text = match tool {
        "exec" if result.get("exitCode").is_some() => {
            format!("{}{}[exit {}]", field("stdout"), field("stderr"), result["exitCode"])
        }
        "read" => field("content").into(),
        "diff" => field("diff").into(),
        "list" => lines("entries", |entry| &entry["path"]),
        "glob" => lines("paths", |path| path),
        "status" | "retry" => decode::<Status>(result.clone()).map(|status| status.line()).unwrap_or_default(),
        _ => format!("{result:#}"),
    };
    text + &denial_lines(result)
}

pub fn denial_lines(result: &Value) -> String {
    let denials: Vec<Denial> = decode(result["denials"].clone()).unwrap_or_default();
    denials.iter().map(|denial| format!("\nrealm: {denial}")).collect()
}
