//! The thread on which one session's blocking work runs, in order, so that it delays no other session.

use crate::protocol::Result;
use crate::protocol::error::Context;
use crate::workspace::site::{Order, Site};
use std::sync::mpsc;

/// What a job has to work with.
#[derive(Default)]
pub struct Desk {
    pub site: Option<Site>,
}

impl Desk {
    /// The workspace, opened without a sandbox if it is not open yet.
    pub fn site(&mut self, order: &Order) -> Result<&mut Site> {
        let open = || Site::open(order.clone(), false).and_then(|mut site| site.finish_opening().map(|()| site));
        let site = self.site.take().map_or_else(open, Ok)?;
        Ok(self.site.insert(site))
    }

    /// Lets go of the workspace, saving what speeds up its next opening.
    pub fn close(&mut self) -> Result<()> {
        self.site.take().map_or(Ok(()), |mut site| site.save_history())
    }
}

type Job = Box<dyn FnOnce(&mut Desk) + Send>;

/// The thread ends when this is dropped and the last job is done.
pub struct Worker(mpsc::Sender<Job>);

impl Worker {
    pub fn start() -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let work = move || {
            let mut desk = Desk::default();
            queue.into_iter().for_each(|job| job(&mut desk));
        };
        std::thread::Builder::new().name("session".into()).spawn(work).doing("start a thread")?;
        Ok(Self(jobs))
    }

    pub fn submit(&self, job: impl FnOnce(&mut Desk) + Send + 'static) {
        self.0.send(Box::new(job)).expect("a worker lives as long as its handle");
    }
}
