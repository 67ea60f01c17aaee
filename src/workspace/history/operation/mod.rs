//! The one operation that changes the user's tree. It never removes or overwrites bytes of which there is no copy.
//!
//! 1. `plan` turns the wanted changes into steps, and has a copy stored of each file that they will displace.
//! 2. The store, and then the steps, are put on the disk.
//! 3. The steps are carried out in batches. After each, the tree is synced and the journal's position moves on.
//! 4. The changes are recorded like any others, and the journal is removed.
//!
//! After a crash or a failure, running it again does the rest.

mod batch;
mod claims;
pub mod folders;
pub mod plan;
mod renames;
mod step;
mod swap;

pub use batch::Effort;
pub use claims::Claims;
pub use step::{Kept, is_held};

use super::cause::{Cause, GroupId, Kind};
use super::node::Change;
use super::store::Store;
use super::{faults, rows};
use crate::protocol::error::{Context, plain};
use crate::protocol::{Code, Result};
use crate::sys::dir::{self, Dir, Durability};
use batch::Batch;
use plan::Plan;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use step::{Action, Step};

const STEPS_FILE: &str = "operation";
/// How many steps are done, as a `u64`. It is overwritten in place, so that a full disk cannot stop that.
const POSITION_FILE: &str = "operation.done";
/// The new files of one batch are on the disk beside the old ones.
const BATCH_STEPS: usize = if cfg!(test) { 3 } else { 8192 };
const BATCH_BYTES: u64 = 256 << 20;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    pub id: GroupId,
    /// Its entry's label.
    pub label: String,
    pub is_forced: bool,
}

pub struct Operation {
    /// The history's folder.
    folder: PathBuf,
    description: Description,
    /// False once a run may have been cut short.
    is_fresh: bool,
}

impl Operation {
    /// Writes the journal. The store must be on the disk already, and no other operation unfinished.
    pub fn begin(folder: &Path, description: Description, plan: &Plan) -> Result<Self> {
        let written = File::create(folder.join(POSITION_FILE))
            .and_then(|file| write_position(&file, 0))
            .and_then(|()| rows::write(&folder.join(STEPS_FILE), Durability::Synced, &description, plan.steps()));
        written.doing("nothing was changed, since the undo's journal could not be written")?;
        Ok(Self { folder: folder.into(), description, is_fresh: true })
    }

    pub fn is_unfinished_in(folder: &Path) -> bool {
        folder.join(STEPS_FILE).exists()
    }

    /// The operation that an earlier daemon did not end. A damaged journal is removed, and is the error.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        if !Self::is_unfinished_in(folder) {
            return Ok(None);
        }
        let file = folder.join(STEPS_FILE);
        let checked = rows::open::<Description, Step>(&file)
            .and_then(|(description, mut steps)| steps.try_for_each(|step| step.map(drop)).map(|()| description));
        if checked.as_ref().is_err_and(|error| error.code == Code::HistoryDamaged) {
            dir::remove_tree(&file).doing("remove a damaged journal")?;
        }
        Ok(Some(Self { folder: folder.into(), description: checked?, is_fresh: false }))
    }

    pub fn id(&self) -> GroupId {
        self.description.id
    }

    pub fn label(&self) -> &str {
        &self.description.label
    }

    fn steps(&self) -> Result<rows::Rows<Step>> {
        rows::open::<Description, Step>(&self.folder.join(STEPS_FILE)).map(|(_, steps)| steps)
    }

    /// Carries out the steps that are not done yet. `kept` gets each path that had to be left as it is.
    pub fn run(
        &mut self,
        root: &Dir,
        store: &Store,
        is_off_limits: &dyn Fn(&Path) -> bool,
        progress: &dyn Fn(u64),
        effort: Effort,
        kept: &mut Vec<Kept>,
    ) -> Result<()> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(self.folder.join(POSITION_FILE));
        let file = file.doing("open the undo's journal")?;
        let mut position = [0; 8];
        let mut done = file.read_exact_at(&mut position, 0).map_or(0, |()| u64::from_le_bytes(position));
        let mut is_resumed = !std::mem::take(&mut self.is_fresh);
        let mut steps = self.steps()?.skip(done as usize).peekable();
        while let Some(first) = steps.next().transpose()? {
            let (phase, mut bytes, mut batch) = (first.phase(), first.bytes(), vec![first]);
            while batch.len() < BATCH_STEPS
                && bytes < BATCH_BYTES
                && let Some(Ok(step)) = steps.next_if(|step| step.as_ref().is_ok_and(|step| step.phase() == phase))
            {
                bytes += step.bytes();
                batch.push(step);
            }
            let Description { id: operation, is_forced, .. } = self.description;
            let ran = Batch {
                root,
                store,
                is_off_limits,
                progress,
                operation,
                is_forced,
                effort,
                is_resumed,
                first_number: done,
                steps: &batch,
            }
            .run(kept)
            .and_then(|()| write_position(&file, done + batch.len() as u64));
            ran.map_err(|error| {
                let stopped = Code::UndoUnfinished.with(format_args!("{}: {}", self.label(), plain(&error)));
                stopped.fix("mend that, and the next command finishes it; `realm undo --force` gives up the rest")
            })?;
            (done, is_resumed) = (done + batch.len() as u64, false);
        }
        Ok(())
    }

    /// Tells the changes that it has made from any others.
    pub fn claims(&self) -> Result<Claims> {
        let cause = Cause { group: Some(self.description.id), ..Cause::new(Kind::Undo, self.label()) };
        Claims::new(cause, self.steps()?)
    }

    /// What its swaps make of `paths`.
    pub fn swaps_at(&self, paths: &HashSet<&Path>) -> Vec<Change> {
        let swap = |Step { path, action }| match action {
            Action::Swap { expected, wanted } if paths.contains(&*path) => {
                Some(Change { path, before: expected, after: wanted })
            }
            _ => None,
        };
        self.steps().into_iter().flatten().flatten().filter_map(swap).collect()
    }

    /// Removes the journal. The entry that records the operation must be on the disk.
    pub fn end(&self) -> Result<()> {
        // A journal that came back after a power cut has to find its position, so that file stays.
        let removed = faults::point().and_then(|()| dir::remove_tree(&self.folder.join(STEPS_FILE)));
        removed.and_then(|()| File::open(&self.folder)?.sync_all()).doing("remove the undo's journal")
    }
}

fn write_position(file: &File, done: u64) -> io::Result<()> {
    faults::point()?;
    file.write_all_at(&done.to_le_bytes(), 0)?;
    file.sync_data()
}
