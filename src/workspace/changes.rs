//! What has changed in a folder tree. inotify names the paths and only those are scanned again, so the cost follows
//! the size of the change and not of the tree.

use crate::protocol::limits::TREE_DEPTH;
use crate::sys::dir::{self, Dir, unrooted};
use crate::sys::file::remote_filesystem;
use rustix::fs::FileType;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Past this many changed paths, walking the whole tree is cheaper than remembering them.
pub const MAX_CHANGED: usize = 30_000;
/// Leaves room below PATH_MAX for one more name.
const MAX_FOLDER_PATH: usize = 3_800;

/// Changed paths, relative to the tree. `true` marks one where everything below may have changed too.
pub type ChangedPaths = BTreeMap<PathBuf, bool>;

pub struct ScanEntry {
    pub path: PathBuf,
    pub kind: FileType,
    pub inode: u64,
    /// True if this very path was marked as changed, and false if it was found by walking a folder.
    pub named: bool,
}

/// What now exists in the parts of a tree that may have changed. A folder comes before its contents.
#[derive(Default)]
pub struct Scan {
    /// The parts of the tree that were scanned. A path in them that is not in `found` does not exist.
    pub scopes: ChangedPaths,
    /// Those of `scopes` that no event has named. They may not have been written at all.
    pub unreported: HashSet<PathBuf>,
    pub found: Vec<ScanEntry>,
    /// Folders that could not be entered, or lie too deep.
    pub unscannable: Vec<PathBuf>,
    /// Folders that were made readable for this scan, outermost first, each with the mode to restore.
    pub opened: Vec<(PathBuf, u32)>,
}

/// Whether `path` is in one of `scopes`.
pub fn covers(scopes: &ChangedPaths, path: &Path) -> bool {
    scopes.contains_key(path) || path.ancestors().skip(1).any(|parent| scopes.get(parent) == Some(&true))
}

/// Whether an event says that `folder`, or one above it, was created, moved or removed. A scan of the whole tree is no
/// such event.
pub fn may_be_replaced(scopes: &ChangedPaths, folder: &Path) -> bool {
    folder.ancestors().any(|part| !part.as_os_str().is_empty() && scopes.get(part) == Some(&true))
}

/// Why a tree is scanned in place of being watched.
#[derive(Clone, Copy, PartialEq)]
pub enum Unwatched {
    NoInstance,
    NoWatches,
    /// Some of it is on this filesystem, whose files can change with no event.
    Filesystem(&'static str),
}

impl Unwatched {
    pub fn warning(self) -> String {
        let slower = "so each call walks the whole workspace";
        match self {
            Self::NoInstance => format!("out of inotify instances, {slower}; raise fs.inotify.max_user_instances"),
            Self::NoWatches => format!("out of inotify watches, {slower}; raise fs.inotify.max_user_watches"),
            Self::Filesystem(name) => format!("files here are on {name}, which does not report every change, {slower}"),
        }
    }
}

/// The folder and name of a path from a scan. It has no `.`, `..` or doubled slash, so this need not parse it.
pub fn split_clean(path: &Path) -> (&Path, &OsStr) {
    let mut parts = path.as_os_str().as_bytes().rsplitn(2, |&byte| byte == b'/').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    (parts.next().unwrap_or_default().as_ref(), name)
}

pub struct WatchedTree {
    pub path: PathBuf,
    pub root: Dir,
    /// Relative paths that are never scanned.
    skipped: Vec<PathBuf>,
    /// The error says why events cannot be relied on. Every scan then walks the whole tree.
    inotify: Result<Arc<OwnedFd>, Unwatched>,
    /// The devices that are known to raise events.
    local_devices: HashSet<u64>,
    /// The folder of each watch descriptor.
    watched: HashMap<i32, PathBuf>,
    unscannable: HashSet<PathBuf>,
    changed: ChangedPaths,
    /// Those of `changed` that no event has named.
    unreported: HashSet<PathBuf>,
}

impl WatchedTree {
    pub fn open(path: &Path, skipped: &[PathBuf]) -> io::Result<Self> {
        Ok(Self {
            path: path.into(),
            root: Dir::open(Path::new("/"))?.dir(unrooted(path))?,
            skipped: skipped.iter().filter_map(|skipped| Some(skipped.strip_prefix(path).ok()?.into())).collect(),
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
                .map(Arc::new)
                .map_err(|_| Unwatched::NoInstance),
            local_devices: HashSet::new(),
            watched: HashMap::new(),
            unscannable: HashSet::new(),
            changed: everything(),
            unreported: HashSet::new(),
        })
    }

    /// The inotify descriptor, which is readable whenever something has changed.
    pub fn inotify(&self) -> Result<Arc<OwnedFd>, Unwatched> {
        self.inotify.clone()
    }

    pub fn into_inotify(self) -> Option<Arc<OwnedFd>> {
        self.inotify.ok()
    }

    pub fn is_watched(&self) -> bool {
        self.inotify.is_ok()
    }

    pub fn is_skipped(&self, path: &Path) -> bool {
        self.skipped.iter().any(|skipped| path.starts_with(skipped))
    }

    /// Makes the next `scan` walk the whole tree.
    pub fn mark_all_changed(&mut self) {
        self.changed = everything();
    }

    /// Makes the next `scan` cover `files`, for which there has been no event, and the folders that could not be listed.
    pub fn mark_changed(&mut self, files: Vec<PathBuf>) {
        for file in files {
            if !self.changed.contains_key(&file) {
                self.unreported.insert(file.clone());
                self.changed.insert(file, false);
            }
        }
        self.changed.extend(self.unscannable.iter().map(|folder| (folder.clone(), true)));
    }

    /// Reads the waiting events and returns the paths that they name. The next `scan` covers those paths too.
    pub fn read_events(&mut self) -> ChangedPaths {
        let Ok(inotify) = &self.inotify else {
            self.mark_all_changed();
            return everything();
        };
        let mut fresh = ChangedPaths::new();
        let mut buffer = Vec::with_capacity(64 << 10);
        let mut events = inotify::Reader::new(inotify, buffer.spare_capacity_mut());
        // The bound keeps a process that never stops writing from holding this loop.
        for _ in 0..MAX_CHANGED {
            let Ok(event) = events.next() else { break };
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                fresh.extend(everything());
            } else if flags.contains(ReadFlags::IGNORED) {
                self.watched.remove(&event.wd());
            } else if let Some(folder) = self.watched.get(&event.wd()) {
                let path =
                    event.file_name().map_or(folder.clone(), |name| folder.join(OsStr::from_bytes(name.to_bytes())));
                let moves = ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO;
                let deep = flags.intersects(moves) || self.unscannable.contains(&path);
                *fresh.entry(path).or_default() |= deep;
            }
        }
        if !events.is_buffer_empty() {
            fresh.extend(everything());
        }
        for (path, deep) in &fresh {
            *self.changed.entry(path.clone()).or_default() |= deep;
            self.unreported.remove(path);
        }
        if self.changed.len() > MAX_CHANGED {
            self.mark_all_changed();
        }
        fresh
    }

    /// Scans everything that has changed since the last scan.
    pub fn scan(&mut self) -> Scan {
        self.read_events();
        let (scopes, unreported) = (std::mem::take(&mut self.changed), std::mem::take(&mut self.unreported));
        Scan { unreported, ..self.scan_paths(scopes) }
    }

    /// Scans `scopes` alone. What has changed elsewhere waits for the next `scan`.
    pub fn scan_paths(&mut self, scopes: ChangedPaths) -> Scan {
        let mut scan = Scan::default();
        self.unscannable.retain(|path| !covers(&scopes, path));
        let mut walked: Option<&Path> = None;
        for (path, &deep) in &scopes {
            if walked.is_some_and(|walked| path.starts_with(walked)) || self.is_skipped(path) {
                continue;
            }
            walked = deep.then_some(path);
            let stat = match self.root.stat(path) {
                Ok(stat) => stat,
                Err(error) => {
                    scan.unscannable.extend(is_refusal(&error).then(|| path.parent().unwrap_or(path).to_owned()));
                    continue;
                }
            };
            let kind = dir::kind(&stat);
            if !path.as_os_str().is_empty() {
                scan.found.push(ScanEntry { path: path.clone(), kind, inode: stat.st_ino, named: true });
            }
            if deep && kind == FileType::Directory {
                self.walk(self.root.dir(path), path, &mut scan);
            }
        }
        self.unscannable.extend(scan.unscannable.iter().cloned());
        if !self.is_watched() {
            // Listing a folder on FUSE drops its cached attributes, which the next call needs to find its session.
            crate::sys::best_effort(rustix::fs::fstat(&self.root), "that call then asks the filesystem itself");
        }
        Scan { scopes, ..scan }
    }

    /// Makes the user's own unreadable folders readable, until `restore_modes`, and scans again. A command could
    /// otherwise keep what it has made out of sight with `chmod`.
    pub fn scan_closed_folders(&mut self, mut scan: Scan) -> Scan {
        for _ in 0..TREE_DEPTH {
            let (mut opened, mut scopes) = (scan.opened.clone(), scan.scopes.clone());
            for folder in scan.unscannable.iter().flat_map(|path| path.ancestors()) {
                let mode =
                    self.root.stat(folder).map(|stat| stat.st_mode & 0o7777).ok().filter(|mode| mode & 0o500 != 0o500);
                if let Some(mode) = mode.filter(|mode| self.root.set_folder_mode(folder, mode | 0o500).is_ok()) {
                    opened.push((folder.into(), mode));
                    scopes.insert(folder.into(), true);
                }
            }
            if opened.len() == scan.opened.len() {
                break;
            }
            scan = Scan { opened, unreported: scan.unreported, ..self.scan_paths(scopes) };
        }
        scan
    }

    /// Gives the folders in a scan's `opened` their modes back.
    pub fn restore_modes(&self, opened: &[(PathBuf, u32)]) {
        for (folder, mode) in opened.iter().rev() {
            crate::sys::best_effort(self.root.set_folder_mode(folder, *mode), "it may have been removed");
        }
    }

    fn walk(&mut self, folder: io::Result<Dir>, path: &Path, scan: &mut Scan) {
        let is_too_deep =
            path.as_os_str().len() + self.path.as_os_str().len() > MAX_FOLDER_PATH || path.iter().count() > TREE_DEPTH;
        // The watch goes on before the folder is read, so that nothing can appear between the two.
        let listed = folder.and_then(|folder| {
            self.watch(&folder, path);
            Ok((folder.entries()?, folder))
        });
        let (entries, folder) = match listed {
            Ok(listed) if !is_too_deep => listed,
            Err(error) if !is_refusal(&error) => return,
            _ => return scan.unscannable.push(path.into()),
        };
        for (name, kind, inode) in entries {
            // `join` would allocate twice, and about twice the room.
            let mut inner = PathBuf::with_capacity(path.as_os_str().len() + 1 + name.len());
            inner.extend([path, name.as_ref()]);
            let path = inner;
            if kind != FileType::Directory {
                scan.found.push(ScanEntry { path, kind, inode, named: false });
            } else if !self.is_skipped(&path) {
                scan.found.push(ScanEntry { path: path.clone(), kind, inode, named: false });
                self.walk(folder.dir(name.as_ref()), &path, scan);
            }
        }
    }

    fn watch(&mut self, folder: &Dir, path: &Path) {
        let Ok(inotify) = &self.inotify else { return };
        if rustix::fs::fstat(folder).is_ok_and(|stat| self.local_devices.insert(stat.st_dev))
            && let Some(name) = remote_filesystem(folder)
        {
            return self.stop_watching(Unwatched::Filesystem(name));
        }
        let events =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        match inotify::add_watch(inotify, folder.proc_path(), events | WatchFlags::ATTRIB | WatchFlags::EXCL_UNLINK) {
            Ok(watch) => drop(self.watched.insert(watch, path.into())),
            Err(rustix::io::Errno::ACCESS) => {}
            Err(_) => self.stop_watching(Unwatched::NoWatches),
        }
    }

    fn stop_watching(&mut self, why: Unwatched) {
        (self.inotify, self.watched) = (Err(why), HashMap::new());
    }
}

/// The whole tree.
pub fn everything() -> ChangedPaths {
    ChangedPaths::from([(PathBuf::new(), true)])
}

/// Whether `error` means that a path may exist but could not be reached. One that has gone is no refusal.
pub fn is_refusal(error: &io::Error) -> bool {
    !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}
