//! The `Plan`: everything about a sandbox, as plain data, compiled by a pure function.

use super::cgroup::Cgroup;
use super::toolchains::SYSTEM_FOLDERS;
use crate::policy::Limits;
use crate::policy::resolve::is_inside;
use crate::protocol::guard::{Action, Guard};
use crate::protocol::runner::{ProcessLimits, RESOLVER, Restriction, Setup};
use crate::protocol::{Code, Result};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// Realm's own read-only folder in the sandbox.
pub const STAGE: &str = "/run/realm";
pub const RUNNER: &str = "/run/realm/runner";
/// Writable as a mount, and not granted by Landlock.
pub const CANARY: &str = "/dev/.landlock-canary";
pub const HOSTNAME: &str = "realm";
/// The temporary folder of a sandbox that shows the host's own `/tmp`.
pub const SCRATCH: &str = "/run/tmp";

const TEMPORARY_MIB: u64 = 4096;
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// User 0 can write some of these with no capability at all.
const PROC_SEALED: [&str; 7] = ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi"];
const PROC_HIDDEN: [&str; 8] =
    ["keys", "timer_list", "slabinfo", "vmallocinfo", "kpageflags", "kpagecount", "kpagecgroup", "kcore"];

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Access {
    ReadOnly,
    Writable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// The root that a container engine made.
    Image,
    /// The host's own path.
    Host(Access),
    /// A path from elsewhere on the host.
    Private {
        source: PathBuf,
        access: Access,
    },
    /// The host's folder, with writes going to `layer`.
    Layered {
        layer: PathBuf,
    },
    Memory {
        mib: u64,
        access: Access,
    },
    Device,
    Proc,
    Terminals,
    Link {
        to: PathBuf,
    },
    /// A read-only file over an existing one.
    File {
        content: String,
    },
    /// An ordinary file in the private home, written afresh at each start.
    Seed {
        content: String,
    },
}

impl Kind {
    pub fn shows_host(&self) -> bool {
        matches!(self, Self::Host(_) | Self::Layered { .. })
    }

    pub fn access(&self) -> Access {
        match self {
            Self::Host(access) | Self::Private { access, .. } | Self::Memory { access, .. } => *access,
            Self::Layered { .. } | Self::Proc | Self::Terminals | Self::Seed { .. } => Access::Writable,
            Self::Image | Self::Device | Self::Link { .. } | Self::File { .. } => Access::ReadOnly,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub target: PathBuf,
    pub kind: Kind,
    /// The target lies in a folder of the sandbox's own, so it is made, replacing whatever is in the way.
    pub make_target: bool,
    /// The backend makes it before the runner starts. The monitor can make the others afterwards.
    pub early: bool,
}

/// What a backend sets up besides the user, mount and PID namespaces, without which it could mount nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wall {
    Network,
    Ipc,
    Uts,
    Cgroup,
    NoCapabilities,
}

/// Who makes the root and the namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Maker {
    Realm,
    Podman,
    /// The runner is its guest: not the first process, and under a filter that is not Realm's.
    Openshell,
}

/// What lies under everything else.
#[derive(Clone, Debug)]
pub enum Ground {
    /// Nothing of the host's but what the facts list, with this folder as the home.
    Empty { private_home: PathBuf },
    /// The host's whole tree, read-only, but for an image's system folders.
    Host,
}

/// What is true of the host. Every path is real.
#[derive(Clone, Debug)]
pub struct Facts {
    pub maker: Maker,
    pub ground: Ground,
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub executable: PathBuf,
    pub system: Vec<(PathBuf, Kind)>,
    pub shown: Vec<(PathBuf, Kind)>,
    pub guards: Vec<Guard>,
    /// Paths that must not be created, and do not exist.
    pub absent: Vec<Guard>,
    pub host_sockets: Vec<PathBuf>,
    pub landlock_abi: Option<u32>,
    pub is_root: bool,
    /// Where a cgroup may be made for this sandbox, unless an engine makes it.
    pub cgroup: Option<PathBuf>,
    /// The controllers that the sandbox's cgroup would have.
    pub controllers: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub maker: Maker,
    pub workspace: PathBuf,
    pub home: PathBuf,
    /// Parents first. The first is the root.
    pub mounts: Vec<Mount>,
    pub guards: Vec<Guard>,
    pub placeholders: Vec<PathBuf>,
    pub host_sockets: Vec<PathBuf>,
    pub walls: Vec<Wall>,
    pub restrictions: Vec<Restriction>,
    pub limits: Limits,
    pub cgroup: Option<Cgroup>,
    pub process_limits: ProcessLimits,
}

impl Plan {
    pub fn compile(limits: Limits, facts: Facts) -> Self {
        let cgroup = Cgroup::plan(facts.cgroup.as_deref(), &facts.controllers, limits);
        let lacks = |controller| cgroup.as_ref().is_none_or(|cgroup| cgroup.limit(controller).is_none());
        let process_limits = ProcessLimits {
            data_bytes: limits.memory_mb.filter(|_| lacks("memory")).map(|mib| mib << 20),
            // The kernel does not hold user 0 to this limit. The runner's two threads count towards it.
            processes: limits.pids.filter(|_| lacks("pids") && !facts.is_root).map(|pids| pids + 2),
            cpus: limits.cpus.filter(|_| lacks("cpu")).map(|cpus| cpus.ceil() as usize),
        };
        // The first Landlock ABI refuses every rename between folders, which no build survives.
        let landlock = facts.landlock_abi.filter(|&abi| abi >= 2).map(|_| Restriction::Landlock);
        // OpenShell allows no further filter, and cannot mediate the calls of a process whose memory it cannot read.
        let own = |restriction| (facts.maker != Maker::Openshell).then_some(restriction);
        let restrictions =
            [own(Restriction::Undumpable), Some(Restriction::NoNewPrivileges), landlock, own(Restriction::Seccomp)];
        let mut plan = Self {
            maker: facts.maker,
            workspace: facts.workspace.clone(),
            home: facts.home.clone(),
            mounts: Vec::new(),
            guards: Vec::new(),
            placeholders: Vec::new(),
            host_sockets: facts.host_sockets.clone(),
            walls: vec![Wall::Network, Wall::Ipc, Wall::Uts, Wall::Cgroup, Wall::NoCapabilities],
            restrictions: restrictions.into_iter().flatten().collect(),
            limits,
            cgroup,
            process_limits,
        };
        plan.lay_ground(&facts);
        plan.add_mounts(facts.shown);
        plan.close_surroundings();
        let proc = |name| Path::new("/proc").join(name);
        let rule = crate::protocol::denial::Rule::RealmState;
        plan.guards.extend(PROC_SEALED.map(|name| Guard::new(&proc(name), Action::Seal, rule)));
        plan.guards.extend(PROC_HIDDEN.iter().filter(|_| facts.is_root).map(|name| Guard::hide(&proc(name), rule)));
        // On cgroups v1 an engine leaves a writable folder there.
        plan.guards
            .extend((facts.maker != Maker::Realm).then(|| Guard::new("/sys/fs/cgroup".as_ref(), Action::Seal, rule)));
        let is_writable = |guard: &Guard| plan.enclosing(guard.path.path()).kind == Kind::Host(Access::Writable);
        let absent: Vec<Guard> = facts.absent.into_iter().filter(is_writable).collect();
        plan.placeholders = absent.iter().map(|guard| guard.path.path().into()).collect();
        plan.add_guards(absent.into_iter().chain(facts.guards).collect());
        plan
    }

    fn lay_ground(&mut self, facts: &Facts) {
        let memory = |path: &str, mib, access| (PathBuf::from(path), Kind::Memory { mib, access });
        let skeleton = |path: &str| memory(path, 1, Access::ReadOnly);
        let temporary =
            |path| memory(path, self.limits.memory_mb.unwrap_or(u64::MAX).min(TEMPORARY_MIB), Access::Writable);
        let dev = |name| Path::new("/dev").join(name);
        let file = |path: &str, content| (PathBuf::from(path), Kind::File { content });

        let mut stage = vec![skeleton(STAGE)];
        stage.push((RUNNER.into(), Kind::Private { source: facts.executable.clone(), access: Access::ReadOnly }));
        let mut devices = vec![skeleton("/dev"), (dev("pts"), Kind::Terminals)];
        devices.extend(DEVICES.map(|name| (dev(name), Kind::Device)));
        devices.extend(DEVICE_LINKS.map(|(name, to)| (dev(name), Kind::Link { to: to.into() })));
        let names = vec![
            file("/etc/resolv.conf", format!("nameserver {RESOLVER}\n")),
            file("/etc/hosts", format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n")),
        ];
        let (proc, run) = (vec![("/proc".into(), Kind::Proc)], vec![temporary("/run")]);
        let mut scratch = vec![temporary("/dev/shm")];
        let mut rest = vec![memory(CANARY, 1, Access::Writable)];
        let own_root = match &facts.ground {
            Ground::Host => {
                scratch.push(temporary(SCRATCH));
                Kind::Host(Access::ReadOnly)
            }
            Ground::Empty { private_home } => {
                scratch.extend([temporary("/tmp"), temporary("/var/tmp")]);
                rest.push((
                    facts.home.clone(),
                    Kind::Private { source: private_home.clone(), access: Access::Writable },
                ));
                skeleton("/").1
            }
        };
        let (root, early, later) = match facts.maker {
            Maker::Realm => {
                (own_root, vec![facts.system.clone(), proc, run, stage], vec![devices, names, scratch, rest])
            }
            Maker::Podman => (Kind::Image, vec![proc], vec![run, stage, devices, names, scratch, rest]),
            // OpenShell has files of its own in /run, /dev and /etc.
            Maker::Openshell => (Kind::Image, vec![proc, scratch], vec![stage, rest]),
        };
        self.mounts.push(Mount { target: "/".into(), kind: root, make_target: false, early: true });
        self.add_mounts(early.concat());
        self.mounts.iter_mut().for_each(|mount| mount.early = true);
        self.add_mounts(later.concat());
    }

    /// Where the runner's program is on the host.
    pub fn executable(&self) -> Result<&str> {
        match &self.enclosing(RUNNER.as_ref()).kind {
            Kind::Private { source, .. } => source.to_str(),
            _ => None,
        }
        .ok_or_else(|| Code::SandboxStartFailed.with("the path of this program is not UTF-8"))
    }

    /// A write beside the workspace should fail, not vanish into a private folder.
    fn close_surroundings(&mut self) {
        let Some(parent) = self.workspace.parent().map(Path::to_owned) else { return };
        let Mount { target, kind, .. } = self.enclosing(&parent);
        let is_for_tools = parent.strip_prefix(&self.home).is_ok_and(|rest| rest.to_string_lossy().starts_with('.'));
        if kind.access() == Access::Writable && !kind.shows_host() && *target != parent && !is_for_tools {
            self.add_mounts(vec![(parent, Kind::Memory { mib: 1, access: Access::ReadOnly })]);
        }
    }

    /// The mount that `path` lies on.
    pub fn enclosing(&self, path: &Path) -> &Mount {
        let holds = |mount: &&Mount| is_inside(path, &mount.target) && !matches!(mount.kind, Kind::Link { .. });
        self.mounts.iter().rfind(holds).unwrap_or(&self.mounts[0])
    }

    /// Adds those of `wanted` that would change something, and returns them.
    pub fn add_mounts(&mut self, mut wanted: Vec<(PathBuf, Kind)>) -> Vec<Mount> {
        let depth = |path: &Path| path.components().count();
        wanted.sort_by_key(|(target, _)| depth(target));
        let mut added = Vec::new();
        for (target, kind) in wanted {
            let around = &self.enclosing(&target).kind;
            let is_needless = match &kind {
                Kind::Host(access) => around.shows_host() && around.access() >= *access,
                Kind::Layered { .. } => around.shows_host() && around.access() == Access::Writable,
                // The host's `/bin` may be a link where an image's is a folder.
                Kind::Link { .. } if *around == Kind::Image && SYSTEM_FOLDERS.map(Path::new).contains(&&*target) => {
                    true
                }
                Kind::Link { .. } => {
                    around.shows_host() || self.mounts.iter().any(|mount| mount.target.starts_with(&target))
                }
                Kind::Seed { .. } => !matches!(around, Kind::Private { .. }),
                _ => false,
            };
            if !is_needless && target.to_str().is_some() {
                self.mounts.retain(|covered| covered.early || covered.target != target);
                let mount =
                    Mount { make_target: !self.enclosing(&target).kind.shows_host(), target, kind, early: false };
                let place = self.mounts.partition_point(|other| depth(&other.target) <= depth(&mount.target));
                self.mounts.insert(place, mount.clone());
                added.push(mount);
            }
        }
        added
    }

    /// Adds those of `wanted` that guard something the sandbox could otherwise reach, with pins, and returns them.
    pub fn add_guards(&mut self, wanted: Vec<Guard>) -> Vec<Guard> {
        let start = self.guards.len();
        for guard in wanted {
            let around = self.enclosing(guard.path.path()).clone();
            let is_writable = around.kind.access() == Access::Writable;
            if !around.kind.shows_host() || !(is_writable || guard.hides()) {
                continue;
            }
            let pins: Vec<Guard> = guard.parent_pins(&around.target).filter(|_| is_writable).collect();
            for guard in [guard].into_iter().chain(pins) {
                if !self.guards.iter().any(|other| other.path == guard.path && other.action == guard.action) {
                    self.guards.push(guard);
                }
            }
        }
        self.guards[start..].to_vec()
    }

    /// What the runner is to do to itself.
    pub fn setup(&self) -> Setup {
        Setup {
            restrictions: self.restrictions.clone(),
            writable: self.writable(),
            host_sockets: self.host_sockets.clone(),
            canary: CANARY.into(),
            limits: self.process_limits,
        }
    }

    /// The folders in which commands may write.
    fn writable(&self) -> Vec<PathBuf> {
        let is_open = |mount: &&Mount| {
            let is_special = matches!(mount.kind, Kind::Proc | Kind::Terminals | Kind::Seed { .. });
            mount.kind.access() == Access::Writable && !is_special && mount.target != Path::new(CANARY)
        };
        self.mounts.iter().filter(is_open).map(|mount| mount.target.clone()).collect()
    }
}
