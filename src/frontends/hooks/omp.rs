//! `realm omp-hook`, and what each of Omp's built-in tools can do.

use super::decision::{HookDecision, Intent, ToolUse, is_realm_tool, print_answer, strings_at};
use crate::frontends::{Invocation, stdin};
use crate::protocol::json::{self, JsonError};
use crate::protocol::limits::{JSON_VALUES, MESSAGE_BYTES};
use crate::protocol::state::State;
use crate::protocol::{Code, Result};
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Copy)]
enum ToolClass {
    Shell,
    Writes,
    Reads,
    Harmless,
    Uncontained,
}

/// Every built-in tool of Omp 18.2 and 18.3. Any other is uncontained.
const BUILT_IN_TOOLS: [(ToolClass, &[&str]); 5] = [
    (ToolClass::Shell, &["bash"]),
    (ToolClass::Writes, &["write", "edit"]),
    (ToolClass::Reads, &["read", "grep", "search", "glob", "find", "ast_grep"]),
    (
        ToolClass::Harmless,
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
        ToolClass::Uncontained,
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
/// In the patch formats that Omp takes, a line that starts with one of these names a file.
const PATCH_FILE_PREFIXES: [&str; 6] =
    ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:", "MV ", "¶"];
/// URL schemes that reach beyond Omp's own notes and documents.
const EXTERNAL_SCHEMES: [&str; 7] = ["http", "https", "file", "ssh", "mcp", "issue", "pr"];

/// What the hook prints, for the plugin in `install/omp` to read.
#[derive(Serialize)]
struct OmpAnswer {
    block: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
    label: String,
}

/// Returns the exit status, which is 0 once a decision is printed.
pub fn run(invocation: Result<Invocation>) -> u8 {
    let decision = invocation
        .and_then(|invocation| decide(&invocation))
        .unwrap_or_else(|error| HookDecision::refuse(error, State::Unbound));
    print_answer(OmpAnswer {
        block: decision.refusal.is_some(),
        reason: decision.reason(),
        input: decision.new_input,
        warning: decision.warning,
        label: decision.label,
    })
}

fn decide(invocation: &Invocation) -> Result<HookDecision> {
    let event = stdin::read_json("the hook's input")?;
    let call = ToolUse::from_event(&event, "toolName", "input")?;
    Ok(call.decide(invocation, intent(call.tool, call.input)?))
}

fn intent(tool: &str, input: &Value) -> Result<Intent> {
    if is_realm_tool(tool, "mcp__realm_") {
        return Ok(Intent::Harmless);
    }
    let class = BUILT_IN_TOOLS.iter().find(|(_, names)| names.contains(&tool)).map(|(class, _)| *class);
    match class.unwrap_or(ToolClass::Uncontained) {
        ToolClass::Shell => Ok(Intent::Shell),
        ToolClass::Reads => read_intent(input),
        ToolClass::Writes => write_intent(tool, input),
        // An isolated task works in a copy of the project that Omp makes and merges on the host.
        ToolClass::Harmless if tool == "task" && input.to_string().contains(r#""isolated":true"#) => {
            Ok(Intent::Uncontained)
        }
        ToolClass::Harmless => Ok(Intent::Harmless),
        ToolClass::Uncontained => Ok(Intent::Uncontained),
    }
}

fn read_intent(input: &Value) -> Result<Intent> {
    let named = || strings_at(input, &["path", "paths"]).flat_map(|list| list.split(';')).map(str::trim);
    if named().any(is_external_url) {
        return Ok(Intent::Uncontained);
    }
    paths_to_check(named().filter(|path| !path.contains("://") && *path != "/")).map(Intent::Reads)
}

fn is_external_url(path: &str) -> bool {
    let Some((scheme, _)) = path.split_once("://") else { return false };
    EXTERNAL_SCHEMES.iter().any(|known| scheme.trim_start_matches(['@', ':']).eq_ignore_ascii_case(known))
}

fn write_intent(tool: &str, input: &Value) -> Result<Intent> {
    if tool == "write"
        && let Some(device) = input["path"].as_str().and_then(|path| path.strip_prefix("xd://"))
    {
        return device_intent(device, input["content"].as_str().unwrap_or_default());
    }
    let patches = || strings_at(input, &["input", "_input"]);
    let mut named: Vec<&str> = strings_at(input, &["path", "paths", "_path"]).collect();
    if let Some(edits) = input["edits"].as_array() {
        named.extend(edits.iter().filter_map(|edit| edit["rename"].as_str()));
    }
    named.extend(patches().flat_map(str::lines).filter_map(file_named_by_patch_line));

    let is_omp_note = |path: &&str| path.starts_with("local://") && !path.contains("..") && !path.contains('%');
    if !named.is_empty() && named.iter().all(is_omp_note) {
        return Ok(Intent::Harmless);
    }
    // Omp turns these into other paths before it writes.
    let is_rewritten =
        |path: &&str| path.contains("://") || path.contains(|c: char| c == '\\' || (c.is_whitespace() && c != ' '));
    // Patches with `<SM:` tags name their files in a syntax that is not parsed here.
    let has_unknown_syntax = patches().any(|patch| patch.to_ascii_uppercase().contains("<SM:"));
    if has_unknown_syntax || named.iter().any(is_rewritten) {
        return Ok(Intent::Uncontained);
    }
    paths_to_check(named.into_iter()).map(Intent::Writes)
}

/// Writing to `xd://TOOL` calls that tool, with the content as its JSON input.
fn device_intent(tool: &str, content: &str) -> Result<Intent> {
    let input = match json::parse_bounded(content.as_bytes()) {
        Ok(input) => input,
        Err(JsonError::Syntax(_)) => Value::Null,
        Err(error @ JsonError::TooManyValues) => {
            return Err(Code::SchemaInvalid.with(format_args!("`content`: {error}")).caused_by(Code::LimitExceeded));
        }
    };
    match intent(tool, &input)? {
        // The hook can replace only the outer call's input, so it cannot reroute this command.
        Intent::Shell => Ok(Intent::Uncontained),
        other => Ok(other),
    }
}

fn file_named_by_patch_line(line: &str) -> Option<&str> {
    let line = line.trim_start_matches('\u{feff}').trim();
    let is_header = line.starts_with('[') && line.ends_with(']');
    PATCH_FILE_PREFIXES.iter().find_map(|prefix| line.strip_prefix(prefix)).or(is_header.then_some(line))
}

/// Every path that Omp might take the `named` ones for. A name stands for one more path with each colon in it, so the
/// total is limited: it would otherwise grow with the square of the input.
fn paths_to_check<'a>(named: impl Iterator<Item = &'a str>) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    let mut total_bytes = 0;
    for path in named.flat_map(possible_paths) {
        total_bytes += path.len();
        if paths.len() >= JSON_VALUES || total_bytes > MESSAGE_BYTES {
            return Err(Code::LimitExceeded.with("the call names too many paths to check"));
        }
        paths.push(path.to_owned());
    }
    Ok(paths)
}

/// Each path that Omp might take `name` for. In `["@src/a.rs:10-20"#1A2B]` it drops the brackets, the four-digit tag,
/// the quotes, a leading `@` or `:`, and the selectors after any colon.
fn possible_paths(name: &str) -> impl Iterator<Item = &str> {
    let name = name.trim();
    let unbracketed = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(name);
    let header = unbracketed.trim_start_matches('¶').trim();
    let untagged = match header.rsplit_once('#') {
        Some((path, tag)) if tag.len() == 4 && tag.bytes().all(|c| c.is_ascii_hexdigit()) => path,
        _ => header,
    };
    let bare = untagged.trim_matches(['"', '\'']).trim_start_matches([':', '@']);
    let without_selectors = bare.match_indices(':').map(|(colon, _)| &bare[..colon]);
    without_selectors.chain([bare]).chain((untagged != bare).then_some(untagged)).filter(|path| !path.is_empty())
}
