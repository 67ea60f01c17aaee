//! Which of the variables that the user gives Claude Code's commands go inside.

use super::words;
use crate::frontends::hooks::claude_code::settings::ClaudeSettings;
use crate::policy::credential::has_user_info;
use crate::policy::dotenv;
use crate::protocol::control::Env;
use crate::protocol::runner::is_proxy_variable;
use crate::protocol::text::shell_word;
use crate::sandbox::discover::toolchains::CERTIFICATE_VARIABLES;
use crate::services::audit::redact;
use std::collections::BTreeMap;

/// These are for Claude Code itself, or name places on the host for which the sandbox has its own.
const HOST_ONLY_STARTS: [&str; 4] = ["ANTHROPIC_", "CLAUDE_CODE_", "OTEL_", "XDG_"];
const HOST_ONLY: [&str; 4] = ["HOME", "TMPDIR", "SSH_AUTH_SOCK", "REALM"];
/// Words of a secret's name, beyond those that the audit log looks for.
const SECRET_WORDS: [&str; 16] = [
    "KEY", "KEYS", "AUTH", "PASS", "PW", "PAT", "PIN", "PSK", "DSN", "JWT", "CREDS", "SALT", "MNEMONIC", "BEARER",
    "HEADERS", "WEBHOOK",
];
/// A run of letters and digits that is this long is taken for a key.
const RANDOM_LETTERS: usize = 20;

/// Lines that export the `env` of Claude Code's settings. A variable that the sandbox sets keeps its value.
pub fn exports(settings: &ClaudeSettings, env: &Env) -> String {
    let listed = settings.0.iter().filter_map(|file| file.values["env"].as_object()).flatten();
    let text = |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let mut variables: BTreeMap<&str, String> = listed.map(|(name, value)| (&**name, text(value))).collect();
    // Claude Code has not applied a file that it does not trust.
    variables.retain(|name, value| env.text(name) == Some(value) && is_name(name) && !is_withheld(name, value));
    let export = |(name, value): (&&str, &String)| {
        format!("[ -n \"${{{name}+set}}\" ] || export {name}={}\n", shell_word(value))
    };
    variables.iter().map(export).collect()
}

/// A word of a script, or a word that does nothing if it must stay outside.
pub fn without_secret(word: &str) -> &str {
    if word.starts_with('#') {
        return "";
    }
    let text = words::unquote(word);
    match text.split_once('=').map(|(name, value)| (name.trim_end_matches('+'), value)) {
        // The shell sets `_` anew after each command.
        Some((name, value)) if is_name(name) && is_withheld(name, value) => "_=",
        Some((name, _)) if is_name(name) => word,
        _ if redact::finds_secret(&text) => "''",
        _ => word,
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn is_withheld(name: &str, value: &str) -> bool {
    HOST_ONLY_STARTS.iter().any(|start| name.starts_with(start))
        || HOST_ONLY.contains(&name)
        || CERTIFICATE_VARIABLES.contains(&name)
        || is_proxy_variable(name)
        || (looks_secret(name, value) && !dotenv::is_harmless(name, value))
}

fn looks_secret(name: &str, value: &str) -> bool {
    let is_random = |run: &str| run.len() >= RANDOM_LETTERS && run.contains(|c: char| c.is_ascii_digit());
    // A folder's name may hold a hash, as in Nix's store.
    let is_path = value.trim_start_matches('$').starts_with('/') || name.ends_with("PATH");
    redact::is_secret_name(name)
        || name.to_ascii_uppercase().split('_').any(|word| SECRET_WORDS.contains(&word))
        || has_user_info(value)
        || value.contains("PRIVATE KEY")
        || value.lines().any(redact::finds_secret)
        || (!is_path && value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_pass_and_secrets_do_not() {
        for word in ["A=b", "GOFLAGS='-a -b'", "PATH=\"$PATH:/x\"", "MAX_TOKENS=4096", "source", ".venv/bin/activate"] {
            assert_eq!(without_secret(word), word);
        }
        for word in [
            "NPM_TOKEN=x",
            "'DB_PASS=x'",
            "SENTRY_DSN=x",
            "DB=postgres://me:pw@db/a",
            "GH=ghp_madeupmadeupmadeup",
            "THING=$'0a1b2c3d4e5f6a7b8c9d0e1f'",
            "https_proxy=http://proxy",
        ] {
            assert_eq!(without_secret(word), "_=", "{word}");
        }
    }
}
