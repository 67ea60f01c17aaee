//! Parses the command line, and lists the commands by job in `realm --help`.

use super::args::Cli;
use clap::{Command, CommandFactory, Parser};
use std::ffi::OsString;

const GROUPS: [(&str, &[&str]); 9] = [
    ("Work inside", &["claude", "codex", "gemini", "opencode", "omp", "agent", "exec", "shell"]),
    ("See and take back changes", &["diff", "undo", "history", "show", "revert", "checkpoint"]),
    ("Review what the host would run", &["held", "accept", "reject"]),
    ("Open the sandbox", &["allow", "pending", "deny", "grant", "secret", "port", "trust", "policy"]),
    ("Run several agents at once", &["fork", "forks", "apply", "drop", "watch"]),
    ("Look after the sandbox", &["status", "up", "down", "restart", "retry", "ps", "kill", "log"]),
    ("Set up", &["doctor", "install", "uninstall", "state", "link", "completions", "man"]),
    ("Run one command with no session", &["run", "wrap"]),
    ("For other programs", &["mcp", "acp", "call", "hook", "omp-hook", "daemon"]),
];

/// It exits after printing help or a usage error.
pub fn parse(arguments: Vec<OsString>) -> Cli {
    Cli::try_parse_from(&arguments).unwrap_or_else(|plain| {
        // Only a command line that prints something pays for the groups.
        let grouped = Cli::command().help_template(template()).try_get_matches_from(&arguments);
        grouped.err().unwrap_or(plain).exit()
    })
}

fn template() -> String {
    let all = Cli::command();
    let heading = all.get_styles().get_header();
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        let rows = names
            .iter()
            .filter_map(|name| Some(Command::new(name).about(all.find_subcommand(name)?.get_about()?.clone())));
        let mut group =
            Command::new("realm").disable_help_subcommand(true).help_template("{subcommands}").subcommands(rows);
        template += &format!("\n{heading}{title}:{heading:#}\n{}", group.render_help().ansi());
    }
    template + &format!("\n{heading}Options:{heading:#}\n{{options}}{{after-help}}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let all = Cli::command();
        let mut defined: Vec<&str> =
            all.get_subcommands().filter(|it| !it.is_hide_set()).map(Command::get_name).collect();
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        defined.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, defined);
    }
}
