//! Resource limits in a cgroup v2: which to ask for, and which the kernel reports. systemd or a container engine makes the
//! cgroup, since systemd undoes the limits of one that it does not know.

use super::systemd::Manager;
use crate::policy::Limits;
use crate::protocol::runner::RUNNER_THREADS;
use crate::sys::process::{proc_field, read_proc};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub const HIERARCHY: &str = "/sys/fs/cgroup";
const MICROSECONDS_PER_SECOND: u64 = 1_000_000;
/// The kernel's usual period for `cpu.max`, in microseconds.
pub const CPU_PERIOD: u64 = 100_000;

/// The microseconds in each `CPU_PERIOD` that give the `Controller::Cpu` `limit`.
pub fn cpu_quota(limit: u64) -> u64 {
    limit / (MICROSECONDS_PER_SECOND / CPU_PERIOD)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Controller {
    /// Its limit is in bytes.
    Memory,
    /// Its limit counts processes and threads.
    Pids,
    /// Its limit is in microseconds of processor time for each second.
    Cpu,
}

/// The limit of each controller that has one.
pub type CgroupLimits = BTreeMap<Controller, u64>;

impl Controller {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Pids, Self::Cpu];

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpu => "cpu",
        }
    }

    /// Those of `names` that Realm uses.
    pub fn among<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<Self> {
        names.into_iter().filter_map(|name| Self::ALL.into_iter().find(|known| known.name() == name)).collect()
    }

    pub fn asked_by(self, limits: Limits) -> Option<u64> {
        match self {
            Self::Memory => limits.memory_mb.map(|mib| mib << 20),
            Self::Pids => limits.pids.map(|pids| pids + RUNNER_THREADS),
            Self::Cpu => limits.cpus.map(|cpus| (cpus * MICROSECONDS_PER_SECOND as f64).round() as u64),
        }
    }

    /// The limit in the text of its `max` file, which has the word `max` if there is none.
    fn parse(self, text: &str) -> Option<u64> {
        let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
        let limit = numbers.next()??;
        match self {
            Self::Memory | Self::Pids => Some(limit),
            Self::Cpu => limit.checked_mul(MICROSECONDS_PER_SECOND)?.checked_div(numbers.next()??),
        }
    }
}

/// The cgroup v2 folder of a process.
pub fn folder_of(pid: Pid) -> Option<PathBuf> {
    let table = read_proc(pid, "cgroup").ok()?;
    table.lines().find_map(|line| line.strip_prefix("0::/")).map(|path| Path::new(HIERARCHY).join(path))
}

/// The limits that bind a process: for each controller, the tightest from its own cgroup upwards.
pub fn limits_on(pid: Pid) -> CgroupLimits {
    let Some(own) = folder_of(pid) else { return CgroupLimits::new() };
    let tightest = |controller: Controller| {
        let file = format!("{}.max", controller.name());
        let folders = own.ancestors().take_while(|folder| folder.starts_with(HIERARCHY));
        folders.filter_map(|folder| controller.parse(&fs::read_to_string(folder.join(&file)).ok()?)).min()
    };
    Controller::ALL.into_iter().filter_map(|controller| Some((controller, tightest(controller)?))).collect()
}

/// The count that follows `label` in one of a cgroup's `events` files.
pub fn event_count(folder: &Path, file: &str, label: &str) -> u64 {
    proc_field(&fs::read_to_string(folder.join(file)).unwrap_or_default(), label).parse().unwrap_or(0)
}

/// The cgroup that a host can give a sandbox.
#[derive(Clone, Debug, Default)]
pub struct CgroupOffer {
    /// `None` when a container engine makes the cgroup.
    pub manager: Option<Manager>,
    pub controllers: Vec<Controller>,
    /// What binds the process that starts the sandbox. The sandbox leaves that process's cgroup, and takes these along.
    pub inherited: CgroupLimits,
}

/// The cgroup that a plan asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    /// `None` when a container engine makes it.
    pub manager: Option<Manager>,
    pub limits: CgroupLimits,
}

impl Cgroup {
    /// `None` when `offer` has a controller for none of the limits that are `asked` for.
    pub fn plan(offer: &CgroupOffer, asked: Limits) -> Option<Self> {
        if offer.controllers.iter().all(|controller| controller.asked_by(asked).is_none()) {
            return None;
        }
        let tighter = |controller: Controller| {
            controller.asked_by(asked).into_iter().chain(offer.inherited.get(&controller).copied()).min()
        };
        let limits = offer.controllers.iter().filter_map(|&controller| Some((controller, tighter(controller)?)));
        Some(Self { manager: offer.manager.clone(), limits: limits.collect() })
    }

    pub fn limit(&self, controller: Controller) -> Option<u64> {
        self.limits.get(&controller).copied()
    }

    /// The planned limits that the kernel does not report as binding `pid`.
    pub fn missing_on(&self, pid: Pid) -> Vec<Controller> {
        let found = limits_on(pid);
        let is_missing =
            |(controller, planned): &(&Controller, &u64)| found.get(controller).is_none_or(|found| found > planned);
        self.limits.iter().filter(is_missing).map(|(controller, _)| *controller).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Controller::{Cpu, Memory, Pids};
    use super::*;

    const ASKED: Limits = Limits { memory_mb: Some(64), cpus: Some(1.5), pids: None };

    fn offer(controllers: &[Controller], inherited: &[(Controller, u64)]) -> CgroupOffer {
        CgroupOffer { manager: None, controllers: controllers.into(), inherited: inherited.iter().copied().collect() }
    }

    #[test]
    fn only_limits_with_a_controller_go_to_the_cgroup() {
        assert_eq!(Cgroup::plan(&offer(&[Cpu, Pids], &[]), ASKED).unwrap().limits, [(Cpu, 1_500_000)].into());
        assert!(Cgroup::plan(&offer(&[Pids], &[(Pids, 100)]), ASKED).is_none());
    }

    #[test]
    fn the_cgroup_is_no_looser_than_the_callers() {
        let callers = [(Memory, 1 << 20), (Pids, 100), (Cpu, 4_000_000)];
        let cgroup = Cgroup::plan(&offer(&Controller::ALL, &callers), ASKED).unwrap();
        assert_eq!(cgroup.limits, [(Memory, 1 << 20), (Pids, 100), (Cpu, 1_500_000)].into());
    }

    #[test]
    fn a_processor_share_is_the_same_whatever_its_period() {
        assert_eq!(
            ["50000 100000\n", "5000 10000", "max 100000", "1 0"].map(|text| Cpu.parse(text)),
            [Some(500_000), Some(500_000), None, None]
        );
        assert_eq!(["max\n", "4096\n"].map(|text| Memory.parse(text)), [None, Some(4096)]);
    }
}
