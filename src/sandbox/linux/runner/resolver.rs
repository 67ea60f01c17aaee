//! The sandbox's name server. It never asks anyone: each name gets a made-up address that stands for it.
//!
//! Names that are not allowed get one too, so that the refusal comes at `connect`, when the port is known.

use crate::sandbox::paths::HOSTNAME;
use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

/// The start of a range that is reserved for benchmarks, and so used by no real host.
const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MAX_NAMES: usize = 65_000;
const SECONDS_TO_LIVE: u32 = 3600;

#[derive(Default)]
pub struct Resolver {
    names: Vec<String>,
    numbers: HashMap<String, u32>,
}

impl Resolver {
    /// The name that `address` stands for.
    pub fn name_of(&self, address: IpAddr) -> Option<&str> {
        let IpAddr::V4(address) = address else { return None };
        self.names.get(address.to_bits().checked_sub(FIRST)? as usize).map(String::as_str)
    }

    fn address_of(&mut self, name: String) -> Option<u32> {
        if let Some(&known) = self.numbers.get(&name) {
            return Some(known);
        }
        let address = (self.names.len() < MAX_NAMES).then_some(FIRST + self.names.len() as u32)?;
        self.names.push(name.clone());
        self.numbers.insert(name, address);
        Some(address)
    }

    /// The reply to a query, or `None` for bytes that are not one.
    pub fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let question = query.questions.first()?.clone();
        let name = question.qname.to_string().to_ascii_lowercase();
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        let zone = name.rsplit('.').next().unwrap_or_default();
        // Test suites use `.invalid` for a name that must not resolve.
        if matches!(zone, "invalid" | "arpa" | "") {
            *reply.rcode_mut() = RCODE::NameError;
        } else if question.qtype == QTYPE::TYPE(TYPE::A) {
            let is_own = zone == "localhost" || name == HOSTNAME;
            match if is_own { Some(Ipv4Addr::LOCALHOST.to_bits()) } else { self.address_of(name) } {
                Some(address) => {
                    let data = RData::A(A { address });
                    reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, SECONDS_TO_LIVE, data));
                }
                None => *reply.rcode_mut() = RCODE::ServerFailure,
            }
        }
        reply.questions.push(question);
        reply.build_bytes_vec().ok()
    }
}
