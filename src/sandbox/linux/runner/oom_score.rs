//! Has the kernel kill a command, and not the runner, when the sandbox is out of memory.

use crate::sys::best_effort;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

const KILLED_FIRST: &str = "1000";

/// The runner's own `oom_score_adj`, which a new process inherits.
pub struct OomScore {
    file: File,
    usual: String,
}

/// Dropping it gives the runner its usual score again.
pub struct Raised<'a>(&'a OomScore);

impl OomScore {
    /// Call it before the lockdown. A process that is not dumpable cannot open the file.
    pub fn open() -> io::Result<Self> {
        let mut file = File::options().read(true).write(true).open("/proc/self/oom_score_adj")?;
        let mut usual = String::new();
        file.read_to_string(&mut usual)?;
        Ok(Self { file, usual })
    }

    pub fn raise(&self) -> Raised<'_> {
        self.set(KILLED_FIRST);
        Raised(self)
    }

    fn set(&self, score: &str) {
        best_effort(self.file.write_at(score.as_bytes(), 0), "the limit holds whichever process is killed");
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.set(&self.0.usual);
    }
}
