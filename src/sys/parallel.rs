//! Sharing work out among threads.

use std::panic::resume_unwind;
use std::thread::ScopedJoinHandle;

/// Fewer items than this are not worth starting threads for.
const PARALLEL_FROM: usize = 256;
const MAX_THREADS: usize = 8;

/// What `work` makes of `items`, in their order.
pub fn share_out<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> Vec<R> + Sync) -> Vec<R> {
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
                Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
                Err(part_with_no_thread) => work(part_with_no_thread),
            });
        }
        results
    })
}

/// Does `own` on this thread, and `other` on another at the same time.
pub fn both<A, B: Send>(own: impl FnOnce() -> A, other: impl Fn() -> B + Sync) -> (A, B) {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, &other);
        let join = |thread: ScopedJoinHandle<'_, B>| thread.join().unwrap_or_else(|panic| resume_unwind(panic));
        (own(), thread.map_or_else(|_| other(), join))
    })
}
