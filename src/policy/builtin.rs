//! The classifier under the names that `sandbox` imports.

use super::classify::{Base, RunBy, classify};
pub use super::credential::{Credential, SNIFF_BYTES, has_user_info, holds_token};
use std::path::Path;

impl Credential {
    pub fn of(path: &Path) -> Option<Self> {
        classify(Base::Tree, path).credential
    }
}

pub fn is_credential_folder(path: &Path) -> bool {
    classify(Base::Tree, path).is_credential_folder
}

pub fn is_protected(path: &Path) -> bool {
    classify(Base::Tree, path).run_by == Some(RunBy::Tool)
}
