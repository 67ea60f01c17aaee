//! The seccomp filter, as a table with a reason for each entry. Whatever is not here is allowed.

use crate::contract::runner::ProcessLimits;
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};
use std::collections::BTreeMap;

/// Which uses of a call are refused. Each looks at the low 32 bits of one argument, as the kernel does.
#[derive(Clone, Copy)]
enum When {
    Always,
    OneOf(u8, &'static [u64]),
    NoneOf(u8, &'static [u64]),
    AnyBit(u8, &'static [c_int]),
}

const NAMESPACES: &[c_int] =
    &[CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC, CLONE_NEWUTS, CLONE_NEWCGROUP];
/// The runner's two threads.
const RUNNER: &[u64] = &[1, 2];
const SYS_OPEN_TREE_ATTR: c_long = 467;

/// These fail with EPERM.
const REFUSED: &[(&[c_long], When)] = &[
    // A new user namespace would hand back every capability, and with them most of the kernel's attack surface.
    (&[SYS_clone, SYS_unshare], When::AnyBit(0, NAMESPACES)),
    (&[SYS_setns], When::Always),
    // The mounts are the first wall.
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
    (&[SYS_socket], When::NoneOf(0, &[AF_UNIX as u64, AF_INET as u64, AF_INET6 as u64, AF_NETLINK as u64])),
    // The runner can be neither signalled nor starved.
    (&[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo], When::OneOf(0, RUNNER)),
    (&[SYS_pidfd_open, SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setscheduler], When::OneOf(0, RUNNER)),
    (&[SYS_setpriority], When::OneOf(1, RUNNER)),
];

/// These fail with ENOSYS, so that libraries fall back to the older call.
const ABSENT: &[(&[c_long], When)] = &[
    // Its flags are in memory, where a filter cannot see them.
    (&[SYS_clone3], When::Always),
    // Its operations bypass this filter.
    (&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register], When::Always),
];

/// Refused when the `cpus` limit rests on processor affinity.
const AFFINITY: &[(&[c_long], When)] = &[(&[SYS_sched_setaffinity], When::Always)];

pub fn apply(limits: ProcessLimits) -> Result<(), seccompiler::Error> {
    let affinity = if limits.cpus.is_some() { AFFINITY } else { &[] };
    seccompiler::apply_filter(&compile(REFUSED.iter().chain(affinity), EPERM)?)?;
    seccompiler::apply_filter(&[refuse_x32(), compile(ABSENT.iter(), ENOSYS)?].concat())
}

/// Tries one refused call that would otherwise succeed.
pub fn is_refusing() -> bool {
    rustix::process::test_kill_process(rustix::process::Pid::INIT) == Err(rustix::io::Errno::PERM)
}

/// x32 calls carry the 64-bit architecture's tag but other numbers, so they would slip past the table.
fn refuse_x32() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, 1, X32_BIT),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
    ]
}

fn compile<'a>(
    table: impl Iterator<Item = &'a (&'a [c_long], When)>,
    errno: c_int,
) -> Result<BpfProgram, seccompiler::BackendError> {
    let test = |index, op, value| SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, value);
    let alone = |index, op, value| SeccompRule::new(vec![test(index, op, value)?]);
    let mut calls = BTreeMap::new();
    for &(numbers, when) in table {
        let rules: Vec<SeccompRule> = match when {
            When::Always => Ok(Vec::new()),
            When::OneOf(index, values) => values.iter().map(|&value| alone(index, SeccompCmpOp::Eq, value)).collect(),
            When::AnyBit(index, bits) => {
                bits.iter().map(|&bit| alone(index, SeccompCmpOp::MaskedEq(bit as u64), bit as u64)).collect()
            }
            When::NoneOf(index, values) => {
                let all = values.iter().map(|&value| test(index, SeccompCmpOp::Ne, value)).collect::<Result<_, _>>();
                SeccompRule::new(all?).map(|rule| vec![rule])
            }
        }?;
        calls.extend(numbers.iter().map(|&number| (number, rules.clone())));
    }
    let refusal = SeccompAction::Errno(errno as u32);
    SeccompFilter::new(calls, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()
}
