//! Finds out whether a folder ignores the case of letters, as a Windows drive does. A guard names one spelling of a path.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// It writes nothing. A folder with no name to try is judged by the nearest one above it that has one.
pub fn is_ignored_in(folder: &Path) -> bool {
    folder.ancestors().find_map(try_a_name).unwrap_or(false)
}

/// Whether a spelling that `folder` does not list can be looked up in it.
fn try_a_name(folder: &Path) -> Option<bool> {
    let names = || std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let name = names().find(|name| name.as_bytes().iter().any(u8::is_ascii_alphabetic))?;
    let swap_case = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
    let other = OsString::from_vec(name.as_bytes().iter().map(swap_case).collect());
    Some(folder.join(&other).symlink_metadata().is_ok() && names().all(|name| name != other))
}

#[cfg(test)]
mod tests {
    #[test]
    fn two_names_that_differ_only_in_case_show_that_case_counts() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["makefile", "MAKEFILE"] {
            std::fs::write(folder.path().join(name), "").unwrap();
            assert!(!super::is_ignored_in(folder.path()));
        }
    }
}
