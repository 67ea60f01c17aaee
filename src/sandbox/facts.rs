//! Looking at the host, to gather the facts that a `Plan` is compiled from.

use super::container::Engine;
use super::plan::{Access, Facts, Ground, Kind, Maker};
use super::toolchains::{Finder, SYSTEM_FOLDERS};
use super::{cgroup, git_identity, placeholder};
use crate::policy::Limits;
use crate::policy::dirs::Dirs;
use crate::policy::paths::{PathRules, Patterns};
use crate::policy::resolve::{self, real};
use crate::protocol::Result;
use crate::protocol::control::Env;
use crate::protocol::denial::Rule;
use crate::protocol::error::Context;
use crate::protocol::guard::{Action, Guard};
use crate::protocol::text::hex;
use crate::sys;
use crate::workspace::git::{self, Setting};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// How deep a folder that the policy opens is searched for credentials.
const GRANT_DEPTH: usize = 3;

/// Who wants a sandbox, and where.
pub struct Inquiry<'a> {
    pub rules: &'a PathRules,
    pub limits: Limits,
    pub dirs: &'a Dirs,
    pub env: &'a Env,
    /// Every folder that an agent can write, in this workspace or another.
    pub untrusted: &'a [PathBuf],
    pub executable: &'a Path,
    /// With one, the system folders and the programs are an image's.
    pub engine: Option<&'a Engine>,
}

impl Inquiry<'_> {
    /// The facts for a workspace's session. What lies inside the workspace is left to its own watcher.
    pub fn for_session(&self, git_settings: &[Setting], repository: Option<&Path>) -> Result<Facts> {
        let (workspace, home) = (&self.rules.workspace, real(&self.dirs.home));
        let private = real(&self.dirs.of_workspace(workspace));
        sys::dir::make_private(&private.join("home")).doing("make the private home")?;

        let mut system = Finder::new(&home, &[]);
        for folder in SYSTEM_FOLDERS.iter().filter(|_| self.engine.is_none()) {
            let shown = system.locate(Path::new(folder)).map(|real| (real, Kind::Host(Access::ReadOnly)));
            system.shown.extend(shown);
        }
        let mut finder = Finder::new(&home, self.untrusted);
        finder.locate(&self.dirs.home);
        self.find_tools(&mut finder);
        for (patterns, access) in
            [(&self.rules.allow_read, Access::ReadOnly), (&self.rules.allow_write, Access::Writable)]
        {
            for path in self.grant(&mut finder, patterns, access, Some(workspace))? {
                finder.hide_credentials(&path, GRANT_DEPTH);
            }
        }
        let open = [workspace.as_path()].into_iter().chain(repository);
        finder.shown.extend(open.map(|path| (path.to_owned(), Kind::Host(self.access_to(path)))));

        let ignores = resolve::resolve(&git::global_ignore_file(git_settings, self.env, &home), self.untrusted);
        let ignores = ignores.and_then(|file| sys::dir::read_head(&file.path, 1 << 20)).unwrap_or_default();
        for (name, content) in [
            (".gitconfig", git_identity::config(git_settings)),
            (".config/git/ignore", String::from_utf8_lossy(&ignores).into()),
        ] {
            finder.shown.push((home.join(name), Kind::Seed { content }));
        }
        finder.shown.extend(user_entry(self.env, &home).filter(|_| self.engine.is_none()));

        let mut facts = self.facts(Ground::Empty { private_home: private.join("home") }, finder, Some(workspace))?;
        facts.system = system.shown;
        if facts.is_root {
            // Root owns these, so it needs no capability to read them.
            hide_private(Path::new("/etc"), &mut facts.guards);
        }
        Ok(facts)
    }

    /// Shows what the caller's environment leads to. The host's programs would not run on an image's libraries.
    pub fn find_tools(&self, finder: &mut Finder<'_>) {
        if self.engine.is_none() {
            finder.managers(self.env);
        }
        finder.caches(self.env, &real(&self.dirs.of_workspace(&self.rules.workspace)).join("layers"));
        finder.certificates(self.env, self.engine.is_some());
        if self.engine.is_none() {
            finder.search_path(self.env);
        }
        finder.shown.retain(|(path, _)| !self.rules.denies_read(path));
    }

    fn access_to(&self, path: &Path) -> Access {
        if self.rules.deny_write.covers(path) { Access::ReadOnly } else { Access::Writable }
    }

    /// Shows what `patterns` name, and returns those paths.
    pub(super) fn grant(
        &self,
        finder: &mut Finder<'_>,
        patterns: &Patterns,
        access: Access,
        skipped: Option<&Path>,
    ) -> Result<Vec<PathBuf>> {
        for entry in &patterns.entries {
            finder.locate(&entry.written);
        }
        let mut paths = patterns.existing(skipped)?;
        if paths.iter().any(|path| path == Path::new("/")) {
            paths.extend(std::fs::read_dir("/").doing("list /")?.flatten().map(|entry| entry.path()));
            paths.retain(|path| path != Path::new("/tmp") || skipped.is_none());
        }
        // The sandbox has its own of these.
        let is_own = |path: &Path| {
            path.parent().is_none()
                || path == Path::new("/run")
                || ["/proc", "/sys", "/dev"].iter().any(|own| path.starts_with(own))
        };
        paths.retain(|path| {
            !is_own(path) && path.symlink_metadata().is_ok_and(|found| found.is_dir() || found.is_file())
        });
        let access_to = |path| if access == Access::Writable { self.access_to(path) } else { access };
        finder.shown.extend(paths.iter().map(|path| (path.clone(), Kind::Host(access_to(path)))));
        Ok(paths)
    }

    /// Guards that keep Realm's own folders and the policy's denials out of whatever has been shown.
    pub fn standing_guards(&self, skipped: Option<&Path>) -> Result<Vec<Guard>> {
        let mut guards: Vec<Guard> =
            [&self.dirs.state, &self.dirs.runtime].map(|own| Guard::hide(&real(own), Rule::RealmState)).into();
        guards.extend(
            self.rules
                .deny_write
                .existing(skipped)?
                .iter()
                .map(|path| Guard::new(&real(path), Action::Seal, Rule::DenyWrite)),
        );
        let mut reopened = self.rules.allow_read.existing(None)?;
        reopened.extend(self.rules.allow_write.literals().chain(skipped).map(Path::to_owned));
        reopened.sort();
        let mut hidden = self.rules.deny_read.existing(skipped)?;
        if hidden.iter().any(|path| path == Path::new("/")) {
            hidden = std::fs::read_dir("/")
                .doing("list /")?
                .flatten()
                .map(|entry| entry.path())
                .filter(|path| !path.is_symlink())
                .chain(hidden)
                .collect();
        }
        hidden.sort();
        for path in
            hidden.iter().map(|path| real(path)).filter(|path| path.parent().is_some() && self.rules.denies_read(path))
        {
            let mut keep: Vec<PathBuf> =
                reopened.iter().filter(|inner| inner.starts_with(&path) && **inner != path).cloned().collect();
            keep.dedup_by(|inner, outer| inner.starts_with(outer));
            guards.push(Guard::new(&path, Action::Hide { keep }, Rule::DenyRead));
        }
        Ok(guards)
    }

    pub(super) fn facts(&self, ground: Ground, finder: Finder<'_>, skipped: Option<&Path>) -> Result<Facts> {
        let mut facts = Facts {
            maker: self.engine.map_or(Maker::Realm, Engine::maker),
            ground,
            workspace: self.rules.workspace.clone(),
            home: real(&self.dirs.home),
            executable: self.executable.into(),
            system: Vec::new(),
            shown: finder.shown,
            guards: finder.guards,
            absent: Vec::new(),
            host_sockets: Vec::new(),
            landlock_abi: sys::process::landlock_abi(),
            is_root: rustix::process::geteuid().is_root(),
            cgroup: None,
            controllers: self.engine.map(Engine::controllers).unwrap_or_default(),
        };
        facts.guards.retain(|guard| !self.rules.credential_allow.covers(guard.path.path()));
        facts.guards.extend(self.standing_guards(skipped)?);
        for entry in self.rules.deny_write.entries.iter().filter(|entry| entry.wildcard.is_none()) {
            facts.keep_unwritten(&entry.written, Rule::DenyWrite);
        }
        if self.limits != Limits::default()
            && self.engine.is_none()
            && let Some((parent, controllers)) = cgroup::delegated()
        {
            let name = format!("realm-{}", hex(&sys::random::<8>().doing("name a cgroup")?));
            (facts.cgroup, facts.controllers) = (Some(parent.join(name)), controllers);
        }
        Ok(facts)
    }
}

impl Facts {
    /// Keeps `path` from being written, created, or swapped through any symlink on the way to it.
    pub fn keep_unwritten(&mut self, path: &Path, rule: Rule) {
        let Some(resolved) = resolve::resolve(path, &[]) else { return };
        let seal = |path: &Path| Guard::new(path, Action::Seal, rule);
        self.guards.extend(resolved.links.iter().map(|(link, _)| seal(link)));
        let mut parts = resolved.path.ancestors();
        let Some((existing, found)) = parts.find_map(|part| Some((part, part.metadata().ok()?))) else { return };
        let is_missing = existing != resolved.path && found.is_dir();
        if is_missing || placeholder::is_placeholder(&resolved.path) {
            self.absent.push(seal(&resolved.path));
        } else {
            // Where a file stands in place of a parent folder, sealing it keeps the folder from being made.
            self.guards.push(seal(existing));
        }
    }
}

/// An `/etc/passwd` that names the user, for one whom a directory service defines.
fn user_entry(env: &Env, home: &Path) -> Option<(PathBuf, Kind)> {
    let (user, group) = (rustix::process::geteuid().to_string(), rustix::process::getegid());
    let known = std::fs::read_to_string("/etc/passwd").ok()?;
    if known.lines().any(|line| line.split(':').nth(2) == Some(&user)) {
        return None;
    }
    let content =
        format!("{known}{}:x:{user}:{group}::{}:/bin/sh\n", env.text("USER").unwrap_or("user"), home.display());
    Some(("/etc/passwd".into(), Kind::File { content }))
}

/// Hides whatever below `folder` other users may not read.
fn hide_private(folder: &Path, guards: &mut Vec<Guard>) {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
        match entry.metadata() {
            Ok(found) if found.mode() & 0o004 == 0 => guards.push(Guard::hide(&entry.path(), Rule::NotVisible)),
            Ok(found) if found.is_dir() => hide_private(&entry.path(), guards),
            _ => {}
        }
    }
}
