//! The seccomp filter, as a table with a reason for each entry. Whatever is not here is allowed.

use crate::sys::seccomp::{self, jump, step};
use libc::*;

/// Which uses of a call are refused. Each looks at the low 32 bits of one argument, as the kernel does.
#[derive(Clone, Copy)]
enum When {
    Always,
    OneOf(u32, &'static [c_int]),
    NoneOf(u32, &'static [c_int]),
    AnyBit(u32, c_int),
}

const NAMESPACES: c_int =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
/// The runner's two threads.
const RUNNER: &[c_int] = &[1, 2];
const SYS_OPEN_TREE_ATTR: c_long = 467;

type Table = &'static [(&'static [c_long], When)];

/// These fail with EPERM.
const REFUSED: Table = &[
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
    (&[SYS_socket], When::NoneOf(0, &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK])),
    // The runner can be neither signalled nor starved.
    (&[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo], When::OneOf(0, RUNNER)),
    (&[SYS_pidfd_open, SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setscheduler], When::OneOf(0, RUNNER)),
    (&[SYS_setpriority], When::OneOf(1, RUNNER)),
];

/// These fail with ENOSYS, so that libraries fall back to the older call.
const ABSENT: Table = &[
    // Its flags are in memory, where a filter cannot see them.
    (&[SYS_clone3], When::Always),
    // Its operations bypass this filter.
    (&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register], When::Always),
];

/// Each table of a filter, with the error that its calls get.
#[derive(Clone, Copy)]
pub struct Filter(&'static [(Table, c_int)]);

pub const ALWAYS: Filter = Filter(&[(REFUSED, EPERM), (ABSENT, ENOSYS)]);
/// Added when the `cpus` limit rests on processor affinity.
pub const AFFINITY: Filter = Filter(&[(&[(&[SYS_sched_setaffinity], When::Always)], EPERM)]);

/// The kernel's `AUDIT_ARCH_` tag: an ELF machine number, marked as 64-bit and little-endian.
#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_0000 | 62;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_0000 | 183;
#[cfg(target_arch = "riscv64")]
const ARCHITECTURE: u32 = 0xc000_0000 | 243;
/// x32 calls carry the 64-bit architecture's tag but other numbers, so they would slip past the table.
const X32_BIT: u32 = 0x4000_0000;

pub fn apply(filter: Filter) -> std::io::Result<()> {
    seccomp::load(&compile(filter))
}

/// Tries one refused call that would otherwise succeed.
pub fn is_refusing() -> bool {
    rustix::process::test_kill_process(rustix::process::Pid::INIT) == Err(rustix::io::Errno::PERM)
}

fn rows(filter: Filter) -> impl Iterator<Item = (&'static [c_long], When, c_int)> {
    filter.0.iter().flat_map(|&(table, errno)| table.iter().map(move |&(calls, when)| (calls, when, errno)))
}

/// The kernel runs a filter once for every call that exists as it loads it, so this spends only one instruction on each.
fn compile(filter: Filter) -> Vec<sock_filter> {
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset);
    // The fields of `seccomp_data`.
    let (number, architecture, argument) = (load(0), load(4), |index| load(16 + 8 * index));
    let answer = |action| step(BPF_RET | BPF_K, action);
    let refuse = |errno| answer(SECCOMP_RET_ERRNO | errno as u32);
    let mut program = vec![architecture, jump(BPF_JEQ, ARCHITECTURE, 1, 0), answer(SECCOMP_RET_KILL_PROCESS)];
    program.extend([number, jump(BPF_JGE, X32_BIT, 0, 1), refuse(ENOSYS)]);
    for (calls, when, errno) in rows(filter) {
        let skip_one = step(BPF_JMP | BPF_JA, 1);
        let block = match when {
            When::Always => vec![refuse(errno)],
            When::AnyBit(index, bits) => {
                vec![argument(index), jump(BPF_JSET, bits as u32, 0, 1), refuse(errno), number]
            }
            When::OneOf(index, values) => {
                [vec![argument(index)], if_any(values, &[refuse(errno)]), vec![number]].concat()
            }
            When::NoneOf(index, values) => {
                [vec![argument(index)], if_any(values, &[skip_one]), vec![refuse(errno), number]].concat()
            }
        };
        program.extend(if_any(calls, &block));
    }
    program.push(answer(SECCOMP_RET_ALLOW));
    program
}

/// Enters `block` if the value loaded is one of `values`, and otherwise goes on after it.
fn if_any(values: &[impl Copy + Into<i64>], block: &[sock_filter]) -> Vec<sock_filter> {
    let test = |(&value, left): (_, usize)| {
        jump(BPF_JEQ, Into::<i64>::into(value) as u32, left as u8, if left == 0 { block.len() as u8 } else { 0 })
    };
    values.iter().zip((0..values.len()).rev()).map(test).chain(block.iter().copied()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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
                code if code == BPF_JMP | BPF_JSET => next += branch(value & k != 0),
                code => panic!("instruction {code}"),
            }
        }
    }

    #[test]
    fn every_call_gets_the_answer_that_the_tables_give() {
        let bits = (0..32).map(|bit| 1 << bit);
        let values: Vec<c_int> = bits.chain([0, 3, AF_INET6, AF_VSOCK, 0x5412, 0x5413, 0x541c, -1]).collect();
        for filter in [ALWAYS, AFFINITY] {
            let program = compile(filter);
            for (call, arguments) in (0..600)
                .flat_map(|call| values.iter().map(move |&value| (call, value)))
                .flat_map(|(call, value)| [(call, [value, 0]), (call, [0, value])])
            {
                let applies = |when| match when {
                    When::Always => true,
                    When::OneOf(index, values) => values.contains(&arguments[index as usize]),
                    When::NoneOf(index, values) => !values.contains(&arguments[index as usize]),
                    When::AnyBit(index, bits) => arguments[index as usize] & bits != 0,
                };
                let row = rows(filter).find(|&(calls, when, _)| calls.contains(&call) && applies(when));
                let expected = row.map_or(SECCOMP_RET_ALLOW, |(.., errno)| SECCOMP_RET_ERRNO | errno as u32);
                let found = verdict(&program, ARCHITECTURE, call as u32, arguments.map(|value| value as u32));
                assert_eq!(found, expected, "call {call} with {arguments:?}");
            }
            assert_eq!(verdict(&program, ARCHITECTURE, X32_BIT, [0, 0]), SECCOMP_RET_ERRNO | ENOSYS as u32);
            assert_eq!(verdict(&program, 0x4000_0003, 0, [0, 0]), SECCOMP_RET_KILL_PROCESS);
        }
    }
}
