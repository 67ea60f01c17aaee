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

/// What `work` makes of `items`, in their order. Many are shared out among several threads.
pub fn share_out<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> Vec<R> + Sync) -> Vec<R> {
    const PARALLEL_FROM: usize = 256;
    const MAX_THREADS: usize = 8;
    if items.len() < PARALLEL_FROM {
        return work(items);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let (share, work) = (items.len().div_ceil(threads), &work);
    std::thread::scope(|scope| {
        // This thread takes a share too. If it only waited, the daemon would take it for one that has stalled.
        let (own, rest) = items.split_at(share);
        let start = |part| std::thread::Builder::new().spawn_scoped(scope, move || work(part)).map_err(|_| part);
        let others: Vec<_> = rest.chunks(share).map(start).collect();
        let mut results = work(own);
        for other in others {
            results.extend(match other {
                Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(part_with_no_thread) => work(part_with_no_thread),
            });
        }
        results
    })
}
