//! Realm's hooks and status line in Claude Code's `settings.json`.

use crate::protocol::text::shell_word;
use jsonc_parser::cst::{CstNode, CstRootNode};
use jsonc_parser::{ParseOptions, json};

const EVENTS: [&str; 2] = ["SessionStart", "PreToolUse"];
/// Claude Code goes ahead after a hook that fails, unless its status is 2. This blocks if Realm has been removed.
const HOOK: &str = " hook claude-code || exit 2";
/// Claude Code shows a status line only if its command succeeds.
const STATUS: &str = " status 2>/dev/null || true # realm";

fn runs(node: &CstNode, ending: &str) -> bool {
    node.to_serde_value()
        .is_some_and(|value| value["command"].as_str().is_some_and(|command| command.ends_with(ending)))
}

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
    let hooks = settings.object_value_or_create("hooks").ok_or("`hooks` is not an object")?;
    for event in EVENTS {
        let groups = hooks.array_value_or_create(event).ok_or(format!("`hooks.{event}` is not a list"))?;
        for group in groups.elements() {
            let Some(handlers) = group.as_object().and_then(|group| group.array_value("hooks")) else { continue };
            let (ours, theirs): (Vec<_>, Vec<_>) =
                handlers.elements().into_iter().partition(|handler| runs(handler, HOOK));
            if theirs.is_empty() && !ours.is_empty() {
                group.remove()
            } else {
                ours.into_iter().for_each(CstNode::remove)
            }
        }
        if let Some(program) = program {
            let command = shell_word(program) + HOOK;
            groups.append(json!({"matcher": "*", "hooks": [{"type": "command", "command": command}]}));
        } else if groups.elements().is_empty() {
            hooks.get(event).into_iter().for_each(|empty| empty.remove());
        }
    }
    settings.get("hooks").filter(|_| hooks.properties().is_empty()).into_iter().for_each(|empty| empty.remove());
    settings
        .get("statusLine")
        .filter(|line| line.value().is_some_and(|line| runs(&line, STATUS)))
        .into_iter()
        .for_each(|ours| ours.remove());
    if let Some(program) = program.filter(|_| settings.get("statusLine").is_none()) {
        let command = shell_word(program) + STATUS;
        settings.append("statusLine", json!({"type": "command", "command": command}));
    }
    let was_not_wired = program.is_none() && !text.contains(HOOK) && !text.contains(STATUS);
    Ok(if was_not_wired || root.to_serde_value() == before { text.into() } else { root.to_string() })
}
