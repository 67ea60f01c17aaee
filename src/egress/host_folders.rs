//! Reading files and running programs on the host, where nothing that an agent has written may steer either.

use crate::policy::resolve::{self, is_inside_any};
use crate::protocol::control::Env;
use crate::protocol::limits::SETTINGS_FILE_BYTES;
use crate::protocol::text::{OsText, size};
use crate::sys::dir::{Dir, unrooted};
use serde::{Deserialize, Serialize};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Serialize, Deserialize)]
pub struct HostFolders {
    pub workspace: PathBuf,
    pub home: PathBuf,
    /// Every folder that an agent can write.
    pub untrusted: Vec<PathBuf>,
}

impl HostFolders {
    /// A symlink that an agent has made must not choose which file is read.
    pub fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        let resolved = resolve::resolve(path, &self.untrusted);
        let resolved =
            resolved.ok_or_else(|| io::Error::other("it lies behind a symlink that an agent could change"))?;
        let content = Dir::open(Path::new("/"))?.read(unrooted(&resolved.path), SETTINGS_FILE_BYTES + 1)?;
        match content.len() as u64 > SETTINGS_FILE_BYTES {
            true => Err(io::Error::other(format!("it is over {}", size(SETTINGS_FILE_BYTES)))),
            false => Ok(content),
        }
    }

    /// Whether `path` leads to nothing that an agent can write.
    pub fn is_out_of_reach(&self, path: &Path) -> bool {
        resolve::resolve(path, &self.untrusted).is_some_and(|found| !is_inside_any(&found.path, &self.untrusted))
    }

    /// A command in the home folder, with the caller's variables but for those that lead to what an agent can write.
    pub fn command(&self, program: impl AsRef<Path>, env: &Env) -> Command {
        let is_safe = |value: &OsText| {
            let is_named = |folder: &PathBuf| value.lossy().contains(&*folder.to_string_lossy());
            let mut paths = std::env::split_paths(&value.0).filter(|part| part.is_absolute());
            !self.untrusted.iter().any(is_named) && paths.all(|path| self.is_out_of_reach(&path))
        };
        let kept = env.0.iter().filter(|(_, value)| is_safe(value));
        let folders = env.search_path().filter(|folder| self.is_out_of_reach(folder));
        let search_path = std::env::join_paths(folders.chain(["/usr/bin".into(), "/bin".into()])).unwrap_or_default();
        let mut command = Command::new(program.as_ref());
        command.env_clear().envs(kept.map(|(name, value)| (&name.0, &value.0))).env("PATH", search_path);
        command.current_dir(if self.home.is_dir() { &self.home } else { Path::new("/") });
        command
    }
}
