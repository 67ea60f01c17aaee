//! `realm hook claude-code`, and what each of Claude Code's built-in tools can do.
//!
//! It never answers `allow`, so Claude Code still asks the user whatever it would have asked.

use super::decision::{HookDecision, Intent, ToolUse, is_realm_tool, print_answer, strings_at};
use crate::frontends::{Invocation, request, stdin};
use crate::policy::{json_file, resolve};
use crate::protocol::Result;
use crate::protocol::control::{Env, Request};
use crate::protocol::state::State;
use crate::protocol::status::Status;
use serde::Serialize;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// Any tool that is neither in this list nor named in `intent` is uncontained.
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

/// What a hook prints, in Claude Code's format.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HookOutput {
    #[serde(skip_serializing_if = "Option::is_none")]
    hook_specific_output: Option<PreToolUseOutput>,
    /// It is shown to the user.
    #[serde(skip_serializing_if = "Option::is_none")]
    system_message: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PreToolUseOutput {
    hook_event_name: &'static str,
    #[serde(flatten)]
    permission: Option<PermissionDecision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    updated_input: Option<Value>,
}

#[derive(Serialize)]
struct PermissionDecision {
    /// `deny` or `ask`.
    #[serde(rename = "permissionDecision")]
    decision: &'static str,
    #[serde(rename = "permissionDecisionReason")]
    reason: String,
}

/// Returns the exit status, which is 0 once a decision is printed.
pub fn run(invocation: Result<Invocation>) -> u8 {
    let output = invocation
        .and_then(|invocation| handle_event(&invocation))
        .unwrap_or_else(|error| pre_tool_use_output(HookDecision::refuse(error, State::Unbound), None));
    print_answer(output)
}

fn handle_event(invocation: &Invocation) -> Result<HookOutput> {
    let event = stdin::read_json("the hook's input")?;
    if event["hook_event_name"] == "SessionStart" {
        return Ok(start_realm(invocation, &invocation.folder.join(event["cwd"].as_str().unwrap_or("."))));
    }
    let call = ToolUse::from_event(&event, "tool_name", "tool_input")?;
    let decision = call.decide(invocation, intent(invocation, &call));
    let users_rule = if decision.new_input.is_some() { matching_user_rule(invocation, &call) } else { None };
    Ok(pre_tool_use_output(decision, users_rule))
}

fn start_realm(invocation: &Invocation, folder: &Path) -> HookOutput {
    let started = invocation.connect().and_then(|mut client| request::ask::<Status>(&mut client, folder, Request::Up));
    let message = match started {
        Ok(status) => status.line(),
        Err(error) => format!("{}: {error}", State::Error.label()),
    };
    HookOutput { hook_specific_output: None, system_message: Some(message) }
}

fn pre_tool_use_output(decision: HookDecision, users_rule: Option<PermissionDecision>) -> HookOutput {
    let refusal = decision.reason().map(|reason| PermissionDecision { decision: "deny", reason });
    let output = PreToolUseOutput {
        hook_event_name: "PreToolUse",
        permission: refusal.or(users_rule),
        updated_input: decision.new_input,
    };
    HookOutput { hook_specific_output: Some(output), system_message: decision.warning }
}

fn intent(invocation: &Invocation, call: &ToolUse<'_>) -> Intent {
    let paths: Vec<String> = strings_at(call.input, &["file_path", "notebook_path", "path"]).map(Into::into).collect();
    match call.tool {
        "Bash" => Intent::Shell,
        "Monitor" if call.input["command"].is_string() => Intent::Shell,
        "Write" | "Edit" if matches!(&paths[..], [path] if is_plan_file(invocation, path)) => Intent::Harmless,
        "Write" | "Edit" | "MultiEdit" | "NotebookEdit" => Intent::Writes(paths),
        "Read" | "Glob" | "Grep" => Intent::Reads(paths),
        // An isolated agent gets a git worktree that Claude Code makes on the host.
        _ if call.input["isolation"].is_string() => Intent::Uncontained,
        tool if HARMLESS.contains(&tool) || is_realm_tool(tool, "mcp__realm__") => Intent::Harmless,
        _ => Intent::Uncontained,
    }
}

/// Plan mode writes its plans into Claude Code's own folder, outside the workspace.
fn is_plan_file(invocation: &Invocation, path: &str) -> bool {
    let plans = || resolve::real(&config_folder(invocation.env(), &invocation.dirs.home)).join("plans");
    path.starts_with('/') && path.ends_with(".md") && resolve::real(path.as_ref()).parent() == Some(&plans())
}

/// The user's `deny` or `ask` rule for a shell command, if one matches. Claude Code would match its rules against the
/// wrapped command, and so would pass one that the user wanted to be asked about.
fn matching_user_rule(invocation: &Invocation, call: &ToolUse<'_>) -> Option<PermissionDecision> {
    let command = call.input["command"].as_str()?;
    let project = invocation.env().path("CLAUDE_PROJECT_DIR").unwrap_or_else(|| call.folder.into()).join(".claude");
    let files = [
        config_folder(invocation.env(), &invocation.dirs.home).join("settings.json"),
        project.join("settings.json"),
        project.join("settings.local.json"),
        "/etc/claude-code/managed-settings.json".into(),
    ];
    let all_settings: Vec<Value> =
        files.iter().filter_map(|file| json_file::parse(&json_file::read(file).ok()?, file).ok()).collect();
    for decision in ["deny", "ask"] {
        for settings in &all_settings {
            if let Some(rule) =
                strings_at(&settings["permissions"], &[decision]).find(|rule| rule_matches(rule, command))
            {
                return Some(PermissionDecision { decision, reason: format!("your permission rule {rule} applies") });
            }
        }
    }
    None
}

/// Whether a rule such as `Bash(git push:*)` matches `command`, or any simple command within it.
fn rule_matches(rule: &str, command: &str) -> bool {
    let Some(pattern) = rule.strip_prefix("Bash(").and_then(|rest| rest.strip_suffix(')')) else { return false };
    let with_arguments = pattern.replace(":*", " *");
    let without_arguments = with_arguments.trim_end_matches(" *");
    [&with_arguments, without_arguments].into_iter().any(|pattern| {
        // Only `*` is special in a rule.
        let escaped = pattern.split('*').map(globset::escape).collect::<Vec<_>>().join("*");
        let Ok(glob) = globset::Glob::new(&escaped) else { return false };
        let glob = glob.compile_matcher();
        let simple_commands = command.split([';', '&', '|', '\n', '(', ')', '`']).map(str::trim);
        simple_commands.chain([command]).any(|part| glob.is_match(part))
    })
}
