//! Which paths are kept from being written, and what happens to one that appears from inside.

use super::quarantine;
use crate::policy::builtin::{self, GIT_CONTROLS};
use crate::policy::paths::{self, PathRules};
use crate::policy::resolve;
use crate::protocol::Result;
use crate::protocol::denial::{Denial, Evidence, Rule};
use crate::protocol::guard::{Action, Guard};
use crate::protocol::text::{OsText, timestamp};
use crate::services::state_file;
use crate::workspace::changes::{self, ChangedPaths, Scan, ScanEntry, WatchedTree};
use crate::workspace::git::{self, Git, Setting};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Installed packages ship editor settings that nothing runs.
const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];
/// Keys that make git run nothing, by section and name. `*` is any name.
const HARMLESS_GIT_KEYS: [(&str, &[&str]); 11] = [
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "bare",
            "logallrefupdates",
            "symlinks",
            "ignorecase",
            "autocrlf",
            "eol",
        ],
    ),
    ("user", &["name", "email"]),
    ("remote", &["url", "fetch", "tagopt"]),
    ("submodule", &["url", "active"]),
    ("commit", &["gpgsign"]),
    ("gc", &["auto"]),
    ("branch", &["remote", "merge", "rebase"]),
    ("extensions", &["*"]),
    ("init", &["defaultbranch"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
];

/// Who may have made the changes under review.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Host,
    /// Something was running in the sandbox.
    MaybeInside,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    sealed: BTreeSet<OsText>,
}

/// Every path here is absolute, since a repository may lie outside the workspace.
pub struct Protected {
    rules: Arc<PathRules>,
    git: Git,
    home: PathBuf,
    state: PathBuf,
    git_folders: Vec<PathBuf>,
    /// Paths that a protected symlink or git's config leads to.
    implied: BTreeMap<PathBuf, Rule>,
    sealed: BTreeMap<PathBuf, Guard>,
    pinned: BTreeMap<PathBuf, Guard>,
    /// What was sealed when Realm last looked, in this session or the one before.
    known: BTreeSet<OsText>,
    /// The trees that have had their first review.
    reviewed: BTreeSet<PathBuf>,
}

impl Protected {
    pub fn open(rules: Arc<PathRules>, git: Git, home: &Path, state: &Path, repository: Option<&Path>) -> Result<Self> {
        let dot_git = rules.workspace.join(".git");
        let inside = git::link_target(&dot_git).or_else(|| dot_git.canonicalize().ok());
        let git_folders = [Some(dot_git), repository.map(Path::to_owned), inside].into_iter().flatten().collect();
        let memory: Memory = state_file::load_or_rebuild(&state.join("sealed.json"))?.unwrap_or_default();
        let (implied, sealed, pinned, reviewed) = Default::default();
        Ok(Self {
            rules,
            git,
            home: home.into(),
            state: state.into(),
            git_folders,
            implied,
            sealed,
            pinned,
            known: memory.sealed,
            reviewed,
        })
    }

    pub fn guards(&self) -> impl Iterator<Item = &Guard> + Clone {
        self.sealed.values().chain(self.pinned.values())
    }

    /// The seals that a change to `scopes` may have knocked off.
    pub fn guards_in<'a>(
        &'a self,
        tree: &'a WatchedTree,
        scopes: &'a ChangedPaths,
    ) -> impl Iterator<Item = Guard> + 'a {
        self.sealed.iter().filter(|(path, _)| is_in(tree, scopes, path)).map(|(_, guard)| guard.clone())
    }

    /// The rule that keeps `path` from being written or created, and the path that the rule is about.
    pub fn forbids<'a>(&self, path: &'a Path) -> Option<(Rule, &'a Path)> {
        let rule_at = |part: &'a Path| {
            let kind = if part == path { FileType::RegularFile } else { FileType::Directory };
            Some((self.sealed.get(part).map(|guard| guard.rule).or_else(|| self.classify(part, kind))?, part))
        };
        path.ancestors().filter_map(rule_at).last()
    }

    /// Takes note of the hooks folder and the included files that git's settings name.
    pub fn follow_git_settings(&mut self, settings: &[Setting]) {
        for setting in settings.iter().filter(|_| !self.rules.allow_git_config) {
            let is_include = setting.key.starts_with("include") && setting.key.ends_with(".path");
            let base = if is_include {
                setting.file.parent()
            } else {
                (setting.key == "core.hookspath").then_some(&*self.rules.workspace)
            };
            let named = base.map(|base| paths::absolute(&setting.value, base, &self.home));
            // Husky's hooks only call the scripts one folder up.
            let named = named.map(|path| if path.ends_with(".husky/_") { path.with_file_name("") } else { path });
            let implied: Vec<PathBuf> = named.iter().chain([&setting.file]).flat_map(|path| chain_of(path)).collect();
            self.implied.extend(
                implied
                    .into_iter()
                    .filter(|path| !self.rules.workspace.starts_with(path))
                    .map(|path| (path, Rule::GitConfig)),
            );
        }
    }

    fn is_git_folder(&self, folder: &Path) -> bool {
        self.git_folders.iter().filter_map(|top| folder.strip_prefix(top).ok()).any(|rest| {
            rest.as_os_str().is_empty()
                || rest.parent() == Some(Path::new("worktrees"))
                || (rest.starts_with("modules") && folder.join("HEAD").is_file() && folder.join("objects").is_dir())
        })
    }

    fn is_hooks_folder(&self, folder: &Path) -> bool {
        folder.ends_with("hooks") && folder.parent().is_some_and(|parent| self.is_git_folder(parent))
    }

    fn classify(&self, path: &Path, kind: FileType) -> Option<Rule> {
        let (parent, name) = (path.parent()?, path.file_name()?);
        if self.rules.deny_write.names(path) {
            return Some(Rule::DenyWrite);
        }
        if !self.rules.allow_git_config {
            let is_link = name == ".git" && kind != FileType::Directory;
            let leads_to_submodule = || {
                git::link_target(path)
                    .is_some_and(|target| self.is_git_folder(&target) && !target.join("commondir").exists())
            };
            if (GIT_CONTROLS.iter().any(|control| name == *control) && self.is_git_folder(parent))
                || self.is_hooks_folder(parent)
                || (is_link && (parent == self.rules.workspace || leads_to_submodule()))
            {
                return Some(Rule::GitConfig);
            }
        }
        let is_swapped_parent = kind == FileType::Symlink && builtin::protected_children(name).next().is_some();
        let is_listed = (is_swapped_parent || builtin::is_protected(path)) && !self.is_in_other_project(parent);
        let rule = self.implied.get(path).copied().or(is_listed.then_some(Rule::Protected))?;
        (!self.rules.allow_write.names(path)).then_some(rule)
    }

    fn is_in_other_project(&self, folder: &Path) -> bool {
        folder.ancestors().take_while(|part| *part != self.rules.workspace).any(|part| {
            let is_settings_folder =
                part.file_name().is_some_and(|name| builtin::protected_children(name).next().is_some());
            PACKAGE_FOLDERS.iter().any(|name| part.ends_with(name))
                || (!is_settings_folder && part.join(".git").exists())
        })
    }

    /// Rules out most of a tree's paths without building their absolute form.
    fn may_matter(&self, tree: &WatchedTree, found: &ScanEntry, implied: &[PathBuf]) -> bool {
        let bytes = found.path.as_os_str().as_bytes();
        let is_dotted = builtin::has_dotted_part(&found.path);
        let in_git_folder = || {
            self.git_folders.iter().any(|top| top.strip_prefix(&tree.path).is_ok_and(|top| found.path.starts_with(top)))
        };
        (is_dotted && !bytes.starts_with(b".git/objects/"))
            || !self.rules.deny_write.is_empty()
            || implied.iter().any(|path| path.as_os_str() == found.path.as_os_str())
            || (self.git_folders.iter().any(|top| top.as_os_str() != self.git_folders[0].as_os_str())
                && in_git_folder())
    }

    /// Brings the set up to date. Returns the guards to place, and what was moved aside.
    pub fn review(&mut self, tree: &WatchedTree, scan: &Scan, origin: Origin) -> Result<(Vec<Guard>, Vec<Denial>)> {
        let is_first = self.reviewed.insert(tree.path.clone());
        self.sealed.retain(|path, _| !is_in(tree, &scan.scopes, path));
        self.pinned
            .retain(|path, _| path.strip_prefix(&tree.path).map_or(true, |path| !is_replaced(&scan.scopes, path)));
        let implied: Vec<PathBuf> =
            self.implied.keys().filter_map(|path| Some(path.strip_prefix(&tree.path).ok()?.into())).collect();
        let implied_before = self.implied.clone();
        let (mut guards, mut denials) = (Vec::new(), Vec::new());
        for found in &scan.found {
            if !self.may_matter(tree, found, &implied) {
                continue;
            }
            let path = tree.path.join(&found.path);
            if let Some(above) = path.ancestors().skip(1).find_map(|parent| self.sealed.get(parent)) {
                self.follow_link(&path, found.kind, above.rule);
                continue;
            }
            let Some(rule) = self.classify(&path, found.kind) else { continue };
            // After a crash the policy may have changed too, and its own paths are then not newcomers.
            let is_newcomer = origin == Origin::MaybeInside
                && !self.known.contains(&(&path).into())
                && !(is_first && rule == Rule::DenyWrite);
            if is_newcomer && rule == Rule::GitConfig && self.is_harmless(tree, found, &path) {
                continue;
            }
            if is_newcomer {
                let (denial, is_gone) = self.move_aside(tree, found, rule);
                denials.extend(denial);
                if is_gone {
                    continue;
                }
            } else if !is_first && rule == Rule::GitConfig && path.ends_with("config") {
                self.follow_git_settings(&self.git.settings(&self.rules.workspace));
            }
            self.follow_link(&path, found.kind, rule);
            self.seal(tree, path, rule, &mut guards);
        }
        let newly_implied: Vec<_> = self
            .implied
            .iter()
            .filter(|(path, _)| !implied_before.contains_key(*path))
            .map(|(path, rule)| (path.clone(), *rule))
            .collect();
        for (path, rule) in newly_implied {
            if path.strip_prefix(&tree.path).is_ok_and(|inner| tree.root.stat(inner).is_ok())
                && !self.rules.allow_write.names(&path)
            {
                self.seal(tree, path, rule, &mut guards);
            }
        }
        let mut known: BTreeSet<OsText> = self.sealed.keys().map(OsText::from).collect();
        known.extend(self.known.iter().filter(|path| !path.path().starts_with(&tree.path)).cloned());
        if known != self.known {
            state_file::save(&self.state.join("sealed.json"), Memory { sealed: known.clone() })?;
            self.known = known;
        }
        Ok((guards, denials))
    }

    fn seal(&mut self, tree: &WatchedTree, path: PathBuf, rule: Rule, guards: &mut Vec<Guard>) {
        let guard = Guard::new(&path, Action::Seal, rule);
        for pin in guard.parent_pins(&tree.path) {
            if self.pinned.insert(pin.path.path().into(), pin.clone()).is_none() {
                guards.push(pin);
            }
        }
        guards.push(guard.clone());
        self.sealed.insert(path, guard);
    }

    fn follow_link(&mut self, path: &Path, kind: FileType, rule: Rule) {
        if kind == FileType::Symlink && !path.ends_with(".git") {
            let children: Vec<&str> = path.file_name().into_iter().flat_map(builtin::protected_children).collect();
            let ends = if children.is_empty() {
                vec![path.to_owned()]
            } else {
                children.iter().map(|child| path.join(child)).collect()
            };
            let targets = ends
                .iter()
                .flat_map(|end| chain_of(end))
                .filter(|target| target != path && !self.rules.workspace.starts_with(target));
            self.implied.extend(targets.map(|target| (target, rule)));
        }
    }

    /// Whether a git file made inside is what `git init`, `git worktree add` or `git submodule` would make.
    /// Such a file stays writable, and is judged again at each change.
    fn is_harmless(&self, tree: &WatchedTree, found: &ScanEntry, path: &Path) -> bool {
        let content = || tree.root.read(&found.path, 1 << 20).ok();
        let in_module = path.iter().any(|part| part == "modules");
        let is_harmless_key = |key: &String| {
            let (section, name) =
                (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default());
            let listed =
                |(known, names): &(&str, &[&str])| *known == section && (names.contains(&name) || names.contains(&"*"));
            HARMLESS_GIT_KEYS.iter().any(listed) || (in_module && key == "core.worktree")
        };
        if self.implied.contains_key(path) && !path.parent().is_some_and(|parent| self.is_git_folder(parent)) {
            return false;
        }
        match (found.kind, path.file_name().and_then(|name| name.to_str())) {
            (FileType::Directory, Some("hooks")) => true,
            (FileType::RegularFile, Some("config" | "config.worktree")) => {
                content().and_then(|text| self.git.keys_in(&text)).is_some_and(|keys| keys.iter().all(is_harmless_key))
            }
            (FileType::RegularFile, Some("commondir")) => {
                path.ancestors().nth(2).is_some_and(|above| above.ends_with("worktrees"))
                    && content().as_deref() == Some(b"../..\n")
            }
            (FileType::RegularFile, Some(".git")) => path.parent() != Some(&self.rules.workspace),
            (FileType::RegularFile, Some(name)) => name.ends_with(".sample"),
            _ => false,
        }
    }

    /// Returns the report, and whether the path has gone.
    fn move_aside(&self, tree: &WatchedTree, found: &ScanEntry, rule: Rule) -> (Option<Denial>, bool) {
        let place = self.state.join("quarantine").join(timestamp(std::time::SystemTime::now())).join(&found.path);
        let (outcome, is_gone) = match quarantine::move_aside(&tree.root, &found.path, &place) {
            Ok(()) => (format!("it was moved to {}", place.display()), true),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return (None, true),
            Err(_) => ("it could NOT be moved aside, so check it by hand".into(), false),
        };
        let mut denial = Denial::of_path(rule, &tree.path.join(&found.path), &self.rules.workspace, Evidence::Observed);
        denial.reason = format!("{}, and appeared while the realm was running a command; {outcome}", denial.reason);
        (Some(denial), is_gone)
    }
}

/// Rewrites the sealed paths that the state folder `state` lists, after its workspace was renamed from `from` to `to`.
pub fn relocate(state: &Path, from: &Path, to: &Path) -> Result<()> {
    let file = state.join("sealed.json");
    let Some(Memory { sealed }) = state_file::load_or_rebuild(&file)? else { return Ok(()) };
    let moved = |path: OsText| path.path().strip_prefix(from).map(|rest| OsText::from(&to.join(rest))).unwrap_or(path);
    state_file::save(&file, Memory { sealed: sealed.into_iter().map(moved).collect() })
}

fn is_in(tree: &WatchedTree, scopes: &ChangedPaths, path: &Path) -> bool {
    path.strip_prefix(&tree.path).is_ok_and(|path| changes::covers(scopes, path))
}

/// Whether the folder at `path` may be another one by now. A walk of the whole tree says nothing of the kind.
fn is_replaced(scopes: &ChangedPaths, path: &Path) -> bool {
    path.ancestors().any(|part| !part.as_os_str().is_empty() && scopes.get(part) == Some(&true))
}

/// Each symlink on the way to `path`, and where they end.
fn chain_of(path: &Path) -> Vec<PathBuf> {
    let resolved = resolve::resolve(path, &[]);
    resolved.into_iter().flat_map(|found| found.links.into_iter().map(|(link, _)| link).chain([found.path])).collect()
}
