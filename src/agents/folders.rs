//! Copying an agent's instructions, skills, commands and plugins: whole folders, and files that are not parsed.

use super::document::Syntax;
use super::host::HostFiles;
use super::private_home::{PrivateHome, Stamp};
use super::scrub::{FileKind, Scrubber};
use crate::policy::credential::Credential;
use crate::policy::{classify, dotenv};
use crate::protocol::error::plain;
use crate::protocol::limits::{COPIED_BYTES, COPIED_FILE_BYTES, COPIED_FILES, TREE_DEPTH};
use crate::protocol::text::size;
use crate::protocol::{Code, Result};
use crate::sys::dir::{self, Dir, unrooted};
use rustix::fs::{FileType, Stat};
use std::collections::btree_map::{BTreeMap, Entry};
use std::path::{Path, PathBuf};

/// A file that has one of these in it may set up MCP servers, with their secrets.
const SERVER_KEYS: [&str; 3] = ["mcpServers", "mcp_servers", "\"headers\""];

pub struct FolderCopier<'a> {
    host: &'a HostFiles<'a>,
    scrubber: &'a Scrubber<'a>,
    home: &'a mut PrivateHome,
    root: Dir,
    /// The real paths of the folders that are being listed, by which a circle of symlinks is noticed.
    open: Vec<PathBuf>,
    /// By path in the private home. They are listed first, so that a profile over a limit is refused before any is copied.
    files: BTreeMap<String, ListedFile>,
    bytes: u64,
    /// Each path that was not copied, with why.
    left_out: Vec<String>,
}

struct ListedFile {
    from: PathBuf,
    stat: Stat,
}

impl<'a> FolderCopier<'a> {
    pub fn new(host: &'a HostFiles<'a>, scrubber: &'a Scrubber<'a>, home: &'a mut PrivateHome, root: Dir) -> Self {
        Self { host, scrubber, home, root, open: Vec::new(), files: BTreeMap::new(), bytes: 0, left_out: Vec::new() }
    }

    /// Copies all that has been added. Returns each path that was left out, with why.
    pub fn copy(mut self) -> Result<Vec<String>> {
        for (to, ListedFile { from, stat }) in std::mem::take(&mut self.files) {
            if !self.home.has_written(&to) {
                self.copy_file(&from, &to, &stat)?;
            }
        }
        Ok(self.left_out)
    }

    /// Adds what is at `from`, if anything, for the path `to` in the private home. Symlinks are followed.
    pub fn add(&mut self, from: &Path, to: &str) -> Result<()> {
        match self.host.resolve(from) {
            Some(real) => self.add_real(&real, to),
            None => self.leave_out(to, "it is behind a symlink that an agent could change"),
        }
    }

    fn leave_out(&mut self, path: &str, why: &str) -> Result<()> {
        self.left_out.push(format!("~/{path} ({why})"));
        Ok(())
    }

    fn add_real(&mut self, from: &Path, to: &str) -> Result<()> {
        let Some(stat) = self.root.stat(unrooted(from)).ok().filter(|_| !self.home.has_written(to)) else {
            return Ok(());
        };
        let is_dotenv = classify::is_dotenv(from) && Path::new(to).file_name() == from.file_name();
        match dir::kind(&stat) {
            _ if self.host.is_never_copied(from) => Ok(()),
            _ if self.host.is_credential(from) && !(is_dotenv && dir::kind(&stat) == FileType::RegularFile) => {
                self.leave_out(to, "a credential")
            }
            FileType::Directory if self.open.len() >= TREE_DEPTH => self.leave_out(to, "too deep"),
            FileType::Directory if !self.open.iter().any(|open| open == from) => self.add_folder(from, to),
            FileType::RegularFile => self.add_file(from, to, stat),
            _ => Ok(()),
        }
    }

    fn add_folder(&mut self, from: &Path, to: &str) -> Result<()> {
        let entries = match self.root.dir(unrooted(from)).and_then(|folder| folder.entries()) {
            Ok(entries) => entries,
            Err(error) => return self.leave_out(to, &plain(&error)),
        };
        self.open.push(from.into());
        // A plugin's own repository is large, and its remote may have a token in it.
        for (name, kind, _) in entries.into_iter().filter(|(name, ..)| name != ".git") {
            let (from, to) = (from.join(&name), format!("{to}/{}", name.to_string_lossy()));
            if kind == FileType::Symlink { self.add(&from, &to)? } else { self.add_real(&from, &to)? }
        }
        self.open.pop();
        Ok(())
    }

    fn add_file(&mut self, from: &Path, to: &str, stat: Stat) -> Result<()> {
        if stat.st_size as u64 > COPIED_FILE_BYTES {
            return self.leave_out(to, &format!("over {}", size(COPIED_FILE_BYTES)));
        }
        let Entry::Vacant(unlisted) = self.files.entry(to.into()) else { return Ok(()) };
        unlisted.insert(ListedFile { from: from.into(), stat });
        self.bytes += stat.st_size as u64;
        if self.files.len() > COPIED_FILES || self.bytes > COPIED_BYTES {
            let error = Code::LimitExceeded.with(format_args!(
                "at ~/{to}, the profile copies over {COPIED_FILES} files or {}",
                size(COPIED_BYTES)
            ));
            return Err(error.fix("name the largest folders in the profile's `neverCopy`"));
        }
        Ok(())
    }

    fn copy_file(&mut self, from: &Path, to: &str, stat: &Stat) -> Result<()> {
        if self.home.keep_if_current(to, Stamp::of(stat)) {
            return Ok(());
        }
        let content = match self.root.read(unrooted(from), COPIED_FILE_BYTES) {
            Ok(content) => content,
            Err(error) => return self.leave_out(to, &plain(&error)),
        };
        let credential = classify::classify(classify::Base::Tree, from).credential;
        let is_key = |credential: Credential| credential.is_in(&content);
        let scrubbed = match credential {
            _ if classify::is_dotenv(from) => Some(dotenv::stand_in(&content, &[]).unwrap_or_default()),
            _ if credential.is_some_and(is_key) => return self.leave_out(to, "a credential"),
            _ => str::from_utf8(&content).ok().and_then(|text| self.without_secrets(text, from)),
        };
        self.home.copy(to, scrubbed.as_ref().map_or(&content[..], String::as_bytes), stat)
    }

    /// `None` if it has none.
    fn without_secrets(&self, text: &str, path: &Path) -> Option<String> {
        let may_have_servers = path.file_name().is_some_and(|name| name.to_string_lossy().contains("mcp"))
            || SERVER_KEYS.iter().any(|key| text.contains(key));
        let rewritten = Syntax::of(path).filter(|_| may_have_servers).and_then(|syntax| {
            let (mut document, mut scrubber) = (syntax.parse(text).ok()?, Scrubber::new(self.host.env));
            scrubber.scrub(&mut document, FileKind { syntax, plain: None, servers: &[] });
            syntax.write(&document).ok().filter(|_| !scrubber.found.is_empty())
        });
        self.scrubber.scrub_text(rewritten.as_deref().unwrap_or(text)).or(rewritten)
    }
}
