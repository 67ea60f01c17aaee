//! Paths that something is wrong with. The user hears of each once, in one notice for all that share a reason.

use crate::protocol::text::{name_some, printable};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Untold {
    known: BTreeSet<PathBuf>,
    by_reason: BTreeMap<String, Vec<PathBuf>>,
}

impl Untold {
    pub fn add(&mut self, path: &Path, reason: &str) {
        if self.known.insert(path.into()) {
            self.by_reason.entry(reason.into()).or_default().push(path.into());
        }
    }

    /// `notice` is given some of the paths' names, and their reason.
    pub fn take(&mut self, notice: impl Fn(&str, &str) -> String) -> Vec<String> {
        let worded = |(reason, paths): (String, Vec<PathBuf>)| {
            let names = name_some(paths.iter().map(|path| path.display().to_string()))?;
            Some(printable(&notice(&names, &reason)))
        };
        std::mem::take(&mut self.by_reason).into_iter().filter_map(worded).collect()
    }
}
