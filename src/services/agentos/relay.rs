//! One command in the VM. This process stands for it: its streams, signals and exit status are the command's, and
//! killing it kills the command.

use super::supervisor::SOCKET;
use crate::protocol::control::Env;
use crate::protocol::error::Context;
use crate::protocol::runner::is_proxy_variable;
use crate::protocol::{Code, Result};
use crate::sys::channel::Channel;
use crate::sys::signal::Signals;
use crate::sys::wait;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{ErrorKind, stderr, stdin, stdout};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

const LOST: Code = Code::AgentosRestarting;
const INPUT_PIECE: usize = 32 << 10;
const PASSED_SIGNALS: [i32; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

/// Bytes travel in base 64.
#[derive(Serialize)]
#[serde(tag = "kind", content = "value", rename_all = "lowercase")]
enum ToVm {
    Start {
        argv: Vec<String>,
        env: BTreeMap<String, String>,
        cwd: PathBuf,
    },
    /// A piece of standard input. An empty one is the end of it.
    Input(String),
    Signal(i32),
}

#[derive(Deserialize)]
#[serde(tag = "kind", content = "value", rename_all = "lowercase")]
enum FromVm {
    Out(String),
    Err(String),
    /// The VM has taken the last input.
    More,
    Exit(u8),
}

pub fn run(argv: &[OsString], env: &Env) -> Result<u8> {
    let signals = Signals::catch(&PASSED_SIGNALS).doing("catch signals")?;
    let mut vm = Channel::new(UnixStream::connect(SOCKET).or_code(LOST, "reach the VM")?);
    vm.send(&start_frame(argv, env)?, vec![]).or_code(LOST, "reach the VM")?;
    let (input, mut wants_input, mut buffer) = (stdin(), false, [0; INPUT_PIECE]);
    loop {
        let mut fds = vec![PollFd::new(&vm, vm.interest()), PollFd::new(&signals, PollFlags::IN)];
        fds.extend(wants_input.then(|| PollFd::new(&input, PollFlags::IN)));
        wait::any(&mut fds, None).doing("wait")?;
        let has_input = fds.get(2).is_some_and(|fd| !fd.revents().is_empty());
        let mut frames: Vec<ToVm> = signals.take().map(ToVm::Signal).into_iter().collect();
        if has_input {
            let size = rustix::io::read(&input, &mut buffer[..]).unwrap_or(0);
            frames.push(ToVm::Input(BASE64_STANDARD.encode(&buffer[..size])));
            wants_input = false;
        }
        // A failure to send is reported last, since the VM may have closed its end after sending the exit status.
        let sent = frames.iter().try_for_each(|frame| vm.queue(frame, vec![])).and_then(|()| vm.flush());
        while let Some((frame, _)) = vm.receive().or_code(LOST, "hear from the VM")? {
            let decode = |text| BASE64_STANDARD.decode(text).or_code(LOST, "hear from the VM");
            let written = match frame {
                FromVm::Out(text) => wait::write_all(stdout(), &decode(text)?),
                FromVm::Err(text) => wait::write_all(stderr(), &decode(text)?),
                FromVm::More => {
                    wants_input = true;
                    Ok(())
                }
                FromVm::Exit(code) => return Ok(code),
            };
            match written {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(128 + libc::SIGPIPE as u8),
                other => other.doing("write the output")?,
            }
        }
        sent.or_code(LOST, "reach the VM")?;
    }
}

fn start_frame(argv: &[OsString], env: &Env) -> Result<ToVm> {
    let not_text = || Code::SchemaInvalid.with("AgentOS takes only UTF-8 arguments");
    let argv = argv.iter().map(|word| word.to_str().map(Into::into).ok_or_else(not_text)).collect::<Result<_>>()?;
    // The VM has its own programs, home and loopback.
    let is_own = |name: &str| ["PATH", "HOME", "SHELL"].contains(&name) || is_proxy_variable(name);
    let env = env.0.iter().map(|(name, value)| (name.lossy().into_owned(), value.lossy().into_owned()));
    let cwd = std::env::current_dir().doing("find the working folder")?;
    Ok(ToVm::Start { argv, env: env.filter(|(name, _)| !is_own(name)).collect(), cwd })
}
