//! What the event loop is built from: its poller, and the means to hand work to other threads and hear back.

mod mailbox;
mod poller;
mod queues;
mod thread;
mod watched_channel;

pub use mailbox::{Mailbox, Waker};
pub use poller::{EventSource, Poller};
pub use queues::FolderQueues;
pub use thread::TaskThread;
pub use watched_channel::WatchedChannel;
