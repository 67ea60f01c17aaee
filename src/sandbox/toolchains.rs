//! Finding the programs, caches and settings outside the workspace that ordinary development needs.

use super::plan::{Access, Kind};
use crate::policy::builtin::{Credential, SNIFF_BYTES, holds_token, is_credential_folder};
use crate::policy::resolve::{self, is_inside_any};
use crate::protocol::control::Env;
use crate::protocol::denial::Rule;
use crate::protocol::guard::Guard;
use crate::protocol::text::sha256;
use crate::sys::dir::read_head;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub const SYSTEM_FOLDERS: [&str; 15] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/opt",
    "/sys",
    "/snap",
    "/nix/store",
    "/gnu/store",
    "/run/current-system",
    "/var/lib/dpkg",
];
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
const BESIDE_BIN: [&str; 15] = [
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
/// How many entries of one folder are looked at, for links or for credentials.
const ENTRY_LIMIT: usize = 20_000;

/// A tool's folder: the variable that moves it, its place under the home folder, and its parts by use.
struct Tool {
    variable: Option<&'static str>,
    place: &'static str,
    programs: &'static [&'static str],
    caches: &'static [&'static str],
    /// Shown only when they hold no token.
    settings: &'static [&'static str],
}

const fn manager(variable: &'static str, place: &'static str) -> Tool {
    Tool { variable: Some(variable), place, programs: &[""], caches: &[], settings: &[] }
}

const TOOLS: [Tool; 13] = [
    manager("RUSTUP_HOME", ".rustup"),
    // These rewrite their shims after each install, and fail the install if they cannot.
    Tool { caches: &["shims"], ..manager("PYENV_ROOT", ".pyenv") },
    Tool { caches: &["shims"], ..manager("ASDF_DATA_DIR", ".asdf") },
    Tool { caches: &["shims"], ..manager("RBENV_ROOT", ".rbenv") },
    manager("NVM_DIR", ".nvm"),
    manager("VOLTA_HOME", ".volta"),
    manager("MISE_DATA_DIR", ".local/share/mise"),
    manager("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    manager("JAVA_HOME", ".sdkman/candidates/java/current"),
    Tool {
        programs: &["bin"],
        caches: &["registry", "git"],
        settings: &["config.toml", "config", "credentials.toml", "credentials"],
        ..manager("CARGO_HOME", ".cargo")
    },
    Tool { programs: &[], caches: &["caches", "wrapper"], ..manager("GRADLE_USER_HOME", ".gradle") },
    Tool { programs: &[], caches: &["pkg/mod"], ..manager("GOPATH", "go") },
    Tool {
        variable: None,
        place: "",
        programs: &[".cache/ms-playwright"],
        caches: &[
            ".npm/_cacache",
            ".cache/pip",
            ".cache/uv",
            ".cache/yarn",
            ".cache/node/corepack",
            ".local/share/pnpm/store",
            ".bun/install/cache",
            ".m2/repository",
        ],
        settings: &[".npmrc", ".config/pip/pip.conf", ".pip/pip.conf", ".m2/settings.xml", ".tool-versions"],
    },
];

pub fn locates_toolchain(variable: &str) -> bool {
    TOOLS.iter().any(|tool| tool.variable == Some(variable))
}

/// Changes whenever `Finder::search_path` might find something new.
pub fn fingerprint(env: &Env) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    for folder in env.search_path().filter(|folder| !folder.starts_with("/usr") && !is_packaged(folder)) {
        (folder.metadata().map(|found| (found.mtime(), found.mtime_nsec())).ok(), folder).hash(&mut hasher);
    }
    CERTIFICATE_VARIABLES.map(|name| env.get(name)).hash(&mut hasher);
    hasher.finish()
}

fn is_packaged(folder: &Path) -> bool {
    PACKAGED.iter().any(|packaged| folder == Path::new(packaged))
}

/// Collects what to show. Nothing that an agent could have written, in `untrusted`, leads it anywhere.
pub struct Finder<'a> {
    home: &'a Path,
    untrusted: &'a [PathBuf],
    /// Folders that hold only programs, and are not searched.
    known: Vec<PathBuf>,
    visited: HashSet<PathBuf>,
    pub shown: Vec<(PathBuf, Kind)>,
    pub guards: Vec<Guard>,
}

impl<'a> Finder<'a> {
    pub fn new(home: &'a Path, untrusted: &'a [PathBuf]) -> Self {
        let known = SYSTEM_FOLDERS.map(PathBuf::from).into();
        Self { home, untrusted, known, visited: HashSet::new(), shown: Vec::new(), guards: Vec::new() }
    }

    /// The real path of something that exists. The symlinks on the way are made in the sandbox too.
    pub fn locate(&mut self, path: &Path) -> Option<PathBuf> {
        path.metadata().ok()?;
        let resolved = resolve::resolve(path, self.untrusted)?;
        self.shown.extend(resolved.links.into_iter().map(|(link, to)| (link, Kind::Link { to })));
        Some(resolved.path)
    }

    /// As `locate`, refusing what is too broad or too private to show unasked.
    fn locate_narrow(&mut self, path: &Path) -> Option<PathBuf> {
        self.locate(path).filter(|real| {
            let is_broad = self.home.starts_with(real)
                || ["/tmp", "/var", "/var/tmp", "/run", "/mnt"].map(Path::new).contains(&&**real);
            let is_kernel = real.starts_with("/proc") || real.starts_with("/dev");
            let is_secret = real.ancestors().any(is_credential_folder);
            !(is_broad || is_kernel || is_secret)
        })
    }

    fn show(&mut self, path: &Path) -> Option<PathBuf> {
        let real = self.locate_narrow(path)?;
        if !is_inside_any(&real, &self.known) && !self.shown.iter().any(|(shown, _)| *shown == real) {
            self.hide_credentials(&real, 1);
            self.shown.push((real.clone(), Kind::Host(Access::ReadOnly)));
        }
        Some(real)
    }

    /// Hides the credentials at `path` and up to `depth` levels below it.
    pub fn hide_credentials(&mut self, path: &Path, depth: usize) {
        let mut waiting = std::collections::VecDeque::from([(path.to_owned(), path.is_dir(), 0)]);
        let mut seen = 0;
        while let Some((path, is_folder, level)) = waiting.pop_front() {
            let is_secret = match is_folder {
                true => is_credential_folder(&path),
                false => Credential::of(&path)
                    .is_some_and(|kind| read_head(&path, SNIFF_BYTES).is_some_and(|text| kind.is_in(&text))),
            };
            if is_secret {
                self.guards.push(Guard::hide(&path, Rule::Credential));
            } else if is_folder && level < depth {
                for entry in std::fs::read_dir(path).into_iter().flatten().flatten().take(ENTRY_LIMIT - seen) {
                    seen += 1;
                    waiting.push_back((entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()), level + 1));
                }
            }
        }
    }

    fn folder_of(&self, tool: &Tool, env: &Env) -> PathBuf {
        tool.variable.and_then(|name| env.path(name)).unwrap_or_else(|| self.home.join(tool.place))
    }

    /// Version managers, and the programs that they have installed.
    pub fn managers(&mut self, env: &Env) {
        for tool in &TOOLS {
            for part in tool.programs {
                let shown = self.show(&self.folder_of(tool, env).join(part));
                self.known.extend(shown);
            }
        }
    }

    /// Package caches and tool settings. Each cache gets a layer in `layers`.
    pub fn caches(&mut self, env: &Env, layers: &Path) {
        for tool in &TOOLS {
            let folder = self.folder_of(tool, env);
            for cache in tool.caches {
                if let Some(real) = self.locate_narrow(&folder.join(cache)).filter(|real| real.is_dir()) {
                    let layer = layers.join(&sha256(real.as_os_str().as_bytes())[..16]);
                    self.shown.push((real, Kind::Layered { layer }));
                }
            }
            for name in tool.settings {
                self.settings_file(&folder.join(name));
            }
        }
    }

    fn settings_file(&mut self, path: &Path) {
        let Some(real) = self.locate_narrow(path) else { return };
        match read_head(&real, SNIFF_BYTES).map(|text| holds_token(&String::from_utf8_lossy(&text))) {
            Some(false) if Credential::of(&real) != Some(Credential::ByName) => {
                self.shown.push((real, Kind::Host(Access::ReadOnly)))
            }
            _ => self.guards.push(Guard::hide(&real, Rule::Credential)),
        }
    }

    /// An image has system folders of its own, so there a bundle in the host's is shown by itself.
    pub fn certificates(&mut self, env: &Env, is_on_image: bool) {
        for bundle in CERTIFICATE_VARIABLES.iter().filter_map(|name| env.path(name)) {
            let is_left_out = |real: &PathBuf| {
                is_on_image && real.is_file() && is_inside_any(real, &SYSTEM_FOLDERS.map(PathBuf::from))
            };
            if let Some(real) = self.show(&bundle).filter(is_left_out) {
                self.hide_credentials(&real, 0);
                self.shown.push((real, Kind::Host(Access::ReadOnly)));
            }
        }
    }

    /// Whatever the caller's PATH leads to.
    pub fn search_path(&mut self, env: &Env) {
        for folder in env.search_path().filter(|folder| !is_packaged(folder)) {
            self.programs(&folder);
        }
    }

    /// Shows a folder of programs, what they expect beside it, and what its links and `#!` lines lead to.
    fn programs(&mut self, folder: &Path) {
        let Some(folder) = self.show(folder).filter(|folder| self.visited.insert(folder.clone())) else { return };
        self.surroundings(&folder);
        if is_inside_any(&folder, self.untrusted) || is_packaged(&folder) {
            return;
        }
        let is_known = is_inside_any(&folder, &self.known);
        for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten().take(ENTRY_LIMIT) {
            if !is_known || entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.program(&entry.path());
            }
        }
    }

    fn surroundings(&mut self, folder: &Path) {
        if let Some(packages) = folder.ancestors().filter(|parent| parent.ends_with("node_modules")).last() {
            self.show(packages);
        }
        let Some(prefix) = folder.parent().filter(|_| folder.ends_with("bin") || folder.ends_with("sbin")) else {
            return;
        };
        // npm keeps its global settings here.
        if prefix.join("etc/npmrc").exists() {
            self.settings_file(&prefix.join("etc/npmrc"));
        }
        if !is_inside_any(prefix, &self.known) && !self.home.starts_with(prefix) {
            // `~/.local/share` holds keyrings and every desktop program's data.
            let is_personal = prefix == self.home.join(".local");
            for name in BESIDE_BIN.iter().filter(|&&name| !(is_personal && name == "share")) {
                self.show(&prefix.join(name));
            }
        }
    }

    fn program(&mut self, path: &Path) {
        let is_program = path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
        let Some(real) = is_program.then(|| self.locate_narrow(path)).flatten() else { return };
        let is_new = !is_inside_any(&real, &self.known) && self.visited.insert(real.clone());
        let Some(folder) = real.parent().filter(|_| is_new) else { return };
        // A program may need the files beside it, but a folder like `~/Downloads` is not the program's own.
        let is_own = folder.ends_with("bin") || folder.parent().is_some_and(|above| !self.home.starts_with(above));
        self.show(if is_own { folder } else { &real });
        self.surroundings(folder);
        let start = read_head(&real, 256).filter(|_| !is_inside_any(&real, self.untrusted)).unwrap_or_default();
        let line = String::from_utf8_lossy(&start);
        if let Some(interpreter) =
            line.strip_prefix("#!").and_then(|line| line.split_whitespace().next()).map(Path::new)
        {
            // A virtualenv's interpreter is a link out of it, and needs both ends.
            if let Some(folder) = interpreter.parent().filter(|folder| folder.is_absolute() && folder.ends_with("bin"))
            {
                self.programs(folder);
            }
            if interpreter.is_absolute() {
                self.program(interpreter);
            }
        }
    }
}
