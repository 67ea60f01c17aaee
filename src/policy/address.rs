//! Which range an IP address is in: public, private, loopback and so on.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Range {
    Public,
    Private,
    Loopback,
    LinkLocal,
    Metadata,
    /// Unspecified, multicast, broadcast or otherwise no ordinary host.
    Reserved,
}

/// IPv4 blocks, as first address, prefix length and range. The first match wins.
const V4: [([u8; 4], u32, Range); 14] = [
    ([169, 254, 169, 254], 32, Range::Metadata),
    ([100, 100, 100, 200], 32, Range::Metadata),
    ([168, 63, 129, 16], 32, Range::Metadata),
    ([192, 0, 0, 192], 32, Range::Metadata),
    ([127, 0, 0, 0], 8, Range::Loopback),
    ([169, 254, 0, 0], 16, Range::LinkLocal),
    ([10, 0, 0, 0], 8, Range::Private),
    ([100, 64, 0, 0], 10, Range::Private),
    ([172, 16, 0, 0], 12, Range::Private),
    ([192, 168, 0, 0], 16, Range::Private),
    ([198, 18, 0, 0], 15, Range::Private),
    ([0, 0, 0, 0], 8, Range::Reserved),
    ([192, 0, 0, 0], 24, Range::Reserved),
    ([224, 0, 0, 0], 3, Range::Reserved),
];

impl Range {
    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        let holds = |(first, bits, _): &&([u8; 4], u32, Range)| {
            (address.to_bits() ^ u32::from_be_bytes(*first)).leading_zeros() >= *bits
        };
        V4.iter().find(holds).map_or(Self::Public, |entry| entry.2)
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        let embedded = |high: u16, low: u16| Self::of_v4((u32::from(high) << 16 | u32::from(low)).into());
        match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 1] => Self::Loopback,
            // Mapped, NAT64 and 6to4 addresses lead to the IPv4 address that they hold.
            [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                embedded(high, low)
            }
            [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Self::Metadata,
            [0xfe80..=0xfebf, ..] => Self::LinkLocal,
            [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] => Self::Private,
            [0x2001, 0, ..] => Self::Reserved,
            [0x2000..=0x3fff, ..] => Self::Public,
            _ => Self::Reserved,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Public => "a public address",
            Self::Private => "a private address",
            Self::Loopback => "a loopback address",
            Self::LinkLocal => "a link-local address",
            Self::Metadata => "a cloud metadata address",
            Self::Reserved => "a reserved address",
        }
    }
}

/// Whether `address` lies in `block`, which is an address or `address/bits`. `None` when `block` is neither.
pub fn block_contains(block: &str, address: IpAddr) -> Option<bool> {
    let (first, bits) = block.split_once('/').map_or((block, None), |(first, bits)| (first, Some(bits)));
    let (same, width) = match (first.parse().ok()?, address.to_canonical()) {
        (IpAddr::V4(a), IpAddr::V4(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 32),
        (IpAddr::V6(a), IpAddr::V6(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 128),
        _ => return Some(false),
    };
    Some(same >= bits.map_or(Ok(width), str::parse).ok()?)
}
