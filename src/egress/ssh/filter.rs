//! One client of the sandbox's ssh agent socket. Of its requests, only a login to a bound host reaches the user's agent.
//!
//! OpenSSH first tells the agent which session it is in, with the server's signature of the session's id. A signature for
//! a login names that id, so it is of no use in any other session.

use super::wire::{is_signed_by, take_string};
use crate::protocol::error::plain;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

const FAILURE: u8 = 5;
const SUCCESS: u8 = 6;
const LIST_KEYS: u8 = 11;
const NO_KEYS: [u8; 5] = [12, 0, 0, 0, 0];
const SIGN: u8 = 13;
const EXTENSION: u8 = 27;
const SESSION_BIND: &[u8] = b"session-bind@openssh.com";
/// What follows the session's id in the data of a login.
const USERAUTH_REQUEST: u8 = 50;
const MESSAGE_BYTES: u32 = 256 << 10;
/// For either side's next message. The user's agent may be waiting for a touch or a password.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Filter<'a> {
    /// The user's `SSH_AUTH_SOCK`.
    pub agent_path: Option<&'a Path>,
    pub is_bound_host: &'a dyn Fn(&[u8]) -> bool,
    pub report: &'a dyn Fn(Fault),
}

/// The reason for a denial, and its fix.
pub type Fault = (String, &'static str);

const BIND_IT: &str = "to log in to a host with your keys, connect to it once on the host, and run there: realm secret add NAME --host HOST --ssh-agent";
const START_AGENT: &str = "start ssh-agent on the host, add a key with `ssh-add`, and call Realm from there";
const ON_THE_HOST: &str = "do that on the host";

/// A session with a bound host.
struct Binding {
    session_id: Vec<u8>,
    agent: UnixStream,
}

impl Filter<'_> {
    pub fn serve(&self, mut client: UnixStream) -> io::Result<()> {
        set_timeouts(&client)?;
        let mut binding = None::<Binding>;
        loop {
            let request = read_message(&mut client)?;
            let answer = match (request.split_first(), &mut binding) {
                (Some((&EXTENSION, mut rest)), _) if take_string(&mut { rest }) == Some(SESSION_BIND) => {
                    take_string(&mut rest);
                    binding = self.bind(&request, rest).map_err(self.report).ok();
                    vec![if binding.is_some() { SUCCESS } else { FAILURE }]
                }
                (Some((&LIST_KEYS, _)), Some(Binding { agent, .. })) => {
                    let keys = ask(agent, &request)?;
                    if keys == NO_KEYS {
                        (self.report)(("has no keys".into(), START_AGENT));
                    }
                    keys
                }
                (Some((&LIST_KEYS, _)), None) => NO_KEYS.into(),
                (Some((&SIGN, rest)), Some(Binding { session_id, agent }))
                    if login_session(rest) == Some(session_id) =>
                {
                    ask(agent, &request)?
                }
                (Some((&EXTENSION, _)), _) => vec![FAILURE],
                _ => {
                    (self.report)(("does nothing but sign a login to a host that it is bound to".into(), ON_THE_HOST));
                    vec![FAILURE]
                }
            };
            write_message(&mut client, &answer)?;
        }
    }

    /// `fields` are those of `request` after its name.
    fn bind(&self, request: &[u8], mut fields: &[u8]) -> Result<Binding, Fault> {
        let [Some(host_key), Some(session_id), Some(signature)] = [(); 3].map(|()| take_string(&mut fields)) else {
            return Err(("was sent a malformed request".into(), "use OpenSSH"));
        };
        if fields != [0] {
            return Err(("cannot be forwarded".into(), ON_THE_HOST));
        } else if !(self.is_bound_host)(host_key) {
            return Err((
                "does not sign for this server, whose key your known_hosts has for no bound host".into(),
                BIND_IT,
            ));
        } else if !is_signed_by(host_key, session_id, signature) {
            return Err((
                "could not verify the server's signature".into(),
                "have ssh ask for an Ed25519 or RSA host key",
            ));
        }
        let path = self
            .agent_path
            .ok_or(("has no keys, since SSH_AUTH_SOCK is not set where Realm was called".into(), START_AGENT))?;
        let connect = || {
            let mut agent = UnixStream::connect(path)?;
            set_timeouts(&agent)?;
            // An agent that knows the extension checks its own limits on a key with it. Any other answers with a failure.
            ask(&mut agent, request).map(|_| agent)
        };
        let agent =
            connect().map_err(|error| (format!("cannot reach your ssh agent: {}", plain(&error)), START_AGENT))?;
        Ok(Binding { session_id: session_id.into(), agent })
    }
}

/// The id of the session, if the fields of this request for a signature are those of a login.
pub(crate) fn login_session(mut fields: &[u8]) -> Option<&[u8]> {
    let (_key, mut data) = (take_string(&mut fields)?, take_string(&mut fields)?);
    take_string(&mut data).filter(|_| data.first() == Some(&USERAUTH_REQUEST))
}

fn set_timeouts(socket: &UnixStream) -> io::Result<()> {
    socket.set_read_timeout(Some(TIMEOUT)).and_then(|()| socket.set_write_timeout(Some(TIMEOUT)))
}

fn ask(agent: &mut UnixStream, request: &[u8]) -> io::Result<Vec<u8>> {
    write_message(agent, request).and_then(|()| read_message(agent))
}

fn read_message(socket: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let length = Some(u32::from_be_bytes(length)).filter(|&length| length <= MESSAGE_BYTES);
    let mut message = vec![0; length.ok_or(io::ErrorKind::InvalidData)? as usize];
    socket.read_exact(&mut message).map(|()| message)
}

fn write_message(socket: &mut UnixStream, message: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat())
}
