//! The other sandboxes, each set up to write the current folder, with no network.
//!
//! All but nono may write `/tmp` too. Bubblewrap reads the caller's home, and the others have a throwaway one.

use crate::{Bench, medians, row_without_target, timed};
use serde_json::json;
use std::process::Stdio;

/// Its name, and the words that run a command in it.
pub type Peer = (&'static str, String);

fn installed() -> Option<String> {
    std::env::var("REALM_TEST_PEERS").ok()
}

impl Bench {
    /// The words that give a peer its own home.
    pub fn peer_env(&self) -> String {
        let home = self.root.join("peer-home");
        std::fs::create_dir_all(&home).expect("a folder");
        format!(
            "env -u XDG_STATE_HOME -u XDG_CONFIG_HOME -u XDG_RUNTIME_DIR HOME={} NONO_NO_UPDATE_CHECK=1",
            home.display()
        )
    }

    pub fn nono(&self) -> String {
        format!("{} {}/bin/nono", self.peer_env(), installed().unwrap_or_default())
    }

    /// A folder that each of them may write.
    pub fn scratch(&self) -> String {
        let folder = self.root.join("scratch");
        std::fs::create_dir_all(&folder).expect("a folder");
        folder.display().to_string()
    }

    pub fn sandboxes(&self) -> Vec<Peer> {
        let (env, scratch) = (self.peer_env(), self.scratch());
        let binds = format!("--ro-bind / / --dev /dev --proc /proc --bind /tmp /tmp --bind {scratch} {scratch}");
        let mut all = vec![("bubblewrap", format!("bwrap --unshare-all --die-with-parent {binds} --"))];
        let Some(peers) = installed() else { return all };
        let settings = json!({
            "network": {"allowedDomains": [], "deniedDomains": []},
            "filesystem": {"denyRead": [], "allowWrite": [".", &scratch, "/tmp"], "denyWrite": []},
        });
        let file = self.root.join("srt.json");
        std::fs::write(&file, settings.to_string()).expect("a file");
        let node = self.output(".", "node -p 'path.resolve(process.execPath, `../..`)'");
        let opened = format!("--allow . --allow {scratch} --read {peers} --read {}", node.trim());
        all.extend([
            ("nono", format!("{} run --silent --block-net {opened} --", self.nono())),
            ("sandlock", format!("{env} {peers}/bin/sandlock run -r / -w . -w {scratch} -w /tmp -w /dev --")),
            ("`srt`", format!("{env} {peers}/node_modules/.bin/srt --settings {} --", file.display())),
        ]);
        all
    }

    /// The one peer that keeps copies from which a change can be taken back.
    pub fn nono_with_rollback(&self) -> Option<Peer> {
        let options = "--silent --block-net --allow . --rollback --no-rollback-prompt";
        installed().map(|_| ("nono, with rollback", format!("{} run {options} --", self.nono())))
    }

    /// As `run`, but a failure gives NaN, and its errors are shown.
    pub fn try_run(&self, folder: &str, line: &str) -> f64 {
        let (mut command, mut output) = (self.command(folder, line), None);
        let seconds = timed(|| output = command.stderr(Stdio::piped()).output().ok());
        let output = output.expect(line);
        if output.status.success() {
            return seconds;
        }
        eprintln!("{line}: {}", String::from_utf8_lossy(&output.stderr));
        f64::NAN
    }

    /// Prints a row for each of `peers`. `trial` is given the words that run a command in one.
    pub fn beside_peers(
        &self,
        measure: &str,
        realm: f64,
        rounds: usize,
        peers: Vec<Peer>,
        trial: impl Fn(&str) -> f64,
    ) {
        for (name, prefix) in peers {
            let [peer] = medians(rounds, [&mut || trial(&prefix)]);
            row_without_target(measure, realm, name, peer);
        }
    }
}
