//! Names and paths that have a fixed meaning in every sandbox.

/// The name of every sandbox that has one of its own.
pub const HOSTNAME: &str = "realm";
/// Leads to the running program even after an upgrade has replaced its file.
pub const THIS_PROGRAM: &str = "/proc/self/exe";
/// Realm's own folder, which commands see read-only.
pub const REALM_FOLDER: &str = "/run/realm";
pub const RUNNER: &str = "/run/realm/runner";
/// What comes before the words of a command that has a terminal.
pub const JOB_LEADER: [&str; 3] = [RUNNER, "runner", "job"];
/// The filesystem that holds the stand-ins. It is there once the first has been placed.
pub const STAND_INS: &str = "/run/realm/stand-ins";
/// The private copies of git's config and hooks.
pub const PRIVATE_GIT: &str = "/run/realm-git";
/// What commands need in order to use secrets, read-only: the certificates to trust, and the two files below. The socket of
/// each running agent's hooks is there too.
pub const EGRESS_FOLDER: &str = "/run/realm-egress";
pub const SSH_AGENT: &str = "ssh-agent";
pub const KNOWN_HOSTS: &str = "known_hosts";
/// Where the host's sockets that the policy opens are mounted.
pub const HOST_SOCKETS: &str = "/run/realm-sockets";
/// The temporary folder of a sandbox whose `/tmp` is the host's.
pub const PRIVATE_TMP: &str = "/run/tmp";
/// Where a process in an OpenShell sandbox connects to the monitor. It is removed before any command runs.
pub const MONITOR_SOCKET: &str = "/run/realm-monitor/socket";

/// The operating system's folders. A sandbox has the host's, read-only, or else an image's.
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
