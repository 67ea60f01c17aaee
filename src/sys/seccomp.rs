//! Loading seccomp filters, and pausing a system call so that another thread can answer it.

use super::check;
use libc::sock_filter;
use rustix::io::Errno;
use rustix::process::Pid;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
const SET_FLAGS: u32 = 0x4008_2104;

pub fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Compares the value loaded with `k`, and skips `jt` instructions if `test` holds and `jf` if not.
pub fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..step(libc::BPF_JMP | test | libc::BPF_K, k) }
}

/// Filters the calls of this thread and of all that it starts. It needs `no_new_privs`.
pub fn load(filter: &[sock_filter]) -> io::Result<()> {
    load_with(filter, 0).map(drop)
}

fn load_with(filter: &[sock_filter], flags: libc::c_ulong) -> io::Result<libc::c_long> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: `program` and the instructions that it points to outlive the call, which only reads them.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}

pub struct Listener(OwnedFd);

/// A system call that waits for an answer.
#[derive(Clone, Copy)]
pub struct Paused {
    id: u64,
    pub thread: Pid,
    pub arguments: [u64; 6],
}

pub enum Answer {
    /// Let the kernel run the call. The caller can still change its arguments, so this is never a security decision.
    Proceed,
    Return(Result<(), Errno>),
}

impl Listener {
    /// Pauses system call `number` in this thread and in every process that it starts.
    pub fn install(number: i64) -> io::Result<Self> {
        let filter = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0),
            jump(libc::BPF_JEQ, number as u32, 0, 1),
            step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_USER_NOTIF),
            step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW),
        ];
        let install = |flags| load_with(&filter, flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
        // Since Linux 5.19 a call that is being answered can be kept from restarting on a signal.
        let fd = install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))? as i32;
        // SAFETY: the kernel returned a new descriptor. The request takes a number, and asks for the answering thread
        // to be woken on the caller's processor; kernels before 6.6 refuse it, which costs only time.
        unsafe {
            libc::ioctl(fd, SET_FLAGS as _, 1u64);
            Ok(Self(OwnedFd::from_raw_fd(fd)))
        }
    }

    /// Takes one paused call. It blocks unless the descriptor is readable.
    pub fn take(&self) -> io::Result<Paused> {
        // SAFETY: the kernel requires the structure to be zeroed, which is a valid value, and fills it in.
        let call = unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            check(libc::ioctl(self.0.as_raw_fd(), RECEIVE as _, &mut call))?;
            call
        };
        let thread = Pid::from_raw(call.pid as i32).ok_or(Errno::SRCH)?;
        Ok(Paused { id: call.id, thread, arguments: call.data.args })
    }

    /// Resumes the caller. It fails when the caller has died meanwhile.
    pub fn answer(&self, call: Paused, answer: Answer) -> io::Result<()> {
        let (error, flags) = match answer {
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Return(outcome) => (outcome.err().map_or(0, |errno| -errno.raw_os_error()), 0),
        };
        let response = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`, which outlives the call.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), SEND as _, &response) }).map(drop)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
