//! Which paths of one workspace the host runs. `realm run` makes them read-only, as its settings format promises.
//!
//! The classifier knows names. This adds what only the disk can say: where the git folders are, what git's config
//! names, and where protected symlinks lead.

use super::git_folders::GitFolders;
use crate::policy::classify::{self, Base, RunBy, classify};
use crate::policy::paths::{self, PathRules};
use crate::policy::{host_run, resolve};
use crate::protocol::denial::Rule;
use crate::workspace::git::Setting;
use rustix::fs::FileType;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Installed packages ship editor settings that nothing runs.
const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];

fn is_package_folder(path: &Path) -> bool {
    PACKAGE_FOLDERS.iter().any(|name| path.ends_with(name))
}

pub fn is_in_package(path: &Path) -> bool {
    path.iter().any(|part| is_package_folder(part.as_ref()))
}

/// Whether `path` is in a package where no program on the host looks for settings. An agent host searches all of its
/// folder of commands or skills, whatever the folders in that are called.
pub fn is_in_unsearched_package(path: &Path) -> bool {
    let outermost = path.ancestors().filter(|part| is_package_folder(part)).last();
    outermost.is_some_and(|folder| {
        // opencode installs its own library there at each start, so what counts is where that `.opencode` lies.
        let place = folder.ancestors().nth(if folder.ends_with(".opencode/node_modules") { 2 } else { 0 });
        !place.is_some_and(host_run::is_settings_folder)
    })
}

/// A path that a protected symlink or git's config leads to, or a symlink on the way there.
pub struct Target {
    pub path: PathBuf,
    /// The path that the host opens to get there.
    pub reached_by: PathBuf,
    pub rule: Rule,
}

/// Every path here is absolute, since the repository may lie outside the workspace.
pub struct HostRunPaths {
    rules: Arc<PathRules>,
    workspace: PathBuf,
    repository: Option<PathBuf>,
    home: PathBuf,
    git_folders: GitFolders,
    /// The rule of every target so far. It only grows.
    targets: BTreeMap<PathBuf, Rule>,
    /// The targets that were added since the last `take_new_targets`.
    new_targets: Vec<Target>,
}

impl HostRunPaths {
    /// `repository` is the one outside `workspace` that it is a linked worktree or a submodule of.
    pub fn new(rules: Arc<PathRules>, workspace: &Path, repository: Option<&Path>, home: &Path) -> Self {
        Self {
            rules,
            workspace: workspace.into(),
            repository: repository.map(Path::to_owned),
            home: home.into(),
            git_folders: GitFolders::of(workspace, repository),
            targets: BTreeMap::new(),
            new_targets: Vec::new(),
        }
    }

    /// The targets found since the last call, less those that `allowWrite` names.
    pub fn take_new_targets(&mut self) -> Vec<Target> {
        self.new_targets.drain(..).filter(|target| !self.rules.allow_write.names(&target.path)).collect()
    }

    /// The workspace or the linked repository, whichever `path` lies below.
    pub fn tree_of(&self, path: &Path) -> Option<&Path> {
        let trees = [Some(&*self.workspace), self.repository.as_deref()];
        trees.into_iter().flatten().find(|tree| path.starts_with(tree) && path != *tree)
    }

    /// The rule that protects `path` itself. What lies below a protected folder is left to the caller.
    pub fn rule_for(&self, path: &Path, kind: FileType) -> Option<Rule> {
        if !self.rules.allow_git_config && self.is_run_by_git(path, kind) {
            return Some(Rule::GitConfig);
        }
        let rule = self.targets.get(path).copied();
        let rule = rule.or_else(|| self.is_run_by_tool(path, kind).then_some(Rule::Protected));
        rule.filter(|_| !self.rules.allow_write.names(path))
    }

    fn is_run_by_git(&self, path: &Path, kind: FileType) -> bool {
        let Some(parent) = path.parent() else { return false };
        let is_link = path.ends_with(".git") && kind != FileType::Directory;
        self.is_git_control(path)
            || (parent.ends_with("hooks") && self.is_git_control(parent))
            || (is_link && (parent == self.workspace || self.git_folders.is_submodule_link(path)))
    }

    fn is_git_control(&self, path: &Path) -> bool {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return false };
        classify(Base::GitFolder, name.as_ref()).run_by == Some(RunBy::Git) && self.git_folders.contains(parent)
    }

    fn is_run_by_tool(&self, path: &Path, kind: FileType) -> bool {
        let Some(tree) = self.tree_of(path) else { return false };
        let within = path.strip_prefix(tree).unwrap_or(path);
        let replaces_settings_folder =
            kind == FileType::Symlink && path.file_name().is_some_and(classify::is_settings_folder);
        (replaces_settings_folder || classify(Base::Tree, within).run_by == Some(RunBy::Tool))
            && !is_in_other_project(path, tree)
    }

    /// Adds git's config files, the files that they include and `core.hooksPath` to the targets.
    pub fn follow_git_settings(&mut self, settings: &[Setting]) {
        if self.rules.allow_git_config {
            return;
        }
        let mut named: Vec<PathBuf> = settings.iter().map(|setting| setting.file.clone()).collect();
        named.dedup();
        named.extend(settings.iter().filter_map(|setting| self.included_file(setting)));
        named.extend(settings.iter().filter_map(|setting| self.hooks_folder(setting)));
        self.follow_git_paths(named);
    }

    /// Adds paths that git reads settings or hooks from.
    pub fn follow_git_paths(&mut self, paths: Vec<PathBuf>) {
        for path in paths {
            self.add_targets(&path, links_and_end(&path), Rule::GitConfig);
        }
    }

    fn included_file(&self, setting: &Setting) -> Option<PathBuf> {
        let is_include = setting.key.starts_with("include") && setting.key.ends_with(".path");
        let base = setting.file.parent().filter(|_| is_include)?;
        Some(paths::absolute(&setting.value, base, &self.home))
    }

    /// The folder of hooks that `setting` names, if it is `core.hooksPath`.
    pub fn hooks_folder(&self, setting: &Setting) -> Option<PathBuf> {
        if setting.key != "core.hookspath" {
            return None;
        }
        let mut folder = paths::absolute(&setting.value, &self.workspace, &self.home);
        // Husky's hooks only call the scripts one folder up.
        if folder.ends_with(".husky/_") {
            folder.pop();
        }
        Some(folder)
    }

    /// Adds what the protected symlink at `link` leads to, under the link's own rule. For a link in place of a settings
    /// folder, only the settings in its target are added.
    pub fn follow_link(&mut self, link: &Path, rule: Rule) {
        let Some(name) = link.file_name().filter(|name| *name != ".git") else { return };
        let mut ends: Vec<PathBuf> = classify::tool_settings_in(name).map(|setting| link.join(setting)).collect();
        if ends.is_empty() {
            ends.push(link.into());
        }
        for end in ends {
            let mut paths = links_and_end(&end);
            paths.retain(|path| path != link);
            self.add_targets(&end, paths, rule);
        }
    }

    fn add_targets(&mut self, reached_by: &Path, paths: Vec<PathBuf>, rule: Rule) {
        // Protecting the workspace or a folder above it would make every file read-only.
        for path in paths.into_iter().filter(|path| !self.workspace.starts_with(path)) {
            if self.targets.insert(path.clone(), rule).is_none() {
                self.new_targets.push(Target { path, reached_by: reached_by.into(), rule });
            }
        }
    }
}

/// Whether `path` is in an installed package or a nested repository below `tree`.
fn is_in_other_project(path: &Path, tree: &Path) -> bool {
    path.ancestors().skip(1).take_while(|folder| *folder != tree).any(|folder| {
        // A `.git` made in `.claude` must not lift the protection of the settings beside it.
        let is_settings_folder = folder.file_name().is_some_and(classify::is_settings_folder);
        is_package_folder(folder) || (!is_settings_folder && folder.join(".git").exists())
    })
}

/// Each symlink on the way to `path`, and the real path at which they end.
fn links_and_end(path: &Path) -> Vec<PathBuf> {
    let Some(resolved) = resolve::resolve(path, &[]) else { return Vec::new() };
    resolved.links.into_iter().map(|(link, _)| link).chain([resolved.path]).collect()
}
