//! Finds the programs, caches and settings outside the workspace that ordinary development needs.

use super::credentials;
use super::toolchains::{BESIDE_BIN, is_packaged};
use crate::policy::classify::{Base, classify};
use crate::policy::credential::{Credential, SNIFF_BYTES, holds_token};
use crate::policy::resolve::{self, is_inside_any};
use crate::protocol::Result;
use crate::protocol::control::Env;
use crate::protocol::denial::Rule;
use crate::protocol::guard::Guard;
use crate::protocol::text::sha256;
use crate::sandbox::backend::SystemSource;
use crate::sandbox::layout::{Content, Permission};
use crate::sandbox::paths::SYSTEM_FOLDERS;
use crate::sys::dir::read_head;
use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// How many programs of one folder are followed to what they need. Stopping early only shows less.
const PROGRAMS_PER_FOLDER: usize = 20_000;
/// Folders that many programs share, and that are never shown for the sake of one.
const SHARED_FOLDERS: [&str; 5] = ["/tmp", "/var", "/var/tmp", "/run", "/mnt"];

/// Collects the paths to show, and the guards for the credentials among them.
pub struct ToolSearch<'a> {
    home: &'a Path,
    /// Folders that an agent can write. No symlink or `#!` line in one is followed.
    untrusted: &'a [PathBuf],
    /// System folders and version managers' folders, which are shown whole, so that nothing in them needs showing.
    shown_whole: Vec<PathBuf>,
    /// Programs and folders of programs that have been followed.
    visited: HashSet<PathBuf>,
    /// Many programs share an interpreter or an installation, and each of those is followed once.
    interpreters: HashSet<PathBuf>,
    installations: HashSet<PathBuf>,
    /// Where each installation would have npm's global settings. They are not shown yet.
    pub npm_settings: Vec<PathBuf>,
    pub shown: Vec<(PathBuf, Content)>,
    pub guards: Vec<Guard>,
}

impl<'a> ToolSearch<'a> {
    pub fn new(home: &'a Path, untrusted: &'a [PathBuf]) -> Self {
        let shown_whole = SYSTEM_FOLDERS.map(PathBuf::from).into();
        let (visited, interpreters, installations) = Default::default();
        Self {
            home,
            untrusted,
            shown_whole,
            visited,
            interpreters,
            installations,
            npm_settings: Vec::new(),
            shown: Vec::new(),
            guards: Vec::new(),
        }
    }

    /// The real path of something that exists. The symlinks on the way to it are shown, so that `path` works inside.
    pub fn locate(&mut self, path: &Path) -> Option<PathBuf> {
        path.metadata().ok()?;
        let resolved = resolve::resolve(path, self.untrusted)?;
        self.shown.extend(resolved.links.into_iter().map(|(link, to)| (link, Content::Symlink { to })));
        Some(resolved.path)
    }

    /// As `locate`, but `None` for what is too broad or too private to show unless the policy asks for it.
    fn locate_harmless(&mut self, path: &Path) -> Option<PathBuf> {
        let real = self.locate(path)?;
        let is_broad = self.home.starts_with(&real) || SHARED_FOLDERS.iter().any(|shared| real == Path::new(shared));
        let is_kernels = real.starts_with("/proc") || real.starts_with("/dev");
        let is_secret = real.ancestors().any(|folder| classify(Base::Tree, folder).is_credential_folder);
        (!is_broad && !is_kernels && !is_secret).then_some(real)
    }

    /// Shows `path` read-only if it is harmless, and returns its real path.
    pub fn show(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let Some(real) = self.locate_harmless(path) else { return Ok(None) };
        if !is_inside_any(&real, &self.shown_whole) && !self.shown.iter().any(|(shown, _)| *shown == real) {
            self.show_without_credentials(real.clone())?;
        }
        Ok(Some(real))
    }

    fn show_without_credentials(&mut self, real: PathBuf) -> Result<()> {
        self.guards.extend(credentials::guards(&real, 1)?);
        self.shown.push((real, Content::Host(Permission::ReadOnly)));
        Ok(())
    }

    /// Shows a version manager or a toolchain, with all that it has installed.
    pub fn show_whole(&mut self, folder: &Path) -> Result<()> {
        let real = self.show(folder)?;
        self.shown_whole.extend(real);
        Ok(())
    }

    /// Shows a package cache. Writes to it go to a folder of its own in `layers`.
    pub fn show_cache(&mut self, folder: &Path, layers: &Path) {
        if let Some(real) = self.locate_harmless(folder).filter(|real| real.is_dir()) {
            let layer = layers.join(&sha256(real.as_os_str().as_bytes())[..16]);
            self.shown.push((real, Content::Cache { layer }));
        }
    }

    /// Whether commands will find the host's own file at the real `path`.
    pub fn shows(&self, path: &Path) -> bool {
        let shows_it =
            |(shown, content): &(PathBuf, Content)| matches!(content, Content::Host(_)) && path.starts_with(shown);
        is_inside_any(path, &self.shown_whole) || self.shown.iter().any(shows_it)
    }

    /// Shows a settings file that holds no token. One that does, or that cannot be read, is hidden.
    fn show_settings_file(&mut self, path: &Path) {
        let Some(real) = self.locate_harmless(path) else { return };
        let has_no_token =
            read_head(&real, SNIFF_BYTES).is_some_and(|text| !holds_token(&String::from_utf8_lossy(&text)));
        if has_no_token && classify(Base::Tree, &real).credential != Some(Credential::ByName) {
            self.shown.push((real, Content::Host(Permission::ReadOnly)));
        } else {
            self.guards.push(Guard::hide(&real, Rule::Credential));
        }
    }

    pub fn show_certificates(&mut self, bundle: &Path, system: SystemSource) -> Result<()> {
        let Some(real) = self.show(bundle)? else { return Ok(()) };
        // An image replaces the host's system folders, so a bundle in one of them must be shown by itself.
        let is_in_system_folder = SYSTEM_FOLDERS.iter().any(|folder| real.starts_with(folder));
        if system == SystemSource::Image && is_in_system_folder && real.is_file() {
            self.show_without_credentials(real)?;
        }
        Ok(())
    }

    /// Shows a file or folder that the user's git settings name, and the interpreters of the hooks among its files.
    pub fn show_git_path(&mut self, path: &Path, system: SystemSource) -> Result<()> {
        let Some(real) = self.locate_harmless(path) else { return Ok(()) };
        // An image replaces the host's system folders, so a file in one of them must be shown by itself.
        if !is_inside_any(&real, &self.shown_whole) || (system == SystemSource::Image && real.is_file()) {
            // A folder that is too large to search is left out, and the session warns of that.
            let Ok(guards) = credentials::guards(&real, usize::MAX) else { return Ok(()) };
            self.guards.extend(guards);
            self.shown.push((real.clone(), Content::Host(Permission::ReadOnly)));
            // Hooks are often a clone, whose remote may have a token in it.
            self.show_settings_file(&real.join(".git/config"));
        }
        if system == SystemSource::Image {
            return Ok(());
        }
        let entries = std::fs::read_dir(&real).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.take(PROGRAMS_PER_FOLDER).chain([real]).try_for_each(|hook| self.show_interpreter_of(&hook))
    }

    /// Shows whatever the caller's PATH leads to.
    pub fn show_search_path(&mut self, env: &Env) -> Result<()> {
        let mut folders =
            env.search_path().filter(|folder| !is_packaged(folder) && !super::wsl::is_on_windows_drive(folder));
        folders.try_for_each(|folder| self.show_programs_in(&folder))
    }

    /// Shows a folder of programs, and what each of them needs.
    fn show_programs_in(&mut self, folder: &Path) -> Result<()> {
        let Some(folder) = self.show(folder)? else { return Ok(()) };
        if !self.visited.insert(folder.clone()) {
            return Ok(());
        }
        self.show_installation_around(&folder)?;
        if is_inside_any(&folder, self.untrusted) || is_packaged(&folder) {
            return Ok(());
        }
        // In a folder that is shown whole, only a symlink can lead to something new.
        let only_symlinks = is_inside_any(&folder, &self.shown_whole);
        for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten().take(PROGRAMS_PER_FOLDER) {
            if !only_symlinks || entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.show_program(&entry.path())?;
            }
        }
        Ok(())
    }

    /// Shows what the programs in `folder` expect near it: their `node_modules`, or the `lib` beside their `bin`.
    fn show_installation_around(&mut self, folder: &Path) -> Result<()> {
        if !self.installations.insert(folder.into()) {
            return Ok(());
        }
        if let Some(packages) = folder.ancestors().filter(|parent| parent.ends_with("node_modules")).last() {
            self.show(packages)?;
        }
        let is_bin = folder.ends_with("bin") || folder.ends_with("sbin");
        let Some(prefix) = folder.parent().filter(|_| is_bin) else { return Ok(()) };
        // npm keeps its global settings here.
        self.npm_settings.push(prefix.join("etc/npmrc"));
        if is_inside_any(prefix, &self.shown_whole) || self.home.starts_with(prefix) {
            return Ok(());
        }
        for name in BESIDE_BIN {
            let path = prefix.join(name);
            // This one holds keyrings and every desktop program's data.
            if path != self.home.join(".local/share") {
                self.show(&path)?;
            }
        }
        Ok(())
    }

    /// Shows the real file of a program, its installation, and its interpreter if it is a script.
    fn show_program(&mut self, path: &Path) -> Result<()> {
        if !path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0) {
            return Ok(());
        }
        let Some(real) = self.locate_harmless(path) else { return Ok(()) };
        let Some(folder) = real.parent() else { return Ok(()) };
        if is_inside_any(&real, &self.shown_whole) || !self.visited.insert(real.clone()) {
            return Ok(());
        }
        // A program may need the files beside it, but a folder like `~/Downloads` is not the program's own.
        let is_own = folder.ends_with("bin") || folder.parent().is_some_and(|above| !self.home.starts_with(above));
        self.show(if is_own { folder } else { &real })?;
        self.show_installation_around(folder)?;
        self.show_interpreter_of(&real)
    }

    /// No symlink may lead to `script`.
    fn show_interpreter_of(&mut self, script: &Path) -> Result<()> {
        if is_inside_any(script, self.untrusted) {
            return Ok(());
        }
        let Some(interpreter) = interpreter_of(script) else { return Ok(()) };
        if !self.interpreters.insert(interpreter.clone()) {
            return Ok(());
        }
        // A virtualenv's interpreter is a symlink out of it, and needs the folders at both ends.
        if let Some(bin) = interpreter.parent().filter(|folder| folder.ends_with("bin")) {
            self.show_programs_in(bin)?;
        }
        self.show_program(&interpreter)
    }
}

/// The absolute path in a script's `#!` line.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let start = read_head(script, 256)?;
    let text = String::from_utf8_lossy(&start);
    let interpreter = Path::new(text.strip_prefix("#!")?.split_whitespace().next()?);
    interpreter.is_absolute().then(|| interpreter.into())
}
