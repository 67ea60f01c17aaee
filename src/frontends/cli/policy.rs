//! `realm policy`.

use crate::daemon::allowed::Allowed;
use crate::frontends::args::PolicyCommand as Command;
use crate::frontends::{Invocation, print};
use crate::policy::{self, Policy, config, json_file};
use crate::protocol::text::printable;
use crate::protocol::{Result, to_json};
use serde_json::json;

pub fn run(here: &Invocation, command: Command) -> Result<()> {
    match command {
        Command::Schema { config } => {
            print::bytes(if config { &config::SCHEMA } else { &policy::SCHEMA }.source().as_bytes());
        }
        Command::Check { file } => {
            let files = match file {
                Some(file) => Policy::parse(&json_file::read(&file)?, &file).map(|_| vec![file])?,
                None => here.settings().map(|found| {
                    [found.sources.policy, found.sources.config].into_iter().flatten().map(|source| source.0).collect()
                })?,
            };
            let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
            match (here.json, names.is_empty()) {
                (true, _) => print::json(json!({"valid": true, "files": names})),
                (false, true) => print::line("valid: there is no settings file, so the defaults apply"),
                (false, false) => print::line(format_args!("valid: {}", printable(&names.join(", ")))),
            };
        }
        Command::Show => show(here)?,
    }
    Ok(())
}

fn show(here: &Invocation) -> Result<()> {
    let settings = here.settings()?;
    let status = here.status(&here.folder)?;
    let allowed = Allowed::load(&here.dirs, &status.workspace)?.allow;
    let [policy, config] = [&settings.sources.policy, &settings.sources.config]
        .map(|source| source.as_ref().map(|source| source.0.to_string_lossy()));
    status.warnings.iter().for_each(print::notice);
    if here.json {
        print::json(
            json!({"policy": settings.policy, "config": settings.config, "allowed": allowed, "sources": {"policy": policy, "config": config}}),
        );
        return Ok(());
    }
    for (name, source, value) in
        [("policy", policy, to_json(&settings.policy)), ("config", config, to_json(&settings.config))]
    {
        let absent =
            || format!("the defaults; {} does not exist", here.dirs.config.join(format!("{name}.json")).display());
        print::line(format_args!("{name}: {}\n{value:#}", printable(&source.map_or_else(absent, Into::into))));
    }
    allowed.iter().all(|rule| print::line(format_args!("allowed in this workspace by `realm allow`: {rule}")));
    Ok(())
}
