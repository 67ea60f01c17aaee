//! `realm omp-hook`, and what each of Omp's built-in tools can do.

use super::{Call, Decision, Intent, is_realm_tool, strings};
use crate::frontends::cli::read_json;
use crate::frontends::{Invocation, print};
use crate::protocol::Result;
use crate::protocol::state::State;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Routed,
    ChecksWrites,
    ChecksReads,
    Harmless,
    Uncontained,
}

/// Every built-in tool of Omp 18.2 and 18.3. Any other is uncontained.
pub const TOOLS: [(Class, &[&str]); 5] = [
    (Class::Routed, &["bash"]),
    (Class::ChecksWrites, &["write", "edit"]),
    (Class::ChecksReads, &["read", "grep", "search", "glob", "find", "ast_grep"]),
    (
        Class::Harmless,
        &[
            "ask",
            "todo",
            "task",
            "wait",
            "checkpoint",
            "rewind",
            "context_notes",
            "new_context",
            "recall",
            "reflect",
            "yield",
            "goal",
            "think",
        ],
    ),
    (
        Class::Uncontained,
        &[
            "eval",
            "ast_edit",
            "lsp",
            "debug",
            "ida",
            "github",
            "hub",
            "security_scan",
            "web_search",
            "memory_edit",
            "retain",
            "learn",
            "manage_skill",
        ],
    ),
];
/// What leads a line of a patch that names a file.
const PATCH_MARKS: [&str; 6] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:", "MV ", "¶"];
/// Schemes that reach beyond Omp's own notes and documents.
const OUTWARD_SCHEMES: [&str; 7] = ["http", "https", "file", "ssh", "mcp", "issue", "pr"];

/// Returns the exit status, which is 0 once a decision is printed.
pub fn run(here: Result<Invocation>) -> u8 {
    let decision = here.and_then(|here| {
        let event = read_json("the hook's input")?;
        let call = Call::read(&event, "toolName", "input")?;
        Ok(call.decide(&here, intent(call.tool, call.input)))
    });
    let decision = decision.unwrap_or_else(|error| Decision::refuse(error, State::Unbound));
    let mut answer = json!({"block": decision.refusal.is_some(), "reason": decision.reason(), "input": decision.input, "warning": decision.warning, "label": decision.label});
    answer.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    u8::from(!print::json(answer))
}

fn intent(tool: &str, input: &Value) -> Intent {
    let class = TOOLS.iter().find(|(_, names)| names.contains(&tool)).map_or(Class::Uncontained, |(class, _)| *class);
    match class {
        _ if is_realm_tool(tool, "mcp__realm_") => Intent::Harmless,
        Class::Routed => Intent::Shell,
        // An isolated task works in a copy of the project that Omp makes and merges on the host.
        Class::Harmless if tool == "task" && input.to_string().contains(r#""isolated":true"#) => Intent::Uncontained,
        Class::Harmless => Intent::Harmless,
        Class::Uncontained => Intent::Uncontained,
        Class::ChecksReads => reads(input),
        Class::ChecksWrites => writes(tool, input),
    }
}

fn reads(input: &Value) -> Intent {
    let named: Vec<&str> = strings(input, &["path", "paths"]).flat_map(|list| list.split(';')).map(str::trim).collect();
    let is_outward = |path: &&str| {
        path.split_once("://").is_some_and(|(scheme, _)| {
            OUTWARD_SCHEMES.iter().any(|known| scheme.trim_start_matches(['@', ':']).eq_ignore_ascii_case(known))
        })
    };
    if named.iter().any(is_outward) {
        return Intent::Uncontained;
    }
    Intent::Reads(named.into_iter().filter(|path| !path.contains("://") && *path != "/").flat_map(readings).collect())
}

fn writes(tool: &str, input: &Value) -> Intent {
    let mut named: Vec<&str> = strings(input, &["path", "paths", "_path"]).collect();
    if let (Some(device), "write") = (input["path"].as_str().and_then(|path| path.strip_prefix("xd://")), tool) {
        // Writing to a device calls the tool of that name, whose input cannot be rewritten from here.
        let arguments = serde_json::from_str(input["content"].as_str().unwrap_or_default()).unwrap_or_default();
        return match intent(device, &arguments) {
            Intent::Shell => Intent::Uncontained,
            other => other,
        };
    }
    named.extend(input["edits"].as_array().into_iter().flatten().filter_map(|edit| edit["rename"].as_str()));
    for line in
        strings(input, &["input", "_input"]).flat_map(str::lines).map(|line| line.trim_start_matches('\u{feff}').trim())
    {
        let is_header = line.starts_with('[') && line.ends_with(']');
        named.extend(PATCH_MARKS.iter().find_map(|mark| line.strip_prefix(mark)).or(is_header.then_some(line)));
    }
    let is_note = |path: &&str| path.starts_with("local://") && !path.contains("..") && !path.contains('%');
    if !named.is_empty() && named.iter().all(is_note) {
        return Intent::Harmless;
    }
    // Omp turns these into other paths before it writes.
    let is_rewritten =
        |path: &&str| path.contains("://") || path.contains(|c: char| c == '\\' || (c.is_whitespace() && c != ' '));
    let has_other_syntax =
        strings(input, &["input", "_input"]).any(|patch| patch.to_ascii_uppercase().contains("<SM:"));
    if has_other_syntax || named.iter().any(is_rewritten) {
        return Intent::Uncontained;
    }
    Intent::Writes(named.into_iter().flat_map(readings).collect())
}

/// Each path that Omp may take `given` for: it drops a header's brackets, tag and quotes, a leading `@` or `:`, and
/// selectors after a colon.
fn readings(given: &str) -> Vec<String> {
    let given = given.trim();
    let header =
        given.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(given).trim_start_matches('¶').trim();
    let untagged = header
        .rsplit_once('#')
        .filter(|(_, tag)| tag.len() == 4 && tag.bytes().all(|c| c.is_ascii_hexdigit()))
        .map_or(header, |(path, _)| path);
    let bare = untagged.trim_matches(['"', '\'']).trim_start_matches([':', '@']);
    let mut paths: Vec<&str> = bare
        .match_indices(':')
        .map(|(end, _)| &bare[..end])
        .chain([bare, untagged])
        .filter(|path| !path.is_empty())
        .collect();
    paths.dedup();
    paths.into_iter().map(String::from).collect()
}
