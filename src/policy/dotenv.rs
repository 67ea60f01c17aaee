//! Reading dotenv files, as python-dotenv does. Node's dotenv differs in `#` within a word, and in escapes.
//!
//! The crates for this expand `$NAME` from the environment of the process that reads, which here is the daemon.

mod harmless;
mod stand_in;

pub use harmless::is_harmless;
pub use stand_in::stand_in;

use super::json_file;

const KEY_BYTES: usize = 128;
/// A longer name with no `_` and no value is more likely the last line of something in base32.
const BARE_KEY_BYTES: usize = 16;
const BLANKS: [char; 2] = [' ', '\t'];

/// One assignment.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    /// Without its quotes, escapes and comment. `$NAME` is left as it is.
    pub value: String,
    pub is_exported: bool,
}

/// The value that a program would get for `key`. There is none if some of its bytes are not text.
pub fn value(content: &[u8], key: &str) -> Option<String> {
    let entry = entries(&decode(content)?).into_iter().rfind(|entry| entry.key == key)?;
    Some(entry.value).filter(|value| !value.contains(char::REPLACEMENT_CHARACTER))
}

/// A file's text, with `\n` for each line end. `None` if the file is binary.
pub fn decode(content: &[u8]) -> Option<String> {
    // A comment in another encoding must not cost the file its keys.
    let text = json_file::decode(content).unwrap_or_else(|_| String::from_utf8_lossy(content).into());
    (!text.contains('\0')).then(|| text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The assignments in `text`, in order. Any other line is passed over, as programs do.
pub fn entries(text: &str) -> Vec<Entry> {
    let (mut entries, mut rest, mut line_before) = (Vec::new(), text, "");
    while !rest.is_empty() {
        let (line, next) = first_line(rest);
        rest = match assignment(rest) {
            Some((entry, after)) if !is_padding(&entry, line_before) => {
                entries.push(entry);
                after_key_block(line, after)
            }
            _ => after_key_block(line, next),
        };
        line_before = line;
    }
    entries
}

fn first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// The assignment that `text` starts with, and the lines after it.
fn assignment(text: &str) -> Option<(Entry, &str)> {
    let text = text.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    let exported = text.strip_prefix("export").filter(|rest| rest.starts_with(BLANKS));
    let text = exported.unwrap_or(text).trim_start_matches(BLANKS);
    let (key, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c))?);
    if key.len() > KEY_BYTES || !key.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
        return None;
    }
    let rest = rest.trim_start_matches(BLANKS).strip_prefix('=').or_else(|| rest.strip_prefix(": "))?;
    let (value, after) = quoted(rest.trim_start_matches(BLANKS)).unwrap_or_else(|| unquoted(rest));
    Some((Entry { key: key.into(), value, is_exported: exported.is_some() }, after))
}

fn quoted(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let quote = characters.next().filter(|first| "\"'`".contains(*first))?;
    // A Windows folder ends in a backslash, which then escapes nothing.
    let (line, after) = first_line(characters.as_str());
    if let Some(folder) =
        line.trim_end().strip_suffix('\'').filter(|it| quote == '\'' && it.ends_with('\\') && !it.contains('\''))
    {
        return Some((folder.into(), after));
    }
    let mut value = String::new();
    loop {
        match characters.next()? {
            end if end == quote => return Some((value, first_line(characters.as_str()).1)),
            '\\' => match characters.next()? {
                'n' if quote == '"' => value.push('\n'),
                'r' if quote == '"' => value.push('\r'),
                't' if quote == '"' => value.push('\t'),
                escaped if escaped == quote || escaped == '\\' => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            other => value.push(other),
        }
    }
}

fn unquoted(text: &str) -> (String, &str) {
    let (line, after) = first_line(text);
    let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
    (line.split_at(comment.unwrap_or(line.len())).0.trim().into(), after)
}

/// Whether `entry` is rather the last line of something in base64, whose padding makes it look like an assignment.
fn is_padding(Entry { key, value, .. }: &Entry, line_before: &str) -> bool {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let follows_base64 = line_before.trim_end().bytes().rev().take_while(is_base64).count() >= BARE_KEY_BYTES;
    let has_both_cases = key.contains(char::is_lowercase) && key.contains(char::is_uppercase);
    let is_name =
        value.is_empty() && !(has_both_cases && follows_base64) && (key.contains('_') || key.len() <= BARE_KEY_BYTES);
    value.bytes().all(|byte| byte == b'=') && !is_name
}

/// Skips the rest of a PEM block that `line` opens with no quotes around it.
fn after_key_block<'a>(line: &str, after: &'a str) -> &'a str {
    if !line.contains("-----BEGIN") || line.contains("-----END") || line.contains(['"', '\'', '`', '#']) {
        return after;
    }
    after.split_once("-----END").map_or("", |(_, rest)| first_line(rest).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_value() {
        for line in [
            "A=b c",
            "\u{feff}A=b c\r\n",
            "Z=1\rA=b c\r",
            "  export\tA = b c  # why",
            "A=\"b c\" # why",
            "A='b c'",
            "A=`b c`",
            "A: b c",
            "A=old\nA=b c",
            "Z=\"\nA=inner\n\"\nA=b c\nY='\nA=inner\n'",
        ] {
            assert_eq!(value(line.as_bytes(), "A").as_deref(), Some("b c"), "{line:?}");
        }
        let wide: Vec<u8> = "\u{feff}A=b\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(value(&wide, "A").as_deref(), Some("b"));
        assert_eq!(value(b"# caf\xe9\nA=b", "A").as_deref(), Some("b"));
    }

    #[test]
    fn only_quotes_and_escapes_are_interpreted() {
        for (written, meant) in [
            ("$HOME${PATH}", "$HOME${PATH}"),
            ("a#b==", "a#b=="),
            (r#""a\n\"b\d""#, "a\n\"b\\d"),
            (r"'a\nb'", r"a\nb"),
            ("\"a\r\nb\"", "a\nb"),
            ("'C:\\tmp\\'\nB='c'", "C:\\tmp\\"),
            ("\"open", "\"open"),
            (" # why", ""),
        ] {
            assert_eq!(value(format!("A={written}\n").as_bytes(), "A").as_deref(), Some(meant), "{written}");
        }
    }

    #[test]
    fn what_is_no_assignment_has_no_value() {
        for content in [&b"# A=b"[..], b"AA=b", b"A", b"A=\xff", b"A=b\n\0\0\0\0"] {
            assert_eq!(value(content, "A"), None, "{content:?}");
        }
    }

    #[test]
    fn no_line_of_an_unquoted_key_becomes_a_name() {
        let text =
            "K=-----BEGIN KEY-----\nABC=\n-----END KEY-----\nL=abcdabcdabcdabcd\naGVsbG8=\nAB==\nEMPTY=\napiKey=\n";
        let keys: Vec<String> = entries(text).into_iter().map(|entry| entry.key).collect();
        assert_eq!(keys, ["K", "L", "EMPTY", "apiKey"]);
    }
}
