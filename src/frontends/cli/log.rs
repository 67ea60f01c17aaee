//! `realm log`.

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
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const FOLLOW_EVERY: Duration = Duration::from_millis(100);

/// Reads one file of the log, a whole line at a time.
struct Reader {
    lines: BufReader<File>,
    line: Vec<u8>,
    damaged: usize,
}

impl Reader {
    fn open(path: &Path) -> Result<Option<Self>> {
        match File::open(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            opened => {
                Ok(Some(Self { lines: BufReader::new(opened.doing(path.display())?), line: Vec::new(), damaged: 0 }))
            }
        }
    }

    fn next(&mut self) -> Option<(Record, Vec<u8>)> {
        loop {
            self.lines.read_until(b'\n', &mut self.line).ok().filter(|_| self.line.ends_with(b"\n"))?;
            let line = std::mem::take(&mut self.line);
            match stored::decode(&line, Path::new("")) {
                Ok(record) => return Some((record, line)),
                Err(_) => self.damaged += 1,
            }
        }
    }
}

/// Every record of one workspace, oldest first.
pub fn records(here: &Invocation, workspace: &Path) -> Result<Vec<Record>> {
    let readers =
        audit::files(&here.dirs.audit_log()).into_iter().map(|file| Reader::open(&file)).collect::<Result<Vec<_>>>()?;
    let all = readers.into_iter().flatten().flat_map(|mut reader| std::iter::from_fn(move || reader.next()));
    Ok(all.map(|(record, _)| record).filter(|record| record.workspace == workspace).collect())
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

pub fn show(here: &Invocation, options: &LogArgs) -> Result<()> {
    // Outside any workspace, there is nothing to narrow it to.
    let own = here.status(&here.folder).map(|status| status.workspace).ok();
    let own: Option<PathBuf> =
        own.filter(|own| !options.all && workspace::check(own, &here.dirs.home, &Default::default()).is_ok());
    // Returns whether anybody is still reading.
    let print_new = |reader: &mut Reader| {
        let all = std::iter::from_fn(|| reader.next());
        let mut chosen = all.filter(|(record, _)| {
            own.as_ref().is_none_or(|own| *own == record.workspace) && (!options.denied || record.is_denied())
        });
        let is_read = chosen.all(|(record, line)| match (here.json, &own) {
            (true, _) => print::bytes(&line),
            (false, Some(_)) => print::line(describe(&record)),
            (false, None) => {
                print::line(format_args!("{}  [{}]", describe(&record), printable(&record.workspace.to_string_lossy())))
            }
        });
        if reader.damaged > 0 {
            print::notice(format_args!(
                "skipped {} of the log",
                count(std::mem::take(&mut reader.damaged), "damaged line")
            ));
        }
        is_read
    };
    let (path, mut current) = (here.dirs.audit_log(), None);
    for file in audit::files(&path) {
        current = Reader::open(&file)?;
        if !current.iter_mut().all(print_new) {
            return Ok(());
        }
    }
    // With no events asked for, the wait ends early only if the reader has gone.
    let is_closed = || {
        wait::any(&mut [PollFd::new(&std::io::stdout(), PollFlags::empty())], Some(Instant::now() + FOLLOW_EVERY))
            .unwrap_or(true)
    };
    while options.follow && !is_closed() {
        let inode = |found: std::io::Result<std::fs::Metadata>| found.ok().map(|found| found.ino());
        let was_rotated =
            current.as_ref().and_then(|reader| inode(reader.lines.get_ref().metadata())) != inode(path.metadata());
        if !current.iter_mut().all(print_new) {
            break;
        } else if was_rotated {
            current = Reader::open(&path)?;
        }
    }
    Ok(())
}
