//! The start-up lines that name the listeners. Each URL opens as it stands.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use socket2::SockAddr;

use crate::config::{Config, Role};
use crate::http::target;

/// A host with containers has dozens.
const MAX_NETWORK_ADDRESSES: usize = 3;

pub fn describe(address: &SockAddr, role: Role, config: &Config) -> String {
    let base_path = target::encode(config.sites[0].base_path.as_bytes()).to_string();
    let (verb, scheme, base_path) = match role {
        Role::Plain => ("listening", "http", &*base_path),
        Role::Tls => ("listening", "https", &*base_path),
        Role::RedirectHttp => ("redirecting", "http", &*base_path),
        Role::Admin => ("admin", "http", ""),
    };
    let Some(address) = address.as_socket() else {
        let path = address.as_pathname().unwrap_or(Path::new("(unnamed)"));
        return format!("{verb} on unix:{}", path.display());
    };
    let url = |ip| format!("{scheme}://{}{base_path}/", SocketAddr::new(ip, address.port()));
    let loopback = match address.ip() {
        ip if !ip.is_unspecified() => return format!("{verb} on {}", url(ip)),
        IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    };
    // A sandbox may forbid the asking.
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let others = interfaces
        .filter(|it| {
            !it.is_loopback() && !it.is_link_local() && it.ip().is_ipv4() == address.is_ipv4()
        })
        .take(MAX_NETWORK_ADDRESSES)
        .map(|it| format!("\n  on your network: {}", url(it.ip())));
    format!("{verb} on {} and every other interface{}", url(loopback), String::from_iter(others))
}
