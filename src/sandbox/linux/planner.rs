//! Compiles a `Layout` into a `Plan`. This is a pure function: it looks at nothing but its arguments.

use super::cgroup::{Cgroup, Controller};
use super::host::HostFeatures;
use super::plan::{CANARY, Isolation, Mount, MountKind, Plan};
use crate::policy::Limits;
use crate::protocol::denial::Rule;
use crate::protocol::guard::{Action, Guard};
use crate::protocol::runner::{ProcessLimits, RESOLVER, RUNNER_THREADS, Restriction};
use crate::sandbox::backend::{Provisions, StandardFolders, SystemSource};
use crate::sandbox::layout::{Layout, Permission, Unlisted};
use crate::sandbox::paths::{HOST_SOCKETS, HOSTNAME, PRIVATE_TMP, REALM_FOLDER, RUNNER};
use std::path::{Path, PathBuf};

const TEMPORARY_MIB: u64 = 4096;
pub(super) const READ_ONLY_TMPFS: MountKind = MountKind::Tmpfs { mib: 1, permission: Permission::ReadOnly };
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// Root can write some of these with no capability at all.
const PROC_SEALED: [&str; 7] = ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi"];
/// Root can read these with no capability, and they describe the host's kernel.
const PROC_HIDDEN: [&str; 8] =
    ["keys", "timer_list", "slabinfo", "vmallocinfo", "kpageflags", "kpagecount", "kpagecgroup", "kcore"];

/// `executable` is the path of Realm's own program.
pub fn plan(layout: Layout, provided: Provisions, host: HostFeatures, limits: Limits, executable: &Path) -> Plan {
    let cgroup = Cgroup::plan(&host.cgroup, limits);
    let root = Mount {
        target: "/".into(),
        kind: root_kind(&layout, &provided),
        in_fork: None,
        make_target: false,
        early: true,
    };
    let mut plan = Plan {
        workspace: layout.workspace.clone(),
        view: layout.view.clone(),
        home: layout.home.clone(),
        mounts: vec![root],
        guards: kernel_guards(&provided, &host),
        placeholders: Vec::new(),
        host_sockets: layout.host_sockets.clone(),
        isolation: vec![
            Isolation::NetworkNamespace,
            Isolation::IpcNamespace,
            Isolation::UtsNamespace,
            Isolation::CgroupNamespace,
            Isolation::NoCapabilities,
        ],
        restrictions: restrictions(&provided, &host),
        process_limits: process_limits(limits, cgroup.as_ref(), &host),
        limits,
        cgroup,
        provided,
    };
    add_standard_mounts(&mut plan, &layout, executable);
    plan.show(layout.shown);
    seal_workspace_parent(&mut plan);
    add_data_folders(&mut plan, layout.data_folders);

    // A path that does not exist needs a placeholder only where a command could create it.
    let mut absent = layout.absent;
    absent.retain(|guard| plan.enclosing(guard.path.path()).kind == MountKind::Host(Permission::Writable));
    plan.placeholders = absent.iter().map(|guard| plan.view.outside(guard.path.path())).collect();
    plan.add_guards(absent);
    plan.add_guards(layout.guards);
    plan
}

fn root_kind(layout: &Layout, provided: &Provisions) -> MountKind {
    match (provided.system, &layout.unlisted) {
        (SystemSource::Image, _) => MountKind::Image,
        (SystemSource::Host, Unlisted::Host) => MountKind::Host(Permission::ReadOnly),
        (SystemSource::Host, Unlisted::Empty { .. }) => READ_ONLY_TMPFS,
    }
}

fn restrictions(provided: &Provisions, host: &HostFeatures) -> Vec<Restriction> {
    let mut restrictions = vec![Restriction::NoNewPrivileges];
    // The first Landlock ABI refuses every rename between folders, which no build survives.
    if host.landlock_abi >= Some(2) {
        restrictions.push(Restriction::Landlock);
    }
    // A supervisor allows no further filter, and cannot mediate the calls of a process whose memory it cannot read.
    if provided.supervisor.is_none() {
        restrictions.extend([Restriction::Undumpable, Restriction::Seccomp]);
    }
    restrictions
}

/// The limits that the cgroup does not enforce, and that the runner must therefore put on itself.
fn process_limits(limits: Limits, cgroup: Option<&Cgroup>, host: &HostFeatures) -> ProcessLimits {
    let lacks = |controller| cgroup.is_none_or(|cgroup| cgroup.limit(controller).is_none());
    let mut own = ProcessLimits::default();
    if lacks(Controller::Memory) {
        own.data_bytes = limits.memory_mb.map(|mib| mib << 20);
    } else {
        own.commands_die_first = true;
    }
    // The kernel does not hold root to RLIMIT_NPROC.
    if lacks(Controller::Pids) && !host.is_root {
        own.processes = limits.pids.map(|pids| pids + RUNNER_THREADS);
    }
    // Affinity counts whole processors. One is the least, even where that is more than was asked for.
    if lacks(Controller::Cpu) {
        own.cpus = limits.cpus.map(|cpus| (cpus as usize).max(1));
    }
    own
}

/// Guards for the kernel's own interfaces in `/proc` and `/sys`.
fn kernel_guards(provided: &Provisions, host: &HostFeatures) -> Vec<Guard> {
    let proc = Path::new("/proc");
    let seal = |path: &Path| Guard::new(path, Action::Seal, Rule::RealmState);
    let mut guards = Vec::from(PROC_SEALED.map(|name| seal(&proc.join(name))));
    if host.is_root {
        guards.extend(PROC_HIDDEN.map(|name| Guard::hide(&proc.join(name), Rule::RealmState)));
    }
    // On cgroups v1 a container engine leaves a writable folder there.
    if provided.system == SystemSource::Image {
        guards.push(seal(Path::new("/sys/fs/cgroup")));
    }
    guards
}

/// Adds the system folders, the standard folders and the private home, marking those that the backend makes as early.
fn add_standard_mounts(plan: &mut Plan, layout: &Layout, executable: &Path) {
    use StandardFolders::{Devices, NameService, Processes, Realm, Runtime, Temporary};
    let mut early: Vec<_> =
        layout.system.iter().map(|(path, content)| (path.clone(), content.clone().into())).collect();
    let mut later = Vec::new();
    for folders in [Processes, Runtime, Realm, Devices, NameService, Temporary] {
        let mounts = standard_mounts(folders, layout, TemporarySizes::of(plan), executable);
        if plan.provided.makes_first.contains(&folders) {
            early.extend(mounts);
        } else if !plan.provided.occupies.contains(&folders) {
            later.extend(mounts);
        }
    }
    later.push((CANARY.into(), MountKind::Tmpfs { mib: 1, permission: Permission::Writable }));
    if let Unlisted::Empty { private_home } = &layout.unlisted {
        let home = MountKind::Private { source: private_home.clone(), permission: Permission::Writable };
        later.extend([(layout.home.clone(), home), (HOST_SOCKETS.into(), READ_ONLY_TMPFS)]);
        plan.host_sockets.push(HOST_SOCKETS.into());
    }

    plan.add_mounts(early);
    for mount in &mut plan.mounts {
        mount.early = true;
    }
    plan.add_mounts(later);
}

/// The size of each writable folder that is in memory, in MiB.
struct TemporarySizes {
    /// The one that programs use by default.
    main: u64,
    others: u64,
}

impl TemporarySizes {
    /// Their files count towards a cgroup's limit, and killing a process frees none. So together they stay below it, and
    /// a write fails before the sandbox does.
    fn of(plan: &Plan) -> Self {
        let (main, others) = match plan.cgroup.as_ref().and_then(|cgroup| cgroup.limit(Controller::Memory)) {
            Some(bytes) => ((bytes >> 20) / 2, (bytes >> 20) / 16),
            None => plan.limits.memory_mb.map_or((TEMPORARY_MIB, TEMPORARY_MIB), |mib| (mib, mib)),
        };
        Self { main: main.clamp(2, TEMPORARY_MIB), others: others.clamp(2, TEMPORARY_MIB) }
    }
}

fn standard_mounts(
    folders: StandardFolders,
    layout: &Layout,
    sizes: TemporarySizes,
    executable: &Path,
) -> Vec<(PathBuf, MountKind)> {
    let temporary = |path: &str| {
        let mib = if path == "/tmp" || path == PRIVATE_TMP { sizes.main } else { sizes.others };
        (PathBuf::from(path), MountKind::Tmpfs { mib, permission: Permission::Writable })
    };
    match folders {
        StandardFolders::Processes => vec![("/proc".into(), MountKind::Proc)],
        StandardFolders::Runtime => vec![temporary("/run")],
        StandardFolders::Realm => {
            let runner = MountKind::Private { source: executable.into(), permission: Permission::ReadOnly };
            vec![(REALM_FOLDER.into(), READ_ONLY_TMPFS), (RUNNER.into(), runner)]
        }
        StandardFolders::Devices => {
            let dev = Path::new("/dev");
            let mut mounts = vec![(dev.into(), READ_ONLY_TMPFS), (dev.join("pts"), MountKind::Terminals)];
            mounts.extend(DEVICES.map(|name| (dev.join(name), MountKind::Device)));
            mounts.extend(DEVICE_LINKS.map(|(name, to)| (dev.join(name), MountKind::Symlink { to: to.into() })));
            mounts
        }
        StandardFolders::NameService => {
            let hosts = format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n");
            vec![
                ("/etc/resolv.conf".into(), MountKind::File { text: format!("nameserver {RESOLVER}\n") }),
                ("/etc/hosts".into(), MountKind::File { text: hosts }),
            ]
        }
        StandardFolders::Temporary => match layout.unlisted {
            Unlisted::Host => vec![temporary("/dev/shm"), temporary(PRIVATE_TMP)],
            Unlisted::Empty { .. } => vec![temporary("/dev/shm"), temporary("/tmp"), temporary("/var/tmp")],
        },
    }
}

/// A folder is passed over if something of the host's is shown read-only in it, since Landlock is to back that up.
fn add_data_folders(plan: &mut Plan, folders: Vec<PathBuf>) {
    for folder in folders {
        let is_in_the_way = |mount: &Mount| {
            let is_read_only_host = mount.kind.shows_host() && !mount.kind.is_writable();
            mount.target == folder || (mount.target.starts_with(&folder) && is_read_only_host)
        };
        if plan.enclosing(&folder).kind == READ_ONLY_TMPFS && !plan.mounts.iter().any(is_in_the_way) {
            plan.add_mount(folder, MountKind::DataFolder);
        }
    }
}

/// Makes the workspace's parent read-only if it lies in a private folder. A write beside the workspace should fail,
/// and not seem to succeed and then never reach the host.
fn seal_workspace_parent(plan: &mut Plan) {
    let Some(parent) = plan.workspace.parent().map(Path::to_owned) else { return };
    let around = plan.enclosing(&parent);
    let is_in_private_folder = around.kind.is_writable() && !around.kind.shows_host() && around.target != parent;
    // Tools must be able to write in folders such as `~/.config`.
    let is_dot_folder = parent.strip_prefix(&plan.home).is_ok_and(|rest| rest.to_string_lossy().starts_with('.'));
    if is_in_private_folder && !is_dot_folder {
        plan.add_mounts(vec![(parent, READ_ONLY_TMPFS)]);
    }
}
