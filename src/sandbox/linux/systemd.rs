//! Calls to the systemd manager that looks after this user's processes, through `busctl`.

use crate::policy::programs::trusted_program;
use crate::sandbox::spec::UserContext;
use crate::sys::subprocess;
use serde::{Deserialize, Serialize};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

const OUTPUT_BYTES: usize = 64 << 10;
/// The service, the object and the interface.
const MANAGER: [&str; 3] =
    ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"];

/// The user's own manager, or for root the system's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manager {
    busctl: PathBuf,
    user: u32,
}

impl Manager {
    /// `None` unless the host runs systemd, and the manager's bus takes a connection.
    pub fn find(user: UserContext<'_>) -> Option<Self> {
        let busctl = trusted_program("busctl", user.env, user.untrusted)?;
        let manager = Self { busctl, user: rustix::process::geteuid().as_raw() };
        (Path::new("/run/systemd/system").is_dir() && UnixStream::connect(manager.bus()).is_ok()).then_some(manager)
    }

    /// The caller's variables are not asked, since cron and `su` set none and a nested desktop names another bus.
    fn bus(&self) -> String {
        match self.user {
            0 => "/run/dbus/system_bus_socket".into(),
            user => format!("/run/user/{user}/bus"),
        }
    }

    /// The cgroup that it manages, as a path within the hierarchy.
    pub fn cgroup(&self) -> String {
        match self.user {
            0 => String::new(),
            user => format!("user.slice/user-{user}.slice/user@{user}.service"),
        }
    }

    /// Each of the `properties` has a name, a signature and a value, with spaces between its words.
    pub fn start_transient_unit(&self, name: &str, properties: &[String], deadline: Instant) -> io::Result<()> {
        let mut command = Command::new(&self.busctl);
        command.env_clear().arg(format!("--address=unix:path={}", self.bus())).arg("call").args(MANAGER);
        command.args(["StartTransientUnit", "ssa(sv)a(sa(sv))", name, "fail", &properties.len().to_string()]);
        // The last argument is an empty list of further units.
        command.args(properties.iter().flat_map(|property| property.split(' '))).arg("0");
        let output = subprocess::run(&mut command, b"", deadline, OUTPUT_BYTES)?;
        match output.status.success() {
            true => Ok(()),
            false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim())),
        }
    }
}
