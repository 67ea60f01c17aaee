//! What the runner does to itself before any command exists. Every command inherits all of it.

use super::commands::fixed;
use super::filter::{self, Filter};
use crate::protocol::error::Context;
use crate::protocol::runner::{Restriction, Setup};
use crate::protocol::{Code, Result};
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::process::{DumpableBehavior, Resource};
use rustix::thread::CpuSet;

const FAILED: Code = Code::SandboxStartFailed;

/// What depends on nothing that the monitor has still to do. The kernel takes long to load the filter.
pub fn begin(setup: &Setup) -> Result<()> {
    if setup.asks_for(Restriction::NoNewPrivileges) {
        rustix::thread::set_no_new_privs(true).or_code(FAILED, "set no_new_privs")?;
    }
    add_filter(setup, filter::ALWAYS)
}

/// The rest, once the sandbox has its mounts and its cgroup.
pub fn finish(setup: &Setup) -> Result<()> {
    let null = std::fs::File::options().read(true).write(true).open("/dev/null").or_code(FAILED, "open /dev/null")?;
    rustix::stdio::dup2_stdin(&null)
        .and_then(|()| rustix::stdio::dup2_stdout(&null))
        .and_then(|()| rustix::stdio::dup2_stderr(&null))
        .or_code(FAILED, "let go of the host's descriptors")?;
    if let Some(count) = setup.limits.cpus {
        keep_processors(count).or_code(FAILED, "limit the processors")?;
        add_filter(setup, filter::AFFINITY)?;
    }
    for (resource, value) in [(Resource::Data, setup.limits.data_bytes), (Resource::Nproc, setup.limits.processes)] {
        let ceiling = rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX);
        let set = |value: u64| rustix::process::setrlimit(resource, fixed(value.min(ceiling)));
        value.map_or(Ok(()), set).or_code(FAILED, "set a resource limit")?;
    }
    // Commands share the runner's user, so this is what keeps them from tracing it or opening its descriptors.
    if setup.asks_for(Restriction::Undumpable) {
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).or_code(FAILED, "shield the runner")?;
    }
    if setup.asks_for(Restriction::Landlock) {
        landlock(setup).or_code(FAILED, "apply Landlock")?;
    }
    Ok(())
}

fn add_filter(setup: &Setup, filter: Filter) -> Result<()> {
    if setup.asks_for(Restriction::Seccomp) {
        filter::apply(filter).or_code(FAILED, "apply the seccomp filter")?;
    }
    Ok(())
}

/// A second wall behind the mounts: only what lies below the sandbox's root can be read, only the folders meant to be
/// writable can be written, and no socket that the host listens on can be connected to.
fn landlock(setup: &Setup) -> std::result::Result<(), RulesetError> {
    const NEWEST: ABI = ABI::V9;
    let write = AccessFs::from_all(NEWEST) & !(AccessFs::ResolveUnix | AccessFs::MakeChar | AccessFs::MakeBlock);
    Ruleset::default()
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules(
            ["/dev", "/proc"],
            AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev,
        ))?
        .add_rules(path_beneath_rules(&setup.writable, write))?
        .add_rules(path_beneath_rules(&setup.host_sockets, AccessFs::ResolveUnix))?
        .restrict_self()
        .map(drop)
}

pub fn canary_is_refused(setup: &Setup) -> bool {
    std::fs::create_dir(setup.canary.join("probe")).is_err_and(|error| error.raw_os_error() == Some(libc::EACCES))
}

fn keep_processors(count: usize) -> rustix::io::Result<()> {
    let (available, mut kept) = (rustix::thread::sched_getaffinity(None)?, CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&cpu| available.is_set(cpu)).take(count).for_each(|cpu| kept.set(cpu));
    rustix::thread::sched_setaffinity(None, &kept)
}
