//! The keys that the user's `known_hosts` files have for a host.

use crate::egress::host_folders::HostFolders;
use crate::policy::hosts::Host;
use crate::protocol::control::Env;
use crate::protocol::limits::{FILESYSTEM_ANSWER, SETTINGS_FILE_BYTES};
use crate::sys::subprocess;
use base64::prelude::*;
use std::path::PathBuf;
use std::time::Instant;

pub const DEFAULT_PORT: u16 = 22;

#[derive(Clone, PartialEq)]
pub struct HostKey {
    /// As a line of `known_hosts`.
    pub line: String,
    pub key: Vec<u8>,
}

/// `ssh-keygen` does the search, since names may be hashed or be patterns.
pub fn keys_of(host: &Host, port: u16, folders: &HostFolders, env: &Env) -> Vec<HostKey> {
    let bare_names: Vec<String> = match host.is_localhost() {
        true => ["localhost", "127.0.0.1", "::1"].map(String::from).into(),
        false => vec![host.to_string()],
    };
    let with_port = |name: &String| if port == DEFAULT_PORT { name.clone() } else { format!("[{name}]:{port}") };
    let names: Vec<String> = bare_names.iter().map(with_port).collect();
    let files =
        [".ssh/known_hosts", ".ssh/known_hosts2", "/etc/ssh/ssh_known_hosts"].map(|file| folders.home.join(file));
    let search = |(file, name): (&PathBuf, &String)| {
        let mut command = folders.command("ssh-keygen", env);
        command.arg("-F").arg(name).arg("-f").arg(file);
        let output =
            subprocess::run(&mut command, b"", Instant::now() + FILESYSTEM_ANSWER, SETTINGS_FILE_BYTES as usize);
        output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
    };
    let readable = files.iter().filter(|file| file.is_file() && folders.is_out_of_reach(file));
    let lines_of = |names: &[String]| -> String {
        readable.clone().flat_map(|file| names.iter().map(move |name| (file, name))).map(search).collect()
    };
    let mut found = lines_of(&names);
    // ssh then takes the key that the host has on the usual port, and writes no line for this one.
    if found.is_empty() && port != DEFAULT_PORT {
        found = lines_of(&bare_names);
    }

    let is_revoked = |key: &str| found.lines().any(|line| line.starts_with("@revoked") && line.contains(key));
    let parse = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, kind, key, ..] if !line.starts_with(['#', '@']) && !is_revoked(key) => Some(HostKey {
            line: format!("{} {kind} {key}\n", names.join(",")),
            key: BASE64_STANDARD.decode(key).ok()?,
        }),
        _ => None,
    };
    found.lines().filter_map(parse).collect()
}
