//! Starting a program with no copy of this process's memory, as `vfork` does.

use super::check;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::null;

const STACK_SIZE: usize = 64 << 10;

/// Everything about the new process. It leads a session of its own.
pub struct Program<'a> {
    /// Paths to try in turn, as a search of PATH gives them.
    pub candidates: &'a [CString],
    pub argv: &'a [CString],
    pub env: &'a [CString],
    pub folder: &'a CStr,
    pub stdio: [BorrowedFd<'a>; 3],
    pub umask: u32,
    pub limits: &'a [(Resource, Rlimit)],
}

#[derive(Clone, Copy, Debug)]
pub enum SpawnError {
    Setup(Errno),
    Folder(Errno),
    Execute(Errno),
}

struct ChildState<'a> {
    program: &'a Program<'a>,
    /// `/bin/sh`, then the arguments: a file with no `#!` line is run from slot 0, any other from slot 1.
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    failure: Option<SpawnError>,
}

/// Starts programs. The calling process must have no signal handlers, since the child briefly shares its memory.
pub struct Spawner(Box<[MaybeUninit<u128>]>);

impl Default for Spawner {
    fn default() -> Self {
        Self(Box::new_uninit_slice(STACK_SIZE / size_of::<u128>()))
    }
}

impl Spawner {
    /// Returns once the program is executing. After a failure the child has exited, and is left to be reaped.
    pub fn spawn(&mut self, program: &Program<'_>) -> Result<Pid, SpawnError> {
        let pointers = |strings: &[CString]| strings.iter().map(|s| s.as_ptr()).chain([null()]).collect::<Vec<_>>();
        let mut shared =
            ChildState { program, argv: pointers(program.argv), env: pointers(program.env), failure: None };
        shared.argv.insert(0, c"/bin/sh".as_ptr());
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let stack_top = self.0.as_mut_ptr_range().end.cast();
        // SAFETY: this thread is suspended until the child executes or exits, so the child has the stack and `shared`
        // to itself. It makes only system calls: it neither allocates nor takes a lock.
        let pid = check(unsafe { libc::clone(child, stack_top, flags, (&raw mut shared).cast()) });
        let pid = pid.map_err(|error| SpawnError::Setup(Errno::from_io_error(&error).unwrap_or(Errno::AGAIN)))?;
        shared.failure.map_or_else(|| Pid::from_raw(pid).ok_or(SpawnError::Setup(Errno::SRCH)), Err)
    }
}

extern "C" fn child(shared: *mut c_void) -> c_int {
    // SAFETY: `spawn` passed a pointer to its `ChildState`, and does not run until this function is done with it.
    let shared = unsafe { &mut *shared.cast::<ChildState<'_>>() };
    shared.failure = Some(match prepare(shared.program) {
        Ok(()) => SpawnError::Execute(execute(shared)),
        Err(failure) => failure,
    });
    127
}

fn prepare(program: &Program<'_>) -> Result<(), SpawnError> {
    let [input, output, errors] = program.stdio;
    rustix::process::setsid()
        .and_then(|_| rustix::stdio::dup2_stdin(input))
        .and_then(|()| rustix::stdio::dup2_stdout(output))
        .and_then(|()| rustix::stdio::dup2_stderr(errors))
        .and_then(|()| program.limits.iter().try_for_each(|&(which, limit)| rustix::process::setrlimit(which, limit)))
        .map_err(SpawnError::Setup)?;
    if rustix::termios::isatty(input) {
        rustix::process::ioctl_tiocsctty(input).map_err(SpawnError::Setup)?;
    }
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(program.umask));
    // SAFETY: the zeroed set is the empty one and outlives the call; the default action installs no code.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
    }
    rustix::process::chdir(program.folder).map_err(SpawnError::Folder)
}

/// Tries each candidate as `execvp` would, and returns why none ran.
fn execute(shared: &mut ChildState<'_>) -> Errno {
    let mut reason = Errno::NOENT;
    for path in shared.program.candidates {
        // SAFETY: both arrays end with a null pointer, and their strings belong to `program`.
        unsafe { libc::execve(path.as_ptr(), shared.argv[1..].as_ptr(), shared.env.as_ptr()) };
        match Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::NOENT) {
            Errno::NOENT | Errno::NOTDIR => {}
            Errno::ACCESS => reason = Errno::ACCESS,
            Errno::NOEXEC => {
                shared.argv[1] = path.as_ptr();
                // SAFETY: as above.
                unsafe { libc::execve(shared.argv[0], shared.argv.as_ptr(), shared.env.as_ptr()) };
                return Errno::NOEXEC;
            }
            other => return other,
        }
    }
    reason
}
