//! The network requests, and what becomes of the egress's decisions.

use super::Dispatcher;
use crate::daemon::allowed::Allowed;
use crate::daemon::gate;
use crate::policy::hosts::AllowRule;
use crate::protocol::control::{Allow, Port};
use crate::protocol::error::Context;
use crate::protocol::limits::DENIALS_PER_CALL;
use crate::protocol::{Code, Result, to_json};
use crate::services::audit;
use serde_json::json;

impl Dispatcher {
    pub(super) fn turn_egress(&mut self, id: u64) {
        let Some(live) = self.live(id) else { return };
        for decision in live.sandbox.egress.poll() {
            let call = decision.command;
            let Some(denial) = decision.refusal else {
                let record = self.sessions[&id].record(audit::Event::Egress, decision.destination);
                self.audit_after(audit::Record { call, ..record });
                continue;
            };
            // A connection that cannot be traced to a command is reported by every one that is running.
            let concerned = self.commands.iter_mut().filter(|(other, command)| {
                command.session == id && command.is_running() && call.is_none_or(|call| call == **other)
            });
            let mut is_repeat = false;
            for (_, command) in concerned {
                is_repeat = command.denials.contains(&denial);
                if !is_repeat && command.denials.len() < DENIALS_PER_CALL {
                    command.denials.push(denial.clone());
                }
            }
            if !is_repeat {
                self.audit_denials(id, call, &[denial]);
            }
        }
    }

    pub(super) fn allow(&mut self, call: u64, request: Allow) -> Result<()> {
        match &request {
            Allow::Add { hosts, .. } => self.describe(call, "allow", hosts.join(" ")),
            Allow::Remove(hosts) => self.describe(call, "allow", format!("--remove {}", hosts.join(" "))),
            Allow::List => {}
        }
        let id = self.session(call)?;
        let order = self.sessions[&id].order.clone();
        let mut allowed = Allowed::load(&self.dirs, &order.workspace)?;
        let parse = |hosts: &[String]| {
            hosts
                .iter()
                .map(|host| AllowRule::parse(host).or_code(Code::SchemaInvalid, "allow"))
                .collect::<Result<Vec<_>>>()
        };
        let mut notices = Vec::new();
        match &request {
            Allow::Add { hosts, address, private } => {
                for rule in parse(hosts)? {
                    notices.extend(
                        order
                            .settings
                            .policy
                            .egress_deny
                            .iter()
                            .any(|deny| deny.overrides(&rule))
                            .then(|| format!("egressDeny in the policy still refuses {rule}")),
                    );
                    allowed.add(AllowRule { address: *address, private: *private, ..rule });
                }
            }
            Allow::Remove(hosts) => {
                for rule in parse(hosts)? {
                    let was_there = allowed.remove(&rule);
                    let in_policy = order.settings.policy.egress_allow.iter().any(|kept| kept.host == rule.host);
                    notices.extend(in_policy.then(|| format!("egressAllow in the policy still names {rule}")));
                    notices.extend((!was_there && !in_policy).then(|| format!("{rule} was not allowed")));
                }
            }
            Allow::List => {}
        }
        if !matches!(request, Allow::List) {
            self.audit_start(call)?;
            allowed.save(&self.dirs, &order.workspace)?;
            self.refresh_rules(id);
        }
        notices.into_iter().for_each(|notice| self.notify(call, notice));
        let policy = &order.settings.policy;
        self.finish(call, Ok(json!({"workspace": order.workspace, "allowed": allowed.allow, "egressAllow": policy.egress_allow, "egressDeny": policy.egress_deny})));
        Ok(())
    }

    /// Gives a live sandbox the hosts that are allowed now. A list that cannot be read allows none.
    pub(super) fn refresh_rules(&mut self, id: u64) {
        let order = &self.sessions[&id].order;
        let rules = Allowed::load(&self.dirs, &order.workspace).unwrap_or_default().with_policy(&order.settings.policy);
        if let Some(live) = self.live(id) {
            live.sandbox.egress.set_rules(rules);
        }
    }

    pub(super) fn port(&mut self, call: u64, request: &Port) -> Result<()> {
        let (port, host_port) = match *request {
            Port::Publish { port, host_port } => (port, host_port.unwrap_or(port)),
            Port::Remove { port } => {
                self.describe(call, "port", format!("--remove {port}"));
                self.find_session(call)
                    .and_then(|id| self.live(id))
                    .into_iter()
                    .for_each(|live| live.sandbox.egress.unpublish(port));
                self.finish(call, Ok(json!({"port": port})));
                return Ok(());
            }
        };
        self.describe(call, "port", format!("{port}:{host_port}"));
        let id = self.session_under_policy(call)?;
        self.attach(call, id, move |this| {
            this.gated(call, id, gate::Act::Command, move |this, _| {
                let published = this.live(id).ok_or(Code::RealmNotActive)?.sandbox.egress.publish(port, host_port);
                this.finish(call, published.map(to_json));
                Ok(())
            });
        });
        Ok(())
    }
}
