//! What no grant and no project may open, because it would undo the sandbox. Only the user's own policy file can.

use super::dirs::Dirs;
use super::paths::glob;
use super::project::PROJECT_FILE;
use super::resolve::real;
use crate::protocol::grant::GrantKind;
use crate::protocol::text::shell_word;
use globset::GlobMatcher;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::LazyLock;

const RUNS_ANYTHING: &str = "whatever connects to it can run any program on the host";
const DRIVES_DESKTOP: &str = "whatever connects to it can read your screen and type into your programs";
const HOLDS_KEYS: &str = "it signs anything with your keys; `realm secret add --ssh-agent` lends them for one host";
const RUNS_ON_WINDOWS: &str = "its sockets run any program on Windows, outside the sandbox";
/// The folder of the sockets through which WSL starts Windows programs.
pub const WSL_INTEROP: &str = "/run/WSL";
const SOCKETS: [(&str, &str); 9] = [
    ("/mnt/wslg/**", DRIVES_DESKTOP),
    ("/**/{docker,podman,containerd,crio,cri-dockerd,buildkitd,dockershim}*.sock*", RUNS_ANYTHING),
    ("/**/{docker,.docker,podman,containerd,lxd,incus,libvirt}/**", RUNS_ANYTHING),
    ("/**/{snapd*.socket,bus,system_bus_socket,dbus-*,vscode-ipc-*,nvim*,sway-ipc*}", RUNS_ANYTHING),
    ("/run/**/systemd/**", RUNS_ANYTHING),
    ("/**/{tmux-*,screen,.screen,zellij*,emacs*}/**", RUNS_ANYTHING),
    ("/**/{.X11-unix/*,wayland-*}", DRIVES_DESKTOP),
    ("/**/{ssh-*/agent.*,.ssh/**,ssh-agent*,openssh_agent,keyring/*,gcr/*}", HOLDS_KEYS),
    ("/**/S.{gpg-agent,scdaemon}*", HOLDS_KEYS),
];
const DEVICES: [(&str, &str); 4] = [
    ("/dev/{mem,kmem,port,kmsg,snapshot,watchdog*,cpu/**}", "it opens the host's kernel"),
    ("/dev/{console,tty[0-9]*,vcs*,pts/*,fb*}", "it is a terminal or a screen of the host's"),
    ("/dev/{input/**,uinput,uhid}", "it reads or makes your keystrokes"),
    ("/dev/{sg[0-9]*,bsg/*,nvme*,ng[0-9]*,mapper/*,loop-control,btrfs-control,zfs}", "it opens the host's disks"),
];
/// Every sandbox has its own.
const STANDARD_DEVICES: [&str; 13] =
    ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm", "fd", "stdin", "stdout", "stderr"];
/// The sandbox has its own of each, and the host's are full of sockets.
const SHARED_FOLDERS: [&str; 5] = ["/tmp", "/var", "/var/tmp", "/run", "/run/user"];
const SYSTEM_FOLDERS: [&str; 11] =
    ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", "/boot", "/nix", "/gnu", "/snap", "/var/spool"];
/// Below the home folder. The host runs what is written to these.
const RUN_BY_HOST: [&str; 28] = [
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".profile",
    ".zshrc",
    ".zshenv",
    ".zprofile",
    ".zlogin",
    ".config/fish",
    ".config/direnv",
    ".gitconfig",
    ".config/git",
    ".ssh",
    ".config/systemd",
    ".config/autostart",
    ".config/environment.d",
    ".local/share/applications",
    ".local/bin",
    ".cargo/bin",
    "bin",
    ".tmux.conf",
    ".vimrc",
    ".config/nvim",
    ".config/Code",
    ".claude",
    ".codex",
    ".gemini",
];

/// Why the variable `name` may not be passed in.
pub fn of_variable(name: &str) -> Option<String> {
    let is_realms = ["HOME", "REALM"].contains(&name)
        || ["http_proxy", "https_proxy", "all_proxy", "no_proxy"].contains(&&*name.to_lowercase());
    is_realms.then(|| "Realm sets it for every command".into())
}

/// Why the absolute `path` may not be opened in this way. It looks at the disk, to follow symlinks.
pub fn of_path(kind: GrantKind, path: &Path, dirs: &Dirs, workspace: &Path) -> Option<String> {
    let path = &real(path);
    if [&dirs.state, &dirs.runtime].iter().any(|own| path.starts_with(real(own))) {
        return Some("it is Realm's own state, through which a command could lift every rule".into());
    }
    match kind {
        GrantKind::Env => None,
        _ if path.starts_with(WSL_INTEROP) => Some(RUNS_ON_WINDOWS.into()),
        GrantKind::Socket => of_socket(path),
        GrantKind::Device => of_device(path),
        GrantKind::Read | GrantKind::Credential => of_shown(path, dirs),
        GrantKind::Write => of_shown(path, dirs).or_else(|| of_written(path, dirs, workspace)),
    }
}

pub fn is_standard_device(path: &Path) -> bool {
    STANDARD_DEVICES.iter().any(|name| path == Path::new("/dev").join(name))
}

/// Why showing `path` would do nothing, if it is a socket or a device.
pub fn of_special_file(path: &Path) -> Option<String> {
    let (kind, refusal) = if path.starts_with("/dev") && !path.ancestors().any(is_standard_device) {
        (GrantKind::Device, of_device(&real(path)))
    } else if path.metadata().is_ok_and(|found| found.file_type().is_socket()) {
        (GrantKind::Socket, of_socket(&real(path)))
    } else {
        return None;
    };
    let word = shell_word(&path.to_string_lossy());
    refusal.or(Some(format!("it is a {kind}, which `realm grant {kind} {word}` opens")))
}

type Table = Vec<(GlobMatcher, &'static str)>;

fn compile(rows: &[(&str, &'static str)]) -> Table {
    let matcher = |pattern| glob(pattern).expect("the table is compiled in and tested").compile_matcher();
    rows.iter().map(|(pattern, reason)| (matcher(pattern), *reason)).collect()
}

fn first_match(table: &Table, path: &Path) -> Option<String> {
    table.iter().find(|(pattern, _)| pattern.is_match(path)).map(|(_, reason)| reason.to_string())
}

fn of_socket(path: &Path) -> Option<String> {
    static TABLE: LazyLock<Table> = LazyLock::new(|| compile(&SOCKETS));
    first_match(&TABLE, path)
}

/// Why the device at the real `path` may not be shown.
pub fn of_device(path: &Path) -> Option<String> {
    static TABLE: LazyLock<Table> = LazyLock::new(|| compile(&DEVICES));
    if !path.starts_with("/dev") || path == Path::new("/dev") || path.starts_with("/dev/shm") {
        return Some("it is not one device in /dev".into());
    }
    let is_disk = path.metadata().is_ok_and(|found| found.file_type().is_block_device());
    is_disk.then(|| "it opens the host's disks".into()).or_else(|| first_match(&TABLE, path))
}

fn of_shown(path: &Path, dirs: &Dirs) -> Option<String> {
    if real(&dirs.home).starts_with(path) {
        Some("it is your whole home folder, or holds it; name the folder that is needed".into())
    } else if path.starts_with("/proc") || path.starts_with("/sys") {
        Some("it is the host's kernel".into())
    } else if SHARED_FOLDERS.iter().any(|folder| path == Path::new(folder))
        || path.parent() == Some("/run/user".as_ref())
    {
        Some("the sandbox has its own, and the host's holds the sockets of its services; name a path in it".into())
    } else {
        of_special_file(path)
    }
}

fn of_written(path: &Path, dirs: &Dirs, workspace: &Path) -> Option<String> {
    let overlaps = |other: &Path| [other, &real(other)].iter().any(|it| it.starts_with(path) || path.starts_with(it));
    if let Ok(within) = path.strip_prefix(workspace) {
        let is_policy = !within.as_os_str().is_empty() && Path::new(PROJECT_FILE).starts_with(within);
        return is_policy.then(|| "a command could then change the project's policy".into());
    }
    if [&dirs.state, &dirs.runtime, &dirs.policy_file(), &dirs.config_file()].iter().any(|own| overlaps(own)) {
        return Some("a command could then change Realm's own settings or state".into());
    }
    if path == Path::new("/opt") || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)) {
        return Some("it is part of the host's system, so the host would run what a command wrote".into());
    }
    let name = RUN_BY_HOST.iter().find(|name| overlaps(&dirs.home.join(name)))?;
    Some(format!("the host runs what is in ~/{name}, so it would run what a command wrote"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use GrantKind::*;

    #[test]
    fn what_would_undo_the_sandbox_is_refused_and_its_neighbour_is_not() {
        let home = Path::new("/none/me");
        let (config, state) = (home.join(".config/realm"), home.join(".local/state/realm"));
        let dirs = Dirs { home: home.into(), config, state, runtime: "/run/user/7/realm".into() };
        let refusal = |kind, path: &str| of_path(kind, Path::new(path), &dirs, Path::new("/none/me/app"));
        for (kind, refused, reason, allowed) in [
            (Read, "/none", "whole home", "/none/data"),
            (Credential, "/none/me", "whole home", "/none/me/.aws"),
            (Read, "/none/me/.local/state/realm/audit.jsonl", "own state", "/none/me/.local/state/other"),
            (Read, "/run/user/7", "sockets", "/run/user/7/app"),
            (Write, "/none/me/.config", "own settings", "/none/me/.config/app"),
            (Write, "/none/me/.cargo", "~/.cargo/bin", "/none/me/.cargo/registry"),
            (Write, "/none/me/app/.realm", "project's policy", "/none/me/app/.envrc"),
            (Write, "/etc/none", "host's system", "/srv/none"),
            (Socket, "/none/docker.sock", "any program", "/none/.s.PGSQL.5432"),
            (Socket, "/run/user/7/bus", "any program", "/run/none/mysqld.sock"),
            (Socket, "/run/user/7/systemd/private", "any program", "/run/user/7/app/private"),
            (Socket, "/none/tmux-7/default", "any program", "/none/redis.sock"),
            (Socket, "/none/.X11-unix/X0", "screen", "/none/X0"),
            (Socket, "/none/ssh-abc/agent.1", "keys", "/none/agent.1"),
            (Socket, "/none/S.gpg-agent.ssh", "keys", "/none/S.other"),
            (Socket, "/run/WSL/8_interop", "on Windows", "/run/none/8_interop"),
            (Read, "/run/WSL", "on Windows", "/run/none"),
            (Device, "/dev/mem", "kernel", "/dev/kvm"),
            (Device, "/dev/tty1", "terminal", "/dev/ttyUSB0"),
            (Device, "/dev/input/event0", "keystrokes", "/dev/dri/renderD128"),
            (Device, "/dev/nvme0", "disks", "/dev/nvidia0"),
        ] {
            assert!(refusal(kind, refused).is_some_and(|given| given.contains(reason)), "{kind} {refused}");
            assert_eq!(refusal(kind, allowed), None, "{kind} {allowed}");
        }
    }
}
