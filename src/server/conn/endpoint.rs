//! One loop's QUIC endpoint on a UDP socket: it finds each datagram's connection, and answers those that have none.
//!
//! A connection belongs to the loop that its IDs hash to, so it keeps its loop when the client's address changes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::quality::RandomState;
use quinn_proto::congestion::CubicConfig;
use quinn_proto::crypto::rustls::QuicServerConfig;
use quinn_proto::{
    Connection, ConnectionEvent, ConnectionHandle, ConnectionId, ConnectionIdGenerator,
    DatagramEvent, EndpointConfig, EndpointEvent, Incoming, MtuDiscoveryConfig,
    RandomConnectionIdGenerator, ServerConfig, Transmit, TransportConfig, VarInt,
};

use super::tls::TlsConfig;
use super::udp::{Datagram, UdpSocket};
use crate::clock::Moment;
use crate::config::{Config, Timeouts};
use crate::proto::field_section::MAX_STREAMS;

/// Long enough that to know one proves an address (RFC 9000 §8.1), though it also names a loop.
const ID_LENGTH: usize = 10;
/// How much a client may send ahead of what has been read, on all its streams together.
pub const RECEIVE_WINDOW: u32 = 256 << 10;
/// 32 packets, as in Chromium and quic-go. They are paced, which the ten of RFC 9002 §7.2 need not be.
const INITIAL_WINDOW: u64 = 32 * 1452;
/// The control stream, QPACK's two, and a few of unknown types (RFC 9114 §6.2).
const MAX_UNIDIRECTIONAL_STREAMS: u32 = 8;
/// How many first packets may wait for their turn, and how much may follow each. Any more are dropped.
const MAX_INCOMING: (usize, u64) = (256, 8 << 10);
/// For this long, a closed connection's packets are dropped. A stateless reset would hide why it closed (RFC 9000 §10.2).
const CLOSING_PERIOD: Duration = Duration::from_secs(1);

/// What all loops must agree on.
pub struct QuicConfig {
    server: ServerConfig,
    endpoint: EndpointConfig,
    router: Router,
}

impl QuicConfig {
    pub fn new(tls: &TlsConfig, loops: usize) -> io::Result<Self> {
        let crypto = QuicServerConfig::try_from(tls.for_http3()).map_err(io::Error::other)?;
        let mut server = ServerConfig::with_crypto(Arc::new(crypto));
        server.max_incoming(MAX_INCOMING.0).incoming_buffer_size(MAX_INCOMING.1);
        let mut endpoint = EndpointConfig::default();
        endpoint.supported_versions(vec![1]);
        Ok(Self { server, endpoint, router: Router { hasher: RandomState::default(), loops } })
    }

    /// The loop that is to handle a datagram.
    pub fn loop_for(&self, datagram: &Datagram) -> usize {
        self.router.loop_for(destination_id(&datagram.bytes).unwrap_or_default())
    }

    fn server_config(
        &self,
        socket: &UdpSocket,
        Timeouts { header, idle, send, disk, .. }: Timeouts,
    ) -> Arc<ServerConfig> {
        // The driver keeps our timeouts, so QUIC's own must not come first.
        let longest = header.max(idle).max(send).max(disk) + Duration::from_secs(1);
        let (mut transport, mut cubic, mut discovery) =
            (TransportConfig::default(), CubicConfig::default(), MtuDiscoveryConfig::default());
        cubic.initial_window(INITIAL_WINDOW);
        discovery.upper_bound(socket.max_payload());
        transport
            .max_idle_timeout(longest.try_into().ok())
            .max_concurrent_bidi_streams(VarInt::from_u32(MAX_STREAMS as u32))
            .max_concurrent_uni_streams(MAX_UNIDIRECTIONAL_STREAMS.into())
            .receive_window(RECEIVE_WINDOW.into())
            .stream_receive_window((RECEIVE_WINDOW / 4).into())
            .congestion_controller_factory(Arc::new(cubic))
            .mtu_discovery_config(Some(discovery))
            .datagram_receive_buffer_size(None);
        let mut server = self.server.clone();
        server.transport_config(Arc::new(transport));
        Arc::new(server)
    }
}

/// The hash is keyed, so that an observer cannot link a connection's IDs by their loop (RFC 9000 §5.1).
#[derive(Clone)]
struct Router {
    hasher: RandomState,
    loops: usize,
}

impl Router {
    fn loop_for(&self, id: &[u8]) -> usize {
        (self.hasher.hash_one(id) % self.loops as u64) as usize
    }
}

struct IdGenerator {
    router: Router,
    loop_index: usize,
}

impl ConnectionIdGenerator for IdGenerator {
    fn generate_cid(&mut self) -> ConnectionId {
        loop {
            let id = RandomConnectionIdGenerator::new(ID_LENGTH).generate_cid();
            if self.router.loop_for(&id) == self.loop_index {
                return id;
            }
        }
    }

    fn cid_len(&self) -> usize {
        ID_LENGTH
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

/// RFC 8999 §5.
fn destination_id(packet: &[u8]) -> Option<&[u8]> {
    match packet {
        [0x80..=0xff, _, _, _, _, length, rest @ ..] => rest.get(..usize::from(*length)),
        [0..0x80, rest @ ..] => rest.get(..ID_LENGTH),
        _ => None,
    }
}

#[allow(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Routed {
    /// For the connection in this slot, with the ID that the datagram named.
    Connection(usize, ConnectionId, ConnectionEvent),
    /// It must be accepted, retried or refused.
    Incoming(Incoming),
}

pub struct Endpoint {
    pub socket: Arc<UdpSocket>,
    quic: RefCell<quinn_proto::Endpoint>,
    /// By connection handle; `None` once it is closing.
    slots: RefCell<Vec<Option<usize>>>,
    /// With the time at which each is forgotten.
    closing: RefCell<VecDeque<(Moment, ConnectionHandle)>>,
    /// One point in time, on our clock and on quinn's.
    origin: (Moment, Instant),
}

impl Endpoint {
    pub fn new(
        socket: Arc<UdpSocket>,
        quic: &QuicConfig,
        config: &Config,
        loop_index: usize,
    ) -> Self {
        let (mut endpoint, router) = (quic.endpoint.clone(), quic.router.clone());
        endpoint
            .cid_generator(move || Box::new(IdGenerator { router: router.clone(), loop_index }));
        let server = quic.server_config(&socket, config.timeouts);
        let quic = quinn_proto::Endpoint::new(
            Arc::new(endpoint),
            Some(server),
            !socket.may_fragment(),
            None,
        );
        Self {
            socket,
            quic: quic.into(),
            slots: RefCell::default(),
            closing: RefCell::default(),
            origin: (Moment::now(), Instant::now()),
        }
    }

    pub fn reload(&self, quic: &QuicConfig, config: &Config) {
        self.quic
            .borrow_mut()
            .set_server_config(Some(quic.server_config(&self.socket, config.timeouts)));
    }

    pub fn instant(&self, moment: Moment) -> Instant {
        self.origin.1 + (moment - self.origin.0)
    }

    /// Rounded up, so that a timer has expired when its turn comes.
    pub fn moment(&self, instant: Instant) -> Moment {
        self.origin.0 + (instant - self.origin.1 + Duration::from_nanos(999))
    }

    /// A stray datagram leaves no state, and gets no answer or a shorter one.
    pub fn route(&self, datagram: Datagram, now: Moment) -> Option<Routed> {
        while let Some((_, handle)) =
            self.closing.borrow_mut().pop_front_if(|(until, _)| *until <= now)
        {
            self.handle_event(handle, EndpointEvent::drained());
        }
        let Datagram { remote, local_ip, ecn, bytes } = datagram;
        let id = destination_id(&bytes).filter(|id| id.len() <= 20).unwrap_or_default();
        let (id, buffer) = (ConnectionId::new(id), &mut Vec::new());
        match self.quic.borrow_mut().handle(
            self.instant(now),
            remote,
            local_ip,
            ecn,
            bytes,
            buffer,
        )? {
            DatagramEvent::ConnectionEvent(handle, event) => {
                Some(Routed::Connection((*self.slots.borrow().get(handle.0)?)?, id, event))
            }
            DatagramEvent::NewConnection(incoming) => Some(Routed::Incoming(incoming)),
            DatagramEvent::Response(transmit) => self.answer(Some(transmit), buffer),
        }
    }

    /// Starts the handshake of the connection that is to take this slot.
    pub fn accept(
        &self,
        incoming: Incoming,
        slot: usize,
        now: Moment,
    ) -> Option<(ConnectionHandle, Connection)> {
        let buffer = &mut Vec::new();
        match self.quic.borrow_mut().accept(incoming, self.instant(now), buffer, None) {
            Ok((handle, connection)) => {
                let mut slots = self.slots.borrow_mut();
                let length = slots.len().max(handle.0 + 1);
                slots.resize(length, None);
                slots[handle.0] = Some(slot);
                Some((handle, connection))
            }
            Err(error) => self.answer(error.response, buffer),
        }
    }

    /// Has the client prove its address first (RFC 9000 §8.1.2), which it must not have done.
    pub fn retry(&self, incoming: Incoming) {
        let (quic, buffer) = (&mut *self.quic.borrow_mut(), &mut Vec::new());
        let transmit = quic
            .retry(incoming, buffer)
            .unwrap_or_else(|error| quic.refuse(error.into_incoming(), buffer));
        self.socket.send(&transmit, buffer);
    }

    /// A browser then uses TCP.
    pub fn refuse(&self, incoming: Incoming) {
        let buffer = &mut Vec::new();
        let transmit = self.quic.borrow_mut().refuse(incoming, buffer);
        self.socket.send(&transmit, buffer);
    }

    pub fn handle_event(
        &self,
        handle: ConnectionHandle,
        event: EndpointEvent,
    ) -> Option<ConnectionEvent> {
        self.quic.borrow_mut().handle_event(handle, event)
    }

    pub fn remove(&self, handle: ConnectionHandle, now: Moment) {
        self.slots.borrow_mut()[handle.0] = None;
        self.closing.borrow_mut().push_back((now + CLOSING_PERIOD, handle));
    }

    fn answer<T>(&self, transmit: Option<Transmit>, buffer: &[u8]) -> Option<T> {
        self.socket.send(&transmit?, buffer);
        None
    }
}
