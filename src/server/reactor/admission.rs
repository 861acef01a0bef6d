//! Which connections are let in, and which loop gets them.

use std::collections::hash_map::Entry;
use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use socket2::Socket;

use crate::config::Config;
use crate::server::request::{Client, Service, Shared, subscriber};
use crate::site::Channel;

/// The admin listener has its own few places, so that it answers when the server is full.
const MAX_ADMIN_CONNECTIONS: usize = 64;

#[derive(Clone)]
pub struct Listener {
    pub socket: Arc<Socket>,
    pub service: Service,
    /// Whether its port takes QUIC too.
    pub advertises_http3: bool,
}

pub struct Incoming {
    pub socket: Socket,
    pub client: Client,
    pub counted_as: CountedAs,
}

/// What a connection was counted as. A reload may change the limits while it is open.
#[derive(Clone, Copy, PartialEq)]
pub enum CountedAs {
    Admin,
    Public,
    PublicByAddress,
}

pub struct Admission {
    /// What the descriptor limit allows, less what files and the server itself need.
    most_possible: usize,
    shared: Arc<Shared>,
    admin: AtomicUsize,
    by_address: Mutex<std::collections::HashMap<IpAddr, usize>>,
}

impl Admission {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (config, descriptor_limit) = (&shared.settings().config, shared.descriptor_limit);
        let reserved = (descriptor_limit / 8 + config.workers + 8 * config.loops + 16)
            .min(descriptor_limit / 2);
        Self {
            most_possible: descriptor_limit - reserved,
            shared,
            admin: AtomicUsize::new(0),
            by_address: Mutex::default(),
        }
    }

    pub fn is_full(&self, service: Service, config: &Config) -> bool {
        match service {
            Service::Admin => self.admin.load(Ordering::Relaxed) >= MAX_ADMIN_CONNECTIONS,
            Service::Files(_) => {
                self.shared.connection_count()
                    >= config.max_connections.unwrap_or(self.most_possible)
            }
        }
    }

    /// Accepts a connection, and names the loop that is to serve it. `None` if its address has too many already.
    pub fn accept(
        &self,
        listener: &Listener,
        own_loop: usize,
        may_hand_over: bool,
        config: &Config,
    ) -> io::Result<Option<(usize, Incoming)>> {
        let (socket, peer) = listener.socket.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
        let client = Client {
            address: peer.as_socket().map(|peer| peer.ip().to_canonical()),
            service: listener.service,
            advertises_http3: listener.advertises_http3,
        };
        if client.service == Service::Admin {
            self.admin.fetch_add(1, Ordering::Relaxed);
            return Ok(Some((own_loop, Incoming { socket, client, counted_as: CountedAs::Admin })));
        }
        let load = |index: &usize| self.shared.connections[*index].load(Ordering::Relaxed);
        // On a tie the first wins, which spares the hand-over.
        let others = if may_hand_over { 0..self.shared.connections.len() } else { 0..0 };
        let chosen = [own_loop].into_iter().chain(others).min_by_key(load).unwrap_or(own_loop);
        let Some(counted_as) = self.admit(chosen, client, config) else {
            refuse(&socket, client.service);
            return Ok(None);
        };
        Ok(Some((chosen, Incoming { socket, client, counted_as })))
    }

    /// Counts a public connection, unless its address has too many already.
    pub fn admit(&self, own_loop: usize, client: Client, config: &Config) -> Option<CountedAs> {
        let counted_as = self.count_address(client, config)?;
        self.shared.connections[own_loop].fetch_add(1, Ordering::Relaxed);
        Some(counted_as)
    }

    /// For a connection that its address does not count yet, as one whose proxy has just named its client.
    pub fn count_address(&self, client: Client, config: &Config) -> Option<CountedAs> {
        let address = client.address.filter(|_| !config.trusts(client.address));
        let Some((limit, address)) = config.max_connections_per_ip.zip(address) else {
            return Some(CountedAs::Public);
        };
        let mut by_address = self.by_address.lock().unwrap_or_else(PoisonError::into_inner);
        *Some(by_address.entry(subscriber(address)).or_default()).filter(|it| **it < limit)? += 1;
        Some(CountedAs::PublicByAddress)
    }

    pub fn release(&self, own_loop: usize, client: Client, counted_as: CountedAs) {
        if counted_as == CountedAs::Admin {
            &self.admin
        } else {
            &self.shared.connections[own_loop]
        }
        .fetch_sub(1, Ordering::Relaxed);
        if let (CountedAs::PublicByAddress, Some(address)) = (counted_as, client.address) {
            let mut by_address = self.by_address.lock().unwrap_or_else(PoisonError::into_inner);
            if let Entry::Occupied(mut count) = by_address.entry(subscriber(address)) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }
}

/// Says why, as far as that can be done without keeping the connection.
fn refuse(socket: &Socket, service: Service) {
    if service != Service::Files(Channel::Tls) {
        io::Read::read(&mut &*socket, &mut [0; 4096]).ok();
        socket.send(b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").ok();
    }
}

/// Whether `accept` has only passed on an error of one new connection, so that the next may be taken (accept(2)).
pub fn was_the_connections_own(error: &io::Error) -> bool {
    const ERRORS: [i32; 8] = [
        libc::ECONNABORTED,
        libc::EHOSTDOWN,
        libc::EHOSTUNREACH,
        libc::ENETDOWN,
        libc::ENETUNREACH,
        libc::ENONET,
        libc::ENOPROTOOPT,
        libc::EPROTO,
    ];
    error.raw_os_error().is_some_and(|code| ERRORS.contains(&code))
}
