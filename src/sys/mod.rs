//! Safe wrappers over system calls. The only `unsafe` in Realm is here.

pub mod channel;
#[cfg(target_os = "linux")]
pub mod cpu_clock;
#[cfg(target_os = "macos")]
pub mod darwin;
pub mod dir;
#[cfg(target_os = "linux")]
pub mod file;
#[cfg(target_os = "linux")]
pub mod mount;
pub mod net;
pub mod parallel;
pub mod pipe;
#[cfg(target_os = "linux")]
pub mod process;
pub mod rename;
#[cfg(target_os = "linux")]
pub mod seccomp;
pub mod signal;
#[cfg(target_os = "linux")]
pub mod spawn;
pub mod subprocess;
pub mod thread;
pub mod wait;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io;

/// Turns a C-style return value into a `Result`.
fn check<T: Copy + PartialEq + From<i8>>(value: T) -> io::Result<T> {
    if value == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(value) }
}

/// Fills an array from the kernel's random source.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    #[cfg(target_os = "linux")]
    rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())?;
    #[cfg(target_os = "macos")]
    // SAFETY: the call writes that many bytes, and cannot fail.
    unsafe {
        libc::arc4random_buf(bytes.as_mut_ptr().cast(), N);
    }
    Ok(bytes)
}

/// Lets this process open as many descriptors as its hard limit allows.
pub fn raise_descriptor_limit() -> io::Result<()> {
    // macOS reports no hard limit, and refuses a soft one above its `OPEN_MAX`.
    let ceiling = cfg!(target_os = "macos").then_some(10_240);
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum.or(ceiling), maximum })?)
}

/// Drops the outcome of a step whose failure changes nothing for the caller. `_why` says why that is so.
pub fn best_effort<T, E>(_outcome: Result<T, E>, _why: &'static str) {}

/// Returns freed heap memory to the kernel after a burst of work, such as a walk of a large tree.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes no pointers and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Takes the lock even after a thread has panicked with it, which ends a release build anyway.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
