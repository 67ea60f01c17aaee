//! `realm up`, `down`, `restart` and `status`.

use crate::daemon::client::{self, DaemonProcess};
use crate::daemon::gate;
use crate::daemon::record::{self, SessionRecord};
use crate::frontends::invocation::is_inside;
use crate::frontends::print::{self, GREEN, Paint, RED};
use crate::frontends::{Invocation, request};
use crate::policy::workspace;
use crate::protocol::control::Request;
use crate::protocol::limits::{DAEMON_EXIT, OTHER_VERSION_EXIT};
use crate::protocol::state::State;
use crate::protocol::status::{HistoryCoverage, Status};
use crate::protocol::text::printable;
use crate::protocol::{Code, Error, Result, to_json};
use crate::workspace::held::listing::stored_paths;
use serde::de::IgnoredAny;
use serde_json::Value;

/// The exit statuses of `realm status`.
const ACTIVE: u8 = 0;
const NOT_ACTIVE: u8 = 3;

pub fn up(invocation: &Invocation) -> Result<()> {
    let status: Status = invocation.ask(Request::Up)?;
    show(invocation, &status);
    if status.state == State::Active { Ok(()) } else { Err(gate::refusal(&status)) }
}

pub fn down(invocation: &Invocation) -> Result<()> {
    show_stopped(invocation, end_session(invocation)?);
    Ok(())
}

pub fn down_all(invocation: &Invocation) -> Result<()> {
    end_all_sessions(invocation)?;
    show_stopped(invocation, stored_status(invocation));
    Ok(())
}

/// Whoever has just stopped the realm needs no advice on how to start it.
fn show_stopped(invocation: &Invocation, mut status: Status) {
    if status.state == State::Unbound && status.cause.is_none() && !invocation.json {
        status.reason = Some("stopped".into());
    }
    show(invocation, &status);
}

/// Ends this workspace's session, or clears its record of a failed one. Returns the status afterwards.
pub fn end_session(invocation: &Invocation) -> Result<Status> {
    if let Some(mut client) = invocation.connect_if_running()? {
        return request::ask(&mut client, &invocation.folder, Request::Down);
    }
    let workspace = stored_status(invocation).workspace;
    record::clear_failed(&invocation.dirs, |failed| failed == workspace)?;
    Ok(stored_status(invocation))
}

/// Ends every session and the daemon, and clears every record of a failed session.
pub fn end_all_sessions(invocation: &Invocation) -> Result<()> {
    stop_daemon(invocation)?;
    record::clear_failed(&invocation.dirs, |_| true)
}

/// This is the fix that Realm suggests for a daemon that is stuck, so it cannot rely on the daemon's help.
fn stop_daemon(invocation: &Invocation) -> Result<()> {
    let mut client = match invocation.connect_if_running() {
        Ok(Some(client)) => client,
        Ok(None) => return Ok(()),
        Err(error) if client::is_unreachable(&error) => {
            return DaemonProcess::holding_lock(&invocation.dirs).ok_or(error)?.stop(DAEMON_EXIT);
        }
        Err(error) => return Err(error),
    };
    let daemon = client.daemon_process()?;
    let grace = match request::ask::<IgnoredAny>(&mut client, &invocation.folder, Request::DownAll) {
        Ok(_) => DAEMON_EXIT,
        // The daemon is frozen, or is alive but could not finish stopping its sandboxes.
        Err(Error { code: Code::DaemonUnreachable | Code::ToolTimeout, .. }) => DAEMON_EXIT,
        Err(Error { code: Code::VersionMismatch, .. }) => OTHER_VERSION_EXIT,
        Err(error) => return Err(error),
    };
    daemon.stop(grace)
}

pub fn restart(invocation: &Invocation) -> Result<()> {
    // Invalid settings would make the start fail, and should not cost the user the running sandbox.
    let before = invocation.status(&invocation.folder)?;
    invocation.settings_of(&before.workspace)?;
    let record = SessionRecord::load(&invocation.dirs, &before.workspace)?;
    let running_policy = record.and_then(|record| record.policy).filter(|_| before.state.is_live());
    end_session(invocation)?;

    let mut restarted = Invocation { folder: before.workspace, ..invocation.clone() };
    // With neither `--policy` nor a policy.json, keep the file that the ended session was started with.
    if restarted.caller.policy.is_none() && !invocation.dirs.policy_file().exists() {
        restarted.caller.policy = running_policy.filter(|file| file.exists());
    }
    up(&restarted)
}

/// Returns the exit status.
pub fn status(invocation: &Invocation) -> Result<u8> {
    if is_inside() {
        show_inside(invocation);
        return Ok(ACTIVE);
    }
    let status = match invocation.status(&invocation.folder) {
        Ok(status) => status,
        // Agent hosts show this command's output in a status line, so these are reported as "disconnected, because".
        Err(error)
            if matches!(error.code, Code::WorkspaceInvalid | Code::VersionMismatch | Code::DaemonUnreachable) =>
        {
            let stored = record::dormant_status(&invocation.dirs, &invocation.folder, &invocation.settings());
            Status { reason: Some(error.summary()), cause: Some(error), ..stored }
        }
        Err(error) => return Err(error),
    };
    // A `realm run` may have held something that the daemon has not heard of.
    let held = stored_paths(&status.workspace, &invocation.dirs.of_workspace(&status.workspace));
    let status = status.with_held(&held);
    show(invocation, &status);
    if !invocation.json {
        status.warnings.iter().for_each(print::notice);
        if let Some(notice) = status.history.as_ref().and_then(HistoryCoverage::skipped_notice) {
            print::notice(notice);
        }
        if let Some(Error { fix: Some(fix), .. }) = &status.cause {
            print::notice(fix);
        }
    }
    Ok(if status.state == State::Active { ACTIVE } else { NOT_ACTIVE })
}

/// The daemon cannot be reached from inside, so nothing is known there but that the sandbox is running.
fn show_inside(invocation: &Invocation) {
    let reason = "this is the realm; `realm status` on the host has the rest";
    let stored = stored_status(invocation);
    let status = Status::inactive(stored.workspace, State::Active, stored.mode, stored.backend, reason.into());
    if !invocation.json {
        return show(invocation, &status);
    }
    let mut json = to_json(status);
    (json["mode"], json["backend"], json["inside"]) = (Value::Null, Value::Null, true.into());
    print::json(json);
}

/// Returns the exit status, which is 0 if any realm is active.
pub fn status_all(invocation: &Invocation) -> Result<u8> {
    let statuses = all_statuses(invocation)?;
    if invocation.json {
        print::json(&statuses);
    } else if statuses.is_empty() {
        print::line(format_args!("{}: no workspace has a realm", State::Unbound.label()));
    } else {
        for status in &statuses {
            let workspace = status.fork.as_ref().map_or(&status.workspace, |fork| &fork.workspace);
            let workspace = printable(&workspace.to_string_lossy());
            print::line(format_args!("{workspace}  {}", coloured_line(invocation, status)));
        }
    }
    Ok(if statuses.iter().any(|status| status.state == State::Active) { ACTIVE } else { NOT_ACTIVE })
}

pub fn all_statuses(invocation: &Invocation) -> Result<Vec<Status>> {
    match invocation.connect_if_running()? {
        Some(mut client) => request::ask(&mut client, &invocation.folder, Request::StatusAll),
        None => Ok(record::failed_statuses(&invocation.dirs, &invocation.settings())),
    }
}

/// This workspace's status according to its stored record. The workspace's folder may have been removed.
fn stored_status(invocation: &Invocation) -> Status {
    let folder = workspace::real_folder(&invocation.folder).unwrap_or_else(|_| invocation.folder.clone());
    record::dormant_status(&invocation.dirs, &folder, &invocation.settings())
}

fn show(invocation: &Invocation, status: &Status) {
    if invocation.json {
        print::json(status);
    } else {
        print::line(coloured_line(invocation, status));
    }
}

fn coloured_line(invocation: &Invocation, status: &Status) -> String {
    let colour = if status.state == State::Active { GREEN } else { RED };
    Paint::new(invocation.env()).with(colour, status.line())
}
