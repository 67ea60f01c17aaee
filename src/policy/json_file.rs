//! Reading JSON that a person or another program wrote, in any encoding that editors save, with helpful errors.

use crate::protocol::error::Context;
use crate::protocol::json::{self, JsonError};
use crate::protocol::limits::SETTINGS_FILE_BYTES;
use crate::protocol::{Code, Result};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use std::collections::HashSet;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub fn read(file: &Path) -> Result<Vec<u8>> {
    read_if_present(file)?.ok_or_else(|| Code::NotFound.with(format_args!("{} does not exist", file.display())))
}

pub fn read_if_present(file: &Path) -> Result<Option<Vec<u8>>> {
    let invalid = |fault: &str| Err(Code::SchemaInvalid.with(format_args!("{}: {fault}", file.display())));
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let opened = match std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return if file.is_symlink() { invalid("it is a symlink to nothing") } else { Ok(None) };
        }
        opened => opened.or_code(Code::SchemaInvalid, file.display())?,
    };
    if !opened.metadata().is_ok_and(|found| found.is_file()) {
        return invalid("it is not a regular file");
    }
    let mut bytes = Vec::new();
    opened.take(SETTINGS_FILE_BYTES + 1).read_to_end(&mut bytes).or_code(Code::SchemaInvalid, file.display())?;
    if bytes.len() as u64 > SETTINGS_FILE_BYTES {
        return invalid(&format!("it is over the limit of {SETTINGS_FILE_BYTES} bytes"));
    }
    Ok(Some(bytes))
}

/// Parses JSON from outside Realm, within the limits of `protocol::json`. `file` names it in an error.
pub fn parse(bytes: &[u8], file: &Path) -> Result<Value> {
    let invalid = |fault: &dyn std::fmt::Display| Code::SchemaInvalid.with(format_args!("{}: {fault}", file.display()));
    let text = decode(bytes).map_err(|fault| invalid(&fault))?;
    if text.trim().is_empty() {
        return Err(invalid(&"it is empty"));
    }
    let value = json::parse_bounded(text.as_bytes()).map_err(|error| match error {
        JsonError::TooManyValues => invalid(&error).caused_by(Code::LimitExceeded),
        JsonError::Syntax(error) if is_at_comment(&text, &error) => {
            invalid(&format_args!("line {} has a comment, which JSON does not allow", error.line()))
        }
        JsonError::Syntax(error) => invalid(&error),
    })?;
    // This check keeps every key in memory, so it comes after their number has been bounded.
    serde_json::from_str::<UniqueKeys>(&text).map_err(|error| invalid(&error))?;
    Ok(value)
}

fn is_at_comment(text: &str, error: &serde_json::Error) -> bool {
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    matches!(line.as_bytes().get(error.column().saturating_sub(1)), Some(b'/' | b'#'))
}

/// UTF-8 or UTF-16 of either byte order, with or without a byte order mark.
pub fn decode(bytes: &[u8]) -> std::result::Result<String, String> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks::<2>();
        let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<std::result::Result<String, _>>();
        text.ok().filter(|_| rest.is_empty()).ok_or_else(|| "it is not valid UTF-16".to_owned())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => wide(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => wide(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line = bytes[..error.utf8_error().valid_up_to()].iter().filter(|&&byte| byte == b'\n').count() + 1;
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Any JSON in which no object repeats a key. A repeated `denyRead` would otherwise silently replace the first.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($value:ty)?))*) => {$(
        fn $method<E>(self $(, _: $value)?) -> std::result::Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    accept!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) visit_unit());

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> std::result::Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = fields.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format_args!("the key `{key}` is given twice")));
            }
            fields.next_value::<Self>()?;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(text: &str) -> String {
        parse(text.as_bytes(), Path::new("f")).unwrap_err().detail.unwrap()
    }

    #[test]
    fn every_encoding_reads_as_the_clean_file() {
        let text = "\u{feff}{\r\n\"a\": \"é\"\r\n}";
        let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), &little, &little[2..], &big, &big[2..]] {
            assert_eq!(parse(bytes, Path::new("f")).unwrap(), serde_json::json!({"a": "é"}));
        }
    }

    #[test]
    fn faults_name_their_line_and_cause() {
        assert_eq!(fault("{\n// why\n}"), "f: line 2 has a comment, which JSON does not allow");
        assert!(fault("{\"a\": 1,\n}").contains("trailing comma at line 2"));
        assert!(fault("{\"a\": {\"b\": 1,\n\"b\": 2}}").contains("`b` is given twice at line 2"));
    }
}
