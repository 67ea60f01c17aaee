//! The writes that an agent host's own tools have announced through a hook. They happen outside the sandbox, and may
//! not happen at all: the user can still reject one, and then edit the file.

use super::changes::{Scan, WatchedTree};
use super::history::{Cause, Change, GroupId, Kind};
use super::metadata::{SECOND, since_epoch};
use crate::protocol::control::{ExpectedEdit, ExpectedWrite};
use crate::protocol::limits::MESSAGE_BYTES;
use crate::protocol::text::sha256;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// Past this many, the oldest is forgotten.
const MAX_ANNOUNCED: usize = 1_000;
/// A call with more edits than this counts as one whose result the hook could not tell.
const MAX_EDITS: usize = 100;
/// Where the hook could not tell what will be written, a change this soon after it is taken for the tool's.
const PROMPT_WRITE: i64 = 120 * SECOND;

struct Announced {
    cause: Cause,
    file: PathBuf,
    /// The SHA-256 of the text that the file is to have.
    expected: Option<String>,
    time: i64,
}

#[derive(Default)]
pub struct HostWrites {
    /// By the file's path, and by that of each folder that the tool has to make for it.
    announced: HashMap<PathBuf, Arc<Announced>>,
}

impl HostWrites {
    pub fn expect(&mut self, tree: &WatchedTree, file: &Path, label: &str, expected: Option<&ExpectedWrite>) {
        if self.announced.len() >= MAX_ANNOUNCED {
            let oldest = self.announced.values().map(|write| write.time).min();
            self.announced.retain(|_, write| Some(write.time) != oldest);
        }
        let expected = expected.and_then(|expected| match expected {
            ExpectedWrite::Whole { sha256, .. } => Some(sha256.clone()),
            ExpectedWrite::Edits(_) => text_after(tree, file, expected).map(|text| sha256(text.as_bytes())),
        });
        let cause = Cause { group: Some(GroupId::fresh()), ..Cause::new(Kind::Call, label) };
        let write = Arc::new(Announced { cause, file: file.into(), expected, time: since_epoch(SystemTime::now()) });
        let missing_parents = file.ancestors().skip(1).take_while(|parent| tree.root.stat(parent).is_err());
        self.announced.extend([file].into_iter().chain(missing_parents).map(|path| (path.into(), write.clone())));
    }

    pub fn is_announced(&self, path: &Path) -> bool {
        !self.announced.is_empty() && self.announced.contains_key(path)
    }

    /// A change that is not what the tool was going to write may be anyone's, and undo keeps it.
    pub fn cause_of(&self, tree: &WatchedTree, change: &Change) -> Option<Cause> {
        let write = self.announced.get(&change.path)?;

        let is_prompt =
            || tree.root.stat(&write.file).map_or(true, |stat| stat.st_mtime * SECOND < write.time + PROMPT_WRITE);
        Some(match &write.expected {
            Some(expected) if read_text(tree, &write.file).is_some_and(|text| sha256(text.as_bytes()) == *expected) => {
                write.cause.clone()
            }
            None if is_prompt() => write.cause.clone().or_the_users(),
            _ => Cause::new(Kind::Background, &write.cause.label),
        })
    }

    /// Forgets the writes to the paths that have changed, or that an event has named.
    pub fn forget<'a>(&mut self, scan: &Scan, changed: impl Iterator<Item = &'a Path>) {
        if !self.announced.is_empty() {
            self.announced.retain(|path, _| !scan.scopes.contains_key(path) || scan.unreported.contains(path));
            changed.for_each(|path| drop(self.announced.remove(path)));
        }
    }
}

/// A host keeps a file's own line ends, whichever the model sent, so they are left out of the comparison.
fn read_text(tree: &WatchedTree, file: &Path) -> Option<String> {
    let content = tree.root.read(file, MESSAGE_BYTES as u64).ok()?;
    Some(String::from_utf8_lossy(&content).replace("\r\n", "\n"))
}

/// What `file` will hold. It is `None` if an edit's text is not in the file as it stands. A host may match it more loosely.
pub fn text_after(tree: &WatchedTree, file: &Path, write: &ExpectedWrite) -> Option<String> {
    let edits = match write {
        ExpectedWrite::Whole { text, .. } => return text.clone(),
        ExpectedWrite::Edits(edits) if edits.len() > MAX_EDITS => return None,
        ExpectedWrite::Edits(edits) => edits,
    };
    let apply = |text: String, ExpectedEdit { old, new, is_for_all }: &ExpectedEdit| {
        let times = text.matches(old).take(if *is_for_all { usize::MAX } else { 1 }).count();
        let is_within_limit = text.len() + times.saturating_mul(new.len()) <= MESSAGE_BYTES;
        (times > 0 && is_within_limit).then(|| text.replacen(old, new, times))
    };
    edits.iter().try_fold(read_text(tree, file)?, apply)
}
