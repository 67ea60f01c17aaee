//! Following symlinks on the host without following any that an agent could have made.

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;

/// A real path, and the symlinks that led to it.
pub struct Resolved {
    pub path: PathBuf,
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// Resolves an absolute path whose tail need not exist. It is `None` when the way leads through a symlink inside one
/// of `untrusted`, or through too many.
pub fn resolve(path: &Path, untrusted: &[PathBuf]) -> Option<Resolved> {
    if is_direct(path) {
        return Some(Resolved { path: path.components().collect(), links: Vec::new() });
    }
    let mut resolved = Resolved { path: "/".into(), links: Vec::new() };
    follow(&mut resolved, path, untrusted)?;
    Some(resolved)
}

/// The real path, through any symlink.
pub fn real(path: &Path) -> PathBuf {
    resolve(path, &[]).map_or_else(|| path.into(), |resolved| resolved.path)
}

/// Whether one lookup shows that there is nothing to follow, as for most paths.
fn is_direct(path: &Path) -> bool {
    let open = || openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    // A `..` could lead back out of a missing folder, to where the lookup never came.
    let only_descends = path.is_absolute() && path.components().all(|component| component != Component::ParentDir);
    only_descends && matches!(open(), Ok(_) | Err(Errno::NOENT))
}

fn follow(resolved: &mut Resolved, rest: &Path, untrusted: &[PathBuf]) -> Option<()> {
    for component in rest.components() {
        match component {
            Component::RootDir => resolved.path = "/".into(),
            Component::ParentDir => drop(resolved.path.pop()),
            Component::Normal(name) => {
                resolved.path.push(name);
                let Ok(target) = resolved.path.read_link() else { continue };
                if resolved.links.len() == MAX_LINKS || is_inside_any(&resolved.path, untrusted) {
                    return None;
                }
                resolved.links.push((resolved.path.clone(), target.clone()));
                resolved.path.pop();
                follow(resolved, &target, untrusted)?;
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Some(())
}

/// `Path::starts_with`, but quick to refuse where the two first differ in the middle of a name, as most do.
pub fn is_inside(path: &Path, folder: &Path) -> bool {
    let mut bytes = path.as_os_str().as_encoded_bytes().iter().zip(folder.as_os_str().as_encoded_bytes());
    let difference = bytes.find(|(ours, theirs)| ours != theirs);
    difference.is_none_or(|(ours, theirs)| b"/.".contains(ours) || b"/.".contains(theirs)) && path.starts_with(folder)
}

pub fn is_inside_any(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| is_inside(path, folder))
}

/// Removes `.` and `..` without looking at the disk.
pub fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, component| {
        match component {
            Component::ParentDir => drop(tidy.pop()),
            Component::CurDir => {}
            other => tidy.push(other),
        }
        tidy
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_lookup_agrees_with_following_every_name() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("folder")).unwrap();
        std::fs::write(root.join("file"), "").unwrap();
        for (link, to) in [("link", "folder"), ("dangling", "missing"), ("folder/link", ".."), ("loop", "loop")] {
            std::os::unix::fs::symlink(to, root.join(link)).unwrap();
        }
        let names = ["folder", "file", "link", "dangling", "loop", "missing", ".", "..", ""];
        for n in 0..names.len().pow(3) {
            let path = root.join([n, n / 9, n / 81].map(|n| names[n % 9]).iter().collect::<PathBuf>());
            for untrusted in [&[][..], std::slice::from_ref(&root)] {
                let mut slow = Resolved { path: "/".into(), links: Vec::new() };
                let slow = follow(&mut slow, &path, untrusted).map(|()| slow);
                let spelt = |found: Resolved| (found.path.into_os_string(), found.links);
                assert_eq!(resolve(&path, untrusted).map(spelt), slow.map(spelt), "{path:?}");
            }
        }
        assert!(is_direct(&root.join("folder/missing")) && !is_direct(&root.join("link/missing")));
    }

    #[test]
    fn the_quick_refusal_agrees_with_the_standard_library_on_every_short_path() {
        let spell =
            |length, n: usize| (0..length).map(|place| ["/", ".", "a", "b"][n >> (2 * place) & 3]).collect::<String>();
        let paths: Vec<PathBuf> =
            (0..5).flat_map(|length| (0..1 << (2 * length)).map(move |n| spell(length, n).into())).collect();
        for (path, folder) in paths.iter().flat_map(|path| paths.iter().map(move |folder| (path, folder))) {
            assert_eq!(is_inside(path, folder), path.starts_with(folder), "{path:?} in {folder:?}");
        }
    }
}
