//! A queue of blocking jobs for each folder. One folder's jobs run in order, and never wait for another folder's.

use super::mailbox::{Mailbox, Waker};
use super::thread::TaskThread;
use crate::protocol::limits::{CALLS_PER_SESSION, CLIENTS};
use crate::protocol::{Code, Result};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

type BlockingJob = Box<dyn FnOnce() + Send>;

struct Queue {
    thread: TaskThread<BlockingJob>,
    unfinished: usize,
}

/// `T` is what a job returns.
pub struct FolderQueues<T> {
    queues: HashMap<PathBuf, Queue>,
    /// The thread of the last queue that emptied. Most calls reuse it.
    spare: Option<TaskThread<BlockingJob>>,
    mailbox: Mailbox<(PathBuf, T)>,
    finished: Receiver<(PathBuf, T)>,
}

impl<T: Send + 'static> FolderQueues<T> {
    pub fn new(waker: &Waker) -> Self {
        let (mailbox, finished) = waker.mailbox();
        Self { queues: HashMap::new(), spare: None, mailbox, finished }
    }

    pub fn run(&mut self, folder: &Path, job: impl FnOnce() -> T + Send + 'static) -> Result<()> {
        let is_full = match self.queues.get(folder) {
            Some(queue) => queue.unfinished >= CALLS_PER_SESSION,
            None => self.queues.len() >= CLIENTS,
        };
        if is_full {
            return Err(Code::TooBusy.with(format_args!("too many calls are waiting for {}", folder.display())));
        }
        let mut queue = match (self.queues.remove(folder), self.spare.take()) {
            (Some(queue), spare) => {
                self.spare = spare;
                queue
            }
            (None, Some(thread)) => Queue { thread, unfinished: 0 },
            (None, None) => Queue { thread: TaskThread::start("lookup", |job: BlockingJob| job())?, unfinished: 0 },
        };
        let (mailbox, key) = (self.mailbox.clone(), folder.to_owned());
        queue.thread.send(Box::new(move || mailbox.post((key, job()))));
        queue.unfinished += 1;
        self.queues.insert(folder.into(), queue);
        Ok(())
    }

    /// What the next finished job returned.
    pub fn next_finished(&mut self) -> Option<T> {
        let (folder, outcome) = self.finished.try_recv().ok()?;
        if let Some(queue) = self.queues.get_mut(&folder) {
            queue.unfinished -= 1;
            if queue.unfinished == 0 {
                self.spare = self.queues.remove(&folder).map(|queue| queue.thread);
            }
        }
        Some(outcome)
    }
}
