//! The control socket, and the lock that makes sure that there is one daemon.

use crate::policy::dirs::Dirs;
use crate::protocol::error::Context;
use crate::protocol::limits::DAEMON_ACCEPT;
use crate::protocol::{Code, Result};
use crate::sys::dir::{self, Dir};
use rustix::fs::FlockOperation;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Flock, FlockType, Pid};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

/// The longest path that fits in a Unix socket address.
const ADDRESS_BYTES: usize = 107;

fn lock_file(dirs: &Dirs) -> PathBuf {
    dirs.state.join("daemon.lock")
}

/// Makes a folder that only this user can enter, and refuses one that is somebody else's.
pub fn claim_folder(folder: &Path) -> Result<()> {
    let found =
        dir::make_private(folder).and_then(|()| folder.metadata()).doing(format_args!("make {}", folder.display()))?;
    if found.uid() != rustix::process::geteuid().as_raw() {
        let error = Code::PolicyDenied.with(format_args!("{} belongs to another user", folder.display()));
        return Err(error.fix("set HOME, or XDG_STATE_HOME, to a folder of your own"));
    } else if found.mode() & 0o777 != 0o700 {
        std::fs::set_permissions(folder, PermissionsExt::from_mode(0o700)).doing(folder.display())?;
    }
    Ok(())
}

/// Takes the daemon's lock, and notes the socket's path in it for clients whose environment names another.
/// Returns `None` when another daemon has the lock.
pub fn lock(dirs: &Dirs) -> Result<Option<File>> {
    claim_folder(&dirs.state)?;
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(lock_file(dirs))
        .doing("open the daemon's lock")?;
    match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Err(rustix::io::Errno::AGAIN | rustix::io::Errno::ACCESS) => return Ok(None),
        locked => locked.doing("lock the state folder")?,
    }
    file.set_len(0)
        .and_then(|()| file.write_all_at(dirs.socket().as_os_str().as_bytes(), 0))
        .doing("write the daemon's lock")?;
    Ok(Some(file))
}

/// The daemon that holds the lock, as the kernel reports it, and where it listens.
pub fn holder(dirs: &Dirs) -> Option<(Pid, PathBuf)> {
    let pid = rustix::process::fcntl_getlk(File::open(lock_file(dirs)).ok()?, &Flock::from(FlockType::WriteLock))
        .ok()??
        .pid?;
    Some((pid, std::fs::read_to_string(lock_file(dirs)).ok()?.into()))
}

/// Calls `use_address` with a path to `socket` that fits in a socket address. A long path is shortened by opening its
/// folder and going through /proc/self/fd.
fn with_address<T>(socket: &Path, use_address: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    if socket.as_os_str().len() <= ADDRESS_BYTES {
        return use_address(socket);
    }
    let (folder, name) = dir::split(socket)?;
    let folder = Dir::open(folder)?;
    use_address(&folder.proc_path().join(name))
}

pub fn listen(dirs: &Dirs) -> Result<UnixListener> {
    claim_folder(&dirs.runtime)?;
    let socket = dirs.socket();
    let bound = dir::remove_tree(&socket)
        .and_then(|()| with_address(&socket, |address| UnixListener::bind(address)))
        .and_then(|listener| {
            std::fs::set_permissions(&socket, PermissionsExt::from_mode(0o600))?;
            listener.set_nonblocking(true).map(|()| listener)
        });
    bound.doing(format_args!("listen on {}", socket.display()))
}

/// Connects to a listener that runs as this user. Fails with `WouldBlock` if the listener's backlog stays full.
pub fn connect(socket: &Path) -> io::Result<UnixStream> {
    let stream = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // The send timeout also bounds `connect`, which otherwise waits for room in the backlog for ever.
    sockopt::set_socket_timeout(&stream, Timeout::Send, Some(DAEMON_ACCEPT))?;
    with_address(socket, |address| {
        let address = SocketAddrUnix::new(address)?;
        Ok(rustix::io::retry_on_intr(|| rustix::net::connect(&stream, &address))?)
    })?;
    match same_user(&stream) {
        Some(_) => Ok(stream.into()),
        None => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

/// The process at the other end, if it runs as this user.
pub fn same_user(stream: impl AsFd) -> Option<Pid> {
    sockopt::socket_peercred(stream).ok().filter(|peer| peer.uid == rustix::process::geteuid()).map(|peer| peer.pid)
}
