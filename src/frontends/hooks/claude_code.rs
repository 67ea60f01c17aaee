//! `realm hook claude-code`, and what each of Claude Code's built-in tools can do.
//!
//! It never answers `allow`, so Claude Code still asks the user whatever it would have asked.

use super::{Call, Decision, Intent, is_realm_tool, strings};
use crate::frontends::cli::read_json;
use crate::frontends::{Invocation, PATIENCE, ask, print};
use crate::policy::{json_file, resolve};
use crate::protocol::Result;
use crate::protocol::control::{Env, Request};
use crate::protocol::state::State;
use crate::protocol::status::Status;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// Any tool that is not here or in `intent` is uncontained.
const HARMLESS: [&str; 17] = [
    "Agent",
    "Task",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskOutput",
    "TaskStop",
    "TaskUpdate",
    "TodoWrite",
    "BashOutput",
    "KillShell",
    "AskUserQuestion",
    "EnterPlanMode",
    "ExitPlanMode",
    "Skill",
    "ToolSearch",
    "StructuredOutput",
];

/// Where Claude Code keeps the user's settings.
pub fn config_folder(env: &Env, home: &Path) -> PathBuf {
    env.path("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.join(".claude"))
}

/// Returns the exit status, which is 0 once a decision is printed.
pub fn run(here: Result<Invocation>) -> u8 {
    let answer = here.and_then(|here| {
        let event = read_json("the hook's input")?;
        if event["hook_event_name"] == "SessionStart" {
            return Ok(start(&here, &here.folder.join(event["cwd"].as_str().unwrap_or("."))));
        }
        let call = Call::read(&event, "tool_name", "tool_input")?;
        let decision = call.decide(&here, intent(&here, &call));
        let caution = decision.input.as_ref().and_then(|_| users_rule(&here, &call));
        Ok(pre_tool_answer(decision, caution))
    });
    u8::from(!print::json(
        answer.unwrap_or_else(|error| pre_tool_answer(Decision::refuse(error, State::Unbound), None)),
    ))
}

fn start(here: &Invocation, folder: &Path) -> Value {
    let status =
        here.connect().and_then(|mut daemon| ask::<Status>(&mut daemon, folder, Request::Up, vec![], PATIENCE));
    json!({"systemMessage": status.map_or_else(|error| format!("{}: {error}", State::Error.label()), |status| status.line())})
}

fn pre_tool_answer(decision: Decision, caution: Option<(&str, String)>) -> Value {
    let mut specific = json!({"hookEventName": "PreToolUse"});
    if let Some((verdict, reason)) = decision.reason().map(|reason| ("deny", reason)).or(caution) {
        (specific["permissionDecision"], specific["permissionDecisionReason"]) = (verdict.into(), reason.into());
    }
    decision.input.into_iter().for_each(|input| specific["updatedInput"] = input);
    let mut answer = json!({"hookSpecificOutput": specific});
    decision.warning.into_iter().for_each(|warning| answer["systemMessage"] = warning.into());
    answer
}

fn intent(here: &Invocation, call: &Call<'_>) -> Intent {
    let paths = || strings(call.input, &["file_path", "notebook_path", "path"]).map(String::from).collect::<Vec<_>>();
    let plans = || resolve::real(&config_folder(here.env(), &here.dirs.home)).join("plans");
    let is_plan = |path: &String| {
        path.starts_with('/') && path.ends_with(".md") && resolve::real(path.as_ref()).parent() == Some(&plans())
    };
    match call.tool {
        "Bash" => Intent::Shell,
        "Monitor" if call.input["command"].is_string() => Intent::Shell,
        "Write" | "Edit" if matches!(&paths()[..], [path] if is_plan(path)) => Intent::Harmless,
        "Write" | "Edit" | "MultiEdit" | "NotebookEdit" => Intent::Writes(paths()),
        "Read" | "Glob" | "Grep" => Intent::Reads(paths()),
        // An isolated agent gets a git worktree that Claude Code makes on the host.
        _ if call.input["isolation"].is_string() => Intent::Uncontained,
        tool if HARMLESS.contains(&tool) || is_realm_tool(tool, "mcp__realm__") => Intent::Harmless,
        _ => Intent::Uncontained,
    }
}

/// The user's `deny` or `ask` rule for a command. Claude Code would match its rules against the wrapped command, and
/// so pass one that the user wanted to be asked about.
fn users_rule(here: &Invocation, call: &Call<'_>) -> Option<(&'static str, String)> {
    let project = here.env().path("CLAUDE_PROJECT_DIR").unwrap_or_else(|| call.folder.into()).join(".claude");
    let user = config_folder(here.env(), &here.dirs.home).join("settings.json");
    let files = [
        user,
        project.join("settings.json"),
        project.join("settings.local.json"),
        "/etc/claude-code/managed-settings.json".into(),
    ];
    let settings: Vec<Value> =
        files.iter().filter_map(|file| json_file::parse(&json_file::read(file).ok()?, file).ok()).collect();
    let command = call.input["command"].as_str()?;
    let parts: Vec<&str> =
        command.split([';', '&', '|', '\n', '(', ')', '`']).map(str::trim).chain([command]).collect();
    let matches = |rule: &&str| {
        let pattern = rule
            .strip_prefix("Bash(")
            .and_then(|rest| rest.strip_suffix(')'))
            .map(|pattern| pattern.replace(":*", " *"));
        let glob = |pattern: &str| {
            globset::Glob::new(&pattern.split('*').map(globset::escape).collect::<Vec<_>>().join("*")).ok()
        };
        let globs: Vec<_> = pattern
            .iter()
            .flat_map(|pattern| [glob(pattern), glob(pattern.trim_end_matches(" *"))])
            .flatten()
            .collect();
        globs.iter().map(globset::Glob::compile_matcher).any(|glob| parts.iter().any(|part| glob.is_match(part)))
    };
    ["deny", "ask"].into_iter().find_map(|verdict| {
        let keys = [verdict];
        let rule = settings.iter().flat_map(|settings| strings(&settings["permissions"], &keys)).find(matches)?;
        Some((verdict, format!("your permission rule {rule} applies")))
    })
}
