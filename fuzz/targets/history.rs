//! What Realm stores, the times that name a point in history, and merges.

use super::parts;
use crate::daemon::record::SessionRecord;
use crate::protocol::fork::{ForkName, Side};
use crate::protocol::stored;
use crate::services::audit;
use crate::workspace::forks::text_merge::{self, OnConflict};
use crate::workspace::held::merges;
use crate::workspace::history::journal::Header;
use crate::workspace::history::{Change, migrate, reference, rows, store};
use jiff::Timestamp;
use std::path::Path;

pub fn run(bytes: &[u8]) {
    drop(stored::decode::<SessionRecord>(bytes, Path::new("")).map(|record| record.orphaned()));
    drop((stored::decode::<audit::Record>(bytes, Path::new("")), stored::decode::<Header>(bytes, Path::new(""))));
    drop((store::find_records(bytes), migrate::parse_index(bytes), postcard::from_bytes::<Change>(bytes)));
    // With a checksum that fits, as a fuzzer would not find one.
    let frame = [(bytes.len() as u32).to_le_bytes(), crc32fast::hash(bytes).to_le_bytes()].concat();
    drop(rows::read_block(&mut &[&frame, bytes].concat()[..]));

    let (text, now) = (String::from_utf8_lossy(bytes), Timestamp::from_second(1_900_000_000).expect("a time"));
    drop(reference::parse_time(&text, now, &reference::time_zone(Some("CET-1CEST,M3.5.0,M10.5.0/3"))));
    merge(parts(bytes));
}

fn merge(texts @ [base, ours, theirs]: [&[u8]; 3]) {
    let name = ForkName::try_from("a".to_owned()).expect("a name");
    let marked = text_merge::merge(texts, OnConflict::Mark(&name)).expect("a merge with markers");
    match text_merge::merge(texts, OnConflict::Fail) {
        Some(clean) => assert_eq!(clean, marked),
        None => assert!(text_merge::count_markers(&marked, &name) > 0),
    }
    // What only one side has changed is that side's.
    assert_eq!(text_merge::merge([base, base, theirs], OnConflict::Favour(Side::Workspace)).as_deref(), Some(theirs));
    drop(merges::clean_merge(base, ours, theirs));
}
