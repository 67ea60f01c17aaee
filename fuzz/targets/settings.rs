//! Realm's own settings, and the files from which it takes secrets: dotenv files, and tools' and agents' settings.

use crate::agents::document::Syntax;
use crate::agents::events::EventReader;
use crate::agents::profile::Profile;
use crate::agents::recognise::{self, Place};
use crate::agents::scrub::{FileKind, Scrubber};
use crate::policy::tool_settings::{self, Format, no_placeholders};
use crate::policy::{PolicyFile, dotenv, placeholder};
use crate::protocol::control::Env;
use crate::protocol::json;
use crate::services::audit::redact;
use std::path::Path;

const FORMATS: [Format; 9] = [
    Format::Ini,
    Format::PythonIni,
    Format::Properties,
    Format::Words,
    Format::Toml,
    Format::Yaml,
    Format::Xml,
    Format::Netrc,
    Format::Ssh,
];

pub fn run(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    drop(PolicyFile::parse(bytes, Path::new("")));
    if let Ok(value) = json::parse_bounded(bytes) {
        drop((Profile::read(&value, Path::new("")), EventReader::default().read(&value)));
    }
    dotenv_file(bytes);
    FORMATS.into_iter().for_each(|format| drop(tool_settings::scrub(format, bytes, &no_placeholders)));
    drop(tool_settings::scrub_variable("JAVA_OPTS", &text, &no_placeholders));
    [Syntax::Json, Syntax::Toml, Syntax::Yaml, Syntax::Dotenv]
        .into_iter()
        .for_each(|syntax| agents_file(syntax, bytes));
    secrets_in(&text);
}

/// A stand-in has the keys of its file.
fn dotenv_file(bytes: &[u8]) {
    let keys = |text: &str| Vec::from_iter(dotenv::entries(text).into_iter().map(|entry| entry.key));
    if let Some((stand_in, text)) = dotenv::stand_in(bytes, &["A"]).zip(dotenv::decode(bytes)) {
        let all = keys(&text);
        assert!(keys(&stand_in).iter().all(|key| all.contains(key)));
    }
}

fn agents_file(syntax: Syntax, bytes: &[u8]) {
    let Ok(mut document) = syntax.parse_bytes(bytes) else { return };
    let env = Env::default();
    let mut scrubber = Scrubber::new(&env);
    scrubber.scrub(&mut document, FileKind { syntax, plain: None, servers: &["mcpServers".into()] });
    scrubber.replace_known(&mut document);
    drop(syntax.write(&document));
}

fn secrets_in(text: &str) {
    let place = Place { parent: "env", key: "url" };
    let found = [recognise::secrets_in(place, text), recognise::named_tokens_in(text).collect()].concat();
    // Replacing an empty text would put a placeholder between all the characters.
    assert!(found.iter().all(|secret| !secret.is_empty()));
    drop(recognise::variables_in(place, text));
    drop((placeholder::placeholder("A", text), placeholder::for_login("A", text)));
    drop(redact::command(&[text.into()], &["a known value"]));
}
