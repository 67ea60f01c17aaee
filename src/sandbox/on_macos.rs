//! The part of this layer that is built for macOS. Start with `macos/mod.rs`.

pub mod environment;
pub mod macos;
pub mod paths;
pub mod spec;

pub mod discover {
    pub mod allowed_sockets;
    pub mod deny_lists;
    pub mod search;
    pub mod toolchains;
}

pub mod explain {
    pub mod output;
    pub mod signs;
    pub mod variables;
}
