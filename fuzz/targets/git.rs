//! The files of a git folder, git's objects, and the values of its config.

use super::parts;
use crate::policy::git::{self, Check, Repository, RepositoryKind, index};
use crate::workspace::held::objects;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

const CHECKS: [Check; 12] = [
    Check::Head,
    Check::Index,
    Check::Sha256Index,
    Check::RererePaths,
    Check::TableList,
    Check::Strategy,
    Check::StrategyOptions,
    Check::SigningOption,
    Check::ApplyOptions,
    Check::SequencerOptions,
    Check::RefNames,
    Check::ObjectId,
];

pub fn run(bytes: &[u8]) {
    CHECKS.iter().for_each(|check| drop(check.objection(bytes)));
    git::git_file(OsStr::from_bytes(bytes).as_ref());
    if let (Ok(()), Ok(entries)) = (index::check(bytes, 20), index::entries(bytes, 20)) {
        assert!(entries.iter().all(|(start, _)| start + index::STAT_BYTES <= bytes.len()));
    }
    if let Some(disarmed) = git::disarm_plan(bytes, |_| false) {
        assert_eq!(git::disarm_plan(&disarmed, |_| false), None);
        assert_eq!(git::plan_commands(&disarmed).len(), git::plan_commands(bytes).len());
    }

    objects::header_values(bytes, "parent ").for_each(drop);
    drop((objects::tree_entry(bytes, b"name", 20), objects::parse_log(bytes)));

    let [key, value] = parts(bytes).map(String::from_utf8_lossy);
    git::is_credential(&key, &value);
    for kind in [RepositoryKind::Users, RepositoryKind::Made] {
        drop(git::objection(&Repository { kind, entries: &[] }, &key, &[Some(value.to_string())]));
    }
}
