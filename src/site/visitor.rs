//! Who asks, and how: as the connection shows, or as a trusted proxy says.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::config::Config;
use crate::http::request::{Field, Request};

/// How the request arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channel {
    Plain,
    Tls,
    /// On a listener that sends clients to HTTPS, which is bound to this port.
    RedirectTo(u16),
}

#[derive(Clone, Copy)]
pub struct Visitor {
    /// `None` on a Unix socket.
    pub address: Option<IpAddr>,
    pub channel: Channel,
}

impl Visitor {
    /// The nearest party that is not a trusted proxy. Anything farther off is only what that party claims.
    #[inline]
    pub fn behind(self, request: &Request<'_>, config: &Config) -> Self {
        if !config.trusts(self.address) {
            return self;
        }
        let (hops, mut address) = (Vec::from_iter(request.list(Field::ForwardedFor)), self.address);
        for hop in hops.into_iter().rev().map_while(parse_hop) {
            address = Some(hop);
            if !config.trusts(address) {
                break;
            }
        }
        let is_https = request
            .list(Field::ForwardedProto)
            .next()
            .is_some_and(|it| it.eq_ignore_ascii_case(b"https"));
        Self { address, channel: if is_https { Channel::Tls } else { self.channel } }
    }

    /// For address rules. A peer on a Unix socket is on this machine.
    pub fn ip(self) -> IpAddr {
        self.address.unwrap_or(Ipv4Addr::LOCALHOST.into())
    }
}

/// Some proxies add the port, or brackets.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let address =
        hop.trim_matches(['[', ']']).parse().or_else(|_| hop.parse().map(|it: SocketAddr| it.ip()));
    address.ok().map(|it: IpAddr| it.to_canonical())
}
