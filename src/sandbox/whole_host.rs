//! The facts for `realm run`: a sandbox that sees the whole host, and writes only where its settings allow.

use super::facts::Inquiry;
use super::plan::{Access, Facts, Ground, Kind};
use super::toolchains::{Finder, SYSTEM_FOLDERS};
use crate::policy::paths::absolute;
use crate::policy::resolve::{self, is_inside_any, real};
use crate::policy::run_settings::RunSettings;
use crate::protocol::denial::Rule;
use crate::protocol::guard::Guard;
use crate::protocol::{Code, Result};
use std::path::{Path, PathBuf};

/// Whoever can talk to one of these owns the host.
const ENGINE_SOCKETS: [&str; 3] = ["docker.sock", "podman.sock", "containerd.sock"];

impl Inquiry<'_> {
    /// `file` is the settings file, and `folder` is where the command starts.
    pub fn for_whole_host(
        &self,
        settings: &RunSettings,
        file: &Path,
        folder: &Path,
        protected: &[(PathBuf, Rule)],
    ) -> Result<Facts> {
        let home = real(&self.dirs.home);
        let mut finder = Finder::new(&home, self.untrusted);
        // The sandbox has a /run of its own, so what is needed from the host's is brought back.
        let needed = self
            .env
            .search_path()
            .chain([folder.to_owned(), "/run/current-system".into()])
            .filter(|path| path.starts_with("/run"));
        let sockets = self.sockets(settings, &home)?;
        for path in needed
            .chain(sockets.iter().flat_map(|path| if path == Path::new("/") { host_run() } else { vec![path.clone()] }))
        {
            let shown = finder.locate(&path).filter(|real| real.starts_with("/run"));
            finder.shown.extend(shown.map(|real| (real, Kind::Host(Access::ReadOnly))));
        }
        if self.engine.is_some() {
            show_beside_image(&mut finder);
            self.grant(&mut finder, &self.rules.allow_read, Access::ReadOnly, None)?;
            // It may lie in a folder such as /opt or /var/www.
            finder.shown.extend(folder.ancestors().nth(2).map(|_| (folder.to_owned(), Kind::Host(Access::ReadOnly))));
        }
        let writable = self.grant(&mut finder, &self.rules.allow_write, Access::Writable, None)?;
        let mut facts = self.facts(Ground::Host, finder, None)?;

        let has_filter = facts.landlock_abi >= Some(9);
        if !has_filter || !sockets.is_empty() {
            let is_refused = |path: &PathBuf| is_engine(path) || !(has_filter || is_inside_any(path, &sockets));
            facts.guards.extend(
                listening_sockets().into_iter().filter(is_refused).map(|path| Guard::hide(&path, Rule::HostSocket)),
            );
        }
        facts.host_sockets = sockets;
        facts.keep_unwritten(file, Rule::RealmState);
        for own in [&self.dirs.config, &self.dirs.state] {
            facts.keep_unwritten(own, Rule::RealmState);
        }
        let base = &self.rules.workspace;
        if writable.iter().any(|path| base.starts_with(path) || path.starts_with(base)) {
            protected.iter().for_each(|(path, rule)| facts.keep_unwritten(path, *rule));
        }
        Ok(facts)
    }

    fn sockets(&self, settings: &RunSettings, home: &Path) -> Result<Vec<PathBuf>> {
        let Some(listed) = &settings.sockets else { return Ok(vec!["/".into()]) };
        let resolved = listed
            .iter()
            .filter_map(|text| resolve::resolve(&absolute(text, &self.rules.workspace, home), self.untrusted));
        let paths: Vec<PathBuf> = resolved.map(|resolved| resolved.path).collect();
        match paths.iter().find(|path| is_engine(path)) {
            Some(path) => {
                Err(Code::PolicyDenied.with(format_args!("{} would give the sandbox the whole host", path.display())))
            }
            None => Ok(paths),
        }
    }
}

/// Shows the host's tree, but for the folders that an image has its own of.
fn show_beside_image(finder: &mut Finder<'_>) {
    let own = SYSTEM_FOLDERS.iter().chain(&["/proc", "/dev", "/run", "/var", "/boot"]);
    let entries = std::fs::read_dir("/").into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path());
    let others = folders.filter(|folder| own.clone().all(|own| folder != Path::new(own)));
    finder.shown.extend(others.map(|folder| (folder, Kind::Host(Access::ReadOnly))));
}

fn is_engine(path: &Path) -> bool {
    ENGINE_SOCKETS.iter().any(|name| path.ends_with(name))
}

fn host_run() -> Vec<PathBuf> {
    let entries = std::fs::read_dir("/run").into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| ![super::plan::STAGE, super::plan::SCRATCH].map(Path::new).contains(&&**path)).collect()
}

/// The paths that Unix sockets in the host's network namespace are bound to.
fn listening_sockets() -> Vec<PathBuf> {
    let table = String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap_or_default()).into_owned();
    let mut paths: Vec<&str> = table.lines().filter_map(|line| line.get(line.find(" /")? + 1..)).collect();
    paths.sort_unstable();
    paths.dedup();
    let is_socket = |path: &PathBuf| {
        path.metadata().is_ok_and(|found| std::os::unix::fs::FileTypeExt::is_socket(&found.file_type()))
    };
    paths.into_iter().map(|path| real(path.as_ref())).filter(is_socket).collect()
}
