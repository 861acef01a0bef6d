//! One loop's side of the UDP sockets: datagrams go to their connections, and new QUIC connections wait for their turn.
//!
//! The first loop alone reads the sockets, which keeps the datagrams in order, and passes on what is another's. Every loop
//! sends for itself.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use quinn_proto::Incoming;

use super::admission::Admission;
use super::connections::Connections;
use super::mailbox::{Mailbox, Message};
use crate::clock::Moment;
use crate::config::Config;
use crate::server::conn::{
    Connection, Datagram, Endpoint, QuicConfig, QuicConnection, ReceiveBuffers, Routed, UdpSocket,
};
use crate::server::request::{Client, LoopContext, Service};
use crate::site::Channel;

const RECEIVES_PER_TURN: usize = 4;
/// With this many handshakes under way, a client must prove its address before it gets any state.
const MAX_UNPROVED: usize = 64;

pub struct Datagrams {
    config: Arc<QuicConfig>,
    /// Each with whether its socket may have input.
    endpoints: Vec<(Rc<Endpoint>, bool)>,
    buffers: ReceiveBuffers,
    /// Each with the index of its endpoint.
    incoming: VecDeque<(usize, Incoming)>,
    /// The slots of connections that may still be in their handshake.
    handshakes: Vec<usize>,
    has_received: bool,
}

impl Datagrams {
    pub fn new(
        config: Arc<QuicConfig>,
        sockets: Vec<Arc<UdpSocket>>,
        context: &LoopContext,
    ) -> Self {
        let endpoint =
            |socket| Endpoint::new(socket, &config, context.config(), context.loop_index);
        Self {
            endpoints: sockets
                .into_iter()
                .map(|socket| (Rc::new(endpoint(socket)), false))
                .collect(),
            config,
            buffers: ReceiveBuffers::new(),
            incoming: VecDeque::new(),
            handshakes: Vec::new(),
            has_received: false,
        }
    }

    pub fn reload(&self, config: &Config) {
        self.endpoints.iter().for_each(|(endpoint, _)| endpoint.reload(&self.config, config));
    }

    pub fn on_readable(&mut self, socket: usize) {
        self.endpoints[socket].1 = true;
    }

    pub fn has_work(&self) -> bool {
        !self.incoming.is_empty() || self.endpoints.iter().any(|&(_, is_readable)| is_readable)
    }

    /// Whether a datagram has come since the last call.
    pub fn take_received(&mut self) -> bool {
        std::mem::take(&mut self.has_received)
    }

    /// Whether a drain has no more use for the sockets, so that a new server can have the ports.
    pub fn is_unused(&self, loop_index: usize) -> bool {
        self.endpoints.iter().all(|(endpoint, _)| {
            Rc::strong_count(endpoint) == 1
                && (loop_index > 0 || Arc::strong_count(&endpoint.socket) == 1)
        })
    }

    pub fn receive(&mut self, connections: &mut Connections, mailboxes: &[Mailbox], now: Moment) {
        for socket in 0..self.endpoints.len() {
            let (endpoint, is_readable) = &mut self.endpoints[socket];
            if !*is_readable {
                continue;
            }
            let mut by_loop: Vec<_> = mailboxes.iter().map(|_| Vec::new()).collect();
            *is_readable = (0..RECEIVES_PER_TURN).all(|_| {
                endpoint
                    .socket
                    .receive(&mut self.buffers, |it| by_loop[self.config.loop_for(&it)].push(it))
            });
            let own = std::mem::take(&mut by_loop[0]);
            for (mailbox, datagrams) in
                mailboxes.iter().zip(by_loop).filter(|(_, it)| !it.is_empty())
            {
                mailbox.send_unless_full(Message::Datagrams(socket, datagrams));
            }
            self.deliver(socket, own, connections, now);
        }
    }

    pub fn deliver(
        &mut self,
        socket: usize,
        datagrams: Vec<Datagram>,
        connections: &mut Connections,
        now: Moment,
    ) {
        for datagram in datagrams {
            let (endpoint, length) = (Rc::clone(&self.endpoints[socket].0), datagram.bytes.len());
            match catch_unwind(AssertUnwindSafe(|| endpoint.route(datagram, now))).unwrap_or(None) {
                Some(Routed::Connection(slot, id, event)) => {
                    if let Some(connection) = connections.quic(slot) {
                        connection.receive(id, length, event);
                    }
                    connections.wake(slot);
                    self.has_received = true;
                }
                Some(Routed::Incoming(incoming))
                    if !incoming.remote_address_validated()
                        && self.has_many_handshakes(connections) =>
                {
                    endpoint.retry(incoming)
                }
                Some(Routed::Incoming(incoming)) => self.incoming.push_back((socket, incoming)),
                None => {}
            }
        }
    }

    /// Deals with the client that has waited longest, if any. Returns the slot of a connection that must make room for it.
    pub fn accept(
        &mut self,
        connections: &mut Connections,
        admission: &Admission,
        context: &LoopContext,
    ) -> Option<usize> {
        let (socket, incoming) = self.incoming.pop_front()?;
        let (endpoint, config, now) = (&self.endpoints[socket].0, context.config(), context.now);
        let client = Client {
            address: Some(incoming.remote_address().ip().to_canonical()),
            service: Service::Files(Channel::Tls),
            advertises_http3: false,
        };
        let is_full = admission.is_full(client.service, config) || connections.are_at_budget();
        // A forged address must not cost anybody a place.
        if !incoming.remote_address_validated()
            && (is_full || config.max_connections_per_ip.is_some())
        {
            endpoint.retry(incoming);
            return None;
        }
        let evicted = is_full.then(|| connections.longest_idle(client.service, now));
        let has_room = context.draining_since.is_none() && evicted != Some(None);
        let Some(counted_as) =
            has_room.then(|| admission.admit(context.loop_index, client, config)).flatten()
        else {
            endpoint.refuse(incoming);
            return None;
        };
        let slot = connections.next_slot();
        let Some(connection) = QuicConnection::accept(endpoint, incoming, client, slot, now) else {
            admission.release(context.loop_index, client, counted_as);
            return None;
        };
        context.counters().connections.add(1);
        connections.insert(Connection::Quic(Box::new(connection)), counted_as);
        if !self.handshakes.contains(&slot) {
            self.handshakes.push(slot);
        }
        evicted.flatten()
    }

    fn has_many_handshakes(&mut self, connections: &mut Connections) -> bool {
        self.handshakes
            .retain(|&slot| connections.quic(slot).is_some_and(|it| it.is_handshaking()));
        self.handshakes.len() + self.incoming.len() >= MAX_UNPROVED
    }
}
