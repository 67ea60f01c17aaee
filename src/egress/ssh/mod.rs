//! The sandbox's ssh agent socket, which lets commands log in to the bound hosts with the user's keys.

pub(crate) mod filter;
mod known_hosts;
pub(crate) mod wire;

use super::reports::{Report, Reporter};
use crate::egress::host_folders::HostFolders;
use crate::policy::hosts::{Host, join_port};
use crate::policy::secrets::Secret;
use crate::protocol::control::Env;
use crate::protocol::denial::{Denial, Evidence, Rule};
use crate::sandbox::paths::{EGRESS_FOLDER, KNOWN_HOSTS, SSH_AGENT};
use crate::sys::dir::{Dir, Durability};
use crate::sys::{best_effort, lock, thread};
use filter::{Fault, Filter};
use known_hosts::{DEFAULT_PORT, HostKey};
use std::cell::Cell;
use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How many clients are served at one time.
const MAX_CLIENTS: usize = 64;
/// After a failure to accept, as for want of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct SshAgent {
    shared: Arc<Shared>,
    listener: Mutex<Option<Arc<UnixListener>>>,
}

struct Shared {
    reporter: Reporter,
    /// The user's `SSH_AUTH_SOCK`, from the latest caller that had one.
    agent_path: Mutex<Option<PathBuf>>,
    hosts: Mutex<BoundHosts>,
}

/// Each host and port, with its keys once it has been looked up.
type BoundHosts = HashMap<(Host, u16), Option<Vec<HostKey>>>;

impl SshAgent {
    pub fn new(reporter: Reporter) -> Self {
        let shared = Shared { reporter, agent_path: Mutex::default(), hosts: Mutex::default() };
        Self { shared: shared.into(), listener: Mutex::default() }
    }

    /// It touches no file.
    pub fn set_secrets(&self, secrets: &[Secret]) {
        let mut hosts = lock(&self.shared.hosts);
        let bound = secrets.iter().filter(|secret| secret.is_ssh()).flat_map(Secret::exact_hosts);
        let bound = bound.map(|(host, port)| (host, port.unwrap_or(DEFAULT_PORT)));
        *hosts = bound.map(|place| (place.clone(), hosts.get(&place).cloned().flatten())).collect();
    }

    /// It touches no file.
    pub fn note_caller(&self, env: &Env) {
        if let Some(path) = env.path("SSH_AUTH_SOCK") {
            *lock(&self.shared.agent_path) = Some(path);
        }
    }

    pub fn is_in_use(&self) -> bool {
        !lock(&self.shared.hosts).is_empty()
    }

    /// Opens the socket in `folder`, and puts the bound hosts' keys there. Returns a notice for each host that has none.
    pub fn prepare(&self, folder: &Dir, folders: &HostFolders, env: &Env) -> io::Result<Vec<String>> {
        let (hosts, mut notices) = (lock(&self.shared.hosts).clone(), Vec::new());
        for ((host, port), before) in hosts.into_iter().filter(|(_, keys)| keys.as_ref().is_none_or(Vec::is_empty)) {
            let keys = known_hosts::keys_of(&host, port, folders, env);
            if keys.is_empty() && before.is_none() {
                let name = join_port(&host, port);
                notices.push(format!("your known_hosts has no key for {name}; connect to it once on the host"));
            }
            let mut hosts = lock(&self.shared.hosts);
            hosts.entry((host, port)).and_modify(|known| *known = Some(keys));
            let lines: String = hosts.values().flatten().flatten().map(|known| &*known.line).collect();
            drop(hosts);
            folder.replace(KNOWN_HOSTS.as_ref(), Durability::Cached, |file| file.write_all(lines.as_bytes()))?;
        }
        let mut listener = lock(&self.listener);
        if listener.is_none() && self.is_in_use() {
            let socket = Arc::new(UnixListener::bind(folder.proc_path().join(SSH_AGENT))?);
            let (accepting, shared) = (socket.clone(), self.shared.clone());
            thread::start("ssh agent", move || accept(&accepting, &shared))?;
            *listener = Some(socket);
        }
        Ok(notices)
    }
}

impl Drop for SshAgent {
    fn drop(&mut self) {
        if let Some(listener) = lock(&self.listener).take() {
            best_effort(rustix::net::shutdown(&*listener, rustix::net::Shutdown::Both), "it only ends the thread");
        }
    }
}

fn accept(listener: &UnixListener, shared: &Arc<Shared>) {
    // Each thread that serves a client holds a reference.
    let clients = Arc::new(());
    loop {
        match listener.accept() {
            Ok((client, _)) if Arc::strong_count(&clients) <= MAX_CLIENTS => {
                let (shared, counted) = (shared.clone(), clients.clone());
                let serve = move || {
                    shared.serve(client);
                    drop(counted);
                };
                best_effort(thread::start("ssh client", serve), "the client is hung up on");
            }
            Ok(_) => {}
            // The listener has been shut down.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => std::thread::sleep(ACCEPT_RETRY),
        }
    }
}

impl Shared {
    fn serve(&self, client: UnixStream) {
        let agent_path = lock(&self.agent_path).clone();
        let is_bound_host = &|key: &[u8]| lock(&self.hosts).values().flatten().flatten().any(|known| known.key == key);
        let has_reported = Cell::new(false);
        let report = &|(reason, fix): Fault| {
            if has_reported.replace(true) {
                return;
            }
            let (path, evidence) = (Some(format!("{EGRESS_FOLDER}/{SSH_AGENT}")), Evidence::Observed);
            let denial = Denial {
                rule: Rule::Secret,
                path,
                host: None,
                port: None,
                name: None,
                reason,
                fix: fix.into(),
                evidence,
            };
            self.reporter.send(Report::Refused(None, denial));
        };
        let filter = Filter { agent_path: agent_path.as_deref(), is_bound_host, report };
        best_effort(filter.serve(client), "it ends when either side hangs up");
    }
}
