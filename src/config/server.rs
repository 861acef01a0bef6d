//! The configuration of the whole server, once it is resolved and validated.

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::acme::Authority;
use super::certificate::Certificate;
use super::choices::{LogFormat, LogLevel, LogTarget};
use super::hosts::Hosts;
use super::listen::Listener;
use super::networks::{AddressRule, Networks};
use super::site::Site;

/// Everything that the server was told. Paths are absolute, with links left unresolved.
#[derive(Debug)]
pub struct Config {
    /// The public listeners, then the redirecting one and the admin one, if any.
    pub listeners: Vec<Listener>,
    /// Whether each HTTPS listener takes UDP too.
    pub http3: bool,
    /// Threads in the pool; at least 1.
    pub workers: usize,
    /// Tasks that may wait for a worker; at least 1.
    pub queue: usize,
    /// Event loops; at least 1.
    pub loops: usize,
    /// The cache's budget in bytes; 0 turns it off, and `None` leaves it to the memory limit.
    pub cache_size: Option<u64>,
    /// The bound on each kind of wait.
    pub timeouts: Timeouts,
    /// Open connections, never 0; `None` leaves it to the descriptor limit.
    pub max_connections: Option<usize>,
    /// Open connections from one address, never 0.
    pub max_connections_per_ip: Option<usize>,
    /// Bytes a second to one connection, never 0.
    pub limit_rate: Option<u64>,
    /// Where the requests for no site are logged.
    pub access_log: Option<LogTarget>,
    /// The form of an access log line.
    pub log_format: LogFormat,
    /// The least severe event that is logged.
    pub log_level: LogLevel,
    /// The peers whose forwarded fields are believed.
    pub trusted_proxies: Networks,
    /// Whether they start each connection with the PROXY protocol.
    pub proxy_protocol: bool,
    /// Who may ask any site.
    pub address_rule: Option<AddressRule>,
    /// Requests a second from one address, never 0.
    pub limit_requests: Option<usize>,
    /// The HTTPS port that redirects name.
    pub public_port: Option<u16>,
    /// The permissions of Unix sockets.
    pub socket_mode: Option<u32>,
    /// The names whose certificates come from the authority.
    pub acme_names: BTreeSet<String>,
    /// Who certifies them.
    pub authority: Authority,
    /// Set if there are such names.
    pub state_dir: Option<PathBuf>,
    /// The user to become once the sockets are bound.
    pub user: Option<String>,
    /// Whether to make up a certificate at start.
    pub tls_self_signed: bool,
    /// The top-level certificate.
    pub certificate: Option<Certificate>,
    /// The sites; never empty.
    pub sites: Vec<Arc<Site>>,
    /// The config file.
    pub file: Option<PathBuf>,
    pub(super) hosts: Hosts,
}

impl Config {
    /// Each distinct pair of certificate files, the top-level one first.
    pub fn certificates(&self) -> Vec<&Certificate> {
        let of_sites = self.sites.iter().filter_map(|site| site.certificate.as_ref());
        let mut seen = HashSet::new();
        self.certificate.iter().chain(of_sites).filter(|pair| seen.insert(*pair)).collect()
    }

    /// Each distinct access log.
    pub fn access_logs(&self) -> Vec<&LogTarget> {
        let (of_sites, mut seen) =
            (self.sites.iter().flat_map(|site| &site.access_log), HashSet::new());
        self.access_log.iter().chain(of_sites).filter(|target| seen.insert(*target)).collect()
    }

    /// What must never be served: keys, password files, the config file, the logs and the state directory.
    pub fn secrets(&self) -> Vec<PathBuf> {
        let keys = self.certificates().into_iter().map(|pair| &pair.key);
        let logins = self.sites.iter().flat_map(|site| &site.realms).flat_map(|realm| &realm.login);
        let access_logs = self.access_logs().into_iter().map(|target| match target {
            LogTarget::Stdout => "/proc/self/fd/1".into(),
            LogTarget::File(path) => path.clone(),
        });
        let files = keys
            .chain(logins.flat_map(|login| &login.file))
            .chain(&self.file)
            .chain(&self.state_dir);
        let all: HashSet<_> =
            files.cloned().chain(access_logs).chain(["/proc/self/fd/2".into()]).collect();
        all.into_iter().collect()
    }

    /// Whether this address is among the trusted proxies. `None` is a peer on a Unix socket, and so on this machine.
    #[inline]
    pub fn trusts(&self, address: Option<IpAddr>) -> bool {
        self.trusted_proxies.contains(address.unwrap_or(Ipv4Addr::LOCALHOST.into()))
    }

    /// The index in [`sites`](Self::sites) of the site that answers for `host`, which has no port.
    /// Letter case and a trailing dot are ignored. Does not allocate.
    #[inline]
    pub fn site_for(&self, host: &[u8]) -> Option<usize> {
        self.hosts.find(host)
    }
}

/// The bound on each kind of wait. None is over a year, so adding one to an `Instant` is safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// For a whole request head, or a TLS handshake.
    pub header: Duration,
    /// Between requests.
    pub idle: Duration,
    /// For a client to accept more of a response.
    pub send: Duration,
    /// For storage to answer.
    pub disk: Duration,
    /// For responses under way at shutdown.
    pub drain: Duration,
    /// Between the signal to stop and the start of the drain.
    pub shutdown_delay: Duration,
}
