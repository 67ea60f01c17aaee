//! The built-in tables: which paths hold credentials, and which the host would run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// How much of a file is searched for a key or token.
pub const SNIFF_BYTES: u64 = 1 << 20;

/// Every file below one of these is a credential.
const CREDENTIAL_FOLDERS: [&str; 5] = [".ssh", ".gnupg", ".aws", ".azure", ".config/gcloud"];
/// A path that ends with one of these is a credential.
pub const CREDENTIAL_FILES: [&str; 15] = [
    ".kube/config",
    ".docker/config.json",
    ".netrc",
    ".git-credentials",
    ".pypirc",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".env",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ed25519_sk",
    "id_xmss",
];
const ENV_EXAMPLES: [&[u8]; 3] = [b"example", b"sample", b"template"];

/// Programs on the host run what these name. An entry covers everything below it.
pub const PROTECTED: [&str; 18] = [
    ".envrc",
    ".mcp.json",
    ".vscode/tasks.json",
    ".vscode/mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".cursor/mcp.json",
    ".cursor/hooks.json",
    ".gemini/settings.json",
    ".zed/settings.json",
    ".zed/tasks.json",
    ".codex",
    ".grok",
    ".hermes",
    ".muse",
    ".omp",
    ".pi",
];
/// In a git folder, these decide what git runs or where it looks for its config.
pub const GIT_CONTROLS: [&str; 4] = ["config", "config.worktree", "hooks", "commondir"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Credential {
    ByName,
    IfPrivateKey,
    IfToken,
}

impl Credential {
    /// Whether a file at `path` may be a credential. Give the path from the workspace or the home folder down.
    pub fn of(path: &Path) -> Option<Self> {
        let bytes = path.as_os_str().as_bytes();
        let name = bytes.rsplit(|&byte| byte == b'/').next()?;
        // This runs on every file of a tree, and most have no part that could match.
        if has_dotted_part(path) || name.starts_with(b"id_") {
            let is_real_env = |rest: &[u8]| !rest.split(|&byte| byte == b'.').any(|part| ENV_EXAMPLES.contains(&part));
            if CREDENTIAL_FILES.iter().any(|file| path.ends_with(file))
                || path.ancestors().skip(1).any(is_credential_folder)
                || name.strip_prefix(b".env.").is_some_and(is_real_env)
            {
                return Some(Self::ByName);
            }
        }
        match name {
            b".npmrc" => Some(Self::IfToken),
            _ => (name.ends_with(b".pem") || name.ends_with(b".key")).then_some(Self::IfPrivateKey),
        }
    }

    pub fn is_in(self, content: &[u8]) -> bool {
        let text = String::from_utf8_lossy(content);
        match self {
            Self::ByName => true,
            Self::IfPrivateKey => text.contains("PRIVATE KEY") || is_der_key(content),
            Self::IfToken => holds_token(&text),
        }
    }
}

pub fn is_credential_folder(path: &Path) -> bool {
    CREDENTIAL_FOLDERS.iter().any(|name| path.ends_with(name))
}

/// Whether any part of `path` starts with a dot. It is a quick way to rule out most of a tree.
pub fn has_dotted_part(path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    bytes.starts_with(b".") || bytes.windows(2).any(|pair| pair == b"/.")
}

/// A binary private key is a sequence that opens with a one-byte version number; a certificate is not.
fn is_der_key(content: &[u8]) -> bool {
    matches!(
        content,
        [0x30, 0x82, _, _, 2, 1, 0 | 1, ..] | [0x30, 0x81, _, 2, 1, 0 | 1, ..] | [0x30, _, 2, 1, 0 | 1, ..]
    )
}

/// Whether a tool's settings hold a token, a password or a URL with user info. A `${VARIABLE}` is no token.
pub fn holds_token(text: &str) -> bool {
    text.lines().any(|line| {
        let (key, value) = line.split_once(['=', '>']).unwrap_or_default();
        let (key, value) = (key.to_ascii_lowercase(), value.trim_matches([' ', '"', '\'', '\r']));
        let is_secret_key = ["_auth", "token", "passw", "passphrase", "secret"].iter().any(|word| key.contains(word));
        (is_secret_key && !value.is_empty() && !value.starts_with("${")) || has_user_info(line)
    })
}

pub fn has_user_info(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| rest.split(['/', ' ']).next().is_some_and(|authority| authority.contains('@')))
}

/// Whether `path` is itself an entry of the protected table.
pub fn is_protected(path: &Path) -> bool {
    PROTECTED.iter().any(|entry| path.ends_with(entry))
}

/// The protected names directly inside a folder called `name`.
pub fn protected_children(name: &OsStr) -> impl Iterator<Item = &'static str> {
    PROTECTED
        .iter()
        .filter_map(|entry| entry.split_once('/'))
        .filter(move |(parent, _)| name == *parent)
        .map(|pair| pair.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_their_harmless_neighbours() {
        for path in [".env", "a/.env.local", ".ssh/known_hosts", "x/.config/gcloud/a/b", "keys/id_rsa", ".kube/config"]
        {
            assert_eq!(Credential::of(Path::new(path)), Some(Credential::ByName), "{path}");
        }
        for path in [".env.example", ".env.local.sample", ".envrc", "id_rsa.pub", "kube/config", ".env/bin/python"] {
            assert_eq!(Credential::of(Path::new(path)), None, "{path}");
        }
    }

    #[test]
    fn content_decides_for_keys_and_npmrc() {
        assert!(Credential::IfPrivateKey.is_in(b"-----BEGIN EC PRIVATE KEY-----"));
        assert!(!Credential::IfPrivateKey.is_in(b"-----BEGIN CERTIFICATE-----"));
        assert!(holds_token("//r.test/:_authToken=abc") && holds_token("registry=https://me:pw@r.test/"));
        assert!(!holds_token("//r.test/:_authToken=${NPM_TOKEN}\nalways-auth=true\n@a:registry=https://r.test/@a"));
    }
}
