//! Telling from a file's metadata that it has not changed, so that it need not be read.

use crate::sys::dir::{self, Dir};
use crate::workspace::changes::ScanEntry;
use rustix::fs::{AtFlags, Stat};
use std::ffi::OsStr;
use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Fewer paths than this are not worth starting threads for.
const PARALLEL_FROM: usize = 4096;
const MAX_THREADS: usize = 8;

/// A hash of a file's metadata, never zero. It includes the change time, which `touch -r` cannot set back.
pub fn stamp(stat: &Stat) -> u64 {
    let fields = [
        stat.st_ino,
        stat.st_size as u64,
        stat.st_mode.into(),
        stat.st_ctime as u64,
        nanoseconds(stat),
        stat.st_mtime as u64,
    ];
    fields.into_iter().fold(0xcbf2_9ce4_8422_2325, |mixed: u64, field| {
        (mixed ^ field).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    }) | 1
}

fn nanoseconds(stat: &Stat) -> u64 {
    Duration::from_nanos(stat.st_ctime_nsec as _).subsec_nanos().into()
}

/// The stamp, or zero for a file changed within the present tick of its filesystem's clock. Such a file could change
/// again and keep its stamp, so it must be read next time too.
pub fn settled_stamp(stat: &Stat, now: SystemTime) -> u64 {
    let tick = if nanoseconds(stat) == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
    let changed = UNIX_EPOCH + Duration::new(stat.st_ctime.max(0) as u64, nanoseconds(stat) as u32);
    if changed + tick < now { stamp(stat) } else { 0 }
}

/// The metadata of each path, gathered on several threads when there are many.
pub fn stat_all(root: &Dir, entries: &[&ScanEntry]) -> Vec<io::Result<Stat>> {
    if entries.len() < PARALLEL_FROM {
        return stat_each(root, entries);
    }
    let share = entries.len().div_ceil(std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS));
    std::thread::scope(|scope| {
        // This thread takes a share too. If it only waited, the daemon would take it for one that has stalled.
        let (own, rest) = entries.split_at(share);
        let threads: Vec<_> = rest.chunks(share).map(|part| scope.spawn(move || stat_each(root, part))).collect();
        let mut stats = stat_each(root, own);
        stats.extend(threads.into_iter().flat_map(|thread| thread.join().expect("gathering metadata does not panic")));
        stats
    })
}

/// Neighbours in a scan mostly share a folder, so the last folder is kept open.
fn stat_each(root: &Dir, entries: &[&ScanEntry]) -> Vec<io::Result<Stat>> {
    let mut last: Option<(&OsStr, Dir)> = None;
    let mut stats = Vec::with_capacity(entries.len());
    for entry in entries {
        stats.push(dir::split(&entry.path).and_then(|(parent, name)| {
            let folder = match last.take() {
                Some((path, folder)) if path == parent.as_os_str() => folder,
                _ => root.dir(parent)?,
            };
            let stat = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW);
            last = Some((parent.as_os_str(), folder));
            Ok(stat?)
        }));
    }
    stats
}
