//! The audit log: one JSON object a line, for every call, decision and change of state.

pub mod redact;

use crate::protocol::denial::Denial;
use crate::protocol::error::Context;
use crate::protocol::{Code, Result, stored, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const FILE_BYTES: u64 = 16 << 20;
const OLD_FILES: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    /// A call is about to run.
    #[default]
    Call,
    /// A call has ended, or was refused.
    Result,
    /// Something was refused, apart from a call itself.
    Denial,
    /// A connection was allowed.
    Egress,
    State,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    pub time: String,
    pub event: Event,
    pub workspace: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub surface: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The command, path, destination or state that it is about, redacted.
    pub subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denial: Option<Denial>,
}

impl Record {
    pub fn is_denied(&self) -> bool {
        use Code::*;
        self.denial.is_some()
            || matches!(
                self.code,
                Some(PolicyDenied | PathEscape | CredentialPathDenied | EgressDenied | ShellNotAllowed)
            )
            || (self.event == Event::Result && matches!(self.code, Some(RealmNotActive | RealmUnbound | RealmStopping)))
    }
}

pub struct Audit {
    path: PathBuf,
    /// Whether the file is known to end with a whole line.
    is_whole: bool,
}

impl Audit {
    pub fn new(path: PathBuf) -> Self {
        Self { path, is_whole: false }
    }

    pub fn write(&mut self, record: Record) -> Result<()> {
        let line = stored::encode(Record { time: text::timestamp(std::time::SystemTime::now()), ..record });
        let outcome = self.append(&line);
        self.is_whole = outcome.is_ok();
        outcome.or_code(Code::AuditWriteFailed, self.path.display())
    }

    /// The file is opened each time, so that a log that was removed or replaced is never written to in vain.
    fn append(&self, line: &[u8]) -> io::Result<()> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let mut file =
            File::options().read(true).append(true).create(true).mode(0o600).custom_flags(flags).open(&self.path)?;
        let size = file.metadata()?.len();
        if size >= FILE_BYTES {
            let files = files(&self.path);
            files
                .windows(2)
                .filter(|pair| pair[1].exists())
                .try_for_each(|pair| std::fs::rename(&pair[1], &pair[0]))?;
            return self.append(line);
        }
        let mut last = [b'\n'];
        if !self.is_whole && size > 0 {
            file.read_exact_at(&mut last, size - 1)?;
        }
        if last != [b'\n'] {
            file.write_all(b"\n")?;
        }
        file.write_all(line)
    }
}

/// The log's files, oldest first. Some may not exist.
pub fn files(path: &Path) -> Vec<PathBuf> {
    (1..=OLD_FILES).rev().map(|age| path.with_extension(format!("jsonl.{age}"))).chain([path.to_owned()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_rotates_and_a_torn_line_spoils_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("audit.jsonl");
        std::fs::write(&path, "{\"torn").unwrap();
        let mut audit = Audit::new(path.clone());
        audit.write(Record { subject: "first".into(), ..Record::default() }).unwrap();
        let text = std::fs::read_to_string(&path).unwrap();
        assert_eq!(stored::decode::<Record>(text.lines().nth(1).unwrap().as_bytes(), &path).unwrap().subject, "first");

        File::options().write(true).open(&path).unwrap().set_len(FILE_BYTES).unwrap();
        audit.write(Record::default()).unwrap();
        assert_eq!(std::fs::read_to_string(&path).unwrap().lines().count(), 1);
        assert_eq!(folder.path().join("audit.jsonl.1").metadata().unwrap().len(), FILE_BYTES);
    }
}
