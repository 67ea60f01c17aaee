//! Wiring agent hosts to Realm. Each host is a pure edit of its files' text; this module reads and writes them.

mod claude_code;
mod codex;

use super::args::{AgentHost, InstallArgs};
use super::{Invocation, own_path, print};
use crate::policy::{json_file, resolve};
use crate::protocol::error::Context;
use crate::protocol::text::printable;
use crate::protocol::{Code, Result};
use crate::sys::best_effort;
use crate::sys::dir::{self, Dir, Durability};
use clap::ValueEnum;
use serde_json::{Value, json};
use std::io::Write;
use std::path::{Path, PathBuf};

/// One file's present and wanted text. `None` is no file.
struct Edit {
    file: PathBuf,
    old: Option<String>,
    new: Option<String>,
}

/// What wires `host` to `program`, or with `None` unwires it. Files that are right already are left out.
fn edits(here: &Invocation, host: AgentHost, program: Option<&str>) -> Result<Vec<Edit>> {
    let (env, home) = (here.env(), &here.dirs.home);
    let edit = |file: PathBuf, change: &dyn Fn(&str) -> std::result::Result<String, String>| -> Result<Edit> {
        let refuse = |fault| {
            Code::SchemaInvalid
                .with(format_args!("{}: {fault}", file.display()))
                .fix("correct the file; it was not changed")
        };
        let old = json_file::read_if_present(&file)?
            .map(String::from_utf8)
            .transpose()
            .map_err(|_| refuse("it is not UTF-8".into()))?;
        let text = old.as_deref().unwrap_or_default();
        let (mark, text) = text.strip_prefix('\u{feff}').map_or(("", text), |rest| ("\u{feff}", rest));
        let new = change(text).map_err(refuse)?;
        let new = if new == text { old.clone() } else { (!new.is_empty()).then(|| format!("{mark}{new}")) };
        Ok(Edit { file, old, new })
    };
    let all = match host {
        AgentHost::ClaudeCode => {
            vec![edit(super::hooks::claude_code::config_folder(env, home).join("settings.json"), &|text| {
                claude_code::wire(text, program)
            })?]
        }
        AgentHost::Codex => {
            vec![edit(env.path("CODEX_HOME").unwrap_or_else(|| home.join(".codex")).join("config.toml"), &|text| {
                codex::wire(text, program)
            })?]
        }
        AgentHost::Omp => {
            let folder =
                env.path("PI_CODING_AGENT_DIR").unwrap_or_else(|| home.join(".omp/agent")).join("extensions/realm");
            let plugin = |program| {
                include_str!("omp/index.js").replacen(
                    r#"REALM = "realm""#,
                    &format!("REALM = {}", Value::from(program)),
                    1,
                )
            };
            vec![
                edit(folder.join("index.js"), &|_| Ok(program.map(plugin).unwrap_or_default()))?,
                edit(folder.join("package.json"), &|_| {
                    Ok(program.map_or("", |_| include_str!("omp/package.json")).into())
                })?,
            ]
        }
    };
    Ok(all.into_iter().filter(|edit| edit.old != edit.new).collect())
}

pub fn install(here: &Invocation, wiring: &InstallArgs) -> Result<()> {
    apply(here, wiring, edits(here, wiring.host, Some(&own_path()?))?)
}

pub fn uninstall(here: &Invocation, wiring: &InstallArgs) -> Result<()> {
    apply(here, wiring, edits(here, wiring.host, None)?)
}

fn apply(here: &Invocation, wiring: &InstallArgs, edits: Vec<Edit>) -> Result<()> {
    for Edit { file, old, new } in &edits {
        if !wiring.dry_run {
            store(file, new.as_deref()).doing(format_args!("write {}", file.display()))?;
        }
        if !here.json {
            let verb = [["wrote", "would write"], ["removed", "would remove"]][usize::from(new.is_none())]
                [usize::from(wiring.dry_run)];
            print::line(format_args!("{verb} {}", printable(&file.to_string_lossy())));
        }
        if wiring.dry_run && !here.json && wiring.host != AgentHost::Omp {
            let [old, new] = [old, new].map(|text| text.as_deref().unwrap_or_default());
            print::bytes(
                similar::TextDiff::from_lines(old, new).unified_diff().context_radius(0).to_string().as_bytes(),
            );
        }
    }
    if here.json {
        print::json(
            json!({"dryRun": wiring.dry_run, "files": edits.iter().map(|edit| edit.file.to_string_lossy()).collect::<Vec<_>>()}),
        );
    } else if edits.is_empty() {
        print::line("nothing to change");
    }
    Ok(())
}

/// Keeps the file's mode, and a symlink to it from a folder of dotfiles.
fn store(file: &Path, text: Option<&str>) -> std::io::Result<()> {
    let real = resolve::real(file);
    let (folder, name) = dir::split(&real)?;
    if text.is_none() && !file.is_symlink() {
        std::fs::remove_file(&real)?;
        best_effort(
            folder.ends_with("realm").then(|| std::fs::remove_dir(folder)).transpose(),
            "it goes with its last file",
        );
        return Ok(());
    }
    std::fs::create_dir_all(folder)?;
    Dir::open(folder)?.replace(name, Durability::Synced, |new| {
        real.metadata().map_or(Ok(()), |old| new.set_permissions(old.permissions()))?;
        new.write_all(text.unwrap_or_default().as_bytes())
    })
}

pub enum State {
    Unwired,
    Wired,
    /// To another copy of Realm, or by an older one.
    Stale,
}

/// How each host is wired, by its name on the command line.
pub fn survey(here: &Invocation) -> impl Iterator<Item = (String, Result<State>)> {
    let state = |host| match (edits(here, host, None)?.is_empty(), edits(here, host, Some(&own_path()?))?.is_empty()) {
        (true, _) => Ok(State::Unwired),
        (_, true) => Ok(State::Wired),
        _ => Ok(State::Stale),
    };
    AgentHost::value_variants()
        .iter()
        .filter_map(move |&host| Some((host.to_possible_value()?.get_name().into(), state(host))))
}
