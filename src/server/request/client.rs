//! Who is at the other end of a connection.

use std::net::{IpAddr, Ipv6Addr};

use crate::site::Channel;

#[derive(Clone, Copy)]
pub struct Client {
    /// `None` on a Unix socket.
    pub address: Option<IpAddr>,
    pub service: Service,
    /// Whether it came over TCP to a port that takes QUIC too.
    pub advertises_http3: bool,
}

/// What a listener's connections are for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Files(Channel),
    Admin,
}

/// One IPv6 subscriber has a whole /64.
pub fn subscriber(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}
