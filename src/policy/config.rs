//! `config.json`: what builds the sandbox.

use super::json_file;
use crate::contract::schema::Schema;
use crate::contract::state::Backend;
use crate::contract::{Code, Result};
use serde::{Deserialize, Serialize};
use std::path::Path;

pub static SCHEMA: Schema = Schema::new(include_str!("../../policy/config.schema.json"));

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
    pub image: Option<String>,
    pub workload: Workload,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub anda_url: Option<String>,
}

impl Config {
    pub fn parse(bytes: &[u8], file: &Path) -> Result<Self> {
        let config: Self = SCHEMA.read(&json_file::parse(bytes, file)?, &file.to_string_lossy())?;
        let unbuilt = [
            (matches!(config.backend, Backend::Podman | Backend::Openshell), format!("backend: {}", config.backend)),
            (config.image.is_some(), "image".into()),
            (config.workload == Workload::Agentos, "workload: agentos".into()),
            (config.anda_url.is_some(), "andaUrl".into()),
        ];
        match unbuilt.into_iter().find(|(asked, _)| *asked) {
            Some((_, key)) => {
                Err(Code::UnsupportedSetting.with(format_args!("{}: `{key}`", file.display())).fix("remove that key"))
            }
            None => Ok(config),
        }
    }
}
