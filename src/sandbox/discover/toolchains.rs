//! Where common toolchains keep their programs, caches and settings. The table is `policy/toolchains.json`.
//!
//! A *place* in it is a path that starts with `/`, `~` or `$VARIABLE`.

use crate::policy::resolve;
use crate::policy::tool_settings::{Findings, Format};
use crate::protocol::control::Env;
use crate::sys::lock;
use indexmap::IndexMap;
use serde::Deserialize;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

pub const CERTIFICATE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
];
/// The distribution's own folders of programs, whose links lead nowhere but to other system folders.
const PACKAGED: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
/// What a `bin` folder's programs expect beside it.
pub const BESIDE_BIN: [&str; 15] = [
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "conf",
    "release",
    "jmods",
    "pyvenv.cfg",
    "package.json",
    "conda-meta",
    "ssl",
    "pkg",
    "boot",
    "VERSION",
];

/// These are not passed on, since most places that they name are not writable inside. Symlinks lead there instead.
const BASE_FOLDERS: [(&str, &str); 4] = [
    ("XDG_CONFIG_HOME", "~/.config"),
    ("XDG_CACHE_HOME", "~/.cache"),
    ("XDG_DATA_HOME", "~/.local/share"),
    ("XDG_STATE_HOME", "~/.local/state"),
];

/// A name, a place or a key in the table.
type Text = &'static str;

pub static TOOLCHAINS: LazyLock<Vec<Toolchain>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../policy/toolchains.json")).expect("the table is compiled in and tested")
});

/// Keys are written as their letters alone, in lower case.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Toolchain {
    pub tool: Text,
    /// Passed on without their secrets. A `*` at the end stands for any rest.
    variables: Vec<Text>,
    /// The variables that move something, each with the default place. They are passed on too.
    folders: IndexMap<Text, Option<Text>>,
    /// Variables that list folders to show. They are passed on too.
    pub search_paths: Vec<Text>,
    /// Variables to set where the caller has not: a read-only toolchain cannot update itself, nor can a cache be linked to.
    pub defaults: IndexMap<Text, Text>,
    /// Shown read-only.
    pub programs: Vec<Text>,
    pub certificates: Vec<Text>,
    /// Shown with a private layer for writes. That includes shims, which are rewritten after each install.
    pub caches: Vec<Text>,
    /// Shown as copies without their secrets.
    pub settings: IndexMap<Text, Format>,
    /// The same, for names that the tool looks for in each folder above a project.
    pub above: IndexMap<Text, Format>,
    /// Settings that are programs, in which a secret cannot be told. They are left out, and the user is told.
    pub scripts: Vec<Text>,
    /// The keys of its settings that name something to show. That of a cache has the part of the folder to show.
    pub program_keys: Vec<Text>,
    pub certificate_keys: Vec<Text>,
    pub cache_keys: IndexMap<Text, Text>,
}

/// Finds the table's places for one caller.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    pub env: &'a Env,
    pub home: &'a Path,
}

impl Places<'_> {
    /// `None` if it starts with a variable that is not set and has no default.
    pub fn on_host(&self, place: &str) -> Option<PathBuf> {
        self.expand(place, &|name| self.env.path(name))
    }

    /// Where a tool looks for it in a sandbox.
    pub fn inside(&self, place: &str) -> Option<PathBuf> {
        self.expand(place, &|name| self.env.path(name).filter(|_| is_tools_variable(name)))
    }

    fn expand(&self, place: &str, variable: &dyn Fn(&str) -> Option<PathBuf>) -> Option<PathBuf> {
        let (start, rest) = place.split_once('/').unwrap_or((place, ""));
        let mut path = match start.strip_prefix('$') {
            Some(name) => variable(name).or_else(|| self.expand(default_of(name)?, variable))?,
            None if start == "~" => self.home.into(),
            None => "/".into(),
        };
        path.extend(Some(rest).filter(|rest| !rest.is_empty()));
        Some(path)
    }

    /// The format of the file at `path`, if it is one of the user's settings files.
    pub fn format_of(&self, path: &Path) -> Option<Format> {
        let (mut settings, real) = (TOOLCHAINS.iter().flat_map(|tool| &tool.settings), resolve::real(path));
        let is_it = |place: &str| self.on_host(place).is_some_and(|file| resolve::real(&file) == real);
        settings.find(|(place, _)| is_it(place)).map(|(_, format)| *format)
    }

    /// Whether `folder` is one that all of the user's programs share, such as `~/.cache`, or lies above one.
    pub fn is_shared(&self, folder: &Path) -> bool {
        let mut all =
            BASE_FOLDERS.iter().flat_map(|(name, place)| [self.env.path(name), self.on_host(place)]).flatten();
        all.any(|shared| resolve::real(&shared).starts_with(folder))
    }
}

fn default_of(variable: &str) -> Option<Text> {
    let base = BASE_FOLDERS.iter().find(|(name, _)| *name == variable).map(|(_, place)| *place);
    base.or_else(|| TOOLCHAINS.iter().find_map(|tool| *tool.folders.get(variable)?))
}

/// The certificate bundles that a settings file names, as it spells them.
pub fn named_bundles(findings: &Findings) -> impl Iterator<Item = &str> {
    let names_one = |key: &str| TOOLCHAINS.iter().any(|tool| tool.certificate_keys.contains(&key));
    findings.paths.iter().filter(move |(key, _)| names_one(key)).map(|(_, path)| &**path)
}

/// Whether a tool in the table reads the variable `name`.
pub fn is_tools_variable(name: &str) -> bool {
    static NAMES: LazyLock<(HashSet<Text>, Vec<Text>)> = LazyLock::new(|| {
        let all = || {
            TOOLCHAINS
                .iter()
                .flat_map(|tool| tool.variables.iter().chain(tool.folders.keys()).chain(&tool.search_paths))
        };
        (all().copied().collect(), all().filter_map(|name| name.strip_suffix('*')).collect())
    });
    let (whole, starts) = &*NAMES;
    whole.contains(name) || starts.iter().any(|start| name.starts_with(start))
}

/// A number that changes whenever a new search of `env` might find something else to show.
pub fn fingerprint(env: &Env) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    for folder in env.search_path().filter(|folder| !folder.starts_with("/usr") && !is_packaged(folder)) {
        let modified = folder.metadata().ok().map(|found| (found.mtime(), found.mtime_nsec()));
        (modified, folder).hash(&mut hasher);
    }
    CERTIFICATE_VARIABLES.map(|name| env.get(name)).hash(&mut hasher);
    env.path("PWD").and_then(|folder| resolve::resolve(&folder, &[])).map(|found| found.links).hash(&mut hasher);
    let (variables, files) = settings_files(env);
    variables.hash(&mut hasher);
    for file in files.iter() {
        file.metadata().ok().map(|found| (found.ctime(), found.ctime_nsec())).hash(&mut hasher);
    }
    hasher.finish()
}

/// ssh goes by this, and not by `HOME`.
pub fn home_in_passwd() -> Option<PathBuf> {
    let (text, user) = (std::fs::read_to_string("/etc/passwd").ok()?, rustix::process::geteuid().to_string());
    let line = text.lines().find(|line| line.split(':').nth(2) == Some(&user))?;
    line.split(':').nth(5).map(PathBuf::from).filter(|home| home.is_absolute()).map(|home| resolve::real(&home))
}

/// A hash of the variables that move things, and where the settings files then are. Every command asks, so the latest answer
/// is kept.
fn settings_files(env: &Env) -> (u64, Arc<[PathBuf]>) {
    static LATEST: Mutex<Option<(u64, Arc<[PathBuf]>)>> = Mutex::new(None);
    let moves = |name: &str| name == "HOME" || name.starts_with("XDG_") || is_tools_variable(name);
    let mut hasher = std::hash::DefaultHasher::new();
    for (name, value) in env.0.iter().filter(|(name, value)| value.path().is_absolute() && moves(&name.lossy())) {
        (&name.0, &value.0).hash(&mut hasher);
    }
    let (variables, mut latest) = (hasher.finish(), lock(&LATEST));
    latest.take_if(|(earlier, _)| *earlier != variables);
    let find = || {
        let (home, places) =
            (env.path("HOME").unwrap_or_default(), TOOLCHAINS.iter().flat_map(|tool| tool.settings.keys()));
        (variables, places.filter_map(|place| Places { env, home: &home }.on_host(place)).collect())
    };
    latest.get_or_insert_with(find).clone()
}

pub(super) fn is_packaged(folder: &Path) -> bool {
    PACKAGED.iter().any(|packaged| folder == Path::new(packaged))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_follows_its_variables_and_the_base_folders_only_on_the_host() {
        let env =
            Env([("XDG_DATA_HOME", "/data"), ("GOPATH", "/go")].map(|(name, to)| (name.into(), to.into())).into());
        let places = Places { env: &env, home: "/me".as_ref() };
        assert_eq!(places.on_host("$PNPM_HOME/store"), Some("/data/pnpm/store".into()));
        assert_eq!(places.inside("$PNPM_HOME/store"), Some("/me/.local/share/pnpm/store".into()));
        assert_eq!(places.inside("$GOMODCACHE"), Some("/go/pkg/mod".into()));
        assert_eq!(places.on_host("$GOROOT"), None);
    }

    #[test]
    fn each_variable_that_starts_a_place_is_passed_on_or_is_a_base_folder() {
        for tool in TOOLCHAINS.iter() {
            let places = tool.settings.keys().chain(&tool.programs).chain(&tool.caches).chain(&tool.certificates);
            for name in places.filter_map(|place| place.strip_prefix('$')?.split('/').next()) {
                assert!(is_tools_variable(name) || name.starts_with("XDG_"), "{name}");
            }
        }
    }
}
