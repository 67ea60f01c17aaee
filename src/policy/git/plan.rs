//! The `exec` lines of a stopped rebase's plan, which `git rebase --continue` hands to a shell.

/// What comes before the quoted command. The file exists only inside a realm.
const GUARD: &str = "test -e /run/realm/runner || { echo 'realm: this exec line may have been written inside the \
    realm, so it was not run. To run such lines here, remove their guard with git rebase --edit-todo.' >&2; exit 1; }; eval ";
/// A single quote within single quotes.
const QUOTE: &[u8] = br"'\''";

/// An `exec` line, in three parts that add up to it.
struct Exec<'a> {
    keyword: &'a [u8],
    command: &'a [u8],
    line_end: &'a [u8],
}

impl<'a> Exec<'a> {
    /// Follows `parse_insn_line` in git's sequencer.c. Git looks for a command before it looks for a comment, so the
    /// comment character makes no difference.
    fn parse(line: &'a [u8]) -> Option<Self> {
        let text = line.strip_suffix(b"\n").unwrap_or(line);
        let (text, line_end) = line.split_at(text.strip_suffix(b"\r").unwrap_or(text).len());
        let word = skip_blanks(text);
        let after_word = word.strip_prefix(b"exec").or_else(|| word.strip_prefix(b"x"))?;
        let command = skip_blanks(after_word);
        let is_exec = command.len() < after_word.len() && !command.is_empty();
        is_exec.then_some(Self { keyword: text.strip_suffix(command)?, command, line_end })
    }
}

fn skip_blanks(text: &[u8]) -> &[u8] {
    text.split_at(text.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()).1
}

fn lines(plan: &[u8]) -> impl Iterator<Item = &[u8]> {
    plan.split_inclusive(|byte| *byte == b'\n')
}

/// The command of each `exec` line, as the shell gets it.
pub fn plan_commands(plan: &[u8]) -> Vec<&[u8]> {
    lines(plan).filter_map(Exec::parse).map(|exec| exec.command).collect()
}

/// Guards each command that `is_users` does not vouch for, so that it runs inside a realm and fails anywhere else.
/// `None` if no line needed it.
pub fn disarm_plan(plan: &[u8], is_users: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
    let mut disarmed = Vec::with_capacity(plan.len());
    for line in lines(plan) {
        match Exec::parse(line).filter(|exec| !is_guarded(exec.command) && !is_users(exec.command)) {
            Some(exec) => disarmed.extend([exec.keyword, &guarded(exec.command), exec.line_end].concat()),
            None => disarmed.extend(line),
        }
    }
    (disarmed != plan).then_some(disarmed)
}

/// The command becomes one quoted word, so the host's shell does not even parse it.
fn guarded(command: &[u8]) -> Vec<u8> {
    let pieces: Vec<&[u8]> = command.split(|byte| *byte == b'\'').collect();
    [GUARD.as_bytes(), b"'", &pieces.join(QUOTE), b"'"].concat()
}

/// True only for what `guarded` returns: a line that merely starts with the guard is guarded again.
fn is_guarded(command: &[u8]) -> bool {
    let word = command.strip_prefix(GUARD.as_bytes());
    let Some(mut rest) = word.and_then(|word| word.strip_prefix(b"'")?.strip_suffix(b"'")) else { return false };
    while let Some(quote) = rest.iter().position(|byte| *byte == b'\'') {
        let Some(after) = rest.split_at(quote).1.strip_prefix(QUOTE) else { return false };
        rest = after;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::process::{Command, Output};

    fn disarmed_command(command: &str) -> String {
        let plan = disarm_plan(format!("exec {command}\n").as_bytes(), |_| false).unwrap();
        String::from_utf8(plan_commands(&plan)[0].to_vec()).unwrap()
    }

    /// Runs `command` where the realm's file is `marker`, and tells whether it made the file `canary`.
    fn run(command: &str, marker: &str) -> (Output, bool) {
        let folder = tempfile::tempdir().unwrap();
        let command = command.replace("/run/realm/runner", marker);
        let output = Command::new("sh").args(["-c", &command]).current_dir(&folder).output().unwrap();
        (output, folder.path().join("canary").exists())
    }

    #[test]
    fn exec_lines_are_found_as_git_finds_them() {
        let plan = b"pick 1 exec no\nexec a\n \tx\t b \r\n# exec no\nexecute no\nxx no\nexec\nexec\rno\nx c\rd";
        assert_eq!(plan_commands(plan), [&b"a"[..], b"b ", b"c\rd"]);
    }

    #[test]
    fn only_the_agents_lines_change() {
        let is_users = |command: &[u8]| command == b"make";
        assert_eq!(disarm_plan(b"pick 1 a\nexec make\n", is_users), None);
        let plan = disarm_plan(b"exec make\n x it's\r\npick 1 a", is_users).unwrap();
        assert_eq!(String::from_utf8(plan).unwrap(), format!("exec make\n x {GUARD}'it'\\''s'\r\npick 1 a"));
    }

    #[test]
    fn a_disarmed_command_runs_inside_and_not_on_the_host() {
        for command in ["touch canary", "echo \"$(touch 'canary')\"", "false || touch canary # '", ": >canary; : \\"] {
            assert!(run(command, ".").1, "{command}");
            assert!(run(&disarmed_command(command), ".").1, "{command}");
            let (output, ran) = run(&disarmed_command(command), "missing");
            assert!(!ran && output.status.code() == Some(1), "{command}");
            assert!(String::from_utf8_lossy(&output.stderr).contains("git rebase --edit-todo"));
        }
    }

    #[test]
    fn a_line_that_imitates_the_guard_is_guarded_again() {
        for tail in ["'a' & touch 'canary'", "'a'; b", "a", "'"] {
            assert!(disarm_plan(format!("exec {GUARD}{tail}").as_bytes(), |_| false).is_some(), "{tail}");
        }
    }

    proptest! {
        #![proptest_config(crate::policy::git::seeded())]

        #[test]
        fn disarming_guards_every_command_once(plan in r"(exec |x\t|pick |[ \n\r\x00'\\a#]){0,24}") {
            let once = disarm_plan(plan.as_bytes(), |_| false).unwrap_or_else(|| plan.clone().into());
            prop_assert!(plan_commands(&once).into_iter().all(is_guarded));
            prop_assert_eq!(plan_commands(&once).len(), plan_commands(plan.as_bytes()).len());
            prop_assert_eq!(disarm_plan(&once, |_| false), None);
        }

        #[test]
        fn no_command_escapes_the_guard(command in r#":(touch canary|\$\(|['"\\`;&|(){}# \r]){1,12}"#) {
            let (output, ran) = run(&disarmed_command(&command), "missing");
            prop_assert!(!ran && output.status.code() == Some(1) && output.stderr.starts_with(b"realm: "));
        }
    }
}
