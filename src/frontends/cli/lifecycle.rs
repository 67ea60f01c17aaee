//! `realm up`, `down`, `restart` and `status`.

use crate::daemon::client;
use crate::daemon::record;
use crate::frontends::print::{self, GREEN, Paint, RED};
use crate::frontends::{Invocation, PATIENCE, STATUS_PATIENCE, ask};
use crate::policy::workspace;
use crate::protocol::control::Request;
use crate::protocol::state::State;
use crate::protocol::status::Status;
use crate::protocol::text::printable;
use crate::protocol::{Code, Result};
use serde_json::Value;

const NOT_ACTIVE: u8 = 3;

fn painted(here: &Invocation, status: &Status) -> String {
    Paint::new(here.env()).with(if status.state == State::Active { GREEN } else { RED }, status.line())
}

fn show(here: &Invocation, status: &Status) {
    if here.json {
        print::json(status)
    } else {
        print::line(painted(here, status))
    };
}

pub fn up(here: &Invocation) -> Result<()> {
    let status: Status = here.ask(Request::Up)?;
    show(here, &status);
    if status.state == State::Active { Ok(()) } else { Err(crate::daemon::gate::refusal(&status)) }
}

pub fn down(here: &Invocation, all: bool) -> Result<()> {
    if all {
        down_all(here)?;
        let folder = workspace::real_folder(&here.folder).unwrap_or_else(|_| here.folder.clone());
        show(here, &record::dormant_status(&here.dirs, &folder, &here.settings()));
    } else {
        show(here, &end_session(here)?);
    }
    Ok(())
}

pub fn end_session(here: &Invocation) -> Result<Status> {
    if let Some(mut daemon) = here.find()? {
        return ask(&mut daemon, &here.folder, Request::Down, vec![], PATIENCE);
    }
    let folder = workspace::real_folder(&here.folder).unwrap_or_else(|_| here.folder.clone());
    let status = || record::dormant_status(&here.dirs, &folder, &here.settings());
    let workspace = status().workspace;
    record::clear_failed(&here.dirs, |failed| failed == workspace).map(|()| status())
}

pub fn down_all(here: &Invocation) -> Result<()> {
    if let Some(mut connection) = here.find()? {
        let daemon = connection.daemon()?;
        match ask::<Value>(&mut connection, &here.folder, Request::DownAll, vec![], PATIENCE) {
            Err(error) if !matches!(error.code, Code::VersionMismatch | Code::DaemonUnreachable) => return Err(error),
            _ => client::stop(&daemon)?,
        }
    }
    record::clear_failed(&here.dirs, |_| true)
}

pub fn restart(here: &Invocation) -> Result<()> {
    // Settings that are invalid should not cost the user the running sandbox.
    here.settings()?;
    let before = here.status(&here.folder)?;
    let earlier = record::Record::load(&here.dirs, &before.workspace)?
        .and_then(|record| record.policy)
        .filter(|_| before.state.is_live());
    end_session(here)?;
    let mut caller = here.caller.clone();
    caller.policy =
        caller.policy.or(earlier.filter(|file| file.exists() && !here.dirs.config.join("policy.json").exists()));
    up(&Invocation { caller, dirs: here.dirs.clone(), folder: before.workspace, json: here.json })
}

pub fn status(here: &Invocation, all: bool) -> Result<u8> {
    let own = here.status(&here.folder).or_else(|error| {
        let mut status = record::dormant_status(&here.dirs, &here.folder, &here.settings());
        (status.reason, status.cause) = (Some(error.summary()), Some(error.clone()));
        if matches!(error.code, Code::WorkspaceInvalid | Code::VersionMismatch | Code::DaemonUnreachable) {
            Ok(status)
        } else {
            Err(error)
        }
    })?;
    if !all {
        show(here, &own);
        if !here.json {
            own.warnings.iter().chain(own.cause.iter().flat_map(|cause| &cause.fix)).for_each(print::notice);
        }
        return Ok(if own.state == State::Active { 0 } else { NOT_ACTIVE });
    }
    let statuses = every_status(here)?;
    if here.json {
        print::json(&statuses);
    } else if statuses.is_empty() {
        print::line(format_args!("{}: no workspace has a realm", State::Unbound.label()));
    } else {
        for status in &statuses {
            print::line(format_args!("{}  {}", printable(&status.workspace.to_string_lossy()), painted(here, status)));
        }
    }
    Ok(if statuses.iter().any(|status| status.state == State::Active) { 0 } else { NOT_ACTIVE })
}

pub fn every_status(here: &Invocation) -> Result<Vec<Status>> {
    match here.find()? {
        Some(mut daemon) => ask(&mut daemon, &here.folder, Request::StatusAll, vec![], STATUS_PATIENCE),
        None => Ok(record::failed_statuses(&here.dirs, &here.settings())),
    }
}
