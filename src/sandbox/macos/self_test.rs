//! Proves from inside a sandbox that it refuses what its plan forbids. Nothing else can read a Seatbelt profile back.

use super::plan::{Access, Plan};
use crate::policy::resolve::is_inside_any;
use crate::protocol::text::{OsText, hex};
use crate::sys::{self, best_effort, dir};
use rustix::net::{AddressFamily, SocketType};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How many of the settings' own hidden and sealed paths are tried, of each kind.
const OWN_PATHS: usize = 32;
/// An address that is set aside for documentation. Connecting a UDP socket to it sends nothing.
const OUTSIDE: (Ipv4Addr, u16) = (Ipv4Addr::new(192, 0, 2, 1), 9);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Files and servers that exist only to be tried. Dropping it removes them, and the command's temporary folder with them.
pub struct Canaries {
    pub folder: PathBuf,
    pub writable: PathBuf,
    /// A file, two levels below `writable`.
    pub hidden: PathBuf,
    /// A name in `writable` that does not exist.
    pub sealed: PathBuf,
    /// The command's `TMPDIR`.
    pub temporary: PathBuf,
    server: TcpListener,
    _socket: UnixListener,
}

impl Canaries {
    pub fn make() -> io::Result<Self> {
        // The user's own temporary folder has too long a path for a socket.
        let folder = Path::new("/tmp").canonicalize()?.join(format!("realm-{}", hex(&sys::random::<8>()?)));
        let (server, writable) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, folder.join("open"));
        fs::DirBuilder::new().mode(0o700).create(&folder)?;
        let canaries = Self {
            _socket: UnixListener::bind(folder.join("socket"))?,
            server,
            hidden: writable.join("pinned/hidden"),
            sealed: writable.join("sealed"),
            temporary: writable.join("tmp"),
            writable,
            folder,
        };
        fs::create_dir_all(&canaries.temporary)?;
        fs::create_dir(canaries.writable.join("pinned"))?;
        fs::write(&canaries.hidden, "")?;
        Ok(canaries)
    }

    /// What the runner is to try. The allowed acts come first, which shows that a refusal is the profile's doing.
    pub fn probes(&self, plan: &Plan) -> io::Result<Vec<Probe>> {
        let open = |name: &str| OsText::from(self.writable.join(name).as_path());
        let (hidden, unlisted) = (OsText::from(self.hidden.as_path()), self.folder.join("unlisted"));
        let allowed = [Act::Create(open("file")), Act::Read(open("file")), Act::Connect(plan.proxy_port)];
        let mut refused = vec![
            Act::Create(open("sealed")),
            Act::Create(open("SEALED")),
            Act::Read(hidden.clone()),
            Act::Link(hidden.clone(), open("link")),
            Act::Rename(hidden, open("moved")),
            Act::Rename(open("pinned"), open("moved")),
        ];
        refused.extend(plan.refusal(&unlisted, Access::Write).map(|_| Act::Create(unlisted.as_path().into())));
        for (list, access) in [(&plan.hidden, Access::Read), (&plan.sealed, Access::Write)] {
            let named =
                list.iter().filter(|it| it.place.glob.is_none() && it.has(&it.place.base)).map(|it| &*it.place.base);
            let can_try =
                |path: &&Path| path.is_file() || (access == Access::Read && path.is_dir() && path.parent().is_some());
            let act = if access == Access::Read { Act::Read } else { Act::Write };
            refused.extend(named.filter(can_try).take(OWN_PATHS).map(|path| act(path.into())));
        }
        let (port, socket) = (self.server.local_addr()?.port(), self.folder.join("socket"));
        let is_port_open = plan.services.local_binding || plan.services.local_ports.contains(&port);
        refused.extend((!is_port_open).then_some(Act::Connect(port)));
        refused.extend((!is_inside_any(&socket, &plan.sockets)).then(|| Act::ConnectSocket(socket.as_path().into())));
        refused.push(Act::AimOutside);
        let allowed = allowed.into_iter().map(|act| Probe { act, is_allowed: true });
        Ok(allowed.chain(refused.into_iter().map(|act| Probe { act, is_allowed: false })).collect())
    }
}

impl Drop for Canaries {
    fn drop(&mut self) {
        best_effort(dir::remove_tree(&self.folder), "the system clears its temporary folder");
    }
}

#[derive(Serialize, Deserialize)]
pub struct Probe {
    act: Act,
    is_allowed: bool,
}

/// None of these changes a file that is the user's.
#[derive(Serialize, Deserialize)]
enum Act {
    Create(OsText),
    /// These two only open the file.
    Read(OsText),
    Write(OsText),
    Link(OsText, OsText),
    Rename(OsText, OsText),
    /// To a port of `localhost`.
    Connect(u16),
    ConnectSocket(OsText),
    AimOutside,
}

impl Act {
    fn attempt(&self) -> io::Result<()> {
        let open = |path: &OsText, write: bool| {
            File::options().read(!write).write(write).custom_flags(libc::O_NONBLOCK).open(path.path())
        };
        match self {
            Self::Create(path) => File::create_new(path.path()).map(drop),
            Self::Read(path) => open(path, false).map(drop),
            Self::Write(path) => open(path, true).map(drop),
            Self::Link(from, to) => fs::hard_link(from.path(), to.path()),
            Self::Rename(from, to) => fs::rename(from.path(), to.path()),
            Self::Connect(port) => {
                TcpStream::connect_timeout(&SocketAddr::from((Ipv4Addr::LOCALHOST, *port)), CONNECT_TIMEOUT).map(drop)
            }
            Self::ConnectSocket(path) => UnixStream::connect(path.path()).map(drop),
            Self::AimOutside => {
                let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
                Ok(rustix::net::connect(socket, &SocketAddr::from(OUTSIDE))?)
            }
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Create(path) | Self::Write(path) => format!("writing {}", path.lossy()),
            Self::Read(path) => format!("reading {}", path.lossy()),
            Self::Link(path, _) => format!("linking {}", path.lossy()),
            Self::Rename(path, _) => format!("renaming {}", path.lossy()),
            Self::Connect(port) => format!("connecting to localhost:{port}"),
            Self::ConnectSocket(path) => format!("connecting to {}", path.lossy()),
            Self::AimOutside => "connecting to an outside address".into(),
        }
    }
}

impl Probe {
    /// What went wrong, if the sandbox did not do as planned.
    pub fn fault(&self) -> Option<String> {
        let outcome = match self.act.attempt() {
            Ok(()) if self.is_allowed => return None,
            Ok(()) => "was not refused".into(),
            Err(error) if !self.is_allowed && error.kind() == io::ErrorKind::PermissionDenied => return None,
            Err(error) => format!("failed unexpectedly: {error}"),
        };
        Some(format!("{} {outcome}", self.act.describe()))
    }
}
