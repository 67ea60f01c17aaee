//! The `Plan`: every mount, guard, namespace and limit of one sandbox, as plain data.

use super::cgroup::Cgroup;
use crate::policy::Limits;
use crate::policy::view::View;
use crate::protocol::guard::Guard;
use crate::protocol::runner::{ProcessLimits, Restriction, Setup};
use crate::protocol::{Code, Result};
use crate::sandbox::backend::Provisions;
use crate::sandbox::layout::{Content, Permission};
use crate::sandbox::paths::{RUNNER, SYSTEM_FOLDERS};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// A writable mount that Landlock does not grant. A refused write to it proves that Landlock is on.
pub const CANARY: &str = "/dev/.landlock-canary";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// What the backend that this plan was made for brings by itself.
    pub provided: Provisions,
    pub workspace: PathBuf,
    /// Says where on the host the workspace's files are.
    pub view: View,
    pub home: PathBuf,
    /// Parents come before their children, so the first is the root.
    pub mounts: Vec<Mount>,
    pub guards: Vec<Guard>,
    /// The host's paths that must not be created. An empty folder stands at each, for its guard to be mounted on.
    pub placeholders: Vec<PathBuf>,
    /// Where sockets that the host listens on may be connected to.
    pub host_sockets: Vec<PathBuf>,
    /// What the backend sets up around the runner.
    pub isolation: Vec<Isolation>,
    /// What the runner then does to itself.
    pub restrictions: Vec<Restriction>,
    /// The limits that the policy asks for. `cgroup` and `process_limits` enforce them.
    pub limits: Limits,
    pub cgroup: Option<Cgroup>,
    pub process_limits: ProcessLimits,
}

/// The user, mount and PID namespaces are not listed, since a backend could mount nothing without them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Isolation {
    NetworkNamespace,
    IpcNamespace,
    UtsNamespace,
    CgroupNamespace,
    NoCapabilities,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub target: PathBuf,
    pub kind: MountKind,
    /// For a mount in a fork that shows the host: the path that it shows, in place of the target's own.
    pub in_fork: Option<PathBuf>,
    /// True if the target lies in a folder of the sandbox's own. It is then created, replacing whatever is in the way.
    pub make_target: bool,
    /// True if it must be there before the runner starts. The others can be added to the running sandbox.
    pub early: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MountKind {
    /// The root that a container engine made.
    Image,
    /// A bind mount of the same path on the host.
    Host(Permission),
    /// A bind mount of another path on the host.
    Private {
        source: PathBuf,
        permission: Permission,
    },
    /// An overlay on the host's folder, with writes going to `layer`.
    Overlay {
        layer: PathBuf,
    },
    /// An overlay in a fork on the frozen copy `lower`, with writes going to `layer`.
    Shared {
        lower: PathBuf,
        layer: PathBuf,
    },
    Tmpfs {
        mib: u64,
        permission: Permission,
    },
    /// The host's device node.
    Device,
    /// A bind mount of a socket at another path on the host.
    Socket {
        source: PathBuf,
    },
    Proc,
    /// A `devpts` of the sandbox's own.
    Terminals,
    Symlink {
        to: PathBuf,
    },
    /// An empty folder of the read-only root, below which Landlock allows writes. A folder can be granted there later.
    DataFolder,
    /// A read-only file.
    File {
        text: String,
    },
    /// An ordinary file in the private home, written afresh at each start.
    HomeFile {
        text: String,
    },
}

/// Mounts and guards to add to a running sandbox.
#[derive(Default, Serialize, Deserialize)]
pub struct Amendment {
    pub mounts: Vec<Mount>,
    pub guards: Vec<Guard>,
}

impl Mount {
    /// What a mount that shows the host is made from.
    pub fn host_path(&self) -> &Path {
        self.in_fork.as_ref().unwrap_or(&self.target)
    }
}

impl MountKind {
    pub fn shows_host(&self) -> bool {
        matches!(self, Self::Host(_) | Self::Overlay { .. })
    }

    pub fn permission(&self) -> Permission {
        match self {
            Self::Host(permission) | Self::Private { permission, .. } | Self::Tmpfs { permission, .. } => *permission,
            Self::Overlay { .. } | Self::Shared { .. } | Self::Proc | Self::Terminals | Self::HomeFile { .. } => {
                Permission::Writable
            }
            Self::Image
            | Self::DataFolder
            | Self::Device
            | Self::Socket { .. }
            | Self::Symlink { .. }
            | Self::File { .. } => Permission::ReadOnly,
        }
    }

    pub fn is_writable(&self) -> bool {
        self.permission() == Permission::Writable
    }

    /// Such a tmpfs holds only mount points, and is made read-only once they have been created in it.
    pub fn is_read_only_tmpfs(&self) -> bool {
        matches!(self, Self::Tmpfs { permission: Permission::ReadOnly, .. })
    }
}

impl From<Content> for MountKind {
    fn from(content: Content) -> Self {
        match content {
            Content::Host(permission) => Self::Host(permission),
            Content::Cache { layer } => Self::Overlay { layer },
            Content::Private { source, permission } => Self::Private { source, permission },
            Content::Device => Self::Device,
            Content::Symlink { to } => Self::Symlink { to },
            Content::ReadOnlyFile { text } => Self::File { text },
            Content::HomeFile { text } => Self::HomeFile { text },
        }
    }
}

impl Plan {
    /// The mount that `path` lies on.
    pub fn enclosing(&self, path: &Path) -> &Mount {
        let holds =
            |mount: &&Mount| path.starts_with(&mount.target) && !matches!(mount.kind, MountKind::Symlink { .. });
        self.mounts.iter().rfind(holds).unwrap_or(&self.mounts[0])
    }

    /// Whether anything is mounted at `folder` or below it.
    pub fn has_mount_within(&self, folder: &Path) -> bool {
        self.mounts.iter().any(|mount| mount.target.starts_with(folder))
    }

    pub fn shown_host_paths(&self) -> Vec<PathBuf> {
        self.mounts.iter().filter(|mount| mount.kind.shows_host()).map(|mount| mount.target.clone()).collect()
    }

    /// Where the runner's program is on the host.
    pub fn executable(&self) -> Result<&str> {
        let path = match &self.enclosing(RUNNER.as_ref()).kind {
            MountKind::Private { source, .. } => source.to_str(),
            _ => None,
        };
        path.ok_or_else(|| Code::SandboxStartFailed.with("the path of this program is not UTF-8"))
    }

    /// What is left to do for a backend that has made only the early mounts.
    pub fn remainder(&self) -> Amendment {
        let mounts = self.mounts.iter().filter(|mount| !mount.early).cloned().collect();
        Amendment { mounts, guards: self.guards.clone() }
    }

    /// What the runner is to do to itself.
    pub fn setup(&self) -> Setup {
        // The runner grants /proc and /dev by narrower rules of its own.
        let takes_any_write = |mount: &&Mount| {
            let is_special = matches!(mount.kind, MountKind::Proc | MountKind::Terminals | MountKind::HomeFile { .. });
            (mount.kind.is_writable() && !is_special && mount.target != Path::new(CANARY))
                || mount.kind == MountKind::DataFolder
        };
        let is_shared = |mount: &&Mount| matches!(mount.kind, MountKind::Shared { .. });
        Setup {
            restrictions: self.restrictions.clone(),
            writable: self.mounts.iter().filter(takes_any_write).map(|mount| mount.target.clone()).collect(),
            host_sockets: self.host_sockets.clone(),
            shared: self.mounts.iter().filter(is_shared).map(|mount| mount.target.clone()).collect(),
            canary: CANARY.into(),
            limits: self.process_limits,
        }
    }

    /// As `add_mounts`, for the entries of a layout.
    pub fn show(&mut self, entries: Vec<(PathBuf, Content)>) -> Vec<Mount> {
        self.add_mounts(entries.into_iter().map(|(path, content)| (path, content.into())).collect())
    }

    /// Adds those of `wanted` that would change something, and returns them.
    pub fn add_mounts(&mut self, mut wanted: Vec<(PathBuf, MountKind)>) -> Vec<Mount> {
        wanted.sort_by_key(|(target, _)| depth(target));
        let mut added = Vec::new();
        for (target, kind) in wanted {
            // A plan travels as JSON, which cannot hold a path that is not UTF-8.
            if !self.is_needless(&target, &kind) && target.to_str().is_some() {
                added.push(self.add_mount(target, kind));
            }
        }
        added
    }

    /// Adds a mount even if it changes nothing, and returns it.
    pub fn add_mount(&mut self, target: PathBuf, kind: MountKind) -> Mount {
        self.mounts.retain(|covered| covered.early || covered.target != target);
        let make_target = !self.enclosing(&target).kind.shows_host();
        let in_fork = Some(self.view.outside(&target)).filter(|path| kind.shows_host() && *path != target);
        let mount = Mount { target, kind, in_fork, make_target, early: false };
        let position = self.mounts.partition_point(|other| depth(&other.target) <= depth(&mount.target));
        self.mounts.insert(position, mount.clone());
        mount
    }

    fn is_needless(&self, target: &Path, kind: &MountKind) -> bool {
        let around = &self.enclosing(target).kind;
        match kind {
            // A folder around a fork has the workspace's own files at this path.
            MountKind::Host(_) if self.view.is_elsewhere() && target == self.view.shown_at => {
                let top = self.enclosing(target);
                top.target == target && around.permission() >= kind.permission()
            }
            MountKind::Host(permission) => around.shows_host() && around.permission() >= *permission,
            MountKind::Overlay { .. } => around.shows_host() && around.is_writable(),
            MountKind::Symlink { .. } => {
                // The host's `/bin` may be a symlink where an image's is a folder.
                let is_images_own =
                    *around == MountKind::Image && SYSTEM_FOLDERS.iter().any(|folder| target == Path::new(folder));
                is_images_own || around.shows_host() || self.has_mount_within(target)
            }
            // It must never be written into the host's own home.
            MountKind::HomeFile { .. } => !matches!(around, MountKind::Private { .. }),
            _ => false,
        }
    }

    /// Adds those of `wanted` that guard something that commands could otherwise reach, and returns what was added.
    ///
    /// On a writable mount the folders above a guard are pinned. Otherwise a command could rename one, and so move
    /// the guarded path to where the next start would not look for it.
    pub fn add_guards(&mut self, wanted: Vec<Guard>) -> Vec<Guard> {
        let first_new = self.guards.len();
        for guard in wanted {
            let around = self.enclosing(guard.path.path());
            let is_writable = around.kind.is_writable();
            if !around.kind.shows_host() || !(is_writable || guard.hides()) {
                continue;
            }
            let pins: Vec<Guard> = if is_writable { guard.parent_pins(&around.target).collect() } else { Vec::new() };
            for guard in [guard].into_iter().chain(pins) {
                if !self.guards.iter().any(|other| other.path == guard.path && other.action == guard.action) {
                    self.guards.push(guard);
                }
            }
        }
        self.guards[first_new..].to_vec()
    }
}

fn depth(path: &Path) -> usize {
    path.components().count()
}
