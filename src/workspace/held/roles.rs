//! Which paths of a workspace the host runs, and in what way.
//!
//! The tables in `policy` know names. This adds what only the disk can say: where the git folders and work trees are,
//! what git's settings name, and where guarded symlinks lead.

use crate::policy::git::{Check, GitFile, git_file};
use crate::policy::host_run::{self, HostRunRule};
use crate::policy::paths::{self, PathRules};
use crate::policy::resolve;
use crate::policy::view::View;
use crate::protocol::denial::Rule;
use crate::workspace::git::Setting;
use crate::workspace::guards::is_in_unsearched_package;
use crate::workspace::guards::quarantine::ASIDE_PREFIX;
use rustix::fs::FileType;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// How many symlinks in a row a path's role is followed through.
const MAX_HOPS: usize = 8;

#[derive(Clone, Copy)]
pub enum Role {
    /// An editor, direnv or an agent host runs it.
    Tool(&'static HostRunRule),
    /// Git's settings include it, or name its folder as that of the hooks.
    NamedByGit,
    /// A symlink that changes where the host finds a guarded file.
    Link(Rule),
    /// A `.git` that is not a folder.
    GitLink,
    /// `HEAD`, which makes a folder a repository.
    Head(GitFile),
    Git(GitFile),
    /// Git's index, which is too large and changes too often for its versions to be kept.
    Index,
    /// The policy lets commands change it. Its versions are kept all the same, for a `realm run` under other rules.
    Allowed,
}

impl Role {
    pub fn rule(self) -> Rule {
        match self {
            Self::Tool(_) | Self::Allowed => Rule::Protected,
            Self::Link(rule) => rule,
            Self::NamedByGit | Self::GitLink | Self::Head(_) | Self::Git(_) | Self::Index => Rule::GitConfig,
        }
    }

    /// Whether any change to the file may pass, at least for now.
    fn is_lenient(self) -> bool {
        matches!(self, Self::Allowed) || self.is_for_hook_manager()
    }

    /// Whether the file is run only once the host's git has a hook.
    pub fn is_for_hook_manager(self) -> bool {
        matches!(self, Self::Tool(rule) if rule.needs_git_hook())
    }

    /// Whether a commit may hold the file.
    pub fn is_in_work_tree(self) -> bool {
        matches!(self, Self::Tool(_) | Self::NamedByGit | Self::Link(_))
    }
}

/// How the host comes to read a path that no table lists.
#[derive(Clone)]
enum Target {
    NamedByGit,
    /// It opens this other path, and a symlink leads it here.
    ReachedBy(PathBuf),
}

/// Every path here is absolute, since the repository may lie outside the workspace.
#[derive(Clone)]
pub struct Roles {
    rules: Arc<PathRules>,
    pub workspace: PathBuf,
    /// The repository outside the workspace that it is a linked worktree or a submodule of.
    pub repository: Option<PathBuf>,
    pub git_folders: BTreeSet<PathBuf>,
    /// The folders that have a `.git`.
    pub work_trees: BTreeSet<PathBuf>,
    targets: BTreeMap<PathBuf, Target>,
    /// The paths on the way to a target or a git folder, where a new symlink would lead the host elsewhere.
    no_symlinks: BTreeMap<PathBuf, Rule>,
    /// Each relative `core.hooksPath`. Git looks for it in every work tree.
    hook_folders: BTreeSet<PathBuf>,
    /// Git's settings name a folder of hooks, or the user has just accepted a hook.
    pub has_hooks_path: bool,
}

impl Roles {
    pub fn new(rules: Arc<PathRules>, workspace: &Path, repository: Option<&Path>) -> Self {
        Self {
            rules,
            workspace: workspace.into(),
            repository: repository.map(Path::to_owned),
            git_folders: repository.map(Path::to_owned).into_iter().collect(),
            work_trees: BTreeSet::new(),
            targets: BTreeMap::new(),
            no_symlinks: BTreeMap::new(),
            hook_folders: BTreeSet::new(),
            has_hooks_path: false,
        }
    }

    pub fn view(&self) -> &View {
        &self.rules.view
    }

    pub fn set_rules(&mut self, rules: Arc<PathRules>) {
        self.rules = rules;
    }

    pub fn guards_git(&self) -> bool {
        !self.rules.allow_git_config
    }

    /// Whether the policy keeps commands from writing `path` at all.
    pub fn is_denied(&self, path: &Path) -> bool {
        self.rules.deny_write.covers(path)
    }

    pub fn is_in_a_tree(&self, path: &Path) -> bool {
        [&self.workspace].into_iter().chain(&self.repository).any(|tree| path.starts_with(tree))
    }

    /// The nearest git folder above `path`.
    pub fn git_folder_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().skip(1).find(|folder| self.git_folders.contains(*folder))
    }

    /// The nearest work tree above `path`.
    pub fn work_tree_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().skip(1).find(|folder| self.work_trees.contains(*folder))
    }

    /// Whether the git folder is where one is expected. Any other may be an ordinary folder, dressed up as one.
    pub fn is_usual_git_folder(&self, folder: &Path) -> bool {
        let is_named_so = folder != self.workspace && folder.as_os_str().as_encoded_bytes().ends_with(b".git");
        is_named_so
            || self.repository.as_deref() == Some(folder)
            || self.is_below("modules", folder)
            || self.is_below("worktrees", folder)
    }

    /// Whether `folder` lies below the folder `name` of a git folder.
    pub fn is_below(&self, name: &str, folder: &Path) -> bool {
        self.git_folder_of(folder).is_some_and(|outer| folder.starts_with(outer.join(name)))
    }

    /// Whether the files directly in `folder` have a role only by their names.
    pub fn is_ordinary_folder(&self, folder: &Path) -> bool {
        let is_special = |part: &Path| self.git_folders.contains(part) || self.targets.contains_key(part);
        let mut later_targets = self.targets.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
        !folder.ancestors().any(is_special) && !later_targets.next().is_some_and(|(path, _)| path.starts_with(folder))
    }

    /// The role of something of `kind` at `path`. A folder has none.
    pub fn role(&self, path: &Path, kind: FileType) -> Option<Role> {
        let name = path.file_name()?.as_encoded_bytes();
        // No program runs a file of this name, but one could follow a symlink of any name.
        let is_moved_aside =
            name.starts_with(ASIDE_PREFIX.as_bytes()) && name.ends_with(b".lock") && kind != FileType::Symlink;
        if kind == FileType::Directory || is_moved_aside {
            return None;
        }
        self.role_within(path, kind, MAX_HOPS)
    }

    fn role_within(&self, path: &Path, kind: FileType, hops: usize) -> Option<Role> {
        match self.git_role(path, kind) {
            Some(role) if self.guards_git() => return Some(role),
            Some(Role::Index) => return None,
            Some(_) => return Some(Role::Allowed),
            None => {}
        }
        let within = path.strip_prefix(&self.workspace).unwrap_or(path);
        let is_lifted = |part: &Path| {
            self.rules.allow_write.names(&self.workspace.join(part))
                && (part == within || host_run::is_settings_folder(part) || self.is_target(&self.workspace.join(part)))
        };
        let role = match self.target_role(path, kind, hops) {
            // A symlink from a place that is guarded less does not lift a file's own rule.
            Some(role) if role.is_lenient() => self.tool_role(path, kind).unwrap_or(role),
            Some(role) => role,
            None => self.tool_role(path, kind)?,
        };
        let is_allowed = within.ancestors().any(is_lifted) || (role.rule() == Rule::GitConfig && !self.guards_git());
        Some(if is_allowed { Role::Allowed } else { role })
    }

    fn is_target(&self, path: &Path) -> bool {
        self.targets.contains_key(path)
    }

    fn git_role(&self, path: &Path, kind: FileType) -> Option<Role> {
        if path.ends_with(".git") {
            return Some(Role::GitLink);
        }
        let folder = self.git_folder_of(path)?;
        let within = path.strip_prefix(folder).ok()?;
        match git_file(within) {
            GitFile::Foreign if !self.is_usual_git_folder(folder) && kind != FileType::Symlink => None,
            file if within == Path::new("HEAD") => Some(Role::Head(file)),
            GitFile::Shared | GitFile::Foreign if kind == FileType::Symlink => Some(Role::Link(Rule::GitConfig)),
            GitFile::Shared => None,
            GitFile::Checked(Check::Index) => Some(Role::Index),
            file => Some(Role::Git(file)),
        }
    }

    fn target_role(&self, path: &Path, kind: FileType, hops: usize) -> Option<Role> {
        let role_by = |part: &Path| match self.targets.get(part)? {
            Target::NamedByGit => Some(Role::NamedByGit),
            Target::ReachedBy(opened) => {
                let opened: PathBuf = opened.components().chain(path.strip_prefix(part).ok()?.components()).collect();
                // Git's checks go by a file's place in its git folder, which this one does not have.
                self.role_within(&opened, kind, hops.checked_sub(1)?).map(|role| {
                    if role.is_in_work_tree() || matches!(role, Role::Allowed) { role } else { Role::NamedByGit }
                })
            }
        };
        let on_the_way =
            || self.no_symlinks.get(path).filter(|_| kind == FileType::Symlink).map(|rule| Role::Link(*rule));
        path.ancestors().find_map(role_by).or_else(on_the_way)
    }

    fn tool_role(&self, path: &Path, kind: FileType) -> Option<Role> {
        let within = path.strip_prefix(&self.workspace).ok()?;
        let is_link = || kind == FileType::Symlink && host_run::is_settings_folder(within);
        let role =
            host_run::rule_for(within).map(Role::Tool).or_else(|| is_link().then_some(Role::Link(Rule::Protected)));
        role.filter(|_| !is_in_unsearched_package(within))
    }

    /// Guards what the symlink at `link` leads to. Returns that path, if it was not guarded before.
    pub fn follow_link(&mut self, link: &Path, rule: Rule) -> Option<PathBuf> {
        self.add_target(link, Target::ReachedBy(link.into()), rule)
    }

    /// Guards the files that `settings` come from and include, and the folder of hooks that they name. Returns the paths
    /// that were not guarded before.
    pub fn follow_git_settings(&mut self, settings: &[Setting], home: &Path) -> Vec<PathBuf> {
        let mut named = BTreeSet::new();
        for Setting { file, key, value, .. } in settings {
            named.extend(self.git_folder_of(file).is_none().then(|| file.clone()));
            if key.starts_with("include") && key.ends_with(".path") {
                named.extend(file.parent().map(|base| paths::absolute(value, base, home)));
            } else if key == "core.hookspath" {
                self.has_hooks_path = true;
                // Husky's hooks only call the scripts one folder up.
                let folder = value.strip_suffix(".husky/_").map_or(value.clone(), |above| format!("{above}.husky"));
                match folder.starts_with(['/', '~']) {
                    true => named.insert(paths::absolute(&folder, home, home)),
                    false => self.hook_folders.insert(folder.into()),
                };
            }
        }
        named.extend(self.work_trees.iter().flat_map(|top| self.hook_folders_of(top)));
        named.iter().filter_map(|path| self.add_target(path, Target::NamedByGit, Rule::GitConfig)).collect()
    }

    /// Returns the folders of hooks that git will look for in it, if they were not guarded before.
    pub fn add_work_tree(&mut self, top: &Path) -> Vec<PathBuf> {
        self.work_trees.insert(top.into());
        let folders = self.hook_folders_of(top);
        folders.iter().filter_map(|path| self.add_target(path, Target::NamedByGit, Rule::GitConfig)).collect()
    }

    fn hook_folders_of(&self, top: &Path) -> Vec<PathBuf> {
        self.hook_folders.iter().map(|folder| top.join(folder)).collect()
    }

    /// Keeps a symlink from taking the place of `path`, or of a folder above it.
    pub fn forbid_symlinks_to(&mut self, path: &Path, rule: Rule) {
        for part in path.ancestors().take_while(|part| self.is_in_a_tree(part)).collect::<Vec<_>>() {
            self.no_symlinks.entry(part.into()).or_insert(rule);
        }
    }

    /// Guarding the workspace itself would hold every change in it.
    pub fn can_guard(&self, target: &Path) -> bool {
        self.is_in_a_tree(target) && !self.workspace.starts_with(target)
    }

    fn add_target(&mut self, opened: &Path, target: Target, rule: Rule) -> Option<PathBuf> {
        let resolved = resolve::resolve(opened, &[])?;
        for path in resolved.links.iter().map(|(link, _)| link).chain([&resolved.path]) {
            self.forbid_symlinks_to(path, rule);
        }
        let is_new = self.can_guard(&resolved.path)
            && match self.targets.get(&resolved.path) {
                Some(Target::ReachedBy(_)) => matches!(target, Target::NamedByGit),
                Some(Target::NamedByGit) => false,
                None => true,
            };
        is_new.then(|| {
            self.targets.insert(resolved.path.clone(), target);
            resolved.path
        })
    }
}
