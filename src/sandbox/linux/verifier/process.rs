//! Reads back the runner's namespaces, privileges, filters and network interfaces.

use super::checklist::Checklist;
use crate::protocol::runner::{Probes, Restriction};
use crate::sandbox::linux::plan::Plan;
use crate::sys::process::{landlock_abi, proc_field, read_proc};
use rustix::process::Pid;
use std::{fs, io};

/// Each file in `/proc/PID/ns`, and the name of its protection.
const NAMESPACES: [(&str, &str); 7] = [
    ("user", "user-namespace"),
    ("mnt", "mount-namespace"),
    ("pid", "pid-namespace"),
    ("net", "network-namespace"),
    ("ipc", "ipc-namespace"),
    ("uts", "uts-namespace"),
    ("cgroup", "cgroup-namespace"),
];
const CAPABILITY_SETS: [&str; 5] = ["CapInh:", "CapPrm:", "CapEff:", "CapBnd:", "CapAmb:"];
/// Tunnel drivers put one of these, down and unconfigured, in every network namespace.
const IDLE_TUNNELS: [&str; 9] =
    ["tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"];

pub fn check_namespaces(runner: Pid, checklist: &mut Checklist) -> io::Result<()> {
    for (file, name) in NAMESPACES {
        let theirs = fs::read_link(format!("/proc/{runner}/ns/{file}"))?;
        let ours = fs::read_link(format!("/proc/self/ns/{file}"))?;
        checklist.require(name, theirs != ours, "it is not the host's");
    }
    Ok(())
}

pub fn check_restrictions(runner: Pid, plan: &Plan, probes: &Probes, checklist: &mut Checklist) -> io::Result<()> {
    let status = read_proc(runner, "status")?;
    let supervisor = plan.provided.supervisor.as_deref();

    let is_empty = |set| u64::from_str_radix(proc_field(&status, set), 16) == Ok(0);
    checklist.require("no-capabilities", CAPABILITY_SETS.into_iter().all(is_empty), "all five sets are empty");
    checklist.require("no-new-privileges", proc_field(&status, "NoNewPrivs:") == "1", "the kernel reports it set");

    let is_filtered = proc_field(&status, "Seccomp:") == "2" && probes.filtered_call_refused;
    let whose = supervisor.map_or("a".into(), |name| format!("{name}'s"));
    checklist.require("seccomp", is_filtered, format!("{whose} filter is loaded, and refused a call"));

    // Under a supervisor the image is writable as a mount, so nothing but Landlock protects it.
    if plan.restrictions.contains(&Restriction::Landlock) || supervisor.is_some() {
        checklist.require("landlock", probes.canary_refused, "it refused a write that the mounts allow");
    } else {
        checklist.unavailable("landlock", "the kernel has no Landlock, or is older than 5.19");
    }

    if let Some(name) = supervisor {
        let why = format!("{name} must read the runner's memory, so commands can too, and can end it");
        checklist.unavailable("shielded-runner", &why);
    } else {
        checklist.require("shielded-runner", !probes.dumpable, "commands cannot trace it or open its descriptors");
    }
    checklist.require("clean-environment", probes.variables == 0, "the runner holds no variable of the caller's");
    Ok(())
}

pub fn check_network(runner: Pid, probes: &Probes, checklist: &mut Checklist) -> io::Result<()> {
    let interfaces = read_proc(runner, "net/dev")?;
    checklist.require("loopback-only", is_loopback_only(&interfaces), "it has no other interface");
    checklist.optional(
        "host-socket-filter",
        probes.canary_refused && landlock_abi() >= Some(9),
        "Landlock ABI 9 governs connections to Unix sockets that the host listens on",
        "it needs Landlock ABI 9; host sockets in visible folders are hidden one by one as they are found",
    );
    let why_not = probes.interception.why_not();
    checklist.optional(
        "transparent-egress",
        why_not.is_none(),
        "`connect` is intercepted, so allowed hosts work for any TCP client",
        &format!("{}; allowed hosts work only through the proxy variables", why_not.unwrap_or_default()),
    );
    Ok(())
}

fn is_loopback_only(interfaces: &str) -> bool {
    let mut names = interfaces.lines().filter_map(|line| line.split_once(':')).map(|(name, _)| name.trim());
    names.all(|name| name == "lo" || IDLE_TUNNELS.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_idle_tunnels_count_as_no_network() {
        assert!(is_loopback_only("Inter-|\n face |\n    lo: 0\n  sit0: 0\n"));
        assert!(!is_loopback_only("    lo: 0\n  eth0: 0\n"));
    }
}
