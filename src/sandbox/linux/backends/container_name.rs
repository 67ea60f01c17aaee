//! A container is named after its monitor, so the name alone tells whether it is an orphan.

use rustix::process::Pid;
use std::{fmt, fs, io};

const PREFIX: &str = "realm-";
const START_TIME_FIELD: usize = 19;

/// A process id and that process's start time, in the 19 characters that OpenShell allows.
#[derive(Debug, PartialEq)]
pub struct ContainerName {
    pid: Pid,
    started: u64,
}

impl ContainerName {
    pub fn of(pid: Pid) -> io::Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        // The fields after the program's name, which is in parentheses and may hold anything.
        let fields: Vec<&str> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
        if fields.first() == Some(&"Z") {
            return Err(io::ErrorKind::NotFound.into());
        }
        let started = fields.get(START_TIME_FIELD).and_then(|ticks| ticks.parse::<u64>().ok());
        Ok(Self { pid, started: started.ok_or(io::ErrorKind::NotFound)? & 0xfff_ffff })
    }

    /// `None` for a name that Realm did not make.
    pub fn parse(text: &str) -> Option<Self> {
        let (pid, started) = text.strip_prefix(PREFIX)?.split_at_checked(6)?;
        let pid = Pid::from_raw(u32::from_str_radix(pid, 16).ok()?.cast_signed())?;
        Some(Self { pid, started: u64::from_str_radix(started, 16).ok()? }).filter(|name| name.to_string() == text)
    }

    pub fn has_live_monitor(&self) -> bool {
        Self::of(self.pid).is_ok_and(|found| found == *self)
    }
}

impl fmt::Display for ContainerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{:06x}{:07x}", self.pid.as_raw_pid(), self.started)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_process_that_a_name_was_made_for_counts_as_its_monitor() {
        let name = ContainerName::of(rustix::process::getpid()).unwrap();
        assert_eq!(name.to_string().len(), 19);
        assert!(ContainerName::parse(&name.to_string()).unwrap().has_live_monitor());
        assert!(!ContainerName { started: name.started + 1, ..name }.has_live_monitor());
        for foreign in ["realm-db", "realm--000010000001", "realm-0000000000001", "realm-é00000000001", "--all"] {
            assert_eq!(ContainerName::parse(foreign), None, "{foreign}");
        }
    }
}
