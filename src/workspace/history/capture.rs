//! Turning a scan of the tree into an entry.

use super::History;
use super::ignores::Ignores;
use super::index::{Known, Node, Shape};
use super::journal::{Change, Kind};
use super::store::{self, footprint};
use crate::protocol::error::Context;
use crate::protocol::guard::PLACEHOLDER_MODE;
use crate::protocol::text::{count, size};
use crate::protocol::{Code, Result};
use crate::sys::dir::{self, Dir, STAGING_PREFIX};
use crate::workspace::changes::{Scan, ScanEntry, WatchedTree};
use crate::workspace::guards::protected::Origin;
use crate::workspace::guards::secrets::Secrets;
use rustix::fs::{AtFlags, FileType, Stat};
use sha2::{Digest, Sha256};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Files up to this size are read into memory, and larger ones copied.
const SMALL: u64 = 256 << 10;
const LARGEST: u64 = 1 << 30;

/// Whose changes these are.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Call(String),
    Background(String),
    Outside,
    Undo(String),
}

/// Paths whose next change is known to have a cause of its own.
pub type Claims = std::collections::HashMap<std::path::PathBuf, Cause>;

/// The workspace as history sees it.
pub struct Source<'a> {
    pub tree: &'a WatchedTree,
    pub secrets: &'a Secrets,
    /// Told how many paths are done of how many. Returning false abandons the work.
    pub progress: &'a dyn Fn(usize, usize) -> bool,
}

/// A number that changes whenever a file does. The change time cannot be set, so `touch -r` hides nothing.
fn stamp(stat: &Stat) -> u64 {
    let fields = [
        stat.st_ino,
        stat.st_size as u64,
        stat.st_mode.into(),
        stat.st_ctime as u64,
        nanoseconds(stat),
        stat.st_mtime as u64,
    ];
    fields.into_iter().fold(0xcbf2_9ce4_8422_2325, |mixed: u64, field| {
        (mixed ^ field).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    }) | 1
}

fn nanoseconds(stat: &Stat) -> u64 {
    Duration::from_nanos(stat.st_ctime_nsec as _).subsec_nanos().into()
}

/// A file changed within the present tick of its filesystem's clock could change again and look the same.
fn settled_stamp(stat: &Stat, now: SystemTime) -> u64 {
    let tick = if nanoseconds(stat) == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
    let changed = UNIX_EPOCH + Duration::new(stat.st_ctime.max(0) as u64, nanoseconds(stat) as u32);
    if changed + tick < now { stamp(stat) } else { 0 }
}

fn unstored(stat: &Stat) -> Node {
    let hash = Sha256::digest(format!("{} {} {}", stat.st_size, stat.st_mtime, stat.st_mtime_nsec)).into();
    Node { shape: Shape::Unstored, mode: stat.st_mode & 0o7777, size: stat.st_size as u64, hash }
}

/// Describes what is at `path` without storing it. `expected` says whether a file's content is worth reading.
pub fn describe(root: &Dir, path: &Path, expected: Option<Node>) -> Option<Node> {
    let stat = root.stat(path).ok()?;
    let (shape, (hash, size)) = match dir::kind(&stat) {
        FileType::Directory => (Shape::Folder, Default::default()),
        FileType::Symlink => (Shape::Link, store::digest(&mut root.read_link(path).ok()?.as_os_str().as_bytes()).ok()?),
        _ if expected.is_none_or(|node| node.shape != Shape::File) => return Some(unstored(&stat)),
        _ => (Shape::File, root.file(path).and_then(|(mut file, _)| store::digest(&mut file)).unwrap_or_default()),
    };
    Some(Node { shape, mode: stat.st_mode & 0o7777, size, hash })
}

/// The metadata of each path, gathered on every processor when there are many.
fn stat_all(root: &Dir, found: &[&ScanEntry]) -> Vec<io::Result<Stat>> {
    let each = |found: &[&ScanEntry]| {
        let mut parent: Option<(&OsStr, Dir)> = None;
        let mut stats = Vec::with_capacity(found.len());
        for found in found {
            stats.push(dir::split(&found.path).and_then(|(folder, name)| {
                let opened = match parent.take() {
                    Some((known, opened)) if known == folder.as_os_str() => opened,
                    _ => root.dir(folder)?,
                };
                Ok(rustix::fs::statat(&parent.insert((folder.as_os_str(), opened)).1, name, AtFlags::SYMLINK_NOFOLLOW)?)
            }));
        }
        stats
    };
    if found.len() < 4096 {
        return each(found);
    }
    let share = found.len().div_ceil(std::thread::available_parallelism().map_or(1, usize::from).min(8));
    std::thread::scope(|scope| {
        let threads: Vec<_> = found.chunks(share).map(|part| scope.spawn(move || each(part))).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("gathering metadata does not panic")).collect()
    })
}

/// One pass over a scan.
#[derive(Default)]
struct Pass {
    changes: Vec<Change>,
    left_out: Vec<String>,
    is_full: bool,
}

impl History {
    /// Adopts the user's edits to ignore files. Returns whether the rules changed, so that all must be scanned again.
    pub fn follow_ignores(&mut self, tree: &WatchedTree, scan: &Scan, origin: Origin, claims: &Claims) -> Result<bool> {
        let is_users = origin == Origin::Host || !self.index.exists;
        // An agent host's own write tool runs on the host, but what it writes is the agent's.
        let is_agents = |path: &Path| self.index.exists && matches!(claims.get(path), Some(Cause::Call(_)));
        let mut files: Vec<&Path> =
            scan.found.iter().map(|found| &*found.path).filter(|path| Ignores::is_ignore_file(path)).collect();
        files.extend(scan.scopes.keys().filter(|path| Ignores::is_ignore_file(path)).map(|path| &**path));
        files.retain(|path| {
            (is_users && !is_agents(path))
                || path.ancestors().skip(1).any(|folder| self.is_new_repository(tree, folder))
        });
        files.sort_by_key(|path| path.iter().count());
        let mut changed = false;
        for path in files {
            let content = tree.root.read(path, SMALL).ok();
            let is_as_known = content
                .as_ref()
                .zip(self.index.get(path))
                .is_some_and(|(content, known)| Sha256::digest(content)[..] == known.node.hash);
            let is_in_ignored = || {
                path.parent()
                    .is_some_and(|folder| folder.parent().is_some() && self.ignores.judge().is_ignored(folder, true))
            };
            // Saving the file from outside, even unchanged, vouches for it.
            if (scan.scopes.contains_key(path) || !is_as_known) && !is_in_ignored() {
                changed |= self.ignores.trust(path, content.map(|content| String::from_utf8_lossy(&content).into()));
            }
        }
        if changed {
            self.ignores.save()?;
        }
        Ok(changed && is_users)
    }

    /// The ignore files of a fresh clone can hide nothing that history knows, and its build output should be left out.
    fn is_new_repository(&self, tree: &WatchedTree, folder: &Path) -> bool {
        self.index.below(folder).next().is_none() && tree.root.stat(&folder.join(".git/HEAD")).is_ok()
    }

    /// Records what `scan` shows to have changed. Paths in `claimed` go to the cause given with each.
    pub fn record(&mut self, view: &Source<'_>, scan: &Scan, cause: &Cause, claimed: &Claims) -> Result<()> {
        let (mut pass, now) = (Pass::default(), SystemTime::now());
        let mut judge = self.ignores.judge();
        let is_tracked = |found: &&ScanEntry| {
            matches!(found.kind, FileType::RegularFile | FileType::Symlink | FileType::Directory)
                && !found.path.file_name().is_some_and(|name| name.as_bytes().starts_with(STAGING_PREFIX.as_bytes()))
                && !judge.is_ignored(&found.path, found.kind == FileType::Directory)
        };
        let tracked: Vec<&ScanEntry> = scan.found.iter().filter(is_tracked).collect();
        let mut gone = Vec::new();
        for (done, (found, stat)) in tracked.iter().zip(stat_all(&view.tree.root, &tracked)).enumerate() {
            if done % 256 == 255 && !(view.progress)(done, tracked.len()) {
                return Err(Code::Cancelled.into());
            }
            let known = self.index.get(&found.path);
            let mut stat = match stat {
                Ok(stat) if found.named || known.is_none_or(|known| known.stamp != stamp(&stat)) => stat,
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {
                    gone.push(&*found.path);
                    continue;
                }
                _ => continue,
            };
            if let Some((_, mode)) = scan.opened.iter().find(|(folder, _)| *folder == found.path) {
                stat.st_mode = stat.st_mode & !0o7777 | mode;
            }
            let (before, stamp) = (known.map(|known| known.node), settled_stamp(&stat, now));
            let after = self
                .capture(view, &found.path, &stat, before, &mut pass)
                .doing(format_args!("record {}", found.path.display()))?;
            if after == before || !self.index.exists {
                self.index.set(&found.path, after.map(|node| Known { node, stamp }));
            } else {
                pass.changes.push(Change { path: (&found.path).into(), before, after, stamp });
            }
        }
        self.note_removals(scan, &tracked, &gone, &mut pass.changes);
        if let Some(first) = pass.left_out.first() {
            let others = if pass.left_out.len() > 1 {
                format!(" and {}", count(pass.left_out.len() - 1, "other file"))
            } else {
                String::new()
            };
            self.notices.push(format!(
                "history does not hold {first}{others}; raise history.maxBytes, and see `realm history --left-out`"
            ));
        }
        if !self.index.exists {
            self.index.complete();
            return self.save().and_then(|()| self.store.save_usage());
        }
        let cause_of = |change: &Change| claimed.get(change.path.path()).unwrap_or(cause);
        while let Some(cause) = pass.changes.first().map(cause_of) {
            let changes: Vec<Change> = pass.changes.extract_if(.., |change| cause_of(change) == cause).collect();
            match cause {
                Cause::Call(label) => self.append(Kind::Call, label, &changes),
                Cause::Background(label) => self.append(Kind::Background, label, &changes),
                Cause::Undo(label) => self.append(Kind::Undo, label, &changes),
                Cause::Outside => self.append(Kind::Outside, "edits made outside the realm", &changes),
            }?;
        }
        Ok(())
    }

    /// Saves everything that speeds up the next start.
    pub fn close(&mut self) -> Result<()> {
        self.save().and_then(|()| self.store.save_usage())
    }

    fn note_removals(&mut self, scan: &Scan, tracked: &[&ScanEntry], gone: &[&Path], changes: &mut Vec<Change>) {
        let mut seen: HashSet<&OsStr> = tracked.iter().map(|found| found.path.as_os_str()).collect();
        seen.retain(|path| !gone.iter().any(|gone| gone.as_os_str() == *path));
        let (mut judge, mut ignored) = (self.ignores.judge(), Vec::new());
        for (scope, &deep) in &scan.scopes {
            let own = self.index.get(scope).map(|known| (&**scope, known.node));
            for (path, node) in own.into_iter().chain(self.index.below(scope).take_while(|_| deep)) {
                if !seen.insert(path.as_os_str()) || scan.unscannable.iter().any(|closed| path.starts_with(closed)) {
                    continue;
                } else if judge.is_ignored(path, node.shape == Shape::Folder) {
                    ignored.push(path.to_owned());
                } else {
                    changes.push(Change { path: path.into(), before: Some(node), after: None, stamp: 0 });
                }
            }
        }
        ignored.iter().for_each(|path| self.index.set(path, None));
    }

    /// What is at `path` now, with its content stored. An error is one of the store's.
    fn capture(
        &mut self,
        view: &Source<'_>,
        path: &Path,
        stat: &Stat,
        before: Option<Node>,
        pass: &mut Pass,
    ) -> io::Result<Option<Node>> {
        let root = &view.tree.root;
        let node = |shape, (hash, size)| Some(Node { shape, mode: stat.st_mode & 0o7777, size, hash });
        let kind = dir::kind(stat);
        if kind == FileType::Directory {
            return Ok(node(Shape::Folder, Default::default()).filter(|node| node.mode != PLACEHOLDER_MODE));
        }
        let mut source = match kind {
            FileType::Symlink => None,
            _ => match root.file(path) {
                Ok((file, now))
                    if view.secrets.hides(path).or_else(|| view.secrets.hides_inode(now.st_ino, &file)).is_none() =>
                {
                    Some(file)
                }
                // Of a hidden file, history knows only that it no longer holds what it held.
                Ok(_) => return Ok(before.map(|_| unstored(stat))),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(Some(unstored(stat))),
                Err(_) => return Ok(None),
            },
        };
        let length = stat.st_size as u64;
        let mut content = Vec::with_capacity(length.min(SMALL) as usize + 1);
        let mut known = match &mut source {
            _ if length > LARGEST.min(self.max_bytes / 4) => None,
            Some(file) if length > SMALL => before
                .filter(|before| before.size == length)
                .map_or(Ok(Default::default()), |_| store::digest(file))
                .ok(),
            Some(file) => file
                .take(SMALL)
                .read_to_end(&mut content)
                .ok()
                .map(|size| (Sha256::digest(&content).into(), size as u64)),
            None => root.read_link(path).ok().map(|target| {
                content.extend(target.as_os_str().as_bytes());
                (Sha256::digest(&content).into(), content.len() as u64)
            }),
        };
        if let Some((hash, size)) = known.filter(|(hash, size)| !self.store.has(hash, *size)) {
            known = match source.as_mut().filter(|_| length > SMALL) {
                Some(file) if self.is_full_for(length) => match store::digest(&mut rewound(file)?)? {
                    (hash, size) if self.store.has(&hash, size) => Some((hash, size)),
                    _ => self.find_room(length, pass)?.then(|| self.store.put_file(file, length)).transpose()?,
                },
                Some(file) => Some(self.store.put_file(file, length)?),
                None => self
                    .find_room(size, pass)?
                    .then(|| self.store.put(&hash, &content).map(|()| (hash, size)))
                    .transpose()?,
            };
        }
        Ok(match known {
            Some(known) => node(if kind == FileType::Symlink { Shape::Link } else { Shape::File }, known),
            None => {
                pass.left_out.push(format!("{} ({})", path.display(), size(length)));
                Some(unstored(stat))
            }
        })
    }

    fn is_full_for(&self, size: u64) -> bool {
        // Some room stays free for the entry itself.
        self.bytes() + footprint(size) > self.max_bytes / 20 * 19
    }

    fn find_room(&mut self, size: u64, pass: &mut Pass) -> io::Result<bool> {
        if self.is_full_for(size) && !pass.is_full {
            self.make_room(footprint(size), &pass.changes).map_err(io::Error::other)?;
            pass.is_full = self.entries().is_empty() || self.is_full_for(size);
        }
        Ok(!self.is_full_for(size))
    }
}

fn rewound(file: &mut std::fs::File) -> io::Result<&mut std::fs::File> {
    io::Seek::rewind(file).map(|()| file)
}
