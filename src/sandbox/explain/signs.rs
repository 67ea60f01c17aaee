//! Error messages that name no path, and that still show which rule a program has met.

use crate::policy::placeholder::MARK;
use crate::protocol::denial::{Denial, Evidence, Rule};

#[derive(Clone, Copy)]
pub enum Sign {
    /// The program has missed this device.
    Device(&'static str),
    /// The program `name` has tried to make namespaces.
    Namespaces {
        name: &'static str,
        fix: &'static str,
    },
    Privileges,
    InterruptedConnect,
    /// WSL has tried to start a Windows program.
    Interop,
    /// A program has tried to use a placeholder as a setting.
    Placeholder,
}

const AGENTS_FIX: &str = "switch the inner sandbox off, since this one already holds: for Codex, `--sandbox danger-full-access`; \
    for Claude Code, `\"sandbox\": {\"enabled\": false}` in its settings; `realm codex` and `realm claude` do that themselves";
const BUBBLEWRAP: Sign = Sign::Namespaces { name: "bwrap", fix: AGENTS_FIX };
const CHROMIUM: Sign = Sign::Namespaces { name: "Chromium", fix: "start it with `--no-sandbox`" };
const ON_THE_HOST: &str = "run it on the host";

/// A line must have every phrase of a row.
const SIGNS: [(&[&str], Sign); 17] = [
    (&["WSL (", "UtilConnect", "failed"], Sign::Interop),
    (&["UtilBindVsockAnyPort", "socket failed"], Sign::Interop),
    (&["bwrap: No permissions to creat"], BUBBLEWRAP),
    (&["bwrap: Creating new namespace failed"], BUBBLEWRAP),
    (&["No usable sandbox!"], CHROMIUM),
    (&["Failed to move to new namespace"], CHROMIUM),
    (&["unshare failed: Operation not permitted"], Sign::Namespaces { name: "unshare", fix: ON_THE_HOST }),
    (&["cannot clone: Operation not permitted"], Sign::Namespaces { name: "podman", fix: ON_THE_HOST }),
    (&["sudo: The \"no new privileges\" flag is set"], Sign::Privileges),
    (&["sudo: /etc/sudo.conf is owned by uid"], Sign::Privileges),
    (&["Could not access KVM kernel module: No such file"], Sign::Device("/dev/kvm")),
    (&["fuse", "device not found"], Sign::Device("/dev/fuse")),
    (&["fuse", "device /dev/fuse not found"], Sign::Device("/dev/fuse")),
    (&["connect", "Interrupted system call"], Sign::InterruptedConnect),
    (&["connect EINTR"], Sign::InterruptedConnect),
    (&[MARK, "Error: "], Sign::Placeholder),
    (&[MARK, "error: "], Sign::Placeholder),
];

pub fn find(line: &str) -> Option<Sign> {
    SIGNS.iter().find(|(phrases, _)| phrases.iter().all(|phrase| line.contains(phrase))).map(|(_, sign)| *sign)
}

impl Sign {
    /// `None` for a device, since that depends on what the host and the sandbox have.
    pub fn denial(self) -> Option<Denial> {
        let (rule, name, reason, fix) = match self {
            Self::Device(_) => return None,
            Self::Namespaces { name, fix } => {
                (Rule::NestedSandbox, name, "cannot make namespaces inside the realm; the kernel is not at fault", fix)
            }
            Self::Privileges => (Rule::NoPrivileges, "sudo", "cannot gain privileges inside the realm", ON_THE_HOST),
            Self::Interop => (
                Rule::HostSocket,
                "WSL",
                "cannot start a Windows program, which would run outside the realm",
                ON_THE_HOST,
            ),
            Self::Placeholder => (
                Rule::Credential,
                MARK,
                "stands for a value that is kept from commands, such as one in a dotenv file",
                "for a token, use `realm secret add`; to show the whole file, `realm grant credential FILE`",
            ),
            Self::InterruptedConnect => (
                Rule::ConnectInterrupted,
                "connect",
                "was interrupted by a signal while Realm had paused it, before it began",
                "call it again, or install the signal's handler with SA_RESTART",
            ),
        };
        Some(Denial::of_name(rule, name, reason, fix.into(), Evidence::Inferred))
    }
}
