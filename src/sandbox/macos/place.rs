//! A set of paths, as Seatbelt can match one: a path or a glob, alone or with everything below it.

use globset::GlobBuilder;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Itself,
    AndBelow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Case {
    Exact,
    /// For a name that does not exist yet. Most Mac disks would find it under any spelling.
    Any,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// A real path.
    pub base: PathBuf,
    /// What follows `base`.
    pub glob: Option<(String, Case)>,
    pub extent: Extent,
}

impl Place {
    pub fn tree(path: impl Into<PathBuf>) -> Self {
        Self { base: path.into(), glob: None, extent: Extent::AndBelow }
    }

    pub fn matching(base: &Path, glob: impl Into<String>, case: Case) -> Self {
        Self { glob: Some((glob.into(), case)), ..Self::tree(base) }
    }

    pub fn itself(self) -> Self {
        Self { extent: Extent::Itself, ..self }
    }

    pub fn has(&self, path: &Path) -> bool {
        let Ok(rest) = path.strip_prefix(&self.base) else { return false };
        let Some((glob, case)) = &self.glob else { return self.extent == Extent::AndBelow || path == self.base };
        let glob = GlobBuilder::new(glob).literal_separator(true).case_insensitive(*case == Case::Any).build();
        let candidates = rest.ancestors().take(if self.extent == Extent::AndBelow { usize::MAX } else { 1 });
        glob.map(|glob| glob.compile_matcher())
            .is_ok_and(|glob| candidates.filter(|part| *part != Path::new("")).any(|part| glob.is_match(part)))
    }

    /// The same set as a POSIX regular expression. The error says what cannot be written as one.
    pub fn regex(&self) -> Result<String, String> {
        let base = self.base.to_str().ok_or("it is not UTF-8")?;
        let mut regex = String::from("^");
        base.trim_end_matches('/').chars().for_each(|c| push_literal(&mut regex, c, Case::Exact));
        if let Some((glob, case)) = &self.glob {
            let parts: Vec<&str> = glob.split('/').filter(|part| !part.is_empty()).collect();
            for (place, part) in parts.iter().enumerate() {
                match *part {
                    "**" if place + 1 == parts.len() => regex.push_str("/.+"),
                    "**" => regex.push_str("(/.*)?"),
                    name => regex.push_str(&format!("/{}", name_regex(name, *case)?)),
                }
            }
        }
        Ok(regex + if self.extent == Extent::AndBelow { "(/.*)?$" } else { "$" })
    }
}

/// For one part of a glob, between slashes.
fn name_regex(name: &str, case: Case) -> Result<String, String> {
    let (mut regex, mut open_braces, mut rest) = (String::new(), 0, name.chars());
    while let Some(c) = rest.next() {
        match c {
            '*' => regex.push_str("[^/]*"),
            '?' => regex.push_str("[^/]"),
            '\\' => push_literal(&mut regex, rest.next().ok_or("it ends with a backslash")?, case),
            '[' => {
                let (class, after) = split_class(rest.as_str()).ok_or("a `[` is not closed")?;
                regex.push_str(&class_regex(class, case)?);
                rest = after.chars();
            }
            '{' => (regex, open_braces) = (regex + "(", open_braces + 1),
            ',' if open_braces > 0 => regex.push('|'),
            '}' if open_braces > 0 => (regex, open_braces) = (regex + ")", open_braces - 1),
            other => push_literal(&mut regex, other, case),
        }
    }
    let has_empty_choice =
        ["(|", "||", "|)", "()"].iter().any(|pair| regex.replace("\\(", "x").replace("\\|", "x").contains(pair));
    match open_braces > 0 || has_empty_choice {
        true => Err("a choice in braces is empty, or has a slash in it".into()),
        false => Ok(regex),
    }
}

/// The text within a class's brackets, and what follows them. A `]` at the start is a member.
fn split_class(text: &str) -> Option<(&str, &str)> {
    let (end, _) = text.match_indices(']').find(|(at, _)| *at > 0)?;
    Some((&text[..end], &text[end + 1..]))
}

fn class_regex(class: &str, case: Case) -> Result<String, String> {
    let mut regex = String::new();
    if let [only] = class.chars().collect::<Vec<_>>()[..] {
        push_literal(&mut regex, only, case);
        return Ok(regex);
    }
    let (negation, members) = class.strip_prefix(['!', '^']).map_or(("", class), |members| ("^/", members));
    // Dialects differ over any other character in a class, and over a dash that makes no range.
    let is_plain = members.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_plain || members.starts_with('-') || members.ends_with('-') || members.contains("--") {
        return Err(format!("[{class}] has something other than letters, digits and ranges in it"));
    }
    Ok(match case {
        Case::Any if negation.is_empty() => {
            format!("[{}{}]", members.to_ascii_lowercase(), members.to_ascii_uppercase())
        }
        _ => format!("[{negation}{members}]"),
    })
}

fn push_literal(regex: &mut String, c: char, case: Case) {
    if case == Case::Any && c.is_ascii_alphabetic() {
        regex.extend(['[', c.to_ascii_lowercase(), c.to_ascii_uppercase(), ']']);
    } else {
        regex.extend(r"\.^$*+?()[]{}|".contains(c).then_some('\\').into_iter().chain([c]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_regex_matches_what_the_glob_does(
            parts in prop::collection::vec(r"\*\*|(a|B|\.|\+|\(|\$|\*a|\?|\[ab\]|\[a-c\]|\[\*\]|\{a,b\.\}|\\\{){1,2}", 1..3),
            paths in prop::collection::vec(r"(/[abB.+($*{]{0,1}[abB]){1,3}", 60),
            case in prop::sample::select(&[Case::Exact, Case::Any]),
            extent in prop::sample::select(&[Extent::Itself, Extent::AndBelow]),
        ) {
            let place = Place { extent, ..Place::matching(Path::new("/w (1)+[x]"), parts.join("/"), case) };
            let regex = regex::Regex::new(&place.regex().unwrap()).unwrap();
            for path in paths.iter().map(|rest| format!("/w (1)+[x]{rest}")) {
                prop_assert_eq!(regex.is_match(&path), place.has(path.as_ref()), "{} against {}", path, regex);
            }
        }
    }

    #[test]
    fn a_glob_that_dialects_would_read_differently_is_refused() {
        for glob in ["[a\\]", "[a-]", "[[:alpha:]]", "{a,}", "{a/b,c}", "[éa]"] {
            assert!(Place::matching(Path::new("/w"), glob, Case::Exact).regex().is_err(), "{glob}");
        }
    }
}
