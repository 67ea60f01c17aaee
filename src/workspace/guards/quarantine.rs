//! Moving a path out of a tree and into Realm's state.

use crate::protocol::denial::Denial;
use crate::protocol::text::timestamp;
use crate::sys::dir::{self, Dir};
use rustix::fs::{FileType, Mode};
use std::io;
use std::path::Path;
use std::time::SystemTime;

/// Moves `path`, which is below `root`, into the workspace's `state` folder. Returns `denial` with the outcome added,
/// unless the path had already gone; and whether the path has gone now.
pub fn move_aside(root: &Dir, path: &Path, state: &Path, denial: Denial) -> (Option<Denial>, bool) {
    let place = state.join("quarantine").join(timestamp(SystemTime::now())).join(path);
    let (outcome, is_gone) = match move_to(root, path, &place) {
        Ok(()) => (format!("it was moved to {}", place.display()), true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return (None, true),
        Err(_) => ("it could NOT be moved aside, so check it by hand".into(), false),
    };
    let reason = format!("{}, and appeared while the realm was running a command; {outcome}", denial.reason);
    (Some(Denial { reason, ..denial }), is_gone)
}

/// `destination` may be on another filesystem.
fn move_to(root: &Dir, path: &Path, destination: &Path) -> io::Result<()> {
    let (parent, name) = dir::split(path)?;
    let parent = root.dir(parent)?;
    // Whatever made the file may also have made its folder read-only.
    let mode = rustix::fs::fstat(&parent)?.st_mode;
    if mode & 0o300 != 0o300 {
        rustix::fs::chmod(parent.proc_path(), Mode::from_raw_mode(mode | 0o300))?;
    }
    // Renaming it in place stops the host from running it at once. The move below may be a slow copy.
    let staging = dir::staging_name()?;
    rustix::fs::renameat(&parent, name, &parent, &staging)?;
    destination.parent().map_or(Ok(()), dir::make_private)?;
    if rustix::fs::renameat(&parent, &staging, rustix::fs::CWD, destination).is_err() {
        copy(&parent, staging.as_ref(), destination)?;
        dir::remove_tree(&parent.proc_path().join(staging))?;
    }
    Ok(())
}

fn copy(parent: &Dir, name: &Path, destination: &Path) -> io::Result<()> {
    match dir::kind(&parent.stat(name)?) {
        FileType::Directory => {
            let folder = parent.dir(name)?;
            dir::make_private(destination)?;
            folder.entries()?.iter().try_for_each(|(name, ..)| copy(&folder, name.as_ref(), &destination.join(name)))
        }
        FileType::Symlink => std::os::unix::fs::symlink(parent.read_link(name)?, destination),
        FileType::RegularFile => {
            io::copy(&mut parent.file(name)?.0, &mut std::fs::File::create_new(destination)?).map(drop)
        }
        _ => Ok(()),
    }
}
