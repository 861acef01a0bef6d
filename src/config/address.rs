//! A listen address and its role, and how they are written.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use super::table::{Parsed, Value};
use super::{hosts, parse};

/// The size of `sockaddr_un::sun_path`, less the final NUL.
const MAX_SOCKET_PATH: usize = 107;

/// What a listener answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The sites, over plain HTTP.
    Plain,
    /// The sites, over TLS.
    Tls,
    /// Redirects to HTTPS, and ACME challenges.
    RedirectHttp,
    /// Health, metrics and the status page.
    Admin,
}

/// Where to listen. Port 0 stands for any free port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// One interface.
    Host {
        /// A name or an IP address, without brackets.
        host: String,
        /// The TCP port.
        port: u16,
    },
    /// Every interface, IPv4 and IPv6.
    AllInterfaces {
        /// The TCP port.
        port: u16,
    },
    /// A Unix socket.
    Unix(PathBuf),
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Host { host, port } => write!(f, "{host}:{port}"),
            Self::AllInterfaces { port } => write!(f, ":{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl Address {
    /// `None` for a Unix socket.
    pub fn port(&self) -> Option<u16> {
        match self {
            Self::Host { port, .. } | Self::AllInterfaces { port } => Some(*port),
            Self::Unix(_) => None,
        }
    }

    /// The IP address, where it is known without a resolver.
    fn ip(&self) -> Option<IpAddr> {
        match self {
            Self::Host { host, .. } if host == "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            Self::Host { host, .. } => host.parse().ok(),
            _ => None,
        }
    }

    /// Whether binding this address also takes `other`.
    pub(super) fn covers(&self, other: &Self) -> bool {
        if self.port() != other.port() || self.port() == Some(0) {
            return false;
        }
        match (self.ip(), other.ip()) {
            (Some(a), Some(b)) => a == b || (a.is_unspecified() && a.is_ipv4() == b.is_ipv4()),
            _ => self == other || matches!(self, Self::AllInterfaces { .. }),
        }
    }
}

/// An address, and the role that its scheme asks for.
pub(super) fn public(value: &Value) -> Parsed<(Option<Role>, Address)> {
    let after = |prefix: &str, text: &'_ str| {
        let (head, rest) = text.split_at_checked(prefix.len())?;
        head.eq_ignore_ascii_case(prefix).then(|| rest.to_owned())
    };
    let (role, text) = [("http://", Role::Plain), ("https://", Role::Tls)]
        .into_iter()
        .find_map(|(scheme, role)| Some((Some(role), after(scheme, &value.text)?)))
        .unwrap_or((None, value.text.clone()));
    let address = match after("unix:", &text) {
        Some(path) => unix(&Value::new(path, value.origin.clone()))?,
        None => tcp(text.trim_end_matches('/'))?,
    };
    Ok((role, address))
}

/// The address of a listener that never speaks TLS, unless it is off.
pub(super) fn plain(value: &Value) -> Parsed<Option<Address>> {
    parse::unless_off(value, |value| match public(value)? {
        (Some(Role::Tls), _) => Err("this listener speaks plain HTTP; remove https://".into()),
        (_, address) => Ok(address),
    })
}

fn unix(path: &Value) -> Parsed<Address> {
    let path = parse::path(path)?;
    if path.as_os_str().len() > MAX_SOCKET_PATH {
        return Err(format!("a socket's absolute path has at most {MAX_SOCKET_PATH} bytes"));
    }
    Ok(Address::Unix(path))
}

fn tcp(text: &str) -> Parsed<Address> {
    const FORMS: &str = "use HOST:PORT, [IPV6]:PORT, :PORT for all interfaces, or unix:PATH";
    if let Ok(port) = text.parse::<u16>() {
        return Err(format!(
            "use 127.0.0.1:{port} for this machine, or :{port} for all interfaces"
        ));
    }
    let (host, port) = text.rsplit_once(':').ok_or(FORMS)?;
    let port = port.parse().map_err(|_| format!("{FORMS}; a port is a number up to 65535"))?;
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ip) => ip.parse::<Ipv6Addr>().map_err(|_| FORMS)?.to_string(),
        None if matches!(host, "" | "*") => return Ok(Address::AllInterfaces { port }),
        None if hosts::is_name(host) => host.to_ascii_lowercase(),
        None => return Err(FORMS.into()),
    };
    Ok(Address::Host { host, port })
}
