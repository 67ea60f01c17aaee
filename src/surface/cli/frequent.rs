//! Parsing the commands that run for each of an agent's steps, without the cost of building every other one's grammar.

use super::args::{Cli, Command};
use clap::Args;
use std::ffi::OsString;

/// It is `None` for another command, a global option, a request for help or a mistake. The whole grammar takes those.
pub fn parse(arguments: &[OsString]) -> Option<Cli> {
    let words = arguments.get(1..)?;
    let command = match words.first()?.to_str()? {
        "exec" => Command::Exec(alone(words)?),
        "run" => Command::Run(alone(words)?),
        "omp-hook" if words.len() == 1 => Command::OmpHook,
        _ => return None,
    };
    Some(Cli { folder: None, policy: None, json: false, command })
}

fn alone<T: Args>(words: &[OsString]) -> Option<T> {
    let grammar = T::augment_args(clap::Command::new("realm").disable_help_flag(true));
    T::from_arg_matches_mut(&mut grammar.try_get_matches_from(words).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;

    fn meaning(Cli { folder, policy, json, command }: Cli) -> String {
        let command = match command {
            Command::Exec(exec) => format!("{exec:?}"),
            Command::Run(run) => format!("{run:?}"),
            other => matches!(other, Command::OmpHook).to_string(),
        };
        format!("{folder:?} {policy:?} {json} {command}")
    }

    #[test]
    fn whatever_is_parsed_here_means_the_same_to_the_whole_grammar() {
        let words = ["--", "--settings", "--json", "-C", "-h", "-e", "--tty", "a=b", "help"];
        for name in ["exec", "run", "omp-hook"] {
            let mut parsed = 0;
            for (length, n) in (0..5).flat_map(|length| (0..9usize.pow(length)).map(move |n| (length, n))) {
                let rest = (0..length).map(|place| words[n / 9usize.pow(place) % 9]);
                let line: Vec<OsString> = ["realm", name].into_iter().chain(rest).map(Into::into).collect();
                let Some(quick) = parse(&line) else { continue };
                assert_eq!(Some(meaning(quick)), Cli::try_parse_from(&line).ok().map(meaning), "{line:?}");
                parsed += 1;
            }
            assert!(parsed > 0, "{name}");
        }
    }
}
