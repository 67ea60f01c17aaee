//! JSON Schema validation, with errors that name the key and suggest the right one.

use super::text::shorten;
use super::{Code, Error, Result};
use jsonschema::error::{ValidationError, ValidationErrorKind};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::sync::OnceLock;

/// The schema at a path in the repository, with a validator that is generated as Realm is built.
macro_rules! bundled {
    ($path:tt) => {{
        #[jsonschema::validator(path = $path, methods = { is_valid = false, iter_errors = false, evaluate = false })]
        struct Generated;
        $crate::protocol::schema::Schema::new(
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $path)),
            Generated::validate,
        )
    }};
}
pub(crate) use bundled;

type Validator = for<'a> fn(&'a Value) -> std::result::Result<(), ValidationError<'a>>;

/// A schema that ships in the binary. Its text is parsed only to be shown, or to suggest a key.
pub struct Schema {
    source: &'static str,
    document: OnceLock<Value>,
    validate: Validator,
}

impl Schema {
    pub const fn new(source: &'static str, validate: Validator) -> Self {
        Self { source, document: OnceLock::new(), validate }
    }

    pub fn source(&self) -> &'static str {
        self.source
    }

    pub fn document(&self) -> &Value {
        self.document.get_or_init(|| serde_json::from_str(self.source).expect("a bundled schema is valid JSON"))
    }

    /// Checks `value` and converts it. `what` names the input in an error.
    pub fn read<T: DeserializeOwned>(&self, value: &Value, what: &str) -> Result<T> {
        (self.validate)(value).map_err(|error| self.describe(&error, what))?;
        T::deserialize(value)
            .or_else(|_| T::deserialize(whole_numbers(value)))
            .map_err(|error| Code::SchemaInvalid.with(format_args!("{what}: {error}")))
    }

    fn describe(&self, error: &ValidationError<'_>, what: &str) -> Error {
        let place = error.instance_path().to_string().trim_start_matches('/').replace('/', ".");
        let ValidationErrorKind::AdditionalProperties { unexpected } = error.kind() else {
            let subject = if place.is_empty() { "the value".into() } else { format!("`{place}`") };
            // The value itself may be a secret or a whole file, so the message names only its place.
            let fault = error.masked_with(&subject).to_string();
            let at = if place.is_empty() || fault.contains(&subject) { String::new() } else { format!("{subject}: ") };
            return Code::SchemaInvalid.with(format_args!("{what}: {at}{fault}"));
        };
        let key = shorten(unexpected.first().map_or("", String::as_str), 80);
        let dot = if place.is_empty() { "" } else { "." };
        let properties = error.schema_path().to_string().replace("/additionalProperties", "/properties");
        let known_keys = match self.document().pointer(&properties) {
            Some(Value::Object(properties)) => properties.keys().map(String::as_str).collect(),
            _ => Vec::new(),
        };
        Code::SchemaInvalid.with(format_args!("{what}: unknown key `{place}{dot}{key}`")).fix(suggest(&key, known_keys))
    }
}

/// JSON Schema counts `2048.0` as an integer, and so must the conversion.
fn whole_numbers(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(whole_numbers).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key, whole_numbers(value))).collect(),
        _ => value
            .as_f64()
            .filter(|number| *number >= 0.0 && number.fract() == 0.0)
            .map_or(value.clone(), |number| (number as u64).into()),
    }
}

/// A fix for a misspelt name: the known name most like it, or the whole list if none is close.
pub fn suggest(given: &str, known: Vec<&str>) -> String {
    let likeness = |name: &&str| strsim::jaro_winkler(&given.to_lowercase(), &name.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of: {}", known.join(", ")),
        None => "leave it out".into(),
    }
}
