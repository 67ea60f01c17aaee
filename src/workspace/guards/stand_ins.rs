//! Makes the stand-ins for a workspace's dotenv files, within their limits.

use crate::policy::dotenv;
use crate::protocol::guard::Action;
use crate::protocol::limits::{STAND_IN_SOURCE_BYTES, STAND_INS_BYTES};
use crate::protocol::text::size;
use crate::sys::dir::Dir;
use crate::workspace::untold::Untold;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Every path here is relative to the workspace.
#[derive(Default)]
pub struct StandIns {
    /// The length of each stand-in's text.
    lengths: BTreeMap<PathBuf, usize>,
    total_length: usize,
    /// The files that are past a limit.
    refused: Untold,
}

impl StandIns {
    /// `None` for a file that has to be hidden instead: it is unreadable, no dotenv file, or past a limit.
    pub fn make(&mut self, root: &Dir, path: &Path, bound_keys: &[&str]) -> Option<Action> {
        self.remove(path);
        let ((file, stat), mut content) = (root.file(path).ok()?, Vec::new());
        file.take(STAND_IN_SOURCE_BYTES + 1).read_to_end(&mut content).ok()?;
        if content.len() as u64 > STAND_IN_SOURCE_BYTES {
            self.refused.add(path, &format!("it is over {}", size(STAND_IN_SOURCE_BYTES)));
            return None;
        }
        // A stand-in is about as long as its file, and making one is the slow part.
        self.check_room(path, content.len())?;
        let text = dotenv::stand_in(&content, bound_keys)?;
        self.check_room(path, text.len())?;
        self.total_length += text.len();
        self.lengths.insert(path.into(), text.len());
        Some(Action::StandIn { text, is_executable: stat.st_mode & 0o100 != 0 })
    }

    fn check_room(&mut self, path: &Path, length: usize) -> Option<()> {
        if self.total_length + length > STAND_INS_BYTES {
            self.refused.add(path, &format!("the stand-ins would be over {}", size(STAND_INS_BYTES as u64)));
            return None;
        }
        Some(())
    }

    pub fn remove(&mut self, path: &Path) {
        self.total_length -= self.lengths.remove(path).unwrap_or(0);
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        self.refused.take(|names, why| format!("hidden with no stand-in, since {why}: {names}"))
    }
}
