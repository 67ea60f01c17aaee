//! Making one request of the daemon, and waiting for its answer.

use super::print::Notices;
use crate::daemon::client::Client;
use crate::protocol::control::{Request, ToClient, ToolCall};
use crate::protocol::error::Context;
use crate::protocol::{Code, Result};
use crate::sys::subprocess;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::fs::File;
use std::io::Seek;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

pub const READING: &str = "read the daemon's answer";
/// After this long with no word from the daemon, the user is shown that Realm is still waiting.
const SILENCE: Duration = Duration::from_secs(1);

/// Asks about the workspace around `folder`, showing the user the daemon's notices and progress while it waits.
pub fn ask<T: DeserializeOwned>(client: &mut Client, folder: &Path, request: Request) -> Result<T> {
    ask_with_fds(client, folder, request, vec![])
}

/// Returns the answer, and the file into which the daemon has written what could be too long for a frame.
pub fn ask_with_file<T: DeserializeOwned>(client: &mut Client, folder: &Path, request: Request) -> Result<(T, File)> {
    with_file(|fds| ask_with_fds(client, folder, request, fds))
}

/// Has `ask` send along an empty file. Returns its answer, and that file to be read from the start.
pub fn with_file<T>(ask: impl FnOnce(Vec<OwnedFd>) -> Result<T>) -> Result<(T, File)> {
    let mut file = subprocess::memory_file(b"").doing("make room for the answer")?;
    let answer = ask(vec![file.try_clone().doing("make room for the answer")?.into()])?;
    file.rewind().doing(READING).map(|()| (answer, file))
}

pub fn ask_with_fds<T: DeserializeOwned>(
    client: &mut Client,
    folder: &Path,
    request: Request,
    fds: Vec<OwnedFd>,
) -> Result<T> {
    let mut notices = Notices::default();
    exchange(client, folder, request, fds, |frame| notices.show(frame))
}

/// Sends the request and waits for its answer. Each frame that comes before that goes to `on_frame`.
pub fn exchange<T: DeserializeOwned>(
    client: &mut Client,
    folder: &Path,
    request: Request,
    fds: Vec<OwnedFd>,
    mut on_frame: impl FnMut(ToClient),
) -> Result<T> {
    let request_id = client.request(folder, request, fds)?;
    let started = Instant::now();
    loop {
        match client.wait_for_frame_until(Some(Instant::now() + SILENCE))?.map(|(frame, _)| frame) {
            Some(ToClient::Done { id, outcome }) if id == request_id => return decode(&outcome?),
            Some(frame) => on_frame(frame),
            None => on_frame(ToClient::Progress { text: format!("waiting: {} s", started.elapsed().as_secs()) }),
        }
    }
}

/// Converts the daemon's answer to the type that its request is answered with.
pub fn decode<T: DeserializeOwned>(answer: &Value) -> Result<T> {
    T::deserialize(answer).or_code(Code::DaemonUnreachable, "read its answer")
}

/// A call of a tool that neither starts the realm nor streams output.
pub fn tool(name: &str, input: Value) -> Request {
    Request::Tool(ToolCall { name: name.into(), input, attach: false, stream: false })
}
