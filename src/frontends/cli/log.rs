//! `realm log`.

use crate::daemon::{client, record};
use crate::frontends::args::LogArgs;
use crate::frontends::{Invocation, print};
use crate::policy::workspace;
use crate::protocol::error::Context;
use crate::protocol::text::{count, printable};
use crate::protocol::{Result, stored};
use crate::services::audit::{self, Event, Record};
use crate::sys::wait;
use rustix::event::{PollFd, PollFlags};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// One file of the audit log, which the daemon may still be appending to.
struct LogFile {
    reader: BufReader<File>,
    /// The start of a line whose end has not been written yet.
    partial_line: Vec<u8>,
    damaged_lines: usize,
}

impl LogFile {
    fn open(path: &Path) -> Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.doing(path.display())?,
        };
        Ok(Some(Self { reader: BufReader::new(file), partial_line: Vec::new(), damaged_lines: 0 }))
    }

    /// The next record and its line, or `None` if no whole line is left for now.
    fn next_record(&mut self) -> Option<(Record, Vec<u8>)> {
        loop {
            self.reader.read_until(b'\n', &mut self.partial_line).ok()?;
            if !self.partial_line.ends_with(b"\n") {
                return None;
            }
            let line = std::mem::take(&mut self.partial_line);
            match stored::decode(&line, Path::new("")) {
                Ok(record) => return Some((record, line)),
                Err(_) => self.damaged_lines += 1,
            }
        }
    }

    /// Whether `path` still names this file. After the log has been rotated, it names a new one.
    fn is_at(&self, path: &Path) -> bool {
        let inode = |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|metadata| metadata.ino());
        inode(self.reader.get_ref().metadata()) == inode(path.metadata())
    }
}

/// Every record of one workspace, oldest first.
pub fn records(invocation: &Invocation, workspace: &Path) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for path in audit::files(&invocation.dirs.audit_log()) {
        let Some(mut file) = LogFile::open(&path)? else { continue };
        while let Some((record, _)) = file.next_record() {
            if record.workspace == workspace {
                records.push(record);
            }
        }
    }
    Ok(records)
}

fn describe(record: &Record) -> String {
    let (tool, subject) = (record.tool.as_deref().unwrap_or_default(), &record.subject);
    let text = match (record.event, &record.denial, record.code, &record.exit_code) {
        (_, Some(denial), ..) => format!("denied  {denial}"),
        (Event::Call, ..) => format!("call    {tool} {subject} ({})", record.surface.as_deref().unwrap_or_default()),
        (Event::Egress, ..) => format!("egress  {subject}"),
        (Event::State, _, code, _) => {
            format!("state   {subject}{}", code.map(|code| format!(" {code}")).unwrap_or_default())
        }
        (_, _, Some(code), _) => {
            format!("{}  {tool} {subject}: {code}", if record.is_denied() { "denied" } else { "failed" })
        }
        (_, _, _, Some(status)) => format!("done    {tool} {subject}: exit {status}"),
        _ => format!("done    {tool} {subject}"),
    };
    printable(&format!("{}  {text}", record.time))
}

pub fn show(invocation: &Invocation, args: &LogArgs) -> Result<()> {
    let workspace = if args.all { None } else { current_workspace(invocation) };
    let printer = RecordPrinter { workspace, only_denied: args.denied, json: invocation.json };
    let newest = invocation.dirs.audit_log();
    let mut current = None;
    for path in audit::files(&newest) {
        current = LogFile::open(&path)?;
        if let Some(file) = &mut current
            && printer.print_new(file).is_err()
        {
            return Ok(());
        }
    }
    while args.follow && !stdout_closes_within(FOLLOW_INTERVAL) {
        // This is checked before reading, so that a rotated file's last records are printed before it is left.
        let must_reopen = current.as_ref().is_none_or(|file| !file.is_at(&newest));
        if let Some(file) = &mut current
            && printer.print_new(file).is_err()
        {
            break;
        }
        if must_reopen {
            current = LogFile::open(&newest)?;
        }
    }
    Ok(())
}

/// The workspace to narrow the log to. There is none outside a workspace, or when the daemon cannot say which it is.
fn current_workspace(invocation: &Invocation) -> Option<PathBuf> {
    let found = match invocation.status(&invocation.folder) {
        Ok(status) => status.workspace,
        Err(error) => {
            // The log is still printed, because it is most needed when the daemon is stuck.
            if !client::is_unreachable(&error) {
                return None;
            }
            print::error_text(format_args!("realm: {error}\n"));
            record::dormant_workspace(&invocation.dirs, &workspace::real_folder(&invocation.folder).ok()?)
        }
    };
    workspace::check(&found, &invocation.dirs.home, &Default::default()).ok()?;
    Some(found)
}

fn stdout_closes_within(timeout: Duration) -> bool {
    // With no events asked for, `poll` reports only a hang-up or an error.
    wait::any(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], Some(Instant::now() + timeout)).unwrap_or(true)
}

struct RecordPrinter {
    /// With none, the records of every workspace are printed, each with its workspace's path.
    workspace: Option<PathBuf>,
    only_denied: bool,
    json: bool,
}

impl RecordPrinter {
    /// Prints the records of `file` that have not been read yet. Fails if standard output has closed.
    fn print_new(&self, file: &mut LogFile) -> io::Result<()> {
        while let Some((record, line)) = file.next_record() {
            let is_in_workspace = self.workspace.as_ref().is_none_or(|workspace| *workspace == record.workspace);
            if !is_in_workspace || (self.only_denied && !record.is_denied()) {
                continue;
            }
            let text = if self.json {
                line
            } else if self.workspace.is_some() {
                format!("{}\n", describe(&record)).into()
            } else {
                format!("{}  [{}]\n", describe(&record), printable(&record.workspace.to_string_lossy())).into()
            };
            print::try_bytes(&text)?;
        }
        let damaged_lines = std::mem::take(&mut file.damaged_lines);
        if damaged_lines > 0 {
            print::notice(format_args!("skipped {} of the log", count(damaged_lines, "damaged line")));
        }
        Ok(())
    }
}
