//! File contents, each kept once under its SHA-256.

use crate::protocol::error::Context;
use crate::protocol::text::hex;
use crate::protocol::{Code, Result};
use crate::services::state_file;
use crate::sys::dir::{self, Dir};
use rustix::fs::{AtFlags, Mode, OFlags};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

pub type Hash = [u8; 32];

const BLOCK: u64 = 4096;
const INCOMING: &str = "incoming";

/// What a file of this size takes on disk.
pub fn footprint(size: u64) -> u64 {
    size.max(1).next_multiple_of(BLOCK)
}

/// The hash and length of what is left to read.
pub fn digest(source: &mut impl Read) -> io::Result<(Hash, u64)> {
    let (mut hasher, mut size, mut buffer) = (Sha256::new(), 0, [0; 64 << 10]);
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok((hasher.finalize().into(), size)),
            read => {
                hasher.update(&buffer[..read]);
                size += read as u64;
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Usage {
    bytes: u64,
}

pub struct Store {
    objects: Dir,
    usage_file: PathBuf,
    bytes: u64,
    /// True if `usage.json` holds `bytes`. That file is removed before the store changes, so a crash leaves no stale count.
    is_usage_saved: bool,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("objects");
        let objects = dir::make_private(&path).and_then(|()| Dir::open(&path)).doing("open the history store")?;
        let usage_file = folder.join("usage.json");
        let usage: Option<Usage> = state_file::load_or_rebuild(&usage_file)?;
        let count = || {
            let sizes = objects
                .entries()
                .unwrap_or_default()
                .into_iter()
                .filter_map(|(name, ..)| objects.stat(name.as_ref()).ok());
            sizes.map(|stat| footprint(stat.st_size as u64)).sum()
        };
        Ok(Self {
            bytes: usage.as_ref().map_or_else(count, |usage| usage.bytes),
            is_usage_saved: usage.is_some(),
            objects,
            usage_file,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn save_usage(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_usage_saved, true) {
            state_file::save(&self.usage_file, Usage { bytes: self.bytes })?;
        }
        Ok(())
    }

    fn invalidate_usage(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_usage_saved) { dir::remove_tree(&self.usage_file) } else { Ok(()) }
    }

    /// Whether the store holds this content. The size is compared too, since a power cut can leave a file short.
    pub fn has(&self, hash: &Hash, size: u64) -> bool {
        rustix::fs::statat(&self.objects, hex(hash), AtFlags::empty()).is_ok_and(|stat| stat.st_size as u64 == size)
    }

    fn create(&mut self, name: &str) -> io::Result<File> {
        self.invalidate_usage()?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.objects, name, flags, Mode::from_raw_mode(0o600))?.into())
    }

    /// A write that is cut short leaves a file of the wrong size, which `has` does not count.
    pub fn put(&mut self, hash: &Hash, content: &[u8]) -> io::Result<()> {
        self.create(&hex(hash))?.write_all(content)?;
        self.bytes += footprint(content.len() as u64);
        Ok(())
    }

    /// Stores up to `size` bytes of a large file, sharing its blocks where the filesystem can. The copy is what gets
    /// hashed, since the file may be changing.
    pub fn put_file(&mut self, file: &mut File, size: u64) -> io::Result<(Hash, u64)> {
        let mut copy = self.create(INCOMING)?;
        if rustix::fs::ioctl_ficlone(&copy, &*file).is_err() {
            file.rewind()?;
            io::copy(&mut file.take(size), &mut copy)?;
            copy.rewind()?;
        }
        let (hash, size) = digest(&mut copy)?;
        rustix::fs::renameat(&self.objects, INCOMING, &self.objects, hex(&hash))?;
        self.bytes += footprint(size);
        Ok((hash, size))
    }

    /// Opens the stored content of `path`, having checked it against its hash.
    pub fn get(&self, hash: &Hash, path: &Path) -> Result<File> {
        let checked = self.objects.file(hex(hash).as_ref()).and_then(|(mut file, _)| {
            let is_sound = digest(&mut file)?.0 == *hash;
            file.rewind().map(|()| is_sound.then_some(file))
        });
        let damaged =
            || Code::HistoryDamaged.with(format_args!("the stored copy of {} is missing or altered", path.display()));
        checked.ok().flatten().ok_or_else(|| damaged().fix("name the other paths after `--` to leave this one out"))
    }

    pub fn read(&self, hash: &Hash, path: &Path) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.get(hash, path)?.read_to_end(&mut content).doing("read the history store")?;
        Ok(content)
    }

    /// Removes everything but `used`, which gives each object's footprint.
    pub fn keep_only(&mut self, used: &HashMap<Hash, u64>) -> Result<()> {
        let names: HashSet<String> = used.keys().map(|hash| hex(hash)).collect();
        for (name, ..) in
            self.invalidate_usage().and_then(|()| self.objects.entries()).doing("list the history store")?
        {
            if !name.to_str().is_some_and(|name| names.contains(name)) {
                rustix::fs::unlinkat(&self.objects, name, AtFlags::empty()).doing("trim the history store")?;
            }
        }
        self.bytes = used.values().sum();
        Ok(())
    }
}
