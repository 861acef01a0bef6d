//! Opens the listening sockets, or takes over systemd's.

#![allow(
    clippy::disallowed_methods,
    reason = "this runs before the loops start and after they end"
)]

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use socket2::{SockAddr, Socket, Type};

use super::urls;
use crate::config::{Address, Config, Role};
use crate::error::Error;
use crate::memory::Budget;
use crate::observe::events;
use crate::server::conn::UdpSocket;
use crate::server::reactor::{Listener, Sockets};
use crate::server::request::Service;
use crate::site::Channel;
use crate::sys::{self, process::User};

/// The kernel caps it at `net.core.somaxconn`.
const BACKLOG: i32 = 65535;
/// For each direction of a UDP socket, which all connections share. The kernel caps it at `net.core.rmem_max` or `wmem_max`.
const UDP_BUFFER: u64 = 4 << 20;

pub struct Bound {
    pub sockets: Sockets,
    /// The lines that announce them.
    pub descriptions: Vec<String>,
    pub files: Vec<SocketFile>,
}

/// A Unix socket's file, which is removed when this is dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        // A new server may have taken the name while this one drained.
        remove_if_stale(&self.0);
    }
}

pub fn bind(config: &Config, budget: &Budget, user: Option<&User>) -> Result<Bound, Error> {
    let (mut sockets, mut udp) = inherit(config)
        .map_err(|error| Error::new(format!("cannot use systemd's sockets: {error}")))?;
    let inherited: Vec<_> = sockets.iter().map(|(_, role)| purpose(*role)).collect();
    let mut files = Vec::new();
    for listener in
        config.listeners.iter().filter(|listener| !inherited.contains(&purpose(listener.role)))
    {
        let wants_udp = config.http3 && listener.role == Role::Tls;
        let (bound, bound_udp) = bind_with_udp(&listener.address, wants_udp)
            .map_err(|error| explain(&listener.address, &error))?;
        sockets.extend(bound.into_iter().map(|socket| (socket, listener.role)));
        udp.extend(bound_udp);
        if let Address::Unix(path) = &listener.address {
            files.push(SocketFile(path.clone()));
            let owned = user
                .map_or(Ok(()), |it| std::os::unix::fs::lchown(path, Some(it.id), Some(it.group)));
            let set_mode = |mode| std::fs::set_permissions(path, PermissionsExt::from_mode(mode));
            owned
                .and(config.socket_mode.map_or(Ok(()), set_mode))
                .map_err(|error| explain(&listener.address, &error))?;
        }
    }
    let https_port =
        sockets.iter().filter(|(_, role)| *role == Role::Tls).find_map(|(socket, _)| port(socket));
    let wants_tls = config.listeners.iter().any(|listener| listener.role == Role::Tls);
    if wants_tls && sockets.iter().all(|(_, role)| *role != Role::Tls) {
        let error = Error::new(
            "there is a certificate, but systemd passed no socket for HTTPS, only one named http",
        );
        return Err(error.hint(
            "enable pooled-static-https.socket, or set FileDescriptorName=https in the socket unit",
        ));
    }
    let https_ports =
        || sockets.iter().filter(|(_, role)| *role == Role::Tls).filter_map(|(it, _)| port(it));
    udp.retain(|socket| config.http3 && https_ports().any(|it| Some(it) == port(socket)));
    if config.http3
        && udp.is_empty()
        && https_port.is_some()
        && inherited.contains(&purpose(Role::Tls))
    {
        events::warn(format_args!(
            "HTTP/3 is off, since systemd passed no datagram socket; set ListenDatagram= to the HTTPS port, or --http3 off"
        ));
    }
    let prepare_all = || -> io::Result<_> {
        let prepared = sockets.into_iter().map(|(socket, role)| {
            let has_udp = role == Role::Tls && udp.iter().any(|it| port(it) == port(&socket));
            let listener = prepare(socket, role, has_udp, https_port.unwrap_or(443), budget)?;
            let description = urls::describe(&listener.socket.local_addr()?, role, config);
            Ok((listener, description))
        });
        let (listeners, descriptions) = prepared.collect::<io::Result<_>>()?;
        let udp =
            udp.into_iter().map(|socket| prepare_udp(socket, budget)).collect::<io::Result<_>>()?;
        Ok(Bound { sockets: Sockets { listeners, udp }, descriptions, files })
    };
    prepare_all().map_err(|error| Error::new(format!("cannot listen: {error}")))
}

fn port(socket: &Socket) -> Option<u16> {
    Some(socket.local_addr().ok()?.as_socket()?.port())
}

/// Inherited sockets replace the configured ones of the same purpose.
fn purpose(role: Role) -> Role {
    if role == Role::Tls { Role::Plain } else { role }
}

/// The stream sockets, and the datagram sockets.
#[allow(clippy::type_complexity, reason = "it is taken apart at once")]
fn inherit(config: &Config) -> io::Result<(Vec<(Socket, Role)>, Vec<Socket>)> {
    let has_tls = config.listeners.iter().any(|listener| listener.role == Role::Tls);
    let with_role = |(socket, name): (Socket, String)| match &*name {
        "admin" => Ok((socket, Role::Admin)),
        "redirect-http" => Ok((socket, Role::RedirectHttp)),
        "http"
            if config
                .listeners
                .iter()
                .any(|it| it.role == Role::RedirectHttp && it.address.port() == port(&socket)) =>
        {
            Ok((socket, Role::RedirectHttp))
        }
        "https" if !has_tls => {
            Err(io::Error::other("the socket named https needs a certificate; see --tls-cert"))
        }
        _ if has_tls && name != "http" => Ok((socket, Role::Tls)),
        _ => Ok((socket, Role::Plain)),
    };
    let sockets =
        sys::socket::inherited_sockets()?.into_iter().map(|(fd, name)| (Socket::from(fd), name));
    let (udp, others): (Vec<_>, _) =
        sockets.partition(|(it, _)| it.r#type().is_ok_and(|it| it == Type::DGRAM));
    let others = others.into_iter().map(with_role).collect::<io::Result<_>>()?;
    Ok((others, udp.into_iter().map(|(socket, _)| socket).collect()))
}

/// The socket addresses that an address stands for.
pub fn resolve(address: &Address) -> io::Result<Vec<SockAddr>> {
    let mut addresses: Vec<SocketAddr> = match address {
        Address::Unix(path) => return Ok(vec![SockAddr::unix(path)?]),
        Address::Host { host, port } => (host.as_str(), *port).to_socket_addrs()?.collect(),
        Address::AllInterfaces { port } => {
            vec![(Ipv4Addr::UNSPECIFIED, *port).into(), (Ipv6Addr::UNSPECIFIED, *port).into()]
        }
    };
    addresses.sort();
    addresses.dedup();
    Ok(addresses.into_iter().map(SockAddr::from).collect())
}

/// The listening sockets, and their UDP twins. To lack those is no error, since browsers then stay with TCP.
fn bind_with_udp(address: &Address, wants_udp: bool) -> io::Result<(Vec<Socket>, Vec<Socket>)> {
    // A port that the kernel picks for TCP may be taken for UDP.
    let is_any_port =
        matches!(address, Address::Host { port: 0, .. } | Address::AllInterfaces { port: 0 });
    let mut tries_left = if is_any_port { 8 } else { 1 };
    loop {
        let sockets = bind_address(address)?;
        let twinned = sockets.iter().filter(|socket| wants_udp && port(socket).is_some());
        tries_left -= 1;
        match twinned.map(|socket| bind_socket(&socket.local_addr()?, Type::DGRAM)).collect() {
            Ok(udp) => return Ok((sockets, udp)),
            Err(_) if tries_left > 0 => {}
            Err(error) => {
                events::warn(format_args!(
                    "HTTP/3 is off on {address}, since UDP cannot be bound: {error}"
                ));
                return Ok((sockets, Vec::new()));
            }
        }
    }
}

/// Binds all that the address stands for, except in a family that this machine lacks.
fn bind_address(address: &Address) -> io::Result<Vec<Socket>> {
    if let Address::Unix(path) = address {
        remove_if_stale(path);
    }
    let (mut sockets, mut unavailable) =
        (Vec::<Socket>::new(), io::ErrorKind::AddrNotAvailable.into());
    for mut address in resolve(address)? {
        // With port 0, all take the port that the first one got.
        if let (Some(first), Some(ip)) = (sockets.first(), address.as_socket().map(|it| it.ip())) {
            address =
                SocketAddr::new(ip, first.local_addr()?.as_socket().map_or(0, |it| it.port()))
                    .into();
        }
        match bind_socket(&address, Type::STREAM) {
            Ok(socket) => sockets.push(socket),
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL)
                ) =>
            {
                unavailable = error
            }
            Err(error) => return Err(error),
        }
    }
    if sockets.is_empty() { Err(unavailable) } else { Ok(sockets) }
}

/// Never with `SO_REUSEPORT`: a second server on the port must fail. Several loops share the one socket.
fn bind_socket(address: &SockAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), kind, None)?;
    // On UDP, this too would let a second server in.
    socket.set_reuse_address(kind == Type::STREAM)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(address)?;
    if kind == Type::STREAM {
        socket.listen(BACKLOG)?;
    }
    Ok(socket)
}

/// A server that was killed leaves its socket file behind.
fn remove_if_stale(path: &Path) {
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if std::fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path).is_err_and(is_refused)
    {
        std::fs::remove_file(path).ok();
    }
}

fn prepare(
    socket: Socket,
    role: Role,
    advertises_http3: bool,
    https_port: u16,
    budget: &Budget,
) -> io::Result<Listener> {
    let service = match role {
        Role::Plain => Service::Files(Channel::Plain),
        Role::Tls => Service::Files(Channel::Tls),
        Role::RedirectHttp => Service::Files(Channel::RedirectTo(https_port)),
        Role::Admin => Service::Admin,
    };
    if !socket.is_listener()? {
        return Err(io::Error::other(
            "an inherited socket is not a listening one; use ListenStream= and Accept=no",
        ));
    }
    socket.set_nonblocking(true)?;
    if port(&socket).is_some() {
        // Accepted sockets inherit these, which saves a call on each.
        socket.set_tcp_nodelay(true)?;
        // Under TLS a limit means more and smaller writes, so there it takes a shortage of memory.
        if role != Role::Tls || budget.is_low() {
            socket.set_tcp_notsent_lowat(budget.max_unsent())?;
        }
    }
    Ok(Listener { socket: Arc::new(socket), service, advertises_http3 })
}

fn prepare_udp(socket: Socket, budget: &Budget) -> io::Result<Arc<UdpSocket>> {
    let size = UDP_BUFFER.min(budget.connections / 64) as usize;
    socket.set_recv_buffer_size(size)?;
    socket.set_send_buffer_size(size)?;
    UdpSocket::new(socket).map(Arc::new)
}

fn explain(address: &Address, error: &io::Error) -> Error {
    let failure =
        |cause: &dyn std::fmt::Display| Error::new(format!("cannot listen on {address}: {cause}"));
    match (address, error.kind()) {
        (Address::Unix(_), _) => {
            failure(error).hint("the directory must exist and be writable, and the name be free")
        }
        (_, io::ErrorKind::AddrInUse) => failure(&"address already in use")
            .hint("try another port with --port, or --port 0 for any free one"),
        (_, io::ErrorKind::PermissionDenied) => failure(error).hint(
            "a port below 1024 needs root (see --user), CAP_NET_BIND_SERVICE or a systemd socket",
        ),
        _ => failure(error)
            .hint("--listen takes an address of this machine, or :PORT for all of them"),
    }
}
