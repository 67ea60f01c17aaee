//! A sandbox's mounts as the kernel lists them in `/proc/PID/mountinfo`, whatever the modes of the folders above them.

use rustix::process::Pid;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

pub struct MountTable(Vec<MountEntry>);

pub struct MountEntry {
    id: u64,
    parent_id: u64,
    /// The filesystem's device number, as `major:minor`.
    device: String,
    /// The path within its filesystem that is mounted.
    source: PathBuf,
    pub point: PathBuf,
    pub is_writable: bool,
    is_tmpfs: bool,
}

/// Names a folder by its filesystem and its path in there, which are the same through every mount of it.
#[derive(PartialEq, Eq, Hash)]
pub struct FilesystemPath {
    device: String,
    path: PathBuf,
}

impl MountTable {
    pub fn read(pid: Pid) -> io::Result<Self> {
        Ok(Self::parse(&std::fs::read(format!("/proc/{pid}/mountinfo"))?))
    }

    pub(crate) fn parse(text: &[u8]) -> Self {
        Self(text.split(|&byte| byte == b'\n').filter_map(MountEntry::parse).collect())
    }

    pub fn writable_points(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|entry| entry.is_writable).map(|entry| entry.point.as_path())
    }

    /// The mount that a lookup of `path` ends on, given that it passes through the mount with the id `start`.
    pub fn lookup(&self, start: u64, path: &Path) -> Option<&MountEntry> {
        let mut current = self.0.iter().find(|entry| entry.id == start)?;
        // No lookup crosses more mounts than there are. The bound is for a table that changed while it was read.
        for _ in &self.0 {
            let on_the_way = self.0.iter().filter(|entry| {
                entry.parent_id == current.id && entry.id != current.id && path.starts_with(&entry.point)
            });
            // Of two mounts on the way, the one nearer the root covers the other.
            match on_the_way.min_by_key(|entry| entry.point.as_os_str().len()) {
                Some(next) => current = next,
                None => return Some(current),
            }
        }
        None
    }

    /// Whether `entry` is a tmpfs, and not just a bind mount from the tmpfs that it is mounted on.
    pub fn is_separate_tmpfs(&self, entry: &MountEntry) -> bool {
        entry.is_tmpfs && self.0.iter().any(|parent| parent.id == entry.parent_id && parent.device != entry.device)
    }

    /// The folders that are bound directly into `folder`, with another mount on top of them there.
    pub fn covered_binds_in(&self, folder: &Path) -> HashSet<FilesystemPath> {
        let inside: Vec<_> = self.0.iter().filter(|entry| entry.point.parent() == Some(folder)).collect();
        let covered: HashSet<_> = inside.iter().map(|cover| (cover.parent_id, &cover.point)).collect();
        let binds = inside.iter().filter(|bind| covered.contains(&(bind.id, &bind.point)));
        binds.filter_map(|bind| bind.folder_at(&bind.point)).collect()
    }
}

impl MountEntry {
    fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
        let [id, parent_id, device, source, point, options, rest @ ..] = fields.as_slice() else { return None };
        let number = |field: &[u8]| str::from_utf8(field).ok()?.parse().ok();
        // Any number of optional fields come before a dash, and the filesystem's type comes after it.
        let filesystem = rest.iter().skip_while(|field| **field != b"-").nth(1)?;
        Some(Self {
            id: number(id)?,
            parent_id: number(parent_id)?,
            device: String::from_utf8_lossy(device).into(),
            source: unescape(source),
            point: unescape(point),
            is_writable: options.starts_with(b"rw"),
            is_tmpfs: *filesystem == b"tmpfs",
        })
    }

    /// The folder at `path`, which must lie on this mount.
    pub fn folder_at(&self, path: &Path) -> Option<FilesystemPath> {
        Some(FilesystemPath {
            device: self.device.clone(),
            path: self.source.join(path.strip_prefix(&self.point).ok()?),
        })
    }
}

/// The kernel writes a space, a tab, a line end or a backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (octal, rest) = piece.split_at(piece.len().min(3));
        path.push(octal.iter().fold(0u8, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_does_not_end_on_a_mount_that_a_later_one_covers() {
        let table = MountTable::parse(
            b"1 0 8:1 / / rw - ext4 a rw\n\
              2 1 0:2 / /my\\040work/a/.env ro master:1 - tmpfs b rw\n\
              3 1 0:2 / /my\\040work/b/.env ro - tmpfs b rw\n\
              4 1 8:1 /other /my\\040work/b rw - ext4 a rw\n",
        );
        let ends_on = |path: &str| table.lookup(1, Path::new(path)).map(|entry| entry.id);
        assert_eq!(ends_on("/my work/a/.env"), Some(2));
        assert_eq!(ends_on("/my work/b/.env"), Some(4));
    }
}
