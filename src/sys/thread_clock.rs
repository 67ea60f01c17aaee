//! How much processor time another thread has used.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;
use std::time::Duration;

/// `None` once the thread has ended. It stands still while the thread is blocked in a system call.
pub fn cpu_time(thread: &JoinHandle<()>) -> Option<Duration> {
    // SAFETY: the handle keeps the thread's id valid. Both calls write only to the values given, for which all zeroes
    // is valid.
    let time = unsafe {
        let (mut clock, mut time) = (0, std::mem::zeroed::<libc::timespec>());
        let is_read = libc::pthread_getcpuclockid(thread.as_pthread_t() as libc::pthread_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0;
        is_read.then_some(time)?
    };
    Some(Duration::new(time.tv_sec.try_into().ok()?, time.tv_nsec.try_into().ok()?))
}
