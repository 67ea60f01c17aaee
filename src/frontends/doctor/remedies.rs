//! The changes to the host that `realm doctor --fix` offers. Each is a shell script, shown exactly as root will run it.

use super::report::Remedy;
use crate::protocol::text::hex;
use crate::sandbox::linux::host::{self, NamespaceBan};
use rustix::fs::inotify;
use rustix::io::Errno;
use sha2::{Digest, Sha256};
use std::path::Path;

const SYSCTL_FILE: &str = "/etc/sysctl.d/90-realm.conf";
const WATCHES: &str = "fs.inotify.max_user_watches";
const INSTANCES: &str = "fs.inotify.max_user_instances";
/// Realm watches each folder of a workspace, and editors take their share.
const FEWEST_WATCHES: u64 = 65_536;
const SUBORDINATE_FILES: [&str; 2] = ["/etc/subuid", "/etc/subgid"];
/// What `useradd` gives a new user, and where it starts.
const SUBORDINATE_COUNT: u64 = 65_536;
const FIRST_SUBORDINATE: u64 = 100_000;

pub fn for_namespaces() -> Vec<Remedy> {
    let remedy = |ban: NamespaceBan| match ban {
        NamespaceBan::Sysctl { name, value } => Remedy {
            name: "sandbox",
            why: format!("{ban}, which forbids user namespaces. This allows them to every user of this host."),
            script: set_sysctl(name, value),
        },
        NamespaceBan::AppArmor => apparmor_profile(&std::env::current_exe().unwrap_or_default()),
    };
    host::namespace_bans().into_iter().map(remedy).collect()
}

fn set_sysctl(name: &str, value: u64) -> String {
    format!("sysctl -w {name}={value}\necho '{name} = {value}' >> {SYSCTL_FILE}\n")
}

/// Each copy of Realm gets a profile of its own, so that none replaces another user's.
fn apparmor_profile(program: &Path) -> Remedy {
    // AppArmor reads a path as a pattern, with variables in it.
    let is_plain = |c: char| c.is_alphanumeric() || "/._+- ".contains(c);
    let Some(path) = program.to_str().filter(|path| path.starts_with('/') && path.chars().all(is_plain)) else {
        let why = "AppArmor restricts user namespaces, and a profile cannot safely name this program. Install it at a path \
            of letters, digits and `._+-`, then run this again.";
        return Remedy { name: "sandbox", why: why.into(), script: String::new() };
    };
    let name = format!("realm-{}", hex(&Sha256::digest(path)[..4]));
    let file = format!("/etc/apparmor.d/{name}");
    let profile = format!("abi <abi/4.0>,\nprofile {name} \"{path}\" flags=(unconfined) {{\n  userns,\n}}\n");
    Remedy {
        name: "sandbox",
        why: format!(
            "AppArmor restricts user namespaces. This profile allows them to the program at {path}, and so to anyone who \
             can replace that file."
        ),
        script: format!("cat > {file} << 'END'\n{profile}END\napparmor_parser --replace {file}\n"),
    }
}

/// `None` if there are watches enough.
pub fn for_inotify() -> Option<Remedy> {
    let watch = inotify::init(inotify::CreateFlags::CLOEXEC)
        .and_then(|fd| inotify::add_watch(fd, "/", inotify::WatchFlags::DELETE_SELF));
    let (name, usual, why) = match watch {
        Err(Errno::MFILE) => (INSTANCES, 1024, "no instance is left, so each call will walk the workspace"),
        Err(_) => (WATCHES, 524_288, "no watch is left, so each call will walk the workspace"),
        Ok(_) if host::sysctl(WATCHES)? < FEWEST_WATCHES => {
            (WATCHES, 524_288, "there are few watches, so in a large workspace each call will walk it")
        }
        Ok(_) => return None,
    };
    let present = host::sysctl(name).unwrap_or(0);
    let script = set_sysctl(name, present.saturating_mul(2).max(usual));
    Some(Remedy { name: "inotify", why: format!("{why} ({name} is {present})"), script })
}

/// `None` if this user has both kinds, or gets them from a directory service.
pub fn for_subordinate_ids() -> Option<Remedy> {
    let read = |file| std::fs::read_to_string(file).unwrap_or_default();
    let user = rustix::process::geteuid();
    if user.is_root()
        || read("/etc/nsswitch.conf").lines().any(|line| line.starts_with("subid:") && !line.contains("files"))
    {
        return None;
    }
    let (accounts, id) = (read("/etc/passwd"), user.to_string());
    let name = accounts.lines().find(|line| line.split(':').nth(2) == Some(&id))?.split(':').next()?;
    // With a table that cannot be read, no range is known to be free.
    let [uids, gids] = SUBORDINATE_FILES
        .map(|file| if Path::new(file).exists() { std::fs::read_to_string(file).ok() } else { Some(String::new()) });
    subordinate_ids([name, &id], [uids?, gids?])
}

/// `owner` is the user's name and id. `tables` has the text of each of `SUBORDINATE_FILES`.
fn subordinate_ids(owner: [&str; 2], tables: [String; 2]) -> Option<Remedy> {
    let end_of = |line: &str| {
        let mut numbers = line.split(':').skip(1).map(|field| field.trim().parse::<u64>().ok());
        numbers.next()??.checked_add(numbers.next()??)
    };
    let first = tables.iter().flat_map(|table| table.lines().filter_map(end_of)).fold(FIRST_SUBORDINATE, u64::max);
    let has_some =
        |table: &str| table.lines().filter_map(|line| line.split_once(':')).any(|(who, _)| owner.contains(&who));
    let missing = ["--add-subuids", "--add-subgids"].into_iter().zip(&tables).filter(|(_, table)| !has_some(table));
    let last = first.saturating_add(SUBORDINATE_COUNT - 1);
    let options: String = missing.map(|(option, _)| format!(" {option} {first}-{last}")).collect();
    (!options.is_empty()).then(|| Remedy {
        name: "subordinate-ids",
        why: "you have none, and a rootless container needs them; once you do, run `podman system migrate`".into(),
        script: format!("usermod{options} -- {}\n", crate::protocol::text::shell_word(owner[0])),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_subordinate_ids_come_after_everyone_elses() {
        let script =
            |tables: [&str; 2]| subordinate_ids(["me", "7"], tables.map(Into::into)).map(|remedy| remedy.script);
        assert_eq!(
            script(["", ""]).unwrap(),
            "usermod --add-subuids 100000-165535 --add-subgids 100000-165535 -- me\n"
        );
        assert_eq!(
            script(["7:100000:10\n", "# note\nmeg:200000:5\r\n"]).unwrap(),
            "usermod --add-subgids 200005-265540 -- me\n"
        );
        assert_eq!(script(["me:100000:65536", "7:100000:65536"]), None);
    }

    #[test]
    fn a_path_that_apparmor_would_read_as_more_than_itself_gets_no_profile() {
        for path in ["/opt/*/realm", "/opt/a\"b/realm", "/opt/@{HOME}", "/opt/a\nEND\nid", "/opt/[a]", "/opt/a\\b", ""]
        {
            assert_eq!(apparmor_profile(path.as_ref()).script, "", "{path}");
        }
        assert!(
            apparmor_profile("/home/zoë/my bin/realm".as_ref()).script.contains(" \"/home/zoë/my bin/realm\" flags=")
        );
    }
}
