//! Following symlinks on the host without following any that an agent could have made.

use super::view::View;
use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;

/// A real path, and the symlinks that led to it.
pub struct Resolved {
    pub path: PathBuf,
    /// Each symlink's own path, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// Resolves an absolute path whose tail need not exist. It is `None` when the way leads through a symlink inside one
/// of `untrusted`, or through too many.
pub fn resolve(path: &Path, untrusted: &[PathBuf]) -> Option<Resolved> {
    resolve_inside(&View::default(), path, untrusted)
}

/// As `resolve`, for a command that sees the host through `view`. Every path is as it sees it.
pub fn resolve_inside(view: &View, path: &Path, untrusted: &[PathBuf]) -> Option<Resolved> {
    #[cfg(target_os = "linux")]
    if has_nothing_to_follow(&view.outside(path)) {
        return Some(Resolved { path: path.components().collect(), links: Vec::new() });
    }
    let mut resolved = Resolved { path: "/".into(), links: Vec::new() };
    follow(&mut resolved, view, path, untrusted)?;
    Some(resolved)
}

/// The real path, through any symlink.
pub fn real(path: &Path) -> PathBuf {
    real_inside(&View::default(), path)
}

pub fn real_inside(view: &View, path: &Path) -> PathBuf {
    resolve_inside(view, path, &[]).map_or_else(|| path.into(), |resolved| resolved.path)
}

/// One system call shows this for most paths, where `follow` makes one for each component.
#[cfg(target_os = "linux")]
fn has_nothing_to_follow(path: &Path) -> bool {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    let open = || openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    // A `..` could lead back out of a missing folder, to a symlink that the lookup never reached.
    let only_descends = path.is_absolute() && path.components().all(|component| component != Component::ParentDir);
    only_descends && matches!(open(), Ok(_) | Err(rustix::io::Errno::NOENT))
}

fn follow(resolved: &mut Resolved, view: &View, rest: &Path, untrusted: &[PathBuf]) -> Option<()> {
    for component in rest.components() {
        match component {
            Component::RootDir => resolved.path = "/".into(),
            Component::ParentDir => drop(resolved.path.pop()),
            Component::Normal(name) => {
                resolved.path.push(name);
                let Ok(target) = view.outside(&resolved.path).read_link() else { continue };
                if resolved.links.len() == MAX_LINKS || is_inside_any(&resolved.path, untrusted) {
                    return None;
                }
                resolved.links.push((resolved.path.clone(), target.clone()));
                resolved.path.pop();
                follow(resolved, view, &target, untrusted)?;
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Some(())
}

pub fn is_inside_any(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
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
    fn a_symlink_is_followed_unless_it_is_untrusted_or_loops() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("folder")).unwrap();
        for (link, to) in [("link", "folder"), ("loop", "loop")] {
            std::os::unix::fs::symlink(to, root.join(link)).unwrap();
        }
        let found = resolve(&root.join("missing/../link/new"), &[]).unwrap();
        assert_eq!((found.path, found.links), (root.join("folder/new"), vec![(root.join("link"), "folder".into())]));
        assert!(resolve(&root.join("link/new"), std::slice::from_ref(&root)).is_none());
        assert!(resolve(&root.join("loop"), &[]).is_none());
    }
}
