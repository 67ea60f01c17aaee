//! Finds the shell commands in a skill or a command file, which an agent host runs as it loads the text.

use super::reason::{Verdict, quote};
use std::collections::HashSet;

const INLINE: &str = "!`";
const BLOCK: &str = "```!";

pub fn judge(before: &str, after: &str, program: &str) -> Verdict {
    let known: HashSet<&str> = commands(before).collect();
    if let Some(command) = commands(after).find(|command| !known.contains(command)) {
        return Err(format!("it has the inline command {}, which {program} runs", quote(command.trim())));
    }
    // Arguments are filled in first, and an empty one joins the text on either side of it.
    if commands(&without_placeholders(after)).count() > commands(after).count() {
        return Err(format!("an empty argument would give it an inline command, which {program} runs"));
    }
    Ok(())
}

/// Everything that some host takes for a command. Claude Code wants a space before the `!`, but opencode does not, and
/// reads the same files.
fn commands(text: &str) -> impl Iterator<Item = &str> {
    let after = |marker: &'static str| text.match_indices(marker).map(move |(at, _)| &text[at + marker.len()..]);
    let inline = after(INLINE).filter_map(|rest| Some(rest.split_once('`')?.0));
    inline.chain(after(BLOCK).map(|rest| rest.split_once("```").map_or(rest, |(command, _)| command)))
}

/// Drops the likes of `$1`, `$ARGUMENTS[0]` and `${NAME}`. One can hide in another, as `$ARGUMENTS` does in `$$1ARGUMENTS`.
fn without_placeholders(text: &str) -> String {
    let is_in_name = |c: char| c.is_alphanumeric() || "_-@:{}[]".contains(c);
    let mut pieces = text.split('$');
    let mut rest = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let after_name = piece.trim_start_matches(is_in_name);
        if after_name.len() == piece.len() && !piece.is_empty() {
            rest.push('$');
        }
        rest.push_str(after_name);
    }
    rest
}
