//! Realm's hooks and status line in Claude Code's `settings.json`.

use crate::protocol::text::shell_word;
use jsonc_parser::cst::{CstNode, CstObject, CstRootNode};
use jsonc_parser::{ParseOptions, json};

const EVENTS: [&str; 2] = ["SessionStart", "PreToolUse"];
/// Claude Code goes ahead after a failed hook unless its status is 2, so `|| exit 2` blocks if Realm cannot run.
const HOOK: &str = " hook claude-code || exit 2";
/// Claude Code shows a status line only if its command succeeds.
const STATUS: &str = " status 2>/dev/null || true # realm";

/// Realm recognises its own entries by how their commands end, whatever path of the program they start with.
fn command_ends_with(entry: &CstNode, ending: &str) -> bool {
    let Some(entry) = entry.to_serde_value() else { return false };
    entry["command"].as_str().is_some_and(|command| command.ends_with(ending))
}

/// The settings in `text`, wired to the Realm at `program`, or with `None` unwired. Comments and layout are kept.
pub fn wire(text: &str, program: Option<&str>) -> Result<String, String> {
    let strict = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let root = CstRootNode::parse(text, &strict).map_err(|error| error.to_string())?;
    let before = root.to_serde_value();
    let settings = root.object_value_or_create().ok_or("it is not a JSON object")?;
    wire_hooks(&settings, program)?;
    wire_status_line(&settings, program);
    // Unwiring tidies away empty lists, which must not count as a change to a file that was never wired.
    let was_never_wired = program.is_none() && !text.contains(HOOK) && !text.contains(STATUS);
    Ok(if was_never_wired || root.to_serde_value() == before { text.into() } else { root.to_string() })
}

fn wire_hooks(settings: &CstObject, program: Option<&str>) -> Result<(), String> {
    let hooks = settings.object_value_or_create("hooks").ok_or("`hooks` is not an object")?;
    for event in EVENTS {
        let groups = hooks.array_value_or_create(event).ok_or(format!("`hooks.{event}` is not a list"))?;
        groups.elements().into_iter().for_each(remove_realms_handlers);
        if let Some(program) = program {
            let command = shell_word(program) + HOOK;
            groups.append(json!({"matcher": "*", "hooks": [{"type": "command", "command": command}]}));
        } else if groups.elements().is_empty() {
            remove_key(&hooks, event);
        }
    }
    if hooks.properties().is_empty() {
        remove_key(settings, "hooks");
    }
    Ok(())
}

/// Removes the whole group if it holds only Realm's handlers.
fn remove_realms_handlers(group: CstNode) {
    let Some(handlers) = group.as_object().and_then(|group| group.array_value("hooks")) else { return };
    let (realms, others): (Vec<_>, Vec<_>) =
        handlers.elements().into_iter().partition(|handler| command_ends_with(handler, HOOK));
    if others.is_empty() && !realms.is_empty() {
        group.remove();
    } else {
        realms.into_iter().for_each(CstNode::remove);
    }
}

/// A status line of the user's own is left as it is.
fn wire_status_line(settings: &CstObject, program: Option<&str>) {
    let existing = settings.get("statusLine").and_then(|property| property.value());
    if existing.is_some_and(|line| command_ends_with(&line, STATUS)) {
        remove_key(settings, "statusLine");
    }
    if let Some(program) = program
        && settings.get("statusLine").is_none()
    {
        let command = shell_word(program) + STATUS;
        settings.append("statusLine", json!({"type": "command", "command": command}));
    }
}

fn remove_key(object: &CstObject, key: &str) {
    if let Some(property) = object.get(key) {
        property.remove();
    }
}
