//! Resource limits through a cgroup v2 subtree that has been delegated to the user.

use crate::policy::Limits;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

const HIERARCHY: &str = "/sys/fs/cgroup";
const PERIOD_MICROSECONDS: f64 = 100_000.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    /// `None` when a container engine makes it.
    pub path: Option<PathBuf>,
    /// Each controller, and the value for its `max` file.
    limits: Vec<(String, String)>,
}

/// The cgroup v2 folder of a process, which is `self` or a process id.
fn of_process(process: &str) -> Option<PathBuf> {
    let text = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    text.lines().find_map(|line| line.strip_prefix("0::/")).map(|path| Path::new(HIERARCHY).join(path))
}

/// The nearest cgroup above this process that was delegated to its user, and the controllers that its children get.
pub fn delegated() -> Option<(PathBuf, Vec<String>)> {
    let user = rustix::process::geteuid();
    let is_delegated = |folder: &Path| match user.is_root() {
        // Root owns every cgroup, so only the mark that systemd leaves tells.
        true => ["trusted.delegate", "user.delegate"]
            .iter()
            .any(|mark| rustix::fs::getxattr(folder, *mark, &mut [0; 8]).is_ok()),
        false => folder.join("cgroup.procs").metadata().is_ok_and(|found| found.uid() == user.as_raw()),
    };
    of_process("self")?.ancestors().skip(1).filter(|folder| is_delegated(folder)).find_map(|folder| {
        let text =
            fs::read_to_string(folder.join("cgroup.subtree_control")).ok().filter(|text| !text.trim().is_empty())?;
        Some((folder.into(), text.split_whitespace().map(String::from).collect()))
    })
}

impl Cgroup {
    /// `None` when no limit that is set has its controller.
    pub fn plan(path: Option<&Path>, controllers: &[String], limits: Limits) -> Option<Self> {
        let wanted = [
            ("memory", limits.memory_mb.map(|mib| (mib << 20).to_string())),
            ("pids", limits.pids.map(|pids| (pids + 2).to_string())),
            ("cpu", limits.cpus.map(|cpus| format!("{:.0} {PERIOD_MICROSECONDS}", cpus * PERIOD_MICROSECONDS))),
        ];
        let given = wanted.into_iter().filter(|(name, _)| controllers.iter().any(|controller| controller == name));
        let limits: Vec<_> = given.filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
        (!limits.is_empty()).then(|| Self { path: path.map(Into::into), limits })
    }

    pub fn limit(&self, controller: &str) -> Option<&str> {
        self.limits.iter().find(|(name, _)| name == controller).map(|(_, value)| value.as_str())
    }

    pub fn enter(&self, pid: Pid) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        fs::create_dir(path)?;
        self.limits.iter().try_for_each(|(name, value)| fs::write(path.join(format!("{name}.max")), value))?;
        let swap = path.join("memory.swap.max");
        if self.limit("memory").is_some() && swap.exists() {
            fs::write(swap, "0")?;
        }
        fs::write(path.join("cgroup.procs"), pid.to_string())
    }

    /// Whether the kernel reports `pid` under the limit that was planned for `controller`. An engine may set it on
    /// the cgroup above the process's own.
    pub fn holds(&self, pid: Pid, controller: &str) -> bool {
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
