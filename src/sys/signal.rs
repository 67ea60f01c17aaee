//! Signals read from a descriptor, so that no handler ever runs.

#[cfg(target_os = "linux")]
use {
    super::check,
    std::io,
    std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd},
};

#[cfg(target_os = "linux")]
pub struct Signals(OwnedFd);

fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: all zeroes is the empty set, and `sigaddset` only sets a bit in it.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

#[cfg(target_os = "linux")]
impl Signals {
    /// Blocks `signals` in this thread, and in threads that it starts later, and queues them here instead.
    pub fn catch(signals: &[i32]) -> io::Result<Self> {
        let set = set_of(signals);
        // SAFETY: `set` outlives both calls, and `signalfd` returns a descriptor that nothing else owns.
        unsafe {
            check(libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut()))?;
            Ok(Self(OwnedFd::from_raw_fd(check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?)))
        }
    }

    /// The next waiting signal.
    pub fn take(&self) -> Option<i32> {
        let mut info = [0u8; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut info).ok()?;
        info.first_chunk().map(|number| i32::from_ne_bytes(*number))
    }
}

#[cfg(target_os = "linux")]
impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether the parent process asked for `signal` to be ignored, as `nohup` does.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: with no new action, `sigaction` only fills in `current`, for which all zeroes is valid.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Does `work` with `signals` held back. Any that has come meanwhile then has its usual effect.
pub fn hold_back<T>(signals: &[i32], work: impl FnOnce() -> T) -> T {
    let (set, mut before) = (set_of(signals), set_of(&[]));
    // SAFETY: both sets outlive the call.
    unsafe { libc::sigprocmask(libc::SIG_BLOCK, &set, &mut before) };
    let outcome = work();
    // SAFETY: the set outlives the call.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    outcome
}

/// Stops this process's group as Ctrl-Z would, and returns when it goes on. With no shell above it to resume it, the kernel
/// does not stop it. SIGTSTP must be among the caught signals.
pub fn stop_as_job() {
    let set = set_of(&[libc::SIGTSTP]);
    // SAFETY: the set outlives both calls, and the signal has no handler.
    unsafe {
        libc::kill(0, libc::SIGTSTP);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
        libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
    }
}

/// Undoes every ignored and blocked signal that this process inherited, except that SIGPIPE stays ignored.
pub fn reset_inherited() {
    for signal in (1..=64).filter(|&signal| signal != libc::SIGPIPE) {
        // SAFETY: restoring the default action installs no code. It fails harmlessly for SIGKILL and SIGSTOP.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    // SAFETY: the set outlives the call.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &set_of(&[]), std::ptr::null_mut()) };
}
