//! What each of the event loop's tokens stands for.

use mio::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Listener,
    Signals,
    Mailbox,
    Client(u64),
    Runner(u64),
    Egress(u64),
    Alarm(u64),
    Stdout(u64),
    Stderr(u64),
    Discard(u64),
}

const KIND_BITS: u32 = 4;

impl Source {
    pub fn token(self) -> Token {
        let (kind, id) = match self {
            Self::Listener => (0, 0),
            Self::Signals => (1, 0),
            Self::Mailbox => (2, 0),
            Self::Client(id) => (3, id),
            Self::Runner(id) => (4, id),
            Self::Egress(id) => (5, id),
            Self::Alarm(id) => (6, id),
            Self::Stdout(id) => (7, id),
            Self::Stderr(id) => (8, id),
            Self::Discard(id) => (9, id),
        };
        Token((id << KIND_BITS | kind) as usize)
    }

    pub fn of(token: Token) -> Self {
        let id = token.0 as u64 >> KIND_BITS;
        match token.0 % (1 << KIND_BITS) {
            0 => Self::Listener,
            1 => Self::Signals,
            2 => Self::Mailbox,
            3 => Self::Client(id),
            4 => Self::Runner(id),
            5 => Self::Egress(id),
            6 => Self::Alarm(id),
            7 => Self::Stdout(id),
            8 => Self::Stderr(id),
            _ => Self::Discard(id),
        }
    }

    /// Has the loop report `fd` as this source.
    pub fn watch(
        self,
        registry: &mio::Registry,
        fd: impl std::os::fd::AsFd,
        interest: mio::Interest,
    ) -> std::io::Result<()> {
        registry.register(
            &mut mio::unix::SourceFd(&std::os::fd::AsRawFd::as_raw_fd(&fd.as_fd())),
            self.token(),
            interest,
        )
    }
}

pub fn unwatch(registry: &mio::Registry, fd: impl std::os::fd::AsFd) {
    let outcome = registry.deregister(&mut mio::unix::SourceFd(&std::os::fd::AsRawFd::as_raw_fd(&fd.as_fd())));
    crate::sys::best_effort(outcome, "it may not have been watched");
}
