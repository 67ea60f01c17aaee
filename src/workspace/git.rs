//! What Realm needs to know from git on the host, asked in ways that run nothing that a repository names.

use super::fork::Fork;
use super::fork_git_folder::{self, ForkGitFolder};
use super::git_config_files;
use crate::policy::git::Entry;
use crate::policy::programs::trusted_program;
use crate::policy::resolve;
use crate::protocol::Code;
use crate::protocol::control::Env;
use crate::protocol::error::{Context, plain};
use crate::protocol::limits::FILE_WORK;
use crate::protocol::text::shorten;
use crate::sys::dir::{self, Dir, unrooted};
use crate::sys::{best_effort, subprocess};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(20);
/// For reading what an agent may have made into a pipe, which git would wait on for ever.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);
const OUTPUT_LIMIT: usize = 256 << 20;
/// A fork's config and the files in the fork that it includes.
const FORK_CONFIG_FILES: usize = 64;
const PASSED: [&str; 5] = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

#[derive(Clone)]
pub struct Setting {
    /// `system`, `global`, `local` or `worktree`.
    pub scope: String,
    pub file: PathBuf,
    /// Section and name in lower case, with any subsection between them.
    pub key: String,
    pub value: String,
}

pub struct Ref {
    pub name: String,
    /// For a tag, what it leads to.
    pub object: String,
}

#[derive(Clone)]
pub struct Git {
    program: Option<PathBuf>,
    env: Env,
    /// Set if the repositories that it is asked about are in this fork.
    fork: Option<Fork>,
}

impl Git {
    pub fn find(env: &Env, untrusted: &[PathBuf]) -> Self {
        let passed = env.0.iter().filter(|(name, _)| PASSED.iter().any(|passed| name.0 == *passed));
        Self { program: trusted_program("git", env, untrusted), env: Env(passed.cloned().collect()), fork: None }
    }

    /// The same git, for the repositories in `fork`. It runs in none of them, and reads the settings of none.
    pub fn in_fork(self, fork: &Fork) -> Self {
        Self { fork: Some(fork.clone()), ..self }
    }

    /// Calls `run` with a command for the repository around `folder`.
    fn in_repository<T>(&self, folder: &Path, run: impl FnOnce(&mut Command) -> Option<T>) -> Option<T> {
        let mut command = self.command(folder)?;
        let Some(fork) = &self.fork else { return run(&mut command) };
        let own = ForkGitFolder::make(&fork.view(), &fork.folder, folder)?;
        run(command.env("GIT_DIR", &own.path).env("GIT_WORK_TREE", &own.work_tree))
    }

    fn command(&self, folder: &Path) -> Option<Command> {
        let mut command = Command::new(self.program.as_ref()?);
        command.env_clear().envs(self.env.0.iter().map(|(name, value)| (&name.0, &value.0)));
        command.envs([("GIT_ALLOW_PROTOCOL", "none"), ("GIT_NO_LAZY_FETCH", "1"), ("GIT_OPTIONAL_LOCKS", "0")]);
        // A version manager's shim would obey the settings of the folder that it starts in. The daemon is in `/` already,
        // and so saves the copy of its memory that `current_dir` costs a static program.
        if !std::env::current_dir().is_ok_and(|own| own == Path::new("/")) {
            command.current_dir("/");
        }
        // Git enters the folder itself. On a stalled mount, a `chdir` between fork and exec would hang while the child
        // still holds every descriptor of the daemon's.
        command.arg("-C").arg(folder);
        command.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]);
        Some(command)
    }

    /// The output of a command that succeeded.
    pub fn output_of(&self, folder: &Path, arguments: &[&str], input: &[u8]) -> Option<Vec<u8>> {
        self.in_repository(folder, |command| output_within(command.args(arguments), input, TIMEOUT))
    }

    /// For a command that the user has asked for, and that may take long. The error has git's complaint.
    pub fn run(&self, folder: &Path, arguments: &[&str], input: Option<File>) -> crate::protocol::Result<String> {
        let what = format!("run git {}", arguments.first().unwrap_or(&""));
        let mut command = self.command(folder).ok_or_else(|| Code::NotFound.with("git is not on PATH"))?;
        let (input, deadline) = (input.map_or_else(|| subprocess::memory_file(b""), Ok), Instant::now() + FILE_WORK);
        let run =
            |input| subprocess::run_on(command.args(arguments), input, Some(deadline), OUTPUT_LIMIT, &mut |_| true);
        let output = input.and_then(run).doing(&what)?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into()),
            false => Err(Code::IoFailed.with(format_args!("{what}: {}", shorten(complaint.trim(), 400)))),
        }
    }

    fn short_text_of(&self, folder: &Path, arguments: &[&str]) -> Option<String> {
        let output =
            self.in_repository(folder, |command| output_within(command.args(arguments), b"", SHORT_TIMEOUT))?;
        Some(String::from_utf8_lossy(&output).into())
    }

    /// The output of a command that reads neither the user's settings nor the system's. `variables` say where the
    /// repository is.
    pub fn without_settings(
        &self,
        folder: &Path,
        variables: &[(&str, PathBuf)],
        arguments: &[&OsStr],
        input: &[u8],
    ) -> Option<Vec<u8>> {
        let mut command = self.command(folder)?;
        command.env_remove("HOME").env_remove("XDG_CONFIG_HOME").env("GIT_CONFIG_GLOBAL", "/dev/null");
        command.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_LITERAL_PATHSPECS", "1")]).envs(variables.iter().cloned());
        output_within(command.args(["-c", "core.commitGraph=false"]).args(arguments), input, SHORT_TIMEOUT)
    }

    /// The commit that the work tree at `top` is on.
    pub fn head(&self, top: &Path) -> Option<String> {
        self.short_text_of(top, &["rev-parse", "--verify", "--quiet", "HEAD"]).map(|text| text.trim().into())
    }

    /// `HEAD` and every ref, or `None` if git cannot list them.
    pub fn refs(&self, top: &Path) -> Option<Vec<Ref>> {
        let output = self.in_repository(top, |command| {
            command.args(["show-ref", "--head", "--dereference"]);
            subprocess::run(command, b"", Instant::now() + SHORT_TIMEOUT, OUTPUT_LIMIT).ok()
        })?;
        let text = match output.status.code() {
            // It exits with 1 where there is no ref at all.
            Some(0 | 1) => String::from_utf8_lossy(&output.stdout).into(),
            _ => self.short_text_of(top, &["for-each-ref", "--format=%(objectname) %(refname)"])?,
        };
        let mut refs: Vec<Ref> = Vec::new();
        for (object, name) in text.lines().filter_map(|line| line.split_once(' ')) {
            let name = name.strip_suffix("^{}").inspect(|_| drop(refs.pop())).unwrap_or(name);
            refs.push(Ref { name: name.into(), object: object.into() });
        }
        Some(refs)
    }

    /// Up to `limit` commits that the reflogs say `git commit` has made.
    pub fn local_commits(&self, top: &Path, limit: usize) -> Option<Vec<String>> {
        let limit = format!("--max-count={limit}");
        let text =
            self.short_text_of(top, &["rev-list", "--walk-reflogs", "--all", "--grep-reflog=^commit", &limit])?;
        Some(text.lines().map(Into::into).collect())
    }

    /// Whether git's index has the file at the absolute `path`.
    pub fn tracks(&self, path: &Path) -> bool {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name().and_then(OsStr::to_str)) else {
            return false;
        };
        self.short_text_of(folder, &["ls-files", "--", name]).is_some_and(|listed| !listed.is_empty())
    }

    /// Every setting that git reads in `folder`, in the order that it reads them.
    pub fn settings(&self, folder: &Path) -> Vec<Setting> {
        if let Some(fork) = &self.fork {
            return self.settings_in_fork(fork, folder);
        }
        let output = self.output_of(folder, &["config", "--list", "--show-scope", "--show-origin", "-z"], b"");
        let text = String::from_utf8_lossy(output.as_deref().unwrap_or_default());
        let fields: Vec<&str> = text.split('\0').collect();
        let parse = |[scope, origin, setting]: &[&str; 3]| {
            let (key, value) = setting.split_once('\n').unwrap_or((setting, "true"));
            let file = resolve::tidy(&folder.join(origin.strip_prefix("file:")?));
            Some(Setting { scope: scope.to_string(), file, key: key.into(), value: value.into() })
        };
        fields.as_chunks().0.iter().filter_map(parse).collect()
    }

    /// The workspace's settings, and those in the fork's config and its includes that name a file which the user's git would read or run there.
    /// That config is only parsed, as when it is judged.
    fn settings_in_fork(&self, fork: &Fork, folder: &Path) -> Vec<Setting> {
        let view = fork.view();
        let mut settings = Self { fork: None, ..self.clone() }.settings(&view.inside(folder));
        settings.iter_mut().for_each(|setting| setting.file = view.outside(&setting.file));
        let (mut unread, home) =
            (fork_git_folder::config_files(&view, folder), self.env.path("HOME").unwrap_or_default());
        for _ in 0..FORK_CONFIG_FILES {
            let Some(file) = unread.pop() else { break };
            let content = small_file(&file).filter(|text| git_config_files::may_name_files(text.as_bytes()));
            let entries = content.and_then(|text| self.config_entries(text.as_bytes()).ok()).unwrap_or_default();
            for Entry { key, value } in entries {
                let (scope, value) = ("local".into(), value.unwrap_or_default());
                if key.starts_with("include") && key.ends_with(".path") {
                    let included =
                        file.parent().map(|base| resolve::real(&crate::policy::paths::absolute(&value, base, &home)));
                    unread.extend(included.filter(|included| included.starts_with(&view.on_host)));
                }
                let is_new = settings.iter().all(|other| (&other.key, &other.value) != (&key, &value));
                if is_new && git_config_files::may_name_files(key.as_bytes()) {
                    settings.push(Setting { scope, file: file.clone(), key, value });
                }
            }
        }
        settings
    }

    /// Those of `commits` that the repository at `top` has, and that `tips` lead to.
    pub fn reached<'a>(&self, top: &Path, commits: &[&'a str], tips: &[&str]) -> Vec<&'a str> {
        let listed = |arguments: &[&str]| {
            let output = self.output_of(top, arguments, (commits.join("\n") + "\n").as_bytes())?;
            Some(String::from_utf8_lossy(&output).lines().map(String::from).collect::<BTreeSet<_>>())
        };
        let present = (!commits.is_empty()).then(|| listed(&["cat-file", "--batch-check=%(objectname)"])).flatten();
        let astray = present
            .as_ref()
            .and_then(|_| listed(&[&["rev-list", "--ignore-missing", "--stdin", "--not"], tips].concat()));
        let Some((present, astray)) = present.zip(astray) else { return Vec::new() };
        commits.iter().copied().filter(|commit| present.contains(*commit) && !astray.contains(*commit)).collect()
    }

    /// The config files that git may read in `folder`, if it can be seen without running git that they name no others.
    pub fn self_contained_config(&self, folder: &Path) -> Option<Vec<PathBuf>> {
        git_config_files::self_contained(self.program.as_ref()?, folder, &self.env)
    }

    /// What a config file sets, its includes aside. The error is git's complaint.
    pub fn config_entries(&self, content: &[u8]) -> Result<Vec<Entry>, String> {
        let mut command = self.command(Path::new("/")).ok_or("git is not installed")?;
        command.args(["config", "--file", "-", "--no-includes", "--list", "-z"]);
        let output = subprocess::run(&mut command, content, Instant::now() + SHORT_TIMEOUT, OUTPUT_LIMIT);
        let output = output.map_err(|error| plain(&error))?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr).replace(" in standard input", "");
            return Err(complaint.lines().next().unwrap_or_default().trim_start_matches("fatal: ").into());
        }
        // Two keys that differ only in a stray byte must not come to look alike.
        let text = String::from_utf8(output.stdout).map_err(|_| "it is not UTF-8")?;
        let parse = |record: &str| match record.split_once('\n') {
            Some((key, value)) => Entry { key: key.into(), value: Some(value.into()) },
            None => Entry { key: record.into(), value: None },
        };
        Ok(text.split_terminator('\0').map(parse).collect())
    }

    /// The text of a config file without `keys`. Git edits it as a file in `scratch`.
    pub fn config_without(&self, content: &[u8], keys: &BTreeSet<&str>, scratch: &Path) -> Option<Vec<u8>> {
        if keys.is_empty() {
            return Some(content.into());
        }
        let file = scratch.join(dir::staging_name().ok()?);
        dir::write_private(&file, content).ok()?;
        let unset = |key: &&str| {
            let arguments = [
                OsStr::new("config"),
                "--file".as_ref(),
                file.as_ref(),
                "--unset-all".as_ref(),
                "--".as_ref(),
                key.as_ref(),
            ];
            self.without_settings(Path::new("/"), &[], &arguments, b"").is_some()
        };
        let edited = keys.iter().all(unset).then(|| std::fs::read(&file).ok()).flatten();
        best_effort(std::fs::remove_file(&file), "it only takes room");
        edited
    }

    /// What HEAD has at each of `paths` in the work tree at `top`.
    ///
    /// It gives the bytes, and not an object's name, so a forged repository can only claim a secret that its forger
    /// already knows.
    pub fn committed(&self, top: &Path, paths: &[&Path]) -> Vec<Option<Vec<u8>>> {
        self.in_commit(top, "HEAD", paths).unwrap_or_else(|| vec![None; paths.len()])
    }

    /// As `committed`, for any `commit`. `None` if git fails.
    pub fn in_commit(&self, top: &Path, commit: &str, paths: &[&Path]) -> Option<Vec<Option<Vec<u8>>>> {
        let mut input = Vec::new();
        for path in paths {
            input.extend(format!("{commit}:./").bytes());
            // Git reads one name from each line, so a name must not span two.
            input.extend(path.as_os_str().as_bytes().iter().map(|&byte| if byte == b'\n' { b'?' } else { byte }));
            input.push(b'\n');
        }
        let output = self.output_of(top, &["cat-file", "--batch=%(objectsize)"], &input)?;
        let mut rest = output.as_slice();
        Some(paths.iter().map(|_| take_object(&mut rest).map(<[u8]>::to_vec)).collect())
    }

    /// Files that git tracks although an ignore rule matches them.
    pub fn tracked_but_ignored(&self, top: &Path) -> Vec<PathBuf> {
        let output = self.output_of(top, &["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"], b"");
        let names = output.iter().flat_map(|output| output.split(|&byte| byte == 0)).filter(|name| !name.is_empty());
        names.map(|name| OsStr::from_bytes(name).into()).collect()
    }
}

fn output_within(command: &mut Command, input: &[u8], timeout: Duration) -> Option<Vec<u8>> {
    let output = subprocess::run(command, input, Instant::now() + timeout, OUTPUT_LIMIT).ok()?;
    output.status.success().then_some(output.stdout)
}

/// Takes one answer off the output of `cat-file --batch`: a line with the size, and that many bytes with a line end.
/// For an object that git lacks there is only a line that says so, and the result is `None`.
pub fn take_object<'a>(output: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (header, after) = output.split_at(output.iter().position(|&byte| byte == b'\n')?);
    *output = after.get(1..)?;
    let size = str::from_utf8(header).ok()?.parse().ok()?;
    let (content, after) = output.split_at_checked(size)?;
    *output = after.get(1..)?;
    Some(content)
}

/// The user's global ignore file, which need not exist.
pub fn global_ignore_file(settings: &[Setting], env: &Env, home: &Path) -> PathBuf {
    match settings.iter().rfind(|setting| setting.key == "core.excludesfile" && setting.scope == "global") {
        Some(setting) => crate::policy::paths::absolute(&setting.value, home, home),
        None => env.path("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("git/ignore"),
    }
}

fn small_file(path: &Path) -> Option<String> {
    String::from_utf8(Dir::open(Path::new("/")).ok()?.read(unrooted(path), 1 << 20).ok()?).ok()
}

/// Where a `.git` file leads.
pub fn link_target(dot_git: &Path) -> Option<PathBuf> {
    let text = small_file(dot_git)?;
    dot_git.parent()?.join(text.strip_prefix("gitdir:")?.trim()).canonicalize().ok()
}

/// The folder that a `.git` file with this `content` names, with no symlink followed.
pub fn named_folder(dot_git: &Path, content: &[u8]) -> Option<PathBuf> {
    let name = OsStr::from_bytes(content.strip_prefix(b"gitdir:")?.trim_ascii());
    Some(resolve::tidy(&dot_git.parent()?.join(name)))
}

/// For the `content` of a `.git` file that names a folder in `workspace` by its absolute path: that folder, and a content
/// that names it by a relative path. The folder, and the file's own `folder`, are relative to the workspace.
pub fn relative_link(content: &[u8], folder: &Path, workspace: &Path) -> Option<(PathBuf, Vec<u8>)> {
    let named = Path::new(OsStr::from_bytes(content.strip_prefix(b"gitdir: ")?.trim_ascii_end()));
    let within = resolve::tidy(named).strip_prefix(workspace).ok()?.to_owned();
    let relative: PathBuf = folder.iter().map(|_| OsStr::new("..")).chain(&within).collect();
    Some((within, [b"gitdir: ", relative.as_os_str().as_bytes(), b"\n"].concat()))
}

/// The repository outside `workspace` that it is a linked worktree or a submodule of.
///
/// An agent may have written the `.git` file, so it is believed only when the repository points back.
pub fn linked_repository(workspace: &Path) -> Option<PathBuf> {
    let folder = link_target(&workspace.join(".git")).filter(|folder| !folder.starts_with(workspace))?;
    let points_to = |text: &str, target: &Path| resolve::tidy(&folder.join(text.trim().trim_matches('"'))) == target;

    // A linked worktree's git folder is `REPOSITORY/worktrees/NAME`, and its `gitdir` file points back.
    let is_worktree = small_file(&folder.join("gitdir")).is_some_and(|back| points_to(&back, &workspace.join(".git")));
    let repository = if is_worktree {
        folder.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?
    } else {
        // A submodule's git folder is its repository, and points back with `core.worktree`.
        let config = small_file(&folder.join("config"))?;
        if !config.lines().filter_map(worktree_setting).any(|value| points_to(value, workspace)) {
            return None;
        }
        &folder
    };
    let is_repository = repository.join("HEAD").is_file() && repository.join("objects").is_dir();
    is_repository.then(|| repository.into())
}

/// The main worktree of the repository that `workspace` is a linked worktree of.
pub fn main_worktree(workspace: &Path) -> Option<PathBuf> {
    linked_repository(workspace).filter(|repository| repository.ends_with(".git"))?.parent().map(Path::to_owned)
}

/// The value, if this line of a git config file is `worktree = VALUE`.
pub fn worktree_setting(line: &str) -> Option<&str> {
    line.trim().strip_prefix("worktree")?.trim().strip_prefix('=')
}
