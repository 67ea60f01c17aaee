//! The `write` and `edit` tools.

use super::access::{WorkspaceFiles, WorkspacePath};
use crate::protocol::error::Context;
use crate::protocol::limits::{FILE_LOCK, WRITE_BYTES};
use crate::protocol::results::{EditResult, WriteResult};
use crate::protocol::text::sha256;
use crate::protocol::tools::{self, Encoding};
use crate::protocol::{Code, Result};
use crate::sys::best_effort;
use crate::sys::dir::{self, Durability};
use base64::prelude::*;
use rustix::fs::{FlockOperation, Mode, Stat};
use std::fs::File;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

const LOCK_RETRY: Duration = Duration::from_millis(20);

/// `umask` is the caller's, for a file that is new.
pub fn write(files: &WorkspaceFiles<'_>, input: &tools::Write, umask: u32) -> Result<WriteResult> {
    let path = files.writable(&input.path)?;
    if input.path.ends_with('/') {
        return Err(Code::NotAFile.with(format_args!("{} names a folder", input.path)));
    }
    let content = match input.encoding {
        Encoding::Utf8 => input.content.as_bytes().to_vec(),
        Encoding::Base64 => {
            let compact: String = input.content.split_ascii_whitespace().collect();
            BASE64_STANDARD.decode(compact).map_err(|_| Code::SchemaInvalid.with("write: `content` is not base64"))?
        }
    };
    check_size(content.len())?;
    let mut old = match lock(files, &path) {
        Err(error) if error.code == Code::NotFound => None,
        locked => Some(locked?),
    };
    if let Some(expected) = &input.if_match_sha256 {
        let present = old.as_mut().map(|(file, _)| contents(file, &path)).transpose()?;
        check_unchanged(present.as_deref(), expected, &input.path)?;
    }
    replace(files, &path, &content, old.as_ref().map(|(_, stat)| stat), umask)?;
    Ok(WriteResult { bytes: content.len(), sha256: sha256(&content), warning: None })
}

pub fn edit(files: &WorkspaceFiles<'_>, input: &tools::Edit) -> Result<EditResult> {
    let path = files.writable(&input.path)?;
    let (mut file, stat) = lock(files, &path)?;
    let bytes = contents(&mut file, &path)?;
    if let Some(expected) = &input.if_match_sha256 {
        check_unchanged(Some(&bytes), expected, &input.path)?;
    }
    let text =
        String::from_utf8(bytes).map_err(|_| Code::NotAFile.with(format_args!("{} is not UTF-8 text", input.path)))?;
    let replacements = text.matches(&input.old).count();
    // Overlapping matches count too: `aa` is ambiguous in `aaa`.
    if !input.all && text.find(&input.old) != text.rfind(&input.old) {
        let error = Code::EditAmbiguous.with(format_args!("{} holds it {} times", input.path, replacements.max(2)));
        return Err(error.fix("put more of the surrounding text in `old`, or set `all`"));
    } else if replacements == 0 {
        let has_crlf = text.replace("\r\n", "\n").contains(&input.old);
        let fix = if has_crlf { "the file ends its lines with CRLF, so `old` must too" } else { "read the file again" };
        return Err(Code::EditNoMatch.with(&input.path).fix(fix));
    }
    check_size(
        (text.len() - replacements * input.old.len()).saturating_add(replacements.saturating_mul(input.new.len())),
    )?;
    let edited = text.replace(&input.old, &input.new);
    replace(files, &path, edited.as_bytes(), Some(&stat), 0)?;
    Ok(EditResult { replacements, sha256: sha256(edited.as_bytes()), warning: None })
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes <= WRITE_BYTES {
        return Ok(());
    }
    Err(Code::LimitExceeded
        .with(format_args!("the file would be over {WRITE_BYTES} bytes"))
        .fix("change it with `exec`"))
}

fn contents(file: &mut File, path: &WorkspacePath) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(WRITE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| path.failure(error))?;
    check_size(bytes.len()).map(|()| bytes)
}

fn check_unchanged(present: Option<&[u8]>, expected: &str, name: &str) -> Result<()> {
    match present.map(sha256) {
        Some(hash) if hash.eq_ignore_ascii_case(expected) => Ok(()),
        Some(hash) => Err(Code::StaleSha256.with(format_args!("{name} is now {hash}")).fix("read the file again")),
        None => Err(Code::StaleSha256.with(format_args!("{name} does not exist"))),
    }
}

/// Opens the file under an exclusive `flock`, which is held until it is closed.
fn lock(files: &WorkspaceFiles<'_>, path: &WorkspacePath) -> Result<(File, Stat)> {
    let deadline = Instant::now() + FILE_LOCK;
    loop {
        let (file, stat) = files.open(path)?;
        let is_taken =
            rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(rustix::io::Errno::WOULDBLOCK);
        // Whoever held the lock may have replaced the file.
        if !is_taken && files.tree.root.stat(path.path()).is_ok_and(|now| now.st_ino == stat.st_ino) {
            return Ok((file, stat));
        } else if Instant::now() > deadline {
            return Err(Code::LockConflict.with(path.path().display()));
        }
        std::thread::sleep(LOCK_RETRY);
    }
}

fn replace(
    files: &WorkspaceFiles<'_>,
    path: &WorkspacePath,
    content: &[u8],
    old: Option<&Stat>,
    umask: u32,
) -> Result<()> {
    let (parent, name) = dir::split(path.path()).map_err(|error| path.failure(error))?;
    let parent = files.tree.root.make_dirs(parent).map_err(|error| path.failure(error))?;
    let fill = |file: &mut File| {
        if let Some(old) = old {
            let owned = std::os::unix::fs::fchown(&*file, Some(old.st_uid), Some(old.st_gid));
            best_effort(owned, "only root can give a file away");
        }
        rustix::fs::fchmod(&*file, Mode::from_raw_mode(old.map_or(0o666 & !umask, |old| old.st_mode & 0o777)))?;
        file.write_all(content)
    };
    parent.replace(name, Durability::Synced, fill).or_code(Code::WriteNotAtomic, path.path().display())
}
