//! Moving a path out of a tree and into Realm's state.

use crate::protocol::denial::Denial;
use crate::protocol::error::plain;
use crate::protocol::text::{hex, timestamp};
use crate::sys::best_effort;
use crate::sys::dir::{self, Dir};
use crate::sys::rename::rename_to_new;
use rustix::fs::{FileType, Mode};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const FOLDER: &str = "quarantine";
/// Starts the name that a file has between leaving its path and reaching the state folder.
pub const ASIDE_PREFIX: &str = "moved-aside-by-realm-";

/// Where a file from the relative `path` goes in the workspace's `state` folder.
pub fn place_for(state: &Path, path: &Path) -> PathBuf {
    state.join(FOLDER).join(timestamp(SystemTime::now())).join(path)
}

/// Whatever made a file may also have made its folder read-only.
pub fn make_writable(folder: &Dir) -> io::Result<()> {
    let mode = rustix::fs::fstat(folder)?.st_mode;
    if mode & 0o300 != 0o300 {
        rustix::fs::chmod(folder.proc_path(), Mode::from_raw_mode(mode | 0o300))?;
    }
    Ok(())
}

/// Moves `path`, which is below `root`, into the workspace's `state` folder. Returns `denial` with the outcome added,
/// unless the path had already gone; and whether the path has gone now.
pub fn move_aside(root: &Dir, path: &Path, state: &Path, denial: Denial) -> (Option<Denial>, bool) {
    let place = place_for(state, path);
    let (outcome, is_gone) = match disarm(root, path) {
        Ok((parent, name)) => match move_to(&parent, &name, &place) {
            Ok(()) => (format!("it was moved to {}", place.display()), true),
            Err(error) => {
                let left_at = path.with_file_name(name);
                (
                    format!(
                        "it was renamed to {}, and could not be moved further: {}",
                        left_at.display(),
                        plain(&error)
                    ),
                    true,
                )
            }
        },
        Err(error) if error.kind() == io::ErrorKind::NotFound => return (None, true),
        Err(_) => ("it could NOT be moved aside, so check it by hand".into(), false),
    };
    let reason = format!("{}, and appeared while the realm was running a command; {outcome}", denial.reason);
    (Some(Denial { reason, ..denial }), is_gone)
}

/// The files that have been moved aside into the workspace's `state` folder.
pub fn list(state: &Path) -> Vec<PathBuf> {
    let walk = ignore::WalkBuilder::new(state.join(FOLDER)).standard_filters(false).sort_by_file_name(Ord::cmp).build();
    let files = walk.flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
    files.map(ignore::DirEntry::into_path).collect()
}

/// Renames `path` in place, which stops the host from running it at once. It keeps that name if it can go no further.
fn disarm(root: &Dir, path: &Path) -> io::Result<(Dir, PathBuf)> {
    let (parent, name) = dir::split(path)?;
    let parent = root.dir(parent)?;
    make_writable(&parent)?;
    let disarmed = PathBuf::from(format!("{ASIDE_PREFIX}{}", hex(&crate::sys::random::<8>()?)));
    rustix::fs::renameat(&parent, name, &parent, &disarmed)?;
    Ok((parent, disarmed))
}

/// `destination` may be on another filesystem. The original goes only once a whole copy is on the disk.
pub fn move_to(parent: &Dir, name: &Path, destination: &Path) -> io::Result<()> {
    let folder = destination.parent().unwrap_or(destination);
    dir::make_private(folder)?;
    match rename_to_new(parent, name, &Dir::open(folder)?, dir::split(destination)?.1) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
        renamed => return renamed,
    }
    let copied = copy(parent, name, destination).and_then(|()| dir::sync_filesystem(folder));
    if let Err(error) = copied {
        if error.kind() != io::ErrorKind::AlreadyExists {
            best_effort(dir::remove_tree(destination), "half a copy only takes room");
        }
        return Err(error);
    }
    dir::remove_tree(&parent.proc_path().join(name))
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
