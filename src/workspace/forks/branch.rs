//! The workspace's side of `realm apply --branch`: it takes in a pack that git has written inside the fork, and moves a branch.

use crate::policy::host_run;
use crate::protocol::fork::{BranchRequest, BranchUpdate};
use crate::protocol::ids::CallId;
use crate::protocol::limits::LISTED_COMMITS;
use crate::protocol::text::{printable, shell_word, shorten};
use crate::protocol::{Code, Result};
use crate::workspace::git::Git;
use crate::workspace::open::Workspace;
use crate::workspace::tool_calls;
use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

struct Repository {
    git: Git,
    top: PathBuf,
}

pub fn update(workspace: &mut Workspace, id: CallId, request: &BranchRequest, pack: File) -> Result<BranchUpdate> {
    let repository = Repository { git: workspace.rules().git.clone(), top: workspace.config().path.clone() };
    let BranchRequest { name, branch, commit } = request;
    if commit.is_empty() || !commit.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(Code::SchemaInvalid.with(format_args!("git in the fork {name} named no commit")));
    }
    let full_name = repository.free_branch(branch)?;
    // The commits are an agent's, so a later switch to them must not pass for one between the user's own.
    tool_calls::as_tool(workspace, id, format!("apply {name} --branch {branch}"), |_| {
        repository.git.run(&repository.top, &["index-pack", "--strict", "--stdin"], Some(pack))?;
        repository.run(&["rev-list", "--objects", "--quiet", &format!("{commit}^{{commit}}"), "--not", "--all"])?;
        let before = repository.run(&["rev-parse", "--verify", "--quiet", &full_name]).unwrap_or_default();
        if !before.is_empty() && repository.run(&["merge-base", "--is-ancestor", &before, commit]).is_err() {
            let error = Code::BranchConflict.with(format_args!("{branch} has commits that the fork {name} lacks"));
            return Err(error.fix("name another branch, and merge the two with git"));
        }
        let update = repository.describe(request, if before.is_empty() { "HEAD" } else { &before });
        repository.run(&["update-ref", "-m", &format!("realm apply {name}"), &full_name, commit, &before])?;
        Ok(update)
    })
}

impl Repository {
    fn run(&self, arguments: &[&str]) -> Result<String> {
        self.git.run(&self.top, arguments, None).map(|output| output.trim_end().into())
    }

    /// The full name of `branch`, if it can be moved without touching a work tree.
    fn free_branch(&self, branch: &str) -> Result<String> {
        if !self.top.join(".git").exists() {
            return Err(Code::NotFound.with("the workspace has no git repository").fix("leave out --branch"));
        }
        let full_name = format!("refs/heads/{branch}");
        if branch.starts_with('-') || branch == "HEAD" || self.run(&["check-ref-format", &full_name]).is_err() {
            return Err(Code::SchemaInvalid.with(format_args!("`{}` cannot be a branch's name", shorten(branch, 80))));
        }
        if self
            .run(&["worktree", "list", "--porcelain"])?
            .lines()
            .any(|line| line.strip_prefix("branch ") == Some(&full_name))
        {
            let error = Code::BranchConflict.with(format_args!("{branch} is checked out"));
            return Err(error
                .fix(format_args!("name another branch, and then merge that into {} with git", shell_word(branch))));
        }
        Ok(full_name)
    }

    /// What the request's commit has that `known` lacks.
    fn describe(&self, BranchRequest { branch, commit, .. }: &BranchRequest, known: &str) -> BranchUpdate {
        let (limit, known) = (format!("--max-count={LISTED_COMMITS}"), format!("^{known}"));
        let log = |format: &[&str]| {
            let words = [&["log", "--ignore-missing", "--no-show-signature", &limit, commit, &known], format].concat();
            self.run(&words).unwrap_or_default()
        };
        // Each change is a field with its modes and objects, and then one with its path.
        let changed = log(&["--format=", "--raw", "--no-renames", "-m", "-z"]);
        let fields: Vec<&str> = changed.split('\0').collect();
        let paths = |is_chosen: fn(&str, &str) -> bool| {
            let chosen = fields.as_chunks().0.iter().filter(|[modes, path]| is_chosen(modes, path));
            BTreeSet::from_iter(chosen.map(|[_, path]| path.to_string())).into_iter().collect()
        };
        BranchUpdate {
            branch: branch.clone(),
            commit: commit.clone(),
            commits: log(&["--format=%h %s"]).lines().map(printable).collect(),
            submodules: paths(|modes, _| modes.split(' ').nth(1) == Some("160000")),
            run_by_host: paths(|_, path| host_run::rule_for(Path::new(path)).is_some()),
        }
    }
}
