//! `config.json`: what builds the sandbox.

use super::image::PinnedImage;
use super::json_file;
use crate::protocol::schema::{Schema, bundled};
use crate::protocol::state::Backend;
use crate::protocol::{Code, Result};
use serde::{Deserialize, Serialize};
use std::path::Path;
use ureq::http::Uri;

pub static SCHEMA: Schema = bundled!("policy/config.schema.json");

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    #[default]
    Runner,
    Agentos,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Config {
    pub backend: Backend,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<PinnedImage>,
    pub workload: Workload,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub anda_url: Option<AndaUrl>,
}

impl Config {
    pub fn parse(bytes: &[u8], file: &Path) -> Result<Self> {
        let config: Self = SCHEMA.read(&json_file::parse(bytes, file)?, &file.to_string_lossy())?;
        let invalid =
            |fault| Code::SchemaInvalid.with(format_args!("{}: `backend: {}` {fault}", file.display(), config.backend));
        match (config.backend, &config.image) {
            (Backend::Podman | Backend::Openshell, None) => {
                Err(invalid("needs an `image`").fix("add one, as `name@sha256:…`"))
            }
            (Backend::Native | Backend::Bwrap | Backend::Seatbelt, Some(_)) => {
                Err(invalid("runs no `image`").fix("take out one of the two"))
            }
            _ => Ok(config),
        }
    }
}

/// An http or https address with a host, and nothing in it that could be a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AndaUrl(String);

impl TryFrom<String> for AndaUrl {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        let url = text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let authority = url.as_ref().and_then(Uri::authority).filter(|authority| !authority.host().is_empty());
        let authority = authority.ok_or("`andaUrl` must be an http or https address")?;
        if authority.as_str().contains('@') || text.contains(['?', '#']) {
            Err("`andaUrl` must have no user info, query or fragment")
        } else if authority.as_str() != authority.host() && authority.port_u16().is_none() {
            Err("the port in `andaUrl` must be a number up to 65535")
        } else {
            Ok(Self(text))
        }
    }
}

impl AndaUrl {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_secure(&self) -> bool {
        self.0.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"))
    }
}
