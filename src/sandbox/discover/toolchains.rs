//! Where common toolchains keep their programs, caches and settings.

use crate::protocol::control::Env;
use std::hash::{Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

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
pub(super) const BESIDE_BIN: [&str; 15] = [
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

/// One toolchain's folder. The three lists hold paths below that folder.
pub(super) struct Toolchain {
    /// The environment variable that moves the folder.
    variable: Option<&'static str>,
    /// Where the folder is by default, below the home folder.
    place: &'static str,
    pub programs: &'static [&'static str],
    pub caches: &'static [&'static str],
    /// Shown only when they hold no token.
    pub settings: &'static [&'static str],
}

impl Toolchain {
    pub fn folder(&self, env: &Env, home: &Path) -> PathBuf {
        self.variable.and_then(|name| env.path(name)).unwrap_or_else(|| home.join(self.place))
    }
}

/// A version manager, whose whole folder is programs.
const fn manager(variable: &'static str, place: &'static str) -> Toolchain {
    Toolchain { variable: Some(variable), place, programs: &[""], caches: &[], settings: &[] }
}

pub(super) const TOOLCHAINS: [Toolchain; 13] = [
    manager("RUSTUP_HOME", ".rustup"),
    // These rewrite their shims after each install, and fail the install if they cannot.
    Toolchain { caches: &["shims"], ..manager("PYENV_ROOT", ".pyenv") },
    Toolchain { caches: &["shims"], ..manager("ASDF_DATA_DIR", ".asdf") },
    Toolchain { caches: &["shims"], ..manager("RBENV_ROOT", ".rbenv") },
    manager("NVM_DIR", ".nvm"),
    manager("VOLTA_HOME", ".volta"),
    manager("MISE_DATA_DIR", ".local/share/mise"),
    manager("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    manager("JAVA_HOME", ".sdkman/candidates/java/current"),
    Toolchain {
        programs: &["bin"],
        caches: &["registry", "git"],
        settings: &["config.toml", "config", "credentials.toml", "credentials"],
        ..manager("CARGO_HOME", ".cargo")
    },
    Toolchain { programs: &[], caches: &["caches", "wrapper"], ..manager("GRADLE_USER_HOME", ".gradle") },
    Toolchain { programs: &[], caches: &["pkg/mod"], ..manager("GOPATH", "go") },
    Toolchain {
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

/// Whether `variable` says where a toolchain is installed.
pub fn locates_toolchain(variable: &str) -> bool {
    TOOLCHAINS.iter().any(|tool| tool.variable == Some(variable))
}

/// A number that changes whenever a new search of `env` might find another program or certificate bundle to show.
pub fn fingerprint(env: &Env) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    for folder in env.search_path().filter(|folder| !folder.starts_with("/usr") && !is_packaged(folder)) {
        let modified = folder.metadata().ok().map(|found| (found.mtime(), found.mtime_nsec()));
        (modified, folder).hash(&mut hasher);
    }
    CERTIFICATE_VARIABLES.map(|name| env.get(name)).hash(&mut hasher);
    hasher.finish()
}

pub(super) fn is_packaged(folder: &Path) -> bool {
    PACKAGED.iter().any(|packaged| folder == Path::new(packaged))
}
