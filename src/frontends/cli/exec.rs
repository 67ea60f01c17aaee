//! `realm exec` and `realm shell`.

use crate::daemon::client::Client;
use crate::frontends::args::ExecArgs;
use crate::frontends::relay::{self, CommandEvent, Relay, Remote};
use crate::frontends::{Invocation, ask, decode, print};
use crate::policy::Settings;
use crate::policy::config::Workload;
use crate::protocol::Result;
use crate::protocol::control::{Request, Run, ToClient, ToDaemon};
use crate::protocol::denial::Denial;
use crate::protocol::limits::INTERNAL_STEP;
use crate::protocol::results::RunResult;
use crate::protocol::text::OsText;
use crate::sys::channel::Channel;
use serde_json::Value;
use std::path::Path;

const PROMPT_MARK: &str = r#"case $PS1 in "(realm) "*) ;; *) PS1="(realm) $PS1" ;; esac"#;

struct Daemon {
    client: Client,
    request: u64,
    news: print::Notices,
    /// Notices wait while a command has the terminal.
    held: Option<Vec<ToClient>>,
}

impl Remote for Daemon {
    type End = Result<Value>;

    fn channel(&self) -> &Channel {
        &self.client.channel
    }

    fn signal(&mut self, signal: i32) -> Result<()> {
        self.client.send(&ToDaemon::Signal { id: self.request, signal }, vec![])
    }

    fn next(&mut self) -> Result<Option<CommandEvent<Self::End>>> {
        while let Some((frame, mut fds)) = self.client.receive()? {
            match (frame, fds.pop(), &mut self.held) {
                (ToClient::Done { outcome, .. }, ..) => return Ok(Some(CommandEvent::Ended(outcome))),
                (ToClient::Terminal { .. }, Some(control), held) => {
                    *held = Some(Vec::new());
                    self.news.clear();
                    return Ok(Some(CommandEvent::Terminal(control)));
                }
                (frame @ ToClient::Notice { .. }, _, Some(held)) => held.push(frame),
                (frame, _, None) => self.news.show(frame),
                _ => {}
            }
        }
        Ok(None)
    }
}

pub fn exec(here: &Invocation, arguments: ExecArgs) -> Result<u8> {
    run(here, arguments, true)
}

pub fn shell(here: &Invocation) -> Result<u8> {
    // An image or a VM need not have the user's own shell.
    let has_hosts_programs = |Settings { config, .. }| config.image.is_none() && config.workload == Workload::Runner;
    let own = here.env().path("SHELL").filter(|_| here.settings().is_ok_and(has_hosts_programs));
    let shell = [own, Some("/bin/bash".into())].into_iter().flatten().find(|path| path.exists());
    let shell = shell.unwrap_or_else(|| "/bin/sh".into());
    // In a home with no start-up files, zsh would open its set-up dialogue.
    let (flag, prompt) =
        if shell.ends_with(Path::new("zsh")) { (Some("-f"), "(realm) %~ %# ") } else { (None, "(realm) $ ") };
    let env =
        [("PS1", prompt), ("PROMPT_COMMAND", PROMPT_MARK)].map(|(name, value)| (name.into(), value.into())).into();
    let argv = [shell.into()].into_iter().chain(flag.map(Into::into)).collect();
    run(here, ExecArgs { env, argv, tty: rustix::termios::isatty(std::io::stdin()), timeout: None }, false)
}

fn run(here: &Invocation, arguments: ExecArgs, explains: bool) -> Result<u8> {
    let mut client = here.connect()?;
    let (mut relay, stdio, fds) = Relay::new(arguments.tty || relay::is_interactive())?;
    let argv: Vec<OsText> = arguments.argv.into_iter().map(OsText).collect();
    let run =
        Run { argv: argv.clone(), env: arguments.env.into_iter().collect(), timeout_ms: arguments.timeout, stdio };
    let request = client.request(&here.folder, Request::Run(run), fds)?;
    let mut daemon = Daemon { client, request, news: print::Notices::default(), held: None };
    let outcome = relay.run(&mut daemon);
    daemon.news.clear();
    daemon.held.into_iter().flatten().for_each(|notice| daemon.news.show(notice));
    let RunResult { ending, mut denials, .. } = decode(outcome?.inspect_err(|error| {
        let denials = error.output.as_ref().and_then(|output| decode::<Vec<Denial>>(output["denials"].clone()).ok());
        denials.into_iter().flatten().for_each(print::notice);
    })?)?;

    let left = relay.open_pipes_left();
    if !left.is_empty() {
        daemon.client.send(&ToDaemon::Discard, left)?;
    }
    let complaint = ending.complaint(&argv[0].lossy()).unwrap_or_default();
    print::error_text(&complaint);
    let stderr = relay.error_tail() + &complaint;
    if ending.exit_code() == 0 {
        // Programs probe local ports as a matter of course.
        denials.retain(|denial| denial.host.as_deref() != Some("localhost"));
    } else if explains && !stderr.is_empty() {
        let inferred = ask::<Vec<Denial>>(
            &mut daemon.client,
            &here.folder,
            Request::Explain { argv, stderr },
            vec![],
            INTERNAL_STEP,
        );
        denials.extend(inferred.unwrap_or_default());
    }
    denials.into_iter().for_each(print::notice);
    Ok(ending.exit_code())
}
