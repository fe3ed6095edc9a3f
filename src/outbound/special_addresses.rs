//! Tells the addresses that are not on the public internet from those that are.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

/// From IANA's registries of special-purpose addresses. The first match names the kind.
const SPECIAL: &[(&str, &str)] = &[
    ("127.0.0.0/8", "loopback"),
    ("::1/128", "loopback"),
    ("10.0.0.0/8", "private"),
    ("172.16.0.0/12", "private"),
    ("192.168.0.0/16", "private"),
    ("100.64.0.0/10", "private"),
    ("fc00::/7", "private"),
    ("fec0::/10", "private"),
    ("169.254.0.0/16", "link-local"),
    ("fe80::/10", "link-local"),
    ("224.0.0.0/4", "multicast"),
    ("ff00::/8", "multicast"),
    ("192.0.2.0/24", "documentation"),
    ("198.51.100.0/24", "documentation"),
    ("203.0.113.0/24", "documentation"),
    ("2001:db8::/32", "documentation"),
    ("3fff::/20", "documentation"),
    ("0.0.0.0/8", "reserved"),
    ("192.0.0.0/24", "reserved"),
    ("192.88.99.0/24", "reserved"),
    ("198.18.0.0/15", "reserved"),
    ("240.0.0.0/4", "reserved"),
    // Teredo and its neighbours.
    ("2001::/23", "reserved"),
    // Everything outside global unicast.
    ("::/3", "reserved"),
    ("4000::/2", "reserved"),
    ("8000::/1", "reserved"),
];

struct SpecialRange {
    network: IpNet,
    kind: &'static str,
}

static RANGES: LazyLock<Vec<SpecialRange>> = LazyLock::new(|| {
    SPECIAL
        .iter()
        .map(|(network, kind)| SpecialRange {
            network: network.parse().expect("the table holds CIDR ranges"),
            kind,
        })
        .collect()
});

/// What is special about an address, or `None` if it is public.
pub fn classify(address: IpAddr) -> Option<&'static str> {
    let address = effective_address(address);
    let range = RANGES
        .iter()
        .find(|range| range.network.contains(&address))?;
    Some(range.kind)
}

/// Whether packets to it stay on this machine or in its own networks. Those to a reserved address
/// can leave by the default route.
pub fn is_local(address: IpAddr) -> bool {
    matches!(
        classify(address),
        Some("loopback" | "private" | "link-local")
    )
}

/// The IPv4 address that an IPv6 one stands for, and otherwise the address itself.
pub fn effective_address(address: IpAddr) -> IpAddr {
    if let IpAddr::V6(v6) = address
        && let Some(v4) = embedded_ipv4(v6)
    {
        return IpAddr::V4(v4);
    }
    address
}

fn embedded_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let join = |high: u16, low: u16| Ipv4Addr::from((u32::from(high) << 16) | u32::from(low));
    match address.segments() {
        // IPv4-mapped
        [0, 0, 0, 0, 0, 0xffff, high, low] => Some(join(high, low)),
        // NAT64
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] => Some(join(high, low)),
        // 6to4
        [0x2002, high, low, ..] => Some(join(high, low)),
        _ => None,
    }
}
