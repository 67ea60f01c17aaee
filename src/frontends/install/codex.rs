//! Realm's entry in Codex's `config.toml`.

use toml_edit::{Array, DocumentMut, Item, Table, value};

/// Codex passes a server only the variables that are named.
const FORWARDED_VARIABLES: [&str; 3] = ["XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"];

/// The settings in `text`, wired to the Realm at `program`, or with `None` unwired. Comments and layout are kept.
pub fn wire(text: &str, program: Option<&str>) -> Result<String, String> {
    let mut document: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| {
        let line =
            error.span().map_or(1, |span| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1);
        format!("line {line}: {}", error.message())
    })?;
    let existing = document.get("mcp_servers").and_then(|servers| servers.get("realm"));
    let is_already_right = match (existing, program) {
        (Some(entry), Some(program)) => entry.get("command").and_then(Item::as_str) == Some(program),
        (None, None) => true,
        _ => false,
    };
    if is_already_right {
        return Ok(text.into());
    }
    // An implicit table gets no `[mcp_servers]` header of its own.
    let mut implicit = Table::new();
    implicit.set_implicit(true);
    let servers = document
        .entry("mcp_servers")
        .or_insert(implicit.into())
        .as_table_like_mut()
        .ok_or("`mcp_servers` is not a table")?;
    match program {
        None => drop(servers.remove("realm")),
        Some(program) => {
            if !servers.contains_key("realm") {
                servers.insert("realm", toml_edit::table());
            }
            let entry = servers
                .get_mut("realm")
                .and_then(Item::as_table_like_mut)
                .ok_or("`mcp_servers.realm` is not a table")?;
            entry.insert("command", value(program));
            entry.insert("args", value(Array::from_iter(["mcp"])));
            entry.insert("env_vars", value(Array::from_iter(FORWARDED_VARIABLES)));
        }
    }
    let edited = document.to_string();
    Ok(if text.contains("\r\n") { edited.replace("\r\n", "\n").replace('\n', "\r\n") } else { edited })
}
