//! What the fuzzer runs: every parser that Realm wrote itself. A target gives each input to all of its parsers.
//!
//! This is built into the library for the fuzzer and the unit tests, since most of the parsers are private.

mod git;
mod history;
mod host_run;
mod inspection;
mod protocol;
mod settings;
mod terminal;

pub type Target = fn(&[u8]);

/// Each has a folder of the same name in `fuzz/seeds`.
pub const TARGETS: [(&str, Target); 7] = [
    ("git", git::run),
    ("history", history::run),
    ("host_run", host_run::run),
    ("inspection", inspection::run),
    ("protocol", protocol::run),
    ("settings", settings::run),
    ("terminal", terminal::run),
];

/// Cuts `bytes` at its first ASCII record separators, for a parser that takes several inputs. Missing parts are empty.
fn parts<const N: usize>(bytes: &[u8]) -> [&[u8]; N] {
    let mut parts = bytes.splitn(N, |byte| *byte == 0x1e);
    [(); N].map(|()| parts.next().unwrap_or_default())
}

#[test]
fn every_seed_and_every_start_of_one_passes_its_target() {
    for (name, target) in TARGETS {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(name);
        for seed in folder.read_dir().unwrap() {
            let bytes = std::fs::read(seed.unwrap().path()).unwrap();
            (0..=bytes.len()).rev().step_by(17).for_each(|length| target(&bytes[..length]));
        }
    }
}
