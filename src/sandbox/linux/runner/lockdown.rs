//! What the runner does to itself before any command exists. Every command inherits all of it.

use super::commands::fixed_limit;
use super::filter;
use crate::protocol::error::Context;
use crate::protocol::runner::{Restriction, Setup};
use crate::protocol::{Code, Result};
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::process::{DumpableBehavior, Resource};
use rustix::thread::CpuSet;

const FAILED: Code = Code::SandboxStartFailed;

pub fn apply(setup: &Setup) -> Result<()> {
    // Standard error is still the host's, and standard input is a second copy of the channel.
    detach_standard_streams().or_code(FAILED, "let go of the host's descriptors")?;

    if let Some(count) = setup.limits.cpus {
        keep_processors(count).or_code(FAILED, "limit the processors")?;
    }
    if let Some(bytes) = setup.limits.data_bytes {
        lower_limit(Resource::Data, bytes)?;
    }
    if let Some(processes) = setup.limits.processes {
        lower_limit(Resource::Nproc, processes)?;
    }

    // Commands share the runner's user, so this is what keeps them from tracing it or opening its descriptors.
    if setup.asks_for(Restriction::Undumpable) {
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).or_code(FAILED, "shield the runner")?;
    }

    // A process with no capabilities needs this before it may use Landlock or seccomp.
    if setup.asks_for(Restriction::NoNewPrivileges) {
        rustix::thread::set_no_new_privs(true).or_code(FAILED, "set no_new_privs")?;
    }
    if setup.asks_for(Restriction::Landlock) {
        landlock(setup).or_code(FAILED, "apply Landlock")?;
    }

    // The filters come last, because they refuse calls that the steps above make.
    if setup.asks_for(Restriction::Seccomp) {
        let affinity = setup.limits.cpus.map(|_| &filter::AFFINITY);
        for table in filter::ALWAYS.iter().chain(affinity) {
            filter::apply(table).or_code(FAILED, "apply the seccomp filter")?;
        }
    }
    Ok(())
}

fn detach_standard_streams() -> std::io::Result<()> {
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(rustix::stdio::dup2_stderr(&null)?)
}

fn lower_limit(resource: Resource, value: u64) -> Result<()> {
    let ceiling = rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX);
    rustix::process::setrlimit(resource, fixed_limit(value.min(ceiling))).or_code(FAILED, "set a resource limit")
}

/// Landlock backs up the mounts: only what lies below the sandbox's root can be read, only the folders meant to be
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

/// Tries a write that the mounts allow and Landlock does not.
pub fn canary_is_refused(setup: &Setup) -> bool {
    std::fs::create_dir(setup.canary.join("probe")).is_err_and(|error| error.raw_os_error() == Some(libc::EACCES))
}

fn keep_processors(count: usize) -> rustix::io::Result<()> {
    let (available, mut kept) = (rustix::thread::sched_getaffinity(None)?, CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&cpu| available.is_set(cpu)).take(count).for_each(|cpu| kept.set(cpu));
    rustix::thread::sched_setaffinity(None, &kept)
}
