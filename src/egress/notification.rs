//! Asking about a host in a desktop notification, whose buttons run `realm allow` and `realm deny`.

use super::broker::Broker;
use crate::protocol::control::Env;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::text::printable;
use crate::sandbox::paths::THIS_PROGRAM;
use crate::sys::{best_effort, subprocess, thread};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

const PER_MINUTE: usize = 8;
const OUTPUT_BYTES: usize = 4 << 10;
/// Each button's name, its label, and the arguments that it runs Realm with.
const BUTTONS: [(&str, &str, &[&str]); 3] =
    [("allow", "Allow", &["allow"]), ("once", "Allow once", &["allow", "--once"]), ("deny", "Deny", &["deny"])];

/// Dropping it stops the wait for a button.
pub struct Notification {
    _is_wanted: Arc<()>,
}

#[derive(Default)]
pub struct Notifier {
    /// When each notification of the last minute was shown.
    shown: Vec<Instant>,
}

impl Notifier {
    /// `None` where the caller has no desktop, or has had too many.
    pub fn show(
        &mut self,
        broker: Option<&Arc<Broker>>,
        destination: String,
        timeout: Duration,
    ) -> Option<Notification> {
        let (broker, env, is_wanted) = (broker?.clone(), broker?.env(), Arc::new(()));
        self.shown.retain(|at| at.elapsed() < Duration::from_secs(60));
        env.get("DBUS_SESSION_BUS_ADDRESS").filter(|_| self.shown.len() < PER_MINUTE)?;
        self.shown.push(Instant::now());
        let watched = Arc::downgrade(&is_wanted);
        thread::start("notification", move || ask(&broker, &env, &destination, timeout, &watched)).ok()?;
        Some(Notification { _is_wanted: is_wanted })
    }
}

fn ask(broker: &Broker, env: &Env, destination: &str, timeout: Duration, is_wanted: &Weak<()>) {
    let folders = &broker.host_folders;
    // A notification's body is markup.
    let workspace = printable(&folders.workspace.to_string_lossy()).replace('&', "&amp;").replace('<', "&lt;");
    let notify = |buttons: &[(&str, &str, &[&str])]| {
        let mut command = folders.command("notify-send", env);
        command.args(["--app-name=Realm", &format!("--expire-time={}", timeout.as_millis())]);
        command.args(buttons.iter().map(|(name, label, _)| format!("--action={name}={label}")));
        command.args([
            "--",
            &format!("Allow {destination}?"),
            &format!("A command in {workspace} is waiting. See `realm pending`."),
        ]);
        let deadline = Some(Instant::now() + timeout);
        subprocess::run_watched(&mut command, b"", deadline, OUTPUT_BYTES, &mut |_| is_wanted.strong_count() > 0)
    };
    let Ok(output) = notify(&BUTTONS) else { return };
    if !output.status.success() {
        return best_effort(
            notify(&[]),
            "one from before libnotify 0.7.10 has no buttons, and `realm pending` still works",
        );
    }
    if let Some((.., arguments)) = BUTTONS.iter().find(|(name, ..)| name.as_bytes() == output.stdout.trim_ascii()) {
        let mut command = folders.command(THIS_PROGRAM, env);
        command.arg("-C").arg(&folders.workspace).args(*arguments).args(["--", destination]);
        let answered = subprocess::run(&mut command, b"", Instant::now() + INTERNAL_STEP, OUTPUT_BYTES);
        best_effort(answered, "the connection then waits on, and `realm pending` shows it");
    }
}
