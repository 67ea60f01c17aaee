//! Threads that nobody waits for.
//!
//! Dropping a `JoinHandle` detaches its thread. glibc's `pthread_detach` reads the thread's descriptor after it has let the
//! thread free it, so detaching a thread just as it ends can crash the process. These threads end only once detached.

use super::best_effort;
use std::io;
use std::sync::mpsc;
use std::thread::JoinHandle;

/// Dropping it waits for nothing, and the work goes on.
pub struct Thread {
    // Fields are dropped in this order.
    _handle: JoinHandle<()>,
    _may_end: mpsc::Sender<()>,
}

pub fn start<T>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<Thread> {
    let (_may_end, detached) = mpsc::channel();
    let _handle = std::thread::Builder::new().name(name.into()).spawn(move || {
        work();
        best_effort(detached.recv(), "nothing is sent; it returns when the sender has gone");
    })?;
    Ok(Thread { _handle, _may_end })
}

impl Thread {
    #[cfg(target_os = "linux")]
    pub fn cpu_time(&self) -> Option<std::time::Duration> {
        super::cpu_clock::of_thread(&self._handle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_outlasts_its_work_until_it_is_detached() {
        let (working, done) = mpsc::channel::<()>();
        let Thread { _handle: handle, _may_end: may_end } = start("test", move || drop(working)).unwrap();
        done.recv().unwrap_err();
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert!(!handle.is_finished());
        drop(may_end);
        handle.join().unwrap();
    }
}
