//! Reading a command's error output: which lines report an error, and which words of a line may be a path.

use super::{signs, variables};

/// How much of the end of a command's error output is read.
pub const TAIL_BYTES: usize = 16 << 10;
/// How many words of one command's output and arguments are looked up as paths.
pub const MAX_LOOKUPS: usize = 400;

/// The kind of error that a line of output reports.
#[derive(Clone, Copy, PartialEq)]
pub enum Complaint {
    ReadOnly,
    /// A guard can put a folder in a file's place.
    IsFolder,
    Denied,
    Busy,
    Missing,
    Unreachable,
    NoSpace,
}

/// In lower case. The first row that matches counts.
const PHRASES: [(Complaint, &[&str]); 10] = [
    (Complaint::NoSpace, &["no space left on device", "enospc"]),
    // dash says this of any write that fails.
    (Complaint::NoSpace, &["echo: i/o error", "printf: i/o error"]),
    (Complaint::ReadOnly, &["read-only file system", "erofs"]),
    (Complaint::IsFolder, &["is a directory", "eisdir"]),
    (Complaint::Busy, &["resource busy", "ebusy", "cross-device link", "exdev"]),
    (Complaint::Denied, &["permission denied", "eacces", "not permitted", "eperm", "accessdenied", "could not write"]),
    (
        Complaint::Missing,
        &["no such file", "enoent", "not found", "nonexistent", "cannot find", "can't cd", "does not exist"],
    ),
    // Git says this of a folder that a clone borrows objects from, and of a remote that is a folder.
    (Complaint::Missing, &["unable to normalize alternate object path", "does not appear to be a git repository"]),
    (Complaint::Unreachable, &["connection refused", "econnrefused", "network is unreachable", "enetunreach"]),
    (
        Complaint::Unreachable,
        &["can't connect", "cannot connect", "couldn't connect", "could not connect", "failed to connect"],
    ),
];

/// With one of these, a program says that it has done without.
const SHRUGS: [&str; 8] = ["warn", "warning", "debug", "note", "ignoring", "ignored", "skipping", "falling"];

impl Complaint {
    pub fn of(line: &str) -> Option<Self> {
        let lower = line.to_lowercase();
        let row = PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|phrase| lower.contains(phrase)));
        row.map(|(complaint, _)| *complaint)
    }
}

/// The part of a command's error output that is worth explaining. That is all of it after a failure. After a success it
/// is the lines that report an error all the same, as when a script goes on after a step has failed.
pub fn worth_explaining(stderr: &str, exit_code: u8) -> String {
    if exit_code != 0 {
        return stderr.into();
    }
    let reports_error = |text: &str| {
        let is_about_file = Complaint::of(text).is_some_and(|kind| kind != Complaint::Missing || text.contains('/'));
        is_about_file || signs::find(text).is_some() || variables::is_sure_complaint(text)
    };
    let is_shrug = |line: &str| {
        let mut words = line.split_whitespace().map(|word| word.trim_matches([':', ',', '.', '[', ']', '(', ')']));
        words.any(|word| SHRUGS.iter().any(|shrug| word.eq_ignore_ascii_case(shrug)))
    };
    // Most output has no error at all, which one pass over the whole of it shows.
    if Complaint::of(stderr).is_none() && !reports_error(stderr) {
        return String::new();
    }
    // Where both streams are one, an indented line is more likely to be source code on show.
    let lines = stderr.lines().filter(|line| !line.starts_with([' ', '\t']));
    lines.filter(|line| reports_error(line) && !is_shrug(line)).flat_map(|line| [line, "\n"]).collect()
}

/// The parts of a line that may be a path: quoted text, fields between colons, then words. The first field is
/// usually the program's own name, so it comes last.
pub fn possible_paths(line: &str) -> impl Iterator<Item = &str> {
    const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];
    let (program, rest) = line.split_once(": ").unwrap_or(("", line));
    // A name with an apostrophe comes in double quotes.
    let quoted = line.split('"').skip(1).step_by(2).chain(line.split(QUOTES).skip(1).step_by(2));
    let fields = rest.split(": ");
    let fields = fields.map(|field| field.trim_start_matches("cannot create ").trim_start_matches("cannot open "));
    let words = rest.split([' ', '(', ')', ',']).map(|word| word.trim_end_matches([':', '.']).trim_matches(QUOTES));
    let names = quoted.chain(fields).chain(words).chain([program]);
    names.map(|name| name.trim_start_matches("unix://")).filter(|name| !name.is_empty())
}
