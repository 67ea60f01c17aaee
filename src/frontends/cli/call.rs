//! `realm call`.

use crate::daemon::gate;
use crate::frontends::{Invocation, PATIENCE, ask, print, tool};
use crate::policy::json_file;
use crate::protocol::error::Context;
use crate::protocol::limits::MESSAGE_BYTES;
use crate::protocol::tools::{Input, Tool};
use crate::protocol::{Code, Result, to_json};
use serde_json::Value;
use std::io::Read;
use std::time::Duration;

/// All of standard input, as JSON.
pub fn read_json(what: &str) -> Result<Value> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes).doing("read standard input")?;
    if bytes.len() > MESSAGE_BYTES {
        return Err(Code::SchemaInvalid
            .with(format_args!("{what} is over the limit of {MESSAGE_BYTES} bytes"))
            .caused_by(Code::LimitExceeded));
    }
    json_file::parse(&bytes, what.as_ref())
}

pub fn call(here: &Invocation, name: &str, input: Option<String>) -> Result<()> {
    let known = Tool::named(name)?;
    let input = match input.as_deref().unwrap_or("{}") {
        "-" => read_json("the input")?,
        text => json_file::parse(text.as_bytes(), "the input".as_ref())?,
    };
    let patience = PATIENCE + Duration::from_millis(input["timeoutMs"].as_u64().unwrap_or(0).min(u32::MAX.into()));
    let daemon = if name == "retry" { Some(here.connect()?) } else { here.find()? };
    let result: Value = match daemon {
        Some(mut daemon) => ask(&mut daemon, &here.folder, tool(name, input, false), vec![], patience)?,
        None => match (known.parse(&input)?, here.status(&here.folder)?) {
            (Input::Status(_), status) => to_json(status),
            (_, status) => return Err(here.settings().err().unwrap_or_else(|| gate::refusal(&status))),
        },
    };
    print::json(result);
    Ok(())
}
