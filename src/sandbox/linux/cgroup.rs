//! Resource limits through a cgroup v2 subtree that has been delegated to the user.

use crate::policy::Limits;
use crate::protocol::runner::RUNNER_THREADS;
use crate::sys::best_effort;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

const HIERARCHY: &str = "/sys/fs/cgroup";
const PERIOD_MICROSECONDS: f64 = 100_000.0;

/// The cgroup that a plan asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    /// `None` when a container engine makes it.
    pub path: Option<PathBuf>,
    /// Each controller, and the value for its `max` file.
    limits: Vec<(String, String)>,
}

/// A cgroup that Realm has created. Dropping it removes it, which works only once its processes have gone.
pub struct CgroupFolder(PathBuf);

impl Drop for CgroupFolder {
    fn drop(&mut self) {
        best_effort(fs::remove_dir(&self.0), "there is nobody left to tell");
    }
}

/// The cgroup v2 folder of a process, which is `self` or a process id.
fn of_process(process: &str) -> Option<PathBuf> {
    let text = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    text.lines().find_map(|line| line.strip_prefix("0::/")).map(|path| Path::new(HIERARCHY).join(path))
}

/// The nearest cgroup above this process that was delegated to its user, and the controllers that its children get.
pub fn delegated() -> Option<(PathBuf, Vec<String>)> {
    for folder in of_process("self")?.ancestors().skip(1).filter(|folder| is_delegated(folder)) {
        let enabled = fs::read_to_string(folder.join("cgroup.subtree_control")).unwrap_or_default();
        let controllers: Vec<String> = enabled.split_whitespace().map(String::from).collect();
        if !controllers.is_empty() {
            return Some((folder.into(), controllers));
        }
    }
    None
}

fn is_delegated(folder: &Path) -> bool {
    let user = rustix::process::geteuid();
    if user.is_root() {
        // Root owns every cgroup, so only the attribute that systemd sets tells.
        let has = |attribute: &str| rustix::fs::getxattr(folder, attribute, &mut [0; 8]).is_ok();
        has("trusted.delegate") || has("user.delegate")
    } else {
        folder.join("cgroup.procs").metadata().is_ok_and(|found| found.uid() == user.as_raw())
    }
}

impl Cgroup {
    /// A cgroup for those of `limits` that have one of `controllers`. `None` when there is no such limit.
    pub fn plan(path: Option<&Path>, controllers: &[String], limits: Limits) -> Option<Self> {
        let wanted = [
            ("memory", limits.memory_mb.map(|mib| (mib << 20).to_string())),
            ("pids", limits.pids.map(|pids| (pids + RUNNER_THREADS).to_string())),
            ("cpu", limits.cpus.map(|cpus| format!("{:.0} {PERIOD_MICROSECONDS}", cpus * PERIOD_MICROSECONDS))),
        ];
        let mut limits = Vec::new();
        for (name, value) in wanted {
            if let Some(value) = value
                && controllers.iter().any(|controller| controller == name)
            {
                limits.push((name.to_owned(), value));
            }
        }
        (!limits.is_empty()).then(|| Self { path: path.map(Into::into), limits })
    }

    pub fn limit(&self, controller: &str) -> Option<&str> {
        self.limits.iter().find(|(name, _)| name == controller).map(|(_, value)| value.as_str())
    }

    /// Creates the cgroup and moves `pid` into it. It does nothing when a container engine makes the cgroup.
    pub fn create_around(&self, pid: Pid) -> io::Result<Option<CgroupFolder>> {
        let Some(path) = &self.path else { return Ok(None) };
        fs::create_dir(path)?;
        let folder = CgroupFolder(path.clone());
        for (controller, value) in &self.limits {
            fs::write(path.join(format!("{controller}.max")), value)?;
        }
        let swap = path.join("memory.swap.max");
        if self.limit("memory").is_some() && swap.exists() {
            fs::write(swap, "0")?;
        }
        fs::write(path.join("cgroup.procs"), pid.to_string())?;
        Ok(Some(folder))
    }

    /// Whether the kernel reports `pid` under the limit that was planned for `controller`. An engine may set it on
    /// the cgroup above the process's own.
    pub fn is_limiting(&self, pid: Pid, controller: &str) -> bool {
        let is_limited = |folder: &Path| {
            let set = fs::read_to_string(folder.join(format!("{controller}.max"))).unwrap_or_default();
            self.limit(controller) == Some(set.trim()) && self.path.as_ref().is_none_or(|path| path == folder)
        };
        of_process(&pid.to_string()).is_some_and(|own| own.ancestors().take(2).any(is_limited))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_limits_with_a_controller_go_to_the_cgroup() {
        let limits = Limits { memory_mb: Some(64), cpus: Some(1.5), pids: Some(10) };
        let cgroup = Cgroup::plan(None, &["cpu".into(), "memory".into()], limits).unwrap();
        assert_eq!(
            ["memory", "cpu", "pids"].map(|name| cgroup.limit(name)),
            [Some("67108864"), Some("150000 100000"), None]
        );
        assert!(Cgroup::plan(None, &["io".into()], limits).is_none());
    }
}
