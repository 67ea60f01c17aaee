//! The tool table. MCP, ACP and `realm call` all list and validate tools from here.

use super::schema::{Schema, bundled, suggest};
use super::text::shorten;
use super::{Code, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// What a tool may do to the workspace.
#[derive(Clone, Copy, PartialEq)]
pub enum ToolEffect {
    Reads,
    /// Changes Realm's own state, and no file.
    Manages,
    Mutates,
}

pub struct Tool {
    pub name: &'static str,
    pub effect: ToolEffect,
    /// Its `title` and `description` are the tool's.
    pub input: Schema,
    output: &'static str,
    parse: fn(&Schema, &Value, &str) -> Result<Input>,
}

macro_rules! tools {
    ($($name:literal $effect:ident $variant:ident $input:tt $output:literal,)*) => {
        pub static TOOLS: [Tool; [$($name),*].len()] = [$(Tool {
            name: $name,
            effect: ToolEffect::$effect,
            input: bundled!($input),
            output: include_str!(concat!("../../policy/tools/", $output, ".output.json")),
            parse: |schema, value, what| schema.read(value, what).map(Input::$variant),
        }),*];
    };
}

// Each row: the name, the effect, the `Input` variant, the input schema, and the name of the output schema.
tools! {
    "exec" Mutates Exec "policy/tools/exec.input.json" "exec",
    "job" Manages Job "policy/tools/job.input.json" "job",
    "read" Reads Read "policy/tools/read.input.json" "read",
    "write" Mutates Write "policy/tools/write.input.json" "write",
    "edit" Mutates Edit "policy/tools/edit.input.json" "edit",
    "list" Reads List "policy/tools/list.input.json" "list",
    "glob" Reads Glob "policy/tools/glob.input.json" "glob",
    "diff" Reads Diff "policy/tools/diff.input.json" "diff",
    "status" Reads Status "policy/tools/status.input.json" "status",
    "retry" Manages Retry "policy/tools/retry.input.json" "status",
}

impl Tool {
    pub fn named(name: &str) -> Result<&'static Self> {
        TOOLS.iter().find(|tool| tool.name == name).ok_or_else(|| {
            let name = shorten(name, 80);
            let fix = suggest(&name, TOOLS.iter().map(|tool| tool.name).collect());
            Code::SchemaInvalid.with(format_args!("unknown tool `{name}`")).fix(fix)
        })
    }

    /// Checks `input` against the schema and against the rules that the schema cannot state.
    pub fn parse(&self, input: &Value) -> Result<Input> {
        let parsed = (self.parse)(&self.input, input, self.name)?;
        let fault = match &parsed {
            Input::Exec(exec) => exec.fault(),
            Input::Job(job) if job.action != JobAction::List && job.id.is_none() => Some("this action needs `id`"),
            _ => None,
        };
        match fault {
            Some(fault) => Err(Code::SchemaInvalid.with(format_args!("{}: {fault}", self.name))),
            None => Ok(parsed),
        }
    }

    /// The JSON Schema of its result.
    pub fn output(&self) -> Value {
        serde_json::from_str(self.output).expect("a bundled schema is valid JSON")
    }

    /// The tool's `title` or `description`.
    pub fn describe(&self, key: &str) -> &str {
        self.input.document()[key].as_str().unwrap_or_default()
    }
}

/// A validated call.
#[derive(Debug)]
pub enum Input {
    Exec(Exec),
    Job(Job),
    Read(Read),
    Write(Write),
    Edit(Edit),
    List(List),
    Glob(Glob),
    Diff(Diff),
    Status(Nothing),
    Retry(Nothing),
}

#[derive(Debug, Deserialize)]
pub struct Nothing {}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Exec {
    pub argv: Vec<String>,
    pub shell: bool,
    pub script: Option<String>,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub stdin: Option<String>,
    pub timeout_ms: Option<u64>,
    pub background: bool,
}

impl Exec {
    /// What is wrong with this input, if anything. The choice between `argv` and `script` is checked here, because
    /// model APIs reject a schema with `oneOf` at its top.
    fn fault(&self) -> Option<&'static str> {
        let mut words = self.argv.iter().chain(&self.script).chain(self.env.keys()).chain(self.env.values());
        match (self.argv.is_empty(), self.shell, &self.script) {
            _ if words.any(|word| word.contains('\0')) => Some("`argv`, `script` and `env` cannot hold a NUL"),
            _ if self.env.keys().any(|name| name.is_empty() || name.contains('=')) => {
                Some("a name in `env` is empty or holds `=`")
            }
            (false, false, None) | (true, true, Some(_)) => None,
            _ => Some("give either `argv`, or `shell: true` with `script`"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobAction {
    List,
    Output,
    Stop,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub action: JobAction,
    pub id: Option<String>,
    pub wait_ms: Option<u64>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Read {
    pub path: String,
    pub offset: Option<u64>,
    pub limit: Option<u64>,
    pub max_bytes: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Utf8,
    Base64,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Write {
    pub path: String,
    pub content: String,
    #[serde(default)]
    pub encoding: Encoding,
    pub if_match_sha256: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Edit {
    pub path: String,
    pub old: String,
    pub new: String,
    #[serde(default)]
    pub all: bool,
    pub if_match_sha256: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct List {
    pub path: Option<String>,
    pub depth: Option<usize>,
}

#[derive(Debug, Deserialize)]
pub struct Glob {
    pub pattern: String,
}

#[derive(Debug, Deserialize)]
pub struct Diff {
    pub r#ref: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_schema_is_valid_and_every_tool_is_described() {
        for tool in &TOOLS {
            assert!(jsonschema::meta::is_valid(tool.input.document()), "{}", tool.name);
            assert!(jsonschema::meta::is_valid(&tool.output()), "{}", tool.name);
            assert!(!tool.describe("description").is_empty(), "{}", tool.name);
        }
    }

    #[test]
    fn a_misspelt_key_is_named_with_the_right_one() {
        let exec = Tool::named("exec").unwrap();
        let error = exec.parse(&json!({"argv": ["true"], "timeoutMS": 5})).unwrap_err();
        assert_eq!(error.detail.unwrap(), "exec: unknown key `timeoutMS`");
        assert_eq!(error.fix.unwrap(), "did you mean `timeoutMs`?");
        assert!(exec.parse(&json!({"argv": ["true"], "timeoutMs": 5.0})).is_ok());
    }

    #[test]
    fn an_error_never_repeats_the_value() {
        let error = Tool::named("write").unwrap().parse(&json!({"path": "a", "content": ["hunter2"]})).unwrap_err();
        let detail = error.detail.unwrap();
        assert!(detail.contains("`content`") && !detail.contains("hunter2"), "{detail}");
    }
}
