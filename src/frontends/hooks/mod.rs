//! Agent hosts' pre-tool hooks. A host's table says what each of its tools would do; the daemon says whether it may.

pub mod claude_code;
pub mod omp;

use super::{Invocation, STATUS_PATIENCE, ask, own_path};
use crate::daemon::gate;
use crate::protocol::control::{HostToolCall, HostToolVerdict, Request};
use crate::protocol::state::State;
use crate::protocol::text::shell_line;
use crate::protocol::tools::TOOLS;
use crate::protocol::{Code, Error, Result};
use crate::sandbox::script_shell;
use serde_json::Value;
use std::path::Path;

/// What a host's tool call would do.
enum Intent {
    /// Nothing on the host but the agent host's own bookkeeping.
    Harmless,
    /// Run the `command` of its input in a shell.
    Shell,
    Reads(Vec<String>),
    Writes(Vec<String>),
    Uncontained,
}

struct Decision {
    label: String,
    refusal: Option<Error>,
    warning: Option<String>,
    /// Replaces the call's input.
    input: Option<Value>,
}

impl Decision {
    fn refuse(error: Error, state: State) -> Self {
        Self { label: state.label().into(), refusal: Some(error), warning: None, input: None }
    }

    fn reason(&self) -> Option<String> {
        self.refusal.as_ref().map(|error| format!("Realm blocked this call: {error}"))
    }
}

/// One call, as a host reports it.
struct Call<'a> {
    tool: &'a str,
    input: &'a Value,
    folder: &'a Path,
}

impl<'a> Call<'a> {
    fn read(event: &'a Value, tool: &str, input: &str) -> Result<Self> {
        let missing =
            |key: &str, kind| Code::SchemaInvalid.with(format_args!("the hook's input needs `{key}`, {kind}"));
        Ok(Self {
            tool: event[tool].as_str().ok_or_else(|| missing(tool, "a string"))?,
            input: event.get(input).filter(|input| input.is_object()).ok_or_else(|| missing(input, "an object"))?,
            folder: event["cwd"].as_str().ok_or_else(|| missing("cwd", "a string"))?.as_ref(),
        })
    }

    fn decide(&self, here: &Invocation, intent: Intent) -> Decision {
        let folder = here.folder.join(self.folder);
        self.consult(here, &folder, intent).unwrap_or_else(|error| {
            Decision::refuse(error, here.status(&folder).map_or(State::Unbound, |status| status.state))
        })
    }

    fn consult(&self, here: &Invocation, folder: &Path, intent: Intent) -> Result<Decision> {
        let mut vet =
            HostToolCall { tool: self.tool.into(), reads: Vec::new(), writes: Vec::new(), uncontained: false };
        let mut input = None;
        match intent {
            Intent::Harmless => {}
            // `realm exec` starts the realm or refuses, so a command is routed whatever the state.
            Intent::Shell => input = Some(self.routed(here, folder)?),
            Intent::Reads(paths) => vet.reads = paths,
            Intent::Writes(paths) if !paths.is_empty() => vet.writes = paths,
            Intent::Writes(_) | Intent::Uncontained => vet.uncontained = true,
        }
        let HostToolVerdict { label, warning } = match here.find()? {
            Some(mut daemon) => ask(&mut daemon, folder, Request::HostTool(vet), vec![], 2 * STATUS_PATIENCE)?,
            None => gate::judge_while_inactive(&vet, &here.status(folder)?)?,
        };
        Ok(Decision { label, refusal: None, warning, input })
    }

    /// The input with its command wrapped for the sandbox.
    ///
    /// The model's `env` and `cwd` take effect only inside. Outside, they would choose Realm's settings and workspace.
    fn routed(&self, here: &Invocation, folder: &Path) -> Result<Value> {
        let command = self.input["command"].as_str().filter(|command| !command.contains('\0'));
        let command = command.ok_or_else(|| Code::SchemaInvalid.with("`command` must be a string with no NUL"))?;
        let mut words = vec![own_path()?, "-C".into(), folder.to_string_lossy().into()];
        words.extend(here.caller.policy.iter().flat_map(|file| ["--policy".into(), file.to_string_lossy().into()]));
        words.push("exec".into());
        for (name, value) in self.input["env"].as_object().into_iter().flatten() {
            words.push(format!("--env={name}={}", value.as_str().map_or_else(|| value.to_string(), Into::into)));
        }
        words.push("--".into());
        if let Some(inner) = self.input["cwd"].as_str() {
            words.extend(["/bin/sh", "-c", r#"cd -- "$0" && exec "$@""#, inner].map(String::from));
        }
        words.extend([script_shell(), "-c", "--", command].map(String::from));
        let mut input = self.input.clone();
        input.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, _| key != "env" && key != "cwd"));
        // A host may rewrite its own URLs in a command's text, which would break out of the quotes.
        input["command"] = shell_line(words).replace("://", ":''//").into();
        Ok(input)
    }
}

/// Whether `name` is one of Realm's own MCP tools, with `prefix` before it.
fn is_realm_tool(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|rest| TOOLS.iter().any(|tool| tool.name == rest))
}

fn strings<'a>(input: &'a Value, keys: &'a [&str]) -> impl Iterator<Item = &'a str> {
    keys.iter()
        .flat_map(|key| input[key].as_array().map_or(std::slice::from_ref(&input[key]), Vec::as_slice))
        .filter_map(Value::as_str)
}
