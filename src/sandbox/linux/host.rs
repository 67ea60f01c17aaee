//! What this host's kernel offers a sandbox, and what the user can do when that is too little.

use super::cgroup::{self, CgroupOffer, Controller};
use super::scope;
use crate::policy::Limits;
use crate::protocol::{Code, Error, Result};
use crate::sandbox::backend::Provisions;
use crate::sandbox::paths::HOSTNAME;
use crate::sandbox::spec::UserContext;
use crate::sys;
use std::fmt;

/// `mount_setattr` arrived in this release.
const OLDEST_KERNEL: (u32, u32) = (5, 12);

#[derive(Clone, Debug, Default)]
pub struct HostFeatures {
    pub landlock_abi: Option<u32>,
    pub is_root: bool,
    pub cgroup: CgroupOffer,
}

impl HostFeatures {
    pub fn probe(limits: Limits, provided: &Provisions, user: UserContext<'_>) -> Self {
        Self {
            landlock_abi: sys::process::landlock_abi(),
            is_root: rustix::process::geteuid().is_root(),
            cgroup: if limits == Limits::default() { CgroupOffer::default() } else { cgroup_offer(provided, user) },
        }
    }
}

fn cgroup_offer(provided: &Provisions, user: UserContext<'_>) -> CgroupOffer {
    let inherited = cgroup::limits_on(rustix::process::getpid());
    match &provided.limits {
        Some(names) => {
            CgroupOffer { manager: None, controllers: Controller::among(names.iter().map(String::as_str)), inherited }
        }
        None => scope::offer(user, inherited).unwrap_or_default(),
    }
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into()
}

/// Refuses WSL1, which only imitates Linux, and kernels that lack the calls that Realm needs.
pub fn check_platform(release: &str) -> Result<()> {
    if release.contains("-Microsoft") {
        let error = Code::UnsupportedPlatform.with("WSL1 has no Linux kernel, and so no namespaces");
        return Err(error.fix("convert the distribution: wsl --set-version NAME 2"));
    }
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_KERNEL {
        let (major, minor) = OLDEST_KERNEL;
        return Err(Code::UnsupportedPlatform
            .with(format!("the kernel is {release}"))
            .fix(format!("use Linux {major}.{minor} or later")));
    }
    Ok(())
}

/// A setting of the host's that keeps unprivileged programs from creating user namespaces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NamespaceBan {
    /// The sysctl `name` is 0, and `value` would allow them.
    Sysctl { name: &'static str, value: u64 },
    /// Ubuntu's rule, which holds for any program with no AppArmor profile.
    AppArmor,
}

/// The value of a numeric sysctl, such as `user.max_user_namespaces`.
pub fn sysctl(name: &str) -> Option<u64> {
    std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().parse().ok()
}

/// The bans that hold for this program.
pub fn namespace_bans() -> Vec<NamespaceBan> {
    let switches = [("user.max_user_namespaces", 16384), ("kernel.unprivileged_userns_clone", 1)];
    let closed = switches.into_iter().filter(|(name, _)| sysctl(name) == Some(0));
    let has_profile =
        std::fs::read_to_string("/proc/self/attr/apparmor/current").is_ok_and(|label| label.trim() != "unconfined");
    let is_restricted = sysctl("kernel.apparmor_restrict_unprivileged_userns") == Some(1)
        && !has_profile
        && !rustix::process::geteuid().is_root();
    let apparmor = is_restricted.then_some(NamespaceBan::AppArmor);
    closed.map(|(name, value)| NamespaceBan::Sysctl { name, value }).chain(apparmor).collect()
}

impl fmt::Display for NamespaceBan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sysctl { name, .. } => write!(f, "{name} is 0"),
            Self::AppArmor => f.write_str("AppArmor restricts user namespaces"),
        }
    }
}

/// Adds the likely cause and its fix to a refusal to create namespaces.
pub fn diagnose(error: Error) -> Error {
    let is_filtered = std::fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("Seccomp:\t2"));
    let is_inside = is_filtered && rustix::system::uname().nodename().to_bytes() == HOSTNAME.as_bytes();
    let (cause, fix) = match namespace_bans().first() {
        _ if is_inside => ("this is already inside a realm".into(), "run the command directly"),
        Some(ban) => (ban.to_string(), "run `realm doctor --fix`, which shows the change and asks before it makes it"),
        None if is_filtered => (
            "a seccomp filter, such as a container's, forbids user namespaces".into(),
            "start the container with --security-opt seccomp=unconfined --security-opt systempaths=unconfined",
        ),
        None => (
            "the kernel refused a user namespace".into(),
            "leave any chroot, and raise the limits that `sysctl user` lists",
        ),
    };
    error.code.with(format_args!("{cause} ({})", error.detail.unwrap_or_default())).fix(fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wsl1_and_old_kernels_are_refused_and_wsl2_is_not() {
        for release in ["4.4.0-19041-Microsoft", "5.10.0-28-amd64"] {
            assert_eq!(check_platform(release).unwrap_err().code, Code::UnsupportedPlatform, "{release}");
        }
        assert!(check_platform("5.15.167.4-microsoft-standard-WSL2").is_ok());
    }
}
