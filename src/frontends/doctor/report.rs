//! The checks that `realm doctor` has made, each with its outcome.

use crate::protocol::{Code, Error};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub status: Outcome,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
}

#[derive(Default)]
pub struct Report(pub Vec<Check>);

impl Report {
    pub fn pass(&mut self, name: &str, detail: impl Into<String>) {
        self.0.push(Check { name: name.into(), status: Outcome::Ok, detail: detail.into(), fix: None, code: None });
    }

    pub fn warn(&mut self, name: &str, detail: impl Into<String>, fix: &str) {
        self.0.push(Check {
            name: name.into(),
            status: Outcome::Warning,
            detail: detail.into(),
            fix: Some(fix.into()),
            code: None,
        });
    }

    pub fn fail(&mut self, name: &str, error: Error, fix: &str) {
        let fix = Some(error.fix.clone().unwrap_or_else(|| fix.into()));
        self.0.push(Check {
            name: name.into(),
            status: Outcome::Error,
            detail: error.summary(),
            fix,
            code: Some(error.code),
        });
    }

    pub fn lines(&self, status: Outcome) -> Vec<String> {
        self.0
            .iter()
            .filter(|check| check.status == status)
            .map(|check| format!("{}: {}", check.name, check.detail))
            .collect()
    }
}
