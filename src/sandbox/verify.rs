//! Reading each protection back from a running sandbox.
//!
//! Most come from the kernel, through `/proc` on the host. Those that the kernel does not publish come from the
//! runner's own attempts, made before any command has run in there.

use super::guards::{self, is_mask, is_sealed};
use super::mounts::is_read_only;
use super::plan::{Access, Kind, Maker, Mount, Plan};
use crate::protocol::error::Context;
use crate::protocol::guard::{Action, Guard};
use crate::protocol::runner::{Probes, Restriction};
use crate::protocol::status::Protection;
use crate::protocol::text::count;
use crate::protocol::{Code, Result};
use crate::sys::dir::{Dir, unrooted};
use rustix::fs::OFlags;
use rustix::process::Pid;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

const NAMESPACES: [(&str, &str); 7] = [
    ("user", "user-namespace"),
    ("mnt", "mount-namespace"),
    ("pid", "pid-namespace"),
    ("net", "network-namespace"),
    ("ipc", "ipc-namespace"),
    ("uts", "uts-namespace"),
    ("cgroup", "cgroup-namespace"),
];
/// Tunnel drivers put one of these, down and unconfigured, in every network namespace.
const IDLE_TUNNELS: [&str; 9] =
    ["tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"];

#[derive(Default)]
struct Report {
    protections: Vec<Protection>,
    missing: Vec<String>,
}

impl Report {
    fn require(&mut self, name: &str, holds: bool, how: impl Into<String>) {
        if holds { self.protections.push(Protection::enforced(name, how)) } else { self.missing.push(name.into()) }
    }

    /// Requires that there is no `offender`.
    fn forbid(&mut self, name: &str, offender: Option<&Path>, how: impl Into<String>) {
        match offender {
            Some(path) => self.missing.push(format!("{name} ({})", path.display())),
            None => self.require(name, true, how),
        }
    }

    fn offer(&mut self, name: &str, holds: bool, how: &str, why_not: &str) {
        if holds { self.require(name, true, how) } else { self.lack(name, why_not) }
    }

    fn lack(&mut self, name: &str, why: &str) {
        self.protections.push(Protection::unavailable(name, why));
    }
}

/// `probes` waits for the runner to restrict itself. Its namespaces, mounts and interfaces, which it cannot change,
/// are read meanwhile.
pub fn verify(pid: Pid, plan: &Plan, probes: impl FnOnce() -> Result<Probes>) -> Result<Vec<Protection>> {
    let (mut report, mut mounts) = (Report::default(), Report::default());
    let folder = PathBuf::from(format!("/proc/{pid}"));
    let devices = namespaces(&folder, &mut report)
        .and_then(|()| filesystem(&folder, plan, &mut mounts))
        .and_then(|()| text(&folder.join("net/dev")));
    let probes = probes()?;
    devices
        .and_then(|devices| process(&folder, &probes, &devices, plan, &mut report))
        .and_then(|()| limits(&folder, pid, plan, &mut mounts))
        .or_code(Code::VerificationFailed, "read the sandbox back")?;
    report.protections.extend(mounts.protections);
    report.missing.extend(mounts.missing);
    if report.missing.is_empty() {
        return Ok(report.protections);
    }
    Err(Code::VerificationFailed.with(format_args!("missing: {}", report.missing.join(", "))).fix("run `realm doctor`"))
}

/// A file in /proc has no size, so the standard library would start with reads of a few bytes.
fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(16 << 10);
    File::open(file)?.read_to_end(&mut bytes).map(|_| bytes)
}

fn text(file: &Path) -> io::Result<String> {
    read(file).map(|bytes| String::from_utf8_lossy(&bytes).into())
}

fn field<'a>(text: &'a str, name: &str) -> &'a str {
    text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim()
}

fn namespaces(folder: &Path, report: &mut Report) -> io::Result<()> {
    let (theirs, ours) = (Dir::open(&folder.join("ns"))?, Dir::open("/proc/self/ns".as_ref())?);
    for (file, name) in NAMESPACES {
        let identity = |process: &Dir| rustix::fs::readlinkat(process, file, Vec::new());
        report.require(name, identity(&theirs)? != identity(&ours)?, "it is not the host's");
    }
    Ok(())
}

fn process(folder: &Path, probes: &Probes, devices: &str, plan: &Plan, report: &mut Report) -> io::Result<()> {
    let status = text(&folder.join("status"))?;
    let is_empty = |set| u64::from_str_radix(field(&status, set), 16) == Ok(0);
    let powerless = ["CapInh:", "CapPrm:", "CapEff:", "CapBnd:", "CapAmb:"].into_iter().all(is_empty);
    report.require("no-capabilities", powerless, "all five sets are empty");
    report.require("no-new-privileges", field(&status, "NoNewPrivs:") == "1", "the kernel reports it set");
    let filtered = field(&status, "Seccomp:") == "2" && probes.filtered_call_refused;
    let is_guest = plan.maker == Maker::Openshell;
    let whose = if is_guest { "OpenShell's" } else { "a" };
    report.require("seccomp", filtered, format!("{whose} filter is loaded, and refused a call"));
    // Nothing else keeps a guest from writing to the image.
    if plan.restrictions.contains(&Restriction::Landlock) || is_guest {
        report.require("landlock", probes.canary_refused, "it refused a write that the mounts allow");
    } else {
        report.lack("landlock", "the kernel has no Landlock, or is older than 5.19");
    }
    if is_guest {
        report.lack("shielded-runner", "OpenShell must read the runner's memory, so commands can too, and can end it");
    } else {
        report.require("shielded-runner", !probes.dumpable, "commands cannot trace it or open its descriptors");
    }
    report.require("clean-environment", probes.variables == 0, "the runner holds no variable of the caller's");
    report.require("loopback-only", is_loopback_only(devices), "it has no other interface");
    report.offer(
        "host-socket-filter",
        probes.canary_refused && crate::sys::process::landlock_abi() >= Some(9),
        "Landlock ABI 9 governs connections to Unix sockets that the host listens on",
        "it needs Landlock ABI 9; host sockets in visible folders are hidden one by one as they are found",
    );
    report.offer(
        "transparent-egress",
        probes.intercepts_connect,
        "`connect` is intercepted, so allowed hosts work for any TCP client",
        "another seccomp listener is installed; allowed hosts work only through the proxy variables",
    );
    Ok(())
}

fn is_loopback_only(devices: &str) -> bool {
    let mut names = devices.lines().filter_map(|line| line.split_once(':')).map(|(name, _)| name.trim());
    names.all(|name| name == "lo" || IDLE_TUNNELS.contains(&name))
}

fn filesystem(folder: &Path, plan: &Plan, report: &mut Report) -> io::Result<()> {
    let root = Dir::open(&folder.join("root"))?;
    let table = read(&folder.join("mountinfo"))?;
    let writable: Vec<PathBuf> = table.split(|&byte| byte == b'\n').filter_map(writable_mount_point).collect();
    // An engine's own devices stay in the table, under the plan's.
    let is_covered = |point: &Path| match root.open_at(unrooted(point), OFlags::PATH) {
        Ok(found) => is_read_only(found).unwrap_or(false),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    };
    let is_unplanned = |point: &&PathBuf| plan.enclosing(point).kind.access() == Access::ReadOnly && !is_covered(point);
    if plan.maker == Maker::Openshell {
        report.lack("read-only-system", "OpenShell mounts the image writable, so Landlock alone refuses writes to it");
    } else {
        let unplanned = writable.iter().find(is_unplanned).map(PathBuf::as_path);
        report.forbid("read-only-system", unplanned, "no mount is writable but those of the plan");
    }

    let is_hidden = |path: &Path| plan.guards.iter().any(|guard| guard.hides() && guard.bears_on(path));
    let on_top =
        plan.mounts.iter().filter(|mount| plan.enclosing(&mount.target) == *mount && !is_hidden(&mount.target));
    let wrong = on_top.clone().find(|mount| !is_as_planned(&root, mount).unwrap_or(false));
    let how = "the root, home and temporary folders are the planned ones";
    report.forbid("private-folders", wrong.map(|mount| mount.target.as_path()), how);

    let layered: Vec<&Mount> = on_top.filter(|mount| matches!(mount.kind, Kind::Layered { .. })).collect();
    if !layered.is_empty() {
        report.offer(
            "cache-layers",
            layered.iter().all(|mount| writable.contains(&mount.target)),
            "writes to the host's package caches go to a private layer",
            "the state folder's filesystem cannot hold an overlay, so the host's package caches are read-only",
        );
    }
    for (name, hides) in [("hidden-paths", true), ("protected-paths", false)] {
        let chosen = || plan.guards.iter().filter(|guard| guard.hides() == hides && guard.action != Action::Pin);
        let open = chosen().find(|guard| !is_placed(&root, guard).unwrap_or(false));
        report.forbid(
            name,
            open.map(|guard| guard.path.path()),
            format!("{} checked at start", count(chosen().count(), "path")),
        );
    }
    Ok(())
}

fn writable_mount_point(line: &[u8]) -> Option<PathBuf> {
    let mut fields = line.split(|&byte| byte == b' ').skip(4);
    let (escaped, options) = (fields.next()?, fields.next()?);
    let mut pieces = escaped.split(|&byte| byte == b'\\');
    let mut point = pieces.next()?.to_vec();
    for piece in pieces {
        let (octal, rest) = piece.split_at(piece.len().min(3));
        point.push(octal.iter().fold(0u8, |byte, digit| byte << 3 | digit & 7));
        point.extend(rest);
    }
    options.starts_with(b"rw").then(|| OsString::from_vec(point).into())
}

fn is_as_planned(root: &Dir, mount: &Mount) -> io::Result<bool> {
    let opened = || root.open_at(unrooted(&mount.target), OFlags::PATH);
    let is_same = |source: &Path| {
        let (inside, outside) = (rustix::fs::fstat(opened()?)?, rustix::fs::stat(source)?);
        io::Result::Ok((inside.st_dev, inside.st_ino) == (outside.st_dev, outside.st_ino))
    };
    let is_of_type = |magic| io::Result::Ok(rustix::fs::fstatfs(opened()?)?.f_type == magic as rustix::fs::FsWord);
    Ok(match &mount.kind {
        Kind::Host(_) | Kind::Device => is_same(&mount.target)?,
        Kind::Private { source, .. } => is_same(source)?,
        Kind::Layered { .. } => is_of_type(libc::OVERLAYFS_SUPER_MAGIC)? || is_read_only(opened()?)?,
        Kind::Image | Kind::Memory { .. } | Kind::Proc | Kind::Terminals => {
            crate::sys::mount::is_mount_point(opened()?)? && !is_same(&mount.target).unwrap_or(false)
        }
        Kind::Link { .. } | Kind::File { .. } | Kind::Seed { .. } => true,
    })
}

fn is_placed(root: &Dir, guard: &Guard) -> io::Result<bool> {
    guards::target(root, guard)?
        .map_or(Ok(true), |target| if guard.hides() { is_mask(target) } else { is_sealed(target) })
}

fn limits(folder: &Path, pid: Pid, plan: &Plan, report: &mut Report) -> io::Result<()> {
    let (asked, fallback) = (plan.limits, plan.process_limits);
    let hard_limit = |name| {
        let table = text(&folder.join("limits")).unwrap_or_default();
        field(&table, name).split_whitespace().nth(1).and_then(|value| value.parse::<u64>().ok())
    };
    let within = |name, limit: u64| hard_limit(name).is_some_and(|found| found <= limit);
    let processors = rustix::thread::sched_getaffinity(Some(pid))?.count() as usize;
    let memory = fallback.data_bytes.map(|bytes| {
        (within("Max data size", bytes), "RLIMIT_DATA: each process's private memory, not the total".into())
    });
    let pids = fallback
        .processes
        .map(|limit| (within("Max processes", limit), "RLIMIT_NPROC in the sandbox's user namespace".into()));
    let cpu = fallback.cpus.map(|cpus| (processors <= cpus, format!("affinity to {}", count(processors, "processor"))));
    for (name, controller, is_set, fallback) in [
        ("memory-limit", "memory", asked.memory_mb.is_some(), memory),
        ("pids-limit", "pids", asked.pids.is_some(), pids),
        ("cpu-limit", "cpu", asked.cpus.is_some(), cpu),
    ] {
        match (plan.cgroup.as_ref().filter(|cgroup| cgroup.limit(controller).is_some()), fallback) {
            _ if !is_set => {}
            (Some(cgroup), _) if cgroup.path.is_none() && !cgroup.holds(pid, controller) => {
                report.lack(name, "the container engine was asked for it, and the kernel does not report it")
            }
            (Some(cgroup), _) => {
                report.require(name, cgroup.holds(pid, controller), format!("cgroup v2 {controller}.max"))
            }
            (None, Some((holds, how))) => report.require(name, holds, how),
            (None, None) => report.lack(name, "no cgroup v2 is delegated, and RLIMIT_NPROC does not bind root"),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::plan::{Facts, Ground};

    /// No backend can be made to leave these out, so the process that is read back is this one.
    #[test]
    fn a_process_in_the_hosts_namespaces_with_a_callers_variables_is_refused() {
        let (system, shown, guards, absent, host_sockets) = Default::default();
        let (workspace, home, executable) = ("/w".into(), "/h".into(), "/e".into());
        let (ground, landlock_abi, is_root, cgroup) = (Ground::Host, None, false, None);
        let facts = Facts {
            maker: Maker::Realm,
            controllers: Vec::new(),
            ground,
            workspace,
            home,
            executable,
            system,
            shown,
            guards,
            absent,
            host_sockets,
            landlock_abi,
            is_root,
            cgroup,
        };
        let probes = Probes {
            canary_refused: true,
            filtered_call_refused: true,
            dumpable: false,
            variables: 1,
            intercepts_connect: true,
            proxy_port: 1,
        };
        let fault = verify(rustix::process::getpid(), &Plan::compile(Default::default(), facts), || Ok(probes))
            .unwrap_err()
            .to_string();
        for name in ["user-namespace", "mount-namespace", "pid-namespace", "network-namespace", "clean-environment"] {
            assert!(fault.contains(name), "{fault}");
        }
    }

    #[test]
    fn only_loopback_and_idle_tunnels_count_as_no_network() {
        assert!(
            is_loopback_only("Inter-|\n face |\n    lo: 0\n  sit0: 0\n") && !is_loopback_only("    lo: 0\n  eth0: 0\n")
        );
    }
}
