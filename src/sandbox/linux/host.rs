//! What this host's kernel offers a sandbox, and what the user can do when that is too little.

use super::cgroup;
use super::plan::HOSTNAME;
use crate::policy::Limits;
use crate::protocol::error::Context;
use crate::protocol::text::{hex, shell_word};
use crate::protocol::{Code, Error, Result};
use crate::sandbox::backend::Provisions;
use crate::sys;
use std::path::{Path, PathBuf};

/// Leads to the running program even after an upgrade has replaced its file.
pub const THIS_PROGRAM: &str = "/proc/self/exe";
/// `mount_setattr` arrived in this release.
const OLDEST_KERNEL: (u32, u32) = (5, 12);

#[derive(Clone, Debug, Default)]
pub struct HostFeatures {
    pub landlock_abi: Option<u32>,
    pub is_root: bool,
    /// A path at which Realm may create a cgroup for the sandbox.
    pub cgroup: Option<PathBuf>,
    /// The controllers that the sandbox's cgroup would have, whoever creates it.
    pub controllers: Vec<String>,
}

impl HostFeatures {
    pub fn probe(limits: Limits, provided: &Provisions) -> Result<Self> {
        let is_root = rustix::process::geteuid().is_root();
        let mut features = Self { landlock_abi: sys::process::landlock_abi(), is_root, ..Self::default() };
        if let Some(controllers) = &provided.limits {
            features.controllers = controllers.clone();
        } else if limits != Limits::default()
            && let Some((parent, controllers)) = cgroup::delegated()
        {
            let name = format!("realm-{}", hex(&sys::random::<8>().doing("name a cgroup")?));
            features.cgroup = Some(parent.join(name));
            features.controllers = controllers;
        }
        Ok(features)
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

/// Adds the likely cause and its fix to a refusal to create namespaces.
pub fn diagnose(error: Error) -> Error {
    let executable = std::env::current_exe().unwrap_or_else(|_| "realm".into());
    let (cause, fix) = cause(|path| std::fs::read_to_string(path).ok(), &executable);
    error.code.with(format_args!("{cause} ({})", error.detail.unwrap_or_default())).fix(fix)
}

/// The likely cause of a refusal, and its fix. `read` returns the content of a file in `/proc`.
fn cause(read: impl Fn(&str) -> Option<String>, executable: &Path) -> (&'static str, String) {
    let is = |name: &str, value| read(&format!("/proc/sys/{name}")).is_some_and(|text| text.trim() == value);
    let is_filtered = read("/proc/self/status").is_some_and(|status| status.contains("Seccomp:\t2"));
    if is("kernel/hostname", HOSTNAME) && is_filtered {
        ("this is already inside a realm", "run the command directly".into())
    } else if is("user/max_user_namespaces", "0") {
        ("user.max_user_namespaces is 0", "sudo sysctl -w user.max_user_namespaces=16384".into())
    } else if is("kernel/unprivileged_userns_clone", "0") {
        ("kernel.unprivileged_userns_clone is 0", "sudo sysctl -w kernel.unprivileged_userns_clone=1".into())
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        let profile =
            format!("abi <abi/4.0>, profile realm \"{}\" flags=(unconfined) {{ userns, }}", executable.display());
        let profile = shell_word(&profile);
        let fix =
            format!("echo {profile} | sudo tee /etc/apparmor.d/realm && sudo apparmor_parser -r /etc/apparmor.d/realm");
        ("AppArmor restricts user namespaces", fix)
    } else if is_filtered {
        let fix = "start the container with --security-opt seccomp=unconfined --security-opt systempaths=unconfined";
        ("a seccomp filter, such as a container's, forbids user namespaces", fix.into())
    } else {
        let fix = "leave any chroot, and raise the limits that `sysctl user` lists";
        ("the kernel refused a user namespace", fix.into())
    }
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

    #[test]
    fn the_apparmor_fix_names_this_binary() {
        let read = |path: &str| path.ends_with("apparmor_restrict_unprivileged_userns").then(|| "1\n".to_owned());
        let (cause, fix) = cause(read, Path::new("/opt/realm"));
        assert!(cause.contains("AppArmor") && fix.contains("\"/opt/realm\" flags=(unconfined) { userns, }"), "{fix}");
    }
}
