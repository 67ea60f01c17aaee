//! The files that programs on the host run. An input is a path, the content before, and the content after.

use super::parts;
use crate::policy::classify::is_dotenv;
use crate::policy::host_run::{is_settings_folder, rule_for};
use crate::workspace::held::merges;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn run(bytes: &[u8]) {
    let [path, before, after] = parts(bytes);
    let path = Path::new(OsStr::from_bytes(path));
    is_settings_folder(path);
    is_dotenv(path);
    if let Some(rule) = rule_for(path) {
        drop((rule.objection(Some(before), after), rule.objection(None, after)));
    }
    if merges::has_conflict(after) {
        drop(merges::ingredients(after, &[before.into(), Vec::new()]));
    }
}
