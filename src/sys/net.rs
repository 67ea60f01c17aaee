//! Network interfaces and socket addresses.

use rustix::net::{AddressFamily, SendFlags, SocketType};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

#[cfg(target_os = "linux")]
pub const NO_SIGPIPE: SendFlags = SendFlags::NOSIGNAL;
/// macOS has no such flag. Realm ignores the signal anyway.
#[cfg(target_os = "macos")]
pub const NO_SIGPIPE: SendFlags = SendFlags::empty();

#[cfg(target_os = "linux")]
fn socket(family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(family, kind, rustix::net::SocketFlags::CLOEXEC, None)?)
}

#[cfg(target_os = "macos")]
fn socket(family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
    let socket = rustix::net::socket(family, kind, None)?;
    super::darwin::close_on_exec(&socket).map(|()| socket)
}

/// Brings up the loopback interface of the caller's network namespace, with `alias` as a second address.
#[cfg(target_os = "linux")]
pub fn raise_loopback(alias: Ipv4Addr) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let socket = socket(AddressFamily::INET, SocketType::DGRAM)?;
    let set = |name: &[u8], command: libc::c_ulong, value: &[u8]| {
        // A `struct ifreq`: the interface's name, then a union.
        let mut request = [0u8; size_of::<libc::ifreq>()];
        request[..name.len()].copy_from_slice(name);
        request[libc::IFNAMSIZ..][..value.len()].copy_from_slice(value);
        // SAFETY: both commands read one `ifreq`, which outlives the call.
        super::check(unsafe { libc::ioctl(socket.as_raw_fd(), command as _, request.as_ptr()) }).map(drop)
    };
    set(b"lo", libc::SIOCSIFFLAGS, &((libc::IFF_UP | libc::IFF_RUNNING) as u16).to_ne_bytes())?;
    set(b"lo:1", libc::SIOCSIFADDR, &[&(libc::AF_INET as u16).to_ne_bytes()[..], &[0, 0], &alias.octets()].concat())
}

/// Reads a `sockaddr_in` or `sockaddr_in6`. Any other family is `None`.
pub fn parse_address(raw: &[u8]) -> Option<SocketAddr> {
    let &[a, b, high, low] = raw.first_chunk()?;
    let port = u16::from_be_bytes([high, low]);
    match i32::from(u16::from_ne_bytes([a, b])) {
        libc::AF_INET => Some((Ipv4Addr::from(*raw.get(4..)?.first_chunk::<4>()?), port).into()),
        libc::AF_INET6 => Some((Ipv6Addr::from(*raw.get(8..)?.first_chunk::<16>()?), port).into()),
        _ => None,
    }
}

/// A TCP socket of the right family for `address`.
pub fn tcp_socket(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    socket(family, SocketType::STREAM)
}

/// Whether a server holds `address`, found by trying to bind it so that the server sees no connection.
/// `None` when this process may not bind that port.
pub fn is_listening(address: SocketAddr) -> Option<bool> {
    let socket = tcp_socket(address).ok()?;
    rustix::net::sockopt::set_socket_reuseaddr(&socket, true).ok()?;
    match rustix::net::bind(&socket, &address) {
        Err(rustix::io::Errno::ACCESS) => None,
        outcome => Some(outcome == Err(rustix::io::Errno::ADDRINUSE)),
    }
}
