//! Starting the AgentOS host, checking its health, and starting it again with back-off.

use super::SOCKET;
use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::protocol::limits::{AGENTOS_CRASHES, AGENTOS_SILENCE, AGENTOS_STEADY, INTERNAL_STEP};
use crate::protocol::runner::Vitals;
use crate::sys::channel::Channel;
use crate::sys::{self, subprocess, wait};
use rustix::event::{PollFd, PollFlags};
use std::ffi::OsString;
use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LAST_WORDS: usize = 1500;
/// What the host prints in place of a heartbeat when it cannot find AgentOS.
const NO_PACKAGE: u8 = b'?';

enum End {
    Told,
    NoPackage,
    Crashed,
}

/// Runs until the daemon, on standard input, hangs up. The host looks for AgentOS in `installations`.
pub fn run(installations: &[OsString]) -> Result<()> {
    let mut daemon = Channel::new(sys::process::take_stdin().doing("take the channel")?);
    let mut crashes = 0;
    loop {
        let mut node = Command::new("node");
        node.args(["--input-type=module", "--eval", include_str!("host.mjs"), "--", SOCKET]).args(installations);
        let Ok(mut host) = subprocess::start(node.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))
        else {
            return tell(&mut daemon, &Vitals::NoNode);
        };
        let (mut words, mut well_since) = (Vec::new(), None);
        let end = attend(&mut host, &mut daemon, &mut words, &mut well_since);
        subprocess::end(&mut host);
        match end.doing("attend to AgentOS")? {
            End::Told => return Ok(()),
            End::NoPackage => return tell(&mut daemon, &Vitals::NoPackage),
            End::Crashed => {}
        }
        crashes = if well_since.is_some_and(|since| since.elapsed() > AGENTOS_STEADY) { 1 } else { crashes + 1 };
        let is_final = crashes == AGENTOS_CRASHES;
        tell(&mut daemon, &Vitals::Crashed { last_words: String::from_utf8_lossy(&words).into(), is_final })?;
        let again = Instant::now() + FIRST_PAUSE * (1 << (crashes - 1));
        if is_final || wait::ready(&daemon, PollFlags::IN, Some(again)).is_ok() {
            return Ok(());
        }
    }
}

fn tell(daemon: &mut Channel, vitals: &Vitals) -> Result<()> {
    daemon.send_by(vitals, vec![], Instant::now() + INTERNAL_STEP).doing("report to the daemon")
}

/// Listens to the host's heartbeat until it ends or falls silent, keeping the end of its error output in `words`.
fn attend(
    host: &mut Child,
    daemon: &mut Channel,
    words: &mut Vec<u8>,
    well_since: &mut Option<Instant>,
) -> io::Result<End> {
    let (mut beats, mut errors) = host.stdout.take().zip(host.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let (mut deadline, mut buffer) = (Instant::now() + 4 * AGENTOS_SILENCE, [0; 4096]);
    loop {
        let is_told = host.stdin.is_none();
        let mut fds = vec![PollFd::new(&errors, PollFlags::IN), PollFd::new(&beats, PollFlags::IN)];
        fds.extend((!is_told).then(|| PollFd::new(daemon, PollFlags::IN)));
        // Once it is told to stop, the daemon keeps the time.
        if !wait::any(&mut fds, Some(deadline).filter(|_| !is_told))? || (!is_told && Instant::now() > deadline) {
            words.extend(b" (it stopped answering)");
            return Ok(End::Crashed);
        }
        let [complained, beat, told] = [0, 1, 2].map(|i| fds.get(i).is_some_and(|fd| !fd.revents().is_empty()));
        if complained {
            let size = errors.read(&mut buffer)?;
            words.extend(&buffer[..size]);
            words.drain(..words.len().saturating_sub(LAST_WORDS));
        }
        if told {
            host.stdin = None;
        }
        match beat.then(|| beats.read(&mut buffer)).transpose()? {
            Some(0) => return Ok(if is_told { End::Told } else { End::Crashed }),
            Some(_) if buffer[0] == NO_PACKAGE => return Ok(End::NoPackage),
            Some(_) if well_since.is_none() => {
                tell(daemon, &Vitals::Well).map_err(io::Error::other)?;
                (*well_since, deadline) = (Some(Instant::now()), Instant::now() + AGENTOS_SILENCE);
            }
            Some(_) => deadline = Instant::now() + AGENTOS_SILENCE,
            None => {}
        }
    }
}
