//! JSON trees: making them from Realm's own types, and from outside text in bounded memory.
//!
//! A limit on the size of the text does not bound the tree. `{"a":0},` is 8 bytes of text and about 700 as a `Value`.
//! So text from outside becomes a `Value` only through this module, which counts as it parses and stops at a limit.

use super::limits::{JSON_OBJECTS, JSON_VALUES};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use std::fmt;

/// The JSON form of one of Realm's own types.
pub fn to_json(value: impl serde::Serialize) -> Value {
    // Only a path that is not UTF-8 can fail, and types that may hold one use `OsText`.
    serde_json::to_value(value).unwrap_or_default()
}

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error(transparent)]
    Syntax(serde_json::Error),
    #[error("it is over the limit of {JSON_VALUES} JSON values or {JSON_OBJECTS} objects")]
    TooManyValues,
}

/// Parses text from outside Realm.
pub fn parse_bounded(text: &[u8]) -> Result<Value, JsonError> {
    let mut parser = serde_json::Deserializer::from_slice(text);
    let parsed = deserialize_bounded(&mut parser).and_then(|value| parser.end().map(|()| value));
    // Any well-formed JSON fits a `Value`, so the only error about the data is the one for the limits.
    parsed.map_err(|error| if error.is_data() { JsonError::TooManyValues } else { JsonError::Syntax(error) })
}

/// The same limits for one field of a struct, as in `#[serde(deserialize_with = "json::deserialize_bounded")]`.
pub fn deserialize_bounded<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    TreeBuilder { values_left: JSON_VALUES, objects_left: JSON_OBJECTS }.deserialize(deserializer)
}

struct TreeBuilder {
    values_left: usize,
    objects_left: usize,
}

fn take_one<E: de::Error>(left: &mut usize) -> Result<(), E> {
    *left = left.checked_sub(1).ok_or_else(|| E::custom(JsonError::TooManyValues))?;
    Ok(())
}

impl<'de> DeserializeSeed<'de> for &mut TreeBuilder {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        take_one(&mut self.values_left)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut TreeBuilder {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut array = Vec::new();
        while let Some(item) = items.next_element_seed(&mut *self)? {
            array.push(item);
        }
        Ok(Value::Array(array))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        take_one(&mut self.objects_left)?;
        let mut object = Map::new();
        while let Some(key) = fields.next_key()? {
            object.insert(key, fields.next_value_seed(&mut *self)?);
        }
        Ok(Value::Object(object))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_list(item: &str, length: usize) -> Result<Value, JsonError> {
        parse_bounded(format!("[{}]", vec![item; length].join(",")).as_bytes())
    }

    #[test]
    fn text_within_the_limits_parses_as_serde_json_parses_it() {
        let text = r#"{"a": [null, true, -1, 18446744073709551615, 0.5, "é\n"], "b": {}, "b": {"c": []}}"#;
        assert_eq!(parse_bounded(text.as_bytes()).unwrap(), serde_json::from_str::<Value>(text).unwrap());
    }

    #[test]
    fn one_value_or_object_past_its_limit_is_refused() {
        // The list itself counts as a value.
        assert!(parse_list("0", JSON_VALUES - 1).is_ok());
        assert!(matches!(parse_list("0", JSON_VALUES), Err(JsonError::TooManyValues)));
        assert!(parse_list("{}", JSON_OBJECTS).is_ok());
        assert!(matches!(parse_list("{}", JSON_OBJECTS + 1), Err(JsonError::TooManyValues)));
    }

    #[test]
    fn broken_text_is_not_taken_for_a_limit() {
        for text in ["", "{", "1 2", "{1: 2}", "1e999", &"[".repeat(1000)] {
            assert!(matches!(parse_bounded(text.as_bytes()), Err(JsonError::Syntax(_))), "{text}");
        }
    }
}
