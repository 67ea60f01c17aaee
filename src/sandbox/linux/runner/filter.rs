//! The seccomp filter, as a table with a reason for each entry. Whatever is not here is allowed.

use crate::sys::seccomp::REFUSE_X32;
use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use std::collections::BTreeMap;

/// Which uses of a call are refused. A condition names an argument by its index, and looks at its low 32 bits, as the
/// kernel does.
#[derive(Clone, Copy)]
enum When {
    Always,
    OneOf(u8, &'static [c_int]),
    NoneOf(u8, &'static [c_int]),
    AnyBit(u8, c_int),
}

const NAMESPACES: c_int =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
/// The ids of the runner's two threads.
const RUNNER: &[c_int] = &[1, 2];
const SYS_OPEN_TREE_ATTR: c_long = 467;

/// Calls that fail with one `errno`. Each table becomes a filter of its own, and no call is in two rows of one.
pub struct Table {
    errno: c_int,
    rows: &'static [RefusedCalls],
}

type RefusedCalls = (&'static [c_long], When);

pub const ALWAYS: [Table; 2] = [Table { errno: EPERM, rows: REFUSED }, Table { errno: ENOSYS, rows: ABSENT }];
/// Added when the `cpus` limit rests on processor affinity.
pub const AFFINITY: Table = Table { errno: EPERM, rows: &[(&[SYS_sched_setaffinity], When::Always)] };

const REFUSED: &[RefusedCalls] = &[
    // A new user namespace would hand back every capability, and with them most of the kernel's attack surface.
    (&[SYS_clone, SYS_unshare], When::AnyBit(0, NAMESPACES)),
    (&[SYS_setns], When::Always),
    // Every hidden or read-only path rests on the mounts staying as they are.
    (&[SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_mount_setattr, SYS_move_mount], When::Always),
    (&[SYS_open_tree, SYS_OPEN_TREE_ATTR, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick], When::Always),
    // A file handle names an inode, whatever is mounted over it.
    (&[SYS_open_by_handle_at], When::Always),
    // Keyrings belong to the user, not to a namespace, and hold the host's secrets.
    (&[SYS_add_key, SYS_request_key, SYS_keyctl], When::Always),
    // Large interfaces, common in kernel exploits, that builds and tests do not need.
    (&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_fanotify_init], When::Always),
    // The host's kernel, its log and its devices.
    (&[SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_reboot], When::Always),
    (&[SYS_syslog, SYS_acct, SYS_swapon, SYS_swapoff, SYS_quotactl], When::Always),
    // Typing into a terminal: TIOCSTI and TIOCLINUX.
    (&[SYS_ioctl], When::OneOf(1, &[0x5412, 0x541c])),
    // Other families, such as vsock, are not confined by a network namespace.
    (&[SYS_socket], When::NoneOf(0, &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK])),
    // The runner can be neither signalled nor starved.
    (&[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo], When::OneOf(0, RUNNER)),
    (&[SYS_pidfd_open, SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setscheduler], When::OneOf(0, RUNNER)),
    (&[SYS_setpriority], When::OneOf(1, RUNNER)),
];

/// These fail with ENOSYS, so that libraries fall back to the older call.
const ABSENT: &[RefusedCalls] = &[
    // Its flags are in memory, where a filter cannot see them.
    (&[SYS_clone3], When::Always),
    // Its operations bypass this filter.
    (&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register], When::Always),
];

/// Filters the calls of this thread, and of every thread and process that it starts.
pub fn apply(table: &Table) -> Result<(), seccompiler::Error> {
    seccompiler::apply_filter(&compile(table)?)
}

/// Tries one refused call that would otherwise succeed.
pub fn is_refusing() -> bool {
    rustix::process::test_kill_process(rustix::process::Pid::INIT) == Err(rustix::io::Errno::PERM)
}

/// The program also kills a process that makes a call of another architecture, such as a 32-bit one.
fn compile(table: &Table) -> Result<BpfProgram, BackendError> {
    let mut rules = BTreeMap::new();
    for &(calls, when) in table.rows {
        for &call in calls {
            rules.insert(call, when.rules()?);
        }
    }
    let refusal = SeccompAction::Errno(table.errno.cast_unsigned());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    Ok([REFUSE_X32.to_vec(), BpfProgram::try_from(filter)?].concat())
}

impl When {
    /// A call is refused if it has no rules, or if all the conditions of any one rule hold.
    fn rules(self) -> Result<Vec<SeccompRule>, BackendError> {
        let compare = |index, operator, value: c_int| {
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value.cast_unsigned().into())
        };
        let mut rules = Vec::new();
        match self {
            Self::Always => {}
            Self::OneOf(index, values) => {
                for &value in values {
                    rules.push(SeccompRule::new(vec![compare(index, SeccompCmpOp::Eq, value)?])?);
                }
            }
            Self::NoneOf(index, values) => {
                let conditions = values.iter().map(|&value| compare(index, SeccompCmpOp::Ne, value));
                rules.push(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?);
            }
            Self::AnyBit(index, bits) => {
                for bit in (0..c_int::BITS).map(|position| 1 << position).filter(|bit| bits & bit != 0) {
                    let is_set = SeccompCmpOp::MaskedEq(c_int::cast_unsigned(bit).into());
                    rules.push(SeccompRule::new(vec![compare(index, is_set, bit)?])?);
                }
            }
        }
        Ok(rules)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seccomp::X32_BIT;
    use seccompiler::sock_filter;

    /// The kernel's `AUDIT_ARCH_` tag: an ELF machine number, marked as 64-bit and little-endian.
    #[cfg(target_arch = "x86_64")]
    const ARCHITECTURE: u32 = 0xc000_0000 | 62;
    #[cfg(target_arch = "aarch64")]
    const ARCHITECTURE: u32 = 0xc000_0000 | 183;
    #[cfg(target_arch = "riscv64")]
    const ARCHITECTURE: u32 = 0xc000_0000 | 243;
    const I386: u32 = 0x4000_0003;

    /// What the kernel would answer. Most of these calls are not safe to make for real.
    fn verdict(program: &[sock_filter], architecture: u32, call: u32, [first, second]: [u32; 2]) -> u32 {
        let data = [call, architecture, 0, 0, first, u32::MAX, second, u32::MAX];
        let (mut value, mut next) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            let branch = |holds| usize::from(if holds { jt } else { jf });
            next += 1;
            match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_LD | BPF_ABS => value = data[k as usize / 4],
                code if code == BPF_JMP | BPF_JA => next += k as usize,
                code if code == BPF_JMP | BPF_JEQ => next += branch(value == k),
                code if code == BPF_JMP | BPF_JGE => next += branch(value >= k),
                code if code == BPF_ALU | BPF_AND => value &= k,
                code => panic!("instruction {code}"),
            }
        }
    }

    #[test]
    fn every_call_gets_the_answer_that_the_tables_give() {
        let bits = (0..32).map(|bit| 1 << bit);
        let values: Vec<c_int> = bits.chain([0, 3, AF_INET6, AF_VSOCK, 0x5412, 0x5413, 0x541c, -1]).collect();
        let argument_pairs: Vec<[c_int; 2]> = values.iter().flat_map(|&value| [[value, 0], [0, value]]).collect();
        for table in ALWAYS.iter().chain([&AFFINITY]) {
            let program = compile(table).unwrap();
            for call in 0..600 {
                for &arguments in &argument_pairs {
                    let refusal = SECCOMP_RET_ERRNO | table.errno as u32;
                    let expected = if refuses(table, call, arguments) { refusal } else { SECCOMP_RET_ALLOW };
                    let found = verdict(&program, ARCHITECTURE, call as u32, arguments.map(c_int::cast_unsigned));
                    assert_eq!(found, expected, "call {call} with {arguments:?}");
                }
            }
            assert_eq!(verdict(&program, ARCHITECTURE, X32_BIT, [0, 0]), SECCOMP_RET_ERRNO | ENOSYS as u32);
            assert_eq!(verdict(&program, I386, 0, [0, 0]), SECCOMP_RET_KILL_PROCESS);
        }
    }

    fn refuses(table: &Table, call: c_long, arguments: [c_int; 2]) -> bool {
        let holds = |when| match when {
            When::Always => true,
            When::OneOf(index, values) => values.contains(&arguments[usize::from(index)]),
            When::NoneOf(index, values) => !values.contains(&arguments[usize::from(index)]),
            When::AnyBit(index, bits) => arguments[usize::from(index)] & bits != 0,
        };
        table.rows.iter().any(|&(calls, when)| calls.contains(&call) && holds(when))
    }
}
