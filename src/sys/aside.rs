//! Running a closure in namespaces that this process could never leave again, without the cost of copying it.

use super::{check, process};
use rustix::process::Pid;
use std::ffi::{c_int, c_void};
use std::io;

const STACK_SIZE: usize = 1 << 20;
/// At least a page, on every processor.
const GUARD_SIZE: usize = 64 << 10;

/// Runs `work` in a child that has this process's memory and descriptors, but its own namespaces, credentials and
/// working folder. This process is suspended meanwhile, and must have no threads and no signal handlers.
///
/// A child that is killed may leave the memory half changed, so then this process exits too.
pub fn run<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    if process::has_threads()? {
        return Err(io::Error::other("cannot lend the memory of a process that has threads"));
    }
    let (mut work, mut outcome) = (Some(work), None);
    let mut call: &mut dyn FnMut() = &mut || outcome = work.take().map(|work| work());
    let stack = Stack::new()?;
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the only thread is suspended until the child exits, so the child stands in for it, with sole use of its
    // heap, its thread-local storage and `call`. The stack outlives the child, and overflows into a guard.
    let pid = check(unsafe { libc::clone(child, stack.top(), flags, (&raw mut call).cast()) })?;
    match (Pid::from_raw(pid).map(process::wait_for), outcome) {
        (Some(Ok(status)), Some(outcome)) if status.exit_status() == Some(0) => Ok(outcome),
        // SAFETY: `_exit` takes no pointers, and runs none of this process's code.
        _ => unsafe { libc::_exit(1) },
    }
}

extern "C" fn child(call: *mut c_void) -> c_int {
    // SAFETY: `run` passed a pointer to its closure, and does not run until this function is done with it.
    unsafe { (*call.cast::<&mut dyn FnMut()>())() };
    0
}

struct Stack(*mut c_void);

impl Stack {
    fn new() -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping, at an address of the kernel's choice, touches nothing that exists.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), STACK_SIZE, access, flags | libc::MAP_STACK, -1, 0) };
        check(start as isize)?;
        let stack = Self(start);
        // SAFETY: the range is the low end of that mapping, which nothing uses yet.
        check(unsafe { libc::mprotect(start, GUARD_SIZE, libc::PROT_NONE) }).map(|_| stack)
    }

    fn top(&self) -> *mut c_void {
        self.0.wrapping_byte_add(STACK_SIZE)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and whatever ran on it has exited.
        unsafe { libc::munmap(self.0, STACK_SIZE) };
    }
}
