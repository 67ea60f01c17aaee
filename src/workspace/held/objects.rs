//! Reading a repository's objects, which an agent can forge.
//!
//! Git runs here with a git folder of Realm's own, so it reads none of the repository's settings. What it finds is only
//! a hint: git does not check that an object has the hash that it is stored under. `verified_entry` does.

use crate::policy::git::{Check, common_folder_of};
use crate::protocol::text::hex;
use crate::sys::dir::{self, read_head};
use crate::workspace::git::{self, Git, take_object};
use sha2::Digest;
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const CONFIG_BYTES: u64 = 1 << 20;
/// How many commits one search looks through the changes of.
pub const MAX_COMMITS: usize = 10_000;
const NO_OBJECT: u8 = b'0';

/// An object's name, in hexadecimal.
pub type ObjectId = String;

/// A path to which a commit gave new content.
pub struct Introduced {
    pub commit: ObjectId,
    pub path: PathBuf,
    pub object: ObjectId,
    pub is_submodule: bool,
}

/// What a tree has under one name.
#[derive(PartialEq)]
pub struct TreeEntry {
    pub object: ObjectId,
    pub is_link: bool,
}

pub struct Repository<'a> {
    git: &'a Git,
    /// A folder in which to keep Realm's own git folders.
    scratch: &'a Path,
    pub work_tree: PathBuf,
    /// It has the index and `HEAD`.
    pub git_folder: PathBuf,
    /// It has the objects and the refs. For a linked worktree it is another folder.
    pub common_folder: PathBuf,
    is_sha256: bool,
}

impl<'a> Repository<'a> {
    pub fn at(git: &'a Git, scratch: &'a Path, work_tree: &Path) -> Self {
        let dot_git = work_tree.join(".git");
        let git_folder = git::link_target(&dot_git).unwrap_or(dot_git);
        let common_folder = common_folder_of(&git_folder).to_owned();
        let is_sha256 = index_check(git, &git_folder) == Check::Sha256Index;
        Self { git, scratch, work_tree: work_tree.into(), git_folder, common_folder, is_sha256 }
    }

    /// The commits that `git commit` has made in this repository, by its reflogs. `None` if there are too many to list.
    pub fn local_commits(&self) -> Option<Vec<ObjectId>> {
        self.git.local_commits(&self.work_tree, MAX_COMMITS).filter(|commits| commits.len() < MAX_COMMITS)
    }

    /// The output of a command that succeeded.
    pub fn run(&self, arguments: &[&OsStr], input: &[u8]) -> Option<Vec<u8>> {
        let own_folder = self.own_git_folder().ok()?;
        let variables = [
            ("GIT_DIR", own_folder),
            ("GIT_WORK_TREE", self.work_tree.clone()),
            ("GIT_OBJECT_DIRECTORY", self.common_folder.join("objects")),
            ("GIT_SHALLOW_FILE", self.common_folder.join("shallow")),
            ("GIT_INDEX_FILE", self.git_folder.join("index")),
        ];
        // Git would put a new shared part of a split index in Realm's git folder, where the user's git cannot find it.
        let arguments = [&["-c", "splitIndex.maxPercentChange=100"].map(OsStr::new), arguments].concat();
        self.git.without_settings(&self.work_tree, &variables, &arguments, input)
    }

    fn own_git_folder(&self) -> std::io::Result<PathBuf> {
        let format = if self.is_sha256 { "sha256" } else { "sha1" };
        let folder = self.scratch.join(format!("git-{format}"));
        if !folder.join("HEAD").exists() {
            dir::make_private(&folder.join("refs"))?;
            let config = format!("[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {format}\n");
            dir::write_private(&folder.join("config"), config.as_bytes())?;
            // This outranks the work tree's own attributes.
            dir::make_private(&folder.join("info"))?;
            dir::write_private(
                &folder.join("info/attributes"),
                b"* filter=staged -text -ident !working-tree-encoding\n",
            )?;
            dir::write_private(&folder.join("HEAD"), b"ref: refs/heads/none\n")?;
        }
        Ok(folder)
    }

    /// Makes `object` the index's one entry for `path`.
    pub fn stage(&self, path: &Path, mode: &str, object: &str) -> Option<()> {
        let within = path.strip_prefix(&self.work_tree).ok()?.as_os_str().as_bytes();
        let row = [format!("{mode} {object}\t").as_bytes(), within, b"\0"].concat();
        self.run_words(&["update-index", "-z", "--index-info"], &row).map(drop)
    }

    /// Gives the index the size and times of the file at `path`, and keeps the object that is staged for it.
    ///
    /// Git has no command for that, so the file is added through a filter that answers with that object.
    pub fn mark_up_to_date(&self, path: &Path) -> bool {
        let words = ["-c", "filter.staged.clean=git cat-file blob :0:%f", "-c", "filter.staged.required=true"];
        let more = ["-c", "core.fileMode=false", "update-index", "--"];
        let arguments: Vec<&OsStr> = words.iter().chain(&more).map(OsStr::new).chain([path.as_os_str()]).collect();
        self.run(&arguments, b"").is_some()
    }

    fn run_words(&self, arguments: &[&str], input: &[u8]) -> Option<Vec<u8>> {
        self.run(&arguments.iter().map(OsStr::new).collect::<Vec<_>>(), input)
    }

    /// The name that git gives an object of this `kind`.
    pub fn name_of(&self, kind: &str, bytes: &[u8]) -> ObjectId {
        let header = format!("{kind} {}\0", bytes.len());
        match self.is_sha256 {
            true => hex(&sha2::Sha256::new().chain_update(header).chain_update(bytes).finalize()),
            false => hex(&sha1::Sha1::new().chain_update(header).chain_update(bytes).finalize()),
        }
    }

    /// The name of the object that `name` stands for, such as `COMMIT:PATH`, for each that there is one for.
    pub fn look_up(&self, names: &[OsString]) -> Vec<Option<ObjectId>> {
        let output = self.run_words(&["cat-file", "--batch-check=%(objectname)"], &lines(names)).unwrap_or_default();
        let name = |line: &[u8]| line.iter().all(u8::is_ascii_hexdigit).then(|| String::from_utf8_lossy(line).into());
        output
            .split(|&byte| byte == b'\n')
            .take(names.len())
            .map(|line| name(line).filter(|_| !line.is_empty()))
            .collect()
    }

    /// The content of each of `names`.
    pub fn read(&self, names: &[impl AsRef<OsStr>]) -> Vec<Option<Vec<u8>>> {
        let output = self.run_words(&["cat-file", "--batch=%(objectsize)"], &lines(names)).unwrap_or_default();
        let mut rest = output.as_slice();
        names.iter().map(|_| take_object(&mut rest).map(<[u8]>::to_vec)).collect()
    }

    /// What the commits that `tips` lead to and `excluded` do not have added or changed, newest first. A merge counts
    /// only for what none of its parents had.
    pub fn introduced<'b>(
        &self,
        tips: impl Iterator<Item = &'b ObjectId>,
        excluded: impl Iterator<Item = &'b ObjectId>,
        path: Option<&Path>,
    ) -> Option<Vec<Introduced>> {
        let revisions: Vec<String> = tips.cloned().chain(excluded.map(|tip| format!("^{tip}"))).collect();
        if revisions.first().is_none_or(|first| first.starts_with('^')) {
            return Some(Vec::new());
        }
        let words = ["log", "--ignore-missing", "--stdin", "--full-history", "--root", "-c", "--raw", "--no-abbrev"];
        let more = ["--no-renames", "--format=%H", "-z", &format!("--max-count={MAX_COMMITS}"), "--"];
        let arguments: Vec<&OsStr> =
            words.iter().chain(&more).map(OsStr::new).chain(path.map(Path::as_os_str)).collect();
        Some(parse_log(&self.run(&arguments, &lines(&revisions))?))
    }

    /// What `commit` has at `path`, if one of `tips` leads to that commit. Every object on the way is hashed.
    pub fn verified_entry(&self, tips: &[ObjectId], commit: &str, path: &Path) -> Option<TreeEntry> {
        if !tips.iter().any(|tip| tip == commit) && !self.leads_to(tips, commit) {
            return None;
        }
        let folders: Vec<&Path> = path.ancestors().skip(1).collect();
        let mut names = vec![OsString::from(commit)];
        names.extend(folders.iter().rev().map(|folder| revision(commit, folder)));
        let mut objects = self.read(&names).into_iter();
        let text = objects.next()?.filter(|text| self.name_of("commit", text) == commit)?;
        let mut entry = TreeEntry { object: header_values(&text, "tree ").next()?, is_link: false };
        for name in path {
            let tree = objects.next()?.filter(|tree| self.name_of("tree", tree) == entry.object)?;
            entry = tree_entry(&tree, name.as_bytes(), commit.len() / 2)?;
        }
        Some(entry)
    }

    fn leads_to(&self, tips: &[ObjectId], commit: &str) -> bool {
        let revisions: Vec<String> = tips.iter().cloned().chain([format!("^{commit}")]).collect();
        let between =
            self.run_words(&["rev-list", "--ignore-missing", "--stdin", "--ancestry-path"], &lines(&revisions));
        let between: Vec<String> =
            String::from_utf8_lossy(&between.unwrap_or_default()).lines().map(Into::into).collect();
        let texts = between.iter().zip(self.read(&between)).filter_map(|(name, text)| Some((name, text?)));
        let genuine: HashMap<&String, Vec<u8>> =
            texts.filter(|(name, text)| self.name_of("commit", text) == **name).collect();
        let (mut unvisited, mut reached) = (tips.to_vec(), HashSet::new());
        while let Some(next) = unvisited.pop() {
            if let Some(text) = genuine.get(&next).filter(|_| !reached.contains(&next)) {
                unvisited.extend(header_values(text, "parent "));
            }
            reached.insert(next);
        }
        reached.contains(commit)
    }
}

/// The check for an index in `git_folder`, which depends on the repository's hash.
pub fn index_check(git: &Git, git_folder: &Path) -> Check {
    let config = read_head(&common_folder_of(git_folder).join("config"), CONFIG_BYTES).unwrap_or_default();
    // Asking git costs a process, which only a config that has this key is worth.
    let has_key = String::from_utf8_lossy(&config).to_lowercase().contains("objectformat");
    let entries = has_key.then(|| git.config_entries(&config).ok()).flatten();
    Check::Index.for_config(&entries.unwrap_or_default())
}

/// How git names what `commit` has at `path`.
pub fn revision(commit: &str, path: &Path) -> OsString {
    let mut name = OsString::from(format!("{commit}:"));
    name.push(path);
    name
}

/// Git reads one name from each line, so a line end within a name is replaced.
fn lines(names: &[impl AsRef<OsStr>]) -> Vec<u8> {
    let clean = |&byte: &u8| if byte == b'\n' { b'?' } else { byte };
    names.iter().flat_map(|name| name.as_ref().as_bytes().iter().map(clean).chain([b'\n'])).collect()
}

/// The values of a commit's header lines that start with `label`.
pub(crate) fn header_values<'a>(commit: &'a [u8], label: &'a str) -> impl Iterator<Item = ObjectId> + 'a {
    let header = commit.split(|&byte| byte == b'\n').take_while(|line| !line.is_empty());
    header.filter_map(move |line| Some(String::from_utf8_lossy(line.strip_prefix(label.as_bytes())?).into()))
}

/// A tree is a row of entries, each `MODE NAME\0` and a hash of `hash_bytes`.
pub(crate) fn tree_entry(mut tree: &[u8], name: &[u8], hash_bytes: usize) -> Option<TreeEntry> {
    loop {
        let (head, rest) = tree.split_at(tree.iter().position(|&byte| byte == 0)?);
        let (hash, rest) = rest.get(1..)?.split_at_checked(hash_bytes)?;
        let (mode, listed) = head.split_at(head.iter().position(|&byte| byte == b' ')?);
        if listed.get(1..) == Some(name) {
            return Some(TreeEntry { object: hex(hash), is_link: mode == b"120000" });
        }
        tree = rest;
    }
}

/// The fields of the output are a commit's name, or `:MODES… OBJECTS… STATUS` followed by a path. A change has one colon,
/// one mode and one object for each parent, and then its own.
pub(crate) fn parse_log(output: &[u8]) -> Vec<Introduced> {
    let (mut fields, mut commit, mut found) = (output.split(|&byte| byte == 0), String::new(), Vec::new());
    while let Some(field) = fields.next() {
        let field = String::from_utf8_lossy(field.trim_ascii());
        if !field.starts_with(':') {
            commit = if field.is_empty() { commit } else { field.into() };
            continue;
        }
        let words: Vec<&str> = field.split(' ').collect();
        let (Some(path), [.., object, _]) = (fields.next(), &words[..]) else { continue };
        if !object.bytes().all(|digit| digit == NO_OBJECT) {
            let is_submodule = words.get((words.len() / 2).saturating_sub(1)) == Some(&"160000");
            let path = OsStr::from_bytes(path).into();
            found.push(Introduced { commit: commit.clone(), path, object: (*object).into(), is_submodule });
        }
    }
    found
}
