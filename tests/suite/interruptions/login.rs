//! A login's refresh, at a server whose refresh tokens rotate.

use super::{Fault, Operation, SECRET, quietly};
use crate::logins::{self, COUNTED, LOGIN, TOKEN, claude, count_tokens};
use crate::provider::Provider;
use crate::world::*;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

struct Refresh(Provider);

pub fn refresh() -> Option<Box<dyn Operation>> {
    let provider = logins::start()?;
    provider.write(".env", &format!("TOKEN={SECRET}\n"));
    provider.log_in("claude", 3600);
    // Most kills then come while the server has the request.
    provider.write("../provider/delay", "150");
    provider.run("$R up").ok();
    let refresh = Refresh(provider);
    refresh.set_expiry(1);
    Some(Box::new(refresh))
}

impl Refresh {
    fn set_expiry(&self, milliseconds: u64) {
        self.0.host(&format!("sed -i -E 's/(expiresAt\":) *[0-9]+/\\1{milliseconds}/' {LOGIN}")).ok();
    }
}

impl Operation for Refresh {
    fn world(&self) -> &World {
        &self.0
    }

    /// The client renews a token that has expired at the start, and the daemon one that expires later.
    fn start(&self, fault: Fault) -> Child {
        if matches!(fault, Fault::KillClient | Fault::FillDisk) {
            return quietly(self.0.enter(&[&binary(), "claude", &count_tokens(TOKEN)]));
        }
        self.set_expiry(u64::from(u32::MAX) * 1000);
        let mut agent = self.0.enter(&[&binary(), "claude", &format!("echo ready; read; {}", count_tokens(TOKEN))]);
        let mut agent = agent.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        BufReader::new(agent.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        self.set_expiry(1);
        agent.stdin.take().unwrap().write_all(b"go\n").unwrap();
        agent
    }

    fn recover(&self) {
        assert_eq!(claude(&self.0, &count_tokens(TOKEN)).ok(), COUNTED);
        // The stored refresh token is the one that the server will take.
        self.set_expiry(1);
        assert_eq!(claude(&self.0, &count_tokens(TOKEN)).ok(), COUNTED);
        assert_eq!(self.0.host("ls -A ~/.claude").ok(), ".credentials.json");
        assert!(self.0.read(LOGIN).contains(r#""other":"kept""#) && !self.0.has_stored_a_real_token());
    }
}
