//! Tries whether the runner may look into its children, which it must do to intercept their system calls.

use crate::sys;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal};
use std::io;

/// Yama or another security module may forbid it.
pub fn works() -> io::Result<bool> {
    let child = sys::process::start_idle_child()?;
    let works = look_into(child).is_ok();
    rustix::process::kill_process(child, Signal::KILL)?;
    sys::process::wait_for(child)?;
    Ok(works)
}

fn look_into(child: Pid) -> io::Result<()> {
    std::fs::File::open(format!("/proc/{child}/mem"))?;
    let process = rustix::process::pidfd_open(child, PidfdFlags::empty())?;
    Ok(rustix::process::pidfd_getfd(process, 0, PidfdGetfdFlags::empty()).map(drop)?)
}
